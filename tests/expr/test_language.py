import math

import polars as pl
import pytest

from mdlake.research.definitions import DEFAULT_FEATURES, DEFAULT_SCANS
from tests.research.bench import bars, random_bars


@pytest.fixture
def values(bench):
    return lambda expression, close, **columns: bench(bars(close, **columns), update=False).values(expression)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("-close + 2 * 3 ** 2 / 4", [3.5, 0.5, -4.5]),
        ("1 < close <= 4", [False, True, False]),
        ("close != 4 and not close >= 9", [True, False, False]),
        ("close if close > 3 else -1", [-1, 4, 9]),
        ("min(close, 5, 7) + max(close, 2)", [3, 8, 14]),
        ("sqrt(close) * sign(close - 4) + abs(-1)", [0, 1, 4]),
        ("log(close)", [0, math.log(4), math.log(9)]),
        ("exp(close - 4)", [math.exp(-3), 1, math.exp(5)]),
        ("(close > 2) + (close > 5)", [0, 1, 2]),
        ("sma(close > 2, 2)", [None, 0.5, 1]),
        ("lag(close > 2, 1)", [None, False, True]),
        ("sma(3, n=2)", [None, 3, 3]),
        ("returns(1, close * close)", [None, 15, 65 / 16]),
        ("stddev(close, 1) + sma(close, 1) + ema(close, 1) - highest(close, 1)", [1, 4, 9]),
        ("  close\n  > 2", [False, True, True]),
        ("7", [7, 7, 7]),
    ],
)
def test_operators_and_functions(values, expression, expected):
    assert values(expression, [1, 4, 9]) == pytest.approx(expected)


@pytest.mark.parametrize(
    "expression",
    [
        *("close / 0", "0 / 0", "log(0 * close)", "log(-close)", "sqrt(-close)", "(-close) ** 0.5"),
        *("exp(close * 1000)", "close * 1e308", "1e308 + 1e308", "max(close, 1 / 0)", "min(1 / 0, close)"),
        *("1 if 1 / 0 > 1 else 2", "sma(close / close * 1e308, 2)", "stddev(close * 1e300, 2)"),
    ],
)
def test_undefined_is_null(values, expression):
    assert values(expression, [2, 3]) == [None, None]


def test_a_median_that_overflows_is_null(values):
    assert values("median(1e308 * sign(close), 2)", [-1, 1]) == [None, None]


@pytest.mark.parametrize("expression", ["close * 0", "0 / close", "(close / 1e200) ** 3", "natr(1)"])
def test_zero_has_no_sign(values, expression):
    assert str(values(expression, [-2, -2])[-1]) == "0.0"


def test_a_settlement_outside_the_range_is_placed_as_in_ta_lib(values):
    assert values("stoch_k(1, 1)", [10, 12, 8], high=11.0, low=9.0) == [50, 150, -50]
    assert values("williams_r(1)", [11, 9], high=10.0, low=10.0) == [None, None]


def test_money_flow_needs_prices_that_are_not_negative(values):
    assert values("mfi(2)", [1, 5, -2, 1, 3, 1]) == [None, None, None, None, 100, 75]


@pytest.mark.parametrize("expression", ["rsi(2)", "plus_di(2)"])
def test_a_ratio_of_fading_averages_keeps_its_value_and_then_has_none(values, expression):
    found = values(expression, [5, 7, 4, 6, 5.5] + [5.25] * 1100)[5:]
    kept = found[: found.index(None)]
    assert len(kept) > 900
    assert kept == pytest.approx([found[0]] * len(kept))
    assert set(found[len(kept) :]) == {None}


def test_logic_has_three_values(values):
    def verdict(template):
        return values(template.format(unknown="volume > 1"), [5], volume=[None])[0]

    assert verdict("{unknown} or close > 1") is True
    assert verdict("{unknown} and close < 1") is False
    assert verdict("{unknown} and close > 1") is None
    assert verdict("not {unknown}") is None
    assert verdict("defined({unknown})") is False


def test_an_unchanged_close_is_no_move_across_a_split(bench):
    lake = bench(bars([0.9, 0.3, 0.1], forward=[1.1, 3.3, 9.9]), update=False)
    assert len({0.9 * 1.1, 0.3 * 3.3, 0.1 * 9.9}) > 1
    assert lake.values("close == lag(close, 1) and not close > lag(close, 1)") == [None, True, True]
    for expression in ("returns(1)", "close - lag(close, 1)", "stddev(close, 2)", "atr(1)"):
        assert lake.values(expression) == [None, 0, 0]
    assert lake.values("log(close / lag(close, 1))") == [None, 0, 0]
    assert lake.values("rsi(1)") == [None] * 3


def test_equality_is_relative(values):
    assert values("close > lag(close, 1)", [1e-15, 2e-15, 1e9, 1e9 + 1e-4]) == [None, True, True, False]


def test_no_rounding_is_left_in_a_window(values):
    closes = [1.2] * 4 + [3.3] * 7
    assert values("stddev(close, 5)", closes)[8:] == [0, 0, 0]
    assert values("(close - sma(close, 5)) / stddev(close, 5)", closes)[8:] == [None] * 3
    volumes = [0.1, 1e30, 0.7, 1, 2, 3, 0, 0, 0]
    assert values("sma(volume, 3)", [1] * 9, volume=volumes)[5:] == [2, 5 / 3, 1, 0]
    assert values("stddev(volume, 2)", [1] * 9, volume=volumes)[4:] == [0.5, 0.5, 1.5, 0, 0]
    assert values("sma(close * 1, 3)", [0.1, 0.2, -0.3])[-1] == 0


def test_a_missing_volume_blanks_only_the_windows_that_hold_it(values):
    volume = [2, None, 4, 6, None, 8, 10]
    assert values("sma(volume, 2)", [1] * 7, volume=volume) == [None, None, None, 5, None, None, 9]
    assert values("lowest(volume, 2)", [1] * 7, volume=volume) == [None, None, None, 4, None, None, 8]
    assert values("ema(volume, 3)", [1] * 7, volume=volume) == [None, None, None, 4, None, 6, 8]


def test_a_return_needs_a_positive_base(values):
    assert values("returns(1)", [10, -30, 10, 0, 5]) == [None, -4, None, -1, None]


def test_values_are_in_each_days_own_prices(bench):
    split = {"forward": [1.0, 1.0, 2.0], "forward_split": [1.0, 1.0, 2.0]}
    lake = bench(bars([8, 10, 4], volume=[100, 100, 300], **split), update=False)
    assert lake.values("sma(close, 2)") == [None, 9, 4.5]
    assert lake.values("sma(volume, 2)") == [None, 100, 250]
    assert lake.values("sma(close * volume, 2)") == [None, 900, 1100]
    assert lake.values("sma(close ** 2, 2)") == [None, 82, 20.5]
    assert lake.values("lag(1 / close, 1)") == [None, 1 / 8, 1 / 5]
    assert lake.values("sma(max(lag(close, 1) - close, 0), 2)") == [None, None, 0.5]
    assert lake.values("close - 1") == [7, 9, 3]
    assert lake.values("sma(close > 4.5, 3)") == [None, None, 2 / 3]


def test_a_new_high_is_the_bars_own_price_to_the_last_digit(bench):
    rows = random_bars(1, 300)
    found = bench(rows, update=False).features({"top": "highest(close, 5)", "new": "close == top"})
    assert found["new"].sum() > 20
    assert found.filter("new")["top"].equals(found.filter("new")["close"])


def test_no_window_reaches_into_another_instrument(bench):
    lake = bench(pl.concat([bars([1e200, 5, 6]), bars([1, 2, 3], 2)]), update=False)
    for expression, expected in {
        "lag(close, 2)": 1,
        "sma(close, 3)": 2,
        "ema(close, 3)": 2,
        "highest(close, 3)": 3,
        "stddev(close, 3)": math.sqrt(2 / 3),
    }.items():
        assert lake.values(expression)[3:] == pytest.approx([None, None, expected])


def test_names_can_be_used_inside_other_expressions(bench):
    named = {"features": {"gap": "close - slow", "slow": "sma(close, 2)"}, "scans": {"up": "gap > 0"}}
    lake = bench(bars([1, 3, 2]), **named)
    assert lake.values("gap if up else 0") == [None, 1, 0]
    shadowing = lake.features({"slow": "slow * 10", "sma": "slow + gap"})
    assert shadowing["sma"].to_list() == [None, 21, 24.5]


def test_the_deepest_and_longest_windows_run(values):
    assert values("sma(" * 63 + "close" + ", 9999)" * 63, [1, 2]) == [None, None]
    assert values(" or ".join(["close>1"] * 180), [1, 2]) == [False, True]


def test_a_feature_may_be_named_like_a_function_or_a_fact(bench):
    lake = bench(bars([1, 3]), features={"gap": "close + 1", "pe": "close * 2"})
    assert lake.values("gap + pe + gap()") == [None, 12]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("crosses_above(close, 2)", [False, False, True, False, False, False]),
        ("crosses_below(close, 3)", [None, False, False, False, True, False]),
        ("count(close > 1, 3)", [None, None, 2, 3, 2, 1]),
        ("all(close > 1, 2)", [None, False, True, True, False, False]),
        ("any(close > 2, 2)", [None, False, True, True, True, False]),
        ("streak(close > 0)", [1, 2, 3, 4, 5, 6]),
        ("streak(returns(1) > 0)", [None, 1, 2, 3, 0, 0]),
        ("bars_since(close > 2)", [None, None, 0, 0, 1, 2]),
        ("drawdown(3)", [None, None, 0, 0, -0.75, -0.75]),
        ("gap()", [None, 1, 0.5, 1 / 3, -0.75, 0]),
        ("slope(close, 2)", [None, 1, 1, 1, -3, 0]),
        ("median(close, 3)", [None, None, 2, 3, 3, 1]),
        ("relative_volume(2) + dollar_volume(2)", [None, None, 2.5e6 + 1, 3.5e6 + 1, 2.5e6 + 1, 1e6 + 1]),
        ("vwap(2)", [None, 1.5, 2.5, 3.5, 2.5, 1]),
        ("zscore(close, 2)", [None, 1, 1, 1, -1, None]),
        ("close in (1, 4) and symbol not in ('A', 'B')", [True, False, False, True, True, True]),
    ],
)
def test_conditions_over_time_and_simple_measures(values, expression, expected):
    assert values(expression, [1, 2, 3, 4, 1, 1]) == pytest.approx(expected)


def test_the_defaults_work_whatever_the_other_table_holds(bench):
    rows = random_bars(1, 30)
    lake = bench(rows, features={"oversold": "close", "rsi": "rsi(3)"})
    assert lake.scan("oversold").expression == DEFAULT_SCANS["oversold"]
    assert bench(rows, scans={"rsi_14": "rsi(14) > 1"}).stored().columns[4:] == list(DEFAULT_FEATURES)
