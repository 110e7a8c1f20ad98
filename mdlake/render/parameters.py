"""A grid of parameters, as a heat map or a table, and the result of walking forward."""

from collections.abc import Callable, Mapping, Sequence

import polars as pl
from rich.text import Text

from mdlake.render.cells import percent
from mdlake.render.page import Page

Form = Callable[[float | None], str]
_SHADES = ("red", "dim red", "", "dim green", "green")
_MOST_ROWS = 15


def draw_grid(
    page: Page, grid: pl.DataFrame, names: Sequence[str], columns: Mapping[str, tuple[str, Form]]
) -> None:
    """Draw the first of `columns` as a heat map if two parameters vary and it fits, and otherwise a table."""
    varied = [name for name in names if grid[name].n_unique() > 1]
    title, (name, form) = next(iter(columns.items()))
    if len(varied) == 2 and (lines := _heat_map(grid, varied, name, form)) and len(lines[0]) <= page.width:
        page.heading(f"{title} of each combination")
        for line in lines:
            page.print(line)
        page.paragraph("* is the best. Trust it more if its neighbours did well too.", "dim")
    elif varied:
        shown = (
            grid if grid.height <= _MOST_ROWS else grid.sort("best", name, descending=True, nulls_last=True)
        )
        page.heading(
            "Each combination" if shown is grid else f"The best {_MOST_ROWS} of {grid.height} combinations"
        )
        rows = [
            [
                *(f"{row[each]:g}" for each in varied),
                *(form(row[key]) for key, form in columns.values()),
                "best" * row["best"],
            ]
            for row in shown.head(_MOST_ROWS).iter_rows(named=True)
        ]
        page.table([[*varied, *columns, ""], *rows], labels=0)


def draw_walk_forward(page: Page, walked: pl.DataFrame, title: str) -> None:
    if walked.is_empty():
        return
    page.heading("Walking forward, with the combination that was best before each period")
    names = walked.drop("start", "end", "excess").columns
    rows = [
        [f"{start} to {end}", *(f"{each:g}" for each in values), percent(excess)]
        for start, end, *values, excess in walked.rows()
    ]
    page.table([["Period", *names, title], *rows])


def _heat_map(grid: pl.DataFrame, varied: Sequence[str], name: str, form: Form) -> list[Text]:
    across, down = sorted(varied, key=lambda each: grid[each].n_unique())
    shade = ((pl.col(name).rank() - 0.5) * len(_SHADES) // pl.col(name).count()).cast(int).fill_null(2)
    cells = {
        (row, column): (form(value) + ("*" if best else " "), "bold green" if best else _SHADES[level])
        for row, column, value, best, level in grid.select(
            down, across, name, "best", shade.alias("_")
        ).rows()
    }
    rows, columns = (grid[each].unique().sort() for each in (down, across))
    corner, labels = f"{down} \\ {across}", [f"{each:g} " for each in columns]
    size = 1 + max(map(len, [*labels, *(text for text, _ in cells.values())]))
    margin = max(len(corner), *(len(f"{each:g}") for each in rows))
    lines = [Text(corner.ljust(margin) + "".join(each.rjust(size) for each in labels), "bold")]
    for row in rows:
        own = (cells[row, column] for column in columns)
        lines.append(
            Text.assemble((f"{row:<{margin}g}", "bold"), *((text.rjust(size), style) for text, style in own))
        )
    return lines
