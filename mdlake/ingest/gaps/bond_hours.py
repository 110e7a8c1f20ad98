"""When Treasury yields are not quoted, although their market is open."""

from datetime import time

import polars as pl

from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID

_YIELDS = ["US10Y", "IRX.IDX", "FVX.IDX", "TYX.IDX"]
_LAST_QUOTE = time(15)


def drop_unquoted(rows: pl.DataFrame, instruments: pl.DataFrame, *places: str) -> pl.DataFrame:
    """Drop a yield's rows if all their `places` lie on one bond holiday, or after one day's last quote.

    `rows` has `instrument_id` and `timeframe`. A place is an opening instant, or a date at midnight in UTC.
    """
    yields = instruments.filter(pl.col("symbol").is_in(_YIELDS))[ID]
    if yields.is_empty():
        return rows
    daily = pl.col("timeframe") == "1d"
    local = [pl.col(name).dt.convert_time_zone(MARKETS["US"].zone) for name in places]
    days = [
        pl.when(daily).then(pl.col(name).dt.date()).otherwise(at.dt.date())
        for name, at in zip(places, local, strict=True)
    ]
    closed = _is_bond_holiday(days[0]) | (~daily & (local[0].dt.time() >= _LAST_QUOTE))
    own = pl.col(ID).is_in(yields.implode()) & (pl.col("timeframe") != "1w")
    return rows.remove(own & closed & (days[0] == days[-1]))


def _is_bond_holiday(day: pl.Expr) -> pl.Expr:
    """Test for Columbus Day and Veterans Day, on which stocks trade and bonds do not."""
    month, number, monday = day.dt.month(), day.dt.day(), day.dt.weekday() == 1
    columbus = (month == 10) & monday & number.is_between(8, 14)
    return columbus | ((month == 11) & ((number == 11) | (monday & (number == 12))))
