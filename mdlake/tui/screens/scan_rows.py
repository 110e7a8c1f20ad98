"""A scan's result, as the Scans screen lists it."""

from datetime import timedelta

import polars as pl

from mdlake.charts import sparkline
from mdlake.lake import Lake
from mdlake.model.text import counted
from mdlake.model.timeframes import Timeframe
from mdlake.research.scans import ScanResult

TRENDS = {"1 week": timedelta(weeks=1), "3 months": timedelta(days=92), "1 year": timedelta(weeks=52)}
_TREND_WIDTH = 12
_LEVELS = 6  # of eight, so that the rows do not touch


def listed(result: ScanResult, timeframe: str) -> pl.DataFrame:
    """New names first and dropped ones last. The trend is blank, to be drawn later."""
    rows = pl.concat([result.hits.sort(pl.col("status") != "new", maintain_order=True), result.dropped])
    rows = rows.with_columns(pl.lit(" " * _TREND_WIDTH).alias(_trend(timeframe)))
    leading = ["symbol", "status", _trend(timeframe)]
    return rows[[*leading, *(name for name in rows.columns if name not in (*leading, "date")), "date"]]


def with_trends(lake: Lake, result: ScanResult, timeframe: str) -> pl.DataFrame:
    rows, trend = listed(result, timeframe), _trend(timeframe)
    if rows.is_empty():
        return rows
    closes: dict[str, list[float]] = {}
    # By day, since a market of old files is scanned on a day of its own.
    for (day,), names in rows.with_columns(pl.col("date").fill_null(max(result.dates.values()))).group_by(
        "date"
    ):
        bars = lake.bars(names["symbol"].to_list(), timeframe, day - TRENDS[trend], day)
        closes |= dict(bars.group_by("symbol").agg("close").collect().rows())
    trends = [sparkline(closes.get(symbol, []), _TREND_WIDTH, _LEVELS).plain for symbol in rows["symbol"]]
    return rows.with_columns(pl.Series(trend, trends))


def heading(result: ScanResult) -> str:
    scanned = result.hits["date"].to_list() or [max(result.dates.values())]
    first, last = min(scanned), max(scanned)
    days = f"{first}" if first == last else f"{first} to {last:{'%m-%d' if first.year == last.year else ''}}"
    new = result.hits.filter(status="new").height
    return f"{days}: {counted(result.matched, 'hit')}, {new:,} new, {result.dropped.height:,} dropped"


def _trend(timeframe: str) -> str:
    return {Timeframe.D1: "3 months", Timeframe.W1: "1 year"}.get(Timeframe(timeframe), "1 week")


def tally(result: ScanResult) -> str:
    counts = {"scanned": result.scanned, "left out with no bar": result.no_bar, "undefined": result.undefined}
    return " ".join(
        [", ".join(f"{count:,} {what}" for what, count in counts.items() if count) + ".", *result.notes]
    )
