"""Renames, mergers, delistings and universes."""

from mdlake.api.base import Base


class Identity(Base):
    pass
