"""The one-line bars of a screen: its tabs, its keys, the running job, and the tabs in a pane's title."""

from collections.abc import Callable, Sequence
from functools import partial

from rich.cells import cell_len
from textual import events
from textual.content import Content
from textual.widget import Widget

from mdlake.model.text import printable
from mdlake.tui.session import Go, Job, after
from mdlake.tui.widgets.dialogs import MUTED

# Each screen's name, and a shorter one for a narrow window.
TABS = {
    "overview": ("Overview", "Overview"),
    "runs": ("Runs", "Runs"),
    "gaps": ("Gaps", "Gaps"),
    "quarantine": ("Quarantine", "Quar"),
    "scans": ("Scans", "Scans"),
    "instrument": ("Instrument", "Chart"),
    "sql": ("SQL", "SQL"),
    "live": ("Live", "Live"),
    "market": ("Market", "Market"),
    "picks": ("Picks", "Picks"),
}
TAB_KEYS = dict(zip(TABS, "1234567890", strict=True))
Item = tuple[Content, Callable[[], object] | None]
_ROOMY = 112


class Bar(Widget):
    """A line of clickable items, aligned left or right. Left items are dropped when space runs out."""

    ALLOW_SELECT = False

    def items(self) -> tuple[list[Item], list[Item]]:
        raise NotImplementedError

    def render(self) -> Content:
        return Content("").join(text for text, _ in self._fitted())

    def on_click(self, event: events.Click) -> None:
        edge = 0
        for text, action in self._fitted():
            if action and 0 <= event.x - edge < text.cell_length:
                action()
            edge += text.cell_length

    def _fitted(self) -> list[Item]:
        left, right = self.items()
        while (spare := self.size.width - sum(text.cell_length for text, _ in left + right)) < 0 and left:
            left.pop()
        return [*left, (Content(" " * spare), None), *right]


class TabBar(Bar):
    def __init__(self, current: str, lake: str) -> None:
        super().__init__()
        self._current, self._lake, self.day = current, printable(lake), ""

    def items(self) -> tuple[list[Item], list[Item]]:
        narrow, tabs = self.size.width < _ROOMY, list[Item]()
        pad = "" if narrow else " "
        for screen, names in TABS.items():
            text = Content.assemble((f"{pad}{TAB_KEYS[screen]}{pad}", MUTED), names[narrow], pad)
            if screen == self._current:
                text = Content.styled(text.plain, "bold $background on $primary")
            text = Content(" " * narrow) + text
            tabs.append((text, partial(self.post_message, Go(screen))))
        place = f"{self._lake[:24]} · {'bars to ' * bool(self.day)}{self.day or 'no bars'} "
        room = self.size.width - sum(text.cell_length for text, _ in tabs)
        return tabs, [(Content(place if cell_len(place) < room else f"{self.day} "), None)]


class KeyBar(Bar):
    """The footer, with the screen's keys first and then those of the focused pane."""

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.refresh())

    def items(self) -> tuple[list[Item], list[Item]]:
        left, right = dict[str, Item](), dict[str, Item]()
        active = self.screen.active_bindings.values()
        for _, binding, _, _ in sorted(active, key=lambda each: each.node is not self.screen):
            if binding.show:
                shown = (f" {self.app.get_key_display(binding)} ", "bold $primary")
                item = (
                    Content.assemble(shown, f"{binding.description} "),
                    partial(self.app.simulate_key, binding.key),
                )
                (right if binding.action in ("help", "quit") else left).setdefault(binding.description, item)
        return list(left.values()), list(right.values())


class JobBar(Bar):
    _job: Job | None = None

    def show(self, job: Job | None) -> None:
        self._job, self.display = job, job is not None
        self.refresh()

    def items(self) -> tuple[list[Item], list[Item]]:
        if self._job is None:
            return [], []
        title, step = self._job.title, self._job.progress
        parts = [Content.styled(printable(f" {title}: "), "bold"), Content(printable(f"{step.task} "))]
        if step.total:
            done = min(16 * step.done // step.total, 16)
            parts += [Content(f"{step.done:,} of {step.total:,} "), Content("█" * done + "░" * (16 - done))]
        stop = Content.assemble((" ^c ", "bold $primary"), "Stop ")
        return [(part, None) for part in parts], [(stop, partial(self.app.simulate_key, "ctrl+c"))]


_TITLE_START = 3  # the corner, a line and a space


class Tabs:
    """The pages of one pane, listed in its title."""

    def __init__(self, pane: Widget, names: Sequence[str], turned: Callable[[], object]) -> None:
        self.pane, self.names, self._turned = pane, names, turned
        self.choose(names[0])

    def choose(self, name: str) -> None:
        self.chosen = name
        self.pane.border_title = Content("  ").join(self._labels())

    def turn(self) -> None:
        self.choose(after(self.names, self.chosen))
        self._turned()

    def click(self, event: events.Click) -> None:
        x = event.screen_x - self.pane.region.x - _TITLE_START
        if event.screen_y == self.pane.region.y:
            for name, label in zip(self.names, self._labels(), strict=True):
                if 0 <= x < label.cell_length:
                    self.choose(name)
                    self._turned()
                x -= label.cell_length + 2

    def _labels(self) -> list[Content]:
        """Put brackets around the current page, so that it can be told apart without colour."""
        return [
            Content.styled(f"[{name}]", "bold") if name == self.chosen else Content.styled(name, MUTED)
            for name in self.names
        ]
