"""The catalog as tables for users: instruments, tickers, mappings, universes and links."""

from collections import defaultdict
from datetime import date

import polars as pl

from mdlake.catalog import fundamentals, instruments, mappings, resolver, types, universes
from mdlake.catalog.links import Links, links_of
from mdlake.catalog.tickers import Tickers
from mdlake.model.schemas import ID
from mdlake.model.symbols import upper_case
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot


def instrument_table(snapshot: Snapshot, text: str) -> pl.DataFrame:
    state = pl.when(pl.col("delisted").is_not_null()).then(pl.lit("delisted")).when(~pl.col("active"))
    listed = snapshot.read(tables.INSTRUMENTS).select(
        ID, "symbol", "provider", state=state.then(pl.lit("removed")).otherwise(pl.lit("active"))
    )
    stored = snapshot.read(tables.SERIES).filter(pl.col("bars") > 0)
    spans = (
        stored.sort(pl.col("timeframe").cast(pl.Enum(Timeframe)))
        .group_by(ID)
        .agg(pl.col("timeframe").str.join(",").alias("timeframes"), pl.min("first"), pl.max("last"))
    )
    found = instruments.search(instruments.directory(snapshot), text)
    described = listed.join(spans, ID, "left").join(types.types_of(snapshot), ID, "left")
    return found.join(described.drop(ID), "symbol", maintain_order="left")


def coverage_table(snapshot: Snapshot) -> pl.DataFrame:
    named = snapshot.read(tables.INSTRUMENTS).filter("active").select(ID, "symbol")
    series = snapshot.read(tables.SERIES).filter(pl.col("bars") > 0).join(named, ID)
    return series.select("symbol", "timeframe", "first", "last", "bars").sort("symbol", "timeframe")


def mapping_table(snapshot: Snapshot, ids: list[int] | None) -> pl.DataFrame:
    named = snapshot.read(tables.INSTRUMENTS, ids, columns=[ID, "symbol"])
    return named.join(snapshot.read(tables.PROVIDER_SYMBOLS), ID, maintain_order="left_right").drop(ID)


def ticker_table(snapshot: Snapshot, symbols: list[str] | None) -> pl.DataFrame:
    known = Tickers(snapshot)
    ids = set(known.dated) if symbols is None else set()
    for text in symbols or []:
        found = [each.instrument_id for each in known.under(upper_case(text))]
        ids.update(found or resolver.resolve(snapshot, [text]))
    rows = [(known.symbols[one], each.ticker, *each.span.stored) for one in ids for each in known.of(one)]
    schema = {"symbol": pl.String, "traded_as": pl.String, "first": pl.Date, "last": pl.Date}
    return pl.DataFrame(rows, schema, orient="row").sort("symbol", "first")


def universe_table(snapshot: Snapshot, day: date) -> pl.DataFrame:
    change = pl.max_horizontal("first", pl.col("last") + pl.duration(days=1))
    return (
        universes.memberships(snapshot, day)
        .group_by("universe")
        .agg(members=pl.col("current").sum(), ever=pl.col(ID).n_unique(), last_change=change.max())
        .sort("universe")
    )


def member_table(snapshot: Snapshot, universe: str, day: date, history: bool) -> pl.DataFrame:
    universes.check_exists(snapshot, universe)
    rows = universes.memberships(snapshot, day).filter(pl.col("current") | history, universe=universe)
    return rows.select("symbol", "name", "first", "last", "delisted").sort("symbol", "first")


def link_table(snapshot: Snapshot, ids: list[int] | None, today: date) -> pl.DataFrame:
    mapped = snapshot.read(tables.PROVIDER_SYMBOLS, ids)
    current: dict[int, dict[str, str]] = defaultdict(dict)
    for instrument_id, provider, symbol, *_ in mapped.filter(mappings.applies_on(today)).iter_rows():
        current[instrument_id][provider] = symbol
    ended = set(mapped.filter(pl.col("last") < today)[ID]) - current.keys()
    exchanges = dict(fundamentals.known_on(snapshot, ids, None).select(ID, "exchange").iter_rows())
    rows = []
    for row in snapshot.read(tables.INSTRUMENTS, ids).iter_rows(named=True):
        links = Links()
        if row[ID] not in ended and (row["delisted"] or date.max) > today:
            listing = instruments.listing_of(row)
            links = links_of(listing, row["provider"], current[row[ID]], exchanges.get(row[ID]))
        rows.append((row["symbol"], links.yahoo, links.tradingview))
    schema = dict.fromkeys(["symbol", "yahoo", "tradingview"], pl.String)
    return pl.DataFrame(rows, schema, orient="row").sort("symbol")
