"""Timing one call or command."""

import subprocess
import time
import warnings
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.market import night_of
from benchmarks.timing import MDLAKE, peak_gigabytes, seconds
from benchmarks.wide.shapes import TONIGHT
from mdlake import DoubtWarning, Lake, MdlakeError
from mdlake.events import GapFillRequest


def call(path: Path, text: str, names: dict[str, Any], again: bool) -> str:
    """In a process of its own, so that the memory is the call's."""
    warnings.simplefilter("ignore", DoubtWarning)
    lake = Lake(path, clock=lambda: night_of(names["day"]))
    known = names | {"lake": lake, "pl": pl, "Lake": Lake, "GapFillRequest": GapFillRequest}
    known["tonight"] = pl.read_parquet(path / TONIGHT) if "tonight" in text else None
    try:
        times = [seconds(lambda: eval(text, known))]
        if again and times[0] < 5:
            times.append(seconds(lambda: eval(text, known)))
    except MdlakeError as error:
        return f"refused: {str(error)[:60]}"
    return line(times, peak_gigabytes())


def command(path: Path, words: list[str]) -> str:
    started = time.perf_counter()
    process = subprocess.Popen(
        [*MDLAKE, "--lake", path, *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    said = process.stderr.read().decode()
    took = time.perf_counter() - started
    return line([took]) if process.wait() in (0, 3) else f"refused: {said.strip()[:60]!r}"


def line(times: list[float], gigabytes: float | None = None) -> str:
    return "".join(f"{each:9.3f} s" for each in times).ljust(22) + (
        f"{gigabytes:6.2f} GB" if gigabytes else ""
    )
