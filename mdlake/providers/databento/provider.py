"""What to ask Databento for, within the data that it has and the cost that the user allows."""

import re
from datetime import UTC, datetime, time, timedelta
from threading import Lock
from types import MappingProxyType

import polars as pl

from mdlake.config import ProviderSettings
from mdlake.model.calendars import local_date
from mdlake.model.listing import Listing
from mdlake.model.schemas import bar_schema
from mdlake.model.terms import AssetClass
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import HistoryCost, Page, Provider, Request
from mdlake.providers.databento.client import Client, EndsEarlier, unresolved
from mdlake.providers.databento.evenings import evenings_before, fold_evenings
from mdlake.providers.databento.purse import purse_of
from mdlake.providers.databento.records import read_bars

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CONTINUOUS = re.compile(r"(?i)(\w+)(\.[cnv]\.\d+)")  # ES.v.0 is the contract with the most volume
_ONE_SYMBOL = re.compile(r"(?!ALL_SYMBOLS$)[^,]+")


class Databento(Provider):
    """It sends no splits or dividends, so its pages claim to know of none."""

    name = "databento"
    asset_classes = frozenset({AssetClass.EQUITY, AssetClass.FUTURE})
    # Its hours open on the clock hour, and would interleave with those that follow a 09:30 bell.
    depth = MappingProxyType(dict.fromkeys([Timeframe.M1, Timeframe.D1]))
    requests_per_second = 15  # each asks the cost, and metadata calls are limited to 20
    concurrency = 4
    history_cost = HistoryCost.MONEY

    def __init__(self, settings: ProviderSettings) -> None:
        super().__init__(settings)
        self._client, self._purse, self._lock = Client(settings), purse_of(settings), Lock()
        self._ranges: dict[tuple[str, str], tuple[datetime, datetime]] = {}

    @classmethod
    def spell(cls, listing: Listing) -> str | None:
        if listing.asset_class is AssetClass.FUTURE:
            return f"{listing.ticker}.V.0"
        us_share = listing.asset_class is AssetClass.EQUITY and listing.market.code == "US"
        return listing.ticker if us_share else None

    def fetch(self, request: Request) -> Page:
        self.check_serves(request.timeframe)
        if not _ONE_SYMBOL.fullmatch(request.provider_symbol):  # none, or a list, would buy far more
            raise unresolved(repr(request.provider_symbol))
        series = (self._dataset(request), f"ohlcv-{request.timeframe}")
        with self._lock:
            if series not in self._ranges:
                self._ranges[series] = self._client.available(*series)
        try:
            return Page(self._buy(request, series))
        except EndsEarlier as told:
            self._ranges[series] = (self._ranges[series][0], told.end)
            return Page(self._buy(request, series))

    def close(self) -> None:
        self._client.http.close()

    def _dataset(self, request: Request) -> str:
        if request.listing.asset_class is AssetClass.FUTURE:
            return "GLBX.MDP3"
        return self.settings.dataset or ("EQUS.MINI" if request.timeframe.intraday else "EQUS.SUMMARY")

    def _buy(self, request: Request, series: tuple[str, str]) -> pl.DataFrame:
        timeframe, symbol = request.timeframe, request.provider_symbol
        first, last = self._ranges[series]
        start = _opening(request, request.start) if request.start else first
        futures_days = request.listing.asset_class is AssetClass.FUTURE and not timeframe.intraday
        if futures_days:
            start -= timedelta(days=evenings_before(request.listing.market, start.date()))
        start = max(start, first)
        # A bar that the data ends inside is not whole yet.
        end = min(_opening(request, request.end), last - (last - _EPOCH) % timeframe.length)
        if start >= end:
            return pl.DataFrame(schema=bar_schema(timeframe))
        continuous = _CONTINUOUS.fullmatch(symbol)
        query = {
            "dataset": series[0],
            "schema": series[1],
            "symbols": continuous[1] + continuous[2].lower() if continuous else symbol,
            "stype_in": "continuous" if continuous else "raw_symbol",
            "start": f"{start:%Y-%m-%dT%H:%M:%S}Z",
            "end": f"{end:%Y-%m-%dT%H:%M:%S}Z",
        }
        what = f"{request.listing.symbol}'s {timeframe} bars from {start:%Y-%m-%d}"
        self._purse.pay(self._client.cost(query), what)
        reply = self._client.bars(query)
        try:
            bars = read_bars(reply.body, timeframe)
        except ValueError as problem:
            raise self._client.http.unreadable(f"sent {problem}") from None
        # 206 means that the symbol stood for nothing on some of the days.
        if reply.status == 206 and bars.is_empty():
            raise unresolved(symbol)
        edges = (start, end) if timeframe.intraday else (start.date(), end.date())
        inside = pl.col(timeframe.key).is_between(*edges, "left")
        if futures_days:
            bars = fold_evenings(bars.filter(inside), request.listing.market)
        return bars.filter(inside).drop("contract")


def _opening(request: Request, instant: datetime) -> datetime:
    """Databento's stamp for the first bar that opens at or after `instant`."""
    if request.timeframe.intraday:
        return instant.astimezone(UTC) + (_EPOCH - instant) % request.timeframe.length
    day = local_date(request.listing.market, instant - timedelta.resolution) + timedelta(days=1)
    return datetime.combine(day, time(), UTC)
