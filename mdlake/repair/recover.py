"""Repairing a damaged lake.

A file is restored from an intact copy if there is one, or else its rows are taken from a backup. Bars that
are still lost are fetched again by the next refresh, and lost ticks are recorded as a hole.
"""

import uuid
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import polars as pl

from mdlake.catalog import instruments
from mdlake.catalog.tickers import Tickers, spare_symbol
from mdlake.config import Settings
from mdlake.ingest import edit, revisions
from mdlake.ingest.write import CONFIRMED
from mdlake.model.errors import StoreError, UsageError
from mdlake.model.schemas import ID, INSTANT
from mdlake.model.symbols import identify
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context
from mdlake.pipeline.run import Kind, start_run
from mdlake.repair.verify import discard_features
from mdlake.store import integrity, lineage, tables
from mdlake.store.manifest import (
    DATA,
    FORMAT,
    MANIFEST,
    SPARE_MANIFEST,
    TICK_FOLDER,
    DamagedManifest,
    Manifest,
    Part,
    read_manifest,
    write_manifest,
)
from mdlake.store.series import rewind_fetched
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.tables import Table, catalog
from mdlake.store.tables.catalog import RETIRED, RETIREMENT
from mdlake.store.tables.ledger import EVENTS, FILLS
from mdlake.store.tables.ticks import COVERAGE, HOLES, TAPES, TICKS
from mdlake.store.tick_files import TickSnapshot, TickTransaction
from mdlake.store.ticks import TickStore, note_trades
from mdlake.store.transaction import Transaction

# The tables that show which serial numbers are used. The ledger still has the ids of purged instruments.
_SERIALS = [
    (ID, tables.INSTRUMENTS),
    (ID, tables.RUN_ITEMS),
    ("run", tables.RUNS),
    ("event", EVENTS),
    ("fill", FILLS),
    (ID, RETIRED),
    (RETIREMENT, RETIRED),
]
_FETCHED = {"bars", "actions"}
# No provider can say which instrument an id stood for.
_IRREPLACEABLE = [tables.INSTRUMENTS, tables.PROVIDER_SYMBOLS]


def repair(context: Context, backup: Path | None) -> list[str]:
    """Repair the lake's files and its ticks, rebuild what is derived from them, and return what was done."""
    done = [*_repair_files(context.store, context.settings, backup), *_repair_ticks(context.store, backup)]
    with start_run(context, "repair", Kind.EDIT) as run, run.last_commit() as commit:
        commit.log.set(timeframes="")
    return done


def _repair_files(store: Store, settings: Settings, backup: Path | None) -> list[str]:
    """Repair the files, then recompute factors and series. Return what was done."""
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
            _check_same_history(tx, earlier)
        for file in lost:
            integrity.set_aside(store.root, file, wanted=file in wanted)
            tx.abandon(*file)
        # The ledger and the catalog come first, since they say which other rows of a backup are valid.
        order = [*catalog.TABLES, tables.RUN_ITEMS, tables.REVISIONS]
        sought = sorted({*wanted, *sought}, key=lambda file: file[0] not in order)
        done += [_replace_rows(tx, earlier, *file) for file in sought if file[0] in order]
        done += _name_orphans(tx) if any(table is tables.INSTRUMENTS for table, _ in sought) else []
        done += [_replace_rows(tx, earlier, *file) for file in sought if file[0] not in order]
        discard_features(tx)
        edit.rederive(tx, tx.read(tables.INSTRUMENTS)[ID], settings.gate)
    if earlier:
        integrity.stop_wanting(store.root, sought)
    return [*done, "Recomputed factors and features."]


def _check_same_history(lake: Snapshot, backup: Snapshot) -> None:
    """Refuse the rows of a copy that has diverged, since its ids may stand for other instruments."""
    if not (lineage.descends(lake, backup) or lineage.descends(backup, lake)):
        raise UsageError(
            f"{backup.root} and this lake have each had changes that the other has not, so their rows cannot "
            "be mixed. Repair from another backup or without one, or use that copy in place of this lake."
        )


def _replace_rows(tx: Transaction, earlier: Snapshot | None, table: Table, part: Part) -> str:
    ids, notes = range(part.low, part.high + 1), f"Lost {part.rows:,} rows of {table.folder}"
    rows = table.empty()
    if earlier:
        rows = earlier.read(table, ids, part.first, part.last)
        rows = rows.join(tx.read(table, ids, part.first, part.last), table.key, "anti", nulls_equal=True)
        tx.append(table, rows := _not_superseded(tx, table, rows, earlier.manifest.serials.get("run", 0)))
        notes += f", and took {rows.height:,} from the backup, which has no later changes."
    else:
        notes += ". A backup can still give them, with --from."
    if table is tables.REVISIONS and rows.height < part.rows:
        revisions.note_lost_revisions(tx, part.high)
    if table is tables.ACTIONS and not earlier:  # lost actions must not be read as no actions
        tx.delete(tables.ACTION_COVERAGE, pl.DataFrame({ID: ids}))
    if table.name not in _FETCHED:
        return notes
    lost = tx.read(tables.SERIES, ids).select(pl.col(ID).unique(), since=pl.lit(part.first, pl.Date))
    rewind_fetched(tx, table.timeframe or Timeframe.D1, lost)
    return f"{notes} The next `mdlake refresh` fetches those days again; import any files for them again too."


def _not_superseded(snapshot: Snapshot, table: Table, rows: pl.DataFrame, last_run: int) -> pl.DataFrame:
    """Drop a backup's rows that have been purged, removed or corrected since its `last_run`."""
    if table.key[0] == ID and table is not tables.INSTRUMENTS:
        rows = rows.join(snapshot.read(tables.INSTRUMENTS), ID, "semi", maintain_order="left")
    if table.name not in _FETCHED:
        return rows
    changed = revisions.revisions_of(snapshot, rows[ID].unique().to_list()).filter(
        pl.col("timeframe").eq_missing(table.timeframe and table.timeframe.value),
        pl.col("reason") != CONFIRMED,
        pl.col("run") > last_run,
    )
    return rows.join(changed, table.key, "anti", maintain_order="left")


def _name_orphans(tx: Transaction) -> list[str]:
    """Restore the instruments that are newer than the backup, with their symbols from the ledger."""
    orphans = tx.read(tables.SERIES).join(tx.read(tables.INSTRUMENTS), ID, "anti")
    named = tx.read(tables.RUN_ITEMS).join(orphans, ID, "semi", maintain_order="left").unique(ID, keep="last")
    notes = []
    for instrument_id, symbol in named.select(ID, "symbol").sort(ID).iter_rows():
        listing, known = identify(symbol), Tickers(tx)
        if symbol in known.ids:
            listing = replace(listing, symbol=spare_symbol(listing, known))
        instruments.append(tx, {instrument_id: listing})
        notes.append(f"{listing.symbol} is newer than the backup. To fetch it, `mdlake add` it again.")
    return notes


def _repair_ticks(store: Store, backup: Path | None) -> list[str]:
    """Repair the tick store, and return what was done."""
    ticks = TickStore(store)
    done = repair_manifest(ticks.files, backup and backup / TICK_FOLDER)
    earlier = TickSnapshot(backup / TICK_FOLDER, read_manifest(backup / TICK_FOLDER)) if backup else None
    sought = integrity.given_up(ticks.files.root) if earlier else []
    with ticks.transaction() as tx:
        restored, lost = integrity.restore(tx.root, tx.manifest, earlier.root if earlier else None)
        if earlier and (lost or sought) and earlier.has(TICKS):
            _check_same_history(tx, earlier)
        done += restored
        for table, part in lost:
            integrity.set_aside(tx.root, (table, part), wanted=table is TICKS and part.rows > 0)
            if table is TICKS:
                tx.abandon_ticks(part)
            else:
                tx.abandon(table, part)
        damaged = {table for table, part in lost if part.rows}
        if TAPES in damaged:
            for part in tx.parts(TICKS):
                note_trades(tx, tx.ticks_in([part]).collect())
        if HOLES in damaged:  # no stretch can be called complete any more
            tx.reset(COVERAGE, COVERAGE.empty())
    for table, part in [*lost, *sought]:
        taken = _replace_ticks(ticks, earlier, part) if table is TICKS and part.rows else 0
        done.append(
            f"Lost {part.rows:,} rows of {table.name}"
            + (f" and took {taken:,} from the backup." if taken else ".")
        )
    ticks.follow_catalog()  # the backup may be from before a purge or a merge
    if earlier:
        integrity.stop_wanting(tx.root, [*lost, *sought])
    return done


def _replace_ticks(ticks: TickStore, earlier: TickSnapshot | None, part: Part) -> int:
    first, last = pl.Series([part.since, part.until]).cast(INSTANT)
    ids = range(part.low, part.high + 1)
    taken = ticks.append(earlier.ticks(ids, first, last).collect(), whole=True) if earlier else 0
    if taken < part.rows:
        # An instant early, so as not to replace a hole that begins at one of these trades.
        tapes = ticks.checkpoints().filter(pl.col(ID).is_in(ids))
        holes = tapes.select(ID, "venue", first=first - timedelta.resolution, last=last, state=pl.lit("lost"))
        ticks.append(pl.DataFrame(), holes=holes)
    return taken


def repair_manifest(store: Store, backup: Path | None) -> list[str]:
    """Restore a damaged manifest from its copy, or from the visible files if both are lost."""
    with store.writing():
        readable = {}
        for name in (MANIFEST, SPARE_MANIFEST):
            with suppress(DamagedManifest):
                readable[name] = read_manifest(store.root, name)
        if len(readable) == 1:
            write_manifest(store.root, *readable.values())
    if readable:
        return [
            f"Restored {store.root / name} from the other copy."
            for name in {MANIFEST, SPARE_MANIFEST} - readable.keys()
        ]
    _rebuild_manifest(store, read_manifest(backup) if backup else None)
    anew = "" if backup else " Earlier backups, mirrors and databases will take it for another lake."
    return [
        f"Made a new manifest from the files in {store.root}, whose checksums went with the old one.{anew}"
    ]


def _rebuild_manifest(store: Store, backup: Manifest | None) -> None:
    """Make a manifest by rewriting all visible rows but the features. Only a `backup` keeps the lake id."""
    lake_id, commit = (backup.lake_id, backup.commit) if backup else (uuid.uuid4().hex, 0)
    base = Manifest(FORMAT, lake_id, commit + 1, writer=uuid.uuid4().hex)
    with store.writing():
        (store.root / DATA).mkdir(parents=True, exist_ok=True)
        tx = TickTransaction(store.root, base)
        for table in store.tables:
            tx.reset(table, table.empty())
            for path in [] if table.open_ended else _paths(store.root, table):
                rows = table.conform(_read(path))
                if table is not TICKS:
                    tx.append(table, rows)
                elif rows.height:
                    tx.add(rows)
        for name, table in (each for each in _SERIALS if each[1] in store.tables):
            used = tx.scan(table).select(pl.max(name)).collect().item() or 0
            tx.manifest.serials[name] = max(used, tx.manifest.serials.get(name, 0))
        lineage.advance(store.root, tx.manifest)
        if backup:
            lineage.add_ancestor(store.root, backup)
        write_manifest(store.root, tx.manifest)


def _paths(root: Path, table: Table) -> list[Path]:
    """List a table's files, newest period first, since the first rows that a table gets set its periods."""
    found = sorted(
        (root / table.folder).rglob("part-*.parquet"), key=lambda path: int(path.stem[len("part-") :])
    )
    # A lake that an earlier version last wrote has no folder for the newer tables.
    if not found and ((root / table.folder).exists() or not (table.derived or table is RETIRED)):
        raise _cannot_rebuild(f"{root / table.folder} has no file")
    return sorted(found, key=lambda path: path.parent.name.replace("archive", ""), reverse=True)


def _read(path: Path) -> pl.DataFrame:
    # Polars can abort the process on a damaged page, and here there is no checksum to catch it first.
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            rows = file.read()
        rows.validate(full=True)
    except (pa.ArrowException, OSError):
        raise _cannot_rebuild(f"{path} is damaged") from None
    return pl.DataFrame(rows)


def _cannot_rebuild(cause: str) -> StoreError:
    return StoreError(f"Both manifests are unreadable, and {cause}. Use a backup in place of this lake.")
