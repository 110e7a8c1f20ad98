"""Fetching filings from the SEC. Nothing here runs unless the user has set a contact.

1. Stocks without a CIK are looked up in the SEC's list of tickers (`match_companies`).
2. Each company's list of filings is fetched, which is small. Its facts are fetched only after a new one.
3. The figures are committed a few hundred companies at a time, so that a first load resumes where it stopped.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import partial
from itertools import islice
from typing import Any, Generic, TypeVar, cast

import polars as pl

from mdlake.catalog import ciks, metrics
from mdlake.catalog.metrics import Filed
from mdlake.events import Notice, Progress
from mdlake.model.metrics import SEC
from mdlake.model.schemas import ID
from mdlake.model.text import counted, name_some
from mdlake.pipeline.run import Run
from mdlake.providers.contract import Cause, ProviderError
from mdlake.providers.request_queue import ProviderTask, run_tasks
from mdlake.providers.sec import Sec
from mdlake.providers.sec.facts import Company
from mdlake.providers.sec.statements import derive_figures
from mdlake.providers.sec.submissions import Filer, Listed, earnings_dates
from mdlake.store.tables.fundamentals import FILERS

Value = TypeVar("Value")
_COMPANIES_AT_ONCE = 200
_WEEK = timedelta(days=7)
# In a large lake, a company that has just reported is asked about weekly, until its next report is near.
_LARGE_LAKE, _QUIET = 600, timedelta(days=35)
_FACTS_LAG = timedelta(days=3)  # how long to wait for a new filing to show in the facts


@dataclass
class Outcome:
    """What became of the stocks whose filings were looked for."""

    found: set[int] = field(default_factory=set)
    written: int = 0
    failed: dict[str, str] = field(default_factory=dict)  # errors, by symbol
    unmatched: dict[str, str] = field(default_factory=dict)  # why each symbol has no CIK
    refused: bool = False  # further requests would prolong a block

    def fail(self, symbols: Iterable[str], error: ProviderError) -> None:
        self.failed |= dict.fromkeys(symbols, str(error))
        self.refused |= error.cause is Cause.REFUSED

    @property
    def notes(self) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        for symbol, reason in self.unmatched.items():
            by_reason.setdefault(reason, []).append(symbol)
        return [f"No filings for {name_some(symbols)}: {reason}" for reason, symbols in by_reason.items()]


def refresh_filings(run: Run, ids: list[int] | None) -> None:
    """Fetch the filings that are due. A failure gives one notice, and does not fail the run."""
    if not run.settings.fetches_filings:
        return
    try:
        outcome = fetch_filings(run, ids, everything=False)
    except Exception as error:  # no error here may keep the scans from running
        run.store.bus.publish(Notice(f"SEC filings were not updated: {error}"))
        return
    if outcome.failed:
        count, problem = counted(len(outcome.failed), "symbol"), next(iter(outcome.failed.values()))
        text = f"The SEC filings of {count} were not updated; bars are not affected. {problem}"
        run.store.bus.publish(Notice(text))
    for note in outcome.notes:
        run.store.bus.publish(Notice(note))


def fetch_filings(run: Run, ids: list[int] | None, everything: bool) -> Outcome:
    """Update these instruments' filings. Without `everything`, leave out those asked about lately."""
    outcome, today = Outcome(), run.clock().date()
    filers = match_companies(run, ids, everything, outcome)
    if outcome.refused:
        return outcome
    companies = ciks.mapped(run.store.snapshot(), None)
    asked, ended = pl.col("asked"), pl.min_horizontal("last", "delisted")
    due = pl.col("active") & ~(asked > ended + _WEEK).fill_null(False)
    if not everything:
        quiet = (pl.col("reported") > today - _QUIET) & (asked > today - _WEEK) & (pl.len() > _LARGE_LAKE)
        due &= ~((asked == today) | quiet).fill_null(False)
    if ids is not None:
        due &= pl.col(ID).is_in(ids)
    # One answer serves all of a company's share classes, so it must have what any of them lacks.
    wanted = companies.filter(pl.col("cik").is_in(companies.filter(due)["cik"].implode()))
    by_cik = wanted.sort("asked", ID).partition_by("cik", as_dict=True)
    sec = _provider(run)
    calls = {
        cik: _Download(sec, cik, today, rows.to_dicts(), filers.get(cik)) for (cik,), rows in by_cik.items()
    }

    def downloaded() -> Iterator[Filed]:
        for cik, result in _ask(run, "Fetching SEC filings", calls):
            if isinstance(result, ProviderError):
                outcome.fail(by_cik[cik,]["symbol"], result)
            else:
                yield result

    store_filed(run, downloaded(), outcome)
    return outcome


def store_filed(run: Run, companies: Iterable[Filed], outcome: Outcome) -> None:
    """Commit the companies in batches as they come, and count them in `outcome`."""
    remaining = iter(companies)
    while True:
        batch: list[Filed] = []
        try:
            batch.extend(islice(remaining, _COMPANIES_AT_ONCE))
        finally:  # an interrupted load keeps what it has fetched
            if batch:
                with run.commit(catch_up=False) as commit:
                    found, written = metrics.record_filed(commit.tx, batch, run.number)
                outcome.found |= found
                outcome.written += written
        if not batch:
            return


def as_filed(company: Company) -> Filed:
    """Derive a company's figures from its facts."""
    filings, state = company.filings, {"name": company.name}
    days = (date.fromordinal(filings[0].filed), date.fromordinal(filings[-1].filed)) if filings else None
    state["filing"] = filings[-1].accession if filings else None
    return Filed(str(company.cik), derive_figures(filings), days, state)


def match_companies(run: Run, ids: list[int] | None, everything: bool, outcome: Outcome) -> dict[str, Filer]:
    """Give CIKs to the stocks that lack one. Return the profiles that were fetched to check them."""
    stocks, today = ciks.unmatched(run.store.snapshot(), ids), run.clock().date()
    if not everything:
        stocks = stocks.filter((pl.col("asked") <= today - _WEEK).fill_null(True))
    if stocks.is_empty():
        return {}
    sec = _provider(run)
    [(_, tickers)] = _ask(run, "Fetching the SEC's list of tickers", {"tickers": sec.tickers})
    if isinstance(tickers, ProviderError):
        outcome.fail(stocks["symbol"], tickers)
        return {}
    entries = [(stock, ciks.find_in(tickers, stock)) for stock in stocks.to_dicts()]
    calls = {
        entry.cik: partial(sec.filer, entry.cik)
        for stock, entry in entries
        if isinstance(entry, Listed) and ciks.needs_history(stock, today)
    }
    answers = dict(_ask(run, "Checking tickers at the SEC", calls))
    match_listed(run, stocks, tickers, answers, outcome)
    if not everything:  # the reason is given once, and not every week
        for symbol in stocks.drop_nulls("asked")["symbol"]:
            outcome.unmatched.pop(symbol, None)
    return {cik: filer for cik, filer in answers.items() if isinstance(filer, Filer)}


def match_listed(
    run: Run,
    stocks: pl.DataFrame,
    tickers: Mapping[str, Listed],
    filers: Mapping[str, Filer | ProviderError],
    outcome: Outcome,
) -> None:
    """Store the CIK of each stock whose entry in the list is beyond doubt."""
    found, missed, today = {}, [], run.clock().date()
    for stock in stocks.to_dicts():
        entry, doubt = ciks.find_in(tickers, stock), None
        if isinstance(entry, Listed) and ciks.needs_history(stock, today):
            if isinstance(filer := filers.get(entry.cik), ProviderError):
                outcome.fail([stock["symbol"]], filer)
                continue
            doubt = ciks.doubt_about(stock, entry, filer)
        if isinstance(entry, Listed) and not doubt:
            found[stock[ID]] = entry.cik
        else:
            outcome.unmatched[stock["symbol"]] = doubt or str(entry)
            missed.append(stock[ID])
    with run.commit(catch_up=False) as commit:
        if run.settings.fetches_filings:
            commit.tx.put(FILERS, ciks.unmatched(commit.tx, missed).select(ID, asked=today))
        ciks.record(commit.tx, found)


class _Download:
    """The requests for one company. Calling it again after a failure repeats only the one that failed."""

    def __init__(
        self, sec: Sec, cik: str, today: date, own: list[dict[str, Any]], filer: Filer | None
    ) -> None:
        self._sec, self._cik, self._today, self._own, self._filer = sec, cik, today, own, filer

    def __call__(self) -> Filed:
        filer = self._filer = self._filer or self._sec.filer(self._cik)
        while filer.older_pages and any(row["asked"] is None for row in self._own):
            filer = self._filer = self._sec.with_older_page(filer)
        newest, rows, days = filer.newest, earnings_dates(filer), None
        filing = newest.accession if newest else ""
        state: dict[str, Any] = {"asked": self._today, "filing": filing, "reported": newest and newest.filed}
        state |= {"name": filer.name, "industry": filer.industry}
        if any(row["filing"] != filing for row in self._own):
            company = self._sec.company(self._cik)
            filed = as_filed(company)
            rows, days = pl.concat([filed.rows, rows], how="diagonal"), filed.days
            is_late = all(each.accession != filing for each in company.filings)
            if newest and is_late and newest.filed >= self._today - _FACTS_LAG:
                state |= {"filing": None, "reported": None}  # so that it is asked for again
        self._filer = None  # thousands of these would fill the memory
        return Filed(self._cik, rows, days, state)


class _Task(ProviderTask[tuple[str, Value | ProviderError]], Generic[Value]):
    reveals_quota = False

    def __init__(self, sec: Sec, key: str, call: Callable[[], Value]) -> None:
        super().__init__(sec, key)
        self._call = call

    def advance(self) -> tuple[str, Value]:
        return self.symbol, self._call()

    def result(self, error: ProviderError, halted: bool = False) -> tuple[str, ProviderError]:
        return self.symbol, error


def _ask(
    run: Run, title: str, calls: Mapping[str, Callable[[], Value]]
) -> Iterator[tuple[str, Value | ProviderError]]:
    """Make the calls within the rate limit, and yield each one's key with its result."""
    tasks = (_Task(_provider(run), key, call) for key, call in calls.items())
    with closing(run_tasks(tasks)) as results:
        for done, result in enumerate(results, 1):
            run.store.bus.publish(Progress(title, done, len(calls)))
            yield result


def _provider(run: Run) -> Sec:
    return cast(Sec, run.providers.open(SEC, run.settings.provider(SEC)))
