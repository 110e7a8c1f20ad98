"""A calculation as a graph of Polars formulas. Nodes of equal structure are equal, so each runs once."""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from hashlib import blake2b

import polars as pl

Formula = Callable[..., pl.Expr]


@dataclass(frozen=True)
class Node:
    key: str  # a digest of the whole structure, and the name of the node's column
    formula: Formula = field(compare=False)  # of the inputs' columns, then the parameters
    inputs: tuple["Node", ...] = field(default=(), compare=False, repr=False)
    parameters: tuple[float, ...] = field(default=(), compare=False)
    lookback: int = field(default=0, compare=False)  # earlier rows of its inputs that it reads
    warmup: int = field(default=0, compare=False)  # bars that pass before its first value
    inline: bool = field(default=False, compare=False)  # too cheap to deserve a column

    @property
    def is_column(self) -> bool:
        return not self.inputs and not self.parameters


def node(
    formula: Formula, *arguments: Node | float, lookback: int = 0, delay: int = 0, inline: bool = False
) -> Node:
    """`delay` is how many bars it stays null for, beyond its lookback."""
    inputs = tuple(each for each in arguments if isinstance(each, Node))
    parameters = tuple(each for each in arguments if not isinstance(each, Node))
    structure = repr((formula.__name__, [each.key for each in inputs], parameters))
    key = "#" + blake2b(structure.encode(), digest_size=12).hexdigest()
    warmup = max((each.warmup for each in inputs), default=0) + lookback + delay
    return Node(key, formula, inputs, parameters, lookback, warmup, inline)


def column(name: str) -> Node:
    return Node(name, lambda: pl.col(name), inline=True)


def constant(value: float) -> Node:
    return node(_literal, value, inline=True)


def constant_value(candidate: Node) -> float | None:
    return candidate.parameters[0] if candidate.formula is _literal else None


def _literal(value: float) -> pl.Expr:
    return pl.lit(value, pl.Boolean if isinstance(value, bool) else pl.Float64)


def walk(roots: Iterable[Node], given: Container[Node] = ()) -> list[Node]:
    """Every node once, after its inputs. What lies below a `given` node is left out."""
    done: dict[Node, None] = {}
    stack = list(roots)
    while stack:
        top = stack[-1]
        waiting = [] if top in given else [each for each in top.inputs if each not in done]
        if waiting:
            stack += waiting
        else:
            done[stack.pop()] = None
    return list(done)


# Each row's place among the bars read for its instrument, from 0.
ROW = column("_row")
