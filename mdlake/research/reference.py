"""What the language offers, as tables for people."""

import polars as pl

from mdlake.config import Settings
from mdlake.research.definitions import Definitions, definitions
from mdlake.research.language.functions import FUNCTIONS


def function_table() -> pl.DataFrame:
    """`bars` is the history that the example needs for its first value."""
    examples = {name: function.example for name, function in FUNCTIONS.items()}
    compiled = Definitions({}, {}).extra_features(examples)
    rows = [
        (function.usage, function.example, compiled[name].term.node.warmup + 1, function.doc)
        for name, function in FUNCTIONS.items()
    ]
    return pl.DataFrame(rows, ["function", "example", "bars", "meaning"], orient="row")


def scan_table(settings: Settings) -> pl.DataFrame:
    rows = [(name, scan.text) for name, scan in definitions(settings).scans.items()]
    return pl.DataFrame(rows, {"scan": pl.String, "expression": pl.String}, orient="row")
