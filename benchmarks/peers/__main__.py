"""Gives a peer and mdlake the same job in turn, compares their answers, and prints the ratio."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import polars as pl

from benchmarks.market import DAYS, LAST_STORED, SPARE_DAYS, market
from benchmarks.peers.environments import python_of
from benchmarks.peers.trial import MARKET, NIGHTS, OVERLAP, REPEATS, SMALL_MARKET, Outcome
from benchmarks.peers.yahoo import ReadyYahoo
from benchmarks.timing import report

KEY = ["symbol", "date"]
NOTES = """\
The peers compute no features as they load, so mdlake's lake.toml has empty [features] and [scans].
Times are medians inside a process that has its imports done, with the files in the system's cache.
"""


class Job(NamedTuple):
    title: str
    peer: str
    target: float  # the peer's time over ours
    tolerance: float = 1e-9  # of a column's greatest size in that stock


JOBS = {
    "load": Job("First load", "arcticdb", 2),
    "night": Job("A night's overlap update", "arcticdb", 30),
    "everything": Job("Read everything: mdlake adjusted, the peer not", "arcticdb", 3),
    "latest": Job("The latest day, all instruments", "arcticdb", 50),
    "one": Job("One instrument's history", "arcticdb", 0.5),
    # TA-Lib takes its deviation from running sums of squares, which lose digits.
    "indicators": Job("15 indicators over all history, the peer with TA-Lib", "arcticdb", 2, 1e-7),
    # Qlib and Yahoo hold prices as float32.
    "small": Job("The same on 800 instruments over 3,400 days", "qlib", 15, 1e-4),
    "yahoo": Job("500 symbols from a loopback Yahoo into storage", "yfinance", 3, 1e-5),
}
# Each file's name, and the arguments of `market` that fill it.
FILES = {
    "load": (MARKET,),
    "night": (NIGHTS, DAYS[-SPARE_DAYS - OVERLAP], DAYS[REPEATS - SPARE_DAYS - 1]),
    "small": (SMALL_MARKET, DAYS[-SPARE_DAYS - 3_400], LAST_STORED, 800),
}


@contextmanager
def staged(name: str, folder: Path) -> Iterator[list[str]]:
    """Lays out a job's data, and gives the contestants' further arguments."""
    if name == "yahoo":
        with ReadyYahoo(market(instruments=500)) as server:
            yield [server.url, *server.whole]
        return
    if name in FILES:
        file, *extent = FILES[name]
        market(*extent).write_parquet(folder / file, compression="lz4")
    yield []


def outcome(python: Path | str, contestant: str, name: str, folder: Path, arguments: list[str]) -> Outcome:
    result = folder / f"{contestant}-{name}"
    command = [python, "-m", f"benchmarks.peers.with_{contestant}", name, folder, result, *arguments]
    ended = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False
    )
    if ended.returncode:
        sys.exit(f"{contestant} failed at {name}:\n{ended.stderr}")
    answer = pl.read_parquet(f"{result}.parquet").cast({"symbol": pl.String, "date": pl.Date})
    seconds, rows = json.loads(Path(f"{result}.json").read_text(encoding="utf-8"))
    return Outcome(seconds, rows, answer.select(pl.exclude("^__index.*$")).fill_nan(None))


def disagreement(theirs: Outcome, ours: Outcome, tolerance: float) -> str | None:
    """Every value of the peer's answer must be in ours."""
    paired = theirs.answer.join(ours.answer, KEY, suffix="_ours")
    if theirs.rows != ours.rows or not paired.height == theirs.answer.height > 0:
        return f"{theirs.rows:,} rows against our {ours.rows:,}, and {paired.height:,} in the sample match"
    for name in theirs.answer.drop(KEY).columns:
        their, our = pl.col(name), pl.col(f"{name}_ours")
        apart = (their - our).abs() > their.abs().max().over("symbol") * tolerance
        if (wrong := paired.filter(apart | (their.is_null() != our.is_null()))).height:
            return f"{wrong.height:,} values, such as {wrong.select(*KEY, their, our).row(0, named=True)}"
    return None


def contest(name: str, folder: Path) -> bool:
    """Whether both ran and agreed."""
    job = JOBS[name]
    print(f"{job.title} ({name})", flush=True)
    if (python := python_of(job.peer)) is None:
        print(f"  NOT MEASURED: {job.peer} could not be installed.")
        return False
    with staged(name, folder) as arguments:
        theirs = outcome(python, job.peer, name, folder, arguments)
        ours = outcome(sys.executable, "mdlake", name, folder, arguments)
    for contestant, took in ((job.peer, theirs.seconds), ("mdlake", ours.seconds)):
        report(f"  {contestant}", *((took, "s") if took >= 1 else (took * 1e3, "ms")))
    if difference := disagreement(theirs, ours, job.tolerance):
        print(f"  THE ANSWERS DIFFER: {difference}")
        return False
    agreed = f"  times faster; {theirs.answer.height:,} rows compared and equal"
    report(agreed, theirs.seconds / ours.seconds, "x", job.target, at_least=True)
    return True


def main(names: list[str]) -> int:
    if unknown := set(names) - set(JOBS):
        sys.exit(f"There is no job {min(unknown)!r}. They are {', '.join(JOBS)}.")
    wanted = set(names or JOBS)
    if any(JOBS[name].peer == "arcticdb" for name in wanted):
        wanted.add("load")  # which makes the stores that the others use
    print(NOTES)
    with tempfile.TemporaryDirectory() as folder:
        agreed = [contest(name, Path(folder)) for name in JOBS if name in wanted]
    return not all(agreed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
