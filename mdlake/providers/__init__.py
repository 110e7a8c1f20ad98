"""The sources of bars. A provider's own symbols, conventions and exceptions never leave this package.

A request travels from `registry` (which provider) through `tasks` (its pages) and `request_queue` (when to
call, and when to retry) to the provider, which answers as `contract` describes. To add a built-in provider,
write its module and name it in `registry`.

The names below are all that a provider in another package needs.
"""

from mdlake.config import ProviderSettings
from mdlake.model.enums import ActionKind, AssetClass
from mdlake.model.fundamentals import Facts
from mdlake.model.schemas import ACTIONS, bar_schema
from mdlake.model.symbols import Listing
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import (
    BULK_ACTIONS,
    BULK_BARS,
    LISTING_CHANGES,
    Bulk,
    BulkPage,
    BulkRequest,
    Cause,
    HistoryCost,
    Page,
    Provider,
    ProviderError,
    Request,
)
from mdlake.providers.http import Http
from mdlake.providers.rate_limit import await_turn

__all__ = [
    "ACTIONS",
    "BULK_ACTIONS",
    "BULK_BARS",
    "LISTING_CHANGES",
    "ActionKind",
    "AssetClass",
    "Bulk",
    "BulkPage",
    "BulkRequest",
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
    "await_turn",
    "bar_schema",
]
