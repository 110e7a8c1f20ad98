"""A dark and a light theme, and the terminal colours that charts use in each."""

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme


def _pair(name: str, colours: str) -> tuple[Theme, TerminalTheme]:
    paper, surface, panel, ink, red, green, yellow, blue, magenta, cyan = (f"#{c}" for c in colours.split())
    theme = Theme(
        name,
        primary=blue,
        secondary=cyan,
        accent=blue,
        warning=yellow,
        error=red,
        success=green,
        foreground=ink,
        background=paper,
        surface=surface,
        panel=panel,
        dark=name == "dark",
    )
    back, *named = (Color.parse(c).rgb for c in (paper, panel, red, green, yellow, blue, magenta, cyan, ink))
    return theme, TerminalTheme(back, named[-1], named)


DARK, DARK_COLOURS = _pair("dark", "14171c 1b1f27 272d38 d5dae3 f07b7b 6fcf97 e5c07b 74aef5 c9a0f0 62c9d4")
LIGHT, LIGHT_COLOURS = _pair("light", "fbfbf9 f1f2f3 e1e4e8 1f242b c02d2d 14773d 8f6200 1c5fc4 8440c4 0b7480")
