"""Decide which version of a bar to keep: the stored one or the incoming one."""

import polars as pl

from mdlake.ingest.batch import Batch
from mdlake.model.faults import Fault, Flag, first_fault
from mdlake.model.schemas import ID, OHLCV, PRICES
from mdlake.prices.ordering import in_order

# Yahoo's prices are float32, so a smaller difference is the same price on another scale.
_SAME_PRICE = 1e-6
_OUTCOME = pl.Enum(["inserted", "unchanged", "updated"])
_WORSE = (Flag.NO_VOLUME | Flag.ZERO_VOLUME | Flag.OUTSIDE_RANGE).value


def same_values(
    columns: list[str] = OHLCV, volume_slack: pl.Expr | float = 0.0, price_slack: pl.Expr | float = 0.0
) -> pl.Expr:
    """Test whether each column equals its `_old` counterpart, within a source's precision."""

    def same(name: str) -> pl.Expr:
        new, old = pl.col(name), pl.col(f"{name}_old")
        slack = _SAME_PRICE * old.abs() + (price_slack if name in PRICES else volume_slack)
        return new.eq_missing(old) | ((new - old).abs() <= slack).fill_null(False)

    return pl.all_horizontal(map(same, columns))


def judge(incoming: pl.DataFrame, stored: pl.DataFrame, batch: Batch, slack: pl.DataFrame) -> pl.DataFrame:
    """Give each incoming bar its `outcome` or `fault`, and say whether it `wins` against the stored one.

    `slack` has the `price_slack` and `volume_slack` of instruments whose scaled values were rounded.
    """
    key, fetched = batch.timeframe.key, batch.fetched
    if stored.is_empty():
        return incoming.with_columns(first_fault(), outcome=pl.lit("inserted", _OUTCOME), wins=True, new=True)
    old_bars = stored.select(ID, key, *OHLCV, "rank", "flags", "basis")
    paired = incoming.join(old_bars, [ID, key], "left", suffix="_old", maintain_order="left").join(
        slack, ID, "left", maintain_order="left"
    )
    rank, old_rank = pl.col("rank"), pl.col("rank_old")
    slacks = (pl.col(name).fill_null(0.0) for name in ("volume_slack", "price_slack"))
    paired, same = paired.with_columns(same=same_values(OHLCV, *slacks)), pl.col("same")
    worse = ((pl.col("flags") & _WORSE) != 0) & ((pl.col("flags_old") & _WORSE) == 0) & fetched
    worse |= pl.col("open").is_null() & pl.col("open_old").is_not_null()
    # Hourly bars are served for two years only, and the close that they gave is better than an inferred one.
    worse |= Flag.INFERRED_CLOSE.is_set & ((pl.col("flags_old") & Flag.HOURLY_CLOSE.value) != 0)
    fault = first_fault((Fault.OUTRANKED, ~same & (rank > old_rank)), (Fault.DEGRADED, ~same & worse))
    outcome = (
        pl.when(old_rank.is_null())
        .then(pl.lit("inserted", _OUTCOME))
        .when(same)
        .then(pl.lit("unchanged", _OUTCOME))
        .otherwise(pl.lit("updated", _OUTCOME))
    )
    paired = paired.with_columns(fault)
    new = ~same & pl.col("fault").is_null()
    # The same prices from a better source change the bar's source and rank.
    confirms = same & ((rank < old_rank) | ((rank == old_rank) & (pl.col("basis") != pl.col("basis_old"))))
    return paired.select(*incoming.columns, "fault", outcome=outcome, wins=new | confirms, new=new)


def combine(judged: pl.DataFrame, stored: pl.DataFrame, key: str) -> pl.DataFrame:
    """Put the winners in place of the stored bars. The `new` column marks the bars with new values."""
    winners = judged.filter("wins").drop("fault", "outcome", "wins")
    if stored.is_empty():
        return winners
    kept = stored.select(pl.exclude("forward", "forward_split"), new=False).join(winners, [ID, key], "anti")
    return in_order(pl.concat([kept, winners.select(kept.columns)]), [ID, key])


def disqualify(judged: pl.DataFrame, losers: pl.DataFrame, key: str) -> pl.DataFrame:
    """Give the `losers` among the `judged` bars their `fault`, so that they replace nothing."""
    if losers.is_empty():
        return judged
    return judged.update(losers.with_columns(wins=False, new=False), on=[ID, key])
