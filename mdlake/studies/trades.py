"""Make a study's trades: enter at the open after each signal, and compare the result with the pick's peers.

`simulate` follows each signal by the rules in `simulation.py`, and adds the return that the pick's peers had
over the same days. `describe` then adds the dates, the prices as traded and the benchmark.
"""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np
import polars as pl

from mdlake.expr.kernels.compiled import kernel
from mdlake.model.parallel import side_by_side
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.studies.price_grid import NEVER, Batch, Grid, Numbers, Prices
from mdlake.studies.rules import CompiledRules, Rules, SignalReader, named_reasons
from mdlake.studies.simulation import GRACE_SESSIONS, Exits, Reason, simulate_trades

_PEERS_AT_ONCE = 256


class Status(StrEnum):
    """Whether a trade could be followed to its end."""

    # These four have a return, and count in every statistic.
    COMPLETE = "complete"
    LATE_EXIT = "late exit"  # the horizon's last day has no bar, so it exits on the next bar
    DELISTED = "delisted"  # it exits at the last close
    STOPPED = "stopped"  # the bars end with no recorded delisting; it exits at the last close

    PENDING = "pending"  # the exit day has not come
    NO_ENTRY = "no entry"  # the session after the signal has no bar, or no open above zero


STATUS = pl.Enum([status.value for status in Status])


class Signals(SignalReader):
    """Collects every signal up to the day `last`."""

    def __init__(self, rules: CompiledRules, last: int) -> None:
        super().__init__(rules)
        self._last = last
        self._found = [
            pl.DataFrame(schema={"row": pl.Int32, "day": pl.Int32, "stop": float, "target": float})
        ]

    def take(self, batch: Batch) -> None:
        places, _, distances = self.signals(batch, batch.member & (batch.day <= self._last))
        found = {"row": batch.row[places], "day": batch.day[places]}
        self._found.append(pl.DataFrame(found | {"stop": distances[:, 0], "target": distances[:, 1]}))

    def collect(self, prices: Prices, cooldown: int) -> pl.DataFrame:
        """Return `row, day, stop, target, fresh`. A fresh signal follows `cooldown` sessions without one."""
        found = pl.concat(self._found, rechunk=True)
        row, day = found["row"].to_numpy(), found["day"].to_numpy()
        order: Numbers = (prices.base[row] + day).argsort(kind="stable")
        session = pl.Series(prices.is_open.cumsum(axis=1)[prices.market[row], day][order])
        fresh = (pl.col("row").diff() != 0) | (session.diff() > cooldown)
        return found[order].with_columns(fresh=fresh.fill_null(True))


class Simulator:
    """Makes trades on one grid. It remembers the peers' returns, which many combinations share."""

    def __init__(self, grid: Grid, horizons: Sequence[int]) -> None:
        self.grid, self.horizons = grid, np.array(horizons)
        prices = grid.prices
        # Each market's sessions are numbered from 0.
        self._session = prices.is_open.cumsum(axis=1) - 1
        self._session_days = np.argsort(~prices.is_open, axis=1, kind="stable")
        final = grid.final_days[prices.market]
        behind = self._session[prices.market, final] - self._session[prices.market, prices.last]
        self._ended = (prices.delisted != NEVER) | (behind > GRACE_SESSIONS)
        # A trade can be valued up to the market's last session, or the instrument's own if that is later.
        self._valued_to = np.maximum(prices.last, final)
        self._peer_returns: dict[int, Numbers] = {}

    def simulate(self, signals: pl.DataFrame, rules: Rules, exits: Exits) -> pl.DataFrame:
        """Return a row for each signal and horizon, with days as numbers and prices adjusted."""
        prices, width = self.grid.prices, len(self.horizons)
        rows, days = (signals[name].to_numpy().astype(np.intp) for name in ("row", "day"))
        distances = np.column_stack([signals["stop"], signals["target"]])
        found = simulate_trades(prices, exits, rows, days, distances, self.horizons)
        row, day, horizon = rows.repeat(width), days.repeat(width), np.tile(self.horizons, len(rows))

        entered, ended, delisted = found["entry"] > 0, self._ended[row], prices.delisted[row] != NEVER
        exited, awaited = found["reason"] > 0, found["entry_day"] > prices.last[row]
        closed = exited | (entered & ended)
        tests = {
            Status.COMPLETE: exited & (found["sessions"] <= horizon),
            Status.LATE_EXIT: exited,
            Status.DELISTED: closed & delisted,
            Status.STOPPED: closed,
            Status.PENDING: entered | (awaited & ~ended),
            Status.NO_ENTRY: ~entered,
        }
        status = np.select(list(tests.values()), list(range(len(tests))))
        ending = np.where(delisted, Reason.DELISTED, Reason.DATA_ENDED)
        # Peers are held for as long as the trade, or for the whole horizon if its bars ran out.
        on_time = tests[Status.COMPLETE]
        still_open = entered & ~closed & rules.can_end_early
        held, at_open = np.where(on_time | still_open, found["sessions"], horizon), on_time & found["at_open"]
        values = {name: np.where(closed, found[name], np.nan) for name in ("exit", "high", "low")}
        # Peers cannot be sold at a pick's stop or target, so the pick is compared at that day's close too.
        closes = prices.closes[self.grid.cells(row, np.maximum(found["exit_day"], day))]
        values["compared"] = np.where((closed | still_open) & ~found["at_open"], closes, values["exit"])
        trades = pl.DataFrame(
            {
                "row": row,
                "day": day,
                "horizon": horizon.astype(np.int32),
                "status": pl.Series([each.value for each in tests], dtype=STATUS).gather(status),
                "reason": named_reasons(np.where(exited, found["reason"], ending * closed)),
                "entry_day": found["entry_day"].copy(),
                "exit_day": np.where(closed, found["exit_day"], -1),
                "sessions": found["sessions"].copy(),
                "at_open": found["at_open"].copy(),
                "entry": found["entry"].copy(),
                **values,
                "peers": self._peers(row, day, held, at_open),
            },
            nan_to_null=True,
        )
        entry, exit = pl.col("entry"), pl.col("exit")
        # The peers would pay the same costs, so neither side is charged them. Adding 0 turns -0.0 into 0.0.
        excess = rules.side * (pl.col("compared") / entry - 1 - pl.col("peers")) + 0.0
        return trades.with_columns(
            rules.net_return(entry, exit).alias("return"),
            excess_universe=pl.when(exit.is_not_null()).then(excess),
            excess_so_far=excess,  # also of the trades that are still open, if a rule may have closed others
        )

    def describe(self, trades: pl.DataFrame, rules: Rules) -> pl.DataFrame:
        """Add the symbols, dates, extremes and the benchmark, and give the prices as traded."""
        grid, prices, entry = self.grid, self.grid.prices, pl.col("entry")
        row, day, entry_day, exit_day = (
            trades[name].to_numpy() for name in ("row", "day", "entry_day", "exit_day")
        )
        cell = grid.cells(row, entry_day)
        best, worst = ("low", "high") if rules.short else ("high", "low")
        trades = trades.with_columns(
            *grid.instruments.select(ID, "symbol")[row],
            signal=grid.dates(day),
            entry_date=grid.dates(np.where(trades["entry"].is_null(), -1, entry_day)),
            exit_date=grid.dates(exit_day),
            entry=grid.as_traded(trades["entry"].to_numpy(), row, entry_day),
            exit=grid.as_traded(trades["exit"].to_numpy(), row, np.maximum(exit_day, day)),
            sessions=pl.when(pl.col("exit").is_not_null()).then("sessions"),
            best=rules.side * (pl.col(best) / entry - 1) + 0.0,
            worst=rules.side * (pl.col(worst) / entry - 1) + 0.0,
            no_open=pl.Series((entry_day <= prices.last[row]) & np.isnan(prices.opens[cell])),
        )
        order: Numbers = (day * grid.instruments.height + row).argsort(kind="stable")
        return trades.with_columns(
            excess_benchmark=pl.col("return") - rules.side * _benchmark_returns(grid.snapshot, trades),
            large_move=grid.large_moves(trades),
        )[order]

    def _peers(self, row: Numbers, day: Numbers, held: Numbers, at_open: Numbers) -> Numbers:
        """Find the mean return of each trade's peers, from the same open to the same open or close."""
        prices, groups = self.grid.prices, self.grid.instruments["peers"].to_numpy()
        returns, span = np.full(len(row), np.nan), 2 * held + at_open
        for group in np.unique(groups):
            market, own = prices.market[group], np.flatnonzero(groups[row] == group)
            exit_session = self._session[market, day[own]] + held[own]
            own = own[exit_session <= self._session[market, self._valued_to[row[own]]]]
            if not len(own):
                continue
            if group not in self._peer_returns:  # by signal day and span; infinity until it is computed
                self._peer_returns[group] = np.full((len(self.grid.days), 2 * self.horizons[-1] + 2), np.inf)
            known = self._peer_returns[group]
            wanted = np.zeros(known.shape, bool)
            wanted[day[own], span[own]] = True
            days, spans = (each.copy() for each in np.nonzero(wanted & np.isinf(known)))
            if len(days):
                known[days, spans] = self._mean_returns(np.flatnonzero(groups == group), days, spans)
            returns[own] = known[day[own], span[own]]
        return returns

    def _mean_returns(self, rows: Numbers, days: Numbers, spans: Numbers) -> Numbers:
        prices = self.grid.prices
        market = prices.market[rows[0]]
        entries, exits = (
            self._session_days[market, self._session[market, days] + n] for n in (1, spans // 2)
        )
        totals = side_by_side(
            lambda some: _peer_totals(prices, some, self._valued_to, days, entries, exits, spans % 2 == 1),
            np.array_split(rows, len(rows) // _PEERS_AT_ONCE + 1),
        )
        growth, counts = np.sum(list(totals), axis=0)
        return np.where(counts > 1, growth / counts.clip(1) - 1, np.nan)


@kernel
def _peer_totals(
    prices: Prices,
    rows: Numbers,
    valued_to: Numbers,
    days: Numbers,
    entries: Numbers,
    exits: Numbers,
    at_open: Numbers,
) -> Numbers:
    """Sum exit over entry for the members on each of the sorted signal `days`, and count them.

    A member with no bar on the exit day is valued at its last close, so that no later bar changes the result.
    """
    totals = np.zeros((2, len(days)))
    for row in rows:
        base, last = prices.base[row], prices.last[row]
        for at in range(np.searchsorted(days, prices.first[row]), len(days)):
            if entries[at] > last:
                break
            signal, entry = base + days[at], prices.opens[base + entries[at]]
            if prices.member[signal] and prices.has_bar[signal] and entry > 0 and exits[at] <= valued_to[row]:
                cell = base + min(exits[at], last)
                opens = at_open[at] and exits[at] <= last and prices.opens[cell] > 0
                totals[0, at] += (prices.opens[cell] if opens else prices.closes[cell]) / entry
                totals[1, at] += 1
    return totals


def _benchmark_returns(snapshot: Snapshot, trades: pl.DataFrame) -> pl.Series:
    """Measure each instrument's benchmark from the entry day's open to the exit day's open or close."""
    catalog = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol", "benchmark"])
    links = catalog.join(catalog.select(benchmark="symbol", index=ID), "benchmark").select(ID, "index")
    bars = snapshot.scan(tables.bars(Timeframe.D1), links["index"].unique())
    bars = bars.select("date", pl.col("open", "close") * pl.col("forward"), index=ID).collect().lazy()
    entries = bars.filter(pl.col("open") > 0).select("index", entry="open", entry_date="date")
    exit = pl.when("at_open").then("open").otherwise("close")
    return (
        trades.lazy()
        .select(ID, "entry_date", "exit_date", "at_open")
        .join(links.lazy(), ID, "left", maintain_order="left")
        .join(entries, ["index", "entry_date"], "left", maintain_order="left")
        .join(bars.rename({"date": "exit_date"}), ["index", "exit_date"], "left", maintain_order="left")
        .select(exit / pl.col("entry") - 1)
        .collect()
        .to_series()
    )
