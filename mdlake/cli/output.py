"""Results on stdout, as a table, CSV or JSON."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from mdlake.cli.app import Format
from mdlake.cli.session import say

if TYPE_CHECKING:
    import polars as pl

    from mdlake import Report
    from mdlake.model.drawable import Drawable
    from mdlake.render.page import Page

_MOST_ROWS, _CSV_ROWS = 2_000, 100_000


def show(frame: "pl.DataFrame", form: Format) -> None:
    if form is Format.JSON:
        print(frame.write_json())
    elif form is Format.CSV:
        _write_csv(frame)
    elif frame.width:
        print(table(frame.head(_MOST_ROWS)))
        if frame.height > _MOST_ROWS:
            say(f"These are the first {_MOST_ROWS:,} of {frame.height:,} rows. --format csv prints them all.")


def show_unless_empty(frame: "pl.DataFrame", form: Format) -> None:
    """Leave out a table that has no rows. CSV and JSON are always printed, because a program reads them."""
    if frame.height or form is not Format.TABLE:
        show(frame, form)


def show_report(report: "Report", form: Format) -> None:
    """Print a run's summary as text, or its items as CSV or JSON."""
    from mdlake.render.runs import report_items, report_lines

    if form is Format.TABLE:
        print_lines(report_lines(report))
    else:
        show(report_items(report), form)


def write_page(result: "Drawable", path: str | None, in_browser: bool = False) -> None:
    say(f"Wrote {shortened(result.write_html(path, open=in_browser))}.")


def shortened(path: Path) -> Path:
    """Give a path from the current folder, if it lies inside it."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(line)


def table(frame: "pl.DataFrame", indent: str = "") -> str:
    from mdlake.render.cells import text_table

    return text_table(frame, indent, bold_header=sys.stdout.isatty())


def new_page() -> "Page":
    """Make a page that prints its lines to stdout and its warnings to stderr."""
    from mdlake.render.page import TerminalPage

    return TerminalPage(say)


def _write_csv(frame: "pl.DataFrame") -> None:
    """Write through Python, because Polars' own errors do not tell a closed pipe from a full disk."""
    from mdlake.model.spreadsheets import disarm, with_text_guarded
    from mdlake.render.cells import as_text, is_nested_or_binary

    frame = frame.with_columns(as_text(column) for column in frame if is_nested_or_binary(column))
    frame = with_text_guarded(frame.lazy(), disarm).collect()
    sys.stdout.flush()
    for start in range(0, max(frame.height, 1), _CSV_ROWS):
        sys.stdout.buffer.write(frame.slice(start, _CSV_ROWS).write_csv(include_header=not start).encode())
