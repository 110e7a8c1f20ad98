"""What an interactive program needs besides: changes, search, coverage, marks and paged SQL."""

from datetime import date, timedelta
from pathlib import Path
from typing import cast

import polars as pl

from mdlake.catalog import instruments, resolver
from mdlake.config import FILE_NAME
from mdlake.gaps.sessions import in_session
from mdlake.lake import doubts
from mdlake.lake.base import Base
from mdlake.model.arguments import Day, as_date
from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research import saved_scans
from mdlake.research.engine.history import regular_bars
from mdlake.research.reference import vocabulary
from mdlake.research.scan_days import last_days, roster
from mdlake.store import queries, tables
from mdlake.store.queries import Cursor, view_names
from mdlake.studies.profile import marks


class Browsing(Base):
    def version(self) -> tuple[int, int]:
        """The commit's number and the time of the settings. Cheap enough to poll, and it takes no lock."""
        settings = self.path / FILE_NAME
        return self._store.snapshot().manifest.commit, settings.stat().st_mtime_ns if settings.exists() else 0

    def search(self, text: str = "") -> pl.DataFrame:
        """`symbol, name, asset_class, market, currency` of the instruments that match loosely, best first."""
        return instruments.search(instruments.directory(self._store.snapshot()), text)

    def coverage(self) -> pl.DataFrame:
        """`symbol, timeframe, first, last, bars` of each stored series of the active instruments."""
        snapshot = self._store.snapshot()
        named = snapshot.read(tables.INSTRUMENTS).filter("active").select(ID, "symbol")
        series = snapshot.read(tables.SERIES).filter(pl.col("bars") > 0).join(named, ID)
        return series.select("symbol", "timeframe", "first", "last", "bars").sort("symbol", "timeframe")

    def removals(self) -> pl.DataFrame:
        """`run, removed` for each run that took bars or actions out of the lake."""
        checks = self._store.snapshot().scan(tables.RUN_CHECKS).filter(outcome="removed")
        return checks.group_by("run").agg(removed=pl.sum("rows")).sort("run").collect()

    def marks(self, symbol: str, timeframe: str = "1d", scan: str | None = None) -> pl.DataFrame:
        """`date, kind, detail` of an instrument's actions, gaps and scan hits.

        The hits are those that runs have stored, or all those of a `scan` that takes no rank.
        """
        snapshot = self._store.snapshot()
        [instrument] = resolver.resolve(snapshot, [symbol])
        return marks(snapshot, self.settings, instrument, Timeframe(timeframe), scan)

    def saved_hits(self, since: Day = None) -> pl.DataFrame:
        """`scan, symbol, date, new` for every saved scan, on each market's last closed day.

        `new` compares with the trading day before, or with `since`: a day, or "refresh".
        """
        snapshot, settings = self._having(self._snapshot(), Timeframe.D1), self.settings
        hits = saved_scans.saved_hits(snapshot, settings, since)
        if hits.height:
            days = cast(doubts.Days, (hits["date"].min(), hits["date"].max()))
            doubts.warn_of_scan(self.events, snapshot, settings, [], hits["symbol"], None, days)
        return hits

    def vocabulary(self) -> dict[str, str]:
        """Each name that an expression can use here, with its meaning. A function's ends in its bracket."""
        return vocabulary(self.settings)

    def step_day(self, day: Day, steps: int, timeframe: str = "1d") -> date | None:
        """The day with such bars that lies so many `steps` from another. None is the newest, both ways.

        A step past the oldest stops there.
        """
        snapshot, length = self._store.snapshot(), Timeframe(timeframe)
        series = roster(snapshot, length).drop_nulls("last")
        if series.is_empty():
            return None
        newest = max(last_days(series).values())
        origin = min(as_date(day) or newest, cast(date, series["last"].max()))
        reach = LONGEST_CLOSURE + 2 * abs(steps) * max(length.length, timedelta(days=1))
        start, end = (origin - reach, origin) if steps < 0 else (origin, origin + reach)
        sessions = in_session(snapshot, series["market"].unique(), start, end)
        bars = regular_bars(snapshot, length, series[ID], start, end).filter(sessions)
        others = bars.select(pl.col("date").unique()).collect()["date"].sort(descending=steps < 0)
        reached: date = [origin, *others.filter(others != origin).head(abs(steps))][-1]
        return None if reached == newest else reached

    def save_scan(self, name: str, expression: str, *, replace: bool = False) -> None:
        """Check a scan and write it to `lake.toml`. Comments stay, and so do the default scans."""
        saved_scans.save_scan(self._store, name, expression, replace)

    def cursor(self, query: str) -> Cursor:
        """Like `sql`, but fetched in pages, and it can be cancelled. Close it when done."""
        snapshot = self._store.snapshot()
        doubts.warn_of_query(self.events, snapshot, query)
        return Cursor(snapshot, query)

    def views(self) -> list[str]:
        return view_names()

    def saved_queries(self) -> list[Path]:
        """The .sql files in the lake's `queries` folder, those in ./queries, and mdlake's own examples."""
        package = Path(__file__).resolve().parents[1]
        # The wheel has the examples inside the package, and a clone beside it.
        examples = package / "queries" if (package / "queries").exists() else package.parent / "queries"
        folders = dict.fromkeys([self.path / "queries", Path("queries").resolve(), examples])
        return [file for folder in folders for file in sorted(folder.glob("*.sql"))]

    def query_history(self) -> list[str]:
        """What `remember_query` was given, the newest first."""
        return queries.recall(self.path)

    def remember_query(self, query: str) -> None:
        queries.remember(self.path, query)
