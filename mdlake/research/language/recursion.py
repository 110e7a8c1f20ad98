"""The two calculations that depend on all earlier bars: exponential smoothing, and running tallies.

Each can run in three ways:

- from an instrument's first bar;
- resumed: its whole past fits in a number or two, which go on one row in place of that row's input;
- on a tail of the history, with a `doubt` wherever the bars left out could still matter.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto

import polars as pl

from mdlake.model.schemas import ID
from mdlake.research.language.arithmetic import TOLERANCE, finite
from mdlake.research.language.graph import ROW, STEP, Node, node

Stages = list[list[pl.Expr]]  # columns to add in turn; the last is the node's
_NEGLIGIBLE = TOLERANCE / 10
_USUAL_CEILING = 1e5  # over the level: a first guess at how much a tail must outweigh
_USUAL_TALLY = 120


class Start(Enum):
    FIRST_BAR = auto()
    CHECKPOINT = auto()
    TAIL = auto()


def smooth(x: Node, n: int, alpha: float, skip: int = 0) -> Node:
    """Starts at the mean of the first `n` values that follow `skip` others. Nulls are passed over."""
    return node(_level, x, n, alpha, skip, delay=skip + n - 1).under(x.ceiling)


def tally(x: Node, restart: Node, whole: bool = False) -> Node:
    """The sum of `x` since `restart` last held, and null before it has. `whole` numbers are quicker."""
    return node(_tally, x, restart, whole)


def is_recursive(candidate: Node) -> bool:
    return candidate.formula in (_level, _tally)


def recursion(candidate: Node, depth: int) -> "Recursion":
    return (_Smoother if candidate.formula is _level else _Tally)(candidate, depth)


def _level(feed: pl.Expr, n: int, alpha: float, skip: int) -> pl.Expr:
    return feed.ewm_mean(alpha=alpha, adjust=False, ignore_nulls=True).over(ID)


def _tally(x: pl.Expr, restart: pl.Expr, whole: bool) -> pl.Expr:
    edge = restart | (pl.col(ROW.key) == 0)
    if whole:  # they add without rounding, so one sum down the column serves all
        total = x.cum_sum() - pl.when(edge).then(x.cum_sum() - x).forward_fill()
    else:
        total = x.cum_sum().over(edge.cum_sum())
    return pl.when(pl.when(edge).then(restart).forward_fill()).then(finite(total))


@dataclass(frozen=True)
class Recursion(ABC):
    node: Node
    depth: int  # it must be right from this many bars before STEP 0, for the windows that read it

    @property
    def state_schema(self) -> dict[str, pl.DataType]:
        return {self._name("value"): pl.Float64()}

    @property
    def working_columns(self) -> list[str]:
        """What `state` reads."""
        return [self.node.key]

    @property
    @abstractmethod
    def memory(self) -> int | None:
        """A guess at the bars that a tail needs, or None if no tail could be verified."""

    @abstractmethod
    def stages(self, inputs: list[pl.Expr], start: Start, tail: int) -> Stages: ...

    @abstractmethod
    def doubt(self) -> pl.Expr:
        """After a tail's stages: whether the row could differ from a run on all history."""

    @abstractmethod
    def state(self, row: pl.Expr, begun: pl.Expr, thorough: bool) -> list[pl.Expr]:
        """The state after each `row`. Unless `thorough`, it may be left `unfinished`."""

    def unfinished(self) -> pl.Expr:
        return pl.lit(False)

    def _entering(self, x: pl.Expr, carried: pl.Expr, start: Start, tail: int) -> pl.Expr:
        step = pl.col(STEP)
        if start is Start.TAIL:
            return pl.when(step >= -self.depth - tail).then(x)
        if start is Start.CHECKPOINT:
            return pl.when(step >= -self.depth).then(x).when(step == -self.depth - 1).then(carried)
        return x

    def _name(self, part: str) -> str:
        return f"{self.node.key}_{part}"


class _Smoother(Recursion):
    """Its state is how many values it has taken, and their sum while it gathers its seed, or its level."""

    @property
    def state_schema(self) -> dict[str, pl.DataType]:
        return {self._name("count"): pl.Int32(), **super().state_schema}

    @property
    def working_columns(self) -> list[str]:
        return [self.node.key, self._name("taken"), self._name("seeding")]

    @property
    def memory(self) -> int | None:
        n, alpha, skip = self.node.parameters
        fading = math.log(_NEGLIGIBLE / _USUAL_CEILING) / math.log1p(-alpha) if alpha < 1 else 1
        return math.ceil(skip + n + fading) if self.node.ceiling else None

    def stages(self, inputs: list[pl.Expr], start: Start, tail: int) -> Stages:
        n, _, skip = self.node.parameters
        count, value = map(pl.col, self.state_schema)
        x = self._entering(inputs[0], value, start, tail)
        given, taken, seeding = (pl.col(self._name(part)) for part in ("given", "taken", "seeding"))
        weight, counted = x, taken.cum_count()
        if start is Start.CHECKPOINT:  # the carried row stands for all the values before it
            weight = self._entering(inputs[0].is_not_null().cast(pl.Int32), count, start, tail)
            counted = taken.fill_null(0).cum_sum()
        # Without the nulls, the order of the additions does not depend on the rows around them.
        seed = finite(seeding.drop_nulls().sum() / n).over(ID)
        feed = pl.when(taken > skip + n).then(given).when(taken == skip + n, given.is_not_null()).then(seed)
        return [
            [x.alias(self._name("given")), weight.alias(self._name("taken"))],
            [counted.over(ID).cast(pl.Int32)],
            [pl.when(taken > skip, taken <= skip + n).then(given).alias(self._name("seeding"))],
            [feed.alias(self.node.key)],
            [self.node.formula(pl.col(self.node.key), *self.node.parameters)],
        ]

    def doubt(self) -> pl.Expr:
        """The seed and the true level were both under the ceiling, and their gap shrinks with each value."""
        assert self.node.ceiling
        (n, alpha, skip), (times, peak) = self.node.parameters, self.node.ceiling
        since_seed = pl.col(self._name("taken")) - (skip + n)
        error = pl.lit(1 - alpha).pow(since_seed) * 2 * times * (pl.col(peak) if peak else 1)
        close_enough = (error <= pl.col(self.node.key).abs() * _NEGLIGIBLE).fill_null(False)
        return pl.col(self._name("given")).is_not_null() & ~close_enough

    def state(self, row: pl.Expr, begun: pl.Expr, thorough: bool) -> list[pl.Expr]:
        n, _, skip = self.node.parameters
        level, counts, seeding = map(pl.col, self.working_columns)
        taken = pl.when(begun).then(counts.gather(row)).otherwise(0)
        warm = taken >= skip + n
        value: pl.Expr = pl.when(warm).then(level.gather(row))
        # These passes over all rows are for a null on the checkpoint's bar or a seed still being gathered.
        if thorough:
            sums = seeding.fill_null(0).cum_sum().over(ID)
            value = (
                pl.when(warm).then(level.forward_fill().gather(row)).when(taken > skip).then(sums.gather(row))
            )
        # One past the seed's length says that the value is a level and no longer a sum.
        count = pl.when(warm).then(skip + n + 1).otherwise(taken).cast(pl.Int32)
        return [part.alias(name) for part, name in zip((count, value), self.state_schema, strict=True)]

    def unfinished(self) -> pl.Expr:
        count, value = map(pl.col, self.state_schema)
        return (count > self.node.parameters[2]) & value.is_null()


class _Tally(Recursion):
    @property
    def memory(self) -> int | None:
        return None if self.node.inputs[1] == FIRST_BAR else _USUAL_TALLY

    def stages(self, inputs: list[pl.Expr], start: Start, tail: int) -> Stages:
        value, names = pl.col(self._name("value")), (self._name("given"), self._name("restart"))
        x = self._entering(inputs[0], value, start, tail).fill_null(0.0)
        restart = self._entering(inputs[1], value.is_not_null(), start, tail).fill_null(False)
        total = self.node.formula(*map(pl.col, names), *self.node.parameters)
        return [[x.alias(names[0]), restart.alias(names[1])], [total.alias(self.node.key)]]

    def doubt(self) -> pl.Expr:
        return pl.col(self.node.key).is_null()

    def state(self, row: pl.Expr, begun: pl.Expr, thorough: bool) -> list[pl.Expr]:
        return [pl.when(begun).then(pl.col(self.node.key).gather(row)).alias(self._name("value"))]


# A resumed run and a tail both begin after the first row that was read, unless it is truly the first bar.
FIRST_BAR = node(pl.Expr.eq, ROW, 0)
