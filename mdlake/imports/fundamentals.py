"""Storing the fundamentals in a file or a frame, as a run of its own."""

from collections.abc import Iterable
from contextlib import ExitStack
from datetime import date
from pathlib import Path

import polars as pl

from mdlake.catalog import fundamentals, instruments, metrics, resolver
from mdlake.config import Settings
from mdlake.expr.fields import FIELDS
from mdlake.formats.filings import find_sec_files
from mdlake.formats.fundamentals import read_fundamentals
from mdlake.formats.options import Options
from mdlake.formats.own_columns import PERIOD_END, PREFIX, name_for
from mdlake.imports.filings import load_filings
from mdlake.model.errors import InputError, UsageError
from mdlake.model.metrics import FILED_NAMES
from mdlake.model.schemas import ID
from mdlake.pipeline import Context
from mdlake.pipeline.fundamentals import Learned, record_outcome
from mdlake.pipeline.run import Kind, start_run
from mdlake.research.definitions import DEFAULT_FEATURES, DEFAULT_SCANS, HIT_KEYS, VIEW_COLUMNS
from mdlake.research.fundamentals import TABLE_COLUMNS


def load_file(
    context: Context, path: Path | pl.DataFrame, on: date | None, replace: bool, options: Options
) -> Learned:
    """Store the rows. Those without a date count as known `on` that day, or today."""
    with ExitStack() as opened:
        if isinstance(path, Path) and (filings := find_sec_files(path, opened)):
            if on:
                raise UsageError("The SEC's files say when each figure became known. Leave out --on.")
            return load_filings(context, filings)
    file = read_fundamentals(path, options, on is not None, context.settings.own_names)
    today = context.clock().astimezone().date()
    names = _own_names(context.settings, [each for each in file.own.columns if each != PERIOD_END])
    where, source = (path, path.name) if isinstance(path, Path) else ("The frame", "frame")
    if on and on > today:
        raise UsageError(f"Nothing can be known on {on} yet. Pass today or an earlier day.")
    rows = file.rows if "known" in file.rows.columns else file.rows.with_columns(known=pl.lit(on or today))
    rows = rows.with_columns(known=pl.coalesce("known", pl.lit(on, pl.Date)))
    fields = rows.columns
    rows = rows.hstack(
        file.own.rename({heading: f"_{name}" for heading, name in names.items()}).get_columns()
    )
    if (undated := rows.filter(pl.col("known").is_null())["symbol"]).len():
        raise InputError(
            f"{where}: a row of {undated[0]} has no date. Fill it in, or pass --on for such rows."
        )
    if (ahead := rows.filter(pl.col("known") > today)).height:
        raise InputError(
            f"{where}: a row of {ahead['symbol'][0]} is dated {ahead['known'][0]}, and the date says "
            "when it was known. Correct it, or rename the column."
        )
    if PERIOD_END in rows and (early := rows.filter(pl.col(PERIOD_END) > pl.col("known"))).height:
        raise InputError(
            f"{where}: a row of {early['symbol'][0]} is dated {early['known'][0]}, before its period ended. "
            "The date must say when it became known."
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
        instrument_id = pl.col("symbol").replace_strict(ids, default=None, return_dtype=pl.Int32)
        figures = (
            rows.with_columns(instrument_id.alias(ID))
            .drop_nulls(ID)
            .unique(pl.exclude("symbol"), maintain_order=True)
        )
        twice = pl.struct(ID, "known").is_duplicated()
        problems |= dict.fromkeys(
            figures.filter(twice)["symbol"], "Rows of one day disagree. Keep one of them."
        )
        figures = figures.filter(~twice).with_columns(source=pl.lit(source), run=run.number)
        settled, recorded = date.min if replace else today, []
        if set(fields) - {"symbol", "known"}:
            recorded.append(fundamentals.record(tx, figures.select(ID, *fields, "source", "run"), settled))
        if names:
            recorded.append(metrics.record_own(tx, _as_metrics(figures, names.values()), run.number, settled))
        for each in recorded:
            problems |= dict.fromkeys(
                figures.join(each.disputed, [ID, "known"])["symbol"],
                "Other values are stored for that past day, and are kept. To overwrite them, pass --replace.",
            )
        notes = [*file.notes]
        if names and figures.height:
            spelled = (name if name == heading else f"{name} ({heading})" for heading, name in names.items())
            notes.append(f"Expressions can now use {', '.join(spelled)}.")
        written = sum(each.written for each in recorded)
        return record_outcome(commit, Learned(run.number, figures[ID].n_unique(), written, problems, notes))


def _own_names(settings: Settings, headings: list[str]) -> dict[str, str]:
    """Name the user's columns. One whose name means something already gets a prefix."""
    features = DEFAULT_FEATURES if settings.features is None else settings.features
    scans = DEFAULT_SCANS if settings.scans is None else settings.scans
    taken = {*VIEW_COLUMNS, *HIT_KEYS, *FIELDS, *FILED_NAMES, *TABLE_COLUMNS, *features, *scans} - {
        *settings.own_names
    }
    names: dict[str, str] = {}
    for heading in headings:
        name = name_for(heading)
        name = PREFIX + name if name in taken else name
        if twin := next((other for other, own in names.items() if own == name), None):
            raise InputError(
                f"The columns {twin!r} and {heading!r} would both be {name}. Rename one of them."
            )
        names[heading] = name
    return names


def _as_metrics(figures: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    index = [name for name in (ID, "known", "source", PERIOD_END) if name in figures]
    cells = figures.select(*index, *(f"_{name}" for name in names)).unpivot(index=index, variable_name="name")
    value = pl.col("value")
    return cells.with_columns(pl.col("name").str.slice(1), pl.when(value.is_finite()).then(value))
