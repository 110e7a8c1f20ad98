import os
import subprocess
import sys
import time
from contextlib import closing

import pytest

from mdlake.providers.contract import Cause, ProviderError
from mdlake.providers.tasks import fetch_all
from tests.fakes.yahoo import CHART, SUMMARY, FakeYahoo, refusal
from tests.providers.asking import ask, connect, fetch, page
from tests.providers.yahoo.conftest import BARS, NOW
from tests.support import Clock, make_lake


def is_chart(path, query):
    return path.startswith(CHART)


def test_five_outcomes_are_distinct_and_two_are_retried(fake):
    fake.hang(when=lambda path, query: path.endswith("SLOW"))
    fake.fail(429, when=lambda path, query: path.endswith("BUSY"))
    status, too_old, _ = refusal(422, "Unprocessable Entity", "The range must be within the last 60 days.")
    fake.replay("OLD", too_old, status=status)
    fake.serve("SHUT", BARS.clear())
    with closing(connect("yahoo", fake, attempts=2, timeout_seconds=0.5)) as yahoo:
        results = {name: fetch(yahoo, name, NOW) for name in ("SLOW", "BUSY", "NONE", "OLD", "SHUT")}
    causes = [result.error and result.error.cause for result in results.values()]
    assert causes == [Cause.TIMEOUT, Cause.RATE_LIMITED, Cause.UNKNOWN_SYMBOL, Cause.TOO_OLD, None]
    assert results["SHUT"].page.bars.is_empty()
    assert [symbol for symbol, _ in fake.charts] == ["SLOW", "SLOW", "BUSY", "BUSY", "NONE", "OLD", "SHUT"]


def test_the_recorded_refusal_and_empty_chart(fake, yahoo, recording):
    fake.replay("OLD", recording("error_422"), status=422)
    fake.replay("SHUT", recording("AAPL_1m_empty"))
    assert fetch(yahoo, "OLD", NOW).error.cause is Cause.TOO_OLD
    shut = fetch(yahoo, "SHUT", NOW)
    assert (shut.error, shut.page.bars.height) == (None, 0)
    assert [symbol for symbol, _ in fake.charts] == ["OLD", "SHUT"]


def test_nothing_is_sent_before_retry_after_has_passed(fake, yahoo):
    times = []
    fake.fail(429, 1, headers={"Retry-After": 1}, when=is_chart)
    fake.fail(500, when=lambda path, query: times.append(time.monotonic()))
    began = time.monotonic()
    with pytest.raises(ProviderError):
        yahoo.fetch(ask(yahoo, "A", NOW))
    sent = len(times)
    assert yahoo.fetch(ask(yahoo, "A", NOW)).bars.height == 5
    assert (len(fake.charts), times[sent] - began >= 1) == (2, True)


def test_an_error_is_not_cached(fake, yahoo):
    fake.fail(500, 1, when=is_chart)
    assert page(yahoo, "A", NOW).bars.height == 5


def test_a_stale_crumb_is_replaced(fake, yahoo):
    fake.fail(401, 1, when=is_chart)
    assert page(yahoo, "A", NOW).bars.height == 5
    assert [path for path, _ in fake.requests].count("/v1/test/getcrumb") == 2


@pytest.mark.parametrize("status", [404, 429, 500])
def test_charts_need_no_crumb(fake, yahoo, status):
    fake.fail(status, when=lambda path, query: not is_chart(path, query))
    assert [page(yahoo, "A", NOW).bars.height for _ in range(3)] == [5, 5, 5]
    assert len(fake.requests) <= 5


def test_mirrors_get_every_request_and_do_not_cross(fake, yahoo, monkeypatch):
    from yfinance import cache

    monkeypatch.setattr(cache, "get_cookie_cache", lambda: pytest.fail("the user's cache was opened"))
    with FakeYahoo(NOW) as other, closing(connect("yahoo", other)) as second:
        other.serve("A", BARS.head(2))
        other.fail(404, headers={"Set-Cookie": "A3=x"}, when=lambda path, query: path == "/")
        results = fetch_all([(provider, ask(provider, "A", NOW)) for provider in (yahoo, second) * 2])
        assert sorted(result.page.bars.height for result in results) == [2, 2, 5, 5]
    for server in (fake, other):
        assert [path for path, _ in server.requests] == ["/", "/v1/test/getcrumb", CHART + "A", CHART + "A"]


def test_a_redirect_off_the_mirror_is_not_followed(fake, yahoo):
    with FakeYahoo() as elsewhere:
        fake.fail(302, headers={"Location": elsewhere.url})
        assert fetch(yahoo, "A", NOW).error.cause is Cause.BAD_REPLY
    assert elsewhere.requests == []


def test_yfinances_choice_of_http_library_does_not_matter(fake):
    script = (
        "import sys; from mdlake.config import ProviderSettings as S;"
        "from mdlake.providers.yahoo.client import Client;"
        "print(Client(S(url=sys.argv[1])).summary('A', 'quoteType')[0])"
    )
    environment = os.environ | {"YF_DISABLE_CURL_CFFI": "1"}
    assert subprocess.check_output([sys.executable, "-c", script, fake.url], env=environment).split() == [
        b"404"
    ]


def test_an_invalid_crumb_is_a_passing_fault(fake, yahoo):
    symbols = [f"S{number}" for number in range(40)]
    for symbol in symbols:
        fake.serve(symbol, BARS)
    fake.invalid_crumbs = (2, 5)
    results = fetch_all([(yahoo, ask(yahoo, symbol, NOW)) for symbol in symbols])
    assert [result.error for result in results] == [None] * 40


@pytest.mark.parametrize("status", [401, 403, 429])
def test_a_lasting_refusal_suggests_the_upgrade(fake, yahoo, status):
    fake.fail(status)
    assert "pip install --upgrade yfinance" in str(fetch(yahoo, "A", NOW).error)


def test_a_refresh_asks_for_one_cookie_and_one_crumb(tmp_path, fake):
    lake = make_lake(tmp_path, Clock(NOW), yahoo=fake)
    lake.add("A")
    lake.refresh()
    assert [path for path, _ in fake.requests] == ["/", "/v1/test/getcrumb", CHART + "A", SUMMARY + "A"]


def test_a_cookie_page_that_cannot_be_reached_is_tried_once_and_quietly(fake, yahoo, caplog):
    fake.drop(when=lambda path, query: not is_chart(path, query))
    assert page(yahoo, "A", NOW).bars.height == 5
    fake.requests.clear()
    assert page(yahoo, "A", NOW).bars.height == 5
    assert (len(fake.requests), caplog.records) == (1, [])


def test_yfinances_own_session_is_used(fake, yahoo, monkeypatch):
    from yfinance import data

    def upgraded(usual=data.new_session):
        session = usual()
        session.headers["Authorization"] = "what Yahoo now expects"
        return session

    monkeypatch.setattr(data, "new_session", upgraded)
    page(yahoo, "A", NOW)
    assert fake.charts[0][1]["authorization"] == "what Yahoo now expects"


@pytest.mark.parametrize("missing", ["new_session", "YfData", "YfData.get"])
def test_a_missing_part_of_yfinance_is_named(fake, yahoo, monkeypatch, missing):
    monkeypatch.delattr(f"yfinance.data.{missing}")
    error = fetch(yahoo, "A", NOW).error
    assert (error.cause, fake.requests) == (Cause.REFUSED, [])
    assert missing.rpartition(".")[2] in str(error) and 'pip install "yfinance==' in str(error)


def test_a_yfinance_that_would_bypass_the_mirror_is_refused(fake, yahoo, monkeypatch):
    monkeypatch.setattr("yfinance.data.YfData.__init__", lambda self, session: None)
    monkeypatch.setattr("yfinance.data.YfData.get", lambda *_, **__: pytest.fail("it was called"))
    assert "does not use the session" in str(fetch(yahoo, "A", NOW).error)
