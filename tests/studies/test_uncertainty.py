"""With no true effect, a 95 % interval must hold zero about 95 times in 100."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from mdlake.studies.intervals import interval, t_quantile
from tests.support import sessions

DAYS = pl.Series(sessions(1_250, start=sessions(1)[0].replace(year=2015)))
TRIALS = 400


def trades(chance, horizon, bursts):
    """All names share one market, and hits crowd into its falls, when it is wildest too."""
    wildness = np.exp(np.convolve(chance.normal(0, 0.08, len(DAYS)), 0.97 ** np.arange(100))[: len(DAYS)])
    market = (chance.standard_t(5, len(DAYS)) * 0.008 * wildness).cumsum()
    fall = market[: -horizon - 10] - market[10:-horizon]
    rate = np.exp(bursts * (fall / fall.std()).clip(None, 3))
    days = np.repeat(np.arange(10, len(DAYS) - horizon), chance.poisson(3 * rate / rate.mean()))
    own = chance.normal(0, 0.015 * np.sqrt(horizon), len(days))
    return DAYS[days], market[days + horizon] - market[days] + own


@pytest.mark.parametrize(("horizon", "bursts"), [(1, 1.5), (5, 0), (20, 0), (20, 1.5), (60, 1)])
def test_coverage(horizon, bursts):
    chance, covered, naive = np.random.default_rng(horizon), [], []
    for _ in range(TRIALS):
        days, gains = trades(chance, horizon, bursts)
        low, high = interval(days, pl.Series(gains), horizon)
        covered += [low < 0 < high] if low is not None else []
        naive.append(abs(gains.mean()) < 1.96 * stats.sem(gains))
    print(f"covered {np.mean(covered):.3f} of {len(covered)}; as if independent {np.mean(naive):.3f}")
    assert len(covered) > TRIALS * 0.6
    assert 0.92 <= np.mean(covered) <= 0.99
    assert np.mean(naive) < 0.8


def test_a_true_effect_is_found():
    chance = np.random.default_rng(0)
    samples = [trades(chance, 5, 0) for _ in range(40)]
    assert sum(interval(days, pl.Series(gains + 0.008), 5)[0] > 0 for days, gains in samples) >= 34


def test_one_burst_gives_no_interval():
    gains = pl.Series(np.random.default_rng(0).normal(0.05, 0.01, 1_000))
    assert interval(DAYS[np.arange(1_000) % 10], gains, 5) == (None, None)


@pytest.mark.parametrize("freedom", [3, 4.5, 10, 200])
def test_students_t(freedom):
    assert t_quantile(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=0.002)
