import math
import random
import re
from contextlib import suppress
from datetime import date

import polars as pl
import pytest

from mdlake import ExpressionError
from mdlake.config import Settings
from mdlake.expr.functions import FUNCTIONS
from mdlake.model.errors import UsageError
from mdlake.research.definitions import check_definitions
from tests.research.bench import bars, random_bars


@pytest.mark.parametrize(
    ("expression", "place", "advice"),
    [
        ("clse > 5", "clse", "Did you mean 'close'"),
        ("price > 5", "price", "Did you mean 'close'"),
        ("market_cap > 1e9", "market_cap", "Did you mean 'market_value'"),
        ("1 + rsi_15", "rsi_15", "Did you mean 'rsi_14'"),
        ("SMA(close, 5)", "SMA", "Did you mean 'sma'"),
        ("é + 1 if ünit else 2", "é", "no column"),
        ("sma + 1", "sma", "Call it"),
        ("(close > 5) & (volume > 0)", "&", "Write `and`"),
        ("close > 5 | volume > 0", "|", "Write `or`"),
        ("~(close > 5)", "~(close > 5)", "Write `not`"),
        ("close ^ 2", "^", "Write `**`"),
        ("close in open", "in", "not part of the language"),
        ("close[1]", "close[1]", "lag(close, 1)"),
        ("close = 5", "=", "`==`"),
        ("close > 5 AND low > 1", "A", "lower case"),
        ("sma(close, 5", "(", "never closed"),
        ("close > 5 # and low > 1", "#", "no meaning"),
        ("sma(close)", "sma(close)", "sma(x, n)"),
        ("sma(close, n=2, n=3)", "sma(close, n=2, n=3)", "sma(x, n)"),
        ("sma(close, 0)", "0", "from 1 to 10,000"),
        ("lag(close, -1)", "-1", "from 1 to 10,000"),
        ("sma(close, 2.5)", "2.5", "whole number"),
        ("sma(close, True)", "True", "whole number"),
        ("sma(close, 10001)", "10001", "from 1 to 10,000"),
        ("rsi(close, 14)", "rsi(close, 14)", "Write `rsi(14, close)`"),
        ("sma(20, volume)", "sma(20, volume)", "Write `sma(volume, 20)`"),
        ("rsi(high - low, 14)", "high - low", "rsi(n, x=close)"),
        ("ref(close, -1)", "ref", "as in `lag(close, 1)`"),
        ("HHV(high, 20)", "HHV", "as in `highest("),
        ("lag(close, -2)", "-2", "no minus sign"),
        ("returns(5) > 10%", "10%", "Write 10% as 0.1"),
        ("gap() < -2.5 % and close > 1", "2.5 %", "as 0.025"),
        ("name == '10%' and clse > 1", "clse", "Did you mean 'close'"),
        ("high >= all_time_high(252)", "252", "as in `highest(high, 252)`"),
        ("lowest_since(gap() > 0, 20)", "20", "as in `lowest(low, 252)`"),
        ("returns(20, 5)", "5", "changes from bar to bar, such as `close`"),
        ("benchmark(20)", "20", "changes from bar to bar"),
        ("percentile(close, 252)", "252", "as in `percent_rank(close, 252)`"),
        ("value_when(low, gap() > 0)", "value_when(low, gap() > 0)", "Write `value_when(gap() > 0, low)`"),
        ("vwap_since('2024-03-01')", "'2024-03-01'", 'write `date == "2024-03-01"`'),
        ("vwap_since(date == 2024-03-01)", "2024-03-01", 'in quotes: "2024-03-01"'),
        ("date - 2024-11-15", "2024-11-15", 'in quotes: "2024-11-15"'),
        ("volume > 1,000,000", "volume > 1,000,000", "1_000_000"),
        ("adr(20)", "adr", "as in `adr_percent(20)`"),
        ("macd(26, 12)", "macd(26, 12)", "shorter"),
        ("sma(log(close), 5)", "log(close)", "Use a ratio"),
        ("ema(close - 1, 5)", "close - 1", "Use a ratio"),
        ("lag(close + volume, 5)", "close + volume", "Use a ratio"),
        ("close > 1 and volume", "volume", "a condition is needed"),
        ("(close > 1) > 0", "close > 1", "only numbers can be compared"),
        ("1 if close else 2", "close", "a condition is needed"),
        ("close > 1e999", "1e999", "too large"),
        ("close > 'five'", "'five'", "This is text"),
        ("sector > 'A'", "sector", "This is text"),
        ("sma(sector, 3)", "sector", "This is text"),
        ("of(VIX, close)", "VIX", "in quotes"),
        ("bb_upper(20, close)", "close", "a plain number"),
        ("rank(close, 'secter')", "'secter'", "Did you mean 'sector'"),
        ("lag(peer_mean(close), 1)", "peer_mean(close)", "cannot be adjusted"),
        ("sma(close - of('VIX'), 5)", "close - of('VIX')", "cannot be adjusted"),
        ("weekly(rank(close))", "rank(close)", "own prices"),
        ("weekly(beta(20))", "beta(20)", "own prices"),
        ("count(close, 5)", "close", "a condition is needed"),
        ("cci(501)", "cci(501)", "at most 500"),
        ("__import__('os').getcwd()", "__import__('os').getcwd()", "not part of the language"),
    ],
)
def test_an_error_points_at_the_place(expression, place, advice):
    with pytest.raises(UsageError) as caught:
        check_definitions(Settings(features={"rsi_14": "rsi(14)", "mine": expression}))
    message, text, carets = str(caught.value).split("\n")
    assert message.startswith("lake.toml, [features] mine: ")
    assert advice in message
    assert text[carets.index("^") : len(carets)] == place


def test_an_error_gives_its_place_in_the_text_as_it_was_typed():
    typed = "  close >\n   smaa( é, 5)"
    with pytest.raises(ExpressionError) as caught:
        check_definitions(Settings(scans={"mine": typed}))
    error = caught.value
    assert (error.text, typed[error.start : error.end]) == (typed, "smaa")
    assert error.problem.startswith("There is no function")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"features": {"a": ""}}, "empty"),
        ({"features": {"a": "close + " * 300 + "1"}}, "2,000 characters"),
        ({"features": {"a": "-" * 1900 + "close"}}, "64 deep"),
        ({"features": {"f0": "close"} | {f"f{n + 1}": f"f{n} + f{n}" for n in range(500)}}, "64 deep"),
        ({"features": {f"f{n}": f"f{n + 1}" for n in range(500)}}, "64 deep"),
        ({"features": {"a": "b + 1", "b": "1 if c else 0"}, "scans": {"c": "a > 0"}}, "a -> b -> c -> a"),
        ({"features": {"a": "a"}}, "a -> a"),
        ({"features": {"Close": "open"}}, "column 'close'"),
        ({"features": {"factor": "open"}}, "column 'factor'"),
        ({"features": {"a": "open", "A": "low"}}, "feature 'a'"),
        ({"features": {"my feature": "open"}}, "letters, digits"),
        ({"features": {"not": "open"}}, "letters, digits"),
        ({"features": {"a": "open"}, "scans": {"a": "open > 1"}}, "[scans] a: A feature has this name"),
        ({"scans": {"close > 5": "open > 1"}}, "letters, digits"),
        ({"scans": {"cheap": "close"}}, "[scans] cheap: A scan must be a condition"),
    ],
)
def test_bad_definitions_are_refused(settings, words):
    with pytest.raises(UsageError, match=rf"^lake\.toml, .*{re.escape(words)}"):
        check_definitions(Settings(**settings))


def test_any_text_gives_a_result_or_a_usage_error(bench):
    lake, choose = bench(bars([1, 2, 3]), update=False), random.Random(0)
    words = (
        "close volume sma( ema( max( rsi( ( ) ) , , 2 0 1e308 + - * / ** > == and not if else True".split()
    )
    odd = ["\0", "é", "\ud800", "'", "\\", "lambda:", "*", "=", "[", "1j", "None", "."]
    results = 0
    for _ in range(4000):
        text = " ".join(choose.choices(words * 3 + odd, k=choose.randint(1, 7)))
        try:
            found = lake.values(text)
        except UsageError:
            continue
        results += 1
        assert all(not isinstance(value, float) or math.isfinite(value) for value in found), text
    assert results > 100


def test_any_call_gives_a_usage_error_or_the_same_value_in_a_scan_and_a_feature(bench):
    lake, choose = bench(pl.concat([random_bars(0, 30, number) for number in (1, 2)])), random.Random(0)
    values = ["close", "volume", "2", "True", "'S1'", "market", "close > 5", "close * 1e305", "rank(low)"]
    constants = {int: ["1", "2", "3", "7"], float: ["0", "1.5"], str: ["'S1'", "'market'", "'universe'"]}

    def call(function, nested):
        def argument(kind):
            inner = nested and kind not in constants and choose.random() < 0.4
            return (
                call(choose.choice(functions), False) if inner else choose.choice(constants.get(kind, values))
            )

        kinds = [each.annotation for each in function.signature.parameters.values()]
        return f"{function.name}({', '.join(map(argument, kinds))})"

    functions, texts = list(FUNCTIONS.values()), {}
    for number, function in enumerate(functions * 4):
        with suppress(UsageError):
            lake.features({"x": (text := call(function, True))}, start=date.max)
            texts[f"x{number}"] = text
    assert len(texts) > 150
    found = lake.features(texts)
    assert found.select(pl.all_horizontal(pl.col(pl.Float64).is_finite().all())).item()
    hits = lake.scan("True", columns=list(texts.values())).hits
    last = found.filter(date=found["date"].max())
    for name, text in texts.items():
        assert hits[text].to_list() == pytest.approx(last[name].to_list()), text
