"""A block of a trade file's cells as ticks, under their symbols."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import time

import polars as pl

from mdlake.catalog.symbols import as_pair
from mdlake.model.errors import InputError
from mdlake.model.schemas import INSTANT
from mdlake.providers.files.cells import bare_text
from mdlake.providers.files.dates import shown_order
from mdlake.providers.files.names import symbol_in, zone_in
from mdlake.providers.files.numbers import decimal_mark, parse_numbers, unreadable
from mdlake.providers.files.options import Options
from mdlake.providers.files.stamps import day_part, is_time_of_day, parse_stamps, with_time
from mdlake.providers.files.symbols import Placing
from mdlake.providers.files.tables import Table
from mdlake.providers.files.trades.layouts import QUOTES, TickLayout
from mdlake.providers.files.vendors import ANYONE

NEGATIVE_SIZE = "a size that is negative or no number"
_SIDES = {"buy": "buy", "b": "buy", "sell": "sell", "s": "sell"}
_TAKERS = {"true": "sell", "1": "sell", "false": "buy", "0": "buy"}  # by whether the buyer was the maker
_DERIVATIVES = r"^(bitmex|deribit|bybit|cryptofacilities|.*-(futures|swap|delivery|derivatives|dm).*)$"


class TickCells:
    def __init__(self, table: Table, layout: TickLayout, options: Options) -> None:
        self._table, self._layout, self._options = table, layout, options
        self.placing = Placing(options.market, options.asset_class or layout.asset_class)
        self.zone = options.tz or zone_in(layout.names[layout.roles["ts"]])
        self.zoned = True
        self.left_out: Counter[str] = Counter()
        self._line = table.first_line(layout.skip)
        self._mark = options.decimal or self._decimal()
        self._order = None if options.date_format or layout.day else self._day_order()

    def blocks(self) -> Iterator[pl.DataFrame]:
        roles, width = self._layout.roles, len(self._layout.names)
        floats = [roles["price"], roles["quantity"]] if self._mark == "." else []
        for block in self._table.blocks(self._layout.skip, width, floats):
            cells = block.select(**{role: str(at) for role, at in roles.items()})
            yield self._sound(self._convert(cells), cells)
            self._line += block.height

    def _convert(self, cells: pl.DataFrame) -> pl.DataFrame:
        def text(role: str) -> pl.Series:
            return cells.get_column(role, default=cells["ts"].clear(cells.height)).cast(pl.String)

        def word(role: str, meanings: dict[str, str]) -> pl.Series:
            return (
                text(role).str.to_lowercase().replace_strict(meanings, default=None, return_dtype=pl.String)
            )

        venue = text("venue").fill_null(self._layout.venue)
        symbol, stamps = self._symbols(bare_text(text("symbol")), venue), self._stamps(cells)
        # A table that had an empty id keeps the others as 12.0.
        ids = bare_text(text("trade_id")).str.strip_suffix(".0")
        return pl.DataFrame(
            {
                "symbol": symbol,
                "ts": self._instants(stamps, symbol),
                "received": self._instants(parse_stamps(cells["received"], None, None), symbol)
                if "received" in cells and cells["received"].count()
                else pl.Series(dtype=INSTANT).clear(cells.height),
                "price": self._numbers(cells["price"]) / self._layout.scale,
                "quantity": self._numbers(cells["quantity"]),
                "side": word("side", _SIDES).fill_null(word("buyer_maker", _TAKERS)),
                "trade_id": ids,
                # Tardis names the exchange, but its ids need not be those of the stream's feed.
                "venue": "tardis-" + venue if self._layout.vendor == "tardis" else venue,
                "snapshot": text("snapshot").str.to_lowercase().eq_missing("true"),
                **{name: self._numbers(cells[name]) for name in QUOTES if name in cells},
                "depth": text("depth").replace("", None),
            }
        )

    def _sound(self, ticks: pl.DataFrame, cells: pl.DataFrame) -> pl.DataFrame:
        price, quantity = pl.col("price"), pl.col("quantity")
        doubted = cells["suspicious"].eq_missing("1") if "suspicious" in cells else False
        reason = (
            pl.when(pl.col("symbol").is_null() | pl.col("ts").is_null())
            .then(pl.lit("no symbol or time, or a time that a clock change repeats or skips"))
            .when(~price.is_finite().fill_null(False) | (price == 0))
            .then(pl.lit("no price"))
            .when(~quantity.is_finite() | (quantity < 0))
            .then(pl.lit(NEGATIVE_SIZE))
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
            if not (named := given or layout.symbol or symbol_in(stem, ANYONE)):
                raise InputError("Neither a column nor its name gives its symbol. Pass --symbol.")
            written = written.clear(len(written)).fill_null(named)
        if given or layout.vendor == "mdlake":
            return written
        spelt = {each: as_pair(each.upper()) or each.upper() for each in written.drop_nulls().unique()}
        perpetual = venue.str.contains(_DERIVATIVES) | layout.futures
        suffix = perpetual.replace_strict({True: ".PERP", False: ""}, return_dtype=pl.String)
        return written.replace(spelt).str.replace(r"-(SWAP|PERP)$", "") + suffix

    def _stamps(self, cells: pl.DataFrame) -> pl.DataFrame:
        written = cells["ts"]
        if day := self._layout.day:
            since = pl.duration(microseconds=(pl.lit(self._numbers(written)) * 1000).round().cast(pl.Int64))
            return pl.select(
                at=pl.lit(day).dt.combine(time(0)) + since, offset=pl.lit(None, pl.Duration("us"))
            )
        if "day" in cells and is_time_of_day(str(written.drop_nulls().first())):
            written = with_time(cells["day"], written)
        stamps = parse_stamps(written, self._order, self._options.date_format)
        self._refuse(written, unreadable(written, stamps["at"]), "a time. Pass --date-format, like %d/%m/%Y")
        return stamps

    def _instants(self, stamps: pl.DataFrame, symbol: pl.Series) -> pl.Series:
        at, instants = pl.col("at"), [(pl.col("at") - pl.col("offset")).dt.replace_time_zone("UTC")]
        if stamps["offset"].null_count() > stamps["at"].null_count():
            self.zoned, known = False, symbol.drop_nulls()
            zones = {self.zone: known.unique().to_list()} if self.zone else self.placing.zones(known)
            instants += [
                pl.when(pl.lit(symbol).is_in(symbols)).then(
                    at.dt.replace_time_zone(zone, ambiguous="null", non_existent="null").dt.convert_time_zone(
                        "UTC"
                    )
                )
                for zone, symbols in zones.items()
            ]
        return stamps.select(pl.coalesce(instants)).to_series()

    def _numbers(self, cells: pl.Series) -> pl.Series:
        numbers = parse_numbers(cells, self._mark)
        self._refuse(cells, unreadable(cells, numbers), "a number. Correct it, or check --decimal")
        return numbers

    def _refuse(self, cells: pl.Series, bad: pl.Series, wanted: str) -> None:
        if bad.any():
            at = bad.arg_true()[0]
            raise InputError(f"{cells[at]!r} in {self._table.unit} {self._line + at} is not {wanted}.")

    def _head(self, role: str) -> list[str]:
        at = self._layout.roles[role]
        return [row[at] for row in self._table.head[self._layout.skip :] if len(row) > at]

    def _decimal(self) -> str:
        mark, doubtful = decimal_mark([*self._head("price"), *self._head("quantity")])
        if doubtful and self._table.kind in (";", "\t", "|", " "):
            raise InputError(f"No number shows whether {doubtful} has decimals or thousands. Pass --decimal.")
        return mark or "."

    def _day_order(self) -> str | None:
        cells = self._head("day" if "day" in self._layout.roles else "ts")
        return shown_order(day_part(cell) for cell in cells if not cell[:4].isdigit())
