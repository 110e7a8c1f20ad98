"""How long `mdlake import` takes, and how much memory, for many small files and for one large one.

python benchmarks/importing.py [--universe FOLDER] [--gigabytes 2] [--scratch FOLDER]
"""

import argparse
import os
import subprocess
import sys
import time
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from mdlake.model import calendars
from mdlake.model.markets import MARKETS

MDLAKE = [sys.executable, "-m", "mdlake"]
BARE = "import polars as pl, sys; pl.scan_csv(sys.argv[1], try_parse_dates=True).sink_parquet(sys.argv[2])"


def measure(command: list[str]) -> tuple[float, float]:
    """Seconds, and the peak resident gigabytes where the system reports them."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = float("nan")
    if hasattr(os, "wait4"):
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        peak = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    if process.wait():
        sys.exit(f"Exit code {process.returncode} from {' '.join(command)}")
    return time.perf_counter() - started, peak


def import_into_new_lake(path: Path, lake: Path) -> tuple[float, float]:
    measure([*MDLAKE, "--lake", str(lake), "init", "--empty"])
    (lake / "lake.toml").write_text("[features]\n[scans]\n")
    return measure([*MDLAKE, "--lake", str(lake), "import", str(path)])


def write_long_table(path: Path, size: float) -> int:
    """Twenty years of daily bars for as many stocks as it takes, one stock after another."""
    random = np.random.default_rng(0)
    days = calendars.sessions(MARKETS["US"], date(2005, 1, 1), date(2024, 12, 31))["date"]
    rows = 0
    with path.open("wb") as stream:
        while stream.tell() < size:
            close = 50 * np.exp(random.normal(0, 0.01, len(days)).cumsum())
            prices = {"open": close * 1.002, "high": close * 1.01, "low": close * 0.99, "close": close}
            volume = random.integers(10_000, 50_000_000, len(days))
            bars = pl.DataFrame(
                {"symbol": f"S{rows // len(days):05}", "date": days, **prices, "volume": volume}
            )
            bars.write_csv(stream, include_header=not rows, float_precision=4)
            rows += len(days)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--universe", type=Path, default=Path(__file__).parents[2] / "shared/data/universe")
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--scratch", type=Path)
    arguments = parser.parse_args()
    with TemporaryDirectory(dir=arguments.scratch) as folder:
        scratch = Path(folder)
        if arguments.universe.is_dir():
            seconds, peak = min(
                import_into_new_lake(arguments.universe, scratch / f"lake{n}") for n in range(3)
            )
            print(f"Many small files: {seconds:.2f} s at best of 3, {peak:.2f} GB (target: under 2 s)")
        else:
            print(f"Many small files: not run, as there is no folder {arguments.universe}")
        large = scratch / "large.csv"
        rows = write_long_table(large, arguments.gigabytes * 1e9)
        bare, _ = measure([sys.executable, "-c", BARE, str(large), str(scratch / "bare.parquet")])
        seconds, peak = import_into_new_lake(large, scratch / "large")
        print(
            f"One {arguments.gigabytes:g} GB CSV, {rows:,} rows: {seconds:.1f} s, {seconds / bare:.1f}x bare "
            f"Polars' {bare:.1f} s, {peak:.2f} GB (target: at most 3x, under 2 GB)"
        )


if __name__ == "__main__":
    main()
