"""Which of the lake's tables the database holds, and how."""

from dataclasses import dataclass

import polars as pl

from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables import Table
from mdlake.store.tables.ticks import TICKS as TICK_TABLE
from mdlake.sync.timescale.binary import sql_type
from mdlake.sync.timescale.database import quoted

VIEWS, STORE = "mdlake", "mdlake_store"  # the two schemas
LAKE_ROW, PIECES = f"{STORE}.lake", f"{STORE}.pieces"


@dataclass(frozen=True)
class Relation:
    table: Table
    time: str | None = None
    chunk_days: int | None = None  # makes it a hypertable
    unique: bool = False  # by instrument and time
    grains: tuple[str, str] = ("1d", "1y")  # of fingerprints, in the recent period and in the others

    @property
    def name(self) -> str:
        return f"{self.table.name}_{self.table.timeframe}" if self.table.timeframe else self.table.name

    @property
    def stored(self) -> str:
        return f"{STORE}.{self.name}"

    def columns(self, snapshot: Snapshot) -> pl.Schema:
        return snapshot.scan(self.table, []).collect_schema()

    def definition(self, snapshot: Snapshot) -> str:
        columns = [f"{quoted(name)} {sql_type(kind)}" for name, kind in self.columns(snapshot).items()]
        key = [f"primary key ({ID}, {self.time})"] if self.unique else []
        return f"create table {self.stored} ({', '.join(columns + key)})"


_CHUNK_DAYS = {"1m": 14, "5m": 30, "15m": 90, "30m": 180, "1h": 365, "4h": 365, "1d": 730, "1w": 3650}


def _relation(table: Table) -> Relation:
    if (timeframe := table.timeframe) and table is tables.bars(timeframe):
        grains = ("1h", "1w") if timeframe.intraday else ("1d", "1y")
        return Relation(table, timeframe.key, _CHUNK_DAYS[timeframe], True, grains)
    return Relation(table, "date" if table.periods else None)


# These change together. Features come last, since new columns lock readers out until the commit.
LAKE = [_relation(table) for table in sorted(tables.ALL, key=lambda table: table.open_ended) if table.synced]
TICKS = Relation(TICK_TABLE, "ts", 1, grains=("10m", "10m"))
ALL = [*LAKE, TICKS]
