"""A company's fundamentals, and the units in which prices are quoted."""

from dataclasses import dataclass
from datetime import date

import polars as pl

from mdlake.model.schemas import Columns

LABELS = ["name", "sector", "industry", "exchange", "currency"]
FIGURES = ["market_value", "shares", "pe", "forward_pe", "price_to_book", "price_to_sales", "ev_to_ebitda"]
EVENTS = ["next_earnings", "next_ex_dividend"]
FUNDAMENTAL_COLUMNS: Columns = {
    **dict.fromkeys(LABELS, pl.String()),
    **dict.fromkeys(FIGURES, pl.Float64()),
    **dict.fromkeys(EVENTS, pl.Date()),
}

# Quote units that are a fraction of a currency, and how many make one.
SUB_UNITS = {
    "GBp": ("GBP", 100),
    "GBX": ("GBP", 100),
    "ZAc": ("ZAR", 100),
    "ILA": ("ILS", 100),
    "KWF": ("KWD", 1000),
}


@dataclass(frozen=True)
class Facts:
    """A company's fundamentals. `market_value` is in whole `currency` units: pounds, never pence."""

    name: str | None = None
    sector: str | None = None
    industry: str | None = None
    exchange: str | None = None
    currency: str | None = None
    market_value: float | None = None
    shares: float | None = None
    pe: float | None = None
    forward_pe: float | None = None
    price_to_book: float | None = None
    price_to_sales: float | None = None
    ev_to_ebitda: float | None = None
    next_earnings: date | None = None
    next_ex_dividend: date | None = None
