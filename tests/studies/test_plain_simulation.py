"""A backtest equals a plain day-by-day simulation of the guide's rules, in prices and shares as traded."""

import math
import random
from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from itertools import pairwise

import exchange_calendars
import polars as pl
import pytest

from tests.support import PRICES, make_lake

FIRST, LAST = date(2024, 3, 4), date(2024, 6, 18)  # Easter, May Day and Memorial Day close one market or both
SYMBOLS = {"us": [f"U{at}" for at in range(7)], "de": [f"D{at}.DE" for at in range(3)], "coin": ["BTC-USDT"]}
MARKET = {symbol: market for market, symbols in SYMBOLS.items() for symbol in symbols}
UNIVERSES = {"us": ["us"], "europe": ["us", "de"], "world": ["us", "de", "coin"]}
PERIODS = {
    None: lambda day: day,
    "daily": lambda day: day,
    "weekly": lambda day: day.isocalendar()[:2],
    "monthly": lambda day: day.month,
}


@cache
def calendar(market):
    days = [FIRST + timedelta(days=at) for at in range(150)]
    if market in ("coin", "fx"):
        return [day for day in days if market == "coin" or day.weekday() < 5]
    exchange = exchange_calendars.get_calendar(
        {"us": "XNYS", "de": "XETR"}[market], "2024-01-01", "2025-01-01"
    )
    return [day for day in days if exchange.is_session(day)]


class World:
    """Random bars with actions, gaps, halts and missing opens. U0 is delisted, and U1's bars just end."""

    def __init__(self, seed):
        chance, us = random.Random(seed), calendar("us")
        self.delisted, self.bars = {"U0": us[50]}, {}
        self.members = dict.fromkeys(MARKET, (FIRST, LAST)) | {"U3": (us[20], LAST), "U4": (FIRST, us[35])}
        for symbol, market in MARKET.items():
            days = [day for day in calendar(market) if day <= LAST]
            absent = {"U0": days[50:], "U1": days[40:], "U2": days[25:42], "D0.DE": days[30:34]}.get(
                symbol, []
            )
            absent, price = {*absent, *chance.sample(days[1:-1], 3)}, chance.uniform(50, 200)
            for at, day in enumerate(days):
                if day in absent:
                    continue
                acts = market != "coin" and at > 0
                split = chance.choice([2, 0.5]) if acts and at % 23 == int(symbol[1]) else 1
                paid = round(0.02 * price / split, 2) if acts and at % 17 == int(symbol[1]) else 0
                start = (price / split - paid) * math.exp(chance.gauss(0, 0.015))
                factor, price = split / (1 - paid * split / price), start * math.exp(chance.gauss(0, 0.02))
                self.bars[symbol, day] = {
                    "open": start if chance.random() > 0.05 else 0.0,  # which is stored as unknown
                    "high": max(start, price) * chance.uniform(1, 1.02),
                    "low": min(start, price) * chance.uniform(0.98, 1),
                    "close": price,
                    "volume": float(chance.randrange(1_000_000, 2_000_000)),
                    "split": float(split),
                    "dividend": float(paid),
                    "factor": factor,  # what one share becomes, with its dividend reinvested
                }
        self.euro = {day: chance.uniform(1.08, 1.1) for day in calendar("fx") if day <= LAST}

    def load(self, lake):
        rows = [{"symbol": symbol, "date": day, **bar} for (symbol, day), bar in self.bars.items()]
        lake.ingest(pl.DataFrame(rows).drop("factor"))
        prices = {name: list(self.euro.values()) for name in PRICES}
        lake.ingest(pl.DataFrame({"symbol": "EUR-USD", "date": list(self.euro), **prices, "volume": 0.0}))
        lake.delist("U0", on=self.delisted["U0"])
        for name, markets in UNIVERSES.items():
            lake.add_members(name, [s for s in MARKET if MARKET[s] in markets and s not in ("U3", "U4")])
            lake.add_members(name, "U3", start=self.members["U3"][0])
            lake.add_members(name, "U4", end=self.members["U4"][1])
        return lake

    def rate(self, symbol, day):
        return self.euro[max(each for each in self.euro if each < day)] if MARKET[symbol] == "de" else 1


@dataclass
class Position:
    stop: float  # these two are distances until the entry, and then levels
    target: float
    price: float
    order: str | None = "entry"
    shares: float = 0
    sessions: int = 0
    silent: int = 0

    @property
    def leaving(self):
        return self.order in ("exit", "rebalance")


def simulate(world, universe, top, rebalance, short, hold, levels, exits, cost=0.001):
    """Return the equity at each close. Hits have a volume over 1.3 million, and are ranked by it."""
    markets, side, period = UNIVERSES[universe], -1 if short else 1, PERIODS[rebalance]
    days = sorted({day for market in markets for day in calendar(market)})
    cash, book, written_off, equity = 100_000.0, {}, [], {}

    def value(symbol):
        return book[symbol].shares * book[symbol].price * world.rate(symbol, day)

    def trade(symbol, amount):
        nonlocal cash
        cash -= side * amount + cost * abs(amount)
        book[symbol].shares += amount / book[symbol].price / world.rate(symbol, day)

    def close(symbol, price):
        book[symbol].price = price
        trade(symbol, -value(symbol))
        return book.pop(symbol)

    for day, following in pairwise(days[: days.index(LAST) + 2]):
        bars = defaultdict(dict, {s: world.bars[s, day] for s in MARKET if (s, day) in world.bars})
        trading = {symbol for symbol in MARKET if day in calendar(MARKET[symbol])}
        for symbol, shares, received in [each for each in written_off if bars[each[0]]]:
            bar = bars[symbol]  # with no open, the new price is not known until the close
            worth = shares * bar["factor"] * (bar["open"] or bar["close"]) * world.rate(symbol, day)
            cash += side * (worth - received)
            written_off.remove((symbol, shares, received))
        for symbol, held in book.items():
            factor = bars[symbol].get("factor", 1)
            held.shares, held.stop, held.target = (
                held.shares * factor,
                held.stop / factor,
                held.target / factor,
            )
            held.price = bars[symbol].get("open") or held.price / factor
        size = (cash + side * sum(map(value, book))) / top
        for symbol in [s for s, held in book.items() if held.leaving and bars[s].get("open")]:
            close(symbol, bars[symbol]["open"])
        waiting = any(held.leaving and s not in trading for s, held in book.items())
        buying = [s for s, held in book.items() if held.order in ("entry", "resize") and s in trading]
        for symbol in (
            [] if waiting else sorted(buying, key=lambda s: (-value(s), s)) if rebalance else buying
        ):
            held, free = book[symbol], cash + (side - 1) * sum(map(value, book))
            amount = min(size - value(symbol), max(free, 0) / (1 + cost))
            if bars[symbol].get("open") and abs(amount) > 1e-6:
                if not held.shares:
                    held.stop, held.target = held.price - side * held.stop, held.price + side * held.target
                trade(symbol, amount)
            held.order = None
            if not held.shares:
                del book[symbol]

        for symbol, held in [each for each in book.items() if each[1].shares and each[0] in trading]:
            bar = bars[symbol]
            held.sessions, held.silent = held.sessions + 1, 0 if bar else held.silent + 1
            if not bar:
                if held.silent > 10 or day >= world.delisted.get(symbol, date.max):
                    written_off.append((symbol, held.shares, value(symbol)))
                    close(symbol, held.price)
                continue
            worst, best = (bar["high"], bar["low"]) if short else (bar["low"], bar["high"])
            start, held.price = bar["open"], bar["close"]
            if held.leaving:
                close(symbol, bar["close"])
            elif start and (side * start <= side * held.stop or side * start >= side * held.target):
                close(symbol, start)
            elif side * worst <= side * held.stop:
                close(symbol, held.stop if start else side * min(side * held.stop, side * bar["close"]))
            elif side * best >= side * held.target:
                close(symbol, held.target)
            elif held.sessions >= (hold or math.inf):
                close(symbol, bar["close"])
            elif exits and bar["volume"] < 1_150_000:
                held.order = "exit"
        equity[day] = cash + side * sum(value(s) for s in book if book[s].shares)

        if period(day) == period(following):
            continue
        closes = {m: [each for each in calendar(m) if period(each) == period(day)][-1:] for m in markets}
        hits = {
            symbol: world.bars[symbol, each]
            for symbol, (joined, left) in world.members.items()
            for each in closes.get(MARKET[symbol], [])
            if joined <= each <= left and world.bars.get((symbol, each), {}).get("volume", 0) > 1_300_000
        }
        ranked = sorted(hits, key=lambda s: -hits[s]["volume"])[: top if rebalance else None]
        for symbol, held in list(book.items()):
            if rebalance and closes[MARKET[symbol]] and not held.shares:
                del book[symbol]
            elif rebalance and closes[MARKET[symbol]] and held.order != "exit":
                held.order = "resize" if symbol in ranked else "rebalance"
        for symbol in ranked:
            if symbol not in book and sum(not held.leaving for held in book.values()) < top:
                price = hits[symbol]["close"]
                book[symbol] = Position(
                    *(price * (each if levels else math.nan) for each in (0.04, 0.05)), price
                )
    return equity


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    made = World(0)
    return made, made.load(make_lake(tmp_path_factory.mktemp("world")))


def compare(world, lake, seed):
    chance = random.Random(seed)
    universe, rebalance = list(UNIVERSES)[seed % 3], list(PERIODS)[seed % 4]
    top, hold = chance.choice([1, 3, 6]), chance.choice([None, 4, 30])
    short, levels, exits = (chance.random() < 0.5 for _ in range(3))
    options = {"universe": universe, "top": top, "rebalance": rebalance, "short": short, "hold": hold}
    rules = {"stop": "0.04 * close", "target": "0.05 * close"} if levels else {}
    rules |= {"exit": "volume < 1150000"} if exits else {}
    found = lake.backtest("volume > 1300000", rank="volume", cost_bps=10, **options, **rules)
    expected = simulate(world, levels=levels, exits=exits, **options)
    assert found.equity["date"][-1] == LAST
    for day, equity in found.equity["date", "equity"].rows():
        assert equity == pytest.approx(expected[day], rel=1e-9), (day, options, rules)
    assert found.trades["profit"].sum() == pytest.approx(expected[LAST] - 100_000)


@pytest.mark.parametrize("seed", range(36))
def test_the_equity_is_that_of_a_plain_simulation(world, seed):
    compare(*world, seed)
