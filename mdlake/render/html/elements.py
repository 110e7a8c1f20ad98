"""The parts that pages are made of. All text is escaped, unless it is `Html` that this file has built."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from functools import cache
from html import escape
from typing import Any, NamedTuple

import polars as pl

from mdlake.model.text import printable
from mdlake.render import cells

MISSING = "\N{EN DASH}"
Row = dict[str, Any]


class Html(str):
    """Markup, which is put into a page as it is."""


Content = str | Iterable["Content"] | None


def markup(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else _escaped(content)
    return "".join(map(markup, content)) if content else ""


def tag(selector: str, *content: Content, **attributes: object) -> Html:
    """Build an element from a selector such as `p.note`. Attributes that are None or False are left out."""
    name, opening = _parsed(selector)
    for key, value in attributes.items():
        if value is not None and value is not False:
            opening += f' {key.replace("_", "-")}="{_escaped(str(value))}"'
    return Html(f"<{opening}>{''.join(map(markup, content))}</{name}>")


def _escaped(text: str) -> str:
    return escape(text if text.isprintable() else printable(text))


@cache
def _parsed(selector: str) -> tuple[str, str]:
    name, *classes = selector.split(".")
    return name, f'{name} class="{" ".join(classes)}"' if classes else name


def sentence(text: str) -> list[str]:
    """Show what a message quotes in backticks as code."""
    return [tag("code", part) if at % 2 else part for at, part in enumerate(text.split("`"))]


def note(text: str) -> Html:
    return tag("p.note", sentence(text))


def warnings(texts: Sequence[str]) -> Html | None:
    return panel("Keep in mind", tag("ul", (tag("li", sentence(each)) for each in texts))) if texts else None


def panel(title: str, *content: Content) -> Html:
    return tag("section.panel", tag("h3", title), content)


def columns(*panels: Content) -> Html:
    """Put panels side by side, where the screen is wide enough."""
    return tag("div.columns", panels)


def folded(summary: str, *content: Content) -> Html:
    return tag("details", tag("summary", summary), content)


def tiles(figures: dict[str, Content]) -> Html:
    """Show a few headline figures, by their labels."""
    return tag("div.tiles", (tag("div.tile", tag("small", k), tag("b", v)) for k, v in figures.items()))


def facts(values: dict[str, Content]) -> Html:
    return tag("dl", (tag("div", tag("dt", name), tag("dd", value)) for name, value in values.items()))


class Column(NamedTuple):
    heading: str
    cell: Callable[[Row], Content]
    style: str = ""  # `text` is aligned to the left, `name` may be cut short, and phones leave out `wide`


def column(heading: str, name: str, form: Callable[[Any], Content] | None = None, style: str = "") -> Column:
    return Column(heading, lambda row: (form or value)(row[name]), style)


def table(rows: pl.DataFrame, shown: Sequence[Column]) -> Html:
    styles = ["".join(f".{name}" for name in each.style.split()) for each in shown]
    head = tag("tr", (tag(f"th{style}", each.heading) for each, style in zip(shown, styles, strict=True)))
    body = (
        tag("tr", (tag(f"td{style}", each.cell(row)) for each, style in zip(shown, styles, strict=True)))
        for row in rows.iter_rows(named=True)
    )
    return tag("div.scroll", tag("table", tag("thead", head), tag("tbody", body)))


def frame_columns(rows: pl.DataFrame) -> list[Column]:
    """Show a frame's columns under their own names, with one number of decimals for each."""

    def form(values: pl.Series) -> Callable[[Any], Content]:
        typical = values.alias("").abs().median() if values.dtype.is_float() else None
        if not isinstance(typical, float) or not 0.001 <= typical < 100_000:
            return value
        decimals = 2 if typical >= 1 else 4
        return lambda number: MISSING if number is None else f"{number:,.{decimals}f}"

    return [
        column(each.name, each.name, form(each), "" if each.dtype.is_numeric() else "text") for each in rows
    ]


def value(found: object) -> str:
    """Format any value. A large number is shortened, as in 1.25M."""
    if found is None:
        return MISSING
    if isinstance(found, bool):
        return "yes" if found else "no"
    if isinstance(found, datetime):
        return f"{found:%Y-%m-%d %H:%M %Z}"
    if isinstance(found, float):
        return cells.compact(found, 4) if 1e6 <= abs(found) < 1e15 else cells.figure(found, 4)
    return f"{found:,}" if isinstance(found, int) else str(found)


def price(number: float | None) -> str:
    return MISSING if number is None else cells.price(number)


def change(fraction: float | None, decimals: int = 2) -> str:
    """Show a return with its sign, in green or red."""
    if fraction is None:
        return MISSING
    if not round(fraction * 100, decimals):
        return f"{0:.{decimals}%}"
    return tag("span.up" if fraction > 0 else "span.down", f"{fraction:+,.{decimals}%}")


def rough_change(fraction: float | None) -> str:
    return change(fraction, 1)


def times(ratio: float | None) -> str:
    return MISSING if ratio is None else f"{ratio:.1f}\N{MULTIPLICATION SIGN}"


def short_day(day: date) -> str:
    return f"{day:%a} {day.day} {day:%b}"


def shaded(text: str, strength: float) -> Html:
    """Colour a cell of a heat map, from red at -1 to green at 1."""
    tone = f"var(--{'up' if strength > 0 else 'down'}) {min(abs(strength), 1) * 50:.0f}%"
    return tag("div", text, style=f"background:color-mix(in srgb,{tone},var(--wash))")


def signed_bar(fraction: float | None, largest: float) -> Html:
    """Draw a bar inside a table's cell, to the left or right of its middle."""
    side, width = "up" if (fraction or 0) > 0 else "down", abs(fraction or 0) / (largest or 1) * 50
    return tag("div.bar", tag(f"i.{side}", style=f"width:{width:.1f}%"))
