"""What a file or a user's frame hands to the lake."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

import polars as pl

from mdlake.model.markets import Market
from mdlake.model.terms import AssetClass, Basis
from mdlake.model.timeframes import Timeframe


@dataclass(frozen=True)
class Rows:
    """Bars and actions under the symbols that the user wrote, in any order.

    `bars` has `symbol`, the five OHLCV doubles, and `date` or, if intraday, `ts`: the opening instant,
    or the exchange's wall clock if it has no zone. `actions` has `symbol, date, kind, value`, and is
    complete for `action_kinds` over each symbol's dates.
    """

    bars: pl.DataFrame
    timeframe: Timeframe
    source: str
    basis: Basis
    actions: pl.DataFrame | None = None
    action_kinds: frozenset[str] = frozenset()
    adjusted_to: date | None = None  # the last day of the whole file, if these rows are a part of it
    market: Market | None = None
    asset_class: AssetClass | None = None
    currencies: Mapping[str, str] = field(default_factory=dict)  # of the symbols for which it is stated
    last_may_be_partial: bool = False  # they may have been saved before each symbol's last bar closed
    pair_is_guessed: bool = False  # they may be of a spot pair or of its perpetual
    market_in_doubt: bool = False  # the dates do not fit the market that the rows were put in


def with_unknown_opens(flags: pl.Series) -> pl.Expr:
    """Give an open of 0 to bars that a lake flagged `no_open`, so that the gate keeps them again."""
    return pl.col("open").fill_null(pl.when(flags.str.contains("no_open")).then(0.0))
