"""Seeded markets in which nothing can be predicted, and a grid of 100 strategies to try on them."""

from datetime import date

import numpy as np
import polars as pl

from tests.support import sessions

GRID = {
    "rank": "lag(returns(n), k)",
    "top": 4,
    "rebalance": "weekly",
    "params": {"n": [1, 2, 3, 5, 8, 12, 18, 25, 35, 50], "k": [1, 2, 3, 5, 8, 12, 18, 25, 35, 50]},
}


def random_market(seed, stocks=24, days=600, persistence=0.0):
    """A rising market with sectors and fat tails. With `persistence`, each stock has a drift of its own."""
    chance = np.random.default_rng(seed)
    shared = chance.normal(0.0004, 0.008, days) + chance.normal(0, 0.006, (4, days))[np.arange(stocks) % 4]
    own = chance.standard_t(5, (stocks, days)) * chance.uniform(0.004, 0.014, (stocks, 1))
    closes = 100 * (1 + shared + own + chance.normal(0, persistence, (stocks, 1))).cumprod(axis=1)
    opens = np.column_stack([closes[:, 0], closes[:, :-1]])
    return pl.DataFrame(
        {
            "symbol": np.repeat([f"M{seed}S{each}" for each in range(stocks)], days),
            "date": pl.concat([pl.Series(sessions(days, date(2020, 1, 2)))] * stocks),
            "open": opens.ravel(),
            "high": np.maximum(opens, closes).ravel(),
            "low": np.minimum(opens, closes).ravel(),
            "close": closes.ravel(),
            "volume": 1e7,
        }
    )


def load_markets(lake, markets):
    """Store each of the named markets as a universe."""
    lake.ingest(pl.concat(markets.values()))
    for name, bars in markets.items():
        lake.add_members(name, bars["symbol"].unique().to_list())
    return lake
