"""Bars as NumPy arrays, which are much faster than frames for the few rows of a nightly request."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mdlake.model.calendars import local_date
from mdlake.model.markets import Market
from mdlake.model.schemas import INSTANT, OHLCV

Floats = NDArray[np.float64]
Days = NDArray[np.datetime64]
Seconds = NDArray[np.int64]  # since the epoch


def days_between(days: Days, market: Market, start: datetime, end: datetime) -> NDArray[np.bool_]:
    """Mark the days that begin at or after `start` and before `end`."""
    before, last = (np.datetime64(local_date(market, edge - timedelta.resolution)) for edge in (start, end))
    return (days > before) & (days <= last)


def instants(seconds: Seconds) -> pl.Series:
    return pl.Series("ts", seconds * 1_000_000).cast(INSTANT)


def bar_frame(times: pl.Series, values: Floats) -> pl.DataFrame:
    """Build bars from an array whose rows are open, high, low, close and volume, with NaN for null."""
    columns = [pl.Series(name, row, nan_to_null=True) for name, row in zip(OHLCV, values, strict=True)]
    return pl.DataFrame([times, *columns])
