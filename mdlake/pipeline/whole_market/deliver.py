"""Delivering a whole market's days to the merge. The rows stay in frames all the way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import groupby

import polars as pl

from mdlake.catalog.spans import DAY
from mdlake.gaps.states import ANSWERS, UNPUBLISHED
from mdlake.ingest.actions import KEY
from mdlake.ingest.batch import BATCH_ACTIONS, COVERAGE, Batch
from mdlake.ingest.merge import MergeResult
from mdlake.ingest.rescaling import with_later_growth
from mdlake.ledger import doubts
from mdlake.ledger.runs import FAILED
from mdlake.model.enums import ActionKind, Basis, GapState
from mdlake.model.schemas import ID, INSTANT, OHLCV, PRICES
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.plan import MANY_ACTIONS, settled_history
from mdlake.pipeline.whole_market import progress
from mdlake.pipeline.whole_market.plan import Job, Leg
from mdlake.pipeline.whole_market.progress import BARS
from mdlake.prices import factors
from mdlake.providers.bulk_tasks import BulkReply
from mdlake.providers.contract import BULK_ACTIONS, BULK_BARS, Cause, ProviderError
from mdlake.store import tables
from mdlake.store.series import advance_fetched
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.market_days import MARKET_SYMBOLS

_DAY, _FIRST, _LAST = pl.col("date"), pl.col("first"), pl.col("last")
_IS_OWN = _DAY.is_between(_FIRST.fill_null(date.min), _LAST.fill_null(date.max))
_DAILY = Timeframe.D1


@dataclass(frozen=True)
class Actions:
    """A market's whole list of one kind of action, for some days."""

    kind: ActionKind
    first: date
    last: date
    rows: pl.DataFrame

    def within(self, first: date, last: date) -> "Actions":
        first, last = max(first, self.first), min(last, self.last)
        return Actions(self.kind, first, last, self.rows.filter(_DAY.is_between(first, last)))


@dataclass(frozen=True)
class Part:
    """The replies for consecutive days of one leg, in date order, with the actions of those days."""

    leg: Leg
    days: Sequence[BulkReply]
    actions: Sequence[Actions]
    ends_history: bool = False  # the provider has nothing older


def deliver(commit: Commit, job: Job, part: Part, splits: pl.DataFrame) -> Job:
    """Merge a part, and record how far that brings each instrument. Return the job as it then stands.

    `splits` are all that this job has fetched, since the lake may not have the later ones yet.
    """
    tx, name = commit.tx, job.provider.name
    # An instrument may have been deleted while its bars were on their way.
    job = replace(job, wants=job.wants.join(tx.read(tables.INSTRUMENTS), ID, "semi"))
    symbols = _symbols(job)
    received = pl.concat([pl.DataFrame(schema=BULK_BARS), *(reply.page.rows for reply in part.days)])
    bars = _as_traded(tx, _own(received, symbols), part, _own(splits, symbols))
    listed = pl.concat([pl.DataFrame(schema=BULK_ACTIONS), *(each.rows for each in part.actions)])
    answered = [reply.request.last for reply in part.days if not reply.error]
    _record_reads(commit, job, part, received)
    batch = Batch(
        _DAILY,
        name,
        Basis.TRADED,
        job.rank,
        bars,
        _own(listed, symbols).select(*BATCH_ACTIONS),
        _coverage(tx, job, part.actions, symbols),
        job.deliberate,
        settled=_settled(commit, job, part),
        market_days=pl.Series("date", answered, pl.Date),
    )
    commit.answers = pl.concat([commit.answers, _answers(tx, job, part)])
    items = job.wants.select(ID, "symbol").unique(ID)
    merged = commit.deliver(batch, items, now=job.now, newest=part.leg.recent)
    commit.log.skip_unasked(name, job.market.code, received.height - bars.height)
    if not job.fills:
        advance_fetched(tx, _DAILY, merged.reached, [])
    _settle_doubts(commit, batch, merged, job)
    return _advance(commit, job, part, merged) if job.is_tracked and not part.leg.audit else job


def _symbols(job: Job) -> pl.DataFrame:
    """List each provider symbol with its instrument, and the days on which that wants its rows."""
    wanted = job.wants.group_by(ID).agg(pl.col("start").fill_null(date.min).min(), pl.max("end"))
    return job.symbols.join(wanted, ID).select(
        ID,
        symbol="provider_symbol",
        first=pl.max_horizontal("first", "start"),
        last=pl.min_horizontal("last", "end"),
    )


def _own(rows: pl.DataFrame, symbols: pl.DataFrame) -> pl.DataFrame:
    """Keep the rows of the lake's instruments, with an id in place of the symbol, and sort them."""
    numbered = rows.with_row_index("row").lazy().join(symbols.lazy(), "symbol").filter(_IS_OWN)
    if symbols.select(ID, "symbol").is_duplicated().any():  # two gaps' windows may share days
        numbered = numbered.unique([ID, "row"])
    return numbered.sort(ID, "date", "row").select(ID, *rows.columns[1:]).collect()


def _as_traded(snapshot: Snapshot, bars: pl.DataFrame, part: Part, fetched: pl.DataFrame) -> pl.DataFrame:
    """Undo the later splits in the columns that the provider has adjusted for them."""
    if not any(reply.page.split_adjusted for reply in part.days):
        return bars
    stored = snapshot.read(tables.ACTIONS, bars[ID].unique())
    splits = pl.concat([stored, tables.ACTIONS.conform(fetched)]).filter(
        factors.IS_SPLIT, pl.col("value") > 0
    )
    bars = with_later_growth(bars, factors.with_known_steps(splits.unique(KEY, keep="first")))

    def undone(name: str) -> pl.Expr:
        days = [reply.request.last for reply in part.days if name in reply.page.split_adjusted]
        growth, value = pl.col("growth"), pl.col(name)
        traded = (value * growth).round(8) if name in PRICES else (value / growth).round()
        return (
            pl.when(_DAY.is_in(pl.Series(days, dtype=pl.Date).implode()), growth != 1)
            .then(traded)
            .otherwise(value)
        )

    return bars.select(ID, "date", *(undone(name).alias(name) for name in OHLCV))


def _coverage(snapshot: Snapshot, job: Job, lists: Sequence[Actions], symbols: pl.DataFrame) -> pl.DataFrame:
    """List the days for which each instrument's actions are complete.

    They begin with its symbol's first bar. Earlier actions are listed under another ticker, or not at all.
    """
    seen = job.source.read(snapshot, MARKET_SYMBOLS).select(symbol="provider_symbol", seen="first")
    symbols = symbols.join(seen, "symbol").with_columns(first=pl.max_horizontal("first", "seen"))
    spans, source = [pl.DataFrame(schema=COVERAGE)], job.provider.name
    for each in lists:
        if each.rows.is_empty():
            # A market does not lose all its dividends at once, so that list was sent empty by mistake.
            known = snapshot.read(tables.ACTIONS).filter(source=source, kind=each.kind.value)
            if known.filter(_DAY.is_between(each.first, each.last))[ID].n_unique() >= MANY_ACTIONS:
                continue
        days = {"first": _FIRST.clip(each.first, None), "last": _LAST.clip(None, each.last)}
        spans.append(symbols.with_columns(kind=pl.lit(each.kind.value), **days).select(*COVERAGE))
    return pl.concat(spans).filter(_FIRST <= _LAST)


def _settled(commit: Commit, job: Job, part: Part) -> pl.DataFrame:
    """Protect the stored history of each instrument, unless these days are new to it."""
    wants = job.wants.clear() if job.deliberate else job.wants
    if job.is_tracked and part.days:
        wants = wants.remove(pl.col("loading") & (part.days[0].request.last < _FIRST).fill_null(True))
    return settled_history(commit.tx, wants[ID].unique(), commit.settings.refresh, job.now)


def _answers(snapshot: Snapshot, job: Job, part: Part) -> pl.DataFrame:
    """Say why any bar that is still missing on these days was not given, in the columns of `ANSWERS`."""
    name, ranges = job.provider.name, []
    unpublished = {reply.request.last for reply in unpublished_days(job, part.days)}

    def verdict(reply: BulkReply) -> tuple[GapState, str]:
        if reply.error:
            return GapState.TOO_OLD if reply.error.cause is Cause.TOO_OLD else GapState.FAILED, str(
                reply.error
            )
        if reply.request.last in unpublished:
            return GapState.EMPTY, UNPUBLISHED
        return GapState.EMPTY, f"{name} has no bars for it"

    # A failed audit says nothing new about a gap.
    for (state, cause), replies in groupby(part.days, verdict):
        days = [reply.request.last for reply in replies]
        if state is GapState.EMPTY or not part.leg.audit:
            ranges.append((days[0], days[-1] + DAY, state.value, cause))
    answers = _answers_for(job, ranges)
    if (
        part.leg.backward
        and job.is_tracked
        and ranges
        and ranges[-1][2] == GapState.EMPTY
        and not unpublished
    ):
        # The days up to a series' first bar were read before. They become gaps once it has an older bar.
        firsts = snapshot.read(tables.SERIES).filter(timeframe=_DAILY.value).select(ID, "first")
        newest = pl.col("start") == pl.col("start").max()
        end = pl.when(newest).then(pl.max_horizontal("end", _FIRST.cast(INSTANT))).otherwise("end")
        answers = answers.join(firsts, ID, "left").with_columns(end=end).drop("first")
    return answers


def _answers_for(job: Job, ranges: Sequence[tuple[date, date, str, str]]) -> pl.DataFrame:
    said = pl.DataFrame(
        ranges, {"start": pl.Date, "end": pl.Date, "state": pl.String, "cause": pl.String}, orient="row"
    )
    wanted = job.wants.select(ID, first="start", last="end").join(said, how="cross")
    answers = wanted.with_columns(
        start=pl.max_horizontal("start", "first").cast(INSTANT),
        end=pl.min_horizontal("end", _LAST + DAY).cast(INSTANT),
        timeframe=pl.lit(_DAILY.value),
        source=pl.lit(job.provider.name),
    )
    return answers.filter(pl.col("start") < pl.col("end")).select(*ANSWERS)


def unpublished_days(job: Job, replies: Sequence[BulkReply]) -> list[BulkReply]:
    """Select the empty replies with no later day's bars after them. `replies` are in date order."""
    if not replies or replies[-1].request.last != job.sessions[-1]:
        return []
    newest = max((reply.request.last for reply in replies if reply.page.rows.height), default=date.min)
    return [reply for reply in replies if reply.request.last > newest and not reply.error]


def _settle_doubts(commit: Commit, batch: Batch, merged: MergeResult, job: Job) -> None:
    """Settle the doubts about these days where the provider has now given the same bars again."""
    if batch.bars.height and commit.tx.has(tables.DOUBTS):
        days = batch.bars.group_by(ID).agg(first=_DAY.min(), last=_DAY.max())
        agreeing = days.remove(pl.col(ID).is_in(merged.disputed.implode()))
        doubts.settle_confirmed(commit.tx, agreeing, merged.unconfirmed, commit.run, job.now)


def _record_reads(commit: Commit, job: Job, part: Part, received: pl.DataFrame) -> None:
    tx, source = commit.tx, job.source
    unpublished = {reply.request.last for reply in unpublished_days(job, part.days)}
    counts = {
        reply.request.last: None if reply.error else reply.page.rows.height
        for reply in part.days
        if reply.request.last not in unpublished
    }
    if part.ends_history:
        older = min(counts, default=part.leg.days[0] + DAY)
        counts |= {day: 0 for day in job.sessions if day < older}
    days = pl.DataFrame(list(counts.items()), {"date": pl.Date, "rows": pl.Int64}, orient="row")
    progress.record_reads(tx, source, BARS, days, job.now)
    progress.record_symbols(tx, source, received)
    sessions = pl.DataFrame({"date": job.sessions})
    for each in part.actions:
        days = sessions.filter(_DAY.is_between(each.first, each.last))
        days = days.join(each.rows.group_by("date").len("rows"), "date", "left").fill_null(0)
        progress.record_reads(tx, source, each.kind, days.cast({"rows": pl.Int64}), job.now)


def _advance(commit: Commit, job: Job, part: Part, merged: MergeResult) -> Job:
    """Extend the days that each instrument has been asked for. A day that failed among them is a gap."""
    days = [reply.request.last for reply in part.days]
    answered = [reply.request.last for reply in part.days if not reply.error]
    traded = [reply.request.last for reply in part.days if reply.page.rows.height]
    # A series whose newest bars are quarantined stays where it is, so that its overlap is checked again.
    blocked = pl.col(ID).is_in(merged.blocked[ID].implode()) & part.leg.recent
    wants = job.wants.remove(blocked)
    if traded:
        wants = wants.with_columns(last=pl.max_horizontal("last", traded[-1]))
    if answered:
        # Days that do not adjoin its own would leave a hole that nothing records.
        adjoins = job.next_session(days[-1]) >= pl.min_horizontal("first", pl.col("end") + DAY)
        extends = pl.col("loading") & _LAST.is_not_null() & (adjoins | (_FIRST.is_null() & part.leg.recent))
        wants = wants.with_columns(
            first=pl.when(extends).then(pl.min_horizontal("first", answered[0])).otherwise("first")
        )
    complete = (_FIRST.fill_null(date.max) <= pl.col("needs_from")) | part.ends_history
    done = pl.col("loading") & _LAST.is_not_null() & complete
    wants = wants.with_columns(
        first=pl.when(done).then(pl.max_horizontal("start", job.sessions[0])).otherwise("first"),
        loading=pl.col("loading") & ~done,
    )
    reached = wants.drop_nulls(["first", "last"]).drop("start").rename({"asked": "start"})
    progress.record_fetched(commit.tx, job.provider.name, reached)
    return replace(job, wants=wants)


def fail(
    commit: Commit, job: Job, days: Sequence[date], error: ProviderError, everyone: bool = False
) -> None:
    """Record that some consecutive days were not fetched, for the instruments that lack one of them."""
    first, last = min(days), max(days)
    lacks = (last > _LAST).fill_null(True) | (pl.col("loading") & (first < _FIRST))
    wants = job.wants.filter(
        lacks | everyone, pl.col("start").fill_null(first) <= last, pl.col("end") >= first
    )
    if job.fills or wants.is_empty():  # a failure to fill a gap is recorded on the gap
        return
    which = first if first == last else f"{first} to {last}"
    values = {
        "timeframe": _DAILY.value,
        "source": job.provider.name,
        "status": FAILED,
        "cause": error.cause.value,
    }
    reason = pl.lit(f"{error} Not fetched: {which}.")
    commit.log.record(
        wants.select(ID, "symbol", reason=reason, **{name: pl.lit(value) for name, value in values.items()})
    )


def answer_failed(commit: Commit, job: Job, days: Sequence[date], error: ProviderError) -> None:
    """Give the gaps on days that were never requested the error that stopped the job."""
    failed = _answers_for(job, [(min(days), max(days) + DAY, GapState.FAILED.value, str(error))])
    commit.answers = pl.concat([commit.answers, failed])
