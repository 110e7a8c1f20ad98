"""Filling gaps. Each one is requested from the instrument's provider, and then from its fallback."""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

import polars as pl

from mdlake.catalog.instruments import listing_of
from mdlake.catalog.routing import SERIES, fallback_mappings, follow_routes, routed_series
from mdlake.config import Settings
from mdlake.events import Notice
from mdlake.gaps.review import Review, named, reopen, update_gaps
from mdlake.gaps.states import UNPUBLISHED, unasked
from mdlake.ingest import quarantine
from mdlake.ledger import counts
from mdlake.ledger.report import Report
from mdlake.ledger.runs import FAILED
from mdlake.model import calendars
from mdlake.model.enums import GapState, Rank
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context
from mdlake.pipeline.fetch import collect
from mdlake.pipeline.plan import FetchTask, Row, mappings_by_provider, spare_requests, split_by_symbol
from mdlake.pipeline.run import Kind, Run, start_run
from mdlake.prices.missing_bars import place
from mdlake.providers.contract import Request
from mdlake.providers.registry import provider_class, reach
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

# The most windows that one run requests from the providers, and again from the fallbacks.
WINDOWS_PER_REFRESH, WINDOWS_PER_FILL = 200, 2_000
_NEAR_DAILY, _NEAR_INTRADAY = timedelta(days=14), timedelta(days=4)
# Stored bars on both sides are fetched too, to check that it is the same security on the same scale.
_OVERLAP_BARS, _OVERLAP_WITHIN = 3, timedelta(days=14)
_FAILED = pl.col("state") == GapState.FAILED.value


def fill_gaps(context: Context, ids: list[int] | None, timeframe: Timeframe | None, again: bool) -> Report:
    """Fill gaps now, without waiting for their retry times. With `again`, ask for settled gaps too."""
    settings, clock = context.settings, context.clock
    with start_run(context, "gaps --fill", Kind.LOAD) as run:
        with run.commit(catch_up=False) as commit:
            follow_routes(commit.tx, settings)
            commit.events += update_gaps(commit.tx, settings, Review(clock(), run.number), ids)
            if again:
                reopen(commit.tx, settings, clock(), ids, _in_timeframe(timeframe))
        fill(run, ids, timeframe, urgent=True)
        with run.last_commit() as commit:
            failed = named(commit.tx, commit.tx.read(tables.GAPS, ids).filter(_FAILED, run=run.number))
            commit.log.record(
                failed.select(*SERIES, "symbol", status=pl.lit(FAILED), cause=pl.lit("gap"), reason="cause")
            )
    return run.report


def fill(
    run: Run,
    ids: list[int] | None,
    timeframe: Timeframe | None,
    *,
    urgent: bool = False,
    halted: Collection[str] = (),
) -> None:
    """Fetch the requested gaps, without calling the `halted` providers.

    Unless it is `urgent`, this waits for retry times and uses only the spare part of a quota.
    """
    most = WINDOWS_PER_FILL if urgent else WINDOWS_PER_REFRESH
    for role, rank in (("provider", Rank.PROVIDER), ("fallback", Rank.FALLBACK)):
        snapshot, now = run.store.snapshot(), run.clock()
        waiting = snapshot.read(tables.GAPS, ids).drop_nulls("requested").filter(_in_timeframe(timeframe))
        if rank is Rank.PROVIDER:
            waiting = pl.concat([waiting, _corrupted_before_correction(snapshot, run.number)])
        if waiting.is_empty():
            return
        series = (
            routed_series(snapshot, run.settings, now.date(), ids)
            .filter("active")
            .drop("first", "last", "bars")
        )
        due = waiting.join(series, SERIES).filter(unasked(role), ~pl.col(role).is_in(list(halted)))
        if not urgent:
            due = due.filter((pl.col("retry_at") <= now).fill_null(True) | (pl.col("run") == run.number))
        if rank is Rank.PROVIDER:
            # What has just failed would fail again.
            due = due.join(
                snapshot.read(tables.RUN_ITEMS, [run.number]).filter(status=FAILED), SERIES, "anti"
            ).remove(_FAILED, pl.lit(not urgent), run=run.number)
        else:
            due = due.filter(~unasked("provider") | _FAILED | pl.col("provider").is_in(list(halted)))
            # A few stocks with a newer bar than the rest of their market would be all that a scan sees.
            due = due.remove(cause=UNPUBLISHED)
        windows = _join_into_windows(due.with_columns(source=role), run.settings, now)
        windows = _with_turns(run, windows)
        if not urgent:
            spare = {name: float(spare_requests(run, name)) for name in set(windows["source"])}
            allowed = pl.col("source").replace_strict(spare, default=0, return_dtype=pl.Float64)
            windows = windows.filter(pl.col("turn").rank("dense").over("source") <= allowed)
        windows, later = (
            windows.filter((pl.col("turn").rank("dense") <= most) == due) for due in (True, False)
        )
        if later.height:
            left = f"{later.height:,} more windows of gaps wait for the next run"
            run.store.bus.publish(Notice(f"{left}, or for `mdlake gaps --fill`."))
        tasks = list(_tasks(snapshot, windows, rank, now))
        if not (unmapped := _unmapped_answers(windows, tasks)).is_empty():
            with run.commit() as commit:
                commit.answers = unmapped
        if mapped := [task for task in tasks if task.requests]:
            halted = {*halted, *collect(run, mapped, False, "Filling gaps").halted}


def _with_turns(run: Run, windows: pl.DataFrame) -> pl.DataFrame:
    """Number the windows. Those for the same days share a `turn` if their source serves them `by_day`."""
    served = [
        f"{name} {code}"
        for name in set(windows["source"])
        for code in run.providers.open(name, run.settings.provider(name)).bulk.markets
    ]
    by_day = pl.format("{} {}", "source", "market").is_in(served) & (
        pl.col("timeframe") == Timeframe.D1.value
    )
    first_alike = pl.col("turn").min().over("source", "market", "timeframe", "first", "last")
    return windows.with_row_index("turn").with_columns(
        by_day=by_day, turn=pl.when(by_day).then(first_alike).otherwise("turn")
    )


def _corrupted_before_correction(snapshot: Snapshot, run: int) -> pl.DataFrame:
    """List as gaps the quarantined intraday bars of the instruments whose history `run` has corrected.

    The provider's mistake has probably corrupted them too, and no audit reads them again.
    """
    corrected = snapshot.read(tables.RUN_CHECKS, [run]).filter(outcome=counts.CORRECTED)[ID].unique()
    quarantined = snapshot.read(tables.QUARANTINE, corrected).filter(
        state=quarantine.IN_QUARANTINE, rank=Rank.PROVIDER.value
    )
    bars = quarantined.drop_nulls("ts").select(
        *SERIES, first="ts", last="ts", first_date="date", last_date="date", asked=pl.lit("")
    )
    return tables.GAPS.conform(bars)


def _in_timeframe(timeframe: Timeframe | None) -> pl.Expr:
    return pl.col("timeframe") == timeframe.value if timeframe else pl.col("timeframe").is_not_null()


def _join_into_windows(gaps: pl.DataFrame, settings: Settings, now: datetime) -> pl.DataFrame:
    """Join nearby gaps into windows. The newest come first, while the providers still have them."""
    depths = {
        f"{name} {timeframe}": reach(name, timeframe, settings)
        for name in gaps["source"].unique()
        for timeframe in provider_class(name).depth
    }
    depth = pl.format("{} {}", "source", "timeframe").replace_strict(
        depths, default=None, return_dtype=pl.Duration
    )
    daily = pl.col("timeframe").is_in([each.value for each in Timeframe if not each.intraday])
    near = pl.col("first") - pl.col("last").shift() <= pl.when(daily).then(_NEAR_DAILY).otherwise(
        _NEAR_INTRADAY
    )
    # Gaps that are too old for the provider form one window, which needs no request.
    joins = (near | (pl.col("last") < now - depth)).fill_null(False)
    return (
        gaps.sort(tables.GAPS.key)
        .group_by(*SERIES, (~joins).cum_sum().over(SERIES).alias("window"))
        .agg(
            pl.col("first", "first_date", "source", "symbol", "market", "asset_class", "delisted").first(),
            pl.col("last", "last_date").last(),
        )
        .sort("last", ID, descending=[True, False])
    )


def _tasks(snapshot: Snapshot, windows: pl.DataFrame, rank: Rank, now: datetime) -> Iterator[FetchTask]:
    mappings = mappings_by_provider(snapshot) if windows.height else {}
    for (name,), rows in windows.filter(rank is Rank.FALLBACK).group_by("source"):
        usual = fallback_mappings(snapshot, rows[ID].unique().to_list(), name)
        mappings |= {(key, name): own.to_dicts() for (key,), own in usual.group_by(ID)}
    for window in windows.iter_rows(named=True):
        listing, name, timeframe = listing_of(window), window["source"], Timeframe(window["timeframe"])
        known = mappings.get((window[ID], name), [])
        # The provider's own neighbouring days would each cost a request, and tell nothing new.
        alone = window["by_day"] and rank is Rank.PROVIDER
        first, last = (
            (window["first"], window["last"]) if alone else _with_overlap(snapshot, window, timeframe)
        )
        start, end = first, last + timeframe.length
        if not timeframe.intraday:
            days = first.date() - timeframe.length + timedelta(days=1), last.date() + timedelta(days=1)
            start, end = (calendars.day_start(listing.market, day) for day in days)
        requests = [
            Request(listing, symbol, timeframe, since, until, now)
            for symbol, since, until in split_by_symbol(known, listing.market, start, min(end, now))
        ]
        yield FetchTask(window[ID], listing.symbol, name, timeframe, requests, rank, fills=True)


def _with_overlap(snapshot: Snapshot, window: Row, timeframe: Timeframe) -> tuple[datetime, datetime]:
    """Widen a window's first and last times to take in a few stored bars."""
    days = window["first_date"] - _OVERLAP_WITHIN, window["last_date"] + _OVERLAP_WITHIN
    stored = snapshot.scan(tables.bars(timeframe), [window[ID]], *days).select(place(timeframe)).collect()
    at = stored.to_series()
    before, after = at.filter(at < window["first"]), at.filter(at > window["last"])
    return min([window["first"], *before.tail(_OVERLAP_BARS)]), max(
        [window["last"], *after.head(_OVERLAP_BARS)]
    )


def _unmapped_answers(windows: pl.DataFrame, tasks: list[FetchTask]) -> pl.DataFrame:
    """Make a failed answer for each window that its provider has no symbol for."""
    return windows.filter(pl.Series([not task.requests for task in tasks], dtype=pl.Boolean)).select(
        *SERIES,
        start="first",
        end=pl.col("last") + timedelta.resolution,
        state=pl.lit(GapState.FAILED.value),
        cause=pl.format("{} has no symbol for it on those days. Give one with `mdlake map`.", "source"),
        source="source",
    )
