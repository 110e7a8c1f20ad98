"""Scans and indicators on the large lake, in a warm process."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

from benchmarks.market import DAYS, large_lake
from benchmarks.timing import command_seconds, in_fresh_process, peak_gigabytes, report, seconds
from mdlake import Lake

NEW_EXPRESSIONS = [
    "close > sma(close, 100)",
    "rsi(7) < 30",
    "crosses_above(ema(close, 5), ema(close, 13))",
    "streak(returns(1) > 0) >= 5",
    "rank(returns(60)) <= 50",
    "beta(60) > 1.2",
    "crosses_above(percentile(returns(126)), 90)",
    "leaders and not lag(leaders, 1)",
    "close / benchmark(close) >= highest(close / benchmark(close), 252)",
]
LONG_MEMORIES = [
    "adx(14) > 30",
    "obv() > 0",
    "weekly(rsi(14)) < 30",
    "weekly(atr(14)) < 3",
    "monthly(sma(close, 10)) < close",
    "ema(close, 200) < close",
    "supertrend(10) < close",
    "bars_since(returns(1) > 0.1) < 5",
]


def warm_milliseconds(job: Callable[[], object], repeats: int) -> float:
    job()
    return seconds(job, repeats) * 1000


def indicators(path: Path) -> tuple[float, float]:
    """Each is summed, so that all are computed and none is kept."""
    sums = Lake(path).features().select(pl.col(pl.Float64).sum())
    return seconds(sums.collect), peak_gigabytes()


def history(path: Path, scan: str) -> tuple[float, float]:
    return seconds(lambda: Lake(path).scan(scan, start=DAYS[0], limit=100)), peak_gigabytes()


def main() -> None:
    path = large_lake()
    lake = Lake(path)
    report("A snapshot scan", warm_milliseconds(lambda: lake.scan("oversold"), 21), "ms", 20)
    report("  with marks", warm_milliseconds(lambda: lake.scan_result("oversold"), 9), "ms")
    for scan, target in {"oversold": 0.5, "golden_cross": 0.5, "leaders": 0.5, "rsi(7) < 30": 1}.items():
        took = command_seconds("--lake", path, "scan", scan, repeats=3)
        report(f"{scan}, as a process", took, "s", target)
    for text in NEW_EXPRESSIONS:
        report(text[:56], warm_milliseconds(lambda text=text: lake.scan(text), 5), "ms", 300)
    for text in LONG_MEMORIES:
        report(text, warm_milliseconds(lambda text=text: lake.scan(text), 1), "ms", 300)
    jobs = {
        "15 indicators over all history": (indicators, path),
        "A scan over all history": (history, path, "oversold"),
        "A ranking scan over all history": (history, path, "rank(returns(60)) <= 50"),
    }
    for name, job in jobs.items():
        took, peak = in_fresh_process(*job)
        report(name, took, "s", 1.5 if "ranking" in name else None)
        report("  peak memory", peak, "GB")


if __name__ == "__main__":
    main()
