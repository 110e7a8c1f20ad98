"""Turn a company's filings into dated figures.

The filings are read in order, and a row uses only the filings up to its own. For each filing:

1. Values in the wrong multiple, and values that cannot be right, are set aside (`_checked`).
2. Earlier per-share figures are restated for any split that the filing shows (`_follow_shares`).
3. Its values replace earlier ones for the same periods (`Periods.update`).
4. The quarters, trailing years and balances that have changed become rows (`_record`).
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import date
from statistics import median_low

import polars as pl

from mdlake.model.metrics import BALANCES, FLOWS, FOREIGN_FORMS, QUARTER, SEC, SPLIT, SPLIT_POWERS
from mdlake.model.schemas import Columns
from mdlake.providers.sec.facts import END, REPORTS, Filing
from mdlake.providers.sec.periods import Periods
from mdlake.providers.sec.shares import COUNTS, Figures, check_shares, is_wrong_multiple, split_shown

# A figure expires when the next report is overdue: after a quarter or a year, and the time allowed to file.
QUARTERLY_LIFE, _YEARLY_LIFE = 200, 500

_MONEY = [name for name in (*FLOWS, *BALANCES) if name not in SPLIT_POWERS]
_NEVER_NEGATIVE = {"revenue", "capital_spending", "assets", "debt", "cash"}
_NEVER_NEGATIVE |= {name + QUARTER for name in _NEVER_NEGATIVE & FLOWS.keys()}
_ROW: Columns = {
    "name": pl.String(),
    "value": pl.Float64(),
    "year_ago": pl.Float64(),
    "reason": pl.String(),
    **dict.fromkeys(["period_end", "known", "expires", "share_basis", "number"], pl.Int32()),
}
_EPOCH = date(1970, 1, 1).toordinal()

ABSENT = "The filing does not give it."
INCOMPLETE = "It cannot be derived, because an earlier period is missing or not comparable."
WRONG_MULTIPLE = "The filing's amounts are a thousand or more times off those filed before."
NEGATIVE = "It comes out below zero, which cannot be right."
NO_COUNT = "The filing has no believable count of all the shares."
WRONG_EPS = "The filing's earnings per share do not fit its net income and its shares."


class _History:
    """What the filings so far have said, and the rows that they have given."""

    def __init__(self) -> None:
        self.known: dict[str, Periods] = defaultdict(Periods)
        self.newest = 0  # the end of the latest period reported
        self.currency: str | None = None
        self.share_basis = 0  # the day whose shares the per-share figures are in
        self.share_count: float | None = None
        self.doubted: set[str] = set()  # the figures that the last filing had in another multiple
        self.stated: dict[tuple[str, int], tuple[float | None, float | None]] = {}  # by name and period end
        self.has_value: dict[str, bool] = {}  # for the newest period
        self.rows: dict[tuple[str, int, int], tuple[object, ...]] = {}  # by name, period end and day filed
        self.number = self.filed = self.life = 0  # of the filing that is being read

    def read(self, number: int, filing: Filing) -> None:
        figures, self.number, self.filed = filing.figures, number, filing.filed
        self.life = _YEARLY_LIFE if filing.form in FOREIGN_FORMS else QUARTERLY_LIFE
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
        self.known["eps"].average_shares = self.known["average_shares"].values
        ends.add(self.newest)
        for name in (*FLOWS, *BALANCES):
            periods, missing = self.known[name], reasons.get(name, ABSENT)
            changed = periods.update(figures[name]) if name in figures else set()
            # A restated year changes the newest trailing year too.
            if is_new or (changed and self.newest in periods.by_end):
                changed.add(self.newest)
            if name in BALANCES:
                self._record(name, periods, periods.balance, changed & ends, missing)
            elif changed:
                self._record(name, periods, periods.trailing, changed, missing)
                self._record(name + QUARTER, periods, periods.quarter, changed, missing)

    def _checked(self, figures: Figures) -> tuple[Figures, dict[str, str]]:
        """Set aside the figures that are in another multiple than before, and say why each is missing."""
        compared, off = 0, set()
        for name in _MONEY:
            old, ratios = self.known[name].values, []
            for period, value in figures[name].items() if name in figures else ():
                if before := old.get(period):
                    ratios.append(value / before)
                    if value == before:  # as nearly always
                        break
            compared += bool(ratios)
            if ratios and ratios[-1] != 1 and is_wrong_multiple(median_low(ratios)):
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
        count, estimate, eps_fits = check_shares(figures, self.share_count, split or 1)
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
                days = self.newest, self.filed, None, self.share_basis
                self.rows[SPLIT, self.newest, self.filed] = (SPLIT, split, None, None, *days, self.number)
            self.share_basis, self.share_count = self.filed, estimate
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
        periods: Periods,
        derive: Callable[[int], float | None],
        ends: Iterable[int],
        missing: str,
    ) -> None:
        """Add a row for each period whose value has changed, but none for a figure that is never given."""
        is_eps = name[:3] == "eps"
        for end in ends:
            value, before, year_ago, reason = derive(end), self.stated.get((name, end)), None, None
            if value is None:
                reason = INCOMPLETE if end in periods.by_end else missing
            elif value < 0 and name in _NEVER_NEGATIVE:
                value, reason = None, NEGATIVE
            elif is_eps:
                value = round(value * 1e8) / 1e8  # adding up cents leaves binary fractions
            if end != self.newest and (end > self.newest or reason or (before and before[0] == value)):
                continue
            if not reason and (year_ago := derive(periods.year_before(end))):
                if year_ago < 0 and name in _NEVER_NEGATIVE:
                    year_ago = None
                elif is_eps:
                    year_ago = round(year_ago * 1e8) / 1e8
            if end == self.newest:
                if before == (value, year_ago) or (reason == ABSENT and not self.has_value.get(name)):
                    continue
                self.has_value[name] = not reason
            self.stated[name, end] = value, year_ago
            days = end, self.filed, end + self.life, self.share_basis if name in SPLIT_POWERS else None
            self.rows[name, end, self.filed] = (name, value, year_ago, reason, *days, self.number)


def _period_end(figures: Figures) -> int:
    """Find the day up to which a report runs. A stray fact may be dated later, so most figures must agree."""
    ends = [max(figures[name], key=END)[1] for name in _MONEY if figures.get(name)]
    return max(sorted(set(ends), reverse=True), key=ends.count)


def derive_figures(filings: list[Filing]) -> pl.DataFrame:
    """Return the rows of `metrics` that these filings give, without the instrument and its CIK."""
    history = _History()
    for number, filing in enumerate(filings):
        history.read(number, filing)
    columns = zip(*history.rows.values(), strict=True) if history.rows else [()] * len(_ROW)
    rows = {
        name: pl.Series(cells, dtype=kind) for (name, kind), cells in zip(_ROW.items(), columns, strict=True)
    }
    # Working on the columns themselves takes a fraction of the time that a query would.
    at, day = rows["number"], rows["known"]
    sources = {
        "currency": pl.Series([each.currency for each in filings], dtype=pl.String),
        "form": pl.Series([each.form for each in filings], dtype=pl.String),
        "filing": pl.Series([each.accession for each in filings], dtype=pl.String),
        "source": pl.Series([SEC] * len(filings), dtype=pl.String),
    }
    days = {name: rows[name] for name in ("period_end", "known", "expires", "share_basis")}
    days["usable"] = day + 1  # half of all reports are filed after the close
    return pl.DataFrame(
        {name: rows[name] for name in ("name", "value", "year_ago", "reason")}
        | {name: each.gather(at) for name, each in sources.items()}
        | {name: (each - _EPOCH).cast(pl.Date) for name, each in days.items()}
    )
