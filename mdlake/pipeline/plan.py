"""What a refresh asks the providers for, and in which order.

1. `plan` makes a task for each series, from a little before its last bar until now.
2. `prioritize` puts the stalest first, so that a limited quota reaches every series in turn.
3. `note_progress` and `resume_time` say how to go on if a quota cut the run short.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from functools import cache, lru_cache
from typing import Any

import polars as pl

from mdlake.catalog.instruments import listing_of, timeframes_of
from mdlake.catalog.routing import SERIES, fetched_as
from mdlake.config import RefreshSettings, Settings
from mdlake.gaps.freshness import settling
from mdlake.gaps.states import UNPUBLISHED
from mdlake.ledger.runs import DONE, REFRESH, open_pool
from mdlake.model import calendars
from mdlake.model.enums import Rank
from mdlake.model.markets import MARKETS, Market
from mdlake.model.schemas import ID
from mdlake.model.symbols import Listing
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.run import Run
from mdlake.pipeline.whole_market.progress import BARS, still_loading
from mdlake.providers.contract import Cause, Request
from mdlake.providers.quota import WINDOW
from mdlake.providers.registry import reach
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.market_days import MARKET_DAYS

Row = Mapping[str, Any]
# If this many actions are known and a reply has none, the provider has lost them by mistake.
MANY_ACTIONS = 4
EARLIER_OVERLAP = timedelta(days=14)
_AFTER_MIDNIGHT, _MORNING, _NOON = timedelta(minutes=15), timedelta(hours=9), timedelta(hours=12)
_RUNS_READ = 40  # this many recent refreshes show which series have waited longest
_LONGEST_CLOSURE = timedelta(days=40)
_NEVER = datetime.min.replace(tzinfo=UTC)
_RATE_LIMITED = pl.col("cause").eq_missing(Cause.RATE_LIMITED.value)
_UNANSWERED = [cause.value for cause in Cause if cause.transient or cause is Cause.REFUSED]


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
    extends: bool = False  # it asks for the days before the stored ones, so its actions are no corrections


def plan(
    snapshot: Snapshot,
    instruments: Sequence[Row],
    timeframe: Timeframe | None,
    start: date | None,
    settings: Settings,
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
        delisted, own = instrument["delisted"], mappings[instrument[ID], provider]
        end = min(now, calendars.day_start(listing.market, delisted)) if delisted else now
        # Daily bars come first, since the others are adjusted by their actions and closes.
        for each in dict.fromkeys(fetched_as(provider, each) for each in wanted):
            depth = reach(provider, each, settings)
            since = _fetch_start(
                series.get((instrument[ID], each)), listing.market, each, start, depth, settings.refresh, now
            )
            actions_from = since and min(
                since.date(), now.date() - timedelta(days=settings.refresh.action_days)
            )
            requests = [
                # A provider may list actions under the ticker of their day, which was another before `first`.
                Request(listing, symbol, each, first, last, now, _from_mapping(own, symbol, actions_from))
                for symbol, first, last in split_by_symbol(own, listing.market, since, end)
            ]
            if depth and not since:
                requests = _within_reach(requests, now - depth)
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


def _within_reach(requests: list[Request], oldest: datetime) -> list[Request]:
    """Limit the requests for a whole history to the provider's, so that an old rename is no failure."""
    kept = [each for each in requests if each.end > oldest] or requests[-1:]
    return [replace(each, start=None) if each.start and each.start < oldest else each for each in kept]


def _from_mapping(mappings: Sequence[Row], symbol: str, day: date | None) -> date | None:
    """Move a day forward to the first on which a provider symbol applies."""
    firsts = [each["first"] or date.min for each in mappings if each["provider_symbol"] == symbol]
    return day and max(day, *firsts)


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


def earlier_requests(
    listing: Listing, mappings: Sequence[Row], start: date | None, first: date, now: datetime
) -> list[Request]:
    """Make the requests for the daily bars from `start` until a little after the `first` stored day."""
    market = listing.market
    end = min(calendars.day_start(market, first + EARLIER_OVERLAP), now)
    parts = split_by_symbol(mappings, market, calendars.day_start(market, start) if start else None, end)
    return [Request(listing, symbol, Timeframe.D1, since, until, now) for symbol, since, until in parts]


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


def prioritize(run: Run, tasks: list[FetchTask], ask_all: bool) -> list[FetchTask]:
    """Put the stalest instruments first. Unless `ask_all`, skip up-to-date series where a quota is scarce.

    Staleness is measured from the provider's last answer. Measuring from the last bar would put halted and
    unknown symbols first in every run, and enough of them would use up the quota.
    """
    snapshot, now = run.store.snapshot(), run.clock()
    history = _past_attempts(snapshot)
    last_session = cache(lambda market: _last_session(market, run.settings, now))
    last_bars = {
        (row[0], row[1]): row[2] for row in snapshot.read(tables.SERIES).select(*SERIES, "last").iter_rows()
    }
    attempts = {(row[ID], row["timeframe"], row["source"]): row for row in history.iter_rows(named=True)}

    def last_attempt(task: FetchTask) -> Row:
        return attempts.get((task.instrument_id, task.timeframe.value, task.provider), {})

    cut_short = {task.provider for task in tasks if last_attempt(task).get("rate_limited")}
    scarce = {name for name in {task.provider for task in tasks} if quota_is_scarce(run, name)}

    loading = set(still_loading(snapshot).iter_rows())

    def is_done(task: FetchTask) -> bool:
        if ask_all or task.provider not in cut_short | scarce or not task.requests:
            return False
        if (task.instrument_id, task.provider) in loading:
            return False
        day, settled, trading = last_session(task.requests[0].listing.market)
        if last_attempt(task).get("unanswered", True) or last_attempt(task)["answered"] < settled:
            return False
        # Skip even a series that got no bar, or the runs that continue a cut-off one would never end.
        if task.provider in cut_short:
            return True
        last = last_bars.get((task.instrument_id, task.timeframe.value))
        return bool(last and last >= day) and not (trading and task.timeframe.intraday)

    due = stalest_first(snapshot, [task for task in tasks if not is_done(task)])
    return _by_instrument(due, [last_attempt(task).get("answered") or _NEVER for task in due])


def stalest_first(snapshot: Snapshot, tasks: list[FetchTask]) -> list[FetchTask]:
    """Sort by the newest bar that a provider has given, with the series that have none first."""
    reached = {
        (instrument_id, timeframe): fetched_to
        for instrument_id, timeframe, fetched_to in snapshot.read(tables.SERIES)
        .select(*SERIES, "fetched_to")
        .iter_rows()
    }
    times = [reached.get((task.instrument_id, task.timeframe.value)) or _NEVER for task in tasks]
    return _by_instrument(tasks, times)


def _by_instrument(tasks: list[FetchTask], times: list[datetime]) -> list[FetchTask]:
    """Sort by each instrument's earliest time. Its own tasks keep their order, with daily bars first."""
    earliest: dict[int, datetime] = {}
    for task, time in zip(tasks, times, strict=True):
        earliest[task.instrument_id] = min(time, earliest.get(task.instrument_id, time))
    return sorted(tasks, key=lambda task: earliest[task.instrument_id])


def _past_attempts(snapshot: Snapshot) -> pl.DataFrame:
    """Find when each series was last `answered` by each source, and how its latest request ended."""
    runs = snapshot.read(tables.RUNS).filter(pl.col("command").str.starts_with(REFRESH)).tail(_RUNS_READ)
    unanswered = pl.col("cause").is_in(_UNANSWERED).fill_null(False)
    return (
        snapshot.read(tables.RUN_ITEMS, runs["run"], columns=["run", *SERIES, "source", "cause"])
        .join(runs.select("run", "started"), "run", maintain_order="left")
        .with_columns(
            answered=pl.when(~unanswered).then("started"), unanswered=unanswered, rate_limited=_RATE_LIMITED
        )
        .group_by(*SERIES, "source")
        .agg(pl.max("answered"), pl.last("unanswered", "rate_limited"))
    )


def _last_session(market: Market, settings: Settings, now: datetime) -> tuple[date, datetime, bool]:
    """Return the last session with final bars, when they became final, and whether a later one has opened."""
    wait = settling(market, settings.gate)
    opened = calendars.sessions(
        market, (now - _LONGEST_CLOSURE).date(), now.date() + timedelta(days=1)
    ).filter(pl.col("open") <= now)
    closed = opened.filter(pl.col("close") <= now - wait)
    if closed.is_empty():
        return now.date(), now, True
    return closed["date"][-1], closed["close"][-1] + wait, opened.height > closed.height


def quota_is_scarce(run: Run, provider: str) -> bool:
    """Return whether the provider has lately cut this lake off for making too many requests."""
    return run.providers.quota(provider, run.settings.provider(provider)).scarce


def spare_requests(run: Run, provider: str) -> float:
    """Return how many requests may go to work that can wait, without starving bars. It may be infinite."""
    return run.providers.quota(provider, run.settings.provider(provider)).spare


def note_progress(run: Run, commit: Commit, planned: list[FetchTask], due: list[FetchTask]) -> None:
    """Say in the run's message how far it came, if a quota made it stop or leave series out."""
    commit.log.add_message(*_progress_notes(run, planned, due, commit.log.items().filter(_RATE_LIMITED)))


def _progress_notes(
    run: Run, planned: list[FetchTask], due: list[FetchTask], waiting: pl.DataFrame
) -> Iterator[str]:
    for name in sorted({task.provider for task in planned}):
        total = sum(task.provider == name for task in planned)
        earlier = total - sum(task.provider == name for task in due)
        if left := waiting.filter(source=name).height:
            quota = run.providers.quota(name, run.settings.provider(name))
            when = f"after {quota.resumes:%Y-%m-%d %H:%M} UTC" if quota.resumes else "later"
            if run.providers.open(name, run.settings.provider(name)).bulk.markets:
                yield f"{name}'s request limit was reached. Run again {when}."
                continue
            runs = math.ceil(left / quota.limit) if quota.limit else 1
            yield (
                f"{total - left:,} of {total:,} series from {name} are done, and the other {left:,} wait for "
                f"its quota. Run again {when} to go on from here."
                + (f" It will take about {runs} more runs." if runs > 1 else "")
            )
        elif earlier:
            yield (
                f"{earlier:,} of {total:,} series from {name} were fetched by an earlier run, and were "
                "left out to save its quota. To ask again for a symbol, name it."
            )


def resume_time(context: Context, run: int) -> datetime | None:
    """Return when to go on with a run that a quota cut short, that came too early or that has audits left."""
    snapshot = context.store.snapshot()
    sources = set(snapshot.read(tables.RUN_ITEMS, [run]).filter(_RATE_LIMITED)["source"])
    if not sources:
        return _publishing_time(snapshot, run) or _audit_time(snapshot, run, context.settings)
    started: datetime = snapshot.read(tables.RUNS, [run])["started"].item()
    pool = open_pool(context.store, context.clock)
    times = [pool.quota(name, context.settings.provider(name)).resumes for name in sources]
    return min(time if time and time > started else started + WINDOW for time in times)


def _publishing_time(snapshot: Snapshot, run: int) -> datetime | None:
    """Return when to ask for a day that a run found unpublished: hourly from midnight until the morning."""
    gaps = snapshot.read(tables.GAPS).filter(cause=UNPUBLISHED, run=run)
    late = gaps.join(snapshot.read(tables.INSTRUMENTS), ID).select("market", "last_date").unique()
    if late.is_empty():
        return None
    started: datetime = snapshot.read(tables.RUNS, [run])["started"].item()
    midnight = min(calendars.day_start(MARKETS[code], day + timedelta(days=1)) for code, day in late.rows())
    due = max(midnight.astimezone(UTC) + _AFTER_MIDNIGHT, started + timedelta(hours=1))
    return due if due < midnight + _MORNING else None


def _audit_time(snapshot: Snapshot, run: int, settings: Settings) -> datetime | None:
    """Return the next noon after a run that read a whole market, if that market is closed then."""
    done = snapshot.read(tables.RUNS, [run]).filter(status=DONE)
    if done.is_empty() or not settings.refresh.audit_days:
        return None
    started: datetime = done["started"].item()
    if (read := snapshot.read(MARKET_DAYS).filter(pl.col("read") >= started, kind=BARS)).is_empty():
        return None
    own = snapshot.read(tables.INSTRUMENTS, snapshot.read(tables.RUN_ITEMS, [run])[ID].drop_nulls())
    for code in sorted(set(read["market"]) & set(own["market"])):
        day = calendars.local_date(MARKETS[code], started + _NOON)
        if calendars.sessions(MARKETS[code], day, day).is_empty():
            noon = calendars.day_start(MARKETS[code], day).astimezone(UTC) + _NOON
            return max(noon, started + timedelta(hours=1))
    return None
