"""Parsing the cells of bar tables, and giving each row its symbol.

An unreadable cell refuses its file. A row that is not a bar, such as a footer, is left out and counted.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

import polars as pl

from mdlake.formats.bars.layout import Part
from mdlake.formats.columns import NUMBER_ROLES, role_of
from mdlake.formats.dates import is_time_of_day, with_time
from mdlake.formats.numbers import bare_text, parse_numbers, parse_ratios, unreadable
from mdlake.formats.options import Options
from mdlake.formats.symbols import Placing, canonical_spelling, market_named, pair_or_ticker
from mdlake.formats.tables import OVERFLOW, TextTable
from mdlake.model.enums import AssetClass
from mdlake.model.errors import InputError
from mdlake.model.schemas import PRICES
from mdlake.model.symbols import as_pair
from mdlake.model.text import name_some
from mdlake.providers.registry import find_listing

LeftOut = Counter[tuple[int, str]]  # rows by part and reason
_TEXT_ROLES = "symbol series exchange currency kind timeframe source basis adjusted_to flags".split()
_LONGEST_FOOTER = 50

# Ordinary shares on India's exchange move between these. The rest are bonds, warrants and block deals.
_SHARE_SERIES = ["EQ", "BE", "BZ", "SM", "ST", "SZ"]


def records(parts: Sequence[Part], left_out: LeftOut) -> Iterator[pl.DataFrame]:
    """Yield frames with `part`, `symbol`, `at`, `offset` and a column for each other role."""
    for block in _blocks(parts):
        groups = parts[0].layout.groups
        yield pl.concat(_convert(block, parts, name, dict(roles), left_out) for name, roles in groups)


def _blocks(parts: Sequence[Part]) -> Iterator[pl.DataFrame]:
    """Yield cells with the `part` and `row` that they came from. Small tables make one block."""
    first, layout = parts[0], parts[0].layout
    width = len(layout.names)
    floats = layout.numeric if first.notation.decimal == "." else []
    if len(parts) == 1:
        row = 0
        for block in first.table.blocks(first.skip, width, floats):
            yield block.with_row_index("row", row).with_columns(part=pl.lit(0, pl.UInt32))
            row += block.height
        return
    if isinstance(first.table, TextTable):
        texts = [b"".join(p.table.texts(p.skip)) for p in parts if isinstance(p.table, TextTable)]
        block = first.table.parse(b"".join(texts), width, floats)
        heights = [text.count(b"\n") for text in texts]
        if sum(heights) != block.height:
            raise InputError("A quoted cell spans lines, so these files must be read one by one.")
    else:
        frames = [pl.concat(part.table.blocks(part.skip, width)) for part in parts]
        block, heights = pl.concat(frames), [frame.height for frame in frames]
    ends = pl.Series(accumulate(heights), dtype=pl.UInt32)
    block = block.with_row_index("row")
    yield block.with_columns(part=ends.search_sorted(block["row"], side="right"))


def _convert(
    block: pl.DataFrame, parts: Sequence[Part], symbol: str | None, roles: dict[str, int], left_out: LeftOut
) -> pl.DataFrame:
    part, mark = parts[0], parts[0].notation.decimal
    cells = {role: block[str(at)].alias(role) for role, at in roles.items()}
    if "time" in cells:
        cells["date"] = with_time(cells["date"], cells["time"])
    numbers = {
        role: (parse_ratios if role == "split" else parse_numbers)(column, mark)
        for role, column in cells.items()
        if role in NUMBER_ROLES
    }
    if "kind" in cells:
        numbers["value"] = parse_ratios(cells["value"], mark)
    days = pl.Series([each.day for each in parts]).gather(block["part"]) if part.day else None
    frame = part.notation.timestamps(cells["date"], days).with_columns(
        block["part"],
        *numbers.values(),
        *(bare_text(cells[role]) for role in _TEXT_ROLES if role in cells),
    )
    dated = frame["at"].is_not_null()
    if not dated.all():
        _account_for_undated(block, frame, cells, part, left_out)

    def refuse(where: pl.Series, column: pl.Series, problem: str) -> None:
        if len(found := (where & dated).arg_true()):
            at = found[0]
            raise InputError(f"On {part.place(block['row'][at])}, {problem.format(column[at])}")

    if OVERFLOW in block.columns and block[OVERFLOW].null_count() < block.height:
        problem = "{!r} is beyond the last column. Quote any cell that has the separator in it."
        refuse(bare_text(block[OVERFLOW]).is_not_null(), block[OVERFLOW], problem)
    for role, column in numbers.items():
        problem = (
            f"the {role} {{!r}} is not a number like the others (1234{mark}5). Correct or empty the cell."
        )
        refuse(unreadable(cells[role], column), cells[role], problem)
    if "symbol" in cells:
        problem = "the symbol is empty. Fill it in, or remove the column and pass --symbol."
        refuse(frame["symbol"].is_null(), frame["symbol"], problem)
    else:
        names = pl.Series([symbol or each.symbol for each in parts], dtype=pl.String)
        frame = frame.with_columns(symbol=names.gather(frame["part"]))
    if (scale := part.layout.vendor.scale) > 1:
        # Rounded, because Polars divides by multiplying, which leaves 645.57 a hair off.
        frame = frame.with_columns((pl.col(PRICES) / scale).round(len(str(scale))))
    if part.layout.wide:  # a symbol that did not trade on some day has an empty cell
        empty = dated & frame["close"].is_null()
        count_left_out(left_out, frame["part"].filter(empty), "empty cell")
        dated &= ~empty
    return frame if dated.all() else frame.filter(dated)


def count_left_out(left_out: LeftOut, parts: pl.Series, reason: str) -> None:
    """Count rows that are left out, given the `part` of each."""
    left_out.update({(part, reason): count for part, count in parts.value_counts().iter_rows()})


def _account_for_undated(
    block: pl.DataFrame, frame: pl.DataFrame, cells: dict[str, pl.Series], part: Part, left_out: LeftOut
) -> None:
    """Count live quotes, footers and repeated headers. Refuse any other row that has no date."""
    numeric = [role for role in cells if role in NUMBER_ROLES]
    row, dated = pl.col("row"), pl.col("at").is_not_null()
    undated = (
        frame.with_columns(
            block["row"],
            *(bare_text(column).alias(f"{role} cell") for role, column in cells.items()),
            numbers=pl.sum_horizontal(pl.col(numeric).is_not_null()),
        )
        .with_columns(
            leading=(row < row.filter(dated).min().over("part")).fill_null(True),
            trailing=(row > row.filter(dated).max().over("part")).fill_null(True),
        )
        .filter(~dated, pl.any_horizontal(pl.col("^.* cell$").is_not_null()))
    )
    for found in undated.iter_rows(named=True):
        written_date, place = found["date cell"] or "", part.place(found["row"])
        named = {role: role_of(found[f"{role} cell"] or "") for role in numeric}
        full = found["numbers"] >= min(len(PRICES), len(numeric))
        if sum(map(bool, named.values())) > 1 and not part.layout.adjusted_only:
            if any(role != other for role, other in named.items()):
                raise InputError(f"On {place}, a second header has other columns. Split the file there.")
            reason = "repeated header"
        elif found["leading"] and is_time_of_day(written_date):
            reason = "live quote"
        elif not found["numbers"]:
            reason = "footer" if found["trailing"] else "text between bars"
        elif (
            found["trailing"]
            and _is_label(written_date or found.get("symbol cell") or "", full, bool(written_date))
            and left_out[found["part"], "footer"] < _LONGEST_FOOTER
        ):
            reason = "footer"
        else:
            problem = (
                f"{written_date!r} is not a date like the others" if written_date else "the date is empty"
            )
            raise InputError(f"On {place}, {problem}. Correct it, or pass --date-format, like %d/%m/%Y.")
        left_out[found["part"], reason] += 1


def _is_label(text: str, full: bool, in_date_column: bool) -> bool:
    """Test for a label such as Total, as opposed to a last bar with a mistyped or missing date."""
    if full and not in_date_column:
        return bool(re.match(r"(?i)(grand )?(total|sum|average|avg|mean|toplam|gesamt)", text))
    return not any(map(str.isdigit, text)) if full else not text[:1].isdigit()


def name_rows(
    frame: pl.DataFrame, parts: Sequence[Part], options: Options, left_out: LeftOut
) -> pl.DataFrame:
    """Keep the rows that belong to an instrument, each with the symbol to store it under."""
    layout = parts[0].layout
    if "series" in frame.columns and layout.vendor.market == "XNSE":
        shares = pl.col("series").str.to_uppercase().is_in(_SHARE_SERIES).fill_null(False)
        count_left_out(left_out, frame.filter(~shares)["part"], "series other than ordinary shares")
        frame = frame.filter(shares)
    placing = Placing.of(layout.vendor, options)
    written = frame["symbol"].unique(maintain_order=True)
    canonical = {symbol: canonical_spelling(symbol, placing, layout.vendor) for symbol in written}
    if "exchange" in frame.columns:  # HYUNDAI on a stock exchange is not the pair HYUN-DAI
        for symbol, exchange in frame.select("symbol", "exchange").drop_nulls().unique().iter_rows():
            if as_pair(ticker := symbol.upper()) and not Placing(market_named(exchange), None).pair(ticker):
                canonical[symbol] = ticker
    if options.symbol:
        if len(names := dict.fromkeys(canonical.values())) > 1:
            raise InputError(
                f"--symbol names one instrument, and this holds {name_some([*map(repr, names)], 3)}. "
                "Leave it out; --market places bare tickers."
            )
        frame = frame.with_columns(symbol=pl.lit(pair_or_ticker(options.symbol, placing)))
    elif changed := {old: new for old, new in canonical.items() if old != new}:
        frame = frame.with_columns(pl.col("symbol").replace(changed))
    return _on_their_exchanges(frame, placing) if "exchange" in frame.columns else frame


def _on_their_exchanges(frame: pl.DataFrame, placing: Placing) -> pl.DataFrame:
    """Write each row's exchange into its symbol."""
    placed = []
    for symbol, exchange in frame.select("symbol", "exchange").drop_nulls().unique().iter_rows():
        market = market_named(exchange)
        listing = find_listing(symbol, market, placing.asset_class) if market else None
        if not market or not listing or listing.asset_class not in (AssetClass.EQUITY, AssetClass.FUTURE):
            continue
        if other := next(
            (each for each in (listing.market, placing.market) if each and each != market), None
        ):
            raise InputError(
                f"Its exchange column puts {symbol} on {exchange}, but its symbol or --market puts it in "
                f"{other.name}. Correct one of them, or ignore the column with --columns exchange=-."
            )
        placed.append((symbol, exchange, f"{listing.symbol}.US" if market.code == "US" else listing.symbol))
    names = pl.DataFrame(placed, dict.fromkeys(["symbol", "exchange", "placed"], pl.String), orient="row")
    frame = frame.join(names, ["symbol", "exchange"], "left", maintain_order="left")
    return frame.with_columns(symbol=pl.coalesce("placed", "symbol")).drop("placed")
