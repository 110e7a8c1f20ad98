"""Which columns a scan's hits show, in what order, and which page of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import polars as pl

from mdlake.model.errors import UsageError
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import Definitions
from mdlake.research.language.compiler import Expression
from mdlake.research.language.terms import CLOSE, Term

STATUS = "status"
NEW, STILL_IN, DROPPED = "new", "still in", "dropped"
# Of the columns `_hit` and `_was`, the verdicts on a bar and on the one before.
HIT, WAS = pl.col("_hit").fill_null(False), pl.col("_was").fill_null(False)
MARK = pl.when(HIT & WAS).then(pl.lit(STILL_IN)).when(HIT).then(pl.lit(NEW)).when(WAS).then(pl.lit(DROPPED))


@dataclass(frozen=True)
class Layout:
    columns: Sequence[str] | None = None  # expressions; by default, what the scan mentions
    sort: str | None = None  # a column or any expression; by default, date and symbol
    descending: bool = False
    limit: int | None = None
    offset: int = 0
    marks: bool = False  # whether to compare with the bar before
    since: date | str | None = None  # compare with this day instead, or with that of the last "refresh"

    def __post_init__(self) -> None:
        if self.offset < 0 or (self.limit or 0) < 0:
            raise UsageError("A limit or an offset is a number of rows, zero or more.")


class Sheet:
    """A layout, compiled. Values go by numbered names, since Polars reads some labels as patterns."""

    def __init__(
        self, layout: Layout, known: Definitions, scan: Expression, timeframe: Timeframe, ranged: bool
    ) -> None:
        self.layout = layout
        self._fixed = ["symbol", *timeframe.time_columns, *[STATUS] * layout.marks]
        asked = [*(layout.columns or ()), *filter(None, [layout.sort])]
        chosen = {text: known.value(text) for text in asked if text not in self._fixed}
        shown = {"close": CLOSE} | (scan.mentions if layout.columns is None else {})
        shown |= {each.text: each.term for each in chosen.values()}
        names = {label: f"_shown_{at}" for at, label in enumerate(shown) if label not in self._fixed}
        self.expressions = [scan, *chosen.values()]
        self.terms: dict[str, Term] = {name: shown[label] for label, name in names.items()}
        self._labels = {name: label for label, name in names.items()}
        usual = [timeframe.key, "symbol"] if ranged else ["symbol"]
        sort = chosen[layout.sort].text if layout.sort in chosen else layout.sort
        self._order = list(dict.fromkeys([names.get(sort, sort), *usual] if sort else usual))

    def leading(self, rows: pl.DataFrame) -> pl.DataFrame:
        """In order, up to the end of the page."""
        layout = self.layout
        descending = [layout.descending and not at for at in range(len(self._order))]
        ordered = rows.sort(self._order, descending=descending, nulls_last=True)
        return (
            ordered if layout.limit is None else ordered.head(min(layout.offset + layout.limit, rows.height))
        )

    def page(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self.labelled(self.leading(rows).slice(min(self.layout.offset, rows.height)))

    def labelled(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.select(*self._fixed, *self._labels).rename(self._labels)
