"""The events that a refresh's new daily bars give rise to."""

from datetime import date
from typing import cast

import polars as pl

from mdlake.catalog import resolver
from mdlake.config import Settings
from mdlake.events import ArbitrageDiscovery, Notice, RetrainingTrigger
from mdlake.ledger.runs import Run
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.tables.ledger import SPREADS
from mdlake.store.transaction import Transaction
from mdlake.studies.pairs import Panel, find_pairs, read_panel


def call_for_retraining(tx: Transaction, run: Run) -> None:
    items = tx.read(tables.RUN_ITEMS, [run.number]).filter(timeframe=Timeframe.D1.value)
    changed = items.filter(pl.col("inserted") + pl.col("updated") + pl.col("new_actions") > 0)
    latest = tx.read(tables.latest(Timeframe.D1), changed[ID])
    has_features = latest.width > len(tables.latest(Timeframe.D1).columns)
    if latest.height and has_features:
        run.after_commit(RetrainingTrigger(run.number, cast(date, latest["date"].max()), latest.height))


def watch_pairs(tx: Transaction, run: Run, settings: Settings) -> list[Panel]:
    """Raise an event for each spread that has left its band, once until it returns. Gives the closes used."""
    rules, panels = settings.schedule, []
    for pair in rules.pairs:
        try:
            ids = resolver.resolve(tx, pair)
            panel = read_panel(tx, ids, None, None, rules.pair_bars)
            test = find_pairs(panel, logs=True).table.row(0, named=True)
        except UsageError as error:
            run.store.bus.publish(Notice(f"The pair {'/'.join(pair)} in lake.toml is not watched: {error}"))
            continue
        panels.append(panel)
        # With no statistic, one series is a multiple of the other and the spread is rounding.
        z_score = 0 if test["statistic"] is None else test["z_score"] or 0
        side = (z_score >= rules.pair_threshold) - (z_score <= -rules.pair_threshold)
        if side != tx.read(SPREADS, ids[:1]).filter(other=ids[1])["side"].sum():
            tx.put(SPREADS, pl.DataFrame({ID: ids[0], "other": ids[1], "side": side}))
            if side:
                found = {name: test[name] for name in ("a", "b", "z_score", "hedge_ratio", "p_value")}
                day = panel.closes["date"][-1]
                run.after_commit(ArbitrageDiscovery(date=day, threshold=rules.pair_threshold, **found))
    return panels
