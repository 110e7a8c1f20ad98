"""Correct the closes of Yahoo's daily FX bars.

Once a day is over, Yahoo replaces its close with a price from the start of the day. The high and low stay
right, so they seem to predict the next day's return.
"""

from datetime import timedelta

import polars as pl

from mdlake.model.schemas import CLOSE_SOURCE, HOURLY_BARS, NEXT_OPEN, PRICES

# Fetch this much earlier history, so that a bar's correction does not depend on the requested range.
FX_LEAD = timedelta(days=90)
_WINDOW, _FEWEST_BARS = 11, 3
_SMALL_BODY = 0.1  # as a share of the day's range
_FRIDAY, _LAST_HOUR_OF_WEEK = 5, 20  # the week ends at 17:00 in New York: 21:00 or 22:00 in London
_OPEN, _HIGH, _LOW, _CLOSE = map(pl.col, PRICES)


def correct_closes(bars: pl.DataFrame, from_hours: pl.DataFrame | None = None) -> pl.DataFrame:
    """Replace each false close with the day's last price, and say in `close_source` where that came from.

    `bars` has `date` and the four prices, in any order, and `symbol` if it holds several pairs. Its rows and
    other columns are kept. `from_hours` is the result of `last_prices` for a single pair.
    On days that it lacks the next open is used, so the newest bar may be left with a null close.
    The high or low is extended to a last price that lies outside them.
    """
    pair = pl.col("symbol") if "symbol" in bars.columns else pl.lit(0)
    rows = bars.with_row_index("row")
    days = (
        rows.filter(pl.all_horizontal(pl.col(PRICES).is_finite(), pl.col(PRICES) > 0), _HIGH >= _LOW)
        .select("row", "date", *PRICES, pair=pair)
        .sort("pair", "date", "row")
    )
    if from_hours is None:
        days = days.with_columns(last_price=pl.lit(None, pl.Float64))
    else:
        days = days.join(from_hours, "date", "left", maintain_order="left")
    day, last_price = pl.col("date"), pl.col("last_price")
    # A day may be listed twice, and its next open is still the next day's.
    next_day, next_open = (
        pl.when(day.shift(-1) > day).then(each.shift(-1)).backward_fill().over("pair")
        for each in (day, _OPEN)
    )
    # After a weekend or a missing day the market has moved on, but the last price lay inside the range.
    inferred = (
        pl.when(next_day - day == timedelta(days=1)).then(next_open).otherwise(next_open.clip(_LOW, _HIGH))
    )
    source = pl.when(last_price.is_null()).then(pl.lit(NEXT_OPEN)).otherwise(pl.lit(HOURLY_BARS))
    corrections = (
        days.with_columns(close=last_price.fill_null(inferred), looks_false=_looks_false().over("pair"))
        .filter(_mostly(pl.col("looks_false")).over("pair"), _HIGH > _LOW)
        .select(
            "row",
            "close",
            source.alias(CLOSE_SOURCE),
            high=pl.max_horizontal(_HIGH, _CLOSE),
            low=pl.min_horizontal(_LOW, _CLOSE),
        )
    )
    rows = rows.with_columns(pl.lit(None, pl.String).alias(CLOSE_SOURCE))
    return rows.update(corrections, on="row", include_nulls=True).drop("row")


def last_prices(hourly: pl.DataFrame, zone: str) -> pl.DataFrame:
    """Return the `date` and `last_price` of each day whose hourly bars reach its end."""
    local = pl.col("ts").dt.convert_time_zone(zone)
    last_hour = pl.when(local.dt.weekday() == _FRIDAY).then(_LAST_HOUR_OF_WEEK).otherwise(23)
    closing = hourly.filter(local.dt.hour() >= last_hour, _CLOSE > 0).sort("ts")
    return closing.group_by(date=local.dt.date()).agg(last_price=_CLOSE.last())


def _looks_false() -> pl.Expr:
    """Test for a day that hardly moved from open to close, and moved more since the close before."""
    body = (_CLOSE - _OPEN).abs()
    overnight = (_OPEN - _CLOSE.shift()).abs()
    return (body < _SMALL_BODY * (_HIGH - _LOW)) & (body < overnight).fill_null(True)


def _mostly(holds: pl.Expr) -> pl.Expr:
    """Test whether a condition holds on most of the latest bars. A series' first bars share one result.

    One bar proves nothing, since a real day can also end where it began.
    """
    share = holds.cast(pl.Float64)
    recent = share.rolling_mean(_WINDOW).fill_null(share.head(_WINDOW).mean())
    return (recent > 0.5) & (pl.len() >= _FEWEST_BARS)
