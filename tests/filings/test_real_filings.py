"""Real replies of the SEC. The expected values were worked out from them separately."""

import random
from datetime import date, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.cli.terminal import run
from tests.fakes.sec import filed_by, recorded
from tests.filings.support import load, on, plain_lake
from tests.support import daily, sessions
from tests.tui.driver import browsing

FILES = {name: name for name in "AAPL AMD APH GOOGL KMB NVDA PG TSM LPA SNOW MRVL".split()}
FILES |= {"BRK.B": "BRK", "JPM": "JPM_trimmed", "WMT": "WMT_trimmed"}
IN_THE_UNIVERSE = "AAPL AMD APH BRK.B GOOGL KMB NVDA PG".split()
SPLITS = {
    "AAPL": {"2014-06-09": 7, "2020-08-31": 4},
    "APH": {"2014-10-10": 2, "2021-03-05": 2, "2024-06-12": 2},
    "GOOGL": {"2022-07-18": 20},
    "NVDA": {"2021-07-20": 4, "2024-06-10": 10},
}
DAYS = sessions(4_300, date(2009, 6, 1))
TRAILING = """
    AAPL  2013-06-28 169104 39672 41.88 55255
    AAPL  2014-04-23 173992 37031 40.44 52910
    AAPL  2014-04-24 176035 37707 42.01 53944
    AAPL  2014-07-23 178144 38555  6.22 56371
    AAPL  2015-10-27 224337 50737  8.67 81041
    AAPL  2015-10-28 233715 53394  9.22 81266
    AAPL  2018-02-01 229234 48351  9.21 63598
    AAPL  2018-02-02 239176 50525  9.74 64657
    AAPL  2019-06-28 258490 57170 11.94 71856
    AAPL  2020-08-27 273857 58424 13.19 80008
    AAPL  2020-09-15 273857 58424  3.30 80008
    AAPL  2025-03-01 395760 96150  6.30 108294
    AMD   2016-06-30   3793  -589 -0.75
    APH   2018-02-07 6718.5 989.3  3.14
    BRK.B 2018-02-07 241574 18675  none
    GOOGL 2018-02-07 110855 12662  none
    KMB   2018-02-07  18221  2166  6.07
    NVDA  2018-02-07   8976  2582  4.03
    PG    2018-02-07  65732 10085  3.78
"""


def flat(symbol):
    """Made-up bars over all the years of filings, with the real splits."""
    split = (
        pl.col("date").cast(pl.String).replace_strict(SPLITS.get(symbol, {}), default=1, return_dtype=float)
    )
    bars = daily([400] * len(DAYS), symbol, DAYS[0]).with_columns(split=split)
    return bars.with_columns(pl.col("open", "high", "low", "close") / pl.col("split").cum_prod())


def with_filings(lake, sources, symbols):
    folder = lake.path.parent / "facts"
    folder.mkdir()
    for symbol in symbols:
        (folder / f"{symbol}.json.gz").symlink_to(sources / f"sec/{FILES[symbol]}.json.gz")
    learned = lake.import_fundamentals(folder)
    assert (learned.found, learned.problems) == (len(symbols), {})
    return learned


@pytest.fixture(scope="module")
def lake(tmp_path_factory, sources):
    lake = plain_lake(tmp_path_factory.mktemp("filings") / "lake")
    lake.ingest(pl.concat(map(flat, FILES)))
    assert with_filings(lake, sources, FILES).notes == []
    return lake


@pytest.fixture(scope="module")
def universe(tmp_path_factory, sources, data):
    """Real prices, which are adjusted for splits that the file does not list."""
    lake = plain_lake(tmp_path_factory.mktemp("universe") / "lake")
    lake.import_files([data / f"universe/sp500_2013_2018/{each}_data.csv.gz" for each in IN_THE_UNIVERSE])
    assert with_filings(lake, sources, IN_THE_UNIVERSE).notes == []
    return lake


def versions(lake, symbol, name, period_end):
    query = f"select known::text, value from metrics where symbol = '{symbol}' and name = '{name}'"
    rows = lake.sql(f"{query} and period_end = '{period_end}' order by known").rows()
    return {day: value and round(value if "eps" in name else value / 1e6, 2) for day, value in rows}


@pytest.mark.parametrize("row", TRAILING.strip().splitlines(), ids=lambda row: "-".join(row.split()[:2]))
def test_trailing_years_are_usable_from_the_session_after_their_filing(lake, row):
    symbol, known, *figures = row.split()
    texts = ["revenue / 1e6", "net_income / 1e6", "eps", "operating_cash_flow / 1e6"][: len(figures)]
    expected = [None if each == "none" else float(each) for each in figures]
    assert on(lake, symbol, date.fromisoformat(known) + timedelta(1), *texts) == pytest.approx(
        expected, abs=0.005
    )


def test_a_period_is_known_by_its_days_and_a_restatement_is_a_new_row(lake):
    assert versions(lake, "AAPL", "revenue", "2009-09-26") == {"2009-10-27": 36537, "2010-01-25": 42905}
    assert versions(lake, "AAPL", "net_income", "2009-09-26") == {"2009-10-27": 5704, "2010-01-25": 8235}
    cash_flow = versions(lake, "AAPL", "operating_cash_flow", "2017-09-30")
    assert cash_flow == {"2017-11-03": 63598, "2018-11-05": 64225}
    assert versions(lake, "AMD", "net_income", "2017-12-30") == {"2018-02-27": 43, "2019-02-08": -33}
    assert versions(lake, "KMB", "revenue", "2013-12-31") == {"2014-02-14": 21152, "2015-02-18": 19561}
    # The first is the total, which that filing does not tag as Revenues.
    recast = {"2014-08-08": 83062, "2015-08-07": 80510, "2015-10-26": 74401}
    assert versions(lake, "PG", "revenue", "2014-06-30") == recast


def test_a_restated_old_year_does_not_displace_the_newest(lake):
    assert on(lake, "AMD", "2019-02-11", "net_income / 1e6", "net_income_year_ago / 1e6") == (337, -33)
    assert on(lake, "AMD", "2019-02-11", "net_income_growth") is None


def test_a_recast_in_an_8k_counts_and_a_proxy_statement_does_not(lake):
    assert on(lake, "PG", "2016-06-30", "revenue / 1e6") == 65750
    assert set(lake.sql("select form from metrics")["form"]) <= {
        *"10-K 10-Q 8-K 10-K/A 10-Q/A 20-F 20-F/A 6-K".split()
    }


def test_quarters_are_derived_from_years_so_far(lake):
    ends = ["2023-12-30", "2024-03-30", "2024-06-29", "2024-09-28"]
    flows = [[*versions(lake, "AAPL", "operating_cash_flow_quarter", end).values()] for end in ends]
    assert flows == [[39895], [22690], [28858], [26811]]
    latest = on(lake, "AAPL", "2024-11-04", "revenue_quarter / 1e6", "revenue_quarter_year_ago / 1e6")
    assert latest == (94930, 89498)


def test_growth_compares_like_with_like_while_a_sold_business_is_recast(lake):
    """Kimberly-Clark's sales, without those businesses, fell in each of the three quarters to these days."""
    growth = [on(lake, "KMB", day, "revenue_growth") for day in ("2015-10-22", "2025-10-31", "2025-12-05")]
    # Each is the last year, plus the change that one filing shows in the first nine months.
    expected = [18880 / (19561 + 16063 - 15847), 19724 / (20431 + 15130 - 15461), 16471 / (17146 - 331)]
    assert growth == pytest.approx([each - 1 for each in expected])


def test_a_quarter_is_not_derived_from_periods_that_do_not_compare(lake):
    # The year leaves out a business that the first nine months included. The difference is 3,661.
    assert on(lake, "KMB", "2015-02-19", "revenue_quarter", "net_income_quarter / 1e6") == (None, -83)
    assert on(lake, "KMB", "2016-02-12", "revenue_quarter / 1e6", "revenue_quarter_year_ago / 1e6") == (
        4539,
        4828,
    )
    assert on(lake, "KMB", "2026-02-13", "revenue_quarter / 1e6") == 4080
    assert 42905 - 26667 not in versions(lake, "AAPL", "revenue_quarter", "2009-09-26").values()
    # Snowflake listed in September 2020. It had 283 million shares, and its fourth quarter lost 0.70 each.
    assert on(lake, "SNOW", "2020-12-04", "shares", "market_value") == (None, None)
    assert on(lake, "SNOW", "2021-04-01", "eps_quarter") is None


@pytest.mark.parametrize(
    ("symbol", "day", "debt"),
    [
        ("AAPL", "2020-05-04", 89086 + 10392 + 10029),
        ("AAPL", "2021-07-29", 105752 + 8039 + 8000),
        ("AMD", "2023-08-03", 2467),
        ("KMB", "2013-02-25", 5070 + 1115),
        ("MRVL", "2023-05-30", 4672.5),
        ("WMT", "2025-09-02", 35640 + 4011 + 3837),
    ],
)
def test_each_debt_counts_once(lake, symbol, day, debt):
    assert on(lake, symbol, day, "debt / 1e6") == debt


def test_a_quarter_may_have_14_weeks_and_a_year_53(lake):
    assert on(lake, "AAPL", "2023-02-06", "revenue_quarter / 1e6") == 117154
    assert on(lake, "AAPL", "2023-11-06", "revenue / 1e6", "revenue_year_ago / 1e6") == (383285, 394328)


def test_per_share_figures_are_in_the_shares_of_each_day(lake):
    assert [*versions(lake, "AAPL", "eps", "2013-09-28").values()] == [39.75, 5.68]
    assert on(lake, "NVDA", "2024-02-22", "eps") == 11.93
    assert on(lake, "NVDA", "2025-02-27", "eps", "eps_year_ago") == pytest.approx((2.94, 1.19))
    assert on(lake, "GOOGL", "2022-02-03", "eps") == 112.20
    assert on(lake, "GOOGL", "2023-02-06", "eps_year_ago") == pytest.approx(5.61)
    assert on(lake, "AAPL", "2014-06-09", "eps / lag(eps, 1)", "shares / lag(shares, 1)") == pytest.approx(
        (1, 1)
    )


def test_tags_are_chosen_for_each_filing(lake):
    revenues = lake.features(
        "revenue", ["AAPL", "APH", "AMD"], start="2011-06-01", end="2026-01-01"
    ).collect()
    assert revenues["revenue"].null_count() == 0
    assert on(lake, "BRK.B", "2024-03-01", "revenue / 1e6") == 364482
    assert on(lake, "APH", "2016-03-01", "net_income / 1e6") == 763.5
    assert on(lake, "PG", "2018-02-07", "equity > 50e9") is True


def test_a_figure_expires(lake):
    """LPA's last report here is for 2024, and Snowflake's for April 2025."""
    assert [on(lake, "SNOW", day, "defined(revenue)") for day in ("2025-11-03", "2025-12-01")] == [
        True,
        False,
    ]
    assert [on(lake, "LPA", day, "defined(revenue)") for day in ("2026-04-30", "2026-06-01")] == [True, False]
    assert "too old" in lake.explain("revenue > 0", "SNOW", "2025-12-01").reason


def test_a_bank(lake):
    names = ["revenue_year_ago / 1e6", "net_income_year_ago / 1e6", "eps_year_ago", "gross_profit"]
    assert on(lake, "JPM", "2026-03-02", *names) == (177556, 58471, 19.75, None)
    assert on(lake, "JPM", "2025-08-15", "revenue_quarter / 1e6") == 44912


def test_share_counts(lake):
    assert on(lake, "AAPL", "2014-04-25", "shares") == 861_381_000
    assert on(lake, "AAPL", "2014-07-24", "shares") == pytest.approx(5_987_867_000, abs=0.01)
    assert on(lake, "GOOGL", "2016-02-12", "shares") == 687_348_000
    # Berkshire counted only its class A shares, and later none.
    assert lake.features("market_value", "BRK.B").collect()["market_value"].count() == 0


def test_filers_mistakes_are_left_out(lake):
    assert on(lake, "AMD", "2012-08-03", "shares") == pytest.approx(707e6, rel=0.01)
    assert on(lake, "BRK.B", "2010-05-10", "shares") is None
    assert versions(lake, "KMB", "revenue_quarter", "2010-03-31") == {"2010-05-07": None, "2010-05-14": 4835}
    assert "thousand" in lake.explain("revenue_quarter > 0", "KMB", "2010-05-10").reason
    ranges = lake.features(["shares", "eps"], ["NVDA", "KMB"], end="2013-01-01").collect()
    assert ranges["shares"].drop_nulls().is_between(380e6, 630e6).all()
    assert ranges["eps"].drop_nulls().is_between(-1, 6).all()


def test_a_foreign_filer_has_its_own_currency_and_no_figures_per_share(lake):
    assert on(lake, "TSM", "2025-06-02", "revenue / 1e6", "statement_currency") == (2894307.7, "TWD")
    assert on(lake, "TSM", "2025-06-02", "revenue_growth") == pytest.approx(0.339, abs=0.001)
    assert (
        on(lake, "TSM", "2025-06-02", "eps", "shares", "market_value", "pe", "price_to_sales") == (None,) * 5
    )
    assert "foreign" in lake.explain("pe < 20", "TSM", "2025-06-02").reason


def test_an_earlier_download_gives_the_same_rows_and_removes_none(lake, sources):
    before = lake.sql("select * from metrics where symbol = 'AAPL'")
    assert lake.import_fundamentals(sources / "sec/AAPL_earlier.json.gz").written == 0
    assert_frame_equal(lake.sql("select * from metrics where symbol = 'AAPL'"), before)


def test_cutting_the_filings_changes_no_earlier_value(lake, sources, tmp_path):
    names = lake.functions().filter(family="names")["name"].to_list()
    names = [each for each in names if each not in ("symbol", "name", "date", "close")]
    chance, symbols = random.Random(18), ["AAPL", "AMD", "APH", "KMB", "NVDA", "PG"]
    cuts = {symbol: chance.choice(DAYS[300:]) for symbol in symbols} | {"AAPL": date(2014, 7, 22)}
    cut = plain_lake(tmp_path / "lake")
    cut.ingest(pl.concat(flat(symbol).filter(pl.col("date") <= day) for symbol, day in cuts.items()))
    for symbol, day in cuts.items():
        load(cut, symbol, filed_by(recorded(sources / f"sec/{symbol}.json.gz"), day - timedelta(1)))
    early = cut.features(names).select("symbol", "date", *names).collect()
    whole = lake.features(names, symbols).select(early.columns).collect()
    assert early["pe"].count() > 5_000
    assert_frame_equal(early, whole.join(early, ["symbol", "date"], "semi"), check_row_order=False)


def test_ratios_across_apples_split_on_adjusted_prices(universe):
    ratios = [on(universe, "AAPL", day, "pe") for day in ("2013-06-28", "2014-06-30", "2018-02-07")]
    assert ratios == pytest.approx([9.47, 15.48, 16.38], abs=0.005)
    assert on(universe, "AAPL", "2014-06-30", "market_value") == pytest.approx(861_381_000 * 7 * 92.93)
    row = universe.fundamentals("AAPL", on="2014-06-30").row(0, named=True)
    assert (row["pe"], row["eps"], row["revenue"]) == pytest.approx((15.48, 42.01 / 7, 176035e6), rel=1e-3)


def test_listing_a_split_that_the_prices_allow_for_changes_no_ratio(universe):
    names = ["pe", "market_value", "price_to_book", "eps / close", "shares * close", "eps_growth"]
    assert on(universe, "APH", "2013-06-28", "close", "eps") == pytest.approx((38.97, 3.56 / 2))
    assert "split of 2 for 1" in universe.explain("pe < 15", "APH", "2013-06-28").clauses[0].sources[0]
    before = universe.features(names, "APH").select(names).collect()
    universe.fix("APH", "2014-10-10", split=2)
    assert on(universe, "APH", "2013-06-28", "close", "eps") == pytest.approx((77.94, 3.56))
    assert before["pe"].count() > 1_200
    assert_frame_equal(universe.features(names, "APH").select(names).collect(), before)


def test_a_value_scan_and_its_study(universe):
    scan = "pe < 15 and revenue_growth > 0.1"
    assert universe.scan(scan, "2013-06-28")["symbol"].to_list() == ["AAPL"]
    # Apple closed at 125.425, and had earned 6.45 + 5.39 - 3.73 a share.
    assert universe.scan(scan, "2015-06-30").is_empty()
    near = universe.scan(scan.replace("15", "16"), "2015-06-30")
    assert near.select("symbol", "pe").rows() == [("AAPL", pytest.approx(125.425 / 8.11, abs=0.03))]
    study = universe.study(scan, 20)
    assert set(study.trades["symbol"]) == {"AAPL"} and study.trades["signal"][0] == date(2013, 2, 8)


def test_explain_names_the_filing_and_show_has_eight_quarters(universe):
    said = run("--lake", universe.path, "explain", "pe < 15", "AAPL", "--on", "2013-06-28").stdout
    assert "the year to 2013-03-30, from the 10-Q filed on 2013-04-24 (0001193125-13-168288)" in " ".join(
        said.split()
    )
    shown = run("--lake", universe.path, "show", "AAPL").stdout.splitlines()
    quarters = [line.split()[:4] for line in shown if line[:2] == "20" and line[10] == " "]
    assert len(quarters) == 8 and ["2024-09-28", "94,930", "0.97", "14,736"] in quarters


@pytest.mark.asyncio
async def test_the_instrument_screen_has_the_quarters(universe):
    async with browsing(universe, (120, 70)) as user:
        await user.press("6", "slash")
        await user.type("AAPL")
        await user.press("enter")
        assert "94,930  0.97" in user.line("2024-09-28  ")
