"""Live feeds and their monitors."""

from mdlake.api.base import Base


class Live(Base):
    pass
