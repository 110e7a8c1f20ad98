"""The SEC as a provider, on a loopback server."""

from datetime import date, timedelta

import polars as pl
import pytest

from mdlake import UsageError
from mdlake.events import Notice, Progress
from tests.fakes.sec import (
    CONTACT,
    UNDECLARED,
    FakeSec,
    company,
    each_fact,
    filed_by,
    recorded,
    submissions_of,
)
from tests.filings.support import PLAIN, on, plain_lake
from tests.support import Clock, Desk, closes, column, daily, night_of

TODAY = date(2024, 12, 2)


@pytest.fixture
def sec():
    with FakeSec() as server:
        yield server


@pytest.fixture
def clock():
    return Clock(night_of(TODAY))


@pytest.fixture
def lake(tmp_path, sec, clock):
    return plain_lake(tmp_path / "lake", clock, sec.settings)


def stocks(lake, *symbols, start=date(2024, 11, 1), count=20):
    lake.ingest(pl.concat(daily([50] * count, symbol, start) for symbol in symbols))


def ciks(lake):
    return {symbol: int(cik) for symbol, cik in lake.mappings().select("symbol", "provider_symbol").rows()}


def heard(lake, kind):
    found = []
    lake.events.subscribe(kind, found.append)
    return found


def test_nothing_is_asked_without_a_contact(tmp_path, sec):
    lake = plain_lake(tmp_path / "lake", settings=sec.settings.replace(CONTACT, " "))
    stocks(lake, "AAA")
    lake.map("AAA", "sec", "1")
    lake.refresh()
    assert "contact" in lake.refresh_fundamentals("AAA").problems["AAA"]
    assert sec.requests == []
    with pytest.raises(UsageError, match=r"\[providers.sec\]"):
        lake.scan("revenue > 0")


def test_facts_are_asked_for_only_after_a_new_filing(lake, sec, clock):
    stocks(lake, "AAA")
    sec.serve("AAA", filed_by(company(), date(2024, 11, 1)))
    lake.refresh()
    assert {query["User-Agent"] for _, query in sec.requests} == {CONTACT}
    assert on(lake, "AAA", "2024-11-11", "revenue", "industry") == (520e6, "Widgets")
    lake.refresh()
    clock.now += timedelta(days=1)
    lake.refresh()
    assert (sec.asked_for("submissions"), sec.asked_for("companyfacts")) == ([1, 1], [1])

    # The list of filings has the new report a night before the facts do.
    clock.now = night_of(date(2025, 2, 10))
    sec.submissions[1] = submissions_of(company())
    assert lake.refresh_fundamentals().written == 0
    sec.serve("AAA", company())
    assert lake.refresh_fundamentals().written > 0
    assert lake.refresh_fundamentals().written == 0
    assert sec.asked_for("companyfacts") == [1, 1, 1]
    assert on(lake, "AAA", "2024-11-11", "revenue") == 540e6


def test_a_first_load_shows_progress_and_resumes(lake, sec):
    symbols = ["AAA", "BBB", "CCC"]
    stocks(lake, *symbols)
    for cik, symbol in enumerate(symbols, 1):
        sec.serve(symbol, company(cik))
    sec.fail(200, body='{"facts": [', when=lambda path, _: "facts/CIK0000000002" in path)
    progress = heard(lake, Progress)
    learned = lake.refresh_fundamentals()
    assert (learned.found, list(learned.problems), learned.exit_code) == (2, ["BBB"], 3)
    assert (progress[-1].done, progress[-1].total) == (3, 3)
    sec.heal()
    sec.requests.clear()
    lake.refresh()
    assert sec.asked_for("companyfacts") == [2]
    assert lake.scan("revenue > 0")["symbol"].to_list() == symbols


@pytest.mark.parametrize("status", [403, 429, 503])
def test_a_failure_costs_no_bars_and_a_block_is_not_prolonged(tmp_path, yahoo, sec, status):
    desk = Desk(tmp_path / "desk", yahoo, f"{PLAIN}[refresh]\nfundamentals_days = 0\n{sec.settings}")
    desk.serve(daily([10, 11, 12], "AAA", date(2024, 11, 25)))
    sec.fail(status, body=UNDECLARED)
    notices = heard(desk.lake, Notice)
    assert desk.refresh(date(2024, 11, 27)).exit_code == 0
    assert closes(desk.lake) == [10, 11, 12]
    assert sum("bars are not affected" in each.message for each in notices) == 1
    assert len(sec.requests) == (4 if status == 503 else 1)


def test_only_common_stock_gets_its_companys_filings(lake, sec):
    stocks(lake, "GOOGL", "GOOG", "BRK.B", "JPM", "AMJB", "SOUNW", "FUND", "NONE")
    for cik, tickers in enumerate(["GOOGL GOOG", "BRK-A BRK-B", "JPM AMJB", "SOUN SOUNW"], 1):
        sec.serve(tickers, company(cik))
    sec.tickers.append({"cik_str": 9, "ticker": "FUND", "title": "A trust without statements"})
    learned = lake.refresh_fundamentals()
    assert ciks(lake) == {"GOOGL": 1, "GOOG": 1, "BRK.B": 2, "JPM": 3, "FUND": 9}
    assert sorted(sec.asked_for("companyfacts")) == [1, 2, 3, 9]
    assert set(lake.scan("revenue > 0")["symbol"]) == {"GOOGL", "GOOG", "BRK.B", "JPM"}
    assert learned.exit_code == 0 and "AMJB, SOUNW" in learned.notes[0] and "NONE" in learned.notes[1]


def test_an_old_ticker_is_not_matched_to_its_new_owner(lake, sec, sources):
    """In today's list, SunTrust's STI is a battery maker's, and BB&T's BBT another bank's."""
    stocks(lake, "AAPL", "STI", "BBT", start=date(2018, 1, 2))
    sec.tickers = recorded(sources / "sec/company_tickers_exchange.json.gz")["data"]
    sec.tickers = [{"cik_str": cik, "title": name, "ticker": ticker} for cik, name, ticker, _ in sec.tickers]
    listed = {each["ticker"]: each["cik_str"] for each in sec.tickers}
    sec.serve("", company(listed["AAPL"]), recorded(sources / "sec/submissions_AAPL.json"))
    sec.serve("", company(listed["STI"]))
    bank = company(listed["BBT"], "Beacon Financial Corp", years=[2016, 2017])
    renamed = [{"name": "BERKSHIRE HILLS BANCORP INC", "to": "2024-09-02T04:00:00.000Z"}]
    sec.serve("", bank, submissions_of(bank, formerNames=renamed))
    notes = " ".join(lake.refresh_fundamentals().notes)
    assert ciks(lake) == {"AAPL": 320193}
    assert "STI: Its ticker now belongs" in notes and "BBT: Its ticker now belongs" in notes


def test_map_corrects_a_cik(lake, sec):
    stocks(lake, "AAA")
    sec.serve("AAA", company(1))
    sec.serve("", company(2, years=[2020, 2021, 2022]))
    lake.refresh_fundamentals()
    lake.map("AAA", "sec", "CIK2", end="2022-12-31")
    filed = "select distinct cik::int, year(known) from metrics order by all"
    assert lake.sql(filed).rows() == [(1, 2023), (1, 2024), (1, 2025)]
    lake.refresh_fundamentals()
    assert lake.sql(filed).rows() == [(1, 2023), (1, 2024), (1, 2025), (2, 2020), (2, 2021), (2, 2022)]
    lake.map("AAA", "sec", "0")
    sec.requests.clear()
    lake.refresh_fundamentals()
    assert (lake.sql(filed).rows(), sec.requests) == ([], [])
    assert lake.instruments()["provider"].to_list() == [None]
    with pytest.raises(UsageError, match="not a CIK"):
        lake.map("AAA", "sec", "AAPL")
    with pytest.raises(UsageError, match="no bars"):
        lake.map("AAA", "sec", "1", use=True)


@pytest.mark.parametrize("reply", ["submissions_AAPL", "submissions_AAPL_earlier"])
def test_earnings_after_the_close_count_from_the_next_day(lake, sec, sources, reply):
    """One reply gives its times in UTC, and the other in New York's."""
    stocks(lake, "AAPL", start=date(2024, 10, 28))
    sec.serve("AAPL", company(320193), recorded(sources / f"sec/{reply}.json"))
    lake.refresh_fundamentals()
    days = [on(lake, "AAPL", day, "days_since_earnings") for day in ("2024-10-31", "2024-11-01")]
    assert days == [91, 1]
    assert lake.fundamentals()["industry"].to_list() == ["Electronic Computers"]


def test_earnings_dates_come_from_every_page_and_leave_out_deliveries(lake, sec, sources):
    stocks(lake, "TSLA", "PG", start=date(2024, 10, 17), count=30)
    for symbol, cik in [("TSLA", 1318605), ("PG", 80424)]:
        sec.serve(symbol, company(cik), recorded(sources / f"sec/submissions_{symbol}.json"))
    sec.pages["CIK0001318605-submissions-001.json"] = recorded(sources / "sec/submissions_TSLA-001.json")
    lake.refresh_fundamentals()
    days = column(lake, "select known::text from metrics where symbol = 'TSLA' and name = 'earnings_release'")
    assert [each for each in days if each[:4] == "2025"] == [
        "2025-01-29",
        "2025-04-22",
        "2025-07-23",
        "2025-10-22",
    ]
    assert "2013-05-08" in days
    assert on(lake, "PG", "2024-10-18", "days_since_earnings") == 0  # it reports before the open


def test_a_second_share_class_gets_the_figures_whichever_is_refreshed(lake, sec):
    stocks(lake, "GOOGL", "GOOG")
    sec.serve("GOOGL", company())
    lake.refresh_fundamentals()
    lake.map("GOOG", "sec", "1")
    lake.refresh_fundamentals("GOOGL")
    assert lake.scan("revenue > 0")["symbol"].to_list() == ["GOOG", "GOOGL"]


def test_only_a_filing_with_figures_counts_as_new(lake, sec, clock, sources):
    """Every 8-K has a tagged cover page, and insiders' forms come almost daily."""
    stocks(lake, "AAPL")
    clock.now = night_of(date(2026, 12, 1))
    whole = recorded(sources / "sec/submissions_AAPL.json")
    recent = whole["filings"]["recent"]
    report = next(at for at, form in enumerate(recent["form"]) if form in ("10-K", "10-Q"))
    assert "8-K" in recent["form"][:report]
    earlier = {"recent": {name: values[report:] for name, values in recent.items()}}
    for submissions in (whole | {"filings": earlier}, whole):
        sec.serve("AAPL", company(320193), submissions)
        lake.refresh_fundamentals()
    assert sec.asked_for("companyfacts") == [320193]


def test_a_large_lake_leaves_companies_that_have_just_reported(lake, sec, clock):
    symbols = [f"S{cik:03}" for cik in range(1, 602)]
    stocks(lake, *symbols, start=date(2024, 11, 27), count=2)
    reported, waiting = (filed_by(company(years=[2024]), day) for day in (TODAY, date(2024, 11, 1)))
    for fact in each_fact(reported):
        if fact["end"] == "2024-09-30" and fact["val"] == 900e6:
            fact["val"] = 1e9
    for cik, symbol in enumerate(symbols, 1):
        sec.serve(symbol, (waiting if cik == 7 else reported) | {"cik": cik})
    lake.refresh()
    assert lake.scan("assets < 1e9")["symbol"].to_list() == ["S007"]
    sec.serve("S007", reported | {"cik": 7})
    sec.requests.clear()
    clock.now += timedelta(days=1)
    lake.refresh()
    assert sec.asked_for("submissions") == [7]
    assert lake.scan("assets == 1e9").height == 601
