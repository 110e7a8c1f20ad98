"""Moving the starter pairs to another exchange if Binance does not serve the user's region."""

from contextlib import closing
from datetime import datetime, timedelta

import polars as pl

from mdlake.catalog import instruments, routing
from mdlake.catalog.instruments import STARTER
from mdlake.config import Settings
from mdlake.events import Notice
from mdlake.model.enums import AssetClass
from mdlake.model.schemas import ID
from mdlake.model.symbols import Listing
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline.run import Run
from mdlake.providers.contract import Cause, Request
from mdlake.providers.registry import open_provider
from mdlake.providers.tasks import fetch_all
from mdlake.store import tables

_DEFAULT = "binance"
# OKX has whole histories. Kraken keeps only 720 bars, and Coinbase's USDT pairs trade thinly.
_SUBSTITUTES = ["okx", "kraken", "coinbase"]
_BLOCKED = r"\(HTTP (451|403)\)"  # other refusals, such as a ban, are temporary
_RECENT = timedelta(days=3)


def move_blocked_pairs(run: Run) -> list[int]:
    """Move each starter pair that Binance refused in this run, and return those that moved.

    Their failures are taken out of the run, so the caller must fetch them again.
    """
    settings = run.settings
    if settings.provider(_DEFAULT).url:
        return []
    snapshot = run.store.snapshot()
    refused = snapshot.read(tables.RUN_ITEMS, [run.number]).filter(
        pl.col("symbol").is_in([symbol for symbols in STARTER.values() for symbol in symbols]),
        pl.col("reason").str.contains(_BLOCKED),
        source=_DEFAULT,
        cause=Cause.REFUSED.value,
    )
    if refused.is_empty():
        return []
    pairs = snapshot.read(tables.INSTRUMENTS, refused[ID]).filter(~pl.col("pinned"))
    waiting = {row[ID]: instruments.listing_of(row) for row in pairs.iter_rows(named=True)}
    moved = []
    for name in dict.fromkeys(filter(None, [settings.fallbacks.provider(AssetClass.CRYPTO), *_SUBSTITUTES])):
        if (
            waiting
            and name != _DEFAULT
            and (served := _pairs_served_by(name, waiting, settings, run.clock()))
        ):
            _move(run, served, name, [waiting.pop(each).symbol for each in served])
            moved += served
    return moved


def _pairs_served_by(name: str, pairs: dict[int, Listing], settings: Settings, now: datetime) -> list[int]:
    """Find the pairs for which a provider has recent bars. BTC-USD never stands in for BTC-USDT."""
    with closing(open_provider(name, settings)) as provider:
        jobs = [
            (provider, Request(listing, symbol, Timeframe.D1, now - _RECENT, now, now))
            for listing in pairs.values()
            if (symbol := provider.spell(listing))
        ]
        found = {each.request.listing for each in fetch_all(jobs) if each.page and each.page.bars.height}
    return [instrument_id for instrument_id, listing in pairs.items() if listing in found]


def _move(run: Run, ids: list[int], provider: str, symbols: list[str]) -> None:
    message = (
        f"Binance does not serve this region, so {provider} supplies {' and '.join(symbols)} from now on. "
        f"To go back, run `mdlake add {' '.join(symbols)} --provider {_DEFAULT}`."
    )
    with run.commit(catch_up=False) as commit:
        tx, items = commit.tx, commit.log.items()
        instruments.update(tx, pl.DataFrame({ID: ids, "provider": provider, "pinned": True}))
        routing.add_missing_mappings(tx, ids)
        tx.swap(tables.RUN_ITEMS, items.select("run").unique(), items.remove(pl.col(ID).is_in(ids)))
    run.store.bus.publish(Notice(message))
