"""Exponential smoothing, the one calculation that depends on all earlier bars.

Its whole past fits in two numbers: how many values it has taken, and their sum (while it gathers its seed)
or its level (afterwards). A run resumes by putting these on one row in place of that row's input.
"""

from dataclasses import dataclass

import polars as pl

from mdlake.model.schemas import ID
from mdlake.research.language.arithmetic import finite
from mdlake.research.language.graph import Node, node

# Each row's distance from the first bar after its instrument's checkpoint; negative before that bar.
STEP = "_step"


def smooth(x: Node, n: int, alpha: float, skip: int = 0) -> Node:
    """Starts at the mean of the first `n` values that follow `skip` others. Nulls are passed over."""
    return node(_level, x, n, alpha, skip, delay=skip + n - 1)


def is_recursive(candidate: Node) -> bool:
    return candidate.formula is _level


def _level(feed: pl.Expr, n: int, alpha: float, skip: int) -> pl.Expr:
    return feed.ewm_mean(alpha=alpha, adjust=False, ignore_nulls=True).over(ID)


@dataclass(frozen=True)
class Smoother:
    node: Node
    depth: int  # its state is kept this many bars before the checkpoint, for the windows that read it

    @property
    def state_schema(self) -> dict[str, pl.DataType]:
        return {self._name("count"): pl.Int32(), self._name("value"): pl.Float64()}

    @property
    def working_columns(self) -> list[str]:
        """What `state` reads."""
        return [self.node.key, self._name("taken"), self._name("seeding")]

    def stages(self, x: pl.Expr, resumed: bool) -> list[list[pl.Expr]]:
        """Columns to add in turn. The last is the node's."""
        n, _, skip = self.node.parameters
        weight = x.is_not_null().cast(pl.Int32)
        if resumed:
            step, carrier = pl.col(STEP), -self.depth - 1
            count, value = map(pl.col, self.state_schema)
            weight = pl.when(step > carrier).then(weight).when(step == carrier).then(count).otherwise(0)
            x = pl.when(step > carrier).then(x).when(step == carrier).then(value)
        given, taken, seeding = (pl.col(self._name(part)) for part in ("given", "taken", "seeding"))
        # Without the nulls, the order of the additions does not depend on the rows around them.
        seed = finite(seeding.drop_nulls().sum() / n).over(ID)
        feed = pl.when(taken > skip + n).then(given).when(taken == skip + n, given.is_not_null()).then(seed)
        return [
            [x.alias(self._name("given")), weight.alias(self._name("taken"))],
            [taken.cum_sum().over(ID)],
            [pl.when(taken > skip, taken <= skip + n).then(given).alias(self._name("seeding"))],
            [feed.alias(self.node.key)],
            [self.node.formula(pl.col(self.node.key), *self.node.parameters)],
        ]

    def state(self, computed: pl.DataFrame, first: pl.Series, last: pl.Series) -> list[pl.Series]:
        """The state of each instrument whose rows begin at `first` and whose checkpoint is at `last`."""
        n, _, skip = self.node.parameters
        level, counts, seeding = computed[self.working_columns]
        row = last - self.depth
        at = row.clip(0)
        taken = counts.gather(at) * (row >= first)
        warm = taken >= skip + n
        value = level.gather(at).set(~warm, None)
        # The passes over all rows are for a null on the checkpoint's bar or a seed still being gathered.
        if (warm & value.is_null()).any():
            value = level.forward_fill().gather(at).set(~warm, None)
        if (gathering := ~warm & (taken > skip)).any():
            sums = computed.select(pl.col(seeding.name).fill_null(0).cum_sum().over(ID)).to_series()
            value = sums.gather(at).zip_with(gathering, value)
        # One past the seed's length says that the value is a level and no longer a sum.
        count = taken.set(warm, skip + n + 1).cast(pl.Int32)
        return [part.alias(name) for part, name in zip((count, value), self.state_schema, strict=True)]

    def _name(self, part: str) -> str:
        return f"{self.node.key}_{part}"
