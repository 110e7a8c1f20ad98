"""One bar as a Python value, for users who pass bars one at a time. The lake itself uses frames."""

from dataclasses import dataclass
from datetime import datetime

from mdlake.model.enums import AssetClass


@dataclass(frozen=True, slots=True)
class MarketData:
    """One bar. `timestamp` is its opening instant, or for a daily bar any time on its trading date."""

    ticker: str
    timestamp: datetime
    open: float | None
    high: float | None
    low: float | None
    close: float
    volume: float | None
    asset_class: AssetClass | str
    source: str
