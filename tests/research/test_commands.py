import json
import subprocess
import sys
from pathlib import Path

import polars as pl

from mdlake.research.definitions import DEFAULT_FEATURES, DEFAULT_SCANS
from mdlake.research.reference import function_table
from tests.research.bench import bars, random_bars

MANUAL = (Path(__file__).parents[2] / "docs" / "expressions.md").read_text(encoding="utf-8")


def mdlake(*arguments):
    command = [sys.executable, "-c", "from mdlake.cli import main; main()", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_scan_prints_hits_and_says_what_it_looked_at(bench):
    root = bench(pl.concat([bars([3, 2], 1), bars([1], 2), bars([1, 1], 3)[1:]])).store.root
    done = mdlake("--lake", root, "scan", "returns(1) < -0.1", "--format", "json")
    assert json.loads(done.stdout) == [
        {"symbol": "S1", "date": "2020-01-07", "close": 2, "returns(1)": -1 / 3}
    ]
    assert done.stderr == (
        "1 of 2 matched on 2020-01-07 (US). 1 could not be judged: too little history, or a value missing. "
        "Left out for having no bar that day: 1.\n"
    )
    assert DEFAULT_SCANS["oversold"] in mdlake("--lake", root, "scan").stdout
    assert "no 5m bars" in mdlake("--lake", root, "scan", "oversold", "--timeframe", "5m").stderr
    misspelt = mdlake("--lake", root, "scan", "oversld")
    assert (misspelt.returncode, misspelt.stdout) == (2, "")
    assert misspelt.stderr.endswith("Did you mean 'oversold'?\n  oversld\n  ^^^^^^^\n")


def test_each_example_has_its_first_value_after_the_bars_that_functions_states(bench):
    lake = bench(random_bars(0, 300).with_columns(volume=1.0), update=False)
    listed = json.loads(mdlake("functions", "--format", "json").stdout)
    assert len(listed) > 10
    for row in listed:
        assert lake.values(row["example"]).count(None) == row["bars"] - 1


def test_the_manual_lists_the_functions_and_defaults_as_they_are():
    for function, example, needed, meaning in function_table().iter_rows():
        assert f"| `{function}` | {meaning} | `{example}` | {needed} |" in MANUAL
    for name, expression in (DEFAULT_FEATURES | DEFAULT_SCANS).items():
        assert f'{name} = "{expression}"' in MANUAL
