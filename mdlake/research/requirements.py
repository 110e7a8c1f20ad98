"""Check that the lake has the data that expressions need, such as benchmarks and fundamentals."""

from collections.abc import Collection, Iterable, Iterator
from datetime import date

import polars as pl

from mdlake.catalog.fundamentals import filers
from mdlake.catalog.tickers import Tickers
from mdlake.catalog.universes import check_exists
from mdlake.expr.compiler import Expression
from mdlake.expr.fields import FIELDS, FILED_INDUSTRY
from mdlake.expr.graph import ExternalInput, Node, walk
from mdlake.model.errors import UsageError, suggest
from mdlake.model.metrics import SPLIT_POWERS, Reading
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.engine.exchange_rates import fixed_rate_notes
from mdlake.research.engine.history import stored_series
from mdlake.research.engine.inputs import catalog
from mdlake.research.filed_splits import missing_split_notes
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_MOST_NAMED = 5
SEC_HINT = "Statements come from the SEC, once `contact` is set under [providers.sec] in lake.toml."
_FUNDAMENTAL = {"company", "metric"}


def check_requirements(
    snapshot: Snapshot,
    timeframe: Timeframe,
    expressions: Collection[Expression],
    ids: Iterable[int] | None,
    end: date | None = None,
) -> list[str]:
    """Raise a UsageError if missing data makes a value null for all of `ids`. Return notes on lesser gaps."""
    externals = set(external_inputs(each.term.node for each in expressions))
    kinds = {each.kind for each in externals}
    compared = {pair for each in expressions for pair in each.compared}
    for universe in sorted(each.name for each in externals if each.kind == "member"):
        check_exists(snapshot, universe)
    notes = [*fixed_rate_notes(snapshot)] if "rate" in kinds else []
    if kinds <= {"catalog", "rate"} and not compared:
        return notes
    listed = catalog(snapshot, names=any(field in ("name", "industry") for field, _ in compared))
    listed = listed.with_columns(has_bars=pl.col(ID).is_in(stored_series(snapshot, timeframe)[ID].implode()))
    asked = listed.filter("has_bars", True if ids is None else pl.col(ID).is_in(list(ids)))
    if asked.is_empty():
        return []
    for ticker in sorted({external.name for external in externals if external.kind == "symbol"}):
        _check_ticker(snapshot, listed, timeframe, ticker)
    if "period" in kinds and stored_series(snapshot, Timeframe.D1, asked[ID]).is_empty():
        raise UsageError("daily(), weekly() and monthly() need 1d bars, and these instruments have none.")
    notes += _benchmarks(listed, timeframe, asked) if "benchmark" in kinds else []
    if kinds & _FUNDAMENTAL:
        _check_fundamentals(snapshot, asked, end or date.max, expressions)
    if any(each.name in SPLIT_POWERS for each in readings_of(externals)):
        notes += missing_split_notes(snapshot, asked[ID], end or date.max)
    for field, text in sorted(compared):
        sources = {"catalog": listed, "company": snapshot.read(tables.FUNDAMENTALS)}
        columns = [
            sources[each.kind][each.name].cast(pl.String).drop_nulls().unique()
            for each in external_inputs([FIELDS[field].term.node])
            if each.kind in sources and each.dtype == pl.String
        ]
        if columns and text not in (known := pl.concat(columns).to_list()):
            notes.append(f"No instrument's {field} is {text!r}.{suggest(text, known)}")
    return notes


def reads_others(root: Node) -> bool:
    """Tell whether another instrument's prices can change this value."""
    return root.ranked or any(each.kind in ("symbol", "benchmark") for each in external_inputs([root]))


def _check_ticker(snapshot: Snapshot, listed: pl.DataFrame, timeframe: Timeframe, ticker: str) -> None:
    if not (known := Tickers(snapshot)).knows(ticker):
        from mdlake.catalog.resolver import listings_for

        listing = listings_for(snapshot, [ticker], None, None)[0].get(ticker)
        if listing and known.knows(listing.symbol):
            raise UsageError(f'This lake has {ticker} as {listing.symbol}. Write `of("{listing.symbol}")`.')
        raise UsageError(f"{_why_missing(listed, timeframe, ticker)}{suggest(ticker, listed['symbol'])}")
    lacks = [
        _why_missing(listed, timeframe, known.symbols[each.instrument_id]) for each in known.under(ticker)
    ]
    if all(lacks):
        raise UsageError(str(lacks[-1]))


def external_inputs(roots: Iterable[Node]) -> Iterator[ExternalInput]:
    """Yield what these nodes read from outside their own bars, at any depth."""
    for each in walk(roots):
        if each.external:
            yield each.external
            yield from external_inputs([each.external.inner] if each.external.inner else [])


def readings_of(externals: Iterable[ExternalInput]) -> set[Reading]:
    return {Reading.parse(each.name) for each in externals if each.kind == "metric"}


def _why_missing(listed: pl.DataFrame, timeframe: Timeframe, symbol: str) -> str | None:
    """Say why the lake has no bars for this symbol, or return None if it has some."""
    found = listed.filter(symbol=symbol)
    if found.is_empty():
        return f"{symbol} is not in this lake. Run `mdlake add {symbol}` and refresh, or import it."
    if not found["has_bars"].item():
        command = f"mdlake refresh {symbol} --timeframe {timeframe}"
        return f"{symbol} has no {timeframe} bars. Load them with `{command}`."
    return None


def _benchmarks(listed: pl.DataFrame, timeframe: Timeframe, asked: pl.DataFrame) -> list[str]:
    counts = asked["benchmark"].value_counts().sort("benchmark", nulls_last=True)
    notes, lacking = [], 0
    for symbol, count in counts.iter_rows():
        if lack := _why_missing(listed, timeframe, symbol) if symbol else "They have none in the catalog.":
            notes.append(f"The benchmark is missing for {count:,} of {asked.height:,} instruments. {lack}")
            lacking += count
    if lacking == asked.height:
        raise UsageError(" ".join(notes[:_MOST_NAMED]))
    return notes


def _check_fundamentals(
    snapshot: Snapshot, asked: pl.DataFrame, end: date, expressions: Collection[Expression]
) -> None:
    externals = set(external_inputs(each.term.node for each in expressions))
    known = snapshot.read(tables.FUNDAMENTALS, asked[ID], columns=[ID, "known"])["known"]
    known = known if any(each.kind == "company" for each in externals) else known.clear()
    if (known <= end).any():
        return
    if any(each.name == FILED_INDUSTRY for each in externals) and filers(snapshot)["industry"].count():
        return
    names = [each.name for each in readings_of(externals)]
    for part in snapshot.parts(tables.METRICS):  # the first file nearly always settles it
        figures = snapshot.scan_parts([part]).filter(
            pl.col("name").is_in(names), pl.col(ID).is_in(asked[ID].implode())
        )
        known = pl.concat([known, figures.select(known=pl.min("usable")).collect()["known"].drop_nulls()])
        if (known <= end).any():
            return
    used = {each for expression in expressions for each in walk([expression.term.node])}
    lacking = {
        name: field.term.node
        for name, field in FIELDS.items()
        if field.term.node in used
        and any(each.kind in _FUNDAMENTAL for each in external_inputs([field.term.node]))
    }
    parts = {each for node in lacking.values() for each in walk(node.inputs)}
    fields = [f"`{name}`" for name, node in lacking.items() if node not in parts]
    lack = f"There is no value for {' or '.join(fields)}. " if fields else ""
    if known.is_empty():
        raise UsageError(
            f"{lack}The lake has no fundamentals for these instruments. `mdlake fundamentals --refresh` "
            f"fetches them, and `--file FILE` loads your own.{f' {SEC_HINT}' * bool(names)}"
        )
    raise UsageError(
        f"{lack}No fundamentals were known by {end}: the first are from {known.min()!s}. Choose a later "
        "day, or import earlier ones."
    )
