"""Whether the lake can be trusted today. It reads the ledger and the catalog, but no bars."""

from dataclasses import dataclass, fields
from datetime import date, datetime, timedelta
from functools import cached_property

import polars as pl

from mdlake.catalog import lists
from mdlake.catalog.routing import SERIES, is_listed, routed_series
from mdlake.config import Settings
from mdlake.gaps import freshness
from mdlake.gaps.review import IN_LIFE
from mdlake.ingest.quarantine import IN_QUARANTINE, unapplied_actions
from mdlake.ledger.doubts import Cause, by_priority, open_doubts
from mdlake.ledger.runs import (
    CONTINUITY_SCAN,
    CRYPTO_INGESTION,
    EQUITY_INGESTION,
    FAILED,
    GAP_FILL,
    INTERRUPTED,
    LIST,
    RECENT,
    REFRESH,
    RUNNING,
    UNIVERSE,
    clock_problem,
    is_alive,
)
from mdlake.live.status import open_incidents
from mdlake.model.enums import ActionKind, GapState
from mdlake.model.schemas import ID, INSTANT
from mdlake.model.timeframes import Timeframe
from mdlake.schedule import state
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.tables.gaps import UNFILLED

KILLED = "killed"
# A session's bars are due this long after its close, or as soon as its market is refreshed after it.
_GRACE = timedelta(hours=6)
# Runs that began this long before the last refresh count as part of its night.
_NIGHT = timedelta(hours=20)
_SERIOUS = pl.col("serious")
_SYMBOLS = pl.col("symbol").unique().sort().alias("symbols")
_JOB = pl.col("command").str.extract(r"^(\S+)")
IS_REFRESH = _JOB == REFRESH
# These jobs do not start a new night, and an interrupted one does not change the verdict.
IS_MINOR = _JOB.is_in(
    [CRYPTO_INGESTION, EQUITY_INGESTION, CONTINUITY_SCAN, GAP_FILL, "fundamentals", LIST, UNIVERSE]
)


@dataclass(frozen=True)
class Status:
    """The rows marked `serious` are the reasons not to trust the lake. `runs` are last night's runs."""

    now: datetime
    markets: pl.DataFrame  # market, timeframe, due, complete, current, series, bars, first
    runs: pl.DataFrame  # run, command, status, started, finished, message, serious
    failed: pl.DataFrame  # symbol, timeframe, cause, reason, run, serious
    stale: pl.DataFrame  # symbol, timeframe, last, due, fetched, run (that asked for the due day), serious
    gaps: pl.DataFrame  # by state and seriousness: gaps, bars, requested, symbols, serious
    quarantine: pl.DataFrame  # by check, reason and seriousness: rows, symbols, serious
    alerts: pl.DataFrame  # symbol, kind, message, run, serious
    splits: pl.DataFrame  # symbol, date, value, run
    revisions: pl.DataFrame  # by run: rows, symbols
    scheduler: pl.DataFrame  # state, seen, serious; no row if none was ever started
    jobs: pl.DataFrame  # job, next, last, status, run, message
    incidents: pl.DataFrame  # since, kind, subject, message: those that a running stream has open
    doubts: pl.DataFrame  # symbol, cause, date, since, reason, command, serious
    clock: pl.DataFrame  # message, serious; a row only if this machine's clock was set back
    lists: pl.DataFrame  # list, date, members, past_members, without_bars
    tolerated: pl.DataFrame  # symbol: those from lists whose faults would otherwise be serious

    @property
    def frames(self) -> dict[str, pl.DataFrame]:
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    @cached_property
    def troubles(self) -> list[str]:
        """List the names of the frames that have a serious row."""
        return [name for name, rows in self.frames.items() if "serious" in rows and rows["serious"].any()]

    @property
    def exit_code(self) -> int:
        has_bars = self.markets["bars"].sum()
        return (
            3
            if self.troubles and (has_bars or self.runs.remove(_JOB.is_in([LIST, UNIVERSE])).height)
            else 0
            if has_bars
            else 1
        )

    @property
    def verdict(self) -> str:
        return {0: "trusted", 1: "no data", 3: "not trusted"}[self.exit_code]


def read_status(store: Store, settings: Settings, now: datetime) -> Status:
    snapshot, recent_from = store.snapshot(), (now - RECENT).date()
    runs = _last_night(store, snapshot)
    if runs.filter(status=KILLED).height and store.snapshot().manifest.commit != snapshot.manifest.commit:
        return read_status(store, settings, now)  # the run may have ended just now
    catalog = snapshot.read(tables.INSTRUMENTS).filter("active").select(ID, "symbol", "active", "delisted")
    names, numbers = catalog.select(ID, "symbol"), runs["run"].to_list()
    series = _with_due_days(snapshot, settings, runs, now)
    listed = catalog.filter(is_listed(now.date()))
    doubts = open_doubts(snapshot).join(names, ID, "semi", maintain_order="left")
    doubts = doubts.with_columns(_SERIOUS & pl.col(ID).is_in(listed[ID].implode()))
    quarantined = snapshot.scan(tables.QUARANTINE).filter(state=IN_QUARANTINE).collect().join(names, ID)
    quarantined = quarantined.with_columns(
        urgent=_is_missing_action(snapshot, doubts) if quarantined.height else False
    )
    alerts = snapshot.read(tables.ALERTS, numbers).join(names, ID)
    splits = snapshot.scan(tables.ACTIONS).filter(pl.col("run").is_in(numbers), kind=ActionKind.SPLIT.value)
    revised = snapshot.scan(tables.REVISIONS, numbers).filter(pl.col("reason").is_in(["revised", "removed"]))
    # A first load may quarantine rows from decades ago, which say nothing about tonight.
    recent = quarantined.filter(pl.col("urgent") | (pl.col("date") >= recent_from).fill_null(True))
    unresolved = pl.struct(ID, "run").is_in(recent[ID, "run"].to_struct().implode())
    schedule = state.read_schedule(store.root, now)
    faults = {
        "failed": _failed(snapshot, runs, listed),
        "stale": _stale(series),
        "gaps": _gaps(snapshot.read(tables.GAPS).join(catalog, ID).filter(UNFILLED, IN_LIFE), recent_from),
        "quarantine": quarantined.with_columns(
            serious=(pl.col("date").is_between(recent_from, now.date()) | pl.col("urgent")).fill_null(False)
        ),
        "alerts": alerts.select("symbol", "kind", "message", "run", serious=unresolved),
        "doubts": doubts.drop(ID),
    }
    tolerated = _tolerated(snapshot, faults, catalog, settings.gate.tolerated_share)
    if tolerated.height:
        counts = _SERIOUS & ~pl.col("symbol").is_in(tolerated["symbol"].implode())
        faults = {name: rows.with_columns(counts) for name, rows in faults.items()}
    return Status(
        now,
        _markets(series),
        runs.filter(~IS_MINOR | (pl.col("run") == pl.col("run").max().over("command"))),
        faults["failed"],
        faults["stale"].sort(~_SERIOUS, "symbol"),
        _gaps_by_state(faults["gaps"]),
        _quarantine_by_reason(faults["quarantine"]),
        faults["alerts"],
        splits.collect()
        .join(names, ID)
        .select("symbol", "date", "value", "run")
        .sort("date", descending=True),
        revised.select(ID, "run")
        .collect()
        .join(names, ID)
        .group_by("run")
        .agg(pl.len().alias("rows"), _SYMBOLS)
        .sort("run"),
        _scheduler(schedule, runs),
        schedule.jobs,
        open_incidents(store.root),
        by_priority(faults["doubts"]),
        pl.DataFrame({"message": [clock_problem(snapshot, now)], "serious": True}).drop_nulls(),
        lists.list_table(snapshot),
        tolerated,
    )


def _tolerated(
    snapshot: Snapshot, faults: dict[str, pl.DataFrame], catalog: pl.DataFrame, share: float
) -> pl.DataFrame:
    """List the symbols from lists whose serious faults, of all kinds together, are few enough to pass."""
    if not any(rows["serious"].any() for rows in faults.values()):
        return catalog[["symbol"]].clear()
    symbols = pl.concat(rows.filter(_SERIOUS).select("symbol") for rows in faults.values())
    ids = lists.tolerated(snapshot, catalog.join(symbols, "symbol", "semi")[ID], catalog[ID], share)
    return catalog.filter(pl.col(ID).is_in(ids)).select("symbol").sort("symbol")


def _gaps(unfilled: pl.DataFrame, recent_from: date) -> pl.DataFrame:
    # Providers forget a delisted symbol, and then nothing that the user does can fill its gaps.
    failing = (pl.col("state") == GapState.FAILED.value) & pl.col("delisted").is_null()
    urgent = (pl.col("state") == GapState.OPEN.value) | failing
    serious = urgent & (pl.col("last_date") >= recent_from) & pl.col("requested").is_not_null()
    return unfilled.with_columns(serious=serious)


def _gaps_by_state(unfilled: pl.DataFrame) -> pl.DataFrame:
    return (
        unfilled.group_by("state", "serious")
        .agg(pl.len().alias("gaps"), pl.col("bars").sum(), pl.col("requested").count(), _SYMBOLS)
        .select(pl.exclude("serious"), _SERIOUS)
        .sort("state", ~_SERIOUS)
    )


def _is_missing_action(snapshot: Snapshot, doubts: pl.DataFrame) -> pl.Expr:
    """Select the quarantined actions that adjusted prices lack, unless their doubt is not serious."""
    minor = doubts.filter(~_SERIOUS, cause=Cause.QUARANTINED_ACTION.label)
    missing = unapplied_actions(snapshot).join(minor, [ID, "date"], "anti")
    return pl.struct(tables.ACTIONS.key).is_in(missing[tables.ACTIONS.key].to_struct().implode())


def _quarantine_by_reason(quarantined: pl.DataFrame) -> pl.DataFrame:
    return (
        quarantined.group_by("check_name", "reason", "serious")
        .agg(pl.len().alias("rows"), _SYMBOLS)
        .select(pl.exclude("serious"), _SERIOUS)
        .sort("serious", "rows", "reason", descending=[True, True, False])
    )


def _scheduler(schedule: state.Schedule, runs: pl.DataFrame) -> pl.DataFrame:
    """Report the scheduler's state. A dead one is no longer serious once a refresh has run without it."""
    row = pl.DataFrame({"state": [schedule.state], "seen": pl.Series([schedule.seen], dtype=INSTANT)})
    taken_over = schedule.seen and runs.filter(pl.col("started") > schedule.seen, command=REFRESH).height
    serious = schedule.state in (state.DEAD, state.STALLED) and not taken_over
    return row.with_columns(serious=serious).drop_nulls("seen")


def _last_night(store: Store, snapshot: Snapshot) -> pl.DataFrame:
    """List the runs since shortly before the last refresh, or before the last run if there is no refresh."""
    started, status = pl.col("started"), pl.col("status")
    run, command = pl.col("run"), pl.col("command")
    latest = pl.coalesce(started.filter(IS_REFRESH).max(), started.filter(~IS_MINOR).max(), started.max())
    superseded = (run < run.filter(command=REFRESH).max()).fill_null(False) & IS_REFRESH
    # Each market's latest refresh counts, so on a Sunday the stock market's last night is Friday's.
    still_current = IS_REFRESH & ~superseded & (run == run.max().over(command)) & (started >= latest - RECENT)
    runs = snapshot.read(tables.RUNS).filter((started >= latest - _NIGHT) | still_current)
    dead = [each for each in runs.filter(status=RUNNING)["run"] if not is_alive(store, each)]
    runs = runs.with_columns(status=pl.when(run.is_in(dead)).then(pl.lit(KILLED)).otherwise(status))
    # An unfinished run is serious until its command runs again. A failed fix changed nothing, so it is not.
    last_ended = run == run.filter(status != RUNNING).max().over(command)
    unfinished = status.is_in([KILLED, INTERRUPTED]) | ((status == FAILED) & IS_REFRESH)
    serious = (unfinished & last_ended & ~IS_MINOR & ~(superseded & (command != REFRESH))).fill_null(False)
    return runs.select("run", "command", "status", "started", "finished", "message", serious=serious)


def _with_due_days(snapshot: Snapshot, settings: Settings, runs: pl.DataFrame, now: datetime) -> pl.DataFrame:
    """List the series of listed instruments, with the trading day that each should have reached."""
    series = routed_series(snapshot, settings, now.date()).filter(
        is_listed(now.date()), pl.col("kept") | (pl.col("bars") > 0)
    )
    sessions = freshness.closes(snapshot, series["market"].unique(), now)
    group, settled = ["market", "timeframe"], timedelta(minutes=settings.gate.settle_minutes)
    ended = runs.filter(pl.col("finished").is_not_null(), IS_REFRESH)
    fetched = snapshot.read(tables.RUN_ITEMS, ended["run"], columns=["run", *SERIES]).join(ended, "run")
    series = series.join(fetched.group_by(SERIES).agg(pl.max("run", "started")), SERIES, "left")
    deadlines = series.group_by(group).agg(
        by=(pl.col("started").max() - settled).fill_null(now - _GRACE).clip(now - _GRACE, now)
    )
    closed = deadlines.join(sessions, "market").filter(pl.col("close") <= pl.col("by"))
    weekly = pl.col("timeframe") == Timeframe.W1.value
    newest = closed.group_by(group).agg(pl.max("close"), due=pl.max("date"))
    return series.join(newest, group).with_columns(
        run=pl.when(pl.col("started") - settled >= pl.col("close")).then("run"),
        due=pl.when(weekly).then(pl.col("due") - timedelta(days=6)).otherwise("due"),
        stale=freshness.is_stale(sessions, settings.gate, now) & ~weekly,
    )


def _markets(series: pl.DataFrame) -> pl.DataFrame:
    """Summarize each market. `complete` is the last day that all of its series have, except stale ones."""
    last = pl.col("last")
    reached = pl.coalesce(last.filter(~pl.col("stale")).min(), last.max())
    return (
        series.group_by("market", "timeframe")
        .agg(
            pl.col("due").first(),
            complete=pl.when(pl.col("timeframe").first().str.ends_with("w") | reached.is_null())
            .then(reached)
            .otherwise(pl.min_horizontal(reached, pl.col("due").first())),
            current=(last >= pl.col("due")).sum(),
            series=pl.len(),
            bars=pl.col("bars").sum(),
            first=pl.col("first").min(),
        )
        .sort("market", pl.col("timeframe").cast(pl.Enum([each.value for each in Timeframe])))
    )


def _stale(series: pl.DataFrame) -> pl.DataFrame:
    behind = (pl.col("last") < pl.col("due")).fill_null(True)
    own = series.filter(pl.col("provider").is_not_null() | pl.col("finer").is_null())
    # A series with no bar for a week, while its market has new ones, is halted or delisted: not serious.
    others_move = (~behind).any().over("market", "timeframe")
    dormant = (pl.col("last") < pl.col("due") - RECENT).fill_null(False) & others_move
    # Stale imported series are serious only if no provider keeps any series of the lake up to date.
    matters = pl.col("kept") | (pl.col("stale") & ~pl.col("kept").any())
    return (
        own.with_columns(serious=matters & ~dormant)
        .filter(behind, pl.col("kept") | pl.col("stale"))
        .select("symbol", "timeframe", "last", "due", pl.col("kept").alias("fetched"), "run", _SERIOUS)
    )


def _failed(snapshot: Snapshot, runs: pl.DataFrame, listed: pl.DataFrame) -> pl.DataFrame:
    """List the series whose latest refresh failed, and that no intraday job has fetched since."""
    refreshes = runs.filter(IS_REFRESH)["run"]
    intraday = runs.filter(_JOB.is_in([CRYPTO_INGESTION, EQUITY_INGESTION]))["run"]
    items = snapshot.scan(tables.RUN_ITEMS, [*refreshes, *intraday]).filter(
        pl.col("run").is_in(refreshes.implode()) | (pl.col("status") != FAILED)
    )
    latest = (
        items.select(*SERIES, "run", "status", "cause", "reason")
        .collect()
        .sort("run")
        .unique(SERIES, keep="last")
    )
    # "too old" is not serious: the user asked for older bars than the provider has, and got all the rest.
    return (
        latest.filter(status=FAILED)
        .join(listed, ID)
        .select("symbol", "timeframe", "cause", "reason", "run", serious=pl.col("cause") != "too old")
        .sort("symbol", "timeframe")
    )
