"""Finding the doubts that stored data gives rise to: flagged daily bars, quarantined rows and gaps.

They are worked out again whenever that data changes, so a fix or a correction closes them.
"""

import math
from datetime import date, datetime, timedelta
from typing import cast

import polars as pl

from mdlake.ingest import quarantine
from mdlake.ingest.precedence import same_values
from mdlake.ledger import doubts
from mdlake.ledger.doubts import LISTED, SERIOUS, YEAR, Cause, describe, serious_if
from mdlake.model.enums import AssetClass, GapState, Rank
from mdlake.model.faults import FLAGS_AS_MASK, Fault, Flag
from mdlake.model.schemas import ID, OHLCV
from mdlake.model.timeframes import Timeframe
from mdlake.prices.factors import IS_SPLIT
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction
from mdlake.store.window import read_window, spans_of

_DAY = pl.col("date")
_FLAGS = Flag.LARGE_MOVE | Flag.UNCHECKED_JOIN | Flag.REPEATED_BAR | Flag.SCALE_IN_DOUBT
_OF_BARS = [
    cause.label
    for cause in (
        Cause.LARGE_MOVE,
        Cause.UNLISTED_SPLIT,
        Cause.STRAY_FIX,
        Cause.UNCHECKED_JOIN,
        Cause.REPEATED_BAR,
        Cause.WRONG_SCALE,
    )
]
_OF_TABLES = [Cause.QUARANTINED_BARS.label, Cause.QUARANTINED_ACTION.label, Cause.MISSING_BARS.label]
_SCALE_FAULTS = [fault.reason for fault in Fault if fault.blocks_series]
# Tonight's scans look about a year back. Older evidence is listed, but raises no alarm.
WEEK, _QUARTER = timedelta(days=7), timedelta(days=90)
_COMMON_SPLITS = [1.5, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50]
# News that moves a price by a third multiplies the money traded. A split leaves it about as it was.
_HEAVY_TRADING = 3


def review(tx: Transaction, changed: pl.DataFrame, now: datetime) -> None:
    """Bring the doubts up to date, given the rows of `series` whose bars have `changed`."""
    since = changed.filter(timeframe=Timeframe.D1.value).select(ID, "changed_from")
    stored = tx.read(tables.DOUBTS)
    if stored.is_empty():
        found = pl.concat([_in_bars(tx, since), _in_quarantine(tx), _in_gaps(tx)])
        doubts.replace(tx, stored, _downgrade_old(tx, found), now)
        return
    # One doubt describes a whole range on a wrong scale, so read all of it.
    whole = pl.col(ID).is_in(stored.filter(cause=Cause.WRONG_SCALE.label)[ID].implode())
    since = since.with_columns(changed_from=pl.when(whole).then(date.min).otherwise("changed_from"))
    outdated = stored.join(since, ID, "left").filter(
        pl.col("cause").is_in(_OF_TABLES)
        | (pl.col("cause").is_in(_OF_BARS) & (pl.col("changed_from") <= _DAY))
    )
    still_serious = stored.filter(doubts.IS_OPEN, level=SERIOUS).join(outdated, tables.DOUBTS.key, "anti")
    found = pl.concat([_in_bars(tx, since), _in_quarantine(tx), _in_gaps(tx), still_serious])
    doubts.replace(tx, outdated, _downgrade_old(tx, found), now)
    _close_superseded(tx, stored.filter(cause=Cause.CHANGED_HISTORY.label).join(since, ID, "semi"), now)


def review_history(tx: Transaction, ids: pl.Series, now: datetime) -> None:
    """Raise the lasting or serious doubts about all of these instruments' bars, however old."""
    found = _downgrade_old(tx, _in_bars(tx, ids.to_frame(ID).with_columns(changed_from=date.min)))
    lasting = pl.col("cause").is_in([Cause.WRONG_SCALE.label, Cause.STRAY_FIX.label])
    doubts.replace(tx, found.clear(), found.filter(lasting | (pl.col("level") == SERIOUS)), now)


def _close_superseded(tx: Transaction, waiting: pl.DataFrame, now: datetime) -> None:
    """Close the `waiting` doubts whose pending corrections were all made or overruled in another way."""
    if waiting.is_empty() or (pending := tx.read(tables.PENDING_CORRECTIONS, waiting[ID])).is_empty():
        return
    key, values, ids = tables.PENDING_CORRECTIONS.key, [*OHLCV, "value"], pending[ID].unique()
    bars = tx.read(tables.bars(Timeframe.D1), ids, columns=[ID, "date", *OHLCV, "rank"])
    stored = pl.concat([bars, tx.read(tables.ACTIONS, ids)], how="diagonal").select(*key, *values, "rank")
    overruled = (pl.col("rank") < Rank.PROVIDER.value).fill_null(False)
    left = pending.join(stored, key, "left", suffix="_old", nulls_equal=True).remove(
        same_values(values) | overruled
    )
    if (done := ids.to_frame().join(left, ID, "anti")).height:
        tx.delete(tables.PENDING_CORRECTIONS, done)
        doubts.replace(tx, waiting.join(done, ID, "semi"), waiting.clear(), now)


def _downgrade_old(snapshot: Snapshot, found: pl.DataFrame) -> pl.DataFrame:
    """Downgrade serious doubts to listed ones once their evidence is far enough behind the newest bar."""
    serious, cause = pl.col("level") == SERIOUS, pl.col("cause")
    if (ids := found.filter(serious)[ID]).is_empty():
        return found
    brief = [Cause.LARGE_MOVE.label, Cause.UNCHECKED_JOIN.label, Cause.REPEATED_BAR.label]
    limit = (
        pl.when(cause.is_in(brief))
        .then(WEEK)
        .when(cause == Cause.UNLISTED_SPLIT.label)
        .then(pl.when("fetched").then(_QUARTER).otherwise(WEEK))
        .otherwise(YEAR)
    )
    level = pl.when(serious, pl.col("last") - _DAY > limit).then(pl.lit(LISTED)).otherwise("level")
    dated = found.join(_daily_series(snapshot, ids), ID, "left", maintain_order="left")
    return dated.with_columns(level=level).select(found.columns)


def _in_bars(snapshot: Snapshot, since: pl.DataFrame) -> pl.DataFrame:
    if since.is_empty():
        return tables.DOUBTS.empty()
    flagged = (
        snapshot.scan(tables.bars(Timeframe.D1), since[ID], cast(date, since["changed_from"].min()))
        .select(ID, "date", "flags")
        .drop_nulls()
        .collect()
        .with_columns(FLAGS_AS_MASK)
        .join(since, ID)
        .filter(_FLAGS.is_set, pl.col("changed_from") <= _DAY)
    )
    if flagged.is_empty():
        return tables.DOUBTS.empty()
    series = _daily_series(snapshot, flagged[ID])
    flagged = flagged.join(series, ID)
    age, fetched = pl.col("last") - _DAY, pl.col("fetched")
    stretches = flagged.filter(Flag.SCALE_IN_DOUBT.is_set).group_by(ID).agg(start=_DAY.min(), date=_DAY.max())
    return pl.concat(
        [
            _moves(snapshot, flagged.filter(Flag.LARGE_MOVE.is_set)),
            describe(
                flagged.filter(Flag.UNCHECKED_JOIN.is_set),
                Cause.UNCHECKED_JOIN,
                serious_if(fetched),
                pl.format("the bars from {} on may have another scale or company than those before", "date"),
                doubts.CONFIRM,
            ),
            describe(
                # One stale bar from long ago hardly changes any result, so its flag is enough.
                flagged.filter(Flag.REPEATED_BAR.is_set, age <= _QUARTER),
                Cause.REPEATED_BAR,
                SERIOUS,
                pl.format("the bar of {} repeats the one before it", "date"),
                doubts.CONFIRM,
            ),
            describe(
                stretches,
                Cause.WRONG_SCALE,
                SERIOUS,
                pl.format("the bars from {} to {} may be on a wrong scale", "start", "date"),
                doubts.CONFIRM,
            ),
        ]
    )


def _moves(snapshot: Snapshot, flagged: pl.DataFrame) -> pl.DataFrame:
    """Describe large moves, picking out those that look like a split or like a fix on an old scale."""
    if flagged.is_empty():
        return tables.DOUBTS.empty()
    columns = ["open", "close", "volume", "forward", "rank"]
    spans = spans_of(flagged).with_columns(pl.col("first") - WEEK)
    bars = read_window(snapshot, Timeframe.D1, spans, columns)
    before, turnover = (pl.col("close") * pl.col("forward")).shift(), pl.col("close") * pl.col("volume")
    moves = (
        bars.with_columns(
            move=pl.col("close") * pl.col("forward") / before,
            opening=pl.coalesce("open", "close") * pl.col("forward") / before,
            heavy=(turnover > _HEAVY_TRADING * turnover.shift()).fill_null(False),
            undone=Flag.LARGE_MOVE.is_set.shift(-1) & (pl.col(ID) == pl.col(ID).shift(-1)),
        )
        .with_columns(returns=_is_reversal(pl.col("move").log(), Flag.LARGE_MOVE.is_set))
        .join(flagged.drop("flags"), [ID, "date"])
        .with_columns(size=pl.col("opening").log().abs())
    )
    nearest = pl.coalesce(
        pl.when((pl.col("size") - math.log(ratio)).abs() < 0.05).then(ratio) for ratio in _COMMON_SPLITS
    )
    whole_bar = (pl.col("move") / pl.col("opening")).log().abs() < 0.1
    moves = moves.with_columns(
        split=pl.when(
            whole_bar, ~pl.col("heavy"), ~pl.col("returns"), pl.col("asset_class") == AssetClass.EQUITY.value
        ).then(pl.when(pl.col("move") < 1).then(nearest).otherwise((1 / nearest).round_sig_figs(6))),
        fixed=(pl.col("rank") == Rank.FIX.value) & pl.col("undone").fill_null(False),
    )
    age, fetched, others = pl.col("last") - _DAY, pl.col("fetched"), moves.filter(~pl.col("fixed"))
    percent = ((pl.col("move") - 1).abs() * 100).round().cast(pl.Int64, strict=False)
    direction = pl.when(pl.col("move") < 1).then(pl.lit("fell")).otherwise(pl.lit("rose"))
    moved = pl.format("the price {} {} % on {}", direction, percent, "date")
    ratio = pl.col("split").cast(pl.String).str.strip_suffix(".0")
    return pl.concat(
        [
            describe(
                moves.filter("fixed"),
                Cause.STRAY_FIX,
                SERIOUS,
                pl.format("the fixed bar of {} is far from the bars on both sides", "date"),
                doubts.CONFIRM,
            ),
            describe(
                others.drop_nulls("split"),
                Cause.UNLISTED_SPLIT,
                SERIOUS,
                pl.format(
                    "{}, like a split that is not listed (if it was a real move, use --confirm)", moved
                ),
                pl.format("mdlake fix SYMBOL --on {} --split {}", "date", ratio),
            ),
            # No provider can confirm an imported move, so it is only flagged.
            describe(
                others.filter(pl.col("split").is_null(), fetched),
                Cause.LARGE_MOVE,
                pl.when(age > WEEK).then(pl.lit(doubts.WATCHED)).otherwise(serious_if(~pl.col("heavy"))),
                pl.format("{}, and no later night has confirmed that yet", moved),
                doubts.CONFIRM,
            ),
        ]
    )


def _is_reversal(move: pl.Expr, is_large: pl.Expr) -> pl.Expr:
    """Test whether a move only reverses the previous bar's large move, as after a spike."""
    return (is_large.shift() & ((move + move.shift()).abs() < move.abs() / 4)).fill_null(False)


def _in_quarantine(snapshot: Snapshot) -> pl.DataFrame:
    quarantined = snapshot.scan(tables.QUARANTINE).filter(state=quarantine.IN_QUARANTINE).collect()
    if quarantined.is_empty():
        return tables.DOUBTS.empty()
    daily = quarantined.join(_daily_series(snapshot, quarantined[ID]), ID)
    bars = daily.filter(timeframe=Timeframe.D1.value)
    # Either side may have the wrong scale. Any other bad row only leaves a hole.
    on_scale = pl.col("reason").is_in(_SCALE_FAULTS)
    stretches = (
        bars.filter(on_scale)
        .sort("date")
        .group_by(ID)
        .agg(pl.col("reason", "date").last(), bars=_DAY.n_unique())
    )
    unapplied = quarantine.unapplied_actions(snapshot)
    # A provider's scaled prices look the same for one split that is listed twice as for two real ones.
    repeated_splits = daily.filter(IS_SPLIT, reason=Fault.DUPLICATE_ACTION.reason, rank=Rank.PROVIDER.value)
    return pl.concat(
        [
            describe(
                stretches,
                Cause.QUARANTINED_BARS,
                SERIOUS,
                pl.format("bars up to {} are quarantined ({})", "date", "reason"),
                pl.lit("mdlake quarantine SYMBOL"),
            ),
            describe(_latest(bars.filter(~on_scale, "fetched")), Cause.MISSING_BARS),
            _describe_actions(
                unapplied,
                pl.format("adjusted prices before {} lack a {}, which is quarantined", "date", "kind"),
            ),
            _describe_actions(
                repeated_splits.join(unapplied, [ID, "date"], "anti"),
                pl.format(
                    "the split of {} is taken for a repeat; if it is real, earlier prices are wrong", "date"
                ),
            ),
        ]
    )


def _describe_actions(actions: pl.DataFrame, reason: pl.Expr) -> pl.DataFrame:
    level = serious_if(pl.col("last") - _DAY <= YEAR)
    command = pl.format("mdlake quarantine SYMBOL --on {}", "date")
    return describe(actions, Cause.QUARANTINED_ACTION, level, reason, command)


def _in_gaps(snapshot: Snapshot) -> pl.DataFrame:
    if not snapshot.has(tables.GAPS):
        return tables.DOUBTS.empty()
    empty = snapshot.scan(tables.GAPS).filter(timeframe=Timeframe.D1.value, state=GapState.EMPTY.value)
    return describe(_latest(empty.select(ID, date="last_date").collect()), Cause.MISSING_BARS)


def _latest(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by(ID).agg(_DAY.max())


def _daily_series(snapshot: Snapshot, ids: pl.Series) -> pl.DataFrame:
    series = snapshot.read(tables.SERIES, ids.unique()).filter(timeframe=Timeframe.D1.value)
    classes = snapshot.read(tables.INSTRUMENTS, series[ID], columns=[ID, "asset_class"])
    return series.select(ID, "last", fetched=pl.col("fetched_to").is_not_null()).join(classes, ID)
