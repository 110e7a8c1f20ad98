"""Run each recipe as docs/cookbook.md prints it, and compare the result with pandas and TA-Lib.

The market is made up, with splits, dividends and illiquid stocks. Frames have a column for each stock.
"""

import io
import re
import shlex
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import talib

from tests.cli.terminal import run
from tests.fakes.sec import FakeSec, company
from tests.support import Clock, daily, make_lake, night_of, sessions

PAGE = (Path(__file__).parents[2] / "docs" / "cookbook.md").read_text(encoding="utf-8")
RECIPES = {
    title: shlex.split(command.replace("\\\n", ""))[1:]
    for title, command in re.findall(r"(?ms)^### (.*?)\n.*?```sh\n(.*?)```", PAGE)
}
DAYS = sessions(540, date(2023, 1, 3))
FIRST = DAYS[300]  # every scan has warmed up by then
STOCKS = [f"S{number:02}" for number in range(40)]


def frame(values):
    return pd.DataFrame(values, DAYS, [*STOCKS, "SPY"])


random, shape = np.random.default_rng(20), (len(DAYS), len(STOCKS) + 1)
sizes = np.linspace(0.03, 0.006, shape[1])
split, paid = frame(np.ones(shape)), frame(np.zeros(shape))
split.iloc[350, 3:40:4] = 2
paid.iloc[30::63, 20:40] = np.linspace(0.002, 0.012, 20)  # as a share of the close before
# These are the adjusted bars. The lake is given them as they traded.
close = frame(60 * np.exp((random.normal(0.0008, sizes, shape)).cumsum(axis=0)))
open_ = close.shift().fillna(close) * np.exp(random.normal(0, sizes / 3, shape))
high = np.maximum(open_, close) * (1 + random.uniform(0, sizes, shape))
low = np.minimum(open_, close) * (1 - random.uniform(0, sizes, shape))
volume = frame(np.exp(random.normal(13, 0.5, shape)).round())
volume[STOCKS[5::8]] //= 1000
to_traded = (1 - paid).cumprod() / split.cumprod()
dividend = paid * (close * to_traded).shift().fillna(0)
turnover = close * to_traded * volume.rolling(20).mean() * split.cumprod()
liquid = (turnover > 1e6) & (close * to_traded > 5)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    prices = {"open": open_, "high": high, "low": low, "close": close}
    columns = {name: values * to_traded for name, values in prices.items()}
    columns |= {"volume": volume * split.cumprod(), "split": split, "dividend": dividend}
    bars = (
        pl.DataFrame(
            {"symbol": symbol, "date": DAYS}
            | {name: each[symbol].to_numpy() for name, each in columns.items()}
        )
        for symbol in close
    )
    lake = make_lake(tmp_path_factory.mktemp("cookbook"), Clock(night_of(DAYS[-1])), "[features]\n[scans]\n")
    assert lake.ingest(pl.concat(bars)).inserted == close.size
    return lake


def result(lake, title, *options):
    ended = run("--lake", lake.path, *RECIPES[title], *options, "--format", "csv")
    assert ended.returncode == 0, ended.stderr
    return pl.read_csv(io.StringIO(ended.stdout), try_parse_dates=True)


def mean(bars):
    return close.rolling(bars).mean()


def gain(bars):
    return close / close.shift(bars) - 1


def percentile(values):
    ranks = values[STOCKS].rank(axis=1)  # SPY is a fund, so it has no peers
    return 100 * (ranks - 1).div(ranks.count(axis=1) - 1, axis=0).reindex_like(close)


def rating():
    return percentile((2 * gain(63) + gain(126) + gain(189) + gain(252)).where(liquid))


def trend_template():
    stacked = (close > mean(50)) & (mean(50) > mean(150)) & (mean(150) > mean(200))
    placed = (close / low.rolling(252).min() >= 1.3) & (close / high.rolling(252).max() >= 0.75)
    return stacked & (mean(200).diff(21) > 0) & placed & (rating() >= 70)


def fast_movers():
    month, quarter, half = (percentile(gain(bars)) >= 98 for bars in (21, 63, 126))
    return (month | quarter | half) & ((high / low).rolling(20).mean() > 1.04) & (turnover > 10e6)


def strength_line():
    line = close.div(close["SPY"], axis=0)
    return (line == line.rolling(252).max()) & (close < close.rolling(252).max()) & (close.columns != "SPY")


def pocket_pivot():
    beats = [(volume > volume.shift(ago)) | (gain(1).shift(ago) >= 0) for ago in range(1, 11)]
    uptrend = (close > mean(50)) & (mean(50) > mean(200))
    return (gain(1) > 0) & uptrend & (low / mean(10) <= 1.02) & np.all(beats, axis=0)


def narrow_inside_day():
    span = high - low
    return (span == span.rolling(7).min()) & (high.diff() < 0) & (low.diff() > 0)


def crossed(line):
    return (close > line) & (close <= line).shift(fill_value=False)


def anchored_vwap():
    def since_the_high(values):
        return values.groupby(highs[values.name]).cumsum()

    highs = (high == high.cummax()).cumsum()
    line = ((high + low + close) / 3 * volume).apply(since_the_high) / volume.apply(since_the_high)
    return crossed(line) & (frame(np.ones(shape)).apply(since_the_high) > 20)


def supertrend_flip():
    lines = [
        talib.SUPERTREND(*(bars[each].to_numpy() for bars in (high, low, close)), 10, 3)[0] for each in close
    ]
    return crossed(frame(np.transpose(lines)))


def high_yield():
    in_first_shares = (dividend * split.cumprod()).set_axis(pd.to_datetime(DAYS))
    days = in_first_shares.index
    sums = [in_first_shares[(days > day - pd.DateOffset(years=1)) & (days <= day)].sum() for day in days]
    year = frame(np.array(sums)) / split.cumprod()
    return (year / (close * to_traded) > 0.03) & (close > mean(200))


SCANS = {
    "Relative strength rating": lambda: rating() >= 90,
    "Trend template": trend_template,
    "Fast movers": fast_movers,
    "Relative strength line at a new high": strength_line,
    "Donchian breakout": lambda: (
        (close > high.shift().rolling(55).max()) & (volume > 1.5 * volume.shift().rolling(50).mean())
    ),
    "Pocket pivot": pocket_pivot,
    "NR7 inside day": narrow_inside_day,
    "Anchored VWAP": anchored_vwap,
    "SuperTrend flip": supertrend_flip,
    "Dividend yield": high_yield,
}


def test_every_recipe_has_a_test():
    source = Path(__file__).read_text(encoding="utf-8")
    assert len(RECIPES) == PAGE.count("```sh")
    assert [title for title in RECIPES if f'"{title}"' not in source] == []


@pytest.mark.parametrize("title", SCANS)
def test_a_scan_finds_the_same_hits_on_every_day(lake, title):
    hits = (SCANS[title]() & liquid).loc[FIRST:].stack()
    expected = set(hits[hits].index)
    assert len(expected) >= 10
    assert set(result(lake, title, "--start", FIRST).select("date", "symbol").rows()) == expected


def test_growth_at_a_reasonable_price(tmp_path):
    # Each earns 4.80 a share after 4.00, so its PEG is 1 at a price of 96. The revenue of SLOW stands still.
    prices = {"LOW": 48, "FAIR": 95, "DEAR": 97, "SLOW": 20}
    with FakeSec() as sec:
        lake = make_lake(tmp_path, Clock(night_of(date(2024, 3, 1))), sec.settings)
        for cik, symbol in enumerate(prices, 1):
            facts = company(cik, symbol, years=(2022, 2023))
            if symbol == "SLOW":
                for fact in facts["facts"]["us-gaap"]["Revenues"]["units"]["USD"]:
                    fact["val"] = 100e6 * int(fact["end"][5:7]) / 3
            sec.serve(symbol, facts)
        lake.ingest(
            pl.concat(
                daily([price] * 42, symbol, date(2024, 1, 2), volume=1e6) for symbol, price in prices.items()
            )
        )
        lake.refresh_fundamentals()
    hits = result(lake, "Growth at a reasonable price")
    assert hits["symbol"].to_list() == ["LOW", "FAIR"]
    assert hits["peg"].to_list() == pytest.approx([48 / 4.8 / 20, 95 / 4.8 / 20])


def trades_of(entry, exit, rank):
    """Fill ten places day by day, and return each trade's symbol, entry day and exit day."""
    held, closed = {}, set()
    entry, exit, rank = (each.to_numpy() for each in (entry & liquid & rank.notna(), exit, rank))
    for day, following in enumerate(DAYS[1:]):
        leaving = [stock for stock in held if exit[day, stock]]
        hits = [stock for stock in np.argsort(-rank[day]) if entry[day, stock] and stock not in held]
        closed |= {(close.columns[stock], held.pop(stock), following) for stock in leaving}
        held |= dict.fromkeys(hits[: 10 - len(held)], following)
    return closed


def closed_trades(lake, title):
    trades = result(lake, title, "--table", "trades").filter(pl.col("reason") != "still open")
    assert trades.height >= 20
    return trades


def test_rsi_2_makes_the_same_trades(lake):
    rsi = close.apply(lambda each: talib.RSI(each.to_numpy(), 2))
    trades = closed_trades(lake, "RSI-2 pullback").select("symbol", "entry_date", "exit_date")
    assert set(trades.rows()) == trades_of((rsi < 5) & (close > mean(200)), close > mean(5), -rsi)


def test_the_grid_makes_the_trades_of_its_best_combination(lake):
    grid = result(lake, "A grid of parameters", "--table", "grid")
    assert set(grid.select("n", "m").rows()) == {(20, 10), (20, 20), (55, 10), (55, 20)}
    n, m = grid.filter("best").select("n", "m").row(0)
    trades = closed_trades(lake, "A grid of parameters").select("symbol", "entry_date", "exit_date")
    up, down = close > high.shift().rolling(n).max(), close < low.shift().rolling(m).min()
    assert set(trades.rows()) == trades_of(up, down, gain(126))


MONTH_STARTS = [day for day in range(1, len(DAYS)) if DAYS[day].month != DAYS[day - 1].month]


def test_momentum_holds_last_years_winners(lake):
    holdings = result(lake, "12-1 momentum", "--table", "holdings")
    momentum = (close.shift(21) / close.shift(252)).where(liquid)
    for day in (day for day in MONTH_STARTS if day > 252):
        held = holdings.filter(date=DAYS[day])["symbol"]
        assert set(held) == set(momentum.iloc[day - 1].nlargest(20).index)


def test_the_turn_of_the_month_holds_three_sessions(lake):
    trades = closed_trades(lake, "Turn of the month")
    assert trades.select("entry_date", "exit_date").rows() == [
        (DAYS[day], DAYS[day + 2]) for day in MONTH_STARTS
    ]
    gross = np.array([close["SPY"].iloc[day + 2] / open_["SPY"].iloc[day] for day in MONTH_STARTS])
    assert trades["return"].to_list() == pytest.approx(gross * 0.9995 / 1.0005 - 1, abs=1e-4)


def test_low_volatility_has_the_same_rank_correlations(lake):
    calm, later = -np.log(close).diff().rolling(252).std(), close.shift(-21) / open_.shift(-1)
    expected = calm[STOCKS].rank(axis=1).corrwith(later[STOCKS].rank(axis=1), axis=1).dropna()
    assert dict(result(lake, "Low volatility", "--table", "ic").select("date", "ic").rows()) == pytest.approx(
        expected.to_dict()
    )
