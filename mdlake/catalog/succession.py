"""A ticker passing from one instrument to another."""

from dataclasses import replace
from datetime import date
from itertools import count

import polars as pl

from mdlake.catalog import instruments, mappings, tickers
from mdlake.catalog.mappings import NewestOnly
from mdlake.catalog.tickers import DAY, Span, Tickers, TickerSpan
from mdlake.model.schemas import ID
from mdlake.model.symbols import Listing, numbered
from mdlake.store import tables
from mdlake.store.transaction import Transaction


def step_aside(tx: Transaction, holder: int, newest_only: NewestOnly) -> str:
    """Give a delisted instrument a numbered symbol, so that its ticker is free. Returns that symbol."""
    row = instruments.row_of(tx, holder)
    symbol = spare_symbol(instruments.listing_of(row), Tickers(tx))
    instruments.set_symbol(tx, row, symbol)
    free_mappings(tx, holder, newest_only)
    return symbol


def free_mappings(tx: Transaction, holder: int, newest_only: NewestOnly) -> None:
    """An instrument that its provider no longer has a symbol for is not fetched."""
    row = instruments.row_of(tx, holder)
    mappings.retire(tx, holder, row["delisted"] - DAY, newest_only)
    if tx.read(tables.PROVIDER_SYMBOLS, [holder]).filter(provider=row["provider"] or "").is_empty():
        instruments.overwrite(tx, holder, provider=None)


def admit(tx: Transaction, ticker: str, vacancy: Span, newest_only: NewestOnly) -> tuple[int, str]:
    """Make an instrument for days on which nobody held a ticker. Returns its id, and a sentence about it."""
    known = Tickers(tx)
    previous = known.under(ticker)[-1]
    row = instruments.row_of(tx, previous.holder)
    listing = instruments.listing_of({**row, "symbol": ticker})
    if vacancy.last < date.max:
        listing = replace(listing, symbol=spare_symbol(listing, known))
        news = f"Another company had the ticker {ticker} {vacancy}; it is {listing.symbol} here."
    else:
        earlier = step_aside(tx, previous.holder, newest_only) if row["symbol"] == ticker else row["symbol"]
        news = f"{ticker} is a new instrument {vacancy}. The ticker's earlier holder is {earlier}."
    holder = instruments.register(tx, [listing])[listing.symbol]
    tickers.record(tx, {holder: [TickerSpan(vacancy, ticker, holder)]})
    if vacancy.last < date.max:
        instruments.update(tx, pl.DataFrame({ID: holder, "delisted": vacancy.last + DAY}))
    return holder, news


def spare_symbol(listing: Listing, known: Tickers) -> str:
    return next(symbol for number in count(1) if not known.knows(symbol := numbered(listing, number)))
