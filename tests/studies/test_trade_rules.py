"""Stops, targets, exits and costs, worked out by hand. A study and a backtest must both give them."""

import polars as pl
import pytest

from mdlake import UsageError
from tests.support import PRICES, daily, make_lake, sessions

DAYS = sessions(8)
QUIET = (100, 101, 99, 100)
# Each signal comes on day 0, so the entry is at day 1's open. The stop is 5 away and the target 10.
# Each case has its bars from day 1 on, the exit's day, price and reason, and the return.
LONG = {
    "STOP": ([QUIET, (99, 100, 94, 98)], 2, 95, "stop", -0.05),
    "TOUCH": ([QUIET, (99, 100, 95, 98)], 2, 95, "stop", -0.05),
    "GAPDOWN": ([QUIET, (90, 99, 89, 98)], 2, 90, "stop", -0.10),
    "TARGET": ([QUIET, (101, 112, 100, 104)], 2, 110, "target", 0.10),
    "GAPUP": ([QUIET, (115, 116, 94, 100)], 2, 115, "target", 0.15),
    "BOTH": ([QUIET, (100, 111, 94, 105)], 2, 95, "stop", -0.05),
    "SAMEDAY": ([(100, 101, 93, 99)], 1, 95, "stop", -0.05),
    "HIGHOPEN": ([(104, 105, 100, 101), (101, 102, 98, 100)], 2, 99, "stop", -5 / 104),
    # After 2 for 1, the stop is at 47.5. The halved price of day 2 does not reach it.
    "SPLIT": ([QUIET, (50, 51, 48, 49), (49, 49, 47, 48)], 3, 47.5, "stop", -0.05),
    # The split falls between the signal and the entry, so the distance is halved too.
    "EARLY": ([(50, 51, 49, 50), (50, 56, 49, 52)], 2, 55, "target", 0.10),
    # A dividend of 4 on a close of 100 lowers the stop to 95 * 0.96.
    "DIVIDEND": ([QUIET, (96, 97, 92, 93), (93, 93, 91, 92)], 3, 91.2, "stop", -0.05),
    "TIME": ([QUIET, QUIET, QUIET, (100, 104, 99, 103)], 4, 103, "time limit", 0.03),
    # The exit holds at day 2's close, and the open after it comes before that day's stop.
    "EXIT": ([QUIET, (100, 108, 99, 107), (106, 107, 90, 91)], 3, 106, "exit", 0.06),
    "HALT": ([QUIET, (100, 108, 99, 107), None, (102, 103, 99, 100)], 4, 102, "exit", 0.02),
}
SHORT = {
    "SSTOP": ([QUIET, (101, 106, 100, 102)], 2, 105, "stop", -0.05),
    "SGAP": ([QUIET, (108, 109, 100, 102)], 2, 108, "stop", -0.08),
    "STARGET": ([QUIET, (99, 100, 88, 95)], 2, 90, "target", 0.10),
    "SBOTH": ([QUIET, (100, 106, 88, 95)], 2, 105, "stop", -0.05),
    # The seller pays the dividend, so the fall from 100 to 96 gains nothing.
    "SDIVIDEND": ([QUIET, *[(96, 97, 95, 96)] * 3], 4, 96, "time limit", 0.0),
}
ACTIONS = {
    "SPLIT": ("split", 2, 2),
    "EARLY": ("split", 1, 2),
    "DIVIDEND": ("dividend", 2, 4),
    "SDIVIDEND": ("dividend", 2, 4),
}
RULES = {"exit": "close == 107", "stop": "0.05 * close", "target": 10}


def bars_of(symbol, bars):
    bars = [QUIET, *bars, *[bars[-1]] * (7 - len(bars))]
    prices = {name: [float((bar or QUIET)[at]) for bar in bars] for at, name in enumerate(PRICES)}
    actions = {"split": [1.0] * 8, "dividend": [0.0] * 8}
    if symbol in ACTIONS:
        kind, day, value = ACTIONS[symbol]
        actions[kind][day] = float(value)
    frame = daily(prices["close"], symbol, volume=[7.0, *range(1000, 1007)], **prices, **actions)
    return frame.filter(pl.Series([bar is not None for bar in bars]))


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    lake = make_lake(tmp_path_factory.mktemp("rules") / "lake")
    lake.ingest(pl.concat(bars_of(symbol, case[0]) for symbol, case in (LONG | SHORT).items()))
    return lake


@pytest.mark.parametrize("cost_bps", [0, 25])
@pytest.mark.parametrize("short", [False, True])
@pytest.mark.parametrize("kind", ["study", "backtest"])
def test_each_exit_is_the_one_worked_out_by_hand(cases, kind, short, cost_bps):
    options = RULES | {"short": short, "cost_bps": cost_bps}
    if kind == "study":
        trades = cases.study("volume == 7", 4, **options).trades
    else:
        trades = cases.backtest("volume == 7", top=20, hold=4, **options).trades
    found = {row[0]: row[1:] for row in trades["symbol", "exit_date", "exit", "reason", "return"].rows()}
    for symbol, (_, day, price, reason, gain) in (SHORT if short else LONG).items():
        sold_for = 1 - gain if short else 1 + gain
        net = gain - cost_bps / 10_000 * (1 + sold_for)
        assert found[symbol] == (DAYS[day], pytest.approx(price), reason, pytest.approx(net, abs=1e-11)), (
            symbol
        )
    if kind == "backtest":
        assert trades["profit"].to_list() == pytest.approx((trades["return"] * 5_000).to_list())


def test_a_study_counts_its_exits_and_stops_looking_at_the_exit(cases):
    study = cases.study("volume == 7 and symbol in ('STOP', 'GAPDOWN', 'TARGET', 'EXIT')", 4, **RULES)
    assert study.exits["reason", "trades"].rows() == [("exit", 1), ("stop", 2), ("target", 1)]
    assert study.summary["expectancy", "profit_factor"].row(0) == pytest.approx((0.01 / 4, 0.16 / 0.15))
    assert study.trades.filter(symbol="EXIT")["best", "worst", "sessions"].row(0) == pytest.approx(
        (0.08, -0.01, 3)
    )


def test_peers_and_the_benchmark_are_held_until_the_same_open(lake):
    index = daily([100, 100, 100, 109, 109], "SPY", open=[100, 100, 100, 102, 109.0], low=100.0)
    lake.ingest(
        pl.concat(
            [bars_of("EXIT", LONG["EXIT"][0]), index, index.with_columns(symbol=pl.lit("PEER"))],
            how="diagonal_relaxed",
        )
    )
    trades = lake.study("volume == 7", 4, **RULES).trades
    assert trades["excess_benchmark", "excess_universe"].row(0) == pytest.approx((0.06 - 0.02, 0.06 - 0.04))


@pytest.mark.parametrize(
    ("stop", "advice"),
    [
        (0.6, "write `60%` or `0.6 * close`"),
        ("close - 5", "If it is a level"),
        ("low - close", "zero or less for 19 hits"),
    ],
)
def test_a_stop_that_is_not_a_distance_is_pointed_out(cases, stop, advice):
    assert any(advice in each for each in cases.backtest("volume == 7", stop=stop).warnings)


@pytest.mark.parametrize("kind", ["study", "backtest"])
def test_a_percentage_is_of_the_close_and_a_bare_fraction_is_refused(cases, kind):
    def run(stop):
        return getattr(cases, kind)("volume == 7", stop=stop).trades

    assert run("5%").equals(run("0.05 * close"))
    with pytest.raises(UsageError, match="write `8%`"):
        run(0.08)
    assert run("0.08 + 0 * close").filter(symbol="BOTH")["exit"][0] == pytest.approx(99.92)


@pytest.mark.parametrize("rule", ["stop", "target"])
@pytest.mark.parametrize("text", ["-8%", "8% * close", "8% of close", "max(8%, atr(14))"])
def test_a_misplaced_percentage_is_never_advised_to_become_cents(cases, rule, text):
    with pytest.raises(UsageError, match=r"Write `8%`, or `0.08 \* close`"):
        cases.study("volume == 7", **{rule: text})


@pytest.mark.parametrize(("text", "words"), [("10", "The exit must be"), ("close < entry", "The exit: ")])
def test_a_mistake_in_the_exit_names_the_exit(cases, text, words):
    with pytest.raises(UsageError, match=words):
        cases.backtest("volume == 7", exit=text)


def test_a_hit_whose_stop_is_still_warming_up_is_not_traded(cases):
    result = cases.backtest("volume == 7", stop="atr(14)")
    assert result.trades.is_empty() and "No hit had a value" in result.verdict
