import numpy as np
import polars as pl
import pytest
from scipy.stats import spearmanr

from mdlake import UsageError
from tests.studies.no_edge import load_markets, random_market
from tests.support import make_lake

FACTOR = "count(close > open, 5)"  # it has many ties


@pytest.fixture(scope="module")
def markets(tmp_path_factory):
    found = {"chance": random_market(0, days=300), "trending": random_market(1, days=300, persistence=0.004)}
    return load_markets(make_lake(tmp_path_factory.mktemp("markets")), found)


@pytest.fixture(scope="module")
def prices():
    bars = random_market(0, days=300)
    return [bars[name].to_numpy().reshape(24, 300).T for name in ("open", "close")]


def test_the_ic_is_spearmans_from_the_next_open_to_the_horizons_close(markets, prices):
    opens, closes = prices
    result = markets.factor(FACTOR, [1, 7], universe="chance")
    values = {day: (closes > opens)[day - 4 : day + 1].sum(axis=0) for day in range(4, 300)}
    for horizon in (1, 7):
        expected = [
            spearmanr(values[day], closes[day + horizon] / opens[day + 1])[0]
            for day in range(4, 300 - horizon)
        ]
        assert result.ic.filter(horizon=horizon)["ic"].to_list() == pytest.approx(expected, abs=1e-12)
    late = [spearmanr(values[day - 3], closes[day + 1] / opens[day + 1])[0] for day in range(7, 299)]
    assert result.decay.filter(delay=3)["ic"].item() == pytest.approx(np.mean(late), abs=1e-6)
    assert result.rating == "inconclusive"


def test_quantiles_spread_and_turnover_agree_with_a_plain_sort(markets, prices):
    opens, closes = prices
    result = markets.factor("returns(10)", 5, 3, universe="chance")
    orders = {day: (closes[day] / closes[day - 10]).argsort().reshape(3, 8) for day in range(10, 299)}
    means = np.array(
        [(closes[day + 5] / opens[day + 1] - 1)[orders[day]].mean(axis=1) for day in range(10, 295)]
    )
    assert result.quantiles["mean"].to_list() == pytest.approx(means.mean(axis=0))
    assert result.quantiles["excess"].to_list() == pytest.approx(means.mean(axis=0) - means.mean())
    assert result.spread["spread"].to_list() == pytest.approx(means[:, 2] - means[:, 0])
    new = [len({*orders[day][2]} - {*orders[day - 5][2]}) / 8 for day in range(15, 299)]
    assert result.summary["turnover"].item() == pytest.approx(np.mean(new))


@pytest.mark.parametrize(
    ("factor", "rating"), [("returns(40)", "favourable"), ("-returns(40)", "unfavourable")]
)
def test_a_planted_edge_is_found(markets, factor, rating):
    assert markets.factor(factor, universe="trending").rating == rating


def test_a_sector_is_ranked_within_itself(markets, tmp_path):
    names = [f"M0S{each}" for each in range(24)]
    file = tmp_path / "sectors.csv"
    pl.DataFrame({"symbol": names, "sector": ["Energy"] * 10 + ["Utilities"] * 14}).write_csv(file)
    markets.import_fundamentals(file)
    markets.add_members("energy", names[:10])
    found = markets.factor("returns(10)", 5, universe="chance").by_sector
    assert found["sector", "instruments"].rows() == [("Energy", 10), ("Utilities", 14)]
    assert found["ic"][0] == pytest.approx(
        markets.factor("returns(10)", 5, universe="energy").summary["ic"].item()
    )


def test_an_end_limits_the_days_but_not_their_returns(markets):
    whole, cut = (markets.factor(FACTOR, universe="chance", end=end).ic for end in (None, "2020-06-30"))
    assert cut.equals(whole.filter(pl.col("date") <= pl.date(2020, 6, 30)))


def test_a_constant_has_no_verdict_and_text_is_refused(markets):
    assert markets.factor("1", universe="chance").verdict.startswith("No verdict")
    with pytest.raises(UsageError, match="must be a number"):
        markets.factor("symbol")
    with pytest.raises(UsageError, match="from 2 to 20"):
        markets.factor("close", quantiles=1)
