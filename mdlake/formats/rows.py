"""What the readers return: `Rows` to store, and a `Reading`, `Refusal` or `Ignored` for each table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

import polars as pl

from mdlake.model.enums import AssetClass, Basis
from mdlake.model.errors import InputError
from mdlake.model.markets import Market
from mdlake.model.timeframes import Timeframe

LEAN = "lean"  # the source of the rows in Lean's files
TRADES, TICKER_HISTORY = "trades", "ticker history"
# What a damaged table can raise. Polars panics on some, and Python's dates end before Arrow's do.
UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OverflowError)

PREVIEW_ROWS = 5

# In a suggested command, these stand for a value that only the user knows.
SYMBOL, MARKET, ZONE, ENCODING = "SYMBOL", "MARKET", "ZONE", "ENCODING"

# A reading's `zone` if its times carry an offset, and if they are taken as the exchange's local time.
STATED_ZONE, EXCHANGE_ZONE = "as written", "the exchange's"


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

    @property
    def dated_tickers(self) -> bool:
        """Tell whether each bar is under the ticker of its own day, and not under the newest one."""
        return self.source == LEAN


@dataclass(frozen=True)
class Reading:
    """How one table was understood."""

    name: str
    vendor: str
    symbols: tuple[str, ...]
    timeframe: Timeframe | None  # None for trades
    zone: str
    basis: Basis
    basis_reason: str
    rows: int
    first: date
    last: date
    columns: dict[str, str]  # what each column was taken for, and its name in the file
    left_out: dict[str, int]  # rows that are not bars of this instrument, by reason
    notes: tuple[str, ...]
    market: Market | None
    asset_class: AssetClass | None
    preview: pl.DataFrame = field(repr=False, compare=False)
    holds: str | None = None  # what the table holds, if it is neither bars nor actions


@dataclass(frozen=True)
class Refusal:
    """A file or sheet from which nothing was taken."""

    name: str
    reason: str
    options: dict[str, str] = field(default_factory=dict)  # to add to those that were given
    command: str | None = None  # the whole command that reads it, which also ends `reason`

    @classmethod
    def of(cls, name: str, error: BaseException) -> "Refusal":
        if isinstance(error, NeedsOptions):
            return cls(name, str(error), error.options)
        told = isinstance(error, InputError)
        return cls(name, str(error) if told else f"It cannot be read ({str(error).splitlines()[0]}).")


@dataclass(frozen=True)
class Ignored:
    """A file or sheet in a folder, archive or workbook that is not a table of prices."""

    name: str


class NeedsOptions(InputError):
    """A table can be read with more `options`. If they are `certain`, the reader applies them itself."""

    def __init__(self, reason: str, options: dict[str, str], certain: bool = False) -> None:
        super().__init__(reason)
        self.options, self.certain = options, certain


def with_unknown_opens(flags: pl.Series) -> pl.Expr:
    """Give an open of 0 to bars that a lake flagged `no_open`, so that the gate keeps them again."""
    return pl.col("open").fill_null(pl.when(flags.str.contains("no_open")).then(0.0))
