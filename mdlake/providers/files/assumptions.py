"""Tell `fit` how a table was read, and which parts of that reading were only assumed."""

import polars as pl

from mdlake.model.errors import InputError
from mdlake.model.markets import MARKETS
from mdlake.model.terms import AssetClass
from mdlake.providers import fit
from mdlake.providers.files.findings import NeedsOptions
from mdlake.providers.files.layouts import Layout
from mdlake.providers.files.options import Options
from mdlake.providers.files.symbols import Placing
from mdlake.providers.files.times import Clock
from mdlake.providers.files.vendors import ANYONE

_OWN_HOURS = {"VIX", "US10Y"}  # they are in the US market, but do not keep its session


def can_be_tested(layout: Layout, clock: Clock, options: Options) -> bool:
    """A lake's own export is taken as it is, and so are daily bars whose market is given."""
    placed = options.market or layout.vendor.market
    return layout.has_bars and layout.vendor.name != "mdlake" and (clock.timeframe.intraday or not placed)


def of(
    layout: Layout, clock: Clock, options: Options, symbols: dict[int, list[str]], currencies: dict[str, str]
) -> fit.Assumptions:
    """Describe the reading of tables that share a layout and a clock. `symbols` are those of each part."""
    placing = Placing.of(layout, options)
    listings = {symbol: placing.listing(symbol) for own in symbols.values() for symbol in own}
    classes = {listing.asset_class for listing in listings.values() if listing}
    if clock.at_the_exchange and (layout.vendor.local_clock or classes & {AssetClass.FX, AssetClass.FUTURE}):
        raise NeedsOptions(
            "Its times name no zone, and brokers and terminals each use their own, such as UTC or "
            "America/New_York. Many MetaTrader brokers use Europe/Athens.",
            {"tz": fit.ZONE},
        )
    placed = bool(options.market or layout.vendor.market)
    # Stooq names the market in the file's name, and a US ticker loses that suffix.
    named = layout.vendor.name == "stooq" and "symbol" not in layout.roles
    bare = set() if placed or named else set(filter(placing.is_bare, listings))
    return fit.Assumptions(
        clock.timeframe,
        markets={
            symbol: listing.market if listing else MARKETS["US"]
            for symbol, listing in listings.items()
            if symbol in bare or (listing and listing.symbol not in _OWN_HOURS)
        },
        bare=bare,
        zone="UTC" if clock.zoned else clock.zone,
        market_given=placed,
        symbol_given=bool(options.symbol),
        # After some outages, Binance's own bars started off the grid for days.
        stamp_given=bool(options.stamp) or clock.end_stamps or layout.vendor.name == "binance",
        clues={part: _clues(layout, bare.intersection(own), currencies) for part, own in symbols.items()},
    )


def check(scans: list[pl.LazyFrame], assumed: fit.Assumptions, clock: Clock) -> None:
    """Refuse bars that do not fit their reading."""
    # One chunk of a large file shows its clock as well as all of them.
    for scan in scans[:1] if clock.timeframe.intraday else scans:
        bars = scan.select("part", "symbol", clock.timeframe.key, "close").collect()
        if not (misfit := fit.find_misfit(bars, assumed)):
            continue
        if clock.zoned and "tz" in misfit.options:  # --tz does not override an offset
            raise InputError(
                f"{misfit.problem} Write them with no zone or offset. If they are right as they are, pass "
                "--market."
            )
        override = f" If the file is right as it is, pass {misfit.override}." if misfit.override else ""
        raise NeedsOptions(misfit.problem + override, misfit.options, misfit.certain)


def _clues(layout: Layout, bare: set[str], currencies: dict[str, str]) -> fit.Clues:
    shares = [symbol for symbol in bare if not fit.is_index(symbol)]
    if not shares:
        return fit.Clues()
    doubts = {
        "Its header is not in English": layout.foreign,
        "Its exchange column names no market that mdlake knows": "exchange" in layout.roles,
        "Its MetaStock layout is used in many countries": layout.vendor is ANYONE and "<" in layout.names[0],
    }
    return fit.Clues(
        next((doubt for doubt, holds in doubts.items() if holds), None),
        {currencies.get(symbol, "USD") for symbol in shares} - {"USD"},
        layout.open_interest,
    )
