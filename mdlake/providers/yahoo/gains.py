"""Decide whether the dividend that Yahoo lists for a fund already includes that day's capital gain."""

from typing import TypeVar

import polars as pl

_Number = TypeVar("_Number", float, pl.Expr)


def paid_besides(dividend: _Number, gain: _Number, before: _Number, after: _Number) -> bool | pl.Expr:
    """Tell whether the gain was paid on top of the dividend, given the closes around the ex-date.

    A dividend that is large enough to include the gain is taken to do so, unless the price falls by
    almost exactly both. A fall that is merely nearer to their sum may be the market's own.
    """
    miss = abs(before - after - dividend - gain)
    return (dividend < gain) | ((dividend != gain) & (miss < gain / 5) & (miss < before / 100))
