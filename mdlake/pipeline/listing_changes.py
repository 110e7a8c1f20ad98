"""Fetching the renames and delistings that a provider lists. `identity/provider_changes.py` applies them."""

from datetime import timedelta

import polars as pl

from mdlake.model import calendars
from mdlake.model.markets import MARKETS
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline.run import Run
from mdlake.pipeline.whole_market import progress
from mdlake.pipeline.whole_market.progress import Source
from mdlake.providers import contract
from mdlake.providers.bulk_tasks import BulkDownload
from mdlake.providers.contract import BulkRequest, ProviderError
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.market_days import LISTING_CHANGES

_KIND = "listing"
_OVERLAP = timedelta(days=30)  # a change may be listed some weeks late


def were_read(snapshot: Snapshot, source: Source) -> bool:
    return progress.reads(snapshot, source, _KIND).height > 0


def fetch_changes(run: Run, source: Source, stopped: tuple[str, ...] = ()) -> ProviderError | None:
    """Store a market's changes since they were last read, or return why that failed.

    `stopped` are the provider's symbols whose bars have stopped. It may look these up more closely.
    """
    provider = run.providers.open(source.provider, run.settings.provider(source.provider))
    market, now = MARKETS[source.market], run.clock()
    today, depth = calendars.local_date(market, now), provider.reach(Timeframe.D1, provider.settings)
    earlier = progress.reads(run.store.snapshot(), source, _KIND)["date"]
    first = min(earlier[-1], today) - _OVERLAP if len(earlier) else depth and today - depth
    request = BulkRequest(market, first or None, today, now, stopped)
    reply = BulkDownload(provider, provider.listing_changes, contract.LISTING_CHANGES, request).run()
    if reply.error:
        return reply.error
    listed = reply.page.rows.drop_nulls(["ticker", "date"]).sort(pl.col("new_ticker").is_null())
    with run.commit(catch_up=False) as commit:
        known = source.read(commit.tx, LISTING_CHANGES)
        rows = listed.unique(["ticker", "date"], keep="first").join(
            known, ["ticker", "date"], "left", suffix="_old"
        )
        # What was taken for a delisting may turn out to be a rename.
        is_news = pl.col("applied").is_null() | (
            pl.col("new_ticker").is_not_null() & pl.col("new_ticker_old").is_null()
        )
        commit.tx.put(LISTING_CHANGES, source.label(rows.filter(is_news).with_columns(applied=False)))
        count = pl.DataFrame({"date": [today], "rows": [listed.height]})
        progress.record_reads(commit.tx, source, _KIND, count, now)
    return None
