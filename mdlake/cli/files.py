"""`import` and `export`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from mdlake.cli.app import AssetClassOption, Format, FormatOption, MarketOption, TimeframeOption, app
from mdlake.cli.session import open_lake, say, showing_progress

if TYPE_CHECKING:
    import polars as pl

    from mdlake.lake import Lake

export = typer.Typer(no_args_is_help=True, help="Write bars, ticks, features, a scan or a query to a file.")
app.add_typer(export, name="export")


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


SymbolsArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[SYMBOL]...", help="Only these symbols.")
]
ToOption = Annotated[
    str, typer.Option("--to", "-o", metavar="FILE", help="Its suffix gives the format; - is standard output.")
]
FileFormatOption = Annotated[
    str | None,
    typer.Option("--format", metavar="F", help="csv, tsv, parquet, json, jsonl, xlsx or watchlist."),
]
PlainOption = Annotated[
    bool, typer.Option("--plain", help="For programs: in CSV, do not guard text against spreadsheets.")
]
StartOption = Annotated[str | None, _option("DATE", "The first day.")]
EndOption = Annotated[str | None, _option("DATE", "The last day.")]


@app.command("import")
def import_(
    context: typer.Context,
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Files, folders, globs, or - for standard input.")
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what was inferred and the first rows; write nothing.")
    ] = False,
    symbol: Annotated[str | None, _option("S", "The instrument, for files that hold one.")] = None,
    market: MarketOption = None,
    asset_class: AssetClassOption = None,
    basis: Annotated[str | None, _option("B", "traded, splits (split-adjusted) or total (fully).")] = None,
    timeframe: Annotated[
        str | None, _option("T", "The bars' length, if they are too sparse to show it.")
    ] = None,
    tz: Annotated[str | None, _option("ZONE", "The zone of times that name none, such as UTC.")] = None,
    stamp: Annotated[str | None, _option("start|end", "Which end of its bar an intraday time is.")] = None,
    columns: Annotated[str | None, _option("LIST", "date=Tag,close=5 or date,open,high,low,close.")] = None,
    date_format: Annotated[str | None, _option("FORMAT", "Such as %d/%m/%Y or %m/%d/%y.")] = None,
    decimal: Annotated[str | None, _option(".|,", "The decimal mark.")] = None,
    encoding: Annotated[str | None, _option("E", "Such as utf-16 or cp1252.  [default: utf-8]")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Bring in bars, actions and trades from CSV, Parquet, Feather, JSON or xlsx files, packed or not."""
    from mdlake.cli.readings import show_preview, show_readings
    from mdlake.cli.report import show_report
    from mdlake.jobs.imports.importing import preview

    meaning = {"symbol": symbol, "market": market, "asset_class": asset_class, "basis": basis}
    times = {"timeframe": timeframe, "tz": tz, "stamp": stamp, "date_format": date_format}
    options = meaning | times | {"columns": columns, "decimal": decimal, "encoding": encoding}
    if dry_run:
        imported = preview(paths, options)
        show_preview(imported, form)
    else:
        lake = open_lake(context, create="empty")
        with showing_progress(lake.events):
            imported = lake.import_files(paths, dry_run=False, **options)
        show_readings(imported, print if form is Format.TABLE else say)
        if imported.report:
            show_report(imported.report, form)
    raise typer.Exit(imported.exit_code)


@export.command()
def bars(
    context: typer.Context,
    symbols: SymbolsArgument = None,
    to: ToOption = "-",
    timeframe: TimeframeOption = "1d",
    start: StartOption = None,
    end: EndOption = None,
    adjusted: Annotated[bool, typer.Option("--adjusted", help="Adjusted to today, with factors.")] = False,
    form: FileFormatOption = None,
    plain: PlainOption = False,
) -> None:
    """Bars as traded, with dividends and splits. `import` takes them back."""
    chosen = {"symbols": symbols or None, "timeframe": timeframe, "start": start, "end": end}
    _write(open_lake(context), "bars", to, form, plain, adjusted=adjusted, **chosen)


@export.command()
def ticks(
    context: typer.Context,
    symbols: SymbolsArgument = None,
    to: ToOption = "-",
    start: Annotated[str | None, _option("WHEN", "The first day or time, by the exchange's clock.")] = None,
    end: Annotated[str | None, _option("WHEN", "The last day or time.")] = None,
    form: FileFormatOption = None,
    plain: PlainOption = False,
) -> None:
    """Stored ticks, as traded. `import` takes them back."""
    lake = open_lake(context)
    _write(lake, lake.ticks(symbols or None, start, end).drop("instrument_id"), to, form, plain)


@export.command()
def features(
    context: typer.Context,
    symbols: SymbolsArgument = None,
    to: ToOption = "-",
    timeframe: TimeframeOption = "1d",
    start: StartOption = None,
    end: EndOption = None,
    form: FileFormatOption = None,
    plain: PlainOption = False,
) -> None:
    """The lake's features, over all history."""
    lake = open_lake(context)
    _write(lake, lake.features(None, symbols or None, timeframe, start, end), to, form, plain)


@export.command()
def scan(
    context: typer.Context,
    scan: Annotated[str, typer.Argument(metavar="NAME_OR_EXPR", help="A saved scan or an expression.")],
    to: ToOption = "-",
    on: Annotated[str | None, _option("DATE", "By default, each market's last closed day.")] = None,
    timeframe: TimeframeOption = "1d",
    universe: Annotated[str | None, _option("U", "Only this universe's members.")] = None,
    form: FileFormatOption = None,
    plain: PlainOption = False,
) -> None:
    """A scan's hits. A .txt file is a watchlist for TradingView."""
    lake = open_lake(context)
    _write(lake, lake.scan(scan, on, timeframe, universe), to, form, plain)


@export.command()
def sql(
    context: typer.Context,
    query: Annotated[str, typer.Argument(metavar="QUERY", help='Such as "from actions".')],
    to: ToOption = "-",
    form: FileFormatOption = None,
    plain: PlainOption = False,
) -> None:
    """The result of any query."""
    lake = open_lake(context)
    _write(lake, lake.sql(query), to, form, plain)


def _write(
    lake: "Lake",
    what: "Literal['bars'] | pl.DataFrame | pl.LazyFrame",
    to: str,
    form: str | None,
    plain: bool,
    **chosen: Any,
) -> None:
    rows = lake.export(what, to, format=form, plain=plain, **chosen)
    if to != "-":
        say(f"Wrote {rows:,} row{'s' * (rows != 1)} to {to}.")
