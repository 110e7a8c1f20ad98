"""The unit of the market values in a file: their currency, and whether they are in thousands or millions."""

import re
from collections.abc import Iterable
from contextlib import suppress

import polars as pl

from mdlake.catalog.symbols import FIAT
from mdlake.model.errors import InputError, UsageError
from mdlake.model.markets import Market
from mdlake.providers.registry import recognise

_SIGNS = {"US$": "USD", "$": "USD", "€": "EUR", "£": "GBP", "₺": "TRY", "TL": "TRY", "₹": "INR", "₩": "KRW"}
_SIGNS |= {"C$": "CAD", "CA$": "CAD", "A$": "AUD", "HK$": "HKD", "NZ$": "NZD", "R$": "BRL", "S$": "SGD"}
CURRENCY = re.compile(rf"[A-Z]{{0,2}}\$|[€£₺₹₩]|(?<![A-Za-z])(?i:{'|'.join(sorted(FIAT))}|TL)(?![A-Za-z])")
_DOLLARS = {"CAD", "AUD", "NZD", "HKD", "SGD", "TWD", "MXN", "ARS", "CLP", "COP"}  # all written $ at home
_SCALE_WORD = re.compile(r"(?i)\b(thousand|million|billion|crore|lakh)s\b|^(thousand|million|billion|crore)$")
_SMALLEST_TYPICAL_VALUE = 5e6  # above the largest company's value in millions
_FAR_APART = 300  # more than pence for pounds, and less than thousands for units


def with_currency(rows: pl.DataFrame, heading: str, cells: pl.Series, market: Market | None) -> pl.DataFrame:
    """Take a market value's currency from its cell or its heading, before any currency column."""

    def currency(symbol: str | None, cell: str | None) -> str | None:
        if not (sign := CURRENCY.search(cell or "") or CURRENCY.search(heading)):
            return None
        with suppress(UsageError):
            if sign[0] == "$" and (own := recognise(symbol or "", market).currency) in _DOLLARS:
                return own
        return _SIGNS.get(sign[0].upper(), sign[0].upper())

    stated = pl.Series("currency", map(currency, rows["symbol"], cells.cast(pl.String)), pl.String)
    if not stated.count():
        return rows
    return rows.with_columns(stated.fill_null(rows["currency"]) if "currency" in rows else stated)


def check_whole_units(values: pl.Series, heading: str, remarks: Iterable[str]) -> None:
    """Refuse values whose heading names no multiple, if their size or the file's `remarks` suggest one."""
    remedy = f"Name it in the heading: '{heading} (billions)', or (millions), (thousands) or (units)."
    if remark := next(filter(_SCALE_WORD.search, remarks), None):
        raise InputError(f"It says {remark[:60]!r}, but not which columns have that multiple. {remedy}")
    typical = pl.select(pl.lit(values.filter(values > 0)).median()).item()
    if typical and typical < _SMALLEST_TYPICAL_VALUE:
        raise InputError(
            f"A typical {heading!r} in it is {typical:,.0f}, which is too little for a company unless it is "
            f"in some multiple. {remedy}"
        )


def check_against_shares(per_share: pl.Series, prices: pl.Series | None) -> None:
    """Refuse a file in which the market value of one share is mostly far from its price."""
    if prices is None:
        wrong = per_share > _SMALLEST_TYPICAL_VALUE  # no share costs that much
    else:
        wrong = ~(per_share / prices).is_between(1 / _FAR_APART, _FAR_APART)
    if 2 * wrong.sum() > wrong.count():
        raise InputError(
            "Its market values are far from its shares times their price, so one of them is in thousands or "
            "millions. Name the multiple in that heading, like 'Shares (millions)'."
        )
