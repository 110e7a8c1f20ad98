"""The S&P 500's past members, whose tickers may be other companies' by now."""

import pytest

from mdlake import MdlakeError
from tests.fakes.lists import CONSTITUENTS, HISTORY
from tests.lists.conftest import DAYS

LONG_AGO = "1996-01-02"
NOW = {ticker: (number, LONG_AGO) for number, ticker in enumerate(["AAA", "BBB", "CCC", "DDD", "EEE"], 1)}
STAYED = [(ticker, LONG_AGO, None) for ticker in NOW]


def test_past_members_are_looked_for_once_and_get_only_their_own_bars(market):
    past = [(ticker, LONG_AGO, DAYS[50]) for ticker in ("SMALL", "BOUGHT", "LOST", "TAKEN", "ETF", "TWICE")]
    market.lists.index(NOW | {"TWICE": (9, DAYS[60])}, [*STAYED, *past, ("TWICE", DAYS[60], None)])
    market.trades(*NOW, "SMALL", "ETF")
    market.trades("BOUGHT", last=49)
    market.trades("TAKEN", "TWICE", first=40)  # listed while another company with the ticker was a member
    market.yahoo.types["ETF"] = "ETF"
    update = market.on(70).add_list("sp500")
    assert (update.members, update.past_members, update.without_bars) == (6, 5, 5)

    report = market.lake.refresh()
    assert (report.status, report.failed) == ("done", 0)
    assert "Asked yahoo for 5 past members, and found bars for 2." in report.message
    assert market.lake.coverage()["symbol"].to_list() == sorted([*NOW, "BOUGHT", "SMALL", "TWICE"])
    assert set(market.members("sp500", 45)) - NOW.keys() == {
        "BOUGHT",
        "ETF",
        "LOST",
        "SMALL",
        "TAKEN",
        "TWICE.1",
    }
    assert set(market.members("sp500", 70)) - NOW.keys() == {"TWICE"}
    status = market.lake.status()
    assert status.verdict == "trusted" and status.stale.is_empty()
    assert status.lists.select("past_members", "without_bars").row(0) == (6, 4)

    assert market.on(71).refresh().message is None
    assert market.asked_for() == {*NOW, "SMALL", "TWICE"}
    assert "TWICE.1" in market.members("sp500", 45)

    # Deeper history shows that it was the same company after all.
    market.trades("TWICE")
    market.lake.refresh("TWICE", start=DAYS[0])
    assert "TWICE" in market.members("sp500", 45) and market.lake.search("TWICE").height == 1


def test_an_outage_does_not_count_as_an_answer(market):
    market.lists.index(NOW, [*STAYED, ("SMALL", LONG_AGO, DAYS[5])])
    market.trades(*NOW, "SMALL")
    market.on(10).add_list("sp500")
    market.yahoo.fail(503, when=lambda path, _: "SMALL" in path)
    assert market.lake.refresh().status == "done"
    market.yahoo.heal()
    market.on(11).refresh()
    assert market.lake.status().lists["without_bars"].item() == 0


def test_changes_are_followed_before_the_history_has_them(market):
    market.lists.index(NOW, STAYED)
    market.on(0).add_list("sp500")
    now = {"NEW": (6, DAYS[3]), "AA2": NOW["AAA"]} | {ticker: NOW[ticker] for ticker in ("CCC", "DDD", "EEE")}
    market.lists.index(now, STAYED)
    update = market.on(5).add_list("sp500")
    assert (update.joined, update.left, update.renamed) == (("NEW",), ("BBB",), {"AAA": "AA2"})
    history = market.lake.members("sp500", history=True)
    assert market.members("sp500", 2) == ["AA2", "BBB", "CCC", "DDD", "EEE"]
    assert market.members("sp500", 3) == ["AA2", "CCC", "DDD", "EEE", "NEW"]

    # When the history catches up, it gives a new ticker as an exit and an entry.
    changes = [("AAA", LONG_AGO, DAYS[4]), ("AA2", DAYS[4], None), ("BBB", LONG_AGO, DAYS[3])]
    market.lists.index(now, [*changes, ("NEW", DAYS[3], None), *STAYED[2:]])
    market.on(6).add_list("sp500")
    assert market.lake.members("sp500", history=True).equals(history)


@pytest.mark.parametrize(("file", "kept"), [(CONSTITUENTS, -6), (HISTORY, -6), (HISTORY, 43)])
def test_a_file_that_is_cut_short_adds_nothing(market, file, kept):
    market.lists.index(NOW, STAYED)
    market.lists.files[file] = market.lists.files[file][:kept]
    with pytest.raises(MdlakeError, match="cut short"):
        market.on(0).add_list("sp500")
    assert market.lake.instruments().is_empty()
