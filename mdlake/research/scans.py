"""Run a scan, which finds the instruments for which a condition is true.

`run_scan` scans one day, and `scan_range` every bar in a range of days. Both return a page of hits, laid out
for display. Studies and explanations use the plainer `all_hits` and `values_on`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import cast

import polars as pl

from mdlake.config import SavedScan, Settings
from mdlake.expr.graph import Node
from mdlake.expr.terms import CLOSE
from mdlake.gaps.freshness import stale_markets
from mdlake.gaps.sessions import is_session
from mdlake.model.drawable import Drawable
from mdlake.model.errors import UsageError
from mdlake.model.markets import LONGEST_CLOSURE, MARKETS
from mdlake.model.schemas import ID
from mdlake.model.text import name_some
from mdlake.model.timeframes import Timeframe
from mdlake.prices.ordering import in_order
from mdlake.research.definitions import HIT_KEYS, MENTIONED, Definitions, definitions, spell_out
from mdlake.research.engine.cross_section import cross_section
from mdlake.research.engine.evaluation import no_rows, split_ranked
from mdlake.research.engine.history import regular_bars
from mdlake.research.engine.panel import panel
from mdlake.research.missing_values import missing_bars, missing_in_range, missing_values
from mdlake.research.requirements import check_requirements
from mdlake.research.scan_days import candidates, day_before, last_trading_day, market_dates, scannable
from mdlake.store.snapshot import Snapshot

STATUS = "status"
NEW, STILL_IN, DROPPED = "new", "still in", "dropped"
# `_hit` is the scan's result on a bar, and `_was` its result on the bar that it is compared with.
HIT, WAS = pl.col("_hit").fill_null(False), pl.col("_was").fill_null(False)
MARK = pl.when(HIT & WAS).then(pl.lit(STILL_IN)).when(HIT).then(pl.lit(NEW)).when(WAS).then(pl.lit(DROPPED))


@dataclass(frozen=True)
class Layout:
    """Which columns a scan's hits show, in what order, and which page of them."""

    columns: Sequence[str] | None = None  # `[name=]expression`; by default, what the scan mentions
    sort: str | None = None  # a column or any expression; by default, date and symbol
    descending: bool = False
    limit: int | None = None
    offset: int = 0
    marks: bool = False  # whether to mark each row as new, still in or dropped
    since: date | str | None = None  # compare with this day instead, or with that of the last "refresh"
    only_new: bool = False  # whether to list only the rows that are marked as new

    def __post_init__(self) -> None:
        if self.offset < 0 or (self.limit or 0) < 0:
            raise UsageError("A limit or an offset is a number of rows, zero or more.")


@dataclass(frozen=True)
class ScanResult(Drawable):
    """A scan's hits and counts. For a range, the counts are of bars, and `no_bar` and `warming_up` are 0."""

    expression: str
    hits: pl.DataFrame  # symbol, date, [ts,] [status,] close, then the values; one page of them
    dropped: pl.DataFrame  # with marks, those that were hits on the earlier day and no longer are
    dates: dict[str, date]  # the (last) day scanned in each market; empty if the lake has no such bars
    matched: int  # hits on all pages
    scanned: int  # instruments with a bar on their day, including the undefined ones
    no_bar: int  # instruments left out as stale, because they have no bar on their day
    undefined: int  # neither a hit nor a miss, because a value is warming up or missing
    warming_up: int  # the undefined instruments that have too few bars so far
    notes: tuple[str, ...]  # what the lake lacks for some instruments, such as a benchmark
    compared_with: dict[str, date] = field(default_factory=dict)  # each market's earlier day, for marks
    columns: tuple[str, ...] = ()  # the expressions that were shown or sorted by, without names
    timeframe: Timeframe = Timeframe.D1
    ranged: bool = False


def run_scan(
    snapshot: Snapshot,
    settings: Settings,
    name_or_expression: str,
    timeframe: Timeframe,
    on: date | None,
    universe: str | None,
    layout: Layout,
    now: datetime | None = None,
) -> ScanResult:
    """Scan the day `on`, or by default each market's last day. With `now`, note if that day is stale."""
    table = CompiledLayout(layout, definitions(settings), name_or_expression, timeframe, ranged=False)
    scan, name_or_expression = table.scan, table.condition
    wanted = candidates(snapshot, timeframe, on, universe)
    notes = check_requirements(snapshot, timeframe, table.expressions, wanted[ID], on)
    values = cross_section(snapshot, timeframe, table.outputs, wanted, universe)
    if on and values.is_empty():
        raise _no_bars(snapshot, timeframe, wanted, on)
    if on:
        wanted = _where_open(snapshot, wanted, values, on)
    else:
        notes += _ahead(wanted)
    dates, compared_with = market_dates(wanted), {}
    if now and not on and timeframe is Timeframe.D1:
        notes += [
            f"These hits are out of date: the {market} bars end on {dates[market]}. Run `mdlake refresh`."
            for market in stale_markets(snapshot, settings.gate, dates, now)
        ]
    named = values.join(wanted.select(ID, "symbol"), ID)
    dropped = named.clear()
    if layout.marks:
        earlier = day_before(snapshot, timeframe, dates, universe, layout.since)
        compared_with = market_dates(earlier)
        before = cross_section(snapshot, timeframe, {"_was": scan.term.node}, earlier, universe).filter(
            "_was"
        )
        # An instrument that has no bar today, or has left the universe, is also dropped.
        before = before.join(earlier.select(ID, "symbol"), ID).select(ID, "symbol", "_was")
        named = named.join(before, [ID, "symbol"], "full", coalesce=True).with_columns(MARK.alias(STATUS))
        dropped = named.filter(status=DROPPED)
    hits = named.filter(HIT)
    undefined = wanted.filter(pl.col(ID).is_in(values[ID].filter(values["_hit"].is_null()).implode()))

    def evaluate(outputs: Mapping[str, Node], ids: pl.Series) -> list[pl.DataFrame]:
        chosen = wanted if scan.term.node.ranked else wanted.filter(pl.col(ID).is_in(ids.implode()))
        return [cross_section(snapshot, timeframe, outputs, chosen, universe)]

    undecided = undefined.select(ID, "date")
    notes += missing_values(snapshot, settings, name_or_expression, timeframe, undecided, evaluate)
    # An instrument is stale if it has no daily bars at all, but other timeframes are optional.
    begun = (wanted["first"] <= wanted["date"]).fill_null(timeframe is Timeframe.D1)
    return ScanResult(
        scan.text,
        table.page(hits),
        table.labelled(dropped.sort("symbol")),
        dates,
        matched=hits.height,
        scanned=values.height,
        no_bar=int(begun.sum()) - values.height,
        undefined=undefined.height,
        warming_up=_warming_up(snapshot, timeframe, undefined, scan.term.node),
        notes=tuple(notes),
        compared_with=compared_with,
        columns=table.columns,
        timeframe=timeframe,
    )


def scan_range(
    snapshot: Snapshot,
    settings: Settings,
    name_or_expression: str,
    timeframe: Timeframe,
    start: date | None,
    end: date | None,
    universe: str | None,
    layout: Layout,
) -> ScanResult:
    """Scan every bar in a range of days. Marks compare each bar with the instrument's previous bar."""
    if start and end and start > end:
        raise UsageError(f"The range starts on {start}, after its end on {end}. Swap them.")
    if layout.since is not None:
        raise UsageError(
            "Over a range, each bar is compared with the previous one. Leave out --since, or scan one day."
        )
    table = CompiledLayout(layout, definitions(settings), name_or_expression, timeframe, ranged=True)
    scan, name_or_expression = table.scan, table.condition
    listed = scannable(snapshot, timeframe).select(ID, "symbol", "market")
    notes = check_requirements(snapshot, timeframe, table.expressions, listed[ID], end)
    start = max(start or date.min, date(2, 1, 1))
    hits = [no_rows(timeframe, table.outputs).with_columns(status=pl.lit(None, pl.String)).join(listed, ID)]
    dropped, ends = [*hits], [hits[0].select(ID, "date", "_hit")]
    undecided = [last_undecided(hits[0])]
    scanned = undefined = matched = 0
    first = start - LONGEST_CLOSURE * layout.marks
    for rows in panel(snapshot, timeframe, table.outputs, first, end, universe):
        carried = pl.concat(ends).unique(ID, keep="last")
        ends = [carried, rows.select(ID, "date", "_hit").filter(pl.col(ID).ne_missing(pl.col(ID).shift(-1)))]
        earlier = pl.col(ID).is_in(carried[ID].filter(carried["_hit"]).implode())
        was = pl.when(pl.col(ID) == pl.col(ID).shift()).then(HIT.shift()).otherwise(earlier)
        rows = rows.with_columns(_was=was if layout.marks else False).filter(pl.col("date") >= start)
        scanned, undefined = scanned + rows.height, undefined + rows["_hit"].null_count()
        undecided.append(last_undecided(rows))
        rows = rows.filter(HIT | WAS).with_columns(MARK.alias(STATUS)).drop("_was").join(listed, ID)
        hits.append(rows.filter(HIT))
        dropped.append(rows.filter(~HIT))
        matched += hits[-1].height
        if layout.limit is not None:
            hits, dropped = ([table.leading(pl.concat(each))] for each in (hits, dropped))
    last = pl.concat(ends).filter(pl.col("date") >= start).join(listed, ID)
    dates = dict(last.group_by("market").agg(pl.max("date")).sort("market").iter_rows())
    asked = snapshot, settings, name_or_expression, timeframe
    notes += missing_in_range(*asked, pl.concat(undecided), (start, end), universe)
    page, dropped_page = table.page(pl.concat(hits)), table.page(pl.concat(dropped))
    counts = matched, scanned, 0, undefined, 0
    return ScanResult(
        scan.text,
        page,
        dropped_page,
        dates,
        *counts,
        tuple(notes),
        columns=table.columns,
        timeframe=timeframe,
        ranged=True,
    )


def all_hits(
    snapshot: Snapshot,
    settings: Settings,
    scan: str,
    timeframe: Timeframe,
    start: date | None,
    end: date | None,
    universe: str | None,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `instrument_id, date, [ts]` of every hit in the range, sorted, and `last_undecided`."""
    node = definitions(settings).scan(scan).term.node
    none = no_rows(timeframe, {})
    hits, undecided = [none], [none.select(ID, "date")]
    for rows in panel(snapshot, timeframe, {"_hit": node}, start, end, universe):
        hits.append(rows.filter("_hit").drop("_hit"))
        undecided.append(last_undecided(rows))
    return in_order(pl.concat(hits, rechunk=True), [ID, timeframe.key]), pl.concat(undecided)


def values_on(
    snapshot: Snapshot,
    settings: Settings,
    texts: Iterable[str],
    instrument: int,
    timeframe: Timeframe,
    on: date | None,
    universe: str | None,
) -> dict[str, float | bool | str | None] | None:
    """Evaluate expressions for one instrument exactly as that day's scan would, with the same peers.

    Return None if the scan has no bar for the instrument.
    """
    texts, known = list(texts), definitions(settings)
    expressions = [known.value(text) for text in texts]
    outputs = {f"_value_{number}": each.term.node for number, each in enumerate(expressions)}
    wanted, itself = candidates(snapshot, timeframe, on, universe), pl.col(ID) == instrument
    check_requirements(snapshot, timeframe, expressions, wanted[ID], on)
    own, ranked = split_ranked(outputs)
    found = cross_section(snapshot, timeframe, own, wanted.filter(itself))
    if ranked and found.height:
        found = found.join(cross_section(snapshot, timeframe, ranked, wanted, universe), ID)
    return {text: found[name][0] for text, name in zip(texts, outputs, strict=True)} if found.height else None


def last_undecided(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each instrument's last `date` on which the column `_hit` is null."""
    return rows.select(ID, "date").filter(rows["_hit"].is_null()).group_by(ID).agg(pl.max("date"))


class CompiledLayout:
    """The `outputs` that a layout needs, and the steps that turn their rows into a page of hits.

    The outputs are numbered until `labelled` names them, since Polars reads some labels as patterns.
    """

    def __init__(
        self, layout: Layout, known: Definitions, condition: str, timeframe: Timeframe, ranged: bool
    ) -> None:
        self.layout = layout = _with_saved(layout, known.layouts.get(str(condition).strip()))
        saved = str(condition).strip() in known.scans
        self.condition = condition if saved else spell_out(condition, layout.columns)
        chosen = known.columns(layout.columns or ())
        self.scan = known.scan(self.condition)
        sort = layout.sort and " ".join(layout.sort.split())
        self._fixed = ["symbol", *timeframe.time_columns, *[STATUS] * layout.marks]
        if sort and sort not in chosen and sort not in self._fixed:
            chosen[sort] = known.value(spell_out(sort, layout.columns))
        shown = {"close": CLOSE} | (self.scan.mentions if layout.columns is None else {})
        shown |= {label: each.term for label, each in chosen.items()}
        if MENTIONED in (layout.columns or ()):
            nodes = [term.node for term in shown.values()]
            shown |= {
                label: term
                for label, term in self.scan.mentions.items()
                if label not in shown and term.node not in nodes
            }
        names = {label: f"_shown_{at}" for at, label in enumerate(shown) if label not in HIT_KEYS}
        self.expressions = [self.scan, *chosen.values()]
        self.columns = tuple(each.text for each in chosen.values())
        self.outputs = {name: shown[label].node for label, name in names.items()}
        self.outputs["_hit"] = self.scan.term.node
        self._labels = {name: label for label, name in names.items()}
        usual = [timeframe.key, "symbol"] if ranged else ["symbol"]
        self._order = list(dict.fromkeys([names.get(sort, sort), *usual] if sort else usual))

    def leading(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Sort the rows, and keep those up to the end of the page."""
        layout = self.layout
        descending = [layout.descending and not at for at in range(len(self._order))]
        rows = rows.filter(pl.col(STATUS) != STILL_IN) if layout.only_new else rows
        ordered = rows.sort(self._order, descending=descending, nulls_last=True)
        return (
            ordered if layout.limit is None else ordered.head(min(layout.offset + layout.limit, rows.height))
        )

    def page(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self.labelled(self.leading(rows).slice(min(self.layout.offset, rows.height)))

    def labelled(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.select(*self._fixed, *self._labels).rename(self._labels)


def _with_saved(layout: Layout, saved: SavedScan | None) -> Layout:
    """Use a saved scan's columns and order where the call gives none."""
    if saved is None:
        return layout
    if layout.sort is None and saved.sort and (saved.sort != STATUS or layout.marks):
        # With other columns, the saved ones no longer define the names that the order uses.
        sort = saved.sort if layout.columns is None else spell_out(saved.sort, saved.columns)
        layout = replace(layout, sort=sort, descending=saved.descending or layout.descending)
    return replace(layout, columns=saved.columns) if layout.columns is None else layout


def _ahead(wanted: pl.DataFrame) -> list[str]:
    """Write a note on the instruments that have bars after the day that was scanned."""
    ahead = wanted.filter(pl.col("last") > pl.col("date")).sort("market", "symbol")
    return [
        f"Most of {market} has bars only up to {rows['date'][0]}, so that day was scanned. There are "
        f"later bars of {name_some(rows['symbol'])}. To scan those, add "
        f"`--on {rows['last'].max()!s}`."
        for (market,), rows in ahead.group_by("market", maintain_order=True)
    ]


def _where_open(snapshot: Snapshot, wanted: pl.DataFrame, values: pl.DataFrame, day: date) -> pl.DataFrame:
    """Leave out the markets that had no session, so that their instruments are not stale or dropped."""
    silent = set(wanted["market"]) - set(wanted.join(values, ID, "semi")["market"])
    closed = [code for code in silent if not is_session(snapshot, MARKETS[code], day)]
    return wanted.filter(~pl.col("market").is_in(closed))


def _warming_up(snapshot: Snapshot, timeframe: Timeframe, undefined: pl.DataFrame, scan: Node) -> int:
    """Count the `undefined` instruments that have too few bars so far."""
    if undefined.is_empty():
        return 0
    if timeframe.intraday or (undefined["date"] != undefined["last"]).any():
        rows = regular_bars(snapshot, timeframe, undefined[ID], None, cast(date, undefined["date"].max()))
        days = undefined.lazy().select(ID, day="date")
        so_far = rows.join(days, ID).filter(pl.col("date") <= pl.col("day"))
        undefined = undefined.drop("bars").join(so_far.group_by(ID).len("bars").collect(), ID)
    return int((missing_bars(scan, timeframe, undefined) > 0).sum())


def _no_bars(snapshot: Snapshot, timeframe: Timeframe, wanted: pl.DataFrame, on: date) -> UsageError:
    """Build the error for a day that has no bars to scan."""
    if wanted.is_empty():
        advice = "No active instrument belongs to the scan on that day. See `mdlake universe show NAME`."
    elif before := last_trading_day(snapshot, timeframe, wanted, on):
        advice = f"The last earlier day with bars is {before}. Scan that day, or leave the date out."
    elif first := wanted["first"].min():
        advice = f"They begin on {first!s}. Scan a later day, or load earlier bars."
    else:
        advice = "Load some with `mdlake refresh` or `mdlake import`."
    return UsageError(f"There are no {timeframe} bars to scan on {on:%A} {on}. {advice}")
