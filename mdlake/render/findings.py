"""A status in words, the same for the command and the terminal UI."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from mdlake.gaps.states import GapState
from mdlake.ledger.doubts import cause_of
from mdlake.ledger.runs import FAILED, PARTIAL, REFRESH, RUNNING
from mdlake.model.text import counted, name_some
from mdlake.providers.contract import Cause
from mdlake.schedule import state as roster
from mdlake.status import IS_MINOR, IS_REFRESH, Status

# The names of a status's frames, and their headings.
TOPICS = {
    "clock": "Clock",
    "runs": "Last run",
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


class Finding(NamedTuple):
    serious: bool
    text: str
    command: str | None = None  # what deals with it


def findings(status: Status) -> dict[str, list[Finding]]:
    """By topic, the serious ones first. The stream and the scheduler are left out unless in use."""
    found = {
        **({"clock": [Finding(True, status.clock["message"].item())]} if status.clock.height else {}),
        "runs": _runs(status),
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


def _scheduler(status: Status) -> Iterator[Finding]:
    state, seen, serious = status.scheduler.row(0)
    if state != roster.RUNNING:
        yield Finding(serious, f"{state}, last seen {seen:%Y-%m-%d %H:%M} UTC", "schedule")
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
        text = f"{row['run']} ({row['command']}), begun {row['started']:%Y-%m-%d %H:%M} UTC: {row['status']}"
        yield Finding(
            row["serious"], text + (f". {row['message']}" if row["message"] else ""), f"runs {row['run']}"
        )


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
    ).group_by("serious", "fetched", "unknown", "limited", "asked", "begun", maintain_order=True)
    for (serious, fetched, is_unknown, limited, asked, begun), rows in groups:
        reached = f"newest bar {rows['last'].sort()[-1]}" if begun else "no bars yet"
        if not fetched:
            why, command = "no provider keeps these current, ", "add SYMBOL"
        elif limited:
            why, command = "waiting for the provider's quota, ", "refresh"
        elif not serious:
            why, command = "halted or gone, ", "delist SYMBOL --on DATE"
        elif is_unknown and begun:
            why, command = "delisted, renamed or dropped by the provider, ", "delist SYMBOL --on DATE"
        elif asked and (is_unknown or not begun):
            why, command = "", f"runs {rows['run'].sort()[-1]}"
        elif asked:
            why, command = "the refresh left them behind, ", "gaps --all"
        else:
            why, command = "", "refresh"
        yield Finding(serious, f"{_names(rows)}: {why}{reached}", command)


def _gaps(gaps: pl.DataFrame) -> Iterator[Finding]:
    for state, count, bars, requested, symbols, serious in gaps.iter_rows():
        if state != GapState.QUARANTINED:
            text = f"{count:,} {state} ({counted(bars, 'bar')}): {name_some(symbols)}"
            yield Finding(serious, text, "gaps --fill" if requested else "gaps")


def _quarantine(held: pl.DataFrame) -> Iterator[Finding]:
    for _, reason, rows, symbols, serious in held.iter_rows():
        yield Finding(serious, f"{counted(rows, 'row')}, {reason}: {name_some(symbols)}", "quarantine")


def _alerts(alerts: pl.DataFrame) -> Iterator[Finding]:
    for (kind, run, serious), rows in alerts.group_by("kind", "run", "serious", maintain_order=True):
        yield Finding(serious, f"{kind}: {_names(rows)}", f"runs {run}")


def _incidents(incidents: pl.DataFrame) -> Iterator[Finding]:
    for (kind,), rows in incidents.sort("since").group_by("kind", maintain_order=True):
        subjects = name_some(rows["subject"].to_list())
        yield Finding(
            False, f"{kind} since {rows['since'][0]:%Y-%m-%d %H:%M} UTC: {subjects}", "stream --status"
        )


def _splits(splits: pl.DataFrame) -> Iterator[Finding]:
    for (run,), rows in splits.group_by("run", maintain_order=True):
        told = [f"{symbol} {value:g} on {day}" for symbol, day, value, _ in rows.iter_rows()]
        yield Finding(False, name_some(told, 3), f"runs {run}")


def _revisions(revisions: pl.DataFrame) -> Iterator[Finding]:
    for run, rows, symbols in revisions.reverse().iter_rows():
        query = f'sql "from revisions where run = {run}"'
        yield Finding(False, f"{counted(rows, 'row')}: {name_some(symbols)}", query)


def _names(rows: pl.DataFrame) -> str:
    return name_some(rows["symbol"].unique(maintain_order=True).to_list())
