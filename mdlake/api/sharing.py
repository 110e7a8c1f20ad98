"""Copies of the lake in other systems."""

from mdlake.api.base import Base


class Sharing(Base):
    pass
