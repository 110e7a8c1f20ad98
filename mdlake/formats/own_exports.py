"""Reading back what `mdlake export bars` wrote, in which each bar says where it came from."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from mdlake.formats.layout import Layout
from mdlake.formats.rows import Rows, with_unknown_opens
from mdlake.model.enums import Basis
from mdlake.model.errors import InputError
from mdlake.model.schemas import OHLCV, PRICES

FACTS = ["source", "basis", "adjusted_to", "dividends_known", "splits_known"]


def with_facts(frame: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Adds `FACTS`, and puts bars that the lake had restated back as their source had them."""

    def given(name: str, default: object) -> pl.Expr:
        return pl.col(name).fill_null(default) if name in frame.columns else pl.lit(default)

    def known(name: str) -> pl.Expr:
        return pl.col(name).is_not_null() if name in frame.columns else pl.lit(False)

    frame = frame.filter(pl.any_horizontal(pl.col(OHLCV).is_not_null()))  # the others carry only an action
    if unknown := set(frame["basis"].drop_nulls().unique()) - set(Basis):
        raise InputError(f"Its basis column holds {unknown.pop()!r}. The bases are {', '.join(Basis)}.")
    if "flags" in frame.columns:
        frame = frame.with_columns(with_unknown_opens(frame["flags"]))
    return frame.with_columns(
        pl.col(PRICES) * given("source_price_scale", 1.0),
        pl.col("volume") * given("source_volume_scale", 1.0),
        source=given("source", "import"),
        basis=pl.lit(Basis.TOTAL.value) if "factor" in layout.roles else given("basis", Basis.UNKNOWN.value),
        adjusted_to=given("adjusted_to", "").str.head(10).str.to_date("%Y-%m-%d", strict=False),
        dividends_known=known("dividend"),
        splits_known=known("split"),
    )


def by_origin(rows: Rows) -> Iterator[Rows]:
    """One `Rows` for each origin. The actions are as traded, so they go with bars that are."""
    traded = pl.col("basis") == Basis.TRADED.value
    last = pl.col(rows.timeframe.key).max().over("symbol", *FACTS).cast(pl.Date)
    bars = rows.bars.with_columns(pl.when(traded).then(pl.col("^.*_known$")).otherwise(False).name.keep())
    # A symbol's own last day goes without saying, so symbols that end on different days stay together.
    one_file = pl.col("adjusted_to").drop_nulls().n_unique().over("symbol") == 1
    bars = bars.with_columns(
        adjusted_to=pl.when(~one_file | (pl.col("adjusted_to") != last)).then("adjusted_to")
    )
    waiting = rows.actions
    groups = bars.partition_by(FACTS, as_dict=True, include_key=False)
    for (source, basis, adjusted_to, dividends, splits), group in groups.items():
        actions = None
        if basis == Basis.TRADED and rows.actions is not None and waiting is not None:
            actions = rows.actions.join(group, "symbol", "semi")
            waiting = waiting.join(actions, "symbol", "anti")
        yield replace(
            rows,
            bars=group,
            source=source,
            basis=Basis(basis),
            adjusted_to=adjusted_to,
            actions=actions,
            action_kinds=frozenset(["dividend"] * dividends + ["split"] * splits),
        )
    if waiting is not None and waiting.height:
        empty = bars.drop(FACTS).clear()
        yield replace(rows, bars=empty, basis=Basis.TRADED, actions=waiting, action_kinds=frozenset())
