import polars as pl
import pytest

from tests.lake.test_visible_doubt import DAYS, with_bad_dividend
from tests.support import Clock, daily, make_lake, night_of
from tests.tui.driver import browsing

ADVICE = f"mdlake quarantine AAA --on {DAYS[30]}"


@pytest.mark.asyncio
async def test_every_screen_that_shows_an_instrument_shows_its_doubt(tmp_path):
    lake = make_lake(tmp_path, Clock(night_of(DAYS[-1])), '[scans]\nrising = "returns(1) > 0"')
    lake.ingest(pl.concat([with_bad_dividend("AAA"), daily([20, 21] * 20, "BBB")], how="diagonal"))
    async with browsing(lake, (170, 30)) as user:
        assert "!!" in user.line("In doubt")
        assert "AAA" in user.line("quarantined action")
        await user.press("j", "enter")
        assert "Prices in doubt" in user.text
        assert "AAA: adjusted prices" in user.line("Settle it with")
        await user.press("escape", "4")
        assert ADVICE in user.line("IN DOUBT")
        await user.press("5", "enter")
        assert "In doubt: the prices of 1 hit." in user.text
        assert "AAA" in user.line("quarantined action")
        assert ADVICE in user.line("IN DOUBT")
        for key in "xt":
            await user.press(key)
            assert "! In doubt" in user.text
            await user.press("escape")
        await user.press("enter")
        assert ADVICE in user.line("IN DOUBT")
        await user.press("n")
        assert "BBB" in user.text
        assert "DOUBT" not in user.text
        for keys in ("9", "0vv"):  # these figures sum up many instruments
            await user.type(keys)
            assert "In doubt: the prices of AAA." in user.text
        assert not user.app._notifications
