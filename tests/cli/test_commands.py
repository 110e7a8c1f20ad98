"""The commands, run as a user runs them."""

import io
import json
import re
import signal
import subprocess
import sys
import time
import tomllib

import msgspec
import polars as pl
import pytest

from mdlake import Lake
from mdlake.config import Settings
from tests.cli.terminal import run
from tests.support import closes, daily, mdlake


def test_the_demo_fills_a_lake_of_its_own_and_can_run_again(tmp_path, lake):
    first = mdlake("demo", cwd=tmp_path, MDLAKE_PATH=str(lake.path))
    assert first.returncode == 0
    assert re.search(r"Symbols +47 requested, 47 succeeded, 0 failed", first.stdout)
    assert lake.runs().is_empty()
    assert Lake(tmp_path / "demo-lake").sql("from latest_1d").height == 47
    for suggestion in re.findall(r'mdlake --lake demo-lake (\w+) "(.*)"', first.stderr):
        assert run("--lake", tmp_path / "demo-lake", *suggestion).returncode == 0
    assert "digest --open" in first.stderr and (tmp_path / "demo-lake/reports/latest.html").exists()
    assert run("--lake", tmp_path / "demo-lake", "demo").stdout.startswith("Run 3 (refresh): done")


def test_the_demo_keeps_out_of_a_real_lake(lake):
    result = run("--lake", lake.path, "demo")
    assert (result.returncode, lake.runs().height) == (2, 0)
    assert "not a demo lake" in result.stderr


def test_refresh_makes_the_lake_that_a_fresh_clone_lacks(tmp_path):
    (tmp_path / "lake").mkdir()
    (tmp_path / "lake/README.md").touch()
    routes = "".join(f'{name} = "simulated"\n' for name in ("equity", "crypto", "fx", "macro", "future"))
    (tmp_path / "lake/lake.toml").write_text(f"[routes]\n{routes}")
    result = mdlake("refresh", "SPY", cwd=tmp_path)
    assert (result.returncode, "Made a new lake" in result.stderr) == (0, True)
    assert Lake(tmp_path / "lake").sql("select timeframes from runs").item() == "1h,1d"


@pytest.mark.parametrize("command", [["refresh"], ["add", "AAPL"], ["runs"], ["sql", "select 1"]])
def test_a_mistyped_lake_is_an_error_and_makes_nothing(tmp_path, command):
    result = run("--lake", tmp_path / "lkae", *command)
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "does not exist" in result.stderr and "mdlake init" in result.stderr


def test_the_commented_settings_are_the_defaults(tmp_path):
    assert mdlake("init", "--empty", MDLAKE_PATH=str(tmp_path)).returncode == 0
    text = (tmp_path / "lake.toml").read_text().split("\n\n", 1)[1]
    before = Lake(tmp_path).sql("from latest_1d").columns
    (tmp_path / "lake.toml").write_text(uncommented := re.sub(r"(?m)^# ", "", text))
    settings = msgspec.convert(tomllib.loads(uncommented), Settings)
    assert msgspec.structs.replace(settings, features=None, scans=None, providers={}) == Settings()
    assert settings.provider("yahoo") == Settings().provider("yahoo")
    Lake(tmp_path).ingest(daily([1]))
    assert Lake(tmp_path).sql("from latest_1d").columns == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("[gate]\nstrct = true", "unknown key 'gate.strct'. Did you mean 'strict'?"),
        ("[feature]\nx = 'close'", "Did you mean 'features'?"),
        ("[providers.yahoo]\nurll = 'http://127.0.0.1:1'", "Did you mean 'url'?"),
        ("[providers.yaho]\nurl = 'http://127.0.0.1:1'", "Did you mean 'yahoo'?"),
        ("[routes]\nequity = 'kraken'", "kraken has no EQUITY"),
        ("[refresh]\noverlap_days = 'five'", "refresh.overlap_days"),
        ("[gate\nstrict = true", "line 1"),
        ("[scans]\nmine = 'close > smaa(close, 5)'", "^^^^"),
    ],
)
def test_bad_settings_are_named_before_anything_runs(lake, settings, message):
    (lake.path / "lake.toml").write_text(settings)
    result = run("--lake", lake.path, "refresh")
    assert (result.returncode, lake.runs().height) == (2, 0)
    assert message in result.stderr and "lake.toml" in result.stderr


def test_add_takes_a_file_of_500(lake, tmp_path, data):
    symbols = [
        path.name.split("_")[0].replace(".", "-") for path in (data / "universe/sp500_2013_2018").iterdir()
    ]
    (tmp_path / "list.txt").write_text("\r\n".join(["Symbol", *symbols, ""]), encoding="utf-8-sig")
    result = run(
        "--lake", lake.path, "add", "--file", tmp_path / "list.txt", "--universe", "sp500", "--format", "csv"
    )
    assert sorted(pl.read_csv(io.StringIO(result.stdout))["symbol"]) == sorted(
        name.replace("-", ".") for name in symbols
    )
    assert lake.sql("select count(*) from members where universe = 'sp500'").item() == 505


def test_a_partly_failed_refresh_exits_3_and_says_why(desk):
    desk.serve(daily([10, 11]))
    desk.lake.add("NOPE")
    result = run("--lake", desk.lake.path, "refresh")
    assert "`mdlake map`" in result.stdout
    assert result.returncode == 3
    assert re.search(r"Failed +NOPE \(1d\): .*NOPE", result.stdout)
    assert (
        run("--lake", desk.lake.path, "runs", "1").stdout.splitlines()[1:4] == result.stdout.splitlines()[1:4]
    )
    items = json.loads(run("--lake", desk.lake.path, "runs", "1", "--format", "json").stdout)
    assert [(item["symbol"], item["status"], item["inserted"]) for item in items] == [
        ("AAA", "succeeded", 2),
        ("NOPE", "failed", 0),
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_ends_a_hung_refresh_and_keeps_what_arrived(desk):
    desk.serve(daily([10, 11]))
    desk.serve(daily([10, 11], "SLOW"))
    desk.yahoo.hang(when=lambda path, query: path.endswith("SLOW"))
    command = [sys.executable, "-m", "mdlake", "--lake", desk.lake.path, "refresh"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not closes(desk.lake):
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert "Interrupted" in process.communicate()[1]
    assert (process.returncode, closes(desk.lake)) == (130, [10, 11])
    assert desk.lake.runs()["status"].to_list() == ["interrupted"]


def test_sql_prints_in_each_format_and_opens_the_shell(lake):
    lake.ingest(daily([645.57, 600.5]))
    query = "select symbol, close from bars_1d order by date"

    def printed(*arguments):
        return run("--lake", lake.path, "sql", *arguments).stdout

    assert printed(query) == "symbol   close\nAAA     645.57\nAAA     600.50\n"
    assert printed(query, "--format", "csv") == "symbol,close\nAAA,645.57\nAAA,600.5\n"
    assert json.loads(printed(query, "--format", "json"))[0] == {"symbol": "AAA", "close": 645.57}
    assert printed("select interval 1 month as wait", "--format", "csv") == "wait\n1 month\n"
    assert "645.57" in mdlake("--lake", lake.path, "sql", stdin=f"{query};").stdout


def test_bad_sql_is_a_usage_error(lake):
    result = mdlake("--lake", lake.path, "sql", "from bars_1day")
    assert (result.returncode, result.stdout) == (2, "")
    assert "bars_1d" in result.stderr.replace("bars_1day", "") and "Traceback" not in result.stderr


def test_text_cannot_drive_the_terminal(lake):
    result = run("--lake", lake.path, "sql", "select chr(27) || '[2J[bold]x' as name")
    assert result.stdout == "name\n [2J[bold]x\n"


def test_map_and_remove(lake):
    lake.add("BTC-USDT")
    mapped = run("--lake", lake.path, "map", "BTC/USDT", "kraken", "BTC/USDT", "--use", "--format", "json")
    assert [row["provider"] for row in json.loads(mapped.stdout)] == ["binance", "kraken"]
    assert run("--lake", lake.path, "remove", "btc-usdt").returncode == 0
    assert lake.sql("select provider, active from instruments").rows() == [("kraken", False)]


def test_help_loads_no_heavy_library():
    probe = "import sys, mdlake.cli; print({'polars', 'duckdb', 'pandas', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "set()\n"
