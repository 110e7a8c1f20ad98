"""Copies of the lake in other systems."""

import os

import polars as pl

from mdlake.lake import doubts
from mdlake.lake.base import Base
from mdlake.sync.mirror import Mirrored, mirror
from mdlake.sync.timescale import sync as syncing


class Sharing(Base):
    def sync(self, *, full: bool = False) -> pl.DataFrame:
        """Bring TimescaleDB to the newest commit. Returns `table, rows, sent` for each table that changed.

        `full` empties mdlake's tables there first.
        """
        return syncing.sync(self._store, self.settings, full)

    def check_sync(self) -> pl.DataFrame:
        """Compare every row on both sides: `table, lake, database, missing, extra, symbols`.

        A row with a different value is both missing from the database and extra in it.
        """
        return syncing.check(self._store, self.settings)

    def mirror(self, target: str | os.PathLike[str], *, endpoint: str | None = None) -> Mirrored:
        """Keep a copy of the hive tree in a folder or at s3://BUCKET/PREFIX, sending only changed files."""
        done = mirror(self._store, target, endpoint)
        doubts.warn_of_instruments(self.events, self._snapshot(), None)
        return done
