"""5,000 symbols from a loopback Yahoo that serves 950 requests an hour, on a clock that skips the waits.

`just bench quota SYMBOLS QUOTA` tries another size.
"""

import math
import re
import sys
import tempfile
from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl

from benchmarks.timing import report, seconds
from tests.fakes.yahoo import FakeYahoo
from tests.support import Desk, daily, sessions

DAYS = sessions(252)


def night(desk: Desk, day: date, symbols: int, quota: int) -> None:
    """Refresh, and do so again at the time that each run names, until one names none."""
    runs, at, most = [], day, math.ceil(symbols / (quota - 2))  # the cookie and the crumb count too
    desk.yahoo.over_quota = 0
    while len(runs) < 2 * most:
        runs.append(desk.refresh(at))
        print(f"  {desk.clock():%m-%d %H:%M}, exit code {runs[-1].exit_code}: {runs[-1].message}", flush=True)
        if not (named := re.search(r"after (.{16}) UTC", runs[-1].message or "")):
            break
        at = datetime.fromisoformat(named[1]).replace(tzinfo=UTC)
    current = desk.lake.bars(start=day).select(pl.col("symbol").n_unique()).collect().item()
    report("  runs", len(runs), "", most)
    report("  requests refused", desk.yahoo.over_quota, "")
    if (current, runs[-1].exit_code, verdict := desk.lake.status().verdict) != (symbols, 0, "trusted"):
        sys.exit(f"{current:,} of {symbols:,} symbols are current, and the lake is {verdict}.")
    print(f"  All {current:,} symbols are current, and the lake is trusted.")


def main(symbols: int = 5_000, quota: int = 950) -> None:
    names = [f"S{number:04}" for number in range(symbols)]
    bars = daily([100 + day % 7 for day in range(len(DAYS))])
    with tempfile.TemporaryDirectory() as folder, FakeYahoo() as yahoo:
        desk, yahoo.quota = Desk(Path(folder), yahoo), quota
        for name in names:
            yahoo.serve(name, bars)
        desk.lake.add(names)
        for title, day in zip(
            ["The first load", "The next night", "The night after"], DAYS[-3:], strict=True
        ):
            print(title)
            report(
                "  time, without the waits", seconds(lambda day=day: night(desk, day, symbols, quota)), "s"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
