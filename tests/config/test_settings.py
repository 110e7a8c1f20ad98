"""Settings can change at any time: an edited lake equals one that always had the new settings."""

import os
import random
from datetime import UTC, datetime, time, timedelta

import polars as pl
import pytest

from mdlake import UsageError
from mdlake.events import Progress
from mdlake.pipeline import Context
from mdlake.schedule import jobs
from mdlake.store.store import Store
from tests.fakes.exchanges import FakeBinance
from tests.histories import history
from tests.lake import edits
from tests.lake.edits import mirror  # noqa: F401
from tests.support import Clock, daily, intraday, make_lake, night_of

SEEDS = range(int(os.environ.get("MDLAKE_TEST_SEEDS", "2")))


@pytest.mark.parametrize("scans", ['mine = "close > 0"', ""])
def test_replacing_the_default_scans_leaves_the_lake_working(tmp_path, scans):
    lake, bars = make_lake(tmp_path / "lake"), daily([10, 20, 40, 30, 50] * 6)
    lake.ingest(bars[:28])
    (lake.path / "lake.toml").write_text(f"[scans]\n{scans}\n")
    for count in (29, 30):
        assert lake.ingest(bars[:count]).inserted == 1
    expected = 30.0  # the mean of the first 20 closes
    for close in bars["close"][20:]:
        expected += (close - expected) * 2 / 21
    assert lake.sql("select ema_20 from latest_1d").item() == pytest.approx(expected)
    assert lake.verify().is_empty()


def hourly(seed, days):
    chance = random.Random(seed)
    opens = [datetime.combine(day, time(14, 30), UTC) for day in days]
    return pl.concat(intraday([chance.uniform(99, 101) for _ in range(6)], at, 60, "HHH") for at in opens)


@pytest.mark.usefixtures("mirror")
@pytest.mark.parametrize("seed", SEEDS)
def test_settings_can_change_at_any_time(tmp_path, yahoo, seed):
    chance, clock = random.Random(seed), Clock()
    lake = make_lake(tmp_path / "lake", clock, yahoo=yahoo, mirror=yahoo)
    truths = [history(seed, symbol, 90) for symbol in ("AAA", "BBB", "CCC")]
    days, today = truths[0].bars["date"].to_list(), 60
    hours = hourly(seed, days[50:])
    for truth in truths:
        yahoo.serve(truth.bars["symbol"][0], truth.bars, truth.actions)
        lake.add(truth.bars["symbol"][0])

    def refresh():
        clock.now = yahoo.now = night_of(days[today])
        return lake.refresh()

    def import_():
        return lake.ingest(hours.filter(pl.col("ts") < clock.now - timedelta(hours=1)), "1h")

    def fix():
        day = days[chance.randint(1, today - 1)]
        return lake.fix("AAA", day, volume=chance.randint(1, 9) * 1e5)

    def weekly():
        return lake.add("BBB", timeframes="1w").height and lake.refresh()

    def twin(name):
        made = edits.twin_of(lake, tmp_path / name, clock)
        made.ingest(lake.bars("HHH", "1h", adjusted=False).collect()[hours.columns], "1h")
        if "1w" in lake.coverage()["timeframe"]:
            made.build("1w", "BBB")
        return made

    refresh(), import_()
    for step in range(4):
        edits.edit(chance, lake, [chance.choice(edits.RESEARCH), *chance.sample(list(edits.EDITS), 2)])
        if chance.random() < 0.4:
            edits.assert_same_answers(lake, twin(f"before-{step}"), chance.choice(["1d", "1h"]))
        for run in (chance.choice([refresh, import_, fix, weekly, lake.fill_gaps]), refresh):
            today += chance.randint(0, 3) * (run is refresh)
            assert run().exit_code == 0
        always = twin(f"after-{step}")
        edits.assert_same_answers(lake, always)
        for timeframe in lake.coverage()["timeframe"].unique():
            edits.assert_same_tables(lake, always, timeframe)
    assert lake.verify().is_empty()


def crypto_hours(days):
    return intraday([100] * 24 * days, datetime(2024, 3, 1, tzinfo=UTC), 60)


@pytest.fixture
def rerouted(tmp_path, yahoo):
    """A pair with a missing day and 4h bars built from Yahoo's hourly ones, just routed to Binance."""
    clock, hours = Clock(datetime(2024, 3, 8, 1, tzinfo=UTC)), crypto_hours(20)
    days = daily([100] * 20, date=hours["ts"].dt.date().unique().sort())
    with FakeBinance() as binance:
        binance.serve("BTC/USD", hours.gather_every(4).with_columns(volume=40.0), "4h")
        binance.serve("BTC/USD", days)
        yahoo.serve("BTC-USD", days.filter(pl.col("date").dt.day() != 2), zone="UTC")
        yahoo.serve("BTC-USD", hours, timeframe="1h", zone="UTC")
        lake = make_lake(tmp_path / "lake", clock, '[routes]\ncrypto = "yahoo"', yahoo=yahoo, binance=binance)
        lake.add("BTC-USD", timeframes="4h")
        yahoo.now = clock.now
        assert lake.refresh().exit_code == 0
        edits.write_settings(lake, routes={"crypto": "binance"})
        yahoo.requests.clear()
        binance.now = clock.now = clock.now + timedelta(days=5)
        yield lake, clock
    assert yahoo.requests == []


def test_bars_that_only_the_old_provider_needed_are_not_overdue(rerouted):
    lake, clock = rerouted
    assert lake.refresh().exit_code == 0
    assert lake.bars("BTC-USD", "4h").collect()["ts"].max() == datetime(2024, 3, 12, 20, tzinfo=UTC)
    assert "stale" not in lake.status().troubles
    clock.now += timedelta(hours=13)  # the audit takes the new provider's history on its second night
    lake.refresh()
    assert lake.status().verdict == "trusted"


def test_filling_gaps_follows_a_new_route(rerouted):
    lake, _ = rerouted
    lake.fill_gaps(timeframe="1d", again=True)
    assert lake.sql("select source from bars_1d where date = '2024-03-02'").item() == "binance"


def test_the_schedulers_intraday_job_follows_a_new_route(rerouted):
    lake, clock = rerouted
    market = lake.instruments()["market"].item()
    jobs.ingest_intraday(Context(Store.open(lake.path, lake.events), lake.settings, clock), "crypto", market)
    assert lake.sql("select last(source order by ts) from bars_4h").item() == "binance"


@pytest.mark.parametrize(
    "text", ["[gate]\nsettle_minutes", "[providers.yahoo]\ntimeout_seconds", "[stream]\nreplay_seconds"]
)
@pytest.mark.parametrize("value", ["inf", "1e300", "nan"])
def test_a_time_that_no_clock_can_hold_is_not_a_valid_setting(lake, text, value):
    (lake.path / "lake.toml").write_text(f"{text} = {value}")
    with pytest.raises(UsageError, match=text.split("\n")[1]):
        lake.status()


def test_a_new_timeframe_hides_no_features_while_the_refresh_fetches(desk):
    bars, seen = daily([10] * 12), []
    desk.serve(bars)
    desk.refresh(bars["date"][8])
    desk.lake.add("AAA", timeframes="1w")
    desk.lake.events.subscribe(Progress, lambda _: seen.append(desk.lake.sql("from latest_1d").height))
    assert desk.refresh(bars["date"][11]).exit_code == 0
    assert set(seen) == {1}
    assert desk.lake.bars("AAA", "1w").collect()["volume"].to_list() == [5000, 5000]
    assert desk.lake.gaps(state="all").rows() == []


@pytest.mark.parametrize("section", ["scans", "providers.yahoo"])
def test_on_finish_at_the_end_of_the_file_is_sent_to_the_top(lake, section):
    (lake.path / "lake.toml").write_text(f'[{section}]\non_finish = "notify"\n', encoding="utf-8")
    with pytest.raises(UsageError, match=rf"on_finish is under \[{section}\]\. Move it above"):
        lake.saved_scans()
