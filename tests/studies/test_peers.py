"""Backtests and a factor on the 505 real stocks, against the answers of vectorbt 1.2.3 and Alphalens 0.5.1.

`python -m benchmarks.backtests real record` runs both peers, each in its own environment, and saves
only their answers. The code that they run is in `benchmarks/peers`.
"""

import polars as pl
import pytest

from benchmarks.backtests import JOBS, RECORDED, answer, differences


@pytest.mark.parametrize("job", JOBS)
def test_every_day_and_every_trade_is_within_a_millionth_of_the_peers(sp500, job):
    theirs = pl.read_parquet(RECORDED).filter(job=job).drop("job", *["until"] * (job == "factor"))
    assert theirs.height > 1_500
    assert differences(theirs, answer(JOBS[job][3](sp500))).is_empty()
