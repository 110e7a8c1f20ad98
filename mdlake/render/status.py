"""The status verdict, its findings and the lake's doubts, in the same words for both front ends."""

import textwrap
from collections.abc import Callable, Iterator
from datetime import date
from typing import NamedTuple, cast

import polars as pl

from mdlake.ledger.doubts import cause_of, doubts_by_cause, explained, is_old, symbols_of
from mdlake.ledger.runs import FAILED, PARTIAL, REFRESH, RUNNING
from mdlake.model.enums import GapState
from mdlake.model.text import counted, name_some
from mdlake.providers.contract import Cause
from mdlake.render.cells import WIDTH, labelled, text_table
from mdlake.schedule import state
from mdlake.status import IS_MINOR, IS_REFRESH, Status

# The names of a status's frames, and their headings.
TOPICS = {
    "clock": "Clock",
    "runs": "Last run",
    "lists": "Lists",
    "tolerated": "Tolerated",
    "doubts": "In doubt",
    "failed": "Failed",
    "stale": "Stale",
    "gaps": "Gaps",
    "quarantine": "Quarantine",
    "alerts": "Alerts",
    "incidents": "Stream",
    "splits": "New splits",
    "revisions": "Revisions",
    "scheduler": "Scheduler",
}
_TROUBLES = {
    "clock": "the clock is wrong",
    "runs": "a run did not finish",
    "doubts": "prices are in doubt",
    "failed": "symbols failed",
    "stale": "bars are overdue",
    "gaps": "recent gaps are unfilled",
    "quarantine": "rows are in quarantine",
    "alerts": "alerts were raised",
    "scheduler": "the scheduler has died or is stuck",
}
_MOST_LINES = 3
ALL_WELL = "the lake is current, and nothing recent needs attention."
NO_BARS = "this lake has no bars. Use `mdlake add` and `mdlake refresh`, or `mdlake import`."


class Finding(NamedTuple):
    serious: bool
    text: str
    command: str | None = None  # the command that deals with it


def verdict(status: Status) -> tuple[str, str]:
    """Return the verdict in capitals, and the reason for it."""
    if status.exit_code == 3:
        reason = "; ".join(_TROUBLES[name] for name in status.troubles) + "."
    else:
        reason = NO_BARS if status.exit_code else ALL_WELL
        if status.tolerated.height and not status.exit_code:
            few = counted(status.tolerated.height, "instrument")
            reason = f"the lake is current, apart from {few} from lists."
    return status.verdict.upper(), reason


def status_lines(status: Status, table: Callable[[pl.DataFrame, str], str] = text_table) -> Iterator[str]:
    yield textwrap.fill(_headline(status), WIDTH)
    if status.markets.height:
        yield f"\n{table(status.markets, '  ')}\n"
    if not (status.runs.height or status.incidents.height or status.scheduler.height):
        return
    for name, lines in findings(status).items():
        shown = lines or [Finding(False, "none")]
        if (hidden := len(shown) - _MOST_LINES) > 1:
            causes = doubts_by_cause(status.doubts.slice(_MOST_LINES)) if name == "doubts" else ""
            rest = f"and {hidden:,} more" + (f": {causes}" if causes else "")
            shown[_MOST_LINES:] = [Finding(shown[_MOST_LINES].serious, rest, "status --format csv")]
        for index, (serious, text, command) in enumerate(shown):
            step = f"  `mdlake {command}`" if command else ""
            yield labelled("" if index else TOPICS[name], text + step, "!" if serious else " ")


def status_rows(status: Status) -> pl.DataFrame:
    """Return the verdict and every finding, as rows for CSV."""
    rows = [(TOPICS[name], *line) for name, lines in findings(status).items() for line in lines]
    first = ("Verdict", bool(status.exit_code), _headline(status), None)
    return pl.DataFrame([first, *rows], ["topic", "serious", "finding", "command"], orient="row")


def findings(status: Status) -> dict[str, list[Finding]]:
    """Group the findings by topic, serious ones first. The stream and scheduler appear only if in use."""
    found = {
        **({"clock": [Finding(True, status.clock["message"].item())]} if status.clock.height else {}),
        "runs": _runs(status),
        **({"lists": _lists(status.lists)} if status.lists.height else {}),
        **({"tolerated": [_tolerated(status.tolerated)]} if status.tolerated.height else {}),
        "doubts": _doubts(status.doubts),
        "failed": _failed(status.failed),
        "stale": _stale(status),
        "gaps": _gaps(status.gaps),
        "quarantine": _quarantine(status.quarantine),
        "alerts": _alerts(status.alerts),
        **({"incidents": _incidents(status.incidents)} if status.incidents.height else {}),
        "splits": _splits(status.splits),
        "revisions": _revisions(status.revisions),
        **({"scheduler": _scheduler(status)} if status.scheduler.height else {}),
    }
    return {name: sorted(each, key=lambda finding: not finding.serious) for name, each in found.items()}


def doubt_sentences(doubts: pl.DataFrame) -> list[str]:
    """Give each doubt's evidence and the command that settles it."""
    return [explained(doubt) for doubt in doubts.to_dicts()]


def symbols_in_doubt(doubts: pl.DataFrame) -> str:
    return name_some(symbols_of(doubts))


def with_doubt_column(rows: pl.DataFrame, doubts: pl.DataFrame) -> pl.DataFrame:
    """Add a column with each hit's cause of doubt, if any hit has one."""
    doubts = doubts.filter(~is_old(cast(date | None, rows["date"].min())))
    causes = doubts.unique("symbol", keep="first").select("symbol", pl.col("cause").alias("in doubt"))
    found = rows.select("symbol").join(causes, "symbol", "left", maintain_order="left")["in doubt"]
    return rows.clone().insert_column(1, found) if found.count() else rows


def _headline(status: Status) -> str:
    return ": ".join(verdict(status)) + " See the lines marked !" * (status.exit_code == 3)


def _scheduler(status: Status) -> Iterator[Finding]:
    condition, seen, serious = status.scheduler.row(0)
    if condition != state.RUNNING:
        yield Finding(serious, f"{condition}, last seen {seen:%Y-%m-%d %H:%M} UTC", "schedule")
        return
    coming = [
        f"{job} {due:%a %H:%M}".replace(" ", "\N{NO-BREAK SPACE}")
        for job, due in status.jobs.select("job", "next").drop_nulls().iter_rows()
    ]
    yield Finding(False, f"running. Next, in UTC: {name_some(coming, 8) or 'nothing'}", "schedule --list")
    for job, _, _, outcome, run, message in status.jobs.iter_rows():
        if outcome in (FAILED, PARTIAL):
            yield Finding(False, f"{job}: {outcome}. {message}", run and f"runs {run}")


def _runs(status: Status) -> Iterator[Finding]:
    run = pl.col("run")
    by_hand = run.filter(command=REFRESH).max().fill_null(0)
    refreshed = IS_REFRESH & (run == run.max().over("command")) & (run >= by_hand)
    latest = refreshed | (run == pl.coalesce(run.filter(~IS_MINOR).max(), run.max()))
    for row in status.runs.filter(latest | pl.col("serious") | (pl.col("status") == RUNNING)).to_dicts():
        text = (
            f"{row['run']} ({row['command']}), started {row['started']:%Y-%m-%d %H:%M} UTC: {row['status']}"
        )
        yield Finding(
            row["serious"], text + (f". {row['message']}" if row["message"] else ""), f"runs {row['run']}"
        )


def _lists(lists: pl.DataFrame) -> Iterator[Finding]:
    for name, day, members, past, without_bars in lists.iter_rows():
        bias = f"; {without_bars:,} of {counted(past, 'past member')} have no bars" if past else ""
        yield Finding(False, f"{name}: {counted(members, 'member')} as of {day}{bias}")


def _tolerated(tolerated: pl.DataFrame) -> Finding:
    return Finding(False, f"{_names(tolerated)}: from lists, so their faults below do not change the verdict")


def _doubts(doubts: pl.DataFrame) -> Iterator[Finding]:
    for doubt in doubts.iter_rows(named=True):
        yield Finding(doubt["serious"], cause_of(doubt), doubt["command"].removeprefix("mdlake "))


def _failed(failed: pl.DataFrame) -> Iterator[Finding]:
    for (cause, serious), rows in failed.group_by("cause", "serious", maintain_order=True):
        yield Finding(serious, f"{cause}: {_names(rows)}", f"runs {rows['run'].sort()[-1]}")


def _stale(status: Status) -> Iterator[Finding]:
    def failed_with(cause: Cause) -> pl.Expr:
        return pl.col("symbol").is_in(status.failed.filter(cause=cause.value)["symbol"].implode())

    groups = status.stale.with_columns(
        unknown=failed_with(Cause.UNKNOWN_SYMBOL),
        limited=failed_with(Cause.RATE_LIMITED),
        asked=pl.col("run").is_not_null(),
        begun=pl.col("last").is_not_null(),
        dormant=~pl.col("serious") & ~pl.col("symbol").is_in(status.tolerated["symbol"].implode()),
    ).group_by("serious", "dormant", "fetched", "unknown", "limited", "asked", "begun", maintain_order=True)
    for (serious, dormant, fetched, is_unknown, limited, asked, begun), rows in groups:
        reached = f"newest bar {rows['last'].sort()[-1]}" if begun else "no bars yet"
        if not fetched:
            why, command = "no provider keeps these current, ", "add SYMBOL"
        elif limited:
            why, command = "waiting for the provider's quota, ", "refresh"
        elif dormant:
            why, command = "halted or no longer traded, ", "delist SYMBOL --on DATE"
        elif is_unknown and begun:
            why, command = "delisted, renamed or dropped by the provider, ", "delist SYMBOL --on DATE"
        elif asked and (is_unknown or not begun):
            why, command = "", f"runs {rows['run'].sort()[-1]}"
        elif asked:
            why, command = "the refresh got no newer bars, ", "gaps --all"
        else:
            why, command = "", "refresh"
        yield Finding(serious, f"{_names(rows)}: {why}{reached}", command)


def _gaps(gaps: pl.DataFrame) -> Iterator[Finding]:
    for gap_state, count, bars, requested, symbols, serious in gaps.iter_rows():
        if gap_state != GapState.QUARANTINED:
            text = f"{count:,} {gap_state} ({counted(bars, 'bar')}): {name_some(symbols)}"
            yield Finding(serious, text, "gaps --fill" if requested else "gaps")


def _quarantine(quarantined: pl.DataFrame) -> Iterator[Finding]:
    for _, reason, rows, symbols, serious in quarantined.iter_rows():
        yield Finding(serious, f"{counted(rows, 'row')}, {reason}: {name_some(symbols)}", "quarantine")


def _alerts(alerts: pl.DataFrame) -> Iterator[Finding]:
    for (kind, run, serious), rows in alerts.group_by("kind", "run", "serious", maintain_order=True):
        yield Finding(serious, f"{kind}: {_names(rows)}", f"runs {run}")


def _incidents(incidents: pl.DataFrame) -> Iterator[Finding]:
    for (kind,), rows in incidents.sort("since").group_by("kind", maintain_order=True):
        text = f"{kind} since {rows['since'][0]:%Y-%m-%d %H:%M} UTC: {name_some(rows['subject'])}"
        yield Finding(False, text, "stream --status")


def _splits(splits: pl.DataFrame) -> Iterator[Finding]:
    for (run,), rows in splits.group_by("run", maintain_order=True):
        told = [f"{symbol} {value:g} on {day}" for symbol, day, value, _ in rows.iter_rows()]
        yield Finding(False, name_some(told, 3), f"runs {run}")


def _revisions(revisions: pl.DataFrame) -> Iterator[Finding]:
    for run, rows, symbols in revisions.reverse().iter_rows():
        query = f'sql "from revisions where run = {run}"'
        yield Finding(False, f"{counted(rows, 'row')}: {name_some(symbols)}", query)


def _names(rows: pl.DataFrame) -> str:
    return name_some(rows["symbol"].unique(maintain_order=True))
