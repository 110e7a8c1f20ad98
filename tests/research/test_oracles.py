"""Real prices through `Lake`, against TA-Lib and published worksheets."""

from datetime import UTC, date, datetime

import numpy as np
import polars as pl
import pytest
import talib
from polars.testing import assert_frame_equal

from mdlake import Lake
from mdlake.research.definitions import DEFAULT_FEATURES
from tests.research.bench import weekdays


def empty_lake(path):
    return Lake.init(path, empty=True, clock=lambda: datetime(2026, 6, 1, tzinfo=UTC))


@pytest.fixture(scope="module")
def aapl(data):
    rows = pl.read_csv(data / "as_traded/alpha_vantage/daily_adjusted_AAPL.csv", infer_schema_length=None)
    return rows.reverse().select(
        pl.lit("AAPL").alias("symbol"),
        pl.col("timestamp").str.to_date("%m/%d/%y").alias("date"),
        pl.col("open", "high", "low", "close", "volume").cast(pl.Float64),
        dividend="dividend_amount",
        split="split_coefficient",
    )


@pytest.fixture(scope="module")
def lake(aapl, tmp_path_factory):
    made = empty_lake(tmp_path_factory.mktemp("aapl"))
    made.ingest(aapl)
    return made


def chart_on_last_day(rows):
    """What TA-Lib shows on the last day, given a chart adjusted on that day."""
    split, dividend = rows["split"].to_numpy()[1:], rows["dividend"].to_numpy()[1:]
    step = (1 - dividend * split / rows["close"].to_numpy()[:-1]) / split
    factor, shares = (np.append(each[::-1].cumprod()[::-1], 1) for each in (step, split))
    high, low, close = (rows[name].to_numpy() * factor for name in ("high", "low", "close"))
    line, signal, _ = talib.MACD(close)
    series = {
        **{f"sma_{n}": talib.SMA(close, n) for n in (20, 50, 200)},
        **{f"ema_{n}": talib.EMA(close, n) for n in (20, 50)},
        "rsi_14": talib.RSI(close, 14),
        "atr_14": talib.ATR(high, low, close, 14),
        "macd": line,
        "macd_signal": signal,
        # TA-Lib keeps a running sum of squares, which loses digits over a long history.
        "stddev_20": talib.STDDEV(close[-20:], 20),
        "high_252": talib.MAX(high, 252),
        "low_252": talib.MIN(low, 252),
        **{f"return_{n}": talib.ROCP(close, n) for n in (1, 20)},
        "avg_volume_20": talib.SMA(rows["volume"].to_numpy() * shares, 20),
    }
    return {name: values[-1] for name, values in series.items()}


def test_every_day_of_aapl_is_what_a_chart_adjusted_on_that_day_showed(lake, aapl):
    found = lake.features().collect()
    assert found["close"].equals(aapl["close"])
    assert (aapl["split"] != 1).sum() == 4
    expected = pl.DataFrame([chart_on_last_day(aapl[: day + 1]) for day in range(aapl.height)])
    assert_frame_equal(found[list(DEFAULT_FEATURES)], expected.fill_nan(None), rel_tol=1e-9, abs_tol=1e-11)


def test_night_by_night_across_a_split_equals_one_load(lake, aapl, tmp_path):
    nightly = empty_lake(tmp_path)
    split = aapl["date"].index_of(date(2020, 8, 31))
    nightly.ingest(aapl[: split - 2])
    for end in range(split - 1, split + 3):
        nightly.ingest(aapl[end - 6 : end])
    nightly.ingest(aapl[split - 3 :])
    for query in ("from features_1d order by date", "from latest_1d"):
        assert_frame_equal(nightly.sql(query), lake.sql(query), rel_tol=1e-9, abs_tol=1e-11)


def test_a_price_floor_means_the_price_of_that_day(lake):
    assert lake.scan("close > 600 and sma(close, 5) > 600", on="2014-06-06")["close"].to_list() == [645.57]
    assert lake.scan("close < 100 and 0 < returns(1) < 0.02", on="2014-06-09")["close"].to_list() == [93.7]


def test_features_are_lazy_and_warmed_up_from_before_the_start(lake):
    asked = {"rsi": "rsi(14)", "avg": "sma(close, 50)"}
    whole = lake.features(asked).collect()
    part = lake.features(asked, "AAPL", start="2014-06-09", end="2014-06-30")
    assert_frame_equal(
        part.collect(), whole.filter(pl.col("date").is_between(date(2014, 6, 9), date(2014, 6, 30)))
    )
    for narrow in (
        lambda rows: rows.filter(pl.col("rsi") < 30).select("date"),
        lambda rows: rows.head(300).filter(pl.col("rsi") < 30),
        lambda rows: rows.filter(pl.col("rsi") < 30).head(3),
        lambda rows: rows.select(pl.len()),
    ):
        assert_frame_equal(narrow(lake.features(asked).lazy()).collect(), narrow(whole))
    assert lake.features(asked, start="2030-01-01").collect().schema == whole.schema


@pytest.mark.parametrize(
    ("file", "given", "column", "expression", "tolerance"),
    [
        ("rsi-test", "Input", "Expected", "rsi(14)", 1e-8),
        ("sc-ema-10", "Input", "Expected", "ema(close, 10)", 1e-5),
        ("sc-sma-10", "Input", "Expected", "sma(close, 10)", 6e-3),
        ("cs-bbands", "Close", "HighBand", "sma(close, 20) + 2 * stddev(close, 20)", 1e-6),
    ],
)
def test_stockcharts_worksheets(data, tmp_path, file, given, column, expression, tolerance):
    sheet, lake = pl.read_csv(data / f"indicators/stockcharts/{file}.csv"), empty_lake(tmp_path)
    prices = dict.fromkeys(["open", "high", "low", "close"], sheet[given])
    lake.ingest(pl.DataFrame({"symbol": "BTC-USDT", "date": weekdays(sheet.height), **prices, "volume": 1.0}))
    found = lake.features({"x": expression}).collect()["x"]
    assert found.to_list() == pytest.approx(sheet[column].to_list(), abs=tolerance)


def test_hourly_bitcoin(data, tmp_path):
    def read(path):
        return pl.read_csv(data / path).rename({"open_time": "ts"}).cast({"ts": pl.Datetime("us", "UTC")})

    lake = empty_lake(tmp_path)
    lake.ingest(
        read("crypto/binance/btcusdt-1h-microseconds.csv").with_columns(symbol=pl.lit("BTC-USDT")), "1h"
    )
    # These files seed ATR and MACD otherwise than TA-Lib, which has worn off after 400 bars.
    for file, column, expression, unlike in [
        ("sma-20-close", "expected", "sma(close, 20)", 0),
        ("ema-20-close", "expected", "ema(close, 20)", 0),
        ("rsi-14-close", "expected", "rsi(14)", 0),
        ("bb-20-2-close", "upper", "sma(close, 20) + 2 * stddev(close, 20)", 0),
        ("macd-12-26-9-close", "macd", "ema(close, 12) - ema(close, 26)", 0),
        ("macd-12-26-9-close", "signal", "macd_signal()", 400),
        ("atr-14", "expected", "atr(14)", 400),
    ]:
        expected = read(f"indicators/btcusdt_1h/{file}.csv")[unlike:]
        found = expected.join(lake.features({"x": expression}, timeframe="1h").collect(), "ts", "left")
        assert found.height > 300
        assert found["x"].to_list() == pytest.approx(found[column].to_list(), rel=1e-9)
