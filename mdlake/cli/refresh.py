"""The commands `demo`, `init`, `refresh` and `build`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.output import shortened, show_report, table
from mdlake.cli.parameters import Symbols, argument, flag, start_option, timeframe_option
from mdlake.cli.session import (
    DEMO_FOLDER,
    lake_option,
    launcher,
    notices,
    open_lake,
    quoted,
    say,
    showing_progress,
)
from mdlake.model.text import printable

_DEMO_HITS = 5


@app.command()
def demo(form: FormatOption = Format.TABLE) -> None:
    """Try mdlake on a simulated market, with no network.

    It creates its own lake, in ./demo-lake or in a new folder that you name with --lake.
    """
    from mdlake import Lake

    path, bus = lake_option() or DEMO_FOLDER, notices()
    say(f"Refreshing {path} from a simulated market. No price here is real.")
    with showing_progress(bus):
        *history, tonight = Lake.demo(path, events=bus)
    for loaded in history:
        say(f"Loaded {loaded.inserted:,} bars as of a week ago, in run {loaded.run}. Tonight's run follows.")
    say("")
    show_report(tonight, form)
    best = max(tonight.scans, key=lambda name: tonight.scans[name], default=None)
    if best and form is Format.TABLE:
        hits = Lake(path).scan(best)
        print(f"\nScan {best}, {min(hits.height, _DEMO_HITS)} of {hits.height} hits")
        print(table(hits.head(_DEMO_HITS), indent="  "))
    command = f"{launcher()} --lake {quoted(str(path))}"
    say("\nTry next:")
    say(f'  {command} scan "rsi(14) < 40 and close > 5"')
    say(f'  {command} sql "select symbol, date, close, rsi_14 from latest_1d order by rsi_14 limit 5"')
    say(f"  {command} tui")
    say(f"  {launcher()} refresh      (real prices, into ./lake)")
    if tonight.digest:
        say(f"\nTonight's digest, with charts, is in {shortened(Path(tonight.digest))}. To see it, run:")
        say(f"  {command} digest --open")
    raise typer.Exit(tonight.exit_code)


@app.command()
def init(empty: Annotated[bool, flag("--empty", "Leave out the starter instruments.")] = False) -> None:
    """Create a lake, with a commented lake.toml for its settings."""
    from mdlake import Lake

    lake = Lake.init(lake_option(), empty=empty)
    then = (
        "Fill it with `mdlake add` or `mdlake import`"
        if empty
        else "Fetch its starter instruments with `mdlake refresh`"
    )
    say(f"Made a lake in {lake.path}. {then}.")


@app.command()
def refresh(
    symbols: Symbols = None,
    timeframe: Annotated[
        str | None, timeframe_option("Refresh this timeframe, instead of those set for each symbol.")
    ] = None,
    start: Annotated[str | None, start_option("Fetch the bars again, starting on this day.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Fetch new bars and fill gaps, then update features and saved scans."""

    lake = open_lake(create="starter")
    with showing_progress(lake.events):
        report = lake.refresh(symbols or None, timeframe, start)
    show_report(replace(report, message=None), form)
    if report.message:
        say(report.message)
    if report.digest and form is Format.TABLE:
        print(printable(f"Tonight's digest is in {shortened(Path(report.digest))}."))
    raise typer.Exit(report.exit_code)


@app.command()
def build(
    timeframe: Annotated[
        str, argument("TIMEFRAME", "The timeframe to build: 5m, 15m, 30m, 1h, 4h, 1d or 1w.")
    ],
    symbols: Symbols = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Build a longer timeframe from stored bars, and keep it up to date."""

    lake = open_lake()
    with showing_progress(lake.events):
        report = lake.build(timeframe, symbols or None)
    show_report(report, form)
    raise typer.Exit(report.exit_code)
