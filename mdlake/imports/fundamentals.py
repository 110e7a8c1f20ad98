"""Storing the fundamentals in a file or a frame, as a run of its own."""

from datetime import date
from pathlib import Path

import polars as pl

from mdlake.catalog import fundamentals, instruments, resolver
from mdlake.formats.fundamentals import read_fundamentals
from mdlake.formats.options import Options
from mdlake.model.errors import InputError, UsageError
from mdlake.model.schemas import ID
from mdlake.pipeline import Context
from mdlake.pipeline.fundamentals import Learned, record_outcome
from mdlake.pipeline.run import Kind, start_run


def load_file(
    context: Context, path: Path | pl.DataFrame, on: date | None, replace: bool, options: Options
) -> Learned:
    """Store the rows. Those without a date count as known `on` that day, or today."""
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
        recorded = fundamentals.record(tx, figures, date.min if replace else today)
        problems |= dict.fromkeys(
            figures.join(recorded.disputed, [ID, "known"])["symbol"],
            "Other values are stored for that past day, and are kept. To overwrite them, pass --replace.",
        )
        notes = [f"Columns not used: {', '.join(file.ignored)}."] if file.ignored else []
        return record_outcome(
            commit, Learned(run.number, figures[ID].n_unique(), recorded.written, problems, notes)
        )
