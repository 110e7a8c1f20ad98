"""Spot candles from crypto exchanges, through ccxt."""

from mdlake.providers.exchanges.provider import recognise
from mdlake.providers.exchanges.venues import Binance, Bybit, Coinbase, Kraken, Okx

__all__ = ["Binance", "Bybit", "Coinbase", "Kraken", "Okx", "recognise"]
