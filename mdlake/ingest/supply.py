"""Where each series' bars are to come from."""

from datetime import date
from functools import cache

import polars as pl

from mdlake.config import Settings
from mdlake.model.schemas import ID
from mdlake.model.terms import AssetClass
from mdlake.model.timeframes import Timeframe
from mdlake.providers.registry import provider_class
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.gaps import RECIPES

SERIES = [ID, "timeframe"]


def is_listed(today: date) -> pl.Expr:
    """For rows of `instruments`: neither removed nor delisted."""
    return pl.col("active") & (pl.col("delisted") > today).fill_null(True)


def is_fetched(today: date) -> pl.Expr:
    return is_listed(today) & pl.col("provider").is_not_null()


@cache
def fetched_as(provider: str, timeframe: Timeframe) -> Timeframe:
    """The timeframe itself if the provider has it, or else the coarsest that it can be built from."""
    finer = [each for each in provider_class(provider).depth if each.length <= timeframe.length]
    return max(finer, key=lambda each: each.length, default=timeframe)


def supply(snapshot: Snapshot, settings: Settings, today: date, ids: list[int] | None = None) -> pl.DataFrame:
    """Each series with its instrument, the `provider` and `fallback` that have its timeframe, the `finer`
    timeframe that it is built from, and whether refreshes have it `kept` current. It has `ended` if they
    did until it was delisted.
    """
    catalog = snapshot.read(tables.INSTRUMENTS, ids)
    recipes = snapshot.read(RECIPES, ids)
    fallbacks = {
        kind.value: name
        for kind in AssetClass
        if (name := settings.fallbacks.provider(kind)) and kind in provider_class(name).asset_classes
    }
    served = [
        f"{name} {timeframe}"
        for name in {*catalog["provider"].drop_nulls().unique(), *fallbacks.values()}
        for timeframe in provider_class(name).depth
    ]

    def serving(name: pl.Expr) -> pl.Expr:
        return pl.when(pl.format("{} {}", name, "timeframe").is_in(served)).then(name)

    own = catalog.select(ID, "provider", timeframe=pl.col("timeframes").str.split(",")).explode("timeframe")
    # Finer bars are fetched only while the provider lacks the timeframe, and a new route may end that.
    built = own.filter(serving(pl.col("provider")).is_null())
    feeding = recipes.join(built, SERIES, "semi").select(ID, timeframe="finer")
    wanted = pl.concat([own[SERIES], feeding]).unique().with_columns(wanted=True)
    fallback = pl.col("asset_class").replace_strict(fallbacks, default=None, return_dtype=pl.String)
    return (
        snapshot.read(tables.SERIES, ids)
        .join(wanted, SERIES, "full", coalesce=True)
        .join(recipes, SERIES, "left")
        .join(catalog, ID)
        .with_columns(
            pl.col("bars").fill_null(0),
            provider=serving(pl.col("provider")),
            fallback=serving(pl.when(fallback != pl.col("provider")).then(fallback)),
        )
        .with_columns(
            kept=pl.col("wanted").fill_null(False) & is_fetched(today),
            ended=(pl.col("wanted") & is_fetched(date.min) & ~is_listed(today)).fill_null(False),
        )
    )
