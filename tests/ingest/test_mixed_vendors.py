"""Several vendors' AAPL files in one instrument, in any order. MDLAKE_TEST_ORDERS sets how many are drawn."""

import os
import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support import make_lake

FILES = {
    "classic": "yahoo/classic/yahoofinance-AAPL-20040819-20180120.csv",
    "recent": "yahoo/multi_header/AAPL.csv",
    "stooq": "exports/stooq/aapl_us_d.csv",
    "wiki": "as_traded/quandl_wiki/WIKI-AAPL.csv",
    "tiingo": "as_traded/tiingo/AAPL_2017_2022.csv",
    "nasdaq": "exports/nasdaq_com/AAPL_HistoricalQuotes.csv",
    "factors": "as_traded/lean/factor_files/aapl.csv",
}
ORDERS = [
    "classic recent stooq",
    "wiki stooq tiingo",
    "stooq classic tiingo",
    "stooq nasdaq factors",
    "classic recent factors",
    "tiingo stooq",
    *(
        " ".join(random.Random(seed).sample(sorted(FILES), 4))
        for seed in range(int(os.environ.get("MDLAKE_TEST_ORDERS", "1")))
    ),
]
NO_RESEARCH = "[features]\n[scans]\n"


def false_steps(lake, data):
    """Days on which the adjusted return is not Stooq's. Vendors' closes differ by up to 4 % on a day."""
    truth = pl.read_csv(data / FILES["stooq"], try_parse_dates=True, infer_schema_length=None)
    both = lake.bars().collect().join(truth.select(date="Date", truth="Close"), "date", maintain_order="left")
    ratio = (pl.col("close") / pl.col("truth")).log()
    lasting = ratio.rolling_median(5).shift(-4) - ratio.rolling_median(5).shift()
    # A join that could not be checked is flagged; compare only what lies between such joins.
    stretch = pl.col("flags").fill_null("").str.contains("unchecked_join").cum_sum()
    return both.filter(lasting.over(stretch).abs() > 0.025, pl.col("date").dt.year() > 1999)["date"].to_list()


@pytest.mark.parametrize("order", ORDERS)
def test_the_joined_history_has_no_step_and_survives_a_second_import_and_an_export(tmp_path, data, order):
    lake = make_lake(tmp_path / "lake", settings=NO_RESEARCH)
    for name in order.split():
        lake.import_files(data / FILES[name])
        assert lake.sql("from series").is_empty() or false_steps(lake, data) == []
    assert lake.verify().is_empty()

    def prices(of):
        return of.sql(
            "select date, bars.close, adjusted.close as adjusted "
            "from bars_1d as bars join adjusted_1d as adjusted using (date) order by 1"
        )

    before = prices(lake)
    lake.import_files(data / FILES[order.split()[-1]])
    assert_frame_equal(prices(lake), before, rel_tol=2e-6)
    lake.export("bars", tmp_path / "bars.parquet")
    copy = make_lake(tmp_path / "copy", settings=NO_RESEARCH)
    copy.import_files(tmp_path / "bars.parquet")
    assert_frame_equal(prices(copy), before, rel_tol=2e-6)


def test_a_split_given_later_takes_the_place_of_a_bridge(tmp_path, data):
    lake = make_lake(tmp_path, settings=NO_RESEARCH)
    for name in ("wiki", "stooq"):
        lake.import_files(data / FILES[name])
    lake.fix("AAPL", "2020-08-31", split=4)
    assert false_steps(lake, data) == []
    assert lake.sql("select value from actions where source = 'overlap'").item() == pytest.approx(
        0.937, abs=0.005
    )
