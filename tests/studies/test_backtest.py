"""Portfolios worked out by hand, and what a backtest refuses or warns of."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from mdlake import UsageError
from tests.support import daily, make_lake, sessions

DAYS = sessions(60)  # from Monday 4 March 2024
PICK = "volume == 7"


def picked(closes, symbol, on=(0,), **columns):
    return daily(closes, symbol, volume=[7.0 if at in on else 1e6 for at in range(len(closes))], **columns)


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    """Two weeks and a day. BBB is dearest in the first week, and CCC in the second."""
    lake = make_lake(tmp_path_factory.mktemp("three") / "lake")
    closes = {
        "AAA": [100] * 6 + [120] * 5,
        "BBB": [110] * 6 + [99] * 5,
        "CCC": [90] * 6 + [105] * 4 + [126],
    }
    lake.ingest(pl.concat(daily(each, symbol, volume=1e6) for symbol, each in closes.items()))
    return lake


def test_a_rebalance_buys_the_top_ranks_at_the_next_open(three):
    result = three.backtest(rank="close", top=2, rebalance="weekly", cost_bps=0, cash=1_000)
    assert result.equity.columns == ["date", "equity", "benchmark", "drawdown", "exposure"]
    assert result.equity["date"].to_list() == DAYS[4:11]
    assert result.equity["equity"].to_list() == pytest.approx([1_000, 1_000, *[1_050] * 5])
    assert result.fills["date", "symbol", "value", "reason"].rows() == [
        (DAYS[5], "AAA", 500, "entry"),
        (DAYS[5], "BBB", 500, "entry"),
        (DAYS[10], "BBB", pytest.approx(-450), "rebalance"),
        (DAYS[10], "AAA", pytest.approx(-75), "resize"),
        (DAYS[10], "CCC", pytest.approx(525), "entry"),
    ]
    assert result.trades["profit"].to_list() == pytest.approx([100, -50, 0])
    assert result.orders.is_empty() and result.next_decision == DAYS[14]


def test_the_last_close_of_a_period_gives_orders(three):
    result = three.backtest(rank="close", top=2, rebalance="weekly", cost_bps=0, cash=1_000, end=DAYS[9])
    assert result.orders["action", "symbol", "reason", "shares"].rows() == [
        ("sell", "AAA", "resize", pytest.approx(75 / 120)),
        ("sell", "BBB", "rebalance", pytest.approx(500 / 110)),
        ("buy", "CCC", "entry", pytest.approx(5)),
    ]


def test_unfilled_places_stay_in_cash_and_a_null_rank_is_never_bought(three):
    result = three.backtest(rank="sqrt(close - 95)", top=4, rebalance="weekly", cost_bps=0, end=DAYS[5])
    assert result.holdings["symbol", "weight"].rows() == [("AAA", 0.25), ("BBB", 0.25)]
    assert result.equity["exposure"].to_list() == [0, 0.5]
    assert any("1 of 3 hits were not traded" in each for each in result.warnings)


def test_costs_never_overdraw_the_cash(three):
    result = three.backtest(rank="close", top=2, rebalance="weekly", cost_bps=100, cash=1_000, end=DAYS[5])
    assert result.fills["value"].to_list() == pytest.approx([500, 495 / 1.01])


def test_a_hit_takes_a_free_place_best_rank_first(three):
    result = three.backtest(rank="-close", top=1, exit="close > 104", cost_bps=0)
    # CCC keeps its place until its exit holds, and BBB is the cheapest at that close.
    assert result.trades["symbol", "entry_date", "exit_date"].rows() == [
        ("CCC", DAYS[1], DAYS[7]),
        ("BBB", DAYS[7], None),
    ]


def test_a_short_portfolio_gains_what_the_price_loses(three):
    result = three.backtest("symbol == 'BBB'", top=1, short=True, cost_bps=0)
    assert result.equity["equity"][-1] == pytest.approx(110_000)
    assert result.positions["shares"].item() == pytest.approx(-100_000 / 110)


def test_a_short_portfolio_ends_when_it_has_lost_everything(lake):
    lake.ingest(picked([100 * 1.2**at for at in range(9)], "AAA"))
    gapped = picked([100, 100, 250, 260], "GAP", ())
    lake.ingest(gapped)
    daily_short = lake.backtest("symbol == 'GAP'", top=1, short=True, rebalance="daily", cost_bps=0)
    assert (
        daily_short.equity["equity"].to_list() == [100_000, 100_000, -50_000]
        and daily_short.fills.height == 1
    )
    result = lake.backtest(PICK, top=1, short=True, cost_bps=0)
    assert result.equity["date"][-1] == DAYS[5] and result.summary["cagr"].item() == -1
    assert any("lost everything" in each for each in result.warnings)


def test_the_figures_follow_from_the_equity(lake):
    closes = [100, 100, 110, 99, 104, 112, 111] + [111] * 13 + [120, 118]
    lake.ingest(pl.concat([picked(closes, "AAA"), daily([50 + at for at in range(22)], "SPY")]))
    result = lake.backtest(PICK, top=1, cost_bps=0)
    returns, years = np.diff(closes) / closes[:-1], (DAYS[21] - DAYS[0]).days / 365.25
    expected = {
        "cagr": 1.18 ** (1 / years) - 1,
        "volatility": returns.std(ddof=1) * 252**0.5,
        "sharpe": returns.mean() / returns.std(ddof=1) * 252**0.5,
        "max_drawdown": -0.1,
        "exposure": 1,
        "turnover": 0.5 / years,
    }
    assert result.summary.select(*expected).row(0, named=True) == pytest.approx(expected)
    assert result.drawdowns.row(0) == (DAYS[2], DAYS[3], DAYS[5], pytest.approx(-0.1), 2)
    march, april = result.by_month["return", "benchmark"].rows()
    assert (*march, *april) == pytest.approx((0.11, 68 / 50 - 1, 118 / 111 - 1, 71 / 68 - 1))
    assert result.by_year["return"].item() == pytest.approx(0.18)


@pytest.mark.parametrize(("reason", "freed"), [("delisted", 4), ("data ended", 14)])
def test_a_holding_whose_bars_end_is_sold_at_its_last_close(lake, reason, freed):
    lake.ingest(pl.concat([picked([10, 10, 9, 8], "LOSER"), picked([10] * 40, "NEXT", range(1, 40))]))
    if reason == "delisted":
        lake.delist("LOSER", on=DAYS[4])
    result = lake.backtest(PICK, top=1, cost_bps=0)
    assert result.trades["reason", "exit", "exit_date"].row(0) == (reason, 8, DAYS[freed])
    assert result.trades["entry_date"][1] == DAYS[freed + 1]
    assert result.equity["equity"][-1] == pytest.approx(80_000)
    assert any("LOSER" in each and "last close" in each for each in result.warnings)


def test_a_long_halt_does_not_hide_the_loss_at_its_end(lake):
    halted = picked([10] * 20 + [8] * 10, "HALT").filter(~pl.col("date").is_between(DAYS[3], DAYS[19]))
    lake.ingest(pl.concat([halted, daily([10] * 30)]))
    result = lake.backtest(PICK, top=1, cost_bps=0)
    assert result.equity["equity"].to_list() == pytest.approx([100_000] * 20 + [80_000] * 10)
    assert result.trades["reason", "exit", "profit"].row(0) == ("resumed", 8, pytest.approx(-20_000))


def test_an_entry_with_no_bar_lapses_and_a_large_one_is_named(lake):
    holed = picked([10] * 4, "HOLED").filter(pl.col("date") != DAYS[1])
    lake.ingest(pl.concat([holed, picked([0.1] * 4, "THIN")]))
    result = lake.backtest(PICK, top=2, hold=9)
    assert result.trades["symbol"].to_list() == ["THIN"]
    assert any("1 order to enter" in each for each in result.warnings)
    assert any(f"THIN 50% on {DAYS[1]}" in each for each in result.warnings)


def test_a_fill_on_a_day_without_volume_is_named(lake):
    lake.ingest(daily([10, 11, 12, 13], volume=[7.0, 1e6, 0, 1e6]))
    assert any(f"AAA on {DAYS[2]}" in each for each in lake.backtest(PICK, hold=2).warnings)


def test_only_members_are_bought_and_one_that_left_can_still_be_sold(lake):
    closes = [10] * 8 + [11] * 4
    lake.ingest(pl.concat([picked(closes, "LEAVER"), picked(closes, "JOINER", [0, 5]), daily([12] * 12)]))
    lake.add_members("mine", "AAA")
    lake.add_members("mine", "LEAVER", end=DAYS[3])
    lake.add_members("mine", "JOINER", start=DAYS[4])
    columns = ["symbol", "entry_date", "exit_date"]
    assert lake.backtest(PICK, exit="close > 10", universe="mine").trades[columns].rows() == [
        ("LEAVER", DAYS[1], DAYS[9]),
        ("JOINER", DAYS[6], DAYS[9]),
    ]
    # It has no rank outside the universe, so a ranked exit closes it at once.
    ranked = lake.backtest(PICK, exit="rank(close) > 5", universe="mine").trades
    assert ranked["exit_date"].to_list() == [DAYS[5], None]


def test_several_currencies_are_converted_or_refused(lake):
    lake.ingest(pl.concat([picked([10] * 6, "AAA"), picked([20] * 6, "SAP.DE")]))
    own = lake.backtest("currency == 'EUR'", top=1, cost_bps=0)
    assert (own.currency, own.equity["equity"][-1]) == ("EUR", 100_000)
    with pytest.raises(UsageError, match="mdlake add USD-EUR"):
        lake.backtest(PICK, top=2)
    lake.ingest(daily([1.0, 1.0, 1.0, 1.1, 1.1, 1.1], "EUR-USD"))
    mixed = lake.backtest(PICK, top=2, cost_bps=0)
    assert (mixed.currency, mixed.exchange_rates) == ("USD", ["EUR-USD"])
    # A day uses the rate of the close before it.
    assert mixed.equity["equity"].to_list() == pytest.approx([100_000] * 4 + [105_000] * 2)


def test_each_market_decides_at_its_own_last_close_and_trades_at_its_own_next_open(lake):
    days = [DAYS[0] + timedelta(days=at) for at in range(37)]
    coin = daily([10] * 37, "BTC-USDT", date=days)
    lake.ingest(pl.concat([coin, daily([10] * 26)]))
    # March 2024 ended on a Sunday, after Good Friday.
    trades = lake.backtest(top=2, rebalance="monthly", hold=6).trades
    assert trades["symbol", "entry_date", "exit_date"].rows() == [
        ("AAA", date(2024, 4, 1), date(2024, 4, 8)),
        ("BTC-USDT", date(2024, 4, 1), date(2024, 4, 6)),
    ]


def test_a_purchase_waits_for_the_sale_on_a_closed_market_that_pays_for_it(lake):
    days = [DAYS[0] + timedelta(days=at) for at in range(10)]
    coin = daily([9] * 4 + [11] * 6, "BTC-USDT", date=days)  # it is the dearer from Friday on
    lake.ingest(pl.concat([coin, daily([10] * 8)]))
    fills = lake.backtest(rank="close", top=1, rebalance="daily", cost_bps=0).fills
    assert fills["date", "symbol", "value"].rows() == [
        (DAYS[1], "AAA", 100_000),
        (DAYS[5], "AAA", -100_000),
        (DAYS[5], "BTC-USDT", 100_000),
    ]


def test_a_weekend_delays_no_orders_but_a_market_that_lags_is_named(lake):
    days = [DAYS[0] + timedelta(days=at) for at in range(9)]
    lake.ingest(pl.concat([daily([10] * 7, "BTC-USDT", date=days[:7]), daily([10] * 5)]))
    sunday = lake.backtest(top=2, rebalance="weekly")
    assert sunday.orders["symbol"].to_list() == ["AAA", "BTC-USDT"]
    lake.ingest(daily([10] * 6))
    assert any("CRYPTO end before" in each for each in lake.backtest(top=2, rebalance="weekly").warnings)


def test_markets_with_different_weekends_have_more_sessions_a_year(lake):
    days = [day for at in range(28) if (day := DAYS[0] + timedelta(days=at)).weekday() not in (4, 5)]
    lake.ingest(pl.concat([daily([10, 11] * 9), daily([10] * len(days), "2222.SR", date=days)]))
    result = lake.backtest("symbol == 'AAA'", top=1)
    daily_volatility = result.equity["equity"].pct_change().std()
    assert 295 < (result.summary["volatility"].item() / daily_volatility) ** 2 < 315


def test_outliving_other_members_is_no_edge(lake):
    rising = [100 * 1.01**at for at in range(61)]
    bars = [daily(rising[1:], f"S{each}", open=rising[:-1], low=rising[:-1]) for each in range(6)]
    lake.ingest(pl.concat(each.head(60 if at < 2 else 5 + at) for at, each in enumerate(bars)))
    assert lake.backtest("symbol == 'S0'", top=1).summary["excess"].item() == pytest.approx(0, abs=1e-9)


def test_no_trade_gives_frames_of_the_same_shape(three):
    empty, full = three.backtest("close > 999", hold=2), three.backtest(hold=2)
    assert (empty.rating, "no hit" in empty.verdict) == ("unrated", True)
    for name in ("summary", "equity", "trades", "fills", "holdings", "orders", "positions", "drawdowns"):
        assert getattr(empty, name).schema == getattr(full, name).schema, name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"entry": None}, "must be text"),
        ({"top": 0}, "number of positions"),
        ({"rebalance": "montly"}, "monthly"),
        ({"hold": 2.5}, "whole number of sessions"),
        ({"cash": float("nan")}, "starting cash"),
        ({"cost_bps": -1}, "basis points"),
        ({"stop": "close < 5"}, "distance in price"),
        ({"rank": "symbol"}, "must be a number"),
        ({"start": "2030-01-01"}, "no daily bars"),
        ({"start": "2024-02-01", "end": "2024-01-01"}, "after the end"),
        ({"params": {"n": [1]}}, "No expression uses the parameter n"),
        ({"params": {"close": [1]}}, "already has a meaning"),
        ({"rank": "returns(n)", "params": {"n": []}}, "one or more numbers"),
        ({"rank": "returns(n)", "params": {"n": "1,2"}}, "one or more numbers"),
        ({"rank": "returns(n)", "params": {"n": range(10**9)}}, "the limit is 500"),
    ],
)
def test_refusals(three, options, message):
    with pytest.raises(UsageError, match=message):
        three.backtest(**options)
