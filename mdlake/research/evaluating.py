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
from mdlake.model.schemas import ID, time_schema
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import Definitions, definitions
from mdlake.research.engine.cross_section import cross_section
from mdlake.research.engine.evaluation import evaluate
from mdlake.research.history import stored_series
from mdlake.research.scan_days import candidates
from mdlake.store.snapshot import Snapshot


@dataclass(frozen=True)
class Clause:
    kind: Literal["and", "or", "not", "test"]
    text: str  # an expression in its own right
    bars: int  # the history that its first value needs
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
) -> pl.DataFrame:
    """`instrument_id, date, [ts]` of every hit from `start` to `end`, by instrument and then time."""
    outputs = {"_hit": definitions(settings).scan(scan).term.node}
    spans = stored_series(snapshot, timeframe).with_columns(
        since=pl.col("first").clip(start or date.min), until=pl.col("last").clip(None, end or date.max)
    )
    spans = spans.filter(pl.col("since") <= pl.col("until"))
    hits = [rows.filter("_hit").drop("_hit") for rows in evaluate(snapshot, timeframe, outputs, spans)]
    none = pl.DataFrame(schema={ID: pl.Int32(), **time_schema(timeframe)})
    return pl.concat([none, *hits]).sort(ID, timeframe.key)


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
    terms = {f"_value_{number}": known.value(text).term for number, text in enumerate(texts)}
    wanted = candidates(snapshot, timeframe, on, universe).filter(pl.col(ID) == instrument)
    found = cross_section(snapshot, timeframe, terms, wanted)
    return {text: found[name][0] for text, name in zip(texts, terms, strict=True)} if found.height else None


def _clause(known: Definitions, source: str, tree: ast.expr, name: str | None = None) -> Clause:
    def written(part: ast.expr) -> str:
        return ast.get_source_segment(source, part) or ""

    text = written(tree)
    bars = known.value(text).term.node.warmup + 1
    operands: list[ast.expr] = []
    match tree:
        case ast.Name(inner) if named := known.named(inner):
            return _clause(known, named.text, ast.parse(named.text, mode="eval").body, name or inner)
        case ast.BoolOp(op, values):
            parts = tuple(_clause(known, source, value) for value in values)
            return Clause("and" if isinstance(op, ast.And) else "or", text, bars, parts, name=name)
        case ast.UnaryOp(ast.Not(), operand):
            return Clause("not", text, bars, (_clause(known, source, operand),), name=name)
        case ast.Compare(left, _, others):
            operands = [left, *others]
        case ast.Call(_, arguments):
            operands = arguments
    varying = [each for each in operands if any(isinstance(part, ast.Name) for part in ast.walk(each))]
    return Clause("test", text, bars, operands=tuple(map(written, varying)), name=name)
