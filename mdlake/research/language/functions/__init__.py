"""Every function of the language, each defined once. Importing a family registers it."""

from mdlake.research.language.functions import (  # noqa: F401
    averages,
    bands,
    comparisons,
    conditions,
    momentum,
    numbers,
    other_series,
    trend,
    volatility,
    volume,
)
from mdlake.research.language.functions.registry import FUNCTIONS, Function

__all__ = ["FUNCTIONS", "Function"]
