"""Runs: the order in which data is fetched, merged and committed, and all that follows from it."""

from dataclasses import dataclass

from mdlake.config import Settings
from mdlake.ledger.runs import Clock
from mdlake.store.store import Store


@dataclass(frozen=True)
class Context:
    """The lake that a run writes to, with the settings and the clock that it uses throughout."""

    store: Store
    settings: Settings
    clock: Clock
