"""The command `tui`, which starts the terminal UI."""

import sys
from typing import Annotated

import typer

from mdlake.cli.app import app
from mdlake.cli.session import open_lake
from mdlake.model.errors import UsageError


@app.command()
def tui(
    theme: Annotated[
        str,
        typer.Option(
            metavar="NAME", envvar="MDLAKE_THEME", help="The theme: dark, light, or any of Textual's themes."
        ),
    ] = "dark",
    key: Annotated[
        list[str] | None,
        typer.Option(metavar="ACTION=KEY", envvar="MDLAKE_KEYS", help="Remap a key, as in refresh=f5."),
    ] = None,
    overlays: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            envvar="MDLAKE_OVERLAYS",
            help='Draw these with the prices, as in "ema(close, 21), vwap(20)".',
        ),
    ] = None,
    panes: Annotated[
        str,
        typer.Option(
            metavar="LIST", envvar="MDLAKE_PANES", help='Draw these below them, as in "rsi(14), atr(14)".'
        ),
    ] = "",
    log: Annotated[
        bool, typer.Option("--log", envvar="MDLAKE_LOG_SCALE", help="Start with a log scale.")
    ] = False,
) -> None:
    """Browse scans, charts, the market, runs and SQL in the terminal. Press F1 there for help."""
    from mdlake import Lake
    from mdlake.tui.app import Workstation
    from mdlake.tui.indicators import OVERLAYS, Indicators

    if faulty := [each for each in key or [] if not all(each.partition("="))]:
        raise UsageError(f"Write --key as ACTION=KEY, such as refresh=f5, not {faulty[0]!r}.")
    keys = dict(each.split("=", 1) for each in key or [])
    indicators = Indicators(OVERLAYS[0] if overlays is None else overlays, panes, log)
    # The lake is opened again with its own bus, so that notices go to the screen instead of stderr.
    workstation = Workstation(Lake(open_lake(create="starter").path), theme, keys, indicators)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("The terminal UI needs a terminal. In a script, use `mdlake status` or `scan`.")
    workstation.run()
    raise typer.Exit(workstation.return_code or 0)
