"""Cache what is derived from small tables for as long as their files stay the same."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TypeVar

from mdlake.store.snapshot import Snapshot
from mdlake.store.tables import Table

Derived = TypeVar("Derived")
Derivation = Callable[[Snapshot], Derived]


def memoized(*sources: Table) -> Callable[[Derivation[Derived]], Derivation[Derived]]:
    """Keep the last result of a function that reads only `sources`. Callers must not change the result."""

    def decorate(derive: Derivation[Derived]) -> Derivation[Derived]:
        last: tuple[list[Path], Derived] | None = None

        @wraps(derive)
        def recall(snapshot: Snapshot) -> Derived:
            nonlocal last
            files = [snapshot.path(part) for table in sources for part in snapshot.parts(table)]
            if (known := last) is None or known[0] != files:
                known = last = files, derive(snapshot)
            return known[1]

        return recall

    return decorate
