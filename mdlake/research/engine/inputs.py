"""Add the columns that come from outside an instrument's bars.

They are catalog fields, fundamentals, exchange rates, values from other instruments or longer timeframes, and
ranks that a window reads. The last three are evaluations themselves, so their modules import this one, and
are imported here only when they are used.
"""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import date, timedelta
from functools import cache, cached_property
from typing import cast

import polars as pl

from mdlake.catalog.fundamentals import filers
from mdlake.catalog.instruments import directory
from mdlake.catalog.tickers import Tickers
from mdlake.catalog.types import types_of
from mdlake.expr.fields import DAYS_TO, FILED_INDUSTRY
from mdlake.expr.graph import ExternalInput, Node
from mdlake.model.enums import STOCK_TYPES, AssetClass
from mdlake.model.fundamentals import SUB_UNITS
from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.metrics import Reading
from mdlake.model.schemas import ID, time_schema
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.research.engine import closings, dated_inputs
from mdlake.research.engine.exchange_rates import dollar_values
from mdlake.research.engine.history import History, spanning, stored_series
from mdlake.research.metrics import read_figures
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_PENNY_STOCKS = {"USD": 5.0} | dict.fromkeys(SUB_UNITS, 100.0)
_BASE = ["close", "forward_split"]  # taken from the last daily bar on the day of the report


class InputReader:
    def __init__(
        self, snapshot: Snapshot, timeframe: Timeframe, nodes: Iterable[Node], universe: str | None
    ) -> None:
        self.snapshot, self.timeframe, self.universe = snapshot, timeframe, universe
        # By kind, and then by the series that they are computed on.
        self._wanted: dict[tuple[str, str], dict[str, ExternalInput]] = defaultdict(dict)
        for each in nodes:
            assert each.external
            kind, name, inner, _ = each.external
            self._wanted[kind, name if inner else ""][each.key] = each.external
        self._series = cache(self._read_series)
        self._ranks: list[pl.DataFrame] = []
        self._ranked_days: tuple[date, date] | None = None
        self._ranking = threading.Lock()

    def attach(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the external columns. Each instrument's `rows` must be together and in time order."""
        times = rows.select(ID, *self.timeframe.time_columns) if self._wanted else rows
        added: list[pl.Series] | pl.DataFrame
        for (kind, name), externals in self._wanted.items():
            names = {key: external.name for key, external in externals.items()}
            if kind == "catalog":
                added = segments.spread(self._catalog.select(ID, **names), rows)
            elif kind == "company":
                added = as_known(self.snapshot, self.timeframe, times, {*names.values()}).select(**names)
            elif kind == "metric":
                readings = {key: Reading.parse(each) for key, each in names.items()}
                found = read_figures(self.snapshot, times, readings.values(), self.timeframe.intraday)
                added = [found[reading].alias(key) for key, reading in readings.items()]
            elif kind == "rate":
                added = [dollar_values(self.snapshot, self._catalog, times).alias(key) for key in names]
            elif kind == "member":
                added = [dated_inputs.is_member(self.snapshot, names[key], times).alias(key) for key in names]
            elif kind == "month end":
                added = [dated_inputs.ends_month(self.timeframe, self._with_markets(times)).alias(*names)]
            elif kind == "dividends":
                added = [dated_inputs.year_of_dividends(self.snapshot, times).alias(*names)]
            elif kind == "period":
                added = self._from_longer_bars(name, self._with_markets(times))
            elif kind == "peers":
                added = self._from_peers(times)
            else:
                added = self._from_other_instrument(kind, name, self._with_markets(times))
            rows = rows.hstack([each.cast(externals[each.name].dtype) for each in added])
        return rows

    @cached_property
    def _catalog(self) -> pl.DataFrame:
        asked = self._wanted.get(("catalog", ""), {}).values()
        return catalog(
            self.snapshot, names=any(external.name in ("name", FILED_INDUSTRY) for external in asked)
        )

    @cached_property
    def _tickers(self) -> Tickers:
        return Tickers(self.snapshot)

    def _source_id(self, ticker: str) -> pl.Expr:
        """Select the instrument that had the ticker on each row's day, or without a ticker, the benchmark."""
        if not ticker:
            named = self._catalog
            return pl.col("benchmark").replace_strict(named["symbol"], named[ID], default=None)
        source_id = pl.lit(None, pl.Int32)
        for since, instrument in self._tickers.timeline(ticker) if self._tickers.knows(ticker) else []:
            source_id = pl.when(pl.col("date") >= since).then(instrument).otherwise(source_id)
        return source_id

    def _inner(self, kind: str, name: str) -> dict[str, Node]:
        return {key: external.inner for key, external in self._wanted[kind, name].items() if external.inner}

    def _with_markets(self, times: pl.DataFrame) -> pl.DataFrame:
        return times.hstack(segments.spread(self._catalog.select(ID, "market", "benchmark"), times))

    def _from_longer_bars(self, period: str, rows: pl.DataFrame) -> pl.DataFrame:
        from mdlake.research.engine.longer_bars import last_closed

        return last_closed(self.snapshot, self.timeframe, period, self._inner("period", period), rows)

    def _from_peers(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Look up the rows' ranks. All the batches share them, so each day is ranked only once."""
        from mdlake.research.engine.evaluation import no_rows
        from mdlake.research.engine.panel import panel

        outputs, day = self._inner("peers", ""), timedelta(days=1)
        start, end = cast(date, rows["date"].min()), cast(date, rows["date"].max())
        with self._ranking:
            since, until = self._ranked_days or (end + day, end)
            for first, last in ((start, since - day), (until + day, end)):
                if first <= last:
                    frames = panel(self.snapshot, self.timeframe, outputs, first, last, self.universe)
                    self._ranks += map(segments.together, frames)
            self._ranked_days = min(start, since), max(end, until)
            near = pl.col(ID).is_between(rows[ID].min(), rows[ID].max())
            ranks = [no_rows(self.timeframe, outputs), *(each.filter(near) for each in self._ranks)]
        return rows.join(pl.concat(ranks), rows.columns, "left", maintain_order="left")[list(outputs)]

    def _from_other_instrument(self, kind: str, name: str, rows: pl.DataFrame) -> pl.DataFrame:
        key, dates = self.timeframe.key, rows["date"]
        start, end = cast(date, dates.min()) - LONGEST_CLOSURE, cast(date, dates.max()) + timedelta(days=1)
        rows = rows.with_columns(source_id=self._source_id(name))
        found = []
        for (market, source_id), ours in (
            rows.with_row_index("_at").partition_by("market", "source_id", as_dict=True).items()
        ):
            home, theirs = self._series(kind, name, source_id, start, end)
            pairs = closings.matched(self.timeframe, market, ours, home or market, theirs)
            values = pairs.join(theirs.select(*self._inner(kind, name), _theirs=key), "_theirs")
            found.append(ours.select("_at", key).join(values, key, "left", maintain_order="left"))
        return pl.concat(found).sort("_at").select(*self._inner(kind, name))

    def _read_series(
        self, kind: str, name: str, instrument: int | None, start: date, end: date
    ) -> tuple[str | None, pl.DataFrame]:
        """Return the instrument's market and values, or None and no rows if the lake lacks it."""
        from mdlake.research.engine.evaluation import evaluate

        outputs, source_id = self._inner(kind, name), self._catalog.filter(pl.col(ID).eq_missing(instrument))
        spans = spanning(stored_series(self.snapshot, self.timeframe, source_id[ID]), start, end)
        if pieces := list(evaluate(self.snapshot, self.timeframe, outputs, spans, self.universe)):
            return source_id["market"].item(), pl.concat(pieces)
        kinds = {key: external.dtype for key, external in self._wanted[kind, name].items()}
        return None, pl.DataFrame(schema={**time_schema(self.timeframe), **kinds})


def catalog(snapshot: Snapshot, names: bool = False) -> pl.DataFrame:
    """Return each instrument's catalog fields. The `names` are optional, as they read the fundamentals."""
    columns = [ID, "symbol", "market", "asset_class", "currency", "benchmark"]
    unit, stock = pl.col("currency"), pl.col("asset_class") == AssetClass.EQUITY.value
    listed = snapshot.read(tables.INSTRUMENTS, columns=columns)
    listed = listed.join(types_of(snapshot), ID, "left", maintain_order="left")
    other_type = pl.when(~pl.col("type").is_in(STOCK_TYPES)).then("type")
    alike = "market", "asset_class", other_type
    if names:
        listed = listed.join(directory(snapshot).select("symbol", "name"), "symbol", maintain_order="left")
        industries = filers(snapshot).select(ID, pl.col("industry").alias(FILED_INDUSTRY))
        listed = listed.join(industries, ID, "left", maintain_order="left")
    return listed.with_columns(
        price_floor=pl.when(stock).then(unit.replace_strict(_PENNY_STOCKS, default=1.0)).otherwise(0.0),
        # An index or a fund is not a peer of the stocks on its market, and a lone fund has no peers.
        peer_group=pl.when(other_type.is_null() | (pl.len().over(alike) > 1)).then(
            pl.col(ID).min().over(alike)
        ),
    )


def as_known(
    snapshot: Snapshot, timeframe: Timeframe, rows: pl.DataFrame, names: Collection[str]
) -> pl.DataFrame:
    """Return the named fundamentals as known on each row. A date comes as text, or as days until it."""
    day, known = pl.col("date"), pl.col("known")
    # The hour of a report is unknown, so intraday bars see it only from the next day.
    rows = rows.select(ID, "date", known=day - pl.duration(days=int(timeframe.intraday)))
    ranges = rows.group_by(ID).agg(_from=known.min(), _to=known.max())
    own = list({name.removeprefix(DAYS_TO) for name in names if name not in _BASE})
    reports = snapshot.read(tables.FUNDAMENTALS, ranges[ID], columns=[ID, "known", *own])
    replaced = (known.shift(-1).over(ID) <= pl.col("_from")).fill_null(False)
    reports = reports.join(ranges, ID, maintain_order="left").filter(known <= pl.col("_to"), ~replaced)
    if set(_BASE) & set(names):
        reports = _with_base(snapshot, reports)
    found = rows.join_asof(reports, on="known", by=ID, check_sortedness=False)
    dates = [name for name in own if reports[name].dtype == pl.Date]
    coming = {name: pl.when(pl.col(name) >= day).then(name) for name in dates}
    return found.with_columns(
        **{name: event.cast(pl.String) for name, event in coming.items()},
        **{DAYS_TO + name: (event - day).dt.total_days().cast(pl.Float64) for name, event in coming.items()},
    )


def _with_base(snapshot: Snapshot, reports: pl.DataFrame) -> pl.DataFrame:
    """Add the close and the split factor of each report's day, from which its ratios are updated."""
    ranges = reports.group_by(ID).agg(anchor=pl.min("known"), since=pl.min("known"), until=pl.max("known"))
    spans = stored_series(snapshot, Timeframe.D1, ranges[ID]).join(ranges, ID, maintain_order="left")
    columns = [ID, "date", *_BASE]
    history = History(snapshot, Timeframe.D1)
    batches = (each.rows for group in history.groups(spans, 1) for each in history.read(group, columns, 1))
    bars = pl.concat([tables.bars(Timeframe.D1).empty()[columns], *(rows[columns] for rows in batches)])
    return reports.join_asof(bars.rename({"date": "known"}), on="known", by=ID, check_sortedness=False)
