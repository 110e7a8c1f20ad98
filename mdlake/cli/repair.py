"""`quarantine`, `fix`, `undo`, `verify` and `backup`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.parameters import (
    Symbol,
    Symbols,
    TimeframeOption,
    option,
    symbols_argument,
    timeframe_option,
)
from mdlake.cli.session import notices, open_lake, say, showing_progress
from mdlake.model.errors import UsageError
from mdlake.model.text import counted

if TYPE_CHECKING:
    from mdlake.ledger.report import Report

Price = Annotated[float | None, option("X", "As bars_1d would show it.")]


@app.command()
def quarantine(
    context: typer.Context,
    symbols: Symbols = None,
    on: Annotated[str | None, option("DATE", "Only this day.")] = None,
    start: Annotated[str | None, option("DATE", "Only from this day on.", "--from")] = None,
    end: Annotated[str | None, option("DATE", "Only up to this day.", "--to")] = None,
    timeframe: Annotated[str | None, timeframe_option("Only this timeframe.")] = None,
    check: Annotated[str | None, option("C", "Only those held by this check.")] = None,
    run: Annotated[int | None, option("ID", "Only those held by this run.")] = None,
    settled: Annotated[bool, typer.Option("--all", help="List settled rows too.")] = False,
    release: Annotated[bool, typer.Option("--release", help="Store the matching rows as they are.")] = False,
    discard: Annotated[
        bool, typer.Option("--discard", help="Close the matching rows as rightly held.")
    ] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """List, release or discard the rows that the gate held."""
    from mdlake.cli.output import show

    if release and (discard or not (symbols or run)):
        raise UsageError(
            "--release needs a symbol or --run to say which rows, and does not go with --discard."
        )
    lake = open_lake(context)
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
        _tell(lake.release(rows) if release else lake.discard(rows))
    elif form is not Format.TABLE:
        show(rows, form)
    elif rows.is_empty():
        say("No row is held.")
    else:
        dull = ["instrument_id", "basis", "source", *(() if settled else ("state",))]
        listed = rows.drop(dull).sort("date", maintain_order=True)  # the newest come last, by the prompt
        show(listed.select(column for column in listed if column.count()), form)
        say(f"{counted(rows.height, 'row')}. Use --release or --discard, or set a bar with `mdlake fix`.")


@app.command()
def fix(
    context: typer.Context,
    symbol: Symbol,
    on: Annotated[str, option("WHEN", "The day, or an intraday bar's opening time at its exchange.")],
    timeframe: TimeframeOption = "1d",
    opening: Annotated[float | None, option("X", "As bars_1d would show it.", "--open")] = None,
    high: Price = None,
    low: Price = None,
    close: Price = None,
    volume: Price = None,
    split: Annotated[float | None, option("X", "New shares per old.")] = None,
    dividend: Annotated[float | None, option("X", "Cash per share, as traded.")] = None,
    factor: Annotated[float | None, option("X", "What a spin-off multiplies earlier prices by.")] = None,
    remove: Annotated[str | None, option("WHAT", "bar, split, dividend or factor.")] = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="The stored prices are right: settle the doubt about this day.")
    ] = False,
) -> None:
    """Set or remove a bar or an action for good, or confirm a price that is in doubt."""
    given = {"open": opening, "high": high, "low": low, "close": close, "volume": volume}
    given |= {"split": split, "dividend": dividend, "factor": factor}
    values = {name: value for name, value in given.items() if value is not None}
    _tell(open_lake(context).fix(symbol, on, timeframe, remove=remove, confirm=confirm, **values))


@app.command()
def undo(context: typer.Context, run: Annotated[int, typer.Argument(metavar="RUN")]) -> None:
    """Take back a run's bars and actions, as a new run."""
    lake = open_lake(context)
    with showing_progress(lake.events):
        report = lake.undo(run)
    _tell(report)


@app.command()
def verify(
    context: typer.Context,
    symbols: Annotated[
        list[str] | None, symbols_argument("[SYMBOL]...", "Those to compare with --deep.")
    ] = None,
    deep: Annotated[
        bool, typer.Option("--deep", help="Compare all daily history with the provider's.")
    ] = False,
    provider: Annotated[str | None, option("P", "Compare with this provider instead.")] = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="Mend damaged files, factors and features first.")
    ] = False,
    backup: Annotated[Path | None, option("DIR", "A backup to repair from.", "--from")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Check the lake's files, factors and features."""
    from mdlake.cli.output import show
    from mdlake.lake import Lake

    if repair or backup:
        say("\n".join(Lake.repair(context.obj, backup=backup, events=notices())))
    lake = open_lake(context)
    with showing_progress(lake.events):
        problems = lake.verify(symbols or None, deep=deep, provider=provider)
    if problems.height or form is not Format.TABLE:
        show(problems, form)
    if problems.height:
        raise typer.Exit(1)
    agrees = " History agrees with the provider's." if deep or provider else ""
    say(f"Every file is as it was committed, and factors and features equal a rebuild.{agrees}")


@app.command()
def backup(context: typer.Context, folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Copy the lake, or bring an earlier copy up to date."""
    lake = open_lake(context)
    with showing_progress(lake.events):
        files, size = lake.backup(folder)
    say(f"{folder} is a whole copy, which --lake opens. Copied {files:,} new files, {size / 1e6:,.1f} MB.")


def _tell(report: "Report") -> None:
    removed = report.checks.filter(outcome="removed")
    counts = {
        "bars stored": report.inserted,
        "bars replaced": report.updated,
        "bars removed": removed.filter(reason="bar")["rows"].sum(),
        "actions set": report.new_actions,
        "actions removed": removed.filter(reason="action")["rows"].sum(),
    }
    changes = ", ".join(f"{what} {count:,}" for what, count in counts.items() if count) or "no price changed"
    say(
        f"Run {report.run}: {changes}. {report.message or ''}".strip()
        + f" `mdlake undo {report.run}` takes it back."
    )
