"""A calculation as a graph. Nodes with the same structure are equal, so each is computed once.

Most nodes are formulas, which build a Polars expression from those of their inputs. The others are kernels,
which are compiled loops over each instrument's bars. `plan.py` turns a graph into a lazy Polars plan.
"""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from hashlib import blake2b
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Formula = Callable[..., Any]

NUMBER, CONDITION, TEXT, DATE = pl.Float64(), pl.Boolean(), pl.String(), pl.Date()


class Dependency(IntEnum):
    """What a value depends on. Only OWN_BARS values are stored, so the others can never be stale."""

    OWN_BARS = 0
    EXTERNAL = 1
    EARLIER_RANKS = 2  # comparisons with peers that were made beforehand, and arrive as an external column
    MARKET_PEERS = 3
    ALL_PEERS = 4


Kind = (
    Literal["catalog", "company", "metric", "rate", "member", "month end", "dividends"]  # read from tables
    | Literal["symbol", "benchmark", "period", "peers"]  # computed on other bars
)


class ExternalInput(NamedTuple):
    """A column that comes from outside the instrument's bars, and that the engine adds to them."""

    kind: Kind
    name: str = ""
    inner: "Node | None" = None  # what to compute on the other bars
    dtype: pl.DataType = NUMBER


class State(NamedTuple):
    """The numbers that a stateful kernel carries from one bar to the next.

    A kernel that can start in the middle of a history has an `unknown` state. From that, it must give null
    until the earlier bars no longer matter, which usually takes `settles_in` bars.
    """

    initial: tuple[float, ...]  # before an instrument's first bar
    unknown: tuple[float, ...] | None = None
    settles_in: int = 0


@dataclass(frozen=True)
class Node:
    key: str  # a digest of the whole structure, and the name of the node's column
    formula: Formula = field(compare=False)  # takes the inputs, then the parameters
    inputs: tuple["Node", ...] = field(default=(), compare=False, repr=False)
    parameters: tuple[float, ...] = field(default=(), compare=False)
    lookback: int = field(default=0, compare=False)  # how many earlier rows of its inputs it reads
    warmup: int = field(default=0, compare=False)  # how many bars come before its first value
    dtype: pl.DataType = field(default=NUMBER, compare=False)
    dependency: Dependency = field(default=Dependency.OWN_BARS, compare=False)
    external: ExternalInput | None = field(default=None, compare=False)
    is_kernel: bool = field(default=False, compare=False)
    state: State | None = field(default=None, compare=False)

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def is_column(self) -> bool:
        return not self.key.startswith("#")

    @property
    def is_window(self) -> bool:
        """Tell whether it reads other rows of its inputs than its own."""
        return self.is_kernel or ROW in self.inputs

    @property
    def ranked(self) -> bool:
        """Tell whether it compares the instrument with its peers, on this bar or on earlier ones."""
        return self.dependency >= Dependency.EARLIER_RANKS

    @property
    def cross_sectional(self) -> bool:
        """Tell whether it must be computed on the rows of all the peers at once."""
        return self.dependency >= Dependency.MARKET_PEERS


def node(
    formula: Formula,
    *arguments: Node | float,
    lookback: int = 0,
    delay: int = 0,
    dtype: pl.DataType = NUMBER,
    dependency: Dependency = Dependency.OWN_BARS,
    is_kernel: bool = False,
    state: State | None = None,
) -> Node:
    """Build a node. `delay` is how many bars it stays null for, in addition to its lookback."""
    inputs = tuple(each for each in arguments if isinstance(each, Node))
    if is_kernel or ROW in inputs:
        inputs = tuple(map(through_time, inputs))
    parameters = tuple(each for each in arguments if not isinstance(each, Node))
    key = _digest(formula.__name__, [each.key for each in inputs], parameters)
    warmup = max((each.warmup for each in inputs), default=0) + lookback + delay
    dependency = max([dependency, *(each.dependency for each in inputs)])
    return Node(key, formula, inputs, parameters, lookback, warmup, dtype, dependency, None, is_kernel, state)


def column(name: str) -> Node:
    return Node(name, _read)


def external_node(external: ExternalInput, warmup: int = 0) -> Node:
    inner = external.inner
    key = _digest(external.kind, external.name, inner and inner.key)
    dependency = Dependency.EARLIER_RANKS if inner and inner.ranked else Dependency.EXTERNAL
    return Node(key, _read, warmup=warmup, dtype=external.dtype, dependency=dependency, external=external)


def through_time(x: Node) -> Node:
    """Make `x` usable on one instrument's bars. A comparison with peers becomes an external column."""
    return external_node(ExternalInput("peers", "", x, x.dtype), x.warmup) if x.cross_sectional else x


def constant(value: float) -> Node:
    return node(_literal, value, dtype=CONDITION if isinstance(value, bool) else NUMBER)


def text_constant(text: str) -> Node:
    return Node(_digest("text", text), lambda: pl.lit(text, TEXT), dtype=TEXT)


def constant_value(candidate: Node) -> float | None:
    return candidate.parameters[0] if candidate.formula is _literal else None


def walk(roots: Iterable[Node], given: Container[Node] = ()) -> list[Node]:
    """List every node once, after its inputs. The inputs of a `given` node are left out."""
    done: dict[str, Node] = {}
    stack = list(roots)
    while stack:
        top = stack[-1]
        waiting = [each for each in top.inputs if each.key not in done]
        if waiting and top not in given:
            stack += waiting
        else:
            done.setdefault(top.key, stack.pop())
    return list(done.values())


def frontier(roots: Iterable[Node], is_given: Callable[[Node], bool]) -> list[Node]:
    """List the nodes nearest to the roots for which `is_given` is true."""
    roots = list(roots)
    given = set(filter(is_given, walk(roots)))
    return [each for each in walk(roots, given) if each in given]


def _literal(value: float) -> pl.Expr:
    return pl.lit(value, CONDITION if isinstance(value, bool) else NUMBER)


def _read() -> None:
    """Stand in as the formula of a column that is read, not computed."""


def _digest(*structure: object) -> str:
    return "#" + blake2b(repr(structure).encode(), digest_size=12).hexdigest()


# Each row's position among the bars read for its instrument, from 0.
ROW = column("_row")
# Ranks compare the rows that have the same value in this column.
MOMENT = column("_moment")
