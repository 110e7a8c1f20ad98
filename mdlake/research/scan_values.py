"""What explanations and studies need of a scan.

- `verdicts`: every hit over a range of days.
- `clauses`: the scan's expression as a tree of `and`, `or` and `not`.
- `values_on`: any texts, such as those of the clauses, for one instrument on one day.

`scan_days.candidates` tells which instruments a scan looks at, and on which day.
"""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from typing import Literal

import polars as pl

from mdlake.config import Settings
from mdlake.expr.functions import FUNCTIONS
from mdlake.expr.graph import Node
from mdlake.model.schemas import ID, time_schema
from mdlake.model.timeframes import Timeframe
from mdlake.prices.segments import in_order
from mdlake.research.definitions import Definitions, definitions
from mdlake.research.engine.cross_section import cross_section
from mdlake.research.engine.panel import panel
from mdlake.research.requirements import check_requirements
from mdlake.research.scan_days import candidates
from mdlake.store.snapshot import Snapshot


@dataclass(frozen=True)
class Clause:
    kind: Literal["and", "or", "not", "test"]
    text: str  # an expression in its own right
    node: Node
    parts: tuple["Clause", ...] = ()  # none for a test
    operands: tuple[str, ...] = ()  # what a test compares, without the constants
    name: str | None = None  # the saved scan or feature that it was written as

    def walk(self) -> Iterator["Clause"]:
        yield self
        for part in self.parts:
            yield from part.walk()


def verdicts(
    snapshot: Snapshot,
    settings: Settings,
    scan: str,
    timeframe: Timeframe,
    start: date | None,
    end: date | None,
    universe: str | None,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Give `instrument_id, date, [ts]` of every hit in the range, in that order, and the `last_undecided`."""
    node = definitions(settings).scan(scan).term.node
    none = pl.DataFrame(schema={ID: pl.Int32(), **time_schema(timeframe)})
    hits, undecided = [none], [none.select(ID, "date")]
    for rows in panel(snapshot, timeframe, {"_hit": node}, start, end, universe):
        hits.append(rows.filter("_hit").drop("_hit"))
        undecided.append(last_undecided(rows))
    return in_order(pl.concat(hits, rechunk=True), [ID, timeframe.key]), pl.concat(undecided)


def last_undecided(rows: pl.DataFrame) -> pl.DataFrame:
    """Give each instrument's last `date` on which the column `_hit` is null."""
    return rows.select(ID, "date").filter(rows["_hit"].is_null()).group_by(ID).agg(pl.max("date"))


def clauses(settings: Settings, scan: str) -> Clause:
    """The root's `text` is the scan's expression. Named conditions inside it are opened up."""
    known = definitions(settings)
    text = known.scan(scan).text
    return _clause(known, text, ast.parse(text, mode="eval").body)


def values_on(
    snapshot: Snapshot,
    settings: Settings,
    texts: Iterable[str],
    instrument: int,
    timeframe: Timeframe,
    on: date | None,
    universe: str | None,
) -> dict[str, float | bool | str | None] | None:
    """Each text's value as the scan of that day sees it, or None if that scan has no bar of the instrument.

    Ranks are among the same peers as in the scan.
    """
    texts, known = list(texts), definitions(settings)
    expressions = [known.value(text) for text in texts]
    terms = {f"_value_{number}": each.term for number, each in enumerate(expressions)}
    wanted, itself = candidates(snapshot, timeframe, on, universe), pl.col(ID) == instrument
    check_requirements(snapshot, timeframe, expressions, wanted[ID], on)
    # Only a rank needs the peers' values.
    ranked = {name: term for name, term in terms.items() if term.node.ranked}
    own = {name: term for name, term in terms.items() if name not in ranked}
    found = cross_section(snapshot, timeframe, own, wanted.filter(itself))
    if ranked and found.height:
        found = found.join(cross_section(snapshot, timeframe, ranked, wanted, universe), ID)
    return {text: found[name][0] for text, name in zip(texts, terms, strict=True)} if found.height else None


def _clause(known: Definitions, source: str, tree: ast.expr, name: str | None = None) -> Clause:
    def written(part: ast.expr) -> str:
        return ast.get_source_segment(source, part) or ""

    text = written(tree)
    node = known.value(text).term.node
    operands: list[ast.expr] = []
    reads: tuple[str, ...] = ()
    match tree:
        case ast.Name(inner) if named := known.named(inner):
            return _clause(known, named.text, ast.parse(named.text, mode="eval").body, name or inner)
        case ast.BoolOp(op, values):
            parts = tuple(_clause(known, source, value) for value in values)
            return Clause("and" if isinstance(op, ast.And) else "or", text, node, parts, name=name)
        case ast.UnaryOp(ast.Not(), operand):
            return Clause("not", text, node, (_clause(known, source, operand),), name=name)
        case ast.Compare():
            operands = _sides(tree)
        # The arguments of other calls, such as `weekly`, do not mean there what they would alone.
        case ast.Call(ast.Name(called), arguments) if not FUNCTIONS[called].shown:
            operands, reads = arguments, FUNCTIONS[called].reads
        case ast.IfExp():
            operands = [tree]
    varying = [
        each
        for operand in operands
        for each in _with_branches(operand)
        if each is not tree and any(isinstance(part, ast.Name) for part in ast.walk(each))
    ]
    return Clause("test", text, node, operands=(*map(written, varying), *reads), name=name)


def _with_branches(tree: ast.expr, in_choice: bool = False) -> Iterator[ast.expr]:
    """A value; and if it is a choice, its condition and branches, with what they compare."""
    yield tree
    inner: list[ast.expr] = []
    match tree:
        case ast.IfExp(test, yes, no):
            inner = [test, yes, no]
        case ast.BoolOp(_, values) if in_choice:
            inner = values
        case ast.UnaryOp(ast.Not(), operand) if in_choice:
            inner = [operand]
        case ast.Compare():
            inner = _sides(tree) if in_choice else []
    for each in inner:
        yield from _with_branches(each, in_choice=True)


def _sides(comparison: ast.Compare) -> list[ast.expr]:
    last = comparison.comparators[-1]
    return [
        comparison.left,
        *(last.elts if isinstance(last, ast.Tuple | ast.List) else comparison.comparators),
    ]
