"""A transaction changes any number of tables. The changes become visible together, or not at all."""

import uuid
from collections.abc import Callable, Iterator
from datetime import date
from functools import partial
from itertools import chain, count
from operator import call
from pathlib import Path
from typing import cast

import polars as pl
from msgspec.structs import replace

from mdlake.model.parallel import side_by_side
from mdlake.model.schemas import ID
from mdlake.prices.ordering import in_order, slices
from mdlake.store.files import check, checksum, is_small, load_small, write
from mdlake.store.manifest import DATA, Manifest, Part, TableFiles
from mdlake.store.snapshot import Snapshot, may_hold
from mdlake.store.tables import Table
from mdlake.store.tables.table import RECENT, advance, split

Survivors = Callable[[pl.DataFrame], pl.DataFrame]


class Transaction(Snapshot):
    """Reads see this transaction's own writes. Get one from `Store.transaction`.

    With a `scratch` folder it writes its files there instead. It then needs no lock, and is never committed.
    """

    def __init__(self, root: Path, base: Manifest, scratch: Path | None = None) -> None:
        super().__init__(root, replace(base, serials=dict(base.serials), tables=dict(base.tables)))
        self.written: set[str] = set()
        self._prefix = f"{scratch.resolve()}/" if scratch else ""

    def so_far(self) -> Snapshot:
        """Return a snapshot of the tables as they are now, which can be read until the transaction ends."""
        return Snapshot(self.root, replace(self.manifest, tables=dict(self.manifest.tables)))

    def serial(self, name: str, wanted: int = 1) -> int:
        """Reserve `wanted` numbers that this lake has never given out for `name`, and return the first."""
        used = self.manifest.serials.get(name, 0)
        self.manifest.serials[name] = used + wanted
        return used + 1

    def append(self, table: Table, rows: pl.DataFrame) -> None:
        """Add rows whose keys are new."""
        self._write(table, rows, set(), lambda stored: stored)

    def put(self, table: Table, rows: pl.DataFrame) -> None:
        """Add rows, replacing any with the same key."""
        rows = table.conform(rows)
        self.swap(table, rows[list(table.key)], rows)

    def delete(self, table: Table, keys: pl.DataFrame) -> None:
        self.swap(table, keys, self.read(table, []))

    def swap(self, table: Table, keys: pl.DataFrame, rows: pl.DataFrame) -> None:
        """Drop the rows that match `keys`, and add `rows`. The columns of `keys` include the leading key."""
        if keys.is_empty():
            self.append(table, rows)
            return
        if keys.dtypes != [table.columns[name] for name in keys.columns]:
            keys = keys.cast({name: table.columns[name] for name in keys.columns})
        first, last = (keys["date"].min(), keys["date"].max()) if "date" in keys.columns else (None, None)
        stale = self._holding(table, keys[table.key[0]], cast(date, first), cast(date, last))
        self._write(
            table,
            rows,
            stale,
            lambda stored: stored.join(keys, keys.columns, "anti", nulls_equal=True, maintain_order="left"),
        )

    def replace_tails(self, table: Table, spans: pl.DataFrame, rows: pl.DataFrame) -> None:
        """Keep each listed instrument's rows from `keep_from` until before `since` only, and add `rows`.

        `spans` has `instrument_id`, `since` and `keep_from`, which may be null.
        """
        stale = {
            part
            for part in self._holding(table, spans[ID], None, None)
            if not spans.filter(
                pl.col(ID).is_between(part.low, part.high),
                (pl.col("since") <= part.last) | (pl.col("keep_from") > part.first),
            ).is_empty()
        }
        outside = (pl.col("date") >= pl.col("_since")) | (pl.col("date") < pl.col("_keep_from"))
        limits = spans.select(ID, _since="since", _keep_from="keep_from")

        def survivors(stored: pl.DataFrame) -> pl.DataFrame:
            joined = stored.select(ID, "date").join(limits, ID, "left", maintain_order="left")
            return stored.filter(joined.select(~outside.fill_null(False)).to_series())

        self._write(table, rows, stale, survivors)

    def reset(self, table: Table, rows: pl.DataFrame, note: str | None = None) -> None:
        """Make `rows` the whole table. This is how an open-ended table changes its columns."""
        self.manifest.tables[table.folder] = TableFiles(note=note)
        self._write(table, rows, set(), lambda stored: stored)

    def abandon(self, table: Table, part: Part) -> None:
        """Remove a file that cannot be read from its table."""
        files = self.manifest.tables[table.folder]
        self.manifest.tables[table.folder] = replace(
            files, parts=tuple(each for each in files.parts if each != part)
        )
        self.append(table, table.empty())

    def _holding(self, table: Table, ids: pl.Series, start: date | None, end: date | None) -> set[Part]:
        wanted = ids.unique().sort().to_list()
        return {part for part in self.parts(table) if may_hold(part, wanted, start, end)}

    def _write(self, table: Table, rows: pl.DataFrame, stale: set[Part], survivors: Survivors) -> None:
        """Add `rows`, and keep only the `survivors` of each `stale` file."""
        files = self.manifest.files_of(table.folder)
        if rows.is_empty() and not stale and files.parts:
            return
        rows, cuts = table.conform(rows), files.cuts
        by_period: dict[str | None, list[Part]] = {}
        for part in files.parts:
            if part.rows:
                by_period.setdefault(part.period, []).append(part)

        incoming: dict[str | None, pl.DataFrame] = {}
        if not table.periods:
            incoming[None] = in_order(rows, table.key)
        elif not rows.is_empty():
            cuts = advance(cuts, table.periods, cast(date, rows["date"].max()))
            if cuts != files.cuts:
                ageing = [survivors(self._load(part)) for part in by_period.pop(RECENT, [])]
                rows = pl.concat([*ageing, rows])
            incoming.update(split(in_order(rows, table.key), cuts, table.periods))

        jobs: list[Callable[[], list[Part]]] = []
        for period in incoming.keys() | {part.period for part in stale}:
            old, new = by_period.pop(period, []), incoming[period] if period in incoming else rows.clear()
            jobs += self._rewrites(table, period, old, new, stale, survivors)
        for part in chain.from_iterable(side_by_side(call, jobs)):
            by_period.setdefault(part.period, []).append(part)
        in_time = sorted(filter(None, by_period.values()), key=lambda parts: parts[0].first or date.min)
        parts = [part for period_parts in in_time for part in period_parts]
        # DuckDB cannot read a table that has no file.
        parts = parts or [self.save_part(table, RECENT if table.periods else None, 0, rows.clear())]
        self.manifest.tables[table.folder] = TableFiles(tuple(parts), cuts, files.note)

    def _rewrites(
        self,
        table: Table,
        period: str | None,
        parts: list[Part],
        rows: pl.DataFrame,
        stale: set[Part],
        survivors: Survivors,
    ) -> Iterator[Callable[[], list[Part]]]:
        """Yield the jobs that make one period's files after the write, in key order."""
        lead = table.key[0]
        numbers = count(max((part.number for part in parts), default=-1) + 1)

        def save(content: pl.DataFrame, *reused: int) -> list[Part]:
            pieces = zip(slices(content, lead, table.part_rows), chain(reused, numbers), strict=False)
            return [self.save_part(table, period, number, piece) for piece, number in pieces]

        def rewrite(part: Part, new: pl.DataFrame) -> list[Part]:
            kept = survivors(self._load(part)) if part in stale else self._load(part)
            if new.is_empty() and kept.height == part.rows:
                return [part]
            return save(in_order(pl.concat([kept, new]), table.key), part.number)

        def extend(part: Part, new: pl.DataFrame) -> list[Part]:
            return [part, *save(new)]

        if not parts:
            yield partial(save, rows)
        edges = [0, *(int(rows[lead].search_sorted(part.low, "left")) for part in parts[1:]), rows.height]
        for part, start, end in zip(parts, edges, edges[1:], strict=False):
            new = rows[start:end]
            # Loading one instrument after another must not rewrite a large file each time.
            ends = part.high - (table.journal and part.rows >= table.part_rows)
            beyond = new.is_empty() or (new[lead][0] > ends and part.rows >= table.part_rows // 24)
            yield partial(extend if part not in stale and beyond else rewrite, part, new)

    def _load(self, part: Part) -> pl.DataFrame:
        # Silent corruption must not pass into a new file, where it would get a fresh checksum.
        check(self.path(part), part, thorough=True)
        return load_small(self.path(part), part) if is_small(part) else self.scan_parts([part]).collect()

    def save_part(self, table: Table, period: str | None, number: int, rows: pl.DataFrame) -> Part:
        name = f"{self._prefix}{table.name}-{uuid.uuid4().hex[:16]}.parquet"
        path = self.root / DATA / name
        self.written.add(name)
        write(path, table, rows)
        seen = path.stat()
        part = Part(
            name, number, rows.height, seen.st_size, checksum(path), period=period, written=seen.st_mtime_ns
        )
        if rows.is_empty():
            return part
        lead, dated = rows[table.key[0]], table.periods and "date" in rows.columns
        dates = {"first": rows["date"].min(), "last": rows["date"].max()} if dated else {}
        return replace(part, low=lead[0], high=lead[-1], **dates)
