"""Sync to TimescaleDB, on request or after a run. This only reads commits, so it takes no lake lock."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import polars as pl

from mdlake.config import Settings
from mdlake.model.errors import MdlakeError, UsageError
from mdlake.store.store import Store

if TYPE_CHECKING:
    from mdlake.sync.timescale.database import Database


def sync(store: Store, settings: Settings, afresh: bool = False) -> pl.DataFrame:
    with _database(settings) as database:
        from mdlake.sync.timescale.transfer import Transfer

        return Transfer(database, store).run(afresh)


def check(store: Store, settings: Settings) -> pl.DataFrame:
    with _database(settings) as database:
        from mdlake.sync.timescale.comparison import compare

        return compare(database, store)


def sync_after(store: Store, settings: Settings) -> str | None:
    """Sync if a database is configured. Return any failure as a message, as it must not fail the run."""
    if settings.timescale.url:
        try:
            sync(store, settings)
        except MdlakeError as error:
            return str(error)
    return None


def _database(settings: Settings) -> AbstractContextManager["Database"]:
    if not settings.timescale.url:
        raise UsageError("No database is set. Give lake.toml a [timescale] table with its url.")
    try:
        from mdlake.sync.timescale.database import connected
    except ImportError:
        raise UsageError(
            "Syncing to TimescaleDB needs the extra mdlake[timescale]. "
            "In mdlake's folder, run `pip install '.[timescale]'`."
        ) from None
    return connected(settings.timescale.address())
