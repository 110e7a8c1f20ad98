"""What the digest adds to a night on the large lake, and the size of its page."""

import statistics
import time
from datetime import date, timedelta
from pathlib import Path

import polars as pl

from benchmarks.market import DAYS, LAST_STORED, SPARE_DAYS, large_lake, market, night_of, scratch_copy
from benchmarks.timing import in_fresh_process, report, seconds
from mdlake import Lake
from mdlake.lake.base import write_digest
from mdlake.store.store import Store

NIGHTS, WATCHED = 5, 30
FIRST_NIGHT = -SPARE_DAYS + 21  # so that there is a month of past hits


def furnish(path: Path, rows: pl.DataFrame) -> None:
    """Give the lake all that a digest can show: past hits, sectors, earnings dates and a watchlist."""
    lake = Lake(path, clock=lambda: night_of(DAYS[FIRST_NIGHT - 1]))
    lake.ingest(rows.filter(pl.col("date") < DAYS[FIRST_NIGHT]))
    symbols, number = lake.instruments()["symbol"], pl.int_range(pl.len())
    symbols.to_frame().with_columns(
        known=LAST_STORED,
        name=pl.format("Company number {}", number),
        sector=pl.format("Sector {}", number % 11),
        next_earnings=LAST_STORED + timedelta(days=1) + pl.duration(days=number % 91),
    ).write_csv(path / "companies.csv")
    lake.import_fundamentals(path / "companies.csv")
    for symbol in symbols.head(WATCHED):
        lake.note(symbol, "Wait for a close above the last high.")


def night(path: Path, rows: pl.DataFrame, day: date) -> tuple[float, float, int, int]:
    """Store a day's bars from a cold start, and time the step with which a refresh then ends."""
    lake = Lake(path, clock=lambda: night_of(day))
    lake.ingest(rows)
    news, began = {}, time.process_time()
    took = seconds(
        lambda: news.update(write_digest(Store.open(path, lake.events), lake.settings, night_of(day), True))
    )
    new = sum(map(len, news["new"].values()))
    return took, time.process_time() - began, Path(news["digest"]).stat().st_size, new


def main() -> None:
    recent = market(DAYS[-SPARE_DAYS], DAYS[-1])
    with scratch_copy(large_lake()) as path:
        furnish(path, recent)
        nights = [
            in_fresh_process(night, path, recent.filter(date=day), day)
            for day in DAYS[FIRST_NIGHT : FIRST_NIGHT + NIGHTS]
        ]
        lake = Lake(path)
        hits = lake.scan_result("close > 0", limit=500)
        grid = seconds(lambda: hits.write_html(path / "scan.html")), (path / "scan.html").stat().st_size
    took, busy, size, new = map(statistics.median, zip(*nights, strict=True))
    report(f"The digest of 5,000 instruments, median of {NIGHTS} nights", took, "s", 1)
    report("  processor time", busy, "s")
    report(f"  its page, with {new:,} new hits", size / 1e6, "MB")
    report("A scan's page with 500 charts", grid[0], "s")
    report("  its size", grid[1] / 1e6, "MB")


if __name__ == "__main__":
    main()
