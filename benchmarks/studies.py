"""`explain` and `study` on the large lake, and all pairs of 500 stocks against a statsmodels loop."""

import itertools
import random
from pathlib import Path

import numpy as np

from benchmarks.market import DAYS, large_lake
from benchmarks.timing import in_fresh_process, peak_gigabytes, report, seconds
from mdlake import Lake

NEW_IDEA = "rsi(7) < 25 and close > sma(close, 100)"
STOCKS, SAMPLED_PAIRS = 500, 200


def study(path: Path, scan: str) -> tuple[float, float, int]:
    lake = Lake(path)
    lake.study(scan, start=DAYS[-60])  # warms the process
    results = []
    took = seconds(lambda: results.append(lake.study(scan).signals), 3)
    return took, peak_gigabytes(), results[0]


def pairs(lake: Lake, bars: int) -> None:
    from statsmodels.tsa.stattools import coint

    symbols = [f"S{number:04}" for number in range(1, STOCKS + 1)]
    results = []
    ours = seconds(lambda: results.append(lake.pairs(symbols, bars=bars)))
    logs = np.log(results[0].panel.closes.drop("date").to_numpy()).T
    every = list(itertools.combinations(range(STOCKS), 2))
    sample = random.Random(0).sample(every, SAMPLED_PAIRS)
    theirs = seconds(lambda: [coint(logs[a], logs[b]) for a, b in sample]) * len(every) / len(sample)
    report(f"All pairs of {STOCKS} stocks, {bars:,} bars, from the lake", ours, "s")
    report(f"  a statsmodels loop, scaled up from {SAMPLED_PAIRS} pairs", theirs, "s")
    report("  times faster", theirs / ours, "x", 20, at_least=True)


def main() -> None:
    path = large_lake()
    lake = Lake(path)
    cases = {
        "a saved scan": ("oversold", None),
        "a new expression": (NEW_IDEA, None),
        "a saved scan, ten years back": ("oversold", DAYS[2_500]),
    }
    for name, (scan, day) in cases.items():
        took = seconds(lambda scan=scan, day=day: lake.explain(scan, "S2500", day), 7)
        report(f"explain, {name}", took * 1e3, "ms", 200)
    report("show", seconds(lambda: lake.show("S2500"), 5) * 1e3, "ms")
    report("breadth, a year", seconds(lake.breadth), "s")
    for name, scan in {"oversold": "oversold", "a new expression": NEW_IDEA}.items():
        took, peak, signals = in_fresh_process(study, path, scan)
        report(f"study of {name}, {signals:,} signals, 4 horizons", took, "s", 3)
        report("  peak memory", peak, "GB", 4)
    for bars in (252, 1_260):
        pairs(lake, bars)


if __name__ == "__main__":
    main()
