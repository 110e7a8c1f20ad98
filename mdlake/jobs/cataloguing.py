"""Catalog changes that need both the store and the providers' spellings."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date

import polars as pl

from mdlake.catalog import instruments, mappings, universes
from mdlake.config import FILE_NAME, Settings
from mdlake.model.errors import UsageError, suggest
from mdlake.model.listing import Listing
from mdlake.model.markets import Market
from mdlake.model.schemas import ID
from mdlake.model.terms import AssetClass
from mdlake.model.timeframes import Timeframe
from mdlake.providers.registry import provider_class, recognise
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction


def check_providers(settings: Settings) -> None:
    """A misspelt `[providers.x]` would otherwise be ignored, and requests would go to the real host."""
    try:
        for name in settings.providers:
            provider_class(name)
        for asset_class in AssetClass:
            _check_serves(settings.routes.provider(asset_class), asset_class)
    except UsageError as error:
        raise UsageError(f"{FILE_NAME}: {error}") from None


def resolve(snapshot: Snapshot, texts: Iterable[str]) -> list[int]:
    """The ids of symbols in canonical or provider spelling."""
    known = instruments.ids_by_symbol(snapshot)
    ids = []
    for text in texts:
        symbol = typed = text.strip().upper()
        if symbol not in known and (symbol := recognise(text).symbol) not in known:
            mapped = snapshot.read(tables.PROVIDER_SYMBOLS).filter(
                pl.col("last").is_null(), provider_symbol=typed
            )
            if mapped[ID].n_unique() == 1:
                ids.append(mapped[ID][0])
                continue
            listed = [name for name in known if name.startswith(f"{symbol}.")]
            hint = f" Did you mean {listed[0]!r}?" if listed else suggest(symbol, known)
            raise UsageError(f"{symbol} is not in this lake.{hint} Add it with `mdlake add {symbol}`.")
        ids.append(known[symbol])
    return list(dict.fromkeys(ids))


def listings_for(
    snapshot: Snapshot, texts: Iterable[str], market: Market | None, asset_class: AssetClass | None
) -> tuple[dict[str, Listing], dict[str, str]]:
    """What each text stands for; and for those that stand for nothing, why."""
    stored = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol", "market", "asset_class"])
    known = {row["symbol"]: row for row in stored.iter_rows(named=True)}
    found, refused = {}, {}
    for text in texts:
        # A symbol that the lake has needs no guessing, unless the user places it elsewhere.
        row = known.get(text.strip().upper())
        agrees = (
            row and (not market or market.code == row["market"]) and asset_class in (None, row["asset_class"])
        )
        try:
            found[text] = (
                instruments.listing_of(row) if row and agrees else recognise(text, market, asset_class)
            )
        except UsageError as error:
            refused[text] = str(error)
    return found, refused


def add(
    tx: Transaction,
    settings: Settings,
    texts: Sequence[str],
    market: Market | None = None,
    asset_class: AssetClass | None = None,
    universe: str | None = None,
    timeframes: Sequence[Timeframe] = (),
    provider: str | None = None,
) -> pl.DataFrame:
    """Have these symbols fetched. Returns their instruments, with `new` for those that were unknown."""
    found, refused = listings_for(tx, texts, market, asset_class)
    if refused:
        more = f" {len(refused) - 1} more could not be read: {', '.join(map(repr, list(refused)[1:10]))}."
        raise UsageError(
            f"{next(iter(refused.values()))}{more if len(refused) > 1 else ''} Nothing was added."
        )
    new = instruments.register(tx, found.values())
    known = instruments.ids_by_symbol(tx)
    ids = list(dict.fromkeys(known[listing.symbol] for listing in found.values()))

    changes = []
    for row in tx.read(tables.INSTRUMENTS, ids).iter_rows(named=True):
        name = provider or row["provider"] or settings.routes.provider(row["asset_class"])
        _check_serves(name, AssetClass(row["asset_class"]), timeframes)
        fetched = instruments.timeframes_text([*instruments.timeframes_of(row), *timeframes])
        changes.append((row[ID], name, row["pinned"] or provider is not None, fetched, True))
    instruments.update(
        tx, pl.DataFrame(changes, [ID, "provider", "pinned", "timeframes", "active"], orient="row")
    )
    mappings.add(tx, _missing_mappings(tx, ids))
    if universe is not None:
        universes.enrol(tx, universe, ids)
    return tx.read(tables.INSTRUMENTS, ids).with_columns(new=pl.col(ID).is_in(list(new.values())))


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
    row = tx.read(tables.INSTRUMENTS, [instrument_id]).row(0, named=True)
    _check_serves(provider, AssetClass(row["asset_class"]))
    if not provider_symbol.strip():
        raise UsageError(f"Give the symbol that {provider} uses for {row['symbol']}.")
    mappings.assign(tx, instrument_id, provider, provider_symbol.strip().upper(), *dates)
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
        spelled = _missing_mappings(tx, moved[ID].to_list())
        mappings.add(tx, spelled.filter(~pl.col(ID).is_in(list(mappings.find_clashes(tx, spelled)))))


def _missing_mappings(snapshot: Snapshot, ids: list[int]) -> pl.DataFrame:
    unmapped = snapshot.read(tables.INSTRUMENTS, ids).join(
        snapshot.read(tables.PROVIDER_SYMBOLS), [ID, "provider"], "anti"
    )
    spelled = [
        (row[ID], row["provider"], provider_class(row["provider"]).spell(instruments.listing_of(row)))
        for row in unmapped.iter_rows(named=True)
    ]
    schema = {ID: pl.Int32, "provider": pl.String, "provider_symbol": pl.String}
    return pl.DataFrame(spelled, schema, orient="row").drop_nulls()


def _check_serves(name: str, asset_class: AssetClass, timeframes: Iterable[Timeframe] = ()) -> None:
    provider = provider_class(name)
    if asset_class not in provider.asset_classes:
        raise UsageError(f"{name} has no {asset_class} data. Choose another provider.")
    for timeframe in timeframes:
        if timeframe not in provider.depth:
            raise UsageError(f"{name} has no {timeframe} bars. It has {', '.join(provider.depth)}.")
