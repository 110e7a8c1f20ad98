from datetime import UTC, datetime

import pytest

from tests.servers import RedisServer
from tests.support import Clock

PASSWORD = "hunter2secret"


@pytest.fixture
def clock(monkeypatch):
    """A clock that APScheduler reads too."""
    clock = Clock(datetime(2024, 3, 27, 12, tzinfo=UTC))

    class Faked(datetime):
        @classmethod
        def now(cls, zone=None):
            return clock.now.astimezone(zone)

    monkeypatch.setattr("apscheduler.schedulers.base.datetime", Faked)
    return clock


@pytest.fixture
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), PASSWORD) as server:
        server.settings = f'[redis]\nurl = "{server.url}"\n'
        yield server
