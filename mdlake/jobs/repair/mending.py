"""Repairing damaged files: from a sound copy, else from a backup's rows, else by fetching again."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import polars as pl

from mdlake.catalog import instruments
from mdlake.catalog.succession import spare_symbol
from mdlake.catalog.symbols import identify
from mdlake.catalog.tickers import Tickers
from mdlake.config import Settings
from mdlake.ingest import editing, reverting
from mdlake.ingest.changes import CONFIRMED
from mdlake.jobs.repair.verifying import discard_features
from mdlake.model.errors import StoreError, UsageError
from mdlake.model.schemas import ID, INSTANT
from mdlake.model.timeframes import Timeframe
from mdlake.store import integrity, lineage, tables
from mdlake.store.manifest import (
    MANIFEST,
    SPARE_MANIFEST,
    DamagedManifest,
    Part,
    read_manifest,
    write_manifest,
)
from mdlake.store.reassembly import reassemble
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.tables import Table, catalog
from mdlake.store.transaction import Transaction

_FETCHED = {"bars", "actions"}
# No provider can say which instrument an id stood for.
_IRREPLACEABLE = [tables.INSTRUMENTS, tables.PROVIDER_SYMBOLS]


def mend_manifest(store: Store, backup: Path | None) -> list[str]:
    with store.writing():
        sound = {}
        for name in (MANIFEST, SPARE_MANIFEST):
            with suppress(DamagedManifest):
                sound[name] = read_manifest(store.root, name)
        if len(sound) == 1:
            write_manifest(store.root, *sound.values())
    if sound:
        return [
            f"Restored {store.root / name} from its twin."
            for name in {MANIFEST, SPARE_MANIFEST} - sound.keys()
        ]
    reassemble(store, read_manifest(backup) if backup else None)
    anew = "" if backup else " Earlier backups, mirrors and databases will take it for another lake."
    return [
        f"Made a new manifest from the files in {store.root}, whose checksums went with the old one.{anew}"
    ]


def mend(store: Store, settings: Settings, backup: Path | None) -> list[str]:
    """Mend the files, then work out factors and series again. Returns what was done."""
    earlier = Snapshot(backup, read_manifest(backup)) if backup else None
    with store.transaction() as tx:
        if earlier and earlier.manifest.lake_id != tx.manifest.lake_id:
            raise UsageError(f"{backup} is a backup of another lake.")
        done, lost = integrity.restore(store.root, tx.manifest, backup)
        for table in (table for table, part in lost if table in _IRREPLACEABLE and part.rows and not earlier):
            raise StoreError(
                f"The {table.name} table is damaged, and only a backup has it. Pass --from BACKUP."
            )
        wanted = [(table, part) for table, part in lost if part.rows and not table.derived]
        sought = integrity.given_up(store.root) if earlier else []
        if earlier and (wanted or sought):
            check_same_history(tx, earlier)
        for file in lost:
            integrity.set_aside(store.root, file, wanted=file in wanted)
            tx.abandon(*file)
        # The ledger and the catalog first, since they say which of a backup's other rows still stand.
        order = [*catalog.TABLES, tables.RUN_ITEMS, tables.REVISIONS]
        sought = sorted({*wanted, *sought}, key=lambda file: file[0] not in order)
        done += [_replace_rows(tx, earlier, *file) for file in sought if file[0] in order]
        done += _name_orphans(tx) if any(table is tables.INSTRUMENTS for table, _ in sought) else []
        done += [_replace_rows(tx, earlier, *file) for file in sought if file[0] not in order]
        discard_features(tx)
        editing.rederive(tx, tx.read(tables.INSTRUMENTS)[ID], settings.gate)
    if earlier:
        integrity.stop_wanting(store.root, sought)
    return [*done, "Worked out factors and features again."]


def check_same_history(lake: Snapshot, backup: Snapshot) -> None:
    """Refuse the rows of a copy that has diverged, since its ids may stand for other instruments."""
    if not (lineage.descends(lake, backup) or lineage.descends(backup, lake)):
        raise UsageError(
            f"{backup.root} and this lake have each had changes that the other has not, so their rows cannot "
            "be mixed. Repair from another backup or without one, or use that copy in place of this lake."
        )


def _replace_rows(tx: Transaction, earlier: Snapshot | None, table: Table, part: Part) -> str:
    ids, told = range(part.low, part.high + 1), f"Lost {part.rows:,} rows of {table.folder}"
    rows = table.empty()
    if earlier:
        rows = earlier.read(table, ids, part.first, part.last)
        rows = rows.join(tx.read(table, ids, part.first, part.last), table.key, "anti", nulls_equal=True)
        tx.append(table, rows := _still_standing(tx, table, rows, earlier.manifest.serials.get("run", 0)))
        told += f", and took {rows.height:,} from the backup, which has no later changes."
    else:
        told += ". A backup can still give them, with --from."
    if table is tables.REVISIONS and rows.height < part.rows:
        reverting.note_lost_revisions(tx, part.high)
    if table is tables.ACTIONS and not earlier:  # none known is not the same as none
        tx.delete(tables.ACTION_COVERAGE, pl.DataFrame({ID: ids}))
    if table.name not in _FETCHED:
        return told
    series = tx.read(tables.SERIES, ids).filter(timeframe=table.timeframe or Timeframe.D1.value)
    eve = pl.lit(part.first and part.first - timedelta(days=1)).cast(INSTANT)
    mark = pl.min_horizontal("fetched_to", eve) if part.first else eve
    tx.put(tables.SERIES, series.drop_nulls("fetched_to").with_columns(fetched_to=mark))
    return f"{told} The next `mdlake refresh` fetches those days again; import any files for them again too."


def _still_standing(snapshot: Snapshot, table: Table, rows: pl.DataFrame, last_run: int) -> pl.DataFrame:
    """A backup must not bring back what has been purged, removed or corrected since its `last_run`."""
    if table.key[0] == ID and table is not tables.INSTRUMENTS:
        rows = rows.join(snapshot.read(tables.INSTRUMENTS), ID, "semi", maintain_order="left")
    if table.name not in _FETCHED:
        return rows
    changed = reverting.revisions_of(snapshot, rows[ID].unique().to_list()).filter(
        pl.col("timeframe").eq_missing(table.timeframe and table.timeframe.value),
        pl.col("reason") != CONFIRMED,
        pl.col("run") > last_run,
    )
    return rows.join(changed, table.key, "anti", maintain_order="left")


def _name_orphans(tx: Transaction) -> list[str]:
    """Instruments that are newer than the backup still have their bars, and their names in the ledger."""
    orphans = tx.read(tables.SERIES).join(tx.read(tables.INSTRUMENTS), ID, "anti")
    named = tx.read(tables.RUN_ITEMS).join(orphans, ID, "semi", maintain_order="left").unique(ID, keep="last")
    told = []
    for owner, symbol in named.select(ID, "symbol").sort(ID).iter_rows():
        listing, known = identify(symbol), Tickers(tx)
        if symbol in known.ids:
            listing = replace(listing, symbol=spare_symbol(listing, known))
        instruments.append(tx, {owner: listing})
        told.append(f"{listing.symbol} is newer than the backup. To fetch it, `mdlake add` it again.")
    return told
