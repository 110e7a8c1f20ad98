"""Keys, quotas and history limits, as a user of the lake meets them."""

import logging
import time
from datetime import date, timedelta

import pytest

from mdlake.config import ProviderSettings
from mdlake.providers.contract import Cause, ProviderError
from mdlake.providers.registry import provider_class
from tests.fakes.server import Loopback
from tests.fakes.vendor import KEYS
from tests.providers.asking import actions, ask, fetch, flat_bars, page, utc
from tests.providers.vendors.support import BARS, DAYS, FAKES, NOW, spelled
from tests.support import Clock, make_lake, sessions

each_vendor = pytest.mark.parametrize("name", FAKES)
SECRETS = [key for key in KEYS.values() if key]
VARIABLES = {
    "massive": "MASSIVE_API_KEY",
    "eodhd": "EODHD_API_KEY",
    "tiingo": "TIINGO_API_KEY",
    "alpaca": "APCA_API_SECRET_KEY",
}


def lake_of(path, name, server, clock=None):
    settings = f'[routes]\nequity = "{name}"\n[features]\n[scans]\n'
    return make_lake(path, clock or Clock(NOW), settings, **{name: server})


@each_vendor
def test_a_missing_key_says_where_to_get_one_and_sends_nothing(start, name, monkeypatch):
    monkeypatch.delenv(VARIABLES[name])
    server, provider = start(name)
    error = fetch(provider, "AAA", NOW).error
    assert (error.cause, server.requests) == (Cause.REFUSED, [])
    assert VARIABLES[name] in str(error) and "Get a free one at https://" in str(error)


@each_vendor
@pytest.mark.parametrize("key", ["a-wrong-key", "two\nlines", "clé"])
def test_a_wrong_key_names_its_variable_and_not_itself(start, name, key, monkeypatch):
    monkeypatch.setenv(VARIABLES[name], key)
    fetched = fetch(start(name)[1], "AAA", NOW)
    assert (fetched.error.cause, fetched.halted) == (Cause.REFUSED, True)
    assert VARIABLES[name] in str(fetched.error) and key not in str(fetched.error)


def test_massive_takes_the_key_under_its_former_name(start, monkeypatch):
    monkeypatch.setenv("POLYGON_API_KEY", KEYS["MASSIVE_API_KEY"])
    monkeypatch.delenv("MASSIVE_API_KEY")
    server, provider = start("massive")
    server.serve("AAA", BARS)
    assert page(provider, "AAA", NOW).bars.height == 10


@each_vendor
def test_keys_reach_no_log_message_or_file(start, name, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    server, provider = start(name)
    own = [key for key in SECRETS if name in key]
    echo = " ".join(own)
    address = {"Location": f"{server.url}/?api_token={KEYS['EODHD_API_KEY']}"}
    lake = lake_of(tmp_path, name, server)
    lake.add("AAA")
    said = []
    for status, body in [
        (302, ""),
        (200, {"status": echo}),
        (401, echo),
        (400, {"error": echo, "message": echo}),
    ]:
        server.heal()
        server.fail(status, body=body, headers=address)
        said.append(str(fetch(provider, "AAA", NOW).error))
    assert "HTTP 400: '***" in lake.refresh().failures["reason"].item()
    assert "HTTP Request: GET" in caplog.text
    files = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    stored = str(lake.sql("from run_items").rows() + lake.sql("from runs").rows())
    assert not [key for key in own if key in f"{said} {caplog.text} {stored}" or key.encode() in files]


def test_the_host_in_next_url_is_never_called(start):
    server, provider = start("massive")
    paid = actions(*((day, "dividend", 0.1 * at) for at, day in enumerate(DAYS[1:4], 1)))
    server.serve("AAA", BARS, paid)
    with Loopback() as other:
        server.page_rows, server.next_host = 1, other.url
        assert page(provider, "AAA", NOW).actions["date"].to_list() == DAYS[1:4]
    assert other.requests == []


@pytest.mark.parametrize(
    ("name", "calls", "spent", "words", "resumes"),
    [
        ("eodhd", 3, None, "Today's quota of eodhd calls is spent", "2024-03-16 00:00"),
        ("tiingo", 1, None, "This hour's quota of tiingo requests", "2024-03-16 00:30"),
        (
            "tiingo",
            1,
            (429, {"detail": "Error: You have run over your daily request allocation."}),
            "This day's",
            "2024-03-16 04:00",
        ),
    ],
)
def test_a_spent_quota_is_reported_and_the_next_run_goes_on(
    start, tmp_path, name, calls, spent, words, resumes
):
    server, clock, symbols = start(name)[0], Clock(NOW), ["AAA", "BBB", "CCC"]
    server.spent = spent or getattr(server, "spent", None)
    for symbol in symbols:
        server.serve(spelled(name, symbol), BARS)
    lake = lake_of(tmp_path, name, server, clock)
    lake.add(symbols)
    server.quota = 2 * calls
    report = lake.refresh()
    assert (report.exit_code, report.succeeded, report.failures["cause"].to_list()) == (
        3,
        2,
        ["rate limited"],
    )
    assert (
        words in report.failures["reason"][0]
        and f"Run again after {resumes} UTC" in report.failures["reason"][0]
    )

    server.quota, clock.now = calls, NOW + timedelta(hours=5)
    assert lake.refresh().exit_code == 0
    assert lake.sql("select count(*) from bars_1d").item() == 30


def test_tiingos_limit_on_new_symbols_spares_the_others(start):
    server, provider = start("tiingo")
    server.fail(200, body={"detail": "You have run over your 500 symbol look up for this month."})
    fetched = fetch(provider, "AAA", NOW)
    assert "quota of different tiingo symbols is spent" in str(fetched.error) and not fetched.halted


@pytest.mark.parametrize("name", ["massive", "alpaca"])
def test_a_minutes_limit_is_waited_out(start, name):
    server, provider = start(name)
    server.serve("AAA", BARS)
    server.fail(429, 1, body=server.over_quota()[1])
    assert page(provider, "AAA", NOW).bars.height == 10


def test_alpaca_says_when_its_minute_ends(start):
    server, provider = start("alpaca")
    server.fail(429, headers={"X-RateLimit-Reset": int(time.time()) + 40})
    with pytest.raises(ProviderError) as raised:
        provider.fetch(ask(provider, "AAA", NOW))
    assert 1 <= raised.value.retry_after <= 40


@pytest.mark.parametrize(("name", "days"), [("massive", 729), ("eodhd", 364)])
def test_a_plans_history_limit_is_reported_and_can_be_raised(start, name, days):
    dates = sessions(800, date(2021, 1, 11))
    assert dates[-1] == NOW.date()
    limit, since = (NOW - timedelta(days=days)).date(), utc("2021-01-01")

    def since_2021(first_day=date.min, end=None, **settings):
        server, provider = start(name, **settings)
        server.serve(spelled(name, "AAA"), flat_bars(dates, [10.0] * 800))
        server.first_day = first_day
        return fetch(provider, "AAA", NOW, start=since, end=end)

    free = since_2021(limit)
    assert (free.error.cause, free.page.bars["date"].to_list()) == (
        Cause.TOO_OLD,
        [d for d in dates if d > limit],
    )
    assert "history_days" in str(free.error)
    assert since_2021(paid=True).page.bars.height == since_2021(history_days=2_000).page.bars.height == 800
    overstated = since_2021(limit, utc("2021-06-01"), paid=True)
    assert (overstated.error.cause, overstated.halted) == (Cause.TOO_OLD, False)


def test_the_free_plans_rates_are_the_defaults():
    def rate(name, **settings):
        return provider_class(name)(ProviderSettings(**settings)).default_rate * 60

    assert 4.9 < rate("massive") < 5 and 195 < rate("alpaca") < 200
    assert all(rate(name, paid=True) > rate(name) for name in FAKES)
