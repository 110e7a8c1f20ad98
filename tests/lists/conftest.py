from datetime import date

import pytest

from tests.conftest import shared_folder
from tests.fakes.lists import FakeLists
from tests.support import Clock, daily, make_lake, night_of, sessions

DAYS = sessions(90, date(2024, 1, 2))
QUICK = "[refresh]\nfundamentals_days = 0\naudit_days = 0\n[features]\n[scans]\n"


class Market:
    """A lake whose lists and bars come from loopback servers. Days are indices into `DAYS`."""

    def __init__(self, path, lists, yahoo, settings=QUICK):
        self.lists, self.yahoo, self.clock = lists, yahoo, Clock()
        self.lake = make_lake(path, self.clock, settings, yahoo=yahoo, nasdaq=lists, sp500=lists)

    def trades(self, *symbols, first=0, last=89, level=50):
        for symbol in symbols:
            closes = [level + day / 10 for day in range(first, last + 1)]
            self.yahoo.serve(symbol, daily(closes, symbol, DAYS[first]))

    def on(self, day):
        self.clock.now = self.yahoo.now = night_of(DAYS[day])
        self.yahoo.requests.clear()
        return self.lake

    def members(self, universe, day):
        return self.lake.members(universe, DAYS[day])["symbol"].to_list()

    def asked_for(self):
        return {path.rpartition("/")[2] for path, _ in self.yahoo.requests if "/chart/" in path}


@pytest.fixture
def lists():
    with FakeLists() as server:
        yield server


@pytest.fixture
def market(tmp_path, lists, yahoo):
    return Market(tmp_path / "lake", lists, yahoo)


@pytest.fixture(scope="session")
def real_lists():
    return shared_folder("sources") / "lists"
