"""A graph laid out as one lazy Polars query, with the history that the query needs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import polars as pl

from mdlake.research.language.graph import Node, walk
from mdlake.research.language.smoothing import Smoother, is_recursive

# Shared nodes are columns already, and looking for more costs longer than the query runs.
_FLAGS = pl.QueryOptFlags(comm_subplan_elim=False, comm_subexpr_elim=False, cluster_with_columns=False)


class Program:
    """`given` nodes are columns of the input already. `depths` are the least that smoothers may have."""

    def __init__(
        self,
        outputs: Mapping[str, Node],
        given: Collection[Node] = (),
        depths: Mapping[str, int] | None = None,
    ) -> None:
        self.outputs, self._given = outputs, given
        self._nodes = walk(outputs.values(), given)
        self.columns = [each.key for each in self._nodes if each.is_column]
        self.smoothers: dict[Node, Smoother] = {}
        needed: dict[Node, int] = defaultdict(int)  # rows before the first wanted one
        for each in reversed([each for each in self._nodes if each not in given]):
            if is_recursive(each):
                needed[each] = max(needed[each], (depths or {}).get(each.key, 0))
                self.smoothers[each] = Smoother(each, needed[each])
            for source in each.inputs:
                needed[source] = max(needed[source], needed[each] + each.lookback)
        # One more row carries the state of a smoother.
        self.lookback = max(needed.values(), default=0) + bool(self.smoothers)
        self._stages: dict[bool, list[list[pl.Expr]]] = {}

    @property
    def depths(self) -> dict[str, int]:
        return {each.key: smoother.depth for each, smoother in self.smoothers.items()}

    @property
    def state_schema(self) -> dict[str, pl.DataType]:
        return {name: kind for each in self.smoothers.values() for name, kind in each.state_schema.items()}

    def apply(self, rows: pl.DataFrame, resumed: bool = False) -> pl.LazyFrame:
        """`rows` with a column for each node and each output."""
        if resumed not in self._stages:
            self._stages[resumed] = self._lay_out(resumed)
        query = rows.lazy()
        for stage in self._stages[resumed]:
            query = query.with_columns(stage)
        return query

    def _lay_out(self, resumed: bool) -> list[list[pl.Expr]]:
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
            if each in self.smoothers:
                steps = self.smoothers[each].stages(inputs[0], resumed)
            elif each.inline:
                steps, values[each] = [], each.formula(*inputs, *each.parameters)
            else:
                steps = [[each.formula(*inputs, *each.parameters).alias(each.key)]]
            for step in steps:
                stages[ready[each]] += step
                ready[each] += 1
        named = [values[each].alias(name) for name, each in self.outputs.items()]
        return [*(stages[number] for number in sorted(stages)), named]


def collect_all(queries: Iterable[pl.LazyFrame]) -> list[pl.DataFrame]:
    return pl.collect_all(list(queries), engine="in-memory", optimizations=_FLAGS)
