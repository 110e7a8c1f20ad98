"""A calculation as a graph of formulas on arrays.

Nodes with the same structure are equal, so each is computed once. Formulas work on arrays of doubles in which
NaN means null. A condition is 1 or 0, and a text is a numeric code.
"""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from hashlib import blake2b
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Formula = Callable[..., Any]

NUMBER, CONDITION, TEXT = pl.Float64(), pl.Boolean(), pl.String()
# Polars keeps the codes for as long as some column uses them.
_CODED = pl.Series(dtype=pl.Categorical(pl.Categories("texts", "mdlake")))
# Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise it returns each to the
# system, and allocating new pages makes every formula three times as slow.
np.empty(30 * 2**20, np.uint8)


class Dependency(IntEnum):
    """What a value depends on. Only OWN_BARS values are stored, so the others can never be stale."""

    OWN_BARS = 0
    EXTERNAL = 1
    MARKET_PEERS = 2
    ALL_PEERS = 3


class Ceiling(NamedTuple):
    """An upper bound on a node's absolute value: `times` its instrument's `peak`, or just `times`."""

    times: float
    peak: str | None = None


class ExternalInput(NamedTuple):
    """A column that comes from outside the instrument's bars, and that the engine adds to them."""

    kind: Literal["catalog", "company", "rate", "symbol", "benchmark", "period"]
    name: str = ""
    inner: "Node | None" = None  # what to compute on the other bars
    dtype: pl.DataType = NUMBER


@dataclass(frozen=True)
class Node:
    key: str  # a digest of the whole structure, and the name of the node's column
    formula: Formula = field(compare=False)  # takes the inputs' arrays, then the parameters
    inputs: tuple["Node", ...] = field(default=(), compare=False, repr=False)
    parameters: tuple[float, ...] = field(default=(), compare=False)
    lookback: int = field(default=0, compare=False)  # how many earlier rows of its inputs it reads
    warmup: int = field(default=0, compare=False)  # how many bars come before its first value
    dtype: pl.DataType = field(default=NUMBER, compare=False)
    dependency: Dependency = field(default=Dependency.OWN_BARS, compare=False)
    external: ExternalInput | None = field(default=None, compare=False)
    ceiling: Ceiling | None = field(default=None, compare=False)

    @property
    def is_column(self) -> bool:
        return not self.key.startswith("#")

    @property
    def ranked(self) -> bool:
        """Tell whether it compares the instrument with its peers."""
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
    """Build a node. `delay` is how many bars it stays null for, in addition to its lookback."""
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


def walk(roots: Iterable[Node], given: Container[Node] = ()) -> list[Node]:
    """List every node once, after its inputs. The inputs of a `given` node are left out."""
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


def as_array(column: pl.Series) -> Array:
    if column.dtype != NUMBER:
        column = (column.cast(_CODED.dtype) if column.dtype == TEXT else column).to_physical().cast(NUMBER)
    return column.to_numpy()


def as_column(values: Array, dtype: pl.DataType = NUMBER) -> pl.Series:
    column = pl.Series(np.ascontiguousarray(values), nan_to_null=True)
    if dtype == TEXT:
        column = column.cast(pl.UInt32).cat.to(_CODED.dtype)
    return column if dtype == NUMBER else column.cast(dtype)


def _literal(value: float) -> Array:
    return np.array([value], np.float64)


def _read() -> None:
    """Stand in as the formula of a column that is read, not computed."""


def _digest(*structure: object) -> str:
    return "#" + blake2b(repr(structure).encode(), digest_size=12).hexdigest()


# Each row's position among the bars read for its instrument, from 0.
ROW = column("_row")
# Each row's offset from the first bar that is requested or that follows a checkpoint.
STEP = "_step"
# Ranks compare the rows that have the same value in this column.
MOMENT = column("_moment")
# The greatest adjusted price and volume in an instrument's history.
PEAK_PRICE, PEAK_VOLUME = "peak_price", "peak_volume"
