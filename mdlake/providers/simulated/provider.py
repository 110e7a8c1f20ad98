"""The simulated market as a provider. The market itself needs NumPy, so it is imported on first use."""

from datetime import datetime, timedelta
from random import Random
from types import MappingProxyType

from mdlake.config import ProviderSettings
from mdlake.model.enums import AssetClass
from mdlake.model.fundamentals import Facts
from mdlake.model.symbols import Listing
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import Cause, HistoryCost, Page, Provider, ProviderError, Request

_UNLISTED = "ZZZ"
_OUTAGES = 0.04
_EVER = timedelta(days=36_500)


class Simulated(Provider):
    name = "simulated"
    asset_classes = frozenset(AssetClass)
    depth = MappingProxyType(
        {
            **{timeframe: timedelta(days=730) for timeframe in Timeframe if timeframe.intraday},
            Timeframe.M1: timedelta(days=90),
            Timeframe.D1: None,
        }
    )
    requests_per_second = 100_000
    concurrency = 2
    history_cost = HistoryCost.FREE
    has_facts = True
    newest_ticker_only = True

    def __init__(self, settings: ProviderSettings) -> None:
        super().__init__(settings)
        self._failed: set[Request] = set()

    @classmethod
    def spell(cls, listing: Listing) -> str | None:
        return listing.symbol

    def fetch(self, request: Request) -> Page:
        from mdlake.providers.simulated import market

        symbol, seed = request.provider_symbol, self.settings.seed
        self.check_serves(request.timeframe)
        if symbol.startswith(_UNLISTED):
            message = (
                f"The simulated market lists no {symbol}. Use a symbol that does not start with {_UNLISTED}."
            )
            raise ProviderError(Cause.UNKNOWN_SYMBOL, message)
        luck = Random(f"{seed} {symbol} {request.now.timestamp()}").random()
        if luck < _OUTAGES and request not in self._failed:
            self._failed.add(request)
            raise ProviderError(Cause.UNAVAILABLE, "A simulated outage. Try again.", retry_after=0.002)
        start = request.start or request.now - (self.depth[request.timeframe] or _EVER)
        return market.page(seed, request, start)

    def facts(self, listing: Listing, symbol: str, now: datetime) -> Facts | None:
        from mdlake.providers.simulated import market

        if symbol.startswith(_UNLISTED):
            return None
        return market.fundamentals(self.settings.seed, symbol, listing, now)
