"""Where bars come from. A source's spellings, conventions and exceptions stop here.

These names are all that a provider in another package needs.
"""

from mdlake.config import ProviderSettings
from mdlake.model.enums import AssetClass
from mdlake.model.fundamentals import Facts
from mdlake.model.schemas import ACTIONS, bar_schema
from mdlake.model.symbols import Listing
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import Cause, HistoryCost, Page, Provider, ProviderError, Request
from mdlake.providers.http import Http

__all__ = [
    "ACTIONS",
    "AssetClass",
    "Cause",
    "Facts",
    "HistoryCost",
    "Http",
    "Listing",
    "Page",
    "Provider",
    "ProviderError",
    "ProviderSettings",
    "Request",
    "Timeframe",
    "bar_schema",
]
