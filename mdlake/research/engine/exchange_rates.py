"""Convert prices to US dollars, at the rate that was known before each day.

The rate comes from the first of these that has one:

1. The lake's own daily bars of the currency against the dollar.
2. The yearly rates in `dollar_rates.csv`, which are derived from the European Central Bank's.
3. A fixed rate.
"""

from collections.abc import Iterable
from datetime import date, timedelta
from functools import cache
from pathlib import Path

import polars as pl

from mdlake.model.fundamentals import SUB_UNITS
from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.research.engine.history import stored_series
from mdlake.store import tables
from mdlake.store.memo import memoized
from mdlake.store.snapshot import Snapshot

# Units per dollar. The unpegged rates are rough, recent figures.
_DOLLARS = "USD USDT USDC FDUSD BUSD TUSD USDE USD1 DAI BMD".split()
_PEGGED = dict.fromkeys(_DOLLARS, 1.0) | {"AED": 3.67, "QAR": 3.64, "SAR": 3.75, "KWD": 0.3}
_COINS = {"BTC": 1e-5, "ETH": 3e-4, "BNB": 2e-3, "SOL": 1e-2}
_RECENT: dict[str, float] = _COINS | {
    **{"ARS": 1_400, "CLP": 950, "COP": 4_000, "EGP": 50, "KZT": 500, "LKR": 300, "NGN": 1_500},
    **{"PEN": 3.7, "PKR": 280, "RSD": 105, "TWD": 30, "UAH": 42, "VND": 25_000},
}
_FRACTIONS = {**SUB_UNITS, "CNH": ("CNY", 1)}
_RATES = {"date": pl.Date(), "rate": pl.Float64()}


def dollar_values(snapshot: Snapshot, units: pl.DataFrame, rows: pl.DataFrame) -> pl.Series:
    """Return the dollar value of one price unit for each row. `units` has each instrument's `currency`."""
    units = units.filter(pl.col(ID).is_in(rows[ID].unique().implode())).select(ID, "currency")
    [values] = segments.spread(
        units.select(ID, value=pl.when(pl.col("currency").is_in(_DOLLARS)).then(1.0)), rows
    )
    for (unit,), instruments in units.filter(~pl.col("currency").is_in(_DOLLARS)).group_by("currency"):
        currency, parts = _FRACTIONS.get(unit, (unit, 1))
        places = rows[ID].is_in(instruments[ID].implode()).arg_true()
        values = values.scatter(
            places, 1 / (parts * _rates_on(snapshot, currency, rows["date"].gather(places)))
        )
    return values


@memoized(tables.INSTRUMENTS, tables.SERIES)
def fixed_rate_notes(snapshot: Snapshot) -> list[str]:
    """Write a note on each of the lake's floating currencies that has no rate history."""
    units = snapshot.read(tables.INSTRUMENTS, columns=[ID, "currency", "asset_class"])
    used = set(units.filter(pl.col("asset_class").is_in(["EQUITY", "CRYPTO", "FUTURE"]))["currency"].unique())
    return [
        f"liquid() values {currency} at a fixed, recent rate. For the rate of each day, run "
        f"`mdlake add {_pair_names(currency)[0]}` and refresh."
        for currency in sorted(used & _RECENT.keys())
        if _pairs(snapshot, currency).is_empty()
    ]


def rate_pairs(snapshot: Snapshot, units: Iterable[str]) -> set[int]:
    """Find the instruments whose closes give the exchange rates of these price units."""
    currencies = {_FRACTIONS.get(unit, (unit, 1))[0] for unit in units if unit not in _DOLLARS}
    return {pair for currency in currencies for pair in _pairs(snapshot, currency)[ID]}


def main_currency(unit: str) -> tuple[str, int]:
    """Return the currency of a price unit such as GBp or USDT, and how many units make one of it."""
    return ("USD", 1) if unit in _DOLLARS else _FRACTIONS.get(unit, (unit, 1))


def pair_name(currency: str) -> str:
    """Name the pair that a user should add for this currency's rate."""
    return _pair_names(currency)[0]


def stored_rates(snapshot: Snapshot, currency: str, days: pl.Series) -> pl.Series:
    """Return the units per dollar from the lake's own bars or a peg, with null where it has neither."""
    return _rates_on(snapshot, currency, days, estimated=currency in _PEGGED)


def _rates_on(snapshot: Snapshot, currency: str, days: pl.Series, estimated: bool = True) -> pl.Series:
    """Return the units per dollar. A day uses only earlier closes, since the pair may close later."""
    found = pl.DataFrame({"date": days.unique().sort()})
    found = found.join_asof(_fallback(currency) if estimated else pl.DataFrame(schema=_RATES), on="date")
    start, end = found["date"][0] - LONGEST_CLOSURE, found["date"][-1]
    for pair, symbol in _pairs(snapshot, currency).reverse().rows():
        close = pl.col("close")
        bars = snapshot.read(tables.bars(Timeframe.D1), [pair], start, end).filter(close > 0)
        own = bars.select(
            pl.col("date") + timedelta(days=1), own=close if symbol.startswith("USD-") else 1 / close
        )
        found = found.join_asof(own, on="date", tolerance=LONGEST_CLOSURE)
        found = found.select("date", rate=pl.coalesce("own", "rate"))
    return found["rate"].gather(found["date"].search_sorted(days))


def _pair_names(currency: str) -> list[str]:
    if currency in _COINS:
        return [f"{currency}-{dollar}" for dollar in ("USDT", "USD", "USDC")]
    return [f"USD-{currency}", f"{currency}-USD"]


def _pairs(snapshot: Snapshot, currency: str) -> pl.DataFrame:
    """List `instrument_id, symbol` of the currency's pairs that have daily bars, the preferred one first."""
    listed = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol"])
    named = pl.DataFrame({"symbol": _pair_names(currency)}).join(listed, "symbol", maintain_order="left")
    priced = named.join(stored_series(snapshot, Timeframe.D1, named[ID]), ID, "semi", maintain_order="left")
    return priced.select(ID, "symbol")


@cache
def _fallback(currency: str) -> pl.DataFrame:
    """Return the `rate` that applies from each `date` on, for use where the lake has none."""
    table = pl.read_csv(Path(__file__).with_name("dollar_rates.csv").read_bytes(), comment_prefix="#")
    years = table.filter(currency=currency).drop("currency").to_dicts()
    if not years:
        return pl.DataFrame([(date.min, (_PEGGED | _RECENT).get(currency))], _RATES, orient="row")
    starts = [date.min, *(date(int(year), 1, 1) for year in list(years[0])[1:])]
    return pl.DataFrame({"date": starts, "rate": [*map(float, years[0].values())]}, _RATES)
