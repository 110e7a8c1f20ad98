"""Converting tables of one layout in a single pass, to their bars, actions and readings.

`convert` parses each block, and a `Conversion` collects the results until the whole file is known to be
valid. In mdlake's own exports each bar states its source and basis, and `by_origin` separates them again.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from mdlake.formats import sources
from mdlake.formats.bars import adjustments, assumptions
from mdlake.formats.bars.cells import LeftOut, count_left_out, name_rows, records
from mdlake.formats.bars.headers import NotBars
from mdlake.formats.bars.layout import Layout, Part
from mdlake.formats.bars.times import Clock, exchange_clock, find_timeframes
from mdlake.formats.numbers import currency_code, currency_of
from mdlake.formats.options import Options
from mdlake.formats.rows import PREVIEW_ROWS, Reading, Rows, with_unknown_opens
from mdlake.formats.symbols import Placing
from mdlake.formats.vendors import binance_note
from mdlake.model.enums import ActionKind, AssetClass, Basis
from mdlake.model.errors import InputError
from mdlake.model.parallel import ahead
from mdlake.model.schemas import OHLCV, PRICES
from mdlake.model.text import name_some
from mdlake.model.timeframes import Timeframe

# The columns that say where an exported bar came from.
_ORIGIN = ["source", "basis", "adjusted_to", "dividends_known", "splits_known"]

_SHOWN = [*OHLCV, "dividend", "split"]


class _Spool:
    """Converted rows that wait until their whole file is known to be valid.

    One frame stays in memory. Several go to disk and come back grouped by symbol, because storing a symbol's
    history at once is much cheaper than storing a few days at a time.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._only: pl.DataFrame | None = None
        self._runs: list[pl.DataFrame] = []  # for each file on disk, where each symbol's rows are

    def add(self, frame: pl.DataFrame) -> None:
        if self._only is None and not self._runs:
            self._only = frame
            return
        if self._only is not None:
            self._write(self._only)
            self._only = None
        self._write(frame)

    def scans(self) -> list[pl.LazyFrame]:
        """Return at least one scan. Each symbol's rows keep the order in which they were added."""
        if self._only is not None:
            return [self._only.lazy()]
        rows = pl.col("len").cast(pl.Int64)
        before, total = rows.cum_sum() - rows, rows.sum().over("value")
        start = pl.when(total > sources.CHUNK_ROWS).then("before").otherwise(pl.min("before").over("value"))
        runs = pl.concat(self._runs).sort("value", "file").with_columns(before=before)
        slices = runs.group_by(start // sources.CHUNK_ROWS, "file").agg(pl.min("offset"), rows.sum())
        return [
            pl.concat(self._scan(file).slice(offset, length) for _, file, offset, length in batch.rows())
            for batch in slices.sort("before", "file").partition_by("before")
        ] or [self._scan(0)]

    def _write(self, frame: pl.DataFrame) -> None:
        runs = frame["symbol"].rle().struct.unnest()
        if not runs["value"].is_sorted():
            frame = frame.sort("symbol", maintain_order=True)
            runs = frame["symbol"].rle().struct.unnest()
        # A number takes a quarter of a text's room, and writing these files is much of a large import.
        frame.with_columns(pl.col("symbol").rle_id()).write_ipc(
            self._path(len(self._runs)), record_batch_size=2**15
        )
        self._runs.append(
            runs.with_columns(file=len(self._runs), offset=pl.col("len").cum_sum() - pl.col("len"))
        )

    def _path(self, file: int) -> Path:
        return self._folder / f"{id(self)}-{file}.arrow"

    def _scan(self, file: int) -> pl.LazyFrame:
        rows = pl.scan_ipc(self._path(file), glob=False, hive_partitioning=False)
        symbols = self._runs[file]["value"]
        return rows.with_columns(pl.col("symbol").map_batches(symbols.gather, pl.String, is_elementwise=True))


@dataclass
class Conversion:
    """The converted rows of the parts that share a `Clock`. A `part` column tells them apart."""

    parts: Sequence[Part]
    clock: Clock
    placing: Placing
    spool: _Spool
    exported: bool  # each bar says its own basis
    readings: dict[int, Reading] = field(default_factory=dict)
    actions: pl.DataFrame = field(default_factory=pl.DataFrame)
    currencies: dict[str, str] = field(default_factory=dict)  # by symbol, where the table says
    _with_dividends: set[int] = field(default_factory=set)  # the parts whose adjusted close shows some
    _events: list[pl.DataFrame] = field(default_factory=list)
    _spans: list[pl.DataFrame] = field(default_factory=list)
    _steps: dict[int, bool] = field(default_factory=dict)  # by part, whether prices step at splits
    _first: pl.DataFrame = field(default_factory=pl.DataFrame)

    def add(self, frame: pl.DataFrame, left_out: LeftOut) -> None:
        """Take one block of parsed rows."""
        key = self.clock.timeframe.key
        frame = self.clock.apply(frame, self.placing)
        if frame[key].has_nulls():
            reason = f"time that the clock change in {self.clock.zone} repeats or skips"
            count_left_out(left_out, frame["part"].filter(frame[key].is_null()), reason)
            frame = frame.drop_nulls(key)
        events = adjustments.events_in(frame)
        if key != "date":
            events = events.with_columns(date=exchange_clock(events, self.placing).dt.date())
        self._events.append(events.drop("at", "offset"))
        self._steps |= adjustments.close_evidence(frame)
        if "currency" in frame.columns:
            self._note_currencies(frame.select("symbol", "currency").drop_nulls().unique())
        day = pl.col(key).cast(pl.Date)
        # Grouping by runs is much cheaper than by text, unless each row is a run of its own.
        runs = frame["symbol"].rle_id()
        by = runs if runs.len() and runs[-1] < runs.len() // 100 else pl.col("symbol")
        spans = frame.group_by("part", by.alias("run"), maintain_order=True)
        self._spans.append(
            spans.agg(pl.first("symbol"), pl.len(), first=day.min(), last=day.max()).drop("run")
        )
        absent = [pl.lit(None, pl.Float64).alias(name) for name in OHLCV if name not in frame.columns]
        bars = frame.with_columns(absent)
        if self.exported:
            bars = _with_origin(bars, self.parts[0].layout)
        more = _ORIGIN if self.exported else ["adj_close"] * self._adjusts_by_its_close
        bars = bars.select("part", "symbol", key, *OHLCV, *more)
        if self._first.is_empty():
            first = frame.select(name for name in ["part", "symbol", key, *_SHOWN] if name in frame.columns)
            self._first = first.filter(pl.int_range(pl.len()).over("part") < PREVIEW_ROWS)
        self.spool.add(_oldest_first(bars, key) if self.parts[0].layout.has_bars else bars.clear())

    def finish(self, options: Options, left_out: LeftOut) -> None:
        """Work out the actions and each part's basis, test the fit, and fill in `readings`."""
        layout = self.parts[0].layout
        closes = pl.concat(self.spool.scans()).with_columns(
            day=pl.col(self.clock.timeframe.key).cast(pl.Date)
        )
        events = pl.concat(self._events).unique(maintain_order=True)
        events = adjustments.with_steps(events, closes.select("part", "symbol", "day", "close"))
        self.actions = adjustments.as_actions(events, layout)
        steps = self._steps | adjustments.split_evidence(events)
        columns = {role: layout.names[at] for role, at in layout.roles.items()}
        omitted: dict[int, dict[str, int]] = defaultdict(dict)
        for (part, reason), count in left_out.items():
            omitted[part][reason] = count
        previews = (self._first if layout.has_bars else self.actions).partition_by(
            "part", as_dict=True, include_key=False
        )
        spans = pl.concat(self._spans).group_by("part", maintain_order=True)
        summary = spans.agg(
            pl.col("symbol").unique(maintain_order=True), pl.sum("len"), pl.min("first"), pl.max("last")
        )
        if layout.currency:
            self.currencies = dict.fromkeys(summary["symbol"].explode(), layout.currency) | self.currencies
        if assumptions.can_be_tested(layout, self.clock, options):
            symbols_by_part = dict(summary.select("part", "symbol").iter_rows())
            assumed = assumptions.describe(self.parts, self.clock, options, symbols_by_part, self.currencies)
            assumptions.check(self.spool.scans(), assumed, self.clock)
        for part, symbols, rows, first, last in summary.iter_rows():
            found, reason = adjustments.find_basis(
                layout, self.clock.timeframe, options.basis, steps.get(part), last
            )
            self.readings[part] = Reading(
                name=self.parts[part].table.name,
                vendor=layout.vendor.name,
                symbols=tuple(symbols),
                timeframe=self.clock.timeframe,
                zone=str(self.clock),
                basis=found,
                basis_reason=reason,
                rows=rows,
                first=first,
                last=last,
                columns=columns,
                left_out=omitted[part],
                notes=tuple(self._notes(symbols[0], found, options)),
                market=self.placing.market,
                asset_class=self.placing.asset_class,
                preview=previews.get((part,), pl.DataFrame()),
            )
        if self._adjusts_by_its_close:
            self._add_implied_actions(events)

    def action_kinds(self, part: int) -> frozenset[str]:
        """Return the kinds of action for which a part's list is complete."""
        roles = self.parts[0].layout.roles
        kinds = {kind for role, kind in adjustments.KINDS.items() if role in roles} - {ActionKind.FACTOR}
        if part in self._with_dividends:
            kinds.add(ActionKind.DIVIDEND)
        return frozenset(kind.value for kind in kinds)

    @property
    def _adjusts_by_its_close(self) -> bool:
        roles = self.parts[0].layout.roles
        exported = roles.keys() & {"factor", "basis"}
        return "adj_close" in roles and not exported and self.clock.timeframe is Timeframe.D1

    def _add_implied_actions(self, events: pl.DataFrame) -> None:
        """Take actions from the adjusted close, for each symbol whose dividends the table does not list."""
        listed = events.filter(pl.col("role").is_in(["dividend", "price_factor"])).select("part", "symbol")
        traded = [part for part, each in self.readings.items() if each.basis is Basis.TRADED]
        # With --basis total the close is adjusted already, whatever stands beside it.
        usable = pl.col("part").is_in(
            [part for part, each in self.readings.items() if each.basis is not Basis.TOTAL]
        )
        unlisted = (
            scan.filter(usable).join(listed.lazy(), ["part", "symbol"], "anti", maintain_order="left")
            for scan in self.spool.scans()
        )
        splits = self.actions.filter(kind=ActionKind.SPLIT.value)
        implied = pl.concat(
            adjustments.implied_actions(scan.collect(), traded, splits) for scan in unlisted
        ).join(self.actions, ["part", "symbol", "date", "kind"], "anti")
        self._with_dividends = set(implied.filter(kind=ActionKind.DIVIDEND.value)["part"])
        self.actions = pl.concat([self.actions, implied])
        for part in set(implied["part"]):
            note = "Its dividends and splits were worked out from its adjusted close."
            self.readings[part] = replace(self.readings[part], notes=(*self.readings[part].notes, note))

    def _note_currencies(self, stated: pl.DataFrame) -> None:
        for symbol, text in stated.iter_rows():
            code = currency_code(text) or (currency_of(text) if len(text) <= 2 else None)
            if code and (other := self.currencies.setdefault(symbol, code)) != code:
                raise InputError(
                    f"Its currency column gives {symbol} in both {other} and {code}. Save each as a file "
                    "of its own, under its own symbol."
                )

    def _notes(self, symbol: str, found: Basis, options: Options) -> list[str]:
        layout, listing, notes = self.parts[0].layout, self.placing.listing(symbol), []
        if "open" in layout.roles and "volume" not in layout.roles and layout.unused:
            unused = name_some(layout.unused, 3)
            notes.append(f"It has no volume, unless --columns volume=NAME names one of {unused}.")
        if layout.has_bars and "open" not in layout.roles:
            notes.append("It has only closes, so open, high and low stay empty.")
        if layout.has_bars and layout.names[layout.roles["close"]].lower().startswith("bid"):
            notes.append("These are its bid prices. --columns can name others.")
        if "adj_close" in layout.roles and self.clock.timeframe is Timeframe.W1:
            notes.append("Weekly bars do not show ex-dates, so its adjusted close is not used.")
        if layout.vendor.name == "binance" and not options.symbol:
            notes.append(binance_note(futures=bool(layout.vendor.suffix)))
        if listing and listing.asset_class is AssetClass.EQUITY and found is Basis.UNKNOWN:
            notes.append("Nothing tells whether these prices are adjusted. If you know, pass --basis.")
        return notes


def _with_origin(frame: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Add the `_ORIGIN` columns, and restore rescaled bars to what their source had."""

    def given(name: str, default: object) -> pl.Expr:
        return pl.col(name).fill_null(default) if name in frame.columns else pl.lit(default)

    def known(name: str) -> pl.Expr:
        return pl.col(name).is_not_null() if name in frame.columns else pl.lit(False)

    frame = frame.filter(pl.any_horizontal(pl.col(OHLCV).is_not_null()))  # the others carry only an action
    if unknown := set(frame["basis"].drop_nulls().unique()) - set(Basis):
        raise InputError(f"Its basis column holds {unknown.pop()!r}. The bases are {', '.join(Basis)}.")
    if "flags" in frame.columns:
        frame = frame.with_columns(with_unknown_opens(frame["flags"]))
    return frame.with_columns(
        pl.col(PRICES) * given("source_price_scale", 1.0),
        pl.col("volume") * given("source_volume_scale", 1.0),
        source=given("source", "import"),
        basis=pl.lit(Basis.TOTAL.value) if "factor" in layout.roles else given("basis", Basis.UNKNOWN.value),
        adjusted_to=given("adjusted_to", "").str.head(10).str.to_date("%Y-%m-%d", strict=False),
        dividends_known=known("dividend"),
        splits_known=known("split"),
    )


def _oldest_first(bars: pl.DataFrame, key: str) -> pl.DataFrame:
    """Reverse a file that runs newest first, so that of two repeated rows the upper one wins."""
    direction = pl.col(key).to_physical().diff().sign()
    drift = bars.select("part", direction).group_by("part").agg(pl.col(key).sum()).filter(pl.col(key) < 0)
    if drift.is_empty():
        return bars
    row = pl.int_range(pl.len())
    return bars.sort("part", pl.when(pl.col("part").is_in(drift["part"].implode())).then(-row).otherwise(row))


def convert(parts: Sequence[Part], options: Options, scratch: Path) -> list[Conversion]:
    """Convert tables together. Return one conversion for each timeframe and time zone among them."""
    layout, left_out = parts[0].layout, LeftOut()
    placing = Placing.of(layout.vendor, options)
    exported = "basis" in layout.roles and options.basis is None
    members: dict[Clock, list[int]] = defaultdict(list)
    conversions: dict[Clock, Conversion] = {}
    for frame in ahead(records(parts, left_out)):
        frame = name_rows(frame, parts, options, left_out)
        if not members and frame["part"].n_unique() == len(parts):
            for part, clock in enumerate(_clocks(frame, parts, options)):
                members[clock].append(part)
            conversions = {
                clock: Conversion(parts, clock, placing, _Spool(scratch), exported) for clock in members
            }
        for clock, conversion in conversions.items():
            conversion.add(
                frame if len(members) == 1 else frame.filter(pl.col("part").is_in(members[clock])), left_out
            )
    if not conversions:
        raise NotBars(
            "No row has a date that can be read. Check --columns, or pass --date-format, like %d/%m/%Y."
        )
    for conversion in conversions.values():
        conversion.finish(options, left_out)
    return list(conversions.values())


def _clocks(frame: pl.DataFrame, parts: Sequence[Part], options: Options) -> list[Clock]:
    layout, given = parts[0].layout, options.timeframe
    timeframes = [] if layout.has_bars else [Timeframe.D1] * len(parts)
    if "timeframe" in frame.columns:
        stated = frame["timeframe"].drop_nulls().unique().sort().to_list()
        if len(stated) > 1:
            raise InputError(f"It mixes the timeframes {', '.join(stated[:4])}. Save one timeframe a file.")
        known = next((timeframe for timeframe in Timeframe if timeframe.value in stated), None)
        if known and layout.vendor.name == "mdlake" and not given:
            timeframes = [known] * len(parts)
        given = given or known
    timeframes = timeframes or find_timeframes(frame, parts, given)
    unzoned = frame["offset"].null_count()
    if len(parts) > 1 and 0 < unzoned < frame.height and any(each.intraday for each in timeframes):
        raise InputError(
            "Some of these files name a zone and others do not, so they must be read one by one."
        )
    return [
        Clock.of(layout, timeframe, not unzoned and timeframe.intraday, options) for timeframe in timeframes
    ]


def by_origin(rows: Rows) -> Iterator[Rows]:
    """Split an export's rows by origin. The actions are as traded, so they go with the bars that are."""
    traded = pl.col("basis") == Basis.TRADED.value
    last = pl.col(rows.timeframe.key).max().over("symbol", *_ORIGIN).cast(pl.Date)
    bars = rows.bars.with_columns(pl.when(traded).then(pl.col("^.*_known$")).otherwise(False).name.keep())
    # Null means a symbol's own last day, which lets symbols that end on different days stay together.
    one_file = pl.col("adjusted_to").drop_nulls().n_unique().over("symbol") == 1
    bars = bars.with_columns(
        adjusted_to=pl.when(~one_file | (pl.col("adjusted_to") != last)).then("adjusted_to")
    )
    waiting = rows.actions
    groups = bars.partition_by(_ORIGIN, as_dict=True, include_key=False)
    for (source, basis, adjusted_to, dividends, splits), group in groups.items():
        actions = None
        if basis == Basis.TRADED and rows.actions is not None and waiting is not None:
            actions = rows.actions.join(group, "symbol", "semi")
            waiting = waiting.join(actions, "symbol", "anti")
        yield replace(
            rows,
            bars=group,
            source=source,
            basis=Basis(basis),
            adjusted_to=adjusted_to,
            actions=actions,
            action_kinds=frozenset(["dividend"] * dividends + ["split"] * splits),
        )
    if waiting is not None and waiting.height:
        empty = bars.drop(_ORIGIN).clear()
        yield replace(rows, bars=empty, basis=Basis.TRADED, actions=waiting, action_kinds=frozenset())
