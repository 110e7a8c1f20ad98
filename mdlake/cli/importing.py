"""`import`."""

from typing import Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.parameters import (
    AssetClassOption,
    DateFormatOption,
    DecimalOption,
    EncodingOption,
    MarketOption,
    option,
    timeframe_option,
)
from mdlake.cli.session import open_lake, say, showing_progress


@app.command("import")
def import_(
    context: typer.Context,
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Files, folders, globs, or - for standard input.")
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what was inferred and the first rows; write nothing.")
    ] = False,
    symbol: Annotated[str | None, option("S", "The instrument, for files that hold one.")] = None,
    market: MarketOption = None,
    asset_class: AssetClassOption = None,
    basis: Annotated[str | None, option("B", "traded, splits (split-adjusted) or total (fully).")] = None,
    timeframe: Annotated[
        str | None, timeframe_option("The bars' length, if they are too sparse to show it.")
    ] = None,
    tz: Annotated[str | None, option("ZONE", "The zone of times that name none, such as UTC.")] = None,
    stamp: Annotated[str | None, option("start|end", "Which end of its bar an intraday time is.")] = None,
    columns: Annotated[str | None, option("LIST", "date=Tag,close=5 or date,open,high,low,close.")] = None,
    date_format: DateFormatOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Bring in bars, actions and trades from CSV, Parquet, Feather, JSON or xlsx files, packed or not."""
    from mdlake.cli.readings import show_preview, show_readings
    from mdlake.cli.report import show_report
    from mdlake.imports.files import preview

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
