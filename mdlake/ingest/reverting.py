"""What the lake held before a run, worked out from each row's `run` and from `revisions`."""

import polars as pl

from mdlake.ingest.changes import ABSENT
from mdlake.ingest.editing import Edit
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables import Table

_RUN = pl.col("run")


def without_run(snapshot: Snapshot, run: int) -> tuple[Edit, int]:
    """The edit that takes one run back, and how many of its rows later runs have changed, which stay."""
    return _reverting(snapshot, run, only=True)


def back_to_run(snapshot: Snapshot, run: int) -> Edit:
    """The edit that takes back every run after `run`."""
    return _reverting(snapshot, run + 1, only=False)[0]


def _reverting(snapshot: Snapshot, run: int, *, only: bool) -> tuple[Edit, int]:
    chosen = _RUN.eq(run) if only else _RUN.ge(run)
    since = snapshot.scan(tables.REVISIONS).filter(_RUN.ge(run)).collect()
    timeframes = set(snapshot.read(tables.SERIES)["timeframe"])
    put, remove, overtaken = {}, {}, 0
    for timeframe in [None, *(each for each in Timeframe if each in timeframes)]:
        table = tables.bars(timeframe) if timeframe else tables.ACTIONS
        place = list(dict.fromkeys([*table.key, "date"]))
        revisions = since.filter(pl.col("timeframe").eq_missing(timeframe and timeframe.value))
        current = snapshot.scan(table).filter(chosen).select(place).collect()
        earliest = revisions.filter(chosen).unique(table.key, keep="first", maintain_order=True)
        later = revisions.filter(~chosen).join(current, table.key, "anti")
        changed_since = pl.concat([later.join(earliest, table.key, "semi"), later.filter(written_by=run)])
        overtaken += changed_since.select(table.key).n_unique()
        earliest = earliest.join(later, table.key, "anti")
        # A removal leaves no revision when a later run fills the place again.
        if only:
            earliest = earliest.join(_written_after(snapshot, table, earliest, run), table.key, "anti")
        existed = (pl.col("reason") != ABSENT) & (pl.col("written_by") < run)
        put[timeframe] = earliest.filter(existed).with_columns(run="written_by")
        remove[timeframe] = pl.concat([current, earliest.select(place)]).join(
            put[timeframe], table.key, "anti"
        )

    def of_bars(rows: dict[Timeframe | None, pl.DataFrame]) -> dict[Timeframe, pl.DataFrame]:
        return {timeframe: frame for timeframe, frame in rows.items() if timeframe and frame.height}

    return Edit(of_bars(put), of_bars(remove), put[None], remove[None], restoring=True), overtaken


def _written_after(snapshot: Snapshot, table: Table, places: pl.DataFrame, run: int) -> pl.DataFrame:
    return snapshot.scan(table, places[ID].unique()).filter(_RUN.gt(run)).select(table.key).collect()
