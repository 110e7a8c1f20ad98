from datetime import date

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from mdlake import charts
from tests.support import daily, sessions

numbers = (
    st.none() | st.sampled_from([0.0, 1.0, float("nan")]) | st.floats(-1e9, 1e9).map(lambda x: round(x, 9))
)


def column(chart, at):
    return "".join(line.ljust(at + 1)[at] for line in chart.plain.splitlines())


@given(st.lists(numbers, max_size=150), st.integers(1, 130), st.integers(1, 40))
def test_charts_keep_to_the_size_given(values, width, height):
    closes = [value for value in values if value is not None and value == value]
    bars = daily(closes).with_columns(mean=pl.col("close").cast(pl.Float64).rolling_mean(3))
    tall = [
        charts.candles(bars, width, height, overlays=["mean"], marks={date(2024, 3, 5): "D"}),
        charts.lines(
            sessions(len(values)), {"a": values, "b": values}, width, height, band=("c", values, values)
        ),
    ]
    flat = [
        charts.bars({f"名{at}": value for at, value in enumerate(values)}, width),
        charts.intervals({str(at): (None, value, value) for at, value in enumerate(values)}, width),
        charts.sparkline(values, width),
    ]
    assert all(len(chart.plain.splitlines()) <= height for chart in tall)
    assert all(cell_len(line) <= width for chart in tall + flat for line in chart.plain.splitlines())


def test_candles_tell_rises_from_falls_without_colour():
    bars = daily([14, 12], open=[12.0, 18.0], high=[16.0, 19.9], low=[10.0, 12.0])
    chart = charts.candles(bars, 30, 14, marks={sessions(2)[1]: "split"}, volume=False)
    assert column(chart, 0)[:11] == "   ││║║║││ "
    assert column(chart, 2)[:11] == "│┃┃┃┃┃┃┃  s"
    assert "2024-03-05" in chart.plain


def test_a_mark_from_before_the_bars_shown_is_left_out():
    assert "D" not in charts.candles(daily(range(10, 110)), 40, 12, marks={sessions(3)[2]: "D"}).plain


def test_a_squeezed_line_keeps_a_one_day_spike():
    values = [0.0] * 1_000
    values[503] = 9.0
    top = charts.lines(sessions(1_000), {"x": values}, 40, 12).plain.splitlines()[0]
    assert sum("⠀" < glyph <= "⣿" for glyph in top) == 1


def test_bars_grow_from_zero_and_names_are_not_markup():
    assert charts.bars({"[b]": 4, "x": -2, "y": None}, 16).plain.splitlines() == [
        "[b]    │■■■■   4",
        "x    ■■│      -2",
        "y      │",
    ]


@pytest.mark.parametrize(("estimate", "dot"), [((1, 2, 3), "●"), ((-1, 2, 3), "○"), ((None, 2, None), "○")])
def test_only_an_interval_clear_of_zero_gets_a_filled_dot(estimate, dot):
    assert {"●", "○"} & set(charts.intervals({"x": estimate}, 40).plain) == {dot}


def test_sparkline():
    assert charts.sparkline([0, 1, None, 7], 10).plain == "▁▂ █"
    assert charts.sparkline([0] * 99 + [1], 4).plain == "▁▁▁█"
