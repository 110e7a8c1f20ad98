"""`mdlake.expression` in a user's own frames."""

import numpy as np
import polars as pl
import pytest
import talib
from polars.testing import assert_frame_equal

import mdlake
from tests.research.bench import random_bars

BARS = pl.concat(
    random_bars(0, 120, number).select("date", "open", "high", "low", "close", symbol=pl.lit(f"S{number}"))
    for number in (1, 2, 3)
)


@pytest.mark.parametrize("engine", ["eager", "in-memory", "streaming"])
def test_each_symbol_agrees_with_ta_lib_however_the_rows_are_mixed(engine):
    texts = {"rsi": "rsi(14)", "adx": "adx(5)", "above": "close > sma(close, 10)"}
    columns = {name: mdlake.expression(text).over("symbol", order_by="date") for name, text in texts.items()}
    mixed = BARS.sample(fraction=1, shuffle=True, seed=0)
    found = (
        mixed.with_columns(**columns)
        if engine == "eager"
        else mixed.lazy().with_columns(**columns).collect(engine=engine)
    )
    for rows in found.sort("date").partition_by("symbol"):
        high, low, close = (rows[name].to_numpy() for name in ("high", "low", "close"))
        np.testing.assert_allclose(rows["rsi"].to_numpy(), talib.RSI(close, 14), rtol=1e-9)
        np.testing.assert_allclose(rows["adx"].to_numpy(), talib.ADX(high, low, close, 5), rtol=1e-9)
        assert rows["above"].to_list() == [None] * 9 + list(close > talib.SMA(close, 10) + 1e-9)[9:]


def test_a_later_filter_does_not_shorten_the_history():
    query = BARS.lazy().with_columns(mdlake.expression("ema(close, 9)").over("symbol"))
    recent = pl.col("date") > BARS["date"][100]
    assert_frame_equal(query.filter(recent).collect(), query.collect().filter(recent))


def test_whole_numbers_missing_values_constants_and_no_rows():
    mean = mdlake.expression("sma(close, 2)")
    assert pl.DataFrame({"close": [1, 2, 4]}).select(mean)["sma(close, 2)"].to_list() == [None, 1.5, 3]
    holed = pl.DataFrame({"close": [1.0, float("nan"), 4.0, 6.0]})
    assert holed.select(x=mean)["x"].to_list() == [None, None, None, 5]
    assert holed.select(x=mdlake.expression("close > 2"))["x"].to_list() == [False, None, True, True]
    assert holed.select(x=mdlake.expression("49 / 49"))["x"].to_list() == [1] * 4
    assert holed.clear().select(x=mean).schema == {"x": pl.Float64}


def test_a_number_is_not_taken_for_a_date():
    year = mdlake.expression("year")
    assert BARS.cast({"date": pl.Datetime}).select(year)["year"][0] == 2020
    with pytest.raises(pl.exceptions.PolarsError, match="date"):
        pl.DataFrame({"date": [20240105]}).select(year)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("lag(rank(close), 1)", "A rank needs a lake"),
        ("beta(20)", "the benchmark's bars"),
        ("weekly(close)", "calendar"),
        ("pe < 10", "from a lake"),
        ("rsi_14", "no column, feature or scan"),
    ],
)
def test_what_needs_a_lake_is_refused(text, words):
    with pytest.raises(mdlake.ExpressionError, match=words):
        mdlake.expression(text)
