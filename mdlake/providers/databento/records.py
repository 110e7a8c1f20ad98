"""Databento's CSV as bars."""

import polars as pl

from mdlake.model.schemas import INSTANT, OHLCV, PRICES, bar_schema
from mdlake.model.timeframes import Timeframe

_UNDEFINED = 2**63 - 1
_RECORD_TYPES = {Timeframe.M1: 33, Timeframe.D1: 35}
_COLUMNS = {
    **dict.fromkeys(["ts_event", "rtype", "instrument_id", *PRICES], pl.Int64()),
    "volume": pl.UInt64(),
}


def read_bars(body: bytes, timeframe: Timeframe) -> pl.DataFrame:
    """Read bars, each with its `contract`. Raises `ValueError` with what is wrong.

    A daily bar is a UTC day, and takes that date.
    """
    if not body:
        return pl.DataFrame(schema={**bar_schema(timeframe), "contract": pl.Int64})
    if not body.endswith(b"\n"):  # a number that is cut short is still a number
        raise ValueError("a reply that is cut short, or is no table")
    try:
        records = pl.read_csv(body, columns=list(_COLUMNS), schema_overrides=_COLUMNS, infer_schema=False)
    except pl.exceptions.PolarsError:
        raise ValueError("a reply that is no table of bars") from None
    if records["ts_event"].has_nulls() or records["rtype"].ne_missing(_RECORD_TYPES[timeframe]).any():
        raise ValueError(f"records that are not {timeframe} bars")
    if records["ts_event"].is_duplicated().any():
        raise ValueError("several bars for one time, as a dataset of several venues does")
    key = timeframe.key
    opening = (pl.col("ts_event") // 1_000).cast(INSTANT).cast(bar_schema(timeframe)[key])
    # Rounding gives the nearest double, which Polars' division by a constant can miss.
    prices = [pl.when(pl.col(name) != _UNDEFINED).then((pl.col(name) / 1e9).round(9)) for name in PRICES]
    return (
        records.select(
            opening.alias(key), *prices, pl.col("volume").cast(pl.Float64), contract="instrument_id"
        )
        .select(key, *OHLCV, "contract")
        .sort(key)
    )
