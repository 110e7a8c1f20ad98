"""What a run did, as read back from the ledger."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import polars as pl

from mdlake.ledger.counts import CORRECTED
from mdlake.ledger.doubts import open_doubts
from mdlake.ledger.runs import DONE, FAILED, PARTIAL
from mdlake.model.enums import ActionKind
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_MOST_LISTED = 100


@dataclass(frozen=True)
class Report:
    """A row of `runs` with its details. `received` is the sum of the five outcomes that follow it."""

    run: int
    command: str
    status: str
    started: datetime
    finished: datetime | None
    timeframes: str | None
    requested: int
    succeeded: int
    failed: int
    received: int
    inserted: int
    updated: int
    unchanged: int
    quarantined: int
    skipped: int
    new_actions: int
    features_recomputed: bool
    message: str | None
    items: pl.DataFrame = field(repr=False)
    checks: pl.DataFrame = field(repr=False)
    actions: pl.DataFrame = field(repr=False)
    alerts: pl.DataFrame = field(repr=False)
    doubts: pl.DataFrame = field(repr=False)  # raised about the run's symbols by its end, and still open
    scans: dict[str, int] = field(default_factory=dict)  # hits by saved scan, for a run that has just ended
    digest: str | None = None  # the path of the page that a refresh has just written

    @property
    def failures(self) -> pl.DataFrame:
        return self.items.filter(status=FAILED).select("symbol", "timeframe", "cause", "reason")

    @property
    def causes(self) -> pl.DataFrame:
        """Group the failures by `cause`, the commonest first, with their `count` and `symbols`."""
        symbols = pl.col("symbol").unique().sort()
        grouped = self.failures.group_by("cause").agg(count=symbols.len(), symbols=symbols)
        return grouped.sort("count", "cause", descending=[True, False])

    @property
    def corrections(self) -> pl.DataFrame:
        """Count the old bars and actions that were changed because two nights agreed on them."""
        return self.checks.filter(outcome=CORRECTED).select("symbol", kind="reason", rows="rows")

    @property
    def exit_code(self) -> int:
        return {DONE: 0, PARTIAL: 3}.get(self.status, 1)

    def summary(self) -> dict[str, Any]:
        """Return the report as plain values, with its lists cut short."""
        plain = {name: value for name, value in vars(self).items() if not isinstance(value, pl.DataFrame)}
        lists = {
            "failures": self.failures,
            "causes": self.causes.drop("symbols"),
            "stale": self.items.filter(cause="stale").select("symbol", "timeframe", "reason"),
            "splits": self.actions.filter(kind=ActionKind.SPLIT.value).sort("date", descending=True),
            "alerts": self.alerts,
            "corrections": self.corrections,
            "doubts": self.doubts.drop("since"),
        }
        listed = {name: rows.head(_MOST_LISTED).to_dicts() for name, rows in lists.items()}
        return plain | {"exit_code": self.exit_code} | listed


def check_exists(snapshot: Snapshot, run: int) -> None:
    if snapshot.read(tables.RUNS, [run]).is_empty():
        raise UsageError(f"There is no run {run}. `mdlake runs` lists them.")


def read_report(snapshot: Snapshot, run: int, scans: dict[str, int] | None = None) -> Report:
    check_exists(snapshot, run)
    symbols = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol"])
    # A whole market's reply also has rows of no instrument.
    symbols = pl.concat([symbols, pl.DataFrame([(None, "other symbols")], symbols.schema, orient="row")])

    def by_symbol(rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
        return rows.join(symbols, ID, nulls_equal=True, maintain_order="left").select("symbol", *columns)

    actions = snapshot.scan(tables.ACTIONS).filter(run=run).collect()
    row, items = snapshot.read(tables.RUNS, [run]).row(0, named=True), snapshot.read(tables.RUN_ITEMS, [run])
    doubts = open_doubts(snapshot).join(items, ID, "semi", maintain_order="left")
    return Report(
        **row,
        items=items.drop("run"),
        doubts=doubts.filter(pl.col("since") <= (row["finished"] or row["started"])).drop(ID),
        checks=by_symbol(
            snapshot.read(tables.RUN_CHECKS, [run]), "timeframe", "outcome", "check_name", "reason", "rows"
        ),
        actions=by_symbol(actions, "date", "kind", "value"),
        alerts=by_symbol(snapshot.read(tables.ALERTS, [run]), "kind", "message"),
        scans=scans or {},
    )


def read_removals(snapshot: Snapshot) -> pl.DataFrame:
    """Count the bars and actions that each run removed."""
    checks = snapshot.scan(tables.RUN_CHECKS).filter(outcome="removed")
    return checks.group_by("run").agg(removed=pl.sum("rows")).sort("run").collect()
