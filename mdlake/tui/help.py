"""The F1 help and the command palette. Both are built from the active key bindings."""

import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

from textual.app import SystemCommand
from textual.screen import Screen

from mdlake.render.page import Drawing, Page


def manual(screen: Screen[Any]) -> Drawing:
    keys: dict[str, dict[str, list[str]]] = {"This screen": {}, "This pane": {}, "Everywhere": {}}
    for node, binding, _, _ in screen.active_bindings.values():
        if binding.id:
            where = "This screen" if node is screen else "Everywhere" if node is screen.app else "This pane"
            keys[where].setdefault(binding.tooltip, []).append(screen.app.get_key_display(binding))
    keys["Everywhere"] |= {"Next pane, previous pane": ["tab", "shift+tab"]}
    about = " ".join(inspect.cleandoc(screen.__doc__ or "").split()), getattr(screen.focused, "help", "")

    def draw(page: Page) -> None:
        for text in filter(None, about):
            page.paragraph(text)
            page.print()
        for title, meanings in keys.items():
            if meanings:
                page.paragraph(title, "bold blue")
                for meaning, names in meanings.items():
                    page.paragraph(meaning, lead=f"  {' '.join(names)} ".ljust(24))
                page.print()

    return draw


def commands(screen: Screen[Any]) -> Iterator[SystemCommand]:
    """List the commands of the screen and the app, and those that the focused pane shows in the footer."""
    seen = set()
    for node, binding, _, _ in screen.active_bindings.values():
        if binding.id and (binding.show or node in (screen, screen.app)) and binding.id not in seen:
            seen.add(binding.id)
            run = partial(screen.app.run_action, binding.action, node)
            yield SystemCommand(binding.tooltip, f"Key: {screen.app.get_key_display(binding)}", run)
