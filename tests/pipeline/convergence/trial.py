"""A Yahoo that is wrong in random ways for a while and then right, and a lake that must end up right too.

For a long run: python -m tests.pipeline.convergence.trial FIRST_SEED SEEDS STOCKS
"""

import random
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

from tests.fakes.yahoo import FakeYahoo
from tests.histories import history_without_twins
from tests.support import OHLCV, PRICES, Desk, actions

LENGTH, FIRST_NIGHT = 150, 70
DAY = pl.col("date")


@dataclass
class Reply:
    """What Yahoo is about to say. It starts out true."""

    bars: pl.DataFrame  # as traded
    applied: list  # the (date, ratio) of the splits that it scales by
    listed: list  # and of those that it lists
    dividends: list  # (date, amount as traded)

    def served(self):
        def scale(day):
            return float(np.prod([ratio for ex_date, ratio in self.applied if ex_date > day]))

        by = pl.Series([scale(day) for day in self.bars["date"]], dtype=pl.Float64)
        bars = self.bars.with_columns(
            (pl.col(PRICES) / by).cast(pl.Float32).cast(pl.Float64), (pl.col("volume") * by).round()
        )
        events = [(day, "split", ratio) for day, ratio in self.listed]
        return bars, actions(*events, *((day, "dividend", paid / scale(day)) for day, paid in self.dividends))

    def change(self, first, last, **columns):
        inside = DAY.is_between(first, last)
        self.bars = self.bars.with_columns(
            pl.when(inside).then(value).otherwise(name).alias(name) for name, value in columns.items()
        )


def others(events, day):
    return [event for event in events if event[0] != day]


def times(factor):
    return {name: pl.col(name) * factor for name in PRICES}


def draw_fault(chance, truth, begins):
    """Return a fault's name and the function that commits it on a reply, from the night `begins` on."""
    days = truth.bars["date"].to_list()
    at = chance.choice([begins, begins - chance.randrange(8), chance.randrange(5, begins)])
    day, until = days[at], days[at + chance.choice([0, 1, 3, 8, 25])]
    ratio = chance.choice([1.05, 1.2, 1.5, 2, 4, 0.1])
    amount = truth.bars["close"][at] * chance.uniform(0.003, 0.02)

    def nearest(kind):
        events = truth.actions.filter(kind=kind).select("date", "value").rows()
        return min(events, key=lambda event: abs(event[0] - day), default=(days[-1], 1))

    (split_day, split), (paid_day, paid) = nearest("split"), nearest("dividend")
    wrong_day = days[min(days.index(split_day) + chance.choice([-1, 1, 2]), len(days) - 1)]
    after_paid = days[min(days.index(paid_day) + 1, len(days) - 1)]

    def splits(applied=None, listed=None):
        def commit(reply):
            if any(event[0] == split_day for event in reply.applied + reply.listed):
                reply.applied = (
                    reply.applied if applied is None else others(reply.applied, split_day) + applied
                )
                reply.listed = reply.listed if listed is None else others(reply.listed, split_day) + listed

        return commit

    def phantom_split(scaled):
        def commit(reply):
            if day not in dict(reply.listed):
                reply.listed.append((day, ratio))
                reply.applied += [(day, ratio)] * scaled

        return commit

    def dividends(*listed):
        return lambda reply: setattr(reply, "dividends", others(reply.dividends, paid_day) + list(listed))

    def keep(rows):
        return lambda reply: setattr(reply, "bars", reply.bars.filter(rows))

    def no_events(reply):
        reply.listed, reply.dividends = [], []

    faults = {
        "split neither listed nor scaled": splits([], []),
        "split scaled but not listed": splits(listed=[]),
        "split listed but not scaled": splits(applied=[]),
        "split scaled twice": splits(applied=[(split_day, split**2)]),
        "split with a wrong ratio": splits([(split_day, split * 1.5)], [(split_day, split * 1.5)]),
        "split on a wrong day": splits([(wrong_day, split)], [(wrong_day, split)]),
        "split listed on a wrong day": splits(listed=[(wrong_day, split)]),
        "phantom split": phantom_split(False),
        "phantom split, scaled": phantom_split(True),
        "no events": no_events,
        "dividend missing": dividends(),
        "dividend too small": dividends((paid_day, paid / 100)),
        "dividend too large": dividends((paid_day, paid * 100)),
        "dividend on a wrong day": dividends((after_paid, paid)),
        "dividend twice": dividends((paid_day, paid), (after_paid, paid)),
        "phantom dividend": lambda reply: reply.dividends.append((day, amount)),
        "bars missing": keep(~DAY.is_between(day, until)),
        "early history missing": keep(day <= DAY),
        "wrong prices": lambda reply: reply.change(day, until, **times(1.03)),
        "wrong close": lambda reply: reply.change(day, until, close=pl.col("high")),
        "wrong volume": lambda reply: reply.change(day, until, volume=pl.col("volume") * 3),
        "impossible bars": lambda reply: reply.change(day, until, high=pl.col("low") / 2),
        "repeated bar": lambda reply: reply.change(
            day, day, **{name: pl.col(name).shift() for name in OHLCV}
        ),
        "spike": lambda reply: reply.change(day, day, **times(1.7)),
        "wrong unit": lambda reply: reply.change(day, until, **times(100)),
        "all rescaled": lambda reply: reply.change(days[0], days[-1], **times(1 / ratio)),
    }
    name = chance.choice(list(faults))
    return name, faults[name]


@dataclass
class Stock:
    truth: object
    added: int  # the first night on which the lake has it
    faults: list = field(default_factory=list)  # (name, function, first night, last night)

    def reply(self, night):
        known = self.truth.until(self.truth.bars["date"][night])
        splits, paid = (
            known.actions.filter(kind=kind).select("date", "value").rows() for kind in ("split", "dividend")
        )
        reply = Reply(known.bars, splits, list(splits), paid)
        for _, commit, first, last in self.faults:
            if first <= night <= last:
                commit(reply)
        return reply.served()


def make_stock(seed, symbol, wrong_nights):
    chance, truth = random.Random(f"faults {seed} {symbol}"), history_without_twins(seed, symbol, LENGTH)
    stock = Stock(truth, FIRST_NIGHT + chance.choice([0, 0, chance.randrange(max(wrong_nights, 1))]))
    for _ in range(chance.choice([1, 1, 2, 3]) if wrong_nights else 0):
        first = FIRST_NIGHT + chance.choice([0, chance.randrange(wrong_nights)])
        last = min(first + chance.choice([0, 1, 2, 7, 35]), FIRST_NIGHT + wrong_nights - 1)
        stock.faults.append((*draw_fault(chance, truth, first), first, last))
    return stock


def live(desk, stocks, seed, wrong_nights, audit_days, each_night=lambda day: None):
    """Refresh through the wrong nights, missing some, and for `audit_days` after. Returns the last day."""
    chance, days = random.Random(seed), next(iter(stocks.values())).truth.bars["date"]
    right_from, added = FIRST_NIGHT + wrong_nights, set()
    for night in range(FIRST_NIGHT, LENGTH):
        if days[night] > days[right_from] + timedelta(days=audit_days):
            break
        if FIRST_NIGHT < night < right_from and chance.random() < 0.2:
            continue
        present = {symbol: stock for symbol, stock in stocks.items() if stock.added <= night}
        for symbol, stock in present.items():
            desk.yahoo.serve(symbol, *stock.reply(night), scaled=True)
        if new := sorted(present.keys() - added):
            desk.lake.add(new)
            added.update(new)
        desk.refresh(last := days[night])
        each_night(last)
    return last


def wrong_stocks(lake, stocks, day):
    """Say what differs from the truth, for each stock that does."""
    traded = lake.sql("from bars_1d order by date").partition_by("symbol", as_dict=True)
    factors = lake.sql("from adjusted_1d order by date").partition_by("symbol", as_dict=True)
    listed, wrong = lake.sql("from actions order by date, kind"), {}
    for symbol, stock in stocks.items():
        truth, bars = stock.truth.until(day), traded.get((symbol,))
        events, true_events = listed.filter(symbol=symbol), truth.actions.sort("date", "kind")
        if bars is None or not bars["date"].equals(truth.bars["date"]):
            wrong[symbol] = "days"
        elif not np.allclose(bars[PRICES], truth.bars[PRICES], rtol=2e-6, atol=1e-3 / 2):
            wrong[symbol] = "prices"
        elif not np.allclose(bars["volume"], truth.bars["volume"], rtol=0.02):
            wrong[symbol] = "volume"
        elif not events["date", "kind"].equals(true_events["date", "kind"]):
            wrong[symbol] = "actions"
        elif not np.allclose(factors[symbol,]["factor"], truth.factors(), rtol=2e-5, atol=0):
            wrong[symbol] = "factors"
        elif bars["flags"].count():
            wrong[symbol] = "flags"
    return wrong


def leftovers(lake):
    """List the stocks that are still in doubt or have rows in quarantine."""
    query = (
        "select symbol, cause from doubts union select symbol, reason from quarantine where state = 'held'"
    )
    return dict(lake.sql(query).rows())


def main(first_seed, seeds, count, wrong_nights=35, audit_days=28):
    totals = Counter()
    for seed in range(first_seed, first_seed + seeds):
        stocks = {f"S{number}": make_stock(seed, f"S{number}", wrong_nights) for number in range(count)}
        with tempfile.TemporaryDirectory() as folder, FakeYahoo() as yahoo:
            desk = Desk(Path(folder), yahoo, f"[refresh]\naudit_days = {audit_days}\nfundamentals_days = 0")
            last = live(desk, stocks, seed, wrong_nights, audit_days)
            wrong, left = wrong_stocks(desk.lake, stocks, last), leftovers(desk.lake)
        for symbol in sorted(wrong | left):
            faults = [(name, first, last) for name, _, first, last in stocks[symbol].faults]
            print(seed, symbol, wrong.get(symbol), left.get(symbol), stocks[symbol].added, faults, flush=True)
        faults = sum(len(stock.faults) for stock in stocks.values())
        totals.update(stocks=count, faults=faults, wrong=len(wrong), in_doubt=len(left))
    print(dict(totals))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
