"""Dialogs that show a page or ask a question, and the text widgets that they use. Escape closes each."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Button, Input, Static

from mdlake.model.text import printable
from mdlake.render.page import Drawing, Page, prose
from mdlake.tui.session import Keys, key

Reply = TypeVar("Reply")
Titled = TypeVar("Titled", bound=Widget)
MUTED = "$foreground 60%"


def badge(word: str, colour: str) -> tuple[str, str]:
    """Style a word as a coloured label, for `Line.say`."""
    return f" {word} ", f"bold $background on {colour}"


def titled(widget: Titled, title: str | None, subtitle: str | None = None) -> Titled:
    """Set a pane's title as plain text. Textual would read a string as markup."""
    if title is not None:
        widget.border_title = Content(printable(title))
    if subtitle is not None:
        widget.border_subtitle = Content(printable(subtitle))
    return widget


class Line(Static):
    """A few lines of plain or styled text, which take no room while empty."""

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id, classes="line", markup=False)
        self.display = False

    def say(self, *parts: str | tuple[str, str]) -> None:
        styled = [(part, "") if isinstance(part, str) else part for part in parts]
        content = Content.assemble(*((printable(text), style) for text, style in styled))
        self.display = bool(content.plain)
        self.update(content)


class PageView(VerticalScroll):
    """A scrolling page that is redrawn whenever its width changes."""

    BINDINGS: ClassVar[Keys] = [
        key("j", "scroll_down", "Down", show=False),
        key("k", "scroll_up", "Up", show=False),
        key("g", "scroll_home", "Top", show=False),
        key("G", "scroll_end", "Bottom", show=False),
    ]

    def __init__(self, drawing: Drawing | None = None, id: str | None = None, classes: str = "pane") -> None:
        self._body, self._drawing = Static(), drawing
        super().__init__(self._body, id=id, classes=classes)

    def show(self, drawing: Drawing | None) -> None:
        self._drawing, page = drawing, Page(max(self.size.width - 2, 20))
        if drawing:
            drawing(page)
        self._body.update(Text("\n").join(page.lines))

    def on_resize(self) -> None:
        self.show(self._drawing)


class Dialog(ModalScreen[Reply | None]):
    """A dialog that shows one widget, `box`."""

    BINDINGS: ClassVar[Keys] = [key("escape", "close", "Close")]

    def __init__(self, box: Widget) -> None:
        super().__init__()
        self._box = box

    def compose(self) -> ComposeResult:
        yield self._box

    def open(self, app: App[Any], then: Callable[[Reply], object]) -> None:
        """Show the dialog, and pass the reply to `then` unless the user cancels."""

        def answered(reply: Reply | None) -> None:
            if reply is not None:
                then(reply)

        app.push_screen(self, answered)

    def answer(self, reply: Reply | None) -> None:
        if self.is_active:  # a second key may arrive before the dialog has gone
            self.dismiss(reply)

    def action_close(self) -> None:
        self.answer(None)

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:
            self.action_close()


class PageDialog(Dialog[None]):
    BINDINGS: ClassVar[Keys] = [key("q,enter,space,f1", "close", "Close")]

    def __init__(self, title: str, drawing: Drawing | None = None) -> None:
        self.reader = titled(PageView(drawing, classes="box"), title, "↑↓ scroll · esc close")
        super().__init__(self.reader)

    @classmethod
    def of(cls, title: str, text: str) -> "PageDialog":
        return cls(title, prose(text))


class ResultDialog(PageDialog):
    BINDINGS: ClassVar[Keys] = [key("B", "browser", "Browser")]

    def __init__(self, title: str, browse: Callable[[], None]) -> None:
        super().__init__(title)
        self.action_browser = browse
        titled(self.reader, None, "↑↓ scroll · B open in the browser · esc close")


class Prompt(Dialog[str]):
    def __init__(self, title: str, question: str, value: str = "", *, selected: bool = True) -> None:
        parts = Static(Content(printable(question))), Input(value, compact=True, select_on_focus=selected)
        super().__init__(titled(Vertical(*parts, classes="box"), title, "enter accept · esc cancel"))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.answer(event.value.strip())


class Confirm(Dialog[bool]):
    """A yes-or-no question. The default answer is no."""

    BINDINGS: ClassVar[Keys] = [key("y", "agree", "Yes"), key("n", "close", "No")]

    def __init__(self, title: str, question: str) -> None:
        buttons = Button("No (n)", compact=True), Button("Yes (y)", "primary", id="yes", compact=True)
        parts = Static(Content(printable(question))), Horizontal(*buttons, classes="buttons")
        super().__init__(titled(Vertical(*parts, classes="box"), title))

    def action_agree(self) -> None:
        self.answer(True)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.answer(event.button.id == "yes" or None)
