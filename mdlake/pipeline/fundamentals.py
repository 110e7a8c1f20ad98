"""Company facts from providers: a share of them each night, or all at once when the user asks."""

from collections import Counter
from contextlib import closing
from dataclasses import asdict, dataclass
from datetime import date
from math import ceil
from pathlib import Path

import polars as pl
from msgspec.structs import replace

from mdlake.catalog import fundamentals, instruments, resolver
from mdlake.catalog.instruments import listing_of
from mdlake.events import Notice, Progress
from mdlake.formats.fundamentals import read_fundamentals
from mdlake.formats.options import Options
from mdlake.ledger.runs import FAILED
from mdlake.model.calendars import local_date
from mdlake.model.enums import AssetClass
from mdlake.model.errors import InputError, UsageError
from mdlake.model.schemas import ID
from mdlake.pipeline import Context
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.priority import spare_requests
from mdlake.pipeline.run import Kind, Run, start_run
from mdlake.providers.contract import Cause
from mdlake.providers.registry import provider_class
from mdlake.providers.request_queue import run_tasks
from mdlake.providers.tasks import Answer, Inquiry
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.fundamentals import INQUIRIES

FOUND, NONE = "found", "none"
_CYCLES_AFTER_A_MISS = 4
_FAILURES_IN_A_ROW = 4
_NIGHTLY_TIMEOUT_SECONDS = 5
_FEW = 100
_OUTAGE_SYMBOLS = 12


def refresh_fundamentals(run: Run, ids: list[int] | None) -> None:
    """Fetch and commit those that are due. A failure is one notice, and no part of the run's account."""
    if not run.settings.refresh.fundamentals_days:
        return
    try:
        due = _due(run, ids)
        answers = ask(run, due, patient=False)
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


def ask(run: Run, shares: pl.DataFrame, patient: bool) -> list[Answer]:
    """Unless `patient`, nothing is waited for or tried a third time, and a few failures in a row end it."""
    answers: list[Answer] = []
    providers = {}
    for name in set(shares["source"]):
        own = run.settings.provider(name)
        timeout = min(own.timeout_seconds, _NIGHTLY_TIMEOUT_SECONDS)
        hasty = replace(own, attempts=min(own.attempts, 2), max_wait_seconds=0, timeout_seconds=timeout)
        providers[name] = run.providers.open(name, own if patient else hasty)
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
    with run.commit(catch_up=False) as commit:
        tx = commit.tx
        # An instrument may have been deleted while its answer was on its way.
        present = pl.col(ID).is_in(tx.read(tables.INSTRUMENTS, columns=[ID])[ID].implode())
        tx.put(INQUIRIES, pl.DataFrame(asked, INQUIRIES.columns, orient="row").filter(present))
        rows = pl.DataFrame(told, tables.FUNDAMENTALS.columns).filter(present)
        return fundamentals.record(tx, rows).written


def _due(run: Run, ids: list[int] | None) -> pl.DataFrame:
    """Those that have waited longest, up to one night's share, and no more than a quota can spare."""
    snapshot, cycle = run.store.snapshot(), run.settings.refresh.fundamentals_days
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
    quotas = {name: int(min(most, spare_requests(run, name))) for name, most in quotas.items()}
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


# Company facts that the user asks for, from providers or a file, as a run of their own.


@dataclass(frozen=True)
class Learned:
    run: int
    found: int  # symbols that the source had facts for
    written: int  # rows that said something new
    problems: dict[str, str]  # by symbol
    notes: list[str]

    @property
    def exit_code(self) -> int:
        return 0 if not self.problems else 3 if self.found else 1


def fetch_now(context: Context, ids: list[int] | None) -> Learned:
    """Due or not. A share whose provider has no facts is looked up at Yahoo, if it is mapped there."""
    snapshot = context.store.snapshot()
    with start_run(context, "fundamentals", Kind.RECORDS) as run:
        own_first = askable(snapshot, ids, run).sort(ID, pl.col("source").ne_missing(pl.col("provider")))
        shares = own_first.unique(ID, keep="first", maintain_order=True)
        answers = ask(run, shares, patient=True)
        written = keep(run, shares, answers)
        left = snapshot.read(tables.INSTRUMENTS, ids or []).join(shares, ID, "anti")["symbol"]
        problems = dict.fromkeys(left, "No provider has its facts. For a share, use `mdlake add` or --file.")
        problems |= {answer.inquiry.listing.symbol: str(answer.error) for answer in answers if answer.error}
        missed = sum(not (answer.facts or answer.error) for answer in answers)
        notes = [f"The provider has no facts for {missed:,} of them."] if missed else []
        if not answers and not problems:
            notes.append("No share is fetched from a provider that has facts. Use `mdlake add` or --file.")
        learned = Learned(run.number, sum(bool(answer.facts) for answer in answers), written, problems, notes)
        with run.last_commit() as commit:
            return _record(commit, learned)


def load_file(
    context: Context,
    path: Path | pl.DataFrame,
    on: date | None,
    replace: bool,
    options: Options,
) -> Learned:
    file, today = read_fundamentals(path, options), context.clock().astimezone().date()
    where, source = (path, path.name) if isinstance(path, Path) else ("The frame", "frame")
    if on and on > today:
        raise UsageError(f"Nothing can be known on {on} yet. Pass today or an earlier day.")
    rows = file.rows if "known" in file.rows.columns else file.rows.with_columns(known=pl.lit(on or today))
    rows = rows.with_columns(known=pl.coalesce("known", pl.lit(on, pl.Date)))
    if (undated := rows.filter(pl.col("known").is_null())["symbol"]).len():
        raise InputError(
            f"{where}: a row of {undated[0]} has no date. Fill it in, or pass --on for such rows."
        )
    if (ahead := rows.filter(pl.col("known") > today)).height:
        raise InputError(
            f"{where}: a row of {ahead['symbol'][0]} is dated {ahead['known'][0]}, and the date says "
            "when it was known. Correct it, or rename the column."
        )
    with start_run(context, "fundamentals", Kind.RECORDS) as run, run.last_commit() as commit:
        tx = commit.tx
        listings, problems = resolver.listings_for(
            tx, rows["symbol"].unique(maintain_order=True), options.market, None
        )
        known = instruments.ids_by_symbol(tx)
        ids = {text: known[listing.symbol] for text, listing in listings.items() if listing.symbol in known}
        problems |= dict.fromkeys(
            sorted(listings.keys() - ids), "Not in this lake. Use `mdlake add`, or --market."
        )
        owner = pl.col("symbol").replace_strict(ids, default=None, return_dtype=pl.Int32)
        told = (
            rows.with_columns(owner.alias(ID))
            .drop_nulls(ID)
            .unique(pl.exclude("symbol"), maintain_order=True)
        )
        twice = pl.struct(ID, "known").is_duplicated()
        problems |= dict.fromkeys(told.filter(twice)["symbol"], "Rows of one day disagree. Keep one of them.")
        told = told.filter(~twice).with_columns(source=pl.lit(source), run=run.number)
        recorded = fundamentals.record(tx, told, date.min if replace else today)
        problems |= dict.fromkeys(
            told.join(recorded.disputed, [ID, "known"])["symbol"],
            "Other values are stored for that past day, and are kept. To overwrite them, pass --replace.",
        )
        notes = [f"Columns not used: {', '.join(file.ignored)}."] if file.ignored else []
        return _record(commit, Learned(run.number, told[ID].n_unique(), recorded.written, problems, notes))


def _record(commit: Commit, learned: Learned) -> Learned:
    message = f"Facts of {learned.found:,} symbol(s), {learned.written:,} row(s) new."
    counts = {"succeeded": learned.found, "failed": len(learned.problems)}
    commit.log.set(message=message, requested=sum(counts.values()), **counts)
    return learned
