import json
from contextlib import closing
from datetime import date, timedelta

import pytest

from tests.fakes.yahoo import FakeYahoo
from tests.providers.asking import connect, flat_bars, utc

NOW = utc("2024-03-08 23:00")
MON, TUE, WED, THU, FRI = WEEK = [date(2024, 3, day) for day in range(4, 9)]
BARS = flat_bars(WEEK, [100, 101, 102, 103, 104])
DAY = timedelta(days=1)


@pytest.fixture
def fake():
    with FakeYahoo(NOW) as server:
        server.serve("A", BARS)
        yield server


@pytest.fixture
def yahoo(fake):
    with closing(connect("yahoo", fake)) as provider:
        yield provider


@pytest.fixture
def recording(wire):
    return lambda name: json.loads((wire / "yahoo" / f"chart_{name}.json").read_bytes())
