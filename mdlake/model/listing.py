"""What a symbol stands for, apart from any lake or provider."""

from dataclasses import dataclass

from mdlake.model.markets import Market
from mdlake.model.terms import AssetClass


@dataclass(frozen=True)
class Listing:
    symbol: str
    ticker: str  # the symbol without its market or kind: THYAO, BRK.B, IBEX, BTC-USDT
    asset_class: AssetClass
    market: Market
    currency: str | None
