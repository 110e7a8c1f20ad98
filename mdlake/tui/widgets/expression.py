"""The box for a scan's expression, which completes names and points at errors."""

import re
from typing import ClassVar

from textual.suggester import Suggester
from textual.widgets import Input

from mdlake.model.errors import ExpressionError
from mdlake.tui.session import Keys, key
from mdlake.tui.widgets.dialogs import Line, titled

_LAST_WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*$")
_KEYWORDS = ("and", "or", "not", "in")


class Vocabulary(Suggester):
    def __init__(self) -> None:
        super().__init__(use_cache=False, case_sensitive=True)
        self.meanings: dict[str, str] = {}  # by name; a function's ends in its bracket

    def matches(self, text: str) -> list[str]:
        """The names that the last word begins, the shortest first."""
        word = _LAST_WORD.search(text)
        if not word or word[0] in _KEYWORDS:
            return []
        return sorted(
            (name for name in self.meanings if name.startswith(word[0])),
            key=lambda name: len(name.rstrip("(")),
        )

    def completed(self, text: str) -> str:
        return _LAST_WORD.sub(lambda _: names[0], text) if (names := self.matches(text)) else text

    async def get_suggestion(self, value: str) -> str | None:
        return self.completed(value)

    def enclosing(self, text: str) -> str:
        """The meaning of the innermost function whose bracket is still open."""
        opened: list[str] = []
        for token in re.findall(r"\w*\(|\)", text):
            opened = opened[:-1] if token == ")" else [*opened, token]
        return self.meanings.get(opened[-1], "") if opened else ""


class ExpressionBox(Input):
    help = "Type a condition, such as rsi(14) < 30 and close > 5. The line below names what completes it."
    BINDINGS: ClassVar[Keys] = [
        key("enter", "submit", "Scan", "Run the expression"),
        key("tab", "complete", "Complete", "Complete the name, or else go to the next pane"),
        key("escape", "screen.leave_box", "Leave", "Leave the box"),
    ]

    def __init__(self) -> None:
        self.vocabulary, self.hint = Vocabulary(), Line("hint")
        super().__init__(
            placeholder="rsi(14) < 30 and close > 5",
            suggester=self.vocabulary,
            select_on_focus=False,
            id="expression",
            classes="pane",
        )
        self.cursor_blink = False
        titled(self, "Expression")

    def put(self, text: str) -> None:
        with self.prevent(Input.Changed):
            self.value, self.cursor_position = text, len(text)

    def point_at(self, error: ExpressionError) -> None:
        start, end = error.start, max(error.end, error.start + 1)
        self.selection = type(self.selection)(start, end)
        # A scrolled text has its selection to show the place.
        carets = f"{' ' * start}{'^' * (end - start)}\n" if len(self.value) < self.size.width else ""
        self.hint.say((carets + error.problem, "$error"))

    def on_input_changed(self) -> None:
        titled(self, "Expression, not yet run")
        words = self.vocabulary
        if names := words.matches(self.value):
            others = "  ".join(name.rstrip("(") for name in names[1:7])
            self.hint.say(words.meanings[names[0]], (f"\nAlso: {others}" * bool(others), "$foreground 60%"))
        else:
            self.hint.say((words.enclosing(self.value) or "Enter runs it.", "$foreground 60%"))

    def action_complete(self) -> None:
        completed = self.vocabulary.completed(self.value)
        if self.cursor_at_end and completed != self.value:
            self.insert_text_at_cursor(completed[len(self.value) :])
        else:
            self.screen.focus_next()
