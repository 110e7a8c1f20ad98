"""Fetching fundamentals. A refresh fetches some each night, and the user can fetch them all at once."""

from collections import Counter
from contextlib import closing
from dataclasses import asdict, dataclass
from datetime import date
from math import ceil

import polars as pl
from msgspec.structs import replace

from mdlake.catalog import fundamentals, lists
from mdlake.catalog.instruments import listing_of
from mdlake.events import Notice, Progress
from mdlake.ledger.runs import FAILED
from mdlake.model.calendars import local_date
from mdlake.model.enums import AssetClass
from mdlake.model.schemas import ID
from mdlake.pipeline import Context
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.filings import Outcome, fetch_filings, refresh_filings
from mdlake.pipeline.plan import spare_requests
from mdlake.pipeline.run import Kind, Run, start_run
from mdlake.providers.contract import Cause
from mdlake.providers.registry import provider_class
from mdlake.providers.request_queue import run_tasks
from mdlake.providers.tasks import Answer, Inquiry
from mdlake.research.filed_splits import missing_split_notes
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.fundamentals import INQUIRIES

FOUND, NONE = "found", "none"
_CYCLES_AFTER_A_MISS = 4
_FAILURES_IN_A_ROW = 4
_NIGHTLY_TIMEOUT_SECONDS = 5
_FEW = 100
_OUTAGE_SYMBOLS = 12
_REMEDIES = "`mdlake add` or --file. For US stocks, you can also set `contact` under [providers.sec]."
_NO_PROVIDER = f"No provider has its fundamentals. For a stock, use {_REMEDIES}"


@dataclass(frozen=True)
class Learned:
    """The outcome of fetching or loading fundamentals."""

    run: int
    found: int  # symbols that the source had fundamentals for
    written: int  # rows that were new or different
    problems: dict[str, str]  # by symbol
    notes: list[str]

    @property
    def exit_code(self) -> int:
        return 0 if not self.problems else 3 if self.found else 1


def refresh_fundamentals(run: Run, ids: list[int] | None) -> None:
    """Fetch and commit those that are due. A failure gives one notice, and does not fail the run."""
    refresh_filings(run, ids)
    if not run.settings.refresh.fundamentals_days:
        return
    try:
        due = _due(run, ids)
        answers = _fetch(run, due, patient=False)
        _store(run, due, answers)
        problem = next((answer.error for answer in answers if answer.error), None)
    except Exception as error:  # no error here may keep the scans from running
        run.store.bus.publish(Notice(f"Fundamentals were not updated: {error}"))
        return
    if problem:
        left = due.height - sum(answer.error is None for answer in answers)
        run.store.bus.publish(
            Notice(
                f"Fundamentals of {left:,} symbol(s) were not updated; bars are not affected. {problem} "
                "To stop asking, set fundamentals_days = 0 under [refresh] in lake.toml."
            )
        )


def fetch_now(context: Context, ids: list[int] | None) -> Learned:
    """Fetch fundamentals even if they are not due. Yahoo stands in for a provider that has none."""
    snapshot = context.store.snapshot()
    with start_run(context, "fundamentals", Kind.RECORDS) as run:
        own_first = _fetchable(snapshot, ids, run.clock().date()).sort(
            ID, pl.col("source").ne_missing(pl.col("provider"))
        )
        shares = own_first.unique(ID, keep="first", maintain_order=True)
        answers = _fetch(run, shares, patient=True)
        written = _store(run, shares, answers)
        filings = fetch_filings(run, ids, True) if run.settings.fetches_filings else Outcome()
        symbols = dict(snapshot.read(tables.INSTRUMENTS, ids, columns=[ID, "symbol"]).iter_rows())
        left = [symbols[each] for each in sorted(set(ids or []) - {*shares[ID], *filings.found})]
        problems = {symbol: filings.unmatched.pop(symbol, _NO_PROVIDER) for symbol in left}
        problems |= {answer.inquiry.listing.symbol: str(answer.error) for answer in answers if answer.error}
        problems |= filings.failed
        missed = sum(not (answer.fundamentals or answer.error) for answer in answers)
        notes = [f"The provider has no fundamentals for {missed:,} of them."] if missed else []
        notes += [*filings.notes, *missing_split_notes(run.store.snapshot(), filings.found)]
        found = {answer.inquiry.listing.symbol for answer in answers if answer.fundamentals}
        found |= {symbols[each] for each in filings.found if each in symbols}
        if not (answers or problems or notes or found):
            notes.append(f"No stock is fetched from a provider of fundamentals. Use {_REMEDIES}")
        learned = Learned(run.number, len(found), written + filings.written, problems, notes)
        with run.last_commit() as commit:
            return record_outcome(commit, learned)


def record_outcome(commit: Commit, learned: Learned) -> Learned:
    message = f"Fundamentals of {learned.found:,} symbol(s), {learned.written:,} row(s) new."
    counts = {"succeeded": learned.found, "failed": len(learned.problems)}
    commit.log.set(message=message, requested=sum(counts.values()), **counts)
    return learned


def _due(run: Run, ids: list[int] | None) -> pl.DataFrame:
    """Pick the stocks that have waited longest, up to one night's share and what a quota can spare."""
    snapshot, cycle = run.store.snapshot(), run.settings.refresh.fundamentals_days
    shares = _fetchable(snapshot, ids, run.clock().date()).filter(pl.col("source") == pl.col("provider"))
    if shares.is_empty():
        return shares
    items = snapshot.read(tables.RUN_ITEMS, [run.number])
    # A small lake need not wait a week for what its provider serves in a second.
    quotas = {
        name: 0
        if _is_down(items.filter(source=name))
        else max(ceil(count / cycle), int(min(provider_class(name).requests_per_second, _FEW)))
        for name, count in Counter(shares["source"]).items()
    }
    quotas = {name: int(min(most, spare_requests(run, name))) for name, most in quotas.items()}
    interval = pl.col("outcome").replace_strict(
        {FOUND: cycle, NONE: _CYCLES_AFTER_A_MISS * cycle, FAILED: 1}, return_dtype=pl.Int64
    )
    waited = (run.clock().date() - pl.col("asked")).dt.total_days()
    return (
        shares.join(items.filter(status=FAILED), ID, "anti")
        .join(snapshot.read(INQUIRIES), ID, "left")
        .filter((waited >= interval).fill_null(True))
        .sort("asked", ID)
        .filter(pl.int_range(pl.len()).over("source") < pl.col("source").replace_strict(quotas, default=0))
    )


def _is_down(items: pl.DataFrame) -> bool:
    """Return whether this run's failures show a provider's outage, rather than a bad symbol or two."""
    causes = Counter(items.filter(status=FAILED)["cause"])
    unanswered = causes[Cause.TIMEOUT] + causes[Cause.UNAVAILABLE]
    refused = causes[Cause.RATE_LIMITED] + causes[Cause.REFUSED]
    return refused > 0 or unanswered >= min(_OUTAGE_SYMBOLS, max(items.height / 2, 1))


def _fetchable(snapshot: Snapshot, ids: list[int] | None, today: date) -> pl.DataFrame:
    """List the active stocks, once for each `source` that has a `provider_symbol` for them today."""
    mappings = snapshot.read(tables.PROVIDER_SYMBOLS, ids).filter(
        pl.col("first").fill_null(today) <= today, pl.col("last").fill_null(today) >= today
    )
    shares = snapshot.read(tables.INSTRUMENTS, ids).filter(
        "active",
        pl.col("delisted").is_null() | (pl.col("delisted") > today),
        asset_class=AssetClass.EQUITY.value,
    )
    sources = [name for name in {"yahoo", *shares["provider"].drop_nulls()} if provider_class(name).has_facts]
    usable = mappings.filter(pl.col("provider").is_in(sources)).select(
        ID, "provider_symbol", source="provider"
    )
    return shares.join(usable, ID, maintain_order="left")


def _fetch(run: Run, shares: pl.DataFrame, patient: bool) -> list[Answer]:
    """Ask the providers. Unless `patient`, never wait for a quota, and stop after a few failures."""
    answers: list[Answer] = []
    providers = {}
    for name in set(shares["source"]):
        own = run.settings.provider(name)
        timeout = min(own.timeout_seconds, _NIGHTLY_TIMEOUT_SECONDS)
        quick = replace(own, attempts=min(own.attempts, 2), max_wait_seconds=0, timeout_seconds=timeout)
        providers[name] = run.providers.open(name, own if patient else quick)
    inquiries = [
        Inquiry(providers[row["source"]], listing_of(row), row["provider_symbol"], run.clock())
        for row in shares.iter_rows(named=True)
    ]
    with closing(run_tasks(inquiries)) as results:
        for answer in results:
            answers.append(answer)
            run.store.bus.publish(Progress("Fetching fundamentals", len(answers), len(inquiries)))
            if (
                not patient
                and sum(bool(a.error) for a in answers[-_FAILURES_IN_A_ROW:]) == _FAILURES_IN_A_ROW
            ):
                break
    return answers


def _store(run: Run, shares: pl.DataFrame, answers: list[Answer]) -> int:
    """Commit the answers and the date of each request. Return the number of new rows."""
    if not answers:
        return 0
    ids, today = dict(shares.select("symbol", ID).iter_rows()), run.clock().date()
    figures = [
        {
            ID: ids[answer.inquiry.listing.symbol],
            "known": local_date(answer.inquiry.listing.market, answer.inquiry.now),
            "source": answer.inquiry.provider.name,
            "run": run.number,
            **asdict(answer.fundamentals),
        }
        for answer in answers
        if answer.fundamentals
    ]
    asked = [
        (
            ids[answer.inquiry.listing.symbol],
            today,
            FAILED if answer.error else FOUND if answer.fundamentals else NONE,
        )
        for answer in answers
        if not answer.halted
    ]
    with run.commit(catch_up=False) as commit:
        tx = commit.tx
        # An instrument may have been deleted while its answer was on its way.
        present = pl.col(ID).is_in(tx.read(tables.INSTRUMENTS, columns=[ID])[ID].implode())
        tx.put(INQUIRIES, pl.DataFrame(asked, INQUIRIES.columns, orient="row").filter(present))
        rows = pl.DataFrame(figures, tables.FUNDAMENTALS.columns).filter(present)
        return fundamentals.record(tx, lists.with_listed_sectors(tx, rows)).written
