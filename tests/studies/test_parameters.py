"""Grids of parameters: each combination is a plain run, and the best of many is not mistaken for an edge."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mdlake.studies.intervals import best_of_quantile, estimate
from tests.studies.no_edge import GRID, load_markets, random_market
from tests.support import make_lake, sessions

MARKETS = 3


@pytest.fixture(scope="module")
def markets(tmp_path_factory):
    found = {f"chance{seed}": random_market(seed) for seed in range(MARKETS)}
    found["trending"] = random_market(99, persistence=0.002)
    return load_markets(make_lake(tmp_path_factory.mktemp("markets")), found)


def test_each_combination_is_the_backtest_that_its_values_spell(markets):
    rules = {"rank": "-returns(2)", "universe": "chance0"}
    params = {"n": [2, 4], "k": [0.5, 2], "top": [2, 5]}
    result = markets.backtest("rsi(n) < 30", stop="k * atr(5)", exit="rsi(n) > 60", params=params, **rules)
    rules["start"] = result.summary["start"].item()
    for row in result.grid.iter_slices(1):
        n, k, top = row["n", "k", "top"].row(0)
        alone = markets.backtest(
            f"rsi({n}) < 30", stop=f"{k} * atr(5)", exit=f"rsi({n}) > 60", top=top, **rules
        )
        shared = alone.summary.drop("excess_low", "excess_high", "rating")
        assert_frame_equal(row.select(shared.columns), shared)
        assert row["excess_low"].item() < alone.summary["excess_low"].item()
        if row["best"].item():
            assert (result.params, row["sharpe"].item()) == (
                {"n": n, "k": k, "top": top},
                result.grid["sharpe"].max(),
            )
            assert_frame_equal(result.trades, alone.trades)


def test_every_combination_begins_when_the_slowest_has_warmed_up(markets):
    rules = {"top": 4, "rebalance": "daily", "universe": "chance0"}
    # The slowest that has any value is not among the first 25, which are read together.
    result = markets.backtest(rank="returns(n)", params={"n": [*range(1, 28), 300, 5_000]}, **rules)
    start = sessions(301, date(2020, 1, 2))[-1]
    assert result.grid["start"].unique().to_list() == [start]
    for n, equity in result.grid["n", "equity"][[0, 26, 27]].rows():
        alone = markets.backtest(rank=f"returns({n})", start=start, **rules)
        assert equity == pytest.approx(alone.summary["equity"].item())
    assert result.grid["trades"][-1] == 0
    assert any(f"add `--start {start}`" in each for each in result.warnings)


@pytest.mark.parametrize("kind", ["study", "backtest"])
def test_an_exit_that_has_not_warmed_up_is_pointed_out(markets, kind):
    def warned(window, start=None):
        rules = {"exit": f"close > sma(close, {window})", "start": start, "universe": "chance0"}
        found = getattr(markets, kind)("rsi(2) < 10", **rules).warnings
        return any(f"The exit needs {window:,} bars" in each for each in found)

    assert warned(200) and warned(5_000)
    assert not warned(5) and not warned(200, sessions(200, date(2020, 1, 2))[-1])


def test_each_combination_is_the_study_that_its_values_spell(markets):
    rules = {"horizons": [3, 10], "cost_bps": 5, "universe": "chance0"}
    result = markets.study("rsi(n) < 30", stop="k * atr(5)", params={"n": [2, 4], "k": [1, 2]}, **rules)
    for (n, k), rows in result.grid.group_by("n", "k"):
        alone = markets.study(f"rsi({n}) < 30", stop=f"{k} * atr(5)", **rules)
        expected = alone.summary.select("trades", "expectancy", excess="excess_universe")
        assert_frame_equal(rows.select(expected.columns), expected)
        if rows["best"].any():
            assert_frame_equal(result.trades, alone.trades)
    assert "best of 4 combinations" in result.verdict and result.walk_forward.height == 4


def test_walking_forward_chooses_only_from_earlier_days(markets):
    rules = GRID | {"universe": "chance1", "params": {"n": [2, 5, 20], "k": [1, 5]}}
    walked = markets.backtest(**rules).walk_forward
    for start, n, k in walked["start", "n", "k"].rows():
        earlier = markets.backtest(**rules, end=date.fromordinal(start.toordinal() - 1))
        assert earlier.params == {"n": n, "k": k}
    assert walked.height == 4 and walked["n", "k"].n_unique() > 1


def test_the_best_of_100_is_an_edge_only_where_there_is_one(markets):
    results = [markets.backtest(**GRID, universe=f"chance{seed}") for seed in range(MARKETS)]
    assert all(each.summary["excess"].item() > 0.03 for each in results)  # by luck, each looks good
    assert sum(each.rating == "favourable" for each in results) <= 1
    assert markets.backtest(**GRID, universe="trending").rating == "favourable"


def test_the_best_of_100_trials_without_an_edge_passes_about_one_time_in_twenty():
    """`python -m benchmarks.backtests chance` counts the same for whole backtests, which takes minutes."""
    days, chance = pl.Series("date", sessions(800, date(2010, 1, 4))[::10]), np.random.default_rng(0)
    frame, passed = days.to_frame().with_columns(count=1), 0
    for _ in range(160):
        noise = chance.standard_t(8, (101, len(days)))
        excess = noise[0] + noise[1:]  # the trials are alike, as neighbours in a grid are
        z = best_of_quantile([frame.hstack([pl.Series("excess", each)]) for each in excess], 0)
        passed += estimate(days, pl.Series(excess[excess.mean(axis=1).argmax()]), 0).interval(z)[0] > 0
    assert 3 <= passed <= 14


def test_filling_a_stop_at_its_level_is_no_edge(markets):
    # These bars close at their lows, so every stop fills above the close.
    rules = {"stop": "0.2 * atr(14)", "universe": "chance0"}
    assert markets.backtest("rsi(2) < 30", top=4, hold=5, **rules).rating == "inconclusive"
    assert markets.study("rsi(2) < 30", 5, **rules).rating == "inconclusive"


def test_trading_less_than_random_picks_would_is_no_edge(markets):
    # Daily picks at random would pay 100% of the equity a year in these costs, and this order never changes.
    free, costly = (
        markets.backtest(top=4, rebalance="daily", cost_bps=each, universe="chance2").summary
        for each in (0, 20)
    )
    assert costly["excess"].item() == pytest.approx(free["excess"].item(), abs=0.005)


def test_a_smaller_top_keeps_no_position_that_only_a_larger_one_would(markets):
    rules = {"rank": "returns(5)", "rebalance": "weekly", "universe": "chance0"}
    grid = markets.backtest(**rules, params={"top": [2, 8]}).grid
    assert grid["equity"][0] == markets.backtest(**rules, top=2).summary["equity"].item()
