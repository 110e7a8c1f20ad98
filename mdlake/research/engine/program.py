"""A graph laid out as one lazy Polars query, with the history that the query needs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import polars as pl

from mdlake.research.language.graph import PEAK_PRICE, PEAK_VOLUME, STEP, Node, walk
from mdlake.research.language.recursion import Recursion, Start, is_recursive, recursion

DOUBT = "_doubt"
PEAKS: dict[str, pl.DataType] = {PEAK_PRICE: pl.Float64(), PEAK_VOLUME: pl.Float64()}
# Shared nodes are columns already, and looking for more costs longer than the query runs.
_FLAGS = pl.QueryOptFlags(comm_subplan_elim=False, comm_subexpr_elim=False, cluster_with_columns=False)


class Program:
    """`given` nodes are columns of the input already. `depths` are the least that recursions may have.

    With a `stretch`, recursions run on tails of so many times their `memory`, and rows get a DOUBT column.
    """

    def __init__(
        self,
        outputs: Mapping[str, Node],
        given: Collection[Node] = (),
        depths: Mapping[str, int] | None = None,
        stretch: int = 0,
    ) -> None:
        self.outputs, self._given, self._stretch = outputs, given, stretch
        self._nodes = walk(outputs.values(), given)
        self.columns = [each.key for each in self._nodes if each.is_column]
        self.supplied = [each for each in self._nodes if each.supply]
        self.recursions: dict[Node, Recursion] = {}
        needed: dict[Node, int] = defaultdict(int)  # rows before the first wanted one
        for each in reversed([each for each in self._nodes if each not in given]):
            reach = each.lookback
            if is_recursive(each):
                needed[each] = max(needed[each], (depths or {}).get(each.key, 0))
                self.recursions[each] = recursion(each, needed[each])
                reach = self._tail(each)
            for source in each.inputs:
                needed[source] = max(needed[source], needed[each] + reach)
        # One more row carries the state of a recursion.
        self.lookback = max(needed.values(), default=0) + bool(self.recursions)
        self._stages: dict[Start, list[list[pl.Expr]]] = {}

    @property
    def depths(self) -> dict[str, int]:
        return {each.key: found.depth for each, found in self.recursions.items()}

    @property
    def anchored_start(self) -> Start:
        """How it runs on bars that begin after an instrument's first."""
        return Start.TAIL if self._stretch else Start.CHECKPOINT

    @property
    def state_schema(self) -> dict[str, pl.DataType]:
        """What it must then know of the earlier bars."""
        if self._stretch:
            return PEAKS
        return {name: kind for each in self.recursions.values() for name, kind in each.state_schema.items()}

    def apply(self, rows: pl.DataFrame | pl.LazyFrame, start: Start = Start.FIRST_BAR) -> pl.LazyFrame:
        """`rows` with a column for each node and each output."""
        if start not in self._stages:
            self._stages[start] = self._lay_out(start)
        query = rows.lazy()
        for stage in self._stages[start]:
            query = query.with_columns(stage)
        return query

    def _tail(self, each: Node) -> int:
        return (self.recursions[each].memory or 0) * self._stretch

    def _lay_out(self, start: Start) -> list[list[pl.Expr]]:
        """Each node goes in the first stage that follows those of its inputs."""
        stages: dict[int, list[pl.Expr]] = defaultdict(list)
        ready: dict[Node, int] = {}
        values: dict[Node, pl.Expr] = {}
        for each in self._nodes:
            values[each], ready[each] = pl.col(each.key), 0
            if each in self._given:
                continue
            inputs = [values[source] for source in each.inputs]
            ready[each] = max((ready[source] for source in each.inputs), default=0)
            if each in self.recursions:
                steps = self.recursions[each].stages(inputs, start, self._tail(each))
            elif each.inline:
                steps, values[each] = [], each.formula(*inputs, *each.parameters)
            else:
                steps = [[each.formula(*inputs, *each.parameters).alias(each.key)]]
            for step in steps:
                stages[ready[each]] += step
                ready[each] += 1
        named = [values[each].alias(name) for name, each in self.outputs.items()]
        if start is Start.TAIL:
            doubts = ((pl.col(STEP) >= -each.depth) & each.doubt() for each in self.recursions.values())
            named.append(pl.any_horizontal(doubts).alias(DOUBT))
        return [*(stages[number] for number in sorted(stages)), named]


def collect_all(queries: Iterable[pl.LazyFrame]) -> list[pl.DataFrame]:
    return pl.collect_all(list(queries), engine="in-memory", optimizations=_FLAGS)
