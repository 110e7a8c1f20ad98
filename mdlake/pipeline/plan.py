"""What to ask the providers for. Each series is fetched from a little before its last bar until now."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Any

import polars as pl

from mdlake.catalog.instruments import listing_of, timeframes_of
from mdlake.catalog.routing import fetched_as
from mdlake.config import RefreshSettings
from mdlake.model import calendars
from mdlake.model.enums import Rank
from mdlake.model.markets import MARKETS, Market
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import Request
from mdlake.providers.registry import provider_class
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

Row = Mapping[str, Any]


@dataclass(frozen=True)
class FetchTask:
    """One series to fetch. It has a request for each provider symbol in the range, and none without one."""

    instrument_id: int
    symbol: str
    provider: str
    timeframe: Timeframe
    requests: list[Request]
    rank: Rank = Rank.PROVIDER
    fills: bool = False  # it fills a gap, so it does not advance the series
    complete: bool = False  # it asks for all daily bars, from the first stored day or earlier
    audit: bool = False  # it asks for them only to check the stored ones
    in_place_of: "FetchTask | None" = None  # the task for the last few days, in case the audit fails


def plan(
    snapshot: Snapshot,
    instruments: Sequence[Row],
    timeframe: Timeframe | None,
    start: date | None,
    settings: RefreshSettings,
    now: datetime,
) -> list[FetchTask]:
    """Make the tasks for `timeframe`, or for each instrument's own timeframes.

    Where a provider lacks a timeframe, the task is for the finer one that it is derived from.
    """
    ids = [instrument[ID] for instrument in instruments]
    series = {(row[ID], row["timeframe"]): row for row in snapshot.read(tables.SERIES, ids).to_dicts()}
    mappings, tasks = mappings_by_provider(snapshot, ids), []
    for instrument in instruments:
        listing, provider = listing_of(instrument), instrument["provider"]
        wanted = [timeframe] if timeframe else reversed(timeframes_of(instrument))
        delisted = instrument["delisted"]
        end = min(now, calendars.day_start(listing.market, delisted)) if delisted else now
        # Daily bars come first, since the others are adjusted by their actions and closes.
        for each in dict.fromkeys(fetched_as(provider, each) for each in wanted):
            depth = provider_class(provider).depth.get(each)
            since = _fetch_start(
                series.get((instrument[ID], each)), listing.market, each, start, depth, settings, now
            )
            actions_from = since and min(since.date(), now.date() - timedelta(days=settings.action_days))
            requests = [
                Request(listing, symbol, each, first, last, now, actions_from)
                for symbol, first, last in split_by_symbol(
                    mappings[instrument[ID], provider], listing.market, since, end
                )
            ]
            first = series.get((instrument[ID], each), {}).get("first")
            reaches_back = not (since and first) or since <= calendars.day_start(listing.market, first)
            # The overlap of a new listing reaches its first day too, but does not count as an audit.
            complete = (
                each is Timeframe.D1 and len(requests) == 1 and reaches_back and bool(start or not since)
            )
            tasks.append(
                FetchTask(instrument[ID], listing.symbol, provider, each, requests, complete=complete)
            )
    return tasks


def _fetch_start(
    series: Row | None,
    market: Market,
    timeframe: Timeframe,
    asked: date | None,
    depth: timedelta | None,
    settings: RefreshSettings,
    now: datetime,
) -> datetime | None:
    """Return where a fetch begins, or None for all that the provider has."""
    starts = [calendars.day_start(market, asked)] if asked else []
    if series and (reached := series["fetched_to"]):
        if timeframe.intraday:
            return min([*starts, reached - timedelta(days=settings.intraday_overlap_days)])
        overlap = sessions_back(market, reached.date(), settings.overlap_days)
        return min([*starts, calendars.day_start(market, overlap)])
    if not asked and not timeframe.intraday:
        return None
    if series and series["bars"]:
        # The stored bars were imported. Replace them if they came adjusted, or else overlap their end.
        overlap_from = (
            series["first"]
            if series["adjusted_to"]
            else sessions_back(market, series["last"], settings.overlap_days)
        )
        starts.append(calendars.day_start(market, overlap_from))
    if asked:
        return min(starts)
    first = min([*starts, now - timedelta(days=settings.intraday_first_days)])
    return None if depth and first <= now - depth else first


def mappings_by_provider(
    snapshot: Snapshot, ids: list[int] | None = None
) -> dict[tuple[int, str], list[Row]]:
    """Group the provider symbols by instrument and provider."""
    mappings: dict[tuple[int, str], list[Row]] = defaultdict(list)
    for row in snapshot.read(tables.PROVIDER_SYMBOLS, ids).iter_rows(named=True):
        mappings[row[ID], row["provider"]].append(row)
    return mappings


def split_by_symbol(
    mappings: Sequence[Row], market: Market, start: datetime | None, end: datetime
) -> Iterator[tuple[str, datetime | None, datetime]]:
    """Split a range into the part that each provider symbol covers."""
    for mapping in mappings:
        first, last = start, end
        if mapping["first"]:
            opens = calendars.day_start(market, mapping["first"])
            first = max(first or opens, opens)
        if mapping["last"]:
            last = min(last, calendars.day_start(market, mapping["last"] + timedelta(days=1)))
        if first is None or first < last:
            yield mapping["provider_symbol"], first, last


def settled_history(
    snapshot: Snapshot, ids: pl.Series, settings: RefreshSettings, now: datetime
) -> pl.DataFrame:
    """Work out the first days that each refresh reads again, in the columns of `SETTLED`."""
    daily = pl.col("timeframe") == Timeframe.D1.value
    reached = (
        snapshot.read(tables.SERIES, ids)
        .drop_nulls("fetched_to")
        .group_by(ID)
        .agg(
            fetched=pl.col("fetched_to").max().dt.date(),
            bars=pl.col("fetched_to").filter(daily).max().dt.date(),
        )
    )
    rows = snapshot.read(tables.INSTRUMENTS, ids, columns=[ID, "market"]).join(reached, ID, "left")
    rows = rows.with_columns(day=pl.coalesce("bars", "fetched"))
    overlaps = [
        (code, day, sessions_back(MARKETS[code], day, settings.overlap_days))
        for code, day in rows.select("market", "day").drop_nulls().unique().iter_rows()
    ]
    schema = {"market": pl.String, "day": pl.Date, "overlap_from": pl.Date}
    return rows.join(pl.DataFrame(overlaps, schema, orient="row"), ["market", "day"], "left").select(
        ID,
        "fetched",
        "overlap_from",
        bars_before=pl.when(pl.col("bars").is_not_null()).then("overlap_from"),
        actions_before=pl.col("overlap_from").clip(None, now.date() - timedelta(days=settings.action_days)),
    )


@lru_cache(maxsize=4096)
def sessions_back(market: Market, day: date, count: int) -> date:
    """Return the first of the last `count` trading days up to `day`."""
    found = calendars.sessions(market, day - timedelta(days=2 * count + 30), day)["date"].tail(count)
    first: date = found[0] if len(found) else day
    return first
