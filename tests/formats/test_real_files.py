"""Every real file. Counts, dates and values are those of the data folder's README, or the file's own text."""

from datetime import UTC, date, datetime

import polars as pl
import pytest

from mdlake.model.markets import MARKETS
from mdlake.providers.registry import recognise
from tests.formats.support import read_all

# pattern | canonical symbols, or how many | timeframe | basis | rows | first day | last day
TABLE = """
as_traded/quandl_wiki/QUANDL* | AAPL BRK.A MSFT ZEN | 1d | traded | 916 | 2014-01-02 | 2014-12-31
as_traded/quandl_wiki/WIKI-AAPL* | AAPL | 1d | traded | 8989 | 1980-12-12 | 2016-08-04
as_traded/quandl_wiki/WIKI-AIG* | AIG | 1d | traded | 757 | 2008-01-02 | 2011-12-30
as_traded/alpha_vantage/*MSFT* | MSFT | 1d | traded | 5309 | 1999-11-01 | 2020-12-04
as_traded/alpha_vantage/*AAPL* | AAPL | 1d | traded | 5564 | 1999-11-01 | 2021-12-09
as_traded/alpha_vantage/*GOOGL* | GOOGL | 1d | traded | 3502 | 2004-08-19 | 2018-07-17
as_traded/tiingo/* | AAPL | 1d | traded | 1257 | 2017-09-13 | 2022-09-09
as_traded/lean/daily/* | 9 | 1d | traded | 27819 | 1998-01-02 | 2021-03-31
yahoo/clean/* | CALM HSBK.IL IBE.XMAD KMR.XLON | 1d | splits | 2669 | 2022-01-03 | 2024-08-22
yahoo/bad_and_fixed/AET* | AET.XLON | 1d | splits | 46 | 2022-05-03 | 2022-06-06
yahoo/bad_and_fixed/4063* | 4063.XTKS | 1d | splits | 1378 | 2022-01-04 | 2024-09-20
yahoo/bad_and_fixed/[ALS]*split* | ALPHA.XPAR LA.XTSX SPM.XMIL | 1d | splits | 184 | 2020-08-04 | 2023-05-31
yahoo/bad_and_fixed/[8R1KD]* | 5 | 1d | splits | 4970 | 2022-01-03 | 2026-01-09
yahoo/non_us/BP* | BP.XLON | 1d | splits | 1264 | 2015-07-01 | 2020-06-29
yahoo/non_us/SAN* | SAN.XMAD | 1d | splits | 1279 | 2015-07-01 | 2020-06-29
yahoo/non_us/THYAO* | THYAO.XIST | 1d | splits | 252 | 2019-10-14 | 2020-10-13
yahoo/non_us/AKBNK* | AKBNK.XIST | 1d | total | 98 | 2023-08-22 | 2024-01-08
yahoo/index_fx_futures/VIX* | VIX | 1d | splits | 8887 | 1990-01-02 | 2024-01-24
yahoo/index_fx_futures/CL* | CL.FUT | 1d | splits | 5296 | 2000-08-23 | 2021-06-09
yahoo/index_fx_futures/GC* | GC.FUT | 1d | splits | 5291 | 2000-08-30 | 2021-06-09
yahoo/index_fx_futures/CHF* | CHF-USD | 1d | splits | 691 | 2021-01-04 | 2023-08-28
yahoo/multi_header/AMCR* | AMCR | 1d | total | 522 | 2022-12-01 | 2024-12-30
yahoo/multi_header/SPY* | SPY | 1d | total | 65 | 2025-07-11 | 2025-10-10
yahoo/multi_header/????.csv | AAPL NVDA | 1d | splits | 3010 | 2020-01-02 | 2025-12-26
yahoo/classic/* | AAPL | 1d | splits | 3379 | 2004-08-19 | 2018-01-19
crypto/freqtrade/XRP*1m* | XRP-ETH | 1m | traded | 2469 | 2019-10-11 | 2019-10-13
crypto/freqtrade/XRP*5m* | XRP-ETH | 5m | traded | 706 | 2019-10-11 | 2019-10-13
crypto/freqtrade/ADA* | ADA-BTC | 5m | traded | 5720 | 2018-01-10 | 2018-01-30
crypto/binance/ADA* | ADA-BTC | 1m | traded | 10 | 2021-11-27 | 2021-11-27
crypto/binance/FIL* | FIL-USDT.PERP | 1m | traded | 40320 | 2025-02-01 | 2025-02-28
crypto/binance/btc* | BTC-USDT | 1h | unknown | 744 | 2025-01-01 | 2025-01-31
crypto/bitstamp/* | BTC-USD | 1d | unknown | 365 | 2015-01-01 | 2015-12-31
ticks/lean/minute/aig/* | AIG | 1m | traded | 862 | 2013-10-07 | 2013-10-08
intraday/lean/minute/goog/* | GOOG | 1m | traded | 1091 | 2015-12-23 | 2015-12-28
intraday/lean/minute/aapl/* | AAPL | 1m | traded | 2303 | 2014-06-05 | 2014-06-09
intraday/us_stocks/* | NVDA SPY | 1m 5m | unknown | 84399 | 2025-05-12 | 2026-03-19
intraday/ninjatrader/* | SPY | 1m | traded | 17577 | 2011-03-01 | 2011-03-31
intraday/index/* | SP500 | 1m | unknown | 1563 | 2019-11-05 | 2019-11-08
universe/*/* | 505 | 1d | unknown | 619040 | 2013-02-08 | 2018-02-07
exports/nasdaq_com/AAPL* | AAPL | 1d | splits | 2518 | 2010-03-01 | 2020-02-28
exports/nasdaq_com/WMT* | WMT | 1d | unknown | 66 | 2018-05-23 | 2018-08-23
exports/investing_com/Crude* | CL.FUT | 1d | unknown | 2660 | 2014-07-01 | 2024-07-29
exports/investing_com/THYAO* | THYAO.XIST | 1w | unknown | 52 | 2019-12-15 | 2020-12-06
exports/investing_com/bist* | 15 | 1w | unknown | 780 | 2019-12-15 | 2020-12-06
exports/investing_com/Datos* | IBEX.IDX | 1d | unknown | 3864 | 2010-02-15 | 2025-03-13
exports/stooq/aapl* | AAPL | 1d | total | 10339 | 1984-09-07 | 2025-09-19
exports/stooq/ko* | KO | 1d | unknown | 504 | 2015-01-02 | 2016-12-30
exports/metatrader/* | XAG-USD | 1d 4h | unknown | 8602 | 2019-12-22 | 2024-09-30
exports/tradingview/BATS* | SPY | 5m | unknown | 20172 | 2025-06-16 | 2026-06-29
exports/tradingview/BINANCE* | BTC-USDT | 1d | unknown | 1565 | 2017-08-17 | 2021-11-28
exports/cryptodatadownload/* | BTC-USDT | 1d 1h | traded | 33414 | 2017-08-17 | 2020-12-30
exports/interactive_brokers/* | EUR-USD | 1h | unknown | 715 | 2018-07-31 | 2018-09-11
exports/nse_bhavcopy/cm* | - | 1d | traded | 3529 | 2017-09-06 | 2017-09-07
exports/nse_bhavcopy/2025* | - | 1d | traded | 2993 | 2025-06-18 | 2025-06-18
exports/xlsx/* | AAPL MSFT | 1d | unknown | 12241 | 1980-12-12 | 2014-07-21
exports/dukascopy/* | EUR-USD | 1h | unknown | 144 | 2021-10-10 | 2021-10-16
exports/broken/* | GOOG | 1d | unknown | 1258 | 2012-01-03 | 2016-12-30
"""
CASES = [line.split(" | ") for line in TABLE.strip().splitlines()]
# The files that cannot be read without an option.
OPTIONS = {
    "intraday/index/*": {"date_format": "%m/%d/%Y"},
    "exports/investing_com/Crude*": {"symbol": "CL=F"},
    "exports/investing_com/Datos*": {"symbol": "^IBEX"},
    "exports/investing_com/THYAO*": {"market": MARKETS["XIST"]},
    "exports/investing_com/bist*": {"market": MARKETS["XIST"]},
    "exports/metatrader/*": {"tz": "Europe/Athens"},
    "exports/metatrader/*H4*": {"tz": "Europe/Athens"},
    "exports/interactive_brokers/*": {"tz": "America/New_York"},
    "exports/broken/*": {"symbol": "GOOG"},
}
NOT_BARS = ["as_traded/lean/*_files/*", "crypto/*/*trades*", "ticks/lean/tick/*/*"]


def utc(*fields):
    return datetime(*fields, tzinfo=UTC)


def read(data, pattern):
    return read_all(*sorted(data.glob(pattern)), **OPTIONS.get(pattern, {}))


@pytest.mark.parametrize(
    "pattern, symbols, timeframes, basis, rows, first, last", CASES, ids=[c[0] for c in CASES]
)
def test_every_row_is_read_or_counted(data, pattern, symbols, timeframes, basis, rows, first, last):
    result = read(data, pattern)
    readings = result.readings
    assert result.refusals == []
    left_out = sum(count for reading in readings for count in reading.left_out.values())
    assert sum(rows.bars.height for rows in result.rows) + left_out == int(rows)
    assert sum(reading.rows for reading in readings) + left_out == int(rows)
    assert {rows.timeframe for rows in result.rows} == set(timeframes.split())
    assert {rows.basis for rows in result.rows} == {basis}
    assert (str(min(r.first for r in readings)), str(max(r.last for r in readings))) == (first, last)
    written = {symbol for reading in readings for symbol in reading.symbols}
    if symbols.isdigit():
        assert len(written) == int(symbols)
    elif symbols != "-":
        assert {s if s.endswith(".IL") else recognise(s, readings[0].market).symbol for s in written} == set(
            symbols.split()
        )


def test_the_table_covers_every_file(data):
    covered = {path for pattern in [*NOT_BARS, *(case[0] for case in CASES)] for path in data.glob(pattern)}
    files = {path for path in data.glob("*/**/*") if path.is_file() and "indicators" not in path.parts}
    assert files - covered == set()


@pytest.mark.parametrize("pattern", NOT_BARS[1:])
def test_ticks_are_not_taken_for_bars(data, pattern):
    result = read(data, pattern)
    assert result.rows == []
    assert [reading.holds for reading in result.readings] == ["trades" for _ in data.glob(pattern)]


@pytest.mark.parametrize("pattern", OPTIONS)
def test_what_a_file_cannot_tell_is_asked_for(data, pattern):
    (option,) = OPTIONS[pattern]
    assert f"--{option.replace('_', '-')}" in read_all(*data.glob(pattern)).refusals[0].reason


@pytest.mark.parametrize(
    "pattern, symbol, when, values",
    [
        ("as_traded/quandl_wiki/WIKI-AAPL*", None, date(2014, 6, 6), {"close": 645.57}),
        (
            "as_traded/tiingo/*",
            None,
            date(2017, 9, 13),
            {"open": 159.87, "close": 159.65, "volume": 44393752},
        ),
        ("as_traded/lean/daily/goog.zip", None, date(2014, 4, 2), {"close": 1135.10}),
        ("yahoo/non_us/BP*", None, date(2015, 7, 2), {"open": 420.700012}),
        ("yahoo/non_us/AKBNK*", None, date(2023, 8, 22), {"close": 27.5}),
        ("yahoo/index_fx_futures/CL*", None, date(2020, 4, 20), {"close": -37.63}),
        ("yahoo/multi_header/AAPL*", None, date(2020, 1, 2), {"close": 75.0875015258789}),
        ("exports/nasdaq_com/AAPL*", None, date(2014, 6, 6), {"close": 92.2243}),
        ("exports/investing_com/Crude*", None, date(2020, 4, 20), {"close": -37.63, "volume": 247_950}),
        ("exports/investing_com/THYAO*", None, date(2020, 12, 6), {"close": 12.41, "volume": 94_520_000}),
        ("exports/investing_com/bist*", "AEFES", date(2020, 12, 6), {"close": 21.72, "open": 22.14}),
        ("exports/investing_com/Datos*", None, date(2025, 3, 13), {"close": 12855.99, "open": 12739}),
        ("exports/stooq/aapl*", None, date(2019, 12, 31), {"close": 71.0911}),
        ("exports/stooq/ko*", None, date(2016, 12, 30), {"close": 41.45974}),
        ("exports/metatrader/*H4*", None, utc(2019, 12, 23, 2), {"open": 17.198, "volume": 4387}),
        ("exports/tradingview/BATS*", None, utc(2025, 6, 16, 13, 30), {"open": 592.06981918}),
        ("exports/tradingview/BINANCE*", None, date(2017, 8, 17), {"volume": 795.150377}),
        ("exports/cryptodatadownload/*1h*", None, utc(2017, 8, 17, 4), {"volume": 44.51}),
        ("exports/dukascopy/*", None, utc(2021, 10, 10, 16), {"close": 1.15721}),
        ("exports/nse_bhavcopy/cm06*", "RELIANCE", date(2017, 9, 6), {"close": 1645.4}),
        ("exports/xlsx/*", "AAPL", date(2014, 6, 6), {"close": 645.57}),
        ("exports/broken/*", None, date(2012, 1, 3), {"close": 663.59, "volume": 7_380_500}),
        ("crypto/binance/ADA*", None, utc(2021, 11, 27), {"open": 0.00002853, "volume": 36304.2}),
        ("crypto/binance/btc*", None, utc(2025, 1, 1, 1), {"close": 93607.74}),
        ("intraday/lean/minute/aapl/*05*", None, datetime(2014, 6, 5, 4, 15), {"close": 644.8}),
        ("intraday/ninjatrader/*", None, utc(2011, 3, 1, 9), {"close": 133.98}),
        ("intraday/index/*", None, datetime(2019, 11, 5, 9, 30), {"close": 3080.49, "high": 3081.47}),
    ],
)
def test_values(data, pattern, symbol, when, values):
    result = read(data, pattern)
    bars = result.bars.filter(pl.col(result.rows[0].timeframe.key) == when)
    bar = (bars.filter(symbol=symbol) if symbol else bars).row(0, named=True)
    assert {name: bar[name] for name in values} == pytest.approx(values, rel=1e-7)


@pytest.mark.parametrize(
    "pattern, splits, dividends",
    [
        ("as_traded/quandl_wiki/WIKI-AAPL*", [2, 2, 2, 7], 46),
        ("as_traded/quandl_wiki/WIKI-AIG-2009*", [0.05], 0),
        ("as_traded/alpha_vantage/*MSFT*", [2], 68),
        ("as_traded/alpha_vantage/*AAPL*", [2, 2, 7, 4], 38),
        ("as_traded/tiingo/*", [4], 20),
    ],
)
def test_actions(data, pattern, splits, dividends):
    actions = read(data, pattern).actions
    assert [value for _, kind, value in actions if kind == "split"] == splits
    assert sum(kind == "dividend" for _, kind, _ in actions) == dividends


@pytest.mark.parametrize("name", ["DODFX-1d-cg-double-count.csv", "DODFX-1d-cg-double-count-fixed.csv"])
def test_a_capital_gain_counts_once(data, name):
    paid = {day: value for day, _, value in read_all(data / "yahoo/bad_and_fixed" / name).actions}
    assert paid["2025-12-18"] == pytest.approx(0.837)


def test_small_files_are_loaded_together(data):
    assert len(read_all(data / "universe").rows) == 1
