"""The two stateful calculations, which depend on all earlier bars: exponential smoothing and running sums.

Each can run in three ways:

- from an instrument's first bar;
- from a checkpoint, which summarizes all earlier bars in one or two numbers;
- on a recent tail of the history, marking as `unproved` the rows that earlier bars could still change.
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

_BLOCK = 16
_SHEET = 64  # blocks in one product: BLAS starts threads of its own for much larger ones
_NEGLIGIBLE = TOLERANCE / 10
_USUAL_CEILING = 1e5  # the ceiling as a multiple of the level, used to estimate a tail's length
_USUAL_SUM_BARS = 120
_HUGE = 1e300  # a larger value counts as null, since an overflow would spread to other rows


def smooth(x: Node, n: int, alpha: float, skip: int = 0) -> Node:
    """Smooth `x` exponentially, from the mean of the `n` values after the first `skip`. Nulls are skipped."""
    return node(_Smoother, x, n, alpha, skip, delay=skip + n - 1).bounded_by(x.ceiling)


def running_sum(x: Node, restart: Node, whole: bool = False) -> Node:
    """Sum `x` since `restart` was last true, or give null until it is. `whole` numbers are faster."""
    return node(_RunningSum, x, restart, whole)


def is_stateful(candidate: Node) -> bool:
    return candidate.formula in (_Smoother, _RunningSum)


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
    known: Mapping[str, Array]  # a checkpoint's state, or the peak price and volume before a tail


class Outcome(NamedTuple):
    values: Array
    state: Callable[[Index], tuple[Array, ...]]  # each instrument's state before the given row
    unproved: Callable[[Index], Mask]  # on a tail, which rows could differ from a full run


@dataclass(frozen=True)
class StatefulIndicator(ABC):
    node: Node
    depth: int  # how many bars before the first requested one must be correct, for the windows that read it
    tail_multiple: int = 0  # a tail's length as a multiple of `memory`

    @property
    @abstractmethod
    def state_names(self) -> list[str]: ...

    @property
    @abstractmethod
    def memory(self) -> int | None:
        """Estimate the bars that a tail needs, or return None if no tail could be verified."""

    @abstractmethod
    def run(self, runs: Runs, *inputs: Array) -> Outcome: ...

    @property
    def tail(self) -> int:
        return (self.memory or 0) * self.tail_multiple

    def _entry(self, runs: Runs) -> Index:
        """Return the row at which each instrument's calculation starts."""
        if runs.start is Start.FIRST_BAR:
            return runs.first
        return np.maximum(runs.first, runs.wanted - self.depth - self.tail)

    def _carried(self, runs: Runs, blank: float) -> list[Array]:
        nothing = np.full(len(runs.first), blank)
        return [runs.known[name] if runs.start is Start.CHECKPOINT else nothing for name in self.state_names]


class _Smoother(StatefulIndicator):
    """An exponential average. Its state is a count of values, and their sum until seeded, then its level."""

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
            number = taken.before(rows) - taken.begin
            level = np.where(number > 0, np.append(levels, 0.0)[taken.begin + number - 1], carried)
            in_all = np.minimum(seeding.had + number, seeding.needed)
            return in_all.astype(np.float64), np.where(in_all < seeding.needed, seeding.total(number), level)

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
    """A copy of a smoother's input, from each instrument's `entry` row and without the nulls."""

    def __init__(self, x: Array, runs: Runs, entry: Index) -> None:
        self.mask = np.abs(x) < _HUGE
        self.mask[ranges(runs.first, entry - runs.first)] = False
        self._passed_over = np.flatnonzero(~self.mask)
        self.values = x[self.mask] if len(self._passed_over) else x.copy()
        self.begin = self.before(runs.first)
        self.length = self.before(runs.end) - self.begin

    def before(self, rows: Index) -> Index:
        """Count the values that come before each of these rows."""
        return rows - self._passed_over.searchsorted(rows)

    def on_rows(self, results: Array) -> Array:
        if not len(self._passed_over):
            return results
        spread = np.empty(len(self.mask))
        spread[self.mask], spread[self._passed_over] = results, np.nan
        return spread


class _Seeding:
    """The values that form each instrument's seed. `had` and `carried` are the state before them."""

    def __init__(self, taken: _Taken, had: Index, carried: Array, n: int, skip: int) -> None:
        self.had, self.needed, self._carried, self._n = had, skip + n, carried, n
        self.length = np.minimum(self.needed - had, taken.length)
        self.places, ordinals = ranges(taken.begin, self.length), ranges(had, self.length)
        self.too_early = self.places[ordinals < self.needed - 1]
        counted = taken.values[self.places] * (ordinals >= skip)
        self._sums = np.append(decayed_sums(counted, self.length, 1.0), 0.0)

    def total(self, number: Index) -> Array:
        """Return the sum towards each seed after this many more values."""
        number, begin = np.minimum(number, self.length), self.length.cumsum() - self.length
        return self._carried + np.where(number > 0, self._sums[begin + number - 1], 0.0)

    def seed(self) -> Array:
        """Return each instrument's seed, or its level if it was already seeded."""
        return np.where(self.had < self.needed, self.total(self.length) / self._n, self._carried)


def _levels(values: Array, seed: Array, begin: Index, length: Index, alpha: float) -> Array:
    """Compute the average as a distance from the value, so that a flat series gives exactly itself."""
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
        # The previous row carries the sum of all earlier rows.
        resumed = entry[~np.isnan(carried)] - 1
        x[resumed], restart[resumed] = carried[~np.isnan(carried)], True

        edges = restart.copy()
        edges[runs.first] = True
        begin = np.flatnonzero(edges)
        length = np.diff(begin, append=len(x))
        if self.node.parameters[0]:  # whole numbers add exactly, so one cumulative sum is enough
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


def decayed_sums(values: Array, lengths: Index, decay: float) -> Array:
    """Compute `result[i] = values[i] + decay * result[i - 1]`, restarting for each run of these `lengths`.

    There is no loop over the values, which must be finite. Multiplying a block of them by a triangle of
    weights gives the sums within the block. What each block inherits is the same problem, on the blocks' last
    sums. Each run starts a new block, so neither other runs nor later values change any digit of its results.
    """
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
    """Return each run's number of blocks, its last block, and a mask of the places that hold a value."""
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


def _is_first(row: Array) -> Array:
    return np.where(row == 0, 1.0, 0.0)


# A resumed run and a tail both begin after the first row that was read, unless it is truly the first bar.
FIRST_BAR = node(_is_first, ROW)
