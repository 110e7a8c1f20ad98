"""Made-up filings: files, splits, mistakes, other sources of the same names, and changes to the catalog."""

import json
import zipfile
from datetime import UTC, date, datetime

import polars as pl
import pytest

from mdlake import Lake, UsageError
from tests.cli.terminal import run
from tests.fakes.sec import company, each_fact
from tests.filings.support import load, on, plain_lake
from tests.support import Clock, column, daily, intraday, night_of, sessions

START, EX_DATE = date(2023, 6, 1), date(2024, 6, 10)
DAYS = sessions(400, START)


@pytest.fixture
def lake(tmp_path):
    return plain_lake(tmp_path / "lake", Clock(night_of(DAYS[-1])))


def bars(symbol="AAA", days=DAYS, ex_date=date.max, listed=True):
    """A price of 104, which halves on the `ex_date`."""
    closes = [104 if day < ex_date else 52 for day in days]
    return daily(closes, symbol, days[0], split=[2.0 if listed and day == ex_date else 1.0 for day in days])


def test_the_names_of_one_day(lake):
    lake.ingest(bars())
    load(lake, "AAA", company())
    expected = {
        "revenue": 500e6,
        "revenue_quarter": 140e6,
        "revenue_year_ago": 420e6,
        "revenue_growth": 500 / 420 - 1,
        "eps_quarter_growth": 140 / 120 - 1,
        "net_margin": 0.1,
        "return_on_equity": 50 / 400,
        "market_value": 1040e6,
        "market_value_currency": "USD",
        "pe": 104 / 5,
        "price_to_book": 1040 / 400,
        "price_to_sales": 1040 / 500,
        "gross_margin": None,
    }
    assert on(lake, "AAA", "2024-05-13", *expected) == pytest.approx(tuple(expected.values()))
    assert on(lake, "AAA", "2024-05-10", "revenue") == 480e6  # the day of the filing
    nested = ["sma(pe, 2)", "lag(eps, 1)", "of('AAA', revenue)", "rank(pe)"]
    assert on(lake, "AAA", "2024-05-20", *nested) == pytest.approx((20.8, 5, 500e6, 1))
    lake.ingest(intraday([104, 104], datetime(2024, 5, 10, 19, tzinfo=UTC)), "5m")
    assert on(lake, "AAA", "2024-05-10", "revenue", timeframe="5m") == 480e6


# The second filing comes on 2024-08-09. A company may restate shortly before its ex-date, or only after it.
@pytest.mark.parametrize(
    ("restated", "ex_date"),
    [(EX_DATE, EX_DATE), (date(2024, 8, 1), date(2024, 8, 19)), (date(2024, 8, 10), date(2024, 8, 8))],
)
def test_a_split_changes_no_ratio(lake, restated, ex_date):
    lake.ingest(pl.concat([bars("AAA", ex_date=ex_date), bars("BBB")]))
    load(lake, "AAA", company(1, split=(restated, 2)))
    load(lake, "BBB", company(2))
    names = ["pe", "market_value", "price_to_book", "eps_growth", "eps / close"]
    split, whole = (lake.features(names, each).select(names).collect().rows() for each in ("AAA", "BBB"))
    assert split == [pytest.approx(row) for row in whole]


def test_a_split_that_the_lake_learns_of_later(lake):
    lake.ingest(bars(ex_date=EX_DATE, listed=False), basis="traded")
    assert "--split 2" in load(lake, "AAA", company(split=(EX_DATE, 2))).notes[0]
    days = ["2024-05-10", "2024-07-01", "2024-08-12"]
    assert [on(lake, "AAA", day, "pe") for day in days] == [pytest.approx(104 / 4.8), None, pytest.approx(20)]
    assert on(lake, "AAA", "2024-07-01", "close / eps", "close * shares") == (None, None)
    lake.fix("AAA", EX_DATE, split=2)
    assert on(lake, "AAA", "2024-07-01", "pe", "eps") == pytest.approx((52 / 2.5, 2.5))


@pytest.mark.parametrize(
    ("jump", "days", "pe"),
    [
        (date.min, DAYS, 104 / 4.8),  # all adjusted
        (EX_DATE, DAYS, None),  # as traded, although the file is said to be adjusted
        (DAYS[20], DAYS, None),  # two downloads, of which the first came before the split
        (date.min, DAYS[:250], None),  # it ends between the two filings
    ],
)
def test_an_unlisted_split_is_allowed_for_only_if_the_prices_surely_are(lake, tmp_path, jump, days, pe):
    bars(days=days, ex_date=jump).drop("split").write_csv(tmp_path / "prices.csv")
    lake.import_files(tmp_path / "prices.csv", basis="splits")
    assert bool(load(lake, "AAA", company(split=(EX_DATE, 2))).notes) == (pe is None)
    assert on(lake, "AAA", "2024-05-10", "pe", "close / eps") == pytest.approx((pe, pe))


def test_a_split_before_the_first_bar(lake):
    lake.ingest(bars(days=sessions(30, date(2024, 9, 3)), ex_date=EX_DATE))
    assert load(lake, "AAA", company(split=(EX_DATE, 2))).notes == []
    assert on(lake, "AAA", "2024-09-03", "pe") == pytest.approx(52 / 2.6)


def test_a_filing_in_thousands_is_left_out_and_so_is_a_wrong_eps(lake):
    facts = company()
    for tag, stated in facts["facts"]["us-gaap"].items():
        for fact in each_fact({"facts": {"": {tag: stated}}}):
            if fact["filed"] == "2024-05-10" and "Share" not in tag:
                fact["val"] /= 1000
            if fact["filed"] == "2024-11-09" and tag.startswith("Earnings"):
                fact["val"] *= 1000
    lake.ingest(bars())
    load(lake, "AAA", facts)
    assert on(lake, "AAA", "2024-05-13", "revenue", "equity", "price_to_book") == (None,) * 3
    assert on(lake, "AAA", "2024-08-12", "revenue", "eps") == (520e6, 5.2)
    assert on(lake, "AAA", "2024-11-11", "revenue", "eps") == (540e6, None)
    assert "do not fit" in lake.explain("pe < 15", "AAA", "2024-11-11").reason


def test_filings_decide_a_ratio_and_reported_ones_fill_in(lake):
    lake.ingest(pl.concat(map(bars, ["AAA", "LOSS", "EURO", "NONE"])))
    reported = {"symbol": ["AAA", "LOSS", "EURO", "NONE"], "pe": 9.0, "forward_pe": 8.0, "industry": "Toys"}
    lake.import_fundamentals(pl.DataFrame(reported), on=START)
    load(lake, "AAA", company(1))
    loss = company(2)
    for name in ("NetIncomeLoss", "EarningsPerShareDiluted"):
        for fact in each_fact({"facts": {"": {name: loss["facts"]["us-gaap"][name]}}}):
            fact["val"] *= -1
    load(lake, "LOSS", loss)
    load(lake, "EURO", json.loads(json.dumps(company(3)).replace("USD", "EUR")))
    found = lake.scan("forward_pe == 8 and industry == 'Toys'", "2024-05-13", columns=["pe", "price_to_book"])
    assert found.select("symbol", "pe", "price_to_book").rows() == [
        ("AAA", 20.8, 2.6),
        ("EURO", 9, None),
        ("LOSS", None, 2.6),
        ("NONE", 9, None),
    ]
    assert lake.fundamentals(on="2024-05-13")["pe"].to_list() == [20.8, 9, None, 9]


def test_the_bulk_zip_with_a_list_of_tickers(lake, tmp_path):
    lake.ingest(pl.concat(bars(symbol, DAYS[-5:]) for symbol in ["AAA", "BBB", "CCC", "DDD"]))
    archive, listing = tmp_path / "companyfacts.zip", tmp_path / "company_tickers_exchange.json"
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as members:
        for cik, text in enumerate([json.dumps(company(1)), "{}", '{"cik": 3, "fa', "", "unread"], 1):
            members.writestr(f"CIK{cik:010}.json", text)
    refused = run("--lake", lake.path, "fundamentals", "--file", archive)
    assert refused.returncode == 1 and "mdlake map SYMBOL sec CIK" in refused.stderr
    rows = [[cik, "A company", letter * 3, None] for cik, letter in enumerate("ABCD", 1)]
    listing.write_text(json.dumps({"fields": ["cik", "name", "ticker", "exchange"], "data": rows}))
    assert lake.import_fundamentals(listing).notes == ["Found the CIKs of 4 stocks."]
    learned = lake.import_fundamentals(archive)
    assert (learned.found, learned.exit_code) == (1, 3)
    assert list(learned.problems) == [f"{archive}: CIK0000000003.json"]
    assert lake.import_fundamentals(archive).written == 0
    with pytest.raises(UsageError, match="--on"):
        lake.import_fundamentals(archive, on=START)


def test_figures_survive_a_rename_a_merge_a_backup_and_an_export(lake, tmp_path):
    lake.ingest(pl.concat([bars("OLD", DAYS[:200]), bars("AAA", DAYS[200:])]))
    before = load(lake, "OLD", company()).run - 1
    lake.import_fundamentals(pl.DataFrame({"symbol": "OLD", "date": [START], "rating": 3}))
    lake.merge("OLD", "AAA")
    assert not any("sec" in note for note in lake.rename("AAA", "NEW", DAYS[-9]).notes)
    lake.backup(tmp_path / "backup")
    assert on(Lake(tmp_path / "backup"), "NEW", "2024-05-13", "pe", "rating") == (20.8, 3)
    lake.export(lake.sql("select * from metrics"), tmp_path / "metrics.csv")
    exported = pl.read_csv(tmp_path / "metrics.csv")
    assert exported.columns[:6] == ["symbol", "name", "period_end", "known", "value", "source"]
    assert set(exported["symbol"]) == {"NEW"}
    with pytest.raises(UsageError, match="no fundamentals"):
        lake.features("revenue", as_of=before)
    lake.remove("NEW", purge=True)
    assert column(lake, "select count(*) from metrics") == [0]


def test_two_companies_under_one_ticker_keep_neithers_filings(lake):
    lake.ingest(bars())
    load(lake, "AAA", company())
    lake.import_fundamentals(pl.DataFrame({"symbol": "AAA", "date": [START, DAYS[300]], "rating": [1, 2]}))
    lake.delist("AAA", DAYS[200], split=True)
    assert lake.sql("select symbol, value from metrics order by known").rows() == [("AAA.1", 1), ("AAA", 2)]
    assert lake.mappings().is_empty()
