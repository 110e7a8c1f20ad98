"""Binance's bulk archive, which has a zip file of candles and a checksum for each month and each day.

A page is one month. It comes from the monthly file, then from daily files for any days that this lacks, and
last from Binance's API for the days that are not published yet.
"""

import hashlib
import io
import re
import zipfile
import zlib
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from urllib.parse import quote

import polars as pl

from mdlake.config import ProviderSettings
from mdlake.model.enums import AssetClass
from mdlake.model.schemas import INSTANT, OHLCV, bar_schema
from mdlake.model.symbols import Listing
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import Cause, Page, Provider, ProviderError, Request, as_bars
from mdlake.providers.exchanges import Binance
from mdlake.providers.exchanges.client import from_status
from mdlake.providers.http import Http

NAME = "binance_archive"

_LARGEST_MB = 32  # a month of minutes unpacks to about 7
_MICROSECONDS_FROM = 10**14  # spot files changed from milliseconds in 2025
_COLUMNS = {"time": pl.Int64(), **dict.fromkeys(OHLCV, pl.Float64())}
_UNREADABLE = (ValueError, RuntimeError, EOFError, zlib.error, zipfile.BadZipFile, pl.exceptions.PolarsError)

_NO_CANDLES = pl.DataFrame(schema=bar_schema(Timeframe.M1))
_OPENED = datetime(2017, 7, 1, tzinfo=UTC)
_DAY = timedelta(days=1)
_PUBLISHED_WITHIN = timedelta(days=14)  # a month's file is due on the next month's first Monday


class BinanceArchive(Provider):
    name = NAME
    asset_classes = frozenset({AssetClass.CRYPTO})
    depth = Binance.depth
    requests_per_second = Binance.requests_per_second  # any page may go to the API
    concurrency = 8

    def __init__(self, settings: ProviderSettings) -> None:
        super().__init__(settings)
        self._http = Http(NAME, "https://data.binance.vision", settings, _LARGEST_MB)
        self._api = Binance(settings)

    @classmethod
    def spell(cls, listing: Listing) -> str | None:
        base, _, quote = listing.ticker.rpartition("-")
        if base and listing.symbol.endswith(".PERP"):
            # The volume of a USD perpetual counts contracts, not coins.
            return None if quote == "USD" else f"{base}/{quote}:{quote}"
        return Binance.spell(listing)

    def fetch(self, request: Request) -> Page:
        timeframe = request.timeframe
        self.check_serves(timeframe)
        start = max(request.start or _OPENED, _OPENED).astimezone(UTC)
        last = min(request.end, request.now + timedelta.resolution).astimezone(UTC)
        month = _midnight(start).replace(day=1)
        next_month = (month + 32 * _DAY).replace(day=1)
        end = min(last, next_month)
        if start >= end:
            return Page(pl.DataFrame(schema=bar_schema(timeframe)))
        recent = request.now < next_month + _PUBLISHED_WITHIN
        part = replace(request, start=start, end=end)
        candles = self._candles(part, start, (month, next_month), recent)
        page = Page(as_bars(candles, pl.col("ts"), timeframe))
        resume = end
        if recent and not candles.is_empty():
            resume = min(end, _midnight(candles["ts"][-1]) + _DAY)
        elif recent and ":" not in request.provider_symbol:
            page = self._tail(part, start)
            resume = page.next_start or end
        return replace(page, next_start=resume if resume < last else None)

    def close(self) -> None:
        self._http.close()
        self._api.close()

    def _candles(
        self, part: Request, start: datetime, month: tuple[datetime, datetime], recent: bool
    ) -> pl.DataFrame:
        """Read the requested part of a month from the monthly file and any daily files that it needs."""
        file = partial(self._file, part.provider_symbol, part.timeframe)

        days = [month[0] + number * _DAY for number in range((month[1] - month[0]).days)]
        days = [day for day in days if start < day + _DAY <= part.now and day < part.end]
        monthly = file(*month) if month[1] <= part.now else None
        files = [_NO_CANDLES]
        if monthly is not None:
            files.append(monthly)
            covered = set(monthly["ts"].dt.date().unique())
            days = [day for day in days if day.date() not in covered]
        elif not recent and all(file(day, day + _DAY) is None for day in {*days[:1], *days[-1:]}):
            days = []  # before the listing or after it, where 31 more calls would find nothing
        files += [daily for day in days if (daily := file(day, day + _DAY)) is not None]
        candles = pl.concat(files).filter(pl.col("ts").is_between(start, part.end, "left"))
        return candles.unique(maintain_order=True).sort("ts", maintain_order=True)

    def _tail(self, part: Request, start: datetime) -> Page:
        """Fetch from the API the days that the archive has not published yet."""
        try:
            return self._api.fetch(part)
        except ProviderError as error:
            if error.cause not in (Cause.REFUSED, Cause.BAD_REPLY):
                raise
            # A refusal would halt this provider, although the other pairs can still get their files.
            message = f"{NAME} has no files from {start:%Y-%m-%d} on yet, and the API failed: {error}"
            raise ProviderError(Cause.UNSUPPORTED, message) from None

    def _file(self, symbol: str, timeframe: Timeframe, start: datetime, end: datetime) -> pl.DataFrame | None:
        """Download the candles of one whole month or day, or return None if there is no such file.

        A file that lacks a checksum, fails it, or holds anything else counts as one with no candles. A
        month's days are then fetched one by one, and a day becomes a gap.
        """
        spot, _, settlement = symbol.partition(":")
        pair = quote(spot.replace("/", ""), safe="")
        period, label = (
            ("daily", f"{start:%Y-%m-%d}") if (end - start).days == 1 else ("monthly", f"{start:%Y-%m}")
        )
        name = f"{pair}-{timeframe}-{label}.zip"
        path = f"/data/{'futures/um' if settlement else 'spot'}/{period}/klines/{pair}/{timeframe}/{name}"
        if (packed := self._get(path)) is None:
            return None
        stated = re.match(rb"[0-9a-f]{64}\b", (self._get(f"{path}.CHECKSUM") or b"").lower())
        if not stated and not packed.startswith(b"PK"):
            # With neither a zip file nor a checksum, something other than the archive has answered.
            raise self._http.unreadable(f"sent no zip file for {name}")
        if not stated or hashlib.sha256(packed).hexdigest() != stated[0].decode():
            return _NO_CANDLES
        try:
            candles = _read(_unpack(packed))
        except _UNREADABLE:
            return _NO_CANDLES
        return candles if candles["ts"].is_between(start, end, "left").fill_null(False).all() else _NO_CANDLES

    def _get(self, path: str) -> bytes | None:
        reply = self._http.call("GET", path)
        if reply.status in (200, 404):
            return reply.body if reply.status == 200 else None
        refusal = from_status(NAME, reply.status, reply.headers)
        raise refusal or self._http.unreadable(f"answered HTTP {reply.status}")


def _midnight(instant: datetime) -> datetime:
    return datetime(instant.year, instant.month, instant.day, tzinfo=UTC)


def _unpack(packed: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        members = archive.infolist()
        if len(members) != 1:
            raise ValueError(f"it holds {len(members)} files")
        if members[0].file_size > _LARGEST_MB * 2**20:
            raise ValueError(f"it unpacks to more than {_LARGEST_MB} MB")
        with archive.open(members[0]) as stream:
            return stream.read(members[0].file_size)


def _read(text: bytes) -> pl.DataFrame:
    rows = text if text[:1].isdigit() else text.partition(b"\n")[2]  # only some files have a header
    cells = pl.DataFrame(schema=_COLUMNS)
    if rows.strip():
        cells = pl.read_csv(rows.strip(), has_header=False, infer_schema=False)[:, : len(_COLUMNS)]
        cells = cells.rename(dict(zip(cells.columns, _COLUMNS, strict=True))).cast(pl.Schema(_COLUMNS))
    time = pl.col("time")
    microseconds = pl.when(time > _MICROSECONDS_FROM).then(time).otherwise(time * 1_000)
    return cells.select(microseconds.cast(INSTANT).alias("ts"), *OHLCV)
