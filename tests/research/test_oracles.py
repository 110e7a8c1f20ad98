"""Real prices through `Lake`, against TA-Lib and published worksheets."""

from datetime import UTC, date, datetime

import numpy as np
import polars as pl
import pytest
import talib
from polars.testing import assert_frame_equal

from mdlake import Lake
from mdlake.research.definitions import DEFAULT_FEATURES
from tests.research.bench import bars, weekdays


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


def chart(rows):
    """The high, low, close and volume, adjusted on the last day."""
    split, dividend = rows["split"].to_numpy()[1:], rows["dividend"].to_numpy()[1:]
    step = (1 - dividend * split / rows["close"].to_numpy()[:-1]) / split
    factor, shares = (np.append(each[::-1].cumprod()[::-1], 1) for each in (step, split))
    prices = [rows[name].to_numpy() * factor for name in ("high", "low", "close")]
    return *prices, rows["volume"].to_numpy() * shares


def chart_on_last_day(rows):
    high, low, close, volume = chart(rows)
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
        "avg_volume_20": talib.SMA(volume, 20),
    }
    return {name: values[-1] for name, values in series.items()}


def test_every_day_of_aapl_is_what_a_chart_adjusted_on_that_day_showed(lake, aapl):
    found = lake.features().collect()
    assert found["close"].equals(aapl["close"])
    assert (aapl["split"] != 1).sum() == 4
    expected = pl.DataFrame([chart_on_last_day(aapl[: day + 1]) for day in range(aapl.height)])
    assert_frame_equal(found[list(DEFAULT_FEATURES)], expected.fill_nan(None), rel_tol=1e-9, abs_tol=1e-11)


def since_the_last_fall(measure):
    def oracle(*bars):
        falls = np.flatnonzero(bars[2][1:] / bars[2][:-1] < 0.94) + 1
        return [measure(*(each[falls[-1] :] for each in bars)) if len(falls) else np.nan]

    return oracle


# Each takes the high, low, close and volume of a chart.
TA_LIB = {
    "wma(close, 21)": lambda h, lo, c, v: talib.WMA(c[-21:], 21),
    "dema(close, 20)": lambda h, lo, c, v: talib.DEMA(c, 20),
    "tema(close, 9)": lambda h, lo, c, v: talib.TEMA(c, 9),
    "sum(volume, 5)": lambda h, lo, c, v: talib.SUM(v, 5),
    "typical_price()": lambda h, lo, c, v: talib.TYPPRICE(h, lo, c),
    "bb_upper(20)": lambda h, lo, c, v: talib.BBANDS(c[-20:], 20, 2, 2)[0],
    "bb_lower(20, 1.5)": lambda h, lo, c, v: talib.BBANDS(c[-20:], 20, 1.5, 1.5)[2],
    "keltner_upper(20)": lambda h, lo, c, v: talib.EMA(c, 20) + 2 * talib.ATR(h, lo, c, 10),
    "keltner_lower(20, 1, 5)": lambda h, lo, c, v: talib.EMA(c, 20) - talib.ATR(h, lo, c, 5),
    "donchian_upper(20) - donchian_lower(20)": lambda h, lo, c, v: talib.MAX(h, 20) - talib.MIN(lo, 20),
    "change(close, 10)": lambda h, lo, c, v: talib.MOM(c, 10),
    "macd_hist()": lambda h, lo, c, v: talib.MACD(c)[2],
    "stoch_k(14, 1)": lambda h, lo, c, v: talib.STOCHF(h, lo, c, 14, 1)[0],
    "stoch_k(14)": lambda h, lo, c, v: talib.STOCH(h, lo, c, 14, 3, 0, 1, 0)[0],
    "stoch_d(14)": lambda h, lo, c, v: talib.STOCH(h, lo, c, 14, 3, 0, 3, 0)[1],
    "williams_r(14)": lambda h, lo, c, v: talib.WILLR(h, lo, c, 14),
    "cci(20)": lambda h, lo, c, v: talib.CCI(h, lo, c, 20),
    "plus_di(14)": lambda h, lo, c, v: talib.PLUS_DI(h, lo, c, 14),
    "minus_di(14)": lambda h, lo, c, v: talib.MINUS_DI(h, lo, c, 14),
    "adx(14)": lambda h, lo, c, v: talib.ADX(h, lo, c, 14),
    "aroon_up(25)": lambda h, lo, c, v: talib.AROON(h, lo, 25)[1],
    "aroon_down(25)": lambda h, lo, c, v: talib.AROON(h, lo, 25)[0],
    "slope(close, 20)": lambda h, lo, c, v: talib.LINEARREG_SLOPE(c[-20:], 20),
    "true_range()": lambda h, lo, c, v: talib.TRANGE(h, lo, c),
    "natr(14)": lambda h, lo, c, v: talib.NATR(h, lo, c, 14),
    "volatility(20)": lambda h, lo, c, v: (
        talib.STDDEV(np.diff(np.log(c[-21:]), prepend=np.nan), 20) * 252**0.5
    ),
    "supertrend(10)": lambda h, lo, c, v: talib.SUPERTREND(h, lo, c, 10, 3)[0],
    "supertrend(7, 1.5)": lambda h, lo, c, v: talib.SUPERTREND(h, lo, c, 7, 1.5)[0],
    "sar()": lambda h, lo, c, v: talib.SAR(h, lo, 0.02, 0.2),
    "sar(0.05, 0.1)": lambda h, lo, c, v: talib.SAR(h, lo, 0.05, 0.1),
    "kama(close, 10)": lambda h, lo, c, v: talib.KAMA(c, 10),
    "percent_rank(close, 50)": lambda h, lo, c, v: talib.PERCENTRANK(c, 50),
    "connors_rsi()": lambda h, lo, c, v: talib.CRSI(c),
    "adr_percent(20)": lambda h, lo, c, v: 100 * (talib.SMA(h / lo, 20) - 1),
    "all_time_high() - all_time_low()": lambda h, lo, c, v: [h.max() - lo.min()],
    "value_when(returns(1) < -0.06, low)": since_the_last_fall(lambda h, lo, c, v: lo[0]),
    "highest_since(returns(1) < -0.06)": since_the_last_fall(lambda h, lo, c, v: h.max()),
    "lowest_since(returns(1) < -0.06, close)": since_the_last_fall(lambda h, lo, c, v: c.min()),
    "sum_since(returns(1) < -0.06, volume)": since_the_last_fall(lambda h, lo, c, v: v.sum()),
    "vwap_since(returns(1) < -0.06)": since_the_last_fall(lambda h, lo, c, v: (h + lo + c) @ v / 3 / v.sum()),
    "obv()": lambda h, lo, c, v: talib.OBV(c, v),
    "mfi(14)": lambda h, lo, c, v: talib.MFI(h[-15:], lo[-15:], c[-15:], v[-15:], 14),
    "corr(close, volume, 30)": lambda h, lo, c, v: talib.CORREL(c[-30:], v[-30:], 30),
}


def test_the_other_indicators_agree_with_ta_lib_while_warming_up_and_across_splits(lake, aapl):
    names = {f"x{number}": text for number, text in enumerate(TA_LIB)}
    found = lake.features(names).collect().rename(names)
    splits = (aapl["split"] != 1).arg_true()
    days = sorted(
        {*range(70), *range(0, aapl.height, 25), *(day for at in splits for day in range(at - 1, at + 31))}
    )
    charts = [chart(aapl[: day + 1]) for day in days]
    expected = pl.DataFrame({text: [oracle(*each)[-1] for each in charts] for text, oracle in TA_LIB.items()})
    assert_frame_equal(found[list(TA_LIB)][days], expected.fill_nan(None), rel_tol=1e-9, abs_tol=1e-9)


def test_the_dividend_yield_is_the_last_years_dividends_in_the_days_shares(lake):
    found = dict(lake.features("dividend_yield").select("date", "dividend_yield").collect().rows())
    # Apple paid 3.05 three times and then 3.29, before it split seven for one.
    assert found[date(2014, 6, 6)] == pytest.approx((3 * 3.05 + 3.29) / 645.57)
    assert found[date(2014, 6, 9)] == pytest.approx((3 * 3.05 + 3.29) / 7 / 93.7)
    assert (found[date(2000, 6, 1)], found[date(2005, 6, 1)]) == (None, 0)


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


def test_stockcharts_obv_and_adx(data, bench):
    sheet = pl.read_csv(data / "indicators/stockcharts/cs-obv.csv")
    lake = bench(bars(sheet["Close"], volume=sheet["Volume"].fill_null(0)), update=False)
    assert lake.values("obv()")[1:] == sheet["OBV"][1:].to_list()
    # This sheet seeds otherwise than TA-Lib, which has worn off after 200 bars.
    sheet = pl.read_csv(data / "indicators/stockcharts/cs-adx.csv")
    lake = bench(bars(sheet["Close"], high=sheet["High"], low=sheet["Low"]), update=False)
    assert lake.values("adx(14)")[200:] == pytest.approx(sheet["ADX"][200:].to_list(), abs=1e-4)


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
        ("bb-20-2-close", "lower", "bb_lower(20)", 0),
        ("vwap-day-hlc3", "expected", "session_vwap()", 0),
    ]:
        expected = read(f"indicators/btcusdt_1h/{file}.csv")[unlike:]
        found = expected.join(lake.features({"x": expression}, timeframe="1h").collect(), "ts", "left")
        assert found.height > 300
        assert found["x"].to_list() == pytest.approx(found[column].to_list(), rel=1e-9)
