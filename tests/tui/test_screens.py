"""Each screen's keys, and the data that it shows."""

import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

from mdlake.events import FillEvent
from mdlake.live.status import Stage, State, claim, write_state
from tests.support import closes, intraday, make_lake
from tests.tui.conftest import DAYS, SETTINGS
from tests.tui.driver import browsing

pytestmark = pytest.mark.asyncio


async def test_how_the_screens_look(lake, snapshot):
    async with browsing(lake) as user:
        for key in "12345690":
            await user.press(key)
            assert user.text == snapshot(name=user.view.NAME)


async def test_an_empty_lake_names_what_fills_it_and_takes_any_key(tmp_path):
    lake = make_lake(tmp_path / "lake")
    advice = [
        "mdlake add",
        "mdlake import",
        "mdlake add",
        "No row is in quarantine",
        "mdlake add",
        "mdlake add",
    ]
    async with browsing(lake) as user:
        for key, text in zip(
            "1234567890", [*advice, "Ctrl-R", "mdlake stream", "mdlake add", "Press m"], strict=True
        ):
            await user.press(key)
            assert text in user.text
            await user.type("jlGgsyenpaodu-vmMBtc")
            while user.app.screen is not user.view:
                await user.press("escape")


async def test_broken_settings_are_a_message_until_they_are_mended(lake):
    async with browsing(lake) as user:
        (lake.path / "lake.toml").write_text('["[/]"]\n')
        await user.sees("CANNOT TELL")
        assert "'[/]'" in user.text
        await user.type("2345678")
        (lake.path / "lake.toml").write_text(SETTINGS)
        await user.press("5")
        await user.sees("2 hits, 1 new, 1 dropped")


async def test_the_mouse_opens_sorts_and_goes_back(lake):
    async with browsing(lake, (150, 44)) as user:
        await user.click("dear", times=2)
        assert "BBB · 1d · adjusted" in user.text and "[bold]Big[/] Bakery[/]" in user.line("1 of 1 in dear")
        await user.click("5 Scans")
        await user.click("close  change")
        assert user.view.hits.values("symbol") == ["CCC", "BBB", "AAA"]
        await user.click("2 Runs")
        await user.click("ingest")
        await user.click("actions")
        assert user.view.details.current == {"symbol": "AAA", "date": DAYS[100], "kind": "split", "value": 2}
        await user.click("Help")
        assert "Undo this run" in user.text
        await user.press("escape", "escape")
        assert user.view.NAME == "scans"


async def test_scans_step_explain_study_and_export(lake):
    async with browsing(lake) as user:
        await user.press("5", "enter")
        assert user.view.hits.sheet.frame.select("symbol", "status", "close").rows() == [
            ("BBB", "new", 101),
            ("AAA", "still in", 119),
            ("CCC", "dropped", 98),
        ]
        await user.press("e", "enter")
        assert pl.read_csv("hits.csv")["symbol"].to_list() == ["BBB", "AAA"]
        await user.press("e", "enter")
        assert "hits.csv exists" in user.text
        await user.press("n", "G", "x")
        assert "CCC is not a hit" in user.text and "close = 98" in user.text
        await user.press("escape", "t")
        assert "Mean return" in user.text
        await user.press("escape")
        await user.type("[[[")
        assert f"{DAYS[-4]}: 2 hits, 0 new" in user.text and "116" in user.line("AAA")
        await user.press("]", "X")
        await user.type("ddd")
        await user.press("enter")
        assert f"DDD is not a hit on {DAYS[-3]}" in user.text
        await user.press("escape", "slash")
        await user.type("ccc")
        await user.press("enter")
        assert user.view.hits.values("symbol") == ["CCC"]


async def test_an_expression_is_completed_corrected_and_saved(lake):
    async with browsing(lake) as user:
        await user.press("5", "i", "ctrl+u")
        await user.type("clse < sm")
        assert "The simple moving average of n bars" in user.text
        await user.press("tab")
        await user.type("close, 5)")
        await user.press("enter")
        assert user.line("^^^^").index("^") == user.line("clse <").index("clse")
        assert "Did you mean 'close'?" in user.text
        await user.type("close")  # the faulty word is selected
        await user.press("enter")
        assert user.view.hits.values("symbol")[0] == "CCC"
        await user.press("w")
        await user.type("weak")
        await user.press("enter")
        assert user.view.saved.current["scan"] == "weak"
    assert (lake.path / "lake.toml").read_text() == SETTINGS + 'weak = "close < sma(close, 5)"\n'


async def test_the_chart_reads_either_basis_and_follows_the_scan(lake):
    async with browsing(lake, (150, 44)) as user:
        await user.press("5", "enter", "enter", "n")
        assert "2 of 3 in dear" in user.line("Acme Anvils") and "sma_20" in user.text
        await user.type("h" * 19)
        assert "C 110" in user.line(f"{DAYS[100]}  O") and "S split 2" in user.text
        await user.press("h")
        assert "C 119" in user.line(f"{DAYS[99]}  O")
        assert user.view.chart.bars["sma20"][99] == pytest.approx(114.5)
        await user.press("a")
        assert "as traded" in user.text and "C 238" in user.line(f"{DAYS[99]}  O")
        assert user.view.chart.bars["sma20"][99] == pytest.approx(229)
        await user.press("G", "minus")
        assert "O 117.00  H 120.00  L 116.00  C 119.00  V 1,994" in user.text
        await user.press("slash")
        await user.type("bkry")
        await user.press("enter")
        assert "BBB · 1d · as traded" in user.text


async def test_a_fill_is_marked_on_its_day_and_on_its_intraday_bar(lake):
    opening = datetime.combine(DAYS[-1], datetime.min.time(), UTC) + timedelta(hours=14)
    lake.ingest(intraday([118, 119, 120, 119], opening), "5m")
    lake.publish(FillEvent("AAA", "buy", 10, 119.5, opening + timedelta(minutes=7), "1"))
    async with browsing(lake) as user:
        await user.press("6")
        assert "▲ buy 10 at 119.5" in user.text
        await user.press("T", "h")
        assert "▲ buy 10" not in user.text
        await user.press("h")
        assert "14:05" in user.line("C 119") and "▲ buy 10 at 119.5" in user.text


async def test_a_gap_opens_on_the_chart_and_a_quarantined_row_is_fixed(lake):
    async with browsing(lake) as user:
        await user.press("3", "j", "enter")
        assert f"{DAYS[50]}  {DAYS[52]}     3  open" in user.text
        await user.press("enter")
        assert "CCC · 1d" in user.text and "G gap" in user.text
        await user.press("escape", "shift+tab", "k", "enter", "enter")
        assert user.view.around.sheet.frame["close"].to_list() == [22, 20, 21, None, 20, 21, 22]
        await user.press("a", "y")
        assert "cannot be stored as it is" in user.text
        await user.press("escape", "f", "ctrl+u")
        await user.type("close=x")
        await user.press("enter")
        assert "name=number" in user.text
        await user.press("ctrl+u")
        await user.type("open=21 high=23 low=20 close=22.5")
        await user.press("enter")
        assert "No row is in quarantine" in user.text
    assert closes(lake, "DDD")[110] == 22.5


async def test_sql_pages_cancels_and_remembers(lake):
    Path("queries").mkdir()
    Path("queries/mine.sql").write_text(
        "select '[bold]a[/]' as \"[/]\", max(close) as top from bars_1d", encoding="utf-8"
    )
    async with browsing(lake) as user:
        await user.press("7", "v", "enter", "ctrl+r")
        assert "238" in user.line("[bold]a[/]  ") and "[/]         top" in user.text
        await user.press("f7")
        await user.type("from range(200000)")
        await user.press("ctrl+r", "escape", "pagedown")
        assert user.view.cursor.fetched < 50_000 and "+" in user.line(" of ")
        await user.press("G")
        assert "199999" in user.text and "200,000 of 200,000" in user.text
        await user.press("i", "f7")
        await user.type("select sum(hash(range)) from range(1e13::bigint)")
        await user.pilot.press("ctrl+r")
        await user.sees("Cancel")
        await user.press("ctrl+c")
        assert "The query was cancelled." in user.text
        await user.press("f7")
        await user.type("from nowhere")
        await user.press("f5")
        assert "nowhere does not exist" in user.text
        await user.press("escape", "v")
        assert user.view.sidebar.values("name")[::2] == ["from nowhere", "from range(200000)"]


async def test_a_long_result_keeps_its_decimals_and_never_rounds_an_exact_value(lake):
    async with browsing(lake) as user:
        await user.press("7", "i")
        user.view.editor.put("select if(range = 600, 2.25, 1)::double a from range(700)")
        await user.press("f5")
        assert [user.view.results.sheet.texts(at) for at in (0, 300, 600)] == [["1.00"], ["1.00"], ["2.25"]]
        user.view.editor.put("select if(range = 49999, 1.5, 1)::double a from range(50000)")
        await user.press("f5", "escape", "G")
        assert [user.view.results.sheet.texts(at) for at in (49_999, 0)] == [["1.5"], ["1.0"]]


async def test_the_overview_counts_as_status_does_and_runs_show_removed_rows(lake):
    lake.fix("BBB", DAYS[5], remove="bar")
    async with browsing(lake, (150, 30)) as user:
        assert "1 open (3 bars): CCC " in user.line("note  Gaps") and "DDD" in user.line("note  Quarantine")
        await user.press("2")
        assert user.view.runs.sheet.frame["removed"].to_list() == [1, 0, 0]


async def test_a_scan_keeps_to_the_chosen_universe_and_bars(lake):
    lake.add_members("mine", ["AAA", "DDD"])
    lake.build("1w")
    async with browsing(lake) as user:
        await user.press("5", "enter", "u", "j", "enter")
        assert user.view.hits.values("symbol") == ["AAA"] and "1d bars of mine" in user.text
        await user.press("X")
        await user.type("bbb")
        await user.press("enter")
        assert "not a member" in user.text
        await user.press("escape", "b", "j", "enter")
        assert user.view.hits.current["date"] == DAYS[115] and "1w bars of mine" in user.text
        await user.press("[")
        assert (user.view.hits.current["date"], user.view.hits.current["close"]) == (DAYS[110], 110)
        await user.press("enter")
        assert "AAA · 1w" in user.text
        await user.press("x")
        assert f"AAA is a hit on {DAYS[110]}" in user.text
        await user.press("escape", "escape", "u", "k", "enter")
        assert "1w bars of all instruments" in user.text and "CCC" in user.view.hits.values("symbol")


async def test_odd_names_and_values_in_a_result_do_no_harm(lake):
    async with browsing(lake) as user:
        await user.press("7", "i")
        user.view.editor.put("""select 1.5 "*", 2 "^a$", chr(27) || '[31mred' x, 'infinity'::date never""")
        await user.press("f5", "escape", "s")
        assert user.line("varchar)").split()[1:4] == ["1.5", "2", "[31mred"]


async def test_live_shows_a_stream_as_it_comes_and_goes(lake):
    price = {"symbol": "AAA", "venue": "[/]", "price": 119.25, "change": 0.012, "ts": time.time()}
    state = State(
        prices=[price | {"rate": 4.0, "state": "live"}],
        feeds=[{"feed": "binance", "state": "retrying", "reconnects": 3}],
        consumers=[{"consumer": "writer", "lag_seconds": 2.5}],
        skew=[{"venue": "binance", "p50_ms": 41.0, "p99_ms": 180.0}],
        incidents=[{"since": time.time(), "kind": "HEARTBEAT", "subject": "AAA", "message": "[bold]quiet"}],
    )
    async with browsing(lake) as user:
        await user.press("8")
        with claim(lake.path, Stage.FEEDS):
            write_state(lake.path, Stage.FEEDS, state)
            await user.sees("STREAMING")
            assert "119.25  +1.20%" in user.line("[/]") and "2.5" in user.line("retrying")
            assert "180" in user.line("[bold]quiet")
        await user.sees("STOPPED")


async def test_the_overview_lists_a_streams_open_incident(lake):
    incident = {"since": time.time(), "kind": "HEARTBEAT", "subject": "AAA", "message": "quiet"}
    with claim(lake.path, Stage.MONITORS):
        write_state(lake.path, Stage.MONITORS, State(incidents=[incident]))
        async with browsing(lake) as user:
            assert "HEARTBEAT since" in user.line("Stream")
            await user.click("Stream", times=2)
            assert user.view.NAME == "live"


async def test_keys_can_be_remapped_and_the_palette_runs_them(lake):
    async with browsing(lake, keys={"go_scans": "f9"}, theme="light") as user:
        await user.press("5")
        assert user.view.NAME == "overview"
        await user.press("f9", "ctrl+p")
        await user.type("day before")
        await user.sees("Key: [")
        await user.press("enter")
        await user.sees(f"{DAYS[-2]}: 2 hits")
