"""The command `sql`, which runs one query or opens the DuckDB shell."""

import codecs
import shutil
import signal
import subprocess
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.output import show
from mdlake.cli.parameters import AsOfOption, argument, refuse_files
from mdlake.cli.session import open_lake, say
from mdlake.model.errors import MdlakeError, UsageError

_MOST_BYTES = 16 * 10**6


@app.command()
def sql(
    query: Annotated[
        str | None, argument("[QUERY]", "The query to run. Without one, the shell opens.")
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(metavar="F", exists=True, dir_okay=False, help="Run the query in this file."),
    ] = None,
    as_of: AsOfOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Run one SQL query, or open the DuckDB shell on the lake's views."""

    if query and file:
        raise UsageError("Give a query or --file, but not both.")
    if query and " " not in query:
        refuse_files([query], "--file")
    lake = open_lake()
    if (text := _read_query(file) if file else query) is not None:
        if not text.strip():
            raise UsageError(f"{file or 'The query'} is empty. To open the shell, run `mdlake sql` alone.")
        show(lake.sql(text, as_of=as_of), form)
        return
    if as_of is not None:
        raise UsageError("The shell always shows the newest data. To use --as-of, give a query too.")
    raise typer.Exit(_run_shell(lake.path, form))


def _read_query(file: Path) -> str:
    with file.open("rb") as stream:
        content = stream.read(_MOST_BYTES + 1)
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    text = content.decode(encoding, errors="replace")
    if len(content) > _MOST_BYTES or "\0" in text:
        problem = f"is larger than {_MOST_BYTES // 10**6} MB" if len(content) > _MOST_BYTES else "is not text"
        raise UsageError(
            f"{file} {problem}, so it was not run as a query. To read a data file, name it in a query, "
            "as in \"from 'prices.csv'\", or store it with `mdlake import`."
        )
    return text


def _run_shell(root: Path, form: Format) -> int:
    from mdlake.lake.standalone import shell_script

    shell = shutil.which("duckdb", path=sysconfig.get_path("scripts")) or shutil.which("duckdb")
    if shell is None:
        raise MdlakeError("The DuckDB shell is not installed. Install the duckdb-cli package.")
    views, is_current = shell_script(root)
    if not is_current:
        say("The shell may not see the newest changes yet. `mdlake sql QUERY` always does.")
    # The shell uses Ctrl-C to cancel a query, so it must not end this process.
    signal.signal(signal.SIGINT, lambda *_: None)
    mode = [] if form is Format.TABLE else [f"-{form}"]
    # The views.sql of a read-only copy still names the original's files.
    with TemporaryDirectory(prefix="mdlake-", ignore_cleanup_errors=True) as folder:
        script = Path(folder, "views.sql")
        script.write_text(views, encoding="utf-8")
        return subprocess.call([shell, *mode, "-init", str(script)])
