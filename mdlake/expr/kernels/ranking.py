"""Rank values within groups. Polars finds the groups and NumPy sorts them, in half the time of `rank().over`.

It needs no compiled loop, so a saved scan that ranks starts as quickly as any other.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl

from mdlake.expr.graph import NUMBER, Array
from mdlake.prices.segments import Index

_TIED = 5e-12  # values that agree to 12 significant digits
_SORTED_ROWS = 30_000  # at a time; they fit in the processor's cache, and their groups' numbers in 16 bits


def rank(x: pl.Expr, *groups: pl.Expr) -> pl.Expr:
    """Count from 1 for the highest value. Ties share the better rank."""
    return pl.map_batches([-x, *groups], partial(_ranked, percent=False), NUMBER)


def percentile(x: pl.Expr, *groups: pl.Expr) -> pl.Expr:
    """Give the percentage of the other values that are lower. A tie counts as half."""
    return pl.map_batches([x, *groups], partial(_ranked, percent=True), NUMBER)


def _ranked(columns: Sequence[pl.Series], percent: bool) -> pl.Series:
    x, *groups = columns
    # Grouping by one column is twice as fast, and many lakes have one market.
    keys = {str(at): each for at, each in enumerate(groups) if not at or each.min() != each.max()}
    rows = pl.LazyFrame({"x": x, **keys}).with_row_index("row").drop_nulls("x")
    members = rows.group_by(list(keys), maintain_order=True).agg("row").collect(engine="in-memory")["row"]
    order, sizes = members.explode().to_numpy(), members.list.len().to_numpy().astype(np.intp)
    starts, values, out = np.append(0, sizes.cumsum()), x.fill_null(0).to_numpy(), np.full(len(x), np.nan)
    cuts = np.flatnonzero(np.diff(starts[:-1] // _SORTED_ROWS, prepend=-1))
    for first, end in pairwise([*cuts, len(sizes)]):
        theirs = order[starts[first] : starts[end]].astype(np.intp)
        ascending, places = _places(values.take(theirs), sizes[first:end], percent)
        out[theirs.take(ascending)] = places
    return pl.Series(out, nan_to_null=True)


def _places(values: Array, sizes: Index, percent: bool) -> tuple[Index, Array]:
    """Sort consecutive groups of these `sizes`. Return the order, and the result for each value in it."""
    by_value, starts = values.argsort(), sizes.cumsum() - sizes
    group = np.arange(len(sizes), dtype=np.uint16).repeat(sizes)
    order = by_value.take(group.take(by_value).argsort(kind="stable"))
    values = values.take(order)
    differs = np.append(True, values[:-1] < values[1:] - _TIED * np.abs(values[1:]))
    differs[starts] = True
    lower = np.arange(len(values), dtype=np.float64) - starts.repeat(sizes)
    if not differs.all():
        ties = np.diff(np.flatnonzero(differs), append=len(values))
        lower = (lower[differs] + percent * (ties - 1) / 2).repeat(ties)
    return order, lower * 100 / np.where(sizes > 1, sizes - 1, np.nan).repeat(sizes) if percent else lower + 1
