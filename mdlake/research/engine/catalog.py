"""What the catalog tells expressions about each instrument."""

import polars as pl

from mdlake.catalog.search import directory
from mdlake.model.schemas import ID
from mdlake.model.terms import AssetClass
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

# How many of each quote unit make a US dollar, to the order of magnitude that a liquidity floor needs.
_TO_THE_DOLLAR = {
    1e-5: "BTC",
    3e-4: "ETH",
    2e-3: "BNB",
    1e-2: "SOL",
    1: "USD USDT USDC FDUSD BUSD TUSD DAI EUR GBP CHF",
    1.5: "CAD AUD NZD SGD",
    4: "PLN ILS AED SAR MYR RON",
    5: "BRL",
    7: "CNY CNH HKD DKK",
    10: "SEK NOK",
    20: "MXN ZAR CZK",
    30: "TWD THB",
    40: "TRY",
    80: "GBp INR RUB PHP",
    150: "JPY",
    400: "HUF",
    1_400: "KRW ARS CLP",
    2_000: "ZAc",
    4_000: "COP",
    16_000: "IDR",
}
_DOLLARS = {unit: 1 / rate for rate, units in _TO_THE_DOLLAR.items() for unit in units.split()}
_PENNY_STOCKS = {"USD": 5.0, "GBp": 100.0, "ZAc": 100.0}


def catalog(snapshot: Snapshot, names: bool = False) -> pl.DataFrame:
    """Give a row for each instrument. Its `name` comes only on request, since that reads the fundamentals."""
    columns = [ID, "symbol", "market", "asset_class", "currency", "benchmark"]
    unit, stock = pl.col("currency"), pl.col("asset_class") == AssetClass.EQUITY.value
    listed = snapshot.read(tables.INSTRUMENTS, columns=columns)
    if names:
        listed = listed.join(directory(snapshot).select("symbol", "name"), "symbol", maintain_order="left")
    return listed.with_columns(
        rough_dollars=unit.replace_strict(_DOLLARS, default=None, return_dtype=pl.Float64),
        price_floor=pl.when(stock).then(unit.replace_strict(_PENNY_STOCKS, default=1.0)).otherwise(0.0),
        # An index is no peer of the stocks on its market.
        peer_group=pl.col(ID).min().over("market", "asset_class"),
    )
