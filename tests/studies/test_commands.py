import io
import json

import polars as pl
import pytest
from typer.testing import CliRunner

from mdlake import UsageError
from mdlake.cli.app import app
from tests.support import daily, mdlake


def run(lake, *words):
    environment = {"COLUMNS": "80", "FORCE_COLOR": None}
    return CliRunner().invoke(
        app, ["--lake", str(lake.path), *words], env=environment, catch_exceptions=False
    )


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["show", "aapl", "--traded"], "159.54 (-2.14%) on 2018-02-07. 1d bars, as traded."),
        (["explain", "close > 160", "AAPL"], "close = 159.54"),
        (["study", "returns(1) < -0.25", "--short"], "23 signals from 23 hits"),
        (
            ["study", "returns(1) < -k", "--param", "k=0.1,0.2", "--stop", "atr(14)", "--cost-bps", "5"],
            "time limit",
        ),
        (
            ["backtest", "--rank", "returns(n)", "--param", "n=20..60:20", "--rebalance", "daily"],
            "Walking forward",
        ),
        (
            ["backtest", "oversold", "--param", "top=2,4", "--param", "hold=5,9", "--target", "atr(9)"],
            "hold \\ top",
        ),
        (["factor", "returns(20)"], "Decay"),
        (["pairs", "--bars", "40", "--top", "3"], "Chance alone would give"),
        (["pairs", "GOOG", "GOOGL"], "z-score of log GOOG"),
        (["correlations"], "GOOG GOOGL"),
        (["correlations", "KO", "PEP"], "KO   1.00  0.68"),
        (["breadth"], "US      2018-02-07      505"),
    ],
)
def test_each_page_fits_80_columns(sp500, words, expected):
    printed = run(sp500, *words).output
    assert expected in printed
    assert max(map(len, printed.splitlines())) <= 80


@pytest.mark.parametrize(
    ("words", "column", "rows"),
    [
        (["explain", "close > 1 and open > 1", "AAPL"], "holds", 3),
        (["explain", "close > 1", "AOS", "--on", "2014-05-19"], "cause", 1),
        (["study", "returns(1) < -0.25", "--horizons", "5, 20"], "excess_universe_low", 2),
        (["backtest", "oversold", "--hold", "5"], "sharpe", 1),
        (["backtest", "oversold", "--hold", "5", "--table", "by_year"], "random", 6),
        (["factor", "returns(20)", "--table", "quantiles"], "excess", 15),
        (["pairs", "KO", "PEP", "XOM"], "q_value", 3),
        (["correlations", "KO", "PEP", "XOM"], "XOM", 3),
        (["breadth", "--start", "2018-02-06"], "above_50", 2),
    ],
)
def test_stdout_holds_only_data(sp500, words, column, rows):
    table = pl.read_csv(io.StringIO(run(sp500, *words, "--format", "csv").stdout))
    assert (table.height, column in table.columns) == (rows, True)
    assert column in json.dumps(json.loads(run(sp500, *words, "--format", "json").stdout))


def test_little_or_nothing_to_draw(lake):
    lake.add("EMPTY")
    assert "It has no 1d bars" in run(lake, "show", "EMPTY").output
    assert "nothing to study" in run(lake, "study", "close > 1").output
    lake.ingest(daily([10]))
    assert "Pending" in run(lake, "study", "close > 1").output
    assert "buy     AAA" in run(lake, "backtest").output
    assert "No verdict" in run(lake, "factor", "close").output
    assert "1d: 1 bar," in run(lake, "show", "AAA").output
    assert "Members" in run(lake, "breadth").output
    assert "No member has" in run(lake, "breadth", "--start", "2030-01-01").output
    with pytest.raises(UsageError, match="Write it like 5,20"):
        run(lake, "study", "close > 1", "--horizons", "week")


def test_a_pipe_that_cannot_carry_the_drawing_still_gets_the_figures(sp500):
    ended = mdlake("--lake", sp500.path, "show", "AAPL", PYTHONIOENCODING="ascii")
    assert (ended.returncode, "159.54" in ended.stdout) == (0, True)


@pytest.mark.parametrize("values", ["n", "n=", "n=a", "n=5..1", "n=1..5:0", "n=1..1e99"])
def test_a_parameter_that_cannot_be_read_is_refused(lake, values):
    with pytest.raises(UsageError, match=r"Write it like|larger step"):
        run(lake, "backtest", "rsi(n) < 5", "--param", values)
