"""The fake's quirks, as a client sees them."""

from datetime import timedelta

import httpx

from tests.fakes.yahoo import CHART
from tests.providers.asking import actions, flat_bars, page, utc
from tests.providers.yahoo.conftest import FRI, NOW, THU, WED, WEEK


def chart(fake):
    query = {"period1": 0, "period2": int(NOW.timestamp()), "interval": "1d"}
    return httpx.get(fake.url + CHART + "A", params=query, trust_env=False)


def test_the_quota_follows_the_fakes_clock(fake):
    fake.quota = 2
    replies = [chart(fake) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert "Retry-After" not in replies[-1].headers
    fake.now += timedelta(hours=1)
    assert chart(fake).status_code == 200


def test_old_opens_are_zero_and_scaled_prices_are_rounded(fake):
    fake.serve("A", flat_bars(WEEK, [1, 1, 1, 1, 1]), actions((FRI, "split", 3000.0)))
    fake.zero_opens_before, fake.six_decimals = WED, True
    (quote,) = chart(fake).json()["chart"]["result"][0]["indicators"]["quote"]
    assert [round(price, 9) for price in quote["open"]] == [0, 0, 0.000333, 0.000333, 1]


def test_the_live_row_keeps_its_day(fake, yahoo):
    fake.live_row = True
    assert chart(fake).json()["chart"]["result"][0]["timestamp"][-1] == utc("2024-03-08 21:00:01").timestamp()
    assert page(yahoo, "A", NOW).bars.select("date", "close").rows()[-2:] == [(THU, 103), (FRI, 104)]
