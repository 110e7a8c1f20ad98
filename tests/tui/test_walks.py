"""Whole mornings, from screen to screen."""

import asyncio
import threading

import pytest

from mdlake import Lake
from mdlake.events import Progress
from tests.fakes.sockets import LiveBinance, price_of
from tests.live.support import BTC, live_lake, streaming
from tests.support import Clock, Desk, closes, daily, night_of, sessions
from tests.tui.driver import browsing

pytestmark = pytest.mark.asyncio
DAYS = sessions(40)
HOSTILE = "[bold]down[/] [/] [@click=app.quit]x"


@pytest.fixture
def desk(tmp_path, yahoo):
    desk = Desk(tmp_path / "lake", yahoo, '[scans]\ndear = "close > 100"\n')
    for symbol in ("AAA", "BBB"):
        desk.serve(daily(range(101, 141), symbol))
    desk.refresh(DAYS[30])
    return desk


def fail_bbb(desk):
    desk.yahoo.fail(500, body=HOSTILE, when=lambda path, _: "BBB" in path)
    assert desk.refresh(DAYS[31]).failed == 1
    desk.yahoo.heal()


async def test_from_a_failed_run_to_its_gap_and_back_into_the_scan(desk):
    fail_bbb(desk)
    async with browsing(desk.lake, (120, 30)) as user:
        assert "NOT TRUSTED" in user.text
        assert "!!" in user.line("Failed") and "BBB" in user.line("Failed")
        await user.press("5")
        assert "dropped" in user.line("BBB") and "Left out as stale, with no bar that day: 1." in user.text
        await user.press("1", "j", "j", "enter")
        assert user.view.details.current["symbol"] == "BBB" and "failed" in user.line("BBB")
        await user.press("enter")
        assert "Gaps of BBB" in user.text
        assert (user.view.gaps.current["first"], user.view.gaps.current["bars"]) == (DAYS[31], 1)
        await user.press("f")
        assert "BBB has no gap" in user.text
        await user.press("5")
        assert "still in" in user.line("BBB") and "132" in user.line("BBB")
    assert closes(desk.lake, "BBB")[-1] == 132


async def test_a_retry_fetches_only_what_failed_and_an_undo_asks_first(desk):
    fail_bbb(desk)
    async with browsing(desk.lake) as user:
        await user.press("2", "t")
        assert desk.lake.report(3).items["symbol"].to_list() == ["BBB"]
        assert len(closes(desk.lake, "BBB")) == 32
        await user.press("u")
        assert "Undo run 3" in user.text
        await user.press("enter")
        assert desk.lake.runs().height == 3
        await user.press("u", "y")
        assert "undo" in user.text
    assert len(closes(desk.lake, "BBB")) == 31


async def test_browsing_while_another_writer_refreshes(desk):
    writer = Lake(desk.lake.path, clock=Clock(night_of(DAYS[35])))
    desk.yahoo.now = night_of(DAYS[35])
    async with browsing(desk.lake, (120, 30)) as user:
        await user.press("5", "enter", "j")
        refresh, seen = asyncio.create_task(asyncio.to_thread(writer.refresh)), set()
        while not refresh.done():
            await user.press("1", "2", "3", "6", "5")
            seen.add(tuple(user.view.hits.sheet.frame["close"]))
        assert (await refresh).exit_code == 0
        assert seen <= {(131, 131), (136, 136)}
        await user.sees(f"{DAYS[35]}: 2 hits")
        assert user.view.hits.current["symbol"] == "BBB" and user.view.hits.current["close"] == 136


async def test_a_refresh_shows_its_progress_and_can_be_stopped(desk):
    desk.clock.now = desk.yahoo.now = night_of(DAYS[35])
    gate = threading.Event()
    desk.lake.events.subscribe(Progress, lambda _: gate.wait(30))
    async with browsing(desk.lake) as user:
        await user.pilot.press("r", "2")
        await user.sees("Refresh: ")
        await user.pilot.press("ctrl+c")
        gate.set()
        await user.sees("Stopped. What was committed is kept")
        await user.press("escape", "r")
    assert desk.lake.runs()["status"].to_list() == ["done", "interrupted", "done"]
    assert closes(desk.lake)[-1] == 136


async def test_the_live_screen_follows_a_real_stream(tmp_path):
    with LiveBinance() as binance:
        lake = live_lake(tmp_path / "live", binance)
        async with browsing(lake, (120, 30)) as user:
            await user.press("8")
            with streaming(lake, binance):
                for count, total in ((3, 3), (4, 7)):
                    binance.send(BTC, binance.trade(BTC, count))
                    await user.sees(f"{total} stored")
                    await user.sees(f"{price_of(total):.2f}")  # the feeds report apart from the writer
                    row = user.view.prices.current
                    assert (row["symbol"], row["price"], row["ticks"]) == ("BTC-USDT", price_of(total), total)
                assert "STREAMING" in user.text and user.view.feeds.current["state"] == "live"
                await user.sees("│ writer")
            await user.sees("STOPPED")


async def test_a_providers_message_is_not_markup(desk):
    desk.yahoo.fail(400, body=f'{{"chart": {{"error": {{"description": "{HOSTILE}"}}}}}}')
    assert HOSTILE in desk.refresh(DAYS[31]).failures["reason"][0]
    async with browsing(desk.lake, (240, 30)) as user:
        await user.press("2", "enter")
        assert HOSTILE in user.text
        await user.press("l", "l", "l", "l", "space")
        assert "reason" in user.text and "[bold]down[/]" in user.text
