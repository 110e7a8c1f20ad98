"""Counts, lists and other people's text, made fit to show."""

import re

CONTROL_CHARACTERS = r"[\x00-\x09\x0b-\x1f\x7f-\x9f]"


def printable(text: str) -> str:
    """Names and providers' messages must not be able to drive the terminal."""
    return re.sub(CONTROL_CHARACTERS, " ", text)


def name_some(names: list[str], most: int = 6) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
