"""Spending what is left of a night's requests on reading a market's history again.

The requests go to these, in this order:

1. The whole history of an instrument in doubt.
2. The days on which a correction waits for its second night, and those that came short or not at all.
3. Whatever was read longest ago: days of the market, or whole histories if the lake has few instruments.

A night's few requests cannot cover a large lake within `audit_days`. So a run on a day without trading, which
has no new bars to deliver, reads the rest of that week's share.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from typing import NamedTuple

import polars as pl

from mdlake.ingest.corrections import MOST_BY_DAY
from mdlake.ledger import doubts
from mdlake.ledger.doubts import NIGHT, Cause
from mdlake.model import calendars
from mdlake.model.enums import ActionKind
from mdlake.model.schemas import ID, INSTANT
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline.audit import whole_histories
from mdlake.pipeline.fetch import collect
from mdlake.pipeline.run import Run
from mdlake.pipeline.whole_market import progress
from mdlake.pipeline.whole_market.load import load
from mdlake.pipeline.whole_market.plan import Job, Leg, runs_of
from mdlake.pipeline.whole_market.progress import BARS
from mdlake.providers.bulk_tasks import KINDS
from mdlake.providers.rate_limit import budget_of
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_TITLE = "Reading older days again"
# A market has many of these every night. Reading their own days again settles them.
_ROUTINE = [
    cause.label for cause in (Cause.LARGE_MOVE, Cause.NEW_ACTION, Cause.MISSING_BARS, Cause.CORRECTED)
]
_WEEK, _THIS_WEEK = timedelta(days=7), timedelta(days=5)
_MOST_ON_A_DAY_OFF = 1_000  # requests
_PAGE_SHARE = 0.9  # leave room for actions that were listed since


class _Day(NamedTuple):
    """One session's bars, splits or dividends."""

    kind: str
    at: int  # the session's position
    rows: int


def audit(run: Run, job: Job) -> bool:
    """Read as much again as `market_requests` allows. Return whether the provider had to be given up on."""
    snapshot, settings, cost = run.store.snapshot(), run.settings.refresh, job.provider.bulk.symbol_cost
    # Instruments that are behind, or that need requests of their own, must not stop the audits for good.
    behind = max(sum(len(leg.days) for leg in job.legs if leg.recent) - settings.overlap_days - 1, 0)
    left = settings.market_requests + behind + job.others * cost - budget_of(job.provider).sent
    wants = job.wants.remove("loading")
    day_off = bool(settings.audit_days) and _is_day_off(run, job)
    if (left < 1 and not day_off) or wants.is_empty():
        return False
    days, left = _days(snapshot, job, wants), _MOST_ON_A_DAY_OFF if day_off else left
    chosen = _in_doubt(snapshot, job)[: int(left // cost)]
    urgent = _urgent(snapshot, job, days, chosen)
    by_symbol = wants.height * cost < days.filter(kind=BARS).height * job.provider.bulk.day_cost
    legs, left = _legs(job, urgent, left - len(chosen) * cost)
    # Days off come once a week, and a correction needs one more day for its second reading.
    period = max(timedelta(days=settings.audit_days - 1) - _WEEK, NIGHT) if day_off else None
    if settings.audit_days and by_symbol:
        audits = wants.select(ID, at=-pl.col(ID), kind=pl.lit(BARS)).join(
            snapshot.read(tables.AUDITS), ID, "left"
        )
        stalest = _stalest(audits.rename({"audited": "read"}), job, period).remove(pl.col(ID).is_in(chosen))
        chosen += stalest[ID].head(max(int(left // cost), 0)).to_list()
    elif settings.audit_days:
        stalest = _stalest(days, job, period).join(urgent, ["kind", "at"], "anti", maintain_order="left")
        legs += _legs(job, stalest, left)[0]
    tasks = list(whole_histories(snapshot, [job.tasks[each] for each in chosen], run.settings).values())
    if tasks and collect(run, tasks, False, _TITLE).halted:
        return True
    # Tickers may have changed since the job was planned.
    symbols = snapshot.read(tables.PROVIDER_SYMBOLS).filter(provider=job.provider.name)
    again = replace(job, wants=wants.remove(pl.col(ID).is_in(chosen)), symbols=symbols, legs=legs)
    return bool(legs) and load(run, again, _TITLE) is None


def _days(snapshot: Snapshot, job: Job, wants: pl.DataFrame) -> pl.DataFrame:
    """List each `kind` for each session that the lake has, with when it was `read` and its `rows`."""
    series = snapshot.read(tables.SERIES, wants[ID]).filter(timeframe=Timeframe.D1.value)
    first, last = series.select(pl.min("first"), pl.max("last")).row(0)
    sessions = pl.DataFrame({"date": job.sessions}, {"date": pl.Date}).with_row_index("at")
    sessions = sessions.filter(pl.col("date").is_between(first or date.max, last or date.min))
    kinds = [BARS, *(kind.value for kind in KINDS if job.provider.bulk.actions_per_page)]
    return pl.concat(
        sessions.join(progress.reads(snapshot, job.source, kind), "date", "left").with_columns(
            kind=pl.lit(kind)
        )
        for kind in kinds
    )


def _in_doubt(snapshot: Snapshot, job: Job) -> list[int]:
    """List the instruments that are due for an audit because of a doubt, the most serious first."""
    found = snapshot.read(tables.DOUBTS, job.put_off).filter(doubts.IS_OPEN, ~pl.col("cause").is_in(_ROUTINE))
    # A slight change is confirmed by reading its day again, which serves every instrument at once.
    found = found.remove(cause=Cause.CHANGED_HISTORY.label, level=doubts.WATCHED)
    found = found.join(progress.still_loading(snapshot), ID, "anti")
    pending = snapshot.read(tables.PENDING_CORRECTIONS)
    shared = pending.filter(pl.col(ID).n_unique().over("date") > 1, pl.len().over(ID) <= MOST_BY_DAY)
    found = found.remove(pl.col(ID).is_in(shared[ID].implode()), cause=Cause.CHANGED_HISTORY.label)
    ranked = found.join(snapshot.read(tables.AUDITS), ID, "left").sort(
        pl.col("cause") != Cause.CHANGED_HISTORY.label, pl.col("level") != doubts.SERIOUS, "audited", ID
    )
    return ranked[ID].unique(maintain_order=True).to_list()


def _is_day_off(run: Run, job: Job) -> bool:
    """Tell whether the market is closed today, and this run has brought it no new bars."""
    today = calendars.local_date(job.market, job.now)
    items = run.store.snapshot().read(tables.RUN_ITEMS, [run.number]).join(job.wants, ID, "semi")
    return calendars.sessions(job.market, today, today).is_empty() and not items["inserted"].sum()


def _stalest(rows: pl.DataFrame, job: Job, period: timedelta | None) -> pl.DataFrame:
    """Put those that were `read` longest ago first.

    With a `period`, keep only those that are overdue, and enough of each `kind` to spread the work evenly.
    """
    read = pl.col("read")
    rows = rows.sort("read", "at", descending=[False, True])
    if period:
        lacking = pl.len() * (_WEEK / period) - (read > job.now - _THIS_WEEK).sum()
        rows = rows.filter((pl.int_range(pl.len()) < lacking).over("kind") | (read <= job.now - period))
    return rows.remove(read > job.now - NIGHT)


def _urgent(snapshot: Snapshot, job: Job, days: pl.DataFrame, audited: list[int]) -> pl.DataFrame:
    """Select the days that have a pending correction, and then those that came short."""
    pending = snapshot.read(tables.PENDING_CORRECTIONS, job.wants[ID]).filter(
        pl.len().over(ID) <= MOST_BY_DAY, pl.col("date") >= job.sessions[0], ~pl.col(ID).is_in(audited)
    )
    kind = pl.col("kind").replace(ActionKind.FACTOR.value, ActionKind.SPLIT.value).fill_null(BARS)
    first_seen = pending.group_by(
        at=pl.lit(pl.Series(job.sessions, dtype=pl.Date)).search_sorted(pl.col("date")),
        kind=kind if job.provider.bulk.actions_per_page else pl.lit(BARS),
    ).agg(pl.max("seen"))
    rows, read = pl.col("rows"), pl.col("read")
    is_bars = pl.col("kind") == BARS
    short = is_bars & read.is_not_null() & (rows < rows.filter(is_bars).median() / 2).fill_null(True)
    since = pl.coalesce("seen", pl.when(short).then(pl.col("date").cast(INSTANT)))
    # Each time that a day is read in vain, the wait doubles.
    last_try = pl.max_horizontal(read, "since")
    waited = job.now - last_try >= pl.max_horizontal(last_try - pl.col("since"), NIGHT)
    urgent = days.join(first_seen, ["kind", "at"], "left").with_columns(since=since).drop_nulls("since")
    return urgent.filter(waited).sort("seen", "at", nulls_last=True)


def _legs(job: Job, days: pl.DataFrame, requests: float) -> tuple[list[Leg], float]:
    """Make legs of the first `days` that so many requests can read. Also return the requests left."""
    per_page = job.provider.bulk.actions_per_page
    waiting = [_Day(*row) for row in days.select("kind", "at", pl.col("rows").fill_null(0)).iter_rows()]
    rows = {(day.kind, day.at): day.rows for day in waiting}
    bars, legs, day_cost = [], [], 1 if per_page else 1 + len(KINDS)
    for day in waiting:
        if requests < day_cost:
            break
        if day.kind == BARS:
            bars.append(day.at)
            requests -= day_cost
        elif per_page and (day.kind, day.at) in rows:
            page = sorted(_fill_page(day, rows, per_page * _PAGE_SHARE))
            sessions = job.sessions[page[0] : page[-1] + 1]
            legs.append(Leg(sessions, bars=False, actions=(ActionKind(day.kind),), audit=True))
            requests -= day.rows // per_page + 1
    actions = () if per_page else KINDS
    legs += [Leg([job.sessions[at] for at in each], actions=actions, audit=True) for each in runs_of(bars)]
    return legs, requests


def _fill_page(day: _Day, rows: dict[tuple[str, int], int], room: float) -> Iterator[int]:
    """Take a day out of `rows`, and as many of its neighbours as fit on its page. Yield their positions."""
    room -= rows.pop((day.kind, day.at))
    yield day.at
    for step in (-1, 1):
        at = day.at + step
        while rows.get((day.kind, at), room + 1) <= room:
            room -= rows.pop((day.kind, at))
            yield at
            at += step
