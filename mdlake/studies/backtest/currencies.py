"""Choose a portfolio's currency, and find the rates that convert its prices into it."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from mdlake.model.errors import UsageError
from mdlake.model.text import name_some
from mdlake.research.engine.exchange_rates import main_currency, pair_name, rate_pairs, stored_rates
from mdlake.store import tables
from mdlake.studies.price_grid import Grid, Numbers


@dataclass(frozen=True)
class Conversion:
    currency: str
    units: Numbers  # by row: the index into `rates`
    rates: Numbers  # by price unit and day: the value of one unit in `currency`
    pairs: list[str]  # the symbols of the exchange rates that were used


def convert(grid: Grid, picks: pl.DataFrame, last_day: int) -> Conversion:
    """Keep the currency of the `picks` if they share one, and otherwise convert them all to US dollars.

    `picks` has the `row` and `day` of everything that the portfolio may buy, in order of day.
    """
    own = grid.instruments["currency"].fill_null("USD")
    units = own.unique().sort()
    index = units.search_sorted(own).to_numpy().astype(np.intp)
    present, first = np.unique(index[picks["row"].to_numpy()], return_index=True)
    since = dict(zip(present.tolist(), picks["day"].gather(first), strict=True))
    used = {main_currency(units[each])[0] for each in since or range(len(units))}
    currency = min(used) if len(used) == 1 else "USD"
    rates = np.array([np.full(len(grid.days), 1 / main_currency(unit)[1]) for unit in units])
    lacking, needed = {}, set()
    for each, day in since.items():
        if (foreign := main_currency(units[each])[0]) != currency:
            needed.add(units[each])
            rates[each] /= stored_rates(grid.snapshot, foreign, grid.days).to_numpy()
            # Nothing is bought until the session after the first signal.
            if len(gaps := np.flatnonzero(np.isnan(rates[each, day + 1 : last_day + 1]))):
                lacking[pair_name(foreign)] = grid.days[int(day + 1 + gaps[0])]
    if lacking:
        pairs, earliest = " ".join(lacking), min(lacking.values())
        raise UsageError(
            f"These instruments are priced in {name_some(sorted(used))}, so they are converted to US "
            "dollars, but the lake has no rate for "
            f"{name_some(f'{pair} on {day}' for pair, day in lacking.items())}. Run `mdlake add {pairs}` and "
            f"`mdlake refresh {pairs} --start {earliest.year - 1}-12-01`, or keep to one "
            'currency with a --universe or a condition such as `currency == "USD"`.'
        )
    rate_ids = rate_pairs(grid.snapshot, needed)
    symbols = grid.snapshot.read(tables.INSTRUMENTS, rate_ids)["symbol"].to_list() if rate_ids else []
    return Conversion(currency, index, rates, symbols)
