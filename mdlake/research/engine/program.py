"""Put a graph in evaluation order, work out the history that it needs, and run it on many instruments."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from mdlake.expr.graph import (
    NUMBER,
    PEAK_PRICE,
    PEAK_VOLUME,
    ROW,
    STEP,
    Array,
    Node,
    as_array,
    as_column,
    walk,
)
from mdlake.expr.kernels.arithmetic import finite
from mdlake.expr.kernels.stateful import Runs, Start, StatefulIndicator, is_stateful
from mdlake.model.schemas import ID
from mdlake.prices.segments import Index, bounds, ranges

PEAKS: dict[str, pl.DataType] = {PEAK_PRICE: NUMBER, PEAK_VOLUME: NUMBER}


class Result(NamedTuple):
    columns: list[pl.Series]  # the outputs
    unproved_ids: list[int]  # the instruments whose tails were too short
    states: dict[str, pl.Series]  # a value for each instrument, if anchors were given


class Program:
    """A graph that is ready to run.

    `given` nodes are already columns of the input. `depths` gives the least depth of each stateful indicator.
    With a `tail_multiple`, those indicators run on tails of that many times their `memory`.
    """

    def __init__(
        self,
        outputs: Mapping[str, Node],
        given: Collection[Node] = (),
        depths: Mapping[str, int] | None = None,
        tail_multiple: int = 0,
    ) -> None:
        self.outputs, self._tail_multiple = outputs, tail_multiple
        nodes = walk(outputs.values(), given)
        self.columns = [each.key for each in nodes if each.is_column]
        self.externals = [each for each in nodes if each.external]
        self._read = {each.key for each in nodes if each in given or each.is_column or each.external}
        self._computed = [each for each in nodes if each.key not in self._read]
        self.stateful: dict[str, StatefulIndicator] = {}
        self.lookback = self._plan_history(depths or {})
        # Each array is freed after its last use, so that the next one reuses memory that is in the cache.
        self._last_use = {source.key: each for each in self._computed for source in each.inputs}
        for each in outputs.values():
            self._last_use.pop(each.key, None)

    def _plan_history(self, depths: Mapping[str, int]) -> int:
        """Set each stateful indicator's depth, and count the rows needed before the first requested one."""
        needed: dict[Node, int] = defaultdict(int)
        for each in reversed(self._computed):
            reach = each.lookback
            if is_stateful(each):
                needed[each] = max(needed[each], depths.get(each.key, 0))
                indicator = cast(type[StatefulIndicator], each.formula)(
                    each, needed[each], self._tail_multiple
                )
                self.stateful[each.key], reach = indicator, indicator.tail
            for source in each.inputs:
                needed[source] = max(needed[source], needed[each] + reach)
        # One more row carries a stateful indicator's state.
        return max(needed.values(), default=0) + bool(self.stateful)

    @property
    def depths(self) -> dict[str, int]:
        return {key: found.depth for key, found in self.stateful.items()}

    @property
    def state_schema(self) -> dict[str, pl.DataType]:
        """List what the program must know about earlier bars in order to start after them."""
        if self._tail_multiple:
            return PEAKS
        return {name: NUMBER for each in self.stateful.values() for name in each.state_names}

    def apply(self, rows: pl.DataFrame, *kept: str) -> pl.DataFrame:
        """Return the `kept` columns and the outputs. `rows` must start at each instrument's first bar."""
        return pl.DataFrame([*map(rows.get_column, kept), *self.run(rows).columns])

    def run(
        self, rows: pl.DataFrame, known: pl.DataFrame | None = None, anchors: Index | None = None
    ) -> Result:
        """Compute the outputs, and the state before each instrument's row in `anchors`.

        `rows` may start after an instrument's first bar if `known` has its `state_schema`, sorted by id.
        """
        if rows.is_empty():
            return Result([pl.Series(name, dtype=each.dtype) for name, each in self.outputs.items()], [], {})
        values = _Values(rows)
        runner = _StatefulRunner(self._runs(rows, known), anchors) if self.stateful else None
        with _overflow_as_null() as checked:
            for each in self._computed:
                inputs = [values[source.key] for source in each.inputs]
                if runner and each.key in self.stateful:
                    result = runner.run(self.stateful[each.key], inputs)
                else:
                    result = each.formula(*inputs, *each.parameters)
                values[each.key] = checked(result) if inputs else np.broadcast_to(result, rows.height)
                for source in each.inputs:
                    if self._last_use.get(source.key) is each:
                        values.pop(source.key, None)
        columns = [self._output(each, values).alias(name) for name, each in self.outputs.items()]
        if not runner:
            return Result(columns, [], {})
        states = {name: runner.states[name] for name in self.state_schema if name in runner.states}
        return Result(columns, runner.unproved_ids(rows), states)

    def _output(self, node: Node, values: "_Values") -> pl.Series:
        return values.rows[node.key] if node.key in self._read else as_column(values[node.key], node.dtype)

    def _runs(self, rows: pl.DataFrame, known: pl.DataFrame | None) -> Runs:
        first, length = bounds(rows)
        end = first + length
        if known is None:
            return Runs(Start.FIRST_BAR, first, first, end, {})
        theirs = known[known[ID].search_sorted(rows[ID][first])]
        earlier = {name: as_array(theirs[name]) for name in self.state_schema}
        start = Start.TAIL if self._tail_multiple else Start.CHECKPOINT
        return Runs(start, first, first - rows[STEP].to_numpy()[first], end, earlier)


class _Values(dict[str, Array]):
    """The nodes' arrays by key. A column of `rows` is converted when it is first used."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self.rows = rows

    def __missing__(self, key: str) -> Array:
        column = self.rows.get_column(key)
        return self.setdefault(key, column.to_numpy() if key == ROW.key else as_array(column))


class _StatefulRunner:
    """Runs the stateful indicators on one set of rows, and collects their states and unproved rows."""

    def __init__(self, runs: Runs, anchors: Index | None) -> None:
        self._runs, self._anchors = runs, anchors
        self._unproved_rows: list[Index] = []
        self.states: dict[str, pl.Series] = {}

    def run(self, indicator: StatefulIndicator, inputs: list[Array]) -> Array:
        runs = self._runs
        values, state, unproved = indicator.run(runs, *inputs)
        if runs.start is Start.TAIL:
            begin = np.maximum(runs.first, runs.wanted - indicator.depth)
            used = ranges(begin, runs.end - begin)
            self._unproved_rows.append(used[unproved(used)])
        if self._anchors is not None:
            before = state(np.maximum(self._anchors - indicator.depth, runs.first))
            self.states.update(zip(indicator.state_names, map(as_column, before), strict=True))
        return values

    def unproved_ids(self, rows: pl.DataFrame) -> list[int]:
        return rows[ID][np.concatenate(self._unproved_rows)].unique().to_list() if self._unproved_rows else []


@contextmanager
def _overflow_as_null() -> Iterator[Callable[[Array], Array]]:
    """Yield a function that turns an array's infinities into nulls, but only after NumPy reports one."""
    overflows: list[str] = []

    def checked(values: Array) -> Array:
        if not overflows:
            return values
        overflows.clear()
        return finite(values)

    with np.errstate(all="ignore", over="call", divide="call", call=lambda kind, _: overflows.append(kind)):
        yield checked
