"""Corrections beside gaps, fixes, other providers, merges, undo and intraday bars."""

from datetime import UTC, datetime, time, timedelta

import polars as pl
import pytest
from pytest import approx

from tests.fakes.exchanges import FakeBinance, FakeKraken
from tests.pipeline.convergence.test_corrections import DAYS, WALK, doubts, nights, split_on
from tests.support import PRICES, Clock, Desk, actions, closes, column, daily, intraday, make_lake

pytestmark = pytest.mark.filterwarnings("ignore::mdlake.DoubtWarning")
EVERY_NIGHT = "[refresh]\naudit_days = 1\nfundamentals_days = 0\n"


@pytest.fixture
def desk(tmp_path, yahoo):
    return Desk(tmp_path, yahoo, EVERY_NIGHT)


def test_an_audit_fills_a_gap_at_once_unless_the_bars_around_it_change_too(desk):
    for symbol in ("AAA", "BBB"):
        desk.serve(daily(WALK, symbol).remove(pl.col("date") == DAYS[30]))
    nights(desk, 59)
    desk.serve(daily(WALK))
    desk.serve(daily([close * 1.05 for close in WALK[:40]] + WALK[40:], "BBB"))
    report = nights(desk, 60)
    assert (closes(desk.lake), closes(desk.lake, "BBB")) == (WALK[:61], WALK[:30] + WALK[31:61])
    assert report.doubts.select("symbol", "cause").rows() == [("BBB", "changed history")]
    assert report.corrections.is_empty()


def test_fixing_every_disputed_bar_settles_the_doubt(desk):
    desk.serve(daily([*WALK[:10], 111, 112, *WALK[12:]]))
    nights(desk, 59)
    desk.serve(daily(WALK))
    nights(desk, 60)
    for day in (10, 11):
        assert doubts(desk) == ["changed history"]
        desk.lake.fix("AAA", DAYS[day], **dict.fromkeys(PRICES, 105))
    assert (doubts(desk), desk.lake.sql("from pending_corrections").height) == ([], 0)


def test_a_confirmed_move_that_is_revised_is_in_doubt_again(tmp_path, yahoo):
    desk = Desk(tmp_path, yahoo, "[refresh]\nfundamentals_days = 0")
    desk.serve(daily([100] * 60 + [40] * 2))
    assert nights(desk, 59, 60, 61).doubts.is_empty()
    desk.serve(daily([100] * 60 + [28] * 2))
    nights(desk, 61)
    assert (closes(desk.lake)[60], doubts(desk)) == (28, ["large move"])


def test_undo_takes_a_unit_back_with_its_prices(desk):
    def state():
        return column(desk.lake, "select currency from instruments")[0], closes(desk.lake, "FUND.XLON")[0]

    pence = daily([close * 200 for close in WALK[:15]], "FUND.L")
    desk.serve(pence, zone="Europe/London", currency="GBp")
    nights(desk, 12)
    desk.serve(pence.with_columns(pl.col(PRICES) / 100), zone="Europe/London", currency="GBP")
    report = nights(desk, 13, 14)
    assert sorted(report.corrections["kind"]) == ["bar", "unit"]
    undone = desk.lake.undo(report.run)
    assert state() == ("GBp", 20_000)
    desk.lake.undo(undone.run)
    assert state() == ("GBP", 200)


def test_the_history_that_a_merge_brings_is_audited(desk):
    desk.serve(daily([*WALK[:10], 111, *WALK[11:50]], "OLD"))
    nights(desk, 49)
    desk.serve(daily(WALK, "NEW"))
    desk.refresh(DAYS[55], "NEW", start=DAYS[50])
    desk.lake.merge("OLD", "NEW")
    nights(desk, 56, 57)
    assert closes(desk.lake, "NEW") == WALK[:58]


def hourly(prices):
    """Seven bars a session at the day's price, from the first day of summer time on."""
    days = zip(DAYS[5:], prices[5:], strict=False)
    return pl.concat(
        intraday([price] * 7, datetime.combine(day, time(13, 30), UTC), 60) for day, price in days
    )


def test_intraday_bars_follow_a_corrected_split(tmp_path, yahoo):
    """One has a split listed a day late, one is unscaled at first, and one is rescaled for two nights."""
    desk, traded = Desk(tmp_path, yahoo, f"{EVERY_NIGHT}intraday_first_days = 20"), split_on(52, 2)
    split = actions((DAYS[52], "split", 2))

    def serve(symbol, prices, events=None, hours=None, **options):
        yahoo.serve(symbol, daily(prices), events, **options)
        yahoo.serve(symbol, hourly(hours or prices), timeframe="1h", **options)

    serve("MOVED", split_on(53, 2), actions((DAYS[53], "split", 2)))
    serve("UNSCALED", traded, split, scaled=True)
    serve("RESCALED", traded, split)
    desk.lake.add(["MOVED", "UNSCALED", "RESCALED"], timeframes=["1d", "1h"])
    nights(desk, 57)
    assert desk.lake.quarantine().filter(timeframe="1h").height > 30
    serve("MOVED", traded, split)
    serve("UNSCALED", traded, split)
    serve("RESCALED", [close / 2 for close in traded], split, traded)
    nights(desk, 58, 59)
    serve("RESCALED", traded, split)
    nights(desk, 60, 61)
    expected = [close for close in traded[45:62] for _ in range(7)]
    for symbol in ("MOVED", "UNSCALED", "RESCALED"):
        assert closes(desk.lake, symbol, timeframe="1h")[-len(expected) :] == approx(expected), symbol
    assert desk.lake.quarantine().is_empty()


class Coins:
    """A lake with one pair, which Binance and Kraken both serve."""

    def __init__(self, path, binance, kraken):
        self.binance, self.kraken, self.clock = binance, kraken, Clock()
        self.lake = make_lake(path, self.clock, EVERY_NIGHT, binance=binance, kraken=kraken)
        self.days = [DAYS[0] + timedelta(days=day) for day in range(len(WALK))]
        for exchange in (binance, kraken):
            self.serve(exchange, WALK)
        self.lake.add("ETH/USDT")

    def serve(self, exchange, prices):
        exchange.serve("ETH/USDT", daily(prices, date=self.days))

    def refresh(self, day):
        now = datetime.combine(self.days[day + 1], time(3), UTC)
        self.clock.now = self.binance.now = self.kraken.now = now
        return self.lake.refresh()


@pytest.fixture
def coins(tmp_path):
    with FakeBinance() as binance, FakeKraken() as kraken:
        yield Coins(tmp_path, binance, kraken)


def test_a_new_provider_that_agrees_with_the_lake_closes_the_old_ones_quarantine(coins):
    coins.refresh(59)
    coins.serve(coins.binance, [close * 2 for close in WALK])
    assert "quarantined bars" in coins.refresh(60).doubts["cause"]
    settings = coins.lake.path / "lake.toml"
    settings.write_text(f'{settings.read_text()}\n[routes]\ncrypto = "kraken"\n')
    coins.refresh(61)
    assert (doubts(coins), coins.lake.quarantine().height) == ([], 0)
    assert closes(coins.lake, "ETH-USDT") == WALK[:62]


def test_no_pair_is_audited_in_turn_while_its_exchanges_quota_is_scarce(coins):
    coins.refresh(59)
    coins.binance.fail(429)
    assert coins.refresh(59).failures["cause"].to_list() == ["rate limited"]
    coins.binance.heal()
    assert coins.refresh(61).received < 15
    assert coins.refresh(70).received > 70
