"""Write CSV and Excel files in which text stays text, and never runs as a formula or becomes a number."""

from collections.abc import Callable
from datetime import date
from pathlib import Path

import polars as pl

from mdlake.model.errors import UsageError

_ROWS, _COLUMNS, _CELL_CHARS = 1_048_576, 16_384, 32_767
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_SIGNED_NUMBER = r"^[+-][\d.,]*([eE][+-]?\d+|%)?$"
_CONTROLS = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"  # all but tabs and line breaks
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(ch|il|e|y|t)?"
_NUMBER_OR_TIME = r"[$(]?[\d.,:/ -]*\d[\d.,:/ -]*(e[-+]?\d+|[%)]|[ap]m)?"
_VALUE = rf"(?i)^\s*(true|false|{_NUMBER_OR_TIME}|{_MONTH}[ -]?\d+|\d+[ -]?{_MONTH})\s*$"
_FIRST_DAY = date(1900, 3, 1)


def guard(text: pl.Expr) -> pl.Expr:
    """Guard text for a CSV file: a formula gets an apostrophe before it, and 0700 becomes ="0700"."""
    text = _without_controls(text)
    return (
        pl.when(text.str.contains(_FORMULA))
        .then(pl.format("'{}", text))
        .when(text.str.contains(_VALUE))
        .then(pl.format('="{}"', text))
        .otherwise(text)
    )


def disarm(text: pl.Expr) -> pl.Expr:
    """Change only what could run: a formula gets an apostrophe, and a control character becomes a space."""
    text = _without_controls(text)
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
    return pl.when(is_formula).then(pl.format("'{}", text)).otherwise(text)


def with_text_guarded(rows: pl.LazyFrame, rule: Callable[[pl.Expr], pl.Expr]) -> pl.LazyFrame:
    """Apply `guard` or `disarm` to every text, and to the columns' names."""
    schema = rows.collect_schema()
    names = pl.select(rule(pl.lit(pl.Series(schema.names(), dtype=pl.String)))).to_series().to_list()
    for at in range(len(names)):
        while names[at] in names[:at]:
            names[at] += "_"
    columns = [
        rule(pl.nth(at).cast(pl.String)) if kind in (pl.String, pl.Categorical, pl.Enum) else pl.nth(at)
        for at, kind in enumerate(schema.dtypes())
    ]
    return rows.select(column.alias(name) for column, name in zip(columns, names, strict=True))


def _without_controls(text: pl.Expr) -> pl.Expr:
    return text.str.replace_all(_CONTROLS, " ")


def write_workbook(rows: pl.LazyFrame, path: Path) -> None:
    import xlsxwriter

    # Read to the end, even if there are too many rows. A query that is cut short goes on in Polars' threads,
    # which abort the process if it exits meanwhile.
    batches, height = [], 0
    for batch in rows.collect_batches():
        if (height := height + batch.height) < _ROWS:
            batches.append(batch)
    frame = pl.concat([pl.DataFrame(schema=rows.collect_schema()), *batches])
    longest = frame.select(pl.col(pl.String).str.len_chars().max())
    if height >= _ROWS or frame.width > _COLUMNS or any((cell[0] or 0) > _CELL_CHARS for cell in longest):
        raise UsageError(
            f"A sheet holds {_ROWS - 1:,} rows, {_COLUMNS:,} columns and {_CELL_CHARS:,} characters a cell, "
            "and this is more. Export less, or export to .parquet or .csv."
        )
    frame = frame.with_columns(_storable(column) for column in frame)
    try:
        with xlsxwriter.Workbook(path, {"constant_memory": True, "nan_inf_to_errors": True}) as book:
            sheet = book.add_worksheet("data")
            sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
            sheet.freeze_panes(1, 0)
            for at, column in enumerate(frame):
                shown = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss"}.get(type(column.dtype))
                width = 24 if column.name == "ts" else max(12, len(column.name) + 2)
                sheet.set_column(at, at, width, book.add_format({"num_format": shown}) if shown else None)
            sheet.write_row(0, 0, frame.columns, book.add_format({"bold": True}))
            for at, row in enumerate(frame.iter_rows(), 1):
                sheet.write_row(at, 0, row)
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None


def _storable(column: pl.Series) -> pl.Series:
    """Convert to text what a cell would corrupt: a zone, a day before 1900, or an integer over 15 digits."""
    if column.dtype.is_integer():
        return column.cast(pl.String) if (column.cast(pl.Float64).abs() >= 10**15).any() else column
    if column.dtype in (pl.Date, pl.Datetime):
        early = (column.cast(pl.Date) < _FIRST_DAY).any()
        return (
            column.dt.to_string("iso:strict") if early or getattr(column.dtype, "time_zone", None) else column
        )
    return column.cast(pl.String) if column.dtype == pl.Time else column
