"""What has been done to a table's prices: measured where it can be, else known from whose file it is."""

from datetime import date

import polars as pl

from mdlake.model.errors import InputError
from mdlake.model.terms import Basis
from mdlake.model.timeframes import Timeframe
from mdlake.providers.files.actions import KINDS
from mdlake.providers.files.layouts import Layout

_TELLING = 0.2  # a split smaller than this, as a logarithm, is lost in a day's move


def split_evidence(events: pl.DataFrame) -> dict[int, bool]:
    """For each part whose splits agree on it, whether the prices step on their ex-dates."""
    if events.is_empty():
        return {}
    ratio, step = pl.col("value").log(), (pl.col("before") / pl.col("after")).log()
    steps = ((step - ratio).abs() < step.abs()).mean()
    splits = events.filter(pl.col("role") == "split", ratio.abs() > _TELLING, step.is_finite())
    return {
        part: share > 0.5 for part, share in splits.group_by("part").agg(steps).iter_rows() if share != 0.5
    }


def close_evidence(frame: pl.DataFrame) -> dict[int, bool]:
    """The parts whose close steps by a split's ratio on a day when their adjusted close does not."""
    if "adj_close" not in frame.columns or "split" in frame.columns:
        return {}
    scale = pl.col("close") / pl.col("adj_close")
    jump = (scale / scale.shift()).log().abs().exp()
    moved = [(pl.col(name) / pl.col(name).shift()).log().abs() for name in ("close", "adj_close")]
    simple = (jump > 1.4) & ((jump * 2 - (jump * 2).round()).abs() < 0.01 * jump) & (jump < 60)
    same = pl.all_horizontal(pl.col(name) == pl.col(name).shift() for name in ("part", "symbol"))
    ordered = (
        frame.select("part", "symbol", "at", "close", "adj_close").drop_nulls().sort("part", "symbol", "at")
    )
    return dict.fromkeys(ordered.filter(same, simple, moved[0] > moved[1])["part"], True)


def find_basis(
    layout: Layout, timeframe: Timeframe, given: Basis | None, steps: bool | None, last: date
) -> tuple[Basis, str]:
    """The basis and the reason for it. `steps` is whether the prices step at splits, if that was seen."""
    vendor = layout.vendor
    if "factor" in layout.roles and given is Basis.TRADED:
        raise InputError(
            "Its factor column shows that it is adjusted, so --basis traded would adjust it twice."
        )
    if given:
        contradicted = steps is not None and given is not Basis.UNKNOWN and steps != (given is Basis.TRADED)
        return given, "--basis, though the prices at its splits disagree" if contradicted else "--basis"
    if "factor" in layout.roles:
        return Basis.TOTAL, "its factor column"
    if "basis" in layout.roles:
        return Basis.TRADED, "or as each row's basis column says"
    if steps:
        return Basis.TRADED, "prices step at splits"
    if layout.adjusted_only:
        return Basis.TOTAL, "only adjusted columns"
    declared = Basis.SPLITS if vendor.until and last > vendor.until else vendor.basis
    if vendor.name == "yahoo" and timeframe.intraday:  # its intraday prices are never adjusted for dividends
        declared = Basis.SPLITS
    if steps is False and declared in (Basis.TRADED, Basis.UNKNOWN):
        return Basis.SPLITS, "no step at splits"
    if declared is not Basis.UNKNOWN:
        return declared, "the layout"
    if layout.roles.keys() & KINDS.keys():
        return Basis.TRADED, "it has action columns"
    return Basis.UNKNOWN, "nothing tells"
