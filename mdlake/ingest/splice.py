"""Joining series that are on different scales, because one of them came in adjusted.

Where two sides overlap, the better one keeps its prices: as traded beats adjusted, and then the one that
is adjusted to the later day. The other's earlier bars are moved to its scale, if that can be said exactly.
Any step that is left is booked as a bridge: a `factor` action that stands in for actions not yet known.
"""

import math

import polars as pl

from mdlake.ingest.checks.overlap import SLIGHT, differing, pair
from mdlake.model.enums import ActionKind, Basis
from mdlake.model.schemas import ID
from mdlake.prices.segments import in_order
from mdlake.prices.unadjust import CAME_ADJUSTED, SPLICE, rescale

_LEVEL, _VOLUME_LEVEL = pl.col("level"), pl.col("volume_level")
# The bars that one file shares with one other.
_OVERLAP = [ID, "adjusted_to", "adjusted_to_old"]


def differences(incoming: pl.DataFrame, stored: pl.DataFrame, key: str, fetched: bool) -> pl.DataFrame:
    """Shared bars with `level`, the log of their local ratio, for instruments where some ratio is not 1.

    `yields` says that the incoming side is the worse.
    """
    true_on, old_true_on = pl.col("adjusted_to"), pl.col("adjusted_to_old")
    mixed = differing(pair(incoming, stored, key).filter(true_on.is_not_null() | old_true_on.is_not_null()))

    def local(values: pl.Expr) -> pl.Expr:
        return values.rolling_median(5, min_samples=1, center=True).over(_OVERLAP)

    measured = mixed.with_columns(
        level=local(pl.col("gap")),
        volume_level=local((pl.col("volume") / pl.col("volume_old")).log().fill_nan(None)),
        yields=true_on.is_not_null() & (old_true_on.is_null() | (true_on < old_true_on)),
    )
    steady = (local((pl.col("gap") - _LEVEL).abs()) < _LEVEL.abs() / 4) & (_LEVEL.abs() > SLIGHT)
    # One or two bars from a file are a correction, not a new scale.
    rescaled = steady & ((pl.len().over(_OVERLAP) >= 3) | fetched)
    # Vendors' volumes differ anyway, so only a step as large as a split counts.
    split_like = (
        _VOLUME_LEVEL.is_finite() & (_VOLUME_LEVEL.abs() > math.log(1.2)) & (_VOLUME_LEVEL * _LEVEL < 0)
    )
    return measured.with_columns(
        level=pl.when(rescaled).then(_LEVEL).otherwise(0.0),
        volume_level=pl.when(rescaled & split_like).then(_VOLUME_LEVEL).otherwise(0.0),
    ).filter((_LEVEL != 0).any().over(ID))


def align(
    incoming: pl.DataFrame, stored: pl.DataFrame, key: str, fetched: bool
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Both sides as far on one scale as can be; the incoming bars that must lose; and the bridges."""
    shared = differences(incoming, stored, key, fetched)
    if shared.is_empty():
        return incoming, stored, shared.select(ID, key), shared.select(ID, "date")
    worse = shared.filter("yields", (_LEVEL != 0).any().over(_OVERLAP))
    incoming = _moved(incoming, shared.filter("yields"), key, -1, "_old")
    # What moved is on a new scale, which the stored bars that it replaces must now meet.
    contested = incoming.join(worse, [ID, key], "anti", maintain_order="left")
    better = differences(contested, stored, key, fetched).filter(~pl.col("yields"))
    stored = _moved(stored, better, key, 1, "")
    bridges = _bridges(contested, stored, pl.concat([worse, better]), key)
    return incoming.drop("moved"), stored.drop("moved"), worse.select(ID, key), bridges


def _moved(bars: pl.DataFrame, shared: pl.DataFrame, key: str, direction: int, other: str) -> pl.DataFrame:
    """The worse side's `bars`, with those that come before a `shared` one moved by its ratio."""
    ratios = shared.select(
        ID,
        key,
        met=key,
        price=(direction * _LEVEL).exp(),
        shares=(direction * _VOLUME_LEVEL).exp(),
        inside=pl.int_range(pl.len()).over(_OVERLAP) > 0,
        true_on=pl.coalesce(f"adjusted_to{other}", "date"),
        other_basis=f"basis{other}",
    )
    found = bars.join_asof(ratios, on=key, by=ID, strategy="forward", check_sortedness=False)
    onto_traded = pl.col("other_basis") == Basis.TRADED.value
    # Before the overlap, a fully adjusted file and a split-adjusted one part ways with every dividend.
    alike = (pl.col("other_basis") == Basis.TOTAL.value) == (pl.col("basis") == Basis.TOTAL.value)
    moves = CAME_ADJUSTED & (pl.col("met") != pl.col(key)) & (pl.col("price") != 1)
    moves = (moves & (onto_traded | alike | pl.col("inside"))).fill_null(False)
    return found.with_columns(
        *rescale(pl.when(moves).then("price").otherwise(1.0), pl.when(moves).then("shares").otherwise(1.0)),
        adjusted_to=pl.when(moves).then("true_on").otherwise("adjusted_to"),
        basis=pl.when(moves & ~onto_traded & ~alike).then("other_basis").otherwise("basis"),
        moved=moves,
    ).select(*bars.columns, "moved")


def _bridges(incoming: pl.DataFrame, stored: pl.DataFrame, shared: pl.DataFrame, key: str) -> pl.DataFrame:
    """A factor wherever the joined series passes from one side to the other across a ratio."""
    columns = [*{ID, key, "date"}, "moved", "rank"]
    sides = [stored.select(*columns, side=-1), incoming.select(*columns, side=1)]
    joined = (
        pl.concat(sides)
        .sort(ID, key, -pl.col("rank"), "side")
        .unique([ID, key], keep="last", maintain_order=True)
    )
    rows = in_order(joined.join(shared.select(ID, key, "level"), [ID, key], "left"), [ID, key])
    side, moved = pl.col("side"), pl.col("moved")
    junctions = rows.with_columns(level=pl.coalesce(_LEVEL, _LEVEL.shift())).filter(
        pl.col(ID) == pl.col(ID).shift(), side != side.shift(), ~moved, ~moved.shift(), _LEVEL != 0
    )
    return junctions.select(
        ID, "date", kind=pl.lit(ActionKind.FACTOR.value), value=(side * _LEVEL).exp(), source=pl.lit(SPLICE)
    )
