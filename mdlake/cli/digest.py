"""The command `digest`."""

from typing import Annotated

from mdlake.cli.app import app
from mdlake.cli.output import print_lines, write_page
from mdlake.cli.parameters import flag, option
from mdlake.cli.session import open_lake
from mdlake.model.text import printable


@app.command()
def digest(
    in_browser: Annotated[bool, flag("--open", "Open the page in the browser.")] = False,
    html: Annotated[
        str | None, option("FILE", "Write the page here.  [default: reports/latest.html in the lake]")
    ] = None,
) -> None:
    """Write tonight's page: the market, the saved scans' new hits with charts, and the watchlist.

    Every refresh writes it too. It opens without a network.
    """
    from mdlake.render.digest import message

    tonight = open_lake().digest()
    print_lines(printable(message(tonight)).splitlines())
    write_page(tonight, html, in_browser)
