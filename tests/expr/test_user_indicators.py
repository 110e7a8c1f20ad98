import os

import numpy as np
import polars as pl
import pytest
import talib
from polars.testing import assert_series_equal

import mdlake
from mdlake import ExpressionError, UsageError
from mdlake.expr.functions import INDICATORS
from tests import support
from tests.research.bench import Bench, random_bars
from tests.support import daily, make_lake


@pytest.fixture(autouse=True)
def forgotten_afterwards():
    yield
    INDICATORS.clear()


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    """Two stocks with splits, dividends and missing volumes, and one with three bars."""
    made = Bench(tmp_path_factory.mktemp("lake") / "bench")
    made.hold(pl.concat([random_bars(1, 500, 1), random_bars(1, 500, 2), random_bars(1, 3, 3)]))
    return made


def assert_same(bench, mine, built_in):
    found = bench.features({"mine": mine, "built_in": built_in})
    assert found["mine"].count() > 300
    assert_series_equal(found["mine"], found["built_in"], check_names=False, rel_tol=1e-9)
    hits = bench.scan("True", columns=[f"mine={mine}", f"built_in={built_in}"]).hits
    assert_series_equal(hits["mine"], hits["built_in"], check_names=False, rel_tol=1e-9)


def test_an_indicator_equals_the_built_in_one_across_splits_and_missing_values(bench):
    @mdlake.indicator(history=lambda n: n, power=1)
    def average(x, n: int):
        return talib.SMA(x, n)

    @mdlake.indicator
    def my_atr(high, low, close, n=14):
        return talib.ATR(high, low, close, n)

    @mdlake.indicator(history=2)
    def rose(close, by=0.0):
        return close > np.roll(close, 1) * (1 + by)

    assert_same(bench, "average(close, 20)", "sma(close, 20)")
    assert_same(bench, "average(volume, 5)", "sma(volume, 5)")
    assert_same(bench, "average(close / benchmark(close), 5)", "sma(close / benchmark(close), 5)")
    assert_same(bench, "ema(average(rsi(14), 3), 5)", "ema(sma(rsi(14), 3), 5)")
    assert_same(bench, "my_atr()", "atr(14)")
    assert_same(bench, "highest(my_atr(n=3), 10)", "highest(atr(3), 10)")
    assert_same(bench, "rose(0.011)", "returns(1) > 0.011")


def centred(close):
    return np.convolve(close, np.ones(5) / 5, "same")


def normalised(close):
    return close / close.mean()


def pivot(high):
    return (high > np.roll(high, 1)) & (high > np.append(high[1:], np.inf))


def filled_back(close):
    return pl.Series(close).rolling_mean(20).backward_fill()


def seeded(close):
    return np.where(np.arange(len(close)) < 10, close[9] if len(close) > 9 else close[10], close)


def doubles_next(close):
    return np.append(close[1:], 0) > 2 * close


def halving_price(close):
    return np.where(close < np.roll(close, 1) / 2, close, np.nan)


def running_peak(close):
    return np.maximum.accumulate(close)


def pricey(close):
    return close > 5


def logarithm(close):
    return np.log(close)


def shorter(close):
    return np.diff(close)


def broken(close):
    return close.nonesuch


@pytest.mark.parametrize(
    ("formula", "declared", "advice"),
    [
        (centred, {"history": 5}, "looks ahead"),
        (normalised, {}, "looks ahead"),
        (pivot, {"history": 2}, "looks ahead"),
        (filled_back, {}, "looks ahead"),
        (seeded, {}, "looks ahead"),
        (doubles_next, {"history": 1}, "looks ahead"),
        (halving_price, {"history": 2}, "Declare `power=1`"),
        (running_peak, {"history": 20}, "more than the 20 bars"),
        (running_peak, {"power": 0}, "to the power 1"),
        (running_peak, {"history": 0}, "whole number of bars"),
        (pricey, {}, "cannot be adjusted for splits"),
        (logarithm, {}, "cannot be adjusted for splits"),
        (shorter, {}, "one number or condition for each bar"),
        (broken, {}, "failed with AttributeError"),
    ],
)
def test_an_indicator_that_would_mislead_is_refused(bench, formula, declared, advice):
    mdlake.indicator(**declared)(formula)
    with pytest.raises(ExpressionError, match=advice):
        bench.features(f"{formula.__name__}()")


def test_a_failure_on_the_real_bars_names_the_indicator(bench):
    @mdlake.indicator
    def fussy(close):
        return close * close[10] / close[10]

    with pytest.raises(UsageError, match="fussy failed with IndexError"):
        bench.scan("fussy() > 0", on=random_bars(1, 3)["date"][-1])


def test_a_built_in_name_is_not_replaced():
    def rsi(close):
        return close

    with pytest.raises(UsageError, match="already have the name rsi"):
        mdlake.indicator(rsi)


def test_a_saved_scan_follows_its_indicator_night_by_night_and_when_it_is_defined_again(tmp_path):
    mdlake.indicator(running_peak)
    lake = make_lake(tmp_path, settings='[scans]\nfallen = "ema(close / running_peak(), 1) < 0.95"')
    bars = daily([110, *[100] * 39])
    lake.ingest(bars[:30])
    assert lake.ingest(bars[30:]).scans == {"fallen": 1}
    assert lake.study("fallen", 1, cooldown=0).trades.height == 39
    assert lake.explain("fallen", "AAA").cause == "hit"
    assert "running_peak(" in lake.vocabulary()

    def level(close):
        return close

    level.__name__ = "running_peak"
    mdlake.indicator(level)
    assert lake.scan("fallen").is_empty()


def test_commands_find_the_indicators_of_an_installed_package(lake, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import mdlake\n@mdlake.indicator(history=1)\ndef twice(close):\n    return 2 * close\n"
    )
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[mdlake.indicators]\nmine = mine\n")
    lake.ingest(daily([10, 11]))
    paths = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    ended = support.mdlake("--lake", lake.path, "scan", "twice() > 1", "--format", "csv", PYTHONPATH=paths)
    assert pl.read_csv(ended.stdout.encode())["twice()"].to_list() == [22]
