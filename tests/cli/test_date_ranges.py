"""Every range of dates takes --start and --end, and the older --from and --to still work."""

import json

import polars as pl
import pytest
import typer

from mdlake.cli import app
from tests.cli.terminal import run
from tests.support import daily, sessions

DAYS = sessions(5)


def commands(command):
    yield command
    for each in getattr(command, "commands", {}).values():
        yield from commands(each)


def test_each_edge_of_a_range_is_named_start_or_end():
    edges = [
        each
        for command in commands(typer.main.get_command(app))
        for each in command.params
        if each.name in ("start", "end") or (each.metavar == "DATE" and {"--from", "--to"} & set(each.opts))
    ]
    assert len(edges) > 20
    assert all(each.opts[0] in ("--start", "--end") for each in edges)


@pytest.mark.parametrize(("start", "end"), [("--start", "--end"), ("--from", "--to")])
def test_both_spellings_select_the_same_days(lake, start, end):
    lake.ingest(daily([10] * 5).with_columns(high=pl.lit(1.0)))
    words = [start, DAYS[1], end, DAYS[2], "--lake", lake.path]

    quarantined = json.loads(run("quarantine", *words, "--format", "json").stdout)
    assert sorted(row["date"] for row in quarantined) == [str(DAYS[1]), str(DAYS[2])]

    assert run("universe", "add", "mine", "AAA", *words).returncode == 0
    assert lake.members("mine", history=True).select("first", "last").rows() == [(DAYS[1], DAYS[2])]

    assert run("map", "AAA", "yahoo", "OLD", *words).returncode == 0
    mapped = lake.mappings("AAA").filter(provider_symbol="OLD")
    assert mapped.select("first", "last").rows() == [(DAYS[1], DAYS[2])]


def test_a_scan_is_exported_over_a_range(lake):
    lake.ingest(daily([10, 11, 12, 11, 10]))
    words = ["--start", DAYS[2], "--end", DAYS[4], "--format", "json", "--lake", lake.path]
    hits = json.loads(run("export", "scan", "close > 10", *words).stdout)
    assert sorted(row["date"] for row in hits) == [str(DAYS[2]), str(DAYS[3])]
