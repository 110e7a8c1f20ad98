"""The digest: what a trader wants to know after the nightly refresh. `render/html/digest.py` draws it."""

from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import cached_property

import polars as pl

from mdlake.catalog.instruments import described
from mdlake.catalog.notes import WATCHLIST, note_table
from mdlake.config import Settings
from mdlake.ledger.doubts import is_old, open_doubts
from mdlake.model.drawable import Drawable
from mdlake.model.enums import AssetClass
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import HIT_KEYS, definitions
from mdlake.research.saved_scans import marked_hits
from mdlake.research.scan_days import by_market, candidates, days_before_refresh, market_dates
from mdlake.research.scans import NEW, Layout, run_scan
from mdlake.status import Status, read_status
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.studies import market, past_hits
from mdlake.studies.breadth import recent_breadth
from mdlake.studies.population import alike

BREADTH_DAYS, EARNINGS_DAYS = 92, 7
# Breadth says nothing about a handful of instruments, or about currencies and futures.
_FEWEST_FOR_BREADTH = 10
_HAS_BREADTH = pl.col("asset_class").is_in([AssetClass.EQUITY.value, AssetClass.CRYPTO.value])


class Digest(Drawable):
    """The lake's last day in frames, each computed on first use.

    A quote is `symbol, name, sector, market, date, close, change, week, month, relative_volume`.
    `close` is as traded. The changes are over 1, 5 and 20 sessions, as fractions, and include dividends.
    """

    def __init__(
        self, store: Store, snapshot: Snapshot, settings: Settings, now: datetime, *, scanned: bool = False
    ) -> None:
        self._scanned = scanned  # whether a run has just stored the saved scans' hits
        self._store, self._snapshot, self._settings, self.now = store, snapshot, settings, now
        self.drawn_from(snapshot, settings, None)  # its page lists the doubts below the verdict

    def __repr__(self) -> str:
        return f"Digest({', '.join(f'{code} {day}' for code, day in self.dates.items())})"

    @cached_property
    def dates(self) -> dict[str, date]:
        """Map each market to its last day. It is empty if the lake has no daily bars."""
        return market_dates(self._candidates)

    @cached_property
    def day(self) -> date | None:
        """Give the last day of the market that has the most instruments."""
        sizes = self._candidates.group_by("market", "date").len().sort("len", "date")
        return sizes["date"][-1] if sizes.height else None

    @cached_property
    def status(self) -> Status:
        return read_status(self._store, self._settings, self.now)

    @cached_property
    def doubts(self) -> pl.DataFrame:
        """List the open doubts that bear on recent prices, with the columns of the `doubts` view."""
        return open_doubts(self._snapshot).filter(~is_old(min(self.dates.values(), default=None))).drop(ID)

    @cached_property
    def labels(self) -> pl.DataFrame:
        """Give every instrument's `symbol`, `name` and `sector`, as they are known now."""
        return self._described["symbol", "name", "sector"]

    @cached_property
    def quotes(self) -> pl.DataFrame:
        """Quote every instrument that has a bar on its market's last day."""
        return self._current.select(market.SHOWN)

    @cached_property
    def benchmarks(self) -> pl.DataFrame:
        """Quote the benchmarks and indices."""
        return market.benchmarks(self._quoted)

    @cached_property
    def breadth(self) -> pl.DataFrame:
        """Give three months of breadth, for each market that has ten stocks or coins or more.

        Earlier days have only `members` and the shares above their averages.
        """
        counts = self._candidates.filter(_HAS_BREADTH).drop_nulls("last")["market"].value_counts()
        markets = counts.filter(pl.col("count") >= _FEWEST_FOR_BREADTH)["market"]
        today = self._candidates.filter(pl.col("market").is_in(markets.implode()))
        return recent_breadth(self._snapshot, self._settings, today, timedelta(days=BREADTH_DAYS))

    @cached_property
    def sectors(self) -> pl.DataFrame:
        """Give `market, sector, members, advancing, change, week, month, above_50`, with median changes."""
        return market.sectors(self._stocks)

    @cached_property
    def movers(self) -> pl.DataFrame:
        """Quote up to ten liquid instruments of each `kind` (gainer, loser and volume) on `day`."""
        return market.movers(self._stocks.filter(pl.col("date").eq_missing(self.day)))

    @cached_property
    def hits(self) -> pl.DataFrame:
        """Quote the saved scans' hits, after `scan` and `status`, which is new, still in or dropped.

        They are compared with the last day that the lake had before its newest bars arrived. The most traded
        come first.
        """
        marked = self._marked[0].with_columns(order=pl.col("scan").rle_id())
        quoted = self.quotes.drop("date").with_row_index("place")
        return (
            marked.join(quoted, "symbol", "left")
            .sort("order", "place", "symbol", nulls_last=True)
            .select("scan", "status", *market.SHOWN)
        )

    @cached_property
    def scans(self) -> dict[str, str]:
        """Map each saved scan's name to its condition."""
        return {name: scan.text for name, scan in definitions(self._settings).scans.items()}

    @cached_property
    def new(self) -> dict[str, list[str]]:
        """Map each saved scan that has new hits to their symbols, in the order of `scan_hits`."""
        names = self.hits.filter(status=NEW)["scan"].unique(maintain_order=True)
        return {name: self.scan_hits[name].filter(status=NEW)["symbol"].to_list() for name in names}

    @cached_property
    def scan_hits(self) -> dict[str, pl.DataFrame]:
        """Split `hits` by scan. A scan that was saved with an order or with columns has them here.

        Those columns are the fields of one struct, `columns`, so that no name of theirs can clash.
        """
        parts, layouts = self.hits.partition_by("scan", as_dict=True), definitions(self._settings).layouts
        found = {name: parts.get((name,), self.hits.clear()) for name in self.scans}
        for name, hits in found.items():
            if hits.height and (layouts[name].columns or layouts[name].sort):
                with suppress(UsageError):  # a column may need data that the lake lacks
                    found[name] = self._laid_out(name, hits)
        return found

    @property
    def skipped_scans(self) -> list[str]:
        """Say why each saved scan that could not run was skipped."""
        return self._marked[1]

    @cached_property
    def watchlist(self) -> pl.DataFrame:
        """Quote the members of the universe `watchlist`, each on its own last day if it is behind."""
        return self._watched.join(self._quoted.drop("symbol"), ID, "left").select(market.SHOWN).sort("symbol")

    @cached_property
    def notes(self) -> pl.DataFrame:
        """Give `symbol, date, text` for the notes on the watchlist's members, oldest first."""
        return note_table(self._snapshot, self._watched[ID].to_list())

    @cached_property
    def earnings(self) -> pl.DataFrame:
        """Quote the companies that report within a week, with `next_earnings`. The soonest come first."""
        soon = pl.col("next_earnings") <= pl.col("date") + timedelta(days=EARNINGS_DAYS)
        return self._current.filter(soon).sort("next_earnings", maintain_order=True)[
            :, ["next_earnings", *market.SHOWN]
        ]

    @cached_property
    def past_hits(self) -> pl.DataFrame:
        """Give `scan, symbol, date, close, last, sessions, return, benchmark` for the last 30 days' new hits.

        `return` is from the hit's close to the last one, and `benchmark` is the benchmark's over those days.
        """
        return past_hits.past_hits(self._snapshot, self._settings, self.dates)

    @cached_property
    def missed(self) -> pl.DataFrame:
        """List the `past_hits` that came and went on days between the last two refreshes."""
        if self.past_hits.is_empty():
            return self.past_hits
        before = by_market(days_before_refresh(self._snapshot, self._candidates))
        markets = self._candidates.select("symbol", before=before)
        recent = self.past_hits.join(markets, "symbol", maintain_order="left")
        recent = recent.filter(pl.col("date") > pl.col("before")).drop("before")
        gone = recent.join(self.hits, ["scan", "symbol"], "anti", maintain_order="left")
        return gone.unique(["scan", "symbol"], keep="first", maintain_order=True)

    @cached_property
    def past_summary(self) -> pl.DataFrame:
        """Give `scan, hits, rose, median, mean, excess` for each scan's `past_hits`."""
        return past_hits.summarize(self.past_hits)

    @property
    def is_simulated(self) -> bool:
        """Tell whether any instrument gets its prices from the simulated market."""
        return "simulated" in self._snapshot.read(tables.INSTRUMENTS, columns=[ID, "provider"])["provider"]

    def _laid_out(self, name: str, hits: pl.DataFrame) -> pl.DataFrame:
        saved = definitions(self._settings).layouts[name]
        own = run_scan(self._snapshot, self._settings, name, Timeframe.D1, None, None, Layout()).hits
        values = own.drop(*HIT_KEYS, "close", strict=False)
        own = own.select("symbol", *[values.to_struct("columns")] if saved.columns and values.width else [])
        joined = hits.join(own.with_row_index("place"), "symbol", "left", maintain_order="left")
        return (joined.sort("place", nulls_last=True) if saved.sort else joined).drop("place")

    @cached_property
    def _candidates(self) -> pl.DataFrame:
        return candidates(self._snapshot, Timeframe.D1, None, None).drop_nulls("date")

    @cached_property
    def _described(self) -> pl.DataFrame:
        return described(self._snapshot)

    @cached_property
    def _stocks(self) -> pl.DataFrame:
        return alike(self._snapshot, self._current)

    @cached_property
    def _marked(self) -> tuple[pl.DataFrame, list[str]]:
        return marked_hits(self._snapshot, self._settings, self._candidates, "refresh", self._scanned)

    @cached_property
    def _watched(self) -> pl.DataFrame:
        members = self._snapshot.read(tables.MEMBERS).filter(pl.col("last").is_null(), universe=WATCHLIST)
        return self._snapshot.read(tables.INSTRUMENTS, members[ID], columns=[ID, "symbol"])

    @cached_property
    def _quoted(self) -> pl.DataFrame:
        """Quote each market on its last day. A benchmark or a watched instrument may be on an earlier one."""
        followed = market.is_benchmark(self._candidates) | pl.col(ID).is_in(self._watched[ID].implode())
        day = pl.when(followed).then(pl.min_horizontal("date", "last")).otherwise("date")
        return market.quotes(self._snapshot, self._candidates.with_columns(date=day), self._described)

    @cached_property
    def _current(self) -> pl.DataFrame:
        return self._quoted.join(self._candidates, [ID, "date"], "semi", maintain_order="left")
