"""Giving an instrument a new ticker."""

from datetime import date

import polars as pl

from mdlake.catalog import instruments, mappings, tickers
from mdlake.catalog.routing import spell
from mdlake.catalog.spans import Span, without
from mdlake.catalog.tickers import Tickers, TickerSpan
from mdlake.model.errors import UsageError
from mdlake.model.metrics import SEC
from mdlake.model.symbols import Listing
from mdlake.providers.registry import newest_ticker_only, recognise
from mdlake.store import tables
from mdlake.store.transaction import Transaction


def rename(tx: Transaction, instrument_id: int, new: str, day: date) -> list[str]:
    """Rename an instrument, and return notes for the user. `day` is its first day under the new ticker."""
    row, known = instruments.row_of(tx, instrument_id), Tickers(tx)
    current, symbol = known.newest(instrument_id), _symbol_like(instruments.listing_of(row), new)
    if symbol == current.ticker:
        if day == current.span.first:
            return []
        raise UsageError(f"{row['symbol']} is called {symbol} already, {current.span}.")
    if not current.span.has(day):
        raise UsageError(
            f"{row['symbol']} cannot be renamed on {day}: it has the ticker {current.ticker} {current.span}. "
            "Give a date in that time; its first day corrects the rename that began it."
        )
    taken = Span(day, current.span.last)
    for other in known.under(symbol):
        if other.instrument_id != instrument_id and other.span.last >= day:
            raise UsageError(
                f"{row['symbol']} cannot be called {symbol} from {day}: that ticker belongs to "
                f"{known.describe(other)}. If they are one company, run `mdlake merge {row['symbol']} "
                f"{known.symbols[other.instrument_id]}`; if not, rename or delist the other first."
            )
    notes = []
    if known.ids.get(symbol, instrument_id) != instrument_id:
        numbered = tickers.release_ticker(tx, known.ids[symbol])
        notes.append(f"The earlier {symbol} is now {numbered}.")
    earlier = [
        each._replace(span=span) for each in known.of(instrument_id) for span in without([each.span], taken)
    ]
    tickers.record(tx, {instrument_id: [*earlier, TickerSpan(taken, symbol, instrument_id)]})
    instruments.set_symbol(tx, row, symbol)
    return notes + follow_ticker(tx, instrument_id, current.ticker, symbol, day)


def follow_ticker(tx: Transaction, instrument_id: int, old: str, new: str, day: date) -> list[str]:
    """Update the provider symbols that spell the `old` ticker, and keep any that the user chose."""
    row, notes = instruments.row_of(tx, instrument_id), []
    current_mappings = tx.read(tables.PROVIDER_SYMBOLS, [instrument_id]).filter(pl.col("last").is_null())
    for _, provider, symbol, first, _ in current_mappings.iter_rows():
        spelled = spell(provider, row, new)
        if symbol == spelled or provider == SEC:  # a company keeps its CIK
            continue
        if not spelled or symbol != spell(provider, row, old):
            notes.append(f"{provider} is still asked for {symbol}. `mdlake map` changes that.")
        elif newest_ticker_only(provider):
            mappings.assign(tx, instrument_id, provider, spelled, first, None)
        else:
            mappings.switch(tx, instrument_id, provider, spelled, day)
    return notes


def _symbol_like(old: Listing, text: str) -> str:
    """Read a new ticker. One without a market stays in the old ticker's market."""
    new = recognise(text, old.market, old.asset_class)
    if (new.market, new.asset_class, new.currency) != (old.market, old.asset_class, old.currency):
        raise UsageError(
            f"{old.symbol} cannot become {new.symbol}: a rename keeps the market, the asset class and the "
            f"currency. Delist {old.symbol} and add {new.symbol} instead."
        )
    return new.symbol
