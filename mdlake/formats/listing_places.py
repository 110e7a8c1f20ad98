"""Placing a list's bare tickers by its exchange and currency columns. SAN is three companies."""

from collections.abc import Mapping
from functools import cache

import polars as pl

from mdlake.formats import numbers, tradingview
from mdlake.formats.columns import plain
from mdlake.formats.exchange_names import market_named
from mdlake.model.errors import InputError, UsageError
from mdlake.model.fundamentals import SUB_UNITS
from mdlake.model.markets import MARKETS, Market
from mdlake.providers.registry import recognise

# Plain column names, as in `columns`. Of two columns for one role, the earlier name wins.
HEADINGS = {
    "exchange": "exchange primaryexchange listingexchange stockexchange exchangeshortname exchangecode "
    "exchangename exch mic borsa borse market",
    "currency": "marketcurrency tradingcurrency pricecurrency currency ccy",
}


def place_symbols(rows: pl.DataFrame, market: Market | None) -> pl.Series:
    """Give each row's `symbol`, with its market written in if its `exchange` names one.

    `market` is the user's choice for the other bare tickers. Their `currency` must not contradict it.
    """
    if not {"exchange", "currency"} & set(rows.columns):
        return rows["symbol"]
    blank = rows["symbol"].clear(rows.height)
    cells = zip(*(rows.get_column(name, default=blank) for name in ("symbol", *HEADINGS)), strict=True)
    placed = cache(_placed)
    return pl.Series("symbol", [row[0] and placed(*row, market) for row in cells], pl.String)


def find_columns(header: list[str], cells: pl.DataFrame, headings: Mapping[str, str]) -> dict[str, pl.Expr]:
    """Select as text the column for each role in `headings` that the header has."""
    positions = {plain(cell): str(at) for at, cell in reversed(list(enumerate(header)))}
    # A column named Market may hold segments, such as Prime, instead of exchanges.
    if "market" in positions:
        named = cells[positions["market"]].cast(pl.String).drop_nulls().unique()
        if not any(map(market_named, named)):
            del positions["market"]
    found = {role: [name for name in names.split() if name in positions] for role, names in headings.items()}
    return {
        role: pl.col(positions[names[0]]).cast(pl.String).str.strip_chars()
        for role, names in found.items()
        if names
    }


def _placed(symbol: str, exchange: str | None, currency: str | None, market: Market | None) -> str:
    exchange, currency = (None if numbers.says_nothing(cell or "") else cell for cell in (exchange, currency))
    if exchange and (home := market_named(exchange)):
        placed = _read(symbol, home)
        if placed is None or home.code != "US":
            return placed or symbol
        return symbol if _read(symbol, market) == placed else f"{placed}.US"
    if not (exchange or currency) or not _is_bare(symbol):
        return symbol
    if exchange and (pair := tradingview.recognise(exchange.upper(), symbol.upper())) and "-" in pair:
        return pair
    if exchange and not market:
        raise InputError(
            f"It puts {symbol} on {exchange!r}, which names no single exchange that mdlake knows. Write the "
            "market's code there, such as XLON, or pass --market for the rows that have no known exchange."
        )
    assumed = market or MARKETS["US"]
    if not exchange and currency and assumed.currency and _whole(currency) != _whole(assumed.currency):
        fitting = [code for code, each in MARKETS.items() if _whole(each.currency or "") == _whole(currency)]
        raise InputError(
            f"It prices {symbol} in {currency}, and {assumed.code} trades in {assumed.currency}. Pass the "
            f"right market, such as --market {fitting[0] if fitting else 'XLON'}, or add an Exchange column."
        )
    return symbol


def _read(symbol: str, market: Market | None) -> str | None:
    try:
        return recognise(symbol, market).symbol
    except UsageError:
        return None  # whoever takes the symbols reports it


def _is_bare(symbol: str) -> bool:
    """Test that a symbol names no market: then it reads differently on two."""
    return _read(symbol, MARKETS["XMAD"]) != _read(symbol, MARKETS["XPAR"])


def _whole(unit: str) -> str:
    return SUB_UNITS[unit][0] if unit in SUB_UNITS else unit.upper()
