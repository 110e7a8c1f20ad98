"""Runs: the order in which data is fetched, merged and committed, and all that follows from it."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from mdlake.config import Settings
from mdlake.ledger.runs import Clock
from mdlake.store.store import Store

# It writes the digest, and returns what to add to the summary that `on_finish` gets.
DigestWriter = Callable[[Store, Settings, datetime, bool], dict[str, Any]]


@dataclass(frozen=True)
class Context:
    """The lake that a run writes to, with the settings and the clock that it uses throughout."""

    store: Store
    settings: Settings
    clock: Clock
    write_digest: DigestWriter | None = None  # passed in, since the digest is built on the layers above
