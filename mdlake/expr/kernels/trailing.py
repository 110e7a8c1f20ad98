"""Lines that trail the price by rules of their own: SuperTrend, the parabolic SAR and KAMA.

These are stateful kernels, as `stateful.py` describes. Each skips a bar that lacks one of its inputs.
"""

import math

from mdlake.expr.graph import Array, Node, State, node
from mdlake.expr.kernels.compiled import kernel
from mdlake.expr.kernels.stateful import FORGOTTEN
from mdlake.prices.segments import Index

_KAMA_SETTLES_IN, _SUPERTREND_SETTLES_IN = 700, 200  # bars, with the usual settings


def supertrend(lower: Node, upper: Node, close: Node) -> Node:
    """Follow the `lower` band while the trend is up, and the `upper` one while it is down."""
    unknown = (math.nan, math.nan, *(-math.inf, math.inf) * 2)
    state = State((0, math.nan, *[-math.inf] * 4), unknown, _SUPERTREND_SETTLES_IN)
    return node(_supertrend, lower, upper, close, is_kernel=True, state=state)


def parabolic_sar(high: Node, low: Node, step: float, most: float) -> Node:
    return node(_sar, high, low, step, most, delay=1, is_kernel=True, state=State((0,) * 7))


def adaptive_average(x: Node, before: Node, weight: Node) -> Node:
    """Smooth `x` with a `weight` that changes from bar to bar. It starts from the value `before`."""
    state = State((math.nan, 0, 0), unknown=(math.nan, 1, 0), settles_in=_KAMA_SETTLES_IN)
    return node(_adaptive, x, before, weight, is_kernel=True, state=state)


@kernel
def _supertrend(
    starts: Index, ends: Index, out: Array, state: Array, lower: Array, upper: Array, close: Array
) -> None:
    """Keep the ceiling negated, so that it follows the floor's rules.

    The trend is 1 or -1, or 0 before the first bar. After a start in mid-history it is NaN, and each band is
    known only to lie in a range. Once both ranges have closed, a close beyond a band shows the trend.
    """
    for run in range(len(starts)):
        trend, before, floor, floor_at_most, ceiling, ceiling_at_most = state[run]
        for at in range(starts[run], ends[run]):
            if math.isnan(lower[at] + upper[at] + close[at]):
                continue
            floor, floor_at_most = _raised(floor, floor_at_most, lower[at], before)
            ceiling, ceiling_at_most = _raised(ceiling, ceiling_at_most, -upper[at], -before)
            before, above, below = close[at], close[at] > -ceiling, close[at] < floor
            if floor == floor_at_most and ceiling == ceiling_at_most:
                if trend == 0 or (above and (trend < 0 or not below)):
                    trend = 1.0
                elif below and (trend > 0 or not above):
                    trend = -1.0
                out[at] = floor if trend > 0 else -ceiling if trend < 0 else math.nan
        for place, value in enumerate((trend, before, floor, floor_at_most, ceiling, ceiling_at_most)):
            state[run, place] = value


@kernel
def _raised(least: float, most: float, band: float, close: float) -> tuple[float, float]:
    """Give the range of a floor's next level. It only rises, until the last `close` has broken through it."""
    if close >= most:
        return max(least, band), max(most, band)
    if close < least:
        return band, band
    return band, max(most if math.isnan(close) else close, band)


@kernel
def _sar(
    starts: Index, ends: Index, out: Array, state: Array, high: Array, low: Array, step: float, most: float
) -> None:
    """Keep `stop` and `peak` multiplied by the `side`, so that a short trade follows a long one's rules."""
    for run in range(len(starts)):
        seen, side, stop, peak, speed, last_high, last_low = state[run]
        for at in range(starts[run], ends[run]):
            if math.isnan(high[at] + low[at]):
                continue
            if seen == 1:
                side = -1.0 if last_low - low[at] > max(high[at] - last_high, 0.0) else 1.0
                stop, peak = (last_low, high[at]) if side > 0 else (-last_high, -low[at])
                speed, last_high, last_low = min(step, most), high[at], low[at]
            if seen:
                top, bottom = max(high[at], last_high), min(low[at], last_low)
                best, worst = (high[at], low[at]) if side > 0 else (-low[at], -high[at])
                if worst <= stop:
                    stop = -max(peak, top if side > 0 else -bottom)
                    side, peak, speed = -side, -worst, min(step, most)
                elif best > peak:
                    peak, speed = best, min(speed + step, most)
                out[at] = side * stop
                stop = min(stop + speed * (peak - stop), bottom if side > 0 else -top)
            seen, last_high, last_low = min(seen + 1, 2.0), high[at], low[at]
        for place, value in enumerate((seen, side, stop, peak, speed, last_high, last_low)):
            state[run, place] = value


@kernel
def _adaptive(
    starts: Index, ends: Index, out: Array, state: Array, x: Array, before: Array, weight: Array
) -> None:
    for run in range(len(starts)):
        # After a start in mid-history, `unread` is the earlier bars' weight and `peak` the largest value.
        average, unread, peak = state[run]
        for at in range(starts[run], ends[run]):
            if math.isnan(x[at] + weight[at]):
                continue
            average = before[at] if math.isnan(average) else average
            average += weight[at] * (x[at] - average)
            if unread:
                peak = max(peak, abs(x[at]))
                unread = 0.0 if unread * peak < FORGOTTEN * abs(x[at]) else unread * (1 - weight[at])
            else:
                out[at] = average
        state[run, 0], state[run, 1], state[run, 2] = average, unread, peak
