"""The rows and columns of a scan's hits, as the Scans screen lists them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import polars as pl

from mdlake import Lake, ScanResult
from mdlake.model.timeframes import Timeframe
from mdlake.render.charts import sparkline
from mdlake.render.status import with_doubt_column
from mdlake.tui.expressions import is_change, name_and_text
from mdlake.tui.stocks import QUOTES, STAR, starred
from mdlake.tui.widgets.table import Look

# These have no names, which would hide any features of the same names from the condition.
DEFAULT_COLUMNS = ("returns(1)", "relative_volume(20)", "name", "sector", "*")
# These are today's labels. A scan would refuse `sector` on a day before any fundamentals were known.
_LABELS = ("name", "sector")
_TRENDS = {"1 week": timedelta(weeks=1), "3 months": timedelta(days=92), "1 year": timedelta(weeks=52)}
_TREND_WIDTH = 12
_LEVELS = 6  # out of eight, so that the sparklines of adjacent rows do not touch


def computed(columns: Sequence[str]) -> list[str]:
    """List the columns that the scan itself must compute."""
    return [each for each in columns if each not in _LABELS]


@dataclass(frozen=True)
class HitList:
    result: ScanResult
    columns: Sequence[str]
    timeframe: str
    new_first: bool
    labels: pl.DataFrame  # symbol, name, sector
    doubts: pl.DataFrame
    watched: Collection[str]
    trends: Sequence[str] | None = None  # left blank at first, because they take another read

    def look(self, width: int) -> Look:
        """Say how to show the rows in a window of this width, where labels must leave room for values."""
        texts = {name: name for name in self.result.hits.columns} | dict(map(name_and_text, self.columns))
        return replace(
            QUOTES,
            percent={name for name, text in texts.items() if is_change(text)},
            shares=(),
            drawn={*_TRENDS, STAR},
            exported=pl.col("status") != "dropped",
            widest={"name": max(width // 7 - 2, 9), "sector": max(width // 11, 9)},
            meanings=texts,
        )

    @property
    def rows(self) -> pl.DataFrame:
        """List the hits and then the dropped ones, with the chosen columns before those that `*` adds."""
        rows, trend = self._ordered, self._trend
        wanted = [name for name in _LABELS if name in self.columns and name not in rows.columns]
        labels = rows[["symbol"]].join(self.labels, "symbol", "left", maintain_order="left")
        rows = rows.hstack([labels[name] for name in wanted if labels[name].count()])
        rows = rows.hstack([pl.Series(trend, self.trends or [" " * _TREND_WIDTH] * rows.height, pl.String)])
        chosen = [name_and_text(each)[0] for each in self.columns]
        names = dict.fromkeys(["symbol", "status", "close", *chosen, *rows.columns])
        order = [name for name in names if name in rows.columns and name != "date"]
        rows = pl.DataFrame([rows[name] for name in [*order, "date"]])
        return starred(with_doubt_column(rows, self.doubts), self.watched)

    def with_trends(self, lake: Lake) -> "HitList":
        rows = self._ordered
        if rows.is_empty():
            return self
        closes: dict[str, list[float]] = {}
        # Markets can be scanned on different days, so each day is read separately.
        dated = rows.select("symbol", pl.col("date").fill_null(max(self.result.dates.values())))
        for (day,), names in dated.group_by("date"):
            bars = lake.bars(names["symbol"].to_list(), self.timeframe, day - _TRENDS[self._trend], day)
            closes |= dict(bars.group_by("symbol").agg("close").collect().rows())
        trends = [sparkline(closes.get(symbol, []), _TREND_WIDTH, _LEVELS).plain for symbol in rows["symbol"]]
        return replace(self, trends=trends)

    @property
    def _ordered(self) -> pl.DataFrame:
        hits = self.result.hits
        hits = hits.sort(pl.col("status") != "new", maintain_order=True) if self.new_first else hits
        return pl.concat([hits, self.result.dropped])

    @property
    def _trend(self) -> str:
        return {Timeframe.D1: "3 months", Timeframe.W1: "1 year"}.get(Timeframe(self.timeframe), "1 week")
