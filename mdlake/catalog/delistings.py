"""Recording that an instrument has stopped trading, which also ends its ticker."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date

import polars as pl

from mdlake.catalog import instruments, tickers
from mdlake.catalog.spans import DAY, Span, within
from mdlake.catalog.tickers import Tickers, TickerSpan
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction


def last_bar(snapshot: Snapshot, instrument_id: int) -> date | None:
    # A week's bar is dated by its end, which may come after the last trade.
    series = snapshot.read(tables.SERIES, [instrument_id]).filter(pl.col("timeframe") != Timeframe.W1.value)
    return max(series["last"].drop_nulls(), default=None)


def set_delisting(tx: Transaction, instrument_id: int, day: date | None) -> None:
    """Record an instrument's first day without trading, or with None that it is listed again."""
    known = Tickers(tx)
    symbol, ticker = known.symbols[instrument_id], known.newest(instrument_id).ticker
    tickers.record(tx, {instrument_id: _tickers_until(known, instrument_id, day)})
    instruments.overwrite(tx, instrument_id, delisted=day)
    if not day and symbol != ticker and ticker not in known.ids:
        instruments.set_symbol(tx, instruments.row_of(tx, instrument_id), ticker)


def set_delistings(tx: Transaction, days: Mapping[int, date]) -> list[int]:
    """Delist many instruments at once, except where the ticker history forbids it. Return those delisted."""
    known, histories = Tickers(tx), {}
    for instrument_id, day in days.items():
        with suppress(UsageError):
            histories[instrument_id] = _tickers_until(known, instrument_id, day)
    if ids := list(histories):
        tickers.record(tx, histories)
        instruments.update(tx, pl.DataFrame({ID: ids, "delisted": [days[each] for each in ids]}))
    return ids


def _tickers_until(known: Tickers, instrument_id: int, day: date | None) -> list[TickerSpan]:
    """Return an instrument's ticker history as it would be with a delisting on `day`, or with none."""
    symbol, current = known.symbols[instrument_id], known.newest(instrument_id)
    if day and day <= current.span.first:
        raise UsageError(f"{symbol} cannot be delisted on {day}: it has its ticker {current.span}.")
    span = Span(current.span.first, day - DAY if day else date.max)
    for other in known.under(current.ticker):
        if other.instrument_id != instrument_id and other.span.meets(span):
            raise UsageError(
                f"{symbol} cannot have the ticker {current.ticker} {span}: it is {known.describe(other)}. "
                f"If they are one company, run `mdlake merge {symbol} {known.symbols[other.instrument_id]}`."
            )
    own = [
        each._replace(span=Span(each.span.first)) if each.span.last == current.span.last else each
        for each in known.of(instrument_id)
    ]
    life = Span(last=span.last)
    return [each._replace(span=kept) for each in own for kept in within([each.span], life)]
