"""Renames, delistings and reused tickers."""

from datetime import date, datetime

import polars as pl
import pytest

from mdlake import UsageError
from mdlake.catalog.resolver import resolve
from mdlake.store.store import Store
from tests.cli import terminal
from tests.support import closes, column, daily, intraday, sessions

DAYS = sessions(8)


def test_a_rename_is_one_instrument_with_unbroken_averages(lake):
    lake.ingest(daily([10, 11, 12], "BGU", date(2012, 6, 26)))
    lake.rename("BGU", "SPXL", "2012-06-29")
    lake.ingest(daily([13, 14], "SPXL", date(2012, 6, 29)))
    lake.ingest(daily([15], "BGU", date(2012, 7, 3)))
    assert column(lake, "from instruments") == ["SPXL"]
    assert closes(lake, "BGU") == closes(lake, "SPXL") == [10, 11, 12, 13, 14, 15]
    assert lake.features({"avg": "sma(close, 3)"}, "bgu").collect()["avg"].to_list()[2:] == [11, 12, 13, 14]
    assert lake.add("BGU").select("symbol", "new").rows() == [("SPXL", False)]


def test_yahoo_is_asked_for_the_new_ticker_on_every_date(desk):
    bars = daily([10, 11, 12, 13, 14])
    desk.yahoo.serve("BBB", bars)
    desk.lake.add("AAA")
    desk.refresh(DAYS[4])
    desk.lake.rename("AAA", "BBB", DAYS[3])
    assert desk.refresh(DAYS[4]).failed == 0
    assert closes(desk.lake, "AAA") == [10, 11, 12, 13, 14]


def test_an_exchange_is_asked_for_the_ticker_of_the_day(lake):
    lake.add("MATIC-USDT")
    lake.rename("MATIC-USDT", "POL-USDT", "2024-09-13")
    assert lake.mappings().select("provider_symbol", "first", "last").rows() == [
        ("MATIC/USDT", None, date(2024, 9, 12)),
        ("POL/USDT", date(2024, 9, 13), None),
    ]
    lake.rename("POL-USDT", "MATIC-USDT", "2024-09-13")
    assert lake.tickers().rows() == [("MATIC-USDT", "MATIC-USDT", None, None)]


def test_benchmarks_follow_and_a_bare_ticker_keeps_its_market(lake):
    lake.add(["SPY", "AAPL", "THYAO.XIST"])
    lake.rename("SPY", "SPYX", "2024-01-02")
    lake.add("MSFT")
    assert set(column(lake, "select benchmark from instruments where market = 'US'")) == {"SPYX"}
    assert lake.rename("THYAO.IS", "THY", "2024-01-02").symbol == "THY.XIST"
    assert lake.mappings("THYAO.IS")["provider_symbol"].to_list() == ["THY.IS"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("AAA", "BBB", "2024-01-02"), "AAA cannot be called BBB.*mdlake merge AAA BBB"),
        (("AAA", "CCC.XMAD", "2024-01-02"), "keeps the market"),
        (("AAA", "CCC", "2030-01-02"), "a week from now"),
        (("AAA", "no such", "2024-01-02"), "is not a symbol"),
    ],
)
def test_a_bad_rename_changes_nothing(lake, arguments, message):
    lake.add(["AAA", "BBB"])
    with pytest.raises(UsageError, match=message):
        lake.rename(*arguments)
    assert lake.tickers().is_empty()


def test_a_rename_onto_a_delisted_ticker_numbers_the_earlier_holder(lake):
    lake.add(["FB", "META"])
    lake.delist("META", "2022-01-31")
    lake.rename("FB", "META", "2022-06-09")
    assert [lake.lookup("META", day) for day in ("2021-12-01", "2022-06-09")] == ["META.1", "META"]
    assert lake.mappings().rows() == [("META", "yahoo", "META", None, None)]


def test_a_ticker_with_two_former_holders_is_ambiguous(lake):
    lake.add("AAA")
    lake.rename("AAA", "BBB", "2010-01-04")
    lake.add("AAA", new=True)
    lake.rename("AAA", "CCC", "2020-01-02")
    with pytest.raises(UsageError, match="BBB until 2010-01-03; CCC from 2010-01-04 until 2020-01-01"):
        lake.bars("AAA")
    assert lake.lookup("AAA", "2015-01-02") == "CCC"


def test_a_delisted_instrument_is_in_earlier_scans_and_can_come_back(lake):
    lake.ingest(pl.concat([daily([10, 11, 12]), daily([20] * 5, "BBB")]))
    with pytest.raises(UsageError, match=f"through {DAYS[2]}.*--split"):
        lake.delist("AAA", DAYS[1])
    lake.delist("AAA", DAYS[2])
    assert column(lake, "select delisted from instruments where symbol = 'AAA'") == [DAYS[3]]
    assert sorted(lake.scan("close > 0", on=DAYS[2])["symbol"]) == ["AAA", "BBB"]
    assert lake.add("AAA", new=False).select("provider", "new").rows() == [(None, False)]
    lake.relist("AAA")
    lake.ingest(daily([13], start=DAYS[3]))
    assert closes(lake) == [10, 11, 12, 13]


@pytest.mark.parametrize("how", ["add", "ingest", "split"])
def test_one_ticker_and_two_companies(lake, how):
    first, second = daily([50, 51, 52], "TWX", date(2001, 1, 9)), daily([15, 16], "TWX", date(2003, 10, 16))
    lake.add("TWX")
    lake.ingest(pl.concat([first, second]) if how == "split" else first)
    lake.delist("TWX", "2001-01-12", split=how == "split")
    if how == "add":
        assert lake.add("TWX")["new"].to_list() == [True]
    lake.ingest(pl.concat([first, second]))
    assert [lake.lookup("TWX", day) for day in ("2001-01-11", "2014-06-05")] == ["TWX.1", "TWX"]
    assert (closes(lake, "TWX.1"), closes(lake, "TWX")) == ([50, 51, 52], [15, 16])
    assert lake.features({"r": "returns(1)"}, "TWX").collect()["r"][0] is None
    assert column(lake, "select distinct flags from bars_1d") == [None]
    expected = [] if how == "ingest" else [("TWX", "yahoo", "TWX", date(2001, 1, 12), None)]
    assert lake.mappings().rows() == expected
    with pytest.raises(UsageError, match=r"mdlake merge TWX\.1 TWX"):
        lake.relist("TWX.1")
    lake.merge("TWX.1", "TWX")
    assert closes(lake, "TWX") == [50, 51, 52, 15, 16]
    assert lake.tickers().rows() == [("TWX", "TWX", None, None)]


def test_a_split_gives_each_company_its_own_actions_and_timeframes(lake):
    lake.ingest(daily([10, 10, 80, 40], split=[0.0, 0.0, 0.0, 2.0]))
    lake.ingest(
        intraday([10], datetime(2024, 3, 4, 10)).vstack(intraday([80], datetime(2024, 3, 6, 10))), "5m"
    )
    lake.add_members("u", "AAA")
    lake.delist("AAA", DAYS[2], split=True)
    assert (closes(lake, "AAA.1", True), closes(lake, "AAA", True)) == ([10, 10], [40, 40])
    assert (closes(lake, "AAA.1", True, "5m"), closes(lake, "AAA", True, "5m")) == ([10], [40])
    assert [lake.members("u", day)["symbol"].to_list() for day in DAYS[1:3]] == [["AAA.1"], ["AAA"]]
    lake.ingest(intraday([11], datetime(2024, 3, 5, 10)), "5m")
    assert closes(lake, "AAA.1", timeframe="5m") == [10, 11]


@pytest.mark.parametrize(
    ("symbol", "earlier"), [("SAN.XMAD", "SAN.1.XMAD"), ("LUNA-USDT", "LUNA.1-USDT"), ("BRK.B", "BRK.B.1")]
)
def test_an_earlier_holder_keeps_its_market(lake, symbol, earlier):
    lake.add(symbol)
    lake.delist(symbol, "2022-05-13")
    lake.add(symbol)
    assert lake.lookup(symbol, "2022-01-03") == lake.lookup(earlier) == earlier
    assert lake.add(earlier)["new"].to_list() == [False]


def test_the_commands(lake):
    lake.ingest(pl.concat([daily([10, 11]), daily([11, 12], "BBB", DAYS[1])]))

    def run(*words):
        done = terminal.run("--lake", lake.path, *words)
        assert done.returncode == 0, done.stderr
        return done

    assert "1 bars that both had match" in run("merge", "AAA", "BBB").stderr
    assert "BBB is CCC" in run("rename", "BBB", "CCC", "--on", "2024-04-01").stderr
    assert "Delisted CCC" in run("delist", "aaa", "--on", "2024-05-01").stderr
    assert run("lookup", "AAA", "--format", "csv").stdout.split()[1:] == [
        "CCC,AAA,,2024-03-05",
        "CCC,BBB,2024-03-06,2024-03-31",
        "CCC,CCC,2024-04-01,2024-04-30",
    ]
    assert "Added ZZZ with no provider" in run("universe", "add", "u", "AAA", "ZZZ").stderr
    assert run("universe", "--format", "csv").stdout.split()[1] == "u,1,2,"


def test_dates_choose_between_a_tickers_holders(lake):
    lake.ingest(daily([10, 11, 30]))
    lake.delist("AAA", DAYS[2], split=True)
    snapshot = Store.open(lake.path, lake.events).snapshot()
    asked = [(None, DAYS[1]), (DAYS[2], None), (DAYS[0], DAYS[2])]
    assert [resolve(snapshot, ["AAA"], *days) for days in asked] == [[1], [2], [2]]


def test_a_delisted_instrument_is_not_fetched_or_stale(desk):
    desk.serve(daily([10, 11]))
    desk.refresh(DAYS[1])
    desk.lake.delist("AAA", DAYS[2])
    assert desk.refresh(date(2024, 6, 3)).requested == 0
