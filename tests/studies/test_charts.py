import unicodedata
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
        charts.candles(bars, width, height, panes=["mean", ["mean", "volume"]], log=True, stride=3),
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


def dots(chart, rows, columns):
    """The Braille of the top left corner as a picture, by the numbering of the Unicode standard."""
    numbers = [(1, 4), (2, 5), (3, 6), (7, 8)]
    names = [
        [unicodedata.name(glyph) for glyph in line.ljust(columns)[:columns]]
        for line in chart.plain.split("\n")
    ]
    return [
        "".join("#" if str(dot) in name else "." for name in line for dot in pair)
        for line in names[:rows]
        for pair in numbers
    ]


def test_candles_tell_rises_from_falls_without_colour():
    bars = daily([15, 12], open=[12.0, 16.0], high=[16.0, 17.0], low=[10.0, 12.0])
    chart = charts.candles(bars, 30, 6, marks={sessions(2)[1]: "split"}, volume=False)
    assert dots(chart, 2, 4) == [
        ".....#..",
        ".#..###.",
        "###.###.",
        "#.#.###.",
        "#.#.###.",
        "###.###.",
        ".#......",
        ".#......",
    ]
    assert column(chart, 2)[2] == "s" and "2024-03-05" in chart.plain and "◂12.00" in chart.plain
    narrow = charts.candles(bars, 30, 5, volume=False, stride=1)
    assert dots(narrow, 2, 2) == ["..#.", "#.#.", "###.", "#.#.", "#.#.", "#.##", "#...", "#..."]


def test_the_scale_fits_the_prices_and_says_where_a_far_overlay_lies():
    bars = daily([1000, *range(100, 123)]).with_columns(far=5.0)
    plain, overlaid = (charts.candles(bars, 30, 12, overlays=names, stride=1) for names in ([], ["far"]))
    assert dots(plain, 8, 23) == dots(overlaid, 8, 23) and "far 5.00↓" in overlaid.plain
    assert "#" in dots(plain, 8, 23)[0] and "#" in dots(plain, 8, 23)[-1]


def test_steady_growth_is_straight_on_a_log_scale():
    bars = daily([2.0**at for at in range(8)])
    picture = dots(charts.candles(bars, 30, 5, volume=False, log=True, stride=1), 2, 8)
    assert [line.index("#") for line in picture] == [14, 12, 10, 8, 6, 4, 2, 0]
    assert "No log scale" in charts.candles(daily([-37, 20]), 60, 10, log=True).plain


def test_a_pane_has_its_own_scale_and_is_read_at_the_cursor():
    bars = daily([100, 101, 102]).with_columns(pl.Series("[b]", [0.5, 0.25, -0.75]))
    text = charts.candles(bars, 60, 20, panes=["[b]"], cursor=1).plain
    assert "[b] 0.250" in text and "┤0.500" in text and "┤-0.750" in text
    assert "No room for 1 of the panes" in charts.candles(bars, 60, 10, panes=["[b]"]).plain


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
