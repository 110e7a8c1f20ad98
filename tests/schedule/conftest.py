from datetime import UTC, datetime

import pytest

from tests.support import Clock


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
