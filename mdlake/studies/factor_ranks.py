"""Rank one market's members on each day, by a factor and by their returns, and compare the two orders."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl

from mdlake.expr.kernels.compiled import kernel
from mdlake.model.parallel import side_by_side
from mdlake.studies.price_grid import Grid, Numbers, Prices

FEWEST_INSTRUMENTS = 3
_DELAYS = (0, 1, 2, 3, 5, 10, 20, 40, 60)
_CELLS_AT_ONCE = 64_000  # so that a block stays in the processor's cache


class Ranked(NamedTuple):
    """One market's figures. Each frame has a `weight`, by which markets are combined."""

    rows: Numbers  # those that were ranked on some day
    days: pl.DataFrame  # date, horizon, ic, spread
    quantiles: pl.DataFrame  # horizon, quantile, mean, excess
    turnover: pl.DataFrame  # horizon, turnover
    decay: pl.DataFrame  # delay, ic


def rank_days(
    grid: Grid,
    factor: Numbers,
    rows: Numbers,
    horizons: Sequence[int],
    quantiles: int,
    end: date | None,
    with_history: bool,
) -> Ranked:
    """Compare the orders on each day up to `end`. Turnover and decay are measured only `with_history`."""
    prices, market, rows = grid.prices, grid.prices.market[rows[0]], rows.astype(np.intp)
    sessions = np.flatnonzero(prices.is_open[market, : grid.final_days[market] + 1])
    count = int((grid.days.gather(sessions[:-1]) <= (end or date.max)).sum())
    # Each day's standardised ranks, of the factor and of the first horizon's return, and its quantiles.
    ranks, groups = np.zeros((2, count, len(rows)), np.float32), np.zeros((count, len(rows)), np.int8)
    ic = np.full((count, len(horizons)), np.nan)
    totals = np.zeros((count, quantiles, len(horizons) + 1))  # each quantile's size, and its total returns
    step = max(_CELLS_AT_ONCE // len(rows), 16)

    def compare(start: int) -> None:
        days = slice(start, min(start + step, count))
        values = _cross_sections(prices, factor, rows, sessions, days.start, days.stop, np.array(horizons))
        _compare(
            values, values.argsort(), ic[days], totals[days], groups[days], ranks[0, days], ranks[1, days]
        )

    list(side_by_side(compare, range(0, count, step)))
    ic[np.arange(count)[:, None] + horizons >= len(sessions)] = np.nan  # the horizon has not been reached

    sizes, valid, day = totals[..., 0], ~np.isnan(ic), np.arange(count)
    with np.errstate(invalid="ignore"):
        means = totals[..., 1:] / sizes[..., None]
        excess = means - (totals[..., 1:].sum(axis=1) / sizes.sum(axis=1)[:, None])[:, None]
    # Ties can leave a quantile empty, so the spread is between the highest and the lowest that are not.
    lowest, highest = (sizes > 0).argmax(axis=1), quantiles - 1 - (sizes[:, ::-1] > 0).argmax(axis=1)
    lengths = np.array(horizons, np.int32)
    days = {
        "date": grid.days.gather(sessions[:count].repeat(len(horizons))),
        "horizon": np.tile(lengths, count),
        "ic": ic.ravel(),
        "spread": (means[day, highest] - means[day, lowest]).ravel(),
        "weight": sizes.sum(axis=1).repeat(len(horizons)),
    }
    counted = valid[:, None] & (sizes > 0)[..., None]
    by_quantile = {
        "horizon": np.tile(lengths, quantiles),
        "quantile": np.arange(1, quantiles + 1, dtype=np.int32).repeat(len(horizons)),
        "mean": (means.sum(axis=0, where=counted) / counted.sum(axis=0).clip(1)).ravel(),
        "excess": (excess.sum(axis=0, where=counted) / counted.sum(axis=0).clip(1)).ravel(),
        "weight": (sizes[..., None] * counted).sum(axis=0).ravel(),
    }
    weight = float(sizes.sum())
    turnover = [(each, _turnover(groups, highest + 1, each), weight) for each in horizons if with_history]
    delays = [each for each in _DELAYS if with_history]
    decay = [
        (*pair, weight)
        for pair in zip(
            delays, side_by_side(lambda each: _delayed_ic(ranks, valid[:, 0], each), delays), strict=True
        )
    ]
    return Ranked(
        rows[groups.any(axis=0)],
        pl.DataFrame(days),
        pl.DataFrame(by_quantile),
        pl.DataFrame(turnover, {"horizon": pl.Int32, "turnover": float, "weight": float}, orient="row"),
        pl.DataFrame(decay, {"delay": pl.Int32, "ic": float, "weight": float}, orient="row"),
    )


def _turnover(groups: Numbers, highest: Numbers, horizon: int) -> float | None:
    """Find the mean share of the top quantile that was not in it `horizon` sessions before."""
    top = np.packbits(groups == highest.astype(np.int8)[:, None], axis=1)
    sizes, stayed = (np.bitwise_count(each).sum(axis=1) for each in (top, top[horizon:] & top[:-horizon]))
    both = (sizes[horizon:] > 0) & (sizes[:-horizon] > 0)
    return float(1 - (stayed[both] / sizes[horizon:][both]).mean()) if both.any() else None


def _delayed_ic(ranks: Numbers, valid: Numbers, delay: int) -> float | None:
    """Correlate each day's returns with the factor's ranks of `delay` sessions before."""
    earlier = slice(0, max(len(valid) - delay, 0))
    both = valid[earlier] & valid[delay:]
    return float(np.vecdot(ranks[0, earlier], ranks[1, delay:])[both].mean()) if both.any() else None


@kernel
def _cross_sections(
    prices: Prices,
    factor: Numbers,
    rows: Numbers,
    sessions: Numbers,
    start: int,
    stop: int,
    horizons: Numbers,
) -> Numbers:
    """Lay out, by day, the factor and then each horizon's return. The unranked are infinite, to sort last.

    A member with no bar on the horizon's day is valued at its last close, as a study's peers are.
    """
    values = np.full((stop - start, len(horizons) + 1, len(rows)), np.inf)
    for column, row in enumerate(rows):
        base, last = prices.base[row], prices.last[row]
        for at in range(start, stop):
            if sessions[at] < prices.first[row] or sessions[at + 1] > last:
                continue
            cell, entry = base + sessions[at], prices.opens[base + sessions[at + 1]]
            if prices.member[cell] and np.isfinite(factor[cell]) and entry > 0:
                values[at - start, 0, column] = factor[cell]
                for which, horizon in enumerate(horizons):
                    exit_day = min(sessions[min(at + horizon, len(sessions) - 1)], last)
                    values[at - start, which + 1, column] = prices.closes[base + exit_day] / entry - 1
    return values


@kernel
def _compare(
    values: Numbers,
    order: Numbers,
    ic: Numbers,
    totals: Numbers,
    groups: Numbers,
    factor_ranks: Numbers,
    return_ranks: Numbers,
) -> None:
    """Fill in each day's IC, its quantiles with their totals, and its standardised ranks."""
    quantiles, own, other = totals.shape[1], np.empty(values.shape[2]), np.empty(values.shape[2])
    for day in range(len(values)):
        count = int(np.count_nonzero(values[day, 0] < np.inf))
        norm = _centred_ranks(values[day, 0], order[day, 0], count, own)
        if count < max(quantiles, FEWEST_INSTRUMENTS) or not norm:
            continue
        for column in order[day, 0, :count]:
            position = (own[column] + (count - 1) / 2) * quantiles / (count - 1)
            group = groups[day, column] = max(np.ceil(position), 1)
            factor_ranks[day, column] = own[column] / norm
            totals[day, int(group) - 1, 0] += 1
            for which in range(1, values.shape[1]):
                totals[day, int(group) - 1, which] += values[day, which, column]
        for which in range(1, values.shape[1]):
            other_norm, product = _centred_ranks(values[day, which], order[day, which], count, other), 0.0
            for column in order[day, 0, :count]:
                product += own[column] * other[column]
                if which == 1 and other_norm:
                    return_ranks[day, column] = other[column] / other_norm
            ic[day, which - 1] = product / (norm * other_norm)


@kernel
def _centred_ranks(values: Numbers, order: Numbers, count: int, ranks: Numbers) -> float:
    """Rank the `count` lowest values around zero, with ties at their mean rank. Return the ranks' length."""
    start, squares = 0, 0.0
    while start < count:
        stop, value = start + 1, values[order[start]]
        while stop < count and values[order[stop]] == value:
            stop += 1
        rank = (start + stop - count) / 2
        for at in range(start, stop):
            ranks[order[at]] = rank
        start, squares = stop, squares + (stop - start) * rank * rank
    return float(np.sqrt(squares))
