"""The Yahoo provider and its limits. The code that fetches is imported on first use."""

import math
import threading
from datetime import datetime, timedelta
from types import MappingProxyType
from typing import TYPE_CHECKING

from mdlake.config import ProviderSettings
from mdlake.model.enums import AssetClass
from mdlake.model.fundamentals import Facts
from mdlake.model.symbols import Listing
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import HistoryCost, Page, Provider, Request
from mdlake.providers.yahoo import symbols
from mdlake.providers.yahoo.fundamentals import MODULES, read_summary

if TYPE_CHECKING:
    from mdlake.providers.yahoo.history import History


class Yahoo(Provider):
    name = "yahoo"
    asset_classes = frozenset(AssetClass)
    # These are a day short of Yahoo's limits, as requests cover whole days and a refresh takes time.
    depth = MappingProxyType(
        {
            Timeframe.M1: timedelta(days=29),
            **dict.fromkeys([Timeframe.M5, Timeframe.M15, Timeframe.M30], timedelta(days=59)),
            Timeframe.H1: timedelta(days=729),
            Timeframe.D1: None,
        }
    )
    requests_per_second = 8
    concurrency = 4
    history_cost = HistoryCost.FREE
    has_facts = True
    newest_ticker_only = True
    lists_spin_offs = True

    def __init__(self, settings: ProviderSettings) -> None:
        super().__init__(settings)
        self._history: History | None = None
        self._connecting = threading.Lock()

    @property
    def default_rate(self) -> float:
        # The cautious rate is for Yahoo's own hosts. A mirror that needs a slower one can answer 429.
        return math.inf if self.settings.url else self.requests_per_second

    @classmethod
    def spell(cls, listing: Listing) -> str | None:
        return symbols.spell(listing)

    def fetch(self, request: Request) -> Page:
        self.check_serves(request.timeframe)
        return self._connected().page(request)

    def facts(self, listing: Listing, symbol: str, now: datetime) -> Facts | None:
        return read_summary(*self._connected().client.summary(symbol, MODULES), listing.market, now)

    def close(self) -> None:
        if self._history is not None:
            self._history.client.close()
            self._history = None

    def _connected(self) -> "History":
        with self._connecting:
            if self._history is None:
                from mdlake.providers.yahoo.client import Client
                from mdlake.providers.yahoo.history import History

                self._history = History(Client(self.settings))
            return self._history
