"""The order in which a refresh fetches series, so that a limited quota reaches all of them in turn."""

import math
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from functools import cache

import polars as pl

from mdlake.catalog.routing import SERIES
from mdlake.config import Settings
from mdlake.gaps.freshness import settling
from mdlake.ledger.runs import REFRESH, open_pool
from mdlake.model import calendars
from mdlake.model.markets import Market
from mdlake.model.schemas import ID
from mdlake.pipeline import Context
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.plan import FetchTask, Row
from mdlake.pipeline.run import Run
from mdlake.providers.contract import Cause
from mdlake.providers.quota import WINDOW
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_RUNS_READ = 40  # this many recent refreshes show which series have waited longest
_LONGEST_CLOSURE = timedelta(days=40)
_NEVER = datetime.min.replace(tzinfo=UTC)
_RATE_LIMITED = pl.col("cause").eq_missing(Cause.RATE_LIMITED.value)
_UNANSWERED = [cause.value for cause in Cause if cause.transient or cause is Cause.REFUSED]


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

    def is_done(task: FetchTask) -> bool:
        if ask_all or task.provider not in cut_short | scarce or not task.requests:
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


def resume_time(context: Context, run: int) -> datetime | None:
    """Return when to go on with a run that a quota cut short, or None if it was not."""
    snapshot = context.store.snapshot()
    sources = set(snapshot.read(tables.RUN_ITEMS, [run]).filter(_RATE_LIMITED)["source"])
    if not sources:
        return None
    started: datetime = snapshot.read(tables.RUNS, [run])["started"].item()
    pool = open_pool(context.store, context.clock)
    times = [pool.quota(name, context.settings.provider(name)).resumes for name in sources]
    return min(time if time and time > started else started + WINDOW for time in times)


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
