"""The real events in a table's dividend and split columns, and what the prices did on their ex-dates."""

from datetime import timedelta
from fractions import Fraction

import polars as pl

from mdlake.model.errors import InputError
from mdlake.model.terms import BRIDGE_KIND, ActionKind
from mdlake.providers.files.layouts import Layout
from mdlake.providers.yahoo.gains import paid_besides

KINDS = {
    "dividend": ActionKind.DIVIDEND,
    "capital_gain": ActionKind.DIVIDEND,
    "split": ActionKind.SPLIT,
    "price_factor": ActionKind.FACTOR,
    "bridge": ActionKind.FACTOR,
}
_KEY = ["part", "symbol", "date"]
_VALUE, _ROLE = pl.col("value"), pl.col("role")
_LOOK_BACK = timedelta(days=10)


def events_in(frame: pl.DataFrame) -> pl.DataFrame:
    """`part, symbol, at, offset, role, value` for each cell that says that something happened."""
    index = ["part", "symbol", "at", "offset", *({"date"} & set(frame.columns))]
    if "kind" in frame.columns:
        roles = {"dividend": "dividend", "split": "split", "factor": "price_factor"}
        kind = frame["kind"].str.to_lowercase().str.strip_prefix("stock_")
        if unknown := set(kind) - roles.keys():
            raise InputError(f"{unknown.pop()!r} is no kind of action. The kinds are {', '.join(roles)}.")
        cells = frame.select(*index, role=kind.replace(roles), value=_VALUE)
    else:
        columns = [role for role in KINDS if role in frame.columns]
        if not columns:
            return frame.clear().select(*index, role=pl.lit(""), value=pl.lit(0.0)).clear()
        cells = frame.unpivot(columns, index=index, variable_name="role")
    nothing = (_VALUE == 0) | ((_VALUE == 1) & _ROLE.is_in(["split", "price_factor"]))
    return cells.filter(_VALUE.is_not_nan(), ~nothing)


def with_steps(events: pl.DataFrame, bars: pl.LazyFrame) -> pl.DataFrame:
    """Adds `before` and `after`: the close on the last `day` before each ex-date, and on it."""
    telling = events.filter(_ROLE.is_in(["split", "capital_gain"])).select(*_KEY).unique()
    if telling.is_empty():
        return events.with_columns(before=pl.lit(None, pl.Float64), after=pl.lit(None, pl.Float64))
    near = telling.with_columns(day=pl.date_ranges(pl.col("date") - _LOOK_BACK, "date")).explode("day")
    close = pl.col("close").sort_by("day")
    earlier = (pl.col("day") < pl.col("date")).sort_by("day")
    steps = (
        bars.filter(pl.col("close") > 0)
        .join(near.lazy(), on=["part", "symbol", "day"])
        .group_by(*_KEY, "day")
        .agg(pl.col("close").median())
        .group_by(_KEY)
        .agg(before=close.filter(earlier).last(), after=close.filter(~earlier).last())
        .collect()
    )
    return events.join(steps, on=_KEY, how="left", maintain_order="left")


def as_actions(events: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Turn events into `part, symbol, date, kind, value`."""
    if layout.vendor.name == "yahoo" and "capital_gain" in layout.roles:
        events = _without_included_gains(events)
    ratios = {ratio: _tidy(ratio) for ratio in events.filter(_ROLE == "split")["value"].unique()}
    value = pl.when(_ROLE == "split").then(_VALUE.replace(ratios)).otherwise(_VALUE) if ratios else _VALUE
    kind = _ROLE.replace({role: kind.value for role, kind in KINDS.items()} | {"bridge": BRIDGE_KIND})
    # A day's dividends add up. Two different splits both go on, so that the merge quarantines them.
    rival = pl.when(kind != "dividend").then(value).alias("rival")
    return (
        events.group_by(*_KEY, kind.alias("kind"), rival, maintain_order=True)
        .agg(value=pl.when(kind.first() == "dividend").then(value.sum()).otherwise(value.last()))
        .drop("rival")
    )


def _without_included_gains(events: pl.DataFrame) -> pl.DataFrame:
    """Yahoo's dividend may include the capital gain beside it. The fall in price tells whether it does."""
    dividend = _VALUE.filter(_ROLE == "dividend").sum().over(_KEY)
    besides = paid_besides(dividend, _VALUE, pl.col("before"), pl.col("after"))
    return events.filter((_ROLE != "capital_gain") | besides)


def _tidy(ratio: float) -> float:
    """7.000007 as 7: some vendors keep the rounded inverse."""
    if not 1e-3 < ratio < 1e4:
        return ratio
    simple = (
        Fraction(ratio).limit_denominator(30) if ratio > 1 else 1 / Fraction(1 / ratio).limit_denominator(30)
    )
    return float(simple) if abs(simple / Fraction(ratio) - 1) < 2e-5 else ratio
