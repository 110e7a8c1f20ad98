"""Finding gaps, and `status`, on the large lake."""

from datetime import date

import polars as pl

from benchmarks.market import DAYS, LAST_STORED, SPARE_DAYS, large_lake, night_of, scratch_copy
from benchmarks.timing import command_seconds, report, seconds
from mdlake import Lake
from mdlake.events import Bus
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.store import Store


def main() -> None:
    with scratch_copy(large_lake()) as path:
        store, lake = Store.open(path, Bus()), Lake(path, clock=lambda: night_of(LAST_STORED))
        status = command_seconds("--lake", path, "status", repeats=5, accept=(0, 3))

        def check_from(day: date) -> float:
            """`gaps` looks again at all that is marked as changed, as the end of a run does."""
            with store.transaction() as tx:
                tx.put(tables.SERIES, tx.read(tables.SERIES).with_columns(changed_from=day))
            return seconds(lake.gaps, repeats=3)

        lost = pl.DataFrame({"instrument_id": range(1, 5_001, 5), "date": DAYS[-SPARE_DAYS - 100]})
        with store.transaction() as tx:
            tx.delete(tables.bars(Timeframe.D1), lost)
        report("All gaps in 25 million bars", check_from(DAYS[0]), "s", 2)
        assert lake.gaps().height == lost.height
        report("  in one night's bars of 5,000 instruments", check_from(LAST_STORED), "s")
        report("status, as a process", status, "s", 0.5)


if __name__ == "__main__":
    main()
