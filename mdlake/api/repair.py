"""Correcting the lake, and checking and copying it."""

from mdlake.api.base import Base


class Repair(Base):
    pass
