"""A night on the large lake, and the demo."""

import statistics
import tempfile
from datetime import date
from pathlib import Path

import polars as pl

from benchmarks.market import DAYS, SPARE_DAYS, large_lake, market, night_of, scratch_copy
from benchmarks.timing import command_seconds, in_fresh_process, peak_gigabytes, report, seconds
from mdlake import Lake


def night(path: Path, rows: pl.DataFrame, day: date) -> tuple[float, float]:
    """Gate, merge, commit, features and saved scans, from a cold start as under cron."""
    lake = Lake(path, clock=lambda: night_of(day))
    took = seconds(lambda: lake.ingest(rows))
    assert lake.runs().select("inserted", "unchanged").row(-1) == (5_000, 25_000)
    return took, peak_gigabytes()


def main() -> None:
    recent = market(DAYS[-SPARE_DAYS - 5], DAYS[-1])
    with scratch_copy(large_lake()) as path:
        # Enough nights to include those on which the recent period and the feature history roll over.
        nights = [
            in_fresh_process(
                night, path, recent.filter(pl.col("date").is_between(DAYS[at - 5], DAYS[at])), DAYS[at]
            )
            for at in range(-SPARE_DAYS, -SPARE_DAYS + 22)
        ]
    times, peaks = zip(*nights, strict=True)
    report("A night for 5,000 instruments, median of 22", statistics.median(times), "s", 5)
    report("  the slowest of them", max(times), "s", 5)
    report("  peak memory", max(peaks), "GB", 2)
    with tempfile.TemporaryDirectory() as folder:
        report("The demo, as a process", command_seconds("--lake", Path(folder) / "demo", "demo"), "s", 10)


if __name__ == "__main__":
    main()
