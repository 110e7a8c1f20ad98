"""Results as web pages that need no network. Plotly draws their figures.

To draw another kind of result, make it `Drawable`, write a function that fills a `Document` with it, and list
that function here.
"""

import os
from importlib import import_module
from pathlib import Path

from mdlake.model.drawable import Drawable
from mdlake.model.errors import UsageError
from mdlake.render.html.document import Document, open_in_browser

# Each result's module and function. They are only named, so that a refresh loads no page but the digest.
_DRAWINGS = {
    "Backtest": ("backtest", "draw_backtest"),
    "Breadth": ("breadth", "draw_breadth"),
    "Digest": ("digest", "draw_digest"),
    "Factor": ("factor", "draw_factor"),
    "Pairs": ("pairs", "draw_pairs"),
    "PriceChart": ("instruments", "draw_chart"),
    "Profile": ("instruments", "draw_profile"),
    "ScanResult": ("instruments", "draw_scan"),
    "Study": ("study", "draw_study"),
}


def draw(result: Drawable) -> Document:
    if result.source is None:
        raise UsageError(
            "Only a result as `Lake` returned it can be drawn, and not a pickled or changed copy."
        )
    document = Document(result.source)
    module, function = _DRAWINGS[type(result).__name__]
    getattr(import_module(f"{__name__}.{module}"), function)(document, result)
    return document


def write(result: Drawable, path: str | os.PathLike[str] | None, show: bool) -> Path:
    written = draw(result).save(path)
    if show:
        open_in_browser(written)
    return written
