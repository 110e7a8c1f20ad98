"""One file of the archive: fetched, checked against its checksum and read."""

import hashlib
import io
import re
import zipfile
import zlib
from datetime import datetime
from urllib.parse import quote

import polars as pl

from mdlake.config import ProviderSettings
from mdlake.model.schemas import INSTANT, OHLCV
from mdlake.model.timeframes import Timeframe
from mdlake.providers.exchanges.failures import from_status
from mdlake.providers.http import Http

NAME = "binance_archive"

_LARGEST_MB = 32  # a month of minutes unpacks to about 7
_MICROSECONDS_FROM = 10**14  # spot files changed from milliseconds in 2025
_COLUMNS = {"time": pl.Int64(), **dict.fromkeys(OHLCV, pl.Float64())}
_UNREADABLE = (ValueError, RuntimeError, EOFError, zlib.error, zipfile.BadZipFile, pl.exceptions.PolarsError)


class DamagedFile(Exception):
    """The archive has the file, but it cannot be shown to be whole."""


class Shelf:
    def __init__(self, settings: ProviderSettings) -> None:
        self.http = Http(NAME, "https://data.binance.vision", settings, _LARGEST_MB)

    def candles(
        self, symbol: str, timeframe: Timeframe, start: datetime, end: datetime
    ) -> pl.DataFrame | None:
        """`ts` and OHLCV of one whole month or day, or None if there is no such file.

        Raises `DamagedFile` if the file lacks a checksum, fails it, or holds anything but those candles.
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
            raise self.http.unreadable(f"sent no zip file for {name}")
        if not stated or hashlib.sha256(packed).hexdigest() != stated[0].decode():
            raise DamagedFile(name)
        try:
            candles = _read(_unpack(packed))
        except _UNREADABLE:
            raise DamagedFile(name) from None
        if not candles["ts"].is_between(start, end, "left").fill_null(False).all():
            raise DamagedFile(name)
        return candles

    def _get(self, path: str) -> bytes | None:
        reply = self.http.call("GET", path)
        if reply.status in (200, 404):
            return reply.body if reply.status == 200 else None
        raise from_status(NAME, reply.status, reply.headers) or self.http.unreadable(
            f"answered HTTP {reply.status}"
        )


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
