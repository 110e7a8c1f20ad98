"""`export`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from mdlake.cli.app import App, app
from mdlake.cli.parameters import (
    EndOption,
    Scan,
    ScanDayOption,
    StartOption,
    Symbols,
    TimeframeOption,
    UniverseOption,
    option,
    refuse_files,
)
from mdlake.cli.session import open_lake, say, showing_progress
from mdlake.model.text import counted

if TYPE_CHECKING:
    import polars as pl

    from mdlake.lake import Lake

export = App(no_args_is_help=True, help="Write bars, ticks, features, a scan or a query to a file.")
app.add_typer(export, name="export")


ToOption = Annotated[
    str, typer.Option("--to", "-o", metavar="FILE", help="Its suffix gives the format; - is standard output.")
]
FileFormatOption = Annotated[
    str | None,
    option("F", "csv, tsv, parquet, json, jsonl, xlsx or watchlist.", "--format"),
]
PlainOption = Annotated[
    bool, typer.Option("--plain", help="For programs: in CSV, do not guard text against spreadsheets.")
]


@export.command()
def bars(
    context: typer.Context,
    symbols: Symbols = None,
    to: ToOption = "-",
    timeframe: TimeframeOption = "1d",
    start: StartOption = None,
    end: EndOption = None,
    adjusted: Annotated[bool, typer.Option("--adjusted", help="Adjusted to today, with factors.")] = False,
    form: FileFormatOption = None,
    plain: PlainOption = False,
) -> None:
    """Bars as traded, with dividends and splits. `import` takes them back."""
    refuse_files(symbols, "--to")
    chosen = {"symbols": symbols or None, "timeframe": timeframe, "start": start, "end": end}
    _write(open_lake(context), "bars", to, form, plain, adjusted=adjusted, **chosen)


@export.command()
def ticks(
    context: typer.Context,
    symbols: Symbols = None,
    to: ToOption = "-",
    start: Annotated[str | None, option("WHEN", "The first day or time, by the exchange's clock.")] = None,
    end: Annotated[str | None, option("WHEN", "The last day or time.")] = None,
    form: FileFormatOption = None,
    plain: PlainOption = False,
) -> None:
    """Stored ticks, as traded. `import` takes them back."""
    refuse_files(symbols, "--to")
    lake = open_lake(context)
    _write(lake, lake.ticks(symbols or None, start, end).drop("instrument_id"), to, form, plain)


@export.command()
def features(
    context: typer.Context,
    symbols: Symbols = None,
    to: ToOption = "-",
    timeframe: TimeframeOption = "1d",
    start: StartOption = None,
    end: EndOption = None,
    form: FileFormatOption = None,
    plain: PlainOption = False,
) -> None:
    """The lake's features, over all history."""
    refuse_files(symbols, "--to")
    lake = open_lake(context)
    _write(lake, lake.features(None, symbols or None, timeframe, start, end), to, form, plain)


@export.command()
def scan(
    context: typer.Context,
    scan: Scan,
    to: ToOption = "-",
    on: ScanDayOption = None,
    timeframe: TimeframeOption = "1d",
    universe: UniverseOption = None,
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


@export.command("lake")
def export_lake(
    context: typer.Context,
    to: Annotated[str, typer.Option("--to", "-o", metavar="TARGET", help="A folder, or s3://BUCKET/PREFIX.")],
    endpoint: Annotated[
        str | None, option("URL", "An S3-compatible server.  [default: $AWS_ENDPOINT_URL]")
    ] = None,
) -> None:
    """Mirror the Parquet tree for Spark and others, sending only changed files."""
    lake = open_lake(context)
    with showing_progress(lake.events):
        done = lake.mirror(to, endpoint=endpoint)
    say(
        f"The mirror at {to} has {done.files:,} files: "
        f"sent {done.sent:,} ({done.bytes_sent / 1e6:,.1f} MB), removed {done.removed:,}."
    )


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
        say(f"Wrote {counted(rows, 'row')} to {to}.")
