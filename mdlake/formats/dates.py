"""Parsing the dates, times and epochs in cells. The order of day and month is never guessed.

A cell becomes `at`, the time as written, and `offset`, its distance from UTC.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from itertools import pairwise

import polars as pl

from mdlake.formats.columns import plain
from mdlake.formats.rows import NeedsOptions

_MONTH_NAMES = [
    "jan january januar janv janvier ene enero janeiro gen gennaio oca ocak",
    "feb february februar fevr fevrier febrero fev fevereiro febbraio sub subat",
    "mar march marz mrz mars marzo marco mart",
    "apr april avr avril abr abril aprile nis nisan",
    "may mai mayo maio mag maggio mayis",
    "jun june juni juin junio junho giu giugno haz haziran",
    "jul july juli juil juillet julio julho lug luglio tem temmuz",
    "aug august aout ago agosto agu agustos",
    "sep sept september septembre septiembre set setembro settembre eyl eylul",
    "oct october okt oktober octobre octubre out outubro ott ottobre eki ekim",
    "nov november novembre noviembre novembro kas kasim",
    "dec december dez dezember decembre dic diciembre dezembro dicembre ara aralik",
]
_MONTHS = {name: month for month, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_FILLERS = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|(?<=\d)(st|nd|rd|th)\b|\bde\b|[年月日]")
_FIELDS = re.compile(r"[\s,./'=\"-]+")
_NUMERIC = re.compile(r"(\d\d?)\D{1,2}(\d\d?)\D{1,2}(\d\d|\d{4})")

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "dmy", "mdy", "ymd"

CLOCK = pl.Datetime("us")
OFFSET = pl.Duration("us")

_DAY_AND_TIME = (
    r"^\s*(.*?)(?:(?:T|[ _,]+)(\d\d?[:.]\d\d(?:[:. ].*|[-+ZAPap].*)?|\d{6}Z?|\d\d?[- ]?[AP]M))?\s*$"
)
_TIME = re.compile(
    r"(?i)(\d\d?)(?:[:.]?(\d\d))?(?:[:.]?(\d\d)(?:[.,](\d+))?)?[-\s]*(?:([AP])\.?M\.?)?\s*"
    r"([A-Z]{1,4})?\s*(?:([-+])(\d\d?):?(\d\d)?)?"
)
# Only abbreviations that mean one thing: CST and IST do not.
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "EST": -5, "EDT": -4, "CET": 1, "CEST": 2, "JST": 9, "HKT": 8}
_EXCEL_DAYS = (10_000, 80_000)  # 1927 to 2119
_EXCEL_EPOCH = 25_569
_SECOND = 1_000_000


def from_datetimes(cells: pl.Series) -> pl.DataFrame:
    column = pl.col(cells.name)
    if getattr(cells.dtype, "time_zone", None):
        offset = (column.dt.base_utc_offset() + column.dt.dst_offset()).cast(OFFSET)
        return cells.to_frame().select(at=column.dt.replace_time_zone(None).cast(CLOCK), offset=offset)
    return cells.to_frame().select(at=column.cast(CLOCK), offset=pl.lit(None, OFFSET))


def find_day_order(head: list[str], rest: Iterable[pl.Series]) -> str | None:
    days = [_day_part(cell) for cell in head if cell]
    if days and all(re.fullmatch(r"\d{6}", day) for day in days):
        raise _ask_for_format(days, ["%y%m%d", "%d%m%y", "%m%d%y"])
    order, doubtful = _fitting_day_order(day for day in days if not day[:4].isdigit())
    if order or not doubtful:
        return order
    return _require_day_order(day for column in rest for day in _distinct_days(column))


def _day_part(cell: str) -> str:
    return found[1] if (found := re.match(_DAY_AND_TIME, cell)) else cell


def _ask_for_format(days: list[str], formats: list[str]) -> NeedsOptions:
    """Ask which format the days have. Suggest one if it alone makes them a close run of weekdays."""
    spans = {}
    for spelling in formats:
        with suppress(ValueError):
            dates = [datetime.strptime(day, spelling).date() for day in days]  # noqa: DTZ007
            spans[spelling] = (max(dates) - min(dates), any(day.weekday() > 4 for day in dates))
    best = min(spans, key=lambda spelling: spans[spelling], default="")
    alone = best and not spans[best][1] and list(spans.values()).count(spans[best]) == 1
    choices = " or ".join(f"--date-format {spelling}" for spelling in spans or formats)
    return NeedsOptions(
        f"Its dates, such as {days[0]}, do not show the order of day and month. Pass {choices}, where %d is "
        "the day and %m the month.",
        {"date_format": best} if alone else {},
    )


def _fitting_day_order(days: Iterable[str]) -> tuple[str | None, str | None]:
    """Return the one order that fits the dates, or else a date that is ambiguous."""
    numeric = [found for day in days if (found := _NUMERIC.fullmatch(day.strip()))]
    if not numeric:
        return None, None
    orders = [DAY_FIRST, MONTH_FIRST]
    if all(len(found[0]) == len("yy-mm-dd") and len(found[3]) == 2 for found in numeric):
        # In a series of bars the day changes more often than the year.
        first, second, last = (sum(a[field] != b[field] for a, b in pairwise(numeric)) for field in (1, 2, 3))
        if last > max(first, second):
            orders = [YEAR_FIRST]
        elif last == max(first, second):
            orders.append(YEAR_FIRST)
    for found in numeric:
        orders = [order for order in orders if parse_day(found[0], order)] or orders
        if len(orders) == 1:
            return orders[0], None
    return None, numeric[0][0]


def _require_day_order(days: Iterable[str]) -> str | None:
    """Return the one order that fits the dates, and refuse them if several do."""
    days = list(days)
    order, doubtful = _fitting_day_order(days)
    if not doubtful:
        return order
    mark = re.sub(r"\d", "", doubtful)[0]
    year = "%Y" if doubtful[-4:].isdigit() else "%y"
    numeric = [day.strip() for day in days if _NUMERIC.fullmatch(day.strip())]
    raise _ask_for_format(numeric, [f"%d{mark}%m{mark}{year}", f"%m{mark}%d{mark}{year}"])


def _distinct_days(cells: pl.Series) -> pl.Series:
    days = cells.unique(maintain_order=True).str.extract(_DAY_AND_TIME, 1)
    return days.drop_nulls().unique(maintain_order=True)


def parse_timestamps(cells: pl.Series, order: str | None, date_format: str | None) -> pl.DataFrame:
    """Parse cells to `at`, which is null if one is unreadable, and `offset`, null if it has no zone."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return from_datetimes(cells)
    cells = cells.cast(pl.String)
    if date_format and re.search(r"%[HITR]", date_format):
        return from_datetimes(
            cells.str.strip_chars().str.to_datetime(date_format, time_unit="us", strict=False)
        )
    if not date_format:
        first = cells.head(100).drop_nulls().first()
        if (quick := _from_iso(cells, str(first))) is not None:
            return quick
        if (counted := _from_numbers(cells)) is not None:
            return counted

    def read_day(text: str) -> date | None:
        try:
            return datetime.strptime(text, date_format).date() if date_format else parse_day(text, order)  # noqa: DTZ007
        except ValueError:
            return None

    # However long the file, it has few distinct days and few distinct times of day.
    day, time = cells.str.extract_groups(_DAY_AND_TIME).struct.unnest()
    time = time.fill_null("00:00")
    since_midnight = _map_distinct(time, lambda text: _time_of_day(text)[0], pl.Int64()).cast(OFFSET)
    offset = _map_distinct(time, lambda text: _time_of_day(text)[1], pl.Int64()).cast(OFFSET)
    return pl.DataFrame(
        {"at": _map_distinct(day, read_day, pl.Date()).cast(CLOCK) + since_midnight, "offset": offset}
    )


def _from_iso(cells: pl.Series, first: str) -> pl.DataFrame | None:
    """Parse ISO 8601 with Polars' own fast parser, if every cell is written in the same way."""
    found = re.fullmatch(r"\d{4}-\d\d-\d\d(?:([ T])\d\d:\d\d:\d\d(Z|\+00:00)?)?", first)
    if not found or (cells.str.len_bytes() != len(first)).any():
        return None
    if found[1]:
        spelling = f"%Y-%m-%d{found[1]}%H:%M:%S{found[2] or ''}"
        at = cells.str.to_datetime(spelling, time_unit="us", strict=False, cache=False)
    else:
        at = cells.str.to_date("%Y-%m-%d", strict=False, cache=False)
    if at.null_count() > cells.null_count():
        return None
    return from_datetimes(at.dt.replace_time_zone("UTC") if found[2] else at)


def _from_numbers(cells: pl.Series) -> pl.DataFrame | None:
    """Parse times that are numbers: 20240131093000, a spreadsheet's days, or epochs in any unit."""
    text = cells.str.strip_chars().str.strip_suffix(".0")
    # An exponent is refused: it is what a spreadsheet leaves of an epoch once it has dropped the last digits.
    number = text.cast(pl.Float64, strict=False).set(text.str.contains_any(["e", "E"]).fill_null(False), None)
    middle = number.abs().median()
    if not isinstance(middle, float) or number.count() * 2 < cells.count():
        return None
    for digits, spelling in [(8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")]:
        if 1900 <= middle / 10 ** (digits - 4) < 2100:
            return from_datetimes(text.str.to_datetime(spelling, time_unit="us", strict=False))
    n = pl.lit(number)
    if _EXCEL_DAYS[0] < middle < _EXCEL_DAYS[1]:
        seconds = pl.when(n.is_between(*_EXCEL_DAYS)).then(((n - _EXCEL_EPOCH) * 86_400).round())
        return from_datetimes(pl.select((seconds.cast(pl.Int64) * _SECOND).cast(CLOCK)).to_series())
    if middle < 1e8:
        return None
    # Milliseconds before March 1973 are as small as seconds; only the rest of the column tells them apart.
    small = 1e3 if (number.abs().is_between(1e10, 1e11)).any() else 1e6
    scale = pl.when(n.abs() < 1e11).then(small).when(n.abs() < 1e14).then(1e3).when(n.abs() < 1e17).then(1.0)
    micros = (n * scale.otherwise(1e-3)).round().cast(pl.Int64, strict=False)
    return from_datetimes(
        pl.select(pl.when(micros.abs() < 1e16).then(micros).cast(pl.Datetime("us", "UTC"))).to_series()
    )


def _map_distinct(cells: pl.Series, read: Callable[[str], object], dtype: pl.DataType) -> pl.Series:
    distinct = cells.drop_nulls().unique()
    values = pl.Series(map(read, distinct), dtype=dtype)
    return cells.replace_strict(distinct, values, default=None).cast(dtype)


def _time_of_day(text: str) -> tuple[int | None, int | None]:
    """Return the microseconds since midnight, and the offset from UTC in microseconds."""
    if not (found := _TIME.fullmatch(text)):
        return None, None
    hour, minute, second = (int(field or 0) for field in found.group(1, 2, 3))
    fraction, half, zone, sign, hours, minutes = found.group(4, 5, 6, 7, 8, 9)
    if hour > (12 if half else 23) or max(minute, second) > 59 or (zone and zone.upper() not in _ZONES):
        return None, None
    if half:
        hour = hour % 12 + 12 * (half.upper() == "P")
    micros = (hour * 3600 + minute * 60 + second) * _SECOND + int((fraction or "").ljust(6, "0")[:6])
    if sign:
        return micros, int(f"{sign}1") * (int(hours) * 3600 + int(minutes or 0) * 60) * _SECOND
    return micros, _ZONES[zone.upper()] * 3600 * _SECOND if zone else None


def parse_days(cells: pl.Series, date_format: str | None) -> pl.Series:
    """Parse a whole column to dates, with null for an unreadable cell."""
    if not cells.count():
        return cells.cast(pl.String).cast(pl.Date)
    order = None if date_format else _require_day_order(_distinct_days(cells.cast(pl.String)))
    return parse_timestamps(cells, order, date_format)["at"].dt.date()


def parse_day(text: str, order: str | None) -> date | None:
    """Parse one date. `order` is needed only if neither a month's name nor a leading year shows it."""
    fields = [field for field in _FIELDS.split(_FILLERS.sub(" ", text)) if field]
    if len(fields) == 1 and len(fields[0]) == 8 and fields[0].isdigit():
        fields = [fields[0][:4], fields[0][4:6], fields[0][6:]]
    elif len(fields) == 1:
        fields = re.findall(r"\d+|\D+", fields[0])
    if len(fields) != 3:
        return None
    if len(fields[0]) == 4 and fields[0].isdigit():
        order = YEAR_FIRST
    elif not (fields[0] + fields[1]).isdigit():
        order = DAY_FIRST if fields[0].isdigit() else MONTH_FIRST
    if order is None:
        return None
    year, month, day = (fields[order.index(part)] for part in "ymd")
    try:
        return date(_full_year(year), _MONTHS.get(plain(month)) or int(month), int(day))
    except ValueError:
        return None


def _full_year(digits: str) -> int:
    if len(digits) == 4:
        return int(digits)
    if len(digits) != 2:
        raise ValueError(digits)
    year = 2000 + int(digits)
    return year if year <= datetime.now(UTC).year + 1 else year - 100


def with_time(days: pl.Series, times: pl.Series) -> pl.Series:
    """Join a date column and a time column, which may be written 930, 093000 or 09:30."""
    time = times.cast(pl.String).str.strip_chars().str.replace(r"^1899-12-3[01] ", "")
    digits = time.str.contains(r"^\d+$")
    width = 6 if (time.filter(digits).str.len_chars() > 4).any() else 4
    time = time.str.zfill(width).str.pad_end(6, "0").zip_with(digits.fill_null(False), time)
    day = days.cast(pl.String).str.replace(r"[ T]00:00:00(\.0+)?$", "")
    return (day + " " + time.fill_null("")).str.strip_chars()


def in_utc(zone: str | None = None) -> pl.Expr:
    """Convert `at` to UTC, from `zone` or else by its `offset`. A skipped or repeated time becomes null."""
    at = pl.col("at")
    if zone is None:
        return (at - pl.col("offset")).dt.replace_time_zone("UTC")
    return at.dt.replace_time_zone(zone, ambiguous="null", non_existent="null").dt.convert_time_zone("UTC")


def is_time_of_day(cell: str) -> bool:
    return bool(re.fullmatch(r"(?i)\d\d?:\d\d(:\d\d(\.\d+)?)?\s*([AP]M)?\s*([A-Z]{1,4}|[-+][\d:]+)?", cell))


def looks_like_timestamp(cell: str) -> bool:
    day = _day_part(cell)
    return bool(
        parse_day(day, DAY_FIRST) or parse_day(day, MONTH_FIRST) or re.fullmatch(r"\d{9,19}(\.\d+)?", cell)
    )
