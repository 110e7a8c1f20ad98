"""A portfolio's own settings, the days on which it decides, and the best signals of each of those days."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np
import polars as pl

from mdlake.expr.kernels.compiled import kernel
from mdlake.model import calendars
from mdlake.model.errors import UsageError, suggest
from mdlake.model.markets import LONGEST_CLOSURE, MARKETS
from mdlake.model.text import counted
from mdlake.studies.parameters import Combination
from mdlake.studies.price_grid import Batch, Grid, Numbers
from mdlake.studies.rules import CompiledRules, Rules, SignalReader, describe_exits

_PERIODS = {"daily": "1d", "weekly": "1w", "monthly": "1mo", "quarterly": "1q"}
MOST_PLACES, LONGEST_HOLD = 2_000, 100_000
VARIABLE = ("top", "hold")  # the settings that a parameter can stand for


@dataclass(frozen=True)
class Portfolio:
    top: int
    rebalance: str | None
    hold: int | None
    cash: float

    def __post_init__(self) -> None:
        if not isinstance(self.top, Integral) or not 1 <= int(self.top) <= MOST_PLACES:
            raise UsageError(f"top is the number of positions, a whole number from 1 to {MOST_PLACES:,}.")
        if self.rebalance is not None and self.rebalance not in _PERIODS:
            hint = suggest(str(self.rebalance), _PERIODS)
            raise UsageError(f"Rebalance daily, weekly, monthly or quarterly, not {self.rebalance!r}.{hint}")
        if self.hold is not None and not (
            isinstance(self.hold, Integral) and 1 <= int(self.hold) <= LONGEST_HOLD
        ):
            raise UsageError(f"hold is a whole number of sessions, from 1 to {LONGEST_HOLD:,}.")
        if not isinstance(self.cash, Real) or not 0 < float(self.cash) < math.inf:
            raise UsageError("The starting cash must be a number above zero.")

    @property
    def candidates(self) -> int:
        """Count the signals that a decision can use. Without a rebalance, each place may have to skip one."""
        return self.top * (1 if self.rebalance else 2)

    def varied(self, combination: Combination) -> "Portfolio":
        return replace(self, **{name: combination[name] for name in VARIABLE if name in combination})  # type: ignore[arg-type]

    def describe(self, rules: Rules, compiled: CompiledRules) -> str:
        """Put all the rules into words."""
        texts = {name: f"`{text}`" for name, text in compiled.texts.items()}
        enter, leave = ("Short", "Cover") if rules.short else ("Buy", "Sell")
        what = "instruments" if texts["entry"] == "`True`" else f"hits of {texts['entry']}"
        ranked = f" with the greatest {texts['rank']}" if compiled.rank else ""
        when = f"Rebalance {self.rebalance}." if self.rebalance else "A new hit takes a free place."
        ways = describe_exits(compiled.texts)
        ways += [f"after {counted(self.hold, 'session')}"] if self.hold else []
        exits = f" {leave} {', or '.join(ways)}." if ways else ""
        return (
            f"{enter} up to {self.top:,} {what}{ranked}. {when}{exits} Costs are {rules.cost_bps:g} bps a "
            "side."
        )


class Schedule:
    """The closes at which a portfolio chooses what to buy. They come from the calendar, not the bars."""

    def __init__(self, grid: Grid, rebalance: str | None) -> None:
        prices, self._market = grid.prices, grid.prices.market
        # Markets are refreshed at different hours, so end before the first session that a current one lacks.
        newest = int(grid.final_days.max())
        reached = {
            code: final + int(is_open[final + 1 :].argmax())
            for code, final, is_open in zip(
                grid.markets, grid.final_days.tolist(), prices.is_open, strict=True
            )
            if grid.days[max(final, 0)] >= grid.days[newest] - LONGEST_CLOSURE
        }
        self.last_day = max(min(newest, *reached.values()), 0)
        self.lagging = [code for code, day in reached.items() if day == self.last_day < newest]

        period = pl.col("date").dt.truncate(_PERIODS[rebalance or "daily"])
        if rebalance == "weekly" and len(grid.markets) == 1:  # some markets' weeks begin on a Sunday
            period = calendars.week_ending(MARKETS[grid.markets[0]], pl.col("date"))
        periods = grid.days.to_frame().select(period.rle_id()).to_series().to_numpy().astype(np.intp)
        ends = np.flatnonzero(np.diff(periods, append=-1))
        self.days = ends[ends <= self.last_day]
        self.next_day = int(ends[len(self.days)])
        self.decision = np.full(len(periods), -1)
        self.decision[self.days] = np.arange(len(self.days))

        # By market and day: the decision that uses that close, which is the market's last one in the period.
        self._uses = np.full(prices.is_open.shape, -1, np.int32)
        self.rebalances = np.zeros(prices.is_open.shape if rebalance else (0, 0), bool)
        for market, is_open in enumerate(prices.is_open):
            own = np.flatnonzero(is_open & (periods < len(self.days)))
            own = own[np.diff(periods[own], append=-1) != 0]
            self._uses[market, own] = periods[own]
            if rebalance:
                self.rebalances[market, ends[periods[own]]] = True
        self._latest: tuple[Batch, tuple[Batch, Numbers, Numbers]] | None = None

    def deciding(self, batch: Batch) -> tuple[Batch, Numbers, Numbers]:
        """Return the batch or a part of it, each bar's decision, and whether the bar takes part in one."""
        if not self._latest or self._latest[0] is not batch:  # every combination asks about the same batch
            decisions = _decisions(self._uses, self._market, batch.row, batch.day, batch.member)
            wanted = decisions >= 0
            if 4 * np.count_nonzero(wanted) < len(wanted):
                places = np.flatnonzero(wanted)
                self._latest = batch, (batch.only(places), decisions[places], wanted[places])
            else:
                self._latest = batch, (batch, decisions, wanted)
        return self._latest[1]


class Picks(SignalReader):
    """Keeps the best signals of each decision, as many as could be bought."""

    def __init__(self, rules: CompiledRules, schedule: Schedule, count: int) -> None:
        super().__init__(rules)
        self._schedule = schedule
        self._heaps = np.full((len(schedule.days), count, 4), [-np.inf, -1, np.nan, np.nan])
        self._sorted = False
        self.counts = np.zeros(len(schedule.days), int)  # of all the signals, by decision

    def take(self, batch: Batch) -> None:
        batch, decisions, wanted = self._schedule.deciding(batch)
        places, ranks, distances = self.signals(batch, wanted)
        _keep_best(self._heaps, self.counts, places, decisions, batch.row, ranks, distances)

    def best(self, count: int) -> Numbers:
        """Return the rank, row, stop and target of each decision's picks, best first. Ties go by symbol."""
        if not self._sorted:  # once, for all the combinations that share these signals
            order = np.lexsort((self._heaps[..., 1], -self._heaps[..., 0]))
            self._heaps, self._sorted = np.take_along_axis(self._heaps, order[..., None], axis=1), True
        return np.ascontiguousarray(self._heaps[:, :count])


@kernel
def _decisions(uses: Numbers, market: Numbers, rows: Numbers, days: Numbers, member: Numbers) -> Numbers:
    found = np.empty(len(rows), np.int32)
    for at, row in enumerate(rows):
        found[at] = uses[market[row], days[at]] if member[at] else -1
    return found


@kernel
def _keep_best(
    heaps: Numbers,
    counts: Numbers,
    places: Numbers,
    decisions: Numbers,
    rows: Numbers,
    ranks: Numbers,
    distances: Numbers,
) -> None:
    """Offer each signal to its decision's heap, whose root is the worst signal that it holds."""
    size = heaps.shape[1]
    for at, place in enumerate(places):
        decision, offer = decisions[place], (ranks[at], -float(rows[place]))
        counts[decision] += 1
        if offer <= (heaps[decision, 0, 0], -heaps[decision, 0, 1]):
            continue
        heap, parent = heaps[decision], 0
        while 2 * parent + 1 < size:
            child = 2 * parent + 1
            if child + 1 < size and (heap[child + 1, 0], -heap[child + 1, 1]) < (
                heap[child, 0],
                -heap[child, 1],
            ):
                child += 1
            if offer < (heap[child, 0], -heap[child, 1]):
                break
            for field in range(4):
                heap[parent, field] = heap[child, field]
            parent = child
        heap[parent, 0], heap[parent, 1] = ranks[at], rows[place]
        heap[parent, 2], heap[parent, 3] = distances[at, 0], distances[at, 1]
