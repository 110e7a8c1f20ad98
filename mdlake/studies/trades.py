"""Simulate a trade for each signal: buy at the next session's open, and sell at a later close.

`simulate_trades` takes these steps for each market:

1. `read_grid` lays out a batch of instruments' prices by session.
2. `outcomes` looks up each signal's entry, exit and extremes in that grid.
3. `_peer_totals` sums the same trade for every member on every day, which gives the universe's return.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from typing import cast

import numpy as np
import polars as pl

from mdlake.expr.graph import Array, Mask
from mdlake.gaps.sessions import market_days
from mdlake.model import calendars
from mdlake.model.faults import Flag
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID, PRICES
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.prices.segments import Index
from mdlake.research.scan_days import last_days
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_EPOCH = date(1970, 1, 1)
_FIRST_DAY = (calendars.FIRST_DAY - _EPOCH).days
_PEERS = ["market", "asset_class"]  # so that an index such as VIX is not a peer of stocks
_GRID_BARS = 500_000
# A series with no bars for longer than this has ended, even if no delisting is recorded.
_GRACE_SESSIONS = 10


class Status(StrEnum):
    """How a trade ended."""

    # These four have a return, and count in every statistic.
    COMPLETE = "complete"
    LATE_EXIT = "late exit"  # the exit day has no bar, so it exits at the next close
    DELISTED = "delisted"  # it exits at the last close
    STOPPED = "stopped"  # the bars end with no recorded delisting; it exits at the last close

    PENDING = "pending"  # the exit day has not come
    NO_ENTRY = "no entry"  # the session after the signal has no bar, or no open above zero


STATUS = pl.Enum([status.value for status in Status])


def first_hits(
    snapshot: Snapshot, hits: pl.DataFrame, instruments: pl.DataFrame, cooldown: int
) -> pl.DataFrame:
    """Keep the hits that follow `cooldown` sessions without one, and add each one's `session` number."""
    fresh = ((pl.col(ID).diff() != 0) | (pl.col("session").diff() > cooldown)).fill_null(True)
    signals = [hits.clear().with_columns(session=pl.lit(0, pl.Int64))]
    for market, ids in instruments.group_by("market").agg(ID).iter_rows():
        if (own := hits.filter(pl.col(ID).is_in(ids))).height:
            signals.append(
                own.with_columns(session=Sessions(snapshot, market).number(own["date"])).filter(fresh)
            )
    return pl.concat(signals)


def simulate_trades(
    snapshot: Snapshot,
    instruments: pl.DataFrame,
    members: pl.DataFrame,
    signals: pl.DataFrame,
    horizons: Sequence[int],
) -> pl.DataFrame:
    """Return a row for each signal and horizon, with the returns of a long trade."""
    signals = signals.join(instruments.select(ID, *_PEERS), ID, maintain_order="left")
    peers = instruments.partition_by(_PEERS, as_dict=True)
    markets = [
        _market_trades(snapshot, peers[group], members, own, horizons)
        for group, own in signals.partition_by(_PEERS, as_dict=True).items()
    ]
    return _with_large_moves(snapshot, _with_benchmarks(snapshot, pl.concat(markets, rechunk=True)))


def _market_trades(
    snapshot: Snapshot,
    instruments: pl.DataFrame,
    members: pl.DataFrame,
    signals: pl.DataFrame,
    horizons: Sequence[int],
) -> pl.DataFrame:
    """Simulate the trades of one group of peers, and add the group's mean return as `universe`."""
    sessions, start = Sessions(snapshot, instruments["market"][0]), cast(date, signals["date"].min())
    lasts = sessions.number(instruments["last"])
    [final] = sessions.number(pl.Series(list(last_days(instruments).values()))).tolist()
    latest = max(int(lasts.max()), final)
    ended = instruments["delisted"].is_not_null() | pl.Series(final - lasts > _GRACE_SESSIONS)
    # A trade can be valued up to the market's last session, or the instrument's own if that is later.
    valued_to = pl.Series(np.maximum(lasts, final))
    instruments = instruments.with_columns(ended=ended, valued_to=valued_to).filter(pl.col("last") >= start)
    members = members.with_columns(
        joined=sessions.number(members["joined"]) + ~sessions.trades_on(members["joined"]),
        left=sessions.number(members["left"]),
    )

    def study(batch: pl.DataFrame) -> tuple[pl.DataFrame, Array]:
        grid = read_grid(snapshot, batch, sessions, start, max(horizons))
        rows = batch.select(ID).with_row_index("row")
        own = signals.filter(pl.col(ID).is_between(batch[ID][0], batch[ID][-1]))
        totals = _peer_totals(grid, members.join(rows, ID), horizons, latest)
        return outcomes(grid, own.join(rows, ID, maintain_order="left"), horizons), totals

    share = 1 - ((start - pl.col("first")) / (pl.col("last") - pl.col("first"))).fill_nan(0).clip(0, 1)
    # An instrument takes a whole row of the grid, however few bars it has.
    size = pl.max_horizontal(pl.col("bars") * share, _GRID_BARS // 500)
    batches = instruments.with_columns(batch=size.cum_sum() // _GRID_BARS).partition_by("batch")
    with ThreadPoolExecutor(2) as workers:
        found, totals = zip(*workers.map(study, batches), strict=True)
    trades: pl.DataFrame = pl.concat(found)
    gains, counts = sum(totals[1:], totals[0])
    peers = np.where(counts > 1, gains / counts.clip(1) - 1, np.nan)
    place = np.searchsorted(horizons, trades["horizon"].to_numpy()), trades["session"].to_numpy()
    valued_to = instruments["valued_to"].gather(instruments[ID].search_sorted(trades[ID]))
    due = pl.col("session") + pl.col("horizon") <= valued_to
    universe = pl.when(due).then(pl.Series(peers[place], nan_to_null=True))
    return trades.with_columns(universe=universe).drop("session")


class Sessions:
    """A market's trading days, numbered from 0."""

    def __init__(self, snapshot: Snapshot, market: str) -> None:
        days = market_days(snapshot, MARKETS[market])
        self._trading = days["trading"].to_numpy()
        self._numbers = self._trading.cumsum() - 1

    def number(self, days: pl.Series) -> Index:
        """Return the number of the last session on or before each day."""
        return _looked_up(self._numbers, days)

    def trades_on(self, days: pl.Series) -> Mask:
        return _looked_up(self._trading, days)


def _looked_up(by_day: np.ndarray, days: pl.Series) -> np.ndarray:
    return np.asarray(by_day.take(days.to_physical().to_numpy() - _FIRST_DAY, mode="clip"))


@dataclass(frozen=True)
class Grid:
    """Daily prices with a row for each instrument and a column for each session of their market.

    A trade that is signalled in column `s` and held for `h` sessions runs from `opens[:, s + 1]` to
    `closes[:, s + h]`. A missing bar leaves an empty cell, so a later bar is never mistaken for the next
    day's.
    """

    instruments: pl.DataFrame  # one for each row of the grid
    origin: int  # the session of the first column
    bars: pl.DataFrame  # as traded, and as the files hold them
    order: Index  # the rows of `bars` that are on the grid, by instrument and day
    cells: Index  # their places in the flattened grid
    stops: Index  # where each instrument's cells end
    opens: Array  # adjusted; 0 where there is no bar, and NaN where the bar has no open
    closes: Array  # the last adjusted close so far; 0 before the first

    @property
    def width(self) -> int:
        return int(self.opens.shape[1])

    def adjusted(self, price: str) -> Array:
        """Return an adjusted price for each of `cells`."""
        return np.asarray((self.bars[price] * self.bars["forward"]).to_numpy().take(self.order))

    def traded(self, positions: Index, wanted: np.ndarray, **columns: str) -> pl.DataFrame:
        """Return columns of the bars at these positions in `cells`, with null where not `wanted`."""
        rows = np.zeros(len(positions), np.intp)
        rows[wanted] = self.order[positions[wanted]]
        return self.bars.select(**columns).select(
            pl.all().gather(pl.Series(rows).set(pl.Series(~wanted), None))
        )


def read_grid(
    snapshot: Snapshot, instruments: pl.DataFrame, sessions: Sessions, start: date, reach: int
) -> Grid:
    """Read a grid that runs `reach` sessions past the last bar of these instruments."""
    stored = snapshot.scan(tables.bars(Timeframe.D1), instruments[ID], start)
    bars = stored.select(ID, "date", *PRICES, "forward").collect()
    lasts = sessions.number(instruments["last"])
    origin = int(sessions.number(instruments["first"].clip(start)).min())
    height, width = instruments.height, int(lasts.max()) - origin + 1 + reach

    owners = bars[ID].rle().struct.unnest()
    rows = instruments[ID].search_sorted(owners["value"]).to_numpy().astype(np.intp)
    numbers, lengths = sessions.number(bars["date"]), owners["len"].to_numpy()
    cells = numbers + (rows * width - origin).repeat(lengths)
    order = cells.argsort(kind="stable")
    if not (wanted := sessions.trades_on(bars["date"]) & (numbers <= lasts[rows].repeat(lengths))).all():
        order = order[wanted[order]]
    cells = cells.take(order)
    stops = cells.searchsorted(np.arange(1, height + 1) * width)

    opens, closes = np.zeros((2, height, width))
    grid = Grid(instruments, origin, bars, order, cells, stops, opens, closes)
    opens.ravel()[cells] = grid.adjusted("open")
    adjusted = grid.adjusted("close")
    for row, (begin, stop) in enumerate(zip([0, *stops], stops, strict=False)):
        if begin < stop:
            columns = cells[begin:stop] - row * width
            closes[row, columns[0] :] = adjusted[begin:stop].repeat(np.diff(columns, append=width))
    return grid


def outcomes(grid: Grid, signals: pl.DataFrame, horizons: Sequence[int]) -> pl.DataFrame:
    """Build a long trade for each signal and horizon. `signals` have a grid `row` and a `session`."""
    trades = signals.join(
        pl.DataFrame({"horizon": horizons}, {"horizon": pl.Int32}), how="cross", maintain_order="left_right"
    )
    row = trades["row"].to_numpy().astype(np.intp)
    signalled = row * grid.width + trades["session"].to_numpy() - grid.origin
    due, stop = signalled + trades["horizon"].to_numpy(), grid.stops[row]
    ended = grid.instruments["ended"].to_numpy()[row]
    delisted = grid.instruments["delisted"].is_not_null().to_numpy()[row]

    entry = grid.opens.ravel()[signalled + 1]
    first, last = grid.cells.searchsorted(signalled + 1), grid.cells.searchsorted(due)
    entered, cut_short = entry > 0, last >= stop
    closed = entered & (~cut_short | ended)
    tests = {
        Status.COMPLETE: closed & (grid.cells.searchsorted(due, "right") > last),
        Status.LATE_EXIT: closed & ~cut_short,
        Status.DELISTED: closed & delisted,
        Status.STOPPED: closed,
        Status.PENDING: entered | ((first >= stop) & ~ended),
        Status.NO_ENTRY: ~entered,
    }
    last = np.minimum(last, stop - 1)
    exits = np.full(len(last), np.nan)
    exits[closed] = grid.closes.ravel()[grid.cells[last[closed]]]
    prices = {
        "return": exits,
        "best": _extremes(np.maximum, grid.adjusted("high"), first, last, closed),
        "worst": _extremes(np.minimum, grid.adjusted("low"), first, last, closed),
    }
    no_open = np.isnan(entry)
    entry = np.where(closed, entry, np.nan)
    return trades.select(ID, "session", "horizon", signal="date").hstack(
        [
            pl.Series("status", [each.value for each in tests], STATUS)[
                np.argmax(list(tests.values()), axis=0)
            ],
            *grid.traded(first, entered, entry_date="date", entry="open"),
            *grid.traded(last, closed, exit_date="date", exit="close"),
            *(pl.Series(name, price / entry - 1, nan_to_null=True) for name, price in prices.items()),
            pl.Series("no_open", no_open),
        ]
    )


def _extremes(pick: np.ufunc, prices: Array, first: Index, last: Index, wanted: np.ndarray) -> Array:
    """Find the extreme price in each wanted range of bars, with both ends included."""
    found = np.full(len(first), np.nan)
    # In reverse order, `reduceat` does no work on the bars between the ranges.
    order = np.flatnonzero(wanted)[::-1]
    if len(order):
        bounds = np.column_stack([first[order], last[order]]).ravel()
        found[order] = pick(pick.reduceat(prices, bounds)[::2], prices[last[order]])
    return found


def _peer_totals(grid: Grid, members: pl.DataFrame, horizons: Sequence[int], latest: int) -> Array:
    """Sum exit over entry for the members, and count them, by horizon and signal session.

    A member with no bar on the exit day is valued at its last close, so that no later bar changes the result.
    """
    days = grid.width - max(horizons)
    entries, member = grid.opens[:, 1 : days + 1], np.zeros((grid.instruments.height, days), bool)
    for row, joined, left in members.select("row", "joined", "left").iter_rows():
        member[row, max(joined - grid.origin, 0) : max(left - grid.origin + 1, 0)] = True
    member &= (entries > 0) & (grid.opens[:, :days] != 0)
    shares = np.divide(1, entries, out=np.zeros(member.shape), where=member)
    totals = np.zeros((2, len(horizons), latest + 1))
    valued_to = grid.instruments["valued_to"].to_numpy()
    for last in np.unique(valued_to):
        # Usually all rows have the same last session, and a slice avoids copying them.
        rows = slice(None) if (own := valued_to == last).all() else own
        counts = member[rows].sum(axis=0, dtype=np.int32)
        for at, horizon in enumerate(horizons):
            # For later signals the exit day has not come.
            due = min(max(last - horizon + 1 - grid.origin, 0), days)
            span, closes = slice(grid.origin, grid.origin + due), grid.closes[rows, horizon : horizon + due]
            totals[0, at, span] += np.einsum("ij,ij->j", shares[rows, :due], closes)
            totals[1, at, span] += counts[:due]
    return totals


def _with_benchmarks(snapshot: Snapshot, trades: pl.DataFrame) -> pl.DataFrame:
    """Add the return of each instrument's benchmark, from the entry day's open to the exit day's close."""
    catalog = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol", "benchmark"])
    links = catalog.join(catalog.select(benchmark="symbol", index=ID), "benchmark").select(ID, "index")
    bars = snapshot.scan(tables.bars(Timeframe.D1), links["index"].unique())
    bars = bars.select("date", pl.col("open", "close") * pl.col("forward"), index=ID).collect().lazy()
    opens = bars.filter(pl.col("open") > 0).select("index", "open", entry_date="date")
    return (
        trades.lazy()
        .join(links.lazy(), ID, "left")
        .join(opens, ["index", "entry_date"], "left")
        .join(bars.select("index", "close", exit_date="date"), ["index", "exit_date"], "left")
        .select(*trades.columns, benchmark=pl.col("close") / pl.col("open") - 1)
        .collect()
    )


def _with_large_moves(snapshot: Snapshot, trades: pl.DataFrame) -> pl.DataFrame:
    """Add whether a bar from the entry day through the exit day is flagged as a large move."""
    flagged = snapshot.scan(tables.bars(Timeframe.D1)).filter(pl.col("flags").is_not_null())
    jumps = flagged.filter(~Flag.LARGE_MOVE.is_absent).select(ID, "date").sort(ID, "date").collect()
    periods = trades.select(ID, pl.col("entry_date", "exit_date").fill_null(date.min))
    before, through = segments.positions(jumps, periods, entry_date="left", exit_date="right")
    return trades.with_columns(large_move=trades["exit_date"].is_not_null() & pl.Series(through > before))
