"""The tables that are synced, and the fingerprints that show which of their rows have changed.

A piece is a set of rows that never changes: one data file, or all the files of a day of ticks. A segment is
one instrument's rows in a piece from `first` to `last`. Its fingerprint is their number and the sum of their
hashes. No two segments of a table overlap.

The database stores the fingerprints, so finding changes needs neither the lake's old files nor run numbers.
"""

import hashlib
import io
from dataclasses import dataclass
from itertools import groupby

import polars as pl

from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.manifest import Part
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables import Table
from mdlake.store.tables.table import RECENT
from mdlake.store.tables.ticks import TICKS as TICK_TABLE
from mdlake.sync.timescale.database import quoted, sql_type

VIEWS, STORE = "mdlake", "mdlake_store"  # the two schemas
LAKE_ROW, PIECES = f"{STORE}.lake", f"{STORE}.pieces"


@dataclass(frozen=True)
class Relation:
    """How one of the lake's tables is stored in the database."""

    table: Table
    time: str | None = None
    chunk_days: int | None = None  # makes it a hypertable
    unique: bool = False  # by instrument and time
    grains: tuple[str, str] = ("1d", "1y")  # segment lengths, for recent and for older rows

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

SEGMENT = "_segment"
_AT, _HASH = "_at", "_hash"
_FINGERPRINT = {"rows": pl.len(), "print": pl.col(_HASH).sum()}  # the sum wraps around


@dataclass(frozen=True)
class Piece:
    relation: Relation
    snapshot: Snapshot
    parts: tuple[Part, ...]

    @property
    def name(self) -> str:
        return hashlib.sha256(" ".join(part.file for part in self.parts).encode()).hexdigest()[:32]

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    def read(self) -> pl.DataFrame:
        rows = self.snapshot.scan_parts(self.parts)
        # PostgreSQL's text cannot hold a zero byte.
        return rows.with_columns(pl.col(pl.String).str.replace_all("\0", " ", literal=True)).collect()

    def may_overlap(self, segments: pl.DataFrame) -> bool:
        near = pl.col(ID).is_between(min(p.low for p in self.parts), max(p.high for p in self.parts))
        if self.relation is TICKS:
            near &= pl.col("first").dt.date() == self.parts[0].first
        elif self.relation.time == "date":
            near &= (pl.col("first") <= self.parts[0].last) & (pl.col("last") >= self.parts[0].first)
        return not segments.is_empty() and not segments.filter(near).is_empty()


def pieces_of(relation: Relation, snapshot: Snapshot) -> list[Piece]:
    parts = [part for part in snapshot.parts(relation.table) if part.rows]
    if relation is not TICKS:
        return [Piece(relation, snapshot, (part,)) for part in parts]
    # A day's files overlap in time. The newest day comes first, since its files are superseded soonest.
    days = groupby(parts, lambda part: part.period)
    return [Piece(relation, snapshot, tuple(day)) for _, day in days][::-1]


class Fingerprints:
    """The hashes of one piece's rows. If Polars changes its hash, rows are sent again but never missed."""

    def __init__(self, piece: Piece) -> None:
        self.rows, time = piece.read(), piece.relation.time
        recent, cold = piece.relation.grains
        grain = recent if piece.parts[0].period == RECENT else cold
        self._bucket = pl.col(_AT).dt.truncate(grain) if time else pl.col(_AT)
        # Hashed twice, so that values which trade places between rows cannot cancel in a sum.
        hashes = self.rows.hash_rows().hash().alias(_HASH)
        self._marks = self.rows.select(ID, (pl.col(time) if time else pl.lit(0)).alias(_AT), hashes)

    def serialized(self) -> bytes:
        """Return the segments as Parquet, for the database to store."""
        at, buffer = pl.col(_AT), io.BytesIO()
        segments = self._marks.group_by(ID, self._bucket).agg(first=at.min(), last=at.max(), **_FINGERPRINT)
        segments.drop(_AT).sort(ID, "first").write_parquet(buffer, compression_level=1)
        return buffer.getvalue()

    def against(self, old: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        """Compare the rows with the `old` segments, and return three frames.

        They are the rows outside those segments, the rows in segments that differ (with their `SEGMENT`), and
        the segments that any row fell in.
        """
        found = (
            self._marks.with_row_index("_row")
            .sort(ID, _AT)
            .join_asof(old, left_on=_AT, right_on="first", by=ID, check_sortedness=False)
            .select("_row", _HASH, pl.when(pl.col(_AT) <= pl.col("last")).then(SEGMENT))
            .sort("_row")
        )
        met = found.drop_nulls(SEGMENT).group_by(SEGMENT).agg(**_FINGERPRINT)
        differing = met.join(old, [SEGMENT, *_FINGERPRINT], "anti")[SEGMENT]
        rows = self.rows.with_columns(found[SEGMENT])
        return (
            rows.filter(pl.col(SEGMENT).is_null()).drop(SEGMENT),
            rows.filter(pl.col(SEGMENT).is_in(differing.implode())),
            old.join(met, SEGMENT, "semi", maintain_order="left"),
        )


def read_segments(stored: list[bytes]) -> pl.DataFrame:
    """Read stored segments in order, and number them in the `SEGMENT` column."""
    if not stored:
        return pl.DataFrame()
    return pl.concat(map(pl.read_parquet, stored)).sort(ID, "first").with_row_index(SEGMENT)
