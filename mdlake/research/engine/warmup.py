"""How many more bars a value needs. Weeks and months pass by the calendar, however many bars they hold."""

import polars as pl

from mdlake.model.aggregation import EVERY_DAY, period_end
from mdlake.model.timeframes import Timeframe
from mdlake.research.language.graph import Node, walk

_OWN_BARS = ("day", 0)
# For each period and the number of them that must pass after the first: the bars that it takes from then.
_Waits = dict[tuple[str, int], int]


def missing_bars(root: Node, timeframe: Timeframe, series: pl.DataFrame) -> pl.Series:
    """For each of `series`, which have their `market`, `first` day, the `date` and their `bars` up to it."""
    waits = _waits(root) if timeframe is Timeframe.D1 else {_OWN_BARS: root.warmup}
    missing = (_until(*periods) + bars for periods, bars in waits.items())
    placed = series.with_columns(weekends=pl.col("market").is_in(EVERY_DAY))
    return placed.select(pl.max_horizontal(missing).clip(0)).to_series()


def _waits(root: Node) -> _Waits:
    found: dict[Node, _Waits] = {}
    for each in walk([root]):
        kind, period, inner, _ = each.supply or (None, "", None, None)
        if inner and kind == "period" and period != "day":
            found[each] = {(period, inner.warmup): 0}
        elif inner:
            found[each] = _waits(inner)
        else:
            own = each.warmup - max((source.warmup for source in each.inputs), default=0)
            longest_last = sorted(wait for source in each.inputs for wait in found[source].items())
            found[each] = {periods: bars + own for periods, bars in longest_last or [(_OWN_BARS, 0)]}
    return found[root]


def _until(period: str, later: int) -> pl.Expr:
    """The bars from `date` to the end of that period; negative once it has passed. Holidays count as bars."""
    if (period, later) == _OWN_BARS:
        return 1 - pl.col("bars").cast(pl.Int64)
    day, first = pl.col("date"), period_end(period, pl.col("first"), pl.col("weekends"))
    if period == "week":
        end = first + pl.duration(weeks=later)
    else:
        end = period_end(period, first.dt.month_start().dt.offset_by(f"{later}mo"), pl.col("weekends"))
    return pl.when("weekends").then((end - day).dt.total_days()).otherwise(pl.business_day_count(day, end))
