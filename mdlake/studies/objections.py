"""Test a favourable excess against what can give one without any skill in choosing instruments.

Each `by_` function returns the sentence that objects to the verdict, or "" if the excess passes.
"""

from dataclasses import dataclass

import polars as pl

from mdlake.studies.intervals import interval
from mdlake.studies.verdicts import ROUNDING, Rating, rate

FEWEST_TRADES = 30


@dataclass(frozen=True)
class Edge:
    """An excess whose interval, at the normal quantile `z`, lies above zero."""

    rows: pl.DataFrame  # by day or by trade: the `date`, the `excess`, and the return of the random `peers`
    horizon: int
    z: float

    def by_open_trades(self, excess_so_far: pl.Series) -> str:
        """Object if a rule has closed the winners, and left the losers open and uncounted."""
        if self._survives(excess_so_far):
            return ""
        return "But with the trades that are still open, at their last close, the edge could be chance."

    def by_beta(self) -> str:
        """Object if the picks only magnified a rise of their peers, or softened a fall."""
        rows = self.rows.drop_nulls("excess")
        spread, shared = rows.select(pl.var("peers"), pl.cov("excess", "peers")).row(0)
        if not spread or self._survives(self.rows["excess"] - shared / spread * self.rows["peers"]):
            return ""
        return (
            f"But the picks moved {1 + shared / spread:.2f} times as far as the random ones, and after "
            "allowing for that beta, the edge could be chance."
        )

    def _survives(self, excess: pl.Series) -> bool:
        if self._mean(excess) > self._mean(self.rows["excess"]) - ROUNDING:
            return True
        return rate(*interval(self.rows["date"], excess, self.horizon, self.z)) is Rating.FAVOURABLE

    @staticmethod
    def _mean(values: pl.Series) -> float:
        return float(values.sum()) / values.count()


def by_costs(cost: float, excess: float, unit: str) -> str:
    """Object if trading takes the whole edge, so that buying and holding at random would have done better."""
    return "" if cost < excess else f"But the costs of {cost:.2%} {unit} are more than that edge."


def by_count(trades: int) -> str:
    """Object if a few lucky picks could be all of it."""
    if trades >= FEWEST_TRADES:
        return ""
    return f"But it takes {FEWEST_TRADES} trades to tell skill from a lucky pick, and it made {trades}."
