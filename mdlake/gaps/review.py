"""Keeping the stored gaps up to date, at a cost that depends only on what changed.

1. `_due` finds the first day of each series that changed, was quarantined, was requested or is overdue.
   A day also counts once other instruments' bars show that it was a session that the calendar lacks.
2. The bars are read from just before that day, and the missing ones are found (`prices.missing_bars`).
3. Each missing bar gets its state from earlier gaps, providers' answers and quarantine (`states.py`).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import cast

import polars as pl

from mdlake.catalog import resolver
from mdlake.catalog.routing import SERIES, routed_series
from mdlake.config import Settings
from mdlake.events import Bus, GapFillRequest, wire
from mdlake.gaps import states
from mdlake.gaps.freshness import settling
from mdlake.gaps.sessions import observed_days
from mdlake.gaps.states import ANSWERS, NO_PROVIDER, NOT_ASKED, unasked
from mdlake.model.arguments import as_list
from mdlake.model.calendars import with_time_columns
from mdlake.model.enums import GapState
from mdlake.model.faults import REGULAR
from mdlake.model.markets import MARKETS, Market
from mdlake.model.parallel import side_by_side
from mdlake.model.schemas import ID, INSTANT
from mdlake.model.timeframes import Timeframe
from mdlake.prices import missing_bars
from mdlake.prices.missing_bars import drop_unquoted
from mdlake.prices.resample import EVERY_DAY
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.tables.gaps import UNFILLED
from mdlake.store.tables.ticks import COVERAGE, HOLES
from mdlake.store.ticks import TickStore
from mdlake.store.transaction import Transaction

IN_LIFE = pl.col("active") & (pl.col("last_date") < pl.col("delisted")).fill_null(True)
_ROWS_AT_ONCE = 4_000_000
_BATCH_ROWS = 1_500_000  # of whole histories, which a first load must all search
_SINCE = pl.col("since")
_PLACE = [*SERIES, "date", "ts", "run"]
_NONE_KEPT_OUT = tables.QUARANTINE.empty().select(*_PLACE, "reason", at="ts")
_SHOWN = "timeframe first last bars state cause first_date last_date attempts retry_at run".split()


@dataclass(frozen=True)
class Review:
    """What to review, besides the series whose bars changed."""

    now: datetime
    run: int = 0
    tails: pl.DataFrame | None = None  # the series to check for overdue bars, or None for all
    answers: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=ANSWERS))


def update_gaps(
    tx: Transaction, settings: Settings, scope: Review, ids: list[int] | None = None
) -> list[GapFillRequest]:
    """Store the gaps as they now are, and return a request for each new one that a provider may fill."""
    before, after = review(tx, settings, scope, ids)
    _store(tx, before, after)
    if after.is_empty():
        return []
    key = list(tables.GAPS.key)
    raised = after.drop_nulls("requested").join(before.drop_nulls("requested"), key, "anti")
    windows = named(tx, raised).select("symbol", "timeframe", "first", "last")
    return [GapFillRequest(*row) for row in windows.iter_rows()]


def take_request(tx: Transaction, settings: Settings, now: datetime, request: GapFillRequest) -> int:
    """Reopen the gaps that overlap a request's window, and return how many there are."""
    wire.check(request)
    meets = (
        (pl.col("timeframe") == request.timeframe)
        & (pl.col("last") >= request.first.astimezone(UTC))
        & (pl.col("first") <= request.last.astimezone(UTC))
    )
    return reopen(tx, settings, now, resolver.resolve(tx, [request.symbol]), meets)


def reopen(tx: Transaction, settings: Settings, now: datetime, ids: list[int] | None, which: pl.Expr) -> int:
    """Forget what providers have said about some gaps, and return how many will be asked for again."""
    before, gaps = review(tx, settings, Review(now), ids)
    chosen = (which & UNFILLED).fill_null(False)
    state = pl.when(state=GapState.QUARANTINED.value).then("state").otherwise(pl.lit(GapState.OPEN.value))
    fresh = gaps.filter(chosen).with_columns(state, asked=pl.lit(""), attempts=0, retry_at=None, source=None)
    fresh = with_requests(tables.GAPS.conform(fresh), routed_series(tx, settings, now.date(), ids), now)
    _store(tx, before, pl.concat([gaps.filter(~chosen), fresh]))
    return fresh["requested"].count()


def current(
    snapshot: Snapshot,
    settings: Settings,
    now: datetime,
    ids: list[int] | None,
    timeframe: str | None,
    states: Sequence[GapState],
) -> pl.DataFrame:
    """List gaps as the `gaps` view does, but as of `now` rather than the last run."""
    gaps = named(snapshot, review(snapshot, settings, Review(now), ids)[1])
    wanted = gaps.filter(pl.col("state").is_in([state.value for state in states]))
    return wanted.filter(timeframe=timeframe) if timeframe else wanted


def states_named(names: str | Iterable[str] | None) -> list[GapState]:
    """Read the names of states. "all" means every state, and None those whose bars never arrived."""
    listed = as_list(states.NOT_RECEIVED if names is None else names)
    return list(GapState) if "all" in listed else [GapState(name) for name in listed]


def named(snapshot: Snapshot, gaps: pl.DataFrame) -> pl.DataFrame:
    """Put stored gaps into the columns of the view."""
    catalog = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol", "active", "delisted"])
    listed = gaps.join(catalog, ID).filter(IN_LIFE)
    return listed.select("symbol", *_SHOWN, ID).sort("symbol", "timeframe", "first")


def review(
    snapshot: Snapshot, settings: Settings, scope: Review, ids: list[int] | None = None
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the stored gaps, and the gaps as they are now."""
    stored, series = snapshot.read(tables.GAPS, ids), routed_series(snapshot, settings, scope.now.date(), ids)
    quarantined = _kept_out(snapshot, ids)
    # A run's last commit mostly has nothing left to review.
    if stored.is_empty() and quarantined.is_empty() and not _may_lack_bars(series, scope):
        return stored, stored
    due = _due(series, stored, quarantined, _sessions_seen_in_peers(snapshot, series), scope)
    outdated, found = [stored.clear()], []
    batch = (pl.col("bars") * _fraction_to_read()).cum_sum().over("timeframe", "market") // _ROWS_AT_ONCE
    for (name, code, _), group in due.group_by("timeframe", "market", batch):
        timeframe, market = Timeframe(name), MARKETS[code]
        runs = _stretches(snapshot, group, timeframe, market)
        spans = runs.group_by(ID).agg(pl.col("start").min(), pl.col("end").max())
        outdated.append(old := _gaps_in_spans(stored, group, spans))
        until = pl.min_horizontal(pl.lit(scope.now, INSTANT), pl.col("delisted").cast(INSTANT))
        tails = spans.join(group.filter(pl.col("kept") | pl.col("ended")), ID).select(
            ID, start="end", end=until + timedelta(days=8)
        )
        closed_by = scope.now - settling(market, settings.gate)
        also = _unlisted_sessions(snapshot, timeframe, market, spans.select(pl.min("start").dt.date()).item())
        inside = missing_bars.missing(missing_bars.between(runs), timeframe, market, None, also)
        after = missing_bars.missing(tails, timeframe, market, closed_by, also)
        slots = pl.concat([inside, after.with_columns(pl.col("hole") + runs.height)]).sort(ID, "at")
        slots = _without_untraded(slots, snapshot, timeframe)
        slots = drop_unquoted(slots.with_columns(timeframe=pl.lit(name)), group, "at").drop("timeframe")
        if not old.is_empty():
            found.append(states.mark_filled(old, slots, spans, scope.run))
        if not slots.is_empty():
            found.append(_with_states(slots, timeframe, group, old, quarantined, scope))
    if stored.is_empty() and not found:
        return stored, stored
    kept = stored.join(pl.concat(outdated), [*SERIES, "first"], "anti")
    gaps = drop_unquoted(pl.concat([kept, *map(tables.GAPS.conform, found)]), series, "first", "last")
    return stored, with_requests(gaps, series, scope.now)


def _may_lack_bars(series: pl.DataFrame, scope: Review) -> bool:
    """Return whether any series has changed, is delisted, or is to be checked for overdue bars."""
    if scope.tails is None or scope.tails.height:
        return True
    return series["changed_from"].count() > 0 or series["ended"].any()


def _gaps_in_spans(stored: pl.DataFrame, series: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Select the stored gaps of `series` that lie after the first bar that was read again."""
    if stored.is_empty():
        return stored
    whole = (pl.col("start").dt.date() >= _SINCE).fill_null(True) | (pl.col("first") >= _SINCE)
    anchors = series.join(spans, ID, "left").select(*SERIES, anchor=pl.when(~whole).then("start"))
    inside = (pl.col("first") > pl.col("anchor")).fill_null(True)
    return stored.join(anchors, SERIES).filter(inside).drop("anchor")


def _without_untraded(slots: pl.DataFrame, snapshot: Snapshot, timeframe: Timeframe) -> pl.DataFrame:
    """Drop the missing bars in which the tick store shows that nothing traded."""
    if slots.is_empty() or not timeframe.intraday:
        return slots
    ticks = TickStore(Store(snapshot.root, Bus())).snapshot()
    spans = (
        ticks.read(COVERAGE, slots[ID].unique())
        .sort(ID, "first")
        .select(ID, at="first", until=pl.col("last").cum_max().over(ID))
    )
    end = pl.col("at") + timeframe.length
    quiet = slots.join_asof(spans, on="at", by=ID, check_sortedness=False).filter(pl.col("until") >= end)
    lost = ticks.read(HOLES, spans[ID]).filter(pl.col("state") != "filled").select(ID, "first", "last")
    unsure = (
        quiet.select(ID, "at").join(lost, ID).filter(pl.col("first") < end, pl.col("last") >= pl.col("at"))
    )
    return slots.join(quiet.join(unsure, [ID, "at"], "anti"), [ID, "at"], "anti", maintain_order="left")


def _unlisted_sessions(
    snapshot: Snapshot, timeframe: Timeframe, market: Market, start: date | None
) -> tuple[date, ...]:
    """List the sessions from `start` on that only the bars show. Their trading hours are unknown."""
    if timeframe.intraday or start is None:
        return ()
    return tuple(observed_days(snapshot, market, start).filter("trading", "known")["date"])


def _sessions_seen_in_peers(snapshot: Snapshot, series: pl.DataFrame) -> pl.DataFrame:
    """Give the first day of each daily series that other instruments' new bars show to be a session."""
    daily = series.filter(timeframe=Timeframe.D1.value)
    changes = daily.group_by("market").agg(pl.min("changed_from")).drop_nulls()
    firsts = {
        code: min(_unlisted_sessions(snapshot, Timeframe.D1, MARKETS[code], start), default=None)
        for code, start in changes.iter_rows()
    }
    since = pl.col("market").replace_strict(firsts, default=None, return_dtype=pl.Date)
    return daily.filter(since < pl.col("last")).select(*SERIES, since=since)


def _due(
    series: pl.DataFrame,
    stored: pl.DataFrame,
    quarantined: pl.DataFrame,
    new_sessions: pl.DataFrame,
    scope: Review,
) -> pl.DataFrame:
    """Find the series to review, each with the first day to look at as `since`."""
    unfilled = stored.filter(UNFILLED)
    judged = series if scope.tails is None else series.join(scope.tails, SERIES, "semi")
    days = [
        series.select(*SERIES, since="changed_from"),
        new_sessions,
        judged.filter("kept").select(*SERIES, since=pl.col("last") + timedelta(days=1)),
        quarantined.filter(run=scope.run).select(*SERIES, since="date"),
    ]
    if series["ended"].any():
        days.append(_unlisted_last_sessions(series.filter("ended"), unfilled))
    if unfilled.height:
        # A gap after the last bar is dropped once the series is no longer fetched.
        trailing = unfilled.join(series.filter(~pl.col("kept")), SERIES, suffix="_bar").filter(
            pl.col("last_date") > pl.col("last_bar"), ~(pl.col("ended") & IN_LIFE)
        )
        asked = scope.answers.group_by(SERIES).agg(pl.col("start").min())
        answered = unfilled.join(asked, SERIES).filter(pl.col("last") >= pl.col("start"))
        days += [gaps.select(*SERIES, since="first_date") for gaps in (trailing, answered)]
    since = pl.concat(days).drop_nulls().group_by(SERIES).agg(_SINCE.min())
    return series.join(since, SERIES).sort(ID)


def _unlisted_last_sessions(ended: pl.DataFrame, unfilled: pl.DataFrame) -> pl.DataFrame:
    """Give `since` for the delisted series whose bars and gaps both stop before their last session."""
    listed = unfilled.group_by(SERIES).agg(pl.max("last_date"))
    following = pl.max_horizontal("last", "last_date") + timedelta(days=1)
    trades = pl.col("market").is_in(EVERY_DAY) | (pl.business_day_count(following, "delisted") > 0)
    short = ended.join(listed, SERIES, "left").filter(following < pl.col("delisted"), trades)
    return short.select(*SERIES, since=pl.col("last") + timedelta(days=1))


def _fraction_to_read() -> pl.Expr:
    days = (pl.col("last") - pl.max_horizontal("first", "since")).dt.total_days() + 1
    return (days / ((pl.col("last") - pl.col("first")).dt.total_days() + 1)).fill_null(0).clip(0)


def _stretches(
    snapshot: Snapshot, series: pl.DataFrame, timeframe: Timeframe, market: Market
) -> pl.DataFrame:
    """Find each series' unbroken runs of bars, starting from a bar before `since` or from its first."""
    found = [pl.DataFrame(schema={ID: pl.Int32, "start": INSTANT, "end": INSTANT})]
    wanted, margin = series.filter(pl.col("bars") > 0), timedelta(days=3 if timeframe.intraday else 7)

    def read(unlisted: tuple[date, ...], group: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the runs that were found, and the series that must be read from further back."""
        first = cast(date, group["start"].min())
        rows = snapshot.scan(tables.bars(timeframe), group[ID], first)
        bars = (rows.filter(REGULAR) if timeframe.intraday else rows).select(ID, timeframe.key).collect()
        runs = missing_bars.stretches(bars, timeframe, market, unlisted)
        seen = group.join(runs.group_by(ID).agg(seen=pl.col("start").min().dt.date()), ID, "left")
        # A trading date and its date in UTC may differ by a day.
        anchored = (pl.col("seen") + timedelta(days=1) < _SINCE).fill_null(False)
        short = seen.filter(~anchored, pl.col("first") < first).select(series.columns)
        return runs.join(short, ID, "anti"), short

    while not wanted.is_empty():
        start = pl.min_horizontal("since", "last") - margin
        # Series that reach about equally far back are read together, so one backfill slows no other.
        age = pl.when(start > pl.col("first")).then((start.max() - start).dt.total_days().log1p().floor())
        whole = pl.when(start <= pl.col("first")).then("bars").cum_sum() // _BATCH_ROWS
        groups = wanted.with_columns(start=start, age=age, batch=whole).partition_by("age", "batch")
        unlisted = _unlisted_sessions(snapshot, timeframe, market, wanted.select(start.min()).item())
        runs, short = zip(*side_by_side(partial(read, unlisted), groups), strict=True)
        found += runs
        wanted, margin = pl.concat(short), margin * 6
    return pl.concat(found).sort(ID, "start")


def _kept_out(snapshot: Snapshot, ids: list[int] | None) -> pl.DataFrame:
    """List the bars that are quarantined, discarded or removed by a fix."""
    if not snapshot.has(tables.QUARANTINE) and not snapshot.has(tables.REMOVALS):
        return _NONE_KEPT_OUT
    quarantined = snapshot.scan(tables.QUARANTINE, ids).filter(pl.col("state").is_in(["held", "discarded"]))
    standing = snapshot.scan(tables.REMOVALS, ids).filter(pl.col("lifted_by").is_null())
    removed = standing.select(*_PLACE, reason=pl.lit("removed by a fix"))
    rows = pl.concat([quarantined.select(*_PLACE, "reason"), removed]).drop_nulls("timeframe")
    return rows.with_columns(at=pl.coalesce("ts", pl.col("date").cast(INSTANT))).collect()


def _with_states(
    slots: pl.DataFrame,
    timeframe: Timeframe,
    series: pl.DataFrame,
    old: pl.DataFrame,
    quarantined: pl.DataFrame,
    scope: Review,
) -> pl.DataFrame:
    if timeframe.intraday:
        slots = with_time_columns(slots.with_columns(ts="at"), timeframe, series).drop("ts")
    else:
        slots = slots.with_columns(date=pl.col("at").dt.date())
    slots = slots.filter(
        (pl.col("date") < pl.col(ID).replace_strict(series[ID], series["delisted"])).fill_null(True)
    )
    slots = states.with_known_states(slots, old)
    slots = states.with_answers(slots, scope.answers.filter(timeframe=timeframe.value), scope.run, scope.now)
    kept_out = quarantined.filter(timeframe=timeframe.value).select(ID, "at", "reason")
    slots = states.with_quarantined(slots, kept_out, timeframe.length)
    return states.group_into_gaps(slots).with_columns(timeframe=pl.lit(timeframe.value))


def with_requests(gaps: pl.DataFrame, series: pl.DataFrame, now: datetime) -> pl.DataFrame:
    """Mark as requested each gap that some provider has yet to answer."""
    sources = series.select(*SERIES, "provider", "fallback", "finer", "active", "delisted")
    fillable = UNFILLED & IN_LIFE & (unasked("provider") | unasked("fallback"))
    waiting = (
        pl.when(fillable)
        .then(pl.lit(NOT_ASKED))
        .otherwise(pl.format("its {} bars are incomplete", "finer").fill_null(NO_PROVIDER))
    )
    return (
        gaps.join(sources, SERIES)
        .with_columns(
            requested=pl.when(fillable).then(pl.col("requested").fill_null(now)),
            cause=pl.when(state=GapState.OPEN.value).then(waiting).otherwise("cause"),
        )
        .select(gaps.columns)
        .sort(tables.GAPS.key)
    )


def _store(tx: Transaction, before: pl.DataFrame, after: pl.DataFrame) -> None:
    def only_in(rows: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
        return rows.join(others, rows.columns, "anti", nulls_equal=True)

    if not after.equals(before):
        tx.swap(tables.GAPS, only_in(before, after).select(*SERIES, "first"), only_in(after, before))
