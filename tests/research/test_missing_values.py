"""Every stored fundamental has a name, and a note names whichever value is missing."""

import re

import polars as pl
import pytest

from mdlake import UsageError
from mdlake.model.fundamentals import FUNDAMENTAL_COLUMNS
from tests.support import daily, make_lake, sessions

DAYS = sessions(30)
KNOWN = {
    "name": "Aaa Corp",
    "sector": "Energy",
    "industry": "Oil",
    "exchange": "NYSE",
    "currency": "USD",
    "market_value": 1e9,
    "shares": 1e8,
    "pe": 10.0,
    "forward_pe": 8.0,
    "price_to_book": 2.0,
    "price_to_sales": 1.5,
    "ev_to_ebitda": 7.0,
    "next_earnings": "2024-05-02",
    "next_ex_dividend": "2024-05-10",
}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("missing")
    lake = make_lake(folder / "lake")
    lake.ingest(pl.concat(daily([10] * 29 + [11], name) for name in ("AAA", "BBB", "CCC")))
    lake.ingest(daily([10] * 30, "VIX").drop("volume"))
    rows = [{"symbol": "AAA", **KNOWN}, {"symbol": "BBB", "sector": "Health"}]
    pl.DataFrame(rows).write_csv(folder / "facts.csv")
    lake.import_fundamentals(folder / "facts.csv", on=DAYS[10])
    return lake


def test_every_stored_fundamental_can_be_used(lake):
    assert KNOWN.keys() == FUNDAMENTAL_COLUMNS.keys()
    names = ["market_value_currency" if name == "currency" else name for name in KNOWN]
    assert lake.scan("symbol == 'AAA'", DAYS[10], columns=names).select(names).row(0) == tuple(KNOWN.values())
    moved = lake.scan("price_to_sales < 2 and ev_to_ebitda < 8 and name == 'Aaa Corp'")
    assert moved.select("price_to_sales", "ev_to_ebitda").row(0) == pytest.approx((1.65, 7))
    assert lake.scan("close > 0", DAYS[0], columns="name")["name"][0] == "Aaa Corp"


@pytest.mark.parametrize(
    ("scan", "value", "kept"),
    [
        ("close > 10 and days_to_earnings > 7", "days_to_earnings", ["AAA", "BBB", "CCC"]),
        ("close > 10 and not days_to_earnings <= 7", "days_to_earnings", ["AAA", "BBB", "CCC"]),
        ("close > 10 and rank(pe) == 1", "rank(pe)", ["AAA", "BBB", "CCC"]),
        ("sma(volume, 2) > 1", "sma(volume, 2)", ["AAA", "BBB", "CCC", "VIX"]),
    ],
)
def test_the_note_names_the_value_and_a_form_that_keeps_those_instruments(lake, scan, value, kept):
    [note] = lake.scan_result(scan).notes
    assert note.startswith(f"`{value}` has no value for")
    form, test = re.search(r"write `(.+?)` in place of `(.+?)`", note).groups()
    result = lake.scan_result(scan.replace(test, form))
    assert (result.hits["symbol"].to_list(), result.notes) == (kept, ())


def test_a_range_names_it_too(lake):
    notes = lake.scan_result("pe < 20", start=DAYS[10]).notes
    assert [note.split(",")[0] for note in notes] == ["`pe` has no value for 3 instruments (BBB"]


def test_warming_up_and_an_index_that_is_not_liquid_need_no_note(lake):
    for scan in ("close > sma(close, 200)", "liquid(1)"):
        assert lake.scan_result(scan).notes == lake.scan_result(scan, start=DAYS[0]).notes == ()


def test_a_day_before_any_fact_names_the_fact(lake):
    with pytest.raises(UsageError, match=r"no value for `days_to_earnings`\. No fundamentals were known by"):
        lake.scan("days_to_earnings > 7", DAYS[0])


def test_a_lone_fund_needs_no_note_for_having_no_rank(tmp_path):
    lake = make_lake(tmp_path)
    lake.ingest(
        pl.concat(daily([10] * 29 + [last], name) for last, name in enumerate(("AAA", "BBB", "SPY"), 10))
    )
    result = lake.scan_result("percentile(returns(1), among=liquid(1)) > 50")
    assert (result.hits["symbol"].to_list(), result.notes) == (["BBB"], ())
