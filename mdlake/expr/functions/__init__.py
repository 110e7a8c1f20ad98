"""Every function of the language, each defined once. Importing a family registers it."""

# ruff: noqa: F401

from mdlake.expr.functions import (
    averages,
    conditions,
    momentum,
    numbers,
    other_series,
    ranks,
    trend,
    volatility,
    volume,
)
from mdlake.expr.functions.registry import FUNCTIONS, Function

__all__ = ["FUNCTIONS", "Function"]
