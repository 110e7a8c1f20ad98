"""The functions of the language, in one file for each family. Importing a file registers its functions."""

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
