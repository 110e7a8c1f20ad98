"""Any expression gives finite values or a usage error."""

import polars as pl
import pytest

from mdlake import UsageError
from mdlake.expr.functions import FUNCTIONS
from tests.fuzzing import fuzz, mutated
from tests.histories import history

NUMBERS = ["0", "1", "2", "3", "5", "-1", "0.5", "10000", "1e308", "1e-320", "9" * 30, "True"]
TEXTS = ["'AAA'", "''", "'market'", "'1w'", "'\\ud800'", "'\\0'"]
LEAVES = [*["close", "volume", "low", "rsi_14"] * 5, "market", *NUMBERS, *TEXTS]
OPERATORS = "+ - * / ** > <= == != and or".split()


def expression(chance, depth):
    def inner():
        return expression(chance, depth - 1)

    def argument(kind):
        fitting = {int: NUMBERS[1:5] * 5 + NUMBERS, float: NUMBERS, str: TEXTS}
        return chance.choice(fitting[kind]) if kind in fitting else inner()

    shape = chance.randrange(10) if depth else 0
    if shape < 2:
        return chance.choice(LEAVES)
    if shape < 4:
        return f"({inner()} {chance.choice(OPERATORS)} {inner()})"
    if shape == 4:
        form = chance.choice(["(-{})", "(not {})", "({} if {} > 1 else {})", "({} in ({}, {}))"])
        return form.format(inner(), inner(), inner())
    function = chance.choice(list(FUNCTIONS.values()))
    kinds = [each.annotation for each in function.signature.parameters.values()]
    return f"{function.name}({', '.join(map(argument, kinds))})"


def text(chance):
    whole = expression(chance, chance.randint(1, 3))
    return (
        mutated(chance, whole.encode()).decode(errors="surrogateescape") if chance.random() < 0.4 else whole
    )


def test_any_expression(lake):
    for symbol in ("AAA", "BBB"):
        lake.ingest(history(1, symbol, 40).frame())

    def attempt(given):
        try:
            values = lake.features({"x": given}).collect()
        except UsageError as error:
            assert str(error).encode(errors="backslashreplace")
            return "refused"
        assert values.height == 80
        assert values["x"].dtype != pl.Float64 or values["x"].is_finite().all()
        return "computed"

    assert set(fuzz("expressions", 200, text, attempt)) == {"computed", "refused"}


def test_half_a_character_is_refused(lake):
    with pytest.raises(UsageError, match="cannot be printed"):
        lake.features({"x": "'\\ud800'"})
