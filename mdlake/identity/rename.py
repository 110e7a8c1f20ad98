"""One instrument taking a new ticker."""

from datetime import date

import polars as pl

from mdlake.catalog import instruments, mappings, tickers
from mdlake.catalog.resolver import resolve
from mdlake.catalog.routing import spell
from mdlake.catalog.spans import Span, without
from mdlake.catalog.tickers import Tickers, TickerSpan
from mdlake.identity.change import Change, report_change
from mdlake.model.errors import UsageError
from mdlake.model.symbols import Listing
from mdlake.providers.registry import newest_ticker_only, recognise
from mdlake.store import tables
from mdlake.store.transaction import Transaction


def rename(tx: Transaction, old: str, new: str, day: date) -> Change:
    """`day` is the first under the new ticker. Returns the instrument, and what else changed."""
    [holder] = resolve(tx, [old])
    row, known = instruments.row_of(tx, holder), Tickers(tx)
    current, symbol = known.newest(holder), _symbol_like(instruments.listing_of(row), new)
    if symbol == current.ticker:
        if day == current.span.first:
            return report_change(tx, holder, [])
        raise UsageError(f"{old} is called {symbol} already, {current.span}.")
    if not current.span.has(day):
        raise UsageError(
            f"{row['symbol']} cannot be renamed on {day}: it has the ticker {current.ticker} {current.span}. "
            "Give a date in that time; its first day corrects the rename that began it."
        )
    taken = Span(day, current.span.last)
    for rival in known.under(symbol):
        if rival.instrument_id != holder and rival.span.last >= day:
            raise UsageError(
                f"{row['symbol']} cannot be called {symbol} from {day}: that ticker belongs to "
                f"{known.describe(rival)}. If they are one company, run `mdlake merge {row['symbol']} "
                f"{known.symbols[rival.instrument_id]}`; if not, rename or delist the other first."
            )
    notes = []
    if known.ids.get(symbol, holder) != holder:
        numbered = tickers.release_ticker(tx, known.ids[symbol])
        notes.append(f"The earlier {symbol} is now {numbered}.")
    earlier = [each._replace(span=span) for each in known.of(holder) for span in without([each.span], taken)]
    tickers.record(tx, {holder: [*earlier, TickerSpan(taken, symbol, holder)]})
    instruments.set_symbol(tx, row, symbol)
    return report_change(tx, holder, notes + follow_ticker(tx, holder, current.ticker, symbol, day))


def follow_ticker(tx: Transaction, holder: int, old: str, new: str, day: date) -> list[str]:
    """Change the provider symbols that spell the `old` ticker. Those that the user chose stay."""
    row, notes = instruments.row_of(tx, holder), []
    running = tx.read(tables.PROVIDER_SYMBOLS, [holder]).filter(pl.col("last").is_null())
    for _, provider, symbol, first, _ in running.iter_rows():
        spelled = spell(provider, row, new)
        if symbol == spelled:
            continue
        if not spelled or symbol != spell(provider, row, old):
            notes.append(f"{provider} is still asked for {symbol}. `mdlake map` changes that.")
        elif newest_ticker_only(provider):
            mappings.assign(tx, holder, provider, spelled, first, None)
        else:
            mappings.switch(tx, holder, provider, spelled, day)
    return notes


def _symbol_like(old: Listing, text: str) -> str:
    """A bare ticker stays in the old one's market."""
    new = recognise(text, old.market, old.asset_class)
    if (new.market, new.asset_class, new.currency) != (old.market, old.asset_class, old.currency):
        raise UsageError(
            f"{old.symbol} cannot become {new.symbol}: a rename keeps the market, the asset class and the "
            f"currency. Delist {old.symbol} and add {new.symbol} instead."
        )
    return new.symbol
