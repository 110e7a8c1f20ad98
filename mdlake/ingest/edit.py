"""Change stored bars and actions as the user says, without precedence or continuity checks.

As in a merge, overwritten values are kept, and factors and series state are updated.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import polars as pl

from mdlake.config import GateSettings
from mdlake.ingest import restate, splice, write
from mdlake.ingest.actions import KEY, differences
from mdlake.ingest.checks.continuity import with_limits
from mdlake.model.errors import UsageError
from mdlake.model.faults import FLAGS_AS_MASK, STEP_FLAGS
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import factors, unadjust
from mdlake.prices.ordering import in_order
from mdlake.store import tables
from mdlake.store.series import BARS_AT_ONCE, in_groups, recount_series, series_with_bars, write_scales
from mdlake.store.transaction import Transaction
from mdlake.store.window import dividends_due, read_window, spans_of


@dataclass(frozen=True)
class Edit:
    """Rows to put and rows to remove.

    Rows to put have the stored columns, except those that are derived. Rows to remove need only their key and
    date. Bars that came in adjusted must be given as they stand under the edited actions.
    """

    put_bars: Mapping[Timeframe, pl.DataFrame] = field(default_factory=dict)
    remove_bars: Mapping[Timeframe, pl.DataFrame] = field(default_factory=dict)
    put_actions: pl.DataFrame = field(default_factory=tables.ACTIONS.empty)
    remove_actions: pl.DataFrame = field(default_factory=tables.ACTIONS.empty)
    restoring: bool = False  # the rows are earlier versions, and keep their own `run`
    rescaling: bool = True  # the other dividends from adjusted files follow a change of splits


def apply(tx: Transaction, edit: Edit, rules: GateSettings, run: int) -> None:
    """Make an edit, and update everything that is derived from the rows that it changes."""
    frames = [*edit.put_bars.values(), *edit.remove_bars.values(), edit.put_actions, edit.remove_actions]
    ids = pl.concat(rows[ID].cast(pl.Int32).unique() for rows in frames).unique()
    editor, before = _Editor(tx, ids, rules, run, edit.restoring), tx.so_far()
    due = [editor.change_bars(timeframe, rows, remove=True) for timeframe, rows in edit.remove_bars.items()]

    old, put = editor.actions, editor.with_run(tables.ACTIONS.conform(edit.put_actions))
    gone = pl.concat([put[KEY], tables.ACTIONS.conform(edit.remove_actions)[KEY]])
    kept, put = old.join(gone, KEY, "anti"), factors.with_known_steps(put)
    if edit.rescaling:
        kept = unadjust.dividends_as_traded(kept, old, pl.concat([kept, put]))
    listed = pl.concat([kept, put]).sort(KEY)
    changed = differences(old, listed, "value")
    due.append(listed[KEY].join(restate.adjusted_for(editor.series(), changed), ID, "semi"))
    editor.change_actions(listed)
    due += [editor.change_bars(timeframe, rows, remove=False) for timeframe, rows in edit.put_bars.items()]

    # A split beside a dividend changes the share basis of its previous close.
    touched = changed.select(ID, changed="date")
    beside = listed.join(touched, ID).filter(
        (pl.col("date") - pl.col("changed")).dt.total_days().is_between(0, 31)
    )
    editor.derive_steps(pl.concat([*due, beside[KEY], put[KEY]]))
    if not edit.restoring:
        editor.actions = splice.update_splices(tx, before, editor.actions, editor.instruments, run)
    write_scales(tx, ids, editor.actions)


def rederive(tx: Transaction, ids: pl.Series, rules: GateSettings) -> None:
    """Recompute everything that is derived from these instruments' bars and actions."""
    for timeframe in Timeframe:
        recount_series(tx, timeframe, ids)
    editor = _Editor(tx, ids, rules, run=0, restoring=False)
    editor.derive_steps(editor.actions)
    editor.rederive_factors()
    write_scales(tx, ids, editor.actions)


class _Editor:
    def __init__(
        self, tx: Transaction, ids: pl.Series, rules: GateSettings, run: int, restoring: bool
    ) -> None:
        self._tx, self._ids, self._run, self._restoring = tx, ids, run, restoring
        self.instruments = with_limits(tx.read(tables.INSTRUMENTS, ids), rules)
        self.actions = tx.read(tables.ACTIONS, ids)

    def with_run(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows if self._restoring else rows.with_columns(run=pl.lit(self._run, pl.Int32))

    def change_bars(self, timeframe: Timeframe, rows: pl.DataFrame, *, remove: bool) -> pl.DataFrame:
        """Put or remove bars, and return the dividends whose previous close may have changed."""
        table, due = tables.bars(timeframe), [self.actions[KEY].clear()]
        for piece in self._groups(rows.cast({ID: pl.Int32}), timeframe):
            group = self.with_run(table.conform(piece))
            spans = spans_of(group)
            before = read_window(self._tx, timeframe, spans)
            after = before.join(group, table.key, "anti", maintain_order="left").with_columns(new=False)
            if not remove:
                after = in_order(pl.concat([after, group.with_columns(FLAGS_AS_MASK, new=True)]), table.key)
            # A bar that has become its series' first has no step into it.
            inside = pl.col("date") >= pl.col(ID).replace_strict(
                spans[ID], spans["first"], return_dtype=pl.Date
            )
            after = after.with_columns(
                flags=pl.when(inside).then(pl.col("flags") & (~STEP_FLAGS).value).otherwise("flags")
            )
            after = restate.with_factors(after, self.actions, self.instruments)
            write.write_bars(self._tx, timeframe, before, after, self._run, self._restoring)
            due.append(dividends_due(self.actions, spans, before))
        return pl.concat(due)

    def change_actions(self, listed: pl.DataFrame) -> None:
        write.write_actions(self._tx, self.actions, listed, self._run)
        restate.restate_series(self._tx, self.series(), self.actions, listed, self.instruments, self._run)
        self.actions = listed

    def derive_steps(self, due: pl.DataFrame) -> None:
        listed = restate.with_stored_steps(self._tx, self.actions, due, self.series())
        for day, value, symbol in (
            listed.filter(step=0).join(self.instruments, ID).select("date", "value", "symbol").iter_rows()
        ):
            raise UsageError(
                f"{symbol}'s dividend of {value:g} on {day} would be at or above the close before it. "
                "Correct one of the two with `mdlake fix`. Nothing was changed."
            )
        self.change_actions(listed)

    def rederive_factors(self) -> None:
        for timeframe, spans in in_groups(self.series()):
            before = read_window(self._tx, timeframe, spans.select(ID, "first", "last"))
            after = restate.with_factors(before, self.actions, self.instruments).with_columns(new=False)
            write.write_bars(self._tx, timeframe, before, after, self._run)

    def series(self) -> pl.DataFrame:
        return series_with_bars(self._tx, self._ids)

    def _groups(self, rows: pl.DataFrame, timeframe: Timeframe) -> Iterator[pl.DataFrame]:
        """Divide `rows` into groups of whole instruments, whose windows fit in memory."""
        first, last = pl.col("first"), pl.col("last")
        share = ((last - first).dt.total_days() + 1) / (
            (pl.col("last_all") - pl.col("first_all")).dt.total_days() + 1
        )
        sizes = (
            spans_of(rows)
            .join(self.series().filter(timeframe=timeframe.value), ID, "left", suffix="_all")
            .sort(ID)
        )
        group = (pl.col("bars") * share.clip(0, 1)).fill_null(0).cum_sum() // BARS_AT_ONCE
        for _, members in sizes.group_by(group, maintain_order=True):
            yield rows.filter(pl.col(ID).is_between(members[ID][0], members[ID][-1]))
