"""The command line. It calls `Lake` and prints the result: data to stdout, and messages to stderr.

To add a command, write a function in the file for its subject. `--help` lists it under that file's topic.
These files import heavy libraries only inside functions, so that `--help` starts quickly.
"""

import gc
import io
import os
import sys
import warnings
from importlib import import_module

from mdlake.cli.app import TOPICS, app
from mdlake.cli.session import LOADING_THRESHOLD, is_closed_pipe, say
from mdlake.model.errors import MdlakeError

for _module in TOPICS:
    import_module(f"mdlake.cli.{_module}")  # which registers its commands


def main() -> None:
    gc.set_threshold(LOADING_THRESHOLD)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Data that is piped on is UTF-8 everywhere, and a company's name must not crash an ASCII terminal.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    warnings.showwarning = lambda message, *_: say(str(message))
    try:
        try:
            app(prog_name="mdlake")
        finally:
            sys.stdout.flush()
            gc.freeze()  # skips the garbage collection at exit
    except MdlakeError as error:
        say(f"Error: {error}")
        sys.exit(error.exit_code)
    except OSError as error:
        if is_closed_pipe(error):
            # The reader, such as `head`, is done. Redirect stdout so that the last flush cannot fail.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        else:
            print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
