"""Read the SEC's list of tickers, and a company's submissions: its profile and the list of its filings."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from itertools import chain, repeat
from typing import NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import polars as pl

from mdlake.model.metrics import EARNINGS, SEC
from mdlake.providers.sec.facts import REPORTS
from mdlake.providers.sec.statements import QUARTERLY_LIFE

_NEW_YORK = ZoneInfo("America/New_York")
_OFFICE_HOURS = range(6, 23)  # when EDGAR accepts filings, in New York
_EARLIEST_CLOSE = time(13)  # that of a half day
_FIRST_YEAR = "2009"  # of figures in the SEC's data
_RESULTS_ITEM = "2.02"
# A notice this close to a quarter's end gives sales figures or a warning, and not the results.
_TOO_SOON = 5
_DAY = timedelta(days=1)


class Listed(NamedTuple):
    """A ticker in today's list."""

    cik: str
    name: str
    main_ticker: str  # the company's first; the others may be preferred shares, warrants or notes


class Submission(NamedTuple):
    filed: date
    accession: str
    form: str
    has_figures: bool
    announces_results: bool
    period_end: date | None
    before_close: bool  # whether it was surely public by the close of the day on which it was filed


@dataclass(frozen=True)
class Filer:
    """A company as the SEC describes it today."""

    cik: str
    name: str | None = None
    industry: str | None = None
    year_end: str | None = None  # as MMDD
    former_names: tuple[tuple[str, date], ...] = ()  # each with its last day
    first_filed: date | None = None
    submissions: tuple[Submission, ...] = ()  # the newest first
    older_pages: tuple[str, ...] = ()

    @property
    def newest(self) -> Submission | None:
        """Return the newest filing that adds to the company's facts."""
        return next((each for each in self.submissions if each.has_figures), None)

    def with_page(self, body: bytes) -> "Filer":
        """Add the first of the older pages."""
        older = _submissions(msgspec.json.decode(body, type=_Page))
        return replace(self, submissions=self.submissions + older, older_pages=self.older_pages[1:])


class _Page(msgspec.Struct, rename="camel"):
    accession_number: list[str] = []
    filing_date: list[date] = []
    form: list[str] = []
    items: list[str | None] = []
    report_date: list[str | None] = []
    acceptance_date_time: list[str | None] = []
    tagged: list[int | None] = msgspec.field(default_factory=list, name="isXBRL")
    numeric: list[int | None] = msgspec.field(default_factory=list, name="isXBRLNumeric")


class _OlderPage(msgspec.Struct, rename="camel"):
    name: str
    filing_from: date
    filing_to: str


class _Filings(msgspec.Struct):
    recent: _Page
    files: list[_OlderPage] = []


class _Reply(msgspec.Struct, rename="camel"):
    cik: int | str
    filings: _Filings
    name: str | None = None
    sic_description: str | None = None
    fiscal_year_end: str | None = None
    former_names: list[dict[str, str | None]] = []


def read_tickers(body: bytes) -> dict[str, Listed]:
    """Decode either form of the list, by ticker in the SEC's spelling. Raise `ValueError` if it is none."""
    document, found, main = msgspec.json.decode(body), {}, dict[str, str]()
    try:
        if "fields" in document:
            rows = [dict(zip(document["fields"], row, strict=True)) for row in document["data"]]
        else:
            rows = [{"cik": row["cik_str"], "name": row["title"], **row} for row in document.values()]
        for row in rows:
            cik = f"{int(row['cik']):010}"
            found[row["ticker"]] = Listed(cik, row["name"] or "", main.setdefault(cik, row["ticker"]))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"it is not a list of tickers: {error}") from None
    return found


def read_filer(body: bytes) -> Filer:
    """Decode a company's submissions. Raise `ValueError` for anything else."""
    reply = msgspec.json.decode(body, type=_Reply)
    recent, files = reply.filings.recent, reply.filings.files
    return Filer(
        f"{int(reply.cik):010}",
        reply.name or None,
        reply.sic_description or None,
        reply.fiscal_year_end,
        tuple(
            (e["name"] or "", day) for e in reply.former_names if (day := _day(e.get("to"))) and "name" in e
        ),
        min([*recent.filing_date, *(each.filing_from for each in files)], default=None),
        _submissions(recent),
        tuple(each.name for each in files if each.filing_to >= _FIRST_YEAR),
    )


def _submissions(page: _Page) -> tuple[Submission, ...]:
    """Keep the reports and the 8-Ks. Older pages lack some of the columns."""
    optional = page.items, page.report_date, page.tagged, page.numeric, _acceptance_times(page)
    columns = page.filing_date, page.accession_number, page.form, *(chain(c, repeat(None)) for c in optional)
    found = [
        Submission(
            filed,
            accession,
            form,
            # Every 8-K has a tagged cover page, and most 6-Ks are press releases.
            bool(numeric) if form[:3] == "8-K" else bool(tagged) if form[:3] == "6-K" else tagged != 0,
            form == "8-K" and _RESULTS_ITEM in (items or "").split(","),
            _day(period),
            bool(accepted and accepted < datetime.combine(filed, _EARLIEST_CLOSE)),
        )
        for filed, accession, form, items, period, tagged, numeric, accepted in zip(*columns, strict=False)
        if form in REPORTS or form[:3] == "8-K"
    ]
    return tuple(sorted(found, key=lambda each: each.filed, reverse=True))


def _acceptance_times(page: _Page) -> list[datetime | None]:
    """Return New York's times, or none if they cannot be told.

    Every time ends in Z, but some replies mean UTC and others New York. The right reading has fewer filings
    outside EDGAR's hours.
    """
    try:
        written = [datetime.fromisoformat((each or "")[:19]) for each in page.acceptance_date_time]
    except ValueError:
        return []
    shifted = [each.replace(tzinfo=UTC).astimezone(_NEW_YORK).replace(tzinfo=None) for each in written]
    local, utc = (sum(each.hour not in _OFFICE_HOURS for each in times) for times in (written, shifted))
    return [] if local == utc else [*(written if local < utc else shifted)]


def _day(text: str | None) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat((text or "")[:10])
    return None


def earnings_dates(filer: Filer) -> pl.DataFrame:
    """Return a row of `metrics` for each day on which the company published results."""
    rows = [
        (each.filed, each.filed + _DAY * (not each.before_close), each.form, each.accession)
        for each in _releases(filer)
    ]
    schema = {"known": pl.Date(), "usable": pl.Date(), "form": pl.String(), "filing": pl.String()}
    return (
        pl.DataFrame(rows, schema, orient="row")
        .unique("known", keep="first", maintain_order=True)
        .with_columns(name=pl.lit(EARNINGS), source=pl.lit(SEC), value=1.0)
        .with_columns(expires=pl.col("known") + QUARTERLY_LIFE * _DAY)
    )


def _releases(filer: Filer) -> Iterator[Submission]:
    """Yield the 8-Ks that announce results, and the reports whose results no 8-K had announced."""
    announced = None
    for each in sorted(filer.submissions, key=lambda each: (each.filed, not each.announces_results)):
        # Until the first announcement or report is seen, an earlier one may be on a page that was not read.
        if each.announces_results and not _is_near_quarter_end(each.filed, filer.year_end):
            announced = each.filed
            yield each
        elif each.form in ("10-K", "10-Q") and each.period_end:
            if announced and announced < each.period_end:
                yield each
            announced = each.filed


def _is_near_quarter_end(day: date, year_end: str | None) -> bool:
    month, last = (int(year_end[:2]), int(year_end[2:])) if year_end and len(year_end) == 4 else (12, 31)
    for back in range(_TOO_SOON + 1):
        earlier = day - back * _DAY
        is_month_end = (earlier + _DAY).day == 1
        if (earlier.month - month) % 3 == 0 and (is_month_end if last >= 28 else earlier.day == last):
            return True
    return False
