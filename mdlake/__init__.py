"""A market-data workstation in a folder."""

from importlib import import_module
from typing import TYPE_CHECKING

from mdlake.model.enums import AssetClass
from mdlake.model.errors import DoubtWarning, ExpressionError, InputError, MdlakeError, StoreError, UsageError
from mdlake.model.market_data import MarketData

if TYPE_CHECKING:
    from mdlake.lake import Lake

__all__ = [
    "AssetClass",
    "DoubtWarning",
    "ExpressionError",
    "InputError",
    "Lake",
    "MarketData",
    "MdlakeError",
    "StoreError",
    "UsageError",
]


def __getattr__(name: str) -> object:
    # Polars loads with `Lake`, and `mdlake --help` should not wait for it.
    if name == "Lake":
        return import_module("mdlake.lake").Lake
    raise AttributeError(f"module 'mdlake' has no attribute {name!r}")
