from datetime import UTC, datetime

import pytest

from tests.formats.support import read_all
from tests.support import Clock, make_lake


@pytest.fixture
def save(tmp_path):
    def write(content, name="ACME.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read_text(save):
    return lambda content, name="ACME.csv", **options: read_all(save(content, name), **options)


@pytest.fixture
def new_lake(tmp_path):
    clock = Clock(datetime(2026, 9, 1, tzinfo=UTC))
    return lambda name="lake": make_lake(tmp_path / name, clock, "[features]\n[scans]\n")


@pytest.fixture
def lake(new_lake):
    return new_lake()
