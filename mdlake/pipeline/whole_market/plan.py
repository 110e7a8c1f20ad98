"""Choosing the cheaper way for each instrument: by its symbol, or with the whole market by the day."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta

import polars as pl

from mdlake.catalog.spans import DAY
from mdlake.gaps.freshness import settling
from mdlake.model import calendars
from mdlake.model.enums import ActionKind, Rank
from mdlake.model.markets import Market
from mdlake.model.schemas import ID, Columns
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline.plan import FetchTask, earlier_requests, mappings_by_provider
from mdlake.pipeline.run import Run
from mdlake.pipeline.whole_market import progress
from mdlake.pipeline.whole_market.progress import Source
from mdlake.providers.bulk_tasks import KINDS
from mdlake.providers.contract import Provider
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.market_days import FETCHED_DAYS

_LONGEST = timedelta(days=30 * 365)  # how far back a plan with no limit is read by the day
_LEAST_OVERLAP = 2  # one shared bar cannot show that a series has changed its scale
# A night also needs the new day, the splits, the delistings, and enough to audit one instrument.
_BESIDES_OVERLAP = 6
_ASKED: Columns = {
    "task": pl.Int32(),
    ID: pl.Int32(),
    "symbol": pl.String(),
    "provider_symbol": pl.String(),
    "start": pl.Date(),
    "end": pl.Date(),
}


@dataclass(frozen=True)
class Leg:
    """Consecutive sessions to read, in that order."""

    days: Sequence[date]
    backward: bool = False  # it loads history, newest first
    bars: bool = True
    actions: tuple[ActionKind, ...] = KINDS
    recent: bool = False  # it is tonight's, so it reads the actions of the last weeks too
    audit: bool = False  # the lake has these days already


@dataclass(frozen=True)
class Job:
    """The days to read of one provider's market, and the instruments that they are for."""

    provider: Provider
    market: Market
    rank: Rank
    fills: bool
    deliberate: bool
    now: datetime
    sessions: Sequence[date]  # all that have closed, as far back as the provider goes
    # A row for each task. It wants the days from `start` through `end`, and has those from `first` through
    # `last`, if any. It is `loading` while it lacks days before `first`. The user `asked` to start there.
    wants: pl.DataFrame
    symbols: pl.DataFrame  # `instrument_id, provider_symbol, first, last`: whose rows are whose
    legs: Sequence[Leg] = ()
    tasks: Mapping[int, FetchTask] = field(default_factory=dict)  # the ones that it replaces, by instrument
    put_off: Sequence[int] = ()  # the instruments that were due for an audit of their own
    others: int = 0  # how many of the market's instruments go by their symbols tonight

    @property
    def source(self) -> Source:
        return Source(self.provider.name, self.market.code)

    @property
    def is_tracked(self) -> bool:
        """Return whether this job keeps its series up to date, so that its progress is recorded."""
        return self.rank is Rank.PROVIDER and not self.fills

    def first_action_day(self, day: date) -> date:
        """Return the day after the session before `day`, since an action may be dated on a closed day."""
        at = bisect_left(self.sessions, day)
        return self.sessions[at - 1] + DAY if at else day

    def next_session(self, day: date) -> date:
        at = bisect_right(self.sessions, day)
        return self.sessions[at] if at < len(self.sessions) else date.max


def choose(run: Run, tasks: list[FetchTask], deliberate: bool) -> tuple[list[Job], list[FetchTask]]:
    """Make jobs of the tasks that are cheaper by the day. Return those jobs, and the other tasks."""
    names = {task.provider for task in tasks}
    providers = {name: run.providers.open(name, run.settings.provider(name)) for name in names}
    served = {name: provider.bulk.markets for name, provider in providers.items()}
    groups = defaultdict(list)
    for task in tasks:
        # An audit of one instrument is put off if its market is read by the day, and is rationed later.
        usual = task.in_place_of or task
        if usual.timeframe is Timeframe.D1 and usual.requests and not (usual.audit or usual.extends):
            market = usual.requests[0].listing.market
            if market.code in served[task.provider]:
                groups[task.provider, market, task.rank, task.fills].append(task)
    jobs, taken = [], set[int]()
    for (name, *_), group in groups.items():
        job = _plan(run, providers[name], [task.in_place_of or task for task in group], deliberate)
        if job.legs:
            by_day = [group[at] for at in job.wants["task"]]
            own = {task.instrument_id: task.in_place_of or task for task in by_day}
            put_off = [task.instrument_id for task in by_day if task.audit]
            jobs.append(replace(job, tasks=own, put_off=put_off, others=len(group) - len(by_day)))
            taken.update(map(id, by_day))
    others = [task for task in tasks if id(task) not in taken]
    return jobs, others if deliberate else [*others, *_earlier_tasks(run.store.snapshot(), others)]


def _earlier_tasks(snapshot: Snapshot, tasks: list[FetchTask]) -> Iterator[FetchTask]:
    """Make a task for the history that is left of each of these tasks' unfinished first loads."""
    loading = snapshot.read(FETCHED_DAYS).filter("loading").select(ID, "provider", "start", "first")
    days = {(row[0], row[1]): row[2:] for row in loading.iter_rows()}
    mappings = mappings_by_provider(snapshot, loading[ID].to_list())
    for task in (each.in_place_of or each for each in tasks):
        key = task.instrument_id, task.provider
        if (
            key in days
            and task.requests
            and task.timeframe is Timeframe.D1
            and not (task.fills or task.complete)
        ):
            start, first = days[key]
            requests = earlier_requests(
                task.requests[0].listing, mappings[key], start, first, task.requests[0].now
            )
            yield replace(task, requests=requests, fills=True, extends=True)


def _plan(run: Run, provider: Provider, tasks: list[FetchTask], deliberate: bool) -> Job:
    """Plan one market's job, for those of its tasks that are cheaper by the day."""
    snapshot, task, request = run.store.snapshot(), tasks[0], tasks[0].requests[0]
    market, now = request.listing.market, request.now
    oldest = now - (provider.reach(Timeframe.D1, provider.settings) or _LONGEST)
    sessions = calendars.sessions(
        market, calendars.local_date(market, oldest - timedelta.resolution) + DAY, now.date() + DAY
    ).filter(pl.col("close") <= now - settling(market, run.settings.gate))
    asked = _asked(tasks, market)
    wants = asked.group_by("task", maintain_order=True).agg(
        pl.first(ID, "symbol", "start"), pl.last("provider_symbol", "end")
    )
    symbols = asked.select(ID, "provider_symbol", first="start", last="end")
    job = Job(
        provider, market, task.rank, task.fills, deliberate, now, list(sessions["date"]), wants, symbols
    )
    if job.is_tracked:
        # An audit reads days from before the tasks' own, and the ticker may have been another then.
        job = replace(job, symbols=snapshot.read(tables.PROVIDER_SYMBOLS).filter(provider=provider.name))
        wants = _with_progress(snapshot, job)
    else:
        nothing = pl.lit(None, pl.Date)
        wants = wants.with_columns(first=nothing, last=nothing, asked=nothing, loading=True, seen="start")
    wants = _with_needs(wants, job.sessions, run.settings.refresh.overlap_days)
    by_day = _cheaper_by_day(wants, provider, len(job.sessions))
    job = replace(job, wants=by_day, symbols=job.symbols.join(by_day, ID, "semi"))
    return replace(job, legs=_legs(run, job))


def _asked(tasks: list[FetchTask], market: Market) -> pl.DataFrame:
    """List the first and last day of each request. Most requests have the same ones."""
    requests = [(at, task, request) for at, task in enumerate(tasks) for request in task.requests]
    starts, ends = ({getattr(each[2], name) for each in requests} for name in ("start", "end"))
    first = {start: start and calendars.local_date(market, start) for start in starts}
    last = {end: calendars.local_date(market, end - timedelta.resolution) for end in ends}
    rows = [
        (
            at,
            task.instrument_id,
            task.symbol,
            request.provider_symbol,
            first[request.start],
            last[request.end],
        )
        for at, task, request in requests
    ]
    return pl.DataFrame(rows, _ASKED, orient="row")


def _with_progress(snapshot: Snapshot, job: Job) -> pl.DataFrame:
    """Add the days that each instrument has. If it is loading, add the first day that can have its bars."""
    series = snapshot.read(tables.SERIES).filter(timeframe=Timeframe.D1.value)
    rows = job.wants.join(
        series.select(ID, first_bar="first", fetched=pl.col("fetched_to").dt.date()), ID, "left"
    ).join(progress.fetched_days(snapshot, job.provider.name), ID, "left", suffix="_old")
    fetched = pl.col("fetched").is_not_null()
    # A symbol that gave nothing may have been corrected since.
    recorded = pl.col("loading").is_not_null() & (
        fetched | (pl.col("provider_symbol_old") == pl.col("provider_symbol")).fill_null(True)
    )
    if job.deliberate:
        known = recorded & pl.col("loading") & pl.col("start_old").eq_missing(pl.col("start"))
    else:
        known = recorded | fetched
    wants = rows.with_columns(
        first=pl.when(known).then(pl.coalesce(pl.when(recorded).then("first"), "first_bar", "fetched")),
        last=pl.when(known).then(pl.max_horizontal(pl.when(recorded).then("last"), "fetched")),
        loading=~known | (recorded & pl.col("loading")),
        asked=pl.when(known).then("start_old").when(job.deliberate).then("start"),
    ).with_columns(
        start=pl.when(~known)
        .then("start")
        .when("loading")
        .then("asked")
        .otherwise(pl.min_horizontal("first", "first_bar"))
    )
    if job.deliberate:
        return wants.with_columns(seen="start")
    firsts = progress.first_possible_days(snapshot, job.source, job.sessions, job.symbols)
    return wants.join(firsts, ID, "left").with_columns(seen=pl.max_horizontal("start", "seen"))


def _with_needs(wants: pl.DataFrame, sessions: Sequence[date], overlap: int) -> pl.DataFrame:
    """Add the sessions that each task needs, as two ranges of positions that exclude their ends.

    It needs those from `newer` to the newest, and those from `older` to `older_end`.
    """
    days, count = pl.lit(pl.Series(sessions, dtype=pl.Date)), len(sessions)

    def position(day: pl.Expr) -> pl.Expr:
        return days.search_sorted(day.fill_null(date.min)).cast(pl.Int64)

    after_last, after_end = (position(pl.col(name) + DAY) for name in ("last", "end"))
    goes_on = pl.col("last").is_not_null() & ((after_last < after_end) | (after_end == count))
    older_end = position(pl.min_horizontal("first", pl.col("end") + DAY))
    return wants.with_columns(
        newer=pl.when(goes_on).then((after_last - overlap).clip(0)).otherwise(count),
        older=pl.when("loading").then(pl.min_horizontal(position(pl.col("seen")), older_end)).otherwise(0),
        older_end=pl.when("loading").then(older_end).otherwise(0),
        # A delisted series that is complete, or a gap from before the provider's history, needs no new day.
        idle=~goes_on & (~pl.col("loading") | (after_end == 0)),
    ).with_columns(
        needs_from=pl.when(pl.col("older") < pl.col("older_end"))
        .then(pl.lit(pl.Series([*sessions, date.max], dtype=pl.Date)).gather(pl.col("older")))
        .otherwise(date.max)
    )


def _cheaper_by_day(wants: pl.DataFrame, provider: Provider, count: int) -> pl.DataFrame:
    """Select the tasks to serve by the day. A day is paid for once, however many tasks need it."""
    bulk, needs = provider.bulk, ["newer", "older", "older_end"]
    size = count - pl.col("newer") + pl.col("older_end") - pl.col("older")
    groups = wants.remove("idle").group_by(needs).len().sort(size, *needs)
    left = int(groups["len"].sum())
    least, chosen, days = left * bulk.symbol_cost, 0, set[int]()
    for taken, (newer, older, older_end, tasks) in enumerate(groups.iter_rows(), 1):
        days.update(range(newer, count), range(older, older_end))
        left -= tasks
        actions = len(KINDS) * len(runs_of(days)) if bulk.actions_per_page else 0
        if (cost := len(days) * bulk.day_cost + actions + left * bulk.symbol_cost) < least:
            least, chosen = cost, taken
    return wants.remove("idle").join(groups.head(chosen), needs, "semi").sort(ID)


def runs_of(positions: Iterable[int]) -> list[list[int]]:
    """Group positions into runs of consecutive ones, in order."""
    runs: list[list[int]] = []
    for at in sorted(positions):
        if not runs or at != runs[-1][-1] + 1:
            runs.append([])
        runs[-1].append(at)
    return runs


def _legs(run: Run, job: Job) -> list[Leg]:
    """Put the new days oldest first, so that they extend each series, and then history newest first."""
    sessions, overlap = job.sessions, run.settings.refresh.overlap_days
    newer = min(job.wants["newer"], default=len(sessions))
    if newer < len(sessions):
        newer += max(min(overlap, len(sessions) - newer) - _affordable_overlap(run, job), 0)
    needs = job.wants.select("older", "older_end").unique().iter_rows()
    older = {at for first, end in needs for at in range(first, min(end, newer))}
    legs = [Leg([sessions[at] for at in reversed(each)], backward=True) for each in reversed(runs_of(older))]
    if newer < len(sessions):
        return [Leg(sessions[newer:], recent=True), *legs]
    # New listings may need no day at all, but they still have to be recorded as read.
    return legs or ([Leg(sessions[-1:], backward=True)] if job.wants.height else [])


def _affordable_overlap(run: Run, job: Job) -> int:
    """Count the stored sessions that can be read again within the night's requests."""
    settings, per_page = run.settings.refresh, job.provider.bulk.actions_per_page
    if per_page is None:
        return max(settings.market_requests // (1 + len(KINDS)) - 2, _LEAST_OVERLAP)
    paid = progress.reads(run.store.snapshot(), job.source, ActionKind.DIVIDEND)["rows"].drop_nulls()
    pages = math.ceil(max(paid.tail(settings.overlap_days + 1).sum(), 1) / per_page)
    return max(settings.market_requests - _BESIDES_OVERLAP - pages, _LEAST_OVERLAP)
