from dataclasses import dataclass

import polars as pl

from mdlake.formats.reader import Ignored, Options, Reading, Refusal, read
from mdlake.formats.rows import Rows


@dataclass
class Result:
    readings: list
    refusals: list
    ignored: list
    rows: list

    @property
    def reading(self):
        assert self.refusals == []
        (only,) = self.readings
        return only

    @property
    def bars(self):
        assert self.refusals == []
        return pl.concat(rows.bars for rows in self.rows).sort("symbol", self.rows[0].timeframe.key)

    @property
    def actions(self):
        found = pl.concat(rows.actions for rows in self.rows if rows.actions is not None)
        return [(str(day), kind, value) for _, day, kind, value in found.sort("date", "kind").rows()]

    @property
    def refusal(self):
        assert self.rows == []
        (only,) = self.refusals
        return only.reason


def read_all(*paths, **options):
    found = list(read(paths, Options(**options)))
    return Result(*([x for x in found if isinstance(x, kind)] for kind in (Reading, Refusal, Ignored, Rows)))
