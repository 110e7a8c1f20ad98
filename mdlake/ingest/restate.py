"""Bring stored bars into line with their instrument's actions, after those have changed.

Every later bar gets new forward factors. A bar that came in adjusted also gets new prices, because its traded
prices were worked out from the actions.
"""

import numpy as np
import polars as pl

from mdlake.ingest.actions import KEY, differences
from mdlake.ingest.checks.continuity import flag_steps
from mdlake.ingest.write import write_actions, write_bars
from mdlake.model.faults import Flag
from mdlake.model.schemas import ID
from mdlake.prices import factors, segments, unadjust
from mdlake.prices.ordering import in_order
from mdlake.store.series import in_groups, series_with_bars
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction
from mdlake.store.window import read_window, spans_of


def restate_series(
    tx: Transaction,
    series: pl.DataFrame,
    old: pl.DataFrame,
    new: pl.DataFrame,
    instruments: pl.DataFrame,
    run: int,
    done: pl.DataFrame | None = None,
) -> None:
    """Rewrite the bars of `series` for actions that went from `old` to `new`.

    `done` lists the series that a merge has already written, each up to its `done_to` day.
    """
    if old.is_empty() and new.is_empty():
        return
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
        # A merge has restated the prices of its own timeframe already.
        untouched = pl.col(ID).is_in(spans.filter(done_to.is_null())[ID].implode())
        after = restated(before, old.filter(untouched), new.filter(untouched), timeframe.key)
        write_bars(tx, timeframe, before, with_factors(after, new, instruments).with_columns(new=False), run)


def restated(stored: pl.DataFrame, old: pl.DataFrame, new: pl.DataFrame, key: str) -> pl.DataFrame:
    """Return the `stored` bars, with new prices for those that came in adjusted for a changed action."""
    if not stored["adjusted_to"].is_not_null().any():
        return stored
    reach = stored.group_by(ID).agg(pl.col("adjusted_to").max())
    changed = differences(old, new, "value").join(reach, ID).filter(pl.col("date") <= pl.col("adjusted_to"))
    affected = pl.col(ID).is_in(changed[ID].implode())
    return in_order(
        pl.concat([stored.filter(~affected), unadjust.restate(stored.filter(affected), old, new)]), [ID, key]
    )


def with_factors(bars: pl.DataFrame, actions: pl.DataFrame, instruments: pl.DataFrame) -> pl.DataFrame:
    """Give `bars` their forward factors, and the flags that depend on those."""
    return flag_steps(factors.forward(bars, actions, "forward", "forward_split"), instruments)


def adjusted_for(series: pl.DataFrame, changed: pl.DataFrame) -> pl.DataFrame:
    """Select the series with bars that came in adjusted for one of the `changed` actions."""
    adjusted = series.drop_nulls("adjusted_to")
    if adjusted.is_empty():
        return adjusted
    since = changed.group_by(ID).agg(since=pl.min("date"))
    return adjusted.join(since, ID).filter(pl.col("since") <= pl.col("adjusted_to")).drop("since")


def rederive_dividends(
    tx: Transaction, actions: pl.DataFrame, ids: pl.Series, instruments: pl.DataFrame, run: int
) -> pl.DataFrame:
    """Derive these instruments' dividend steps again from their restated closes, and return all actions.

    A dividend that would now be at or above the price keeps its step.
    """
    if ids.is_empty():
        return actions
    series = series_with_bars(tx, ids)
    due = actions.join(series, ID, "semi")
    listed = actions.update(with_stored_steps(tx, actions, due, series).filter(pl.col("step") > 0), on=KEY)
    write_actions(tx, actions, listed, run)
    restate_series(tx, series, actions, listed, instruments, run)
    return listed


def with_stored_steps(
    snapshot: Snapshot, actions: pl.DataFrame, due: pl.DataFrame, series: pl.DataFrame
) -> pl.DataFrame:
    """Return `actions`, with the steps of the dividends among `due` derived from the stored closes."""
    dividends = actions.filter(factors.IS_DIVIDEND).join(due, KEY, "semi", maintain_order="left")
    closes = in_order(closes_before(snapshot, dividends, series), [ID, "date"])
    return factors.with_dividend_steps(actions, dividends, closes)


def closes_before(snapshot: Snapshot, dividends: pl.DataFrame, series: pl.DataFrame) -> pl.DataFrame:
    """Read the last regular-hours close before each dividend in each of `series`. Daily closes come last."""
    closes = [pl.DataFrame(schema={ID: pl.Int32, "date": pl.Date, "close": pl.Float64})]
    paying = series.join(dividends, ID, "semi")
    for timeframe, group in sorted(in_groups(paying), key=lambda each: (each[0] == "1d", each[0])):
        own = dividends.join(group, ID, "semi")
        # Start some days early, to read a whole session and not only its last, after-hours bar.
        spans = spans_of(own).with_columns(pl.col("first") - pl.duration(days=5))
        bars = read_window(snapshot, timeframe, spans, ["close"]).filter(~Flag.EXTENDED_HOURS.is_set)
        [after] = segments.positions(bars, own, date="left")
        closes.append(bars.select(ID, "date", "close")[np.unique(after[after > 0]) - 1])
    return pl.concat(closes)
