"""Timeframes that no source gives are built from finer ones, and follow them from then on."""

from datetime import date, timedelta
from typing import cast

import polars as pl

from mdlake.catalog.routing import SERIES
from mdlake.events import Notice
from mdlake.ingest.batch import BATCH_ACTIONS, COVERAGE, Batch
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
from mdlake.prices.aggregation import FACTORS
from mdlake.prices.resample import resample
from mdlake.research.stored_features import update_features
from mdlake.store import tables
from mdlake.store.scratch import ScratchSnapshots
from mdlake.store.series import mark_changed
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.gaps import DERIVED_TIMEFRAMES
from mdlake.store.transaction import Transaction

BUILD = "build"
_EVERY_INSTRUMENT = 0  # in a recipe: also those that have yet to come
_ROWS_AT_ONCE = 1_000_000
_RANK = max(Rank)
BUILT = pl.col("source").str.starts_with("built from ")
_LENGTH = pl.col("timeframe").replace_strict({each.value: each.length for each in Timeframe})
# A bar that was whole before it had closed, as in a week that ends with a holiday, gets another chance.
_LOOK_BACK = timedelta(days=7)
_RESCALED = 1e-3
_MANY = 100  # building more series than this for a reader takes long enough to deserve a notice
# Noted on the recipes table. Change it when the rules for a week change: every lake then rebuilds its weeks.
_WEEK_RULES = "weeks are adjusted for dividends"


def recipes_for(snapshot: Snapshot, timeframe: Timeframe, ids: list[int] | None) -> pl.DataFrame:
    """For instruments with finer bars: the series that reaches back furthest, or the coarsest of those."""
    stored = snapshot.read(tables.SERIES, ids).filter(pl.col("bars") > 0, timeframe.length > _LENGTH)
    best = stored.sort(pl.col("first"), -_LENGTH).unique(ID, keep="first")
    return best.select(ID, timeframe=pl.lit(timeframe.value), finer="timeframe")


def start(tx: Transaction, timeframe: Timeframe, ids: list[int] | None) -> None:
    """Have `timeframe` built for these instruments, or for all, from now on."""
    recipes = recipes_for(tx, timeframe, ids)
    lacking = tx.read(tables.INSTRUMENTS, ids or []).join(recipes, ID, "anti")["symbol"]
    if recipes.is_empty() or len(lacking):
        raise UsageError(
            f"{lacking[0] if len(lacking) else 'This lake'} has no bars finer than {timeframe}. "
            "Import some, or fetch them with `mdlake refresh --timeframe`."
        )
    adopt(tx, recipes)
    if ids is None:
        tx.put(DERIVED_TIMEFRAMES, pl.DataFrame({ID: _EVERY_INSTRUMENT, "timeframe": timeframe.value}))


def adopt(tx: Transaction, recipes: pl.DataFrame) -> None:
    """Have these series built. New ones are built from their first day, by the next `build`."""
    new = DERIVED_TIMEFRAMES.conform(recipes).join(
        tx.read(DERIVED_TIMEFRAMES), list(DERIVED_TIMEFRAMES.columns), "anti"
    )
    tx.put(DERIVED_TIMEFRAMES, new)
    mark_changed(tx, new.select(ID, timeframe="finer"))


def build(commit: Commit) -> None:
    """Bring built series into line with the finer bars that changed, or that this run asked for."""
    tx = commit.tx
    recipes = tx.read(DERIVED_TIMEFRAMES)
    if recipes.is_empty():
        return
    for name in recipes.filter(pl.col(ID) == _EVERY_INSTRUMENT)["timeframe"]:
        adopt(tx, recipes_for(tx, Timeframe(name), None).join(recipes, SERIES, "anti"))
    recipes = tx.read(DERIVED_TIMEFRAMES)
    if outdated := tx.note(DERIVED_TIMEFRAMES) != _WEEK_RULES:
        tx.reset(DERIVED_TIMEFRAMES, recipes, _WEEK_RULES)
    asked = pl.col(ID).is_in(commit.log.items()[ID].implode())
    # Finer ones first, since one built series may feed another.
    for timeframe in (each for each in Timeframe if each in set(recipes["timeframe"])):
        own = recipes.filter(timeframe=timeframe.value).select(ID, timeframe="finer")
        changed = "first" if outdated and timeframe is Timeframe.W1 else "changed_from"
        due = (
            own.join(tx.read(tables.SERIES, own[ID]), SERIES)
            .join(tx.read(tables.INSTRUMENTS, own[ID]).select(ID, "symbol", "market"), ID)
            .with_columns(since=pl.min_horizontal(changed, pl.when(asked).then("last")) - _LOOK_BACK)
            .drop_nulls("since")
            .sort(ID)
        )
        age = (pl.col("since").max() - pl.col("since")).dt.total_days().log1p().floor().alias("age")
        batch = (
            pl.when(pl.col("since") <= pl.col("first")).then("bars").otherwise(0).cum_sum() // _ROWS_AT_ONCE
        )
        for _, group in due.group_by("timeframe", "market", age, batch.alias("batch")):
            _rebuild(commit, timeframe, group)


def _rebuild(commit: Commit, timeframe: Timeframe, due: pl.DataFrame) -> None:
    finer, market = Timeframe(due["timeframe"][0]), MARKETS[due["market"][0]]
    since, key, source = cast(date, due["since"].min()), [ID, timeframe.key], f"built from {finer}"
    regular = commit.tx.scan(tables.bars(finer), due[ID], since - _LOOK_BACK).filter(REGULAR)
    parts = segments.together(regular.select(ID, *finer.time_columns, *OHLCV, *FACTORS).collect())
    bars = resample(parts, finer, timeframe, market).filter(pl.col("date") >= since)
    stored = commit.tx.read(tables.bars(timeframe), due[ID], since)

    paired = stored.filter(BUILT).join(bars, key, "left", suffix="_new")
    # The merge would take several bars that moved together for another company's.
    moved = (pl.col("close_new") / pl.col("close") - 1).abs() > _RESCALED
    withdrawn = paired.filter(pl.col("close_new").is_null() | (moved & (moved.sum().over(ID) > 1)))
    commit.withdraw(timeframe, withdrawn)

    rivals = stored.select(*key, *OHLCV, ours=BUILT)
    news = bars.join(rivals, key, "left", suffix="_old").filter(
        pl.col("ours").fill_null(True), ~same_values()
    )
    if news.is_empty():
        return
    no_actions, no_coverage = pl.DataFrame(schema=BATCH_ACTIONS), pl.DataFrame(schema=COVERAGE)
    delivery = Batch(timeframe, source, Basis.TRADED, _RANK, news[bars.columns], no_actions, no_coverage)
    commit.deliver(delivery, due.join(news, ID, "semi").select(ID, "symbol"), newest=False)


def preview(
    context: Context, snapshot: Snapshot, cache: ScratchSnapshots, timeframe: Timeframe, ids: list[int] | None
) -> Snapshot:
    """Return a scratch snapshot in which `timeframe` is built for the instruments with only finer bars."""
    stored = snapshot.read(tables.SERIES, ids).filter(pl.col("bars") > 0, timeframe=timeframe.value)
    recipes = recipes_for(snapshot, timeframe, ids).join(stored, ID, "anti").sort(ID)

    def build_missing(tx: Transaction) -> None:
        if recipes.height > _MANY:
            notice = f"Building {timeframe} bars. `mdlake build {timeframe}` stores them for good."
            context.store.bus.publish(Notice(notice))
        adopt(tx, recipes)
        build(Commit(context, tx, tx.serial("run")))
        update_features(tx, context.settings)

    if recipes.is_empty():
        return snapshot
    return cache.of(snapshot, (recipes.rows(), context.settings), build_missing)
