"""What the front ends need before they have opened a lake, or without opening one."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from mdlake.model.markets import find_market

if TYPE_CHECKING:
    import polars as pl

    from mdlake.imports.files import Imported, Paths


def preview_import(paths: Paths, options: Mapping[str, str | None]) -> Imported:
    """Show how files would be read, without storing them."""
    from mdlake.imports import files

    return files.preview(paths, options)


def read_symbols(file: Path, encoding: str | None, market: str | None) -> pl.DataFrame:
    """Read a list of symbols, with any fundamentals that the file gives for them."""
    from mdlake.formats.lists import read_watchlist

    return read_watchlist(file, encoding, find_market(market) if market else None)


def shell_script(root: Path) -> tuple[str, bool]:
    """Return the SQL that defines the views in the DuckDB shell, and whether they show the newest commit."""
    from mdlake.store import tree, views
    from mdlake.store.manifest import read_manifest

    manifest = read_manifest(root)
    return views.shell_script(root, manifest), tree.is_linked(root, manifest)


def list_functions() -> pl.DataFrame:
    """List the functions and built-in names of expressions, which are the same in every lake."""
    from mdlake.research.reference import function_table

    return function_table()
