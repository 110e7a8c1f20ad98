"""Delisting an instrument, splitting off a later company that reused its ticker, and relisting."""

from datetime import date

import polars as pl

from mdlake.catalog import ciks, instruments, mappings, tickers
from mdlake.catalog.delistings import last_bar, set_delisting
from mdlake.catalog.routing import missing_mappings
from mdlake.catalog.spans import DAY, Span
from mdlake.catalog.tickers import Tickers
from mdlake.config import GateSettings
from mdlake.identity.change import Change, make_change
from mdlake.ingest import edit, revisions
from mdlake.model.errors import UsageError
from mdlake.model.faults import FLAGS_AS_MASK, FLAGS_AS_TEXT, STEP_FLAGS
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context, derived_timeframes
from mdlake.pipeline.commit import Commit
from mdlake.store import tables
from mdlake.store.tables.catalog import NOTES
from mdlake.store.tables.fundamentals import FUNDAMENTAL_REVISIONS, METRIC_REVISIONS
from mdlake.store.tables.gaps import DERIVED_TIMEFRAMES
from mdlake.store.tables.lists import FROM_LISTS, LIST_ENTRIES
from mdlake.store.transaction import Transaction

_DAY = pl.col("date")


def delist(context: Context, instrument_id: int, day: date) -> Change:
    """Delist an instrument. `day` is its first day without trading, or the day of its last bar."""
    return make_change(
        context, "delist", instrument_id, lambda commit: _delist(commit.tx, instrument_id, day)
    )


def relist(context: Context, instrument_id: int) -> Change:
    return make_change(context, "relist", instrument_id, lambda commit: _relist(commit.tx, instrument_id))


def split(context: Context, instrument_id: int, day: date) -> Change:
    """Delist an instrument, and move all that it has from `day` on to a successor with the same ticker."""
    return make_change(context, "delist", instrument_id, lambda commit: [_split(commit, instrument_id, day)])


def _delist(tx: Transaction, instrument_id: int, day: date) -> list[str]:
    row, newest = instruments.row_of(tx, instrument_id), last_bar(tx, instrument_id)
    if newest and newest > day:
        raise UsageError(
            f"{row['symbol']} has bars after {day}, through {newest}. If that was its last day, use "
            f"--on {newest + DAY}. If the bars from {day} on are another company's, add --split."
        )
    set_delisting(tx, instrument_id, day + DAY if newest == day else day)
    return [f"It has a bar on {day}, so that counts as its last day."] if newest == day else []


def _relist(tx: Transaction, instrument_id: int) -> list[str]:
    row = instruments.row_of(tx, instrument_id)
    if not row["delisted"]:
        raise UsageError(f"{row['symbol']} is not delisted.")
    set_delisting(tx, instrument_id, None)
    return []


def _split(commit: Commit, instrument_id: int, day: date) -> str:
    tx = commit.tx
    row, known, series = (
        instruments.row_of(tx, instrument_id),
        Tickers(tx),
        tx.read(tables.SERIES, [instrument_id]),
    )
    if not ((series["first"] < day).any() and (series["last"] >= day).any()):
        raise UsageError(f"{row['symbol']} has no bars on one side of {day}, so there is nothing to split.")
    ciks.forget(tx, instrument_id)
    ticker, mapped = known.newest(instrument_id).ticker, tx.read(tables.PROVIDER_SYMBOLS, [instrument_id])
    set_delisting(tx, instrument_id, day)
    successor, note = tickers.add_issuer(tx, ticker, Span(day, known.life(instrument_id).last))
    kept = {name: row[name] for name in ("name", "currency", "provider", "pinned", "timeframes", "active")}
    instruments.overwrite(tx, successor, **kept)
    instruments.overwrite(tx, instrument_id, name=None)
    to_successor = pl.lit(successor, pl.Int32).alias(ID)
    mappings.add(tx, _since(mapped, day).with_columns(to_successor))
    mappings.add(tx, missing_mappings(tx, [successor]))

    bars = {timeframe: tx.read(tables.bars(timeframe), [instrument_id]) for timeframe in Timeframe}
    later = {timeframe: rows.filter(day <= _DAY) for timeframe, rows in bars.items()}
    actions = tx.read(tables.ACTIONS, [instrument_id], day)
    # Earlier bars from an adjusted file must no longer be restated by the successor's actions.
    earlier = {
        timeframe: rows.filter(day > _DAY, pl.col("adjusted_to") >= day).with_columns(adjusted_to=day - DAY)
        for timeframe, rows in bars.items()
    }
    commit.edit(edit.Edit(earlier, later, remove_actions=actions, restoring=True), counted=False)
    given = {timeframe: rows.with_columns(to_successor) for timeframe, rows in later.items()}
    commit.edit(
        edit.Edit(given, put_actions=actions.with_columns(to_successor), restoring=True), counted=False
    )
    moved = revisions.revisions_of(tx, [instrument_id]).filter(day <= _DAY)
    revisions.transfer(tx, moved.with_columns(to_successor.alias("successor")), commit.run)
    clear_first_moves(tx, [successor], commit.settings.gate, commit.run)
    _divide_records(tx, instrument_id, successor, day)
    derived_timeframes.register(tx, tx.read(DERIVED_TIMEFRAMES, [instrument_id]).with_columns(to_successor))
    return note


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


def _divide_records(tx: Transaction, instrument_id: int, successor: int, day: date) -> None:
    """Move the other tables' rows from `day` on to the successor."""
    only, to_successor = pl.DataFrame({ID: [instrument_id]}), pl.lit(successor, pl.Int32).alias(ID)
    for table, column in [
        (tables.QUARANTINE, "date"),
        (tables.REMOVALS, "date"),
        (NOTES, "date"),
        (tables.FUNDAMENTALS, "known"),
        (FUNDAMENTAL_REVISIONS, "known"),
        (tables.METRICS, "known"),
        (METRIC_REVISIONS, "known"),
    ]:
        owner = pl.when(pl.col(column) >= day).then(to_successor).otherwise(ID)
        tx.swap(table, only, tx.read(table, [instrument_id]).with_columns(owner))
    for table in (tables.MEMBERS, LIST_ENTRIES, tables.ACTION_COVERAGE):
        spans = tx.read(table, [instrument_id])
        before = spans.filter(pl.col("first").fill_null(date.min) < day)
        parts = [
            before.with_columns(last=pl.min_horizontal("last", pl.lit(day - DAY))),
            _since(spans, day).with_columns(to_successor),
        ]
        tx.swap(table, only, pl.concat(parts))
    tx.append(FROM_LISTS, tx.read(FROM_LISTS, [instrument_id]).with_columns(to_successor))
    for table, column in [(tables.GAPS, "last_date"), (tables.SCAN_HITS, "date"), (tables.DOUBTS, "date")]:
        found = tx.read(table, [instrument_id])
        tx.swap(table, only, found.filter(pl.col(column) < day))


def _since(spans: pl.DataFrame, day: date) -> pl.DataFrame:
    reaching = spans.filter(pl.col("last").fill_null(date.max) >= day)
    return reaching.with_columns(first=pl.max_horizontal("first", pl.lit(day)))
