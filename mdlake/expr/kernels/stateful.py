"""Calculations that depend on all earlier bars: exponential averages, and values since a condition.

A stateful kernel is `loop(starts, ends, out, state, *inputs, *parameters)`. For each run of one instrument's
rows, from `starts[run]` to before `ends[run]`, it continues from `state[run]`, fills in `out`, and leaves the
new state behind. NaN means null, and `out` begins as all NaN. The kernel need not know whether it starts from
a first bar or from a checkpoint.
"""

import math

import polars as pl
from numpy import uint64

from mdlake.expr.arithmetic import FADED, TOLERANCE
from mdlake.expr.graph import CONDITION, ROW, Array, Node, State, node
from mdlake.expr.kernels.compiled import kernel
from mdlake.prices.segments import Index

_HUGE = 1e300  # a larger value counts as null, since an overflow would spread to later rows
FORGOTTEN = 1e-11  # the unread bars' share of an average, below which they no longer matter
_USUAL_RUN = 120  # bars since a condition was last true
# An exponential average is a count of values, the last value, and the level's gap from that value, so that a
# flat series gives exactly itself. After a start in mid-history, the last two numbers are the weight of the
# unread bars and the largest value since. The level is null until their product is negligible.
_Average = tuple[float, float, float, float, float]


def _is_first(row: pl.Expr) -> pl.Expr:
    return row == 0


# It looks back a row, so that a history read from its middle does not seem to begin there.
FIRST_BAR = node(_is_first, ROW, lookback=1, delay=-1, dtype=CONDITION)


def smooth(x: Node, n: int, alpha: float, skip: int = 0) -> Node:
    """Smooth `x` exponentially, from the mean of the `n` values after the first `skip`. Nulls are skipped."""
    state = _averages(1, skip + n, alpha)
    return node(_smooth, x, n, alpha, skip, delay=skip + n - 1, is_kernel=True, state=state)


def spread_of_averages(x: Node, fast: int, slow: int) -> Node:
    """Subtract the slow exponential average of `x` from the fast one. Both start on the same bar."""
    state = _averages(2, slow, 2 / (slow + 1))
    return node(_spread, x, fast, slow, delay=slow - 1, is_kernel=True, state=state)


def share_of_gains(moves: Node, n: int) -> Node:
    """Express Wilder's average of the positive `moves` as a percentage of that of all their sizes."""
    return node(_share_of_gains, moves, n, delay=n - 1, is_kernel=True, state=_averages(2, n, 1 / n))


def directional_index(up: Node, down: Node, n: int) -> Node:
    """Average how far Wilder's averages of the `up` and `down` moves differ, as a percentage of their sum."""
    fading = math.log(FORGOTTEN / 300) / math.log1p(-1 / n) if n > 1 else 0
    state = State((0,) * 15 + (math.nan, 0, 0, 0), (n, 0, 0, 0, 0) * 3 + (0, 1, 0, 1), round(fading) + 10)
    return node(_directional_index, up, down, n, delay=2 * n - 1, is_kernel=True, state=state)


def _averages(count: int, seed_bars: int, alpha: float) -> State:
    """Describe the state of `count` averages, of which the slowest has the weight `alpha`."""
    fading = math.log(FORGOTTEN / 10) / math.log1p(-alpha) if alpha < 1 else 0
    return State((0, 0, 0, 0, 0) * count, (seed_bars, 0, 0, 1, 0) * count, round(fading) + 20)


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
    for run in range(len(starts)):
        average = _load(state[run, :5])
        for at in range(uint64(starts[run]), uint64(ends[run])):
            if abs(x[at]) < _HUGE:
                average, out[at] = _step(average, x[at], n, alpha, skip)
        _save(state[run, :5], average)


# A step must wait for the one before it, so two averages in one loop take little longer than one.
@kernel
def _spread(starts: Index, ends: Index, out: Array, state: Array, x: Array, fast: int, slow: int) -> None:
    for run in range(len(starts)):
        quick, late = _load(state[run, :5]), _load(state[run, 5:])
        for at in range(uint64(starts[run]), uint64(ends[run])):
            if abs(x[at]) < _HUGE:
                quick, a = _step(quick, x[at], fast, 2 / (fast + 1), slow - fast)
                late, b = _step(late, x[at], slow, 2 / (slow + 1), 0)
                out[at] = 0.0 if abs(a - b) < TOLERANCE * abs(a) else a - b
        _save(state[run, :5], quick)
        _save(state[run, 5:], late)


@kernel
def _share_of_gains(starts: Index, ends: Index, out: Array, state: Array, moves: Array, n: int) -> None:
    for run in range(len(starts)):
        gains, sizes = _load(state[run, :5]), _load(state[run, 5:])
        for at in range(uint64(starts[run]), uint64(ends[run])):
            if abs(moves[at]) < _HUGE:
                gains, part = _step(gains, max(moves[at], 0.0), n, 1 / n, 0)
                sizes, whole = _step(sizes, abs(moves[at]), n, 1 / n, 0)
                if whole >= FADED:
                    out[at] = 100.0 if part > whole else part / whole * 100
        _save(state[run, :5], gains)
        _save(state[run, 5:], sizes)


@kernel
def _directional_index(
    starts: Index, ends: Index, out: Array, state: Array, up: Array, down: Array, n: int
) -> None:
    """Run the three averages together, so that they forget the unread bars at once and not in turn."""
    keep = 1 - 1 / n
    for run in range(len(starts)):
        ups, downs, index = _load(state[run, :5]), _load(state[run, 5:]), _load(state[run, 10:])
        # `error` estimates how much the unread bars could still change the index, as a fraction.
        before, unread, peak, error = state[run, 15:]
        for at in range(uint64(starts[run]), uint64(ends[run])):
            if not abs(up[at] + down[at]) < _HUGE:
                before = math.nan
                continue
            ups, plus = _step(ups, up[at], n, 1 / n, 0)
            downs, minus = _step(downs, down[at], n, 1 / n, 0)
            whole, is_seed, before = plus + minus, math.isnan(before), plus
            if error:
                unread, peak = unread * keep, max(peak, up[at] + down[at])
                if not whole >= FADED:
                    error = 1.0
                elif not is_seed:
                    error = keep * error + unread * peak / whole / n
                    error = 0.0 if error < FORGOTTEN else error
            if whole >= FADED and not is_seed:  # TA-Lib does not use the first value of an average
                lead = 0.0 if abs(plus - minus) < TOLERANCE * plus else abs(plus - minus)
                index, level = _step(index, lead / whole * 100, n, 1 / n, 0)
                out[at] = math.nan if error else level
        _save(state[run, :5], ups)
        _save(state[run, 5:], downs)
        _save(state[run, 10:], index)
        state[run, 15], state[run, 16], state[run, 17], state[run, 18] = before, unread, peak, error


@kernel
def _step(average: _Average, value: float, n: int, alpha: float, skip: int) -> tuple[_Average, float]:
    """Add a value to an exponential average. Return the new average, and its level or else NaN."""
    count, last, gap, unread, peak = average
    keep = 1 - alpha
    if count == skip + n and not unread:  # as on nearly every bar
        gap = keep * gap + keep * (last - value)
        return (count, value, gap, unread, peak), value + gap
    if count < skip + n:
        count += 1
        keep = 1 - 1 / max(count - skip, 1.0)  # which gives the plain mean
    gap = keep * gap + keep * (last - value)
    level = value + gap if count == skip + n else math.nan
    if unread:
        peak, level = max(peak, abs(value)), math.nan
        unread = 0.0 if unread * peak < FORGOTTEN * abs(value) else unread * keep
    return (count, value, gap, unread, peak), level


@kernel
def _load(numbers: Array) -> _Average:
    return numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]


@kernel
def _save(numbers: Array, average: _Average) -> None:
    numbers[0], numbers[1], numbers[2], numbers[3], numbers[4] = average
