"""The root command, the layout of its help, and the output formats."""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup
from typer.models import CommandFunctionType

from mdlake.cli.session import root_context

# Each file of commands, and the heading that `--help` lists them under.
TOPICS = {
    "refresh": "Get data",
    "imports": "Get data",
    "instruments": "Instruments",
    "universe": "Instruments",
    "status": "Check and repair",
    "repair": "Check and repair",
    "digest": "Research",
    "scan": "Research",
    "study": "Research",
    "backtest": "Research",
    "sql": "Research",
    "tui": "Research",
    "export": "Export",
    "schedule": "Run continuously",
    "stream": "Run continuously",
}
# What other tools call our commands. A spelling suggestion would not find these.
_GUESSES = {
    "refresh": "update fetch download pull",
    "list": "ls symbols instruments tickers search",
    "remove": "rm delete",
    "scan": "screen filter",
    "backtest": "simulate portfolio strategy",
    "show": "chart plot info",
    "sql": "query shell",
    "tui": "ui browse",
}


class Command(TyperCommand):
    """A command whose help shows arguments by their metavars, without Typer's Python types and braces."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(str(each.metavar) for each in self._arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = (each.get_help_record(ctx) for each in self.get_params(ctx) if each not in self._arguments)
        sections = {
            "Arguments": [(each.metavar.strip("[]."), each.help) for each in self._arguments if each.help],
            "Options": list(filter(None, options)),
        }
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Take an expression such as "-volatility(252)" as the argument, and not as short options."""
        if "--" not in args and any("EXPR" in str(each.metavar) for each in self._arguments):
            valued = {
                name for each in self.params if not getattr(each, "is_flag", True) for name in each.opts
            }
            for at, (before, word) in enumerate(pairwise(["", *args])):
                if re.match(r"-[^-].", word) and before not in valued:
                    return super().parse_args(ctx, [*args[:at], *args[at + 1 :], "--", word])
        return super().parse_args(ctx, args)

    def get_short_help_str(self, limit: int = 45) -> str:
        """Return the whole first line, so that it is wrapped instead of cut off."""
        return str(self.help).splitlines()[0]

    @property
    def _arguments(self) -> list[Any]:
        return [each for each in self.params if each.param_type_name == "argument"]


class Root(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        places = {name: _place(command) for name, command in self.commands.items()}
        return sorted(places, key=lambda name: (list(TOPICS).index(places[name][0]), places[name][1]))

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width, sections = max(map(len, self.commands)), defaultdict(list)
        for name in self.list_commands(ctx):
            command = self.commands[name]
            sections[TOPICS[_place(command)[0]]].append((name.ljust(width), command.get_short_help_str(200)))
        for topic, rows in sections.items():
            with formatter.section(topic):
                formatter.write_dl(rows)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = _lake_first(args)
        if words[:1] == ["help"]:
            words = [*words[1:], "--help"]
        return super().parse_args(ctx, words)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        for name, guesses in _GUESSES.items():
            if args[0] in guesses.split() and not ctx.resilient_parsing:
                ctx.fail(f"No such command {args[0]!r}. Did you mean {name!r}?")
        return super().resolve_command(ctx, args)


def _lake_first(words: list[str]) -> list[str]:
    """Move `--lake` to the front, so that users can also write it after the command."""
    lake, others, rest = [], [], iter(words)
    for word in rest:
        if word == "--":
            others += [word, *rest]
        elif word.startswith("--lake="):
            lake.append(word)
        elif word == "--lake":
            if (folder := next(rest, None)) is None:
                return [word]
            lake += [word, folder]
        else:
            others.append(word)
    return lake + others


def _place(command: Any) -> tuple[str, int]:
    """Return the file and the line that define a command."""
    code = inspect.unwrap(command.callback).__code__
    return Path(code.co_filename).stem, code.co_firstlineno


class App(typer.Typer):
    def command(self, *names: Any, **settings: Any) -> Callable[[CommandFunctionType], CommandFunctionType]:
        return super().command(*names, cls=Command, **settings)


app = App(
    cls=Root,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--format", metavar="F", help="Print a table, csv or json.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"mdlake {version('mdlake')}")
        raise typer.Exit


@app.callback()
def root(
    context: typer.Context,
    lake: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The lake's folder.  [default: $MDLAKE_PATH, then ./lake]"),
    ] = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """A market-data workstation in a folder. Try `mdlake demo` first."""
    context.obj = lake
    root_context.set(context)
