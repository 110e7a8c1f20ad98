"""Comparisons between instruments, made after everything that each one's own rows can tell."""

from collections.abc import Mapping

import polars as pl

from mdlake.expr.graph import MOMENT, Dependency, Node, constant_value, walk
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.engine import closings
from mdlake.research.engine.program import Program


class Ranking:
    def __init__(self, outputs: Mapping[str, Node], timeframe: Timeframe) -> None:
        self.timeframe = timeframe
        own = {each for each in walk(outputs.values()) if not each.ranked and constant_value(each) is None}
        own.discard(MOMENT)
        self.inputs = {each.key: each for each in walk(outputs.values(), own) if each in own}
        self.across_markets = any(each.dependency is Dependency.ALL_PEERS for each in outputs.values())
        self._program = Program(outputs, own)

    def apply(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The outputs for `rows`, which hold the `inputs`. Rows of one date or instant are compared."""
        timed = rows.with_columns(rows[self.timeframe.key].alias(MOMENT.key))
        return self._program.apply(timed, ID, *self.timeframe.time_columns)

    def apply_across(self, rows: pl.DataFrame, markets: pl.DataFrame) -> pl.DataFrame:
        """Each market's rows meet those of the others that had closed by then. It sorts by id and time."""
        key = self.timeframe.key
        parts = rows.join(markets.select(ID, _market="market"), ID).partition_by("_market", as_dict=True)
        ranked = []
        for (market,), ours in parts.items():
            seen = [ours]
            for (other,), theirs in parts.items():
                if other != market:
                    pairs = closings.matched(self.timeframe, market, ours, other, theirs)
                    seen.append(theirs.rename({key: "_theirs"}).join(pairs, "_theirs").select(ours.columns))
            ranked.append(self.apply(pl.concat(seen)).head(ours.height))
        return pl.concat(ranked).sort(ID, key)
