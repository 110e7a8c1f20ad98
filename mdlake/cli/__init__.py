"""The command line: it calls the public API and draws. Data goes to stdout, all else to stderr."""

import os
import sys

from mdlake.cli import catalog, ledger, refreshing, research, sql  # noqa: F401  (they register their commands)
from mdlake.cli.app import app
from mdlake.cli.session import say
from mdlake.model.errors import MdlakeError


def main() -> None:
    try:
        app(prog_name="mdlake")
    except MdlakeError as error:
        say(f"Error: {error}")
        sys.exit(error.exit_code)
    except BrokenPipeError:
        # `| head` has what it wanted; keep the interpreter from complaining as it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
