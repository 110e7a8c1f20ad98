import polars as pl
import psycopg
import pytest
from polars.testing import assert_frame_equal

from tests.support import make_lake
from tests.sync.relay import Relay
from tests.sync.server import TimescaleServer, query


class Copy:
    """A database, and a relay through which lakes reach it."""

    def __init__(self, server, relay):
        self.url, self.relay = server.new_database(), relay
        self.relayed = self.url.replace(f":{server.port}/", f":{relay.port}/")
        self.settings = f'[timescale]\nurl = "{self.relayed}"\n'

    def query(self, statement):
        return query(self.url, statement)

    def view(self, name, schema=None):
        with psycopg.connect(self.url, options="-c timezone=UTC") as connection:
            cursor = connection.execute(f"select * from mdlake.{name}", binary=True)
            names = [column.name for column in cursor.description]
            return pl.DataFrame(cursor.fetchall(), names, schema_overrides=schema, orient="row")

    def assert_equals(self, lake, *views):
        """To the last bit, and by a route that shares no code with the sync."""
        for name in views or ["adjusted_1d", "bars_1d", "actions", "instruments", "latest_1d", "scan_hits"]:
            expected = lake.sql(f"from {name}")
            found = self.view(name, expected.schema)
            assert_frame_equal(found, expected, check_row_order=False, check_exact=True)


@pytest.fixture(scope="session")
def timescale():
    with TimescaleServer() as server:
        yield server


@pytest.fixture
def copy(timescale):
    with Relay(timescale.port) as relay:
        yield Copy(timescale, relay)


@pytest.fixture
def shared(tmp_path, copy):
    """An empty lake that syncs to `copy`."""
    return make_lake(tmp_path / "shared", settings=copy.settings)
