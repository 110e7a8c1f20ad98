"""Results that can be drawn as a web page, in a file or in a notebook."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

if TYPE_CHECKING:
    from mdlake.config import Settings
    from mdlake.events import Notice
    from mdlake.store.snapshot import Snapshot


class Source(NamedTuple):
    """The commit that a result was computed from, and the notice of doubt that came with it."""

    snapshot: Snapshot
    settings: Settings
    doubt: Notice | None

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """Stay out of a pickled result, since the settings may hold passwords."""
        return type(None), ()


class Drawable:
    """A result that `render/html` can draw. This is the one place where a lower layer calls that package."""

    source: Source | None = None

    def drawn_from(self, snapshot: Snapshot, settings: Settings, doubt: Notice | None) -> Self:
        object.__setattr__(self, "source", Source(snapshot, settings, doubt))  # most results are frozen
        return self

    def write_html(self, path: str | os.PathLike[str] | None = None, *, open: bool = False) -> Path:
        """Write a page that needs no network, by default in the lake's `reports` folder. Return its path.

        With `open`, also show it in the browser.
        """
        from mdlake.render import html

        return html.write(self, path, open)

    def _repr_html_(self) -> str | None:
        from mdlake.render import html

        return html.draw(self).in_notebook() if self.source else None
