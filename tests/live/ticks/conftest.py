import pytest

from tests.live.ticks.support import Tape


@pytest.fixture
def tape(tmp_path):
    return Tape(tmp_path / "lake")
