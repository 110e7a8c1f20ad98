"""Resolving symbols to instruments, and adding an instrument where there is none.

`resolve` looks up the symbols that a user types. `RowResolver` resolves the rows of a file or frame, each on
its own date. Both follow the rule in `tickers.py`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date

import polars as pl

from mdlake.catalog import instruments, lists, mappings, types
from mdlake.catalog.routing import check_serves, missing_mappings
from mdlake.catalog.spans import DAY, Span
from mdlake.catalog.tickers import Tickers, add_issuer
from mdlake.catalog.universes import Universe
from mdlake.config import Settings
from mdlake.model.enums import AssetClass, InstrumentType
from mdlake.model.errors import UsageError, suggest
from mdlake.model.markets import Market
from mdlake.model.schemas import ID
from mdlake.model.symbols import Listing, refuse_list_name, upper_case
from mdlake.model.timeframes import Timeframe
from mdlake.providers.registry import recognise
from mdlake.providers.yahoo.symbols import spell
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction

_CHANGES = {"symbol": pl.String, "date": pl.Date, ID: pl.Int32}
_SAME_CLOSE = 0.005


def resolve(
    snapshot: Snapshot, texts: Iterable[str], start: date | None = None, end: date | None = None
) -> list[int]:
    """Find the ids of symbols, present or former, in canonical or provider spelling.

    With dates, a reused ticker means the instrument that had it then.
    """
    texts = list(texts)
    if not start and not end:
        ids = instruments.ids_by_symbol(snapshot)
        if all(text in ids for text in texts):
            return list(dict.fromkeys(ids[text] for text in texts))
    known, days = Tickers(snapshot), Span.of(start, end)
    return list(dict.fromkeys(_find(snapshot, known, text, days) for text in texts))


def _find(snapshot: Snapshot, known: Tickers, text: str, days: Span) -> int:
    typed = upper_case(text)
    if known.knows(typed):
        return known.find(typed, days)
    try:
        symbol = recognise(text).symbol
    except UsageError:
        if hint := suggest(typed, known.ids):  # a typing error is likelier than an unknown market
            raise UsageError(f"{typed} is not in this lake.{hint}") from None
        raise
    if known.knows(symbol):
        return known.find(symbol, days)
    if known.knows(symbol := listings_for(snapshot, [text], None, None)[0][text].symbol):
        return known.find(symbol, days)
    mapped = snapshot.read(tables.PROVIDER_SYMBOLS).filter(pl.col("last").is_null(), provider_symbol=typed)
    if mapped[ID].n_unique() == 1:
        return int(mapped[ID][0])
    listed = [name for name in known.ids if name.startswith(f"{symbol}.")]
    hint = f" Did you mean {' or '.join(map(repr, listed))}?" if listed else suggest(symbol, known.ids)
    raise UsageError(f"{symbol} is not in this lake.{hint} Add it with `mdlake add {symbol}`.")


def listings_for(
    snapshot: Snapshot, texts: Iterable[str], market: Market | None, asset_class: AssetClass | None
) -> tuple[dict[str, Listing], dict[str, str]]:
    """Return the listing for each text, and the reason for each text that cannot be read."""
    stored = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol", "market", "asset_class"])
    known = {row["symbol"]: row for row in stored.iter_rows(named=True)}
    former = snapshot.read(tables.SYMBOLS).join(stored, ID).with_columns(symbol="traded_as")
    known = {row["symbol"]: row for row in former.iter_rows(named=True)} | known
    found, refused = {}, {}
    for text in texts:
        # A symbol that the lake has needs no guessing, unless the user places it elsewhere.
        row = known.get(upper_case(text))
        agrees = (
            row and (not market or market.code == row["market"]) and asset_class in (None, row["asset_class"])
        )
        try:
            found[text] = (
                instruments.listing_of(row) if row and agrees else recognise(text, market, asset_class)
            )
        except UsageError as error:
            refused[text] = str(error)
    respelt = {
        text: listing
        for text, listing in found.items()
        if listing.symbol not in known and listing.symbol != upper_case(text)
    }
    return found | _under_other_symbols(stored, respelt), refused


def _under_other_symbols(stored: pl.DataFrame, listings: dict[str, Listing]) -> dict[str, Listing]:
    """Find the listings that are stored in another spelling, such as BAC.PR.A for BAC.PRA.

    Two symbols mean one listing if Yahoo's name for them is the same.
    """
    wanted = {text: (spell(each), each.asset_class) for text, each in listings.items() if spell(each)}
    # Only a symbol with a full stop in it can be written in two ways.
    dotted = stored.filter(pl.col("symbol").str.contains(".", literal=True) & bool(wanted))
    existing = {
        (spell(each), each.asset_class): each for each in map(instruments.listing_of, dotted.to_dicts())
    }
    return {text: existing[name] for text, name in wanted.items() if name in existing}


def resolve_or_register(
    tx: Transaction, texts: Iterable[str], market: Market | None, asset_class: AssetClass | None
) -> tuple[dict[str, str], list[str]]:
    """Return the ticker for each text, and the tickers for which an instrument was added."""
    found, refused = listings_for(tx, texts, market, asset_class)
    if refused:
        more = f" {len(refused) - 1} more could not be read: {', '.join(map(repr, list(refused)[1:10]))}."
        raise UsageError(
            f"{next(iter(refused.values()))}{more if len(refused) > 1 else ''} Nothing was added."
        )
    return {text: listing.symbol for text, listing in found.items()}, register(tx, found.values())


def register(tx: Transaction, listings: Iterable[Listing]) -> list[str]:
    """Add an instrument for each ticker that none in this lake has ever had."""
    existing = set(tx.read(tables.SYMBOLS)["traded_as"])
    return list(instruments.register(tx, (listing for listing in listings if listing.symbol not in existing)))


def add(
    tx: Transaction,
    settings: Settings,
    texts: Sequence[str],
    market: Market | None = None,
    asset_class: AssetClass | None = None,
    universe: str | None = None,
    timeframes: Sequence[Timeframe] = (),
    provider: str | None = None,
    new: bool | None = None,
    kind: InstrumentType | None = None,
) -> pl.DataFrame:
    """Have these symbols fetched. Return their instruments, with the extra columns `new` and `note`."""
    stored = instruments.ids_by_symbol(tx)
    before = list(stored.values())
    for text in texts:
        if market is None and asset_class is None and upper_case(text) not in stored:
            refuse_list_name(text)
    tickers, _ = resolve_or_register(tx, texts, market, asset_class)
    notes = _instruments_to_add(tx, dict.fromkeys(tickers.values()), new)
    ids = list(notes)

    changes = []
    for row in tx.read(tables.INSTRUMENTS, ids).iter_rows(named=True):
        if row["delisted"] and not provider:
            notes[row[ID]] = f"{row['symbol']} was delisted on {row['delisted']}, and is left as it is."
            continue
        name = provider or row["provider"] or settings.routes.provider(row["asset_class"])
        check_serves(name, AssetClass(row["asset_class"]), timeframes)
        fetched = instruments.timeframes_text([*instruments.timeframes_of(row), *timeframes])
        changes.append((row[ID], name, row["pinned"] or provider is not None, fetched, True))
    if changes:
        changed = pl.DataFrame(changes, [ID, "provider", "pinned", "timeframes", "active"], orient="row")
        instruments.update(tx, changed)
        mappings.add(tx, missing_mappings(tx, changed[ID].to_list()))
        unmapped = changed.join(tx.read(tables.PROVIDER_SYMBOLS, changed[ID]), [ID, "provider"], "anti")
        for row in tx.read(tables.INSTRUMENTS, unmapped[ID]).iter_rows(named=True):
            notes[row[ID]] = (
                f"{row['provider']} has no symbol for {row['symbol']}. Give one with `mdlake map`, choose "
                "another --provider, or import its bars from a file."
            )
    types.record(tx, dict.fromkeys(ids, kind), types.USER)
    lists.mark_as_users(tx, ids)
    if universe is not None:
        members = Universe(tx, universe)
        members.add_members(ids)
        members.save(tx)
    return tx.read(tables.INSTRUMENTS, ids).with_columns(
        new=~pl.col(ID).is_in(before), note=pl.col(ID).replace_strict(notes, return_dtype=pl.String)
    )


def _instruments_to_add(tx: Transaction, tickers: Iterable[str], new: bool | None) -> dict[int, str | None]:
    """Find the instrument that adding each ticker means, with a note if that may be a surprise."""
    known = Tickers(tx)
    meant: dict[int, str | None] = {}
    for ticker in tickers:
        span, _, instrument_id = known.under(ticker)[-1]
        delisted = known.life(instrument_id).last < date.max
        if span.last < date.max and (delisted if new is None else new):
            instrument_id, meant[instrument_id] = add_issuer(tx, ticker, Span(span.last + DAY))
        elif known.symbols[instrument_id] == ticker:
            meant[instrument_id] = None
        else:
            meant[instrument_id] = (
                f"{ticker} is now {known.symbols[instrument_id]}. If you mean another company, add it with "
                "--new."
            )
    return meant


class RowResolver:
    """Assigns rows to instruments. `tickers` maps each symbol, as it was written, to its ticker."""

    def __init__(self, snapshot: Snapshot, tickers: Mapping[str, str]) -> None:
        self._known, self._tickers = Tickers(snapshot), tickers
        self.dated = [text for text, ticker in tickers.items() if self._known.is_dated(ticker)]
        lines = {text: self._known.timeline(tickers[text]) for text in self.dated}
        self.latest = {
            text: lines[text][-1][1] if text in lines else self._known.ids[ticker]
            for text, ticker in tickers.items()
        }
        changes = [(text, *change) for text, line in lines.items() if len(line) > 1 for change in line]
        self._changes = pl.DataFrame(changes, _CHANGES, orient="row")

    def assign_latest(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the `instrument_id` that last had each row's `symbol`, or null if it is unknown."""
        from mdlake.prices import segments  # it loads NumPy, which a lookup does not need

        # A symbol's rows mostly stand together, and looking up each run is far cheaper than each row.
        first, length = segments.bounds(rows, "symbol")
        owners = rows["symbol"][first].replace_strict(self.latest, default=None, return_dtype=pl.Int32)
        return rows.with_columns(segments.repeated(owners.to_frame(ID), length))

    def assign_by_date(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Correct the result of `assign_latest` to the instrument that had the ticker on each `date`."""
        if self._changes.is_empty():
            return rows
        shared = rows.select("symbol", "date").with_row_index().join(self._changes, "symbol", "semi")
        found = (
            shared.drop_nulls()
            .sort("date")
            .join_asof(self._changes, on="date", by="symbol", check_sortedness=False)
        )
        return rows.with_columns(rows[ID].clone().scatter(found["index"], found[ID]))

    def keep_repeated_bars(self, snapshot: Snapshot, bars: pl.DataFrame, timeframe: Timeframe) -> None:
        """Leave a symbol's bars with its latest instrument if they repeat its bars, as an export does."""
        reassigned = self._reassigned(bars).with_columns(pl.col("latest").alias(ID))
        if reassigned.is_empty():
            return
        key = [ID, timeframe.key]
        stored = snapshot.read(tables.bars(timeframe), reassigned[ID], columns=[*key, "close"])
        same = ((pl.col("close") / pl.col("close_right") - 1).abs() < _SAME_CLOSE).fill_null(False)
        repeats = reassigned.join(stored, key, "left").group_by("symbol").agg(share=same.mean())
        self._changes = self._changes.join(repeats.filter(pl.col("share") > 0.5), "symbol", "anti")

    def describe_reassigned(self, bars: pl.DataFrame) -> Iterator[str]:
        """Yield a note for each earlier instrument that gets some of `bars`."""
        for text, instrument_id in self._reassigned(bars).select("symbol", ID).unique().iter_rows():
            ticker, symbol = self._tickers[text], self._known.symbols[instrument_id]
            yield f"Bars under {ticker} went to {symbol} for the days on which it had that ticker."

    def _reassigned(self, bars: pl.DataFrame) -> pl.DataFrame:
        shared = bars.join(self._changes, "symbol", "semi").with_columns(latest=ID)
        return self.assign_by_date(shared).filter(pl.col(ID) != pl.col("latest"))


def add_unknown_issuers(tx: Transaction, days: pl.DataFrame, dated_tickers: bool) -> list[str]:
    """Add instruments for the `ticker, date` rows that no known instrument can own. Return notes.

    Bars after a delisting are another company's. If the source uses `dated_tickers`, which are those of each
    bar's own day, so is any bar on a day when the ticker was unused.
    """
    known, notes = Tickers(tx), []
    for (ticker,), own in days.group_by("ticker", maintain_order=True):
        unused = known.unused_spans(ticker)
        if not dated_tickers:
            ended = known.life(known.under(ticker)[-1].instrument_id).last < date.max
            unused = [span for span in unused if ended and span.last == date.max]
        for unused_span in unused:
            if own["date"].is_between(*unused_span).any():
                notes.append(add_issuer(tx, ticker, unused_span)[1])
    return notes
