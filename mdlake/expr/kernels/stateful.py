"""Calculations that depend on all earlier bars: exponential averages, and values since a condition.

A stateful kernel is `loop(starts, ends, out, state, *inputs, *parameters)`. For each run of one instrument's
rows, from `starts[run]` to before `ends[run]`, it continues from `state[run]`, fills in `out`, and leaves the
new state behind. NaN means null, and `out` begins as all NaN. The kernel need not know whether it starts from
a first bar or from a checkpoint.
"""

import math

import polars as pl

from mdlake.expr.graph import CONDITION, ROW, Array, Node, State, node
from mdlake.expr.kernels.compiled import kernel
from mdlake.prices.segments import Index

_HUGE = 1e300  # a larger value counts as null, since an overflow would spread to later rows
FORGOTTEN = 1e-12  # the unread bars' share of an average, below which they no longer matter
_USUAL_RUN = 120  # bars since a condition was last true


def _is_first(row: pl.Expr) -> pl.Expr:
    return row == 0


# It looks back a row, so that a history read from its middle does not seem to begin there.
FIRST_BAR = node(_is_first, ROW, lookback=1, delay=-1, dtype=CONDITION)


def smooth(x: Node, n: int, alpha: float, skip: int = 0) -> Node:
    """Smooth `x` exponentially, from the mean of the `n` values after the first `skip`. Nulls are skipped."""
    fading = math.log(FORGOTTEN / 30) / math.log1p(-alpha) if alpha < 1 else 0
    state = State((0, 0, 0, 0, 0), unknown=(skip + n, 0, 0, 1, 0), settles_in=round(fading) + 20)
    return node(_smooth, x, n, alpha, skip, delay=skip + n - 1, is_kernel=True, state=state)


def running_sum(x: Node, restart: Node) -> Node:
    """Sum `x` since `restart` was last true, or give null until it is. A null `x` adds nothing."""
    return _since(x, restart, _SUM)


def running_highest(x: Node, restart: Node) -> Node:
    """Find the highest `x` since `restart` was last true. Nulls are skipped."""
    return _since(x, restart, _HIGHEST)


def running_lowest(x: Node, restart: Node) -> Node:
    return _since(x, restart, _LOWEST)


def held(x: Node, restart: Node) -> Node:
    """Keep the value that `x` had when `restart` was last true."""
    return _since(x, restart, _HELD)


_SUM, _HIGHEST, _LOWEST, _HELD = range(4)


def _since(x: Node, restart: Node, how: int) -> Node:
    state = State((math.nan,)) if restart == FIRST_BAR else State((math.nan,), (math.nan,), _USUAL_RUN)
    return node(_accumulate, x, restart, how, is_kernel=True, state=state)


@kernel
def _accumulate(
    starts: Index, ends: Index, out: Array, state: Array, x: Array, restart: Array, how: int
) -> None:
    blank = 0.0 if how == _SUM else math.inf if how == _LOWEST else -math.inf
    for run in range(len(starts)):
        result = state[run, 0]  # NaN until the first restart, and it stays so in every step below
        for at in range(starts[run], ends[run]):
            value = x[at] if abs(x[at]) < _HUGE else blank
            if restart[at] == 1:
                result = value
            elif how == _SUM:
                result += value
            elif (how == _HIGHEST and value > result) or (how == _LOWEST and value < result):
                result = value
            if abs(result) < math.inf:
                out[at] = result
        state[run, 0] = result


@kernel
def _smooth(
    starts: Index, ends: Index, out: Array, state: Array, x: Array, n: int, alpha: float, skip: int
) -> None:
    """Keep the average as a `gap` from the `last` value, so that a flat series gives exactly itself."""
    for run in range(len(starts)):
        # After a start in mid-history, `unread` is the earlier bars' weight and `peak` the largest value.
        count, last, gap, unread, peak = state[run]
        for at in range(starts[run], ends[run]):
            value, keep = x[at], 1 - alpha
            if not abs(value) < _HUGE:
                continue
            if count < skip + n:
                count += 1
                keep = 1 - 1 / max(count - skip, 1.0)  # which gives the plain mean
            last, gap = value, keep * gap + keep * (last - value)
            if unread:
                peak = max(peak, abs(value))
                unread = 0.0 if unread * peak < FORGOTTEN * abs(value) else unread * keep
            elif count == skip + n:
                out[at] = value + gap
        state[run, 0], state[run, 1], state[run, 2] = count, last, gap
        state[run, 3], state[run, 4] = unread, peak
