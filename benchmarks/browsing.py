"""The terminal UI on the large lake: from a key to the drawn answer."""

import asyncio
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

from benchmarks.market import large_lake, scratch_copy
from benchmarks.timing import report, seconds
from mdlake import Lake
from mdlake.tui.app import Workstation

SIZE, PATIENCE = (150, 44), 60
FIRST_SCREEN = """
import os, sys
from mdlake import Lake
from mdlake.tui.app import Workstation

async def leave(pilot):
    import asyncio
    while "overview" not in app.views or not app.view.checks.current:
        await asyncio.sleep(0.002)
    app.view.call_after_refresh(os._exit, 0)

app = Workstation(Lake(sys.argv[1]))
app.run(headless=True, size=(150, 44), auto_pilot=leave)
"""


async def rest(app: Workstation) -> float:
    """Milliseconds until the work in the background has ended."""
    began = time.perf_counter()
    while any(not worker.is_finished for worker in app.workers):
        await asyncio.sleep(0.002)
    return (time.perf_counter() - began) * 1000


async def idle(app: Workstation) -> None:
    for _ in range(2):
        await asyncio.sleep(0.2)
        await rest(app)


async def answer(app: Workstation, key: str, watched: Callable[[], object]) -> float:
    """Milliseconds until what is `watched` has changed, and the screen has been drawn again."""
    await idle(app)
    before, drawn, began = watched(), asyncio.Event(), time.perf_counter()
    app.simulate_key(key)
    while watched() in (before, None):
        assert time.perf_counter() < began + PATIENCE, f"Nothing followed the key {key}."
        await asyncio.sleep(0.001)
    app.view.call_after_refresh(drawn.set)
    await drawn.wait()
    return (time.perf_counter() - began) * 1000


async def browse(lake: Lake) -> None:
    app = Workstation(lake)

    async def median(keys: str, watched: Callable[[], object]) -> float:
        return statistics.median([await answer(app, key, watched) for key in keys.split() * 3])

    def screen() -> object:
        return app.view.is_running and app.view.NAME

    async with app.run_test(size=SIZE):
        visits = [(await answer(app, key, screen), await rest(app)) for key in "234567890"]
        report("Change screen, the slowest first visit", max(drawn for drawn, _ in visits), "ms", 100)
        report("  until all its panes are filled", max(map(sum, visits)), "ms")
        report("Change screen", await median("1 3 9 0 6 5", screen), "ms", 100)

        scans = app.view
        report("Pick the next saved scan", await median("j j", lambda: scans.hits.sheet), "ms", 100)
        await answer(app, "i", lambda: app.focused)
        scans.box.put("returns(1) > -0.02")
        await answer(app, "enter", lambda: len(scans.hits.sheet))
        hits = f"{len(scans.hits.sheet):,} hits"
        report(f"Page through {hits}", await median("pagedown pageup", lambda: scans.hits.at), "ms", 100)
        report(f"Sort {hits}", await median("s", lambda: [scans.hits.sheet.order]), "ms", 100)
        report("Preview the next hit", await median("j", lambda: str(scans.chart.border_title)), "ms", 100)
        report("Open the list of columns", await answer(app, "c", lambda: app.screen), "ms", 100)
        await answer(app, "escape", lambda: app.screen)
        report("Open a note", await answer(app, "m", lambda: app.screen), "ms", 100)
        report("  and store it", await answer(app, "enter", lambda: app.session.version), "ms", 100)
        report("Scan the day before", await median("left_square_bracket", lambda: scans.day), "ms")
        for key, action in (("x", "Explain a hit"), ("t", "Study the scan")):
            report(action, await answer(app, key, lambda: app.screen) + await rest(app), "ms")
            await answer(app, "escape", lambda: app.screen)
        for key, action in (("p", "Backtest the scan"), ("f", "Test a factor")):
            await answer(app, key, lambda: app.screen)
            report(action, await answer(app, "enter", lambda: app.screen) + await rest(app), "ms")
            await answer(app, "escape", lambda: app.screen)
        await answer(app, "enter", screen)
        chart = app.view.chart
        report("Next symbol's chart", await median("n n", lambda: str(chart.border_title)), "ms", 100)
        report("Days, weeks and months", await median("t t t", lambda: str(chart.border_title)), "ms", 100)
        report("Other overlays", await median("o o o o", lambda: chart.overlays), "ms", 100)
        report("Other panes", await median("v v v v", lambda: chart.panes), "ms", 100)
        report("Log scale", await median("s s", lambda: chart.logarithmic), "ms", 100)

        await answer(app, "9", screen)
        movers = app.view.movers
        report("Next list of movers", await median("v", lambda: movers.sheet), "ms", 100)
        await answer(app, "0", screen)
        picks = app.view.rows
        report("Watchlist and past hits", await median("v v v", lambda: picks.sheet), "ms", 100)

        await answer(app, "7", screen)
        sql = app.view
        await answer(app, "i", lambda: app.focused)
        sql.editor.put("from bars_1d select cl")
        report("Suggest a name in SQL", await median("o backspace", lambda: sql.editor.suggestion), "ms", 100)
        sql.editor.put("from bars_1d, range(8) limit 1_000_000")
        report("First page of a million rows", await answer(app, "f5", lambda: sql.results.current), "ms")
        sql.results.focus()
        report("Page through them", await median("pagedown pagedown", lambda: sql.results.at), "ms", 100)
        report("Rows fetched by then", len(sql.results.sheet) / 1000, "k")
        report("Jump to the last of them", await answer(app, "G", lambda: sql.results.at == 999_999), "ms")


def main() -> None:
    with scratch_copy(large_lake()) as path:
        lake = Lake(path)
        start = [sys.executable, "-c", FIRST_SCREEN, str(path)]
        report(
            "First screen, as a whole process", seconds(lambda: subprocess.run(start, check=True), 3), "s", 1
        )
        asyncio.run(browse(lake))


if __name__ == "__main__":
    main()
