"""A market-data workstation in a folder. Start with `Lake`."""

from importlib import import_module
from typing import TYPE_CHECKING

from mdlake.model.enums import AssetClass
from mdlake.model.errors import DoubtWarning, ExpressionError, InputError, MdlakeError, StoreError, UsageError
from mdlake.model.market_data import MarketData

if TYPE_CHECKING:
    from mdlake.catalog.links import Links as Links
    from mdlake.catalog.list_updates import ListUpdate as ListUpdate
    from mdlake.digest import Digest as Digest
    from mdlake.expr.polars_expression import expression as expression
    from mdlake.expr.user_indicators import indicator as indicator
    from mdlake.identity.change import Change as Change
    from mdlake.identity.universes import MembershipChange as MembershipChange
    from mdlake.imports.files import Imported as Imported
    from mdlake.lake import Lake as Lake
    from mdlake.ledger.report import Report as Report
    from mdlake.live.compaction import Compacted as Compacted
    from mdlake.live.status import LiveStatus as LiveStatus
    from mdlake.pipeline.fundamentals import Learned as Learned
    from mdlake.pipeline.listener import Listener as Listener
    from mdlake.research.scans import ScanResult as ScanResult
    from mdlake.schedule.scheduler import Scheduler as Scheduler
    from mdlake.status import Status as Status
    from mdlake.store.queries import Cursor as Cursor
    from mdlake.studies.backtest.result import Backtest as Backtest
    from mdlake.studies.breadth import Breadth as Breadth
    from mdlake.studies.explain import Explanation as Explanation
    from mdlake.studies.factor import Factor as Factor
    from mdlake.studies.pairs import Correlations as Correlations
    from mdlake.studies.pairs import Pairs as Pairs
    from mdlake.studies.price_chart import PriceChart as PriceChart
    from mdlake.studies.profile import Profile as Profile
    from mdlake.studies.study import Study as Study
    from mdlake.sync.cache import Price as Price
    from mdlake.sync.cache import Sentiment as Sentiment
    from mdlake.sync.mirror import Mirrored as Mirrored

# `Lake` and the types that its methods return load on first use, so that `mdlake --help` need not wait.
_MODULE_OF = {
    "Backtest": "mdlake.studies.backtest.result",
    "Breadth": "mdlake.studies.breadth",
    "Change": "mdlake.identity.change",
    "Compacted": "mdlake.live.compaction",
    "Correlations": "mdlake.studies.pairs",
    "Cursor": "mdlake.store.queries",
    "Digest": "mdlake.digest",
    "Explanation": "mdlake.studies.explain",
    "Factor": "mdlake.studies.factor",
    "Imported": "mdlake.imports.files",
    "Lake": "mdlake.lake",
    "Learned": "mdlake.pipeline.fundamentals",
    "Links": "mdlake.catalog.links",
    "ListUpdate": "mdlake.catalog.list_updates",
    "Listener": "mdlake.pipeline.listener",
    "LiveStatus": "mdlake.live.status",
    "MembershipChange": "mdlake.identity.universes",
    "Mirrored": "mdlake.sync.mirror",
    "Pairs": "mdlake.studies.pairs",
    "Price": "mdlake.sync.cache",
    "PriceChart": "mdlake.studies.price_chart",
    "Profile": "mdlake.studies.profile",
    "Report": "mdlake.ledger.report",
    "ScanResult": "mdlake.research.scans",
    "Scheduler": "mdlake.schedule.scheduler",
    "Sentiment": "mdlake.sync.cache",
    "Status": "mdlake.status",
    "Study": "mdlake.studies.study",
    "expression": "mdlake.expr.polars_expression",
    "indicator": "mdlake.expr.user_indicators",
}

__all__ = [
    "AssetClass",
    "DoubtWarning",
    "ExpressionError",
    "InputError",
    "MarketData",
    "MdlakeError",
    "StoreError",
    "UsageError",
]
__all__ += _MODULE_OF


def __getattr__(name: str) -> object:
    if name in _MODULE_OF:
        return getattr(import_module(_MODULE_OF[name]), name)
    raise AttributeError(f"module 'mdlake' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
