"""Yahoo Finance: shares, indices, yields, FX and futures."""

from mdlake.providers.yahoo.provider import Yahoo

__all__ = ["Yahoo"]
