"""Whether a table holds trades, and which column holds what."""

import re
from dataclasses import dataclass, field
from datetime import date

from mdlake.model.terms import AssetClass
from mdlake.providers.files.columns import plain, role_of
from mdlake.providers.files.dates import parse_day
from mdlake.providers.files.tables import Table
from mdlake.providers.files.trades.fills import refuse_by_header
from mdlake.providers.files.vendors import archive_section

# Plain names, as in `columns`. Of two columns for one role, the earlier name wins.
_NAMES = {
    "ts": "ts timestamp transacttime datetime tradetime timeutc timestamputc time",
    "day": "date",
    "price": "price tradeprice px last",
    "quantity": "quantity qty size amount tradesize volume",
    "trade_id": "aggtradeid tradeid id tid",
    "side": "side takerside",
    "buyer_maker": "isbuyermaker buyermaker",
    "received": "received localtimestamp",
    "symbol": "symbol ticker pair",
}
QUOTES = ["bid", "bid_size", "ask", "ask_size"]
_EXPORTED = ["venue", "snapshot", "depth", *QUOTES]
_LEAN = re.compile(r"(?i)(\d{8})_(.+)_trade_tick")
_TRADES = "id price qty quote_qty time is_buyer_maker"
_AGGREGATES = "agg_trade_id price quantity first_trade_id last_trade_id transact_time is_buyer_maker"
_FUTURES_HEADERS = [_TRADES.split(), _AGGREGATES.split()]
_NUMBER, _FLAG = r"[\d.]+(?:e-\d+)?", "(?:true|false)"


@dataclass(frozen=True)
class TickLayout:
    vendor: str
    names: list[str]
    roles: dict[str, int] = field(default_factory=dict)
    skip: int = 0
    venue: str = "file"  # unless a column says
    symbol: str | None = None
    futures: bool = False
    day: date | None = None  # where the rows hold only milliseconds since midnight
    scale: int = 1

    @property
    def asset_class(self) -> AssetClass | None:
        return AssetClass.CRYPTO if self.vendor in ("binance", "freqtrade", "tardis") else None


def find_tick_layout(table: Table) -> TickLayout | None:
    if not table.head or not (first := table.head[0]):
        return None
    if (lean := _LEAN.fullmatch(table.stem)) and first[0].isdigit() and len(first) >= 3:
        names = ["ts", "price", "quantity", "exchange", "condition", "suspicious"][: len(first)]
        roles = {name: at for at, name in enumerate(names) if name not in ("exchange", "condition")}
        day = parse_day(lean[1], None)
        return (
            TickLayout("lean", names, roles, 0, "lean", lean[2].upper(), day=day, scale=10_000)
            if day
            else None
        )
    # A table whose columns have no names may still have a row of made-up ones.
    for skip, row in enumerate([] if _roles(first) else table.head[:2]):
        if unnamed := _names_of(row):
            return _named(table, unnamed, skip)
    return _named(table, first, 1)


def _names_of(row: list[str]) -> list[str] | None:
    """The header that a vendor leaves out."""
    known = {
        rf"\d+(;{_NUMBER}){{3}};\d{{13,16}}(;{_FLAG}){{1,2}}": _TRADES,
        rf"\d+(;{_NUMBER}){{2}};\d+;\d+;\d{{13,16}}(;{_FLAG}){{1,2}}": _AGGREGATES,
        rf"\d{{13}};[^;]*;\w*;(buy|sell)(;{_NUMBER}){{3}}": "timestamp id type side price amount cost",
    }
    names = next((names for shape, names in known.items() if re.fullmatch(shape, ";".join(row).lower())), "")
    return [*names.split(), "is_best_match"][: len(row)] if names else None


def _roles(names: list[str]) -> dict[str, int]:
    written = [plain(name) for name in names]
    ranked = {
        role: [written.index(n) for n in known.split() if n in written] for role, known in _NAMES.items()
    }
    return {role: found[0] for role, found in ranked.items() if found}


def _named(table: Table, names: list[str], skip: int) -> TickLayout | None:
    roles, written = _roles(names), {plain(name) for name in names}
    if "ts" not in roles and "day" in roles:
        roles["ts"] = roles.pop("day")
    if {"open", "high", "low"} & set(map(role_of, names)):
        return None
    refuse_by_header(names)
    if not {"ts", "price", "quantity"} <= roles.keys():
        return None
    # A price and a volume are as likely a series of closes.
    if plain(names[roles["quantity"]]) == "volume" and not roles.keys() & {"side", "trade_id"}:
        return None
    # Tardis writes a book's changes, and liquidations, in much the same columns.
    if "issnapshot" in written or "liquidation" in table.stem.lower():
        return None
    if set(_EXPORTED) <= set(names):
        return TickLayout("mdlake", names, roles | {name: names.index(name) for name in _EXPORTED}, skip)
    if {"exchange", "localtimestamp"} <= written:
        return TickLayout("tardis", names, roles | {"venue": list(map(plain, names)).index("exchange")}, skip)
    if "buyer_maker" in roles:
        # Spot files have one more column, with or without a header.
        section = archive_section(table.name)
        futures = section == "futures" if section else names in _FUTURES_HEADERS
        return TickLayout("binance", names, roles, skip, _binance_venue(written), futures=futures)
    if {"type", "cost"} <= written:
        settled = bool(re.fullmatch(r"[A-Z\d]+(_[A-Z]+){2}-trades", table.stem))
        return TickLayout("freqtrade", names, roles, skip, futures=settled)
    return TickLayout("import", names, roles, skip)


def _binance_venue(written: set[str]) -> str:
    """Each way of numbering trades is a tape of its own. The stream's is that of spot aggregates."""
    if "aggtradeid" not in written:
        return "binance-raw"
    return "binance" if "isbestmatch" in written else "binance-agg"  # futures files lack that column
