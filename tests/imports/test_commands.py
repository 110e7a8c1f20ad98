import subprocess
import sys

import pytest

from tests.formats.test_as_saved import PLAIN


@pytest.fixture
def mdlake(tmp_path, monkeypatch):
    monkeypatch.delenv("MDLAKE_PATH", raising=False)

    def run(*arguments, stdin=None):
        command = [sys.executable, "-m", "mdlake", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, input=stdin, capture_output=True, text=True, encoding="utf-8"
        )

    return run


def test_a_dry_run_shows_what_was_inferred_and_makes_no_lake(mdlake, data, tmp_path):
    done = mdlake("import", "--dry-run", str(data / "exports/nasdaq_com"))
    assert done.returncode == 0
    for words in ["AAPL", "2,518 rows", "split-adjusted", "close=Close/Last", "273.36", "1 row: live quote"]:
        assert words in done.stdout
    assert list(tmp_path.iterdir()) == []


def test_in_from_a_pipe_and_out_again(mdlake, save, tmp_path):
    bad = save("date,open\n1,2\n")
    done = mdlake("import", "-", str(bad), "--symbol", "ACME", stdin=PLAIN)
    assert done.returncode == 3
    assert "2 inserted" in done.stdout
    assert mdlake("export", "bars").stdout.splitlines()[1].startswith("ACME,2024-01-12,1200.5,")
    assert mdlake("export", "features", "ACME").stdout.startswith("symbol,date,close,adj_close,factor,")
    assert mdlake("export", "sql", "select 1 a", "--format", "jsonl").stdout == '{"a":1}\n'
    assert "Wrote 1 row" in mdlake("export", "scan", "close > 1", "--to", "hits.txt").stderr
    assert (tmp_path / "hits.txt").read_text(encoding="utf-8") == "ACME"


def test_a_missing_file_is_bad_usage(mdlake):
    done = mdlake("import", "nowhere.csv")
    assert (done.returncode, "nowhere.csv" in done.stderr) == (2, True)
