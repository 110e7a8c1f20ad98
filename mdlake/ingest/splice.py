"""Join series that are on different scales, because one of them came in adjusted.

Where the two sides overlap, the better one keeps its prices: as traded beats adjusted, and otherwise the one
that is adjusted to the later day wins. The other side's earlier bars are moved to that scale, if the ratio is
known exactly. Any step that is left is stored as a splice: a `factor` action that stands in for actions that
are not known yet. A splice shrinks as those become known.
"""

import math

import polars as pl

from mdlake.ingest.actions import KEY
from mdlake.ingest.checks.overlap import SLIGHT, differing, pair
from mdlake.ingest.restate import restate_series
from mdlake.ingest.write import write_actions
from mdlake.model.enums import ActionKind, Basis
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import factors
from mdlake.prices.ordering import in_order
from mdlake.prices.unadjust import CAME_ADJUSTED, IS_SPLICE, SPLICE, rescale
from mdlake.store import tables
from mdlake.store.series import series_with_bars
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction
from mdlake.store.window import read_window, spans_of

_LEVEL, _VOLUME_LEVEL = pl.col("level"), pl.col("volume_level")
# The bars that one file shares with one other.
_OVERLAP = [ID, "adjusted_to", "adjusted_to_old"]


def align(
    incoming: pl.DataFrame, stored: pl.DataFrame, key: str, fetched: bool
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Bring both sides to one scale, as far as possible.

    Return the incoming bars, the stored bars, the incoming bars that must lose, and the splices.
    """
    shared = scale_differences(incoming, stored, key, fetched)
    if shared.is_empty():
        return incoming, stored, shared.select(ID, key), shared.select(ID, "date")
    worse = shared.filter("yields", (_LEVEL != 0).any().over(_OVERLAP))
    incoming = _moved(incoming, shared.filter("yields"), key, -1, "_old")
    # What moved is on a new scale, which the stored bars that it replaces must now meet.
    competing = incoming.join(worse, [ID, key], "anti", maintain_order="left")
    better = scale_differences(competing, stored, key, fetched).filter(~pl.col("yields"))
    stored = _moved(stored, better, key, 1, "")
    splices = _splices(competing, stored, pl.concat([worse, better]), key)
    return incoming.drop("moved"), stored.drop("moved"), worse.select(ID, key), splices


def scale_differences(incoming: pl.DataFrame, stored: pl.DataFrame, key: str, fetched: bool) -> pl.DataFrame:
    """List the shared bars of instruments whose two sides are on different scales.

    `level` is the log of the local ratio, and `yields` says that the incoming side is the worse one.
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


def _moved(bars: pl.DataFrame, shared: pl.DataFrame, key: str, direction: int, other: str) -> pl.DataFrame:
    """Multiply the worse side's `bars` that come before a `shared` bar by that bar's ratio."""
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
    # Before the overlap, a fully adjusted file and a split-adjusted one drift apart with every dividend.
    alike = (pl.col("other_basis") == Basis.TOTAL.value) == (pl.col("basis") == Basis.TOTAL.value)
    moves = CAME_ADJUSTED & (pl.col("met") != pl.col(key)) & (pl.col("price") != 1)
    moves = (moves & (onto_traded | alike | pl.col("inside"))).fill_null(False)
    return found.with_columns(
        *rescale(pl.when(moves).then("price").otherwise(1.0), pl.when(moves).then("shares").otherwise(1.0)),
        adjusted_to=pl.when(moves).then("true_on").otherwise("adjusted_to"),
        basis=pl.when(moves & ~onto_traded & ~alike).then("other_basis").otherwise("basis"),
        moved=moves,
    ).select(*bars.columns, "moved")


def _splices(incoming: pl.DataFrame, stored: pl.DataFrame, shared: pl.DataFrame, key: str) -> pl.DataFrame:
    """Make a factor wherever the joined series passes from one side to the other across a ratio."""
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


def update_splices(
    tx: Transaction, before: Snapshot, actions: pl.DataFrame, instruments: pl.DataFrame, run: int
) -> pl.DataFrame:
    """Change each splice so that it gives the return that it gave `before` its bars or `actions` changed.

    Return the actions with those changes.
    """
    splices = actions.filter(IS_SPLICE)
    if splices.is_empty():
        return actions
    splices = splices.join(
        before.read(tables.ACTIONS, splices[ID]), [*KEY, "value"], "semi", maintain_order="left"
    )
    crossed = _crossings(before, splices).join(
        _crossings(tx, splices), [*KEY, "start", "end"], "right", suffix="_now"
    )
    value = pl.col("value_now") * (pl.col("growth_now") / pl.col("growth")).fill_null(1.0)
    # Within one file, or between traded prices, there is nothing to splice.
    needless = pl.col("one_scale_now") | (value.log().abs() < SLIGHT)
    moved = crossed.filter(~needless, (value / pl.col("value_now") - 1).abs() > 1e-9)
    listed = factors.with_known_steps(
        actions.join(crossed.filter(needless), KEY, "anti").update(moved.select(*KEY, value=value), on=KEY)
    ).sort(KEY)
    if not listed.equals(actions):
        write_actions(tx, actions, listed, run)
        series = series_with_bars(tx, splices[ID])
        restate_series(tx, series, actions, listed, instruments, run)
    return listed


def _crossings(snapshot: Snapshot, splices: pl.DataFrame) -> pl.DataFrame:
    """Measure the adjusted growth from the last bar before each splice to the first bar after it."""
    same_file = pl.all_horizontal(
        pl.col(name).eq_missing(pl.col(name).shift()) for name in ("adjusted_to", "basis")
    )
    adjusted = pl.col("close") * pl.col("forward")
    steps = (
        read_window(snapshot, Timeframe.D1, spans_of(splices))
        .select(
            ID,
            "date",
            end="date",
            start=pl.col("date").shift(),
            growth=adjusted / adjusted.shift(),
            one_scale=same_file,
        )
        .filter(pl.col(ID) == pl.col(ID).shift())
    )
    return (
        splices.select(*KEY, "value")
        .join_asof(steps, on="date", by=ID, strategy="forward", check_sortedness=False)
        .drop_nulls()
    )
