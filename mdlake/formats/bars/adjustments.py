"""Finding a table's corporate actions, and how its prices have been adjusted.

- `events_in` and `as_actions` read the dividend and split columns.
- `implied_actions` recovers actions from an adjusted close.
- `find_basis` goes by what the prices do at splits or, failing that, by the vendor.
"""

from datetime import date, timedelta
from fractions import Fraction
from math import log, prod

import polars as pl

from mdlake.formats.bars.layout import Layout
from mdlake.formats.bars.times import FOLLOWS, SERIES
from mdlake.model.enums import SPLICE_KIND, ActionKind, Basis
from mdlake.model.errors import InputError
from mdlake.model.timeframes import Timeframe
from mdlake.providers.yahoo.actions import paid_besides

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


_CLOSE, _ADJUSTED, _STEP = pl.col("close"), pl.col("adj_close"), pl.col("step")
_FLOAT_ERROR = 1e-5  # Yahoo computes its adjusted close in single precision
_SMALLEST_SPLIT = 1.2
_ACTIONS = {"part": pl.UInt32, "symbol": pl.String, "date": pl.Date, "kind": pl.String, "value": pl.Float64}

_SMALLEST_VISIBLE_SPLIT = 0.2  # as a logarithm; a smaller one is lost in a day's move


def events_in(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `part, symbol, at, offset, role, value` for each cell that states an action."""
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
    """Add `before` and `after`: the close on the last `day` before each ex-date, and on the ex-date."""
    ex_dates = events.filter(_ROLE.is_in(["split", "capital_gain"])).select(*_KEY).unique()
    if ex_dates.is_empty():
        return events.with_columns(before=pl.lit(None, pl.Float64), after=pl.lit(None, pl.Float64))
    near = ex_dates.with_columns(day=pl.date_ranges(pl.col("date") - _LOOK_BACK, "date")).explode("day")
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
    ratios = {ratio: _rounded_ratio(ratio) for ratio in events.filter(_ROLE == "split")["value"].unique()}
    value = pl.when(_ROLE == "split").then(_VALUE.replace(ratios)).otherwise(_VALUE) if ratios else _VALUE
    kind = _ROLE.replace({role: kind.value for role, kind in KINDS.items()} | {"bridge": SPLICE_KIND})
    # A day's dividends add up. Two different splits both go on, so that the merge quarantines them.
    rival = pl.when(kind != "dividend").then(value).alias("rival")
    return (
        events.group_by(*_KEY, kind.alias("kind"), rival, maintain_order=True)
        .agg(value=pl.when(kind.first() == "dividend").then(value.sum()).otherwise(value.last()))
        .drop("rival")
    )


def _without_included_gains(events: pl.DataFrame) -> pl.DataFrame:
    """Drop a capital gain if the fall in price shows that Yahoo's dividend includes it."""
    dividend = _VALUE.filter(_ROLE == "dividend").sum().over(_KEY)
    besides = paid_besides(dividend, _VALUE, pl.col("before"), pl.col("after"))
    return events.filter((_ROLE != "capital_gain") | besides)


def _rounded_ratio(ratio: float) -> float:
    """Read 7.000007 as 7, since some vendors derive the ratio from its rounded inverse."""
    if not 1e-3 < ratio < 1e4:
        return ratio
    simple = (
        Fraction(ratio).limit_denominator(30) if ratio > 1 else 1 / Fraction(1 / ratio).limit_denominator(30)
    )
    return float(simple) if abs(simple / Fraction(ratio) - 1) < 2e-5 else ratio


def implied_actions(bars: pl.DataFrame, as_traded: list[int], splits: pl.DataFrame) -> pl.DataFrame:
    """Recover `part, symbol, date, kind, value` from the ratio of a daily adjusted close to the close.

    The ratio is constant between ex-dates, apart from rounding. Each step becomes the action that gives the
    same step in the lake's factor, unless the listed `splits` explain it. Only the parts that are `as_traded`
    can show other splits.
    """
    priced = bars.select(*SERIES, "date", "close", "adj_close").filter(
        _CLOSE > 0, _ADJUSTED > 0, (_ADJUSTED / _CLOSE).is_finite()
    )
    if (priced["close"] == priced["adj_close"]).all():
        return pl.DataFrame(schema=_ACTIONS)
    rows = priced.sort(*SERIES, "date", maintain_order=True).unique(
        [*SERIES, "date"], keep="last", maintain_order=True
    )
    listed = splits.select(*SERIES, "date", "value").rows_by_key(SERIES)
    actions = []
    for part, symbol, day, step, previous, before, close, error in _steps(rows).iter_rows():
        split = prod(ratio for ex_date, ratio in listed.get((part, symbol), []) if previous < ex_date <= day)
        if abs(log(step / split)) >= abs(log(step)):  # no listed split explains the step
            split = _split_in(step, before / close) if part in as_traded else 1.0
            if split != 1:
                actions.append((part, symbol, day, "split", split))
        price = before / split
        if (dividend := price * (1 - split / step)) > price * error:
            actions.append((part, symbol, day, "dividend", _shortest(dividend, price * min(error, 1e-6))))
    return pl.DataFrame(actions, _ACTIONS, orient="row")


def _steps(rows: pl.DataFrame) -> pl.DataFrame:
    """Find the days on which the ratio changes by more than rounding can explain."""
    ratio = pl.col("ratio")
    error = _FLOAT_ERROR / 2 + _rounding(_CLOSE) / _CLOSE + _rounding(_ADJUSTED) / _ADJUSTED
    marked = (
        rows.with_columns(ratio=(_ADJUSTED / _CLOSE).log(), error=error, before=_CLOSE.shift())
        .with_columns(previous=pl.col("date").shift())
        .with_columns(pl.col("error") + pl.col("error").shift(), follows=FOLLOWS.fill_null(False))
        .with_columns(level=(~pl.col("follows") | (ratio.diff().abs() > pl.col("error"))).cum_sum())
    )
    # The mean of a whole stretch is far more exact than one day's ratio.
    levels = marked.group_by("level", maintain_order=True).agg(
        pl.first(*SERIES, "date", "previous", "before", "close", "error", "follows"), ratio.mean()
    )
    steps = levels.with_columns(step=ratio.diff().exp()).filter("follows")
    # No action lowers the ratio a little. Where it often falls, the column is not this close adjusted.
    noisy = _STEP.is_between(1 / _SMALLEST_SPLIT, 1).mean().over(SERIES) > 0.25
    return steps.filter(~noisy).select(*SERIES, "date", "step", "previous", "before", "close", "error")


def _rounding(price: pl.Expr) -> pl.Expr:
    """Return half a unit of the last decimal place that a series is written with."""
    unit = pl.lit(0.0)
    for places in (6, 5, 4, 3, 2):
        unit = pl.when(((price - price.round(places)).abs() < 1e-9).all()).then(10.0**-places).otherwise(unit)
    return unit.over(SERIES) / 2


def _split_in(step: float, fall: float) -> float:
    """Find the split in a step of the ratio, given the `fall` of the close that day; 1 if there is none."""
    size = max(step, 1 / step)
    if size < _SMALLEST_SPLIT or (fall > 1) != (step > 1):
        return 1.0
    simple = Fraction(size).limit_denominator(4)
    if abs(simple / Fraction(size) - 1) > 0.02:
        return 1.0 if step > 1 else step  # a large rise may be a special dividend, but a fall cannot
    return float(simple if step > 1 else 1 / simple)


def _shortest(value: float, tolerance: float) -> float:
    """Round a value to the fewest decimals that keep it within `tolerance`."""
    return next(
        (short for places in range(9) if abs((short := round(value, places)) - value) <= tolerance), value
    )


def split_evidence(events: pl.DataFrame) -> dict[int, bool]:
    """Tell whether prices step on the ex-dates of splits, for each part whose splits agree on it."""
    if events.is_empty():
        return {}
    ratio, step = pl.col("value").log(), (pl.col("before") / pl.col("after")).log()
    steps = ((step - ratio).abs() < step.abs()).mean()
    splits = events.filter(pl.col("role") == "split", ratio.abs() > _SMALLEST_VISIBLE_SPLIT, step.is_finite())
    return {
        part: share > 0.5 for part, share in splits.group_by("part").agg(steps).iter_rows() if share != 0.5
    }


def close_evidence(frame: pl.DataFrame) -> dict[int, bool]:
    """Find the parts whose close steps by a split's ratio while their adjusted close does not."""
    if "adj_close" not in frame.columns or "split" in frame.columns:
        return {}
    scale = _CLOSE / _ADJUSTED
    jump = (scale / scale.shift()).log().abs().exp()
    moved = [(price / price.shift()).log().abs() for price in (_CLOSE, _ADJUSTED)]
    simple = (jump > 1.4) & ((jump * 2 - (jump * 2).round()).abs() < 0.01 * jump) & (jump < 60)
    ordered = frame.select(*SERIES, "at", "close", "adj_close").drop_nulls().sort(*SERIES, "at")
    return dict.fromkeys(ordered.filter(FOLLOWS, simple, moved[0] > moved[1])["part"], True)


def find_basis(
    layout: Layout, timeframe: Timeframe, given: Basis | None, steps: bool | None, last: date
) -> tuple[Basis, str]:
    """Return the basis and the reason for it. `steps` is whether prices step at splits, if known."""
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
        return declared, "usual for this layout"
    if layout.roles.keys() & KINDS.keys():
        return Basis.TRADED, "it has action columns"
    return Basis.UNKNOWN, "nothing tells"
