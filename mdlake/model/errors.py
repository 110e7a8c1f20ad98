"""The errors that users see. Each message names the cause and the next step."""

from collections.abc import Iterable
from difflib import get_close_matches


class MdlakeError(Exception):
    """Something failed, and the lake is still at its last commit."""

    exit_code = 1


class UsageError(MdlakeError, ValueError):
    """An argument, setting or expression is wrong."""

    exit_code = 2


class ExpressionError(UsageError):
    """`problem` is about `text[start:end]`, in the text as it was written at `origin`."""

    problem: str
    origin: str | None
    text: str
    start: int
    end: int


class InputError(MdlakeError, ValueError):
    """A file or frame cannot be read without guessing."""


class StoreError(MdlakeError):
    """The lake's files cannot be read or written."""


class DoubtWarning(UserWarning):
    """A result uses an instrument whose prices may be wrong."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that names the nearest known word, after a space. It is empty if none is near."""
    by_lowercase = {name.lower(): name for name in known}
    nearest = get_close_matches(word.lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[nearest[0]]!r}?" if nearest else ""
