"""Keeping all of an instrument's prices on one scale when a provider's scale is not the lake's.

A provider's adapter undoes the splits that its reply lists. If the lake accepts other splits, the reply is
moved to the lake's scale. If a correction moves the lake to the provider's, the rows that the provider no
longer serves move along. In both cases the two versions of the same bars show what happened.
"""

import math
from dataclasses import replace

import polars as pl

from mdlake.ingest.actions import KEY, twins
from mdlake.ingest.batch import Batch
from mdlake.ingest.checks import overlap
from mdlake.model.enums import Rank
from mdlake.model.faults import REGULAR
from mdlake.model.schemas import ID, Columns
from mdlake.model.timeframes import Timeframe
from mdlake.prices import factors
from mdlake.prices.factors import IS_DIVIDEND, IS_SPLIT
from mdlake.prices.segments import in_order
from mdlake.prices.unadjust import IS_SPLICE, rescale
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.window import read_window, spans_of

# What a day's prices and volume are to be multiplied by.
RATIOS: Columns = {ID: pl.Int32(), "date": pl.Date(), "price": pl.Float64(), "shares": pl.Float64()}
_DAY, _GAP, _PRICE = pl.col("date"), pl.col("gap"), pl.col("price")
_IS_CAPITAL = ~IS_DIVIDEND & pl.col("value").is_finite() & (pl.col("value") > 0)
_RANGE_SLACK = 1.002  # intraday and daily bars may count slightly different trades
_APPLY_RATIOS = rescale(_PRICE.fill_null(1.0), pl.col("shares").fill_null(1.0))
_APPLY_TO_DIVIDENDS = pl.col("value") * pl.when(IS_DIVIDEND).then(_PRICE).fill_null(1.0)


def follow_known_splits(
    snapshot: Snapshot, delivery: Batch, known: pl.DataFrame, removed: pl.DataFrame
) -> Batch:
    """Restate a reply's bars and dividends for the splits on which the lake overrules it."""
    disputed = _disputed_splits(delivery, known, removed)
    if disputed.is_empty():
        return delivery
    key, concerned = delivery.timeframe.key, pl.col(ID).is_in(disputed[ID].implode())
    bars = with_later_growth(delivery.bars.filter(concerned), disputed)
    stored = read_window(snapshot, delivery.timeframe, spans_of(bars), ["close"])
    # The measured ratio is exact where the action's value was typed in with a few digits.
    stretches = (
        bars.join(stored.select(ID, key, old="close"), [ID, key])
        .group_by(ID, "growth")
        .agg(pl.col("shares").first(), price=(pl.col("old") / pl.col("close")).median())
        .filter(_is_the_growth(_PRICE))
    )
    bars = bars.drop("shares").join(stretches, [ID, "growth"], "left", maintain_order="left")
    # Dividends are read further back than bars. There, the stored amount shows the scale.
    by_amount = pl.col("old") / pl.col("value")
    actions = (
        with_later_growth(delivery.actions.filter(concerned), disputed)
        .join(stretches.drop("shares"), [ID, "growth"], "left", maintain_order="left")
        .join(known.select(*KEY, old="value"), KEY, "left", maintain_order="left")
        .with_columns(price=pl.when(_is_the_growth(by_amount)).then(by_amount).otherwise(_PRICE))
    )
    return _with_rows(delivery, concerned, bars, actions)


def follow_new_unit(delivery: Batch) -> Batch:
    """Put a whole reply in the unit of its new label, where its earlier rows are still in the old one."""
    if delivery.new_units.is_empty():
        return delivery
    key, concerned = delivery.timeframe.key, pl.col(ID).is_in(delivery.new_units[ID].implode())
    step = (pl.col("close") / pl.col("close").shift()).over(ID)
    switches = (
        in_order(delivery.bars.filter(concerned, pl.col("close") > 0), [ID, key])
        .join(delivery.new_units, ID, maintain_order="left")
        .filter((step / _PRICE).log().abs() < math.log(2))
        .group_by(ID)
        .agg(_PRICE.last(), switched=_DAY.last())
    )
    bars, actions = (
        rows.filter(concerned)
        .join(switches, ID, "left", maintain_order="left")
        .with_columns(price=pl.when(pl.col("switched") > _DAY).then(_PRICE), shares=1.0)
        for rows in (delivery.bars, delivery.actions)
    )
    return _with_rows(delivery, concerned, bars, actions)


def changes_of_scale(pairs: pl.DataFrame, stored: pl.DataFrame, source: str) -> pl.DataFrame:
    """Find the stored days of `source` that its whole history moves to another scale, as `RATIOS`.

    A day that it no longer serves moves like the served days on either side, or like the first of them.
    """
    pairs = pairs.filter(rank_old=Rank.PROVIDER.value)
    if pairs.is_empty():
        return pl.DataFrame(schema=RATIOS)

    def shared_with(other: pl.Expr) -> pl.Expr:
        return ((_GAP - other).abs() < _GAP.abs() / 50).fill_null(False)

    # One changed close is a correction. A scale is a ratio that neighbours share.
    steady = (_GAP.abs() > overlap.SLIGHT) & (shared_with(_GAP.shift()) | shared_with(_GAP.shift(-1)))
    volume = (pl.col("volume") / pl.col("volume_old")).log().fill_nan(None)
    served = pairs.select(
        ID,
        "date",
        gap=pl.when(steady).then(_GAP).otherwise(0.0).over(ID),
        inverse=((volume + _GAP).abs() < volume.abs()).forward_fill().backward_fill().over(ID),
    )
    own = stored.filter(pl.col(ID).is_in(pairs[ID].implode()), source=source).select(ID, "date")
    days = own.join_asof(served, on="date", by=ID, strategy="forward", check_sortedness=False).join_asof(
        served.select(ID, "date", before="gap"), on="date", by=ID, check_sortedness=False
    )
    return days.filter(_GAP != 0, shared_with(pl.col("before").fill_null(_GAP))).select(
        ID, "date", price=_GAP.exp(), shares=pl.when("inverse").then((-_GAP).exp()).otherwise(1.0)
    )


def rescale_unserved(
    stored: pl.DataFrame,
    actions: pl.DataFrame,
    incoming: pl.DataFrame,
    spoiled: pl.DataFrame,
    ratios: pl.DataFrame,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Apply `ratios` to the bars that stay, and to the dividends before the first `incoming` bar.

    A stored bar stays if no bar of its day comes in, or a `spoiled` one.
    """
    days = [ID, "date"]
    unserved = pl.concat([ratios.join(incoming, days, "anti"), ratios.join(spoiled, days, "semi")])
    if unserved.is_empty():
        return stored, actions
    begins = incoming.group_by(ID).agg(begins=_DAY.min())
    dropped = unserved.join(begins, ID).filter(pl.col("begins") > _DAY)
    bars = stored.join(unserved, [ID, "date"], "left", maintain_order="left").with_columns(_APPLY_RATIOS)
    paid = actions.join(dropped, [ID, "date"], "left", maintain_order="left").with_columns(
        pl.when(rank=Rank.PROVIDER.value).then(_APPLY_TO_DIVIDENDS).otherwise("value").alias("value")
    )
    return bars.select(stored.columns), paid.select(actions.columns)


def changes_of_splits(days: pl.DataFrame, old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Work out the `RATIOS` of `days` whose prices were restored with `old` actions in place of `new`."""
    before, after = (
        with_later_growth(days.select(ID, "date"), actions.filter(_IS_CAPITAL, ~IS_SPLICE))
        for actions in (old, new)
    )
    ratios = after.select(
        ID, "date", price=after["growth"] / before["growth"], shares=after["shares"] / before["shares"]
    )
    return ratios.filter(_PRICE.log().abs() > overlap.SLIGHT)


def rescale_intraday(
    snapshot: Snapshot, daily: pl.DataFrame, ratios: pl.DataFrame
) -> dict[Timeframe, pl.DataFrame]:
    """Apply `ratios` to the intraday bars that they bring to the scale of their `daily` bar."""

    def in_range(price: pl.Expr) -> pl.Expr:
        return price.is_between(pl.col("lowest") / _RANGE_SLACK, pl.col("highest") * _RANGE_SLACK)

    close, rescaled = pl.col("close"), {}
    gap = (pl.col("true") / close.filter(REGULAR).last().over(ID, "date")).log()
    day_is_due = (gap - _PRICE.log()).abs() < gap.abs() / 2
    # An overlap that began during a day may have left that day on two scales.
    range_tells = REGULAR & (in_range(close) != in_range(close * _PRICE))
    is_due = pl.when(range_tells).then(in_range(close * _PRICE)).otherwise(day_is_due)
    days = ratios.join(daily.select(ID, "date", true="close", lowest="low", highest="high"), [ID, "date"])
    series = snapshot.read(tables.SERIES, days[ID].unique()).filter(pl.col("bars") > 0)
    for timeframe in (each for each in Timeframe if each.intraday and each in series["timeframe"]):
        bars = snapshot.read(tables.bars(timeframe), days[ID].unique()).filter(
            pl.col("rank").is_in([Rank.PROVIDER.value, Rank.FALLBACK.value])
        )
        if (due := bars.join(days, [ID, "date"], maintain_order="left").filter(is_due)).height:
            rescaled[timeframe] = due.with_columns(_APPLY_RATIOS).select(bars.columns)
    return rescaled


def with_later_growth(rows: pl.DataFrame, splits: pl.DataFrame) -> pl.DataFrame:
    """Add the `growth` of the `splits` after each row's day, and the ratio of `shares` that undoes them."""
    days = rows.select(ID, "date", end=pl.date(9999, 12, 31))
    return rows.with_columns(
        growth=factors.between(days, splits, "forward_capital", "date", "end"),
        shares=1 / factors.between(days, splits, "forward_split", "date", "end"),
    )


def _disputed_splits(delivery: Batch, known: pl.DataFrame, removed: pl.DataFrame) -> pl.DataFrame:
    """List the splits and factors that the reply lacks, and the inverse of those that it should not have."""
    standing = known.filter(_IS_CAPITAL, ~IS_SPLICE)
    listed = tables.ACTIONS.conform(delivery.actions.filter(_IS_CAPITAL)).unique(KEY)
    fixes = standing.filter(rank=Rank.FIX.value)
    overruled = listed.join(pl.concat([fixes[KEY], removed[KEY], twins(listed, fixes)[KEY]]), KEY, "semi")
    lacking = standing.join(listed.join(overruled, KEY, "anti"), [ID, "date"], "anti")
    # In its whole history, a provider may take back a split of its own.
    spoken_for = delivery.coverage.filter(pl.col(ID).is_in(delivery.complete.implode())).unique(ID)
    lacking = lacking.join(spoken_for.select(ID, "first"), ID, "left").remove(
        pl.col("first") <= _DAY, source=delivery.source
    )
    both = pl.concat([lacking.drop("first"), overruled.with_columns(value=1 / pl.col("value"))])
    if both.is_empty():
        return both
    dated = pl.concat([delivery.bars[[ID, "date"]], delivery.actions[[ID, "date"]]])
    since = dated.group_by(ID).agg(since=_DAY.min())
    growth = pl.when(IS_SPLIT).then("value").otherwise(1 / pl.col("value")).product().over(ID, "date")
    both = both.join(since, ID).filter(pl.col("since") < _DAY, growth.log().abs() > overlap.SLIGHT)
    return factors.with_known_steps(both.drop("since"))


def _is_the_growth(ratio: pl.Expr) -> pl.Expr:
    return (ratio / pl.col("growth")).log().abs() < pl.col("growth").log().abs() / 20


def _with_rows(delivery: Batch, replaced: pl.Expr, bars: pl.DataFrame, actions: pl.DataFrame) -> Batch:
    """Put `bars` and `actions`, multiplied by their `price`, in place of the `replaced` rows."""
    bars = bars.with_columns(_APPLY_RATIOS).select(delivery.bars.columns)
    actions = actions.with_columns(_APPLY_TO_DIVIDENDS).select(delivery.actions.columns)
    return replace(
        delivery,
        bars=pl.concat([delivery.bars.filter(~replaced), bars]),
        actions=pl.concat([delivery.actions.filter(~replaced), actions]),
    )
