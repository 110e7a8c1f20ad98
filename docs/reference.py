"""Write the generated pages: commands.md, api.md and functions.md."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from mdlake import Lake
from mdlake.cli import app
from mdlake.research.reference import manual_page


def option_row(option: Any) -> str:
    usage = " ".join(filter(None, [option.opts[0], option.metavar]))
    cells = (cell.replace("|", r"\|") for cell in (f"`{usage}`", " ".join(option.help.split())))
    return f"| {' | '.join(cells)} |"


def commands(command: Any, words: str) -> Iterator[str]:
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    usage = " ".join([words, *(each.metavar or each.name.upper() for each in arguments)])
    yield f"## `{usage}`\n\n{inspect.cleandoc(command.help)}\n"
    options = [each for each in command.params if each not in arguments and each.help]
    if options:
        yield "\n".join(["| Option | Meaning |", "|---|---|", *map(option_row, options), ""])
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, f"{words} {name}")


def methods() -> Iterator[str]:
    for part in Lake.__mro__:
        public = [name for name in vars(part) if name[0] != "_" and callable(getattr(Lake, name))]
        if public:
            yield f"## {part.__name__}\n"
        for name in public:
            signature = inspect.signature(getattr(Lake, name))
            bare = [
                each.replace(annotation=each.empty)
                for each in signature.parameters.values()
                if each.name != "self"
            ]
            plain = [
                each.replace(default=...)
                if callable(each.default) and each.default is not each.empty
                else each
                for each in bare
            ]
            call = str(inspect.Signature(plain)).replace("Ellipsis", "...")
            yield f"### `{name}{call}`\n\n{inspect.getdoc(getattr(Lake, name)) or ''}".rstrip() + "\n"


def pages() -> dict[str, str]:
    generated = "`just docs` generates this page from the source."
    return {
        "commands.md": "\n".join(
            [
                f"# Commands\n\n`mdlake COMMAND --help` prints the same text. {generated}\n",
                *commands(typer.main.get_command(app), "mdlake"),
            ]
        ),
        "api.md": "\n".join(
            [
                f"# The methods of `Lake`\n\nThere is also [a guide](python.md). {generated}\n",
                *methods(),
            ]
        ),
        "functions.md": manual_page(),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parent / name).write_text(text, encoding="utf-8", newline="\n")
