"""The queries that were run in the terminal UI."""

from contextlib import suppress
from pathlib import Path

import msgspec

from mdlake.store.manifest import HIDDEN

_FILE, _KEPT = f"{HIDDEN}/query-history.json", 200


def recall(root: Path) -> list[str]:
    """The newest first."""
    try:
        return msgspec.json.decode((root / _FILE).read_bytes(), type=list[str])
    except (OSError, msgspec.DecodeError):
        return []


def remember(root: Path, query: str) -> None:
    queries = list(dict.fromkeys([query, *recall(root)]))
    with suppress(OSError):  # a read-only lake still answers
        (root / _FILE).write_bytes(msgspec.json.encode(queries[:_KEPT]))
