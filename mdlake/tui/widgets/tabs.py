"""The pages of one pane, named in its title."""

from collections.abc import Callable, Sequence

from textual import events
from textual.content import Content
from textual.widget import Widget

_TITLE_START = 3  # the corner, a line and a space


class Tabs:
    def __init__(self, pane: Widget, names: Sequence[str], turned: Callable[[], object]) -> None:
        self.pane, self.names, self._turned = pane, names, turned
        self.choose(names[0])

    def choose(self, name: str) -> None:
        self.chosen = name
        self.pane.border_title = Content(" ").join(self._labels())

    def turn(self) -> None:
        self.choose(self.names[(self.names.index(self.chosen) + 1) % len(self.names)])
        self._turned()

    def click(self, event: events.Click) -> None:
        x = event.screen_x - self.pane.region.x - _TITLE_START
        if event.screen_y == self.pane.region.y:
            for name, label in zip(self.names, self._labels(), strict=True):
                if 0 <= x < label.cell_length:
                    self.choose(name)
                    self._turned()
                x -= label.cell_length + 1

    def _labels(self) -> list[Content]:
        """Brackets tell the one shown, so that it takes no colour."""
        return [
            Content.styled(f"[{name}]", "bold")
            if name == self.chosen
            else Content.styled(name, "$foreground 60%")
            for name in self.names
        ]
