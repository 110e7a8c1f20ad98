"""Databento's historical API for US shares and CME futures, which bills by the byte.

A request is limited to the range that Databento has, priced, checked against the run's cost limit, and only
then bought. The reply is CSV, which `read_bars` parses.
"""

import os
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from math import ceil
from threading import Lock
from types import MappingProxyType
from typing import Any, TypeVar

import msgspec
import polars as pl

from mdlake.config import ProviderSettings
from mdlake.model import calendars
from mdlake.model.calendars import local_date
from mdlake.model.enums import AssetClass
from mdlake.model.markets import Market
from mdlake.model.schemas import PRICES, bar_schema
from mdlake.model.symbols import Listing
from mdlake.model.timeframes import Timeframe
from mdlake.prices.resample import aggregate_bars
from mdlake.providers.contract import Cause, HistoryCost, Page, Provider, ProviderError, Request, as_bars
from mdlake.providers.http import Http, Reply

KEY_VARIABLE = "DATABENTO_API_KEY"

_REFUSALS = {
    401: f"Check the key in {KEY_VARIABLE}.",
    402: "Check the account's payment details and its own spending limit.",
    403: "Check that the account is licensed for the dataset.",
    451: "It does not serve this region.",
}
_PATIENCE = 5  # 100 s by default, like Databento's own client, because a retry is billed again
_EXCERPT = 200
_Shape = TypeVar("_Shape")

_DAY = pl.col("date")

_UNDEFINED = 2**63 - 1
_RECORD_TYPES = {Timeframe.M1: 33, Timeframe.D1: 35}
_COLUMNS = {
    **dict.fromkeys(["ts_event", "rtype", "instrument_id", *PRICES], pl.Int64()),
    "volume": pl.UInt64(),
}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CONTINUOUS = re.compile(r"(?i)(\w+)(\.[cnv]\.\d+)")  # ES.v.0 is the contract with the most volume
_ONE_SYMBOL = re.compile(r"(?!ALL_SYMBOLS$)[^,]+")


class Databento(Provider):
    """The provider. Databento sends no splits or dividends, so its pages leave the stored ones alone."""

    name = "databento"
    asset_classes = frozenset({AssetClass.EQUITY, AssetClass.FUTURE})
    # Its hourly bars start on the hour, and would interleave with those that count from a 09:30 open.
    depth = MappingProxyType(dict.fromkeys([Timeframe.M1, Timeframe.D1]))
    requests_per_second = 15  # each request first asks its cost, and metadata calls are limited to 20
    concurrency = 4
    history_cost = HistoryCost.MONEY

    def __init__(self, settings: ProviderSettings) -> None:
        super().__init__(settings)
        self._client, self._cost_limit, self._lock = Client(settings), _cost_limit_of(settings), Lock()
        self._ranges: dict[tuple[str, str], tuple[datetime, datetime]] = {}

    @classmethod
    def spell(cls, listing: Listing) -> str | None:
        if listing.asset_class is AssetClass.FUTURE:
            return f"{listing.ticker}.V.0"
        us_share = listing.asset_class is AssetClass.EQUITY and listing.market.code == "US"
        return listing.ticker if us_share else None

    def fetch(self, request: Request) -> Page:
        self.check_serves(request.timeframe)
        if not _ONE_SYMBOL.fullmatch(request.provider_symbol):  # an empty symbol or a list would buy far more
            raise unresolved(repr(request.provider_symbol))
        series = (self._dataset(request), f"ohlcv-{request.timeframe}")
        with self._lock:
            if series not in self._ranges:
                self._ranges[series] = self._client.available(*series)
        try:
            return Page(self._buy(request, series))
        except EndsEarlier as earlier:
            self._ranges[series] = (self._ranges[series][0], earlier.end)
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
        # If the data ends inside a bar, that bar is not complete yet.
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
        self._cost_limit.pay(self._client.cost(query), what)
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
    """Return Databento's timestamp for the first bar that opens at or after `instant`."""
    if request.timeframe.intraday:
        return instant.astimezone(UTC) + (_EPOCH - instant) % request.timeframe.length
    day = local_date(request.listing.market, instant - timedelta.resolution) + timedelta(days=1)
    return datetime.combine(day, time(), UTC)


class CostLimit:
    """What a run may still spend."""

    def __init__(self, limit: float) -> None:
        self._limit, self._spent, self._lock = Decimal(str(limit)), Decimal(), Lock()

    def pay(self, cost: Decimal, what: str) -> None:
        """Count a call's cost before it is sent. It is never refunded, as a failed call may be billed too."""
        with self._lock:
            total = self._spent + cost
            if total <= self._limit:
                self._spent = total
                return
            spent = f", of which {_dollars(self._spent)} is spent" if self._spent else ""
        raise ProviderError(
            Cause.REFUSED,
            f"databento would charge {_dollars(cost)} for {what}, and a run's cost limit is "
            f"{_dollars(self._limit)}{spent}. To allow it, set max_cost = {ceil(total * 100) / 100:.2f} "
            "under [providers.databento] in lake.toml, or more for further symbols.",
        )


_cost_limits: dict[int, tuple[ProviderSettings, CostLimit]] = {}


def _cost_limit_of(settings: ProviderSettings) -> CostLimit:
    """Return the cost limit of the run that these settings belong to.

    A run may open a provider several times, but reads its settings once, so the settings identify the run.
    """
    if not settings.max_cost:
        return CostLimit(0)
    # Holding the settings keeps their id from being used again.
    return _cost_limits.setdefault(id(settings), (settings, CostLimit(settings.max_cost)))[1]


def _dollars(amount: Decimal) -> str:
    in_cents = amount >= 1 or amount == round(amount, 2)
    return f"${amount:,.2f}" if in_cents else f"${Decimal(f'{amount:.3g}'):f}"


class _Range(msgspec.Struct):
    start: datetime
    end: datetime


class _Ranges(_Range):
    schema: dict[str, _Range] = {}


class _Payload(msgspec.Struct):
    available_end: datetime | None = None


class _Detail(msgspec.Struct):
    case: str = ""
    message: str = ""
    payload: _Payload | None = None


class _Failure(msgspec.Struct):
    detail: _Detail | str


class EndsEarlier(ProviderError):
    """Databento's data ends before the end of the request."""

    def __init__(self, end: datetime) -> None:
        super().__init__(
            Cause.UNAVAILABLE, f"databento's data ends at {end:%Y-%m-%d %H:%M} UTC. Try again later."
        )
        self.end = end


class Client:
    """Databento's three API calls. The key is sent in one header, and is removed from error messages."""

    def __init__(self, settings: ProviderSettings) -> None:
        self.http = Http("databento", "https://hist.databento.com", settings, largest_mb=2048)
        self._key = os.environ.get(KEY_VARIABLE, "").strip()

    def available(self, dataset: str, schema: str) -> tuple[datetime, datetime]:
        """Return the first and last instant of the data that Databento has."""
        reply = self._call("GET", "metadata.get_dataset_range", params={"dataset": dataset})
        whole = self._decode(reply, _Ranges)
        found = whole.schema.get(schema, whole)
        return _utc(found.start), _utc(found.end)

    def cost(self, query: dict[str, str]) -> Decimal:
        """Ask what a query would cost in US dollars. Asking is free."""
        cost = self._decode(self._call("POST", "metadata.get_cost", data=query), Decimal)
        if not cost.is_finite() or cost < 0:
            raise self.http.unreadable(f"quoted a cost of {cost}")
        return cost

    def bars(self, query: dict[str, str]) -> Reply:
        """Download a query's bars. This call is billed."""
        form = {"stype_out": "instrument_id", "encoding": "csv", "compression": "none", "map_symbols": "true"}
        return self._call("POST", "timeseries.get_range", data=query | form, patience=_PATIENCE)

    def _call(self, method: str, name: str, **options: Any) -> Reply:
        if not self._key:
            message = f"databento needs a key. Put it in the environment variable {KEY_VARIABLE}."
            raise ProviderError(Cause.REFUSED, message)
        reply = self.http.call(method, f"/v0/{name}", auth=(self._key, ""), **options)
        if reply.status not in (200, 206):
            raise self._failure(reply, options.get("data", {}).get("symbols"))
        return reply

    def _decode(self, reply: Reply, shape: type[_Shape]) -> _Shape:
        try:
            return msgspec.json.decode(reply.body, type=shape)
        except msgspec.DecodeError:
            raise self.http.unreadable("sent a reply that cannot be read") from None

    def _failure(self, reply: Reply, symbol: str | None) -> ProviderError:
        detail = _Detail()
        with suppress(msgspec.DecodeError):
            sent = msgspec.json.decode(reply.body, type=_Failure).detail
            detail = _Detail(message=sent) if isinstance(sent, str) else sent
        if end := _available_end(detail):
            return EndsEarlier(end)
        if symbol and (reply.status == 404 or detail.case.startswith("symbology")):
            return unresolved(symbol)
        # A refusal of a key may quote it, whole or in part.
        said = "" if reply.status == 401 else detail.message.replace(self._key, "***")[:_EXCERPT]
        answered = f"databento answered HTTP {reply.status}" + (f": {said!r}." if said else ".")
        if reply.status in _REFUSALS:
            return ProviderError(Cause.REFUSED, f"{answered} {_REFUSALS[reply.status]}")
        return ProviderError(
            Cause.BAD_REPLY, f"{answered} Check dataset under [providers.databento] in lake.toml."
        )


def unresolved(symbol: str) -> ProviderError:
    message = f"databento knows no {symbol} on these dates. Give its symbol there with `mdlake map`."
    return ProviderError(Cause.UNKNOWN_SYMBOL, message)


def _available_end(detail: _Detail) -> datetime | None:
    """Read from an error where the data ends, or where the part that needs no licence ends."""
    if not detail.case.startswith(("data_end_", "dataset_unavailable_range")):
        return None
    if detail.payload and detail.payload.available_end:
        return _utc(detail.payload.available_end)
    with suppress(ValueError):
        return _utc(datetime.fromisoformat(detail.message.partition("end time before ")[2][:19]))
    return None


def _utc(instant: datetime) -> datetime:
    return instant.astimezone(UTC) if instant.tzinfo else instant.replace(tzinfo=UTC)


def read_bars(body: bytes, timeframe: Timeframe) -> pl.DataFrame:
    """Parse a CSV reply into bars with a `contract` column, or raise `ValueError` with what is wrong.

    A daily bar covers a UTC day, and takes that date.
    """
    if not body:
        return pl.DataFrame(schema={**bar_schema(timeframe), "contract": pl.Int64})
    if not body.endswith(b"\n"):  # a number that is cut short is still a number
        raise ValueError("a reply that is cut short, or is not a table")
    try:
        records = pl.read_csv(body, columns=list(_COLUMNS), schema_overrides=_COLUMNS, infer_schema=False)
    except pl.exceptions.PolarsError:
        raise ValueError("a reply that is not a table of bars") from None
    if records["ts_event"].has_nulls() or records["rtype"].ne_missing(_RECORD_TYPES[timeframe]).any():
        raise ValueError(f"records that are not {timeframe} bars")
    if records["ts_event"].is_duplicated().any():
        raise ValueError("several bars for one time, as a dataset of several venues does")
    # Rounding gives the nearest double, which Polars' division by a constant can miss.
    prices = [pl.when(pl.col(name) != _UNDEFINED).then((pl.col(name) / 1e9).round(9)) for name in PRICES]
    values = records.with_columns(*prices, pl.col("volume").cast(pl.Float64))
    bars = as_bars(values, pl.col("ts_event") // 1_000, timeframe)
    return bars.with_columns(contract=records["instrument_id"]).sort(timeframe.key)


def fold_evenings(bars: pl.DataFrame, market: Market) -> pl.DataFrame:
    """Merge the evening on which futures reopen into the session that it begins.

    Databento's daily bars are UTC days, so the first hours of Monday's session make a bar dated Sunday. The
    same happens on the evenings of Christmas Day and New Year's Day.

    `bars` is in date order and has `contract`. An evening that traded the contract before a roll is left out,
    since its prices are on another level.
    """
    dated = bars.join(_evenings(market), "date", "left", maintain_order="left").with_columns(
        date=pl.coalesce("session", "date")
    )
    same_contract = dated.filter(pl.col("contract").eq_missing(pl.col("contract").last().over("date")))
    return same_contract.group_by("date", maintain_order=True).agg(*aggregate_bars(), pl.last("contract"))


def evenings_before(market: Market, session: date) -> int:
    """Count the days before `session` whose bars belong to it."""
    return _evenings(market).filter(session=session).height


@cache
def _evenings(market: Market) -> pl.DataFrame:
    """List each `date` that has only an evening, with its `session`."""
    weekday = _DAY.dt.weekday()
    year_end = _DAY.dt.strftime("%m-%d").is_in(["12-25", "12-26", "01-01", "01-02"])
    return (
        calendars.days(market)
        .with_columns(session=pl.when("trading").then(_DAY).backward_fill())
        .filter(~pl.col("trading"), (weekday == 7) | (year_end & (weekday < 5)))
        .select("date", "session")
    )
