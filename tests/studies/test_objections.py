"""Results that beat random picks without being worth trading, and the verdicts that must see through them."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from tests.studies.no_edge import load_markets
from tests.support import make_lake, sessions

STOCKS, DAYS = 12, 400
OWN = np.arange(STOCKS)[:, None]
PICK = "volume > 2e6"  # the first three stocks of each market


def market(name, returns, start=100.0):
    """Each bar opens at the last close and goes straight to its own."""
    closes = start * (1 + returns).cumprod(axis=1)
    opens = closes / (1 + returns)
    prices = {
        "open": opens,
        "high": np.maximum(opens, closes),
        "low": np.minimum(opens, closes),
        "close": closes,
    }
    return pl.DataFrame(
        {
            "symbol": np.repeat([f"{name}{each}" for each in range(STOCKS)], DAYS),
            "date": sessions(DAYS, date(2020, 1, 2)) * STOCKS,
            **{column: values.ravel() for column, values in prices.items()},
            "volume": np.repeat(np.where(OWN < 3, 3e6, 1e6), DAYS),
        }
    )


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    chance = np.random.default_rng(1)
    noise, rising = chance.normal(0, 0.004, (STOCKS, DAYS)), chance.normal(0.002, 0.005, DAYS)
    # The picks gain a little on most days, and lose more than all of it on the others.
    skewed = np.where(OWN < 3, np.where(chance.random((STOCKS, DAYS)) < 0.1, -0.04, 0.002), 0)
    markets = {
        "skill": market("SKILL", noise + 0.001 * (OWN < 3), np.where(OWN < 3, 10, 100)),
        "beta": market("BETA", noise / 2 + rising * np.where(OWN < 3, 2, 1)),
        "bear": market("BEAR", noise - rising + 0.001 * (OWN < 3)),
        "late": market("LATE", noise + np.where(np.arange(DAYS) < DAYS - 12, 0.001, -0.015) * (OWN < 3)),
        "skewed": market("SKEWED", noise / 4 + skewed),
    }
    return load_markets(make_lake(tmp_path_factory.mktemp("objections")), markets)


@pytest.mark.parametrize(
    ("universe", "rules", "rating", "words"),
    [
        ("skill", {"hold": 20}, "favourable", "rarely"),
        ("skill", {}, "inconclusive", "and it made 3."),
        ("skill", {"hold": 1, "cost_bps": 10}, "mixed", "costs of 50."),
        ("beta", {"hold": 20}, "inconclusive", "moved 1.6"),
        ("bear", {"hold": 20}, "mixed", "still lost money"),
    ],
)
def test_a_backtest_is_favourable_only_for_skill_that_pays(lake, universe, rules, rating, words):
    result = lake.backtest(PICK, top=3, universe=universe, **rules)
    assert result.summary["excess_low"].item() > 0
    assert (result.rating, words in result.verdict) == (rating, True), result.verdict


@pytest.mark.parametrize(
    ("universe", "rules", "rating", "words"),
    [
        ("skill", {"horizons": [1, 10], "cost_bps": 10}, "favourable", "rarely"),
        ("skill", {"horizons": 1, "cost_bps": 10}, "mixed", "costs of 0.20% a trade"),
        ("beta", {"horizons": 1}, "favourable", "moved 1.6"),
        ("late", {"horizons": 20, "target": "1%"}, "inconclusive", "still open"),
    ],
)
def test_a_study_names_what_else_explains_its_excess(lake, universe, rules, rating, words):
    result = lake.study(PICK, cooldown=0, universe=universe, **rules)
    assert (result.rating, words in result.verdict) == (rating, True), result.verdict
    assert result.verdict.startswith(f"Verdict: {rating}.")


def test_a_factor_whose_ranks_and_returns_disagree_is_mixed(lake):
    result = lake.factor(PICK, 1, quantiles=2, universe="skewed")
    assert result.summary["ic_low"].item() > 0 > result.summary["spread"].item()
    assert result.rating == "mixed"


def test_low_priced_picks_are_pointed_out(lake):
    def warned(universe):
        found = lake.backtest(PICK, top=3, hold=20, universe=universe).warnings
        return any("low-priced" in each and "Splits are unknown" in each for each in found)

    assert warned("skill") and not warned("bear")
