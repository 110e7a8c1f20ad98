from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared_folder(name):
    if not (SHARED / name).is_dir():
        pytest.skip(f"needs the real files in ../shared/{name}")
    return SHARED / name


@pytest.fixture(scope="session")
def data():
    return shared_folder("data")


@pytest.fixture(scope="session")
def wire():
    return shared_folder("wire")
