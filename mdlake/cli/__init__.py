"""The command line: it calls the public API and draws. Data goes to stdout, all else to stderr."""

import io
import os
import sys
import warnings
from importlib import import_module

from mdlake.cli.app import app
from mdlake.cli.session import say
from mdlake.model.errors import MdlakeError

# Each module registers its commands, and `--help` lists them in this order.
_COMMANDS = """
    refreshing catalog identity fundamentals files health ledger repair
    research studies sql browsing live running sharing
"""
for _module in _COMMANDS.split():
    import_module(f"mdlake.cli.{_module}")
# A summary that is left to Typer gets cut off in `--help`; a given one wraps.
for _command in app.registered_commands:
    _command.short_help = str(_command.callback.__doc__).splitlines()[0]


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Data that is piped on is UTF-8 everywhere, and a company's name must not crash an ASCII terminal.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    warnings.showwarning = lambda message, *_: say(str(message))
    try:
        app(prog_name="mdlake")
    except MdlakeError as error:
        say(f"Error: {error}")
        sys.exit(error.exit_code)
    except BrokenPipeError:
        # `| head` has what it wanted; keep the interpreter from complaining as it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
