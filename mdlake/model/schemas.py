"""Column names and types that frames share on their way from a source to the store."""

import polars as pl

from mdlake.model.timeframes import Timeframe

Columns = dict[str, pl.DataType]

ID = "instrument_id"
PRICES = ["open", "high", "low", "close"]
OHLCV = [*PRICES, "volume"]
INSTANT = pl.Datetime("us", "UTC")
# An optional column of incoming daily bars, and its values. It is null where the close is the source's own.
CLOSE_SOURCE = "close_source"
HOURLY_BARS, NEXT_OPEN = "hourly bars", "next open"

ACTIONS: Columns = {"date": pl.Date(), "kind": pl.String(), "value": pl.Float64()}


def time_schema(timeframe: Timeframe) -> Columns:
    """Give the time columns: `date` is the trading date, and `ts` is when an intraday bar opens."""
    return {"date": pl.Date(), "ts": INSTANT} if timeframe.intraday else {"date": pl.Date()}


def bar_schema(timeframe: Timeframe) -> Columns:
    """Give the columns of a provider's bars, which have only `ts` if they are intraday, and else `date`."""
    key = timeframe.key
    return {key: time_schema(timeframe)[key], **dict.fromkeys(OHLCV, pl.Float64())}
