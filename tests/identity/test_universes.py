"""Dated membership."""

import polars as pl
import pytest

from mdlake import UsageError
from tests.support import column, daily, sessions

# AAA is a member through March 5, BBB from March 6, and CCC throughout.
FILES = {
    "spans": "ticker,start_date,end_date\nAAA,2024-03-04,2024-03-05\nBBB,2024-03-06,\nCCC,2024-03-04,\n",
    "spans by day of removal": "Symbol;Date added;Date removed\nAAA;;Mar 6, 2024\nBBB;Mar 6, 2024;\nCCC;;\n",
    "events": "date,action,symbol\n2024-03-06,Removed,AAA\n2024-03-06,added,BBB\n2024-01-02,add,CCC\n",
    "events side by side": 'date,add,remove\n2024-03-04,"AAA,CCC",\n2024-03-06,BBB,AAA\n',
    "snapshots": 'date,tickers\n2024-03-04,"AAA,CCC"\n2024-03-05,"AAA,CCC"\n2024-03-06,"BBB,CCC"\n',
    "snapshots by row": "date,symbol\n20240304,AAA\n20240304,CCC\n20240306,BBB\n20240306,CCC\n",
}


@pytest.fixture
def load(lake, tmp_path):
    def load(text, **options):
        (file := tmp_path / "members.csv").write_text(text, encoding="utf-8")
        return lake.load_universe("u", file, **options)

    return load


def members(lake, day):
    return " ".join(lake.members("u", day)["symbol"])


@pytest.mark.parametrize("form", FILES)
def test_a_scan_sees_the_members_of_its_date(lake, load, form):
    lake.ingest(pl.concat(daily([10] * 4, symbol) for symbol in ("AAA", "BBB", "DDD")))
    loaded = load(FILES[form])
    assert (loaded.form, loaded.changed, loaded.added) == (form.split()[0], 3, ("CCC",))
    assert column(lake, "select distinct provider from instruments") == [None]
    assert [members(lake, day) for day in sessions(4)] == ["AAA CCC"] * 2 + ["BBB CCC"] * 2
    assert [lake.scan("close > 0", on=day, universe="u")["symbol"].item() for day in sessions(3)[1:]] == [
        "AAA",
        "BBB",
    ]
    assert load(FILES[form]).changed == 0


def test_todays_list_and_its_changes_give_the_past(lake, load):
    files = ["BBB\nCCC\nNA\n", "date,added,removed\n2020-01-02,BBB,AAA\n2021-01-04,,CCC\n2022-01-03,CCC,\n"]
    for text in files:
        load(text)
    years = [members(lake, f"{year}-06-01") for year in range(2019, 2023)]
    assert years == ["AAA CCC NA", "BBB CCC NA", "BBB NA", "BBB CCC NA"]
    assert [load(text).changed for text in files] == [0, 0]


def test_lists_of_single_days_load_in_any_order(lake, load):
    load("BBB CCC", on="2022-01-03")
    load("AAA CCC", on="2020-01-02")
    assert [members(lake, f"{year}-06-01") for year in (2019, 2021, 2022)] == ["", "AAA CCC", "BBB CCC"]


@pytest.mark.parametrize(
    "text",
    [
        "date,tickers\n2000-01-03,TWX\n2001-01-12,X\n2005-01-03,TWX\n",
        "symbol,from,to\nTWX,2000-01-03,2001-01-12\nTWX,2005-01-03,\n",
        "date,added,removed\n2000-01-03,TWX,\n2001-01-12,,TWX\n2005-01-03,TWX,\n",
    ],
)
def test_symbols_are_taken_as_of_their_dates(lake, load, text):
    lake.add("TWX")
    lake.delist("TWX", "2001-01-12")
    lake.add("TWX")
    load(text)
    assert [members(lake, day) for day in ("2000-06-01", "2006-06-01")] == ["TWX.1", "TWX"]


def test_adding_and_removing(lake):
    lake.add_members("u", ["AAA", "BBB"], start="2020-01-02")
    assert lake.remove_members("u", "AAA", on="2021-01-04") == 1
    lake.add_members("u", "AAA", start="2022-01-03")
    assert [members(lake, day) for day in ("2021-01-03", "2021-01-04", None)] == ["AAA BBB", "BBB", "AAA BBB"]
    assert lake.add_members("u", "AAA").changed == 0
    lake.remove_members("u", "AAA", forget=True)
    assert lake.members("u", history=True)["symbol"].to_list() == ["BBB"]
    with pytest.raises(UsageError, match="Did you mean 'u'"):
        lake.members("uu")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("symbol,from,to\nAAA,2021-01-04,2020-01-02\n", "before it joins"),
        ("symbol,from\nAAA,soon\n", "'soon' is not a date"),
        ("symbol,from\nAAA,01/02/2020\n", "--date-format"),
        ("date,action,symbol\n2020-01-02,add,AAA\n2020-01-03,swap,BBB\n", "'swap' is no change"),
        ("date,tickers\n,AAA\n", "needs a date"),
        ("date,tickers\n2020-01-02,AAA (B)\n", "is not a symbol"),
    ],
)
def test_a_bad_file_changes_nothing(lake, load, text, message):
    with pytest.raises(UsageError, match=message):
        load(text)
    assert lake.sql("from instruments").is_empty()
