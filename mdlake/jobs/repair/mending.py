"""Repairing damaged files: from a sound copy, else from a backup's rows, else by fetching again."""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import polars as pl

from mdlake.config import Settings
from mdlake.ingest import editing
from mdlake.jobs.repair.verifying import discard_features
from mdlake.model.errors import StoreError, UsageError
from mdlake.model.schemas import ID, INSTANT
from mdlake.store import integrity, tables
from mdlake.store.manifest import (
    SPARE_MANIFEST,
    DamagedManifest,
    Part,
    read_manifest,
    write_manifest,
)
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.tables import Table
from mdlake.store.transaction import Transaction

_DERIVED = {"features", "latest", "feature_state", "series", "scales"}
# No provider can say which instrument an id stood for.
_IRREPLACEABLE = [tables.INSTRUMENTS, tables.PROVIDER_SYMBOLS]


def mend_manifest(store: Store) -> list[str]:
    with suppress(DamagedManifest):
        read_manifest(store.root)
        return []
    try:
        spare = read_manifest(store.root, SPARE_MANIFEST)
    except DamagedManifest:
        raise StoreError(
            "The manifest and its spare copy are both unreadable. Use a backup in place of this lake."
        ) from None
    with store.writing():
        write_manifest(store.root, spare)
    return ["Restored the manifest from its spare copy."]


def mend(store: Store, settings: Settings, backup: Path | None) -> list[str]:
    """Mend the files, then work out factors and series again. Returns what was done."""
    earlier = Snapshot(backup, read_manifest(backup)) if backup else None
    with store.transaction() as tx:
        if earlier and earlier.manifest.lake_id != tx.manifest.lake_id:
            raise UsageError(f"{backup} is a backup of another lake.")
        lost, done = [], []
        for table, part in list(integrity.damaged(store.root, tx.manifest)):
            if integrity.restore(store.root, earlier, table, part):
                done.append(f"Restored {part.file} from a sound copy.")
            elif table in _IRREPLACEABLE and not earlier:
                raise StoreError(
                    f"The {table.name} table is damaged, and only a backup has it. Pass --from BACKUP."
                )
            else:
                lost.append((table, part))
        for table, part in lost:
            integrity.set_aside(store.root, part)
            tx.abandon(table, part)
        done += [
            _replace_rows(tx, earlier, table, part) for table, part in lost if table.name not in _DERIVED
        ]
        discard_features(tx)
        editing.rederive(tx, tx.read(tables.INSTRUMENTS)[ID], settings.gate)
    return [*done, "Worked out factors and features again."]


def _replace_rows(tx: Transaction, earlier: Snapshot | None, table: Table, part: Part) -> str:
    ids, restored = range(part.low, part.high + 1), 0
    if earlier and part.rows:
        rows = earlier.read(table, ids, part.first, part.last)
        rows = rows.join(tx.read(table, ids, part.first, part.last), table.key, "anti", nulls_equal=True)
        tx.append(table, rows)
        restored = rows.height
    told = f"Lost {part.rows:,} rows of {table.folder}" + (
        f" and took {restored:,} from the backup." if earlier else "."
    )
    if table.name not in ("bars", "actions"):
        return told
    series = tx.read(tables.SERIES, ids).filter(timeframe=(table.timeframe or "1d"))
    mark = (
        pl.min_horizontal("fetched_to", pl.lit(part.first - timedelta(days=1)).cast(INSTANT))
        if part.first
        else None
    )
    tx.put(tables.SERIES, series.drop_nulls("fetched_to").with_columns(fetched_to=mark))
    return f"{told} The next `mdlake refresh` fetches those days again; import any files for them again too."
