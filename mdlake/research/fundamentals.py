"""Each company's fundamentals on one day: what a provider or a file reported, and what its filings give."""

from datetime import date

import polars as pl

from mdlake.catalog import fundamentals
from mdlake.catalog.metrics import own_names
from mdlake.expr import statements
from mdlake.model.fundamentals import FUNDAMENTAL_COLUMNS
from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.metrics import BALANCES, FLOWS, SEC, SPLIT_POWERS, Reading
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import factors
from mdlake.research.engine.evaluation import evaluate
from mdlake.research.engine.history import stored_series
from mdlake.research.metrics import read_figures
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_FIGURES = [*FLOWS, *BALANCES]
TABLE_COLUMNS = ["known", "source", "period_end"]  # those that are no names in expressions
_DATE = pl.col("date")


def fundamental_table(
    snapshot: Snapshot, ids: list[int] | None, day: date | None, today: date
) -> pl.DataFrame:
    """List what was known on `day`, or the newest. A lake with filings or own columns has those too."""
    rows = fundamentals.known_on(snapshot, ids, day).with_columns(fundamentals.upcoming(day or today))
    rows = rows.select(ID, "known", *FUNDAMENTAL_COLUMNS, "source")
    if snapshot.has(tables.METRICS):
        rows = _with_metrics(snapshot, rows, _days(snapshot, ids, day, today))
    named = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol"]).join(rows, ID)
    return named.drop(ID).sort("symbol")


def _days(snapshot: Snapshot, ids: list[int] | None, day: date | None, today: date) -> pl.DataFrame:
    """Choose the `date` to read each instrument's figures on. By default, the newest have not expired."""
    rows = snapshot.scan(tables.METRICS, ids).filter(pl.col("usable") <= (day or today))
    is_report = pl.col("name").is_in(_FIGURES)
    latest = rows.group_by(ID).agg(
        pl.max("known"),
        pl.col("period_end", "expires").filter(is_report).max(),
        source=pl.when(is_report.any()).then(pl.lit(SEC)).otherwise(pl.col("source").sort_by("known").last()),
    )
    on = pl.lit(day) if day else pl.min_horizontal("expires", pl.lit(today))
    return latest.with_columns(date=on).drop("expires").sort(ID).collect()


def _with_metrics(snapshot: Snapshot, reported: pl.DataFrame, days: pl.DataFrame) -> pl.DataFrame:
    currency, own = Reading("assets", "currency"), own_names(snapshot)
    found = read_figures(snapshot, days, [currency, *map(Reading, [*_FIGURES, *own])])
    splits = factors.forward(days, snapshot.read(tables.ACTIONS, days[ID]), "forward_split")["forward_split"]
    figures = {name: found[Reading(name)] * splits ** float(SPLIT_POWERS.get(name, 0)) for name in _FIGURES}
    filed = days.with_columns(
        **figures, statement_currency=found[currency], **{name: found[Reading(name)] for name in own}
    )
    filed = filed.join(_price_ratios(snapshot, days), ID, "left").drop("date")
    filed = filed.join(fundamentals.filers(snapshot), ID, "left")
    # The columns with a space in their names are temporary, and cannot clash with the user's own.
    both = reported.join(filed, ID, "full", coalesce=True, suffix=" filed")
    shown = both.with_columns(
        *(pl.coalesce(name, f"{name} filed") for name in ("name", "industry", "source")),
        *(
            pl.when(f"{name} decided").then(f"{name} filed").otherwise(name).alias(name)
            for name in statements.PRICE_RATIOS
        ),
        shares=pl.coalesce("shares filed", "shares"),
        known=pl.max_horizontal("known", "known filed"),
        currency=pl.when("market_value decided").then("quoted in").otherwise("currency"),
    )
    return shown.drop(pl.selectors.contains(" "))


def _price_ratios(snapshot: Snapshot, days: pl.DataFrame) -> pl.DataFrame:
    """Work out the ratios at each instrument's last close, if it has one shortly before its `date`."""
    outputs = {
        name + suffix: term.node
        for name, pair in statements.PRICE_RATIOS.items()
        for suffix, term in zip(("", " decided"), pair, strict=True)
    }
    series = stored_series(snapshot, Timeframe.D1, days[ID]).join(days[ID, "date"], ID, maintain_order="left")
    spans = series.with_columns(
        since=pl.max_horizontal("first", _DATE - LONGEST_CLOSURE), until=pl.min_horizontal("last", _DATE)
    )
    spans = spans.filter(pl.col("since") <= pl.col("until")).drop("date")
    schema = {ID: pl.Int32(), **{name: each.dtype for name, each in outputs.items()}}
    pieces = (rows.select(*schema) for rows in evaluate(snapshot, Timeframe.D1, outputs, spans))
    ratios = pl.concat([pl.DataFrame(schema=schema), *pieces]).unique(ID, keep="last")
    return ratios.join(
        snapshot.read(tables.INSTRUMENTS).select(ID, pl.col("currency").alias("quoted in")), ID
    )
