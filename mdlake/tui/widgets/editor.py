"""The SQL editor."""

from typing import ClassVar

from rich.text import Text
from textual.widgets import TextArea

from mdlake.tui.session import Keys, key

_KEYWORDS = """
    all and as asc asof between by case cast create cross desc describe distinct else end exclude filter from
    full group having in inner interval is join left like limit not null offset on or order over partition
    pivot qualify right select show summarize then union using when where window with
"""
# A later pattern paints over an earlier one.
_COLOURS = {
    rf"(?i)\b({'|'.join(_KEYWORDS.split())})\b": "blue",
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
        """As an edit, so that Ctrl-Z brings back what was there."""
        self.replace(text, (0, 0), self.document.end, maintain_selection_offset=False)
        if self.document.line_count > 1:
            self.move_cursor((0, 0))
