"""Lay ticks out in files. Each batch adds a file for each UTC day, and small ones are merged later."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby

import polars as pl
from msgspec.structs import replace

from mdlake.model.schemas import ID
from mdlake.model.ticks import in_trade_order
from mdlake.store.files import check
from mdlake.store.manifest import Part
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.ticks import TICKS
from mdlake.store.transaction import Transaction

_SMALL = 20_000  # rows that are cheaper to rewrite than to keep apart
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


class TickSnapshot(Snapshot):
    """One commit of the tick store. A day's files are listed in the order in which their ticks came."""

    def ticks(
        self, ids: Iterable[int] | None = None, start: datetime | None = None, end: datetime | None = None
    ) -> pl.LazyFrame:
        """Scan the ticks from `start` to `end`, both included, in no particular order."""
        return self.ticks_in(self._between(start, end)).filter(_wanted(ids, start, end))

    def in_pieces(self, ids: Sequence[int], start: datetime, end: datetime) -> Iterator[pl.LazyFrame]:
        """Scan the same ticks about a full file at a time, in the order in which they came."""
        for run in reversed(list(_runs(self._between(start, end), growing=False))):
            yield self.ticks_in(run).filter(_wanted(ids, start, end))

    def ticks_in(self, parts: Sequence[Part]) -> pl.LazyFrame:
        return self.scan_parts(parts) if parts else TICKS.empty().lazy()

    def near(self, times: pl.Series, reach: timedelta) -> pl.LazyFrame:
        """Scan at least the ticks within `reach` of any of `times`, opening no other file."""
        moments, slack = times.dt.epoch("us").sort(), reach // _MICROSECOND
        low, high = moments[0] - slack, moments[-1] + slack
        parts = [
            part
            for part in self.parts(TICKS)
            if part.until >= low
            and part.since <= high
            and moments[int(moments.search_sorted(part.since - slack, "left"))] <= part.until + slack
        ]
        edges = (_EPOCH + low * _MICROSECOND, _EPOCH + high * _MICROSECOND)
        return self.ticks_in(parts).filter(pl.col("ts").is_between(*edges))

    def offsets(self) -> dict[str, str]:
        return dict(json.loads(self.note(TICKS) or "{}"))

    def _between(self, start: datetime | None, end: datetime | None) -> list[Part]:
        return [
            part
            for part in self.parts(TICKS)
            if (start is None or part.until >= _micros(start)) and (end is None or part.since <= _micros(end))
        ]


class TickTransaction(TickSnapshot, Transaction):
    def set_offset(self, name: str, position: str) -> None:
        note = json.dumps(self.offsets() | {name: position})
        self.manifest.tables[TICKS.folder] = replace(self.manifest.tables[TICKS.folder], note=note)

    def add(self, ticks: pl.DataFrame) -> None:
        """Write new ticks, which are in trade order, without changing any stored file."""
        days = ticks.with_columns(_day=pl.col("ts").dt.date()).partition_by("_day", include_key=False)
        pieces = (piece for day in days for piece in day.iter_slices(TICKS.part_rows))
        self._list([*self.parts(TICKS), *map(self._file, pieces)])

    def merge(self) -> int:
        """Join small files, and return how many fewer there are."""
        before = self.parts(TICKS)
        days = [list(parts) for _, parts in groupby(before, lambda part: part.period)]
        newest = max(part.until for part in before)
        after = [
            run[0] if len(run) == 1 else self._file(in_trade_order(self.to_rewrite(run).collect()))
            for parts in days
            for run in reversed(list(_runs(parts, growing=any(part.until == newest for part in parts))))
        ]
        self._list(after)
        return len(before) - len(after)

    def to_rewrite(self, parts: Sequence[Part]) -> pl.LazyFrame:
        """Check files and read them, so that corruption cannot pass into a new file with a fresh checksum."""
        for part in parts:
            check(self.path(part), part, thorough=True)
        return self.ticks_in(parts)

    def crowding(self) -> int:
        """Count the small files that share a day with another."""
        small = [part.period for part in self.parts(TICKS) if part.rows < _SMALL]
        return len(small) - len(set(small))

    def forget(self, ids: Sequence[int]) -> None:
        """Drop every tick of these instruments."""
        parts = []
        for part in self.parts(TICKS):
            if not any(part.low <= each <= part.high for each in ids):
                parts.append(part)
            elif (kept := self.to_rewrite([part]).filter(~pl.col(ID).is_in(ids)).collect()).height:
                parts.append(part if kept.height == part.rows else self._file(kept))
        self._list(parts)

    def abandon_ticks(self, part: Part) -> None:
        """Remove a file that cannot be read from the table."""
        self._list([each for each in self.parts(TICKS) if each != part])
        if not part.rows:  # the empty file that the view needs
            self._list([*self.parts(TICKS), self.save_part(TICKS, part.period, part.number, TICKS.empty())])

    def _file(self, ticks: pl.DataFrame) -> Part:
        since, until = ticks.select(since=pl.col("ts").min(), until=pl.col("ts").max()).row(0)
        part = self.save_part(TICKS, str(since.date()), self.serial("file"), ticks)
        return replace(
            part, first=since.date(), last=until.date(), since=_micros(since), until=_micros(until)
        )

    def _list(self, parts: list[Part]) -> None:
        by_day = tuple(sorted(parts, key=lambda part: part.period or ""))
        self.manifest.tables[TICKS.folder] = replace(self.manifest.tables[TICKS.folder], parts=by_day)


def _wanted(ids: Iterable[int] | None, start: datetime | None, end: datetime | None) -> list[pl.Expr]:
    return [
        pl.lit(True) if ids is None else pl.col(ID).is_in(list(ids)),
        pl.lit(True) if start is None else pl.col("ts") >= start.astimezone(UTC),
        pl.lit(True) if end is None else pl.col("ts") <= end.astimezone(UTC),
    ]


def _runs(parts: list[Part], growing: bool) -> Iterator[list[Part]]:
    """Group files into up to a full file's rows each, newest first.

    While the day is `growing`, a file joins a group only once the newer files have as many rows as it has.
    This keeps down the number of times that a tick is rewritten.
    """
    run: list[Part] = []
    for part in reversed(parts):
        rows = sum(each.rows for each in run)
        if run and (rows + part.rows > TICKS.part_rows or (growing and part.rows > max(rows, _SMALL))):
            yield run
            run = []
        run.insert(0, part)
    yield run


def _micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND
