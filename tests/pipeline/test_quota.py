"""A provider that cuts the lake off with a bare 429, as Yahoo does after about 950 requests."""

import threading
from datetime import date, timedelta

import polars as pl
import pytest

from mdlake import Lake
from mdlake.providers.quota import Quota
from mdlake.providers.rate_limit import Budget
from tests.schedule.conftest import clock  # noqa: F401
from tests.support import Clock, Desk, daily, night_of, sessions

DAYS = sessions(8)
HOUR = timedelta(hours=1)
QUIET = "[scans]\n[features]\n[refresh]\nfundamentals_days = 0\n"
GREETING = 2  # the cookie and the crumb count against the quota too


def crowded(path, yahoo, count, quota, settings=QUIET, unknown=0):
    """A desk with `count` symbols, of which Yahoo does not know the first `unknown`."""
    desk, symbols = Desk(path, yahoo, settings), [f"S{number:02}" for number in range(count)]
    for symbol in symbols[unknown:]:
        yahoo.serve(symbol, daily([10] * len(DAYS), volume=[1000.0 + day for day in range(len(DAYS))]))
    desk.lake.add(symbols)
    yahoo.quota = quota and quota + GREETING
    return desk


def reached(desk, day):
    return desk.lake.sql(f"select count(*) from bars_1d where date = '{day}'").item()


def asked(desk, at, *arguments, **options):
    desk.yahoo.requests.clear()
    desk.refresh(at, *arguments, **options)
    return sorted({symbol for symbol, _ in desk.yahoo.charts})


def test_every_symbol_loads_over_successive_runs_and_each_says_how_far_it_came(tmp_path, yahoo):
    desk, night = crowded(tmp_path, yahoo, 50, quota=19), night_of(DAYS[2])
    first = desk.refresh(night)
    assert (first.status, first.exit_code, first.failures["reason"].n_unique()) == ("partial", 3, 1)
    assert first.message == (
        "19 of 50 series from yahoo are done, and the other 31 wait for its quota. "
        "Run again after 2024-03-07 00:30 UTC to go on from here. It will take about 2 more runs."
    )
    assert desk.lake.status().verdict == "not trusted"

    yahoo.over_quota = 0
    second = desk.refresh(night + HOUR)
    assert second.message.startswith("38 of 50 series") and "after 2024-03-07 01:30 UTC" in second.message
    assert yahoo.over_quota == 1  # the limit is remembered, so one refusal is enough

    third = desk.refresh(night + 2 * HOUR)
    assert (third.exit_code, third.requested, reached(desk, DAYS[2])) == (0, 12, 50)
    assert desk.lake.status().verdict == "trusted"

    for day in DAYS[3:5]:
        codes = [desk.refresh(night_of(day) + hours * HOUR).exit_code for hours in range(3)]
        assert (codes, reached(desk, day), desk.lake.status().verdict) == ([3, 3, 0], 50, "trusted")


def test_a_cut_off_gives_one_reason_although_some_symbols_ran_out_of_attempts_first(tmp_path, yahoo):
    report = crowded(tmp_path, yahoo, 9, quota=5).refresh(DAYS[2])
    reason = "Not fetched, because yahoo's request limit was reached. Run again after 2024-03-07 00:30 UTC."
    assert report.failures["reason"].to_list() == [reason] * 4


def test_one_run_a_night_reaches_every_symbol_in_turn_however_many_are_unknown(tmp_path, yahoo):
    desk = crowded(tmp_path, yahoo, 30, quota=10, unknown=12)
    for day in DAYS[:3]:
        desk.refresh(day)
    assert reached(desk, DAYS[0]) == 18
    for day in DAYS[3:6]:
        desk.refresh(day)
    assert reached(desk, DAYS[3]) == 18


def test_a_night_ends_although_unknown_symbols_would_fill_the_quota(tmp_path, yahoo):
    desk, night = crowded(tmp_path, yahoo, 21, quota=10, unknown=12), night_of(DAYS[1])
    reports = [desk.refresh(night + hours * HOUR) for hours in range(3)]
    assert ["rate limited" in report.failures["cause"] for report in reports] == [True, True, False]
    assert reached(desk, DAYS[1]) == 9


def test_a_run_that_comes_too_early_costs_one_request_and_a_longer_ban_doubles_the_wait(tmp_path, yahoo):
    desk, night = crowded(tmp_path, yahoo, 12, quota=6), night_of(DAYS[1])
    yahoo.quota_window = 3 * HOUR
    desk.refresh(night)
    assert len(asked(desk, night + HOUR / 4)) == 1
    assert "after 2024-03-06 00:30 UTC" in desk.lake.runs()["message"][-1]
    assert "after 2024-03-06 02:30 UTC" in desk.refresh(night + HOUR).message
    assert desk.refresh(night + 3 * HOUR).exit_code == 0


def test_what_is_current_is_left_out_only_to_save_a_scarce_quota(tmp_path, yahoo):
    desk, night = crowded(tmp_path, yahoo, 8, quota=None), night_of(DAYS[1])
    assert [len(asked(desk, night)) for _ in range(2)] == [8, 8]

    night, yahoo.quota = night_of(DAYS[2]), 5 + GREETING
    desk.refresh(night)
    assert len(asked(desk, night + HOUR)) == 3
    assert asked(desk, night + 2 * HOUR) == []
    assert desk.lake.status().verdict == "trusted"
    assert asked(desk, night + 2 * HOUR, "S01") == ["S01"]
    assert len(asked(desk, night + 3 * HOUR, start=DAYS[0])) > 4


def test_a_quota_that_has_grown_is_forgotten(tmp_path, yahoo):
    desk = crowded(tmp_path, yahoo, 12, quota=5)
    desk.refresh(DAYS[1])
    yahoo.quota = None
    assert [len(asked(desk, night_of(DAYS[2]))) for _ in range(2)] == [12, 12]


def test_a_passing_rate_limit_is_sat_out_and_the_slower_rate_is_remembered(tmp_path, yahoo):
    desk = crowded(tmp_path, yahoo, 12, quota=None)
    yahoo.fail(429, 6, when=lambda path, query: len(yahoo.charts) > 3)
    assert desk.refresh(DAYS[1]).exit_code == 0
    quota = Quota(tmp_path / ".store", "yahoo", yahoo.url, desk.clock)
    assert (quota.scarce, quota.spacing > 1.9 / 5000) == (False, True)


def test_fundamentals_take_at_most_half_of_what_bars_leave(tmp_path, yahoo):
    settings = "[scans]\n[features]\n[refresh]\nfundamentals_days = 1\n"
    desk, night = crowded(tmp_path, yahoo, 14, quota=10, settings=settings), night_of(DAYS[6])
    desk.refresh(night)
    assert yahoo.summaries == []
    yahoo.requests.clear()
    assert desk.refresh(night + HOUR).exit_code == 0
    assert (len(yahoo.charts), len(yahoo.summaries)) == (4, 3)


def test_gap_fills_take_at_most_half_of_what_bars_leave(tmp_path, yahoo):
    desk, night = crowded(tmp_path, yahoo, 14, quota=10), night_of(DAYS[6])
    earlier = [
        daily([10] * 19, f"S{number:02}", date(2024, 2, 5), volume=range(1, 20)) for number in range(14)
    ]
    desk.lake.ingest(pl.concat(earlier).filter(pl.col("date") != date(2024, 2, 6)))
    desk.refresh(night, start=DAYS[0])
    yahoo.requests.clear()
    assert desk.refresh(night + HOUR).failed == 0
    assert len(yahoo.charts) == 4 + 3


def test_the_scheduler_goes_on_when_the_quota_is_back(tmp_path, yahoo, clock):  # noqa: F811
    crowded(tmp_path, yahoo, 20, quota=8)
    lake, night = Lake(tmp_path, clock=clock), night_of(DAYS[1])
    clock.now = yahoo.now = night
    for _ in range(2):  # it is stopped and started once on the way
        with lake.scheduler() as scheduler:
            until = clock.now + 1.5 * HOUR
            while clock.now < until:
                scheduler.settle()
                clock.now = yahoo.now = clock.now + HOUR / 4
    refreshes = lake.runs().filter(command="refresh US")
    assert refreshes["status"].to_list() == ["partial", "partial", "done"]
    assert lake.sql("select count(*) from bars_1d").item() == 40


def test_writers_at_the_same_time_share_one_count(tmp_path):
    now = Clock()

    def spend():
        quota = Quota(tmp_path, "yahoo", None, now)
        for _ in range(25):
            quota.count_answer()
            quota.sync()

    watcher = Quota(tmp_path, "yahoo", None, now)
    threads = [threading.Thread(target=spend) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert watcher.sync() == 100
    assert watcher.cut_off(None) == now() + HOUR
    assert (Quota(tmp_path, "yahoo", None, now).limit, watcher.spare) == (100, 0)
    assert not Quota(tmp_path, "yahoo", "http://127.0.0.1:1", now).scarce
    now.now += timedelta(days=8)
    assert not Quota(tmp_path, "yahoo", None, now).scarce


def test_two_processes_together_keep_the_rate_of_one(tmp_path):
    budgets = [Budget(1 / 8, quota=Quota(tmp_path, "yahoo", None, Clock())) for _ in range(2)]
    calls = [0, 0]
    while (now := min(budget.opens for budget in budgets)) < 60:
        turn = [budget.opens for budget in budgets].index(now)
        budgets[turn].spend(now)
        budgets[turn].quota.count_answer()
        calls[turn] += 1
    assert sum(calls) == pytest.approx(8 * 60, rel=0.1)
    assert min(calls) > 60


@pytest.mark.parametrize("content", [b"", b"{", b'{"answered": 5}', b'{"limited": 1e300, "resumes": 1e300}'])
def test_a_corrupt_file_is_started_anew(tmp_path, content):
    (tmp_path / "quota-yahoo.json").write_bytes(content)
    quota = Quota(tmp_path, "yahoo", None, Clock())
    assert (quota.scarce, quota.resumes, quota.sync()) == (False, None, 0)
