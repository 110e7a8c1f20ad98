"""Rolling statistics over the last n bars.

A window kernel is `loop(starts, ends, out, *inputs, *parameters, n)`. It fills in `out` for each run of one
instrument's rows, from `starts[run]` to before `ends[run]`. NaN means null, and `out` begins as all NaN.

A running total would keep the rounding error of a huge value after that value had left the window. So these
kernels take every nth row as a `pivot`, which the next n windows all contain. Each of those windows is the
rows from the pivot on, combined with some `older` rows, and both parts are accumulated away from the pivot.
"""

import math

import numpy as np
import polars as pl

from mdlake.expr.arithmetic import TOLERANCE, finite
from mdlake.expr.graph import ROW, Array, Formula, Node, node
from mdlake.expr.kernels.compiled import kernel
from mdlake.prices.segments import Index


def window(loop: Formula, *arguments: Node | float, n: int) -> Node:
    """Build a node from a window kernel."""
    return node(loop, *arguments, n, lookback=n - 1, is_kernel=True)


def lag(x: Node, n: int) -> Node:
    return node(_lag, ROW, x, n, lookback=n, dtype=x.dtype)


def median(x: Node, n: int) -> Node:
    return node(_median, ROW, x, n, lookback=n - 1)


def total(x: Node, n: int, signed: bool) -> Node:
    """Sum each window. `signed` values can cancel, and a sum that is only rounding error is then zero."""
    return window(_total, x, signed, 1, n=n)


def mean(x: Node, n: int, signed: bool) -> Node:
    return window(_total, x, signed, n, n=n)


def aged_total(x: Node, n: int) -> Node:
    """Sum each value times its age in bars."""
    return window(_aged_total, x, n=n)


def deviation(x: Node, n: int) -> Node:
    return window(_deviation, x, n=n)


def covariance(x: Node, y: Node, n: int) -> Node:
    return window(_covariance, x, y, n=n)


def mean_distance(x: Node, n: int) -> Node:
    """Compute the mean absolute deviation. It takes n steps a bar, since every window has its own mean."""
    return window(_mean_distance, x, n=n)


def percent_below(x: Node, n: int) -> Node:
    """Find the percentage of the `n` earlier values that are below the newest. It takes n steps a bar."""
    return window(_percent_below, x, n=n + 1)


def highest(x: Node, n: int) -> Node:
    return window(_extreme, x, 1.0, n=n)


def lowest(x: Node, n: int) -> Node:
    return window(_extreme, x, -1.0, n=n)


def age_of_highest(x: Node, n: int) -> Node:
    """Count the bars since the window's highest value. If values tie, the newest counts."""
    return window(_age_of_highest, x, n=n)


def _lag(row: pl.Expr, x: pl.Expr, n: int) -> pl.Expr:
    return pl.when(row >= n).then(x.shift(n))


def _median(row: pl.Expr, x: pl.Expr, n: int) -> pl.Expr:
    return pl.when(row >= n - 1).then(finite(x.rolling_median(n)))


@kernel
def _finite(value: float) -> float:
    return value if abs(value) < math.inf else math.nan


@kernel
def _total(starts: Index, ends: Index, out: Array, x: Array, signed: bool, divisor: int, n: int) -> None:
    older, older_size = np.zeros(n), np.zeros(n)
    for run in range(len(starts)):
        for pivot in range(starts[run] + n - 1, ends[run], n):
            total = size = 0.0
            for age in range(1, n):
                total, size = total + x[pivot - age], size + abs(x[pivot - age])
                older[n - 1 - age], older_size[n - 1 - age] = total, size
            total = size = 0.0
            for step in range(min(n, ends[run] - pivot)):
                total, size = total + x[pivot + step], size + abs(x[pivot + step])
                whole = total + older[step]
                noise = signed and abs(whole) < TOLERANCE / 2 * (size + older_size[step]) < math.inf
                out[pivot + step] = 0.0 if noise else _finite(whole / divisor)


@kernel
def _aged_total(starts: Index, ends: Index, out: Array, x: Array, n: int) -> None:
    older, older_aged = np.zeros(n), np.zeros(n)
    for run in range(len(starts)):
        for pivot in range(starts[run] + n - 1, ends[run], n):
            total = aged = 0.0
            for age in range(1, n):
                total, aged = total + x[pivot - age], aged + age * x[pivot - age]
                older[n - 1 - age], older_aged[n - 1 - age] = total, aged
            total = aged = 0.0
            for step in range(min(n, ends[run] - pivot)):
                total, aged = total + x[pivot + step], aged + total
                out[pivot + step] = _finite(aged + older_aged[step] + step * older[step] + 0 * total)


@kernel
def _covariance(starts: Index, ends: Index, out: Array, x: Array, y: Array, n: int) -> None:
    """Sum the distances from the pivot's values, which are small enough to lose no precision."""
    older = np.zeros((n, 3))
    for run in range(len(starts)):
        for pivot in range(starts[run] + n - 1, ends[run], n):
            xs = ys = products = 0.0
            for age in range(1, n):
                dx, dy = x[pivot - age] - x[pivot], y[pivot - age] - y[pivot]
                xs, ys, products = xs + dx, ys + dy, products + dx * dy
                older[n - 1 - age, 0], older[n - 1 - age, 1], older[n - 1 - age, 2] = xs, ys, products
            xs = ys = products = 0.0
            for step in range(min(n, ends[run] - pivot)):
                dx, dy = x[pivot + step] - x[pivot], y[pivot + step] - y[pivot]
                xs, ys, products = xs + dx, ys + dy, products + dx * dy
                centre = (xs + older[step, 0]) * (ys + older[step, 1]) * (1 / n)
                out[pivot + step] = _finite((products + older[step, 2] - centre) * (1 / n))


@kernel
def _deviation(starts: Index, ends: Index, out: Array, x: Array, n: int) -> None:
    _covariance(starts, ends, out, x, x, n)
    for at in range(len(out)):
        spread = math.sqrt(abs(out[at]))
        out[at] = 0.0 if spread < TOLERANCE * abs(x[at]) else spread


@kernel
def _mean_distance(starts: Index, ends: Index, out: Array, x: Array, n: int) -> None:
    _total(starts, ends, out, x, False, n, n)
    for run in range(len(starts)):
        for at in range(starts[run] + n - 1, ends[run]):
            centre, total = out[at], 0.0
            for age in range(n):
                total += abs(x[at - age] - centre)
            out[at] = 0.0 if total / n < TOLERANCE * abs(centre) else _finite(total / n)


@kernel
def _extreme(starts: Index, ends: Index, out: Array, x: Array, sign: float, n: int) -> None:
    """Find the highest of `sign * x`. `nulls` is zero until it meets a NaN, which `max` would ignore."""
    older, older_nulls = np.full(n, -math.inf), np.zeros(n)
    for run in range(len(starts)):
        for pivot in range(starts[run] + n - 1, ends[run], n):
            best, nulls = -math.inf, 0.0
            for age in range(1, n):
                best, nulls = max(best, sign * x[pivot - age]), nulls + 0 * x[pivot - age]
                older[n - 1 - age], older_nulls[n - 1 - age] = best, nulls
            best, nulls = -math.inf, 0.0
            for step in range(min(n, ends[run] - pivot)):
                best, nulls = max(best, sign * x[pivot + step]), nulls + 0 * x[pivot + step]
                out[pivot + step] = sign * max(best, older[step]) + nulls + older_nulls[step]


@kernel
def _age_of_highest(starts: Index, ends: Index, out: Array, x: Array, n: int) -> None:
    _extreme(starts, ends, out, x, 1.0, n)
    newest = 0  # the newest row that ties with the window's highest
    for at in range(len(out)):
        best = out[at]
        if not math.isnan(best):
            floor = best - TOLERANCE * abs(best)
            if x[at] >= floor or not (at - n < newest and x[newest] == best):
                newest = at
                while x[newest] < floor:
                    newest -= 1
            out[at] = at - newest


@kernel
def _percent_below(starts: Index, ends: Index, out: Array, x: Array, n: int) -> None:
    _extreme(starts, ends, out, x, 1.0, n)  # which is null wherever the window is not full
    for at in range(len(out)):
        if not math.isnan(out[at]):
            floor, earlier, below = x[at] - TOLERANCE * abs(x[at]), x[at - n + 1 : at], 0
            for age in range(n - 1):
                below += earlier[age] < floor
            out[at] = 100 * below / (n - 1)
