"""Describing how a table was read, and what was only assumed, so that `fit.py` can test it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from mdlake.formats import fit
from mdlake.formats.bars.layout import Layout, Part
from mdlake.formats.bars.times import Clock
from mdlake.formats.columns import plain
from mdlake.formats.options import Options
from mdlake.formats.rows import ZONE, NeedsOptions
from mdlake.formats.symbols import Placing, market_named, may_be_a_share
from mdlake.formats.tradingview import FUTURES
from mdlake.formats.vendors import UNKNOWN_VENDOR
from mdlake.model.enums import AssetClass
from mdlake.model.errors import InputError
from mdlake.model.markets import ALIASES, MARKETS, Market
from mdlake.model.symbols import CRYPTO_QUOTES, FIAT

_OWN_HOURS = {"VIX", "US10Y"}  # they are in the US market, but do not keep its session
_MARKET_CODES = {
    name: MARKETS[code]
    for name, code in ({code: code for code in MARKETS} | ALIASES).items()
    if code not in ("US", "FX", "CRYPTO")
}
_MARKET_WORDS = (
    _MARKET_CODES
    | {market.name.upper(): market for market in _MARKET_CODES.values()}
    | dict.fromkeys(["FUTURES", "CONTINUOUS"], MARKETS["FUT"])
)
_CONTRACT = re.compile(rf"({'|'.join(FUTURES)})[FGHJKMNQUVXZ]\d{{1,4}}")
_CONTRACT_COLUMNS = {"contract", "contractmonth", "expiry", "expirydate", "expiration", "expirationdate"}
_FOREIGN_MONEY = re.compile(r"[€£¥₺₹₩₽]|\b(Rs|[Pp]ence)\b|\(p\)")


def can_be_tested(layout: Layout, clock: Clock, options: Options) -> bool:
    """Test all bars except a lake's own export, and daily bars whose market is given."""
    placed = options.market or layout.vendor.market
    return layout.has_bars and layout.vendor.name != "mdlake" and (clock.timeframe.intraday or not placed)


def describe(
    parts: Sequence[Part],
    clock: Clock,
    options: Options,
    symbols: dict[int, list[str]],
    currencies: dict[str, str],
) -> fit.Assumptions:
    """Describe the reading of tables that share a layout and a clock. `symbols` are those of each part."""
    layout = parts[0].layout
    placing = Placing.of(layout.vendor, options)
    listings = {symbol: placing.listing(symbol) for own in symbols.values() for symbol in own}
    classes = {listing.asset_class for listing in listings.values() if listing}
    if clock.at_the_exchange and (layout.vendor.local_clock or classes & {AssetClass.FX, AssetClass.FUTURE}):
        raise NeedsOptions(
            "Its times name no zone, and brokers and terminals each use their own, such as UTC or "
            "America/New_York. Many MetaTrader brokers use Europe/Athens.",
            {"tz": ZONE},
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
        stamp_given=bool(options.stamp) or clock.marks_bar_end or layout.vendor.name == "binance",
        clues={
            at: _clues(parts[at], bare.intersection(own), currencies, options) for at, own in symbols.items()
        },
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


def _clues(part: Part, bare: set[str], currencies: dict[str, str], options: Options) -> fit.Clues:
    layout, shares = part.layout, sorted(symbol for symbol in bare if not fit.is_index(symbol))
    if not shares:
        return fit.Clues(guessed_pair=not options.symbol and _is_guessed_pair(part))
    doubt, market = next(_doubts(part, shares, currencies), (None, None))
    return fit.Clues(
        doubt,
        {currencies.get(symbol, "USD") for symbol in shares} - {"USD"},
        layout.open_interest,
        {market} if market else set(),
    )


def _is_guessed_pair(part: Part) -> bool:
    """Test for a pair from a name that may mean a share: SAP_EUR, or HYUNDAI."""
    name, pair = (part.table.sheet or part.table.stem).upper(), (part.symbol or "").upper()
    base, _, quote = pair.partition("-")
    if re.search(f"{re.escape(base)}[ _(]+{re.escape(quote)}", name):
        return quote in FIAT and base not in CRYPTO_QUOTES | FIAT
    return bool(quote) and base + quote in name and may_be_a_share(pair)


def _doubts(part: Part, shares: list[str], currencies: dict[str, str]) -> Iterator[tuple[str, Market | None]]:
    """Yield each sign that a table's bare tickers are not US shares, with the market that it points to."""
    layout, table = part.layout, part.table
    rows = [row for row in table.head[part.skip :] if len(row) >= len(layout.names)]
    unused = {plain(name): layout.names.index(name) for name in layout.unused}

    def mostly(at: int, pattern: str) -> bool:
        return sum(bool(re.fullmatch(pattern, row[at])) for row in rows) * 2 > len(rows)

    for word in re.split(r"[\W_]+", f"{table.stem} {table.sheet or ''}".upper()):
        if word not in shares and (market := _MARKET_WORDS.get(word)):
            yield f"Its name has the word {word.lower()!r}", market
    if len(shares) == 1 and _CONTRACT.fullmatch(shares[0]):
        yield "It is named like a futures contract", MARKETS["FUT"]
    for name in sorted(unused.keys() & _CONTRACT_COLUMNS):
        yield f"It has a column {layout.names[unused[name]]!r}", MARKETS["FUT"]
    for title in table.head[: part.skip]:
        found = re.match(r"(?i)#?\s*(exchange|market)\b[\s:=]+(.+)", " ".join(filter(None, title)))
        if found and (market := market_named(found[2])) and market.code != "US":
            yield f"Its title names the exchange {found[2]!r}", market
    # A folder counts only if it is named by a code, since many are named after people or places.
    folder = Path(table.name).parent.name.upper()
    if folder not in shares and (market := _MARKET_CODES.get(folder)):
        yield f"It is in a folder named {folder}", market
    if "isin" in unused and mostly(unused["isin"], r"(?!US)[A-Z]{2}\w{10}"):
        yield "Its ISIN is not a US one", None
    if "country" in unused and mostly(unused["country"], r"(?i)(?!u\.?s\.?a?\.?$|united states)\w.*"):
        yield "Its country is not the US", None
    if mostly(layout.roles["date"], r".*[ T]00:00(:00(\.0+)?)?(?!-0[45]:?00|\+00)[-+]\d\d:?\d\d"):
        yield "Its days begin at midnight in another zone than New York's", None
    for name in filter(_FOREIGN_MONEY.search, layout.names):
        yield f"Its column {name!r} is not in dollars", None
    unread = "currency" in layout.roles and shares[0] not in currencies
    if unread and mostly(layout.roles["currency"], r"(?i)(?!.*(\$|dollar|usd))\w.*"):
        yield "Its currency column names no currency that mdlake knows", None
    if layout.foreign:
        yield "Its header is not in English", None
    if "exchange" in layout.roles:
        yield "Its exchange column names no market that mdlake knows", None
    if layout.vendor is UNKNOWN_VENDOR and "<" in layout.names[0]:
        yield "Its MetaStock layout is used in many countries", None
