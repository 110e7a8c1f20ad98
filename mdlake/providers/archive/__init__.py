"""Binance's bulk files: a month or a day of candles in each, with a checksum."""

from mdlake.providers.archive.provider import BinanceArchive

__all__ = ["BinanceArchive"]
