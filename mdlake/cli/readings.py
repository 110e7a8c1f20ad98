"""What an import inferred about its files, for reading."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import polars as pl

from mdlake.cli.app import Format
from mdlake.cli.output import show, table
from mdlake.cli.session import say
from mdlake.formats.rows import TICKER_HISTORY, Reading
from mdlake.imports.files import Imported
from mdlake.model.enums import Basis
from mdlake.model.errors import UsageError
from mdlake.model.text import counted, name_some, printable
from mdlake.providers.registry import recognise

_ONE_BY_ONE = 5
_BASES = {
    Basis.TRADED: "as traded",
    Basis.SPLITS: "split-adjusted",
    Basis.TOTAL: "fully adjusted",
    Basis.UNKNOWN: "basis unknown",
}


def show_readings(imported: Imported, write: Callable[[str], None], preview: bool = False) -> None:
    """A few lines for each file, or for each set of files that were understood alike."""
    alike = defaultdict(list)
    for at, each in enumerate(imported.readings):
        own = at if len(imported.readings) <= _ONE_BY_ONE else None
        alike[own, each.vendor, each.timeframe, each.zone, each.basis, each.basis_reason].append(each)
    for readings in alike.values():
        first, others = readings[0], len(readings) - 1
        write(printable(first.name) + (f" and {others:,} more like it" if others else ""))
        for label, text in _facts(readings, preview):
            write(f"  {label:<13}{printable(text)}")
        if preview:
            write(table(first.preview, indent="    "))
    if imported.new_ticks or imported.known_ticks:
        write(f"Ticks: {imported.new_ticks:,} new, {imported.known_ticks:,} stored already.")
    if imported.ignored:
        write(
            printable(f"Passed over, as no table of prices: {name_some([i.name for i in imported.ignored])}")
        )


def show_preview(imported: Imported, form: Format) -> None:
    if form is Format.TABLE:
        show_readings(imported, print, preview=True)
    else:
        show(pl.DataFrame([_record(reading) for reading in imported.readings]), form)
    say("This was a dry run: nothing was written, and the quality gate has not seen these rows.")
    for refusal in imported.refusals:
        say(f"Refused {refusal.name}: {refusal.reason}")


def _facts(readings: list[Reading], with_columns: bool) -> Iterator[tuple[str, str]]:
    first = readings[0]
    written = dict.fromkeys((symbol, at) for at, each in enumerate(readings) for symbol in each.symbols)
    yield (
        "Symbols",
        name_some(list(dict.fromkeys(_canonical(symbol, readings[at]) for symbol, at in written))),
    )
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
