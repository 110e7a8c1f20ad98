"""Which jobs a lake has, and when each is due."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import polars as pl
from apscheduler.triggers.base import BaseTrigger  # type: ignore[import-untyped]
from apscheduler.triggers.interval import IntervalTrigger  # type: ignore[import-untyped]

from mdlake.catalog.routing import check_providers, is_fetched
from mdlake.config import Settings, load_settings
from mdlake.identity.provider_changes import follow_listings
from mdlake.ledger.report import Report
from mdlake.ledger.runs import CONTINUITY_SCAN, CRYPTO_INGESTION, EQUITY_INGESTION, GAP_FILL, REFRESH
from mdlake.model import calendars
from mdlake.model.enums import AssetClass
from mdlake.model.markets import MARKETS, Market
from mdlake.pipeline import Context
from mdlake.pipeline.refresh import refresh
from mdlake.schedule import jobs, state
from mdlake.schedule.state import JobState
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

# The jobs in a queue run one at a time. Gap fills share the refresh queue, so that no gap is fetched twice.
QUEUES = [CRYPTO_INGESTION, EQUITY_INGESTION, REFRESH]
_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)
_LONGEST_CLOSURE = timedelta(days=40)
_SCAN_OFFSET = timedelta(minutes=2)  # between two rounds of five-minute bars


@dataclass(frozen=True)
class Job:
    name: str
    queue: str
    trigger: BaseTrigger | None  # None for a job that runs on demand
    work: Callable[[Context], Report | None]

    @property
    def is_refresh(self) -> bool:
        return self.name.startswith(REFRESH)

    @property
    def fetches(self) -> bool:
        return self.name not in (CONTINUITY_SCAN, GAP_FILL)

    def first_due(self, past: JobState, now: datetime) -> datetime | None:
        """Return when to run first. That is now if a run was missed, or if a market was never refreshed."""
        if past.last is None:
            due = now if self.is_refresh else past.next or self.due_after(now)
        else:
            due = self.due_after(min(past.last, now))
        return due and max(due, now)

    def due_after(self, instant: datetime) -> datetime | None:
        due: datetime | None = self.trigger and self.trigger.get_next_fire_time(
            None, instant + timedelta(milliseconds=1)
        )
        return due


def list_jobs(snapshot: Snapshot, settings: Settings, now: datetime) -> Iterator[Job]:
    rules, delay = settings.schedule, timedelta(seconds=settings.schedule.delay_seconds)
    markets = (
        snapshot.read(tables.INSTRUMENTS)
        .filter(is_fetched(now.date()))
        .group_by("market")
        .agg(
            crypto=(pl.col("asset_class") == AssetClass.CRYPTO.value).all(),
            intraday=pl.col("timeframes").str.contains("[mh]").any(),
        )
        .sort("market")
    )
    # Before this, the gate would treat the day's bar as unfinished.
    after_close = timedelta(minutes=max(rules.after_close_minutes, settings.gate.settle_minutes)) + delay
    for code, crypto, intraday in markets.iter_rows():
        queue, minutes = (
            (CRYPTO_INGESTION, rules.crypto_minutes) if crypto else (EQUITY_INGESTION, rules.equity_minutes)
        )
        if intraday and minutes:
            name = queue if crypto else f"{queue} {code}"
            trigger = (
                _every(minutes, delay)
                if crypto
                else SessionTrigger(MARKETS[code], delay, timedelta(minutes=minutes))
            )
            yield Job(
                name,
                queue,
                trigger,
                partial(jobs.ingest_intraday, command=name, market=code),
            )
        closes = SessionTrigger(MARKETS[code], after_close)
        yield Job(
            f"{REFRESH} {code}",
            REFRESH,
            closes,
            partial(refresh, market=code, follow_listings=follow_listings),
        )
    if rules.scan_minutes:
        yield Job(CONTINUITY_SCAN, REFRESH, _every(rules.scan_minutes, _SCAN_OFFSET), jobs.scan_continuity)
    yield Job(GAP_FILL, REFRESH, None, jobs.serve_requests)


def next_runs(root: Path, snapshot: Snapshot, now: datetime) -> pl.DataFrame:
    """List the jobs of the running scheduler, or those of one that is started now."""
    if (found := state.read_schedule(root, now)).state == state.RUNNING:
        return found.jobs
    # The settings are read only now, since a running scheduler goes on even if lake.toml is invalid.
    settings, known = load_settings(root), state.read_state(root).jobs
    check_providers(settings)
    pasts = [(job, known.get(job.name, JobState())) for job in list_jobs(snapshot, settings, now)]
    return state.as_frame({job.name: past.due(job.first_due(past, now)) for job, past in pasts})


class SessionTrigger(BaseTrigger):  # type: ignore[misc]
    """Fires `delay` after each of a market's closes, and after each `step` from its opening."""

    def __init__(self, market: Market, delay: timedelta, step: timedelta | None = None) -> None:
        self._market, self._delay, self._step = market, delay, step

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:
        earliest = (previous_fire_time + timedelta.resolution if previous_fire_time else now) - self._delay
        day = earliest.date()
        sessions = calendars.sessions(self._market, day - timedelta(days=2), day + _LONGEST_CLOSURE)
        for start, end in sessions.filter(pl.col("close") >= earliest).select("open", "close").head(1).rows():
            if self._step:
                end = min(end, start + self._step * max(-((start - earliest) // self._step), 1))
            due: datetime = end + self._delay
            return due.astimezone(UTC)
        return None


def _every(minutes: int, delay: timedelta) -> BaseTrigger:
    return IntervalTrigger(minutes=minutes, start_date=_EPOCH + delay, timezone=UTC)
