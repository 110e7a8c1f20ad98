"""Company facts and links."""

from mdlake.api.base import Base


class Fundamentals(Base):
    pass
