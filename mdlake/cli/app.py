"""The root command, and the options that several commands share.

Command modules import nothing heavy at the top, so that `--help` is quick.
"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--format", help="How to print the result.")]
TimeframeOption = Annotated[
    str, typer.Option("--timeframe", metavar="T", help="1m, 5m, 15m, 30m, 1h, 4h, 1d or 1w.")
]
MarketOption = Annotated[
    str | None,
    typer.Option("--market", metavar="M", help="Where bare tickers trade, such as US, XIST or XMAD."),
]
AssetClassOption = Annotated[
    str | None, typer.Option("--asset-class", metavar="C", help="EQUITY, CRYPTO, FX, MACRO or FUTURE.")
]
AsOfOption = Annotated[
    int | None, typer.Option("--as-of", metavar="RUN", help="Use prices as they were known after this run.")
]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"mdlake {version('mdlake')}")
        raise typer.Exit


@app.callback()
def root(
    context: typer.Context,
    lake: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The lake's folder.  [default: $MDLAKE_PATH, then ./lake]"),
    ] = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """A market-data workstation in a folder. Try `mdlake demo` first."""
    context.obj = lake
