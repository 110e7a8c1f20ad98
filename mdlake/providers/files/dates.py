"""Calendar days as people write them. The order of day and month is never guessed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from itertools import pairwise

from mdlake.providers.files.columns import plain
from mdlake.providers.files.findings import NeedsOptions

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


def parse_day(text: str, order: str | None) -> date | None:
    """`order` is needed only where the text does not show it: by a month's name or a leading year."""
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


def day_order(days: Iterable[str]) -> tuple[str | None, str | None]:
    """The one order that fits the days. Failing that, a day that needs one."""
    numeric = [found for day in days if (found := _NUMERIC.fullmatch(day.strip()))]
    if not numeric:
        return None, None
    orders = [DAY_FIRST, MONTH_FIRST]
    if all(len(found[0]) == len("yy-mm-dd") and len(found[3]) == 2 for found in numeric):
        # In a series of bars the day changes more often than the year.
        first, last = (sum(a[field] != b[field] for a, b in pairwise(numeric)) for field in (1, 3))
        second = sum(a[2] != b[2] for a, b in pairwise(numeric))
        if last > max(first, second):
            orders = [YEAR_FIRST]
        elif last == max(first, second):
            orders.append(YEAR_FIRST)
    for found in numeric:
        orders = [order for order in orders if parse_day(found[0], order)] or orders
        if len(orders) == 1:
            return orders[0], None
    return None, numeric[0][0]


def shown_order(days: Iterable[str]) -> str | None:
    """As `day_order`, but days that fit several are refused."""
    days = list(days)
    order, doubtful = day_order(days)
    if not doubtful:
        return order
    mark = re.sub(r"\d", "", doubtful)[0]
    year = "%Y" if doubtful[-4:].isdigit() else "%y"
    numeric = [day.strip() for day in days if _NUMERIC.fullmatch(day.strip())]
    raise ask_for_format(numeric, [f"%d{mark}%m{mark}{year}", f"%m{mark}%d{mark}{year}"])


def ask_for_format(days: list[str], formats: list[str]) -> NeedsOptions:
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


def _full_year(digits: str) -> int:
    if len(digits) == 4:
        return int(digits)
    if len(digits) != 2:
        raise ValueError(digits)
    year = 2000 + int(digits)
    return year if year <= datetime.now(UTC).year + 1 else year - 100
