"""Listing the rows in quarantine, and releasing or discarding them."""

from datetime import date

import polars as pl

from mdlake.config import GateSettings
from mdlake.ingest import quarantine
from mdlake.ingest.checks.bars import screen
from mdlake.ingest.edit import Edit
from mdlake.ledger.report import Report
from mdlake.model.enums import AssetClass, Rank
from mdlake.model.errors import UsageError, suggest
from mdlake.model.faults import FLAGS_AS_TEXT, Fault, Flag
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID, OHLCV
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.run import Kind, start_run
from mdlake.prices import unadjust
from mdlake.prices.ordering import in_order
from mdlake.repair.fix import with_restated_prices
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_CHECKS = sorted({fault.check for fault in Fault if fault.outcome == "quarantined"})
_UNUSABLE = [
    Fault.MISSING_PRICE,
    Fault.NOT_POSITIVE,
    Fault.FUTURE,
    Fault.ANCIENT,
    Fault.AMBIGUOUS_TIME,
    Fault.BAD_ACTION,
]


def entries(
    snapshot: Snapshot,
    ids: list[int] | None,
    start: date | None,
    end: date | None,
    timeframe: Timeframe | None,
    check: str | None,
    run: int | None,
    settled: bool,
) -> pl.DataFrame:
    """List the rows that match, in the columns of the `quarantine` view. None matches everything."""
    if check and check not in _CHECKS:
        raise UsageError(
            f"There is no check {check!r}.{suggest(check, _CHECKS)} They are {', '.join(_CHECKS)}."
        )
    wanted = {"timeframe": timeframe and timeframe.value, "check_name": check, "run": run}
    wanted["state"] = None if settled else quarantine.IN_QUARANTINE
    rows = snapshot.read(tables.QUARANTINE, ids, start, end).filter(
        pl.lit(True), **{name: value for name, value in wanted.items() if value is not None}
    )
    named = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol"]).join(rows, ID)
    return named.sort("symbol", "date", "ts", "run").select(pl.exclude(ID, "rank", "adjusted_to"), ID)


def discard(context: Context, chosen: pl.DataFrame) -> Report:
    """Discard quarantined rows. They stay on record."""
    with start_run(context, "discard", Kind.EDIT) as run, run.last_commit() as commit:
        quarantined = _still_quarantined(commit.tx, chosen)
        quarantine.set_state(commit.tx, quarantined, quarantine.DISCARDED, run.number)
        commit.log.set(message=f"Discarded {quarantined.height:,} rows.", timeframes="")
    return run.report


def release(context: Context, chosen: pl.DataFrame) -> Report:
    """Store quarantined rows. Bars keep their source's rank, so that it can still correct them."""
    with start_run(context, "release", Kind.EDIT) as run, run.last_commit() as commit:
        commit.edit(_plan_release(commit, chosen))
    return run.report


def _plan_release(commit: Commit, chosen: pl.DataFrame) -> Edit:
    tx, quarantined = commit.tx, _still_quarantined(commit.tx, chosen)
    unusable = quarantined.filter(pl.col("reason").is_in([fault.reason for fault in _UNUSABLE]))
    if unusable.height == quarantined.height:
        raise UsageError(
            f"Such a row cannot be stored as it is ({unusable['reason'][0]}). Give the right values with "
            "`mdlake fix`, or discard it."
        )
    if unusable.height:
        commit.log.set(
            message=f"{unusable.height:,} rows stay quarantined, since they cannot be stored as they are."
        )
    usable = quarantined.join(unusable, quarantined.columns, "anti", nulls_equal=True)
    quarantine.set_state(tx, usable, quarantine.RELEASED, commit.run)
    newest = usable.sort("run", maintain_order=True).unique(
        [ID, "timeframe", "date", "ts", "kind"], keep="last"
    )

    actions, bars = tx.read(tables.ACTIONS, quarantined[ID]), {}
    markets = tx.read(tables.INSTRUMENTS, quarantined[ID], columns=[ID, "market", "asset_class"])
    for (name,), rows in newest.drop_nulls("timeframe").join(markets, ID).group_by("timeframe"):
        timeframe = Timeframe(name)
        # The gate runs only to set the flags, and its faults are ignored.
        screened = [
            part.drop("fault", strict=False)
            for (market, kind), group in rows.group_by("market", "asset_class")
            for part in screen(
                group,
                timeframe,
                MARKETS[market],
                AssetClass(kind),
                GateSettings(),
                commit.clock(),
                group[ID].clear(),
                False,
            )
        ]
        marked = in_order(pl.concat(screened), [ID, timeframe.key]).with_columns(
            pl.col("flags") + Flag.RELEASED.value
        )
        bars[timeframe] = unadjust.as_traded(marked, actions, measure=True).with_columns(FLAGS_AS_TEXT)
    # A released action ranks as a fix, or the next fetch would quarantine it again.
    released = tables.ACTIONS.conform(newest.drop_nulls("kind").with_columns(rank=Rank.FIX.value))
    return _with_splits_checked(tx, bars, released)


def _with_splits_checked(
    snapshot: Snapshot, bars: dict[Timeframe, pl.DataFrame], actions: pl.DataFrame
) -> Edit:
    """Restate the stored prices that are scaled by a released split already, as a fix of that split would."""
    put_bars, put_actions = dict(bars), [actions.clear()]
    for (instrument_id,), own in actions.group_by(ID, maintain_order=True):
        checked = with_restated_prices(snapshot, instrument_id, Edit(put_actions=own))
        put_actions.append(checked.put_actions)
        for timeframe, restated in checked.put_bars.items():
            key = [ID, timeframe.key]
            both = pl.concat([restated, put_bars.get(timeframe, restated.clear())], how="diagonal_relaxed")
            put_bars[timeframe] = both.unique(key, keep="last").sort(key)
    return Edit(put_bars=put_bars, put_actions=pl.concat(put_actions))


def _still_quarantined(snapshot: Snapshot, chosen: pl.DataFrame) -> pl.DataFrame:
    identity = [ID, "timeframe", "date", "ts", "kind", *OHLCV, "value", "run"]
    if set(identity) - set(chosen.columns):
        raise UsageError("Pass rows of `lake.quarantine()`, with all their columns.")
    quarantined = snapshot.read(tables.QUARANTINE, chosen[ID]).filter(state=quarantine.IN_QUARANTINE)
    if (found := quarantined.join(chosen, identity, "semi", nulls_equal=True)).is_empty():
        raise UsageError("No quarantined row matches. `mdlake quarantine` lists them.")
    return found
