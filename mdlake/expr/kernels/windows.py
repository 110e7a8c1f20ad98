"""Rolling statistics over the last n bars.

Many instruments lie end to end in one array. A window runs over the whole array, and is then set to null
where it reached into the previous instrument. Windows are built by merging shorter ones, not from a running
total, so a result depends only on the values inside its window.
"""

from collections.abc import Callable

import numpy as np

from mdlake.expr.graph import ROW, Array, Formula, Node, as_array, as_column, node
from mdlake.expr.kernels import arithmetic

# Statistics of every window of one length, such as their sums, starting with the first full window.
Summary = tuple[Array, ...]
# Takes the newer window, the older one next to it, and their lengths.
Merge = Callable[[Summary, Summary, int, int], Summary]


def lag(x: Node, n: int) -> Node:
    return _window(_oldest, x, n=n + 1).bounded_by(x.ceiling)


def total(x: Node, n: int, signed: bool) -> Node:
    """Sum each window. `signed` values can cancel, so they use a slower sum that gives an exact zero."""
    return _window(_total, x, signed, n=n)


def mean(x: Node, n: int, signed: bool) -> Node:
    return _window(_mean, x, signed, n=n).bounded_by(x.ceiling)


def aged_total(x: Node, n: int) -> Node:
    """Sum each value times its age in bars."""
    return _window(_aged_total, x, n=n)


def deviation(x: Node, n: int) -> Node:
    return _window(_deviation, x, n=n)


def covariance(x: Node, y: Node, n: int) -> Node:
    return _window(_covariance, x, y, n=n)


def mean_distance(x: Node, n: int) -> Node:
    """Compute the mean absolute deviation. It takes n passes, since every window has its own mean."""
    return _window(_mean_distance, x, n=n)


def highest(x: Node, n: int) -> Node:
    return _window(_extreme, x, True, n=n).bounded_by(x.ceiling)


def lowest(x: Node, n: int) -> Node:
    return _window(_extreme, x, False, n=n).bounded_by(x.ceiling)


def median(x: Node, n: int) -> Node:
    return _window(_median, x, n=n).bounded_by(x.ceiling)


def age_of_highest(x: Node, n: int) -> Node:
    """Count the bars since the window's highest value. If values tie, the newest counts."""
    return _window(_age_of_highest, x, n=n)


def _window(statistic: Formula, *arguments: Node | float, n: int) -> Node:
    """Build a node from `statistic`, which returns a value for each full window of the array."""

    def formula(row: Array, *given: Array) -> Array:
        values = np.empty(len(row))
        if len(row) >= n:
            values[n - 1 :] = statistic(*given)
        return arithmetic.set_null(values, row < n - 1)

    formula.__name__ = statistic.__name__
    return node(formula, ROW, *arguments, n, lookback=n - 1)


def _summarised(single: Summary, n: int, merge: Merge) -> Summary:
    """Build windows of n bars from those of one bar, by doubling their length or adding one."""
    if n == 1:
        return single
    newer, older = (1, n - 1) if n % 2 else (n // 2, n // 2)
    old = _summarised(single, older, merge)
    new = single if newer == 1 else old
    return merge(tuple(each[older:] for each in new), tuple(each[:-newer] for each in old), newer, older)


def _oldest(x: Array, n: int) -> Array:
    return x[: len(x) - n + 1]


def _total(x: Array, signed: bool, n: int) -> Array:
    add = arithmetic.add if signed else np.add
    return _summarised((x,), n, lambda new, old, *_: (add(new[0], old[0]),))[0]


def _mean(x: Array, signed: bool, n: int) -> Array:
    return _total(x, signed, n) / n


def _aged_total(x: Array, n: int) -> Array:
    def merge(new: Summary, old: Summary, newer: int, older: int) -> Summary:
        return new[0] + old[0] + old[1] * newer, new[1] + old[1]

    return _summarised((x * 0.0, x), n, merge)[0]


def _moments(n: int, *series: Array) -> Summary:
    """Return the summed products of deviations, then the sums, by Chan, Golub and LeVeque's method."""

    def merge(new: Summary, old: Summary, newer: int, older: int) -> Summary:
        sums = list(zip(new[1:], old[1:], strict=True))
        apart = [a - (b if newer == older else b * (newer / older)) for a, b in sums]
        products = apart[0] * apart[-1]
        products *= older / (newer * (newer + older))
        for within, length in ((new[0], newer), (old[0], older)):
            if length > 1:
                products += within
        return products, *(a + b for a, b in sums)

    return _summarised((series[0] * series[-1] * 0.0 if n == 1 else series[0], *series), n, merge)


def _deviation(x: Array, n: int) -> Array:
    squares, total = _moments(n, x)
    spread = squares / n
    return arithmetic.zero_if_noise(np.sqrt(spread, out=spread), total * (1 / n))


def _covariance(x: Array, y: Array, n: int) -> Array:
    return _moments(n, x, y)[0] / n


def _mean_distance(x: Array, n: int) -> Array:
    centre = _mean(x, False, n)
    distances = sum((np.abs(x[age : age + len(centre)] - centre) for age in range(n)), np.zeros(len(centre)))
    return arithmetic.zero_if_noise(distances / n, centre)


def _extreme(x: Array, greatest: bool, n: int) -> Array:
    if n == 1:
        return x
    half = _extreme(x, greatest, n - n // 2)  # two of them may overlap
    return (np.maximum if greatest else np.minimum)(half[n // 2 :], half[: -(n // 2)])


def _median(x: Array, n: int) -> Array:
    return arithmetic.finite(as_array(as_column(x).rolling_median(n))[n - 1 :])


def _age_of_highest(x: Array, n: int) -> Array:
    def merge(new: Summary, old: Summary, newer: int, older: int) -> Summary:
        old_wins = arithmetic.above(old[0], new[0])
        return np.maximum(new[0], old[0]), arithmetic.choose(old_wins, old[1] + newer, new[1])

    return _summarised((x, x * 0.0), n, merge)[1]
