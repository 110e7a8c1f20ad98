"""A lake that follows the Nasdaq directory through many nights."""

from random import Random

import polars as pl
import pytest

from mdlake import MdlakeError, UsageError
from tests.fakes.lists import NASDAQ, OTHER
from tests.fakes.massive import FakeMassive
from tests.lists.conftest import DAYS, QUICK
from tests.support import Clock, closes, daily, make_lake, mdlake, night_of

TWENTY = [f"S{letter}" for letter in "ABCDEFGHIJKLMNOPQRST"]


def names(**tickers):
    return {ticker: f"{issuer} Inc. - Common Stock" for ticker, issuer in tickers.items()}


def test_a_life_of_listings_leavers_returns_and_renames(market):
    market.trades("AAA", "OLD", "BACK")
    market.trades("GONE", last=11)
    market.trades("IPO", first=11)
    market.lists.directory(DAYS[10], names(AAA="A", OLD="Renamed", GONE="Bought", BACK="Back"))
    market.on(10).add_list("us-stocks")
    assert market.on(10).refresh().succeeded == 4

    # One night is missed. The leaver's last bar is still fetched.
    market.trades("NEW")
    market.lists.directory(DAYS[12], names(AAA="A", NEW="Renamed", IPO="Young"))
    report = market.on(12).refresh()
    assert report.message == "In us-stocks, 1 joined (IPO); 2 left (BACK, GONE); 1 renamed (OLD to NEW)."
    assert market.members("us-stocks", 11) == ["AAA", "BACK", "GONE", "NEW"]
    assert market.members("us-stocks", 12) == ["AAA", "IPO", "NEW"]
    assert [len(closes(market.lake, each)) for each in ("OLD", "GONE", "IPO")] == [13, 12, 2]
    assert market.lake.status().verdict == "trusted"

    # Weeks are missed. One leaver's bars have ended. That the other is unknown counts on the second night.
    market.trades("BACK", last=12)
    market.yahoo.fail(404, when=lambda path, _: "GONE" in path)
    assert "delisted, for lack of new bars: BACK." in market.on(29).refresh().message
    assert market.lake.status().verdict == "trusted"
    assert "delisted, for lack of new bars: GONE." in market.on(30).refresh().message
    assert market.on(31).refresh().status == "done" and market.asked_for() == {"AAA", "NEW", "IPO"}
    market.yahoo.heal()
    assert len(closes(market.lake, "GONE")) == 12

    # The same issuer returns under one ticker, and another company takes the other.
    market.trades("BACK")
    market.trades("GONE", first=32, level=5)
    market.lists.directory(DAYS[32], names(AAA="A", NEW="Renamed", IPO="Young", BACK="Back", GONE="Other"))
    assert market.on(32).refresh().failed == 0
    assert market.members("us-stocks", 11) == ["AAA", "BACK", "GONE.1", "NEW"]
    assert market.members("us-stocks", 31) == ["AAA", "IPO", "NEW"]
    assert market.members("us-stocks", 32) == ["AAA", "BACK", "GONE", "IPO", "NEW"]
    assert [len(closes(market.lake, each)) for each in ("BACK", "GONE.1", "GONE")] == [33, 12, 1]
    assert market.lake.status().verdict == "trusted"


def test_a_provider_that_lists_renames_dates_them_after_missed_nights(tmp_path, lists):
    whole = pl.concat(daily(range(50, 60), ticker, DAYS[0]) for ticker in [*TWENTY, "OLD"])
    later = (pl.col("symbol") == "OLD") & (pl.col("date") >= DAYS[6])
    clock, stocks = Clock(), names(**{ticker: ticker for ticker in TWENTY})
    with FakeMassive() as massive:
        massive.serve_all(whole.with_columns(symbol=pl.when(later).then(pl.lit("NEW")).otherwise("symbol")))
        massive.first_day = DAYS[0]
        massive.delist("OLD", DAYS[6], "NEW")
        lake = make_lake(
            tmp_path, clock, f'[routes]\nequity = "massive"\n{QUICK}', massive=massive, nasdaq=lists
        )
        for day, ticker in ((4, "OLD"), (8, "NEW"), (9, "NEW")):
            clock.now = massive.now = night_of(DAYS[day])
            lists.directory(DAYS[day], stocks | names(**{ticker: "Renamed"}))
            if day == 4:
                lake.add_list("us-stocks")
            assert lake.refresh().status == "done"
    assert closes(lake, "NEW") == list(range(50, 60))
    assert lake.members("us-stocks", history=True).select("symbol", "first", "last").rows() == [
        (ticker, None, None) for ticker in ["NEW", *TWENTY]
    ]


def test_a_renamed_company_can_hand_its_ticker_to_a_new_one(market):
    market.lists.directory(DAYS[0], names(SPAC="Second"))
    market.on(0).add_list("us-stocks")
    market.lists.directory(DAYS[5], names(XRPN="Second", SPAC="Third"))
    update = market.on(5).add_list("us-stocks")
    assert (update.renamed, update.joined, update.left) == ({"SPAC": "XRPN"}, ("SPAC",), ())
    assert (market.members("us-stocks", 4), market.lake.lookup("SPAC", DAYS[4])) == (["XRPN"], "XRPN")


def test_the_users_edits_outlast_updates(market):
    market.lists.directory(DAYS[0], ["OUT", "IDLE", "WIPED", "OLD", "ODD", "LEAVES"], ["FUND"])
    lake = market.on(0)
    lake.add("OWN", universe="us-stocks")
    assert "now called us-stocks-1" in lake.add_list("us-stocks").notes[0]
    lake.remove_members("us-stocks", "OUT")
    lake.add_members("us-stocks", "FUND")
    lake.remove("IDLE")
    lake.remove("WIPED", purge=True)
    lake.rename("OLD", "NEW", DAYS[1])
    lake.add("ODD", type="fund")
    for day, ticker in ((2, "OLD"), (3, "NEW")):
        stocks = names(OUT="OUT", IDLE="IDLE", WIPED="WIPED", ODD="ODD", **{ticker: ticker})
        market.lists.directory(DAYS[day], stocks, ["FUND"])
        market.on(day).add_list("us-stocks")
        assert market.members("us-stocks", day) == ["FUND", "IDLE", "NEW", "ODD"]
    rows = {row["symbol"]: row for row in lake.instruments().to_dicts()}
    assert (rows["IDLE"]["state"], rows["ODD"]["type"], "WIPED" in rows) == ("removed", "fund", False)
    assert market.members("us-stocks-1", 3) == ["OWN"]

    # A dropped universe is no longer followed. Adding the list again brings back its own history.
    lake.remove_members("us-stocks", None, forget=True)
    assert lake.status().lists.is_empty()
    lake.add_list("us-stocks")
    assert market.members("us-stocks", 1) == ["IDLE", "LEAVES", "NEW", "ODD", "OUT"]


def test_each_day_keeps_the_members_of_the_last_list_before_it(market):
    random, stocks, expected = Random(17), set(TWENTY[:12]), {}
    for day in range(1, 30):
        if day == 1 or random.random() < 0.4:
            stocks = stocks ^ set(random.sample(TWENTY, 3))
            market.lists.directory(DAYS[day], sorted(stocks))
            market.on(day).add_list("us-stocks")
        expected[day] = sorted(stocks)
    assert {day: market.members("us-stocks", day) for day in expected} == expected


def cut(lists):
    lists.files[NASDAQ] = lists.files[NASDAQ][:-60]


BAD_LISTS = {
    "cut short": cut,
    "not a table": lambda lists: lists.files.update({OTHER: "<html>Moved</html>"}),
    "HTTP 404": lambda lists: lists.files.pop(OTHER),
    "server fault": lambda lists: lists.fail(503),
    "lose 6 of its 20": lambda lists: lists.directory(DAYS[2], TWENTY[:14]),
    "lose 20 of its 20": lambda lists: lists.directory(DAYS[2], [f"X{each}" for each in TWENTY]),
    "without any member": lambda lists: lists.directory(DAYS[2], []),
    "the lake has that of": lambda lists: lists.directory(DAYS[0], TWENTY[1:]),
}


def test_a_bad_list_changes_nothing_and_costs_no_bars(market):
    market.trades(*TWENTY)
    market.lists.directory(DAYS[1], TWENTY)
    market.on(1).add_list("us-stocks")
    for problem, spoil in BAD_LISTS.items():
        market.lists.heal()
        market.lists.directory(DAYS[2], TWENTY[1:])
        spoil(market.lists)
        with pytest.raises(MdlakeError, match=problem):
            market.on(2).add_list("us-stocks")
    cut(market.lists)
    report = market.lake.refresh()
    assert (report.status, report.inserted) == ("done", 60)
    assert "us-stocks keeps its members" in report.message and "cut short" in report.message
    assert market.members("us-stocks", 2) == TWENTY == market.lake.instruments()["symbol"].to_list()


def test_only_a_refresh_of_the_whole_us_market_updates_lists(market):
    market.trades("AAA", "IPO")
    market.lists.directory(DAYS[1], ["AAA"])
    market.on(1).add_list("us-stocks")
    market.lists.directory(DAYS[2], ["AAA", "IPO"])
    market.on(2).refresh("AAA")
    assert market.members("us-stocks", 2) == ["AAA"]


def test_the_command(market):
    market.lists.directory(DAYS[1], ["AAA", "BBB"], ["FUND"])
    result = mdlake("--lake", market.lake.path, "add", "SPY", "--list", "us-stocks", "--list", "us-etfs")
    assert "us-stocks has 2 members as of 2024-01-03." in result.stderr
    types = market.lake.instruments().select("symbol", "name", "type").rows()
    assert types == [
        ("AAA", "AAA Inc.", "stock"),
        ("BBB", "BBB Inc.", "stock"),
        ("FUND", "FUND Index ETF", "etf"),
        ("SPY", None, "etf"),
    ]
    with pytest.raises(UsageError, match="Did you mean 'us-stocks'"):
        market.lake.add_list("us-stock")
    with pytest.raises(UsageError, match="mdlake add --list sp500"):
        market.lake.add("S&P500")
