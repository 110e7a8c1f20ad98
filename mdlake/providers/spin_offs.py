"""Tell a real split from a spin-off, which providers list as a split with a ratio such as 1324:1000."""

from fractions import Fraction
from math import inf, isclose

from mdlake.model.enums import ActionKind
from mdlake.model.markets import Market

_ANY_BONUS_RATIO = frozenset(["XIST", "XTAI", "XSHG", "XSHE"])


def split_or_factor(ratio: float, market: Market) -> tuple[ActionKind, float]:
    """Return the kind and value of a listed split. An unusable ratio stays a split, for the gate to find."""
    if not 1 <= ratio < inf or market.code in _ANY_BONUS_RATIO:
        return ActionKind.SPLIT, ratio
    declared = isclose(Fraction(ratio).limit_denominator(100), ratio, rel_tol=1e-6)
    rounded_thirds = abs(ratio * 3 - round(ratio * 3)) < 0.0011 and ratio > 1.1
    return (ActionKind.SPLIT, ratio) if declared or rounded_thirds else (ActionKind.FACTOR, 1 / ratio)
