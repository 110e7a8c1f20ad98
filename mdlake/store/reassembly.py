"""A new manifest from the visible tree, for a store that has lost both its own."""

import uuid
from pathlib import Path

import polars as pl

from mdlake.model.errors import StoreError
from mdlake.model.schemas import ID
from mdlake.store import lineage, tables
from mdlake.store.manifest import DATA, FORMAT, Manifest, write_manifest
from mdlake.store.store import Store
from mdlake.store.tables import Table
from mdlake.store.tables.catalog import RETIRED, RETIREMENT
from mdlake.store.tables.ledger import EVENTS, FILLS
from mdlake.store.tables.ticks import TICKS
from mdlake.store.tick_files import TickTransaction

# Where the numbers that must never be given out again are. The ledger outlives a purged instrument.
_SERIALS = [
    (ID, tables.INSTRUMENTS),
    (ID, tables.RUN_ITEMS),
    ("run", tables.RUNS),
    ("event", EVENTS),
    ("fill", FILLS),
    (ID, RETIRED),
    (RETIREMENT, RETIRED),
]


def reassemble(store: Store, backup: Manifest | None) -> None:
    """Write every row again, but for the features. Only a `backup` can tell which lake this was."""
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
    """The newest period first, since the first rows that a table gets set its periods."""
    found = sorted(
        (root / table.folder).rglob("part-*.parquet"), key=lambda path: int(path.stem[len("part-") :])
    )
    # A lake that an earlier version last wrote has no folder for the newer tables.
    if not found and ((root / table.folder).exists() or not (table.derived or table is RETIRED)):
        raise _too_little(f"{root / table.folder} has no file")
    return sorted(found, key=lambda path: path.parent.name.replace("archive", ""), reverse=True)


def _read(path: Path) -> pl.DataFrame:
    # Polars can abort the process on a damaged page, and here no checksum stands before it.
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            rows = file.read()
        rows.validate(full=True)
    except (pa.ArrowException, OSError):
        raise _too_little(f"{path} is damaged") from None
    return pl.DataFrame(rows)


def _too_little(cause: str) -> StoreError:
    return StoreError(f"Both manifests are unreadable, and {cause}. Use a backup in place of this lake.")
