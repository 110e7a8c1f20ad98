"""Refreshing through the real client libraries: what is asked for, and what failures cost."""

import threading
from datetime import UTC, date, datetime, time, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mdlake import Lake, UsageError
from mdlake.events import Progress
from tests.fakes.exchanges import FakeBinance, FakeKraken
from tests.support import (
    OHLCV,
    PRICES,
    Clock,
    Desk,
    actions,
    closes,
    column,
    daily,
    intraday,
    make_lake,
    night_of,
    outcomes,
    sessions,
)

DAYS = sessions(100)
WALK = [100 + (day * 7) % 11 for day in range(100)]
MIDNIGHT = datetime(2024, 3, 4, tzinfo=UTC)


def about(symbol):
    return lambda path, query: path.endswith(f"/{symbol}")


def test_a_night_reads_five_days_again_and_keeps_what_a_revision_replaced(desk):
    desk.serve(daily(WALK))
    first = desk.refresh(DAYS[89])
    revised = [*WALK[:84], 1.01 * WALK[84], 1.01 * WALK[85], *WALK[86:]]
    desk.serve(daily(revised))
    report = desk.refresh(DAYS[90])

    assert outcomes(report) == {"inserted": 1, "updated": 1, "unchanged": 4}
    assert (report.requested, report.succeeded, report.timeframes, report.features_recomputed) == (
        1,
        1,
        "1d",
        True,
    )
    assert closes(desk.lake)[84:86] == pytest.approx([WALK[84], revised[85]])
    assert desk.lake.sql("select date, close, written_by, run from revisions").rows() == [
        (DAYS[85], WALK[85], first.run, report.run)
    ]
    asked_from = datetime.fromtimestamp(int(desk.yahoo.charts[-1][1]["period1"]), UTC).date()
    assert timedelta(days=45) <= DAYS[90] - asked_from <= timedelta(days=50)
    assert desk.lake.sql(f"select inserted, updated, unchanged from run_items where run = {report.run}").row(
        0
    ) == (1, 1, 4)


def test_repeating_a_refresh_recomputes_nothing(desk):
    desk.serve(daily(WALK))
    desk.refresh(DAYS[50])
    again = desk.refresh(DAYS[50])
    assert (outcomes(again), again.features_recomputed) == ({"unchanged": 5}, False)


def test_weeks_away_are_caught_up_and_a_late_start_leaves_no_hole(desk):
    desk.serve(daily(WALK))
    desk.refresh(DAYS[20], start=DAYS[10])
    desk.refresh(DAYS[80], start=DAYS[70])
    assert closes(desk.lake) == WALK[10:81]
    desk.refresh(DAYS[80], start=DAYS[0])
    assert closes(desk.lake) == WALK[:81]


def test_five_causes_of_an_empty_result(tmp_path, yahoo):
    yahoo.timeout = 0.3
    desk = Desk(tmp_path, yahoo)
    for symbol in ("SLOW", "BUSY", "GONE", "SHUT", "OLD"):
        desk.serve(daily(WALK[:3], symbol))
    desk.refresh(DAYS[2])
    yahoo.hang(when=about("SLOW"))
    yahoo.fail(429, when=about("BUSY"))
    yahoo.forget("GONE")
    yahoo.requests.clear()

    report = desk.refresh(DAYS[3], ["SLOW", "BUSY", "GONE", "SHUT"])
    calls = [symbol for symbol, _ in yahoo.charts]
    assert dict(report.items.select("symbol", "cause").rows()) == {
        "SLOW": "timeout",
        "BUSY": "rate limited",
        "GONE": "unknown symbol",
        "SHUT": None,
    }
    assert [calls.count(symbol) for symbol in ("SLOW", "BUSY", "GONE", "SHUT")] == [4, 4, 1, 1]
    assert (report.status, report.exit_code) == ("partial", 3)
    assert desk.refresh(DAYS[3], "OLD", "5m", start="2020-01-02").items["cause"].to_list() == ["too old"]
    assert desk.lake.bars().collect().height == 15
    assert column(desk.lake, "select bool_and(active) from instruments") == [True]


def test_a_provider_that_refuses_everything_gives_one_message_and_the_next_run_goes_on(desk):
    symbols = [f"S{number}" for number in range(60)]
    for symbol in symbols:
        desk.yahoo.serve(symbol, daily(WALK[:3]))
    desk.lake.add(symbols)
    desk.yahoo.fail(429, headers={"Retry-After": 3600})
    report = desk.refresh(DAYS[2])
    assert (report.failed, report.exit_code, report.failures["reason"].n_unique()) == (60, 1, 1)
    assert len(desk.yahoo.charts) < 20
    desk.yahoo.heal()
    assert outcomes(desk.refresh(DAYS[2])) == {"inserted": 180}


def test_a_failed_page_is_named_and_fetched_by_the_next_run(tmp_path):
    bars = intraday([1 + minute % 9 / 100 for minute in range(2500)], MIDNIGHT, minutes=1)
    second_page = int((MIDNIGHT + timedelta(minutes=1000)).timestamp() * 1000)
    with FakeBinance() as binance:
        binance.serve("BTC/USDT", bars, timeframe="1m")
        lake = make_lake(tmp_path, Clock(MIDNIGHT + timedelta(minutes=2500)), binance=binance)
        lake.add("BTC/USDT")
        binance.fail(
            429, when=lambda path, query: abs(int(query.get("startTime", 0)) - second_page) <= 60_000
        )
        report = lake.refresh(timeframe="1m")
        assert (report.inserted, report.status) == (1000, "partial")
        # Each page starts on the last bar of the one before.
        assert "2024-03-04 16:39 to 2024-03-05 17:40" in report.failures["reason"].item()
        binance.heal()
        lake.refresh(timeframe="1m")
    assert closes(lake, "BTC-USDT", timeframe="1m") == bars["close"].to_list()


def test_a_provider_with_nothing_at_all_costs_no_other_its_bars(tmp_path, yahoo):
    with FakeBinance() as binance:
        binance.serve("BTC/USDT", daily([5]).clear())
        yahoo.serve("AAA", daily([10, 11]))
        yahoo.now = night_of(DAYS[1])
        lake = make_lake(tmp_path, Clock(yahoo.now), binance=binance, yahoo=yahoo)
        lake.add(["BTC-USDT", "AAA"], timeframes="1d")
        assert lake.refresh().inserted == 2


def test_changing_a_route_moves_the_instrument_and_keeps_its_history(tmp_path):
    days = pl.date_range(date(2024, 3, 1), date(2024, 3, 20), eager=True)
    with FakeBinance() as binance, FakeKraken() as kraken:
        binance.serve("BTC/USDT", daily(WALK[:20], date=days))
        kraken.serve("BTC/USDT", daily([close + 0.01 for close in WALK[:20]], date=days))
        clock = Clock(datetime(2024, 3, 16, tzinfo=UTC))
        lake = make_lake(tmp_path, clock, binance=binance, kraken=kraken)
        lake.add("BTC-USDT")
        lake.refresh()
        with (tmp_path / "lake.toml").open("a", encoding="utf-8") as settings:
            settings.write('[routes]\ncrypto = "kraken"\n')
        clock.now += timedelta(days=5)
        lake.refresh()
    assert column(lake, "select source from bars_1d order by date") == ["binance"] * 10 + ["kraken"] * 10


def test_each_dated_mapping_serves_its_own_days(desk):
    desk.yahoo.serve("BGU", daily(WALK[:10]))
    desk.serve(daily([1] * 10 + WALK[10:20], "SPXL"))
    desk.lake.map("SPXL", "yahoo", "BGU", end=DAYS[9])
    desk.refresh(DAYS[19])
    assert closes(desk.lake, "SPXL") == WALK[:20]
    desk.yahoo.requests.clear()
    desk.refresh(DAYS[19])
    assert [symbol for symbol, _ in desk.yahoo.charts] == ["SPXL"]


def test_an_as_traded_import_outranks_the_provider(desk):
    desk.lake.ingest(daily([100, 101.5]), source="mine")
    desk.serve(daily([100, 101, 102]))
    assert outcomes(desk.refresh(DAYS[2])) == {"inserted": 1, "unchanged": 1, "skipped": 1}
    assert desk.lake.sql("select close, source from bars_1d").rows() == [
        (100, "mine"),
        (101.5, "mine"),
        (102, "yahoo"),
    ]


def test_an_interrupt_keeps_what_had_arrived_and_the_next_run_goes_on(desk):
    for number in range(6):
        desk.serve(daily(WALK[:10], f"S{number}"))

    def interrupt(progress):
        if progress.done == 2:
            raise KeyboardInterrupt

    desk.lake.events.subscribe(Progress, interrupt)
    with pytest.raises(KeyboardInterrupt):
        desk.refresh(DAYS[9])
    lake = Lake(desk.lake.path, clock=desk.clock)
    assert lake.sql("select status, inserted from runs").rows() == [("interrupted", 20)]
    assert lake.sql("from latest_1d").height == 2
    assert outcomes(lake.refresh()) == {"inserted": 40, "unchanged": 10}


def test_two_refreshes_at_once_both_finish_and_double_nothing(desk):
    for number in range(10):
        desk.serve(daily(WALK, f"S{number}"))
    reports = []
    threads = [threading.Thread(target=lambda: reports.append(desk.refresh(DAYS[99]))) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [report.status for report in reports] == ["done", "done"]
    assert sum(report.inserted for report in reports) == desk.lake.bars().collect().height == 1000


def test_symbols_that_cannot_be_fetched_say_what_to_do(desk):
    desk.serve(daily(WALK[:3], "AAPL"))
    desk.lake.ingest(daily([1], "FILE"))
    with pytest.raises(UsageError, match=r"APPL is not in this lake\. Did you mean 'AAPL'"):
        desk.refresh(DAYS[2], "APPL")
    assert desk.refresh(DAYS[2]).requested == 1
    assert "mdlake add FILE" in desk.refresh(DAYS[2], "FILE").failures["reason"].item()


def after_a_split(ratio, closes=WALK[:31], on=10):
    """The bars as traded, and as a provider serves them that has scaled its past and lists nothing yet."""
    before = pl.when(pl.col("date") < DAYS[on]).then(ratio).otherwise(1)
    scaled = daily(closes, volume=2100.0)
    return scaled.with_columns(pl.col(PRICES) * before, pl.col("volume") / before), scaled


@pytest.mark.parametrize(("ratio", "on"), [(2, 10), (1.05, 10), (0.1, 28)])
def test_a_split_listed_after_the_past_was_scaled_heals_by_itself(desk, ratio, on):
    traded, scaled = after_a_split(ratio, on=on)
    desk.serve(scaled, actions((DAYS[5], "dividend", 1)))
    desk.refresh(DAYS[29])
    desk.serve(traded, actions((DAYS[5], "dividend", ratio), (DAYS[on], "split", ratio)))
    first = desk.refresh(DAYS[30])
    assert (first.updated, desk.lake.status().verdict) == (0, "not trusted")
    assert closes(desk.lake, adjusted=True)[5:30] == pytest.approx(WALK[5:30])

    assert desk.refresh(DAYS[31]).status == "done"
    assert_frame_equal(desk.lake.bars(adjusted=False).collect()[OHLCV], traded[OHLCV])
    assert column(desk.lake, "select value from actions order by date") == pytest.approx([ratio, ratio])
    assert closes(desk.lake, adjusted=True)[5:] == pytest.approx(WALK[5:31])
    assert outcomes(desk.refresh(DAYS[31])) == {"unchanged": 5}


def test_a_late_split_waits_while_the_history_cannot_be_read_again(desk):
    traded, scaled = after_a_split(1.05, WALK[:61], on=50)
    desk.serve(scaled)
    desk.refresh(DAYS[59])
    desk.serve(traded, actions((DAYS[50], "split", 1.05)))
    desk.yahoo.fail(500, when=lambda path, query: int(query.get("period1", 2**40)) < MIDNIGHT.timestamp())
    for day in (60, 61):
        desk.refresh(DAYS[day])
        assert closes(desk.lake, adjusted=True) == WALK[:61]
        assert column(desk.lake, "select cause from doubts") == ["changed history"]
    desk.yahoo.heal()
    desk.refresh(DAYS[62])
    desk.refresh(DAYS[63])
    assert column(desk.lake, "select value from actions") == [1.05]
    assert closes(desk.lake, adjusted=True) == pytest.approx(WALK[:61])


def test_a_late_split_restores_intraday_bars_that_the_provider_has_dropped(desk):
    def hours(day, close):
        return intraday([close] * 7, datetime.combine(day, time(13, 30), UTC), minutes=60)

    traded, scaled = after_a_split(2, [50] * 13)
    desk.serve(scaled)
    desk.serve(pl.concat(hours(day, 50) for day in DAYS[8:12]), timeframe="1h")
    desk.refresh(DAYS[11])
    desk.serve(traded, actions((DAYS[10], "split", 2)))
    desk.serve(pl.concat(hours(day, 50) for day in DAYS[10:13]), timeframe="1h")
    desk.refresh(DAYS[12])
    assert desk.refresh(DAYS[13]).status == "done"
    assert closes(desk.lake, timeframe="1h") == [100] * 14 + [50] * 21
    assert closes(desk.lake, timeframe="1h", adjusted=True) == [50] * 35


def test_another_companys_split_does_not_replace_the_history(desk):
    desk.serve(daily(WALK[:30]))
    desk.refresh(DAYS[29])
    desk.serve(after_a_split(2, [30 + day % 7 for day in range(31)])[0], actions((DAYS[10], "split", 2)))
    assert desk.refresh(DAYS[30]).failed == 1
    assert closes(desk.lake, adjusted=True) == WALK[:30]


@pytest.mark.parametrize("settle", ["fix", "discard"])
def test_a_held_dividend_fails_its_symbol_every_night_until_it_is_settled(desk, settle):
    desk.serve(daily(WALK), actions((DAYS[3], "dividend", 200)))
    for day in (80, 81):
        assert (
            f"mdlake fix AAA --on {DAYS[3]} --dividend" in desk.refresh(DAYS[day]).failures["reason"].item()
        )
        assert desk.lake.status().verdict == "not trusted"
    if settle == "fix":
        desk.lake.fix("AAA", DAYS[3], dividend=2)
    else:
        desk.lake.discard(desk.lake.quarantine())
    assert (desk.refresh(DAYS[82]).status, desk.lake.status().verdict) == ("done", "trusted")


@pytest.mark.parametrize("listed_on", [21, 25])
def test_a_misdated_copy_of_an_applied_split_is_not_called_missing(desk, listed_on):
    bars = daily([100] * 20 + [50] * 10)
    desk.serve(bars, actions((DAYS[20], "split", 2)))
    desk.refresh(DAYS[26])
    desk.serve(bars, actions((DAYS[listed_on], "split", 2)))
    desk.refresh(DAYS[27])
    assert desk.lake.quarantine().drop_nulls("kind")["date"].to_list() == [DAYS[listed_on]]
    assert desk.refresh(DAYS[28]).status == "done"
    assert closes(desk.lake, adjusted=True) == [50] * 29


def test_a_discarded_split_fails_no_later_refresh(desk):
    desk.lake.ingest(daily(WALK[:30]))
    desk.serve(daily(WALK[:20]))
    desk.refresh(DAYS[19])
    desk.serve(daily(WALK), actions((DAYS[18], "split", 2)))
    for day in (30, 31):
        assert desk.refresh(DAYS[day]).failed == 1
    desk.lake.discard(desk.lake.quarantine())
    assert desk.refresh(DAYS[32]).status == "done"
    assert closes(desk.lake, adjusted=True) == WALK[:33]
