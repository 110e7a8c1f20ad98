"""The two calculations that depend on all earlier bars: exponential smoothing, and running tallies.

Each can run in three ways:

- from an instrument's first bar;
- resumed from a checkpoint: its whole past fits in a number or two;
- on a tail of the history, with a `doubt` wherever the bars left out could still matter.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mdlake.expr.graph import ROW, Array, Mask, Node, node
from mdlake.expr.kernels.arithmetic import TOLERANCE, set_null
from mdlake.prices.segments import Index, ranges

# Running sums that fade, without a loop over the values.
#
# A block of values times a triangle of weights gives the block's own running sums. What each block inherits
# is the same problem again, on the blocks' last sums. Each run starts a new block, so that its results depend
# neither on its neighbours nor on later values, to the last digit.


_BLOCK = 16
_SHEET = 64  # blocks in one product: BLAS starts threads of its own for much larger ones


def decayed_sums(values: Array, lengths: Index, decay: float) -> Array:
    """Each finite value plus `decay` times the result before it, afresh in each run of these `lengths`."""
    counts, lasts, real = _layout(lengths.astype(np.intp).tobytes())
    used, weights = len(real) // _BLOCK, _weights(decay)
    sheets = np.zeros((-(-used // _SHEET), _SHEET, _BLOCK))
    sheets.reshape(-1)[: len(real)][real] = values
    if used > len(lasts):
        own = (sheets @ weights[:, -1].copy()).reshape(-1)[:used]
        passed_on = decayed_sums(own, counts, decay**_BLOCK) * decay
        passed_on[lasts] = 0.0
        sheets.reshape(-1, _BLOCK)[1:used, 0] += passed_on[:-1]
    sums: Array = (sheets @ weights).reshape(-1)[: len(real)][real]
    return sums


@lru_cache(32)  # the averages of one slice mostly share their runs
def _layout(packed_lengths: bytes) -> tuple[Index, Index, Mask]:
    """Each run's number of blocks and its last block, and the places that hold a value."""
    lengths = np.frombuffer(packed_lengths, np.intp)
    lengths = lengths[lengths > 0]
    counts = -(-lengths // _BLOCK)
    ends, spare = counts.cumsum(), -lengths % _BLOCK
    real = np.ones(counts.sum() * _BLOCK, dtype=bool)
    real[ranges(ends * _BLOCK - spare, spare)] = False
    return counts, ends - 1, real


@lru_cache
def _weights(decay: float) -> Array:
    place = np.arange(_BLOCK)
    weights: Array = np.triu(decay ** np.abs(place - place[:, None]))
    return weights


_NEGLIGIBLE = TOLERANCE / 10
_USUAL_CEILING = 1e5  # over the level: a first guess at how much a tail must outweigh
_USUAL_SUM_BARS = 120
_HUGE = 1e300  # a larger value counts as null, since an overflow would spread to other rows


class Start(Enum):
    FIRST_BAR = auto()
    CHECKPOINT = auto()
    TAIL = auto()


class Runs(NamedTuple):
    """Where each instrument lies in the arrays, and what is known of its earlier bars."""

    start: Start
    first: Index
    wanted: Index  # the first row that is wanted or that follows a checkpoint
    end: Index
    known: Mapping[str, Array]  # a checkpoint's state, or a tail's peaks


class Outcome(NamedTuple):
    values: Array
    state: Callable[[Index], tuple[Array, ...]]  # each instrument's, before the given row of it
    unproved: Callable[
        [Index], Mask
    ]  # after a tail: whether these rows could differ from a run on all history


def smooth(x: Node, n: int, alpha: float, skip: int = 0) -> Node:
    """Starts at the mean of the first `n` values that follow `skip` others. Nulls are passed over."""
    return node(_Smoother, x, n, alpha, skip, delay=skip + n - 1).bounded_by(x.ceiling)


def running_sum(x: Node, restart: Node, whole: bool = False) -> Node:
    """The sum of `x` since `restart` last held, and null before it has. `whole` numbers are quicker."""
    return node(_RunningSum, x, restart, whole)


def is_stateful(candidate: Node) -> bool:
    return candidate.formula in (_Smoother, _RunningSum)


@dataclass(frozen=True)
class StatefulIndicator(ABC):
    node: Node
    depth: int  # windows that read it need it right from so many bars before the first wanted one
    tail_multiple: int = 0  # a tail is so many times its `memory`

    @property
    @abstractmethod
    def state_names(self) -> list[str]: ...

    @property
    @abstractmethod
    def memory(self) -> int | None:
        """A guess at the bars that a tail needs, or None if no tail could be verified."""

    @abstractmethod
    def run(self, runs: Runs, *inputs: Array) -> Outcome: ...

    @property
    def tail(self) -> int:
        return (self.memory or 0) * self.tail_multiple

    def _entry(self, runs: Runs) -> Index:
        """The row at which it begins to take its inputs."""
        if runs.start is Start.FIRST_BAR:
            return runs.first
        return np.maximum(runs.first, runs.wanted - self.depth - self.tail)

    def _carried(self, runs: Runs, blank: float) -> list[Array]:
        nothing = np.full(len(runs.first), blank)
        return [runs.known[name] if runs.start is Start.CHECKPOINT else nothing for name in self.state_names]


class _Smoother(StatefulIndicator):
    """Its state is how many values it has taken, and their sum while it gathers its seed, or its level."""

    @property
    def state_names(self) -> list[str]:
        return [f"{self.node.key}_count", f"{self.node.key}_value"]

    @property
    def memory(self) -> int | None:
        n, alpha, skip = self.node.parameters
        fading = math.log(_NEGLIGIBLE / _USUAL_CEILING) / math.log1p(-alpha) if alpha < 1 else 1
        return math.ceil(skip + n + fading) if self.node.ceiling else None

    def run(self, runs: Runs, *inputs: Array) -> Outcome:
        n, alpha, skip = self.node.parameters
        taken = _Taken(inputs[0], runs, self._entry(runs))
        count, carried = self._carried(runs, 0.0)
        seeding = _Seeding(taken, count.astype(np.intp), carried, int(n), int(skip))
        seed = seeding.seed()
        taken.values[seeding.places] = seed.repeat(seeding.length)
        levels = _levels(taken.values, seed, taken.begin, taken.length, alpha)
        levels[seeding.too_early] = np.nan
        on_rows = taken.on_rows(levels)

        def state(rows: Index) -> tuple[Array, ...]:
            so_many = taken.before(rows) - taken.begin
            level = np.where(so_many > 0, np.append(levels, 0.0)[taken.begin + so_many - 1], carried)
            in_all = np.minimum(seeding.had + so_many, seeding.needed)
            return in_all.astype(np.float64), np.where(in_all < seeding.needed, seeding.total(so_many), level)

        def unproved(rows: Index) -> Mask:
            owner = np.searchsorted(runs.first, rows, "right") - 1
            since_seed = taken.before(rows) + 1 - taken.begin[owner] - seeding.needed
            # The seed and the true level were under the ceiling, and each value narrows their gap.
            error = (1 - alpha) ** since_seed * 2 * self._ceilings(runs)[owner]
            return np.where(error <= np.abs(on_rows[rows]) * _NEGLIGIBLE, False, taken.mask[rows])

        return Outcome(on_rows, state, unproved)

    def _ceilings(self, runs: Runs) -> Array:
        assert self.node.ceiling
        times, peak = self.node.ceiling
        return times * (runs.known[peak] if peak else np.ones(len(runs.first)))


class _Taken:
    """A copy of the values that a smoother takes: from each instrument's `entry` row, without the nulls."""

    def __init__(self, x: Array, runs: Runs, entry: Index) -> None:
        self.mask = np.abs(x) < _HUGE
        self.mask[ranges(runs.first, entry - runs.first)] = False
        self._passed_over = np.flatnonzero(~self.mask)
        self.values = x[self.mask] if len(self._passed_over) else x.copy()
        self.begin = self.before(runs.first)
        self.length = self.before(runs.end) - self.begin

    def before(self, rows: Index) -> Index:
        """How many were taken before each of these rows."""
        return rows - self._passed_over.searchsorted(rows)

    def on_rows(self, results: Array) -> Array:
        if not len(self._passed_over):
            return results
        spread = np.empty(len(self.mask))
        spread[self.mask], spread[self._passed_over] = results, np.nan
        return spread


class _Seeding:
    """Each instrument's taken values up to its seed's last. It `had` so many before, and `carried` them."""

    def __init__(self, taken: _Taken, had: Index, carried: Array, n: int, skip: int) -> None:
        self.had, self.needed, self._carried, self._n = had, skip + n, carried, n
        self.length = np.minimum(self.needed - had, taken.length)
        self.places, ordinals = ranges(taken.begin, self.length), ranges(had, self.length)
        self.too_early = self.places[ordinals < self.needed - 1]
        counted = taken.values[self.places] * (ordinals >= skip)
        self._sums = np.append(decayed_sums(counted, self.length, 1.0), 0.0)

    def total(self, so_many: Index) -> Array:
        """The sum towards each seed, once so many more values are taken."""
        so_many, begin = np.minimum(so_many, self.length), self.length.cumsum() - self.length
        return self._carried + np.where(so_many > 0, self._sums[begin + so_many - 1], 0.0)

    def seed(self) -> Array:
        """Or the level, of an instrument that had its seed already."""
        return np.where(self.had < self.needed, self.total(self.length) / self._n, self._carried)


def _levels(values: Array, seed: Array, begin: Index, length: Index, alpha: float) -> Array:
    """It follows how far the level trails the value, so that a flat series is its own average exactly."""
    moves = np.empty(len(values))
    np.subtract(values[1:], values[:-1], out=moves[1:])
    first = begin[length > 0]
    moves[first] = values[first] - seed[length > 0]
    trailing = decayed_sums(moves, length, 1 - alpha)
    trailing *= alpha - 1
    trailing += values
    return trailing


class _RunningSum(StatefulIndicator):
    @property
    def state_names(self) -> list[str]:
        return [f"{self.node.key}_value"]

    @property
    def memory(self) -> int | None:
        return None if self.node.inputs[1] == FIRST_BAR else _USUAL_SUM_BARS

    def run(self, runs: Runs, *inputs: Array) -> Outcome:
        x, restart = np.where(np.abs(inputs[0]) < _HUGE, inputs[0], 0.0), inputs[1] == 1
        entry, [carried] = self._entry(runs), self._carried(runs, np.nan)
        restart[ranges(runs.first, entry - runs.first)] = False
        # The row before stands for all that went before it.
        resumed = entry[~np.isnan(carried)] - 1
        x[resumed], restart[resumed] = carried[~np.isnan(carried)], True

        edges = restart.copy()
        edges[runs.first] = True
        begin = np.flatnonzero(edges)
        length = np.diff(begin, append=len(x))
        if self.node.parameters[0]:  # whole numbers add without rounding, so one sum down the array serves
            totals = np.cumsum(x)
            totals -= np.repeat(totals[begin] - x[begin], length)
        else:
            totals = decayed_sums(x, length, 1.0)
        set_null(totals, np.repeat(~restart[begin], length))
        return Outcome(
            totals,
            state=lambda rows: (np.where(rows > runs.first, totals[rows - 1], np.nan),),
            unproved=lambda rows: np.isnan(totals[rows]),
        )


def _is_first(row: Array) -> Array:
    return np.where(row == 0, 1.0, 0.0)


# A resumed run and a tail both begin after the first row that was read, unless it is truly the first bar.
FIRST_BAR = node(_is_first, ROW)
