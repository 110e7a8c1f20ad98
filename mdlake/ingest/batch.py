"""A batch: the bars and actions that one source brings to one merge."""

from dataclasses import dataclass, field, replace

import polars as pl

from mdlake.model.enums import Basis, Rank
from mdlake.model.schemas import ACTIONS, ID, Columns
from mdlake.model.timeframes import Timeframe

BATCH_ACTIONS: Columns = {ID: pl.Int32(), **ACTIONS}
COVERAGE: Columns = {ID: pl.Int32(), "kind": pl.String(), "first": pl.Date(), "last": pl.Date()}
# The dates before which each instrument's history is settled, so that one reply cannot change it.
# They are null if no provider has served the instrument yet.
SETTLED: Columns = {
    ID: pl.Int32(),
    "fetched": pl.Date(),  # the newest day that a provider gave
    "overlap_from": pl.Date(),  # the first of the days that each refresh reads again
    "bars_before": pl.Date(),  # the same, if daily bars were fetched
    "actions_before": pl.Date(),  # the first day of which each refresh reads the actions again
}
_ACTION_KEYS: Columns = {ID: pl.Int32(), "date": pl.Date(), "kind": pl.String()}
NEW_UNITS: Columns = {ID: pl.Int32(), "price": pl.Float64()}


@dataclass(frozen=True)
class Batch:
    """Bars of one timeframe with their actions, by `instrument_id`.

    `bars` has the time columns and OHLCV; `ts` is null where a local time was ambiguous.
    `coverage` gives the days for which `actions` is complete, for dividends and for splits (with factors).
    Unless the basis is as traded, `bars` and `actions` also have `adjusted_to`.
    """

    timeframe: Timeframe
    source: str
    basis: Basis
    rank: Rank
    bars: pl.DataFrame
    actions: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=BATCH_ACTIONS))
    coverage: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=COVERAGE))
    # The user asked for these days, so a whole history may replace a stored one that disagrees with it.
    deliberate: bool = True
    # A file may have been saved before its last bar closed, so that bar ranks below a provider's.
    last_may_be_partial: bool = False
    # The instruments for which these are all the daily bars and actions that their provider has.
    complete: pl.Series = field(default_factory=lambda: pl.Series(ID, dtype=pl.Int32))
    # The instruments whose history one reply may not change; see `corrections`.
    settled: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=SETTLED))
    # The actions that stay as they are stored, whatever this batch says about them.
    frozen: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=_ACTION_KEYS))
    # Where the provider now labels prices with another unit, what an old `price` of 1 is in the new one.
    new_units: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=NEW_UNITS))
    # The days whose bars came with the whole market's. Such a day, read again, can confirm a correction.
    market_days: pl.Series | None = None

    def only(self, ids: pl.Series) -> "Batch":
        """Return the part of this batch that is about these instruments."""
        chosen = pl.col(ID).is_in(ids.unique().implode())
        bars, actions, coverage = (rows.filter(chosen) for rows in (self.bars, self.actions, self.coverage))
        return replace(self, bars=bars, actions=actions, coverage=coverage)

    @property
    def fetched(self) -> bool:
        """Return whether the batch came from a provider."""
        return self.rank in (Rank.PROVIDER, Rank.FALLBACK)

    @property
    def is_complete(self) -> pl.Expr:
        """Test whether a row's instrument is among the `complete` ones."""
        return pl.col(ID).is_in(self.complete.implode())

    @property
    def action_rank(self) -> Rank:
        """Rank the actions. A file may list only some kinds, so a provider's list beats any file's."""
        return Rank.OTHER_IMPORT if self.rank is Rank.TRADED_IMPORT else self.rank
