"""Finding the instrument that a symbol stands for, and adding one where there is none."""

from collections.abc import Iterable, Sequence
from datetime import date

import polars as pl

from mdlake.catalog import instruments, mappings, succession
from mdlake.catalog.routing import check_serves, missing_mappings
from mdlake.catalog.tickers import DAY, Span, Tickers
from mdlake.catalog.universes import Roll
from mdlake.config import Settings
from mdlake.model.enums import AssetClass
from mdlake.model.errors import UsageError, suggest
from mdlake.model.markets import Market
from mdlake.model.schemas import ID
from mdlake.model.symbols import Listing, refuse_list_name
from mdlake.model.timeframes import Timeframe
from mdlake.providers.registry import newest_ticker_only, recognise
from mdlake.providers.yahoo.symbols import spell
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction


def resolve(
    snapshot: Snapshot, texts: Iterable[str], start: date | None = None, end: date | None = None
) -> list[int]:
    """The ids of symbols, present or former, in canonical or provider spelling.

    With dates, a ticker that changed hands means its holder at that time.
    """
    texts = list(texts)
    if not start and not end:
        ids = instruments.ids_by_symbol(snapshot)
        if all(text in ids for text in texts):
            return list(dict.fromkeys(ids[text] for text in texts))
    known, days = Tickers(snapshot), Span.of(start, end)
    return list(dict.fromkeys(_find(snapshot, known, text, days) for text in texts))


def listings_for(
    snapshot: Snapshot, texts: Iterable[str], market: Market | None, asset_class: AssetClass | None
) -> tuple[dict[str, Listing], dict[str, str]]:
    """What each text stands for; and for those that stand for nothing, why."""
    stored = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol", "market", "asset_class"])
    known = {row["symbol"]: row for row in stored.iter_rows(named=True)}
    former = snapshot.read(tables.SYMBOLS).join(stored, ID).with_columns(symbol="traded_as")
    known = {row["symbol"]: row for row in former.iter_rows(named=True)} | known
    found, refused = {}, {}
    for text in texts:
        # A symbol that the lake has needs no guessing, unless the user places it elsewhere.
        row = known.get(text.strip().upper())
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
        if listing.symbol not in known and listing.symbol != text.strip().upper()
    }
    return found | _under_other_symbols(stored, respelt), refused


def _under_other_symbols(stored: pl.DataFrame, listings: dict[str, Listing]) -> dict[str, Listing]:
    """Find the listings that are stored in another spelling, such as BAC.PR.A for BAC.PRA.

    Two symbols mean one listing if Yahoo's name for them is the same.
    """
    wanted = {text: (spell(each), each.asset_class) for text, each in listings.items() if spell(each)}
    # Only a symbol with a full stop in it can be written in two ways.
    dotted = stored.filter(pl.col("symbol").str.contains(".", literal=True) & bool(wanted))
    held = {(spell(each), each.asset_class): each for each in map(instruments.listing_of, dotted.to_dicts())}
    return {text: held[name] for text, name in wanted.items() if name in held}


def enter(
    tx: Transaction, texts: Iterable[str], market: Market | None, asset_class: AssetClass | None
) -> tuple[dict[str, str], list[str]]:
    """The ticker behind each text, and those that were unknown and now have an instrument."""
    found, refused = listings_for(tx, texts, market, asset_class)
    if refused:
        more = f" {len(refused) - 1} more could not be read: {', '.join(map(repr, list(refused)[1:10]))}."
        raise UsageError(
            f"{next(iter(refused.values()))}{more if len(refused) > 1 else ''} Nothing was added."
        )
    return {text: listing.symbol for text, listing in found.items()}, register(tx, found.values())


def register(tx: Transaction, listings: Iterable[Listing]) -> list[str]:
    """Give an instrument to each ticker that nobody here has ever held."""
    held = set(tx.read(tables.SYMBOLS)["traded_as"])
    return list(instruments.register(tx, (listing for listing in listings if listing.symbol not in held)))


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
) -> pl.DataFrame:
    """Have these symbols fetched. Returns their instruments, with `new` for those made, and a `note`."""
    stored = instruments.ids_by_symbol(tx)
    before = list(stored.values())
    for text in texts:
        if market is None and asset_class is None and text.strip().upper() not in stored:
            refuse_list_name(text)
    tickers, _ = enter(tx, texts, market, asset_class)
    notes = _meant(tx, dict.fromkeys(tickers.values()), new)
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
    if universe is not None:
        roll = Roll(tx, universe)
        roll.add_members(ids)
        roll.save(tx)
    return tx.read(tables.INSTRUMENTS, ids).with_columns(
        new=~pl.col(ID).is_in(before), note=pl.col(ID).replace_strict(notes, return_dtype=pl.String)
    )


def _find(snapshot: Snapshot, known: Tickers, text: str, days: Span) -> int:
    symbol = typed = text.strip().upper()
    if known.knows(symbol) or known.knows(symbol := recognise(text).symbol):
        return known.find(symbol, days)
    if known.knows(symbol := listings_for(snapshot, [text], None, None)[0][text].symbol):
        return known.find(symbol, days)
    mapped = snapshot.read(tables.PROVIDER_SYMBOLS).filter(pl.col("last").is_null(), provider_symbol=typed)
    if mapped[ID].n_unique() == 1:
        return int(mapped[ID][0])
    listed = [name for name in known.ids if name.startswith(f"{symbol}.")]
    hint = f" Did you mean {' or '.join(map(repr, listed))}?" if listed else suggest(symbol, known.ids)
    raise UsageError(f"{symbol} is not in this lake.{hint} Add it with `mdlake add {symbol}`.")


def _meant(tx: Transaction, tickers: Iterable[str], new: bool | None) -> dict[int, str | None]:
    """The instrument that adding each ticker means, with a note where that is not plain."""
    known = Tickers(tx)
    meant: dict[int, str | None] = {}
    for ticker in tickers:
        span, _, holder = known.under(ticker)[-1]
        delisted = known.life(holder).last < date.max
        if span.last < date.max and (delisted if new is None else new):
            holder, meant[holder] = succession.admit(tx, ticker, Span(span.last + DAY), newest_ticker_only)
        elif known.symbols[holder] == ticker:
            meant[holder] = None
        else:
            meant[holder] = (
                f"{ticker} is now {known.symbols[holder]}. If you mean another company, add it with --new."
            )
    return meant
