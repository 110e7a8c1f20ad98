"""The app: it moves between screens, runs jobs, and watches for new commits."""

import asyncio
import gc
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, ClassVar

from textual.app import App, SystemCommand
from textual.binding import Binding
from textual.screen import Screen

from mdlake import Lake
from mdlake.events import Notice, Progress
from mdlake.model.errors import UsageError, suggest
from mdlake.model.text import printable
from mdlake.render.runs import outcome
from mdlake.tui import help, themes
from mdlake.tui.indicators import Indicators
from mdlake.tui.screens import gaps, instrument, live, market, overview, picks, quarantine, runs, scans, sql
from mdlake.tui.session import FAILURES, Go, Job, Keys, Session, error_text, key
from mdlake.tui.stocks import StockView
from mdlake.tui.view import View
from mdlake.tui.widgets.bars import TAB_KEYS, TABS
from mdlake.tui.widgets.chart import Chart
from mdlake.tui.widgets.dialogs import Confirm, PageDialog
from mdlake.tui.widgets.grid import Grid
from mdlake.tui.widgets.pickers import Finder

_VIEWS: list[type[View]] = [
    overview.Overview,
    runs.Runs,
    gaps.Gaps,
    quarantine.Quarantine,
    scans.Scans,
    instrument.Instrument,
    sql.Sql,
    live.Live,
    market.Market,
    picks.Picks,
]
_POLL_SECONDS, _PROGRESS_SECONDS = 0.5, 0.1


class Workstation(App[None], inherit_bindings=False):
    TITLE = "mdlake"
    CSS_PATH = "app.tcss"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (110, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (36, "-tall")]  # noqa: RUF012
    BINDINGS: ClassVar[Keys] = [
        *(
            key(TAB_KEYS[screen], f"go('{screen}')", names[0], f"Go to {names[0]}", show=False)
            for screen, names in TABS.items()
        ),
        key("r", "refresh", "Refresh", "Refresh: fetch new bars, then update features and scans"),
        key("ctrl+f", "find", "Find", "Find an instrument by symbol or name"),
        key("ctrl+p", "command_palette", "Commands", "Search all commands"),
        key("escape", "back", "Back", "Go back to the previous screen", show=False),
        key("z", "full_screen", "Full screen", "Maximize this pane, or restore it", show=False),
        key("ctrl+t", "toggle_dark", "Theme", "Switch between dark and light", show=False),
        key("ctrl+c", "stop", "Stop", "Stop the running job", show=False),
        key("f1,question_mark", "help", "Help", "Help for this screen and pane"),
        key("q", "quit", "Quit"),
        Binding("ctrl+q", "quit", "Quit", priority=True),  # from inside any box or dialog
    ]

    def __init__(
        self,
        lake: Lake,
        theme: str = "dark",
        keys: Mapping[str, str] | None = None,
        indicators: Indicators | None = None,
    ) -> None:
        super().__init__()
        self.session, self._keys = Session(lake, indicators or Indicators()), keys or {}
        self.job: Job | None = None
        self.views: dict[str, View] = {}
        self._history: list[str] = []
        self.animation_level = "none"
        self.ansi_theme_dark, self.ansi_theme_light = themes.DARK_COLOURS, themes.LIGHT_COLOURS
        self.register_theme(themes.DARK)
        self.register_theme(themes.LIGHT)
        _check_known("theme", theme, self.available_themes)
        for action in self._keys:
            _check_known("action", action, _actions())
        self.theme = theme
        for kind in _VIEWS:
            self.add_mode(kind.NAME, lambda kind=kind: self.views.setdefault(kind.NAME, kind(self.session)))  # type: ignore[misc]
        lake.events.subscribe(Progress, lambda step: self.job.note_progress(step) if self.job else None)
        lake.events.subscribe(Notice, self._show_notice)

    def _show_notice(self, notice: Notice) -> None:
        if not notice.in_doubt:  # the screens show those beside the prices
            self.notify(printable(notice.message), markup=False)

    @property
    def view(self) -> View:
        return self.views[self.current_mode]

    async def on_mount(self) -> None:
        # A full garbage collection would scan every loaded library, and delay a key press while it does.
        gc.freeze()
        self.set_keymap(self._keys)
        await self._open(Go("overview"))
        self.set_interval(_POLL_SECONDS, self._look_for_changes)

    def on_unmount(self) -> None:
        gc.unfreeze()
        self.action_stop()

    async def on_go(self, go: Go) -> None:
        if go.screen != self.current_mode:
            self._history.append(self.current_mode)
        await self._open(go)

    def on_job(self, job: Job) -> None:
        if self.job:
            self.notify(
                f"Wait for this job to finish first: {self.job.title}.", severity="warning", markup=False
            )
        else:
            self.job = job
            self.run_worker(self._run_job(job))

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        yield from help.commands(screen)
        yield SystemCommand("Choose a theme", "Pick any of Textual's themes", self.action_change_theme)

    async def action_go(self, screen: str) -> None:
        await self.on_go(Go(screen))

    async def action_back(self) -> None:
        if self._history:
            await self._open(Go(self._history.pop()))

    def action_refresh(self) -> None:
        self.on_job(Job("Refresh", self.session.lake.refresh))

    def action_stop(self) -> None:
        if self.job:
            self.job.interrupt()

    def action_find(self) -> None:
        Finder(self.session.lake, "Find").open(self, lambda found: self.post_message(Go("instrument", found)))

    def action_full_screen(self) -> None:
        if self.screen.maximized:
            self.screen.minimize()
        elif self.focused:
            self.screen.maximize(self.focused, container=False)

    def action_toggle_dark(self) -> None:
        self.theme = "light" if self.current_theme.dark else "dark"

    def action_help(self) -> None:
        self.push_screen(PageDialog(f"Help: {TABS[self.current_mode][0]}", help.manual(self.screen)))

    async def action_quit(self) -> None:
        if self.job and not isinstance(self.screen, Confirm):
            question = f"{self.job.title} is still running. Stop it and quit? What it has committed is kept."
            Confirm("Quit", question).open(self, lambda _: self.exit())
        else:
            self.exit()

    async def _open(self, go: Go) -> None:
        await self.switch_mode(go.screen)
        self._show_job()
        self.view.visit(go)

    async def _look_for_changes(self) -> None:
        with suppress(*FAILURES):  # if the lake is damaged, the next read reports it
            self.session.version = await asyncio.to_thread(self.session.lake.version)
        self.view.visit()

    async def _run_job(self, job: Job) -> None:
        self._show_job()
        ticking = self.set_interval(_PROGRESS_SECONDS, self._show_job)
        try:
            report = await asyncio.to_thread(job.run)
            severity: Any = "warning" if report.exit_code else "information"
            self.notify(printable(outcome(report)), severity=severity, markup=False)
        except FAILURES as error:
            self.push_screen(PageDialog.of(job.title, error_text(error)))
        ticking.stop()
        self.job = None
        self._show_job()
        await self._look_for_changes()

    def _show_job(self) -> None:
        self.view.job_bar.show(self.job)


def _actions() -> set[str]:
    owners: list[Any] = [Workstation, *_VIEWS, StockView, Grid, Chart]
    return {binding.id for owner in owners for binding in vars(owner).get("BINDINGS", []) if binding.id}


def _check_known(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        hint = suggest(name, known) or f" They are {', '.join(sorted(known))}."
        raise UsageError(f"There is no {what} {name!r}.{hint}")
