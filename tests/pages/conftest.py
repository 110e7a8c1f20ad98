import shutil
from datetime import timedelta

import polars as pl
import pytest

from mdlake import Lake
from tests.pages.support import DAYS, MARKUP, STOCKS, history
from tests.support import Clock, make_lake, night_of

SCANS = """[scans]
up = "returns(1) > 0"
ranked = { when = "close > 0", columns = ["gain=returns(5)"], sort = "gain", descending = true }
never = "close < 0"
"""


@pytest.fixture(scope="package")
def market(tmp_path_factory):
    """Twelve stocks and SPY. The scans have run on the last ten days, and the last two came in one night."""
    folder, clock = tmp_path_factory.mktemp("pages"), Clock(night_of(DAYS[-1]))
    lake = make_lake(folder / "lake", clock, SCANS)
    bars = pl.concat(map(history, [*STOCKS, "SPY"]))
    for first, last in ((0, -10), (-9, -3), (-2, -1)):
        lake.ingest(bars.filter(pl.col("date").is_between(DAYS[first], DAYS[last])))
    pl.DataFrame(
        {
            "symbol": STOCKS,
            "known": DAYS[-20],
            "name": [MARKUP, *STOCKS[1:]],
            "sector": [MARKUP] * 5 + ["Energy"] * 7,
            "next_earnings": [DAYS[-1] + timedelta(days) for days in (7, 8, 1, -1, *[40] * 8)],
        }
    ).write_csv(folder / "companies.csv")
    lake.import_fundamentals(folder / "companies.csv")
    lake.note("AAA", MARKUP)
    return lake


@pytest.fixture
def own_market(market, tmp_path):
    """A copy to change."""
    return Lake(shutil.copytree(market.path, tmp_path / "copy"), clock=Clock(night_of(DAYS[-1])))
