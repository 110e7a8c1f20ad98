"""The commands `import` and `fundamentals`."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.output import print_lines, show, show_report
from mdlake.cli.parameters import (
    AssetClassOption,
    DateFormatOption,
    DecimalOption,
    EncodingOption,
    MarketOption,
    Symbols,
    argument,
    flag,
    option,
    refuse_files,
    timeframe_option,
)
from mdlake.cli.session import open_lake, say, showing_progress
from mdlake.model.errors import UsageError
from mdlake.model.text import counted, name_some

if TYPE_CHECKING:
    from mdlake import Lake, Learned

_AT_A_GLANCE = [
    "symbol",
    "known",
    "name",
    "sector",
    "currency",
    "market_value",
    "pe",
    "revenue",
    "eps",
    "next_earnings",
]


@app.command("import")
def import_(
    paths: Annotated[list[str], argument("PATH...", "Files, folders, globs, or - for standard input.")],
    dry_run: Annotated[
        bool, flag("--dry-run", "Show how the files would be read, and store nothing.")
    ] = False,
    symbol: Annotated[str | None, option("S", "The symbol of a file that has only one instrument.")] = None,
    market: MarketOption = None,
    asset_class: AssetClassOption = None,
    basis: Annotated[
        str | None,
        option(
            "B",
            "How the prices are adjusted: traded (not at all), splits, or total (for splits and dividends).",
        ),
    ] = None,
    timeframe: Annotated[
        str | None, timeframe_option("The length of a bar, if the file has too few rows to tell.")
    ] = None,
    tz: Annotated[
        str | None, option("ZONE", "The time zone of timestamps that have none, such as UTC.")
    ] = None,
    stamp: Annotated[
        str | None, option("start|end", "Whether an intraday timestamp is the start or the end of its bar.")
    ] = None,
    columns: Annotated[
        str | None,
        option(
            "LIST", "Name the columns, as in date=Tag,close=5, or in order, as in date,open,high,low,close."
        ),
    ] = None,
    date_format: DateFormatOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Import bars, actions and trades from CSV, Parquet, Feather, JSON or xlsx files.

    The files may be compressed, or inside an archive.
    """
    from mdlake.lake.standalone import preview_import
    from mdlake.render.imports import import_lines, import_rows

    meaning = {"symbol": symbol, "market": market, "asset_class": asset_class, "basis": basis}
    times = {"timeframe": timeframe, "tz": tz, "stamp": stamp, "date_format": date_format}
    options = meaning | times | {"columns": columns, "decimal": decimal, "encoding": encoding}
    if dry_run:
        imported = preview_import(paths, options)
        if form is Format.TABLE:
            print_lines(import_lines(imported, preview=True))
        else:
            show(import_rows(imported), form)
        say("This was a dry run: nothing was written, and the quality gate has not seen these rows.")
        for refusal in imported.refusals:
            say(f"Refused {refusal.name}: {refusal.reason}")
    else:
        lake = open_lake(create="empty")
        with showing_progress(lake.events):
            imported = lake.import_files(paths, dry_run=False, **options)
        for line in import_lines(imported):
            (print if form is Format.TABLE else say)(line)
        if imported.report:
            show_report(imported.report, form)
    raise typer.Exit(imported.exit_code)


@app.command()
def fundamentals(
    symbols: Symbols = None,
    on: Annotated[
        str | None,
        option(
            "DATE", "Show them as known on this day. With --file, this is the day on which they became known."
        ),
    ] = None,
    refresh: Annotated[bool, flag("--refresh", "Fetch them now, even if they are not due.")] = False,
    links: Annotated[bool, flag("--links", "List Yahoo and TradingView pages instead.")] = False,
    file: Annotated[
        Path | None, option("F", "Import a table, or the SEC's companyfacts file or zip.")
    ] = None,
    replace: Annotated[
        bool, flag("--replace", "Let the file overwrite values stored for earlier days.")
    ] = False,
    market: MarketOption = None,
    date_format: DateFormatOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show, fetch or import fundamentals, such as sector, ratios, statements and your own figures."""

    refuse_files(symbols, "--file")
    if file and (symbols or refresh or links):
        raise UsageError("--file stores a whole table. Pass no symbols, --refresh or --links with it.")
    if not file and (replace or market or date_format or decimal or encoding):
        raise UsageError("--replace, --market, --date-format, --decimal and --encoding go with --file.")
    if on and (refresh or links):
        raise UsageError("--refresh and --links always use today's data. Leave out --on.")
    lake, exit_code = open_lake(), 0
    if file:
        with showing_progress(lake.events):
            learned = lake.import_fundamentals(
                file,
                on=on,
                replace=replace,
                market=market,
                date_format=date_format,
                decimal=decimal,
                encoding=encoding,
            )
        raise typer.Exit(_report_fundamentals(learned))
    if refresh:
        with showing_progress(lake.events):
            learned = lake.refresh_fundamentals(symbols or None)
        exit_code = _report_fundamentals(learned)
    if links:
        show(lake.link_table(symbols or None), form)
    else:
        _show_fundamentals(lake, symbols or None, on, form)
    raise typer.Exit(exit_code)


def _show_fundamentals(lake: "Lake", symbols: list[str] | None, on: str | None, form: Format) -> None:
    import polars as pl

    rows = lake.fundamentals(symbols, on)
    if rows.is_empty():
        say(
            f"No fundamentals were known on {on}."
            if on
            else "No fundamentals yet. Fetch them with --refresh, or use --file."
        )
    if form is not Format.TABLE:
        show(rows, form)
    elif symbols and len(symbols) == 1 and not rows.is_empty():
        whole = rows.hstack(lake.link_table(symbols).drop("symbol")).row(0, named=True)
        lines = [(name, _formatted(value)) for name, value in whole.items() if value is not None]
        show(pl.DataFrame(lines, ["field", "value"], orient="row"), form)
    elif not rows.is_empty():
        figures = pl.col("market_value").round(), pl.col("pe").round(1), pl.col("^eps$").round(2)
        show(rows.select(name for name in _AT_A_GLANCE if name in rows).with_columns(figures), form)
        say("Name one symbol, or pass --format csv, to see every field.")


def _formatted(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.2f}"
    return str(value)


def _report_fundamentals(learned: "Learned") -> int:
    found, written = counted(learned.found, "symbol"), counted(learned.written, "new row")
    say(f"Run {learned.run}: fundamentals of {found}, {written}.")
    for note in learned.notes:
        say(note)
    by_reason = defaultdict(list)
    for symbol, reason in learned.problems.items():
        by_reason[reason].append(symbol)
    for reason, named in by_reason.items():
        say(f"{name_some(named)}: {reason}")
    return learned.exit_code
