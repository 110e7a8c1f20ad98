"""From one venue's frames to batches of ticks in the one schema, each trade once."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from mdlake.events import Bus, Notice
from mdlake.live.status import FOLDER
from mdlake.live.stream.contract import COLUMNS, Heard, Lost, TickBatch
from mdlake.live.subscription import Route, Subscription
from mdlake.live.trade_ids import Key, Tape
from mdlake.live.venues.contract import Pair, Quote, Trade, Venue
from mdlake.model.schemas import ID, INSTANT

# Messages that could not be read, kept for a look: the newest one or two megabytes of them.


_MOST_BYTES = 1_000_000
_MOST_CHARACTERS = 2_000
_FILES = ("quarantine.old.jsonl", "quarantine.jsonl")


class Quarantine:
    def __init__(self, root: Path, bus: Bus) -> None:
        self.count = 0
        self._older, self._path = (root / FOLDER / name for name in _FILES)
        self._bus = bus
        self._told: set[str] = set()

    def hold(self, feed: str, message: object, error: Exception) -> None:
        self.count += 1
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        row = (time.time_ns() // 1000, feed, reason[:_MOST_CHARACTERS], str(message)[:_MOST_CHARACTERS])
        with suppress(OSError):  # the feed goes on even with a full disk
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                file.write(msgspec.json.encode(row) + b"\n")
                full = file.tell() > _MOST_BYTES
            if full:
                self._path.replace(self._older)
        if feed not in self._told:
            self._told.add(feed)
            advice = "`mdlake stream --quarantined` lists such messages."
            self._bus.publish(Notice(f"{feed} sent a message that cannot be used: {reason[:200]}. {advice}"))


def read_quarantine(root: Path) -> pl.DataFrame:
    rows = []
    for name in _FILES:
        with suppress(FileNotFoundError):
            for line in (root / FOLDER / name).read_bytes().splitlines():
                with suppress(msgspec.DecodeError):  # cut short by a kill
                    rows.append(msgspec.json.decode(line))
    columns = {"received": pl.Int64, "feed": pl.String, "reason": pl.String, "message": pl.String}
    return pl.DataFrame(rows, columns, orient="row").cast({"received": INSTANT})


# How far ahead of its arrival a venue may stamp a trade. Times are in microseconds.

_SLACK = 5_000_000
_LASTING, _SEVERAL = 5_000_000, 3


class Lead:
    """A trade from the future would leave its own candle and spoil a later one, so it is refused.

    But when all of a venue's trades are early for a while, this machine's clock is behind. Their lead is
    allowed from then on, and the trades that were refused are fetched like any others that are missing.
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


Frame = tuple[int, Any]  # the receive time in nanoseconds, and the message
Row = tuple[Any, ...]

_EARLIEST = 1_262_304_000_000_000  # 2010, in microseconds
_DAY = 86_400_000_000
_BOOK = ("bid", "bid_size", "ask", "ask_size", "depth")
_NO_BOOK = (None,) * len(_BOOK)


@dataclass(slots=True, eq=False)
class Line:
    """What is known of one pair."""

    subscription: Subscription
    pair: Pair
    tape: Tape | None
    newest: Row | None = None
    book: Row = _NO_BOOK
    recent: dict[Row, None] = field(default_factory=dict)  # snapshots, which have no id to tell repeats by


class Normalizer:
    def __init__(
        self,
        venue: Venue,
        tapes: dict[Key, Tape],
        publish: Callable[[TickBatch], object],
        quarantine: Quarantine,
        depth: bool,
    ) -> None:
        self.lines: dict[str, Line] = {}  # by the pair's name in frames
        self.counts: Counter[str] = Counter()
        self._venue, self._tapes, self._depth = venue, tapes, depth
        self._publish, self._quarantine = publish, quarantine
        self._lead = Lead()

    def follow(self, subscription: Subscription, pair: Pair) -> None:
        tape = self._tapes.get((subscription.instrument, subscription.venue))
        self.lines[pair.socket] = Line(subscription, pair, tape)

    def take(self, route: Route, frames: Sequence[Frame]) -> None:
        rows, repeats = self._admit(route.name, frames, self._venue.decode, live=True)
        if rows:
            self._lead.on_time()
        heard = Counter([*(row[0] for row in rows), *repeats]) if route.twinned else {}
        self._send(rows, False, [Heard(route.name, *each) for each in heard.items()])
        self.counts["received"] += len(rows)

    def take_page(self, trades: Sequence[Trade]) -> None:
        """Trades from REST."""
        now, feed = time.time_ns(), f"{self._venue.name} REST"
        rows, _ = self._admit(feed, [(now, trade) for trade in trades], lambda trade: (trade,), live=False)
        self._send([(*row[:-1], _NO_BOOK) for row in rows], True, [])
        self.counts["filled"] += len(rows)

    def repeat_newest(self) -> None:
        """If the stream lost its end, these show the writer the hole."""
        self._send([line.newest for line in self.lines.values() if line.newest], True, [])

    def give_up(self, holes: list[Lost]) -> None:
        if holes:
            self._publish(TickBatch(lost=holes))

    def _admit(
        self, feed: str, frames: Sequence[Frame], decode: Callable[[Any], Iterable[Trade | Quote]], live: bool
    ) -> tuple[list[Row], list[int]]:
        """The new ticks, and the instrument of each repeat. This loop sets the pace of the whole stream."""
        rows: list[Row] = []
        repeats: list[int] = []
        lines, infinity, lead = self.lines, math.inf, self._lead
        for nanoseconds, frame in frames:
            received = nanoseconds // 1000
            try:
                for event in decode(frame):
                    if (line := lines.get(event[0])) is None:
                        raise ValueError(f"{event[0]!r} was not subscribed to")
                    if isinstance(event, Quote):
                        line.book = _book(event, line.book)
                        continue
                    _, number, ts, price, quantity, side = event
                    if not _EARLIEST < ts < received + _DAY:
                        raise ValueError("its time is impossible")
                    # A snapshot makes no candle, and could not be fetched again.
                    if ts - received > lead.allowed and number is not None:
                        if live:
                            lead.early(ts, received)
                        raise ValueError("it is stamped in the future, or this machine's clock is behind")
                    if not 0 < price < infinity and not (line.subscription.signed and -infinity < price < 0):
                        raise ValueError("its price is impossible")
                    if quantity is not None and not 0 < quantity < infinity:
                        raise ValueError("its quantity is impossible")
                    instrument, tape = line.subscription.instrument, line.tape
                    row = (instrument, ts, received, price, quantity, side, number, line.book)
                    if tape and number == tape.high + 1:
                        tape.high, tape.high_time, line.newest = number, ts, row
                    elif not _is_new(line, number, ts, row):
                        repeats.append(instrument)
                        continue
                    rows.append(row)
            except Exception as error:  # whatever a frame holds, the feed goes on
                self._quarantine.hold(feed, frame, error)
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


def _is_new(line: Line, number: int | None, ts: int, row: Row) -> bool:
    """For all but the next trade in line."""
    if number is None:
        look = (ts, row[3])
        new, line.recent[look] = look not in line.recent, None
        if len(line.recent) > 64:
            del line.recent[next(iter(line.recent))]
        return new
    if not 0 <= number < 2**62:
        raise ValueError("its id is impossible")
    if line.tape is None:
        line.tape, new = Tape(number, ts), True
    else:
        new = line.tape.admit(number, number, ts, ts)
        line.tape.touched.clear()
    if number == line.tape.high:
        line.newest = row
    return new


def _book(quote: Quote, before: Row) -> Row:
    if not all(math.isfinite(price) and 0 <= size < math.inf for price, size in [*quote.bids, *quote.asks]):
        raise ValueError("a level of its book is impossible")
    levels = before[-1]
    if quote.levels:
        levels = msgspec.json.encode({"bids": quote.bids, "asks": quote.asks}).decode()
    return (*next(iter(quote.bids), (None, None)), *next(iter(quote.asks), (None, None)), levels)


def forget_books(lines: Iterable[Line]) -> None:
    """A book from before a disconnect must not be taken for today's."""
    for line in lines:
        line.book = _NO_BOOK
