"""A graph put in order, with the history that it needs, to be run on many instruments' bars at once."""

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
from mdlake.model.timeframes import Timeframe
from mdlake.prices.aggregation import EVERY_DAY, period_end
from mdlake.prices.segments import Index, bounds, ranges

PEAKS: dict[str, pl.DataType] = {PEAK_PRICE: NUMBER, PEAK_VOLUME: NUMBER}


class Result(NamedTuple):
    columns: list[pl.Series]  # the outputs
    unproved_ids: list[int]  # the instruments whose tails proved too short
    states: dict[str, pl.Series]  # a value for each instrument, if anchors were given


class Program:
    """`given` nodes are columns of the input already. `depths` are the least that recursions may have.

    With a `stretch`, recursions run on tails of so many times their `memory`.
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
        # An array is dropped after its last use, so that the next one finds its memory in the cache.
        self._last_use = {source.key: each for each in self._computed for source in each.inputs}
        for each in outputs.values():
            self._last_use.pop(each.key, None)

    def _plan_history(self, depths: Mapping[str, int]) -> int:
        """Gives each recursion its depth, and returns the rows needed before the first wanted one."""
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
        # One more row carries the state of a recursion.
        return max(needed.values(), default=0) + bool(self.stateful)

    @property
    def depths(self) -> dict[str, int]:
        return {key: found.depth for key, found in self.stateful.items()}

    @property
    def state_schema(self) -> dict[str, pl.DataType]:
        """What it must know of the earlier bars, to run on those after them."""
        if self._tail_multiple:
            return PEAKS
        return {name: NUMBER for each in self.stateful.values() for name in each.state_names}

    def apply(self, rows: pl.DataFrame, *kept: str) -> pl.DataFrame:
        """The `kept` columns of `rows`, which begin at each instrument's first bar, and the outputs."""
        return pl.DataFrame([*map(rows.get_column, kept), *self.run(rows).columns])

    def run(
        self, rows: pl.DataFrame, known: pl.DataFrame | None = None, anchors: Index | None = None
    ) -> Result:
        """With `known`, each instrument's `state_schema` in id order, `rows` may begin after its first bar.

        The result has the state before each instrument's row in `anchors`.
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
    """The nodes' arrays by key. A column of `rows` becomes one when it is first asked for."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self.rows = rows

    def __missing__(self, key: str) -> Array:
        column = self.rows.get_column(key)
        return self.setdefault(key, column.to_numpy() if key == ROW.key else as_array(column))


class _StatefulRunner:
    """Runs the recursions on one set of rows, and collects their states and doubts."""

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
    """Gives a check for each new array. The processor notes an overflow at no cost, so it rarely looks."""
    overflows: list[str] = []

    def checked(values: Array) -> Array:
        if not overflows:
            return values
        overflows.clear()
        return finite(values)

    with np.errstate(all="ignore", over="call", divide="call", call=lambda kind, _: overflows.append(kind)):
        yield checked


# How many more bars a value needs. Weeks and months pass by the calendar, however many bars they hold.


_OWN_BARS = ("day", 0)
# For each period and the number of them that must pass after the first: the bars that it takes from then.
_Waits = dict[tuple[str, int], int]


def missing_bars(root: Node, timeframe: Timeframe, series: pl.DataFrame) -> pl.Series:
    """For each of `series`, which have their `market`, `first` day, the `date` and their `bars` up to it."""
    waits = _waits(root) if timeframe is Timeframe.D1 else {_OWN_BARS: root.warmup}
    missing = (_until(*periods) + bars for periods, bars in waits.items())
    placed = series.with_columns(weekends=pl.col("market").is_in(EVERY_DAY))
    return placed.select(pl.max_horizontal(missing).clip(0)).to_series()


def _waits(root: Node) -> _Waits:
    found: dict[Node, _Waits] = {}
    for each in walk([root]):
        kind, period, inner, _ = each.external or (None, "", None, None)
        if inner and kind == "period" and period != "day":
            found[each] = {(period, inner.warmup): 0}
        elif inner:
            found[each] = _waits(inner)
        else:
            own = each.warmup - max((source.warmup for source in each.inputs), default=0)
            longest_last = sorted(wait for source in each.inputs for wait in found[source].items())
            found[each] = {periods: bars + own for periods, bars in longest_last or [(_OWN_BARS, 0)]}
    return found[root]


def _until(period: str, later: int) -> pl.Expr:
    """The bars from `date` to the end of that period; negative once it has passed. Holidays count as bars."""
    if (period, later) == _OWN_BARS:
        return 1 - pl.col("bars").cast(pl.Int64)
    day, first = pl.col("date"), period_end(period, pl.col("first"), pl.col("weekends"))
    if period == "week":
        end = first + pl.duration(weeks=later)
    else:
        end = period_end(period, first.dt.month_start().dt.offset_by(f"{later}mo"), pl.col("weekends"))
    return pl.when("weekends").then((end - day).dt.total_days()).otherwise(pl.business_day_count(day, end))
