"""A scan's result, as the Scans screen lists it."""

from datetime import timedelta

import polars as pl

from mdlake.charts import sparkline
from mdlake.lake import Lake
from mdlake.model.wording import counted
from mdlake.research.scans import ScanResult

TREND = "3 months"
_TREND_DAYS, _TREND_WIDTH = timedelta(days=92), 12
_LEVELS = 6  # of eight, so that the rows do not touch


def listed(result: ScanResult) -> pl.DataFrame:
    """New names first and dropped ones last. The trend is blank, to be drawn later."""
    rows = pl.concat([result.hits.sort(pl.col("status") != "new", maintain_order=True), result.dropped])
    rows = rows.with_columns(pl.lit(" " * _TREND_WIDTH).alias(TREND))
    leading = ["symbol", "status", TREND]
    return rows[[*leading, *(name for name in rows.columns if name not in (*leading, "date")), "date"]]


def with_trends(lake: Lake, result: ScanResult) -> pl.DataFrame:
    rows, days = listed(result), result.dates.values()
    if rows.is_empty():
        return rows
    bars = lake.bars(rows["symbol"].to_list(), start=min(days) - _TREND_DAYS, end=max(days))
    closes = dict(bars.group_by("symbol").agg("close").collect().rows())
    trends = [sparkline(closes.get(symbol, []), _TREND_WIDTH, _LEVELS).plain for symbol in rows["symbol"]]
    return rows.with_columns(pl.Series(TREND, trends))


def heading(result: ScanResult) -> str:
    first, last = min(result.dates.values()), max(result.dates.values())
    days = f"{first}" if first == last else f"{first} to {last:%m-%d}"
    new = result.hits.filter(status="new").height
    return f"{days}: {counted(result.matched, 'hit')}, {new:,} new, {result.dropped.height:,} dropped"


def tally(result: ScanResult) -> str:
    counts = {"scanned": result.scanned, "left out with no bar": result.no_bar, "undefined": result.undefined}
    return " ".join(
        [", ".join(f"{count:,} {what}" for what, count in counts.items() if count) + ".", *result.notes]
    )
