"""Turn a simulation's fills into the tables that a trader reads, in shares and prices as they traded."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from mdlake.model.schemas import ID
from mdlake.prices.segments import ranges
from mdlake.studies.price_grid import Grid, Numbers
from mdlake.studies.rules import Rules, named_reasons
from mdlake.studies.simulation import Plan, Reason


@dataclass(frozen=True)
class Records:
    grid: Grid
    rules: Rules
    plan: Plan
    equity: Numbers  # by day of the grid, up to the last one that was simulated
    log: Numbers  # the simulation's fills
    book: Numbers  # its positions and orders after the last close

    @property
    def _last_day(self) -> int:
        return len(self.equity) - 1

    @cached_property
    def costs(self) -> Numbers:
        return np.asarray(np.abs(self.log["value"]) * self.plan.cost * (self.log["shares"] != 0))

    def fills(self) -> pl.DataFrame:
        """List every purchase and sale. A sale has negative `shares` and `value`."""
        log = self.log
        return pl.DataFrame(
            {
                "date": self.grid.dates(log["day"]),
                "symbol": self._symbols(log["row"]),
                "shares": log["shares"] * self.grid.forward(log["row"], log["day"]),
                "price": self.grid.as_traded(log["price"], log["row"], log["day"]),
                "value": log["value"].copy(),
                "cost": self.costs,
                "reason": named_reasons(log["reason"]),
            }
        )

    @cached_property
    def outcomes(self) -> pl.DataFrame:
        """Find each trade's first and last fill, return and profit. An open one is valued at the close."""
        log, (by_row, starts) = self.log, self._by_row
        first, last = by_row[starts], by_row[np.append(starts[1:], len(log))[: len(starts)] - 1]
        row, closed = log["row"][first], log["held"][last] == 0
        entry = log["price"][first] * self._rates(row, log["day"][first])
        exit = np.where(
            closed,
            log["price"][last] * self._rates(row, log["day"][last]),
            self._close_values(row, self._last_day),
        )
        paid = np.add.reduceat((log["value"] + self.costs)[by_row], starts) if len(log) else np.zeros(0)
        profit = self.rules.side * log["held"][last] * exit - paid
        found = pl.DataFrame(
            {"first": first, "last": last, "closed": closed, "entry": entry, "exit": exit, "profit": profit}
        )
        gain = self.rules.net_return(pl.col("entry"), pl.col("exit"))
        unpaid = self.plan.cost * pl.col("exit") / pl.col("entry") * ~pl.col("closed")  # the cost of selling
        return found.with_columns((gain + unpaid).alias("return")).sort("first")

    def trades(self) -> pl.DataFrame:
        """List each position from its entry to its exit. An open one has no exit and no reason."""
        grid, found = self.grid, self.outcomes
        first, last, closed = self.log[found["first"]], self.log[found["last"]], found["closed"].to_numpy()
        row, until = first["row"], np.where(closed, last["day"], self._last_day)
        session, market = grid.prices.is_open.cumsum(axis=1), grid.prices.market[row]
        return pl.DataFrame(
            {
                "symbol": self._symbols(row),
                "signal": grid.dates(first["signal_day"]),
                "entry_date": grid.dates(first["day"]),
                "entry": grid.as_traded(first["price"], row, first["day"]),
                "exit_date": grid.dates(np.where(closed, until, -1)),
                "exit": grid.as_traded(np.where(closed, last["price"], np.nan), row, until),
                "reason": named_reasons(last["reason"] * closed),
                "sessions": session[market, until] - session[market, first["day"]] + 1,
                "return": found["return"],
                "profit": found["profit"],
                ID: grid.instruments[ID].gather(row),
            }
        )

    def holdings(self) -> pl.DataFrame:
        """List what was held at each close. A short position has negative `shares`, `value` and `weight`."""
        log = self.log[self._by_row[0]]
        until = np.where(np.diff(log["row"], append=-1) == 0, np.roll(log["day"], -1), self._last_day + 1)
        length = np.where(log["held"] > 0, until - log["day"], 0)
        day = ranges(log["day"].astype(np.intp), length)
        row, shares = log["row"].repeat(length), self.rules.side * log["held"].repeat(length)
        value = shares * self._close_values(row, day)
        columns = {
            "date": self.grid.dates(day),
            "row": row,
            "shares": shares * self.grid.forward(row, day),
            "price": self.grid.as_traded(self._closes(row, day), row, day),
            "value": value,
            "weight": value / self.equity[day],
        }
        found = pl.DataFrame(columns)[day.argsort(kind="stable")]
        return found.with_columns(row=self._symbols(found["row"].to_numpy())).rename({"row": "symbol"})

    def positions(self) -> pl.DataFrame:
        """List the open positions, with the levels of their stops and targets."""
        book = self.book[self.book["shares"] > 0]
        row, day = book["row"], np.full(len(book), self._last_day)
        found = {
            "symbol": self._symbols(row),
            "shares": self.rules.side * book["shares"] * self.grid.forward(row, day),
            "price": self.grid.as_traded(self._closes(row, day), row, day),
            "weight": self.rules.side * book["shares"] * book["price"] / self.equity[-1],
            "sessions": book["sessions"].copy(),
            **{
                name: self.grid.as_traded(book[name], row, day).round_sig_figs(10)
                for name in ("stop", "target")
            },
        }
        return pl.DataFrame(found).sort("symbol")

    def orders(self) -> pl.DataFrame:
        """List the orders for the next open, sales first. They are sized at the last close."""
        book = self.book[(self.book["order"] > 0) & (self.equity[-1] > 0)]
        row, day = book["row"], np.full(len(book), self._last_day)
        wanted = np.where(book["order"] < Reason.EXIT, self.equity[-1] / self.plan.top, 0)
        value = wanted - book["shares"] * book["price"]
        # A new position gets no more than the cash that the other orders leave.
        entering = book["order"] == Reason.ENTRY
        free = self.equity[-1] - (self.book["shares"] * self.book["price"]).sum() - value[~entering].sum()
        value[entering] = (free - value[entering].cumsum() + value[entering]).clip(0, value[entering])
        more, less = ("short", "cover") if self.rules.short else ("buy", "sell")
        distances = {name: np.where(entering, book[name], np.nan) for name in ("stop", "target")}
        found = {
            "symbol": self._symbols(row),
            "action": pl.Series([more if each > 0 else less for each in value], dtype=pl.String),
            "reason": named_reasons(book["order"]),
            "shares": np.abs(value) / self._close_values(row, day) * self.grid.forward(row, day),
            "price": self.grid.as_traded(self._closes(row, day), row, day),
            "value": np.abs(value),
            **{f"{name}_distance": self.grid.as_traded(each, row, day) for name, each in distances.items()},
        }
        orders = pl.DataFrame(found).filter(pl.col("value") > 1e-9 * self.equity[-1])
        return orders.sort(pl.col("action") == more, "reason", maintain_order=True)

    @cached_property
    def _by_row(self) -> tuple[Numbers, Numbers]:
        """Order the fills by instrument and time, and find where each trade begins in that order."""
        order = self.log["row"].argsort(kind="stable")
        return order, np.flatnonzero(self.log["reason"][order] == Reason.ENTRY)

    def _symbols(self, rows: Numbers) -> pl.Series:
        return self.grid.instruments["symbol"].gather(rows)

    def _rates(self, rows: Numbers, days: Numbers | int) -> Numbers:
        return np.asarray(self.plan.rates[self.plan.currency[rows], days])

    def _closes(self, rows: Numbers, days: Numbers | int) -> Numbers:
        return self.grid.prices.closes[self.grid.cells(rows, days)]

    def _close_values(self, rows: Numbers, days: Numbers | int) -> Numbers:
        return np.asarray(self._closes(rows, days) * self._rates(rows, days))
