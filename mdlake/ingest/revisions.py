"""Work out what the lake held before a run, from each row's `run` and from the `revisions` table."""

import polars as pl

from mdlake.ingest.edit import Edit
from mdlake.ingest.write import ABSENT, CONFIRMED
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables import Table
from mdlake.store.transaction import Transaction

_RUN = pl.col("run")
_LOST_THROUGH = "lost revisions"
_PLACE = [ID, "timeframe", "date", "ts", "kind"]


def without_run(snapshot: Snapshot, run: int) -> tuple[Edit, int]:
    """Return the edit that undoes one run, and the number of its rows that later runs changed and so stay."""
    return _reverting(snapshot, run, None, only=True)


def back_to_run(snapshot: Snapshot, run: int, ids: list[int] | None) -> Edit:
    """Return the edit that undoes every run after `run`, for these instruments or for all."""
    return _reverting(snapshot, run + 1, ids, only=False)[0]


def note_lost_revisions(tx: Transaction, last_run: int) -> None:
    tx.serial(_LOST_THROUGH, max(last_run - tx.manifest.serials.get(_LOST_THROUGH, 0), 0))


def revisions_of(snapshot: Snapshot, ids: list[int]) -> pl.DataFrame:
    return snapshot.scan(tables.REVISIONS).filter(pl.col(ID).is_in(ids)).collect()


def transfer(tx: Transaction, moved: pl.DataFrame, run: int) -> None:
    """Give the revisions of rows that `run` has moved to their new instrument, so that no undo returns them.

    `moved` has the places that the rows left, and the id of the `successor` that took them.
    """
    moves = tables.REVISIONS.conform(moved).select(*_PLACE, successor=moved["successor"]).unique(_PLACE)
    before = revisions_of(tx, [*moves[ID].unique(), *moves["successor"].unique()])
    after = before.join(moves, _PLACE, "left", nulls_equal=True, maintain_order="left").with_columns(
        pl.coalesce("successor", ID).alias(ID)
    )
    arrived = moves.with_columns(pl.col("successor").alias(ID)).select(*_PLACE, arrived=True).unique()
    of_the_move = pl.col("arrived") & _RUN.eq(run) & pl.col("reason").is_in(["removed", ABSENT])
    after = after.join(arrived, _PLACE, "left", nulls_equal=True, maintain_order="left")
    tx.swap(tables.REVISIONS, before.select("run", ID).unique(), after.filter(~of_the_move.fill_null(False)))


def first_written(snapshot: Snapshot, rows: pl.DataFrame) -> pl.DataFrame:
    """Convert stored `rows` to revisions, with the run that first filled each place as `written_by`."""
    entries = tables.REVISIONS.conform(rows)
    firsts = revisions_of(snapshot, entries[ID].unique().to_list()).group_by(_PLACE).agg(pl.min("written_by"))
    found = entries.join(firsts, _PLACE, "left", nulls_equal=True, maintain_order="left")
    return found.with_columns(
        written_by=pl.min_horizontal("run", "written_by_right"), reason=pl.lit(CONFIRMED)
    ).select(entries.columns)


def _reverting(snapshot: Snapshot, run: int, ids: list[int] | None, *, only: bool) -> tuple[Edit, int]:
    if run <= (lost := snapshot.manifest.serials.get(_LOST_THROUGH, 0)):
        raise UsageError(
            f"What run {lost} overwrote was lost with a damaged file, so nothing can go back past it."
        )
    chosen = _RUN.eq(run) if only else _RUN.ge(run)
    # A purged instrument's revisions stay in the ledger, and must not bring its bars back.
    present = pl.col(ID).is_in(snapshot.read(tables.INSTRUMENTS, ids, columns=[ID])[ID].implode())
    since = snapshot.scan(tables.REVISIONS).filter(_RUN.ge(run), present).collect()
    timeframes = set(snapshot.read(tables.SERIES)["timeframe"])
    put, remove, overtaken = {}, {}, 0
    for timeframe in [None, *(each for each in Timeframe if each in timeframes)]:
        table = tables.bars(timeframe) if timeframe else tables.ACTIONS
        place = list(dict.fromkeys([*table.key, "date"]))
        revisions = since.filter(pl.col("timeframe").eq_missing(timeframe and timeframe.value))
        current = snapshot.scan(table, ids).filter(chosen).select(place).collect()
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

    return Edit(
        of_bars(put), of_bars(remove), put[None], remove[None], restoring=True, rescaling=only
    ), overtaken


def _written_after(snapshot: Snapshot, table: Table, places: pl.DataFrame, run: int) -> pl.DataFrame:
    return snapshot.scan(table, places[ID].unique()).filter(_RUN.gt(run)).select(table.key).collect()
