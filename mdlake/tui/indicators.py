"""What is drawn with an instrument's prices: overlays, panes and the scale."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from mdlake import PriceChart
from mdlake.render.candles import with_lines
from mdlake.tui.expressions import short_heading, split_list

# The keys step through these. Each is written as a user would type it.
OVERLAYS = [
    "sma(close, 20), sma(close, 50), sma(close, 200)",
    "ema(close, 10), ema(close, 21)",
    "sma(close, 20), bb_upper(20), bb_lower(20)",
    "",
]
PANES = ["", "rsi(14)", "[macd(), macd_signal()]", "rsi(14), [macd(), macd_signal()]"]


class Drawn(NamedTuple):
    """Bars with a column for each line, and the names of those columns."""

    bars: pl.DataFrame
    overlays: list[str]
    panes: list[list[str]]


@dataclass(frozen=True)
class Indicators:
    """Lists of expressions, as typed. Those inside square brackets share a pane."""

    typed_overlays: str = OVERLAYS[0]
    typed_panes: str = PANES[0]
    log: bool = False

    def typed(self, place: str) -> str:
        """Return the list of "overlays" or of "panes"."""
        return self.typed_overlays if place == "overlays" else self.typed_panes

    def retyped(self, place: str, text: str) -> "Indicators":
        return replace(self, typed_overlays=text) if place == "overlays" else replace(self, typed_panes=text)

    @property
    def overlays(self) -> list[str]:
        return list(dict.fromkeys(split_list(self.typed_overlays)))

    @property
    def panes(self) -> list[list[str]]:
        listed = split_list(self.typed_panes)
        return [split_list(each[1:-1]) if each[0] + each[-1] == "[]" else [each] for each in listed]

    @property
    def in_panes(self) -> list[str]:
        return list(dict.fromkeys(text for pane in self.panes for text in pane))

    def arrange(self, chart: PriceChart) -> Drawn:
        """Put a chart's lines beside its bars, under short names."""
        bars, overlays = with_lines(chart.candles, map(_shortened, chart.overlays))
        bars, names = with_lines(bars, map(_shortened, chart.panes))
        below = dict(zip(self.in_panes, names, strict=True))
        return Drawn(bars, overlays, [[below[text] for text in pane] for pane in self.panes if pane])


def _shortened(line: pl.Series) -> pl.Series:
    written = line.name.removesuffix(", daily")
    return line.alias(short_heading(written) + line.name[len(written) :])
