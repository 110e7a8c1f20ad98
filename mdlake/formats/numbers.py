"""Parsing the numbers in cells, as people write them: 1,234.5 or 1.234,5, $12, (3.5), 247.95K and 4:1.

The `looks_`, `is_` and `rough_` functions judge single cells, before the decimal mark is known.
"""

import re
from collections.abc import Iterable

import polars as pl

from mdlake.model.errors import InputError
from mdlake.model.symbols import FIAT

# Ways of writing "none", in lower case and without spaces. A spreadsheet's errors begin with #.
_MISSING = r"^(|--?|\u2013|\u2014|null|nan|none|nd|n[./]?a\.?|<na>|\.|#[^\d#].*|err:\d{3})$"
_CURRENCY = r"[A-Z]{0,2}\$|[€£¥₺₹₩₽]|USD|EUR|GBP|TRY|TL|CHF|JPY|INR"
_DECORATION = _CURRENCY + "|^=|[\\s\"'\N{RIGHT SINGLE QUOTATION MARK}]"
SIGNS = {"€": "EUR", "£": "GBP", "₺": "TRY", "TL": "TRY", "₹": "INR", "₩": "KRW", "₽": "RUB", "R$": "BRL"}
SIGNS |= {"C$": "CAD", "CA$": "CAD", "A$": "AUD", "HK$": "HKD", "NZ$": "NZD", "S$": "SGD"}
_EXPONENTS = {"K": "e3", "k": "e3", "M": "e6", "B": "e9", "T": "e12"}
_DIGITS = re.compile(r"[\d.,]*\d")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")

_MINOR_UNITS = {"GBX": "GBp", "ZAC": "ZAc", "ILA": "ILA", "KWF": "KWF"}


def find_decimal(head: list[str], rest: Iterable[pl.Series], prices: list[str], separator: str | None) -> str:
    """Follow the first number that can be read only one way. One that disagrees is refused when parsed."""
    mark, doubtful = decimal_mark(head)
    ungrouped = False
    for column in () if mark else rest:
        ungrouped |= column.str.contains(r"^\s*\d{4,}\s*$").any() is True
        mark, cell = decimal_mark(column.filter(column.str.contains("[.,]")).unique(maintain_order=True))
        doubtful = doubtful or cell
        if mark:
            break
    if mark or doubtful is None:
        return mark or "."
    # Where the comma is the decimal mark, files are not separated by commas and prices carry no dollar sign.
    likely_point = separator in (",", None) or ("." in doubtful and ungrouped)
    if "$" in doubtful or (likely_point and not any("," in cell for cell in prices)):
        return "."
    raise InputError(
        f"No number shows whether {doubtful} has decimals or thousands. Pass --decimal . or --decimal ,"
    )


def decimal_mark(cells: Iterable[str]) -> tuple[str | None, str | None]:
    """Return the mark that the first clear cell shows, or else an ambiguous cell such as 1.234."""
    doubtful = None
    for cell in cells:
        if cell.isdigit() or not (found := _DIGITS.search(re.sub(r"[\s']", "", cell))):
            continue
        marks = [mark for mark, grammar in _GRAMMARS.items() if grammar.fullmatch(found[0])]
        if len(marks) == 1:
            return marks[0], None
        if _EITHER.fullmatch(found[0]):
            doubtful = doubtful or cell
    return None, doubtful


def _grammar(mark: str) -> str:
    point, group = (r"\.", ",") if mark == "." else (",", r"\.")
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}"  # India groups by two
    return rf"(?:(?:{whole})(?:{point}\d*)?|{point}\d+)"


_GRAMMARS = {mark: re.compile(_grammar(mark)) for mark in ".,"}


def parse_numbers(cells: pl.Series, mark: str) -> pl.Series:
    """Parse cells to doubles, with null for one that is empty or unreadable."""
    # A Float32 goes through text, so that 5.1 does not become 5.099999904.
    if cells.dtype.is_numeric() and cells.dtype != pl.Float32:
        return cells.cast(pl.Float64)
    text = cells.cast(pl.String)
    if mark == "." or cells.dtype == pl.Float32:
        quick = text.cast(pl.Float64, strict=False)
        if quick.null_count() == cells.null_count():
            return quick
    return _parse_formatted(text, mark)


def _parse_formatted(cells: pl.Series, mark: str) -> pl.Series:
    text = (
        pl.col(cells.name)
        .str.replace_all(_DECORATION, "")
        .str.replace("\N{MINUS SIGN}", "-", literal=True)
        .str.replace(r"^\((.*)\)$", "-$1")
    )
    valid = text.str.contains(rf"^[-+]?{_grammar(mark)}(?:[eE][-+]?\d+|[KkMBT])?$")
    swaps = _EXPONENTS | ({",": ""} if mark == "." else {".": "", ",": "."})
    number = text.str.replace_many(swaps).cast(pl.Float64, strict=False)
    return cells.to_frame().select(pl.when(valid).then(number)).to_series()


def parse_ratios(cells: pl.Series, mark: str) -> pl.Series:
    """Parse 4, 4:1, 1/10 or 3-for-2 to new shares per old share."""
    if cells.dtype != pl.String:
        return parse_numbers(cells, mark)
    sides = cells.str.replace(r"(?i)\s*(/|-?for-?)\s*", ":").str.splitn(":", 2).struct.unnest()
    new, old = sides.to_series(0), sides.to_series(1).fill_null("1")
    return (parse_numbers(new, mark) / parse_numbers(old, mark)).alias(cells.name)


def unreadable(cells: pl.Series, numbers: pl.Series) -> pl.Series:
    """Mark the cells that were parsed to null, though they are neither empty nor a word for "none"."""
    if cells.null_count() == numbers.null_count():
        return pl.repeat(False, len(cells), eager=True)
    text = cells.cast(pl.String).str.replace_all(_DECORATION, "").str.to_lowercase()
    return (numbers.is_null() & ~text.str.contains(_MISSING)).fill_null(False)


def bare_text(cells: pl.Series) -> pl.Series:
    """Trim cells, and remove the wrapping that keeps text as text in a spreadsheet: ="0700"."""
    cells = cells.cast(pl.String)
    distinct = cells.unique()
    bare = distinct.str.strip_chars().str.replace(r'^=?"(.*)"$', "$1").str.strip_prefix("'").replace("", None)
    return cells if bare.equals(distinct) else cells.replace(distinct, bare)


def looks_numeric(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+(]?[\d.,]*\d([eE][-+]?\d+|[KkMBT)])?", re.sub(_DECORATION, "", cell)))


def says_nothing(text: str) -> bool:
    """Test a cell of text for a way of writing "none". A currency such as USD counts as a value."""
    return bool(re.fullmatch(_MISSING, text.strip().lower()))


def is_number_or_missing(cell: str) -> bool:
    return looks_numeric(cell) or says_nothing(re.sub(_DECORATION, "", cell))


def currency_of(cell: str) -> str | None:
    """Name the currency that is written beside a number, unless several share its sign."""
    found = re.search(_CURRENCY, cell)
    return found and (found[0] if len(found[0]) == 3 and found[0].isalpha() else SIGNS.get(found[0]))


def rough_number(cell: str) -> float:
    """Read a number well enough to compare it with its neighbours. Return 0 if there is none."""
    try:
        return float(re.sub(r"[.,](?=.*[.,])", "", re.sub(_DECORATION, "", cell)).replace(",", "."))
    except ValueError:
        return 0.0


def currency_code(text: str) -> str | None:
    """Spell a currency or a quote unit as the catalog does. Return None for any other text."""
    if text in _MINOR_UNITS.values():
        return text
    return _MINOR_UNITS.get(text.upper(), text.upper() if text.upper() in FIAT else None)
