"""The commands `export` and `sync`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from mdlake.cli.app import App, Format, FormatOption, app
from mdlake.cli.output import show_unless_empty
from mdlake.cli.parameters import (
    ColumnOption,
    DescendingOption,
    EndOption,
    Scan,
    ScanDayOption,
    ScanEndOption,
    ScanStartOption,
    SortOption,
    StartOption,
    Symbols,
    TimeframeOption,
    UniverseOption,
    argument,
    flag,
    option,
    refuse_files,
)
from mdlake.cli.session import open_lake, say, showing_progress
from mdlake.model.errors import UsageError
from mdlake.model.text import counted

if TYPE_CHECKING:
    import polars as pl

    from mdlake import Lake

export = App(no_args_is_help=True)
app.add_typer(export, name="export")


ToOption = Annotated[
    str,
    option("FILE", "The file to write, or - for standard output. Its suffix sets the format.", "--to", "-o"),
]
FileFormatOption = Annotated[
    str | None, option("F", "The format: csv, tsv, parquet, json, jsonl, xlsx or watchlist.", "--format")
]
PlainOption = Annotated[
    bool, flag("--plain", "In CSV, do not escape text that a spreadsheet would run as a formula.")
]


@export.callback()
def export_() -> None:
    """Write bars, ticks, features, a scan or a query to a file."""


@export.command()
def bars(
    symbols: Symbols = None,
    to: ToOption = "-",
    timeframe: TimeframeOption = "1d",
    start: StartOption = None,
    end: EndOption = None,
    adjusted: Annotated[
        bool, flag("--adjusted", "Write prices adjusted to today, with their factors.")
    ] = False,
    form: FileFormatOption = None,
    plain: PlainOption = False,
) -> None:
    """Export bars as traded, with dividends and splits. `import` reads them back."""
    refuse_files(symbols, "--to")
    chosen = {"symbols": symbols or None, "timeframe": timeframe, "start": start, "end": end}
    _write(open_lake(), "bars", to, form, plain, adjusted=adjusted, **chosen)


@export.command()
def ticks(
    symbols: Symbols = None,
    to: ToOption = "-",
    start: Annotated[
        str | None, option("WHEN", "The first day or time, in the exchange's time zone.")
    ] = None,
    end: Annotated[str | None, option("WHEN", "The last day or time.")] = None,
    form: FileFormatOption = None,
    plain: PlainOption = False,
) -> None:
    """Export stored ticks as traded. `import` reads them back."""
    refuse_files(symbols, "--to")
    lake = open_lake()
    _write(lake, lake.ticks(symbols or None, start, end).drop("instrument_id"), to, form, plain)


@export.command()
def features(
    symbols: Symbols = None,
    to: ToOption = "-",
    timeframe: TimeframeOption = "1d",
    start: StartOption = None,
    end: EndOption = None,
    column: ColumnOption = None,
    form: FileFormatOption = None,
    plain: PlainOption = False,
) -> None:
    """Export the lake's features, for all history by default."""
    refuse_files(symbols, "--to")
    lake = open_lake()
    _write(lake, lake.features(column or None, symbols or None, timeframe, start, end), to, form, plain)


@export.command()
def scan(
    scan: Scan,
    to: ToOption = "-",
    on: ScanDayOption = None,
    start: ScanStartOption = None,
    end: ScanEndOption = None,
    timeframe: TimeframeOption = "1d",
    universe: UniverseOption = None,
    column: ColumnOption = None,
    sort: SortOption = None,
    descending: DescendingOption = False,
    form: FileFormatOption = None,
    plain: PlainOption = False,
) -> None:
    """Export a scan's hits. A .txt file gets a watchlist for TradingView."""
    lake = open_lake()
    hits = lake.scan(
        scan,
        on,
        timeframe,
        universe,
        start=start,
        end=end,
        columns=column or None,
        sort=sort,
        descending=descending,
    )
    _write(lake, hits, to, form, plain)


@export.command()
def sql(
    query: Annotated[str, argument("QUERY", 'A query, such as "from actions".')],
    to: ToOption = "-",
    form: FileFormatOption = None,
    plain: PlainOption = False,
) -> None:
    """Export the result of a SQL query."""
    lake = open_lake()
    _write(lake, lake.sql(query), to, form, plain)


@export.command("lake")
def export_lake(
    to: Annotated[str, option("TARGET", "A folder, or s3://BUCKET/PREFIX.", "--to", "-o")],
    endpoint: Annotated[
        str | None, option("URL", "The address of an S3-compatible server.  [default: $AWS_ENDPOINT_URL]")
    ] = None,
) -> None:
    """Mirror the Parquet files for Spark and other tools. Only changed files are sent."""
    lake = open_lake()
    with showing_progress(lake.events):
        done = lake.mirror(to, endpoint=endpoint)
    say(
        f"The mirror at {to} has {done.files:,} files: "
        f"sent {done.sent:,} ({done.bytes_sent / 1e6:,.1f} MB), removed {done.removed:,}."
    )


@app.command()
def sync(
    check: Annotated[bool, flag("--check", "Compare every row, and change nothing.")] = False,
    full: Annotated[
        bool, flag("--full", "Empty mdlake's tables in the database, and send everything again.")
    ] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Send the lake's changes to TimescaleDB.

    The exit code is 3 if the server fails, or if --check finds a difference.
    """

    if check and full:
        raise UsageError("--check changes nothing, so it does not go with --full. Leave one out.")
    lake = open_lake()
    with showing_progress(lake.events):
        tables = lake.check_sync() if check else lake.sync(full=full)
    show_unless_empty(tables, form)
    if not check:
        say("The database is up to date.")
    elif tables["missing"].sum() or tables["extra"].sum():
        say(
            "The database differs from the lake. `mdlake sync` sends the lake's changes; "
            "if the database itself was edited, use `mdlake sync --full`."
        )
        raise typer.Exit(3)
    else:
        say("The database equals the lake.")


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
