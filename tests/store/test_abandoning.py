import subprocess
import sys

import polars as pl

from tests.support import daily

SCRIPT = """
import sys
import polars as pl
from mdlake import Lake
from mdlake.research.engine import history
from mdlake.store import prices

history._BATCH_ROWS = prices._BATCH_ROWS = 400
lake = Lake(sys.argv[1])
for rows in [lake.features({"w": "weekly(close)"}), lake.bars()] * 20:
    assert rows.filter(pl.col("close") > 0).head(5).collect().height == 5
"""


def test_a_query_that_stops_early_leaves_no_thread_waiting_for_itself(lake):
    lake.ingest(pl.concat(daily([10] * 160, f"S{number}") for number in range(30)))
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, lake.path], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
