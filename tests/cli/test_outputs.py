"""What leaves the lake: exports, CSV on the terminal, the SQL shell and scratch files."""

import csv
import gc
import io
import os
import shutil
import tempfile
from datetime import UTC, datetime

import polars as pl
import pytest

from mdlake import UsageError
from tests.cli.terminal import run
from tests.support import daily, intraday, make_lake, mdlake


@pytest.mark.parametrize(
    "name",
    [
        "lake.toml",
        "views.sql",
        "instruments/part-0.parquet",
        "actions/part-9.parquet",
        ".store/manifest.json",
    ],
)
def test_an_export_leaves_the_files_of_any_lake_alone(lake, tmp_path, name):
    lake.ingest(daily([10]))
    for root in (lake.path, make_lake(tmp_path / "other").path):
        with pytest.raises(UsageError, match="a lake's own files"):
            lake.export("bars", root / name, format="parquet")
    assert lake.export("bars", lake.path / "bars.csv") == 1


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_an_export_leaves_linked_settings_alone(lake, tmp_path):
    (lake.path / "lake.toml").rename(tmp_path / "shared.toml")
    (lake.path / "lake.toml").symlink_to(tmp_path / "shared.toml")
    with pytest.raises(UsageError, match="a lake's own files"):
        lake.export("bars", lake.path / "lake.toml", format="csv")


def test_too_many_rows_for_a_sheet_leave_no_query_running(lake, tmp_path):
    seen = []
    rows = pl.LazyFrame({"n": pl.int_range(3_000_000, eager=True)}).map_batches(
        lambda batch: seen.append(batch.height) or batch, streamable=True
    )
    with pytest.raises(UsageError, match="A sheet holds"):
        lake.export(rows, tmp_path / "out.xlsx")
    assert (sum(seen), (tmp_path / "out.xlsx").exists()) == (3_000_000, False)


def test_text_stays_text_in_csv_and_numbers_and_symbols_stay_intact(lake):
    intact = ["^VIX", "EURUSD=X", "0700", "-1.5", "+2%", "-", "BRK-B", "2024-03-04", "two\nlines", "É"]
    changed = {
        "=cmd()": "'=cmd()",
        "@A1": "'@A1",
        "-2+3": "'-2+3",
        "\x1b[2Jx\x9b": " [2Jx ",
        "\x07=x": "' =x",
    }
    texts = ", ".join(f"'{text}'" for text in [*intact, *changed])
    query = f"select unnest([{texts}]) as \"=name\", -1.5 as n, '=e'::enum('=e') as e"
    header, *rows = csv.reader(io.StringIO(run("--lake", lake.path, "sql", query, "--format", "csv").stdout))
    assert header == ["'=name", "n", "e"]
    assert rows == [[text, "-1.5", "'=e"] for text in [*intact, *changed.values()]]
    assert "\x1b" not in run("--lake", lake.path, "export", "sql", query).stdout
    assert "\x1b" in run("--lake", lake.path, "export", "sql", query, "--plain").stdout


def test_the_shell_reads_its_own_folder_in_the_time_zone_of_queries(lake, tmp_path):
    lake.ingest(intraday([10], datetime(2024, 3, 4, 20, tzinfo=UTC)), "5m")
    copy = shutil.copytree(lake.path, tmp_path / "copy")
    lake.ingest(intraday([20], datetime(2024, 3, 5, 20, tzinfo=UTC)), "5m")
    (copy / ".views.sql.draft").mkdir()  # views.sql cannot be rewritten, even by the superuser
    query, words = "select ts::date as day, close from bars_5m;", ["--lake", copy, "sql", "--format", "csv"]
    shell = mdlake(*words, stdin=query, TZ="Asia/Tokyo")
    assert shell.stdout.split() == run(*words, query).stdout.split() == ["day,close", "2024-03-04,10.0"]
    [prompt] = (line for line in (copy / "views.sql").read_text("utf-8").splitlines() if ".prompt" in line)
    assert f'{lake.path.parent.name}/lake> "' in prompt


def test_scratch_files_last_only_as_long_as_a_frame_needs_them(tmp_path, monkeypatch):
    lake = make_lake(tmp_path / "lake")
    runs = [lake.ingest(daily([100 + number] * 5)).run for number in range(6)]
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    bars = lake.bars(as_of=runs[0])
    weeks = lake.features({"first": "open"}, timeframe="1w", as_of=runs[1])
    for number, each in [*enumerate(runs)] * 2:
        assert lake.bars(as_of=each).collect()["close"][0] == 100 + number
    assert (bars.collect()["close"][0], len(list(scratch.iterdir())) <= 8) == (100, True)
    assert weeks.collect()["first"].to_list() == [101]
    del bars, weeks, lake
    gc.collect()
    assert list(scratch.iterdir()) == []
