"""Features and scans."""

from collections.abc import Mapping, Sequence
from typing import TypedDict, Unpack

import polars as pl

from mdlake.lake import doubts
from mdlake.lake.base import Base, ids_of
from mdlake.model.arguments import Day, Symbols, as_date, as_list
from mdlake.model.errors import UsageError
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import definitions
from mdlake.research.features import compute_features
from mdlake.research.reference import function_table, scan_table
from mdlake.research.scans import Layout, ScanResult, run_scan, scan_range


class ScanOptions(TypedDict, total=False):
    start: Day
    end: Day
    columns: str | Sequence[str] | None
    sort: str | None
    descending: bool
    limit: int | None
    offset: int
    as_of: int | None


class Research(Base):
    def features(
        self,
        expressions: Mapping[str, str] | str | Sequence[str] | None = None,
        symbols: Symbols = None,
        timeframe: str = "1d",
        start: Day = None,
        end: Day = None,
        *,
        as_of: int | None = None,
    ) -> pl.LazyFrame:
        """Expressions, or else the lake's own features, over all history in each day's own prices.

        A dictionary names the columns. One expression, or a list of them, gives columns named as written.
        """
        snapshot = self._snapshot(as_of)
        ids = ids_of(snapshot, symbols, start, end)
        asked = self._having(snapshot, Timeframe(timeframe)), self.settings, expressions, ids
        features = compute_features(*asked, Timeframe(timeframe), as_date(start), as_date(end))
        doubts.warn_of_features(self.events, *asked)
        return features

    def scan(
        self,
        scan: str,
        on: Day = None,
        timeframe: str = "1d",
        universe: str | None = None,
        **options: Unpack[ScanOptions],
    ) -> pl.DataFrame:
        """The hits of a saved scan or an expression, by default on each market's last closed day."""
        return self.scan_result(scan, on, timeframe, universe, marks=False, **options).hits

    def scan_result(
        self,
        scan: str,
        on: Day = None,
        timeframe: str = "1d",
        universe: str | None = None,
        *,
        start: Day = None,
        end: Day = None,
        columns: str | Sequence[str] | None = None,
        sort: str | None = None,
        descending: bool = False,
        limit: int | None = None,
        offset: int = 0,
        as_of: int | None = None,
        marks: bool = True,
        since: Day = None,
    ) -> ScanResult:
        """`scan`, with what is new or dropped, the dates that were used and the counts of what was left out.

        `start` or `end` scans every bar of a range. `columns` and `sort` are any expressions.
        Marks compare with the trading day before, or with `since`: a day, or "refresh" for the day that
        the lake had reached before its newest bars arrived.
        """
        shown = None if columns is None else as_list(columns)
        layout = Layout(shown, sort, descending, limit, offset, marks, since)
        length = Timeframe(timeframe)
        snapshot, settings = self._having(self._snapshot(as_of), length), self.settings
        asked = snapshot, settings, scan, length
        if start is None and end is None:
            result = run_scan(*asked, as_date(on), universe, layout)
            days = min(result.dates.values(), default=None), max(result.dates.values(), default=None)
        elif on is None:
            days = as_date(start), as_date(end)
            result = scan_range(*asked, *days, universe, layout)
        else:
            raise UsageError("Give one day to scan, or the start and end of a range, but not both.")
        texts = [result.expression, *(shown or ()), *filter(None, [sort])]
        doubts.warn_of_scan(self.events, snapshot, settings, texts, result.hits["symbol"], universe, days)
        return result

    def saved_scans(self) -> pl.DataFrame:
        """`scan, expression, bars`: the last is the history that it needs."""
        return scan_table(self.settings)

    def functions(self) -> pl.DataFrame:
        """`name, family, function, example, bars, meaning` of the language's functions and built-in names."""
        return function_table()

    def check_scan(self, scan: str) -> None:
        """Raises an `ExpressionError`, which says where the fault is, without reading any data."""
        definitions(self.settings).scan(scan)
