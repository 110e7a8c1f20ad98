"""Turn a graph into a lazy Polars plan, and work out how many earlier bars it needs.

The plan has one `select` for each level of the graph, in which a node is a column named by its key. A formula
is an ordinary Polars expression. A kernel is called through `map_batches`, once for all the instruments.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from mdlake.expr.graph import NUMBER, ROW, Array, Mask, Node, walk
from mdlake.expr.kernels.windows import blank_starts
from mdlake.prices.segments import Index

# The graph has no duplicates and no unused nodes, so the other optimizations would only take time.
_OPTIMIZATIONS = pl.QueryOptFlags.none(comm_subexpr_elim=True)


class Runs(NamedTuple):
    """Where each instrument's rows lie in a frame.

    Before its `anchor` row, an instrument has all its earlier bars or at least the plan's `lookback`.
    """

    first: Index
    anchor: Index  # the first row that is wanted, or that follows the checkpoint
    end: Index
    checkpoints: pl.DataFrame  # a row for each instrument, with the plan's `state_columns`
    next_anchor: Index | None = None  # if given, new checkpoints are made for these rows


class Result(NamedTuple):
    rows: pl.DataFrame
    unsettled: Mask  # the instruments whose values are wrong, because they needed more history
    checkpoints: dict[str, Array]


class Plan:
    """A graph that is ready to run.

    `given` nodes are already columns of the input. `depth` is how many rows before the anchor are wanted.

    A stateful kernel resumes from a checkpoint if `stored` has its key. That gives the number of rows by
    which its state precedes the anchor. Any other starts from an unknown state, `patience` times as early as
    it usually needs to. One that has no such state must be given whole histories.
    """

    def __init__(
        self,
        outputs: Mapping[str, Node],
        given: Collection[Node] = (),
        stored: Mapping[str, int] | None = None,
        patience: int = 1,
        depth: int = 0,
    ) -> None:
        self.outputs, self.depth = outputs, depth
        self.more_patient = partial(Plan, outputs, given, stored, patience * 4, depth)
        given = set(given)
        nodes = walk(outputs.values(), given)
        self.columns = [each.key for each in nodes if each.is_column and each != ROW]
        self.externals = [each for each in nodes if each.external and each not in given]
        self._numbered = ROW in nodes
        computed = [each for each in nodes if not (each in given or each.is_column or each.external)]
        self._levels = _levels(tuple(computed), frozenset(outputs.values()))

        # For each stateful node, how many rows before the anchor must be right, and how many it starts at.
        self.depths: dict[Node, int] = {}
        self._leads: dict[Node, int] = {}
        self.resumed: list[Node] = []
        self.unresumed: list[Node] = []
        needed: dict[Node, int] = defaultdict(int, dict.fromkeys(outputs.values(), depth))
        for each in reversed(computed):
            reach = needed[each] + each.lookback
            if each.state:
                self.depths[each] = reach
                if stored and stored.get(each.key, -1) >= reach:
                    reach = stored[each.key]
                    self.resumed.append(each)
                else:
                    reach += each.state.settles_in * patience
                    self.unresumed.append(each)
                self._leads[each] = reach
            for source in each.inputs:
                needed[source] = max(needed[source], reach)
        # With one more row, a kernel starts on the first row only if that is truly the first bar.
        self.lookback = max(needed.values(), default=0) + bool(self.depths)

    @property
    def state_columns(self) -> list[str]:
        """Name the columns of the checkpoints from which it resumes."""
        return [name for each in self.resumed for name in _state_columns(each)]

    def apply(self, rows: pl.DataFrame, *kept: str) -> pl.DataFrame:
        """Return the `kept` columns and the outputs, taking `rows` as one instrument's whole history."""
        first, end = np.array([0]), np.array([rows.height])
        return self.run(rows, Runs(first, first, end, pl.DataFrame()), kept).rows

    def run(self, rows: pl.DataFrame, runs: Runs, kept: Sequence[str]) -> Result:
        """Compute the outputs, and return them after the `kept` columns of `rows`."""
        result = Result(rows, np.zeros(len(runs.first), bool), {})
        plan = (rows.hstack([_row_numbers(runs)]) if self._numbered else rows).lazy()
        for formulas, kernels, unused in self._levels:
            calls = [
                pl.map_batches(inputs, partial(self._call, each, runs, result), NUMBER).alias(each.key)
                for each, inputs in kernels
            ]
            plan = plan.with_columns(*formulas, *calls).drop(unused.difference(kept))
        plan = plan.select(*kept, **{name: each.key for name, each in self.outputs.items()})
        return result._replace(rows=plan.collect(engine="in-memory", optimizations=_OPTIMIZATIONS))

    def _call(self, called: Node, runs: Runs, result: Result, inputs: Sequence[pl.Series]) -> pl.Series:
        arrays = [each.to_numpy() for each in inputs]
        for each in arrays:
            each.setflags(write=False)  # Numba would compile a second version for arrays that are writable
        out = _new_array(len(arrays[0]))
        if called.state:
            out.fill(np.nan)
            self._call_stateful(called, runs, result, out, [*arrays, *called.parameters])
        else:
            blank_starts(runs.first, runs.end, out, called.lookback)
            called.formula(runs.first, runs.end, out, *arrays, *called.parameters)
        return pl.Series(out, nan_to_null=True)

    def _call_stateful(
        self, called: Node, runs: Runs, result: Result, out: Array, arguments: list[Array | float]
    ) -> None:
        """Run a stateful kernel, and note its new checkpoints and its unsettled instruments in `result`."""
        assert called.state
        start = np.maximum(runs.anchor - self._leads[called], runs.first)
        midway, names = start > runs.first, _state_columns(called)
        state = np.tile(np.array(called.state.initial, float), (len(start), 1))
        resumed = called in self.resumed
        if midway.any():
            state[midway] = runs.checkpoints[names].to_numpy()[midway] if resumed else called.state.unknown
        if runs.next_anchor is not None:
            pause = np.maximum(runs.next_anchor - self._leads[called], start)
            called.formula(start, pause, out, state, *arguments)
            result.checkpoints.update(zip(names, state.T.copy(), strict=True))
            start = pause
        called.formula(start, runs.end, out, state, *arguments)
        if not resumed:
            # A kernel that has settled stays so. The row before the first one needed shows whether it has.
            before = runs.anchor[midway] - self.depths[called] - 1
            result.unsettled[np.flatnonzero(midway)[np.isnan(out[before])]] = True


class _Level(NamedTuple):
    """The nodes that need only those of earlier levels."""

    formulas: list[pl.Expr]
    kernels: list[tuple[Node, list[pl.Expr]]]  # each with its inputs
    unused: set[str]  # the columns that no later level needs, whose memory can be used again


@lru_cache(64)  # every refresh runs the same saved scans
def _levels(computed: tuple[Node, ...], outputs: frozenset[Node]) -> list[_Level]:
    place: dict[Node, int] = {}
    last_use: dict[Node, int] = {}
    levels: dict[int, _Level] = defaultdict(lambda: _Level([], [], set()))
    for each in computed:
        at = place[each] = 1 + max((place.get(source, 0) for source in each.inputs), default=0)
        last_use |= {source: max(at, last_use.get(source, 0)) for source in each.inputs}
        inputs = [pl.col(source.key) for source in each.inputs]
        if each.is_kernel:
            levels[at].kernels.append((each, [source.cast(NUMBER).fill_null(np.nan) for source in inputs]))
        else:
            levels[at].formulas.append(each.formula(*inputs, *each.parameters).alias(each.key))
    for source in last_use.keys() - outputs:
        levels[last_use[source]].unused.add(source.key)
    return [levels[at] for at in sorted(levels)]


def _state_columns(stateful: Node) -> list[str]:
    assert stateful.state
    return [f"{stateful.key}_{at}" for at in range(len(stateful.state.initial))]


def _new_array(length: int) -> Array:
    """Allocate from Arrow's pool, which reuses memory. NumPy would ask the system for new pages each time."""
    import pyarrow

    return np.frombuffer(pyarrow.allocate_buffer(8 * length), np.float64)


def _row_numbers(runs: Runs) -> pl.Series:
    length = runs.end - runs.first
    numbers = np.arange(length.sum(), dtype=np.int32)
    numbers -= runs.first.astype(np.int32).repeat(length)
    return pl.Series(ROW.key, numbers)
