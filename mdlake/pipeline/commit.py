"""What a writer can do within one commit: deliver a batch or apply an edit, and account for it."""

from datetime import datetime

import polars as pl

from mdlake.events import Shared
from mdlake.gaps.states import ANSWERS
from mdlake.ingest import write
from mdlake.ingest.batch import Batch
from mdlake.ingest.edit import Edit, apply
from mdlake.ingest.merge import MergeResult, merge
from mdlake.ledger.counts import COUNTS, NEW_ACTIONS, REMOVED
from mdlake.ledger.runs import FAILED, SUCCEEDED, RunLog
from mdlake.model.faults import Fault
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context
from mdlake.store import tables
from mdlake.store.series import write_scales
from mdlake.store.transaction import Transaction
from mdlake.store.window import read_window, spans_of

BLOCKED = "continuity"  # the `cause` of an item whose new bars are kept out by a continuity check


class Commit:
    """One transaction of a run. `Run.commit` opens it."""

    def __init__(self, context: Context, tx: Transaction, run: int) -> None:
        self.tx, self.run, self.log = tx, run, RunLog(tx, run)
        self.settings, self.clock, self.bus = context.settings, context.clock, context.store.bus
        self.events: list[Shared] = []  # published once the commit has succeeded
        self.answers = pl.DataFrame(schema=ANSWERS)  # what providers said about bars that are missing

    def deliver(
        self, batch: Batch, items: pl.DataFrame, *, now: datetime | None = None, newest: bool = True
    ) -> MergeResult:
        """Check and merge a batch, and record what became of its rows.

        `items` has the `instrument_id` and `symbol` of each series to record. It may also have `status`,
        `cause` and `reason`. Bars are judged to have closed as of `now`. A series fails if its newest bars
        are blocked, so pass `newest=False` for a batch that does not extend its series.
        """
        merged = merge(self.tx, batch, self.settings.gate, self.run, now or self.clock())
        self._record(batch, items, merged, newest)
        return merged

    def edit(self, edit: Edit, *, counted: bool = True) -> None:
        """Change stored rows without the gate. Rows that only move to another instrument are not counted."""
        if counted:
            self._record_edit(edit)
        apply(self.tx, edit, self.settings.gate, self.run)

    def withdraw(self, timeframe: Timeframe, bars: pl.DataFrame) -> None:
        """Remove bars that the lake built itself, and that their finer data no longer supports."""
        if bars.is_empty():
            return
        before = read_window(self.tx, timeframe, spans_of(bars))
        after = before.join(bars, [ID, timeframe.key], "anti", maintain_order="left").with_columns(new=False)
        write.write_bars(self.tx, timeframe, before, after, self.run)
        write_scales(self.tx, bars[ID], self.tx.read(tables.ACTIONS, bars[ID]))

    def _record(self, batch: Batch, items: pl.DataFrame, merged: MergeResult, newest: bool) -> None:
        timeframe = pl.lit(batch.timeframe.value)
        defaults = {"status": SUCCEEDED, "cause": None, "reason": None}
        items = items.with_columns(
            *(pl.lit(value, pl.String).alias(name) for name, value in defaults.items() if name not in items),
            timeframe=timeframe,
            source=pl.lit(batch.source),
        )
        if newest:
            items = _fail_blocked(items, merged.blocked)
        self.log.record(items, merged.counts.with_columns(timeframe=timeframe))

    def _record_edit(self, edit: Edit) -> None:
        # An action is counted with its instrument's daily bars.
        counts = [
            pl.DataFrame(schema=COUNTS),
            _count(edit.put_actions, Timeframe.D1, NEW_ACTIONS),
            _count(edit.remove_actions, Timeframe.D1, REMOVED, "action"),
            *(_count(rows, timeframe, REMOVED, "bar") for timeframe, rows in edit.remove_bars.items()),
        ]
        for timeframe, rows in edit.put_bars.items():
            table = tables.bars(timeframe)
            first, last = rows.select(pl.min("date"), last=pl.max("date")).row(0)
            stored = self.tx.read(table, rows[ID].unique(), first, last, table.key)
            counts.append(_count(rows.join(stored, table.key, "semi"), timeframe, "updated"))
            counts.append(_count(rows.join(stored, table.key, "anti"), timeframe, "inserted"))
        counted = pl.concat(counts, how="diagonal_relaxed")
        symbols = self.tx.read(tables.INSTRUMENTS, columns=[ID, "symbol"])
        items = counted.select(ID, "timeframe").unique().join(symbols, ID)
        self.log.record(items.with_columns(status=pl.lit(SUCCEEDED)), counted)


def _fail_blocked(items: pl.DataFrame, blocked: pl.DataFrame) -> pl.DataFrame:
    """Fail the items whose series can take no new bars, with the advice of the fault that blocks each."""
    if blocked.is_empty():
        return items
    reasons = {
        fault.name: f"New bars are quarantined: {fault.reason}. See them with `mdlake quarantine SYMBOL`. "
        f"{fault.advice}"
        for fault in Fault
        if fault.blocks_series
    }
    template = pl.col("fault").cast(pl.String).replace_strict(reasons, return_dtype=pl.String)
    failures = blocked.join(items.select(ID, "symbol").unique(), ID).select(
        ID,
        status=pl.lit(FAILED),
        cause=pl.lit(BLOCKED),
        reason=template.str.split("SYMBOL").list.join(pl.col("symbol")),
    )
    return items.update(failures, on=ID)


def _count(rows: pl.DataFrame, timeframe: Timeframe, outcome: str, reason: str | None = None) -> pl.DataFrame:
    labels = {"timeframe": timeframe.value, "outcome": outcome, "reason": reason}
    labels["check_name"] = "repair" if reason else None
    counts = rows.group_by(pl.col(ID).cast(pl.Int32)).len("rows")
    return counts.with_columns(pl.lit(text, pl.String).alias(name) for name, text in labels.items())
