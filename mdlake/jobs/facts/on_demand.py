"""Company facts that the user asks for, from providers or a file, as a run of their own."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl

from mdlake.catalog import fundamentals, instruments
from mdlake.config import Settings
from mdlake.ingest.ledger import DONE, FAILED, PARTIAL, Clock, Run, open_run
from mdlake.jobs import cataloguing
from mdlake.jobs.facts.fetching import ask, askable, keep
from mdlake.model.errors import InputError, UsageError
from mdlake.model.schemas import ID
from mdlake.providers.files import Options
from mdlake.providers.files.lists.facts import read_facts
from mdlake.store import tables
from mdlake.store.store import Store
from mdlake.store.transaction import Transaction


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


def fetch_now(store: Store, settings: Settings, clock: Clock, ids: list[int] | None) -> Learned:
    """Due or not. A share whose provider has no facts is looked up at Yahoo, if it is mapped there."""
    snapshot = store.snapshot()
    with open_run(store, "fundamentals", clock, settings.gate.alert_after) as run:
        own_first = askable(snapshot, ids, run).sort(ID, pl.col("source").ne_missing(pl.col("provider")))
        shares = own_first.unique(ID, keep="first", maintain_order=True)
        answers = ask(run, settings, shares, patient=True)
        written = keep(run, shares, answers)
        left = snapshot.read(tables.INSTRUMENTS, ids or []).join(shares, ID, "anti")["symbol"]
        problems = dict.fromkeys(left, "No provider has its facts. For a share, use `mdlake add` or --file.")
        problems |= {answer.inquiry.listing.symbol: str(answer.error) for answer in answers if answer.error}
        missed = sum(not (answer.facts or answer.error) for answer in answers)
        notes = [f"The provider has no facts for {missed:,} of them."] if missed else []
        if not answers and not problems:
            notes.append("No share is fetched from a provider that has facts. Use `mdlake add` or --file.")
        learned = Learned(run.number, sum(bool(answer.facts) for answer in answers), written, problems, notes)
        with run.step() as tx:
            return _finish(tx, run, learned)


def load_file(
    store: Store,
    settings: Settings,
    clock: Clock,
    path: Path | pl.DataFrame,
    on: date | None,
    replace: bool,
    options: Options,
) -> Learned:
    file, today = read_facts(path, options), clock().astimezone().date()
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
    with open_run(store, "fundamentals", clock, settings.gate.alert_after) as run, run.step() as tx:
        listings, problems = cataloguing.listings_for(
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
        return _finish(tx, run, Learned(run.number, told[ID].n_unique(), recorded.written, problems, notes))


def _finish(tx: Transaction, run: Run, learned: Learned) -> Learned:
    status = {0: DONE, 3: PARTIAL}.get(learned.exit_code, FAILED)
    message = f"Facts of {learned.found:,} symbol(s), {learned.written:,} row(s) new."
    counts = {"succeeded": learned.found, "failed": len(learned.problems)}
    run.amend(
        tx, status=status, finished=run.clock(), message=message, requested=sum(counts.values()), **counts
    )
    return learned
