"""One figure's values by period, and the quarters and trailing years that follow from them.

A company that sells a business recasts each earlier period only when it next reports it. So the stored
periods may describe different businesses, and subtracting one from another needs care.
"""

from collections import defaultdict

from mdlake.providers.sec.facts import END, Period, Values

# Lengths in days. A quarter may have from 12 to 17 weeks, and a year 52 or 53.
_SHORTEST_QUARTER, _QUARTER, _LONGEST_QUARTER, _SHORTEST_YEAR = 75, 91, 125, 350
_DAY_BEFORE = (1, 0, 2, 3, -1)  # filers are sometimes a day out with a period's start
_YEAR_BEFORE = sorted(range(357, 374), key=lambda days: abs(days - 365))
_MATERIAL = 0.05


class Periods:
    """One figure's latest value for each period."""

    def __init__(self) -> None:
        self.values: Values = {}
        self.by_end: dict[int, dict[int, float]] = defaultdict(dict)
        self.average_shares: Values = {}  # by which a per-share figure was divided
        self._ends_from: dict[int, list[int]] = defaultdict(list)
        self._filings: list[Values] = []
        self._first_filed: Values = {}  # of the periods that have been restated
        # How much each period was recast by, per day. A new period takes this from the one filed beside it.
        self._recast: Values = {}

    def update(self, filed: Values) -> set[int]:
        """Take a filing's values, and return the last days of the periods that are new or restated."""
        ends, new, values = set(), [], self.values
        self._filings.append(filed)
        for period, value in filed.items():
            if (old := values.get(period)) != value:
                start, end = period
                values[period] = self.by_end[end][start] = value
                ends.add(end)
                if old is None:
                    self._ends_from[start].append(end)
                    new.append(period)
                elif start:
                    self._recast[period] = (value - self._first_filed.setdefault(period, old)) / (end - start)
        if new and not self._first_filed.keys().isdisjoint(filed):
            longest = max(filed.keys() - new, key=lambda each: (round((each[1] - each[0]) / _QUARTER), each))
            if longest in self._first_filed:
                self._recast |= dict.fromkeys(new, self._recast[longest])
        return ends

    def scale(self, factor: float) -> None:
        def scaled(values: Values) -> Values:
            return {period: value * factor for period, value in values.items()}

        self.values, self._first_filed, self._recast = map(
            scaled, (self.values, self._first_filed, self._recast)
        )
        self._filings = [*map(scaled, self._filings)]
        for (start, end), value in self.values.items():
            self.by_end[end][start] = value

    def year_before(self, end: int) -> int:
        for days in _YEAR_BEFORE:
            if end - days in self.by_end:
                return end - days
        return 0

    def balance(self, end: int) -> float | None:
        return self.values.get((0, end))

    def quarter(self, end: int) -> float | None:
        """Return the quarter as filed, or else the year so far less the year up to the quarter before."""
        if not (own := self.by_end.get(end)):
            return None
        earliest, latest = end - _LONGEST_QUARTER, end - _SHORTEST_QUARTER
        for start in own:
            if earliest <= start <= latest:
                return own[start]
        for start in own:
            for earlier in self._ends_from[start] if start else ():
                if earliest <= earlier <= latest and self._are_comparable(start, earlier, end):
                    return own[start] - self.by_end[earlier][start]
        return None

    def _are_comparable(self, start: int, earlier: int, end: int) -> bool:
        """Tell whether a period and its first part describe the same business and about the same shares."""
        whole, part = (start, end), (start, earlier)
        counts = self.average_shares
        if counts.get(whole) and part in counts and abs(counts[part] / counts[whole] - 1) > _MATERIAL:
            return False
        if not (recast := self._recast.get(whole)):
            return True
        error = min(abs(recast), abs(recast - self._recast.get(part, 0))) * (earlier - start)
        quarter, usual = self.values[whole] - self.values[part], self.values[whole] * _QUARTER / (end - start)
        return error <= _MATERIAL * max(abs(quarter), abs(usual))

    def trailing(self, end: int) -> float | None:
        """Return the year as filed, or else the last year, plus this year so far, less last year's part."""
        if not (own := self.by_end.get(end)):
            return None
        if end - (first := min(own)) >= _SHORTEST_YEAR:
            return own[first] if first else None
        part_end = self.year_before(end)
        for days in _DAY_BEFORE:
            if years := self.by_end.get(first - days):
                start = min(years)
                if first - start < _SHORTEST_YEAR:
                    continue
                for part_start, part in self.by_end.get(part_end, {}).items():
                    if -3 <= part_start - start <= 3:
                        return years[start] + self._beside((first, end), (part_start, part_end)) - part
        return None

    def _beside(self, period: Period, earlier: Period) -> float:
        """Return a period's value as it was filed beside an `earlier` one, and not as recast without it."""
        for filed in reversed(self._filings) if period in self._first_filed else ():
            # An amendment counts even if it leaves out the earlier period.
            if period in filed and (earlier in filed or max(map(END, filed)) == END(period)):
                return filed[period]
        return self.values[period]
