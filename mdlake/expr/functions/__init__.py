"""The functions of the language, in one file for each family. Importing a file registers its functions."""

# ruff: noqa: F401

from mdlake.expr.functions import (
    anchors,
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
from mdlake.expr.functions.registry import FUNCTIONS, INDICATORS, Function, all_indicators, find_function

__all__ = ["FUNCTIONS", "INDICATORS", "Function", "all_indicators", "find_function"]
