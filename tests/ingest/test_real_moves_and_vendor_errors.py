"""The gate tells real moves from vendors' errors, and judges a history the same way each time it sees it."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support import PRICES, actions, closes, column, daily, intraday, make_lake, outcomes, sessions

DAYS = sessions(80)


@pytest.fixture
def lake(tmp_path):
    return make_lake(tmp_path / "lake", settings="[features]\n[scans]\n")


def flags(lake):
    return column(lake, "select flags from bars_1d order by date")


def applied(lake):
    return lake.sql("select date, kind, value from actions order by date, kind").rows()


def on(count, values):
    """A column of actions: zero but for the given places."""
    return [float(values.get(day, 0)) for day in range(count)]


def load_twice(lake, frame, **options):
    """Load a history, and check that loading it again changes nothing."""

    def state():
        return lake.sql("select date, close, flags from bars_1d order by date").rows(), applied(lake)

    lake.ingest(frame, **options)
    first, quarantined = state(), lake.quarantine().height
    assert set(outcomes(lake.ingest(frame, **options))) <= {"unchanged", "skipped"}
    assert (state(), lake.quarantine().height) == (first, quarantined)


@pytest.mark.parametrize(
    ("symbol", "prices", "volume", "flagged"),
    [
        ("XU100.IDX", [119_000, 1_190], 1, True),
        ("VIX", [50, 21], 1, False),
        ("AAA", [100, 135], 1, True),
        ("AAA", [100, 125], 1, False),
        ("AAA", [100, 135], 4, False),
        ("AAA", [100, 150], 40, True),
        ("BTC-USDT", [100, 155], 1, True),
        ("US10Y", [4.2, 42], 1, True),
        ("US10Y", [0.01, 0.05], 1, False),
    ],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_a_limit_applies_to_the_ratio_both_ways(lake, symbol, prices, volume, flagged, direction):
    lake.ingest(daily(prices[::direction], symbol, volume=[1000.0, 1000.0 * volume]))
    assert flags(lake) == [None, "large_move" if flagged else None]


@pytest.mark.parametrize("nightly", [False, True])
def test_a_dollar_stock_that_collapses_on_heavy_volume_is_kept(lake, nightly):
    bars = daily([20, 20.1, 0.3, 0.28, 0.31], volume=[1e4, 1e4, 450e4, 200e4, 90e4])
    for piece in bars.iter_slices(1) if nightly else []:
        lake.ingest(piece)
    load_twice(lake, bars)
    assert flags(lake) == [None, None, "large_move", None, None]


@pytest.mark.parametrize(
    ("symbol", "prices", "volume", "kept"),
    [
        ("AAA.L", [2000, 2000, 20], [1e4, 1e4, 450e4], [2000, 2000]),
        ("AAA", [20, 20, 0.2], [1e4, 1e4, 2e4], [20, 20]),
        ("AAA", [20, 20, 0.2, 21], [1e4, 1e4, 100e4, 600e4], [20, 20, 21]),
        ("AAA", [20, 20, 0.203], None, [20, 20]),
        ("AAA", [20, 20, 0.3], None, [20, 20, 0.3]),
    ],
    ids=["pence", "usual volume", "undone", "exact", "no evidence"],
)
def test_a_unit_error_needs_evidence_besides_its_size(lake, symbol, prices, volume, kept):
    load_twice(lake, daily(prices, symbol, volume=volume))
    assert closes(lake, symbol) == kept


def test_a_glitch_that_passed_for_a_crash_does_not_block_the_right_prices(lake):
    bars = daily([20] * 10 + [0.2, 0.21, 21, 22], volume=[1e4] * 10 + [100e4, 100e4, 1e4, 1e4])
    lake.ingest(bars[:12])
    lake.ingest(bars)
    assert closes(lake) == bars["close"].to_list()
    assert ["scale_in_doubt" in (each or "") for each in flags(lake)] == [0] * 10 + [1, 1, 0, 0]
    lake.ingest(daily([20] * 11 + [21, 21, 22]))
    assert flags(lake) == [None] * 14


@pytest.mark.parametrize("falls_on", [2, 3])
def test_a_dividend_listed_on_two_days_is_paid_on_the_day_the_price_falls(desk, falls_on):
    bars = daily([116] * falls_on + [115.195] * (12 - falls_on))
    desk.serve(bars, actions((DAYS[2], "dividend", 0.805), (DAYS[3], "dividend", 0.805)))
    for day in (1, 2, 3, 4, 8, 11):
        desk.refresh(DAYS[day])
        assert day < 3 or applied(desk.lake) == [(DAYS[falls_on], "dividend", 0.805)]
    assert closes(desk.lake, adjusted=True) == pytest.approx([115.195] * 12)
    assert desk.lake.quarantine()["reason"].to_list() == ["repeats an action of a nearby day"]


@pytest.mark.parametrize(
    ("prices", "paid"),
    [
        ([116, 115.2, 114.4], {1: 0.8, 2: 0.8}),
        ([116, 116, 114.4], {1: 0.8, 2: 0.88}),
        ([100] * 12, dict.fromkeys(range(1, 12), 0.01)),
    ],
    ids=["two falls", "two amounts", "a fund that pays daily"],
)
def test_dividends_that_really_repeat_all_apply(lake, prices, paid):
    load_twice(lake, daily(prices, dividend=on(len(prices), paid)))
    assert len(applied(lake)) == len(paid)


@pytest.mark.parametrize("falls_on", [2, 3])
def test_a_split_listed_on_two_days_applies_once(lake, falls_on):
    prices = [100] * falls_on + [50] * (6 - falls_on)
    load_twice(lake, daily(prices, split=on(6, {2: 2, 3: 2})))
    assert (closes(lake), applied(lake)) == (prices, [(DAYS[falls_on], "split", 2)])


def test_two_ratios_for_one_day_are_both_quarantined(lake):
    lake.ingest(pl.concat(daily([100, 50], split=[0.0, ratio]) for ratio in (2.0, 3.0)))
    assert (closes(lake), applied(lake)) == ([100, 50], [])
    assert lake.quarantine()["value"].sort().to_list() == [2, 3]


@pytest.mark.parametrize("served", [[50] * 6, [25, 25, 25, 50, 50, 50]], ids=["scaled once", "twice"])
def test_a_split_that_yahoo_lists_twice_applies_once(desk, served):
    desk.serve(daily(served), actions((DAYS[2], "split", 2), (DAYS[3], "split", 2)), scaled=True)
    desk.refresh(DAYS[5])
    assert (closes(desk.lake), applied(desk.lake)) == ([100] * 2 + [50] * 4, [(DAYS[2], "split", 2)])
    assert desk.lake.quarantine().select("date", "kind").rows() == [(DAYS[3], "split")]


@pytest.mark.parametrize("market", [0.02, 0, -0.03, -0.04, -0.08])
def test_a_falling_market_does_not_make_a_capital_gain_count_twice(desk, tmp_path, market):
    prices = [120, 120 * (1 + market) - 7.857]
    desk.serve(daily(prices), actions((DAYS[1], "dividend", 7.857), (DAYS[1], "gain", 6.42)))
    desk.refresh(DAYS[1])
    (tmp_path / "BBB.csv").write_text(
        "Date,Open,High,Low,Close,Adj Close,Volume,Dividends,Stock Splits,Capital Gains\n"
        f"{DAYS[0]},120,120,120,120,120,0,0,0,0\n{DAYS[1]},{f'{prices[1]},' * 5}0,7.857,0,6.42\n"
    )
    desk.lake.import_files(tmp_path / "BBB.csv")
    assert applied(desk.lake) == [(DAYS[1], "dividend", 7.857)] * 2


@pytest.mark.parametrize(("index", "paid"), [(4730, 7.857), (5000, 14.277)])
def test_the_index_settles_a_fall_by_exactly_the_dividend_and_the_gain(desk, index, paid):
    desk.yahoo.serve("^GSPC", daily([5000, index]))
    desk.serve(daily([120, 120 - 14.277]), actions((DAYS[1], "dividend", 7.857), (DAYS[1], "gain", 6.42)))
    desk.refresh(DAYS[1])
    assert applied(desk.lake) == [(DAYS[1], "dividend", paid)]


@pytest.mark.parametrize(
    ("group", "event"),
    [
        ("splits", {"numerator": 1, "denominator": 0}),
        ("splits", {"numerator": 0, "denominator": 1}),
        ("splits", {"numerator": 0, "denominator": 0}),
        ("splits", {"numerator": None, "denominator": 1}),
        ("dividends", {"amount": None}),
    ],
)
def test_an_unusable_event_is_quarantined_and_the_bars_are_stored(desk, group, event):
    stamps = [int(datetime(2024, 3, day, 14, 30, tzinfo=UTC).timestamp()) for day in (4, 5, 6)]
    result = {
        "meta": {"dataGranularity": "1d", "exchangeTimezoneName": "America/New_York"},
        "timestamp": stamps,
        "indicators": {"quote": [dict.fromkeys([*PRICES, "volume"], (10, 11, 12))]},
        "events": {group: {"0": {"date": stamps[1], **event}}},
    }
    desk.lake.add("AAA")
    desk.yahoo.replay("AAA", {"chart": {"result": [result]}})
    for _ in range(2):
        desk.refresh(DAYS[2])
    assert closes(desk.lake, adjusted=True) == [10, 11, 12]
    assert desk.lake.quarantine().select("date", "reason").rows() == [
        (DAYS[1], "action value is not a positive number")
    ]


def test_a_consolidation_with_a_special_dividend_costs_no_history(lake):
    load_twice(lake, daily([217] * 6, dividend=on(6, {4: 243.3}), split=on(6, {4: 33 / 70})))
    assert flags(lake) == [None] * 6
    assert closes(lake, adjusted=True) == pytest.approx([217] * 6, rel=1e-3)


def test_a_split_that_was_mishandled_beside_a_special_dividend_puts_its_past_in_doubt(lake):
    """The dividend is as large as the split, so either scale before them could be the true one."""
    prices = [460] * 2 + [217] + [460] * 4 + [217] * 3
    load_twice(lake, daily(prices, dividend=on(10, {7: 243}), split=on(10, {7: 33 / 70})), basis="splits")
    assert lake.quarantine()["date"].to_list() == [DAYS[2]]
    assert flags(lake) == ["scale_in_doubt"] * 6 + [None] * 3


@pytest.mark.parametrize("early", [2, 20])
@pytest.mark.parametrize("dividend", [0, 15, 30])
def test_only_the_stretch_that_was_scaled_too_early_is_quarantined(lake, early, dividend):
    prices = [200] * 10 + [100] * early + [100 - dividend] * 3
    day = {"dividend": on(len(prices), {10 + early: dividend}), "split": on(len(prices), {10 + early: 2})}
    load_twice(lake, daily(prices, **day))
    assert lake.quarantine()["date"].to_list() == DAYS[10 : 10 + early]
    assert closes(lake, adjusted=True) == pytest.approx([100 - dividend] * 13)


@pytest.mark.parametrize(("pause", "flagged"), [(0, "large_move"), (12, "large_move,unchecked_join")])
def test_another_company_that_soon_takes_the_ticker_is_flagged(desk, pause, flagged):
    desk.serve(daily([100] * 5))
    desk.refresh(DAYS[4])
    desk.serve(daily([30, 31], start=DAYS[5 + pause]))
    desk.refresh(DAYS[6 + pause])
    assert flags(desk.lake)[4:] == [None, flagged, None]


@pytest.mark.parametrize(("after", "flagged"), [(80, "unchecked_join"), (90.9, "unchecked_join"), (98, None)])
def test_two_adjusted_files_that_meet_at_a_step_are_flagged(lake, after, flagged):
    lake.ingest(daily([100] * 3), basis="splits")
    lake.ingest(daily([after] * 2, start=DAYS[3]), basis="splits")
    assert flags(lake) == [None] * 3 + [flagged, None]


def test_giving_the_split_between_two_files_clears_the_flag(lake):
    lake.ingest(daily([100] * 3), basis="splits")
    lake.ingest(daily([80] * 2, start=DAYS[3]), basis="splits")
    lake.fix("AAA", DAYS[3], split=1.25)
    assert (flags(lake), closes(lake, adjusted=True)) == ([None] * 5, [80] * 5)


def test_a_lone_bar_off_the_grid_is_quarantined_and_a_run_of_them_is_kept(lake):
    start = datetime.combine(date(2024, 3, 4), datetime.min.time(), UTC)
    shifted = intraday([1, 1], start + timedelta(minutes=28, seconds=14), symbol="BTC-USDT")
    live = intraday([1], start + timedelta(minutes=42, seconds=17), symbol="BTC-USDT")
    report = lake.ingest(
        pl.concat([intraday([1] * 5, start, symbol="BTC-USDT"), shifted, live]), timeframe="5m"
    )
    assert outcomes(report) == {"inserted": 7, "quarantined": 1}
    assert lake.quarantine()["ts"].to_list() == live["ts"].to_list()


def faulty_history(random, symbol):
    """A random walk with a split and dividends, spoiled in up to three random ways."""
    count = len(DAYS)
    prices = 100 * np.exp(random.normal(0, 0.01, count).cumsum())
    volume, split, dividend = np.full(count, 1e4), np.zeros(count), np.zeros(count)
    ex_date, paid_on = random.integers(5, count - 5, 2)
    split[ex_date] = ratio = random.choice([1.2, 2, 5, 0.1, 0.5])
    prices[ex_date:] /= ratio
    dividend[paid_on] = prices[paid_on] * random.choice([0.007, 0.06, 0.4])
    prices[paid_on:] *= 1 - dividend[paid_on] / prices[paid_on]
    for fault in random.integers(0, 6, random.integers(1, 4)):
        first, last = np.sort(random.integers(0, count, 2))
        if fault == 0:
            prices[first:last] *= random.choice([100, 0.01])
        elif fault == 1:
            prices[min(first, ex_date) : ex_date] /= ratio
        elif fault == 2:
            prices[first:], volume[first] = prices[first:] / 70, 450e4
        elif fault == 3:
            dividend[paid_on + 1] = dividend[paid_on]
        elif fault == 4:
            split[ex_date - 1] = ratio
        else:
            prices[:ex_date] *= ratio
    return daily(prices, symbol, volume=volume, split=split, dividend=dividend)


def test_any_faulty_history_is_judged_the_same_way_a_second_time(lake):
    random = np.random.default_rng(13)
    histories = pl.concat(faulty_history(random, f"S{number}") for number in range(300))
    queries = [
        "select symbol, date, close, flags from adjusted_1d order by all",
        "select symbol, date, kind, value from actions order by all",
        "select symbol, date, kind, reason, state from quarantine order by all",
    ]
    lake.ingest(histories)
    first = [lake.sql(query) for query in queries]
    lake.ingest(histories)
    for query, before in zip(queries, first, strict=True):
        assert_frame_equal(lake.sql(query), before)


def test_two_real_equal_splits_in_a_week_are_in_doubt_until_the_second_is_released(desk):
    """Yahoo's scaled prices look the same as if one split were listed twice, which is far more common."""
    traded = [400, 404, 200, 202, 100, 101, 102, 103, 104]
    desk.serve(daily(traded), actions((DAYS[2], "split", 2), (DAYS[4], "split", 2)))
    desk.refresh(DAYS[5])
    assert column(desk.lake, "select cause from doubts") == ["quarantined action"]
    assert desk.lake.status().verdict != "trusted"
    desk.lake.release(desk.lake.quarantine())
    assert (closes(desk.lake), column(desk.lake, "select cause from doubts")) == (traded[:6], [])
    for day in DAYS[6:9]:
        assert desk.refresh(day).exit_code == 0
    assert closes(desk.lake) == traded
    assert closes(desk.lake, adjusted=True) == [100, 101, 100, 101, 100, 101, 102, 103, 104]
