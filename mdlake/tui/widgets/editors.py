"""The text editors, which complete names: one for expressions, with its dialog, and one for SQL."""

import asyncio
import re
from collections.abc import Callable, Mapping
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.containers import Vertical
from textual.content import Content
from textual.message import Message
from textual.widgets import Static, TextArea
from textual.widgets.text_area import Selection

from mdlake.model.errors import ExpressionError
from mdlake.tui.session import FAILURES, Keys, error_text, key
from mdlake.tui.widgets.dialogs import MUTED, Dialog, Line, titled

_LAST_WORD = re.compile(r"(?<!\w)[A-Za-z_]\w*\Z")
_MOST_OTHERS = 6


class Completer(TextArea):
    """An editor that suggests the rest of the name at the cursor. Tab accepts it."""

    BINDINGS: ClassVar[Keys] = [
        key("tab", "complete", "Complete", "Complete the name, or go to the next pane")
    ]

    def __init__(self, id: str, placeholder: str = "", classes: str = "pane", text: str = "") -> None:
        super().__init__(text, id=id, classes=classes, placeholder=placeholder, highlight_cursor_line=False)
        self.cursor_blink = False

    def choices(self, word: str, before: str) -> list[str]:
        """List the names that begin with `word`, best first. `before` is the text that precedes it."""
        raise NotImplementedError

    @property
    def typed(self) -> str:
        return self.get_text_range((0, 0), self.cursor_location)

    def matches(self) -> tuple[str, list[str]]:
        """Return the word that ends at the cursor, and the names that would complete it."""
        typed = self.typed
        word = _LAST_WORD.search(typed)
        if not word or not self.selection.is_empty or re.match(r"[\w(]", self.text[len(typed) :]):
            return "", []
        return word[0], self.choices(word[0], typed[: word.start()])

    def update_suggestion(self) -> None:
        word, names = self.matches() if self.is_mounted and self.has_focus else ("", [])
        self.suggestion = names[0][len(word) :] if names else ""

    def on_text_area_selection_changed(self) -> None:
        self.update_suggestion()

    def action_complete(self) -> None:
        self.update_suggestion()
        if self.suggestion:
            self.insert(self.suggestion)
        else:
            self.screen.focus_next()


class ExpressionBox(Completer):
    """One expression, or a list of them. It wraps and grows, so that all of a long one can be read."""

    help = "Type a condition, such as rsi(14) < 30 and close > 5. The line below suggests completions."
    BINDINGS: ClassVar[Keys] = [key("enter", "submit", "Run", "Run the expression")]

    class Submitted(Message):
        """Says that the user pressed Enter."""

    def __init__(self, id: str, placeholder: str = "", classes: str = "pane", text: str = "") -> None:
        self.meanings: Mapping[str, str] = {}  # by name; the name of a function ends in "("
        self.hint = Line(f"{id}-hint")
        super().__init__(id, placeholder, classes, text)

    @property
    def value(self) -> str:
        return self.text.replace("\n", " ")

    def put(self, text: str) -> None:
        with self.prevent(TextArea.Changed):
            self.text = text
            self.move_cursor(self.document.end)

    def choices(self, word: str, before: str) -> list[str]:
        if word in ("and", "or", "not", "in") or before.endswith(".") or before.count('"') % 2:
            return []
        return sorted((name for name in self.meanings if name.startswith(word)), key=_length)

    def point_at(self, error: ExpressionError) -> None:
        start, end = error.start, max(error.end, error.start + 1)
        if "\n" not in self.text:
            self.selection = Selection((0, start), (0, min(end, len(self.text))))
        # Carets would not line up with text that has wrapped, but the selection still marks the place.
        carets = f"{' ' * start}{'^' * (end - start)}\n" if self.wrapped_document.height == 1 else ""
        self.hint.say((carets + error.problem, "$error"))

    async def _on_key(self, event: events.Key) -> None:
        if event.key == "enter":
            event.prevent_default()  # which would start a new line

    def on_text_area_changed(self) -> None:
        if names := self.matches()[1]:
            others = "  ".join(name.rstrip("(") for name in names[1 : 1 + _MOST_OTHERS])
            self.hint.say(self.meanings[names[0]], (f"\nAlso: {others}" * bool(others), MUTED))
        else:
            self.hint.say((self._enclosing() or "Enter runs it.", MUTED))

    def action_submit(self) -> None:
        self.post_message(self.Submitted())

    def _enclosing(self) -> str:
        """Describe the innermost function whose bracket is open at the cursor."""
        opened: list[str] = []
        for token in re.findall(r"\w*\(|\)", self.typed):
            opened = opened[:-1] if token == ")" else [*opened, token]
        return self.meanings.get(opened[-1], "") if opened else ""


class ScanBox(ExpressionBox):
    BINDINGS: ClassVar[Keys] = [key("escape", "screen.leave_box", "Leave", "Leave the box")]

    def __init__(self) -> None:
        super().__init__("expression", "rsi(14) < 30 and close > 5")
        titled(self, "Expression")

    def on_text_area_changed(self) -> None:
        titled(self, "Expression, not yet run")


class ExpressionPrompt(Dialog[str]):
    """Asks for expressions. It stays open, with the text, for as long as `check` raises an error."""

    def __init__(
        self,
        title: str,
        question: str,
        value: str,
        meanings: Mapping[str, str],
        check: Callable[[str], object],
    ) -> None:
        self.box, self._check = ExpressionBox("typed", classes="", text=value), check
        self.box.meanings = meanings
        box = Vertical(Static(Content(question)), self.box, self.box.hint, classes="box")
        super().__init__(titled(box, title, "tab complete · enter accept · esc cancel"))

    def on_mount(self) -> None:
        self.box.move_cursor(self.box.document.end)

    async def on_expression_box_submitted(self, event: ExpressionBox.Submitted) -> None:
        event.stop()
        try:
            await asyncio.to_thread(self._check, text := self.box.value.strip())
        except FAILURES as error:
            self.box.hint.say((error_text(error), "$error"))
        else:
            self.answer(text)


_SQL_KEYWORDS = """
    select from where group order by and or not as join on using limit having with case when then else end
    all asc asof between cast create cross desc describe distinct exclude filter full in inner interval is
    left like null offset over partition pivot qualify right show summarize union window
""".split()
# A later pattern overrides an earlier one.
_COLOURS = {
    rf"(?i)\b({'|'.join(_SQL_KEYWORDS)})\b": "blue",
    r"\b\d+(\.\d+)?\b": "magenta",
    r"'[^']*'?": "green",
    r"--.*": "dim default",
}
_SQL_TEXT = re.compile(r"'[^']*'?|--[^\n]*")
_BEFORE_A_VIEW = re.compile(r"(?i)\b(from|join|describe|summarize)\s+\Z")


class Editor(Completer):
    help = (
        "DuckDB SQL on the lake's views. If some text is selected, only that runs. Tab completes the names "
        "of views, of their columns and of functions."
    )
    BINDINGS: ClassVar[Keys] = [key("escape", "screen.leave_editor", "Leave", "Leave the editor")]

    def __init__(self) -> None:
        self.columns: Mapping[str, list[str]] = {}  # by view
        self.functions: list[str] = []
        super().__init__("editor", "from latest_1d order by rsi_14")
        self.border_title = "Query"

    def choices(self, word: str, before: str) -> list[str]:
        """Offer views after `from`. Elsewhere, the columns of the views that the query names come first."""
        if not _SQL_TEXT.sub("", before + "?").endswith("?"):  # inside a string or a comment
            return []
        named = [view for view in re.findall(r"\w+", self.text.lower()) if view in self.columns]
        columns = sorted({name for view in named or self.columns for name in self.columns[view]}, key=_length)
        if _BEFORE_A_VIEW.search(before):
            offered = [*self.columns]
        elif before.endswith("."):
            offered = columns
        else:
            first, second = (columns, _SQL_KEYWORDS) if named else (_SQL_KEYWORDS, columns)
            offered = [*first, *second, *sorted(self.functions, key=_length), *self.columns]
        found = [name for name in dict.fromkeys(offered) if name.lower().startswith(word.lower())]
        found.sort(key=lambda name: name.lower().rstrip("(") != word.lower())
        return [name.upper() for name in found] if word.isupper() else found

    def update_suggestion(self) -> None:
        super().update_suggestion()
        names = self.matches()[1] if self.suggestion else []
        titled(self, None, "  ".join(name.rstrip("(") for name in names[: 1 + _MOST_OTHERS]))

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


def _length(name: str) -> tuple[int, str]:
    return len(name.rstrip("(")), name
