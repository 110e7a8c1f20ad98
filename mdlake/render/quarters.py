"""A company's latest quarters as a table, with as many figures as fit."""

import polars as pl

from mdlake.render.cells import figure, fixed
from mdlake.render.page import Page

# The most wanted come first, since a narrow page drops the last ones.
HEADINGS = {
    "revenue": "Revenue",
    "eps": "EPS",
    "net_income": "Net income",
    "operating_cash_flow": "Cash flow",
    "operating_income": "Op. income",
    "gross_profit": "Gross profit",
    "filed": "Filed",
}


def draw_quarters(page: Page, quarters: pl.DataFrame, width: int) -> None:
    """Print the `quarters` of a profile, the newest first, within `width` characters."""
    if quarters.is_empty():
        return
    rows = quarters.reverse()
    rows = rows.filter(pl.col("currency") == rows["currency"][0])
    columns = [["Quarter to", *map(str, rows["period_end"])]]
    for name, heading in HEADINGS.items():
        cells = [heading, *(_cell(name, value) for value in rows[name])]
        if rows[name].count() and sum(max(map(len, each)) + 2 for each in [*columns, cells]) - 2 <= width:
            columns.append(cells)
    page.table([*zip(*columns, strict=True)])
    page.paragraph(f"Millions of {rows['currency'][0]}, except EPS. As last restated.", "dim")
    page.print()


def _cell(name: str, value: float | None) -> str:
    if name == "filed":
        return str(value)
    return fixed(value) if name == "eps" or value is None else figure(value / 1e6, 3)
