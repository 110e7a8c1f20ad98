"""A merge is planned without writing."""

import polars as pl
from pytest import approx

from mdlake.config import GateSettings
from mdlake.events import Bus
from mdlake.ingest.batch import BATCH_ACTIONS, COVERAGE, Batch
from mdlake.ingest.merge import plan_merge
from mdlake.model.enums import Basis, Rank
from mdlake.model.schemas import ID, OHLCV
from mdlake.model.timeframes import Timeframe
from mdlake.store.store import Store
from tests.support import daily, night_of, sessions


def test_a_plan_has_the_merged_series_and_changes_no_file(lake):
    days = sessions(4)
    lake.ingest(daily([100, 102]))
    bars = daily([100, 102, 51, -1]).select(pl.lit(1, pl.Int32).alias(ID), "date", pl.col(OHLCV).cast(float))
    split = pl.DataFrame([(1, days[2], "split", 2.0)], BATCH_ACTIONS, orient="row")
    batch = Batch(
        Timeframe.D1, "file", Basis.TRADED, Rank.TRADED_IMPORT, bars, split, pl.DataFrame(schema=COVERAGE)
    )
    snapshot = Store.open(lake.path, Bus()).snapshot()
    before = {path: path.stat().st_mtime_ns for path in lake.path.rglob("*")}

    plan = plan_merge(snapshot, batch, GateSettings(), run=2, now=night_of(days[3]))

    assert plan.bars["close"].to_list() == [100, 102, 51]
    assert plan.bars["forward"].to_list() == approx([1, 1, 2])
    assert plan.judged["outcome"].to_list() == ["unchanged", "unchanged", "inserted"]
    assert plan.faulty.select("date", "fault").rows() == [(days[3], "NOT_POSITIVE")]
    assert {path: path.stat().st_mtime_ns for path in lake.path.rglob("*")} == before
