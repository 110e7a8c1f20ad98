import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.fakes.vendor import KEYS
from tests.fakes.yahoo import FakeYahoo
from tests.servers import PASSWORD, RedisServer, unavailable
from tests.support import Desk, make_lake

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")

# Without stored bytecode, each of the many commands that tests start would compile mdlake again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# The workers already fill the cores. Two threads in each are enough to show a dependence on their order.
os.environ.setdefault("POLARS_MAX_THREADS", "2")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# This also keeps a developer's own keys out of the tests.
os.environ.update(KEYS)

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Start one more worker than there are cores, since many tests wait for a server, a screen or a disk."""
    return min((os.cpu_count() or 1) + 1, 8)


def pytest_collection_finish():
    """Spare the garbage collector its frequent searches through the loaded libraries."""
    gc.freeze()
    gc.set_threshold(20_000)


def shared_folder(name):
    if not (SHARED / name).is_dir():
        unavailable(f"needs the real files in ../shared/{name}")
    return SHARED / name


@pytest.fixture(scope="session")
def data():
    return shared_folder("data")


@pytest.fixture(scope="session")
def exports():
    return shared_folder("exports")


@pytest.fixture(scope="session")
def wire():
    return shared_folder("wire")


@pytest.fixture(scope="session")
def sources():
    return shared_folder("sources")


@pytest.fixture
def lake(tmp_path):
    return make_lake(tmp_path / "lake")


@pytest.fixture
def yahoo():
    with FakeYahoo() as server:
        yield server


@pytest.fixture
def desk(tmp_path, yahoo):
    return Desk(tmp_path / "desk", yahoo)


@pytest.fixture
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), PASSWORD) as server:
        server.settings = f'[redis]\nurl = "{server.url}"\n'
        yield server
