"""The commands `schedule` and `events`."""

import json
import signal
import sys
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.output import show, table
from mdlake.cli.parameters import argument, flag, option
from mdlake.cli.session import open_lake, say
from mdlake.events import Bus, Notice, Shared
from mdlake.model.errors import MdlakeError, UsageError

if TYPE_CHECKING:
    from mdlake import Lake


@app.command()
def schedule(
    listed: Annotated[bool, flag("--list", "List the jobs and their next runs, and exit.")] = False,
    system: Annotated[
        str | None,
        option(
            "SYSTEM", "Print a start-up entry for systemd, launchd, cron or windows, and exit.", "--print"
        ),
    ] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Keep the lake up to date until you stop it.

    It fetches intraday bars, fills gaps, and refreshes after each market's close.
    """
    from mdlake import Lake

    if listed and system:
        raise UsageError("--list and --print cannot be used together. Leave one out.")
    lake = open_lake()
    if system is not None:
        print(lake.startup_entry(system), end="")
        return
    jobs = lake.next_runs()
    if listed:
        show(jobs, form)
        return
    if not jobs["job"].str.starts_with("refresh").any():
        say("No instrument has a provider yet. Jobs appear as soon as you run `mdlake add`.")
    say(table(jobs.select("job", "next")))
    log = Bus()
    log.subscribe(Notice, lambda notice: say(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}Z  {notice.message}"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        Lake(lake.path, events=log).schedule()
    say("The scheduler has stopped.")


@app.command()
def events(
    kinds: Annotated[
        list[str] | None, argument("[TYPE]...", "Only events of these types, such as FILL_EVENT.")
    ] = None,
    publish: Annotated[
        str | None, option("JSON", "Publish this event. With -, publish each line of standard input.")
    ] = None,
    last: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Print the lake's last N events, and exit.")
    ] = None,
) -> None:
    """Print events as they happen, one JSON object per line, or publish an event."""
    from mdlake.events import wire

    wanted = [wire.kind_named(name) for name in kinds or []]
    if publish is not None and (last or len(wanted) > 1):
        raise UsageError("--publish takes one TYPE at most, and no --last.")
    lake = open_lake()
    if publish is not None:
        lines = filter(bytes.strip, sys.stdin.buffer) if publish == "-" else [publish]
        raise typer.Exit(max((_publish(lake, line, *wanted) for line in lines), default=0))
    if last:
        found = lake.past_events(*wanted, last=last)
        for text in found["json"]:
            _print(text)
        if found.is_empty():
            say("This lake has raised no such event yet.")
        return
    with suppress(KeyboardInterrupt), lake.listen(*wanted) as listener:
        alone = " Only this lake's events appear. Those of other programs need a [redis] url in lake.toml."
        say("Following events; Ctrl-C stops." + ("" if lake.settings.redis.url else alone))
        for event in listener:
            _print(wire.encode(event))


def _publish(lake: "Lake", text: str | bytes, kind: type[Shared] | None = None) -> int:
    """Publish one event and return an exit code, so that a bad line does not stop the lines after it."""
    from mdlake.events import wire

    try:
        event = wire.decode(text, kind.kind if kind else None).event
        new = lake.publish(event)
    except MdlakeError as error:
        say(f"Error: {error}")
        return error.exit_code
    where = "" if lake.settings.redis.url else " in this lake. Other programs receive it only through Redis"
    say(f"Published {event.kind}{where}." if new else "This fill is already recorded.")
    return 0


def _print(text: str) -> None:
    # Escaped, so that no text in an event can control the terminal.
    print(json.dumps(json.loads(text)), flush=True)
