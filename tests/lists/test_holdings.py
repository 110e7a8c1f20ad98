from datetime import date

import pytest


def members(lake, on=None):
    return set(lake.members("fund", on)["symbol"])


@pytest.mark.parametrize(
    ("name", "day", "count", "some"),
    [
        ("ishares_IVV_2022-12-30.csv", date(2022, 12, 30), 503, {"BRK.B", "BF.B", "FOXA", "NWSA"}),
        ("ishares_HEWU_2023-01.csv", date(2023, 1, 20), 1, {"EWU"}),
        ("spdr_SPY_2023-01.xlsx", date(2023, 1, 10), 503, {"BRK.B", "AAPL"}),
        ("invesco_QQQ_2023-01.csv", date(2023, 1, 13), 101, {"MSFT", "ASML"}),
    ],
)
def test_holdings_are_a_universe_from_their_date(lake, real_lists, name, day, count, some):
    assert lake.load_universe("fund", real_lists / name).form == "holdings"
    assert len(members(lake)) == count and some <= members(lake)
    assert set(lake.members("fund")["first"]) == {day}


def test_files_of_two_dates_give_the_changes_between_them(lake, real_lists):
    lake.load_universe("fund", real_lists / "spdr_SPY_2023-01.xlsx")
    lake.load_universe("fund", real_lists / "ishares_IVV_2022-12-30.csv")
    before, after = members(lake, "2023-01-09"), members(lake, "2023-01-10")
    assert (before - after, after - before) == ({"VNO"}, {"GEHC"})
    lake.load_universe("fund", real_lists / "ishares_HEWU_2023-01.csv", on="2024-01-02")
    assert (members(lake, "2024-01-01"), members(lake)) == (after, {"EWU"})
