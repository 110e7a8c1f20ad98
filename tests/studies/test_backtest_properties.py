"""What holds for any backtest, on seeded markets with splits, dividends, missing bars and halts."""

import random
from functools import cache

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.histories import history
from tests.support import PRICES, make_lake

STRATEGIES = [
    {"rank": "returns(5)", "top": 3, "rebalance": "weekly", "stop": "atr(5)"},
    {"rank": "-returns(3)", "top": 2, "rebalance": "daily", "short": True, "cost_bps": 20},
    {"entry": "rsi(3) < 45", "rank": "-rsi(3)", "top": 4, "exit": "rsi(3) > 70", "target": "0.04 * close"},
    {"entry": "percentile(returns(4)) > 50", "top": 3, "hold": 7, "short": True, "stop": "0.05 * close"},
]
each_strategy = pytest.mark.parametrize("strategy", STRATEGIES, ids=range(len(STRATEGIES)))


@cache
def market():
    """Return the bars as traded, and the same bars with every action already in their prices."""
    chance, traded, adjusted = random.Random(0), [], []
    for number in range(8):
        past = history(number, f"S{number}", 120)
        days = past.bars["date"].to_list()
        busy = {days[days.index(day) - back] for day in past.actions["date"] for back in (0, 1)}
        holes = {0: days[70:], 1: days[40:58]}.get(number) or chance.sample(days[:-1], 4)
        kept = ~pl.col("date").is_in(list(set(holes) - (busy if number else set())))
        traded.append(past.frame().filter(kept))
        adjusted.append(past.bars.with_columns(pl.col(PRICES) * pl.Series(past.factors())).filter(kept))
    return pl.concat(traded), pl.concat(adjusted)


@pytest.fixture(scope="module")
def lakes(tmp_path_factory):
    traded, adjusted = market()
    days = traded["date"].unique().sort()
    frames = {"whole": traded, "adjusted": adjusted}
    frames |= {days[at]: traded.filter(pl.col("date") <= days[at]) for at in (33, 53, 76, 101)}
    found = {name: make_lake(tmp_path_factory.mktemp("lake")) for name in frames}
    for name, lake in found.items():
        lake.ingest(frames[name])
    return found


@each_strategy
def test_cash_and_holdings_add_up_to_the_equity(lakes, strategy):
    result = lakes["whole"].backtest(**strategy)
    paid = result.fills.group_by("date").agg(paid=(pl.col("value") + pl.col("cost")).sum())
    closes = market()[0].select("symbol", "date", "close").sort("date")
    held = result.holdings.join_asof(closes, on="date", by="symbol", check_sortedness=False)
    values = held.group_by("date").agg(held=(pl.col("shares") * pl.col("close")).sum())
    days = result.equity.join(paid, "date", "left").join(values, "date", "left").sort("date").fill_null(0)
    cash = 100_000 - days["paid"].cum_sum()
    assert result.trades.height > 20 and cash.min() > -1e-6
    assert (cash + days["held"]).to_list() == pytest.approx(days["equity"].to_list(), rel=1e-11)
    assert (days["held"].abs() / days["equity"]).to_list() == pytest.approx(days["exposure"].to_list())
    assert result.trades["profit"].sum() == pytest.approx(days["equity"][-1] - 100_000)
    traded = result.fills.filter(pl.col("reason") != "resumed")
    assert (traded["shares"] * traded["price"]).to_list() == pytest.approx(traded["value"].to_list())


@each_strategy
def test_splits_and_dividends_change_no_result(lakes, strategy):
    traded, adjusted = (lakes[name].backtest(**strategy) for name in ("whole", "adjusted"))
    assert not traded.trades["entry"].equals(adjusted.trades["entry"])
    for name in ("equity", "summary", "random"):
        assert_frame_equal(getattr(traded, name), getattr(adjusted, name), rel_tol=1e-9)
    assert_frame_equal(*(each.trades.drop("entry", "exit") for each in (traded, adjusted)), rel_tol=1e-9)


@each_strategy
def test_cutting_the_data_changes_no_earlier_order(lakes, strategy):
    whole = lakes["whole"].backtest(**strategy)
    for day in [each for each in lakes if not isinstance(each, str)]:
        cut = lakes[day].backtest(**strategy)
        for name in ("fills", "equity", "holdings"):
            assert_frame_equal(
                getattr(cut, name), getattr(whole, name).filter(pl.col("date") <= day), rel_tol=1e-9
            )
        assert_frame_equal(cut.orders, lakes["whole"].backtest(**strategy, end=day).orders, rel_tol=1e-9)
        # The orders are what the next open trades. If one of them has no bar there, the cash may fall short.
        following = whole.equity.filter(pl.col("date") > day)["date"][0]
        filled = whole.fills.filter(pl.col("reason").is_in(["entry", "exit", "rebalance"]), date=following)
        ordered = cut.orders.filter(pl.col("reason") != "resize")
        possible = ordered.join(market()[0].filter(date=following), "symbol").height == ordered.height
        made, wanted = ({*each["symbol", "reason"].rows()} for each in (filled, ordered))
        assert made == wanted if possible else made < wanted
