"""Company facts and links."""

import os
from collections import defaultdict
from datetime import date
from pathlib import Path

import polars as pl

from mdlake.catalog import fundamentals
from mdlake.catalog.instruments import listing_of
from mdlake.catalog.links import Links, links_of
from mdlake.formats.options import Options
from mdlake.lake.base import Base, ids_of
from mdlake.model.arguments import Day, Symbols, as_date, as_stored_date
from mdlake.model.fundamentals import FACTS
from mdlake.model.schemas import ID
from mdlake.pipeline.fundamentals import Learned, fetch_now, load_file
from mdlake.store import tables


class Fundamentals(Base):
    def fundamentals(self, symbols: Symbols = None, on: Day = None) -> pl.DataFrame:
        """What is known of each company now, or was known `on` a day. One with no facts has no row."""
        snapshot, day = self._store.snapshot(), as_date(on)
        named = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol"])
        rows = fundamentals.known_on(snapshot, ids_of(snapshot, symbols, day, day), day).join(named, ID)
        rows = rows.with_columns(fundamentals.upcoming(day or self._clock().date()))
        return rows.select("symbol", "known", *FACTS, "source").sort("symbol")

    def refresh_fundamentals(self, symbols: Symbols = None) -> Learned:
        """Fetch facts now, whether or not they are due."""
        ids = ids_of(self._store.snapshot(), symbols)
        return fetch_now(self._store, self.settings, self._clock, ids)

    def import_fundamentals(
        self,
        path: str | os.PathLike[str] | pl.DataFrame,
        *,
        on: Day = None,
        replace: bool = False,
        market: str | None = None,
        date_format: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> Learned:
        """Store a file or frame of facts. Rows with no date were known `on` that day, or today."""
        typed = {"market": market, "date_format": date_format, "decimal": decimal, "encoding": encoding}
        file = path if isinstance(path, pl.DataFrame) else Path(path).expanduser()
        options = Options.parse(typed)
        return load_file(self._store, self.settings, self._clock, file, as_stored_date(on), replace, options)

    def links(self, symbol: str) -> Links:
        """The addresses of an instrument's Yahoo and TradingView pages."""
        return Links(*self.link_table(symbol).row(0)[1:])

    def link_table(self, symbols: Symbols = None) -> pl.DataFrame:
        """`symbol, yahoo, tradingview`. A ticker out of use may be another company's, and has none."""
        snapshot, today = self._store.snapshot(), self._clock().date()
        ids = ids_of(snapshot, symbols)
        mappings = snapshot.read(tables.PROVIDER_SYMBOLS, ids)
        current: dict[int, dict[str, str]] = defaultdict(dict)
        for row in mappings.iter_rows(named=True):
            if (row["first"] or today) <= today <= (row["last"] or today):
                current[row[ID]][row["provider"]] = row["provider_symbol"]
        ended = set(mappings.filter(pl.col("last") < today)[ID]) - current.keys()
        exchanges = dict(fundamentals.known_on(snapshot, ids, None).select(ID, "exchange").iter_rows())
        rows = []
        for row in snapshot.read(tables.INSTRUMENTS, ids).iter_rows(named=True):
            links = Links()
            if row[ID] not in ended and (row["delisted"] or date.max) > today:
                links = links_of(listing_of(row), row["provider"], current[row[ID]], exchanges.get(row[ID]))
            rows.append((row["symbol"], links.yahoo, links.tradingview))
        schema = dict.fromkeys(["symbol", "yahoo", "tradingview"], pl.String)
        return pl.DataFrame(rows, schema, orient="row").sort("symbol")
