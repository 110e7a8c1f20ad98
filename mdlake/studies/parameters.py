"""Try every combination of a strategy's parameters, choose the best, and judge that choice.

The best of many tries looks good by luck alone. `choose` allows for that in two ways:

1. It widens the confidence interval, by how many different chances the tries amount to.
2. It walks forward. The time is cut into equal parts, and each part after the first is traded with the
   combination that was best before it began.
"""

import keyword
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise, product
from numbers import Integral, Real
from typing import Any, cast

import polars as pl

from mdlake.expr.fields import FIELDS
from mdlake.expr.parser import substitute
from mdlake.expr.terms import COLUMNS
from mdlake.model.errors import UsageError
from mdlake.research.definitions import Definitions
from mdlake.studies.intervals import best_of_quantile
from mdlake.studies.verdicts import Rating, better_or_worse

Combination = dict[str, int | float]
Params = Mapping[str, Iterable[float] | float] | None
MOST_COMBINATIONS = 500
_PARTS = 5
# A grid's table has a column for each parameter beside these.
_TABLE_COLUMNS = (
    "start end horizon best excess excess_low excess_high trades hit_rate expectancy profit_factor equity "
    "total_return cagr volatility sharpe max_drawdown exposure turnover costs"
).split()


def combinations(
    params: Params, texts: Collection[str], known: Definitions, options: Collection[str] = ()
) -> list[Combination]:
    """List every combination of the values. Each name must be used in `texts`, or be one of `options`."""
    if not isinstance(params, Mapping | None):
        raise UsageError('Give the parameters as a dictionary, such as {"n": [2, 3, 4]}.')
    lists = {
        name: values
        if isinstance(values, range)
        else list(values)
        if isinstance(values, Iterable)
        else [values]
        for name, values in (params or {}).items()
    }
    if (count := math.prod(map(len, lists.values()))) > MOST_COMBINATIONS:
        raise UsageError(
            f"These parameters make {count:,} combinations, and the limit is {MOST_COMBINATIONS}. Give fewer "
            "values."
        )
    for name, values in lists.items():
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise UsageError(f"{name!r} cannot be a parameter's name. Use a plain word, such as n.")
        if name in (*COLUMNS, *FIELDS, *_TABLE_COLUMNS) or known.named(name):
            raise UsageError(f"The name {name} already has a meaning. Give the parameter another.")
        if name not in options and all(substitute(text, {name: "0"}) == text for text in texts):
            raise UsageError(
                f"No expression uses the parameter {name}. Write it in one, as in `rsi({name})`."
            )
        if not values or not all(isinstance(each, Real) and math.isfinite(each) for each in values):
            raise UsageError(f"The parameter {name} needs one or more numbers, such as 2, 3 and 4.")
        kind = int if all(isinstance(each, Integral) for each in values) else float
        lists[name] = list(dict.fromkeys(map(kind, values)))
    return [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]


def describe(combination: Mapping[str, float]) -> str:
    return ", ".join(f"{name}={value:g}" for name, value in combination.items())


@dataclass(frozen=True)
class Trial:
    """One combination's results by day."""

    labels: Combination
    # Each `date`'s total `excess` over random picks, the `count` of returns in that total, and the day by
    # which they were all `known`.
    days: pl.DataFrame


@dataclass(frozen=True)
class Choice:
    best: int  # an index into the trials
    z: float  # the normal quantile for an interval that allows for all the trials
    walk_forward: pl.DataFrame  # start, end, the parameters that were best until then, and their excess
    later_excess: float | None  # over all the parts that were walked

    def judged(self, rating: Rating, unit: str = "") -> tuple[Rating, str]:
        """Say what walking forward found. A favourable rating stands only if that supports it."""
        if self.later_excess is None:
            found = "There is too little history to test the choice by walking forward."
        else:
            found = (
                "Walking forward, with the best chosen only from earlier days, it did "
                f"{better_or_worse(self.later_excess, unit)}."
            )
        if rating is Rating.FAVOURABLE and (self.later_excess or 0) <= 0:
            return Rating.INCONCLUSIVE, f"{found} So the edge is not confirmed."
        return rating, found


def choose(
    trials: Sequence[Trial], score: Callable[[Trial], float], horizon: int, scale: float = 1
) -> Choice:
    """Choose the trial with the highest score. `scale` multiplies each mean excess, to make it yearly."""

    def best_before(day: date) -> int | None:
        scores = [score(Trial(each.labels, each.days.filter(pl.col("known") < day))) for each in trials]
        return scores.index(max(scores)) if max(scores) > -math.inf else None

    def mean_excess(days: pl.DataFrame) -> float | None:
        return float(days["excess"].sum()) / float(days["count"].sum()) * scale if days.height else None

    rows: list[dict[str, Any]] = []
    later = [trials[0].days.clear()]
    if len(dates := pl.concat(each.days["date"] for each in trials)):
        first, last = cast(date, dates.min()), cast(date, dates.max()) + timedelta(days=1)
        for start, stop in pairwise(first + (last - first) * part // _PARTS for part in range(1, _PARTS + 1)):
            if start < stop and (chosen := best_before(start)) is not None:
                end = stop - timedelta(days=1)
                later.append(trials[chosen].days.filter(pl.col("date").is_between(start, end)))
                rows.append(
                    {"start": start, "end": end, **trials[chosen].labels, "excess": mean_excess(later[-1])}
                )
    schema = {"start": date, "end": date, **{name: type(value) for name, value in trials[0].labels.items()}}
    return Choice(
        best_before(date.max) or 0,
        best_of_quantile([each.days for each in trials], horizon),
        pl.DataFrame(rows, schema | {"excess": float}),
        mean_excess(pl.concat(later)),
    )
