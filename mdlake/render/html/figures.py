"""Figures, as the dictionaries that Plotly reads. `page.js` adds the look that they all share."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import polars as pl

from mdlake.model.text import counted

Figure = dict[str, Any]
# These read well on both a light and a dark background.
BLUE, ORANGE, PURPLE, GREY, GREEN, RED = "#3b7ddd", "#e8952a", "#a371f7", "#8b93a1", "#1fa187", "#e5534b"
_SERIES = [BLUE, ORANGE, PURPLE, GREEN, RED, GREY]
CATEGORIES = {"type": "category"}
PERCENT, SIGNED_PERCENT = ",.1~%", "+,.2~%"


def shortened(number: pl.Expr) -> pl.Expr:
    """Keep the cents and at least six significant digits. More would only make the page larger."""
    return pl.when(number.abs() < 10_000).then(number.round_sig_figs(6)).otherwise(number.round(2))


def rounded(values: pl.Series) -> list[Any]:
    is_float = values.dtype.is_float()
    return (pl.select(shortened(pl.lit(values))).to_series() if is_float else values).to_list()


def plain(text: str) -> str:
    """Escape text, since Plotly reads tags and links in it."""
    return escape(text, quote=False)


def line(x: pl.Series, y: pl.Series, name: str, colour: str = BLUE, *, filled: bool = False) -> Figure:
    trace = {"type": "scatter", "mode": "lines" if len(x) > 1 else "markers", "name": plain(name)}
    fill = {"fill": "tozeroy", "fillcolor": f"{colour}30"} if filled else {}
    return trace | {"x": x.to_list(), "y": rounded(y), "line": {"color": colour, "width": 1.6}} | fill


def colour(number: int) -> str:
    return _SERIES[number % len(_SERIES)]


def lines(x: pl.Series, series: Mapping[str, pl.Series]) -> list[Figure]:
    return [line(x, y, name, colour(at)) for at, (name, y) in enumerate(series.items())]


def bars(x: Iterable[Any], y: pl.Series, name: str, colour: str | None = None) -> Figure:
    """Draw bars in one colour, or by default in green and red by their signs."""
    colours = colour or [RED if (each or 0) < 0 else GREEN for each in y]
    return {"type": "bar", "name": plain(name), "x": list(x), "y": rounded(y), "marker": {"color": colours}}


def figure(traces: Sequence[Figure], numbers: str = "", x: Figure | None = None, **y: Any) -> Figure:
    """Put traces on one pair of axes. `numbers` is the y axis' format, and `y` has its other settings."""
    axis = {"tickformat": numbers, "hoverformat": numbers or ",.4~r", **y}
    return {"data": traces, "layout": {"xaxis": x or {}, "yaxis": axis, "showlegend": len(traces) > 1}}


def with_levels(drawn: Figure, *levels: float) -> Figure:
    """Add a dotted line across the figure at each level."""
    across = {
        "type": "line",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "line": {"color": GREY, "width": 1, "dash": "dot"},
    }
    drawn["layout"]["shapes"] = [across | {"y0": level, "y1": level} for level in levels]
    return drawn


def by_session(days: pl.Series) -> Figure:
    """Make a date axis that leaves out weekends, unless the market trades on them."""
    return {} if (days.dt.weekday() > 5).any() else {"rangebreaks": [{"bounds": ["sat", "mon"]}]}


def sparkline(values: Sequence[float | None]) -> Figure:
    trace = {
        "type": "scatter",
        "mode": "lines",
        "y": values,
        "line": {"color": BLUE, "width": 1.5},
    }
    hidden, margin = {"visible": False}, {"l": 0, "r": 0, "t": 2, "b": 2}
    layout = {"xaxis": hidden, "yaxis": hidden, "margin": margin, "showlegend": False}
    return {"data": [trace], "layout": layout, "config": {"staticPlot": True}}


def histogram(values: pl.Series, name: str) -> Figure:
    """Count returns in 40 bins. The outer bins also hold the most extreme 0.5% on their side."""
    values = values.drop_nulls().alias("value")
    low, high = (float(values.quantile(share) or 0) for share in (0.005, 0.995))
    width = (high - low) / 40 or 0.01
    middles = ((values.clip(low, high) / width).floor() + 0.5) * width
    counts = middles.value_counts().sort("value")
    trace = bars(rounded(counts["value"]), counts["count"], name) | {"width": width * 0.9}
    trace["marker"] = {"color": [RED if each < 0 else GREEN for each in counts["value"]]}
    return figure([trace], ",d", {"tickformat": "+.1~%", "hoverformat": "+.1%"})


def estimates(summary: pl.DataFrame, name: str, numbers: str) -> Figure:
    """Draw a bar for each horizon, with its interval."""
    middle = summary[name]
    drawn = bars([counted(each, "day") for each in summary["horizon"]], middle, "Mean")
    above, below = summary[f"{name}_high"] - middle, middle - summary[f"{name}_low"]
    drawn["error_y"] = {"array": above.to_list(), "arrayminus": below.to_list(), "color": GREY}
    return figure([drawn], numbers)


def candles(
    title: str,
    times: Sequence[str],
    prices: Mapping[str, Sequence[float | None]],
    overlays: Mapping[str, Sequence[Any]],
    panes: Mapping[str, Sequence[Any]] | None = None,
    marks: Iterable[tuple[int, str, str]] = (),
) -> Figure:
    """Describe a candlestick chart, which `page.js` lays out again whenever its size or its range changes.

    A mark is a bar's number, a letter and an explanation.
    """
    # Pairs keep their order in the browser, even if a name is a number.
    lines = {"overlays": list(overlays.items()), "panes": list((panes or {}).items())}
    return {"title": title, "times": times, **prices, **lines, "marks": list(marks)}
