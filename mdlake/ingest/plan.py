"""What the lake is to hold once a batch is merged. `merge.py` fills a plan in, step by step."""

from copy import copy
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from mdlake.config import GateSettings
from mdlake.ingest.batch import Batch
from mdlake.model.enums import Basis
from mdlake.model.schemas import ID
from mdlake.prices.ordering import in_order


@dataclass(eq=False, repr=False)
class Plan:
    """Every frame has an `instrument_id` column, and is about the batch's instruments only."""

    batch: Batch
    rules: GateSettings
    run: int
    now: datetime

    # What the lake has before the merge.
    instruments: pl.DataFrame  # with each one's `large_move` limit
    series: pl.DataFrame  # those that have bars, in every timeframe
    old_actions: pl.DataFrame
    old_coverage: pl.DataFrame
    removals: pl.DataFrame  # the bars and actions that the user has removed

    # 1. Validate.
    incoming: pl.DataFrame = field(init=False)  # the valid bars, as the source gave them
    faulty: pl.DataFrame = field(init=False)  # the other bars, with their `fault`

    # 2. Reconcile actions.
    actions: pl.DataFrame = field(init=False)  # the whole new list
    changed_actions: pl.DataFrame = field(init=False)  # the keys of those added, dropped or revised
    unlisted_splits: pl.DataFrame = field(init=False)  # stored splits that the source no longer lists
    rejected_actions: pl.DataFrame = field(init=False)  # with their `fault`

    # 3. Read the window.
    spans: pl.DataFrame = field(init=False)  # the `first` and `last` day that the merge can change
    stored: pl.DataFrame = field(init=False)  # the bars of those days, and one more on either side

    # 4. Check the overlap.
    ratios: pl.DataFrame = field(init=False)  # the stored days that move to a new scale
    rescaled: pl.DataFrame = field(init=False)  # `stored`, with those that no new bar replaces moved too
    coverage: pl.DataFrame = field(init=False)  # the new action coverage; empty if it is unchanged

    # 5 and 6. Resolve conflicts, and check continuity.
    restated: pl.DataFrame = field(init=False)  # the instruments whose other timeframes will be restated
    judged: pl.DataFrame = field(init=False)  # `incoming` as traded, with each bar's `outcome` or `fault`
    bars: pl.DataFrame = field(init=False)  # what replaces `stored`

    # A provider's changes to its history. See `corrections.py`.
    changes: pl.DataFrame = field(init=False)  # all that the batch would change
    withheld: pl.DataFrame = field(init=False)  # the changes that wait for a second night
    damaged: pl.DataFrame = field(init=False)  # the stored days whose new version fails the gate

    @property
    def own_series(self) -> pl.DataFrame:
        """Select the series of the batch's timeframe."""
        return self.series.filter(timeframe=self.batch.timeframe.value)

    @property
    def has_adjusted(self) -> bool:
        """Return whether any incoming or stored bar came from a source with adjusted prices."""
        return self.batch.basis is not Basis.TRADED or bool(self.rescaled["adjusted_to"].count())

    def updated(self, other: "Plan") -> "Plan":
        """Return this plan, with the `other` one in its place for the instruments that are in both."""
        kept, plan = ~pl.col(ID).is_in(other.instruments[ID].implode()), copy(self)
        for name, rows in vars(self).items():
            if isinstance(rows, pl.DataFrame):
                both = pl.concat([rows.filter(kept), getattr(other, name)], how="diagonal_relaxed")
                setattr(plan, name, in_order(both, [ID]))
        return plan
