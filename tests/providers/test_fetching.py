import threading
import time
from collections import Counter
from datetime import date, timedelta
from itertools import pairwise
from types import MappingProxyType

import pytest

from mdlake.config import ProviderSettings
from mdlake.model.enums import AssetClass
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import Cause, Page, Provider, ProviderError
from mdlake.providers.tasks import fetch_all
from tests.providers.asking import actions, ask, fetch, flat_bars, utc

NOW = utc("2024-03-04 12:00")
HOUR = timedelta(hours=1)
START = NOW - 3 * HOUR
ONE_BAR = Page(flat_bars([date(2024, 3, 1)], [1]))


class Scripted(Provider):
    name = "scripted"
    asset_classes = frozenset(AssetClass)
    depth = MappingProxyType({Timeframe.D1: None, Timeframe.H1: 24 * HOUR})
    requests_per_second = 1e6
    concurrency = 4

    def __init__(self, script=lambda request: ONE_BAR, **settings):
        super().__init__(ProviderSettings(**{"backoff_seconds": 0.001} | settings))
        self.script, self.calls = script, []

    @classmethod
    def spell(cls, listing):
        return listing.symbol

    def fetch(self, request):
        self.calls.append(request)
        answer = self.script(request)
        if isinstance(answer, BaseException):
            raise answer
        return answer


def error(cause, retry_after=None):
    return ProviderError(cause, "It failed.", retry_after)


def jobs(provider, count):
    return [(provider, ask(provider, f"S{number}", NOW)) for number in range(count)]


def hourly(request):
    """Pages of an hour, each repeating the bar before it."""
    return Page(flat_bars([request.start - HOUR, request.start], [1, 1]), next_start=request.start + HOUR)


@pytest.mark.parametrize("cause", [cause for cause in Cause if cause is not Cause.REFUSED])
def test_only_transient_failures_are_retried(cause):
    provider = Scripted(lambda request: error(cause), attempts=3)
    fetched = fetch(provider, "A", NOW, start=START)
    assert len(provider.calls) == (3 if cause in ("timeout", "rate limited", "unavailable") else 1)
    assert (fetched.error.cause, fetched.page, fetched.halted) == (cause, None, False)
    assert fetched.missing == (START, NOW)


def test_a_retry_gets_past_an_outage():
    answers = iter([error(Cause.TIMEOUT), error(Cause.UNAVAILABLE), ONE_BAR])
    fetched = fetch(Scripted(lambda request: next(answers)), "A", NOW)
    assert (fetched.error, fetched.missing, fetched.page.bars.height) == (None, None, 1)


def test_pages_are_joined_without_repeats():
    day = NOW.date()

    def script(request):
        page = hourly(request)
        span = (request.actions_from or day, day)
        return Page(page.bars, actions((day, "split", 2.0)), span, page.next_start, "USD")

    page = fetch(Scripted(script), "A", NOW, "1h", START, actions_from=date(2024, 1, 1)).page
    assert page.bars["ts"].to_list() == [START + hours * HOUR for hours in (-1, 0, 1, 2)]
    assert (page.actions.height, page.action_dates) == (1, (date(2024, 1, 1), day))
    assert (page.next_start, page.currency) == (None, "USD")


def test_an_empty_page_is_not_the_end():
    def script(request):
        page = hourly(request)
        return Page(page.bars.tail(0 if request.start == START + HOUR else 1), next_start=page.next_start)

    assert fetch(Scripted(script), "A", NOW, "1h", START).page.bars["ts"].to_list() == [START, NOW - HOUR]


def test_paging_stops_at_a_hole_and_names_it():
    provider = Scripted(
        lambda request: error(Cause.RATE_LIMITED) if request.start > START else hourly(request)
    )
    fetched = fetch(provider, "A", NOW, "1h", START)
    assert fetched.page.bars["ts"].max() == START
    assert (fetched.error.cause, fetched.missing) == (Cause.RATE_LIMITED, (START + HOUR, NOW))
    assert max(call.start for call in provider.calls) == START + HOUR


def test_a_page_that_does_not_advance_is_an_error():
    provider = Scripted(lambda request: Page(hourly(request).bars, next_start=START))
    fetched = fetch(provider, "A", NOW, "1h", START)
    assert (fetched.error.cause, len(provider.calls)) == (Cause.BAD_REPLY, 1)


def test_a_request_is_clamped_to_the_depth():
    oldest, provider = NOW - 24 * HOUR, Scripted(hourly)
    fetched = fetch(provider, "A", NOW, "1h", NOW - 99 * HOUR)
    assert (fetched.error.cause, fetched.missing) == (Cause.TOO_OLD, (NOW - 99 * HOUR, oldest))
    assert (provider.calls[0].start, fetched.page.bars.height) == (oldest, 25)
    everything = fetch(provider, "A", NOW, "1h")
    assert (everything.error, everything.page.bars.height) == (None, 25)


def test_what_cannot_be_served_costs_no_call():
    provider = Scripted()
    assert fetch(provider, "A", NOW, "5m").error.cause is Cause.UNSUPPORTED
    assert fetch(provider, "A", NOW, "1h", NOW - 99 * HOUR, NOW - 50 * HOUR).error.cause is Cause.TOO_OLD
    assert provider.calls == []
    assert list(fetch_all([])) == []


@pytest.mark.parametrize("fault", [KeyError("close"), SystemExit(), None, Page(ONE_BAR.bars.drop("low"))])
def test_a_fault_in_an_adapter_fails_one_request(fault):
    provider = Scripted(lambda request: fault if request.provider_symbol == "S3" else ONE_BAR)
    causes = Counter(result.error and result.error.cause for result in fetch_all(jobs(provider, 9)))
    assert causes == {None: 8, Cause.BAD_REPLY: 1}


@pytest.mark.parametrize(
    ("failure", "most_calls", "says"),
    [
        (error(Cause.REFUSED), 4, "It failed. The remaining requests"),
        (error(Cause.RATE_LIMITED, 3600), 4, "pause of 3600 s.*max_wait_seconds"),
        (error(Cause.RATE_LIMITED, 0.001), 64, "in a row"),
        (error(Cause.UNAVAILABLE), 64, "in a row.*It failed"),
    ],
)
def test_a_provider_that_refuses_everything_is_halted_alone(failure, most_calls, says):
    down, up = Scripted(lambda request: failure), Scripted()
    results = list(fetch_all(jobs(down, 500) + jobs(up, 50)))
    halted = [result for result in results if result.halted]
    assert (len(results), sum(result.error is None for result in results)) == (550, 50)
    assert len(halted) >= 496
    assert len(down.calls) <= most_calls
    (shared,) = {result.error for result in halted}
    with pytest.raises(ProviderError, match=says):
        raise shared


def test_pauses_that_do_not_help_halt_early():
    provider = Scripted(lambda request: error(Cause.RATE_LIMITED, 0.01), concurrency=1)
    assert all(result.halted for result in fetch_all(jobs(provider, 500)))
    assert len(provider.calls) == 6


def test_one_burst_of_rate_limits_halts_nothing():
    burst = threading.Barrier(16, timeout=10)

    def script(request):
        if len(provider.calls) > 16:
            return ONE_BAR
        burst.wait()
        return error(Cause.RATE_LIMITED, 0.05)

    provider = Scripted(script, concurrency=16)
    assert [result.error for result in fetch_all(jobs(provider, 50))] == [None] * 50


def test_a_short_outage_of_everything_halts_nothing():
    provider = Scripted(
        lambda request: error(Cause.UNAVAILABLE) if len(provider.calls) <= 14 else ONE_BAR,
        backoff_seconds=0.05,
    )
    assert [result.error for result in fetch_all(jobs(provider, 100))] == [None] * 100


@pytest.mark.parametrize("cause", [Cause.UNAVAILABLE, Cause.RATE_LIMITED, Cause.UNKNOWN_SYMBOL])
@pytest.mark.parametrize(
    "bad", [range(1), range(30), range(40, 70), range(70, 100), range(0, 100, 2)], ids=str
)
@pytest.mark.parametrize("concurrency", [1, 8])
def test_bad_symbols_cost_the_healthy_nothing(cause, bad, concurrency):
    broken = {f"S{number}" for number in bad}
    provider = Scripted(
        lambda request: error(cause) if request.provider_symbol in broken else ONE_BAR,
        concurrency=concurrency,
    )
    assert {
        result.request.provider_symbol for result in fetch_all(jobs(provider, 100)) if result.error
    } == broken


def test_unknown_symbols_never_halt():
    provider = Scripted(lambda request: error(Cause.UNKNOWN_SYMBOL))
    assert [result.halted for result in fetch_all(jobs(provider, 100))] == [False] * 100


def test_calls_keep_to_the_rate_and_to_a_pause():
    times = [time.monotonic()]

    def script(request):
        times.append(time.monotonic())
        return error(Cause.RATE_LIMITED, 0.2) if len(times) == 7 else ONE_BAR

    list(fetch_all(jobs(Scripted(script, requests_per_second=50, concurrency=1), 9)))
    assert times[6] - times[0] >= 5 / 50
    assert [later - earlier for earlier, later in pairwise(times)][6] >= 0.2


def test_a_long_pause_outlasts_the_batch():
    provider = Scripted(lambda request: error(Cause.RATE_LIMITED, 3600))
    assert [fetch(provider, symbol, NOW).halted for symbol in "AB"] == [True, True]
    assert len(provider.calls) == 1


def test_providers_run_side_by_side_each_at_its_concurrency():
    together, threads = threading.Barrier(5, timeout=10), set()

    def script(request):
        threads.add(threading.current_thread())
        together.wait()
        return ONE_BAR

    results = list(
        fetch_all(jobs(Scripted(script, concurrency=2), 8) + jobs(Scripted(script, concurrency=3), 12))
    )
    assert ([result.error for result in results], len(threads)) == ([None] * 20, 5)


def test_workers_wait_for_a_slow_consumer_and_stop_with_it():
    provider, before = Scripted(), set(threading.enumerate())
    results = fetch_all(jobs(provider, 1000))
    next(results)
    time.sleep(0.2)
    results.close()
    for worker in set(threading.enumerate()) - before:
        worker.join()
    assert len(provider.calls) < 50


def test_closing_waits_for_no_hung_call_and_no_backoff():
    release, returned = threading.Event(), []

    def script(request):
        if request.provider_symbol == "S0":
            returned.append(release.wait(30))
        return error(Cause.TIMEOUT) if request.provider_symbol == "S1" else ONE_BAR

    provider = Scripted(script, backoff_seconds=60)
    results = fetch_all(jobs(provider, 3))
    assert next(results).request.provider_symbol == "S2"
    results.close()
    assert (returned, len(provider.calls) <= 3) == ([], True)
    release.set()
