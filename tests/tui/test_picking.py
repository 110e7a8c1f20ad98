"""An evening of picking stocks: hit lists, charts, the watchlist, the market and past hits."""

import tomllib

import polars as pl
import pytest

from tests.support import Clock, make_lake, night_of
from tests.tui.conftest import DAYS, candles
from tests.tui.driver import browsing

pytestmark = pytest.mark.asyncio
LONG = "close > lag(sma(close, 20), 21) and returns(5) > -0.5 and volume > 1 and high >= low and open > 0.5"


def cells(grid):
    """The cursor's row as it is shown, by heading."""
    return dict(zip(grid.sheet.headings, grid.sheet.texts(grid.at), strict=True))


async def retype(user, text):
    await user.press("f7")
    await user.type(text)
    await user.press("enter")


async def test_a_hit_list_is_read_at_a_glance_and_its_columns_are_chosen_and_saved(lake):
    async with browsing(lake) as user:
        await user.press("5", "i")
        await retype(user, LONG)
        assert LONG[:40] in user.text and LONG[-20:] in user.text
        hits = user.view.hits
        hits.move_to(hits.values("symbol").index("AAA"))
        expected = {"close": "119.00", "change": "+0.85%", "rvol": "0.96", "name": "Acme Anvils"}
        assert cells(hits).items() >= (expected | {"sma20[21]": "114.50", "ret5": "+4.39%"}).items()
        await user.type("l" * 6)
        assert "114.50" in user.line("AAA") and "sma20[21]: lag(sma(close, 20), 21)" in user.text
        await user.type("h" * 8)
        assert "lag(sma(close, 20), 21)" in hits.sheet.everything().collect().columns

        await user.press("c")
        await retype(user, "up=returns(2), rsx(3)")
        assert "rsx" in user.text and user.app.screen is not user.view
        await retype(user, "up=returns(2), name")
        assert list(cells(hits)) == ["symbol", "status", "close", "up", "name", "3 months", "date"]
        await user.press("i")
        await retype(user, "up > -0.5")
        await user.press("x")
        assert "returns(2) > -0.5" in user.text
        await user.press("escape", "l", "l", "l", "s", "s", "w")
        assert "up: returns(2)" in str(hits.border_subtitle)
        await user.type("mine")
        await user.press("enter")
        assert user.view.saved.current["scan"] == "mine" and list(cells(hits))[3:] == [
            "up",
            "name",
            "3 months",
            "date",
        ]
        assert hits.values("symbol") == ["DDD", "BBB", "AAA", "CCC"]  # +10%, +2%, +1.7% and -4.9%
    saved = {"when": "up > -0.5", "columns": ["up=returns(2)", "name"], "sort": "up", "descending": True}
    assert tomllib.loads((lake.path / "lake.toml").read_text())["scans"]["mine"] == saved


async def test_one_key_watches_a_hit_and_another_opens_its_page(lake, opened):
    async with browsing(lake, (120, 30)) as user:
        await user.press("5", "enter", "m", "enter", "i")
        await retype(user, "close > 110")
        await user.press("m")
        await user.type("[b]wait[/] for 120")
        await user.press("enter")
        assert "★" in user.line("still in") and user.view.box.value == "close > 110"
        await user.press("B")
        assert opened == [(lake.path / "reports/chart-AAA.html").as_uri()]
        await user.press("0")
        assert cells(user.view.rows).items() >= {"symbol": "AAA", "note": "[b]wait[/] for 120"}.items()
        await user.press("enter")
        assert "1 of 2 in the watchlist" in user.text and "N note [b]wait[/] for 120" in user.text
        await user.press("M", "M", "escape")
        assert user.view.rows.values("symbol") == ["BBB"]
    assert lake.note().rows() == [("BBB", DAYS[-1], "Hit of dear"), ("AAA", DAYS[-1], "[b]wait[/] for 120")]


async def test_a_chart_takes_any_expression_on_days_weeks_and_months(lake):
    async with browsing(lake, (100, 40)) as user:
        await user.press("6", "O")
        await retype(user, "top=highest(high, 3)")
        await user.press("V")
        await retype(user, "beta(5)")
        assert "benchmark" in user.text and user.app.screen is not user.view
        await retype(user, "[volume, 2 * volume], returns(1)")
        await user.press("s")
        assert "top 120.00" in user.line("log scale") and "2 * volume 2,000.00" in user.line(
            "volume 1,000.00"
        )
        await user.press("t")
        assert "AAA · 1w" in user.text and "O 115.00  H 120.00  L 114.00  C 119.00" in user.text
        await user.press("t", "h")
        assert "2024-07-31  O 111.50  H 119.50  L 108.00  C 113.00" in user.text  # it split on the 26th


async def test_the_market_and_the_returns_of_past_hits(tmp_path):
    clock = Clock(night_of(DAYS[-4]))
    lake = make_lake(tmp_path / "lake", clock, '[scans]\ndear = "close > 104"')
    # Each stock stands at 100 until the last four days. Then it is at 100 + n, and finally at 100 + 2n.
    steps = {f"S{n + 4:02}": n for n in range(-4, 7)}
    bars = pl.concat(
        candles([100] * 116 + [100 + n] * 3 + [100 + 2 * n], symbol) for symbol, n in steps.items()
    ).with_columns(pl.col("volume") * 100)
    lake.ingest(bars.filter(pl.col("date") <= DAYS[-4]))
    sectors = ["Down" if n < 0 else "Up" for n in steps.values()]
    lake.import_fundamentals(pl.DataFrame({"symbol": list(steps), "sector": sectors}))
    lake.note("S10", "")
    clock.now = night_of(DAYS[-1])
    lake.ingest(bars)
    async with browsing(lake, (130, 40)) as user:
        await user.press("9")
        assert "6 rose  4 fell" in user.text and "50-day 55%" in user.text
        assert cells(user.view.movers).items() >= {"symbol": "S10", "change": "+5.66%"}.items()
        assert cells(user.view.sectors).items() >= {"sector": "Up", "week": "+6.00%", "rose": "86%"}.items()
        await user.press("shift+tab", "j", "enter")
        assert user.view.movers.values("symbol") == ["S03", "S02", "S01", "S00"]
        await user.press("0")
        assert cells(user.view.rows).items() >= {"since": "+5.66%", "added": str(DAYS[-4])}.items()
        await user.press("v", "v")
        assert cells(user.view.rows).items() >= {"scan": "dear", "hits": "2", "rose": "100%"}.items()
        await user.press("enter")
        assert cells(user.view.rows).items() >= {"symbol": "S09", "return": "+4.76%", "sessions": "3"}.items()


async def test_sql_completes_views_their_columns_and_functions(lake):
    async with browsing(lake) as user:
        await user.press("7", "i")
        for start in ("from adj", " SEL", " symbol, arg_ma", "close, split_f", ") where symbol = 'sym"):
            await user.type(start)
            await user.press("tab")
        expected = "from adjusted_1d SELECT symbol, arg_max(close, split_factor) where symbol = 'sym"
        assert user.view.editor.text == expected and not user.view.editor.has_focus


async def test_a_backtest_and_a_factor_open_from_a_scan(lake, opened):
    expected = lake.backtest("dear", top=2, hold=3, stop="max(2 * atr(3), 1)", cost_bps=0)
    async with browsing(lake, (120, 50)) as user:
        await user.press("5", "enter", "p")
        for rules, told in (
            ("hld=3", "Did you mean 'hold'?"),
            ("top=many", "whole number"),
            ("3", "NAME=VALUE"),
        ):
            await retype(user, rules)
            assert told in user.text
        await retype(user, "top=2, hold=3, stop=max(2 * atr(3), 1), cost_bps=0")
        assert f"{expected.summary['total_return'][0]:+.1%}" in user.text
        await user.press("escape", "l", "l", "l", "f")
        assert user.app.screen.box.value == "returns(1)"
        await user.press("enter")
        assert lake.factor("returns(1)").verdict[:60] in user.text
        await user.press("escape", "t", "B")
        assert len(opened) == 1 and "study" in opened[0]
