"""Seeded signals with no skill, as masks over stocks and days, and their ratings by a study's own rules."""

import numpy as np
import polars as pl

from mdlake.studies.study import judge, summarise


def coin_flips(chance, stocks, days):
    return chance.random((stocks, days), np.float32) < 0.005


def persistent(chance, stocks, days):
    """A stock stays a hit for three months, so that its trades overlap."""
    return (chance.random((stocks, days // 60 + 1)) < 0.01).repeat(60, axis=1)[:, :days]


def few_days(chance, stocks, days):
    hits = np.zeros((stocks, days), bool)
    hits[:, chance.choice(days, 12)] = chance.random((stocks, 12)) < 0.2
    return hits


def few_stocks(chance, stocks, days):
    hits = np.zeros((stocks, days), bool)
    hits[chance.choice(stocks, 5)] = chance.random((5, days)) < 0.2
    return hits


def lopsided(chance, stocks, days):
    """A few stocks and a few days have most of the hits."""
    weights = chance.pareto(1, (stocks, 1)) * chance.pareto(1.5, days)
    return chance.random((stocks, days), np.float32) < 0.005 * weights / weights.mean()


FAMILIES = [coin_flips, persistent, few_days, few_stocks, lopsided]


class EveryTrade:
    """One study of every stock on every day. A signal's study is a selection of its trades."""

    def __init__(self, lake, horizons=(1, 5, 10, 20)):
        self.trades = lake.study("True", horizons, cooldown=0).trades
        self.width = len(horizons)
        picks = self.trades.gather_every(self.width)
        stock, day = picks.select(pl.col("symbol", "signal").rank("dense") - 1).to_numpy().T
        self.rows = np.full((stock.max() + 1, day.max() + 1), -1)
        self.rows[stock, day] = np.arange(picks.height) * self.width

    def rating(self, family, seed):
        rows = self.rows[family(np.random.default_rng(seed), *self.rows.shape) & (self.rows >= 0)]
        trades = self.trades[(rows[:, None] + np.arange(self.width)).ravel()]
        return judge(summarise(trades), len(rows), short=False)[0]
