"""Keep the `features`, `latest` and `feature_state` tables up to date with the bars."""

from collections.abc import Iterator
from datetime import date
from functools import lru_cache

import polars as pl

from mdlake.config import Settings
from mdlake.expr.graph import Dependency, column, walk
from mdlake.expr.kernels.stateful import is_stateful
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.research.definitions import Definitions, definitions
from mdlake.research.engine import checkpoints, evaluation
from mdlake.research.engine.checkpoints import Note
from mdlake.research.engine.history import stored_series
from mdlake.research.engine.program import PEAKS, Program
from mdlake.store import tables
from mdlake.store.series import clear_changed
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
        if tx.note(stored.features) != stored.note:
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
        self.dtypes, self.program, self.note = _plan(definitions(settings), timeframe, self.history)

    def rebuild(self) -> int:
        no_rows = pl.DataFrame(schema=self.features.columns | self.dtypes)
        no_state = pl.DataFrame(schema=checkpoints.checkpoint_schema(self.program) | {"kept_from": pl.Date()})
        self.tx.reset(self.features, no_rows, self.note)
        self.tx.reset(self.latest, pl.DataFrame(schema=self.latest.columns | self.dtypes))
        self.tx.reset(self.state, no_state)
        return self.update(stored_series(self.tx, self.timeframe)[ID])

    def update(self, ids: pl.Series) -> int:
        if ids.is_empty():
            return 0
        tx, spans = self.tx, self._spans(ids)
        unwritten = (
            ids.to_frame()
            .join(spans, ID, "left")
            .select(ID, since=pl.col("stale_from").fill_null(date.min), keep_from=pl.col("moved_to"))
        )
        # The order of a program's checkpoint columns follows the order in which its expressions are
        # written, which the note ignores. They are matched by name, and keep their stored order.
        no_state = tx.read(self.state, [])
        latest, states = [tx.read(self.latest, [])], [no_state.drop("kept_from")]
        rows = [tx.read(self.features, [])]
        for wanted, last, state in self._computed(spans):
            if sum(each.height for each in rows) >= _WRITE_ROWS:
                done = pl.col(ID).is_in(pl.concat(latest)[ID].implode())
                tx.replace_tails(self.features, unwritten.filter(done), pl.concat(rows))
                unwritten, rows = unwritten.filter(~done), []
            rows.append(wanted)
            latest.append(last)
            states.append(state.select(states[0].columns))
        tx.replace_tails(self.features, unwritten, pl.concat(rows))
        tx.swap(self.latest, ids.to_frame(), pl.concat(latest))
        # A resumed series keeps the peaks of the bars that were not read again.
        state = pl.concat(states).join(spans.select(ID, "kept_from", *PEAKS), ID, suffix="_before")
        state = state.with_columns(pl.max_horizontal(peak, f"{peak}_before") for peak in PEAKS)
        tx.swap(self.state, ids.to_frame(), state.select(no_state.columns))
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
        spans = checkpoints.with_checkpoints(self.tx, self.timeframe, self.program, spans)
        # An intraday series may have no regular bar in the kept days, and `latest` needs its last one.
        if self.program.stateful or self.timeframe.intraday:
            return spans
        return checkpoints.with_peak_bounds(self.tx, self.timeframe, spans, kept_from)

    def _history_start(self) -> pl.Expr:
        if self.history == "all":
            return pl.lit(date.min)
        start = pl.col("last") - pl.duration(days=self.history)
        return start.dt.truncate("1w" if self.timeframe.intraday else "1mo")

    def _computed(self, spans: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, ...]]:
        """Yield the rows to store, the latest rows and the new checkpoints, for each slice."""

        def finish(bars: pl.DataFrame, known: pl.DataFrame | None) -> tuple[pl.DataFrame, ...]:
            anchors = checkpoints.anchors(bars, self.overlap + 1)
            result = self.program.run(bars, known, anchors)
            computed = evaluation.with_keys(bars, self.timeframe, result)
            first, length = segments.bounds(bars)
            return (
                evaluation.wanted_rows(computed[[*self.features.columns, *self.dtypes]], spans),
                computed[[*self.latest.columns, *self.dtypes]][first + length - 1],
                checkpoints.new_checkpoints(computed, anchors, result),
            )

        return evaluation.run(self.tx, self.timeframe, self.program, spans, finish)


@lru_cache(32)  # every commit checks every timeframe's note
def _plan(
    known: Definitions, timeframe: Timeframe, history: int | str
) -> tuple[dict[str, pl.DataType], Program, str]:
    """Return the stored features' types, the program that computes them, and their `Note` as text."""
    # A feature that depends on anything but the instrument's own bars is computed when it is asked for.
    terms = {
        name: each.term
        for name, each in known.features.items()
        if each.term.node.dependency is Dependency.OWN_BARS
    }
    dtypes = {name: term.dtype for name, term in terms.items()}

    nodes = {name: term.node for name, term in terms.items()}
    # Saved scans also run every night, so their stateful indicators need checkpoints too.
    scans = [scan.term.node for scan in known.scans.values()] if timeframe is Timeframe.D1 else []
    needed = Program({each.key: each for each in [*nodes.values(), *scans]})
    depths = {key: depth + _SPARE_DEPTH for key, depth in needed.depths.items()}
    carried = {
        f"_{each.key}": each
        for each in walk(scans)
        if is_stateful(each) and each.dependency is Dependency.OWN_BARS
    }
    bar = {
        name: column(name)
        for name in tables.latest(timeframe).columns
        if name not in (ID, *timeframe.time_columns)
    }
    program = Program(bar | nodes | carried | checkpoints.SIZES, depths=depths)
    columns = [(name, each.key) for name, each in nodes.items()]
    note = Note(history=history, features=columns, depths=program.depths).text()
    return dtypes, program, note
