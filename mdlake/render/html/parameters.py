"""A search over parameters: how each combination did, and the result of walking forward."""

from collections.abc import Mapping, Sequence

import polars as pl

from mdlake.render.html.elements import (
    Column,
    Content,
    Html,
    Row,
    change,
    column,
    columns,
    note,
    panel,
    shaded,
    table,
)
from mdlake.render.parameters import Form

_MOST_COMBINATIONS = 30


def parameter_panels(
    grid: pl.DataFrame, names: Sequence[str], measures: Mapping[str, tuple[str, Form]], walked: pl.DataFrame
) -> Html | None:
    """Show each combination, as a heat map of the first measure if two parameters vary."""
    if not (varied := [name for name in names if grid[name].n_unique() > 1]):
        return None
    title, (measure, form) = next(iter(measures.items()))
    advice = note("★ is the best. Trust it more if its neighbours did well too.")
    if len(varied) == 2:
        found = panel(f"{title} of each combination", _heat_map(grid, varied, measure, form), advice)
    else:
        rows = (
            grid
            if grid.height <= _MOST_COMBINATIONS
            else grid.sort("best", measure, descending=True, nulls_last=True)
        )
        shown = [
            *(column(name, name, "{:g}".format, "text") for name in varied),
            *(column(heading, *each) for heading, each in measures.items()),
            column("", "best", lambda best: "★" * best),
        ]
        heading = (
            "Each combination"
            if rows is grid
            else f"The best {_MOST_COMBINATIONS} of {grid.height} combinations"
        )
        found = panel(heading, table(rows.head(_MOST_COMBINATIONS), shown), advice)
    if walked.is_empty():
        return columns(found)
    periods = [
        column("From", "start", style="text"),
        column("To", "end", style="text wide"),
        *(column(name, name, "{:g}".format) for name in walked.drop("start", "end", "excess").columns),
        column("Over random", "excess", change),
    ]
    return columns(
        found, panel("Walking forward, with the best combination before each period", table(walked, periods))
    )


def _heat_map(grid: pl.DataFrame, varied: Sequence[str], measure: str, form: Form) -> Html:
    """Shade each cell by its rank, from red for the worst to green for the best."""
    across, down = sorted(varied, key=lambda name: grid[name].n_unique())
    strength = (
        ((pl.col(measure).rank() - 0.5) / pl.col(measure).count() * 2 - 1).fill_null(0).alias("_strength")
    )
    cells = {
        (row, place): shaded("★ " * best + form(found), tone)
        for row, place, found, best, tone in grid.select(down, across, measure, "best", strength).rows()
    }

    def under(place: float) -> Column:
        def cell(row: Row) -> Content:
            return cells[row[down], place]

        return Column(f"{across} = {place:g}", cell, "heat")

    rows = grid.select(pl.col(down).unique().sort())
    return table(rows, [column(down, down, "{:g}".format, "text"), *map(under, grid[across].unique().sort())])
