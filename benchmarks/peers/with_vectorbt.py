"""vectorbt's part in `benchmarks.backtests`. It uses no code of mdlake's."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import vectorbt as vbt
from numba import njit
from vectorbt.portfolio import nb
from vectorbt.portfolio.enums import Direction, NoOrder, SizeType

from benchmarks.peers.strategies import CASH, COST_BPS, TOP, momentum, on_own_bars, read_prices
from benchmarks.peers.trial import Outcome, compete

FEES = COST_BPS / 10_000
SHARED_CASH = {"init_cash": CASH, "cash_sharing": True, "group_by": True, "freq": "1D"}


def monthly(opens: pd.DataFrame, closes: pd.DataFrame) -> vbt.Portfolio:
    """Target weights through `from_orders`, as in vectorbt's notebook on portfolio optimisation."""
    month_ends = closes.index.to_period("M")[1:] != closes.index.to_period("M")[:-1]
    ranks = momentum(closes).iloc[:-1][month_ends].rank(axis=1, ascending=False, method="first")
    weights = ((ranks <= TOP) / TOP).reindex(closes.index).shift()
    return vbt.Portfolio.from_orders(
        closes,
        weights,
        size_type="targetpercent",
        price=opens,
        val_price=opens.fillna(closes.ffill()),
        fees=FEES,
        direction="longonly",
        call_seq="auto",
        **SHARED_CASH,
    )


def rsi_2(opens: pd.DataFrame, closes: pd.DataFrame) -> vbt.Portfolio:
    """`from_signals` cannot limit positions or size them by equity, so this needs `from_order_func`."""
    rsi = on_own_bars(closes, lambda own: _frame(vbt.talib("RSI").run(own, 2).real, own))
    slow, fast = (on_own_bars(closes, lambda own, n=n: own.vbt.rolling_mean(n)) for n in (200, 5))
    # Prices in cents often equal their own average, and then a rounding error must not decide.
    entries, exits = (rsi < 5) & (closes > slow * (1 + 1e-12)), closes > fast * (1 + 1e-12)
    sizes, selling = np.zeros(closes.shape[1]), np.zeros(closes.shape[1], bool)
    return vbt.Portfolio.from_order_func(
        closes,
        _order,
        opens.to_numpy(),
        sizes,
        pre_segment_func_nb=_plan_the_day,
        pre_segment_args=(opens.to_numpy(), rsi.where(entries).to_numpy(), exits.to_numpy(), sizes, selling),
        max_orders=2 * TOP * len(closes),
        **SHARED_CASH,
    )


def _frame(values: pd.DataFrame, like: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(values.to_numpy().reshape(like.shape), like.index, like.columns)


@njit
def _plan_the_day(c, opens, rsi_of_hits, exits, sizes, selling):
    sizes[:] = 0
    if c.i == 0:
        return ()
    equity, taken = c.last_cash[0], 0
    for col in range(len(sizes)):
        if c.last_position[col] > 0:
            equity += c.last_position[col] * (
                c.last_val_price[col] if np.isnan(opens[c.i, col]) else opens[c.i, col]
            )
        selling[col] = c.last_position[col] > 0 and (selling[col] or exits[c.i - 1, col])
        taken += c.last_position[col] > 0 and not selling[col]
        if selling[col]:
            sizes[col] = -np.inf
    hits = np.flatnonzero(~np.isnan(rsi_of_hits[c.i - 1]) & (c.last_position == 0))
    bought = hits[np.argsort(rsi_of_hits[c.i - 1][hits], kind="mergesort")][: TOP - taken]
    sizes[bought] = equity / TOP
    # Sales come first, and then the purchases in order of rank.
    c.call_seq_now[:] = np.concatenate((np.flatnonzero(sizes <= 0), bought))
    return ()


@njit
def _order(c, opens, sizes):
    if sizes[c.col] == 0 or np.isnan(opens[c.i, c.col]):
        return NoOrder
    shares = sizes[c.col] / opens[c.i, c.col]
    return nb.order_nb(shares, opens[c.i, c.col], SizeType.Amount, Direction.LongOnly, FEES)


def job(strategy: Callable[[pd.DataFrame, pd.DataFrame], vbt.Portfolio]) -> Callable[[Path], Outcome]:
    def results(opens: pd.DataFrame, closes: pd.DataFrame) -> tuple[pd.Series, pd.DataFrame]:
        portfolio = strategy(opens, closes)
        return portfolio.value(), portfolio.positions.records

    def run(folder: Path) -> Outcome:
        results(*(each.iloc[:400, :50].copy() for each in read_prices(folder)))  # compiles
        times = []
        for _ in range(2):
            started = time.perf_counter()
            opens, closes = read_prices(folder)
            equity, trades = results(opens, closes)
            times.append(time.perf_counter() - started)
        ends = pd.Series(closes.index[trades["exit_idx"]]).where(trades["status"] == 1)
        answer = [
            pd.DataFrame({"symbol": "equity", "date": equity.index, "value": equity.to_numpy()}),
            pd.DataFrame(
                {
                    "symbol": closes.columns[trades["col"]],
                    "date": closes.index[trades["entry_idx"]],
                    "value": trades["pnl"],
                    "until": ends,
                }
            ),
        ]
        return Outcome(min(times), len(trades), pd.concat(answer, ignore_index=True))

    return run


if __name__ == "__main__":
    compete(monthly=job(monthly), signals=job(rsi_2))
