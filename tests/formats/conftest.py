from datetime import UTC, datetime

import pytest

from mdlake import Lake
from tests.formats.support import read_all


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
    def make(name="lake"):
        lake = Lake.init(tmp_path / name, empty=True, clock=lambda: datetime(2026, 9, 1, tzinfo=UTC))
        (lake.path / "lake.toml").write_text("[features]\n[scans]\n", encoding="utf-8")
        return lake

    return make


@pytest.fixture
def lake(new_lake):
    return new_lake()
