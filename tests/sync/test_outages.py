"""Kills, outages and rivals."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from traceback import format_exception

import polars as pl
import psycopg
import pytest

from mdlake.events import Bus
from mdlake.model.errors import MdlakeError, UsageError
from mdlake.store.store import Store
from mdlake.sync.timescale.sync import sync_after
from tests.servers import free_port
from tests.support import PRICES, Desk, actions, daily, make_lake, mdlake
from tests.sync.server import PASSWORD

SYMBOLS = ["AAA", "BBB", "CCC"]


def after_a_run(lake):
    return sync_after(Store.open(lake.path, Bus()), lake.settings)


def point(lake, url):
    (lake.path / "lake.toml").write_text(f'[timescale]\nurl = "{url}"', encoding="utf-8")


class Market:
    """Three stocks on a loopback Yahoo, and the things that can happen to them."""

    def __init__(self, desk, chance):
        self.desk, self.lake, self.chance, self.today = desk, desk.lake, chance, 290
        closes = [[round(chance.uniform(97, 103), 2) for _ in range(600)] for _ in SYMBOLS]
        self.bars = {
            symbol: daily(each, symbol, date(2022, 10, 3))
            for symbol, each in zip(SYMBOLS, closes, strict=True)
        }
        self.events = {symbol: [] for symbol in SYMBOLS}
        self.days = self.bars["AAA"]["date"]

    def refresh(self):
        self.today += self.chance.choice([1, 2, 15])
        for symbol, bars in self.bars.items():
            self.desk.serve(bars.head(self.today + 1), actions(*self.events[symbol]))
        return self.desk.refresh(self.days[self.today]).run

    def split(self):
        symbol, day = self.chance.choice(SYMBOLS), self.days[self.today + 1]
        halved = pl.col(PRICES) / pl.when(pl.col("date") >= day).then(2).otherwise(1)
        self.bars[symbol] = self.bars[symbol].with_columns(halved)
        self.events[symbol].append((day, "split", 2.0))
        return self.refresh()

    def late_dividend(self):
        return self.lake.fix(*self._any_bar(), dividend=0.25).run

    def fix(self):
        return self.lake.fix(*self._any_bar(), volume=self.chance.randrange(1, 999)).run

    def remove(self):
        return self.lake.fix(*self._any_bar(), remove="bar").run

    def _any_bar(self):
        bars = self.lake.sql("select symbol, date from bars_1d order by all")
        return bars.row(self.chance.randrange(bars.height))


@pytest.mark.parametrize("seed", [1, 2])
def test_adjusted_bars_equal_duckdbs_whatever_happens(tmp_path, yahoo, copy, seed):
    chance = random.Random(seed)
    market = Market(Desk(tmp_path / "lake", yahoo, '[features]\navg = "sma(close, 3)"'), chance)
    lake, settings = market.lake, market.lake.path / "lake.toml"
    offline = settings.read_text(encoding="utf-8")

    def sync(allowance=None):
        """Only here is the database set, so that no other call syncs by the way."""
        copy.relay.allowance = allowance
        settings.write_text(f"{offline}\n{copy.settings}", encoding="utf-8")
        failure = after_a_run(lake)
        settings.write_text(offline, encoding="utf-8")
        return failure

    def adjusted():
        return set(lake.sql("from adjusted_1d").rows())

    market.refresh()
    assert sync() is None
    shown, runs, kills = adjusted(), [], 0
    steps = [market.refresh, market.split, market.late_dividend, market.fix, market.remove, None] * 2
    for step in [market.split, *chance.sample(steps, len(steps))]:
        if step:
            runs.append(step())
        elif runs:
            with suppress(UsageError):  # later runs have changed all that it did
                lake.undo(runs.pop(chance.randrange(len(runs))))
        kills += sync(chance.randrange(8_000, 20_000)) is not None
        found = set(copy.view("adjusted_1d").rows())
        assert found in (shown, adjusted())
        shown = found
        if chance.random() < 0.6:
            assert sync() is None
            shown = adjusted()
            assert set(copy.view("adjusted_1d").rows()) == shown
    assert kills >= 3 and sync() is None
    copy.assert_equals(lake)


def test_a_killed_first_sync_resumes_though_the_lake_has_moved_on(shared, copy):
    bars = pl.concat(daily([100] * 3000, symbol, date(2012, 1, 3)) for symbol in SYMBOLS)
    shared.ingest(bars.filter(pl.col("date").dt.year() < 2023))
    process = subprocess.Popen([sys.executable, "-m", "mdlake", "--lake", shared.path, "sync"])
    copy.relay.allowance, copy.relay.then = 1_100_000, process.kill
    assert process.wait() == -9
    [(kept,)] = copy.query("select count(*) from mdlake_store.bars_1d")
    assert 0 < kept < 9000
    copy.relay.allowance = None
    shared.ingest(bars)
    assert shared.sync().filter(table="bars_1d")["sent"].item() == 9000 - kept
    copy.assert_equals(shared)


def test_syncs_at_once_take_turns(shared, copy):
    shared.ingest(daily([100] * 50))
    with ThreadPoolExecutor(3) as pool:
        assert sorted(
            each.filter(table="bars_1d").height for each in pool.map(lambda _: shared.sync(), range(3))
        ) == [0, 0, 1]
    copy.assert_equals(shared)


@pytest.mark.parametrize(("allowance", "cause"), [(0, "timeout expired"), (100_000, "no answer in 4 s")])
def test_a_server_that_hangs_is_given_up_on(shared, copy, allowance, cause):
    shared.ingest(daily([100] * 3000, start=date(2012, 1, 3)))
    point(shared, f"{copy.relayed}?connect_timeout=2&options=-cstatement_timeout%3D2s")
    copy.relay.allowance, copy.relay.freeze = allowance, True
    failure = after_a_run(shared)
    assert cause in failure and "\n" not in failure and PASSWORD not in failure


def test_a_sync_that_keeps_its_turn_is_named(shared, copy):
    point(shared, f"{copy.url}?options=-cstatement_timeout%3D500")
    with psycopg.connect(copy.url) as rival:
        rival.execute("select pg_advisory_lock(%s)", [int.from_bytes(b"mdlake")])
        assert "another sync is still running" in after_a_run(shared)


def test_a_users_own_view_is_never_dropped(shared, copy):
    shared.ingest(daily([100] * 3))
    shared.sync()
    copy.query("create view public.mine as table mdlake.latest_1d")
    (shared.path / "lake.toml").write_text(
        f'{copy.settings}[features]\navg = "sma(close, 2)"', encoding="utf-8"
    )
    shared.ingest(daily([100] * 4))
    assert "view mine depends on view latest_1d" in after_a_run(shared)
    assert len(copy.query("table mine")) == 1


def test_a_wrong_password_is_not_repeated(shared, copy):
    point(shared, copy.url.replace(PASSWORD, "hunter2"))
    failure = after_a_run(shared)
    assert "password authentication failed" in failure and "hunter2" not in failure


def test_a_server_that_is_down_gives_one_line_and_exit_3(tmp_path):
    url = f"postgresql://me:${{SECRET}}@127.0.0.1:{free_port()}/db"
    lake = make_lake(tmp_path, settings=f'[timescale]\nurl = "{url}"')
    ended = mdlake("--lake", lake.path, "sync", SECRET="hunter2")
    [line] = ended.stderr.splitlines()
    assert ended.returncode == 3 and "Connection refused" in line and "hunter2" not in line


@pytest.mark.parametrize("password", ["hunter2%zz", "hunter2@hunter2", "1/hunter2", "hunter2 hunter2%00"])
def test_a_url_that_would_spill_its_password_is_refused(lake, password, monkeypatch):
    monkeypatch.setattr(psycopg, "connect", lambda *_, **__: pytest.fail("it tried to connect"))
    point(lake, f"postgresql://me:{password}@127.0.0.1:{free_port()}/db")
    with pytest.raises(MdlakeError, match="Percent-encode") as refusal:
        lake.sync()
    assert "hunter2" not in "".join(format_exception(refusal.value))


def test_with_no_database_set(lake):
    assert after_a_run(lake) is None
    with pytest.raises(UsageError, match=r"\[timescale\]"):
        lake.sync()


def test_a_refresh_outlives_an_outage_and_the_next_catches_up(tmp_path, yahoo, copy):
    desk, bars = Desk(tmp_path, yahoo, copy.settings), daily([10, 11, 12])
    desk.serve(bars)
    copy.relay.allowance = 0
    report = desk.refresh(bars["date"][1])
    assert (report.exit_code, report.inserted) == (3, 2)
    assert not any(PASSWORD.encode() in path.read_bytes() for path in tmp_path.rglob("*.parquet"))
    copy.relay.allowance = None
    assert desk.refresh(bars["date"][2]).exit_code == 0
    copy.assert_equals(desk.lake)
