"""The scheduler, events and the cache."""

from mdlake.api.base import Base


class Running(Base):
    pass
