"""Turn actions into adjustment factors. No other module does this.

An action's `step` multiplies the prices before its ex-date. A day's forward factor is the product of
1 / step over the actions up to that day, so it never depends on anything later.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl

from mdlake.model.enums import ActionKind
from mdlake.model.schemas import ID
from mdlake.prices import segments
from mdlake.prices.ordering import in_order

IS_DIVIDEND = pl.col("kind") == ActionKind.DIVIDEND.value
IS_SPLIT = pl.col("kind") == ActionKind.SPLIT.value

# `forward` counts every action, `forward_split` splits alone, and `forward_capital` all but dividends.
_COUNTED = {"forward": pl.lit(True), "forward_split": IS_SPLIT, "forward_capital": ~IS_DIVIDEND}


def with_known_steps(actions: pl.DataFrame) -> pl.DataFrame:
    """Fill in the steps that need no price. A dividend's is 1 until a close before it is known."""
    step = (
        pl.when(IS_SPLIT)
        .then(1 / pl.col("value"))
        .when(IS_DIVIDEND)
        .then(pl.col("step").fill_null(1.0))
        .otherwise("value")
    )
    return actions.with_columns(step=step)


def forward(rows: pl.DataFrame, actions: pl.DataFrame, *names: str) -> pl.DataFrame:
    """Add the named forward factors to `rows`, as of their dates."""
    return rows.with_columns(_as_of(_cumulative(actions, names), rows, "date"))


def between(rows: pl.DataFrame, actions: pl.DataFrame, name: str, start: str, end: str) -> pl.Series:
    """Measure for each row how much the named factor grew after its `start` date, up to its `end` date."""
    cumulative = _cumulative(actions.filter(pl.col(ID).is_in(rows[ID].unique().implode())), [name])
    [earlier], [later] = (_as_of(cumulative, rows, day) for day in (start, end))
    return later / earlier


def _cumulative(actions: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    growth = pl.when(IS_SPLIT).then("value").otherwise(1 / pl.col("step"))
    steps = in_order(actions, [ID, "date", "kind"]).select(
        ID, "date", *(pl.when(_COUNTED[name]).then(growth).otherwise(1.0).alias(name) for name in names)
    )
    return steps.set_sorted(ID).with_columns(pl.exclude(ID, "date").cum_prod().over(ID))


def _as_of(cumulative: pl.DataFrame, rows: pl.DataFrame, day: str) -> list[pl.Series]:
    """Look up each factor after the last action up to the row's `day`. Before the first action it is 1."""
    actions, days, lengths = segments.key(cumulative, "date"), segments.key(rows, day), None
    owners = rows[ID].to_numpy()
    if len(days) > len(actions) and (days[1:] >= days[:-1]).all():
        # The factors change only at an action or a new instrument, so only those rows are looked up.
        changes = np.union1d(days.searchsorted(actions), segments.bounds(rows)[0])
        changes = changes[changes < len(days)]
        days, owners, lengths = days[changes], owners[changes], np.diff(changes, append=len(days))
    passed = actions.searchsorted(days, "right")
    passed *= np.append(0, cumulative[ID].to_numpy())[passed] == owners
    found = {each.name: np.append(1.0, each.to_numpy())[passed] for each in cumulative.drop(ID, "date")}
    return [
        pl.Series(name, each if lengths is None else each.repeat(lengths)) for name, each in found.items()
    ]


def previous_closes(dividends: pl.DataFrame, bars: pl.DataFrame, actions: pl.DataFrame) -> pl.DataFrame:
    """Add the last close before each dividend, in the ex-date's shares. It is null if there is none."""
    closes = in_order(bars.select(ID, "date", "close"), [ID])
    [after] = segments.positions(closes, dividends, date="left")
    before = pl.Series(after - 1).replace(-1, None)
    owner, day, close = (column.gather(before) for column in closes)
    own = pl.col(ID) == owner
    found = dividends.with_columns(
        closed=pl.when(own).then(day).otherwise("date"), previous=pl.when(own).then(close)
    )
    return found.with_columns(
        pl.col("previous") / between(found, actions, "forward_capital", "closed", "date")
    )


def with_dividend_steps(actions: pl.DataFrame, due: pl.DataFrame, bars: pl.DataFrame) -> pl.DataFrame:
    """Derive the steps of the dividends `due`. One that is not below its price gets a step of 0."""
    if due.is_empty():
        return actions
    previous, paid = pl.col("previous"), pl.col("value")
    step = (
        pl.when(previous.is_null()).then(1.0).when(previous > paid).then(1 - paid / previous).otherwise(0.0)
    )
    steps = previous_closes(due, bars, actions).select(ID, "date", "kind", step=step)
    return actions.update(steps, on=[ID, "date", "kind"])
