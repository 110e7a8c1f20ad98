"""Instruments, their provider symbols and universes."""

from collections.abc import Iterable

import polars as pl

from mdlake.catalog import instruments, resolver, routing
from mdlake.lake.base import Base, ids_of
from mdlake.model.arguments import Day, Symbols, as_list, as_stored_span
from mdlake.model.enums import AssetClass
from mdlake.model.markets import find_market
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables


class Catalog(Base):
    def instruments(self, text: str = "") -> pl.DataFrame:
        """All instruments, or those that match loosely, with their state and the span of their bars."""
        snapshot = self._store.snapshot()
        state = pl.when(pl.col("delisted").is_not_null()).then(pl.lit("delisted")).when(~pl.col("active"))
        listed = snapshot.read(tables.INSTRUMENTS).select(
            ID, "symbol", "provider", state=state.then(pl.lit("removed")).otherwise(pl.lit("active"))
        )
        stored = snapshot.read(tables.SERIES).filter(pl.col("bars") > 0)
        spans = (
            stored.sort(pl.col("timeframe").cast(pl.Enum(Timeframe)))
            .group_by(ID)
            .agg(pl.col("timeframe").str.join(",").alias("timeframes"), pl.min("first"), pl.max("last"))
        )
        found = instruments.search(instruments.directory(snapshot), text)
        return found.join(listed.join(spans, ID, "left").drop(ID), "symbol", maintain_order="left")

    def add(
        self,
        symbols: str | Iterable[str],
        *,
        market: str | None = None,
        asset_class: str | None = None,
        universe: str | None = None,
        timeframes: str | Iterable[str] = (),
        provider: str | None = None,
        new: bool | None = None,
    ) -> pl.DataFrame:
        """Have symbols fetched, daily and in any further `timeframes`. Returns their instruments.

        A delisted instrument's ticker means a new company and a renamed one's does not, unless `new` says.
        """
        place = find_market(market) if market else None
        kind = AssetClass(asset_class) if asset_class else None
        also = [Timeframe(name) for name in as_list(timeframes)]
        settings = self.settings
        with self._store.transaction() as tx:
            return resolver.add(tx, settings, as_list(symbols), place, kind, universe, also, provider, new)

    def remove(self, symbols: str | Iterable[str], *, purge: bool = False) -> list[str]:
        """Stop fetching and scanning symbols. Their data stays, unless `purge` deletes it for good."""
        with self._store.transaction() as tx:
            chosen = tx.read(tables.INSTRUMENTS, resolver.resolve(tx, as_list(symbols)))
            if purge:
                instruments.purge(tx, chosen[ID].to_list())
            else:
                instruments.update(tx, chosen.select(ID, active=False))
        if purge:
            self._update_ticks()
        return chosen["symbol"].to_list()

    def map(
        self,
        symbol: str,
        provider: str,
        provider_symbol: str,
        *,
        start: Day = None,
        end: Day = None,
        use: bool = False,
    ) -> None:
        """Set what a provider calls a symbol, from `start` through `end`. With `use`, fetch it from there."""
        settings, dates = self.settings, as_stored_span(start, end)
        with self._store.transaction() as tx:
            [instrument_id] = resolver.resolve(tx, [symbol])
            routing.assign(tx, settings, instrument_id, provider, provider_symbol, dates, use)

    def mappings(self, symbols: Symbols = None) -> pl.DataFrame:
        snapshot = self._store.snapshot()
        named = snapshot.read(tables.INSTRUMENTS, ids_of(snapshot, symbols), columns=[ID, "symbol"])
        return named.join(snapshot.read(tables.PROVIDER_SYMBOLS), ID, maintain_order="left_right").drop(ID)
