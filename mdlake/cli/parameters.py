"""The arguments and options that several commands share, and their Tab completion."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mdlake.cli.session import quoted
from mdlake.model.errors import MdlakeError, UsageError
from mdlake.model.timeframes import Timeframe

if TYPE_CHECKING:
    import polars as pl

    from mdlake import Lake

_FILE_SUFFIXES = {".csv", ".tsv", ".txt", ".parquet", ".json", ".jsonl", ".xlsx", ".sql"}


def _completion(read: "Callable[[Lake], pl.Series]") -> Callable[[typer.Context], list[str]]:
    """Offer names from the lake. Typer keeps those that begin with what was typed."""

    def offer(context: typer.Context) -> list[str]:
        from mdlake import Lake

        with suppress(MdlakeError):
            return read(Lake(context.find_root().params.get("lake"))).to_list()
        return []

    return offer


_SYMBOLS = _completion(lambda lake: lake.search()["symbol"])
_SCANS = _completion(lambda lake: lake.saved_scans()["scan"])
_UNIVERSES = _completion(lambda lake: lake.universes()["universe"])


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def flag(name: str, text: str) -> Any:
    """Declare an option that takes no value."""
    return typer.Option(name, help=text)


def argument(metavar: str, text: str | None = None) -> Any:
    return typer.Argument(metavar=metavar, help=text)


def start_option(text: str, *other_names: str) -> Any:
    return option("DATE", text, "--start", *other_names)


def end_option(text: str, *other_names: str) -> Any:
    return option("DATE", text, "--end", *other_names)


def symbols_argument(metavar: str, text: str | None = None) -> Any:
    return typer.Argument(metavar=metavar, help=text, autocompletion=_SYMBOLS)


def scan_argument(metavar: str) -> Any:
    text = 'The name of a saved scan, or a condition in quotes, such as "rsi(14) < 30".'
    return typer.Argument(metavar=metavar, help=text, autocompletion=_SCANS)


def timeframe_option(text: str) -> Any:
    return typer.Option("--timeframe", metavar="T", help=text, autocompletion=lambda: list(Timeframe))


def universe_option(text: str) -> Any:
    return typer.Option("--universe", metavar="U", help=text, autocompletion=_UNIVERSES)


Symbol = Annotated[str, symbols_argument("SYMBOL")]
Symbols = Annotated[list[str] | None, symbols_argument("[SYMBOL]...", "Only these symbols.")]
Scan = Annotated[str, scan_argument("NAME_OR_EXPR")]
Universe = Annotated[str, typer.Argument(metavar="NAME", autocompletion=_UNIVERSES)]
TimeframeOption = Annotated[str, timeframe_option("The length of a bar: 1m, 5m, 15m, 30m, 1h, 4h, 1d or 1w.")]
UniverseOption = Annotated[
    str | None, universe_option("Use only the members that this universe had on each day.")
]
OnlyTimeframeOption = Annotated[str | None, timeframe_option("Only this timeframe.")]
StartOption = Annotated[str | None, start_option("The first day.")]
EndOption = Annotated[str | None, end_option("The last day.")]
ScanDayOption = Annotated[
    str | None, option("DATE", "The day to scan.  [default: each market's last closed day]")
]
ScanStartOption = Annotated[str | None, start_option("Scan every bar from this day.")]
ScanEndOption = Annotated[str | None, end_option("Scan every bar up to this day.")]
ColumnOption = Annotated[
    list[str] | None,
    option("[NAME=]EXPR", "Show this expression instead of the usual values. You can repeat this option."),
]
SortOption = Annotated[str | None, option("EXPR", "Sort the hits by this expression or named column.")]
DescendingOption = Annotated[bool, flag("--descending", "Put the largest value first.")]
MarketOption = Annotated[
    str | None, option("M", "The market of tickers with no suffix, such as US, XIST or XMAD.")
]
AssetClassOption = Annotated[str | None, option("C", "The asset class: EQUITY, CRYPTO, FX, MACRO or FUTURE.")]
EncodingOption = Annotated[
    str | None, option("E", "The file's encoding, such as utf-16 or cp1252.  [default: utf-8]")
]
DateFormatOption = Annotated[
    str | None, option("FORMAT", "How the file writes dates, such as %d/%m/%Y or %m/%d/%y.")
]
DecimalOption = Annotated[str | None, option("MARK", "The file's decimal mark: a point or a comma.")]
HtmlOption = Annotated[str | None, option("FILE", "Also write the result as a web page with charts.")]
AsOfOption = Annotated[int | None, option("RUN", "Use prices as they were known after this run.")]


def refuse_files(words: list[str] | None, option_name: str) -> None:
    """Refuse a file name that was typed as a symbol, without the option that takes it."""
    for word in words or []:
        if Path(word).suffix.lower() in _FILE_SUFFIXES:
            raise UsageError(f"{word!r} looks like a file. Write {option_name} {quoted(word)}.")
