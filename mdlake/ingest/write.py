"""Writing a merged window: only what differs, with every overwritten value kept in `revisions`."""

import numpy as np
import polars as pl

from mdlake.config import GateSettings
from mdlake.ingest.actions import KEY, differences
from mdlake.ingest.precedence import same_values
from mdlake.ingest.weave import restated, settled
from mdlake.model.enums import AssetClass
from mdlake.model.faults import FLAGS_AS_TEXT, Flag
from mdlake.model.schemas import ID, OHLCV
from mdlake.model.timeframes import Timeframe
from mdlake.prices import factors, segments
from mdlake.prices.segments import in_order
from mdlake.store import tables
from mdlake.store.series import in_groups, record_changed_bars
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction
from mdlake.store.window import read_window, spans_of

CONFIRMED, ABSENT = "confirmed", "absent"
_DAY = pl.col("date")
_STANDING = ["source", "basis", "rank", "adjusted_to"]
_DERIVED = ["flags", "forward", "forward_split"]


def write_bars(
    tx: Transaction,
    timeframe: Timeframe,
    before: pl.DataFrame,
    after: pl.DataFrame,
    run: int,
    restoring: bool = False,
) -> None:
    """Replace the window `before` by `after`, in which `new` marks the values that a source brought.

    When `restoring` earlier versions, bars keep the run that first wrote them.
    """
    key, place = [ID, timeframe.key], [ID, *timeframe.time_columns]
    written, dropped, overwritten = after, before.select(place), before.with_columns(reason=pl.lit("removed"))
    if not before.is_empty():
        old = before.select(*key, *OHLCV, *_STANDING, *_DERIVED, "run")
        reason = (
            pl.when(~same_values())
            .then(pl.when("new").then(pl.lit("revised")).otherwise(pl.lit("restated")))
            .when(_differs([*_STANDING, "run"] if restoring else _STANDING))
            .then(pl.lit(CONFIRMED))
        )
        written = (
            after.join(old, key, "left", suffix="_old", maintain_order="left")
            .with_columns(reason=reason)
            .filter(pl.col("reason").is_not_null() | _differs(_DERIVED))
        )
        if not restoring:
            written = written.with_columns(run=pl.when(pl.col("reason").is_null()).then("run").otherwise(run))
        replaced, removed = written.drop_nulls("rank_old"), overwritten.join(after, key, "anti")
        dropped = pl.concat([replaced.select(place), removed.select(place)])
        overwritten = pl.concat([before.join(replaced.select(*key, "reason").drop_nulls(), key), removed])
    if written.is_empty() and dropped.is_empty():
        return
    tx.swap(tables.bars(timeframe), dropped, written.with_columns(FLAGS_AS_TEXT))
    label = pl.lit(timeframe.value)
    _keep(tx, overwritten.with_columns(FLAGS_AS_TEXT, timeframe=label), run)
    if restoring:
        _note_absence(tx, written.join(before, key, "anti").select(*place, timeframe=label), run)
    changed = pl.concat([written.group_by(ID).agg(_DAY.min()), dropped.select(ID, "date")])
    record_changed_bars(tx, timeframe, before, after, changed)


def write_actions(tx: Transaction, before: pl.DataFrame, after: pl.DataFrame, run: int) -> None:
    """Replace some instruments' actions."""
    columns = list(tables.ACTIONS.columns)
    dropped = before.join(after, columns, "anti", nulls_equal=True)
    added = after.join(before, columns, "anti", nulls_equal=True)
    tx.swap(tables.ACTIONS, dropped.select(KEY), added)
    reason = (
        pl.when(pl.col("value_old").is_null())
        .then(pl.lit("removed"))
        .when(_differs(["value"]))
        .then(pl.lit("revised"))
        .when(_differs(["source", "rank", "adjusted_to", "run"]))
        .then(pl.lit(CONFIRMED))
    )
    _keep(
        tx,
        dropped.join(added, KEY, "left", suffix="_old").with_columns(reason=reason).drop_nulls("reason"),
        run,
    )
    _note_absence(tx, added.filter(pl.col("run") != run).join(before, KEY, "anti").select(KEY), run)


def _differs(columns: list[str]) -> pl.Expr:
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(f"{name}_old")) for name in columns)


def _keep(tx: Transaction, overwritten: pl.DataFrame, run: int) -> None:
    tx.append(tables.REVISIONS, overwritten.with_columns(written_by="run", run=run))


def _note_absence(tx: Transaction, places: pl.DataFrame, run: int) -> None:
    """A restored row bears an old run, so only this note tells that its place was empty until now."""
    tx.append(tables.REVISIONS, places.with_columns(reason=pl.lit(ABSENT), run=run))


# Carrying changed actions to bars that a merge did not have in hand: later ones, and other timeframes.


def with_limits(instruments: pl.DataFrame, rules: GateSettings) -> pl.DataFrame:
    limits = {asset_class.value: float(rules.rules(asset_class).large_move) for asset_class in AssetClass}
    return instruments.with_columns(
        large_move=pl.col("asset_class").replace_strict(limits, return_dtype=pl.Float64)
    )


def closes_before(snapshot: Snapshot, dividends: pl.DataFrame, series: pl.DataFrame) -> pl.DataFrame:
    """The last regular-hours close before each of `dividends` in each of `series`, the daily ones last."""
    closes = [pl.DataFrame(schema={ID: pl.Int32, "date": pl.Date, "close": pl.Float64})]
    paying = series.join(dividends, ID, "semi")
    for timeframe, batch in sorted(in_groups(paying), key=lambda each: (each[0] == "1d", each[0])):
        own = dividends.join(batch, ID, "semi")
        # Some days before, so that a whole session is read and not only its last, after-hours bar.
        spans = spans_of(own).with_columns(pl.col("first") - pl.duration(days=5))
        bars = read_window(snapshot, timeframe, spans, ["close"]).filter(~Flag.EXTENDED_HOURS.is_set)
        [after] = segments.positions(bars, own, date="left")
        closes.append(bars.select(ID, "date", "close")[np.unique(after[after > 0]) - 1])
    return pl.concat(closes)


def with_stored_steps(
    snapshot: Snapshot, actions: pl.DataFrame, due: pl.DataFrame, series: pl.DataFrame
) -> pl.DataFrame:
    """`actions` with the steps of the dividends among `due` derived from the stored closes."""
    dividends = actions.filter(factors.IS_DIVIDEND).join(due, KEY, "semi", maintain_order="left")
    closes = in_order(closes_before(snapshot, dividends, series), [ID, "date"])
    return factors.with_dividend_steps(actions, dividends, closes)


def adjusted_for(series: pl.DataFrame, changed: pl.DataFrame) -> pl.DataFrame:
    """The series with bars that came in adjusted for one of the `changed` actions, and so are restated."""
    adjusted = series.drop_nulls("adjusted_to")
    if adjusted.is_empty():
        return adjusted
    since = changed.group_by(ID).agg(since=pl.min("date"))
    return adjusted.join(since, ID).filter(pl.col("since") <= pl.col("adjusted_to")).drop("since")


def follow_restated(
    tx: Transaction, actions: pl.DataFrame, ids: pl.Series, instruments: pl.DataFrame, run: int
) -> pl.DataFrame:
    """Derive the dividend steps of `ids` again, but for impossible ones. Returns the actions then."""
    if ids.is_empty():
        return actions
    series = tx.read(tables.SERIES, ids).filter(pl.col("bars") > 0)
    due = actions.join(series, ID, "semi")
    listed = actions.update(with_stored_steps(tx, actions, due, series).filter(pl.col("step") > 0), on=KEY)
    write_actions(tx, actions, listed, run)
    spread(tx, series, actions, listed, instruments, run)
    return listed


def spread(
    tx: Transaction,
    series: pl.DataFrame,
    old: pl.DataFrame,
    new: pl.DataFrame,
    instruments: pl.DataFrame,
    run: int,
    done: pl.DataFrame | None = None,
) -> None:
    """Restate `series` for actions that went from `old` to `new`. Some are `done_to` a day already."""
    if done is None:
        done = series.select(ID, "timeframe", done_to="last").clear()
    changed = pl.concat([differences(old, new, "step"), differences(old, new, "value")])
    since, done_to = pl.col("since"), pl.col("done_to")
    inside_adjusted = (since <= pl.col("adjusted_to")) & done_to.is_null()
    due = (
        series.join(changed.group_by(ID).agg(since=pl.col("date").min()), ID)
        .join(done, [ID, "timeframe"], "left")
        .filter(inside_adjusted | ((since <= pl.col("last")) & (done_to < pl.col("last")).fill_null(True)))
        .with_columns(first=pl.when(inside_adjusted).then("first").otherwise(since))
    )
    for timeframe, spans in in_groups(due):
        before = read_window(tx, timeframe, spans.select(ID, "first", "last"))
        # A merge has restated its own timeframe already.
        untouched = pl.col(ID).is_in(spans.filter(done_to.is_null())[ID].implode())
        after = restated(before, old.filter(untouched), new.filter(untouched), timeframe.key)
        write_bars(tx, timeframe, before, settled(after, new, instruments).with_columns(new=False), run)
