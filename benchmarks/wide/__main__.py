"""`wide [SHAPE...] [WORD...]`: all shapes and calls, or those shapes, and the calls that have those words."""

import asyncio
import re
import sys
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.browsing import browse
from benchmarks.market import night_of, scratch_copy
from benchmarks.timing import command_seconds, in_fresh_process, report
from benchmarks.wide import calls, replay
from benchmarks.wide.measuring import call, command
from benchmarks.wide.shapes import REAL_FILES, SHAPES, TONIGHT, Shape, lake_of
from mdlake import Lake
from mdlake.model.enums import AssetClass

ROUTES = "[routes]\n" + "".join(f'{each.lower()} = "replay"\n' for each in AssetClass)


def names_for(shape: Shape, path: Path) -> dict[str, Any]:
    tonight, out = pl.read_parquet(path / TONIGHT), path.parent / "out"
    every = tonight.filter(pl.col("date") == shape.last)["symbol"].unique().sort().to_list()
    out.mkdir()
    (out / "symbols.txt").write_text("\n".join(every), encoding="utf-8")
    pl.DataFrame({"symbol": every, "sector": "Energy", "pe": 12.5}).write_csv(out / "facts.csv")
    days = Lake(path).bars(every[7], shape.timeframe).select(pl.col("date").unique().sort()).collect()["date"]
    chosen = dict(zip("ABCD", every[7:], strict=False))
    return chosen | {"every": every, "T": shape.timeframe, "day": shape.last, "old": days[-60], "out": out}


def measure(name: str, words: list[str]) -> None:
    def show(text: str, result: str) -> None:
        print(f"  {text[:68]:<68}{result}", flush=True)

    def wanted(lines: list[str]) -> list[str]:
        return [each for each in lines if not words or any(word in each for word in words)]

    with scratch_copy(lake_of(name)) as path:
        names = names_for(SHAPES[name], path)
        (path / "lake.toml").write_text(ROUTES, encoding="utf-8")
        replay.install(path.parent, path / TONIGHT)
        views = [
            each
            for each in Lake(path).views()
            if not re.search(r"_\d+[mhdw]$", each) or each.endswith(names["T"])
        ]
        queries = [f'lake.sql("select max(columns(*)) from {view}")' for view in views]
        for lines, again in ((calls.CHANGES, False), (calls.READS + queries, True)):
            for text in wanted(lines):
                show(text, in_fresh_process(call, path, text, names, again))
        if not words or "tui" in words:
            asyncio.run(browse(Lake(path, clock=lambda: night_of(names["day"]))))
        for text in wanted(calls.COMMANDS):
            known = names | {"next_run": Lake(path).runs()["run"].max()}
            show(f"mdlake {text}", command(path, [word.format(**known) for word in text.split()]))


def untimed() -> list[str]:
    """The methods and commands that no benchmark has."""
    from typer.main import get_command

    from mdlake.cli.app import app

    timed = re.findall(r"[Ll]ake\.(\w+)\(", " ".join(calls.CHANGES + calls.READS))
    elsewhere = " ".join(calls.ELSEWHERE.values()).split()
    methods = {name for name in dir(Lake) if name[0] != "_" and callable(getattr(Lake, name))}
    commands = set(get_command(app).commands) - {each.split()[0] for each in calls.COMMANDS}
    return sorted(((methods - set(timed)) | commands) - set(elsewhere))


def main(arguments: list[str]) -> None:
    report("mdlake --help", 1e3 * command_seconds("--help", repeats=5), "ms", 150)
    if missing := untimed():
        print(f"NOT TIMED: {', '.join(missing)}")
    print(
        "Methods: the first call in a new process, the second, and peak memory. Commands: the whole process."
    )
    for name in [each for each in arguments if each in SHAPES] or SHAPES:
        print(SHAPES[name].title, flush=True)
        if name == "real" and not REAL_FILES.exists():
            print(f"  NOT MEASURED: there is no {REAL_FILES}.")
        else:
            measure(name, [each for each in arguments if each not in SHAPES])


if __name__ == "__main__":
    main(sys.argv[1:])
