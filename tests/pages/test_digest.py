"""The digest's figures, and how a refresh writes it and tells `on_finish`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from statistics import mean, median

import polars as pl
import pytest
from pytest import approx

from mdlake import Lake, UsageError
from mdlake.events import Notice
from mdlake.render.digest import message
from tests.cli.terminal import run
from tests.pages.support import DAYS, MARKUP, STOCKS, adjusted, figures_of, history, text_of
from tests.support import Clock, Desk, daily, night_of, sessions

CLOSES = {symbol: adjusted(symbol) for symbol in [*STOCKS, "SPY"]}


def gain(symbol, bars=1, at=-1):
    return CLOSES[symbol][at] / CLOSES[symbol][at - bars] - 1


def rose(at):
    return {symbol for symbol in CLOSES if gain(symbol, at=at) > 0}


@pytest.fixture(scope="module")
def digest(market):
    return market.digest()


def test_a_quote_is_as_traded_and_its_changes_allow_for_splits_and_dividends(digest):
    quote = digest.quotes.row(by_predicate=pl.col("symbol") == "AAA", named=True)
    assert (quote["close"], quote["name"]) == (history("AAA")["close"][-1], MARKUP)
    assert [quote[name] for name in ("change", "week", "month")] == approx(
        [gain("AAA", n) for n in (1, 5, 20)]
    )
    volumes = history("BBB")["volume"].to_list()
    assert digest.quotes.filter(symbol="BBB")["relative_volume"].item() == approx(
        volumes[-1] / mean(volumes[-21:-1])
    )


def test_the_market(digest, market):
    assert digest.benchmarks["symbol", "change"].rows() == [("SPY", approx(gain("SPY")))]
    assert dict(digest.sectors["sector", "week"].rows()) == approx(
        {
            MARKUP: median(gain(each, 5) for each in STOCKS[:5]),
            "Energy": median(gain(each, 5) for each in STOCKS[5:]),
        }
    )
    gainers, losers = (digest.movers.filter(kind=kind)["symbol"].to_list() for kind in ("gainer", "loser"))
    assert gainers == sorted({*STOCKS} & rose(-1), key=gain, reverse=True)
    assert "SPY" in rose(-1)  # but it is a fund
    assert losers == sorted({*STOCKS} - rose(-1), key=gain)
    breadth, shares = (
        market.breadth().tail(digest.breadth.height),
        ["date", "members", "above_50", "above_200"],
    )
    assert digest.breadth[shares].equals(breadth[shares]) and digest.breadth.row(-1) == breadth.row(-1)[:-1]
    assert digest.breadth.height > 55
    assert digest.earnings["symbol"].to_list() == ["CCC", "AAA"]


def test_hits_are_compared_with_the_last_night_and_not_the_last_session(digest):
    now, before = rose(-1), rose(-3)
    assert before != rose(-2)
    marks = {status: set(rows["symbol"]) for (status,), rows in digest.scan_hits["up"].group_by("status")}
    assert marks == {"new": now - before, "still in": now & before, "dropped": before - now}
    assert {scan: set(symbols) for scan, symbols in digest.new.items()} == {"up": now - before}


def test_hits_that_came_and_went_on_a_missed_night_are_listed(digest):
    gone = rose(-2) - rose(-1) - rose(-3)
    assert gone and set(digest.missed["scan", "symbol", "date"].rows()) == {
        ("up", each, DAYS[-2]) for each in gone
    }
    assert f"On missed nights {min(gone)}" in text_of(digest.write_html())
    assert f"In up on missed nights: {min(gone)}" in message(digest)


def test_a_scan_keeps_its_saved_order_and_columns(digest):
    expected = sorted(CLOSES, key=lambda symbol: -gain(symbol, 5))
    hits = digest.scan_hits["ranked"]
    assert hits["symbol"].to_list() == expected
    assert hits["columns"].struct["gain"].to_list() == approx([gain(each, 5) for each in expected])


def test_a_run_of_past_hits_counts_once_with_its_return_since(digest):
    expected = {
        (symbol, DAYS[at]): (-1 - at, approx(gain(symbol, -1 - at)), approx(gain("SPY", -1 - at)))
        for at in range(-10, -1)
        for symbol in rose(at) - (rose(at - 1) if at > -10 else set())
    }
    past = digest.past_hits.filter(scan="up")
    found = past["symbol", "date", "sessions", "return", "benchmark"].rows()
    assert {row[:2]: row[2:] for row in found} == expected
    before_split = digest.past_hits.filter(scan="ranked", symbol="AAA")["close", "last", "return"].rows()
    assert before_split == [
        (approx(history("AAA")["close"][-10]), history("AAA")["close"][-1], approx(gain("AAA", 9)))
    ]
    assert digest.past_summary.filter(scan="up")["hits", "mean"].row(0) == (
        len(expected),
        approx(mean(each[1].expected for each in expected.values())),
    )


def test_a_reworded_scan_has_no_past_and_is_marked_by_its_new_wording(own_market):
    own_market.save_scan("up", "returns(1) <= 0", replace=True)
    digest = own_market.digest()
    assert "up" not in digest.past_hits["scan"]
    assert set(digest.new["up"]) == rose(-3) - rose(-1)


def test_a_watched_stock_that_is_behind_is_shown_with_its_own_day(own_market):
    own_market.ingest(daily([50, 55], "OLD", DAYS[-6]))
    own_market.add_members("watchlist", ["OLD", "BARE"])
    digest = own_market.digest()
    assert digest.watchlist["symbol", "date"].rows() == [("AAA", DAYS[-1]), ("BARE", None), ("OLD", DAYS[-5])]
    assert "OLD" not in digest.movers["symbol"] and "OLD" not in digest.quotes["symbol"]
    text = text_of(digest.write_html())
    assert f"OLD ★ as of {DAYS[-5]} 55.00 +10.00%" in text and "BARE ★ no quote" in text


def test_a_hit_that_lacks_its_bar_is_not_taken_for_one_that_failed_the_scan(own_market):
    day = sessions(len(DAYS) + 1)[-1]
    later = Lake(own_market.path, clock=Clock(night_of(day)))
    later.ingest(pl.concat(history(each).tail(1).with_columns(date=day) for each in STOCKS if each != "CCC"))
    assert "Dropped CCC no bar" in text_of(later.digest().write_html())


def test_the_command_writes_the_page_of_an_empty_lake_too(lake):
    ended = run("--lake", lake.path, "digest")
    assert ended.stdout.startswith("NO DATA") and "NO DATA" in text_of(lake.path / "reports/latest.html")


# It records the summary, and what the page held when it was called.
HOOK = (
    "import json, sys; told = json.load(sys.stdin); "
    "told['page'] = told['digest'] and open(told['digest'], encoding='utf-8').read(); "
    "json.dump(told, open(sys.argv[1], 'w'))"
)


@pytest.fixture
def hooked(tmp_path, yahoo):
    command = json.dumps([sys.executable, "-S", "-c", HOOK, str(tmp_path / "told.json")])
    desk = Desk(tmp_path / "lake", yahoo, f'on_finish = {command}\n[scans]\nup = "returns(1) > 0"\n')
    desk.serve(daily([10, 9, 9.5, 9.8], "AAA"))
    desk.serve(daily([10, 10.5, 10.2, 10.1], "BBB"))
    desk.told = lambda: json.loads((tmp_path / "told.json").read_text())
    return desk


def test_a_refresh_writes_the_page_before_it_calls_on_finish(hooked):
    report, told = hooked.refresh(sessions(3)[-1]), hooked.told()
    page = hooked.lake.path / "reports" / "latest.html"
    assert report.digest == told["digest"] == str(page)
    assert (told["verdict"], told["new"]) == ("trusted", {"up": ["AAA"]})
    assert told["text"].endswith("2024-03-06\nNew in up: AAA")
    assert told["page"] == page.read_text(encoding="utf-8")
    assert "Wednesday 6 March 2024" in text_of(page) and "Dropped BBB" in text_of(page)
    assert [each["close"] for each in figures_of(page)] == [[10, 9, 9.5]]
    # The refresh takes its hits from those that it has just stored, and a later call finds them again.
    assert hooked.lake.digest().write_html().read_text(encoding="utf-8") == told["page"]


@pytest.mark.skipif(os.name == "nt", reason="the example is for Linux")
def test_the_manuals_notification(hooked, tmp_path):
    guide = (Path(__file__).parents[2] / "docs/automation.md").read_text(encoding="utf-8")
    [script] = re.findall(r"```python\n(import json\n.*?)```", guide, re.DOTALL)
    (tmp_path / "Dropbox").mkdir()
    (tmp_path / "notify-send").write_text('#!/bin/sh\necho "$2"')
    (tmp_path / "notify-send").chmod(0o755)
    hooked.refresh(sessions(3)[-1])
    places = dict.fromkeys(["HOME", "PATH"], str(tmp_path))
    shown = subprocess.check_output(
        [sys.executable, "-c", script], input=json.dumps(hooked.told()), text=True, env=places
    )
    assert "New in up: AAA" in shown and "AAA" in text_of(tmp_path / "Dropbox/digest.html")


def test_a_page_that_cannot_be_written_costs_no_bars(hooked):
    (hooked.lake.path / "reports").write_text("in the way")
    with hooked.lake.events.subscribed(Notice, (notices := []).append):
        report = hooked.refresh(sessions(3)[-1])
    assert (report.exit_code, report.inserted, report.digest) == (0, 6, None)
    assert ["The digest was not written" in each.message for each in notices] == [True]
    assert (hooked.told()["digest"], hooked.told()["new"]) == (None, {"up": ["AAA"]})


def test_a_night_that_went_wrong_replaces_the_trusted_page(hooked):
    hooked.refresh(sessions(3)[-1])
    hooked.yahoo.fail(404)
    hooked.refresh(sessions(4)[-1])
    assert hooked.told()["verdict"] == "not trusted"
    assert "NOT TRUSTED" in text_of(hooked.lake.path / "reports/latest.html")


def test_scan_lists_only_new_hits_if_asked(market):
    new = sorted(rose(-1) - rose(-2))
    assert market.scan("up", new=True, offset=1)["symbol"].to_list() == new[1:]
    in_range = market.scan("up", new=True, start=DAYS[-2])["date", "symbol"].rows()
    assert in_range == [(DAYS[at], each) for at in (-2, -1) for each in sorted(rose(at) - rose(at - 1))]

    def listed(*words):
        return json.loads(run("--lake", market.path, "scan", "--new", "--format", "json", *words).stdout)

    assert [each["symbol"] for each in listed("up")] == new
    assert [(each["scan"], each["symbol"]) for each in listed()] == [("up", symbol) for symbol in new]
    assert {each["symbol"] for each in listed("--since", "refresh")} == rose(-1) - rose(-3)
    assert "Name a scan" in run("--lake", market.path, "scan", "--new", "--limit", "3").stderr


def test_without_a_browser_the_error_names_the_page(digest, monkeypatch):
    import webbrowser

    monkeypatch.setattr(webbrowser, "get", lambda: webbrowser.GenericBrowser("lynx"))
    with pytest.raises(UsageError, match=r"No browser.*latest\.html"):
        digest.write_html(open=True)
