"""The status screen."""

import textwrap

import msgspec
import polars as pl

from mdlake.cli.app import Format
from mdlake.cli.output import show, table
from mdlake.cli.report import WIDTH, print_line
from mdlake.ledger.doubts import symbols_of
from mdlake.model.text import name_some
from mdlake.render.findings import TOPICS, Finding, findings
from mdlake.status import Status

_MOST_LINES = 3
_TROUBLES = {
    "clock": "the clock is wrong",
    "runs": "a run did not finish",
    "doubts": "prices are in doubt",
    "failed": "symbols failed",
    "stale": "bars are overdue",
    "gaps": "recent gaps are unfilled",
    "quarantine": "rows are in quarantine",
    "alerts": "alerts were raised",
    "scheduler": "the scheduler has died or hangs",
}


def show_status(status: Status, form: Format) -> None:
    if form is Format.JSON:
        frames = {name: rows.to_dicts() for name, rows in status.frames.items()}
        head = {"verdict": status.verdict, "exit_code": status.exit_code, "now": status.now}
        print(msgspec.json.encode(head | {"troubles": status.troubles} | frames).decode())
    elif form is Format.CSV:
        rows = [(TOPICS[name], *line) for name, lines in findings(status).items() for line in lines]
        verdict = ("Verdict", bool(status.exit_code), _verdict(status), None)
        show(pl.DataFrame([verdict, *rows], ["topic", "serious", "finding", "command"], orient="row"), form)
    else:
        _show_screen(status)


def _show_screen(status: Status) -> None:
    print(textwrap.fill(_verdict(status), WIDTH))
    if status.markets.height:
        print(f"\n{table(status.markets, indent='  ')}\n")
    if not (status.runs.height or status.incidents.height or status.scheduler.height):
        return
    for name, lines in findings(status).items():
        shown = lines or [Finding(False, "none")]
        if (hidden := len(shown) - _MOST_LINES) > 1:
            names = symbols_of(status.doubts.slice(_MOST_LINES)) if name == "doubts" else []
            rest = f"and {hidden:,} more" + (f": {name_some(names)}" if names else "")
            shown[_MOST_LINES:] = [Finding(shown[_MOST_LINES].serious, rest, "status --format csv")]
        for index, (serious, text, command) in enumerate(shown):
            step = f"  `mdlake {command}`" if command else ""
            print_line("" if index else TOPICS[name], text + step, "!" if serious else " ")


def _verdict(status: Status) -> str:
    if status.exit_code == 3:
        return (
            f"NOT TRUSTED: {'; '.join(_TROUBLES[name] for name in status.troubles)}. See the lines marked !"
        )
    if status.exit_code:
        return "NO DATA: this lake has no bars. Use `mdlake add` and `mdlake refresh`, or `mdlake import`."
    return "TRUSTED: the lake is current, and nothing recent needs attention."
