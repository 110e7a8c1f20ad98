"""The scheduler on a fake clock, with APScheduler's own triggers and executors, and real jobs."""

import plistlib
import shlex
import signal
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import polars as pl
import pytest

from mdlake import Lake, UsageError
from mdlake.events import Bus, GapFillRequest, Notice, Progress
from mdlake.store import tables
from mdlake.store.store import Store
from tests.fakes.databento import KEY, FakeDatabento
from tests.support import column, daily, make_lake, mdlake, night_of, sessions

QUIET = "[scans]\n[features]\n[refresh]\nfundamentals_days = 0\nintraday_first_days = 2\n"
SIMULATED = (
    '[routes]\nequity = "simulated"\ncrypto = "simulated"\n[providers.simulated]\nbackoff_seconds = 0\n'
)


def simulated(path, clock, schedule="", top="", **symbols):
    lake = make_lake(path, clock, f"{top}\n{QUIET}{SIMULATED}[schedule]\n{schedule}")
    for symbol, timeframes in symbols.items():
        lake.add(symbol.replace("_", "-" if "USDT" in symbol else "."), timeframes=timeframes.split())
    return lake


def at(text):
    return datetime.fromisoformat(f"2024-{text}").replace(tzinfo=UTC)


def stay_awake(lake, scheduler, clock, until):
    scheduler.settle()
    while (due := lake.next_runs()["next"].min()) <= until:
        clock.now = due
        scheduler.settle()
    clock.now = until
    scheduler.settle()


def starts(lake, command):
    return [f"{each:%m-%d %H:%M}" for each in lake.runs().filter(command=command)["started"]]


def test_a_week_with_easter_a_clock_change_and_a_sleep(tmp_path, clock):
    settings = "crypto_minutes = 1440\nscan_minutes = 720"
    lake = simulated(tmp_path, clock, settings, SPY="1d 1h", SAN_XMAD="1d", BTC_USDT="1d 5m")
    with lake.scheduler() as scheduler:
        stay_awake(lake, scheduler, clock, at("03-27 15:00"))
        clock.now = at("03-28 18:10")  # asleep through a close of each market
        stay_awake(lake, scheduler, clock, at("04-02 22:00"))
        status = lake.status()

    # Both close on Good Friday. Madrid also closes on Monday, and its clocks go forward on Sunday.
    assert starts(lake, "refresh XMAD") == ["03-27 12:00", "03-28 18:10", "04-02 16:15"]
    assert starts(lake, "refresh US") == [
        "03-27 12:00",
        "03-28 18:10",
        "03-28 20:45",
        "04-01 20:45",
        "04-02 20:45",
    ]
    nights = ["03-29", "03-30", "03-31", "04-01", "04-02"]
    assert starts(lake, "refresh CRYPTO") == [
        "03-27 12:00",
        "03-28 18:10",
        *(f"{day} 00:45" for day in nights),
    ]
    assert starts(lake, "crypto_ingestion") == ["03-28 18:10", *(f"{day} 00:00" for day in nights)]
    session = ["14:30", "15:30", "16:30", "17:30", "18:30", "19:30", "20:00"]
    assert starts(lake, "equity_ingestion US") == [
        "03-27 14:30",
        *(f"03-28 {time}" for time in ["18:10", *session[4:]]),
        *(f"{day} {time}" for day in ("04-01", "04-02") for time in session),
    ]
    assert set(lake.runs()["status"]) == {"done"}
    assert lake.bars("SPY", "1h").collect()["ts"].max() == at("04-02 19:30")
    assert (status.verdict, status.scheduler["state"].item()) == ("trusted", "running")
    assert lake.status().scheduler.select("state", "serious").row(0) == ("stopped", False)


def test_the_five_minute_job_fetches_crypto_intraday_bars_and_nothing_else(tmp_path, clock):
    told = tmp_path / "told"
    append_a_dot = 'import sys; open(sys.argv[1], "a").write(".")'
    on_finish = f"on_finish = {[sys.executable, '-c', append_a_dot, str(told)]}"
    lake = simulated(tmp_path / "lake", clock, top=on_finish, BTC_USDT="1d 5m", ETH_USDT="1d")
    with lake.scheduler() as scheduler:
        stay_awake(lake, scheduler, clock, at("03-27 12:16"))
    assert starts(lake, "crypto_ingestion") == ["03-27 12:00", "03-27 12:05", "03-27 12:10", "03-27 12:15"]
    fetched = "from run_items join runs using (run) where command = 'crypto_ingestion'"
    assert lake.sql(f"select distinct symbol, timeframe {fetched}").rows() == [("BTC-USDT", "5m")]
    assert lake.bars("BTC-USDT", "5m").collect()["ts"].max() == at("03-27 12:10")
    assert told.read_text() == "."  # the one refresh
    assert "BTC-USDT" in (lake.path / "reports/latest.html").read_text(encoding="utf-8")
    assert lake.status().runs["command"].to_list() == ["refresh CRYPTO", "crypto_ingestion"]

    clock.now = at("03-27 13:01")
    with lake.scheduler() as scheduler:  # a restart makes up for nine turns with one
        scheduler.settle()
    assert starts(lake, "crypto_ingestion")[4:] == ["03-27 13:01"]
    assert len(starts(lake, "refresh CRYPTO")) == 1


def test_a_slow_job_neither_piles_up_nor_holds_up_another(tmp_path, clock):
    lake = simulated(tmp_path, clock, "scan_minutes = 0", BTC_USDT="5m")
    entered, release = threading.Event(), threading.Event()

    def hold_the_first(_):
        if not entered.is_set():
            entered.set()
            assert release.wait(60)

    with lake.scheduler() as scheduler:
        scheduler.settle()
        lake.events.subscribe(Progress, hold_the_first)
        for minute in (1, 6, 11, 16):
            clock.now = at(f"03-27 12:{minute:02}")
            scheduler.tick()
            assert entered.wait(60)
        ended = threading.Event()
        lake.events.subscribe(Notice, lambda notice: "refresh US" in notice.message and ended.set())
        lake.add("SPY")
        scheduler.tick()
        assert ended.wait(60)
        release.set()
        scheduler.settle()
    assert starts(lake, "crypto_ingestion") == ["03-27 12:01", "03-27 12:16"]


def test_a_failed_refresh_is_retried_stops_no_other_and_is_not_forgotten(tmp_path, clock):
    lake = simulated(tmp_path, clock, "scan_minutes = 0", ZZZ="1d", BTC_USDT="1d")
    clock.now = at("03-28 23:00")
    with lake.scheduler() as scheduler:
        stay_awake(lake, scheduler, clock, at("03-31 12:00"))
        status = lake.status()
    assert starts(lake, "refresh US") == ["03-28 23:00", "03-28 23:15", "03-28 23:30", "03-28 23:45"]
    assert len(starts(lake, "refresh CRYPTO")) == 4
    assert status.failed["symbol"].to_list() == ["ZZZ"]
    assert status.runs.filter("serious")["command"].to_list() == ["refresh US"]
    assert "ZZZ" in status.jobs.filter(job="refresh US")["message"].item()


def test_settings_are_read_again_and_a_broken_file_keeps_the_old_ones(tmp_path, clock):
    lake, notices = simulated(tmp_path, clock, "after_close_minutes = 60", SPY="1d"), []
    lake.events.subscribe(Notice, lambda notice: notices.append(notice.message))
    file = tmp_path / "lake.toml"
    with lake.scheduler() as scheduler:
        scheduler.settle()
        for old, new in (("= 60", "= 90"), ("= 90", "= soon")):
            file.write_text(file.read_text().replace(old, new))
            scheduler.settle()
            scheduler.settle()
            assert lake.next_runs().filter(job="refresh US")["next"].item() == at("03-27 21:30:20")
    assert sum("last good settings" in notice for notice in notices) == 1


def test_the_scan_requests_an_overdue_series_and_the_fill_follows(tmp_path, clock):
    lake, requests = simulated(tmp_path, clock, "crypto_minutes = 0\nscan_minutes = 60", BTC_USDT="5m"), []
    lake.events.subscribe(GapFillRequest, requests.append)
    with lake.scheduler() as scheduler:
        stay_awake(lake, scheduler, clock, at("03-27 15:30"))
    assert requests == [GapFillRequest("BTC-USDT", "5m", at("03-27 12:00"), at("03-27 14:55"))]
    assert starts(lake, "continuity_scan") == starts(lake, "gap_fill") == ["03-27 15:02"]
    assert lake.bars("BTC-USDT", "5m").collect()["ts"].max() == at("03-27 14:55")


def test_a_request_from_another_program_is_served(tmp_path, yahoo, redis):
    days, bars = sessions(30), daily(range(100, 130))
    yahoo.now = night_of(days[-1])
    lake = make_lake(tmp_path, lambda: yahoo.now, QUIET + redis.settings, yahoo=yahoo)
    yahoo.serve("AAA", bars.filter(bars["date"] != days[10]))
    lake.add("AAA")
    stop, done = threading.Event(), {"refresh US": threading.Event(), "gap_fill": threading.Event()}
    lake.events.subscribe(
        Notice, lambda notice: done.get(notice.message.split(":")[0], threading.Event()).set()
    )
    with pytest.MonkeyPatch.context() as patch:
        fixed = type("Fixed", (datetime,), {"now": staticmethod(lambda zone: yahoo.now)})
        patch.setattr("apscheduler.schedulers.base.datetime", fixed)
        running = threading.Thread(target=lake.schedule, args=[stop])
        running.start()
        try:
            assert done["refresh US"].wait(60)
            assert column(lake, "select state from gaps") == ["empty at the provider"]
            yahoo.serve("AAA", bars)
            day = f"{days[10]}T00:00:00Z"
            request = f'{{"symbol": "AAA", "timeframe": "1d", "first": "{day}", "last": "{day}"}}'
            assert redis.client().publish("GAP_FILL_REQUEST", request) == 1
            assert done["gap_fill"].wait(60)
        finally:
            stop.set()
            running.join()
    assert lake.bars("AAA").collect().height == 30


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(("end", "state"), [("SIGTERM", "stopped"), ("SIGKILL", "dead")])
def test_one_scheduler_a_lake_and_status_tells_how_it_ended(tmp_path, end, state):
    lake = simulated(tmp_path, lambda: datetime.now(UTC), SPY="1d")
    command = [sys.executable, "-m", "mdlake", "--lake", tmp_path, "schedule"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("refresh US: done" in line for line in process.stderr)
            with pytest.raises(UsageError, match="already runs"):
                lake.schedule()
        finally:
            process.send_signal(getattr(signal, end))
            process.communicate()
    assert lake.status().scheduler.select("state", "serious").row(0) == (state, state == "dead")
    if state == "dead":
        assert "! Scheduler    dead" in mdlake("--lake", tmp_path, "status").stdout
        lake.refresh()
        assert "scheduler" not in lake.status().troubles
    else:
        assert process.returncode == 0


def test_small_runs_do_not_push_last_night_out_of_status(tmp_path, clock):
    lake = simulated(tmp_path, clock)
    lake.ingest(daily([10, 11, 12]))
    lake.add("SPY")
    clock.now += timedelta(days=2)
    lake.refresh_fundamentals()
    assert lake.status().runs["command"].to_list() == ["ingest", "fundamentals"]


def test_a_long_ledger_is_joined_into_few_files_and_keeps_every_run(lake):
    lake.ingest(daily([10]))
    model = lake.runs().drop("run")
    for _ in range(2):
        with Store.open(lake.path, Bus()).transaction() as tx:
            for _ in range(10):
                first = tx.serial("run", 5_000)
                tx.append(
                    tables.RUNS, pl.DataFrame({"run": range(first, first + 5_000)}).join(model, how="cross")
                )
        last = lake.ingest(daily([10])).run
    assert lake.runs()["run"].to_list() == list(range(1, last + 1))
    assert len(list((lake.path / "runs").iterdir())) <= 5


def test_each_scheduled_run_has_its_own_cost_limit(tmp_path, clock, monkeypatch):
    monkeypatch.setenv("DATABENTO_API_KEY", KEY)
    with FakeDatabento() as fake:
        fake.price = 1
        fake.serve("A", daily([10] * 90))
        lake = make_lake(tmp_path, clock, f'{QUIET}[providers.databento]\nurl = "{fake.url}"\nmax_cost = 1\n')
        lake.add("A", provider="databento")
        with lake.scheduler() as scheduler:
            stay_awake(lake, scheduler, clock, at("03-27 21:00"))
    assert lake.runs().filter(command="refresh US")["status"].to_list() == ["done", "done"]


def test_the_windows_entry_keeps_an_awkward_path_whole(tmp_path):
    lake = Lake.init(tmp_path / "Çağrı's 5% & more", empty=True)
    task = ElementTree.fromstring(lake.startup_entry("windows").encode("ascii"))
    assert task.findtext(".//{*}Arguments") == f'-m mdlake --lake "{lake.path}" schedule'
    assert task.findtext(".//{*}ExecutionTimeLimit") == "PT0S"
    with pytest.raises(UsageError, match="variable"):
        Lake.init(tmp_path / "%TEMP%", empty=True).startup_entry("windows")


@pytest.mark.skipif(sys.platform == "win32", reason="such a folder cannot exist")
def test_entries_keep_an_awkward_path_whole(tmp_path):
    lake = Lake.init(tmp_path / 'it\'s "50\\%" $HOME; <&>', empty=True)
    words = [sys.executable, "-m", "mdlake", "--lake", str(lake.path), "schedule"]
    assert plistlib.loads(lake.startup_entry("launchd").encode())["ProgramArguments"] == words

    unit = lake.startup_entry("systemd")
    assert f'"{tmp_path.resolve()}/it\'s \\"50\\\\%%\\" $$HOME; <&>" "schedule"\n' in unit

    line = lake.startup_entry("cron").splitlines()[-1]
    assert "%" not in line.replace("'\\%", "")
    assert shlex.split(line.replace("\\%", "%"))[1:-3] == words
    with pytest.raises(UsageError, match="line break"):
        Lake.init(tmp_path / "two\nlines", empty=True).startup_entry("cron")
