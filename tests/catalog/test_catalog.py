"""Instruments and their mappings."""

from datetime import date

import pytest

from mdlake import Lake, UsageError
from tests.support import closes, column, daily, sessions


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("aapl", ("AAPL", "EQUITY", "US", "XNYS", "SPY", "USD", "yahoo", "AAPL")),
        ("BRK-B", ("BRK.B", "EQUITY", "US", "XNYS", "SPY", "USD", "yahoo", "BRK-B")),
        ("THYAO.IS", ("THYAO.XIST", "EQUITY", "XIST", "XIST", "XU100.IDX", "TRY", "yahoo", "THYAO.IS")),
        ("SAN.XMAD", ("SAN.XMAD", "EQUITY", "XMAD", "XMAD", "IBEX.IDX", "EUR", "yahoo", "SAN.MC")),
        ("BP.L", ("BP.XLON", "EQUITY", "XLON", "XLON", "FTSE.IDX", "GBp", "yahoo", "BP.L")),
        ("^VIX", ("VIX", "MACRO", "US", "XNYS", "SPY", None, "yahoo", "^VIX")),
        ("^IBEX", ("IBEX.IDX", "MACRO", "XMAD", "XMAD", "IBEX.IDX", None, "yahoo", "^IBEX")),
        ("BTC/USDT", ("BTC-USDT", "CRYPTO", "CRYPTO", "24/7", "BTC-USDT", "USDT", "binance", "BTC/USDT")),
        ("EURUSD=X", ("EUR-USD", "FX", "FX", "24/5", "DXY", "USD", "yahoo", "EURUSD=X")),
        ("CL=F", ("CL.FUT", "FUTURE", "FUT", "CMES", None, "USD", "yahoo", "CL=F")),
    ],
)
def test_add_infers_everything_from_the_symbol(lake, typed, expected):
    lake.add(typed)
    found = lake.sql(
        "select symbol, asset_class, market, calendar, benchmark, currency, provider, provider_symbol "
        "from instruments join provider_symbols using (symbol, provider)"
    )
    assert found.rows() == [expected]


def test_every_spelling_finds_the_one_instrument(lake):
    lake.add("THYAO", market="xist")
    assert lake.add(["THYAO.IS", "thyao.xist"])["new"].to_list() == [False]
    lake.ingest(daily([10], "THYAO.IS"))
    assert closes(lake, "THYAO.XIST") == closes(lake, "thyao.is") == [10]
    with pytest.raises(UsageError, match=r"Did you mean 'THYAO\.XIST'"):
        lake.bars("THYAO")


def test_the_starter_set(tmp_path):
    fetched = dict(Lake.init(tmp_path).sql("select symbol, timeframes from instruments").rows())
    assert {fetched[symbol] for symbol in ("BTC-USDT", "ETH-USDT")} == {"5m,1d"}
    assert {fetched[symbol] for symbol in ("SPY", "QQQ", "VIX", "US10Y", "DXY")} == {"1h,1d"}
    assert {fetched[symbol] for symbol in ("AAPL", "THYAO.XIST", "SAN.XMAD")} == {"1d"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"symbols": ["AAPL", "no such'; --"]}, "is not a symbol"),
        ({"symbols": "AAPL", "market": "IST"}, "Did you mean 'XIST'"),
        ({"symbols": "AAPL", "provider": "binance"}, "binance has no EQUITY"),
        ({"symbols": "AAPL", "timeframes": "2m"}, "no timeframe '2m'"),
    ],
)
def test_a_bad_add_adds_nothing(lake, arguments, message):
    with pytest.raises(UsageError, match=message):
        lake.add(**arguments)
    assert lake.sql("from instruments").is_empty()


def test_remove_stops_fetching_and_scanning_but_keeps_the_bars(desk):
    desk.serve(daily([10, 11, 12]))
    desk.serve(daily([10, 11, 12], "BBB"))
    desk.refresh(sessions(2)[-1])
    desk.lake.remove("AAA")
    assert desk.lake.scan("close > 0")["symbol"].to_list() == column(desk.lake, "from latest_1d") == ["BBB"]
    assert desk.refresh(sessions(3)[-1]).requested == 1
    assert closes(desk.lake) == [10, 11]
    assert desk.lake.add("AAA")["instrument_id"].to_list() == [1]
    desk.refresh(sessions(3)[-1])
    assert closes(desk.lake) == [10, 11, 12]


def test_purge_deletes_one_instrument_and_its_id_is_never_reused(lake):
    lake.ingest(daily([10, 5], "KEEP", split=[0.0, 2.0]))
    lake.ingest(daily([10, 5], split=[0.0, 2.0]))
    lake.remove("AAA", purge=True)
    assert lake.add("AAA")["instrument_id"].to_list() == [3]
    assert closes(lake) == []
    for view in ("bars_1d", "actions", "features_1d", "latest_1d"):
        assert column(lake, f"select distinct symbol from {view}") == ["KEEP"]


def test_a_provider_symbol_stands_for_one_instrument_at_a_time(lake):
    lake.add(["TWX", "AOL"])
    with pytest.raises(UsageError, match="TWX cannot stand for AOL: it stands for TWX"):
        lake.map("AOL", "yahoo", "TWX", end="2001-01-11")
    lake.map("TWX", "yahoo", "TWX", start="2003-10-16")
    lake.map("AOL", "yahoo", "TWX", end="2001-01-11")
    assert lake.mappings("AOL").select("provider_symbol", "first", "last").rows() == [
        ("TWX", None, date(2001, 1, 11)),
        ("AOL", date(2001, 1, 12), None),
    ]


def test_an_instrument_has_one_symbol_at_a_time_for_each_provider(lake):
    lake.add("META")
    lake.map("META", "yahoo", "FB", start="2012-05-18", end="2022-06-08")
    assert lake.mappings().select("provider_symbol", "first", "last").rows() == [
        ("META", None, date(2012, 5, 17)),
        ("FB", date(2012, 5, 18), date(2022, 6, 8)),
        ("META", date(2022, 6, 9), None),
    ]
    lake.map("META", "yahoo", "MVRS")
    assert lake.mappings()["provider_symbol"].to_list() == ["MVRS"]


def test_add_refuses_a_spelling_that_another_instrument_holds(lake):
    lake.add("META")
    lake.map("META", "yahoo", "FB")
    with pytest.raises(UsageError, match="FB cannot stand for FB: it stands for META"):
        lake.add("FB")


def test_a_scan_can_keep_to_a_universe(lake):
    for symbol in ("AAA", "BBB"):
        lake.ingest(daily([10], symbol))
    lake.add("BBB", universe="mine")
    assert lake.scan("close > 0", universe="mine")["symbol"].to_list() == ["BBB"]


def test_a_timeframe_may_be_one_that_is_built_from_a_finer_one(lake):
    assert lake.add("AAPL", timeframes="4h")["timeframes"].to_list() == ["4h,1d"]


@pytest.mark.parametrize(("name", "message"), [("yaho", "Did you mean 'yahoo'"), ("binance", "no EQUITY")])
def test_fallbacks_are_checked_like_routes(lake, name, message):
    (lake.path / "lake.toml").write_text(f'[fallbacks]\nequity = "{name}"\n', encoding="utf-8")
    with pytest.raises(UsageError, match=message):
        lake.add("AAPL")


def test_search_forgives_a_typo(lake):
    lake.add(["AAPL", "MSFT"])
    assert lake.search("appl")["symbol"].to_list() == ["AAPL"]
    assert lake.search("zzzz").is_empty()
