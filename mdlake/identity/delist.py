"""The end of an instrument's life, and the way back."""

from datetime import date

import polars as pl

from mdlake.catalog import instruments, mappings, tickers
from mdlake.catalog.routing import missing_mappings
from mdlake.catalog.spans import DAY, Span, within
from mdlake.catalog.tickers import Tickers
from mdlake.config import GateSettings
from mdlake.identity.change import Change, report_change
from mdlake.ingest import edit, revisions
from mdlake.model.errors import UsageError
from mdlake.model.faults import FLAGS_AS_MASK, FLAGS_AS_TEXT, STEP_FLAGS
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context, derived_timeframes
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.run import Kind, start_run
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.fundamentals import FUNDAMENTAL_REVISIONS
from mdlake.store.tables.gaps import DERIVED_TIMEFRAMES
from mdlake.store.transaction import Transaction

_DAY = pl.col("date")


def delist(tx: Transaction, holder: int, day: date) -> Change:
    """`day` is the first on which it no longer traded, or the day of its last bar."""
    row, newest = instruments.row_of(tx, holder), last_bar(tx, holder)
    if newest and newest > day:
        raise UsageError(
            f"{row['symbol']} has bars after {day}, through {newest}. If that was its last day, use "
            f"--on {newest + DAY}. If the bars from {day} on are another company's, add --split."
        )
    _end_life(tx, holder, day + DAY if newest == day else day)
    notes = [f"It has a bar on {day}, so that counts as its last day."] if newest == day else []
    return report_change(tx, holder, notes)


def relist(tx: Transaction, holder: int) -> Change:
    row = instruments.row_of(tx, holder)
    if not row["delisted"]:
        raise UsageError(f"{row['symbol']} is not delisted.")
    _end_life(tx, holder, None)
    return report_change(tx, holder, [])


def split(context: Context, holder: int, day: date) -> Change:
    """Delist an instrument, and move all that it has from `day` on to a successor with the same ticker."""
    with start_run(context, "delist", Kind.EDIT) as run, run.last_commit() as commit:
        return report_change(commit.tx, holder, [_split(commit, holder, day)], run.number)


def _split(commit: Commit, holder: int, day: date) -> str:
    tx = commit.tx
    row, known, series = instruments.row_of(tx, holder), Tickers(tx), tx.read(tables.SERIES, [holder])
    if not ((series["first"] < day).any() and (series["last"] >= day).any()):
        raise UsageError(f"{row['symbol']} has no bars on one side of {day}, so there is nothing to split.")
    ticker, mapped = known.newest(holder).ticker, tx.read(tables.PROVIDER_SYMBOLS, [holder])
    _end_life(tx, holder, day)
    heir, news = tickers.add_issuer(tx, ticker, Span(day, known.life(holder).last))
    kept = {name: row[name] for name in ("name", "currency", "provider", "pinned", "timeframes", "active")}
    instruments.overwrite(tx, heir, **kept)
    instruments.overwrite(tx, holder, name=None)
    to_heir = pl.lit(heir, pl.Int32).alias(ID)
    mappings.add(tx, _since(mapped, day).with_columns(to_heir))
    mappings.add(tx, missing_mappings(tx, [heir]))

    bars = {timeframe: tx.read(tables.bars(timeframe), [holder]) for timeframe in Timeframe}
    later = {timeframe: rows.filter(day <= _DAY) for timeframe, rows in bars.items()}
    actions = tx.read(tables.ACTIONS, [holder], day)
    # What the later company's actions did to an adjusted file has been taken out, and must stay out.
    earlier = {
        timeframe: rows.filter(day > _DAY, pl.col("adjusted_to") >= day).with_columns(adjusted_to=day - DAY)
        for timeframe, rows in bars.items()
    }
    commit.edit(edit.Edit(earlier, later, remove_actions=actions, restoring=True), counted=False)
    given = {timeframe: rows.with_columns(to_heir) for timeframe, rows in later.items()}
    commit.edit(edit.Edit(given, put_actions=actions.with_columns(to_heir), restoring=True), counted=False)
    moved = revisions.revisions_of(tx, [holder]).filter(day <= _DAY)
    revisions.hand_over(tx, moved.with_columns(to_heir.alias("heir")), commit.run)
    clear_first_moves(tx, [heir], commit.settings.gate, commit.run)
    _divide_records(tx, holder, heir, day)
    derived_timeframes.register(tx, tx.read(DERIVED_TIMEFRAMES, [holder]).with_columns(to_heir))
    return news


def clear_first_moves(tx: Transaction, ids: list[int], rules: GateSettings, run: int) -> None:
    """Clear the flags that a first bar got by comparison with another company's last."""
    cleared = {}
    for (name,), series in tx.read(tables.SERIES, ids).filter(pl.col("bars") > 0).group_by("timeframe"):
        firsts = tx.read(tables.bars(Timeframe(name)), series[ID]).unique(
            ID, keep="first", maintain_order=True
        )
        flagged = firsts.with_columns(FLAGS_AS_MASK).filter(STEP_FLAGS.is_set)
        cleared[Timeframe(name)] = flagged.with_columns(pl.col("flags") & (~STEP_FLAGS).value).with_columns(
            FLAGS_AS_TEXT
        )
    edit.apply(tx, edit.Edit(cleared, restoring=True), rules, run)


def _divide_records(tx: Transaction, holder: int, heir: int, day: date) -> None:
    only, to_heir = pl.DataFrame({ID: [holder]}), pl.lit(heir, pl.Int32).alias(ID)
    for table, column in [
        (tables.QUARANTINE, "date"),
        (tables.REMOVALS, "date"),
        (tables.FUNDAMENTALS, "known"),
        (FUNDAMENTAL_REVISIONS, "known"),
    ]:
        owner = pl.when(pl.col(column) >= day).then(to_heir).otherwise(ID)
        tx.swap(table, only, tx.read(table, [holder]).with_columns(owner))
    for table in (tables.MEMBERS, tables.ACTION_COVERAGE):
        spans = tx.read(table, [holder])
        before = spans.filter(pl.col("first").fill_null(date.min) < day)
        parts = [
            before.with_columns(last=pl.min_horizontal("last", pl.lit(day - DAY))),
            _since(spans, day).with_columns(to_heir),
        ]
        tx.swap(table, only, pl.concat(parts))
    for table, column in [(tables.GAPS, "last_date"), (tables.SCAN_HITS, "date")]:
        found = tx.read(table, [holder])
        tx.swap(table, only, found.filter(pl.col(column) < day))


def _since(spans: pl.DataFrame, day: date) -> pl.DataFrame:
    reaching = spans.filter(pl.col("last").fill_null(date.max) >= day)
    return reaching.with_columns(first=pl.max_horizontal("first", pl.lit(day)))


def last_bar(snapshot: Snapshot, holder: int) -> date | None:
    # A week's bar is dated by its end, which may come after the last trade.
    series = snapshot.read(tables.SERIES, [holder]).filter(pl.col("timeframe") != Timeframe.W1.value)
    return max(series["last"].drop_nulls(), default=None)


def _end_life(tx: Transaction, holder: int, day: date | None) -> None:
    known = Tickers(tx)
    symbol, current = known.symbols[holder], known.newest(holder)
    if day and day <= current.span.first:
        raise UsageError(f"{symbol} cannot be delisted on {day}: it has its ticker {current.span}.")
    span = Span(current.span.first, day - DAY if day else date.max)
    for rival in known.under(current.ticker):
        if rival.instrument_id != holder and rival.span.meets(span):
            raise UsageError(
                f"{symbol} cannot have the ticker {current.ticker} {span}: it is {known.describe(rival)}. "
                f"If they are one company, run `mdlake merge {symbol} {known.symbols[rival.instrument_id]}`."
            )
    own = [
        each._replace(span=Span(each.span.first)) if each.span.last == current.span.last else each
        for each in known.of(holder)
    ]
    life = Span(last=span.last)
    tickers.record(
        tx, {holder: [each._replace(span=kept) for each in own for kept in within([each.span], life)]}
    )
    instruments.overwrite(tx, holder, delisted=day)
    if not day and symbol != current.ticker and current.ticker not in known.ids:
        instruments.set_symbol(tx, instruments.row_of(tx, holder), current.ticker)
