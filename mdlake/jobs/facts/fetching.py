"""Company facts from providers: a share of them each night, or all at once when the user asks."""

from collections import Counter
from contextlib import closing
from dataclasses import asdict
from math import ceil

import polars as pl
from msgspec.structs import replace

from mdlake.catalog import fundamentals
from mdlake.catalog.instruments import listing_of
from mdlake.config import Settings
from mdlake.events import Notice, Progress
from mdlake.ingest.ledger import FAILED, Run
from mdlake.jobs.nightly.priority import spare_requests
from mdlake.model.calendars import local_date
from mdlake.model.schemas import ID
from mdlake.model.terms import AssetClass
from mdlake.providers.contract import Cause
from mdlake.providers.fetching import run_errands
from mdlake.providers.inquiry import Answer, Inquiry
from mdlake.providers.registry import provider_class
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.fundamentals import INQUIRIES

FOUND, NONE = "found", "none"
_CYCLES_AFTER_A_MISS = 4
_FAILURES_IN_A_ROW = 4
_NIGHTLY_TIMEOUT_SECONDS = 5
_FEW = 100
_OUTAGE_SYMBOLS = 12


def refresh_fundamentals(run: Run, settings: Settings, ids: list[int] | None) -> None:
    """Fetch and commit those that are due. A failure is one notice, and no part of the run's account."""
    if not settings.refresh.fundamentals_days:
        return
    try:
        due = _due(run, settings, ids)
        answers = ask(run, settings, due, patient=False)
        keep(run, due, answers)
        problem = next((answer.error for answer in answers if answer.error), None)
    except Exception as error:  # whatever it is, features and scans must still follow the bars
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


def askable(snapshot: Snapshot, ids: list[int] | None, run: Run) -> pl.DataFrame:
    """Listed shares, once for each `source` of facts that has a `provider_symbol` for them today."""
    today = run.clock().date()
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


def ask(run: Run, settings: Settings, shares: pl.DataFrame, patient: bool) -> list[Answer]:
    """Unless `patient`, nothing is waited for or tried a third time, and a few failures in a row end it."""
    answers: list[Answer] = []
    providers = {}
    for name in set(shares["source"]):
        own = settings.provider(name)
        timeout = min(own.timeout_seconds, _NIGHTLY_TIMEOUT_SECONDS)
        hasty = replace(own, attempts=min(own.attempts, 2), max_wait_seconds=0, timeout_seconds=timeout)
        providers[name] = run.providers.open(name, own if patient else hasty)
    inquiries = [
        Inquiry(providers[row["source"]], listing_of(row), row["provider_symbol"], run.clock())
        for row in shares.iter_rows(named=True)
    ]
    with closing(run_errands(inquiries)) as results:
        for answer in results:
            answers.append(answer)
            run.store.bus.publish(Progress("Fetching fundamentals", len(answers), len(inquiries)))
            if (
                not patient
                and sum(bool(a.error) for a in answers[-_FAILURES_IN_A_ROW:]) == _FAILURES_IN_A_ROW
            ):
                break
    return answers


def keep(run: Run, shares: pl.DataFrame, answers: list[Answer]) -> int:
    """Commit the answers, and that each was asked for. Returns the number of new rows."""
    if not answers:
        return 0
    ids, today = dict(shares.select("symbol", ID).iter_rows()), run.clock().date()
    told = [
        {
            ID: ids[answer.inquiry.listing.symbol],
            "known": local_date(answer.inquiry.listing.market, answer.inquiry.now),
            "source": answer.inquiry.provider.name,
            "run": run.number,
            **asdict(answer.facts),
        }
        for answer in answers
        if answer.facts
    ]
    asked = [
        (
            ids[answer.inquiry.listing.symbol],
            today,
            FAILED if answer.error else FOUND if answer.facts else NONE,
        )
        for answer in answers
        if not answer.halted
    ]
    with run.store.transaction() as tx:
        # An instrument may have been deleted while its answer was on its way.
        present = pl.col(ID).is_in(tx.read(tables.INSTRUMENTS, columns=[ID])[ID].implode())
        tx.put(INQUIRIES, pl.DataFrame(asked, INQUIRIES.columns, orient="row").filter(present))
        rows = pl.DataFrame(told, tables.FUNDAMENTALS.columns).filter(present)
        return fundamentals.record(tx, rows).written


def _due(run: Run, settings: Settings, ids: list[int] | None) -> pl.DataFrame:
    """Those that have waited longest, up to one night's share, and no more than a quota can spare."""
    snapshot, cycle = run.store.snapshot(), settings.refresh.fundamentals_days
    shares = askable(snapshot, ids, run).filter(pl.col("source") == pl.col("provider"))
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
    quotas = {name: int(min(most, spare_requests(run, settings, name))) for name, most in quotas.items()}
    rest = pl.col("outcome").replace_strict(
        {FOUND: cycle, NONE: _CYCLES_AFTER_A_MISS * cycle, FAILED: 1}, return_dtype=pl.Int64
    )
    waited = (run.clock().date() - pl.col("asked")).dt.total_days()
    return (
        shares.join(items.filter(status=FAILED), ID, "anti")
        .join(snapshot.read(INQUIRIES), ID, "left")
        .filter((waited >= rest).fill_null(True))
        .sort("asked", ID)
        .filter(pl.int_range(pl.len()).over("source") < pl.col("source").replace_strict(quotas, default=0))
    )


def _is_down(items: pl.DataFrame) -> bool:
    """Whether a provider's bars in this run show it to be in trouble, rather than a symbol or two."""
    causes = Counter(items.filter(status=FAILED)["cause"])
    unanswered = causes[Cause.TIMEOUT] + causes[Cause.UNAVAILABLE]
    unwelcome = causes[Cause.RATE_LIMITED] + causes[Cause.REFUSED]
    return unwelcome > 0 or unanswered >= min(_OUTAGE_SYMBOLS, max(items.height / 2, 1))
