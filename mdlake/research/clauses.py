"""Split a scan's expression into a tree of `and`, `or` and `not`, with the tests as its leaves."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from mdlake.config import Settings
from mdlake.expr.functions import FUNCTIONS
from mdlake.expr.graph import Node
from mdlake.research.definitions import Definitions, definitions


@dataclass(frozen=True)
class Clause:
    """One part of a scan. A "test" is a condition that is not split further, such as a comparison."""

    kind: Literal["and", "or", "not", "test"]
    text: str  # a complete expression
    node: Node
    parts: tuple["Clause", ...] = ()  # none for a test
    operands: tuple[str, ...] = ()  # what a test compares, without the constants
    name: str | None = None  # the saved scan or feature that it was written as

    def walk(self) -> Iterator["Clause"]:
        yield self
        for part in self.parts:
            yield from part.walk()


def clauses(settings: Settings, scan: str) -> Clause:
    """Build the tree of a scan. Saved scans and named conditions inside it are expanded."""
    known = definitions(settings)
    text = known.scan(scan).text
    return _clause(known, text, ast.parse(text, mode="eval").body)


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
        # The arguments of other calls, such as `weekly`, would have different values outside the call.
        case ast.Call(ast.Name(called), arguments) if called in FUNCTIONS and not FUNCTIONS[called].shown:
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
    """Yield a value. For `x if c else y`, also yield its condition, its branches and what they compare."""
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
