"""Turn a company's filings into dated figures.

The filings are read in order, and a row uses only the filings up to its own. For each filing:

1. Values in the wrong multiple, and values that cannot be right, are set aside (`_checked`).
2. Earlier per-share figures are restated for any split that the filing shows (`_follow_shares`).
3. Its values replace earlier ones for the same periods (`_Periods.update`).
4. The quarters, trailing years and balances that have changed become rows (`_record`).
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import date

import polars as pl

from mdlake.model.metrics import BALANCES, FLOWS, FOREIGN_FORMS, QUARTER, SEC, SPLIT, SPLIT_POWERS
from mdlake.providers.sec.facts import REPORTS, Filing, Values
from mdlake.providers.sec.shares import COUNTS, Figures, check_shares, is_wrong_multiple, split_shown

# Lengths in days. A quarter may have from 12 to 17 weeks, and a year 52 or 53.
_SHORTEST_QUARTER, _LONGEST_QUARTER, _SHORTEST_YEAR = 75, 125, 350
_DAY_BEFORE = (1, 0, 2, 3, -1)  # filers are sometimes a day out with a period's start
_YEAR_BEFORE = sorted(range(357, 374), key=lambda days: abs(days - 365))
# A figure expires when the next report is overdue: after a quarter or a year, and the time allowed to file.
QUARTERLY_LIFE, _YEARLY_LIFE = 200, 500

_MONEY = [name for name in (*FLOWS, *BALANCES) if name not in SPLIT_POWERS]
_NEVER_NEGATIVE = {"revenue", "capital_spending", "assets", "debt", "cash"}
_EPOCH = date(1970, 1, 1).toordinal()

ABSENT = "The filing does not give it."
INCOMPLETE = "It cannot be derived, because an earlier period is missing or not comparable."
WRONG_MULTIPLE = "The filing's amounts are a thousand or more times off those filed before."
NEGATIVE = "It comes out below zero, which cannot be right."
NO_COUNT = "The filing has no believable count of all the shares."
WRONG_EPS = "The filing's earnings per share do not fit its net income and its shares."


class _Periods:
    """One figure's latest value for each period."""

    def __init__(self) -> None:
        self.values: Values = {}
        self.by_end: dict[int, dict[int, float]] = defaultdict(dict)
        self.ends_from: dict[int, list[int]] = defaultdict(list)

    def update(self, filed: Values) -> set[int]:
        """Take a filing's values, and return the last days of the periods that are new or restated."""
        ends = set()
        for period, value in filed.items():
            if (old := self.values.get(period)) != value:
                start, end = period
                self.values[period] = self.by_end[end][start] = value
                ends.add(end)
                if old is None:
                    self.ends_from[start].append(end)
        return ends

    def scale(self, factor: float) -> None:
        self.update({period: value * factor for period, value in self.values.items()})

    def year_before(self, end: int) -> int:
        for days in _YEAR_BEFORE:
            if end - days in self.by_end:
                return end - days
        return 0

    def balance(self, end: int) -> float | None:
        return self.values.get((0, end))

    def quarter(self, end: int) -> float | None:
        """Return the quarter as filed, or else the year so far less the year up to the quarter before."""
        own = self.by_end.get(end, {})
        for start, value in own.items():
            if _SHORTEST_QUARTER <= end - start <= _LONGEST_QUARTER:
                return value
        for start, value in own.items():
            for earlier in self.ends_from[start] if start else ():
                if _SHORTEST_QUARTER <= end - earlier <= _LONGEST_QUARTER:
                    return value - self.values[start, earlier]
        return None

    def trailing(self, end: int) -> float | None:
        """Return the year as filed, or else the last year, plus this year so far, less last year's part."""
        if not (own := self.by_end.get(end)):
            return None
        if end - (first := min(own)) >= _SHORTEST_YEAR:
            return own[first] if first else None
        for days in _DAY_BEFORE:
            if years := self.by_end.get(first - days):
                start = min(years)
                if first - start < _SHORTEST_YEAR:
                    continue
                for part_start, part in self.by_end.get(self.year_before(end), {}).items():
                    if abs(part_start - start) <= 3:
                        return years[start] + own[first] - part
        return None


class _History:
    """What the filings so far have said, and the rows that they have given."""

    def __init__(self) -> None:
        self.known: dict[str, _Periods] = defaultdict(_Periods)
        self.newest = 0  # the end of the latest period reported
        self.currency: str | None = None
        self.share_basis = 0  # the day whose shares the per-share figures are in
        self.share_count: float | None = None
        self.doubted: set[str] = set()  # the figures that the last filing had in another multiple
        self.stated: dict[tuple[str, int], tuple[float | None, float | None]] = {}  # by name and period end
        self.has_value: dict[str, bool] = {}  # for the newest period
        self.rows: dict[tuple[str, int, int], tuple[float | None, float | None, str | None, int, int]] = {}
        self.filing = (0, 0)  # its number, and the day on which it was filed

    def read(self, number: int, filing: Filing) -> None:
        figures, self.filing = filing.figures, (number, filing.filed)
        ends = {end for name in ("net_income", "revenue", "assets") for _, end in figures.get(name, ())}
        if not ends or (filing.form not in REPORTS and not self.newest):
            return
        if filing.currency != self.currency:
            if max(ends) < self.newest or filing.form not in REPORTS:
                return
            self.known.clear()  # amounts in two currencies cannot be added up
            self.currency = filing.currency
        is_new = filing.form in REPORTS and (end := _period_end(figures)) > self.newest
        if is_new:
            self.newest = end
        figures, reasons = self._checked(figures)
        self._follow_shares(figures, reasons, is_new)
        for name in (*FLOWS, *BALANCES):
            periods = self.known[name]
            changed = periods.update(figures.get(name, {}))
            if is_new:
                changed.add(self.newest)
            elif changed and self.newest in periods.by_end:
                changed.add(self.newest)  # a restated year changes the trailing one too
            if name in FLOWS:
                self._record(name, periods, periods.trailing, changed, reasons.get(name))
                self._record(name + QUARTER, periods, periods.quarter, changed, reasons.get(name))
            else:
                changed &= {*ends, self.newest}
                self._record(name, periods, periods.balance, changed, reasons.get(name))

    def _checked(self, figures: Figures) -> tuple[Figures, dict[str, str]]:
        """Set aside the figures that are in another multiple than before, and say why each is missing."""
        compared, off = 0, set()
        for name in _MONEY:
            old = self.known[name].values
            ratios = [new / old[each] for each, new in figures.get(name, {}).items() if old.get(each)]
            compared += bool(ratios)
            if ratios and is_wrong_multiple(sorted(ratios)[len(ratios) // 2]):
                off.add(name)
        if 2 * len(off) > compared:
            off = set(_MONEY)
        # If two filings in a row contradict the earlier ones, it is those that were wrong.
        for name in off & self.doubted:
            del self.known[name]
        self.doubted = off - self.doubted
        kept = {name: values for name, values in figures.items() if name not in self.doubted}
        return kept, dict.fromkeys(self.doubted, WRONG_MULTIPLE)

    def _follow_shares(self, figures: Figures, reasons: dict[str, str], is_new: bool) -> None:
        """Bring the earlier figures and the filing's to the same shares, and add the filing's count."""
        earlier = {name: self.known[name].values for name in ("net_income", "eps", *COUNTS)}
        split = split_shown(earlier, figures, self.share_count) if self.share_basis else 1
        count, eps_fits = check_shares(figures, self.share_count, split or 1)
        if not eps_fits:
            reasons["eps"] = WRONG_EPS
            del figures["eps"]
        powers = {"eps": -1, **dict.fromkeys(("shares", *COUNTS), 1)}
        if is_new:
            for name, power in powers.items() if split != 1 else ():
                if split:
                    self.known[name].scale(split**power)
                else:
                    del self.known[name]
            if split and split != 1:
                self.rows[SPLIT, self.newest, self.filing[1]] = (
                    split,
                    None,
                    None,
                    self.share_basis,
                    self.filing[0],
                )
            self.share_basis, self.share_count = self.filing[1], count
            figures["shares"] = {(0, self.newest): count} if count else {}
            reasons["shares"] = NO_COUNT
        elif split != 1:
            # An amendment or a recast may be in older or newer shares than the latest report.
            for name in powers.keys() & figures.keys():
                values = figures.pop(name).items()
                figures[name] = {each: v / split ** powers[name] for each, v in values} if split else {}
        for name in COUNTS:
            self.known[name].update(figures.get(name, {}))

    def _record(
        self,
        name: str,
        periods: _Periods,
        derive: Callable[[int], float | None],
        ends: Iterable[int],
        missing: str | None,
    ) -> None:
        """Add a row for each period whose value has changed, but none for a figure that is never given."""
        number, filed = self.filing
        never_negative = name.removesuffix(QUARTER) in _NEVER_NEGATIVE
        for end in ends:
            if end > self.newest:
                continue
            value, year_ago, reason = derive(end), None, None
            if value is None:
                reason = INCOMPLETE if end in periods.by_end else missing or ABSENT
            elif value < 0 and never_negative:
                value, reason = None, NEGATIVE
            else:
                value, year_ago = round(value, 8), derive(periods.year_before(end))
            if year_ago is not None:
                year_ago = None if year_ago < 0 and never_negative else round(year_ago, 8)
            before = self.stated.get((name, end))
            if end == self.newest:
                wanted = before != (value, year_ago) and (reason != ABSENT or self.has_value.get(name, False))
                self.has_value[name] = value is not None
            else:
                wanted = value is not None and (not before or before[0] != value)
            if wanted:
                self.stated[name, end] = value, year_ago
                self.rows[name, end, filed] = value, year_ago, reason, self.share_basis, number


def _period_end(figures: Figures) -> int:
    """Find the day up to which a report runs. A stray fact may be dated later, so most figures must agree."""
    ends = [max([end for _, end in figures[name]]) for name in _MONEY if figures.get(name)]
    return max(ends, key=lambda end: (ends.count(end), end))


def derive_figures(filings: list[Filing]) -> pl.DataFrame:
    """Return the rows of `metrics` that these filings give, without the instrument and its CIK."""
    history = _History()
    for number, filing in enumerate(filings):
        history.read(number, filing)
    names, ends, days = zip(*history.rows, strict=True) if history.rows else [()] * 3
    values, years_ago, reasons, bases, numbers = (
        zip(*history.rows.values(), strict=True) if names else [()] * 5
    )
    at = pl.Series(numbers, dtype=pl.UInt32)
    rows = pl.DataFrame(
        [
            pl.Series("name", names, pl.String),
            pl.Series("value", values, pl.Float64),
            pl.Series("year_ago", years_ago, pl.Float64),
            pl.Series("reason", reasons, pl.String),
            *(
                pl.Series(name, each, pl.Int32)
                for name, each in [("end", ends), ("day", days), ("basis", bases)]
            ),
            pl.Series("currency", [each.currency for each in filings], pl.String).gather(at),
            pl.Series("form", [each.form for each in filings], pl.String).gather(at),
            pl.Series("filing", [each.accession for each in filings], pl.String).gather(at),
        ]
    )
    return rows.select(_COLUMNS)


def _as_date(ordinal: pl.Expr) -> pl.Expr:
    return (ordinal - _EPOCH).cast(pl.Date)


_NAME = pl.col("name")
_LIFE = pl.when(pl.col("form").is_in(FOREIGN_FORMS)).then(_YEARLY_LIFE).otherwise(QUARTERLY_LIFE)
_COLUMNS = [
    pl.col("name", "value", "year_ago", "reason", "form", "filing"),
    pl.when(~_NAME.is_in(["shares", SPLIT])).then("currency").alias("currency"),
    pl.lit(SEC).alias("source"),
    _as_date(pl.col("end")).alias("period_end"),
    _as_date(pl.col("day")).alias("known"),
    _as_date(pl.col("day") + 1).alias("usable"),  # half of all reports are filed after the close
    pl.when(_NAME != SPLIT).then(_as_date(pl.col("end") + _LIFE)).alias("expires"),
    pl.when(_NAME.is_in([*SPLIT_POWERS, SPLIT])).then(_as_date(pl.col("basis"))).alias("share_basis"),
]
