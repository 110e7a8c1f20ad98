"""What an import inferred about its files."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import polars as pl

from mdlake.formats.rows import TICKER_HISTORY, Reading
from mdlake.imports.files import Imported
from mdlake.model.enums import Basis
from mdlake.model.errors import UsageError
from mdlake.model.text import counted, name_some, printable
from mdlake.providers.registry import recognise
from mdlake.render.cells import text_table

_ONE_BY_ONE = 5
_BASES = {
    Basis.TRADED: "as traded",
    Basis.SPLITS: "split-adjusted",
    Basis.TOTAL: "fully adjusted",
    Basis.UNKNOWN: "basis unknown",
}


def import_lines(imported: Imported, preview: bool = False) -> Iterator[str]:
    """Describe each file, or each group of files that were read in the same way."""
    alike = defaultdict(list)
    for at, each in enumerate(imported.readings):
        own = at if len(imported.readings) <= _ONE_BY_ONE else None
        alike[own, each.vendor, each.timeframe, each.zone, each.basis, each.basis_reason].append(each)
    for readings in alike.values():
        first, others = readings[0], len(readings) - 1
        yield printable(first.name) + (f" and {others:,} more like it" if others else "")
        for label, text in _details(readings, preview):
            yield f"  {label:<13}{printable(text)}"
        if preview:
            yield text_table(first.preview, indent="    ")
    if imported.new_ticks or imported.known_ticks:
        yield f"Ticks: {imported.new_ticks:,} new, {imported.known_ticks:,} stored already."
    if imported.ignored:
        yield printable(f"Skipped, as they hold no prices: {name_some([i.name for i in imported.ignored])}")


def import_rows(imported: Imported) -> pl.DataFrame:
    return pl.DataFrame([_record(reading) for reading in imported.readings])


def _details(readings: list[Reading], with_columns: bool) -> Iterator[tuple[str, str]]:
    first = readings[0]
    symbols = dict.fromkeys(
        _canonical(symbol, each) for each in readings for symbol in dict.fromkeys(each.symbols)
    )
    yield "Symbols", name_some(symbols)
    span = f"{min(each.first for each in readings)} to {max(each.last for each in readings)}"
    kind = first.holds or (f"{first.timeframe} bars" if "close" in first.columns else "actions")
    layout = "" if first.vendor == "import" else f", {first.vendor} layout"
    yield "Read", f"{sum(each.rows for each in readings):,} rows of {kind}, {span}{layout}"
    if not first.timeframe or first.timeframe.intraday:
        yield "Time zone", first.zone
    if first.holds != TICKER_HISTORY:
        yield "Prices", f"{_BASES[first.basis]} ({first.basis_reason})"
    if with_columns:
        yield "Columns", ", ".join(f"{role}={name or '(unnamed)'}" for role, name in first.columns.items())
    for reason, rows in sum((Counter(each.left_out) for each in readings), Counter[str]()).items():
        yield "Left out", f"{counted(rows, 'row')}: {reason}"
    for note in dict.fromkeys(note for each in readings for note in each.notes):
        yield "Note", note


def _canonical(symbol: str, reading: Reading) -> str:
    try:
        return recognise(symbol, reading.market, reading.asset_class).symbol
    except UsageError:
        return symbol


def _record(reading: Reading) -> dict[str, object]:
    return {
        "file": reading.name,
        "vendor": reading.vendor,
        "symbols": " ".join(_canonical(symbol, reading) for symbol in reading.symbols),
        "timeframe": reading.timeframe.value if reading.timeframe else "tick",
        "zone": reading.zone,
        "basis": reading.basis.value,
        "rows": reading.rows,
        "left_out": sum(reading.left_out.values()),
        "first": reading.first,
        "last": reading.last,
        "notes": " ".join(reading.notes),
    }
