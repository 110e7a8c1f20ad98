"""Turn one venue's messages into batches of valid ticks, in which each trade appears once.

A frame is one WebSocket message. Times are in microseconds unless a comment says otherwise.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import polars as pl

from mdlake.live.quarantine import Quarantine
from mdlake.live.stream.contract import COLUMNS, Heard, Lost, TickBatch
from mdlake.live.subscription import Route, Subscription
from mdlake.live.trade_ids import Key, Tape
from mdlake.live.venues.contract import Pair, Quote, Trade, Venue
from mdlake.model.schemas import ID, INSTANT

_SLACK = 5_000_000  # how early a trade may always be
_LASTING, _SEVERAL = 5_000_000, 3  # this many early trades over this long show that the clock is behind

Frame = tuple[int, Any]  # the receive time in nanoseconds, and the message
Row = tuple[Any, ...]

_EARLIEST = 1_262_304_000_000_000  # 2010, in microseconds
_DAY = 86_400_000_000
_BOOK = ("bid", "bid_size", "ask", "ask_size", "depth")
_NO_BOOK = (None,) * len(_BOOK)


@dataclass(slots=True, eq=False)
class PairState:
    """What the normalizer knows about one pair."""

    subscription: Subscription
    pair: Pair
    tape: Tape | None
    newest: Row | None = None
    book: Row = _NO_BOOK
    recent: dict[Row, None] = field(default_factory=dict)  # the latest snapshots, to detect repeats

    def forget_book(self) -> None:
        """Drop the order book, so that one from before a disconnect is not taken for the current one."""
        self.book = _NO_BOOK


class Normalizer:
    def __init__(
        self,
        venue: Venue,
        tapes: dict[Key, Tape],
        publish: Callable[[TickBatch], object],
        quarantine: Quarantine,
        depth: bool,
    ) -> None:
        self.pairs: dict[str, PairState] = {}  # by the pair's name in frames
        self.counts: Counter[str] = Counter()
        self._venue, self._tapes, self._depth = venue, tapes, depth
        self._publish, self._quarantine = publish, quarantine
        self._lead = ClockLead()

    def follow(self, subscription: Subscription, pair: Pair) -> None:
        """Start accepting a pair's trades, continuing from its stored trade ids."""
        tape = self._tapes.get((subscription.instrument, subscription.venue))
        self.pairs[pair.socket] = PairState(subscription, pair, tape)

    def add_frames(self, route: Route, frames: Sequence[Frame]) -> None:
        """Publish the new ticks in frames that a feed has received."""
        rows, repeats = self._validate(route.name, frames, self._venue.decode, live=True)
        if rows:
            self._lead.on_time()
        heard = Counter([*(row[0] for row in rows), *repeats]) if route.twinned else {}
        self._send(rows, False, [Heard(route.name, *each) for each in heard.items()])
        self.counts["received"] += len(rows)

    def add_fetched(self, trades: Sequence[Trade]) -> None:
        """Publish the new ones among trades that were fetched by REST."""
        now, feed = time.time_ns(), f"{self._venue.name} REST"
        rows, _ = self._validate(feed, [(now, trade) for trade in trades], lambda trade: (trade,), live=False)
        self._send([(*row[:-1], _NO_BOOK) for row in rows], True, [])
        self.counts["filled"] += len(rows)

    def repeat_newest(self) -> None:
        """Publish each pair's newest trade again, so that the writer notices if the stream lost any."""
        self._send([state.newest for state in self.pairs.values() if state.newest], True, [])

    def report_lost(self, holes: list[Lost]) -> None:
        """Tell the writer about holes that will not be filled."""
        if holes:
            self._publish(TickBatch(lost=holes))

    def _validate(
        self, feed: str, frames: Sequence[Frame], decode: Callable[[Any], Iterable[Trade | Quote]], live: bool
    ) -> tuple[list[Row], list[int]]:
        """Return the new ticks and the instrument of each repeat. This loop limits the stream's speed."""
        rows: list[Row] = []
        repeats: list[int] = []
        pairs, infinity, lead = self.pairs, math.inf, self._lead
        for nanoseconds, frame in frames:
            received = nanoseconds // 1000
            try:
                for event in decode(frame):
                    if (state := pairs.get(event[0])) is None:
                        raise ValueError(f"{event[0]!r} was not subscribed to")
                    if isinstance(event, Quote):
                        state.book = _book(event, state.book)
                        continue
                    _, number, ts, price, quantity, side = event
                    if not _EARLIEST < ts < received + _DAY:
                        raise ValueError("its time is impossible")
                    # An early snapshot is kept, since it makes no candle and cannot be fetched again.
                    if ts - received > lead.allowed and number is not None:
                        if live:
                            lead.early(ts, received)
                        raise ValueError("its timestamp is in the future, or this machine's clock is behind")
                    if not 0 < price < infinity and not (state.subscription.signed and -infinity < price < 0):
                        raise ValueError("its price is impossible")
                    if quantity is not None and not 0 < quantity < infinity:
                        raise ValueError("its quantity is impossible")
                    instrument, tape = state.subscription.instrument, state.tape
                    row = (instrument, ts, received, price, quantity, side, number, state.book)
                    if tape and number == tape.high + 1:
                        tape.high, tape.high_time, state.newest = number, ts, row
                    elif not _is_new(state, number, ts, row):
                        repeats.append(instrument)
                        continue
                    rows.append(row)
            except Exception as error:  # whatever a frame holds, the feed goes on
                self._quarantine.add(feed, frame, error)
        return rows, repeats

    def _send(self, rows: list[Row], filled: bool, heard: list[Heard]) -> None:
        if rows:
            self._publish(TickBatch(self._frame(rows, filled), heard))
        elif heard:
            self._publish(TickBatch(heard=heard))

    def _frame(self, rows: list[Row], filled: bool) -> pl.DataFrame:
        instrument, ts, received, price, quantity, side, number, books = zip(*rows, strict=True)
        plain = {ID: instrument, "price": price, "quantity": quantity, "side": side}
        if self._depth:
            plain |= zip(_BOOK, zip(*books, strict=True), strict=True)
        same = {"venue": self._venue.name, "snapshot": number[0] is None, "filled": filled}
        return pl.DataFrame(
            [
                *(pl.Series(name, values, COLUMNS[name]) for name, values in plain.items()),
                pl.Series("ts", ts, pl.Int64).cast(INSTANT),
                pl.Series("received", received, pl.Int64).cast(INSTANT),
                pl.Series("trade_id", number, pl.Int64).cast(pl.String),
                *(pl.Series(name, [value]).new_from_index(0, len(rows)) for name, value in same.items()),
            ]
        )


def _is_new(state: PairState, number: int | None, ts: int, row: Row) -> bool:
    """Record a snapshot or an out-of-sequence trade, and return whether it is new."""
    if number is None:
        key = (ts, row[3])
        new, state.recent[key] = key not in state.recent, None
        if len(state.recent) > 64:
            del state.recent[next(iter(state.recent))]
        return new
    if not 0 <= number < 2**62:
        raise ValueError("its id is impossible")
    if state.tape is None:
        state.tape, new = Tape(number, ts), True
    else:
        new = state.tape.admit(number, number, ts, ts)
        state.tape.touched.clear()
    if number == state.tape.high:
        state.newest = row
    return new


def _book(quote: Quote, before: Row) -> Row:
    """Return the book columns after a quote. A quote without levels keeps the earlier levels."""
    if not all(math.isfinite(price) and 0 <= size < math.inf for price, size in [*quote.bids, *quote.asks]):
        raise ValueError("a level of its book is impossible")
    levels = before[-1]
    if quote.levels:
        levels = msgspec.json.encode({"bids": quote.bids, "asks": quote.asks}).decode()
    return (*next(iter(quote.bids), (None, None)), *next(iter(quote.asks), (None, None)), levels)


class ClockLead:
    """How far a trade's timestamp may be ahead of its arrival.

    A trade from the future would be missing from its own candle and corrupt a later one, so it is rejected.
    But if all of a venue's trades are early for a while, this machine's clock is behind. That lead is allowed
    from then on, and the rejected trades are fetched like any other missing ones.
    """

    def __init__(self) -> None:
        self.allowed = _SLACK
        self._early: list[tuple[int, int]] = []  # arrival and lead, since the last trade that was on time

    def on_time(self) -> None:
        self._early.clear()

    def early(self, ts: int, received: int) -> None:
        self._early.append((received, ts - received))
        if len(self._early) >= _SEVERAL and received - self._early[0][0] >= _LASTING:
            self.allowed = min(lead for _, lead in self._early) + _SLACK
            self._early.clear()
