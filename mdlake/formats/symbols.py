"""Whose rows these are: the symbols of a table, and the market that places its bare tickers."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from mdlake.formats.cells import LeftOut
from mdlake.formats.exchange_names import market_named
from mdlake.formats.layout import Layout
from mdlake.formats.names import from_terminal, with_chinese_market
from mdlake.formats.options import Options
from mdlake.formats.sample import Part
from mdlake.formats.vendors import Vendor
from mdlake.model.enums import AssetClass
from mdlake.model.errors import InputError, UsageError
from mdlake.model.markets import MARKETS, Market
from mdlake.model.symbols import Listing, as_pair
from mdlake.model.text import name_some
from mdlake.providers.registry import recognise

# Ordinary shares on India's exchange move between these. The rest are bonds, warrants and block deals.
_SHARE_SERIES = ["EQ", "BE", "BZ", "SM", "ST", "SZ"]
_ELSEWHERE = MARKETS["XLON"]  # any market but the US


@dataclass(frozen=True)
class Placing:
    market: Market | None
    asset_class: AssetClass | None

    @classmethod
    def of(cls, layout: Layout, options: Options) -> "Placing":
        vendor = layout.vendor
        # A ticker with no market is a US one already, and saying so would make KMR.L one too.
        market = MARKETS[vendor.market] if vendor.market not in (None, "US") and vendor.market else None
        return cls(options.market or market, options.asset_class or vendor.asset_class)

    def listing(self, symbol: str) -> Listing | None:
        try:
            return recognise(symbol, self.market, self.asset_class)
        except UsageError:
            return None  # whoever loads the rows reports it, and goes on with the other symbols

    def is_bare(self, symbol: str) -> bool:
        """Test whether a symbol is in the US only because nothing places it."""
        listing = self.listing(symbol)
        if self.market or (listing.market.code != "US" if listing else "." in symbol):
            return False
        moved = replace(self, market=_ELSEWHERE).listing(symbol)
        return bool(moved and moved.market == _ELSEWHERE)

    def zones(self, symbols: pl.Series) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for symbol in symbols.unique():
            if listing := self.listing(symbol):
                found.setdefault(listing.market.zone, []).append(symbol)
        return found


def name_rows(
    frame: pl.DataFrame, parts: Sequence[Part], options: Options, left_out: LeftOut
) -> pl.DataFrame:
    """The rows that belong to an instrument, each under the symbol to store it by."""
    layout = parts[0].layout
    if "series" in frame.columns and layout.vendor.market == "XNSE":
        shares = pl.col("series").str.to_uppercase().is_in(_SHARE_SERIES).fill_null(False)
        for part, count in frame.filter(~shares)["part"].value_counts().iter_rows():
            left_out[part, "series other than ordinary shares"] += count
        frame = frame.filter(shares)
    placing = Placing.of(layout, options)
    written = frame["symbol"].unique(maintain_order=True)
    spelt = {symbol: _spelt(symbol, placing, layout.vendor) for symbol in written}
    if options.symbol:
        if len(names := dict.fromkeys(spelt.values())) > 1:
            raise InputError(
                f"--symbol names one instrument, and this holds {name_some([*map(repr, names)], 3)}. "
                "Leave it out; --market places bare tickers."
            )
        frame = frame.with_columns(symbol=pl.lit(_as_pair(options.symbol, placing)))
    elif changed := {old: new for old, new in spelt.items() if old != new}:
        frame = frame.with_columns(pl.col("symbol").replace(changed))
    return _on_their_exchanges(frame, placing) if "exchange" in frame.columns else frame


def _on_their_exchanges(frame: pl.DataFrame, placing: Placing) -> pl.DataFrame:
    """Write each row's exchange into its symbol."""
    placed = []
    for symbol, exchange in frame.select("symbol", "exchange").drop_nulls().unique().iter_rows():
        market = market_named(exchange)
        listing = replace(placing, market=market).listing(symbol) if market else None
        if not market or not listing or listing.asset_class not in (AssetClass.EQUITY, AssetClass.FUTURE):
            continue
        if other := next(
            (each for each in (listing.market, placing.market) if each and each != market), None
        ):
            raise InputError(
                f"Its exchange column puts {symbol} on {exchange}, but its symbol or --market puts it in "
                f"{other.name}. Correct one of them, or ignore the column with --columns exchange=-."
            )
        placed.append((symbol, exchange, f"{listing.symbol}.US" if market.code == "US" else listing.symbol))
    names = pl.DataFrame(placed, dict.fromkeys(["symbol", "exchange", "placed"], pl.String), orient="row")
    frame = frame.join(names, ["symbol", "exchange"], "left", maintain_order="left")
    return frame.with_columns(symbol=pl.coalesce("placed", "symbol")).drop("placed")


def _as_pair(symbol: str, placing: Placing) -> str:
    if placing.market or placing.asset_class is AssetClass.EQUITY:
        return symbol
    return re.sub(r"^XBT-", "BTC-", as_pair(symbol.upper()) or symbol)  # Kraken's name for it


def _spelt(symbol: str, placing: Placing, vendor: Vendor) -> str:
    # Full-width letters, or the stop that ends a line, make no other company. But RR. is London's.
    symbol = unicodedata.normalize("NFKC", symbol)
    symbol = (symbol if vendor.name == "mdlake" else from_terminal(symbol) or symbol).upper()
    symbol = symbol if len(symbol) == len("RR.") and placing.market is None else symbol.rstrip(".")
    if vendor.name == "mdlake":  # a lake writes no market after a US ticker, whatever its form
        return symbol if placing.listing(symbol) else f"{symbol}.US"
    symbol = with_chinese_market(symbol) or symbol
    symbol = _as_pair(symbol, placing)
    return re.sub(r"^([A-Z]+)[_/ ]([A-Z])$", r"\1.\2", symbol) + vendor.suffix  # BRK_A, BRK/A and BRK A
