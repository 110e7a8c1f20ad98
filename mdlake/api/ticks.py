"""Stored ticks and their candles."""

from mdlake.api.base import Base


class Ticks(Base):
    pass
