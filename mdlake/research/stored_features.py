"""Keep the `features`, `latest`, `scan_inputs` and `feature_state` tables up to date with the bars."""

from datetime import date
from functools import lru_cache

import numpy as np
import polars as pl

from mdlake.config import Settings
from mdlake.expr.graph import Dependency, column, frontier
from mdlake.expr.plan import Plan
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.research.definitions import Definitions, definitions
from mdlake.research.engine import checkpoints
from mdlake.research.engine.checkpoints import Note
from mdlake.research.engine.evaluation import in_batches
from mdlake.research.engine.history import Batch, History, stored_series
from mdlake.store import tables
from mdlake.store.series import clear_changed
from mdlake.store.tables.research import SCAN_INPUTS
from mdlake.store.transaction import Transaction

_WRITE_ROWS = 1_000_000
# Checkpoints are this many bars earlier than necessary, so that a scan for a crossover can resume too.
_SPARE_DEPTH = 10
_CHANGED = pl.col("changed_from").is_not_null()


def update_features(tx: Transaction, settings: Settings) -> int:
    """Recompute the series marked `changed_from`, or all if the definitions changed. Return how many."""
    marked = tx.read(tables.SERIES).filter(_CHANGED)
    changed, recomputed = set(marked["timeframe"]), 0
    for timeframe in Timeframe:
        stored = _StoredFeatures(tx, settings, timeframe)
        if tx.note(stored.features) != stored.note.text():
            recomputed += stored.rebuild()
        elif timeframe in changed:
            recomputed += stored.update(marked.filter(timeframe=timeframe)[ID])
    clear_changed(tx)
    return recomputed


class _StoredFeatures:
    def __init__(self, tx: Transaction, settings: Settings, timeframe: Timeframe) -> None:
        self.tx, self.timeframe = tx, timeframe
        self.features, self.latest = tables.features(timeframe), tables.latest(timeframe)
        self.state = tables.feature_state(timeframe)
        history, refresh = settings.feature_history, settings.refresh
        self.history = history.intraday if timeframe.intraday else history.daily
        self.overlap = refresh.intraday_overlap_days if timeframe.intraday else refresh.overlap_days
        self.plan, self.note = _plan(definitions(settings), timeframe, self.history)

    def rebuild(self) -> int:
        names = [name for name, _ in self.note.features]
        state = {"anchor": pl.Date(), "kept_from": pl.Date(), "price_range": pl.Float64()}
        state |= dict.fromkeys(self.plan.state_columns, pl.Float64())
        self.tx.reset(self.features, self._no_rows(self.features, names), self.note.text())
        self.tx.reset(self.latest, self._no_rows(self.latest, names))
        self.tx.reset(self.state, pl.DataFrame(schema=self.state.columns | state))
        if self.timeframe is Timeframe.D1:
            self.tx.reset(SCAN_INPUTS, self._no_rows(SCAN_INPUTS, [*names, *self.note.scan_inputs]))
        return self.update(stored_series(self.tx, self.timeframe)[ID])

    def _no_rows(self, table: tables.Table, outputs: list[str]) -> pl.DataFrame:
        return pl.DataFrame(schema=table.columns | {name: self.plan.outputs[name].dtype for name in outputs})

    def update(self, ids: pl.Series) -> int:
        if ids.is_empty():
            return 0
        tx, spans = self.tx, self._spans(ids)
        unwritten = (
            ids.to_frame()
            .join(spans, ID, "left")
            .select(ID, since=pl.col("stale_from").fill_null(date.min), keep_from=pl.col("moved_to"))
        )
        small = [self.latest, self.state, *[SCAN_INPUTS] * bool(self.note.scan_inputs)]
        new = {table: [tx.read(table, [])] for table in (self.features, *small)}
        for computed in in_batches(History(tx, self.timeframe), self.plan, spans, self._compute):
            if sum(each.height for each in new[self.features]) >= _WRITE_ROWS:
                done = pl.col(ID).is_in(pl.concat(new[self.latest])[ID].implode())
                tx.replace_tails(self.features, unwritten.filter(done), pl.concat(new[self.features]))
                unwritten, new[self.features] = unwritten.filter(~done), new[self.features][:1]
            for table, frames in new.items():
                frames.append(computed[table][frames[0].columns])
        tx.replace_tails(self.features, unwritten, pl.concat(new[self.features]))
        for table in small:
            tx.swap(table, ids.to_frame(), pl.concat(new[table]))
        return len(ids)

    def _spans(self, ids: pl.Series) -> pl.DataFrame:
        """Find each series' checkpoint, the days to drop (`stale_from`, `moved_to`) and to write."""
        before = self.tx.read(self.state, ids, columns=[ID, "kept_from"]).rename({"kept_from": "was"})
        kept_from, was = pl.col("kept_from"), pl.col("was")
        spans = (
            stored_series(self.tx, self.timeframe, ids)
            .join(before, ID, "left", maintain_order="left")
            .with_columns(kept_from=self._history_start(), until="last")
            # When the newest bars are removed, the history may begin earlier than it did.
            .with_columns(stale_from=pl.when(kept_from >= was).then("changed_from"))
            .with_columns(
                since=pl.max_horizontal("stale_from", kept_from),
                moved_to=pl.when(kept_from > was).then(kept_from),
            )
        )
        spans = checkpoints.with_checkpoints(self.tx, self.timeframe, self.plan, spans)
        # An intraday series may have no regular bar in the kept days, and `latest` needs its last one.
        whole = self.plan.resumed or self.timeframe.intraday
        start = pl.col("first") if whole else pl.max_horizontal("first", kept_from)
        return spans.with_columns(pl.col("anchor").fill_null(start))

    def _history_start(self) -> pl.Expr:
        if self.history == "all":
            return pl.lit(date.min)
        start = pl.col("last") - pl.duration(days=self.history)
        return start.dt.truncate("1w" if self.timeframe.intraday else "1mo")

    def _compute(self, batch: Batch) -> dict[tables.Table, pl.DataFrame]:
        """Compute each table's new rows, which may have more columns than it stores."""
        anchors = checkpoints.next_anchors(batch, self.overlap + 1)
        runs = batch.runs._replace(next_anchor=anchors)
        rows, _, states = self.plan.run(batch.rows, runs, [ID, *self.timeframe.time_columns])
        latest = rows[runs.end - 1]
        stored = rows[[*self.features.columns, *(name for name, _ in self.note.features)]]
        checkpoint = {
            ID: latest[ID],
            "anchor": rows["date"][np.minimum(anchors, runs.end - 1)],
            "kept_from": batch.spans["kept_from"],
            "price_range": latest.get_column("_range", default=pl.Series(np.zeros(latest.height))),
        }
        return {
            self.features: segments.between(stored, batch.since, runs.end),
            self.latest: latest,
            self.state: pl.DataFrame(checkpoint | states),
            SCAN_INPUTS: segments.between(rows, np.maximum(runs.end - 2, runs.anchor), runs.end),
        }


@lru_cache(32)  # every commit checks every timeframe's note
def _plan(known: Definitions, timeframe: Timeframe, history: int | str) -> tuple[Plan, Note]:
    """Return the plan that computes everything that is stored, and the note that describes it."""
    # A value that depends on anything but the instrument's own bars is computed when it is asked for.
    nodes = {name: each.term.node for name, each in known.features.items()}
    features = {name: each for name, each in nodes.items() if each.dependency is Dependency.OWN_BARS}
    scans = [scan.term.node for scan in known.scans.values()] if timeframe is Timeframe.D1 else []
    windows = frontier(scans, lambda each: each.is_window and each.dependency is Dependency.OWN_BARS)
    scan_inputs = {each.key: each for each in windows}
    outputs = features | scan_inputs

    needed = Plan({each.key: each for each in [*outputs.values(), *scans]}, patience=0, depth=_SPARE_DEPTH)
    depths = {each.key: n for each, n in needed.depths.items() if each.dependency is Dependency.OWN_BARS}
    if outputs:
        outputs |= {each.key: each for each in checkpoints.UNFORGETTING} | {"_range": checkpoints.PRICE_RANGE}
        # These go back as far as the bars that are read anyway, so that a new window over them can resume.
        depths |= {each.key: needed.lookback for each in checkpoints.UNFORGETTING}
    bar = [name for name in tables.latest(timeframe).columns if name not in (ID, *timeframe.time_columns)]
    plan = Plan({name: column(name) for name in bar} | outputs, stored=depths)
    columns = [(name, each.key) for name, each in features.items()]
    return plan, Note(history=history, features=columns, scan_inputs=sorted(scan_inputs), depths=depths)
