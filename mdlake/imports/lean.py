"""Loading Lean's map files as ticker histories, and its factor files as actions.

Lean keeps each bar under the ticker of its day, so its stored bars move to the instrument that a new history
shows to have had that ticker. Other sources' bars stay, since most are filed under the newest ticker.
"""

from collections.abc import Sequence
from datetime import date

import polars as pl

from mdlake.catalog import instruments, tickers
from mdlake.catalog.renames import follow_ticker
from mdlake.catalog.resolver import RowResolver, add_unknown_issuers, listings_for
from mdlake.catalog.spans import DAY, Span, without
from mdlake.catalog.tickers import Tickers, TickerSpan
from mdlake.config import GateSettings
from mdlake.formats.lean import MARKET, Factors, TickerHistory
from mdlake.formats.rows import LEAN, Rows
from mdlake.identity import merge
from mdlake.identity.delist import clear_first_moves
from mdlake.identity.merge import winners
from mdlake.imports.bars import Loader, record_success
from mdlake.ingest import edit, revisions
from mdlake.ingest.batch import BATCH_ACTIONS
from mdlake.model.enums import ActionKind, Basis
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ACTIONS, ID, bar_schema
from mdlake.model.symbols import Listing
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline.commit import Commit
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction

_LOST_DAYS = {ID: pl.Int32, "symbol": pl.String, "since": pl.Date, "until": pl.Date}

_Claim = tuple[Span, str]  # the days on which a map file gives its instrument a ticker


def load_histories(loader: Loader, histories: Sequence[TickerHistory]) -> None:
    """Store the ticker histories of map files, in one commit."""
    if not histories:
        return
    with loader.run.commit(catch_up=False) as commit:
        if ids := _record_histories(loader, commit, histories):
            record_success(commit, ids, LEAN, Timeframe.D1)


def _record_histories(loader: Loader, commit: Commit, histories: Sequence[TickerHistory]) -> list[int]:
    """Record the histories and move the bars that they reassign. Return their instruments' ids."""
    tx = commit.tx
    loader.notes += _follow_renames(tx, histories)
    before = Tickers(tx)
    matched, shortened = _match_histories(tx, histories, before, loader)
    known, changed = Tickers(tx), dict(shortened)
    taken = [known.ids[symbol] for symbol in matched]
    for instrument, claims in zip(taken, matched.values(), strict=True):
        changed[instrument] = [TickerSpan(*claim, instrument) for claim in claims]
    changed = {instrument: own for instrument, own in changed.items() if own != known.dated.get(instrument)}
    if not changed:
        return taken
    tickers.record(tx, changed)
    ends = [
        (instrument, own[-1].span.last + DAY)
        for instrument, own in changed.items()
        if own and own[-1].span.last < date.max
    ]
    instruments.update(tx, pl.DataFrame(ends, {ID: pl.Int32, "delisted": pl.Date}, orient="row"))
    existing = [instrument for instrument in changed if instrument in before.symbols]
    successors, notes = _move_bars(tx, before, existing, commit.settings.gate, commit.run)
    loader.notes += notes
    known = Tickers(tx)
    for instrument in shortened.keys() - taken:
        row, life = instruments.row_of(tx, instrument), known.life(instrument)
        firsts = tx.read(tables.SERIES, [instrument])["first"].drop_nulls()
        if instrument in successors and not (
            len(firsts) or row["provider"] or tx.read(tables.ACTIONS, [instrument]).height
        ):
            merge.absorb(tx, instrument, successors[instrument])
        elif (firsts < life.first).any():
            loader.notes.append(
                f"{row['symbol']} keeps bars from before {life.first}, when the ticker was another's, as "
                "they are not Lean's. If the two are one company, join them with `mdlake merge`."
            )
    return taken


def _follow_renames(tx: Transaction, histories: Sequence[TickerHistory]) -> list[str]:
    """Follow the companies whose file has a new name, after a rename or the reuse of their ticker."""
    known, notes = Tickers(tx), []
    for history in sorted(histories, key=lambda each: each.spans[-1][1]):
        origin, born, _ = history.spans[0]
        ticker, since, last = history.spans[-1]
        for instrument in [
            each.instrument_id for each in known.under(origin) if known.life(each.instrument_id).first == born
        ]:
            had = known.newest(instrument)
            behind = any((had.ticker, had.span.first) == each[:2] for each in history.spans)
            if not behind or history.symbol in known.ids or (had.ticker == ticker and not last):
                continue
            notes.append(f"{known.symbols[instrument]} is now {history.symbol}.")
            instruments.set_symbol(tx, instruments.row_of(tx, instrument), history.symbol)
            own = [TickerSpan(Span.of(*days), name, instrument) for name, *days in history.spans]
            tickers.record(tx, {instrument: own})
            if last:
                instruments.overwrite(tx, instrument, delisted=last + DAY)
                tickers.end_mappings(tx, instrument)
            else:
                notes += follow_ticker(tx, instrument, had.ticker, ticker, since)
            known = Tickers(tx)
    return notes


def _match_histories(
    tx: Transaction, histories: Sequence[TickerHistory], known: Tickers, loader: Loader
) -> tuple[dict[str, list[_Claim]], dict[int, list[TickerSpan]]]:
    """Find or add each history's instrument.

    Return the claims of each by symbol, and the remaining spans of other instruments that lose days to them.
    """
    texts = {text for each in histories for text in (each.symbol, *(ticker for ticker, *_ in each.spans))}
    listings, unreadable = listings_for(tx, texts, MARKET, None)
    matched: dict[str, list[_Claim]] = {}
    claimed: dict[str, list[tuple[Span, str]]] = {}
    new: list[Listing] = []
    ends = tx.read(tables.SERIES).filter(pl.col("bars") > 0).group_by(ID).agg(pl.col("last").max())
    last_bars: dict[int, date] = dict(ends.iter_rows())
    named = {listings[each.symbol].symbol for each in histories if each.symbol in listings}
    for history in histories:
        try:
            for text in unreadable.keys() & {history.symbol, *(ticker for ticker, *_ in history.spans)}:
                raise UsageError(unreadable[text])
            claims = [(Span.of(*days), listings[ticker].symbol) for ticker, *days in history.spans]
            instrument = _find_instrument(known, listings[history.symbol].symbol, claims[-1])
            symbol = listings[history.symbol].symbol if instrument is None else known.symbols[instrument]
            _check_conflicts(known, symbol, claims, claimed, named)
            if instrument is not None:
                claims = _with_later_changes(tx, known, instrument, claims, last_bars.get(instrument))
        except UsageError as error:
            loader.fail(history.name, str(error))
            continue
        if instrument is None:
            if symbol in known.ids:
                numbered = tickers.release_ticker(tx, known.ids[symbol])
                loader.notes.append(f"The earlier {symbol} is now {numbered}.")
            new.append(listings[history.symbol])
        matched[symbol] = claims
        for span, ticker in claims:
            claimed.setdefault(ticker, []).append((span, symbol))
    loader.new_symbols += instruments.register(tx, new)

    shortened: dict[int, list[TickerSpan]] = {}
    for ticker, spans in claimed.items():
        for other in known.under(ticker):
            instrument, left = other.instrument_id, without([other.span], *(span for span, _ in spans))
            if known.symbols[instrument] not in matched and left != [other.span]:
                own = [each for each in shortened.get(instrument, known.of(instrument)) if each != other]
                shortened[instrument] = sorted([*own, *(other._replace(span=span) for span in left[-1:])])
    return matched, shortened


def _find_instrument(known: Tickers, symbol: str, newest: _Claim) -> int | None:
    """Find the instrument that a history is about. If it was still listed, it may have been renamed."""
    span, ticker = newest
    if span.last == date.max:
        for dated in known.under(ticker):
            if dated.span.has(span.first):
                return dated.instrument_id
    instrument = known.ids.get(symbol)
    if instrument is None or (span.last == date.max and known.life(instrument).last < span.first):
        return None
    if not known.life(instrument).meets(span):
        raise UsageError(f"It has {symbol} {span}, but this lake has {symbol} {known.life(instrument)}.")
    return instrument


def _check_conflicts(
    known: Tickers,
    symbol: str,
    claims: list[_Claim],
    claimed: dict[str, list[tuple[Span, str]]],
    named: set[str],
) -> None:
    """Refuse a claim to another instrument's days, unless that one's first day was only assumed."""
    for span, ticker in claims:
        spans = known.under(ticker)
        assumed = {date.min, *(each.span.last + DAY for each in spans if each.span.last < date.max)}
        certain = [
            (each.span, known.symbols[each.instrument_id])
            for each in spans
            if (each.span.first not in assumed or each.span.first > known.life(each.instrument_id).first)
            and known.symbols[each.instrument_id] not in named
        ]
        for days, other in [*certain, *claimed.get(ticker, [])]:
            if other != symbol and days.meets(span):
                raise UsageError(f"It gives {symbol} the ticker {ticker} {span}, but that is {other} {days}.")


def _with_later_changes(
    snapshot: Snapshot, known: Tickers, instrument: int, claims: list[_Claim], last_bar: date | None
) -> list[_Claim]:
    """Keep a rename or a delisting that the lake knows of, if the file was written before it."""
    span, ticker = claims[-1]
    if last_bar and last_bar > span.last:
        later = snapshot.read(tables.bars(Timeframe.D1), [instrument], span.last + DAY)
        if (later["source"] != LEAN).any():
            raise UsageError(
                f"It ends {known.symbols[instrument]} on {span.last}, but this lake has its bars through "
                f"{last_bar}. If those are another company's, run `mdlake delist {known.symbols[instrument]} "
                f"--on {span.last + DAY} --split`."
            )
    own = [each for each in known.of(instrument) if each.span.last >= span.first]
    if span.last < date.max or not own or own[0].ticker != ticker:
        return claims
    later_claims = [(each.span, each.ticker) for each in own[1:]]
    return [*claims[:-1], (Span(span.first, own[0].span.last), ticker), *later_claims]


def _move_bars(
    tx: Transaction, before: Tickers, ids: list[int], rules: GateSettings, run: int
) -> tuple[dict[int, int], list[str]]:
    """Move Lean's bars off the days that `ids` lost. Return the successor of each, and notes."""
    successors, notes, touched = {}, [], set[int]()
    series = tx.read(tables.SERIES).join(_lost_days(before, Tickers(tx), ids), ID)
    reached = series.filter(pl.col("first") <= pl.col("until"), pl.col("last") >= pl.col("since"))
    for (name,), spans in reached.group_by("timeframe"):
        timeframe = Timeframe(name)
        table = tables.bars(timeframe)
        bars = (
            tx.read(table, spans[ID])
            .join(spans.select(*_LOST_DAYS), ID)
            .filter(pl.col("date").is_between("since", "until"), source=LEAN)
            .with_columns(former=ID)
        )
        notes += add_unknown_issuers(tx, bars.select("date", ticker="symbol"), dated_tickers=True)
        resolver = RowResolver(tx, {ticker: ticker for ticker in bars["symbol"].unique()})
        moved = resolver.assign_by_date(resolver.assign_latest(bars)).filter(pl.col(ID) != pl.col("former"))
        left = moved.with_columns(pl.col("former").alias(ID))
        edit.apply(tx, edit.Edit(remove_bars={timeframe: left}, restoring=True), rules, run)
        put = winners(moved, tx.read(table, moved[ID]), timeframe.key)
        edit.apply(tx, edit.Edit({timeframe: put}, restoring=True), rules, run)
        places = put.with_columns(pl.col("former").alias(ID), successor=ID, timeframe=pl.lit(name))
        revisions.transfer(tx, places, run)
        symbols = Tickers(tx).symbols
        for ticker, former, successor, count in moved.group_by("symbol", "former", ID).len().iter_rows():
            successors[former] = successor
            touched |= {former, successor}
            notes.append(
                f"Moved {count:,} stored {timeframe} bars of the ticker {ticker} to {symbols[successor]}."
            )
    if touched:
        clear_first_moves(tx, sorted(touched), rules, run)
    return successors, notes


def _lost_days(before: Tickers, now: Tickers, ids: list[int]) -> pl.DataFrame:
    """List the days on which each instrument was thought to have a ticker, and no longer is."""
    lost = []
    for span, ticker, instrument in (dated for each in ids for dated in before.of(each)):
        if now.is_dated(ticker):
            kept = (each.span for each in now.of(instrument) if each.ticker == ticker)
            lost += [(instrument, ticker, *days) for days in without([span], *kept)]
    return pl.DataFrame(lost, _LOST_DAYS, orient="row")


def load_factors(loader: Loader, files: Sequence[Factors]) -> None:
    """Store the actions of factor files. Each file's belong to one instrument, whatever its ticker was."""
    if not files:
        return
    with loader.run.commit(catch_up=False) as commit:
        tx = commit.tx
        found = loader.identify(tx, [each.symbol for each in files], MARKET, None, {})
        known, actions = Tickers(tx), [pl.DataFrame(schema=BATCH_ACTIONS)]
        for file in files:
            if file.symbol not in found or file.actions.is_empty():
                continue
            ticker, day = found[file.symbol], file.actions["date"][-1]
            if ticker not in known.ids:  # only earlier instruments with this ticker are known so far
                days = pl.DataFrame({"ticker": ticker, "date": day})
                loader.notes += add_unknown_issuers(tx, days, dated_tickers=True)
                known = Tickers(tx)
            instrument = pl.lit(known.present_or_former(ticker, day), pl.Int32)
            actions.append(file.actions.select(instrument.alias(ID), *ACTIONS))
        bars = pl.DataFrame(schema={ID: pl.Int32, **bar_schema(Timeframe.D1)})
        rows = Rows(bars, Timeframe.D1, LEAN, Basis.TRADED, action_kinds=frozenset(ActionKind))
        loader.deliver(commit, rows, bars, pl.concat(actions))
