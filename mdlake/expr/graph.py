"""A calculation as a graph of formulas on arrays. Nodes of equal structure are equal, so each runs once."""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from hashlib import blake2b
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

# Formulas work on arrays of doubles, in which NaN is null. A condition is 1 or 0, and a text is a code.


Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

NUMBER, CONDITION, TEXT = pl.Float64(), pl.Boolean(), pl.String()
# Polars keeps the codes for as long as some column uses them.
_CODED = pl.Series(dtype=pl.Categorical(pl.Categories("texts", "mdlake")))
# Once glibc has freed a block this large, it keeps smaller ones for reuse. Until then it hands each back to
# the system, and fresh pages make every formula three times as slow.
np.empty(30 * 2**20, np.uint8)


def as_array(column: pl.Series) -> Array:
    if column.dtype != NUMBER:
        column = (column.cast(_CODED.dtype) if column.dtype == TEXT else column).to_physical().cast(NUMBER)
    return column.to_numpy()


def as_column(values: Array, dtype: pl.DataType = NUMBER) -> pl.Series:
    column = pl.Series(np.ascontiguousarray(values), nan_to_null=True)
    if dtype == TEXT:
        column = column.cast(pl.UInt32).cat.to(_CODED.dtype)
    return column if dtype == NUMBER else column.cast(dtype)


Formula = Callable[..., Any]


class Dependency(IntEnum):
    """What a value depends on. Only the first kind is ever stored, so no other can go stale."""

    OWN_BARS = 0
    EXTERNAL = 1
    MARKET_PEERS = 2
    ALL_PEERS = 3


class Ceiling(NamedTuple):
    """A size that a node has never exceeded: so many times its instrument's `peak`, or a plain number."""

    times: float
    peak: str | None = None


class ExternalInput(NamedTuple):
    """A column that is not in the bars, and that the engine puts beside them."""

    kind: Literal["catalog", "company", "rate", "symbol", "benchmark", "period"]
    name: str = ""
    inner: "Node | None" = None  # what to compute on the other bars
    dtype: pl.DataType = NUMBER


@dataclass(frozen=True)
class Node:
    key: str  # a digest of the whole structure, and the name of the node's column
    formula: Formula = field(compare=False)  # of the inputs' arrays, then the parameters
    inputs: tuple["Node", ...] = field(default=(), compare=False, repr=False)
    parameters: tuple[float, ...] = field(default=(), compare=False)
    lookback: int = field(default=0, compare=False)  # earlier rows of its inputs that it reads
    warmup: int = field(default=0, compare=False)  # bars that pass before its first value
    dtype: pl.DataType = field(default=NUMBER, compare=False)
    dependency: Dependency = field(default=Dependency.OWN_BARS, compare=False)
    external: ExternalInput | None = field(default=None, compare=False)
    ceiling: Ceiling | None = field(default=None, compare=False)

    @property
    def is_column(self) -> bool:
        return not self.key.startswith("#")

    @property
    def ranked(self) -> bool:
        return self.dependency >= Dependency.MARKET_PEERS

    def bounded_by(self, ceiling: Ceiling | None, times: float = 1) -> "Node":
        return replace(self, ceiling=ceiling and ceiling._replace(times=ceiling.times * times))


def node(
    formula: Formula,
    *arguments: Node | float,
    lookback: int = 0,
    delay: int = 0,
    dtype: pl.DataType = NUMBER,
    dependency: Dependency = Dependency.OWN_BARS,
) -> Node:
    """`delay` is how many bars it stays null for, beyond its lookback."""
    inputs = tuple(each for each in arguments if isinstance(each, Node))
    parameters = tuple(each for each in arguments if not isinstance(each, Node))
    key = _digest(formula.__name__, [each.key for each in inputs], parameters)
    warmup = max((each.warmup for each in inputs), default=0) + lookback + delay
    dependency = max([dependency, *(each.dependency for each in inputs)])
    return Node(key, formula, inputs, parameters, lookback, warmup, dtype, dependency)


def column(name: str) -> Node:
    return Node(name, _read)


def external_node(external: ExternalInput, warmup: int = 0) -> Node:
    key = _digest(external.kind, external.name, external.inner and external.inner.key)
    return Node(
        key, _read, warmup=warmup, dtype=external.dtype, dependency=Dependency.EXTERNAL, external=external
    )


def constant(value: float) -> Node:
    return node(_literal, value, dtype=CONDITION if isinstance(value, bool) else NUMBER)


def text_constant(text: str) -> Node:
    return Node(_digest("text", text), lambda: as_array(pl.Series([text])), dtype=TEXT)


def constant_value(candidate: Node) -> float | None:
    return candidate.parameters[0] if candidate.formula is _literal else None


def _literal(value: float) -> Array:
    return np.array([value], np.float64)


def _read() -> None:
    """Stands for a column that comes with the rows."""


def _digest(*structure: object) -> str:
    return "#" + blake2b(repr(structure).encode(), digest_size=12).hexdigest()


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
# Each row's distance from the first bar that is wanted or that follows a checkpoint; negative before it.
STEP = "_step"
# Rows with the same value here are compared with each other.
MOMENT = column("_moment")
# The greatest adjusted price and volume in an instrument's history.
PEAK_PRICE, PEAK_VOLUME = "peak_price", "peak_volume"
