"""Seeded price histories, and what adjusting them must give, worked out without the product."""

import math
import random
from dataclasses import dataclass
from datetime import date, timedelta

import polars as pl

from tests.support import actions, sessions


@dataclass
class History:
    bars: pl.DataFrame
    actions: pl.DataFrame

    def until(self, day):
        return History(self.bars.filter(pl.col("date") <= day), self.actions.filter(pl.col("date") <= day))

    def frame(self):
        """As `ingest` takes it."""
        frame = self.bars
        for kind in ("dividend", "split"):
            values = self.actions.filter(kind=kind).select("date", pl.col("value").alias(kind))
            frame = frame.join(values, "date", "left", maintain_order="left").with_columns(
                pl.col(kind).fill_null(0.0)
            )
        return frame

    def factors(self):
        """Each bar's price factor, by the textbook walk back from the last day."""
        events = {(day, kind): value for day, kind, value in self.actions.iter_rows()}
        days, closes = self.bars["date"].to_list(), self.bars["close"].to_list()
        factors = [1.0]
        for at in range(len(days) - 1, 0, -1):
            ratio, paid = events.get((days[at], "split"), 1), events.get((days[at], "dividend"), 0)
            factors.append(factors[-1] / ratio * (1 - paid / (closes[at - 1] / ratio)))
        return factors[::-1]


def history(seed, symbol="AAA", length=80, start=date(2023, 11, 1)):
    chance = random.Random(f"{seed} {symbol}")
    price, rows, events = chance.uniform(30, 300), [], []
    for at, day in enumerate(sessions(length, start)):
        if at and chance.random() < 0.04:
            ratio = chance.choice([1.5, 2, 3, 7] if price > 40 else [0.5, 0.25, 0.1])
            price /= ratio
            events.append((day, "split", ratio))
        if at and chance.random() < 0.06:
            paid = max(round(price * chance.uniform(0.002, 0.03), 2), 0.01)
            price -= paid
            events.append((day, "dividend", paid))
        opening = round(price * math.exp(chance.gauss(0, 0.005)), 2)
        price = round(price * math.exp(chance.gauss(0, 0.02)), 2)
        high, low = round(max(opening, price) * 1.01, 2), round(min(opening, price) * 0.99, 2)
        # Round lots, which no reverse split here makes a provider round off.
        rows.append((symbol, day, opening, high, low, price, 16_000.0 * chance.randint(1, 500)))
    columns = ["symbol", "date", "open", "high", "low", "close", "volume"]
    return History(pl.DataFrame(rows, columns, orient="row"), actions(*events))


def history_without_twins(seed, *arguments):
    """Draw a history with no action twice within four days. In scaled prices the gate takes that for one."""
    drawn = history(seed, *arguments)
    same, close = pl.col("value").log().diff().abs() < 0.02, pl.col("date").diff() <= timedelta(days=4)
    has_twins = drawn.actions.filter((same & close).over("kind")).height
    return history_without_twins(f"{seed} again", *arguments) if has_twins else drawn
