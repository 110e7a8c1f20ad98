"""Explain why a scan was undefined, that is, neither true nor false, on some bars.

`missing_bars` counts the bars that a value still needs to warm up. If warming up is not the cause,
`missing_values` evaluates each value that the scan compares, and writes a note on those that are missing.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date

import polars as pl

from mdlake.config import Settings
from mdlake.expr.functions.numbers import defined
from mdlake.expr.graph import Dependency, Node, walk
from mdlake.expr.terms import Term
from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.schemas import ID
from mdlake.model.text import counted, name_some
from mdlake.model.timeframes import Timeframe
from mdlake.prices.resample import EVERY_DAY, begins_midweek, period_end
from mdlake.research.clauses import Clause, clauses
from mdlake.research.definitions import definitions
from mdlake.research.engine.inputs import catalog
from mdlake.research.engine.panel import panel
from mdlake.research.requirements import SEC_HINT
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.window import days_for

# Evaluates outputs on the bars that were scanned, at least for the given instruments.
Evaluate = Callable[[Mapping[str, Node], pl.Series], Iterable[pl.DataFrame]]
_FEW_BARS = 0.01  # a smaller fraction of scattered bars is not worth a note
_EXPLAIN = "`mdlake explain` gives the reason for one instrument."
_DAY = pl.col("date")
_OWN_BARS = ("day", 0)
# Maps (period, how many periods must follow the first) to the bars that are needed after that.
_Waits = dict[tuple[str, int], int]


def missing_values(
    snapshot: Snapshot,
    settings: Settings,
    scan: str,
    timeframe: Timeframe,
    undecided: pl.DataFrame,
    evaluate: Evaluate,
) -> list[str]:
    """Write a note on each missing value. `undecided` has each instrument's last undefined `date`."""
    if undecided.is_empty():
        return []
    root, known = clauses(settings, scan), definitions(settings)
    series = snapshot.read(tables.SERIES).filter(timeframe=timeframe.value)
    if any(each.text.startswith("liquid(") for each in root.walk()):
        series = series.filter(pl.col("has_volume").fill_null(True))  # liquid() is meant to exclude indices
    listed = catalog(snapshot)
    if any(each.dependency is Dependency.MARKET_PEERS for each in walk([root.node])):
        listed = listed.drop_nulls(
            "peer_group"
        )  # a lone fund, such as the benchmark, is meant to have no rank
    series = series.join(listed.select(ID, "symbol"), ID).select(ID, "symbol", "first")
    lacking = undecided.join(series, ID).filter(_warmed_up(root.node, timeframe))[ID]
    if lacking.is_empty():
        return []

    values = {each.text: each for each in _values(root, lambda text: known.value(text).term)}
    columns = {text: f"_known_{at}" for at, text in enumerate(values)}
    outputs = {columns[text]: defined(each.term).node for text, each in values.items()}
    totals: dict[str, list[pl.DataFrame]] = {text: [] for text in values}
    for rows in evaluate(outputs | {"_hit": root.node}, lacking):
        rows = rows.join(series, ID, maintain_order="left")
        for text, value in values.items():
            has_value = pl.col(columns[text])
            blamed = pl.all_horizontal(~has_value, *(columns[each] for each in value.operands))
            lost = blamed & pl.col("_hit").is_null() & _warmed_up(value.term.node, timeframe)
            totals[text].append(_totals(rows, has_value, lost))
    return [
        note for text, found in totals.items() if found for note in _notes(values[text], pl.concat(found))
    ]


def missing_in_range(
    snapshot: Snapshot,
    settings: Settings,
    scan: str,
    timeframe: Timeframe,
    undecided: pl.DataFrame,
    dates: tuple[date | None, date | None],
    universe: str | None,
) -> list[str]:
    """Run `missing_values` for a scan of every bar between two dates."""

    def evaluate(outputs: Mapping[str, Node], _: pl.Series) -> Iterator[pl.DataFrame]:
        return panel(snapshot, timeframe, outputs, *dates, universe)

    return missing_values(snapshot, settings, scan, timeframe, undecided, evaluate)


@dataclass(frozen=True)
class _Value:
    text: str
    term: Term
    test: str  # the comparison that reads it
    negated: bool  # whether that test is inside a `not`
    operands: tuple[str, ...] = ()  # for a whole test, its operands, which are reported first if missing

    @property
    def how_to_keep(self) -> str:
        form = f"and defined({self.text})" if self.negated else f"or not defined({self.text})"
        return f"To keep them, write `({self.test} {form})` in place of `{self.test}`."


def _values(clause: Clause, compiled: Callable[[str], Term], negated: bool = False) -> Iterator[_Value]:
    for part in clause.parts:
        yield from _values(part, compiled, negated != (clause.kind == "not"))
    if clause.kind == "test":
        yield from (_Value(text, compiled(text), clause.text, negated) for text in clause.operands)
        yield _Value(clause.text, compiled(clause.text), clause.text, negated, clause.operands)


def _warmed_up(node: Node, timeframe: Timeframe) -> pl.Expr:
    """Tell whether a row's date lies past the node's warm-up, allowing for weekends and holidays."""
    return pl.col("first") + pl.duration(days=days_for(node.warmup, timeframe)) <= _DAY


def _totals(rows: pl.DataFrame, has_value: pl.Expr, lost: pl.Expr) -> pl.DataFrame:
    known = pl.when(has_value).then(_DAY)
    return (
        rows.with_columns(_lost=lost, _known=known)
        .group_by("symbol")
        .agg(
            bars=pl.len(),
            lost=pl.sum("_lost"),
            start=_DAY.min(),
            end=_DAY.max(),
            known_from=pl.min("_known"),
            known_to=pl.max("_known"),
            lost_from=_DAY.filter("_lost").min(),
        )
    )


def _notes(value: _Value, pieces: pl.DataFrame) -> Iterator[str]:
    totals = pieces.group_by("symbol").agg(
        pl.sum("bars", "lost"), pl.min("start", "known_from", "lost_from"), pl.max("end", "known_to")
    )
    name, remedy = f"`{value.text}`", _remedy(value.term.node)
    never = totals.filter(pl.col("known_from").is_null(), pl.col("lost") > 0)["symbol"].sort().to_list()
    if never:
        yield (
            f"{name} has no value for {counted(len(never), 'instrument')} ({name_some(never, 3)}), "
            f"so the scan leaves them out. {value.how_to_keep} {remedy}".rstrip()
        )
    rest = totals.drop_nulls("known_from")
    if not rest["lost"].sum():
        return
    # Use the median instrument, so that one long series does not hide a limit.
    middle = pl.col("start", "end", "known_from", "known_to").sort().get(rest.height // 2)
    start, end, known_from, known_to = rest.select(middle).row(0)
    late = known_from - start > LONGEST_CLOSURE and (rest["lost_from"] < known_from - LONGEST_CLOSURE).any()
    if late or end - known_to > LONGEST_CLOSURE:
        yield (
            f"{name} limits the date range: for most instruments it has values only from {known_from} to "
            f"{known_to}, though their bars run from {start} to {end}. "
            f"{_remedy(value.term.node, start) or 'Remove it to cover the other days.'}"
        )
    elif (lost := int(rest["lost"].sum())) >= _FEW_BARS * int(rest["bars"].sum()):
        names = rest.filter(pl.col("lost") > 0)["symbol"].sort()
        yield (
            f"{name} has no value on {counted(lost, 'bar')} of {name_some(names, 3)}, "
            f"so the scan leaves them out. {value.how_to_keep} {remedy}".rstrip()
        )


def _remedy(node: Node, start: date | None = None) -> str:
    """Say how to get the missing data, back to `start` if given. Return "" if no data would help."""
    nodes = walk([node])
    externals = {each.external.kind: each.external.name for each in nodes if each.external}
    if "metric" in externals and "company" not in externals:
        return _EXPLAIN
    if "company" in externals and start:
        return (
            "To cover more days, load dated fundamentals with `mdlake fundamentals --file FILE`. With "
            f"`--on {start}`, an undated file applies from that day, but that introduces look-ahead bias."
        ) + f" {SEC_HINT}" * ("metric" in externals)
    if "company" in externals:
        fetch = "`mdlake fundamentals --refresh` fetches fundamentals, and `--file FILE` loads your own."
        return f"{_EXPLAIN} {fetch}" if "metric" in externals else fetch
    if other := externals.get("symbol") or ("benchmark" in externals and "the benchmark"):
        return f"To fix this, load the bars of {other} for those days."
    if "dividends" in externals:
        return "It needs a year of dividends, from a provider or from files that list them."
    if "rate" in externals:
        return "If the exchange rate is missing, add the currency's pair, such as USD-TRY."
    if "period" in externals:
        return "A week or month with a missing session has no bar. See `mdlake gaps`."
    return ""


def missing_bars(root: Node, timeframe: Timeframe, series: pl.DataFrame) -> pl.Series:
    """Count the bars that each series still needs before `root` has a value.

    `series` has each one's `market`, `first` day, the `date` and its number of `bars` so far. Weekly and
    monthly values warm up by the calendar, however many bars those periods hold.
    """
    waits = _waits(root) if timeframe is Timeframe.D1 else {_OWN_BARS: root.warmup}
    missing = (_until(*periods) + bars for periods, bars in waits.items())
    placed = series.with_columns(weekends=pl.col("market").is_in(EVERY_DAY))
    if any(period == "week" for period, _ in waits):
        placed = placed.with_columns(midweek=begins_midweek(series))
    return placed.select(pl.max_horizontal(missing).clip(0)).to_series()


def _waits(root: Node) -> _Waits:
    found: dict[Node, _Waits] = {}
    for each in walk([root]):
        kind, period, inner, _ = each.external or (None, "", None, None)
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
    """Count the bars from `date` to the end of that period, holidays included. It may be negative."""
    if (period, later) == _OWN_BARS:
        return 1 - pl.col("bars").cast(pl.Int64)
    day, first = pl.col("date"), period_end(period, pl.col("first"), pl.col("weekends"))
    if period == "week":
        end = first + pl.duration(weeks=later + pl.col("midweek").cast(pl.Int64))
    else:
        end = period_end(period, first.dt.month_start().dt.offset_by(f"{later}mo"), pl.col("weekends"))
    return pl.when("weekends").then((end - day).dt.total_days()).otherwise(pl.business_day_count(day, end))
