import json
import subprocess
import sys
from datetime import date
from pathlib import Path

import polars as pl

from mdlake.research.definitions import DEFAULT_FEATURES, DEFAULT_SCANS
from mdlake.research.reference import manual_page
from mdlake.store import tables
from tests.research.bench import bars, random_bars

DOCS = Path(__file__).parents[2] / "docs"


def mdlake(*arguments):
    command = [sys.executable, "-c", "from mdlake.cli import main; main()", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_scan_prints_hits_and_says_what_it_looked_at(bench):
    root = bench(pl.concat([bars([3, 2], 1), bars([1], 2), bars([1, 1], 3)[1:]])).store.root
    done = mdlake("--lake", root, "scan", "returns(1) < -0.1", "--format", "json")
    assert json.loads(done.stdout) == [
        {"symbol": "S1", "date": "2020-01-07", "status": "new", "close": 2, "returns(1)": -1 / 3}
    ]
    assert done.stderr == (
        "1 of 2 matched on 2020-01-07 (US). Still warming up: 1. "
        "Left out as stale, with no bar that day: 1.\n"
    )
    assert DEFAULT_SCANS["oversold"] in mdlake("--lake", root, "scan").stdout
    assert "no 5m bars" in mdlake("--lake", root, "scan", "oversold", "--timeframe", "5m").stderr
    misspelt = mdlake("--lake", root, "scan", "oversld")
    assert (misspelt.returncode, misspelt.stdout) == (2, "")
    assert misspelt.stderr.endswith("Did you mean 'oversold'?\n  oversld\n  ^^^^^^^\n")


def test_scan_takes_a_range_columns_an_order_and_a_page(bench):
    root = bench(pl.concat([bars([1, 5, 6, 1], 1), bars([7, 1, 9, 8], 2)])).store.root
    options = "--start 2020-01-07 --column close*2 --sort close --descending --limit 2 --offset 1".split()
    done = mdlake("--lake", root, "scan", "close > 4", *options, "--format", "csv")
    assert done.stdout.splitlines() == [
        "symbol,date,status,close,close*2",
        "S2,2020-01-09,still in,8.0,16.0",
        "S1,2020-01-08,still in,6.0,12.0",
    ]
    assert done.stderr == "4 of 6 bars matched up to 2020-01-09 (US). Shown: 2.\n"


def test_each_example_has_its_first_value_after_the_bars_that_functions_states(bench):
    rows = pl.concat([random_bars(0, 300, number).with_columns(volume=1e6) for number in (1, 2)])
    lake = bench(rows, update=False)
    lake.put(tables.FUNDAMENTALS, instrument_id=[1], known=[date(2000, 1, 1)])
    lake.put(tables.MEMBERS, instrument_id=[1], universe=["sp500"])
    listed = json.loads(mdlake("functions", "--format", "json").stdout)
    functions = [row for row in listed if row["family"] != "names"]
    assert len(functions) > 60
    examples = {row["name"]: row["example"].replace("VIX", "S2") for row in functions}
    found = lake.features(examples).filter(symbol="S1")
    # A crossing is known not to have happened a bar sooner, and January 2020 lacks its first three weekdays.
    sooner = {"crosses_above": 1, "crosses_below": 1, "monthly": 1}
    for row in functions:
        needed = found[row["name"]].is_not_null().arg_max() + 1
        assert row["bars"] - sooner.get(row["name"], 0) <= needed <= row["bars"], row


def test_functions_can_be_searched():
    assert "bb_width(n, width=2)" in (printed := mdlake("functions", "bollinger").stdout)
    assert "rsi" not in printed


def test_the_manual_lists_the_functions_and_defaults_as_they_are():
    assert (DOCS / "functions.md").read_text(encoding="utf-8") == manual_page()
    for page, defaults in (("expressions.md", DEFAULT_FEATURES), ("scans.md", DEFAULT_SCANS)):
        for name, expression in defaults.items():
            assert f'{name} = "{expression}"' in (DOCS / page).read_text(encoding="utf-8")
