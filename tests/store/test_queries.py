"""Every worked query runs in the stock shell and gives what its comment says."""

import io
import subprocess
import sysconfig
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from pytest import approx

from tests.support import daily, make_lake

QUERIES = Path(__file__).parents[2] / "queries"
DAYS = 260
EXPECTED = {
    "one_year_returns": lambda rows: rows["total_return"].to_list() == approx([60 / (50 * 0.98) - 1, -0.5]),
    "around_splits": lambda rows: rows.row(0)[2:] == approx((2, 100, 50, 50, 50)) and rows.height == 1,
    "dividend_yield": lambda rows: rows.rows() == [("UP", approx(1 / 60))],
    "monthly_bars": lambda rows: (
        rows.filter(symbol="DOWN").row(0)[1:] == (date(2023, 1, 31), 10, 10, 10, 10, 20_000)
    ),
    "breadth": lambda rows: rows.row(-1)[2:] == (2, 0.5) and rows.height == DAYS - 199,
    "last_run": lambda rows: rows.select("symbol", "outcome", "rows").rows() == [("DOWN", "flagged", 1)],
}


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    lake, start = make_lake(tmp_path_factory.mktemp("lake")), date(2023, 1, 3)
    events = {
        "dividend": [2.0 * (day == 50) for day in range(DAYS)],
        "split": [2.0 * (day == 100) for day in range(DAYS)],
    }
    lake.ingest(daily([100] * 100 + [50] * (DAYS - 101) + [60], "UP", start, **events))
    lake.ingest(daily([10] * (DAYS - 1) + [5], "DOWN", start))
    return lake.path / "views.sql"


@pytest.mark.parametrize("query", sorted(QUERIES.glob("*.sql")), ids=lambda path: path.stem)
def test_query(views, query):
    shell = Path(sysconfig.get_path("scripts")) / "duckdb"
    printed = subprocess.check_output([shell, "-init", views, "-csv"], input=query.read_bytes())
    assert EXPECTED[query.stem](pl.read_csv(io.BytesIO(printed), try_parse_dates=True))
