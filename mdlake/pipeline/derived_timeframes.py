"""Derived timeframes, which are built from finer bars and rebuilt whenever those change."""

from datetime import date, timedelta
from typing import cast

import polars as pl

from mdlake.catalog.routing import SERIES
from mdlake.events import Notice
from mdlake.ingest.batch import Batch
from mdlake.ingest.precedence import same_values
from mdlake.model.enums import Basis, Rank
from mdlake.model.errors import UsageError
from mdlake.model.faults import REGULAR
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID, OHLCV
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context
from mdlake.pipeline.commit import Commit
from mdlake.prices import segments
from mdlake.prices.resample import FACTORS, resample
from mdlake.research.stored_features import update_features
from mdlake.store import tables
from mdlake.store.scratch import ScratchSnapshots
from mdlake.store.series import mark_changed
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.gaps import DERIVED_TIMEFRAMES
from mdlake.store.transaction import Transaction

BUILD = "build"
_EVERY_INSTRUMENT = 0  # as an id in the table, this also covers instruments that are added later
_ROWS_AT_ONCE = 1_000_000
_RANK = max(Rank)
BUILT = pl.col("source").str.starts_with("built from ")
_LENGTH = pl.col("timeframe").replace_strict({each.value: each.length for each in Timeframe})
# Rebuilding this far back picks up a week that was complete before it closed, such as before a holiday.
_LOOK_BACK = timedelta(days=7)
_RESCALED = 1e-3
_MANY = 100  # building more series than this for a reader takes long enough to deserve a notice
# This is stored as the table's note. Change it with the rules for weeks, and every lake rebuilds them.
_WEEK_RULES = "weeks are adjusted for dividends, and yields need no bar on a bond holiday"


def build(commit: Commit) -> None:
    """Rebuild the derived series whose finer bars changed, or whose instruments this run asked for."""
    tx = commit.tx
    derived = tx.read(DERIVED_TIMEFRAMES)
    if derived.is_empty():
        return
    for name in derived.filter(pl.col(ID) == _EVERY_INSTRUMENT)["timeframe"]:
        register(tx, sources_for(tx, Timeframe(name), None).join(derived, SERIES, "anti"))
    derived = tx.read(DERIVED_TIMEFRAMES)
    if outdated := tx.note(DERIVED_TIMEFRAMES) != _WEEK_RULES:
        tx.reset(DERIVED_TIMEFRAMES, derived, _WEEK_RULES)
    asked = pl.col(ID).is_in(commit.log.items()[ID].implode())
    # Finer timeframes come first, since one derived series may feed another.
    for timeframe in (each for each in Timeframe if each in set(derived["timeframe"])):
        own = derived.filter(timeframe=timeframe.value).select(ID, timeframe="finer")
        changed = "first" if outdated and timeframe is Timeframe.W1 else "changed_from"
        due = (
            own.join(tx.read(tables.SERIES, own[ID]), SERIES)
            .join(tx.read(tables.INSTRUMENTS, own[ID]).select(ID, "symbol", "market"), ID)
            .with_columns(since=pl.min_horizontal(changed, pl.when(asked).then("last")) - _LOOK_BACK)
            .drop_nulls("since")
            .sort(ID)
        )
        age = (pl.col("since").max() - pl.col("since")).dt.total_days().log1p().floor().alias("age")
        chunk = (
            pl.when(pl.col("since") <= pl.col("first")).then("bars").otherwise(0).cum_sum() // _ROWS_AT_ONCE
        )
        for _, group in due.group_by("timeframe", "market", age, chunk.alias("batch")):
            _rebuild(commit, timeframe, group)


def _rebuild(commit: Commit, timeframe: Timeframe, due: pl.DataFrame) -> None:
    finer, market = Timeframe(due["timeframe"][0]), MARKETS[due["market"][0]]
    since, key, source = cast(date, due["since"].min()), [ID, timeframe.key], f"built from {finer}"
    regular = commit.tx.scan(tables.bars(finer), due[ID], since - _LOOK_BACK).filter(REGULAR)
    parts = segments.together(regular.select(ID, *finer.time_columns, *OHLCV, *FACTORS).collect())
    bars = resample(parts, finer, timeframe, market, due).filter(pl.col("date") >= since)
    stored = commit.tx.read(tables.bars(timeframe), due[ID], since)

    paired = stored.filter(BUILT).join(bars, key, "left", suffix="_new")
    # Withdraw bars that were rescaled together, or the merge would mistake them for another company's.
    moved = (pl.col("close_new") / pl.col("close") - 1).abs() > _RESCALED
    withdrawn = paired.filter(pl.col("close_new").is_null() | (moved & (moved.sum().over(ID) > 1)))
    commit.withdraw(timeframe, withdrawn)

    existing = stored.select(*key, *OHLCV, ours=BUILT)
    changed_bars = bars.join(existing, key, "left", suffix="_old").filter(
        pl.col("ours").fill_null(True), ~same_values()
    )
    if changed_bars.is_empty():
        return
    batch = Batch(timeframe, source, Basis.TRADED, _RANK, changed_bars[bars.columns])
    commit.deliver(batch, due.join(changed_bars, ID, "semi").select(ID, "symbol"), newest=False)


def start(tx: Transaction, timeframe: Timeframe, ids: list[int] | None) -> None:
    """Derive `timeframe` from now on, for these instruments or for all."""
    derived = sources_for(tx, timeframe, ids)
    without_finer = tx.read(tables.INSTRUMENTS, ids or []).join(derived, ID, "anti")["symbol"]
    if derived.is_empty() or len(without_finer):
        raise UsageError(
            f"{without_finer[0] if len(without_finer) else 'This lake'} has no bars finer than {timeframe}. "
            "Import some, or fetch them with `mdlake refresh --timeframe`."
        )
    register(tx, derived)
    if ids is None:
        tx.put(DERIVED_TIMEFRAMES, pl.DataFrame({ID: _EVERY_INSTRUMENT, "timeframe": timeframe.value}))


def register(tx: Transaction, derived: pl.DataFrame) -> None:
    """Add series to the derived timeframes. The next `build` makes new ones from their first day."""
    new = DERIVED_TIMEFRAMES.conform(derived).join(
        tx.read(DERIVED_TIMEFRAMES), list(DERIVED_TIMEFRAMES.columns), "anti"
    )
    tx.put(DERIVED_TIMEFRAMES, new)
    mark_changed(tx, new.select(ID, timeframe="finer"))


def sources_for(snapshot: Snapshot, timeframe: Timeframe, ids: list[int] | None) -> pl.DataFrame:
    """Choose the finer series to derive from: the one that starts first, and of those the coarsest."""
    stored = snapshot.read(tables.SERIES, ids).filter(pl.col("bars") > 0, timeframe.length > _LENGTH)
    best = stored.sort(pl.col("first"), -_LENGTH).unique(ID, keep="first")
    return best.select(ID, timeframe=pl.lit(timeframe.value), finer="timeframe")


def preview(
    context: Context, snapshot: Snapshot, cache: ScratchSnapshots, timeframe: Timeframe, ids: list[int] | None
) -> Snapshot:
    """Return a scratch snapshot in which `timeframe` is built for the instruments with only finer bars."""
    stored = snapshot.read(tables.SERIES, ids).filter(pl.col("bars") > 0, timeframe=timeframe.value)
    derived = sources_for(snapshot, timeframe, ids).join(stored, ID, "anti").sort(ID)

    def build_missing(tx: Transaction) -> None:
        if derived.height > _MANY:
            notice = f"Building {timeframe} bars. `mdlake build {timeframe}` stores them for good."
            context.store.bus.publish(Notice(notice))
        register(tx, derived)
        build(Commit(context, tx, tx.serial("run")))
        update_features(tx, context.settings)

    if derived.is_empty():
        return snapshot
    return cache.of(snapshot, (derived.rows(), context.settings), build_missing)
