"""The commands `quarantine`, `fix`, `undo`, `verify` and `backup`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.output import show, show_unless_empty
from mdlake.cli.parameters import (
    OnlyTimeframeOption,
    Symbol,
    Symbols,
    TimeframeOption,
    argument,
    end_option,
    flag,
    option,
    start_option,
    symbols_argument,
)
from mdlake.cli.session import lake_option, notices, open_lake, say, showing_progress
from mdlake.model.errors import UsageError
from mdlake.model.text import counted

if TYPE_CHECKING:
    from mdlake import Report


@app.command()
def quarantine(
    symbols: Symbols = None,
    on: Annotated[str | None, option("DATE", "Only this day.")] = None,
    start: Annotated[str | None, start_option("Only from this day on.", "--from")] = None,
    end: Annotated[str | None, end_option("Only up to this day.", "--to")] = None,
    timeframe: OnlyTimeframeOption = None,
    check: Annotated[str | None, option("C", "Only rows that failed this check.")] = None,
    run: Annotated[int | None, option("ID", "Only rows that this run quarantined.")] = None,
    settled: Annotated[
        bool, flag("--all", "Also list rows that were replaced, released or discarded.")
    ] = False,
    release: Annotated[bool, flag("--release", "Store the matching rows unchanged.")] = False,
    discard: Annotated[bool, flag("--discard", "Discard the matching rows. They stay on record.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """List, release or discard the rows that failed the quality checks."""

    if release and (discard or not (symbols or run)):
        raise UsageError(
            "--release needs a symbol or --run to choose the rows. It cannot be used with --discard."
        )
    lake = open_lake()
    rows = lake.quarantine(
        symbols or None,
        start=on or start,
        end=on or end,
        timeframe=timeframe,
        check=check,
        run=run,
        settled=settled,
    )
    if release or discard:
        _report_run(lake.release(rows) if release else lake.discard(rows))
    elif form is not Format.TABLE:
        show(rows, form)
    elif rows.is_empty():
        say("No row is in quarantine.")
    else:
        hidden = ["instrument_id", "basis", "source", *(() if settled else ("state",))]
        listed = rows.drop(hidden).sort("date", maintain_order=True)  # the newest are next to the prompt
        show(listed.select(column for column in listed if column.count()), form)
        say(f"{counted(rows.height, 'row')}. Use --release or --discard, or set a bar with `mdlake fix`.")


@app.command()
def fix(
    symbol: Symbol,
    on: Annotated[
        str, option("WHEN", "The day, or an intraday bar's opening time in its exchange's time zone.")
    ],
    timeframe: TimeframeOption = "1d",
    opening: Annotated[
        float | None, option("X", "The bar's open, on the same scale as the stored bars.", "--open")
    ] = None,
    high: Annotated[float | None, option("X", "The bar's high.")] = None,
    low: Annotated[float | None, option("X", "The bar's low.")] = None,
    close: Annotated[float | None, option("X", "The bar's close.")] = None,
    volume: Annotated[float | None, option("X", "The bar's volume.")] = None,
    split: Annotated[float | None, option("X", "A split, as new shares per old share.")] = None,
    dividend: Annotated[float | None, option("X", "A dividend, as the cash per share that was paid.")] = None,
    factor: Annotated[
        float | None, option("X", "A spin-off, as the factor that multiplies earlier prices.")
    ] = None,
    remove: Annotated[str | None, option("WHAT", "Remove that day's bar, split, dividend or factor.")] = None,
    confirm: Annotated[
        bool,
        flag(
            "--confirm", "Confirm that the stored prices are right, which settles the doubt about that day."
        ),
    ] = False,
) -> None:
    """Set or remove a bar or an action, or confirm a price that is in doubt.

    No later refresh or import overwrites a fix.
    """
    given = {"open": opening, "high": high, "low": low, "close": close, "volume": volume}
    given |= {"split": split, "dividend": dividend, "factor": factor}
    values = {name: value for name, value in given.items() if value is not None}
    _report_run(open_lake().fix(symbol, on, timeframe, remove=remove, confirm=confirm, **values))


@app.command()
def undo(run: Annotated[int, argument("RUN")]) -> None:
    """Undo a run's changes to bars and actions. The undo is itself a new run."""
    lake = open_lake()
    with showing_progress(lake.events):
        report = lake.undo(run)
    _report_run(report)


@app.command()
def verify(
    symbols: Annotated[
        list[str] | None, symbols_argument("[SYMBOL]...", "With --deep, compare only these symbols.")
    ] = None,
    deep: Annotated[bool, flag("--deep", "Compare all daily history with the provider's.")] = False,
    provider: Annotated[
        str | None, option("P", "Compare history with this provider's, instead of each symbol's own.")
    ] = None,
    repair: Annotated[
        bool, flag("--repair", "Repair damaged files, factors and features before checking.")
    ] = False,
    backup: Annotated[Path | None, option("DIR", "Repair from this backup.", "--from")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Check the lake's files, adjustment factors and features for damage."""
    from mdlake import Lake

    if repair or backup:
        say("\n".join(Lake.repair(lake_option(), backup=backup, events=notices())))
    lake = open_lake()
    with showing_progress(lake.events):
        problems = lake.verify(symbols or None, deep=deep, provider=provider)
    show_unless_empty(problems, form)
    if problems.height:
        raise typer.Exit(1)
    agrees = " History agrees with the provider's." if deep or provider else ""
    say(f"Every file is intact, and the stored factors and features match freshly computed ones.{agrees}")


@app.command()
def backup(folder: Annotated[Path, argument("DIR")]) -> None:
    """Copy the lake to a folder, or update an earlier copy."""
    lake = open_lake()
    with showing_progress(lake.events):
        files, size = lake.backup(folder)
    say(f"{folder} is a complete copy, which --lake opens. Copied {files:,} new files, {size / 1e6:,.1f} MB.")


def _report_run(report: "Report") -> None:
    from mdlake.render.runs import outcome

    say(f"{outcome(report)} `mdlake undo {report.run}` reverses it.")
