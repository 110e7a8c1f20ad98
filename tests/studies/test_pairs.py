import itertools
import math
import subprocess
import sys
from datetime import date

import numpy as np
import polars as pl
import pytest
from statsmodels.stats.multitest import multipletests
from statsmodels.tsa.adfvalues import mackinnonp
from statsmodels.tsa.stattools import coint

from mdlake import UsageError
from mdlake.studies.cointegration import p_values
from tests.histories import history
from tests.support import daily, sessions

NAMES = ["KO", "PEP", "XOM", "CVX", "GOOGL", "FOX", "FOXA", "AAPL"]


def file_closes(data, symbol, bars):
    return pl.read_csv(data / "universe/sp500_2013_2018" / f"{symbol}_data.csv.gz")["close"].to_numpy()[
        -bars:
    ]


def walk(seed, length=120):
    return 100 * np.exp(np.random.default_rng(seed).normal(0, 0.01, length).cumsum())


@pytest.mark.parametrize(("bars", "logs"), [(30, True), (252, True), (252, False), (1_000, True)])
def test_every_figure_agrees_with_statsmodels_on_real_prices(sp500, data, bars, logs):
    table = sp500.pairs(NAMES, bars=bars, logs=logs).table
    assert set(table["a", "b"].rows()) == set(itertools.combinations(NAMES, 2))
    series = {name: (np.log if logs else np.array)(file_closes(data, name, bars)) for name in NAMES}
    for row in table.iter_rows(named=True):
        a, b = series[row["a"]], series[row["b"]]
        statistic, p_value, _ = coint(a, b)
        slope, constant = np.polyfit(b, a, 1)
        spread = a - slope * b - constant
        kept = np.polyfit(spread[:-1], spread[1:], 1)[0]
        assert (row["statistic"], row["p_value"]) == pytest.approx((statistic, p_value), rel=1e-6)
        assert row["hedge_ratio"] == pytest.approx(slope)
        assert row["z_score"] == pytest.approx(spread[-1] / spread.std(ddof=1))
        assert row["half_life"] == (pytest.approx(math.log(0.5, kept)) if kept < 1 else None)
    assert table["q_value"].to_list() == pytest.approx(multipletests(table["p_value"], method="fdr_bh")[1])


def test_a_whole_screen_agrees_with_statsmodels_across_its_blocks(sp500, data):
    result = sp500.pairs(bars=100)
    count = len(result.panel.symbols)
    assert result.table["a", "b"].n_unique() == result.tested == count * (count - 1) // 2 > 120_000
    for a, b, statistic in result.table.sample(60, seed=1)["a", "b", "statistic"].rows():
        expected = coint(*(np.log(result.panel.closes[name].to_numpy()) for name in (a, b)))[0]
        assert statistic == pytest.approx(expected, rel=1e-7)


def test_p_values_are_mackinnons_over_the_whole_range():
    statistics = np.linspace(-25, 3, 300)
    assert p_values(statistics) == pytest.approx([mackinnonp(each, "c", 2) for each in statistics], rel=1e-9)


def test_a_planted_pair_comes_first_with_its_hedge_ratio_and_half_life(lake):
    chance, spread = np.random.default_rng(3), [0.0]
    for _ in range(599):
        spread.append(0.5 ** (1 / 4) * spread[-1] + chance.normal(0, 0.003))
    walks = {f"W{seed}": walk(seed, 600) for seed in range(6)}
    walks["TWIN"] = 3 * walks["W2"] ** 0.8 * np.exp(spread)
    lake.ingest(pl.concat(daily(closes, name) for name, closes in walks.items()))
    result = lake.pairs(bars=600)
    best = result.table.row(0, named=True)
    assert (best["a"], best["b"], (result.table["q_value"] < 0.01).sum()) == ("TWIN", "W2", 1)
    assert best["hedge_ratio"] == pytest.approx(0.8, abs=0.02)
    assert best["half_life"] == pytest.approx(4, abs=1)
    assert result.spread("TWIN", "W2")["z_score"][-1] == pytest.approx(best["z_score"])


def test_splits_and_dividends_are_adjusted_away(lake):
    pasts = [history(1, name) for name in ("AAA", "BBB")]
    lake.ingest(pl.concat(each.frame() for each in pasts))
    adjusted = [each.bars["close"].to_numpy() * each.factors() for each in pasts]
    assert "split" in pl.concat(each.actions for each in pasts)["kind"]
    assert lake.pairs().table["statistic"][0] == pytest.approx(coint(*np.log(adjusted))[0])
    returns = [closes[1:] / closes[:-1] - 1 for closes in adjusted]
    assert lake.correlations().matrix["BBB"].to_list() == pytest.approx([np.corrcoef(*returns)[0, 1], 1])


def test_a_missing_day_is_never_filled_or_shifted(lake):
    holed = daily(walk(2), "HOLED").filter(pl.int_range(120) != 50)
    lake.ingest(pl.concat([daily(walk(0), "AAA"), daily(walk(1), "BBB"), holed]))
    screen = lake.pairs()
    assert (screen.panel.symbols, screen.panel.left_out) == (["AAA", "BBB"], ["HOLED"])
    expected = coint(np.log(np.delete(walk(2), 50)), np.log(np.delete(walk(0), 50)))[0]
    assert lake.pairs(["HOLED", "AAA"]).table["statistic"][0] == pytest.approx(expected)


def test_a_past_day_sees_no_later_bar(lake):
    lake.ingest(pl.concat([daily(walk(0), "AAA"), daily(walk(1), "BBB")]))
    found = lake.pairs(on=sessions(80)[-1], bars=50).table["statistic"][0]
    assert found == pytest.approx(coint(np.log(walk(0)[30:80]), np.log(walk(1)[30:80]))[0])


def test_copies_and_flat_series_get_no_p_value(lake):
    series = {"AAA": walk(0), "COPY": 2 * walk(0), "FLAT": [5] * 120, "OTHER": walk(1)}
    lake.ingest(pl.concat(daily(closes, name) for name, closes in series.items()))
    result = lake.pairs()
    assert (result.tested, result.panel.left_out) == (2, ["FLAT"])
    assert result.table.select("a", "b", "p_value", "q_value").row(-1) == ("AAA", "COPY", None, None)


def test_refusals(lake):
    with pytest.raises(UsageError, match="At least two"):
        lake.pairs()
    lake.ingest(pl.concat(daily([1, 2], f"S{number}") for number in range(1_001)))
    with pytest.raises(UsageError, match="1,001 symbols, and the limit is 1,000"):
        lake.pairs()
    with pytest.raises(UsageError, match="share 2 daily bars"):
        lake.correlations(["S1", "S2"])
    with pytest.raises(UsageError, match="At least two different"):
        lake.pairs(["S1", "s1"])
    with pytest.raises(UsageError, match="from 30 to 5,000 bars"):
        lake.pairs(["S1", "S2"], bars=3)


def test_the_oracles_are_not_loaded_at_run_time(sp500):
    script = "import sys, mdlake; mdlake.Lake(sys.argv[1]).pairs(['KO', 'PEP']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, sp500.path], text=True).split()
    assert "numpy" in loaded and not {"scipy", "statsmodels"} & set(loaded)


def test_a_market_whose_bars_ended_long_ago_is_left_out(lake):
    prices = [10 + at % 7 for at in range(60)]
    old = daily(prices, "SAN.XMAD", date(2019, 3, 4))
    lake.ingest(pl.concat([old, daily(prices, "AAA"), daily(prices[::-1], "BBB")]))
    assert "never changes: SAN.XMAD." in lake.correlations().panel.warnings[0]
