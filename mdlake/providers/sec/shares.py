"""What a filing says about shares: whether they have been split, and how many there are.

A filing counts in the shares of its own day, and restates the earlier periods that it repeats. Comparing
those with what was filed before gives a split's ratio. Its date is not in the filings, but in the prices.
"""

from fractions import Fraction
from math import log10
from operator import itemgetter
from statistics import median_low
from typing import NamedTuple

from mdlake.providers.sec.facts import Values

Figures = dict[str, Values]
COUNTS = ("average_shares", "balance_shares")
_FAR_APART = 100  # filers' mistakes are factors of a thousand, and true counts differ far less
_SMALLEST_SPLIT, _CLEAR_SPLIT = 1.015, 1.24
_STEADY, _YEAR = 1.25, 373
_BY_END = itemgetter(1, 0)  # of two periods with one end, the shorter comes last
_HALF_A_CENT, _FEW_CENTS = 0.0051, 0.05


class ShareCheck(NamedTuple):
    outstanding: float | None
    estimate: float | None  # a rough count, for the next filing to be compared with
    eps_fits: bool


def is_wrong_multiple(ratio: float) -> bool:
    """Tell whether a ratio is a thousand, a million or a billion, or one over that."""
    if ratio <= 0 or 0.002 < ratio < 500:
        return False
    return abs(log10(ratio) - 3 * round(log10(ratio) / 3)) < 0.05


def split_shown(earlier: Figures, filed: Figures, last_count: float | None) -> float | None:
    """Return how many shares one has become since the `earlier` figures, or None if that cannot be told."""
    if not earlier["average_shares"].items().isdisjoint(filed.get("average_shares", {}).items()):
        return 1  # as nearly always
    income, old_income = filed.get("net_income", {}), earlier["net_income"]
    eps = [
        (earlier["eps"][period], value)
        for period, value in filed.get("eps", {}).items()
        if period in earlier["eps"] and income.get(period) == old_income.get(period)
    ]

    def fits(ratio: float) -> bool:
        slack = _HALF_A_CENT * (1 + 1 / ratio)
        return 2 * sum(abs(old / ratio - new) <= slack + abs(new) / 200 for old, new in eps) > len(eps)

    for name in COUNTS:
        old = earlier[name]
        ratios = [new / old[each] for each, new in filed.get(name, {}).items() if new > 0 < old.get(each, 0)]
        if not ratios or is_wrong_multiple(ratio := median_low(ratios)):
            continue
        if _size(ratio) < _SMALLEST_SPLIT:
            return 1
        if fits(ratio) if eps else _size(ratio) > _CLEAR_SPLIT:
            return _simplest(ratio, 0.002)
        if not eps:
            return 1
    if not eps:
        counts = [each for each in _estimates(filed).values() if each]
        return 1 if last_count and any(_size(each / last_count) < 1.4 for each in counts) else None
    old_eps, new_eps = max(eps, key=lambda pair: abs(pair[1]))
    if fits(1) or (old_eps * new_eps > 0 and _size(old_eps / new_eps) < _CLEAR_SPLIT):
        return 1
    if old_eps * new_eps <= 0 or min(abs(old_eps), abs(new_eps)) < 0.25:
        return None
    ratio = _simplest(old_eps / new_eps, 0.02)
    return ratio if fits(ratio) and _size(ratio) < _FAR_APART else None


def check_shares(filed: Figures, last_count: float | None, split: float) -> ShareCheck:
    """Compare every count that a filing states or implies with the others, and with the last filing's."""
    counts = _estimates(filed)
    cover, before = counts["cover_shares"], last_count
    if cover and before and split != 1 and _size(cover / before) < _size(cover / before / split):
        counts["cover_shares"] = cover * split  # the cover page was dated just before the split
    votes = [each for each in (*counts.values(), before and before * split) if each]
    if not votes:
        return ShareCheck(None, None, True)
    agreed = votes[0]
    if max(votes) > _FAR_APART * min(votes):
        agreed = max(votes, key=lambda vote: sum(_size(vote / other) < _FAR_APART for other in votes))
        counts |= {name: 0 for name, count in counts.items() if count and _size(count / agreed) >= _FAR_APART}
    stated = counts["cover_shares"] or counts["balance_shares"]
    if not stated and (average := counts["average_shares"]):
        stated = average if _is_steady(filed["average_shares"]) else None
    return ShareCheck(stated or None, stated or agreed, counts["implied"] != 0)


def _is_steady(averages: Values) -> bool:
    """Tell whether the latest average can stand for the count. After a listing or a merger, it lags."""
    _, last = max(averages, key=_BY_END)
    recent = [count for (_, end), count in averages.items() if last - end <= _YEAR]
    return max(recent) < _STEADY * min(recent)


def _estimates(filed: Figures) -> dict[str, float | None]:
    """Find a filing's latest count of each kind. The implied one is net income over earnings per share."""
    counts: dict[str, float | None] = {"implied": None}
    income, eps = filed.get("net_income", {}), filed.get("eps", {})
    if eps:
        period = max(eps, key=_BY_END)
        if abs(eps[period]) >= _FEW_CENTS and income.get(period):
            counts["implied"] = abs(income[period] / eps[period])
    for name in ("cover_shares", "balance_shares", "average_shares"):
        values = filed.get(name)
        counts[name] = max(values[max(values, key=_BY_END)], 0) if values else None
    return counts


def _size(ratio: float) -> float:
    return max(ratio, 1 / ratio)


def _simplest(ratio: float, tolerance: float) -> float:
    """Read 6.9998 as 7, since the filed figures are rounded."""
    size = _size(ratio)
    simple = (Fraction(size).limit_denominator(most) for most in (1, 4, 20))
    size = float(next((each for each in simple if abs(each / size - 1) < tolerance), size))
    return size if ratio > 1 else 1 / size
