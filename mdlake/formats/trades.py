"""Reading files of trades.

`find_tick_layout` recognises one by its columns. `read_trades` parses all of it to temporary files before it
yields any ticks, so nothing is taken from a file that is refused. A user's own fills have much the same
columns as a market's trades, and are refused.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from mdlake.formats import sources
from mdlake.formats.columns import find_roles, plain, role_of, zone_in
from mdlake.formats.dates import in_utc, is_time_of_day, parse_day, parse_timestamps, with_time
from mdlake.formats.notation import find_notation
from mdlake.formats.numbers import bare_text, unreadable
from mdlake.formats.options import Options
from mdlake.formats.rows import EXCHANGE_ZONE, PREVIEW_ROWS, STATED_ZONE, TRADES, UNREADABLE, Reading, Refusal
from mdlake.formats.symbols import Placing, symbol_in
from mdlake.formats.tables import Table
from mdlake.formats.vendors import UNKNOWN_VENDOR, archive_section, binance_note
from mdlake.model.enums import AssetClass, Basis
from mdlake.model.errors import InputError
from mdlake.model.schemas import INSTANT

# Plain column names, as in `columns`.
_SIDES = {"side", "action", "buysell", "bs", "direction", "transactiontype", "transcode", "type", "tradetype"}
_SIZES = {"quantity", "qty", "size", "amount", "shares", "units", "executed", "filled", "vol"}
_OF_AN_ACCOUNT = re.compile(r"(ib)?commission|commfee|fee(?!d)|account|pnl|reali[sz]ed|proceeds|costbasis")
# Even a thin market has more trades in a day, or else the file is a sample of a few minutes.
_FEWEST_A_DAY, _SHORT_SAMPLE = 100, timedelta(minutes=10)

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
_QUOTES = ["bid", "bid_size", "ask", "ask_size"]
_EXPORTED = ["venue", "snapshot", "depth", *_QUOTES]
_LEAN = re.compile(r"(?i)(\d{8})_(.+)_trade_tick")
_TRADES = "id price qty quote_qty time is_buyer_maker"
_AGGREGATES = "agg_trade_id price quantity first_trade_id last_trade_id transact_time is_buyer_maker"
_FUTURES_HEADERS = [_TRADES.split(), _AGGREGATES.split()]
_NUMBER, _FLAG = r"[\d.]+(?:e-\d+)?", "(?:true|false)"

_NEGATIVE_SIZE = "a size that is negative or no number"
_TAKER_SIDES = {"buy": "buy", "b": "buy", "sell": "sell", "s": "sell"}
_TAKERS = {"true": "sell", "1": "sell", "false": "buy", "0": "buy"}  # by whether the buyer was the maker
_DERIVATIVES = r"^(bitmex|deribit|bybit|cryptofacilities|.*-(futures|swap|delivery|derivatives|dm).*)$"

_TS = pl.col("ts")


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


@dataclass(frozen=True)
class TickFile:
    """A file's parsed ticks. They can be read only until the next item is requested from the reader."""

    reading: Reading
    ticks: pl.LazyFrame  # `symbol`, and columns of `model.ticks.TICKS`
    unbroken: bool  # it has every trade from its first to its last

    def batches(self) -> Iterator[pl.DataFrame]:
        """Yield whole hours in time order, so that identical ticks stay in one batch."""
        hour = _TS.dt.truncate("1h")
        hours = self.ticks.group_by(hour).len().sort("ts").collect()
        batches = hours.group_by(pl.col("len").cum_sum() // sources.CHUNK_ROWS, maintain_order=True)
        for _, start, end in batches.agg(start=_TS.min(), end=_TS.max() + pl.duration(hours=1)).rows():
            batch = self.ticks.filter(_TS.is_between(start, end, "left")).collect()
            yield batch.reverse() if batch["ts"][0] > batch["ts"][-1] else batch


def find_tick_layout(table: Table) -> TickLayout | None:
    """Find which column holds what. Return None if the table does not hold trades."""
    if not table.head or not (first := table.head[0]):
        return None
    if (lean := _LEAN.fullmatch(table.stem)) and first[0].isdigit() and len(first) >= 3:
        names = ["ts", "price", "quantity", "exchange", "condition", "suspicious"][: len(first)]
        roles = {name: at for at, name in enumerate(names) if name not in ("exchange", "condition")}
        if not (day := parse_day(lean[1], None)):
            return None
        return TickLayout("lean", names, roles, 0, "lean", lean[2].upper(), day=day, scale=10_000)
    # A table whose columns have no names may still have a row of made-up ones.
    for skip, row in enumerate([] if find_roles([plain(name) for name in first], _NAMES) else table.head[:2]):
        if unnamed := _omitted_header(row):
            return _layout_from_names(table, unnamed, skip)
    return _layout_from_names(table, first, 1)


def _omitted_header(row: list[str]) -> list[str] | None:
    """Return the column names for a row of a vendor that writes no header."""
    known = {
        rf"\d+(;{_NUMBER}){{3}};\d{{13,16}}(;{_FLAG}){{1,2}}": _TRADES,
        rf"\d+(;{_NUMBER}){{2}};\d+;\d+;\d{{13,16}}(;{_FLAG}){{1,2}}": _AGGREGATES,
        rf"\d{{13}};[^;]*;\w*;(buy|sell)(;{_NUMBER}){{3}}": "timestamp id type side price amount cost",
    }
    names = next((names for shape, names in known.items() if re.fullmatch(shape, ";".join(row).lower())), "")
    return [*names.split(), "is_best_match"][: len(row)] if names else None


def _layout_from_names(table: Table, names: list[str], skip: int) -> TickLayout | None:
    plain_names = [plain(name) for name in names]
    roles, written = find_roles(plain_names, _NAMES), set(plain_names)
    if "ts" not in roles and "day" in roles:
        roles["ts"] = roles.pop("day")
    if {"open", "high", "low"} & set(map(role_of, names)):
        return None
    _refuse_fills_by_header(names)
    if not {"ts", "price", "quantity"} <= roles.keys():
        return None
    # A price and a volume are as likely a series of closes.
    if plain_names[roles["quantity"]] == "volume" and not roles.keys() & {"side", "trade_id"}:
        return None
    # Tardis writes a book's changes, and liquidations, in much the same columns.
    if "issnapshot" in written or "liquidation" in table.stem.lower():
        return None
    if set(_EXPORTED) <= set(names):
        return TickLayout("mdlake", names, roles | {name: names.index(name) for name in _EXPORTED}, skip)
    if {"exchange", "localtimestamp"} <= written:
        return TickLayout("tardis", names, roles | {"venue": plain_names.index("exchange")}, skip)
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
    """Name a venue for each of Binance's ways of numbering trades. The stream has spot aggregates."""
    if "aggtradeid" not in written:
        return "binance-raw"
    return "binance" if "isbestmatch" in written else "binance-agg"  # futures files lack that column


def read_trades(table: Table, layout: TickLayout, options: Options) -> Iterator[Reading | Refusal | TickFile]:
    with TemporaryDirectory(prefix="mdlake-", ignore_cleanup_errors=True) as scratch:
        try:
            if options.basis not in (None, Basis.TRADED):
                raise InputError("Ticks are stored as traded only. Import prices that were not adjusted.")
            parser, paths = _TickParser(table, layout, options), list[Path]()
            for block in parser.blocks():
                paths.append(Path(scratch, f"{len(paths)}.parquet"))
                block.write_parquet(paths[-1], compression="lz4")
            if not paths:
                raise InputError("It has a header and no rows.")
            ticks = pl.scan_parquet(paths, glob=False, hive_partitioning=False)
            reading = _reading(table, layout, options, parser, ticks)
        except (InputError, *UNREADABLE) as error:
            yield Refusal.of(table.name, error)
        else:
            yield reading
            yield TickFile(reading, ticks, unbroken=layout.vendor != "mdlake")


class _TickParser:
    """Parses a table's blocks to ticks, and counts the rows that it leaves out."""

    def __init__(self, table: Table, layout: TickLayout, options: Options) -> None:
        self._table, self._layout, self._options = table, layout, options
        self.placing = Placing(options.market, options.asset_class or layout.asset_class)
        self.zone = options.tz or zone_in(layout.names[layout.roles["ts"]])
        self.zoned = True
        self.left_out: Counter[str] = Counter()
        self._line = table.first_line(layout.skip)
        roles = layout.roles
        self._numeric = [roles["price"], roles["quantity"]]
        times = (row[roles["ts"]] for row in table.head[layout.skip :] if len(row) > roles["ts"])
        self._date_is_apart = "day" in roles and is_time_of_day(next(filter(None, times), ""))
        dates = None if layout.day else roles["day" if self._date_is_apart else "ts"]
        self._notation = find_notation(
            table, layout.skip, len(layout.names), self._numeric, [roles["price"]], dates, options
        )

    def blocks(self) -> Iterator[pl.DataFrame]:
        roles, width = self._layout.roles, len(self._layout.names)
        floats = self._numeric if self._notation.decimal == "." else []
        for block in self._table.blocks(self._layout.skip, width, floats):
            self._table.refuse_overflow(block, self._line)
            cells = block.select(**{role: str(at) for role, at in roles.items()})
            yield self._valid_rows(self._convert(cells), cells)
            self._line += block.height

    def _convert(self, cells: pl.DataFrame) -> pl.DataFrame:
        def text(role: str) -> pl.Series:
            return cells.get_column(role, default=cells["ts"].clear(cells.height)).cast(pl.String)

        def word(role: str, meanings: dict[str, str]) -> pl.Series:
            words = text(role).str.to_lowercase()
            return words.replace_strict(meanings, default=None, return_dtype=pl.String)

        venue = text("venue").fill_null(self._layout.venue)
        symbol, times = self._symbols(bare_text(text("symbol")), venue), self._timestamps(cells)
        # A table that had an empty id keeps the others as 12.0.
        ids = bare_text(text("trade_id")).str.strip_suffix(".0")
        return pl.DataFrame(
            {
                "symbol": symbol,
                "ts": self._instants(times, symbol),
                "received": self._instants(parse_timestamps(cells["received"], None, None), symbol)
                if "received" in cells and cells["received"].count()
                else pl.Series(dtype=INSTANT).clear(cells.height),
                # Not rounded as bars are, since the price identifies a stored tick that has no id.
                "price": self._numbers(cells["price"]) / self._layout.scale,
                "quantity": self._numbers(cells["quantity"]),
                "side": word("side", _TAKER_SIDES).fill_null(word("buyer_maker", _TAKERS)),
                "trade_id": ids,
                # Tardis names the exchange, but its ids need not be those of the stream's feed.
                "venue": "tardis-" + venue if self._layout.vendor == "tardis" else venue,
                "snapshot": text("snapshot").str.to_lowercase().eq_missing("true"),
                **{name: self._numbers(cells[name]) for name in _QUOTES if name in cells},
                "depth": text("depth").replace("", None),
            }
        )

    def _valid_rows(self, ticks: pl.DataFrame, cells: pl.DataFrame) -> pl.DataFrame:
        price, quantity = pl.col("price"), pl.col("quantity")
        doubted = cells["suspicious"].eq_missing("1") if "suspicious" in cells else False
        reason = (
            pl.when(pl.col("symbol").is_null() | pl.col("ts").is_null())
            .then(pl.lit("no symbol or time, or a time that a clock change repeats or skips"))
            .when(~price.is_finite().fill_null(False) | (price == 0))
            .then(pl.lit("no price"))
            .when(~quantity.is_finite() | (quantity < 0))
            .then(pl.lit(_NEGATIVE_SIZE))
            .when(pl.lit(doubted))
            .then(pl.lit("marked as suspicious"))
        )
        reasons = ticks.select(reason=reason).to_series()
        self.left_out.update(dict(reasons.drop_nulls().value_counts().rows()))
        return ticks.filter(reasons.is_null())

    def _symbols(self, written: pl.Series, venue: pl.Series) -> pl.Series:
        layout, given = self._layout, self._options.symbol
        if given and written.drop_nulls().n_unique() > 1:
            raise InputError("--symbol names one instrument, and this holds several. Leave it out.")
        if given or "symbol" not in layout.roles:
            stem = re.sub(r"(?i)[-_ ](agg)?(trades?|ticks?)\b.*", "", self._table.stem)
            if not (named := given or layout.symbol or symbol_in(stem, UNKNOWN_VENDOR, self.placing)):
                raise InputError("No symbol is in its columns or in its file name. Pass --symbol.")
            written = written.clear(len(written)).fill_null(named)
        if given or layout.vendor == "mdlake":
            return written
        distinct = written.drop_nulls().unique()
        canonical = {each: self.placing.pair(each.upper()) or each.upper() for each in distinct}
        perpetual = venue.str.contains(_DERIVATIVES) | layout.futures
        suffix = perpetual.replace_strict({True: ".PERP", False: ""}, return_dtype=pl.String)
        return written.replace(canonical).str.replace(r"-(SWAP|PERP)$", "") + suffix

    def _timestamps(self, cells: pl.DataFrame) -> pl.DataFrame:
        written, day = cells["ts"], self._layout.day
        if self._date_is_apart:
            written = with_time(cells["day"], written)
        times = self._notation.timestamps(written, pl.Series([day]) if day else None)
        self._refuse(written, times["at"], "a time. Pass --date-format, like %d/%m/%Y")
        return times

    def _instants(self, times: pl.DataFrame, symbol: pl.Series) -> pl.Series:
        """Convert times to UTC. One with no offset is in the stated zone, or else in its exchange's."""
        instants = [in_utc()]
        if times["offset"].null_count() > times["at"].null_count():
            self.zoned, known = False, symbol.drop_nulls()
            zones = {self.zone: known.unique().to_list()} if self.zone else self.placing.zones(known)
            instants += [pl.when(pl.lit(symbol).is_in(own)).then(in_utc(zone)) for zone, own in zones.items()]
        return times.select(pl.coalesce(instants)).to_series()

    def _numbers(self, cells: pl.Series) -> pl.Series:
        numbers = self._notation.numbers(cells)
        self._refuse(cells, numbers, "a number. Correct it, or check --decimal")
        return numbers

    def _refuse(self, cells: pl.Series, parsed: pl.Series, wanted: str) -> None:
        if (bad := unreadable(cells, parsed)).any():
            at = bad.arg_true()[0]
            raise InputError(f"{cells[at]!r} in {self._table.unit} {self._line + at} is not {wanted}.")


def _reading(
    table: Table, layout: TickLayout, options: Options, parser: _TickParser, ticks: pl.LazyFrame
) -> Reading:
    summary = ticks.select(
        pl.len(),
        pl.col("symbol").unique(maintain_order=True).implode(),
        first=_TS.min().dt.date(),
        last=_TS.max().dt.date(),
        timed=(_TS.dt.truncate("15m") != _TS).any(),
    )
    rows, symbols, first, last, has_times = summary.collect().row(0)
    if not rows:
        raise InputError("No row has a time and a price that can be read. Check --symbol and --date-format.")
    if layout.vendor == "import":
        _refuse_fills_by_rows(layout.names, ticks, has_times, signed=_NEGATIVE_SIZE in parser.left_out)
    if not has_times and not layout.roles.keys() & {"trade_id", "side"} and not layout.day:
        raise InputError("Its times are too round for trades, and for bars it lacks open, high and low.")
    notes = {
        "binance": binance_note(futures=True) if layout.futures and not options.symbol else None,
        "tardis": "Sizes are as the venue gives them: for a derivative, often a number of contracts.",
        "mdlake": "An export does not say where trades are missing, so it builds no candles.",
    }
    return Reading(
        name=table.name,
        vendor=layout.vendor,
        symbols=tuple(symbols),
        timeframe=None,
        zone=STATED_ZONE if parser.zoned else parser.zone or EXCHANGE_ZONE,
        basis=Basis.TRADED,
        basis_reason="they are trades",
        rows=rows,
        first=first,
        last=last,
        columns={role: layout.names[at] for role, at in layout.roles.items()},
        left_out=dict(parser.left_out),
        notes=tuple(filter(None, [notes.get(layout.vendor)])),
        market=parser.placing.market,
        asset_class=parser.placing.asset_class,
        preview=ticks.select("symbol", "ts", "price", "quantity", "side", "trade_id", "venue")
        .head(PREVIEW_ROWS)
        .collect(),
        holds=TRADES,
    )


def _refuse_fills_by_header(names: list[str]) -> None:
    """Refuse a table of prices and sizes that has a column which only an account's records have."""
    written = {plain(name): name for name in names}
    if not (_SIZES & written.keys() and any("price" in name for name in written)):
        return
    if own := [name for key, name in written.items() if _OF_AN_ACCOUNT.match(key)]:
        raise _fills_error(f"it has a column {own[0]!r}", "remove that column")
    if (side := _side(names)) and written.keys() & {"shares", "units"}:
        raise _fills_error(
            f"it lists shares by {side!r}", "name its columns time, taker_side, size and price"
        )


def _refuse_fills_by_rows(names: list[str], ticks: pl.LazyFrame, has_times: bool, signed: bool) -> None:
    """Refuse buys and sells that are too sparse for a market. `signed` sizes mark sales by a minus."""
    if not (side := _side(names)) and not signed:
        return
    days = pl.struct("symbol", _TS.dt.date()).n_unique()
    sparse = (pl.len() < _FEWEST_A_DAY * days) & (_TS.max() - _TS.min() > _SHORT_SAMPLE)
    remedy = f"rename the column {side!r} to taker_side" if side else "remove the rows with a negative size"
    if not has_times:
        raise _fills_error("its buys and sells have no exact times", "give each trade its time")
    if ticks.select(sparse).collect().item():
        raise _fills_error("it has only a few buys and sells a day", remedy)


def _side(names: list[str]) -> str | None:
    return next((name for name in names if plain(name) in _SIDES), None)


def _fills_error(reason: str, remedy: str) -> InputError:
    return InputError(
        f"It looks like your own fills, since {reason}, and those would pass for the market's prices. Record "
        f"fills from Python, with `lake.publish(FillEvent(...))`. "
        f"If these are all of a market's trades, {remedy}."
    )
