"""The five-minute job after a week of bars and runs, and after a year."""

import statistics
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

from benchmarks.timing import report
from mdlake import Lake
from mdlake.events import Bus
from mdlake.ledger.runs import CRYPTO_INGESTION, compact_ledger
from mdlake.pipeline import Context
from mdlake.schedule.jobs import ingest_intraday
from mdlake.store import tables
from mdlake.store.store import Store

NOW, STEP, ROUNDS = datetime(2026, 6, 10, 12, 0, 20, tzinfo=UTC), timedelta(minutes=5), 15
RUNS_A_DAY = 288
SETTINGS = """
[routes]
crypto = "simulated"
[providers.simulated]
backoff_seconds = 0
[refresh]
intraday_first_days = {days}
"""


class Aged:
    """Two pairs with `days` of five-minute bars, and a ledger that has grown by a day's runs at a time."""

    def __init__(self, path: Path, days: int) -> None:
        path.mkdir()
        (path / "lake.toml").write_text(SETTINGS.format(days=days), encoding="utf-8")
        self.now = NOW
        self.lake = Lake.init(path, empty=True, clock=lambda: self.now)
        self.lake.add(["BTC-USDT", "ETH-USDT"], timeframes=["5m", "1d"])
        self.lake.refresh()
        self.store = Store.open(path, Bus())
        self.job()
        with self.store.transaction() as tx:
            ledger = (tables.RUNS, tables.RUN_ITEMS, tables.RUN_CHECKS)
            models = {table: tx.read(table, [2]).drop("run") for table in ledger}
            for _ in range(days):
                first = tx.serial("run", RUNS_A_DAY)
                numbers = pl.DataFrame({"run": range(first, first + RUNS_A_DAY)})
                for table, model in models.items():
                    tx.append(table, numbers.join(model, how="cross"))
                compact_ledger(tx)

    def job(self) -> tuple[float, float]:
        """Seconds, and megabytes written."""
        self.now += STEP
        before, started = self._size(), time.perf_counter()
        context = Context(self.store, self.lake.settings, lambda: self.now)
        done = ingest_intraday(context, CRYPTO_INGESTION, "CRYPTO")
        took = time.perf_counter() - started
        assert done.inserted == 2, done
        return took, (self._size() - before) / 1e6

    def _size(self) -> int:
        return sum(file.stat().st_size for file in (self.store.root / ".store/data").iterdir())


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        lakes = Aged(Path(folder) / "week", 7), Aged(Path(folder) / "year", 365)
        # In turns, so that both meet the same load on the machine.
        rounds = [[lake.job() for lake in lakes] for _ in range(ROUNDS)]
    medians = [
        [statistics.median(each) for each in zip(*jobs, strict=True)] for jobs in zip(*rounds, strict=True)
    ]
    for age, (took, written) in zip(("week", "year"), medians, strict=True):
        report(f"The five-minute job for two pairs, after a {age}", took, "s")
        report("  written", written, "MB")
    report("A year's over a week's", medians[1][0] / medians[0][0], "x", 1.2)


if __name__ == "__main__":
    main()
