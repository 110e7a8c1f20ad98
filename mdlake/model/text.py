"""Format counts, lists and untrusted text for display."""

import re
import textwrap
from collections.abc import Iterable

CONTROL_CHARACTERS = r"[\x00-\x09\x0b-\x1f\x7f-\x9f]"


def printable(text: str) -> str:
    """Replace control characters, so that names and providers' messages cannot drive the terminal."""
    return re.sub(CONTROL_CHARACTERS, " ", text)


def wrap(text: str, width: int, lead: str = "") -> str:
    """Wrap a line after `lead`, anywhere but at a no-break space or inside a command that may be copied."""
    wrapped = textwrap.fill(
        re.sub("`[^`]+`", lambda command: command[0].replace(" ", "\N{NO-BREAK SPACE}"), printable(text)),
        width,
        initial_indent=lead,
        subsequent_indent=" " * (len(lead) + 2),
        break_on_hyphens=False,
        break_long_words=False,
    )
    return wrapped.replace("\N{NO-BREAK SPACE}", " ")


def name_some(names: Iterable[str], most: int = 6) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
