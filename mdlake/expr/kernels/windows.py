"""Rolling statistics over the last n bars.

A window kernel is `loop(starts, ends, out, *inputs, *parameters, n)`. One instrument's rows run from
`starts[run]` to before `ends[run]`. The kernel must set `out` on every row that has a full window, with NaN
for null. The rows before those are NaN already.

A running total would keep the rounding error of a huge value after that value had left the window. So these
kernels take every nth row as a `pivot`, which the next n windows all contain. Each of those windows is the
rows from the pivot on, combined with some `older` rows, and both parts are accumulated away from the pivot.
Rows are indexed by `uint64`, which spares a check for negative indices and a third of the time.
"""

import math

import numpy as np
import polars as pl
from numpy import uint64

from mdlake.expr.arithmetic import TOLERANCE, finite
from mdlake.expr.graph import ROW, Array, Formula, Node, node
from mdlake.expr.kernels.compiled import kernel
from mdlake.prices.segments import Index


def window(loop: Formula, *arguments: Node | float, n: int) -> Node:
    """Build a node from a window kernel."""
    return node(loop, *arguments, n, lookback=n - 1, is_kernel=True)


def lag(x: Node, n: int) -> Node:
    return node(_lag, ROW, x, n, lookback=n, dtype=x.dtype)


def change(x: Node, n: int) -> Node:
    """Subtract the value of n bars ago."""
    return window(_change, x, False, n=n + 1)


def growth(x: Node, n: int) -> Node:
    """Divide the change by the value of n bars ago, if that is positive."""
    return window(_change, x, True, n=n + 1)


def true_range(high: Node, low: Node, close: Node) -> Node:
    return window(_true_range, high, low, close, n=2)


def directional_move(ahead: Node, behind: Node, sign: float) -> Node:
    """Give the rise of the high, or with a `sign` of -1 the fall of the low, if it beats the other's move."""
    return window(_directional_move, ahead, behind, sign, n=2)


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
def blank_starts(starts: Index, ends: Index, out: Array, count: int) -> None:
    """Set the first `count` rows of each run to NaN."""
    for run in range(len(starts)):
        for at in range(starts[run], min(starts[run] + count, ends[run])):
            out[at] = math.nan


@kernel
def _finite(value: float) -> float:
    return value + 0 * value  # infinity becomes NaN


@kernel
def _difference(a: float, b: float) -> float:
    return 0.0 if abs(a - b) < TOLERANCE * abs(a) else _finite(a - b)


@kernel
def _change(starts: Index, ends: Index, out: Array, x: Array, relative: bool, n: int) -> None:
    for run in range(len(starts)):
        values, results = x[starts[run] + n - 1 : ends[run]], out[starts[run] + n - 1 :]
        bases = x[starts[run] :]
        for at in range(len(values)):
            moved, base = _difference(values[at], bases[at]), bases[at]
            results[at] = moved if not relative else _finite(moved / base) if base > 0 else math.nan


@kernel
def _true_range(
    starts: Index, ends: Index, out: Array, high: Array, low: Array, close: Array, n: int
) -> None:
    for run in range(len(starts)):
        rows = slice(starts[run] + 1, ends[run])
        highs, lows, results, closes = high[rows], low[rows], out[rows], close[starts[run] :]
        for at in range(len(highs)):
            nulls = 0 * highs[at] + 0 * lows[at] + 0 * closes[at]
            results[at] = _difference(max(highs[at], closes[at]), min(lows[at], closes[at])) + nulls


@kernel
def _directional_move(
    starts: Index, ends: Index, out: Array, ahead: Array, behind: Array, sign: float, n: int
) -> None:
    for run in range(len(starts)):
        own, others = ahead[starts[run] : ends[run]], behind[starts[run] : ends[run]]
        results = out[starts[run] :]
        for at in range(1, len(own)):
            move = sign * _difference(own[at], own[at - 1])
            other = -sign * _difference(others[at], others[at - 1])
            # Moves that differ only by the prices' rounding are equal, and then count for neither side.
            leads = move > 0 and move - other > TOLERANCE * abs(own[at])
            results[at] = move if leads else abs(0 * move * other)


@kernel
def _total(starts: Index, ends: Index, out: Array, x: Array, signed: bool, divisor: int, n: int) -> None:
    older, older_size = np.zeros(n), np.zeros(n)
    for run in range(len(starts)):
        for pivot in range(starts[run] + n - 1, ends[run], n):
            total = size = 0.0
            for age in range(1, n):
                value, place = x[uint64(pivot - age)], uint64(n - 1 - age)
                total, size = total + value, size + abs(value)
                older[place], older_size[place] = total, size
            total = size = 0.0
            for step in range(min(n, ends[run] - pivot)):
                at = uint64(pivot + step)
                total += x[at]
                out[at] = _finite((total + older[step]) / divisor)
                if signed:
                    size += abs(x[at])
                    if abs(total + older[step]) < TOLERANCE / 2 * (size + older_size[step]) < math.inf:
                        out[at] = 0.0


@kernel
def _aged_total(starts: Index, ends: Index, out: Array, x: Array, n: int) -> None:
    older, older_aged = np.zeros(n), np.zeros(n)
    for run in range(len(starts)):
        for pivot in range(starts[run] + n - 1, ends[run], n):
            total = aged = 0.0
            for age in range(1, n):
                value, place = x[uint64(pivot - age)], uint64(n - 1 - age)
                total, aged = total + value, aged + age * value
                older[place], older_aged[place] = total, aged
            total = aged = 0.0
            for step in range(min(n, ends[run] - pivot)):
                at = uint64(pivot + step)
                total, aged = total + x[at], aged + total
                out[at] = _finite(aged + older_aged[step] + step * older[step] + 0 * total)


@kernel
def _covariance(starts: Index, ends: Index, out: Array, x: Array, y: Array, n: int) -> None:
    """Sum the distances from the pivot's values, which are small enough to lose no precision."""
    older_xs, older_ys, older_products = np.zeros(n), np.zeros(n), np.zeros(n)
    for run in range(len(starts)):
        for pivot in range(starts[run] + n - 1, ends[run], n):
            x0, y0 = x[pivot], y[pivot]
            xs = ys = products = 0.0
            for age in range(1, n):
                at, place = uint64(pivot - age), uint64(n - 1 - age)
                dx, dy = x[at] - x0, y[at] - y0
                xs, ys, products = xs + dx, ys + dy, products + dx * dy
                older_xs[place], older_ys[place], older_products[place] = xs, ys, products
            xs = ys = products = 0.0
            for step in range(min(n, ends[run] - pivot)):
                at = uint64(pivot + step)
                dx, dy = x[at] - x0, y[at] - y0
                xs, ys, products = xs + dx, ys + dy, products + dx * dy
                centre = (xs + older_xs[step]) * (ys + older_ys[step]) * (1 / n)
                out[at] = _finite((products + older_products[step] - centre) * (1 / n))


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
                value, place = sign * x[uint64(pivot - age)], uint64(n - 1 - age)
                best, nulls = max(best, value), nulls + 0 * value
                older[place], older_nulls[place] = best, nulls
            best, nulls = -math.inf, 0.0
            for step in range(min(n, ends[run] - pivot)):
                at = uint64(pivot + step)
                best, nulls = max(best, sign * x[at]), nulls + 0 * x[at]
                out[at] = sign * max(best, older[step]) + nulls + older_nulls[step]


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
