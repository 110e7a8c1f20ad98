"""Adding the delisted stocks that a provider lists to a whole market's universe, so that studies see them."""

from dataclasses import replace

import polars as pl

from mdlake.catalog import instruments, lists, routing, tickers, types
from mdlake.catalog.list_updates import ListUpdate
from mdlake.catalog.spans import DAY, Span
from mdlake.catalog.tickers import Tickers, TickerSpan
from mdlake.catalog.universes import Universe
from mdlake.ledger.runs import LIST
from mdlake.model.enums import AssetClass
from mdlake.model.errors import MdlakeError, UsageError
from mdlake.model.schemas import ID
from mdlake.model.symbols import TEST_TICKER, identify
from mdlake.model.text import counted
from mdlake.pipeline import Context
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.listing_changes import fetch_changes
from mdlake.pipeline.lists import US, add_list
from mdlake.pipeline.run import Kind, start_run
from mdlake.pipeline.whole_market import progress
from mdlake.pipeline.whole_market.progress import Source
from mdlake.providers.lists.nasdaq import LISTS
from mdlake.providers.registry import open_provider
from mdlake.store.tables.market_days import LISTING_CHANGES


def add_list_with_delisted(context: Context, name: str) -> ListUpdate:
    """Add a list, and then the instruments of its types that were delisted within the provider's history."""
    source = Source(context.settings.routes.equity, US.code)
    if name not in LISTS:
        raise UsageError(f"--delisted is for {' and '.join(LISTS)}. The list sp500 brings its past members.")
    bulk = open_provider(source.provider, context.settings).bulk
    if US.code not in bulk.listing_changes or not bulk.lists_all_delistings:
        raise UsageError(
            f'{source.provider} has no dated list of delisted stocks. Set equity = "massive" under '
            "[routes] in lake.toml, or leave out --delisted."
        )
    update = add_list(context, name)
    with start_run(context, LIST, Kind.CATALOG) as run:
        if error := fetch_changes(run, source):
            raise MdlakeError(f"{name} was added, but without delisted instruments. {error}")
        with run.last_commit() as commit:
            added = counted(_add(commit, source, name), "delisted instrument")
            note = f"Added {added} from {source.provider}'s list."
            commit.log.add_message(note)
    return replace(update, notes=(*update.notes, note))


def _add(commit: Commit, source: Source, name: str) -> int:
    """Add the last holder of each ticker that the lake lacks. A refresh splits off any earlier holders."""
    tx, known, ticker = commit.tx, Tickers(commit.tx), pl.col("ticker")
    ended = source.read(tx, LISTING_CHANGES).sort("date").unique("ticker", keep="last", maintain_order=True)
    ended = ended.filter(
        pl.col("new_ticker").is_null(),
        pl.col("type").is_in(LISTS[name]),
        ~ticker.str.contains(TEST_TICKER),
        pl.Series([not known.knows(each) for each in ended["ticker"]], dtype=pl.Boolean),
    )
    if ended.is_empty():
        return 0
    listings = [identify(each, US, AssetClass.EQUITY) for each in ended["ticker"]]
    ids = instruments.register(tx, listings)
    ended = ended.with_columns(pl.Series(ID, [ids[each.symbol] for each in listings], pl.Int32))
    spans = {number: Span(last=day - DAY) for number, day in ended.select(ID, "date").iter_rows()}
    tickers.record(tx, {number: [TickerSpan(spans[number], each, number)] for each, number in ids.items()})
    instruments.update(tx, ended.select(ID, "name", delisted="date"))
    types.record(tx, dict(ended.select(ID, "type").iter_rows()), source.provider)
    routing.start_fetching(tx, commit.settings, list(spans), source.provider)
    lists.mark_from_list(tx, ended[ID])
    universe = Universe(tx, name)
    for number, span in spans.items():
        universe.add(number, span)
    universe.save(tx)
    # A refresh passes over a delisted instrument unless its first load is unfinished.
    days = ended.select(ID, first="date", last=pl.col("date") - DAY, loading=True)
    progress.record_fetched(tx, source.provider, days)
    return ended.height
