"""Taking ticker histories from Lean's map files.

Lean keeps each bar under the ticker of its day, so its bars that are stored already go to whoever the
histories say held that ticker. Other sources' bars stay, since most are filed under the newest ticker.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

import polars as pl

from mdlake.catalog import instruments, tickers
from mdlake.catalog.resolver import RowResolver, add_unknown_issuers, listings_for
from mdlake.catalog.spans import DAY, Span, without
from mdlake.catalog.tickers import Tickers, TickerSpan
from mdlake.config import GateSettings
from mdlake.formats.lean import MARKET, SOURCE, TickerHistory
from mdlake.identity import merge
from mdlake.identity.delist import clear_first_moves
from mdlake.identity.merge import winners
from mdlake.identity.rename import follow_ticker
from mdlake.ingest import edit, revisions
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.model.symbols import Listing
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction

# Giving Lean's stored bars to whoever is now known to have had their ticker.


_VACATED = {ID: pl.Int32, "symbol": pl.String, "since": pl.Date, "until": pl.Date}


def move_bars(
    tx: Transaction, before: Tickers, holders: list[int], rules: GateSettings, run: int
) -> tuple[dict[int, int], list[str]]:
    """Returns, for each of `holders` that lost bars, one that got them; and what to tell."""
    heirs, notes, touched = {}, [], set[int]()
    series = tx.read(tables.SERIES).join(_vacated(before, Tickers(tx), holders), ID)
    reached = series.filter(pl.col("first") <= pl.col("until"), pl.col("last") >= pl.col("since"))
    for (name,), spans in reached.group_by("timeframe"):
        timeframe = Timeframe(name)
        table = tables.bars(timeframe)
        bars = (
            tx.read(table, spans[ID])
            .join(spans.select(*_VACATED), ID)
            .filter(pl.col("date").is_between("since", "until"), source=SOURCE)
            .with_columns(former=ID)
        )
        notes += add_unknown_issuers(tx, bars.select("date", ticker="symbol"), dated_tickers=True)
        resolver = RowResolver(tx, {ticker: ticker for ticker in bars["symbol"].unique()})
        moved = resolver.assign_by_date(resolver.assign_latest(bars)).filter(pl.col(ID) != pl.col("former"))
        left = moved.with_columns(pl.col("former").alias(ID))
        edit.apply(tx, edit.Edit(remove_bars={timeframe: left}, restoring=True), rules, run)
        put = winners(moved, tx.read(table, moved[ID]), timeframe.key)
        edit.apply(tx, edit.Edit({timeframe: put}, restoring=True), rules, run)
        places = put.with_columns(pl.col("former").alias(ID), heir=ID, timeframe=pl.lit(name))
        revisions.hand_over(tx, places, run)
        symbols = Tickers(tx).symbols
        for ticker, former, heir, count in moved.group_by("symbol", "former", ID).len().iter_rows():
            heirs[former] = heir
            touched |= {former, heir}
            notes.append(
                f"Moved {count:,} stored {timeframe} bars of the ticker {ticker} to {symbols[heir]}."
            )
    if touched:
        clear_first_moves(tx, sorted(touched), rules, run)
    return heirs, notes


def _vacated(before: Tickers, now: Tickers, holders: list[int]) -> pl.DataFrame:
    """The days on which each holder was taken to have a ticker, and no longer is."""
    lost = []
    for span, ticker, holder in (tenure for each in holders for tenure in before.of(each)):
        spans = [span] if now.is_dated(ticker) else []
        for kept in (each for each in now.of(holder) if each.ticker == ticker):
            spans = without(spans, kept.span)
        lost += [(holder, ticker, *each) for each in spans]
    return pl.DataFrame(lost, _VACATED, orient="row")


Claim = tuple[Span, str]


@dataclass
class Outcome:
    taken: list[int] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    refused: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def take(tx: Transaction, histories: Sequence[TickerHistory], rules: GateSettings, run: int) -> Outcome:
    outcome = Outcome(notes=_catch_up(tx, histories))
    before = Tickers(tx)
    subjects, yielded = _subjects(tx, histories, before, outcome)
    known, changed = Tickers(tx), dict(yielded)
    for symbol, claims in subjects.items():
        changed[known.ids[symbol]] = [TickerSpan(*claim, known.ids[symbol]) for claim in claims]
        outcome.taken.append(known.ids[symbol])
    changed = {holder: own for holder, own in changed.items() if own != known.dated.get(holder)}
    if not changed:
        return outcome
    tickers.record(tx, changed)
    ends = [
        (holder, own[-1].span.last + DAY)
        for holder, own in changed.items()
        if own and own[-1].span.last < date.max
    ]
    instruments.update(tx, pl.DataFrame(ends, {ID: pl.Int32, "delisted": pl.Date}, orient="row"))
    heirs, notes = move_bars(
        tx, before, [holder for holder in changed if holder in before.symbols], rules, run
    )
    outcome.notes += notes
    known = Tickers(tx)
    for holder in yielded.keys() - outcome.taken:
        row, life = instruments.row_of(tx, holder), known.life(holder)
        firsts = tx.read(tables.SERIES, [holder])["first"].drop_nulls()
        if holder in heirs and not (
            len(firsts) or row["provider"] or tx.read(tables.ACTIONS, [holder]).height
        ):
            merge.absorb(tx, holder, heirs[holder])
        elif (firsts < life.first).any():
            outcome.notes.append(
                f"{row['symbol']} keeps bars from before {life.first}, when the ticker was another's, as "
                "they are not Lean's. If the two are one company, join them with `mdlake merge`."
            )
    return outcome


def _catch_up(tx: Transaction, histories: Sequence[TickerHistory]) -> list[str]:
    """Follow the companies whose file has a new name, after a rename or the reuse of their ticker."""
    known, notes = Tickers(tx), []
    for history in sorted(histories, key=lambda each: each.spans[-1][1]):
        origin, born, _ = history.spans[0]
        ticker, since, last = history.spans[-1]
        for holder in [
            each.instrument_id for each in known.under(origin) if known.life(each.instrument_id).first == born
        ]:
            had = known.newest(holder)
            behind = any((had.ticker, had.span.first) == each[:2] for each in history.spans)
            if not behind or history.symbol in known.ids or (had.ticker == ticker and not last):
                continue
            notes.append(f"{known.symbols[holder]} is now {history.symbol}.")
            instruments.set_symbol(tx, instruments.row_of(tx, holder), history.symbol)
            own = [TickerSpan(Span.of(*days), name, holder) for name, *days in history.spans]
            tickers.record(tx, {holder: own})
            if last:
                instruments.overwrite(tx, holder, delisted=last + DAY)
                tickers.end_mappings(tx, holder)
            else:
                notes += follow_ticker(tx, holder, had.ticker, ticker, since)
            known = Tickers(tx)
    return notes


def _subjects(
    tx: Transaction, histories: Sequence[TickerHistory], known: Tickers, outcome: Outcome
) -> tuple[dict[str, list[Claim]], dict[int, list[TickerSpan]]]:
    """The tenures of each history's instrument, by its symbol; and what is left to those that give way."""
    texts = {text for each in histories for text in (each.symbol, *(ticker for ticker, *_ in each.spans))}
    listings, unreadable = listings_for(tx, texts, MARKET, None)
    subjects: dict[str, list[Claim]] = {}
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
            holder = _holder(known, listings[history.symbol].symbol, claims[-1])
            symbol = listings[history.symbol].symbol if holder is None else known.symbols[holder]
            _check_rivals(known, symbol, claims, claimed, named)
            if holder is not None:
                claims = _with_later_news(tx, known, holder, claims, last_bars.get(holder))
        except UsageError as error:
            outcome.refused.append((history.name, str(error)))
            continue
        if holder is None:
            if symbol in known.ids:
                numbered = tickers.release_ticker(tx, known.ids[symbol])
                outcome.notes.append(f"The earlier {symbol} is now {numbered}.")
            new.append(listings[history.symbol])
        subjects[symbol] = claims
        for span, ticker in claims:
            claimed.setdefault(ticker, []).append((span, symbol))
    outcome.added += instruments.register(tx, new)

    yielded: dict[int, list[TickerSpan]] = {}
    for ticker, spans in claimed.items():
        for rival in known.under(ticker):
            left = [rival.span]
            for span, _ in spans:
                left = without(left, span)
            if known.symbols[rival.instrument_id] not in subjects and left != [rival.span]:
                own = [
                    each
                    for each in yielded.get(rival.instrument_id, known.of(rival.instrument_id))
                    if each != rival
                ]
                yielded[rival.instrument_id] = sorted(
                    [*own, *(rival._replace(span=span) for span in left[-1:])]
                )
    return subjects, yielded


def _holder(known: Tickers, symbol: str, newest: Claim) -> int | None:
    """The instrument that a history is about. One that was still listed may have been renamed since."""
    span, ticker = newest
    if span.last == date.max:
        for tenure in known.under(ticker):
            if tenure.span.has(span.first):
                return tenure.instrument_id
    holder = known.ids.get(symbol)
    if holder is None or (span.last == date.max and known.life(holder).last < span.first):
        return None
    if not known.life(holder).meets(span):
        raise UsageError(f"It has {symbol} {span}, but this lake has {symbol} {known.life(holder)}.")
    return holder


def _with_later_news(
    snapshot: Snapshot, known: Tickers, holder: int, claims: list[Claim], last_bar: date | None
) -> list[Claim]:
    """A rename or a delisting that the lake knows of outlasts a file that was written before it."""
    span, ticker = claims[-1]
    if last_bar and last_bar > span.last:
        later = snapshot.read(tables.bars(Timeframe.D1), [holder], span.last + DAY)
        if (later["source"] != SOURCE).any():
            raise UsageError(
                f"It ends {known.symbols[holder]} on {span.last}, but this lake has its bars through "
                f"{last_bar}. If those are another company's, run `mdlake delist {known.symbols[holder]} "
                f"--on {span.last + DAY} --split`."
            )
    own = [each for each in known.of(holder) if each.span.last >= span.first]
    if span.last < date.max or not own or own[0].ticker != ticker:
        return claims
    later_claims = [(each.span, each.ticker) for each in own[1:]]
    return [*claims[:-1], (Span(span.first, own[0].span.last), ticker), *later_claims]


def _check_rivals(
    known: Tickers,
    symbol: str,
    claims: list[Claim],
    claimed: dict[str, list[tuple[Span, str]]],
    named: set[str],
) -> None:
    """Only a holder whose first day was assumed gives way."""
    for span, ticker in claims:
        tenures = known.under(ticker)
        assumed = {date.min, *(each.span.last + DAY for each in tenures if each.span.last < date.max)}
        firm = [
            (each.span, known.symbols[each.instrument_id])
            for each in tenures
            if (each.span.first not in assumed or each.span.first > known.life(each.instrument_id).first)
            and known.symbols[each.instrument_id] not in named
        ]
        for held, other in [*firm, *claimed.get(ticker, [])]:
            if other != symbol and held.meets(span):
                raise UsageError(f"It gives {symbol} the ticker {ticker} {span}, but that is {other} {held}.")
