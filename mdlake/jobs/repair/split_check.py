"""Checking a split or factor that the user gives against the stored prices.

If the prices already run on smoothly where it says that they should step, their source had scaled them by it.
They are then restated as traded, so that they are not adjusted twice. Taking a split away works likewise.
"""

import math
from dataclasses import replace
from datetime import date, timedelta

import polars as pl

from mdlake.ingest import factors, rescaling
from mdlake.ingest.actions import KEY
from mdlake.ingest.basis import CAME_ADJUSTED, MEASURABLE, rescale
from mdlake.ingest.editing import Edit
from mdlake.ingest.factors import IS_DIVIDEND, IS_SPLIT
from mdlake.ingest.faults import REGULAR
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.model.terms import Rank
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_DAY, _MOVE = pl.col("date"), pl.col("move")
# How far from its day a source may have begun, or ended, its scaling by a split.
_NEAR = timedelta(days=45)


def with_restated_prices(snapshot: Snapshot, instrument_id: int, edit: Edit) -> Edit:
    """Add to an edit of one instrument's actions the bars and dividends that must change with it."""
    old = snapshot.read(tables.ACTIONS, [instrument_id])
    put = factors.with_known_steps(edit.put_actions)
    new = pl.concat([old.join(pl.concat([put[KEY], edit.remove_actions[KEY]]), KEY, "anti"), put]).sort(KEY)
    stored = snapshot.read(tables.SERIES, [instrument_id]).filter(pl.col("bars") > 0)["timeframe"]
    timeframe = next(
        (each for each in reversed(Timeframe) if each in stored and each is not Timeframe.W1), None
    )
    if timeframe is None or (changes := _changes(old, new)).is_empty():
        return edit

    bars = snapshot.read(tables.bars(timeframe), [instrument_id])
    closes = bars.filter(REGULAR).unique("date", keep="last", maintain_order=True)
    days = factors.forward(closes, new, "forward_capital").with_columns(
        move=(pl.col("close") * pl.col("forward_capital")).log().diff(), price=1.0, shares=1.0
    )
    given = set(put.filter(~IS_DIVIDEND)["date"])
    for day, growth, shares in changes.iter_rows():
        if (scaled := _scaled_days(days, day, math.log(growth), changes["date"], day in given)) is not None:
            days = days.with_columns(
                price=pl.col("price") * pl.when(scaled).then(growth).otherwise(1.0),
                shares=pl.col("shares") / pl.when(scaled).then(shares).otherwise(1.0),
            )
    ratios = days.filter(pl.col("price").log().abs() > 1e-9).select(*rescaling.RATIOS)
    if ratios.is_empty():
        return edit

    def restated(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.join(ratios, [ID, "date"], maintain_order="left").with_columns(
            rescale(pl.col("price"), pl.col("shares"))
        )

    put_bars = rescaling.rescale_intraday(snapshot, restated(closes), ratios) | {timeframe: restated(bars)}
    dividends = new.filter(IS_DIVIDEND, ~CAME_ADJUSTED, pl.col("rank") != Rank.FIX.value).join(
        ratios, [ID, "date"]
    )
    dividends = tables.ACTIONS.conform(dividends.with_columns(pl.col("value") * pl.col("price")))
    return replace(edit, put_bars=put_bars, put_actions=pl.concat([edit.put_actions, dividends]))


def _changes(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """For each day, by how much the edit changes the `growth` of a holding and of its number of `shares`."""
    growth = 1 / pl.col("step")
    sides = [old.with_columns(growth=1 / growth), new.with_columns(growth=growth)]
    return (
        pl.concat(sides)
        .filter(~IS_DIVIDEND)
        .group_by("date")
        .agg(pl.col("growth").product(), shares=pl.col("growth").filter(IS_SPLIT).product())
        .filter(pl.col("growth").log().abs() >= MEASURABLE - 1e-9)
        .sort("date")
    )


def _scaled_days(
    days: pl.DataFrame, day: date, size: float, edited: pl.Series, given: bool
) -> pl.Expr | None:
    """Find the days before `day` whose prices are scaled already, by a change whose log is `size`."""
    before, after = days.filter(day > _DAY).tail(1), days.filter(day <= _DAY).head(1)
    # Bars that came in adjusted are restated with every change of actions anyway.
    if before.is_empty() or after.is_empty() or before["adjusted_to"].count():
        return None
    move = after["move"].fill_nan(None).item()
    if move is None:
        return None
    if given and min(abs(move), abs(move - size)) > max(abs(size) / 2, MEASURABLE):
        raise UsageError(
            f"The close goes from {before['close'].item():g} to {after['close'].item():g} on "
            f"{after['date'].item()}, which fits that ratio neither as traded nor as scaled by it. A split "
            "is given as new shares per old, and a factor as what earlier prices are multiplied by."
        )
    if abs(move) <= abs(move - size):
        return None
    steps = days.filter((_MOVE + size).abs() < abs(size) / 4, (_DAY - day).abs() <= _NEAR)
    later = steps.filter(day < _DAY, ~_DAY.is_in(edited.implode()))
    if given and later.height:
        raise UsageError(
            f"The prices do not step on {day}, but they do on {later['date'][0]}. Give that day instead."
        )
    since = steps.filter(day > _DAY, ~_DAY.is_in(edited.implode()))["date"].max() or date.min
    # Another source's earlier bars are as traded if the prices step where they end.
    joins = days.filter(
        pl.col("source") != pl.col("source").shift(), (_MOVE + size).abs() < abs(size) / 4, day > _DAY
    )
    return (
        _DAY.is_between(pl.max_horizontal(pl.lit(since), pl.lit(joins["date"].max(), pl.Date)), day, "left")
        & ~CAME_ADJUSTED
    )
