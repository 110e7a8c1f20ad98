"""What one source brings to the merge at one time."""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

from mdlake.config import GateSettings
from mdlake.model.schemas import ACTIONS, ID, Columns
from mdlake.model.terms import Basis, Rank
from mdlake.model.timeframes import Timeframe

DELIVERED_ACTIONS: Columns = {ID: pl.Int32(), **ACTIONS}
COVERAGE: Columns = {ID: pl.Int32(), "kind": pl.String(), "first": pl.Date(), "last": pl.Date()}


@dataclass(frozen=True)
class Delivery:
    """Bars of one timeframe with their actions, by `instrument_id`.

    `bars` has the time columns and OHLCV; a null `ts` is a wall-clock time that names no one instant.
    `coverage` gives the days for which `actions` is complete, for dividends and for splits (with factors).
    Unless the basis is as traded, `bars` and `actions` also have `adjusted_to`.
    """

    timeframe: Timeframe
    source: str
    basis: Basis
    rank: Rank
    bars: pl.DataFrame
    actions: pl.DataFrame
    coverage: pl.DataFrame
    # The user asked for these very days, so a whole history may replace one that it disagrees with.
    deliberate: bool = True
    # A file may have been saved before its last bar closed, so that bar ranks below a provider's.
    last_may_be_partial: bool = False

    @property
    def fetched(self) -> bool:
        return self.rank in (Rank.PROVIDER, Rank.FALLBACK)

    @property
    def action_rank(self) -> Rank:
        """A file may list only some kinds of action, so a provider's list beats any file's."""
        return Rank.OTHER_IMPORT if self.rank is Rank.TRADED_IMPORT else self.rank


@dataclass(frozen=True)
class Occasion:
    """The run that a merge belongs to, with its clock and rules."""

    run: int
    now: datetime
    rules: GateSettings
