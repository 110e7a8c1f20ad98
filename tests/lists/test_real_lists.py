import csv
import gzip
from datetime import date

import polars as pl
import pytest

from tests.fakes.lists import FakeLists
from tests.support import column, daily, make_lake


def directory(folder, year):
    """Every real listing's row, by its ticker in the consolidated tape's spelling."""
    rows = {}
    for name, ticker in (("nasdaqlisted", "Symbol"), ("otherlisted", "CQS Symbol")):
        lines = gzip.decompress((folder / f"{name}_{year}.txt.gz").read_bytes()).decode().splitlines()
        table = csv.DictReader(lines, delimiter="|", quoting=csv.QUOTE_NONE)
        rows |= {row[ticker]: row for row in table if row["Test Issue"] == "N"}
    return rows


def members(lake, universe, on=None):
    return set(lake.members(universe, on)["symbol"])


@pytest.fixture(scope="module")
def followed(tmp_path_factory, real_lists):
    """A lake that took the directory of 2025 and then that of 2026, with the updates by list."""
    with FakeLists() as server:
        lake = make_lake(tmp_path_factory.mktemp("lists"), nasdaq=server, sp500=server)
        lake.add("TSM BABA ET O PFBC BAC.PRL ACHR.WS AACBU AACBR TMUSZ AGNCM NZF BIT OPI AMX".split())
        for year in (2025, 2026):
            server.recorded(real_lists, year)
            updates = {name: lake.add_list(name) for name in ("us-stocks", "us-etfs")}
        yield lake, updates | {"sp500": lake.add_list("sp500")}


def test_the_etfs_are_those_that_each_directory_marks(followed, real_lists):
    lake, updates = followed
    before, after = (
        {t for t, row in directory(real_lists, y).items() if row["ETF"] == "Y"} for y in (2025, 2026)
    )
    update = updates["us-etfs"]
    assert update.renamed == {"XFIX": "ZHOG", "PIN": "IMVP"}
    assert members(lake, "us-etfs", "2026-03-03") == after
    assert members(lake, "us-etfs", "2026-03-02") == {update.renamed.get(each, each) for each in before}
    assert set(update.joined) == after - before - {"ZHOG", "IMVP"}
    assert set(update.left) == before - after - {"XFIX", "PIN"}


def test_stocks_join_and_leave_between_the_directories(followed, real_lists):
    lake, updates = followed
    before, after, update = directory(real_lists, 2025), directory(real_lists, 2026), updates["us-stocks"]
    then, now = members(lake, "us-stocks", "2025-07-21"), members(lake, "us-stocks")
    assert now <= after.keys() and not now & members(lake, "us-etfs")
    assert {"AAPL", "BRK.B", "NA", "CPK", "TSM"} <= then & now and "ZVZZT" not in then | now
    assert (now - then, then - now) == (set(update.joined), set(update.left))
    assert not set(update.joined) & before.keys() and not set(update.left) & after.keys()
    assert {"WBA", "PARA", "FL"} <= then - now and {"FIG", "KLAR"} <= now - then
    assert lake.lookup("MPW") == "MPT" and "MPT" in then & now


def test_types_are_told_apart(followed):
    expected = {
        "stock": "AAPL BRK.B ET O PFBC OPI",
        "adr": "BABA AMX",
        "etf": "SPY",
        "fund": "NZF BIT",
        "preferred": "BAC.PRL AGNCM",
        "warrant": "ACHR.WS",
        "unit": "AACBU",
        "right": "AACBR",
        "note": "TMUSZ",
    }
    found = dict(followed[0].sql("select symbol, type from instruments").iter_rows())
    for kind, symbols in expected.items():
        assert {found[symbol] for symbol in symbols.split()} == {kind}


def test_the_sp500_has_its_members_of_each_day(followed, real_lists):
    lake, updates = followed
    assert members(lake, "sp500") == set(pl.read_csv(real_lists / "sp500_constituents.csv")["Symbol"])
    assert [len(members(lake, "sp500", day)) for day in ("2013-02-08", "2018-02-07")] == [497, 506]
    amd = lake.members("sp500", history=True).filter(symbol="AMD").select("first", "last").rows()
    assert amd == [(date(1996, 1, 2), date(2013, 9, 22)), (date(2017, 3, 20), None)]
    assert updates["sp500"].without_bars == updates["sp500"].past_members > 662


def test_a_renamed_member_keeps_its_years_although_a_fund_has_its_old_ticker(followed):
    past = members(followed[0], "sp500", "2020-01-02")
    assert "FB" in members(followed[0], "us-etfs") and not past & {"FB", "FB.1", "ABC", "PEAK", "UTX"}
    assert {"META", "COR", "DOC", "RTX"} <= past and followed[0].lookup("ANTM") == "ELV"


def test_the_history_file_loads_with_its_end_dates_as_the_first_days_out(lake, real_lists):
    lake.load_universe("index", real_lists / "sp500_ticker_start_end.csv")
    assert ["AMD" in members(lake, "index", day) for day in ("2013-09-20", "2013-09-23")] == [True, False]
    assert len(members(lake, "index", "2013-09-23")) == len(members(lake, "index", "2013-09-24"))


def test_old_bars_do_not_get_the_filings_of_their_tickers_next_company(tmp_path, real_lists):
    """IR was Ingersoll-Rand's ticker until 2020, when Gardner Denver took it."""
    with FakeLists() as server:
        server.recorded(real_lists)
        lake = make_lake(tmp_path, sp500=server)
        lake.ingest(pl.concat(daily([90, 91], symbol, date(2018, 2, 6)) for symbol in ("IR", "KO")))
        lake.add_list("sp500")
    matched = column(lake, "select symbol from provider_symbols where provider = 'sec'")
    assert "KO" in matched and "IR" not in matched


def test_members_come_with_names_sectors_and_ciks(followed):
    lake = followed[0]
    assert lake.instruments("AAPL").row(0, named=True)["name"] == "Apple Inc."
    assert lake.fundamentals("AAPL")["sector"].item() == "Information Technology"
    query = "select provider_symbol from provider_symbols where provider = 'sec' and symbol like 'GOOG%'"
    assert column(lake, query) == ["0001652044"] * 2
