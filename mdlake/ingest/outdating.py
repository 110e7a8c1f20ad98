"""Dropping cached results when prices change, for programs that read Redis and cannot check their data."""

from contextlib import closing

from mdlake.config import Settings
from mdlake.events.connection import connect, reaching_redis
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.manifest import Manifest, TableFiles

_KEYS = ["cointegration:*", "correlation_matrix"]


def price_files(manifest: Manifest) -> list[TableFiles]:
    """What the cached results are computed from."""
    return [manifest.tables[table.folder] for table in (tables.bars(Timeframe.D1), tables.ACTIONS)]


def drop_results(settings: Settings) -> None:
    if settings.redis.url:
        with reaching_redis(), closing(connect(settings.redis)) as client:
            if keys := [key for each in _KEYS for key in client.scan_iter(each, 10_000)]:
                client.unlink(*keys)
