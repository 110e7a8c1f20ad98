"""The instruments table, in which each canonical symbol has a permanent id: reading, writing and search."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import polars as pl

from mdlake.catalog import types
from mdlake.catalog.fundamentals import filers, known_on
from mdlake.model.enums import AssetClass
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.model.symbols import Listing, identify, type_by_form
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.memo import memoized
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.catalog import RETIRED, RETIREMENT
from mdlake.store.transaction import Transaction

_US = "AAPL MSFT NVDA AMZN GOOGL META TSLA AVGO AMD NFLX BRK.B JPM V MA UNH LLY JNJ XOM CVX WMT COST PG KO HD"
_ISTANBUL = "THYAO GARAN AKBNK ASELS BIMAS KCHOL TUPRS EREGL"
_MADRID = "SAN BBVA IBE ITX TEF REP"

# The instruments of a new lake, by the timeframes that they are fetched in.
STARTER: dict[tuple[Timeframe, ...], list[str]] = {
    (Timeframe.M5, Timeframe.D1): ["BTC-USDT", "ETH-USDT"],
    (Timeframe.H1, Timeframe.D1): ["SPY", "QQQ", "VIX", "US10Y", "DXY"],
    (Timeframe.D1,): [
        *_US.split(),
        *(f"{ticker}.XIST" for ticker in _ISTANBUL.split()),
        *(f"{ticker}.XMAD" for ticker in _MADRID.split()),
        "XU100.IDX",
        "IBEX.IDX",
    ],
}


@memoized(tables.INSTRUMENTS)
def ids_by_symbol(snapshot: Snapshot) -> Mapping[str, int]:
    return dict(snapshot.read(tables.INSTRUMENTS, columns=["symbol", ID]).iter_rows())


def row_of(snapshot: Snapshot, instrument_id: int) -> dict[str, Any]:
    return snapshot.read(tables.INSTRUMENTS, [instrument_id]).row(0, named=True)


def listing_of(instrument: Mapping[str, Any]) -> Listing:
    market = MARKETS[instrument["market"]]
    listing = identify(instrument["symbol"], market, AssetClass(instrument["asset_class"]))
    # An index keeps the market that it was stored under, even if its home has become known since.
    return listing if listing.market is market else replace(listing, market=market)


def timeframes_of(instrument: Mapping[str, Any]) -> list[Timeframe]:
    return [Timeframe(name) for name in instrument["timeframes"].split(",")]


def timeframes_text(timeframes: Iterable[str]) -> str:
    chosen = set(timeframes)
    return ",".join(timeframe for timeframe in Timeframe if timeframe in chosen)


def register(tx: Transaction, listings: Iterable[Listing]) -> dict[str, int]:
    """Give each unknown symbol an instrument with no provider. Return the ids of the new ones."""
    known = ids_by_symbol(tx)
    new = list({listing.symbol: listing for listing in listings if listing.symbol not in known}.values())
    if not new:
        return {}
    return append(tx, dict(enumerate(new, tx.serial(ID, len(new)))))


def append(tx: Transaction, listings: Mapping[int, Listing]) -> dict[str, int]:
    """Store instruments with no provider under these ids."""
    known = ids_by_symbol(tx)
    # A market's benchmark may have been renamed in this lake.
    symbols = {instrument_id: symbol for symbol, instrument_id in known.items()}
    renamed = {
        former: symbols[instrument_id]
        for instrument_id, former, *_ in tx.read(tables.SYMBOLS).iter_rows()
        if former not in known
    }
    rows = [
        {
            ID: instrument_id,
            "symbol": listing.symbol,
            "asset_class": listing.asset_class.value,
            "market": listing.market.code,
            "calendar": listing.market.calendar,
            "zone": listing.market.zone,
            "currency": listing.currency,
            "benchmark": renamed.get(listing.market.benchmark, listing.market.benchmark),
            "pinned": False,
            "timeframes": Timeframe.D1.value,
            "active": True,
        }
        for instrument_id, listing in listings.items()
    ]
    added = pl.DataFrame(rows, schema=tables.INSTRUMENTS.columns)
    tx.append(tables.INSTRUMENTS, added)
    in_us = {number: each.ticker for number, each in listings.items() if each.market.code == "US"}
    types.record(tx, {number: type_by_form(ticker) for number, ticker in in_us.items()}, "ticker")
    return dict(added.select("symbol", ID).iter_rows())


def update(tx: Transaction, changes: pl.DataFrame) -> None:
    """Set the columns that `changes` has beside `instrument_id`; a null leaves a value as it is."""
    before = tx.read(tables.INSTRUMENTS, changes[ID])
    typed = changes.cast({name: tables.INSTRUMENTS.columns[name] for name in changes.columns})
    after = before.update(typed.unique(ID, keep="last"), on=ID)
    if not after.equals(before):
        tx.put(tables.INSTRUMENTS, after)


def overwrite(tx: Transaction, instrument_id: int, **values: object) -> None:
    """Set columns of one instrument, to null if need be."""
    tx.put(tables.INSTRUMENTS, pl.DataFrame([row_of(tx, instrument_id) | values], tables.INSTRUMENTS.columns))


def set_symbol(tx: Transaction, instrument: Mapping[str, Any], symbol: str) -> None:
    overwrite(tx, instrument[ID], symbol=symbol)
    follow_benchmark(tx, instrument["symbol"], symbol)


def follow_benchmark(tx: Transaction, old: str, new: str) -> None:
    update(tx, tx.read(tables.INSTRUMENTS).filter(benchmark=old).select(ID, benchmark=pl.lit(new)))


def purge(tx: Transaction, ids: list[int], successor: int | None = None) -> None:
    """Delete instruments and all their data. The ledger of past runs stays.

    Once this is committed, `TickStore.follow_catalog` deletes their ticks or gives them to the `successor`.
    """
    first = tx.serial(RETIREMENT, len(ids))
    retired = pl.DataFrame({RETIREMENT: range(first, first + len(ids)), ID: ids})
    tx.append(RETIRED, retired.with_columns(successor=pl.lit(successor)))
    for table in tables.ALL:
        if table.on_purge == "delete":
            tx.delete(table, pl.DataFrame({ID: ids}))


def pass_on_rows(tx: Transaction, old: int, into: int) -> None:
    """Give `into` the rows of `old` in each table whose policy on a merge is to move them or to fill in."""
    for table in tables.ALL:
        if table.on_merge not in ("move", "fill"):
            continue
        given = tx.scan(table).filter(pl.col(ID) == old).collect()
        rows = given.with_columns(pl.lit(into, pl.Int32).alias(ID))
        if table.on_merge == "fill":
            key = [name for name in table.columns if name in (*table.key, "timeframe", "kind")]
            rows = rows.join(tx.read(table, [into]), key, "anti", nulls_equal=True, maintain_order="left")
        tx.swap(table, given.select(*{table.key[0], ID}).unique(), rows)


def described(snapshot: Snapshot, ids: list[int] | None = None) -> pl.DataFrame:
    """List the instruments with their `sector` and `next_earnings`, and with the best known `name`."""
    companies = known_on(snapshot, ids, None).select(ID, "sector", "next_earnings", company="name")
    listed = snapshot.read(tables.INSTRUMENTS, ids).join(companies, ID, "left")
    listed = listed.join(filers(snapshot).select(ID, filer="name"), ID, "left")
    return listed.with_columns(pl.coalesce("name", "company", "filer")).drop("company", "filer")


def directory(snapshot: Snapshot) -> pl.DataFrame:
    """List each instrument's symbol, name, asset class, market and currency, for `search`."""
    return described(snapshot)["symbol", "name", "asset_class", "market", "currency"]


def search(listed: pl.DataFrame, text: str) -> pl.DataFrame:
    """Find the matching rows of a `directory`, from an exact symbol down to scattered letters or a typo."""
    wanted = text.strip().lower()
    symbol, name = (pl.col(column).str.to_lowercase() for column in ("symbol", "name"))
    scattered = ".*".join(map(pl.escape_regex, re.sub(r"\s", "", wanted)))
    tests = [
        symbol == wanted,
        symbol.str.starts_with(wanted),
        (" " + name).str.contains(f" {wanted}", literal=True),
        symbol.str.contains(wanted, literal=True),
        name.str.contains(wanted, literal=True),
        symbol.str.contains(scattered),
        name.str.contains(scattered),
    ]
    rank = pl.coalesce(pl.when(test).then(at) for at, test in enumerate(tests))
    found = listed.filter(rank.is_not_null()).sort(rank, "symbol")
    if found.height:
        return found
    nearest = get_close_matches(wanted.upper(), listed["symbol"].to_list(), n=5, cutoff=0.7)
    return pl.DataFrame({"symbol": nearest}, {"symbol": pl.String}).join(
        listed, "symbol", maintain_order="left"
    )


def remove(tx: Transaction, ids: list[int], *, delete: bool) -> list[str]:
    """Deactivate instruments, or `delete` them with all their data. Return their symbols."""
    chosen = tx.read(tables.INSTRUMENTS, ids)
    if delete:
        purge(tx, chosen[ID].to_list())
    else:
        update(tx, chosen.select(ID, active=False))
    return chosen["symbol"].to_list()
