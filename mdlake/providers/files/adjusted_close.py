"""Recover dividends and splits from the ratio of a file's adjusted close to its close.

The ratio is constant between ex-dates, apart from rounding. Each step in it becomes the action that gives
the same step in the lake's factor, so the lake's adjusted prices follow the file's.
"""

from fractions import Fraction

import polars as pl

_SERIES = ["part", "symbol"]
_FOLLOWS = pl.all_horizontal(pl.col(name) == pl.col(name).shift() for name in _SERIES)
_CLOSE, _ADJUSTED, _STEP = pl.col("close"), pl.col("adj_close"), pl.col("step")
_FLOAT_ERROR = 1e-5  # Yahoo computes its adjusted close in single precision
_SMALLEST_SPLIT = 1.2
_ACTIONS = {"part": pl.UInt32, "symbol": pl.String, "date": pl.Date, "kind": pl.String, "value": pl.Float64}


def implied_actions(bars: pl.DataFrame, as_traded: list[int]) -> pl.DataFrame:
    """Find `part, symbol, date, kind, value` in daily bars. Only the parts `as_traded` can show splits."""
    priced = bars.select(*_SERIES, "date", "close", "adj_close").filter(
        _CLOSE > 0, _ADJUSTED > 0, (_ADJUSTED / _CLOSE).is_finite()
    )
    if (priced["close"] == priced["adj_close"]).all():
        return pl.DataFrame(schema=_ACTIONS)
    rows = priced.sort(*_SERIES, "date", maintain_order=True).unique(
        [*_SERIES, "date"], keep="last", maintain_order=True
    )
    steps = _steps(rows)
    actions = []
    for part, symbol, day, step, before, close, error in steps.iter_rows():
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
        .with_columns(pl.col("error") + pl.col("error").shift(), follows=_FOLLOWS.fill_null(False))
        .with_columns(level=(~pl.col("follows") | (ratio.diff().abs() > pl.col("error"))).cum_sum())
    )
    # The mean of a whole stretch is far more exact than one day's ratio.
    levels = marked.group_by("level", maintain_order=True).agg(
        pl.first(*_SERIES, "date", "before", "close", "error", "follows"), ratio.mean()
    )
    steps = levels.with_columns(step=ratio.diff().exp()).filter("follows")
    # No action lowers the ratio a little. Where it often falls, the column is not this close adjusted.
    noisy = _STEP.is_between(1 / _SMALLEST_SPLIT, 1).mean().over(_SERIES) > 0.25
    return steps.filter(~noisy).select(*_SERIES, "date", "step", "before", "close", "error")


def _rounding(price: pl.Expr) -> pl.Expr:
    """Give half a unit of the last decimal place that a series is written with."""
    unit = pl.lit(0.0)
    for places in (6, 5, 4, 3, 2):
        unit = pl.when(((price - price.round(places)).abs() < 1e-9).all()).then(10.0**-places).otherwise(unit)
    return unit.over(_SERIES) / 2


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
    return next(
        (short for places in range(9) if abs((short := round(value, places)) - value) <= tolerance), value
    )
