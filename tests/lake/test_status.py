"""The verdict, and `on_finish`."""

import json
import subprocess
import sys
from datetime import timedelta

import pytest

from mdlake import Lake, UsageError
from mdlake.events import Notice, Progress
from mdlake.render.status import findings
from mdlake.sync import on_finish
from tests.cli.terminal import run
from tests.fakes.server import Loopback
from tests.support import Desk, actions, daily, mdlake, night_of, sessions

DAYS = sessions(40)


def test_a_good_night_is_trusted_until_the_next_is_overdue(desk):
    assert desk.lake.status().exit_code == 1
    desk.serve(daily([100] * 10 + [50] * 5), actions((DAYS[10], "split", 2)))
    desk.refresh(DAYS[10])
    status = desk.lake.status()
    assert (status.verdict, status.splits["date"].to_list()) == ("trusted", [DAYS[10]])
    assert status.markets.select("market", "complete", "current").rows() == [("US", DAYS[10], 1)]
    desk.clock.now = night_of(DAYS[11])
    assert desk.lake.status().exit_code == 0
    desk.clock.now += timedelta(hours=8)
    assert (desk.lake.status().exit_code, desk.lake.status().troubles) == (3, ["stale"])


def test_a_failure_counts_until_the_symbol_succeeds(desk):
    for symbol in ("AAA", "BBB"):
        desk.serve(daily([10] * 5, symbol))
    desk.yahoo.forget("BBB")
    desk.refresh(DAYS[4])
    desk.refresh(DAYS[4], "AAA")
    assert desk.lake.status().failed.select("symbol", "cause", "serious").rows() == [
        ("BBB", "unknown symbol", True)
    ]
    desk.serve(daily([10] * 5, "BBB"))
    desk.refresh(DAYS[4], "BBB")
    assert desk.lake.status().exit_code == 0


def test_a_bad_bar_and_a_halt_stay_listed_but_stop_counting(desk):
    desk.serve(daily([10] * 30, high=[10.0] * 4 + [9.0] + [10.0] * 25))
    desk.serve(daily([10] * 4, "HALT"))
    desk.refresh(DAYS[4])
    assert desk.lake.status().troubles == ["stale", "quarantine"]
    desk.refresh(DAYS[29])
    status = desk.lake.status()
    assert (status.exit_code, status.stale["symbol"].to_list(), status.quarantine["rows"].sum()) == (
        0,
        ["HALT"],
        1,
    )


def test_a_lake_that_was_never_filled_has_no_data(desk):
    desk.lake.add("AAA")
    ended = run("--lake", desk.lake.path, "status")
    assert (ended.returncode, ended.stdout.split(":")[0]) == (1, "NO DATA")


def test_each_stale_series_is_given_the_step_that_can_help(desk):
    for symbol, days in {"GONE": 5, "IDLE": 5, "LATE": 4, "WELL": 5}.items():
        desk.serve(daily([10] * days, symbol))
    desk.refresh(DAYS[3])
    desk.yahoo.forget("GONE")
    desk.refresh(DAYS[4], ["GONE", "LATE", "WELL"])
    steps = {each.text.split(":")[0]: each.command for each in findings(desk.lake.status())["stale"]}
    assert steps == {"GONE": "delist SYMBOL --on DATE", "IDLE": "refresh", "LATE": "gaps --all"}


def test_a_recent_held_row_is_not_lost_among_old_ones(desk):
    for symbol, bad in {"OLD": 2, "NEW": 28}.items():
        desk.serve(daily([10] * 30, symbol, high=[10.0 - (day == bad) for day in range(30)]))
    desk.refresh(DAYS[29])
    assert [each[:2] for each in findings(desk.lake.status())["quarantine"]] == [
        (True, "1 row, high below low: NEW"),
        (False, "1 row, high below low: OLD"),
    ]


def test_a_running_run_is_told_from_a_killed_one(desk):
    desk.serve(daily([10] * 5))
    seen = set()
    desk.lake.events.subscribe(Progress, lambda _: seen.update(desk.lake.status().runs["status"]))
    desk.refresh(DAYS[4])
    assert seen == {"running"}
    dying = """import os, sys, mdlake, mdlake.events
lake = mdlake.Lake(sys.argv[1])
lake.events.subscribe(mdlake.events.Progress, lambda _: os._exit(9))
lake.refresh()"""
    subprocess.run([sys.executable, "-c", dying, desk.lake.path], check=False)
    assert desk.lake.status().runs.select("status", "serious").row(-1) == ("killed", True)


def test_the_commands_print_a_verdict_and_gaps_without_loading_a_calendar_for_status(tmp_path):
    Lake.init(tmp_path, empty=True).ingest(daily([10, 10], date=[DAYS[0], DAYS[2]]))
    screen = mdlake("--lake", tmp_path, "status", PYTHONPROFILEIMPORTTIME="1")
    assert (screen.returncode, screen.stdout.split(":")[0]) == (3, "NOT TRUSTED")
    assert "`mdlake gaps`" in screen.stdout
    assert "polars" in screen.stderr and "exchange_calendars" not in screen.stderr
    assert "rich.text" not in screen.stderr and "jobs.nightly" not in screen.stderr
    assert json.loads(run("--lake", tmp_path, "status", "--format", "json").stdout)["troubles"] == ["stale"]
    assert f"{DAYS[1]}  {DAYS[1]}     1  open" in run("--lake", tmp_path, "gaps").stdout


def hooked(tmp_path, yahoo, target, more=""):
    desk = Desk(tmp_path / "lake", yahoo, f"on_finish = {json.dumps(target)}\n{more}")
    desk.serve(daily([10] * 3))
    desk.notices = []
    desk.lake.events.subscribe(Notice, lambda notice: desk.notices.append(notice.message))
    return desk


def test_a_command_gets_the_summary_of_good_and_failed_runs_and_no_shell(tmp_path, yahoo, monkeypatch):
    monkeypatch.setenv("OUT", str(out := tmp_path / "a b; echo $HOME.json"))
    copy = "import sys; open(sys.argv[1], 'w').write(sys.stdin.read())"
    desk = hooked(tmp_path, yahoo, f'"{sys.executable}" -c "{copy}" ${{OUT}}')
    desk.refresh(DAYS[2])
    summary = json.loads(out.read_text())
    assert (summary["status"], summary["inserted"], summary["failures"]) == ("done", 3, [])
    with (desk.lake.path / "lake.toml").open("a") as settings:
        settings.write('[features]\nbad = "nonsense(1)"\n')
    with pytest.raises(UsageError):
        desk.refresh(DAYS[2])
    assert json.loads(out.read_text())["status"] == "failed"


@pytest.mark.parametrize(
    ("target", "problem"),
    [
        ([sys.executable, "-c", "import time; time.sleep(60)"], "stopped after"),
        (["no-such-program"], "did not start"),
        ("${NOT_SET_ANYWHERE}", "the environment has no NOT_SET_ANYWHERE"),
    ],
)
def test_a_command_that_fails_costs_one_line(tmp_path, yahoo, monkeypatch, target, problem):
    monkeypatch.setattr(on_finish, "TIME_LIMIT_SECONDS", 0.2)
    desk = hooked(tmp_path, yahoo, target)
    assert desk.refresh(DAYS[2]).exit_code == 0
    assert [problem in notice for notice in desk.notices] == [True]


def test_a_webhook_is_called_and_its_secret_is_never_told(tmp_path, yahoo, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret")
    with Loopback() as hook:
        desk = hooked(tmp_path, yahoo, f"{hook.url}/hook/${{TOKEN}}")
        desk.refresh(DAYS[2])
        hook.drop()
        desk.refresh(DAYS[2])
    assert hook.requests == [("/hook/s3cret", {})] * 2
    assert len(desk.notices) == 2 and "answered 404" in desk.notices[0]
    assert "s3cret" not in str(desk.notices)
