"""Which provider serves each instrument and series, and under which of its symbols."""

from collections.abc import Iterable, Mapping
from datetime import date
from functools import cache
from itertools import pairwise
from typing import Any

import polars as pl

from mdlake.catalog import ciks, instruments, mappings
from mdlake.catalog.spans import Span
from mdlake.catalog.tickers import Tickers
from mdlake.config import FILE_NAME, Settings
from mdlake.model.enums import AssetClass
from mdlake.model.errors import UsageError
from mdlake.model.metrics import SEC
from mdlake.model.schemas import ID
from mdlake.model.symbols import upper_case
from mdlake.model.timeframes import Timeframe
from mdlake.providers.registry import LIST_PROVIDERS, newest_ticker_only, provider_class
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.gaps import DERIVED_TIMEFRAMES
from mdlake.store.transaction import Transaction

SERIES = [ID, "timeframe"]


def routed_series(
    snapshot: Snapshot, settings: Settings, today: date, ids: list[int] | None = None
) -> pl.DataFrame:
    """List each series with its instrument's columns and where its bars come from.

    `provider` and `fallback` are null unless they have its timeframe. `finer` is the timeframe that it is
    built from. `kept` means that refreshes keep it current, and `ended` that they did until it was delisted.
    """
    catalog = snapshot.read(tables.INSTRUMENTS, ids)
    derived = snapshot.read(DERIVED_TIMEFRAMES, ids)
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
    feeding = derived.join(built, SERIES, "semi").select(ID, timeframe="finer")
    wanted = pl.concat([own[SERIES], feeding]).unique().with_columns(wanted=True)
    fallback = pl.col("asset_class").replace_strict(fallbacks, default=None, return_dtype=pl.String)
    return (
        snapshot.read(tables.SERIES, ids)
        .join(wanted, SERIES, "full", coalesce=True)
        .join(derived, SERIES, "left")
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


def is_listed(today: date) -> pl.Expr:
    """Select the rows of `instruments` that are neither removed nor delisted."""
    return pl.col("active") & (pl.col("delisted") > today).fill_null(True)


def is_fetched(today: date) -> pl.Expr:
    return is_listed(today) & pl.col("provider").is_not_null()


@cache
def fetched_as(provider: str, timeframe: Timeframe) -> Timeframe:
    """Return the timeframe itself if the provider has it, or else the coarsest one to build it from."""
    finer = [each for each in provider_class(provider).depth if each.length <= timeframe.length]
    return max(finer, key=lambda each: each.length, default=timeframe)


def check_providers(settings: Settings) -> None:
    """Check the providers that the settings name. A misspelt section would send requests to the real host."""
    try:
        for name in settings.providers.keys() - LIST_PROVIDERS:
            provider_class(name)
        for asset_class in AssetClass:
            check_serves(settings.routes.provider(asset_class), asset_class)
            if fallback := settings.fallbacks.provider(asset_class):
                check_serves(fallback, asset_class)
    except UsageError as error:
        raise UsageError(f"{FILE_NAME}: {error}") from None


def check_serves(name: str, asset_class: AssetClass, timeframes: Iterable[Timeframe] = ()) -> None:
    provider = provider_class(name)
    if not provider.depth:
        raise UsageError(f"{name} has no bars. Choose another provider.")
    if asset_class not in provider.asset_classes:
        raise UsageError(f"{name} has no {asset_class} data. Choose another provider.")
    for timeframe in timeframes:
        if timeframe.length < min(served.length for served in provider.depth):
            raise UsageError(
                f"{name} has no {timeframe} bars, nor finer ones. It has {', '.join(provider.depth)}."
            )


def assign(
    tx: Transaction,
    settings: Settings,
    instrument_id: int,
    provider: str,
    provider_symbol: str,
    dates: tuple[date | None, date | None],
    use: bool,
) -> None:
    """Set a provider's symbol. The provider is used if `use` says so, or if the instrument has none."""
    row = instruments.row_of(tx, instrument_id)
    if provider == SEC and not use and row["asset_class"] == AssetClass.EQUITY:
        ciks.assign(tx, instrument_id, provider_symbol, dates)
        return
    check_serves(provider, AssetClass(row["asset_class"]))
    if not provider_symbol.strip():
        raise UsageError(f"Give the symbol that {provider} uses for {row['symbol']}.")
    typed = provider_symbol.strip()
    case_matters = upper_case(typed) != typed.upper()  # CpK is not CPK
    mappings.assign(tx, instrument_id, provider, typed if case_matters else typed.upper(), *dates)
    if use or row["provider"] is None:
        pinned = provider != settings.routes.provider(row["asset_class"])
        instruments.update(tx, pl.DataFrame({ID: instrument_id, "provider": provider, "pinned": pinned}))


def follow_routes(tx: Transaction, settings: Settings) -> None:
    """Move instruments to the provider that `[routes]` now names for their asset class."""
    routes: Mapping[str, str] = {kind.value: settings.routes.provider(kind) for kind in AssetClass}
    route = pl.col("asset_class").replace_strict(routes, return_dtype=pl.String)
    moved = tx.read(tables.INSTRUMENTS).filter(~pl.col("pinned"), pl.col("provider") != route)
    if not moved.is_empty():
        instruments.update(tx, moved.select(ID, provider=route))
        add_missing_mappings(tx, moved[ID].to_list())


def start_fetching(tx: Transaction, settings: Settings, ids: list[int], provider: str) -> None:
    """Give equities a provider. It follows `[routes]` from then on if it is the one that they name."""
    if ids:
        pinned = provider != settings.routes.equity
        instruments.update(tx, pl.DataFrame({ID: ids, "provider": provider, "pinned": pinned}))
        add_missing_mappings(tx, ids)


def add_missing_mappings(tx: Transaction, ids: list[int]) -> None:
    """Give instruments their new provider's symbols, except any that stands for another instrument."""
    spelled = missing_mappings(tx, ids)
    mappings.add(tx, spelled.filter(~pl.col(ID).is_in(list(mappings.find_clashes(tx, spelled)))))


def fallback_mappings(snapshot: Snapshot, ids: list[int], provider: str) -> pl.DataFrame:
    """List the mappings to use with a fallback: the stored ones, or else its usual spelling."""
    # A delisted stock's ticker may be another company's by now.
    listed = snapshot.read(tables.INSTRUMENTS, ids).filter(pl.col("delisted").is_null())[ID].to_list()
    spelled = missing_mappings(snapshot, listed, provider)
    free = spelled.remove(pl.col(ID).is_in(list(mappings.find_clashes(snapshot, spelled))))
    return pl.concat([snapshot.read(tables.PROVIDER_SYMBOLS, ids).filter(provider=provider), free])


def missing_mappings(snapshot: Snapshot, ids: list[int], provider: str | None = None) -> pl.DataFrame:
    """Build the mappings that instruments lack for `provider`, or else for their own.

    A reused ticker is limited to their days.
    """
    unmapped = (
        snapshot.read(tables.INSTRUMENTS, ids)
        .with_columns(provider=pl.lit(provider) if provider else "provider")
        .join(snapshot.read(tables.PROVIDER_SYMBOLS), [ID, "provider"], "anti")
    )
    known, spelled = Tickers(snapshot), []
    for row in unmapped.drop_nulls("provider").iter_rows(named=True):
        own, whole = known.of(row[ID]), newest_ticker_only(row["provider"])
        if whole or not all(a.span.last < b.span.first for a, b in pairwise(own)):
            own = [known.newest(row[ID])._replace(span=known.life(row[ID]))]
        for span, ticker, _ in own:
            days = span if len(own) > 1 or len(known.under(ticker)) > 1 else Span()
            spelled.append((row[ID], row["provider"], spell(row["provider"], row, ticker), *days.stored))
    return pl.DataFrame(spelled, tables.PROVIDER_SYMBOLS.columns, orient="row").drop_nulls("provider_symbol")


def spell(provider: str, instrument: Mapping[str, Any], ticker: str) -> str | None:
    return provider_class(provider).spell(instruments.listing_of({**instrument, "symbol": ticker}))
