"""The methods of `Lake` for features, scans, the digest and charts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack, overload

import polars as pl

from mdlake.config import SavedScan
from mdlake.lake.base import Base, id_of, ids_in, shaped
from mdlake.model.arguments import Day, Symbols, as_date, as_list
from mdlake.model.errors import UsageError
from mdlake.model.timeframes import Timeframe

if TYPE_CHECKING:
    from mdlake.digest import Digest
    from mdlake.research.scans import ScanResult
    from mdlake.studies.explain import Explanation
    from mdlake.studies.price_chart import PriceChart
    from mdlake.studies.profile import Profile

Columns = Mapping[str, str] | str | Sequence[str] | None


class ScanOptions(TypedDict, total=False):
    start: Day
    end: Day
    columns: Columns
    sort: str | None
    descending: bool
    limit: int | None
    offset: int
    as_of: int | None
    new: bool


class ChartOptions(TypedDict, total=False):
    adjusted: bool
    bars: int
    end: Day
    overlays: str | Sequence[str]
    panes: str | Sequence[str]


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
        universe: str | None = None,
        wide: str | bool = False,
    ) -> pl.LazyFrame:
        """Compute expressions, by default the lake's own features, for every bar in that day's own prices.

        A dictionary's keys name the columns, and so does "name=expression". Any other column is named after
        its expression. A `universe` keeps each day's members, and ranks among them. `wide` gives a column
        for each symbol, of the only expression or of the column that it names.
        """
        from mdlake import doubt_warnings
        from mdlake.research.features import compute_features

        snapshot = self._snapshot(as_of)
        ids, length = ids_in(snapshot, symbols, universe, start, end), Timeframe(timeframe)
        snapshot = self._with_bars(snapshot, length)
        asked = snapshot, self.settings, expressions, ids
        features = compute_features(*asked, length, as_date(start), as_date(end), universe)
        doubt_warnings.warn_of_features(self.events, *asked, universe)
        return shaped(features, snapshot, length, universe, wide)

    def scan(
        self,
        scan: str,
        on: Day = None,
        timeframe: str = "1d",
        universe: str | None = None,
        **options: Unpack[ScanOptions],
    ) -> pl.DataFrame:
        """Return the hits of a saved scan or a condition, by default on each market's last closed day."""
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
        columns: Columns = None,
        sort: str | None = None,
        descending: bool = False,
        limit: int | None = None,
        offset: int = 0,
        as_of: int | None = None,
        marks: bool = True,
        since: Day = None,
        new: bool = False,
    ) -> ScanResult:
        """Run a scan. Return its hits, the new and dropped ones, its dates, and counts of what it left out.

        With `start` or `end`, it scans every bar in that range. `columns` and `sort` take any expressions.
        A column such as "up=returns(5)" has a name, which `scan`, `sort` and later columns can use.
        A dictionary's keys name its columns too.

        New and dropped hits are found by comparing with the previous trading day, or with `since`. That is
        a day, or "refresh" for the last day that the lake had before its newest bars arrived. With `new`,
        only the new hits are listed.
        """
        from mdlake import doubt_warnings
        from mdlake.research.scans import Layout, run_scan, scan_range

        shown = _as_columns(columns)
        layout = Layout(shown, sort, descending, limit, offset, marks or new, since, new)
        length = Timeframe(timeframe)
        snapshot, settings = self._with_bars(self._snapshot(as_of), length), self.settings
        asked = snapshot, settings, scan, length
        if start is None and end is None:
            result = run_scan(*asked, as_date(on), universe, layout, None if as_of else self._clock())
            days = min(result.dates.values(), default=None), max(result.dates.values(), default=None)
        elif on is None:
            days = as_date(start), as_date(end)
            result = scan_range(*asked, *days, universe, layout)
        else:
            raise UsageError("Give one day to scan, or the start and end of a range, but not both.")
        texts, hits = [result.expression, *result.columns], result.hits["symbol"]
        doubt = doubt_warnings.warn_of_scan(self.events, snapshot, settings, texts, hits, universe, days)
        return result.drawn_from(snapshot, settings, doubt)

    def check_scan(self, scan: str, columns: Columns = None) -> None:
        """Check a scan without reading any data. An `ExpressionError` says where the mistake is.

        The scan may use the names that `columns` define.
        """
        from mdlake.research.definitions import definitions, spell_out

        definitions(self.settings).scan(spell_out(scan, _as_columns(columns)))

    def save_scan(
        self,
        name: str,
        expression: str,
        *,
        columns: Columns = None,
        sort: str | None = None,
        descending: bool = False,
        replace: bool = False,
    ) -> None:
        """Check a scan and write it to `lake.toml`. The file's comments and the default scans are kept.

        `columns`, `sort` and `descending` say how its hits are shown, unless a call asks for something else.
        """
        from mdlake.research import saved_scans

        shown = _as_columns(columns)
        saved_scans.save_scan(self._store, name, SavedScan(expression, shown, sort, descending), replace)

    def saved_scans(self) -> pl.DataFrame:
        """Return `scan, expression, bars, columns, sort, descending` for each saved scan.

        `bars` is how much history it needs.
        """
        from mdlake.research.reference import scan_table

        return scan_table(self.settings)

    def saved_hits(self, since: Day = None) -> pl.DataFrame:
        """Return `scan, symbol, date, new` for the hits of all saved scans on each market's last closed day.

        `new` compares with the previous trading day, or with `since`, which is a day or "refresh".
        """
        from mdlake import doubt_warnings
        from mdlake.research import saved_scans

        snapshot, settings = self._daily(), self.settings
        hits = saved_scans.saved_hits(snapshot, settings, since)
        doubt_warnings.warn_of_saved_hits(self.events, snapshot, settings, hits["symbol"])
        return hits

    def digest(self) -> Digest:
        """Return tonight's digest: the market, the saved scans' hits, the watchlist and how past hits did.

        Its `write_html` writes the page again that each refresh leaves in `reports/latest.html`.
        """
        from mdlake import doubt_warnings
        from mdlake.digest import Digest

        snapshot, settings = self._snapshot(), self.settings
        result = Digest(self._store, snapshot, settings, self._clock())
        doubt_warnings.warn_of_symbols(self.events, snapshot, result.doubts["symbol"])
        return result

    def functions(self) -> pl.DataFrame:
        """Return `name, family, function, example, bars, meaning` for each function and built-in name."""
        from mdlake.research.reference import function_table

        return function_table()

    def vocabulary(self) -> dict[str, str]:
        """Map each name that expressions can use to its meaning. The names of functions end in "("."""
        from mdlake.research.reference import vocabulary

        return vocabulary(self.settings)

    def step_day(self, day: Day, steps: int, timeframe: str = "1d") -> date | None:
        """Move `steps` trading days from `day`, counting only days that have bars, and stop at the oldest.

        None stands for the newest day, both as the argument and as the result.
        """
        from mdlake.research.scan_days import step_day

        return step_day(self._store.snapshot(), Timeframe(timeframe), as_date(day), steps)

    def explain(
        self, scan: str, symbol: str, on: Day = None, timeframe: str = "1d", universe: str | None = None
    ) -> Explanation:
        """Explain why an instrument is or is not a hit: each clause's values, or the data that is missing."""
        from mdlake import doubt_warnings
        from mdlake.studies.explain import explain

        snapshot, length, day = self._snapshot(), Timeframe(timeframe), as_date(on)
        instrument = id_of(snapshot, symbol, day)
        snapshot, settings = self._with_bars(snapshot, length), self.settings
        result = explain(snapshot, self._snapshot, settings, scan, instrument, length, day, universe)
        doubt_warnings.warn_of_explanation(
            self.events, snapshot, settings, scan, instrument, universe, result.date
        )
        return result

    @overload
    def show(
        self,
        symbol: str,
        timeframe: str = "1d",
        *,
        details: Literal[True] = True,
        **options: Unpack[ChartOptions],
    ) -> Profile: ...

    @overload
    def show(
        self, symbol: str, timeframe: str = "1d", *, details: Literal[False], **options: Unpack[ChartOptions]
    ) -> PriceChart: ...

    def show(
        self,
        symbol: str,
        timeframe: str = "1d",
        *,
        adjusted: bool = True,
        bars: int = 500,
        end: Day = None,
        overlays: str | Sequence[str] = (),
        panes: str | Sequence[str] = (),
        details: bool = True,
    ) -> PriceChart:
        """Return an instrument's newest bars, features, actions, fundamentals, data health and scan hits.

        The timeframe may also be "1mo", for months. `overlays` and `panes` are expressions to chart among the
        prices and below them. With `details=False` it returns only the chart, which is quicker and may `end`
        on an earlier day.
        """
        from mdlake import doubt_warnings
        from mdlake.studies.price_chart import ChartRequest, price_chart, source_timeframe
        from mdlake.studies.profile import profile

        if details and end is not None:
            raise UsageError(
                "The details describe an instrument as it is now. Pass details=False with `end`."
            )
        snapshot, settings = self._snapshot(), self.settings
        ids = [id_of(snapshot, symbol)]
        asked = ChartRequest(timeframe, adjusted, bars, as_date(end), as_list(overlays), as_list(panes))
        source = self._with_bars(snapshot, source_timeframe(snapshot, ids[0], timeframe), ids)
        result = price_chart(source, settings, ids[0], asked)
        if details:
            result = profile(self._with_bars(snapshot, result.timeframe, ids), settings, result)
        doubt = doubt_warnings.warn_of_instruments(self.events, snapshot, ids)
        return result.drawn_from(snapshot, settings, doubt)

    def marks(self, symbol: str, timeframe: str = "1d", scan: str | None = None) -> pl.DataFrame:
        """Return `date, kind, detail` for an instrument's actions, gaps and scan hits, to mark on a chart.

        The hits are those that runs have stored. With `scan`, they are all the hits of that scan, provided
        that it does not rank instruments.
        """
        from mdlake.studies.profile import marks

        snapshot = self._store.snapshot()
        return marks(snapshot, self.settings, id_of(snapshot, symbol), Timeframe(timeframe), scan)


def _as_columns(columns: Columns) -> tuple[str, ...] | None:
    if isinstance(columns, Mapping):
        return tuple(f"{name}={text}" for name, text in columns.items())
    return None if columns is None else tuple(as_list(columns))
