"""What the reader has to say about each file."""

from dataclasses import dataclass, field
from datetime import date

import polars as pl

from mdlake.model.errors import InputError
from mdlake.model.markets import Market
from mdlake.model.terms import AssetClass, Basis
from mdlake.model.timeframes import Timeframe

TRADES, TICKER_HISTORY = "trades", "ticker history"
# What a damaged table can raise. Polars panics on some, and Python's dates end before Arrow's do.
UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OverflowError)


class NeedsOptions(InputError):
    """A table can be read with more `options`. If they are `certain`, the reader takes them itself."""

    def __init__(self, reason: str, options: dict[str, str], certain: bool = False) -> None:
        super().__init__(reason)
        self.options, self.certain = options, certain


@dataclass(frozen=True)
class Reading:
    """How one table was understood."""

    name: str
    vendor: str
    symbols: tuple[str, ...]
    timeframe: Timeframe | None  # none for trades
    zone: str
    basis: Basis
    basis_reason: str
    rows: int
    first: date
    last: date
    columns: dict[str, str]  # what each column was taken for, and its name in the file
    left_out: dict[str, int]  # rows that are no bars of this instrument, by reason
    notes: tuple[str, ...]
    market: Market | None
    asset_class: AssetClass | None
    preview: pl.DataFrame = field(repr=False, compare=False)
    holds: str | None = None  # if it is neither bars nor actions


@dataclass(frozen=True)
class Refusal:
    """A file or sheet of which nothing was taken."""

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
    """Something that came along in a folder, archive or workbook and is no table of prices."""

    name: str
