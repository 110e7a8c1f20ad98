"""Repairing the tick store: from a sound copy, else from a backup's rows. What is lost becomes a hole."""

from datetime import timedelta
from pathlib import Path

import polars as pl

from mdlake.jobs.repair.mending import check_same_history, mend_manifest
from mdlake.model.schemas import ID, INSTANT
from mdlake.store import integrity
from mdlake.store.manifest import TICK_FOLDER, Part, read_manifest
from mdlake.store.store import Store
from mdlake.store.tables.ticks import COVERAGE, HOLES, TAPES, TICKS
from mdlake.store.tick_files import TickSnapshot
from mdlake.store.ticks import TickStore, note_trades


def mend(store: Store, backup: Path | None) -> list[str]:
    """Returns what was done."""
    ticks = TickStore(store)
    done = mend_manifest(ticks.files, backup and backup / TICK_FOLDER)
    earlier = TickSnapshot(backup / TICK_FOLDER, read_manifest(backup / TICK_FOLDER)) if backup else None
    sought = integrity.given_up(ticks.files.root) if earlier else []
    with ticks.transaction() as tx:
        restored, lost = integrity.restore(tx.root, tx.manifest, earlier.root if earlier else None)
        if earlier and (lost or sought) and earlier.has(TICKS):
            check_same_history(tx, earlier)
        done += restored
        for table, part in lost:
            integrity.set_aside(tx.root, (table, part), wanted=table is TICKS and part.rows > 0)
            if table is TICKS:
                tx.abandon_ticks(part)
            else:
                tx.abandon(table, part)
        harmed = {table for table, part in lost if part.rows}
        if TAPES in harmed:
            for part in tx.parts(TICKS):
                note_trades(tx, tx.ticks_in([part]).collect())
        if HOLES in harmed:  # no stretch can be called complete any more
            tx.reset(COVERAGE, COVERAGE.empty())
    for table, part in [*lost, *sought]:
        taken = _replace(ticks, earlier, part) if table is TICKS and part.rows else 0
        done.append(
            f"Lost {part.rows:,} rows of {table.name}"
            + (f" and took {taken:,} from the backup." if taken else ".")
        )
    ticks.follow_catalog()  # the backup may be from before a purge or a merge
    if earlier:
        integrity.stop_wanting(tx.root, [*lost, *sought])
    return done


def _replace(ticks: TickStore, earlier: TickSnapshot | None, part: Part) -> int:
    first, last = pl.Series([part.since, part.until]).cast(INSTANT)
    ids = range(part.low, part.high + 1)
    taken = ticks.append(earlier.ticks(ids, first, last).collect(), whole=True) if earlier else 0
    if taken < part.rows:
        # An instant early, so as not to replace a hole that begins at one of these trades.
        tapes = ticks.checkpoints().filter(pl.col(ID).is_in(ids))
        holes = tapes.select(ID, "venue", first=first - timedelta.resolution, last=last, state=pl.lit("lost"))
        ticks.append(pl.DataFrame(), holes=holes)
    return taken
