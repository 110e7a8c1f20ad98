"""The two text editors: one for a scan's expression, with completion, and one for SQL."""

import re
from typing import ClassVar

from rich.text import Text
from textual.suggester import Suggester
from textual.widgets import Input, TextArea

from mdlake.model.errors import ExpressionError
from mdlake.tui.session import Keys, key
from mdlake.tui.widgets.dialogs import MUTED, Line, titled

_LAST_WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*$")
_KEYWORDS = ("and", "or", "not", "in")


class Vocabulary(Suggester):
    def __init__(self) -> None:
        super().__init__(use_cache=False, case_sensitive=True)
        self.meanings: dict[str, str] = {}  # by name; the name of a function ends in "("

    def matches(self, text: str) -> list[str]:
        """List the names that start with the last word, shortest first."""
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
        """Describe the innermost function whose bracket is still open."""
        opened: list[str] = []
        for token in re.findall(r"\w*\(|\)", text):
            opened = opened[:-1] if token == ")" else [*opened, token]
        return self.meanings.get(opened[-1], "") if opened else ""


class ExpressionBox(Input):
    help = "Type a condition, such as rsi(14) < 30 and close > 5. The line below suggests completions."
    BINDINGS: ClassVar[Keys] = [
        key("enter", "submit", "Scan", "Run the expression"),
        key("tab", "complete", "Complete", "Complete the name, or go to the next pane"),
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
        # Carets would not line up with text that has scrolled, but the selection still marks the place.
        carets = f"{' ' * start}{'^' * (end - start)}\n" if len(self.value) < self.size.width else ""
        self.hint.say((carets + error.problem, "$error"))

    def on_input_changed(self) -> None:
        titled(self, "Expression, not yet run")
        words = self.vocabulary
        if names := words.matches(self.value):
            others = "  ".join(name.rstrip("(") for name in names[1:7])
            self.hint.say(words.meanings[names[0]], (f"\nAlso: {others}" * bool(others), MUTED))
        else:
            self.hint.say((words.enclosing(self.value) or "Enter runs it.", MUTED))

    def action_complete(self) -> None:
        completed = self.vocabulary.completed(self.value)
        if self.cursor_at_end and completed != self.value:
            self.insert_text_at_cursor(completed[len(self.value) :])
        else:
            self.screen.focus_next()


_SQL_KEYWORDS = """
    all and as asc asof between by case cast create cross desc describe distinct else end exclude filter from
    full group having in inner interval is join left like limit not null offset on or order over partition
    pivot qualify right select show summarize then union using when where window with
"""
# A later pattern overrides an earlier one.
_COLOURS = {
    rf"(?i)\b({'|'.join(_SQL_KEYWORDS.split())})\b": "blue",
    r"\b\d+(\.\d+)?\b": "magenta",
    r"'[^']*'?": "green",
    r"--.*": "dim default",
}


class Editor(TextArea):
    help = "DuckDB SQL on the lake's views. If some text is selected, only that runs."
    BINDINGS: ClassVar[Keys] = [key("escape", "screen.leave_editor", "Leave", "Leave the editor")]

    def __init__(self) -> None:
        super().__init__(id="editor", classes="pane", placeholder="from latest_1d order by rsi_14")
        self.cursor_blink = self.highlight_cursor_line = False
        self.border_title = "Query"

    def get_line(self, line_index: int) -> Text:
        line = super().get_line(line_index)
        for pattern, style in _COLOURS.items():
            line.highlight_regex(pattern, style)
        return line

    def put(self, text: str) -> None:
        """Replace the text as one edit, so that Ctrl-Z restores the old text."""
        self.replace(text, (0, 0), self.document.end, maintain_selection_offset=False)
        if self.document.line_count > 1:
            self.move_cursor((0, 0))
