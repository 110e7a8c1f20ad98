"""Single numbers as text."""

import math


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:+.2%}"


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.0%}"


def fixed(value: float | None, decimals: int = 2) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def figure(value: object, digits: int = 6) -> str:
    """A value of the language, to so many significant digits."""
    if value is None:
        return "undefined"
    if not isinstance(value, float):
        return str(value)
    decimals = max(digits - 1 - math.floor(math.log10(abs(value) or 1)), 0)
    if decimals > 14 or abs(value) >= 1e15:
        return f"{value:.{digits}g}"
    return f"{value:,.{decimals}f}".rstrip("0").rstrip(".") if decimals else f"{value:,.0f}"
