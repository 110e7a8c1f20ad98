"""Turn a graph into a lazy Polars plan, and work out how many earlier bars it needs.

The plan has one step for each level of the graph, in which a node is a column named by its key. A formula is
an ordinary Polars expression. A kernel is called through `map_batches`, once for all the instruments.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from mdlake.expr.graph import NUMBER, ROW, Array, Mask, Node, walk
from mdlake.expr.kernels.windows import blank_starts
from mdlake.expr.terms import only_rescales
from mdlake.prices.segments import Index

# The graph has no duplicates and no unused nodes, so the other optimizations would only take time.
_OPTIMIZATIONS = pl.QueryOptFlags.none(comm_subexpr_elim=True)
_WORTH_POOLING = 250_000  # rows, below which loading PyArrow would take longer than its memory pool saves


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
        self._levels, self._inline = _levels(tuple(computed), frozenset(outputs.values()))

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
        for nodes, unused in self._levels:
            columns = (self._expression(each, runs, result).alias(each.key) for each in nodes)
            plan = plan.with_columns(columns).drop(unused.difference(kept))
        plan = plan.select(*kept, **{name: each.key for name, each in self.outputs.items()})
        return result._replace(rows=plan.collect(engine="in-memory", optimizations=_OPTIMIZATIONS))

    def _expression(self, each: Node, runs: Runs, result: Result) -> pl.Expr:
        inputs = [
            self._expression(used, runs, result) if used in self._inline else pl.col(used.key)
            for used in each.inputs
        ]
        if not each.is_kernel:
            return cast(pl.Expr, each.formula(*inputs, *each.parameters))
        numbers = [source.cast(NUMBER).fill_null(np.nan) for source in inputs]
        return pl.map_batches(numbers, partial(self._call, each, runs, result), NUMBER)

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

    nodes: list[Node]
    unused: set[str]  # the columns that no later level needs, whose memory can be used again


@lru_cache(64)  # every refresh runs the same saved scans
def _levels(computed: tuple[Node, ...], outputs: frozenset[Node]) -> tuple[list[_Level], set[Node]]:
    """Arrange the nodes that become columns in levels, and return the others too.

    A kernel whose values are only rescaled is called inside that step, which then finds them in the cache.
    Inside another formula, Polars might call it twice, or skip it and so lose its checkpoint.
    """
    uses = Counter(chain(outputs, *(each.inputs for each in computed)))
    rescaled = {each.inputs[0] for each in computed if only_rescales(each)}
    inline = {each for each in computed if each.is_kernel and each in rescaled and uses[each] == 1}
    place: dict[Node, int] = {}
    columns: dict[Node, set[Node]] = {}  # those that a node reads, itself or through its inline inputs
    last_use: dict[Node, int] = {}
    levels: dict[int, _Level] = defaultdict(lambda: _Level([], set()))
    for each in computed:
        read = {source for used in each.inputs for source in (columns[used] if used in inline else [used])}
        columns[each] = read
        if each not in inline:
            at = place[each] = 1 + max((place.get(source, 0) for source in read), default=0)
            last_use |= {source: max(at, last_use.get(source, 0)) for source in read}
            levels[at].nodes.append(each)
    for source in last_use.keys() - outputs:
        levels[last_use[source]].unused.add(source.key)
    return [levels[at] for at in sorted(levels)], inline


def _state_columns(stateful: Node) -> list[str]:
    assert stateful.state
    return [f"{stateful.key}_{at}" for at in range(len(stateful.state.initial))]


def _new_array(length: int) -> Array:
    """Allocate from Arrow's pool, which reuses memory. NumPy would ask the system for new pages each time."""
    if length < _WORTH_POOLING:
        return np.empty(length)
    import pyarrow

    return np.frombuffer(pyarrow.allocate_buffer(8 * length), np.float64)


def _row_numbers(runs: Runs) -> pl.Series:
    length = runs.end - runs.first
    numbers = np.arange(length.sum(), dtype=np.int32)
    numbers -= runs.first.astype(np.int32).repeat(length)
    return pl.Series(ROW.key, numbers)
