import pytest

from tests.support import make_lake


@pytest.fixture(scope="session")
def sp500(data, tmp_path_factory):
    """The real 505 stocks. Only read it."""
    lake = make_lake(tmp_path_factory.mktemp("sp500") / "lake")
    lake.import_files(data / "universe" / "sp500_2013_2018")
    return lake
