"""Keep all of an instrument's prices on one scale when a provider's scale is not the lake's.

A provider's adapter undoes the splits that its reply lists. If the lake accepts other splits, the reply is
moved to the lake's scale. If a correction moves the lake to the provider's, the rows that the provider no
longer serves move along. In both cases the two versions of the same bars show what happened.
"""

import math
from dataclasses import replace

import polars as pl

from mdlake.ingest import precedence
from mdlake.ingest.actions import KEY, rounding_slack, twins
from mdlake.ingest.batch import Batch
from mdlake.ingest.checks import overlap
from mdlake.ingest.plan import Plan
from mdlake.model.enums import Rank
from mdlake.model.faults import REGULAR, Fault
from mdlake.model.schemas import ID, Columns
from mdlake.model.timeframes import Timeframe
from mdlake.prices import factors
from mdlake.prices.factors import IS_DIVIDEND, IS_SPLIT
from mdlake.prices.ordering import in_order, without
from mdlake.prices.unadjust import IS_SPLICE, rescale
from mdlake.store import tables
from mdlake.store.series import series_with_bars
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
    snapshot: Snapshot, batch: Batch, known: pl.DataFrame, removed: pl.DataFrame
) -> Batch:
    """Restate a reply's bars and dividends where the lake's splits differ from those that it lists."""
    disputed = _disputed_splits(batch, known, removed)
    if disputed.is_empty():
        return batch
    key, concerned = batch.timeframe.key, pl.col(ID).is_in(disputed[ID].implode())
    bars = with_later_growth(batch.bars.filter(concerned), disputed)
    stored = read_window(snapshot, batch.timeframe, spans_of(bars), ["close"])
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
        with_later_growth(batch.actions.filter(concerned), disputed)
        .join(stretches.drop("shares"), [ID, "growth"], "left", maintain_order="left")
        .join(known.select(*KEY, old="value"), KEY, "left", maintain_order="left")
        .with_columns(price=pl.when(_is_the_growth(by_amount)).then(by_amount).otherwise(_PRICE))
    )
    return _with_rows(batch, concerned, bars, actions)


def follow_new_unit(batch: Batch) -> Batch:
    """Put a whole reply in the unit of its new label, where its earlier rows are still in the old one."""
    if batch.new_units.is_empty():
        return batch
    key, concerned = batch.timeframe.key, pl.col(ID).is_in(batch.new_units[ID].implode())
    step = (pl.col("close") / pl.col("close").shift()).over(ID)
    switches = (
        in_order(batch.bars.filter(concerned, pl.col("close") > 0), [ID, key])
        .join(batch.new_units, ID, maintain_order="left")
        .filter((step / _PRICE).log().abs() < math.log(2))
        .group_by(ID)
        .agg(_PRICE.last(), switched=_DAY.last())
    )
    bars, actions = (
        rows.filter(concerned)
        .join(switches, ID, "left", maintain_order="left")
        .with_columns(price=pl.when(pl.col("switched") > _DAY).then(_PRICE), shares=1.0)
        for rows in (batch.bars, batch.actions)
    )
    return _with_rows(batch, concerned, bars, actions)


def follow_new_scale(plan: Plan, pairs: pl.DataFrame) -> None:
    """Find the stored days that a whole history moves to a new scale, and rescale the bars that stay.

    `pairs` are the bars that both sides have. A stored bar stays unless a bar at least as good replaces it.
    """
    days, chosen = [ID, "date"], pl.col(ID).is_in(pairs[ID].unique().implode())
    no_slack = rounding_slack(tables.ACTIONS.empty())
    judged = precedence.judge(plan.incoming.filter(chosen), plan.stored.filter(chosen), plan.batch, no_slack)
    worse = judged.filter(fault=Fault.DEGRADED.name).select(days)
    plan.ratios = ratios = _changes_of_scale(without(pairs, worse, days), plan.stored, plan.batch.source)
    staying = pl.concat([ratios.join(plan.incoming, days, "anti"), ratios.join(worse, days, "semi")])
    if staying.is_empty():
        return
    bars = plan.stored.join(staying, days, "left", maintain_order="left").with_columns(_APPLY_RATIOS)
    plan.rescaled = bars.select(plan.stored.columns)
    # The dividends before the first incoming bar move too.
    begins = plan.incoming.group_by(ID).agg(begins=_DAY.min())
    earlier = staying.join(begins, ID).filter(pl.col("begins") > _DAY)
    value = pl.when(rank=Rank.PROVIDER.value).then(_APPLY_TO_DIVIDENDS).otherwise("value")
    actions = plan.actions.join(earlier, days, "left", maintain_order="left").with_columns(value=value)
    plan.actions = actions.select(plan.actions.columns)


def _changes_of_scale(pairs: pl.DataFrame, stored: pl.DataFrame, source: str) -> pl.DataFrame:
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


def intraday_to_follow(
    snapshot: Snapshot, plan: Plan, old: pl.DataFrame, new: pl.DataFrame
) -> dict[Timeframe, pl.DataFrame]:
    """Move intraday bars, which the provider may no longer serve, to the new scale of their daily bars."""
    intraday = plan.series.filter(
        pl.col("timeframe").is_in([each.value for each in Timeframe if each.intraday])
    )
    if intraday.is_empty():
        return {}
    # A day whose daily bar has no ratio may still have been scaled by a split that has now changed.
    days = plan.bars.join(pl.concat([old, new]).join(intraday, ID, "semi"), ID, "semi")
    ratios = pl.concat([plan.ratios, _changes_of_splits(days, old, new)]).unique([ID, "date"], keep="first")
    return rescale_intraday(snapshot, plan.bars, ratios)


def _changes_of_splits(days: pl.DataFrame, old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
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
    series = series_with_bars(snapshot, days[ID].unique())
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


def _disputed_splits(batch: Batch, known: pl.DataFrame, removed: pl.DataFrame) -> pl.DataFrame:
    """List the splits and factors that the reply lacks, and the inverse of those that it should not have."""
    standing = known.filter(_IS_CAPITAL, ~IS_SPLICE)
    if standing.is_empty() and removed.is_empty():
        return standing
    listed = tables.ACTIONS.conform(batch.actions.filter(_IS_CAPITAL)).unique(KEY)
    fixes = standing.filter(rank=Rank.FIX.value)
    overruled = listed.join(pl.concat([fixes[KEY], removed[KEY], twins(listed, fixes)[KEY]]), KEY, "semi")
    lacking = standing.join(listed.join(overruled, KEY, "anti"), [ID, "date"], "anti")
    # In its whole history, a provider may take back a split of its own.
    covered = batch.coverage.filter(batch.is_complete).unique(ID)
    lacking = lacking.join(covered.select(ID, "first"), ID, "left").remove(
        pl.col("first") <= _DAY, source=batch.source
    )
    both = pl.concat([lacking.drop("first"), overruled.with_columns(value=1 / pl.col("value"))])
    if both.is_empty():
        return both
    dated = pl.concat([batch.bars[[ID, "date"]], batch.actions[[ID, "date"]]])
    since = dated.group_by(ID).agg(since=_DAY.min())
    growth = pl.when(IS_SPLIT).then("value").otherwise(1 / pl.col("value")).product().over(ID, "date")
    both = both.join(since, ID).filter(pl.col("since") < _DAY, growth.log().abs() > overlap.SLIGHT)
    return factors.with_known_steps(both.drop("since"))


def _is_the_growth(ratio: pl.Expr) -> pl.Expr:
    return (ratio / pl.col("growth")).log().abs() < pl.col("growth").log().abs() / 20


def _with_rows(batch: Batch, replaced: pl.Expr, bars: pl.DataFrame, actions: pl.DataFrame) -> Batch:
    """Put `bars` and `actions`, multiplied by their `price`, in place of the `replaced` rows."""
    bars = bars.with_columns(_APPLY_RATIOS).select(batch.bars.columns)
    actions = actions.with_columns(_APPLY_TO_DIVIDENDS).select(batch.actions.columns)
    return replace(
        batch,
        bars=pl.concat([batch.bars.filter(~replaced), bars]),
        actions=pl.concat([batch.actions.filter(~replaced), actions]),
    )
