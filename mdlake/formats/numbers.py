"""Numbers as people write them: 1,234.5 and 1.234,5, $12, (3.5), 247.95K, and splits such as 4:1."""

import re
from collections.abc import Iterable

import polars as pl

# Ways of writing "none", in lower case and without spaces. A spreadsheet's errors begin with #.
_MISSING = r"^(|--?|\u2013|\u2014|null|nan|none|nd|n[./]?a\.?|<na>|\.|#[^\d#].*|err:\d{3})$"
_CURRENCY = r"[A-Z]{0,2}\$|[€£¥₺₹₩₽]|USD|EUR|GBP|TRY|TL|CHF|JPY|INR"
_DECORATION = _CURRENCY + "|^=|[\\s\"'\N{RIGHT SINGLE QUOTATION MARK}]"
_SIGNS = {"€": "EUR", "£": "GBP", "₺": "TRY", "TL": "TRY", "₹": "INR", "₩": "KRW", "₽": "RUB", "R$": "BRL"}
_EXPONENTS = {"K": "e3", "k": "e3", "M": "e6", "B": "e9", "T": "e12"}
_DIGITS = re.compile(r"[\d.,]*\d")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def _grammar(mark: str) -> str:
    point, group = (r"\.", ",") if mark == "." else (",", r"\.")
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}"  # India groups by two
    return rf"(?:(?:{whole})(?:{point}\d*)?|{point}\d+)"


_GRAMMARS = {mark: re.compile(_grammar(mark)) for mark in ".,"}


def decimal_mark(cells: Iterable[str]) -> tuple[str | None, str | None]:
    """The mark that the first telling cell shows. Failing that, a cell such as 1.234 that needs one."""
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


def looks_numeric(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+(]?[\d.,]*\d([eE][-+]?\d+|[KkMBT)])?", re.sub(_DECORATION, "", cell)))


def says_nothing(text: str) -> bool:
    """Test for a way of writing "none" in a cell of text, where USD is a value and not decoration."""
    return bool(re.fullmatch(_MISSING, text.strip().lower()))


def is_missing(cell: str) -> bool:
    return says_nothing(re.sub(_DECORATION, "", cell))


def currency_of(cell: str) -> str | None:
    """Name the currency that is written beside a number, unless several share its sign."""
    found = re.search(_CURRENCY, cell)
    return found and (found[0] if len(found[0]) == 3 and found[0].isalpha() else _SIGNS.get(found[0]))


def rough_number(cell: str) -> float:
    """Good enough to compare the cells of one row before the file's spelling is known; 0 if there is none."""
    try:
        return float(re.sub(r"[.,](?=.*[.,])", "", re.sub(_DECORATION, "", cell)).replace(",", "."))
    except ValueError:
        return 0.0


def parse_numbers(cells: pl.Series, mark: str) -> pl.Series:
    """Doubles, with null for a cell that is empty or unreadable."""
    if cells.dtype == pl.Float32:  # through text, so that 5.1 does not become 5.099999904
        cells = cells.cast(pl.String)
    elif cells.dtype.is_numeric():
        return cells.cast(pl.Float64)
    elif mark != ".":
        return _spelt(cells.cast(pl.String), mark)
    plain = cells.cast(pl.String).cast(pl.Float64, strict=False)
    return plain if plain.null_count() == cells.null_count() else _spelt(cells.cast(pl.String), mark)


def parse_ratios(cells: pl.Series, mark: str) -> pl.Series:
    """New shares per old, from 4, 4:1, 1/10 or 3-for-2."""
    if cells.dtype != pl.String:
        return parse_numbers(cells, mark)
    sides = cells.str.replace(r"(?i)\s*(/|-?for-?)\s*", ":").str.splitn(":", 2).struct.unnest()
    new, old = sides.to_series(0), sides.to_series(1).fill_null("1")
    return (parse_numbers(new, mark) / parse_numbers(old, mark)).alias(cells.name)


def unreadable(cells: pl.Series, numbers: pl.Series) -> pl.Series:
    """Where a cell has something in it that is neither a number nor a way of writing "none"."""
    if cells.null_count() == numbers.null_count():
        return pl.repeat(False, len(cells), eager=True)
    text = cells.cast(pl.String).str.replace_all(_DECORATION, "").str.to_lowercase()
    return (numbers.is_null() & ~text.str.contains(_MISSING)).fill_null(False)


def _spelt(cells: pl.Series, mark: str) -> pl.Series:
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
