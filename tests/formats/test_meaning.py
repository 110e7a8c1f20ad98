"""Symbol, timeframe, zone, basis and actions, as inferred from small files."""

from datetime import UTC, date, datetime, timedelta

import pytest

from mdlake.model.enums import Basis
from mdlake.model.timeframes import Timeframe
from tests.formats.support import read_all

HEADER = "date,open,high,low,close,volume"


def bars(*stamps, header=HEADER):
    return "\n".join([header, *(f"{stamp},10,12,9,11,100" for stamp in stamps)])


def every(step, count=8):
    return bars(*(datetime(2024, 1, 2) + step * n for n in range(count)))


def closes(*rows, extra):
    days = (date(2024, 1, 8) + timedelta(days=n) for n in range(len(rows)))
    lines = (f"{day},{c},{c},{c},{c},5,{rest}" for day, (c, rest) in zip(days, rows, strict=True))
    return "\n".join([f"{HEADER},{extra}", *lines])


@pytest.mark.parametrize(
    "name, symbol",
    [
        ("aapl.csv", "AAPL"),
        ("AAPL (1).csv", "AAPL"),
        ("BRK-B.csv", "BRK.B"),
        ("DAY_data.csv", "DAY"),
        ("daily_D.csv", "D"),
        ("0700.HK_2020.csv", "0700.HK"),
        ("000001.SZ.csv", "000001.SZ"),
        ("sh600519_D.csv", "600519.XSHG"),
        ("GOOG_D.csv", "GOOG"),
        ("BRK_B_D.csv", "BRK.B"),
        ("SPX Index.csv", "^SPX"),
        ("XBTUSD_1440.csv", "BTC-USD"),
        ("^VIX.csv", "^VIX"),
        ("NVDA Historical Data.csv", "NVDA"),
        ("BIST_THYAO, 1D.csv", "THYAO.XIST"),
        ("vod_uk_d.csv", "VOD.XLON"),
        ("ETH_USDT-1d.json.gz", "ETH-USDT"),
    ],
)
def test_the_symbol_in_a_name(read_text, name, symbol):
    assert read_text(bars("2024-01-02"), name).reading.symbols == (symbol,)


@pytest.mark.parametrize(
    "name",
    [
        *["data.csv", "prices.csv", "Gold Futures Historical Data.csv", "Apple.csv", "2024.csv"],
        *["HistoricalData_1616418670223.csv", "8812345.csv", "GOOG_XQ.csv"],
    ],
)
def test_a_name_that_is_no_symbol(read_text, name):
    assert "--symbol" in read_text(bars("2024-01-02"), name).refusal


def test_where_the_symbol_comes_from(read_text):
    with_column = f"ticker,{HEADER}\nCOL,2024-01-02,10,12,9,11,100"
    assert read_text(with_column, symbol="OPT").reading.symbols == ("OPT",)
    assert read_text(with_column).reading.symbols == ("COL",)
    assert read_text("Symbol: TOP\n" + bars("2024-01-02")).reading.symbols == ("TOP",)
    assert read_text(f"name,{HEADER}\nAcme Inc.,2024-01-02,10,12,9,11,100").reading.symbols == ("ACME",)
    assert "--symbol" in read_text(with_column + "\nTWO,2024-01-02,10,12,9,11,100", symbol="OPT").refusal


def test_an_unknown_symbol_column_does_not_merge_instruments(read_text):
    rows = (
        f"{name},2024-01-0{day},10,20,9,{close},1"
        for day in range(2, 6)
        for close, name in enumerate("XYZ", 10)
    )
    assert "--columns symbol=" in read_text("\n".join([f"papel,{HEADER}", *rows])).refusal


@pytest.mark.parametrize("timeframe", Timeframe)
def test_timeframes(read_text, timeframe):
    assert read_text(every(timeframe.length)).reading.timeframe is timeframe


@pytest.mark.parametrize(
    "step, spoken", [(10, "10 minutes"), (120, "2 hours"), (43_200, "30 days"), (0.25, "15 s")]
)
def test_other_spacings_are_refused(read_text, step, spoken):
    assert spoken in read_text(every(timedelta(minutes=step))).refusal


def test_a_timeframe_that_the_bars_contradict(read_text):
    assert "5m apart" in read_text(every(timedelta(minutes=5)), timeframe=Timeframe.D1).refusal


def test_daily_bars_are_dated_at_their_exchange(read_text):
    sydney = read_text(bars("2022-11-20T23:00:00Z", "2022-11-21T23:00:00Z"), "BHP.AX.csv")
    assert sydney.bars["date"].to_list() == [date(2022, 11, 21), date(2022, 11, 22)]
    sunday_open = read_text(bars("2024-01-07T22:00:00Z", "2024-01-08T22:00:00Z"), "EURUSD.csv")
    assert sunday_open.bars["date"].to_list() == [date(2024, 1, 8), date(2024, 1, 9)]


def test_a_given_zone_and_the_times_that_it_repeats(read_text):
    stamps = [f"2022-11-06 {time}" for time in ["00:30", "01:30", "01:30", "02:30", "03:30"]]
    result = read_text(bars(*stamps), tz="America/New_York")
    assert [ts.hour for ts in result.bars["ts"]] == [4, 7, 8]
    assert list(result.reading.left_out.values()) == [2]


@pytest.mark.parametrize(
    "times", [("9:35", "9:40"), ("935", "940"), ("093500", "094000"), ("9:35 AM", "9:40 AM")]
)
def test_a_time_column_and_end_stamps(read_text, times):
    content = bars(*(f"20240102,{time}" for time in times), header="date,time,open,high,low,close,vol")
    assert read_text(content, stamp="end").bars["ts"][0] == datetime(2024, 1, 2, 9, 30)


@pytest.mark.parametrize("name, hour", [("Time (UTC)", 9), ("Time (EET)", 7), ("Date (GMT+3)", 6)])
def test_a_header_may_name_the_zone(read_text, name, hour):
    content = bars("2024-01-02 09:30", "2024-01-02 09:35", header=HEADER.replace("date", name))
    assert read_text(content).bars["ts"][0] == datetime(2024, 1, 2, hour, 30, tzinfo=UTC)


def test_an_unknown_volume_column_is_pointed_out(read_text):
    notes = read_text(bars("2024-01-02", header=HEADER.replace("volume", "vaihto"))).reading.notes
    assert "vaihto" in notes[0]


def test_times_with_and_without_a_zone(read_text):
    assert "zone" in read_text(bars("2024-01-02 09:30Z", "2024-01-02 09:35")).refusal


@pytest.mark.parametrize(
    "content, basis",
    [
        (closes((100, 1), (51, 2), extra="split"), Basis.TRADED),
        (closes((50, 1), (51, 2), extra="split"), Basis.SPLITS),
        (closes((100, 0), (99, 1), extra="dividend"), Basis.TRADED),
        (closes((100, "50,0"), (51, "51,2"), extra="Adj Close,Stock Splits"), Basis.TRADED),
        (closes((50, "0,0"), (51, "0,2"), extra="Dividends,Stock Splits"), Basis.TOTAL),
        (closes((100, 49), (51, 50), extra="Adj Close"), Basis.TRADED),
        (closes((50, 49), (51, 50), extra="Adj Close"), Basis.SPLITS),
        (closes((50, "0.5,0.5"), (51, "1,1"), extra="factor,split_factor"), Basis.TOTAL),
        (bars("2024-01-02", header="date,adj_open,adj_high,adj_low,adj_close,adj_volume"), Basis.TOTAL),
        (bars("2024-01-02"), Basis.UNKNOWN),
    ],
)
def test_basis(read_text, content, basis):
    assert read_text(content).rows[0].basis is basis


def test_a_factor_column_is_never_as_traded(read_text):
    assert "twice" in read_text(closes((50, 0.5), extra="factor"), basis=Basis.TRADED).refusal


def test_only_real_events_are_actions(read_text):
    rows = [
        (100, "0,0"),
        (25, ",4:1"),
        (250, "0,1/10"),
        (250, "0.5,1"),
        (36, "0,7.000007"),
        (24, "0,3-for-2"),
    ]
    result = read_text(closes(*rows, extra="dividend,split"))
    assert [value for _, _, value in result.actions] == [4, 0.1, 0.5, 7, 1.5]
    assert result.rows[0].action_kinds == {"dividend", "split"}


def test_a_repeated_row_repeats_no_dividend(read_text):
    content = closes((100, 0.5), extra="dividend")
    assert read_text(content + "\n" + content.splitlines()[1]).actions == [("2024-01-08", "dividend", 0.5)]


def test_a_file_of_actions_alone(read_text):
    result = read_text("Date,Stock Splits\n2020-08-31,4:1\n2014-06-09,7:1\n")
    assert result.bars.is_empty()
    assert result.actions == [("2014-06-09", "split", 7), ("2020-08-31", "split", 4)]


def test_a_file_that_runs_newest_first_is_turned_round(read_text):
    rows = [f"2024-01-0{day},1,9,1,{close},5" for day, close in [(5, 1), (4, 2), (4, 3), (3, 4)]]
    assert read_text("\n".join([HEADER, *rows])).rows[0].bars["close"].to_list() == [4, 3, 2, 1]


def test_a_stop_or_full_width_letters_make_no_other_symbol(read_text):
    names = ["AAPL.", "\uff21\uff21\uff30\uff2c", "AAPL"]
    rows = (f"{name},2024-01-0{day},10,12,9,11,100" for day, name in enumerate(names, 2))
    assert read_text("\n".join([f"symbol,{HEADER}", *rows])).reading.symbols == ("AAPL",)


@pytest.mark.parametrize(
    ("folder", "symbol"), [("downloads", "BTC-USDT.PERP"), ("data/spot/daily", "BTC-USDT")]
)
def test_binance_gives_only_its_futures_files_a_header(read_text, folder, symbol):
    content = "id,price,qty,quote_qty,time,is_buyer_maker\n1,100,2,200,1735689600007,true\n"
    assert read_text(content, f"{folder}/BTCUSDT-trades-2025-01.csv").reading.symbols == (symbol,)


@pytest.mark.parametrize(
    ("names", "refused"),
    [
        ("Open,Hi,Lo", False),
        ("Open,Max,Min", False),
        ("O (USD),H (USD),L (USD)", False),
        ("Apertura,Max,Min", True),
        ("始値,高値,安値", True),
    ],
)
def test_only_a_header_in_another_language_needs_a_market(tmp_path, names, refused):
    (path := tmp_path / "SAN.csv").write_text(
        f"Date,{names},Close\n2024-01-02,10,11,9,10\n", encoding="utf-8"
    )
    reasons = [each.reason for each in read_all(path).refusals]
    assert ["--market" in reason for reason in reasons] == [True] * refused
