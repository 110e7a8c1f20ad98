"""Lay out adjusted daily prices by instrument and trading day, for studies, backtests and factors.

Each instrument has a row, and each row has a cell for every day from its first bar to its last. A missing bar
leaves an empty cell, so a later bar is never mistaken for the next day's. `Grid.read` fills in the prices and
evaluates expressions in the same pass over the files.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mdlake.catalog.types import is_stock
from mdlake.expr.graph import Node, column
from mdlake.expr.kernels.compiled import kernel
from mdlake.gaps.sessions import market_days
from mdlake.model import calendars
from mdlake.model.errors import UsageError
from mdlake.model.faults import Flag
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.research.engine.evaluation import evaluate
from mdlake.research.engine.history import spanning, stored_series
from mdlake.research.engine.panel import panel
from mdlake.research.scan_days import last_days
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

Numbers = NDArray[Any]
NEVER = np.iinfo(np.int32).max
_CALENDAR_AHEAD = timedelta(days=120)  # past the end of the quarter


class Prices(NamedTuple):
    """The grid's arrays, for compiled loops. The cell of a row and a day is `base[row] + day`."""

    is_open: Numbers  # by market and day
    # By row:
    market: Numbers
    base: Numbers
    first: Numbers
    last: Numbers
    delisted: Numbers  # the first day on which it no longer traded, or NEVER
    # By cell:
    member: Numbers
    has_bar: Numbers
    opens: Numbers  # NaN if the bar has no open
    highs: Numbers  # these two are empty unless `extremes` were asked for
    lows: Numbers
    closes: Numbers  # the last close so far, by which a holding is valued


class Batch(NamedTuple):
    """The values of expressions on some bars, and where those bars lie on the grid."""

    values: pl.DataFrame
    row: Numbers
    day: Numbers
    cell: Numbers
    member: Numbers

    def column(self, node: Node) -> pl.Series:
        return self.values.get_column(_name(node))

    def numbers(self, node: Node) -> Numbers:
        """Return a node's values, with NaN for null."""
        return _read_only(self.column(node).cast(pl.Float64).to_numpy())

    def holds(self, node: Node) -> Numbers:
        return self.column(node).fill_null(False).to_numpy()

    def only(self, places: Numbers) -> "Batch":
        return Batch(self.values[places], *(each[places] for each in self[1:]))


class Reader(Protocol):
    """Something that needs the values of `nodes` on the grid's bars."""

    @property
    def nodes(self) -> Sequence[Node]: ...

    def take(self, batch: Batch) -> None: ...


FORWARD = column("forward")


class Grid:
    """The days are those on which any of the instruments' markets trades. The rows are in symbol order."""

    def __init__(
        self,
        snapshot: Snapshot,
        instruments: pl.DataFrame,
        members: pl.DataFrame,
        universe: str | None,
        dates: tuple[date | None, date | None],
        *,
        extremes: bool = False,
        volumes: bool = False,
    ) -> None:
        self.snapshot, self.universe, (start, self.end) = snapshot, universe, dates
        joined = members.group_by(ID).agg(pl.min("joined"))
        rows = instruments.join(joined, ID).with_columns(
            since=pl.max_horizontal("first", "joined").clip(start or date.min),
            until=pl.col("last").clip(None, self.end or date.max),
        )
        rows = rows.filter(pl.col("since") <= pl.col("until")).sort("symbol").with_row_index("row")
        # Neither an index such as VIX nor a fund is a peer of stocks.
        self.instruments = rows.with_columns(
            peers=pl.col("row").min().over("market", "asset_class", is_stock(snapshot))
        )
        self.markets: list[str] = rows["market"].unique().sort().to_list()
        self.days, is_open = self._calendar()
        reached = last_days(instruments)
        # Each market's last day, which most of its instruments have reached.
        finals = pl.Series([reached[code] for code in self.markets], dtype=pl.Date)
        self.final_days = self.on_or_before(finals.clip(None, self.end or date.max))

        first, last = self.on_or_after(rows["since"]), self.on_or_before(rows["until"])
        length = last - first + 1
        base, size = length.cumsum() - length - first, int(length.sum())
        member = np.zeros(size, bool)
        stays = members.join(rows.select(ID, "row"), ID)
        row = stays["row"].to_numpy()
        begins = base[row] + np.maximum(self.on_or_after(stays["joined"]), first[row])
        ends = base[row] + np.minimum(self.on_or_before(stays["left"]), last[row]) + 1
        for begin, end in zip(begins[begins < ends], ends[begins < ends], strict=True):
            member[begin:end] = True
        delisted = np.where(
            rows["delisted"].is_null(), NEVER, self.on_or_after(rows["delisted"].fill_null(date.max))
        )
        market = (rows["market"].rank("dense") - 1).to_numpy().astype(np.intp)
        opens, highs, lows, closes = (np.zeros(size * wanted) for wanted in (1, extremes, extremes, 1))
        by_cell = member, np.zeros(size, bool), opens, highs, lows, closes
        self.prices = Prices(is_open, market, base, first, last, delisted, *by_cell)
        self.traded_value = np.zeros(size * volumes, np.float32)  # in each instrument's own currency
        self._loader: _PriceReader | None = _PriceReader(self)
        self._factors = pl.DataFrame(schema={"cell": pl.Int32, "forward": pl.Float64})

    @property
    def is_empty(self) -> bool:
        return not len(self.prices.opens)

    def check_filled(self, verb: str) -> None:
        if self.is_empty or self.final_days.max() < 0:
            raise UsageError(
                f"There are no daily bars to {verb} in this range. Check the dates and the universe, or load "
                "bars with `mdlake refresh` or `mdlake import`."
            )

    def cells(self, rows: Numbers, days: Numbers | int) -> Numbers:
        """Find the cell of each row and day. A day after the row's last bar gives its last cell."""
        return np.asarray(self.prices.base[rows] + np.minimum(days, self.prices.last[rows]))

    def on_or_after(self, dates: pl.Series) -> Numbers:
        return self.days.search_sorted(dates, "left").to_numpy().astype(np.intp)

    def on_or_before(self, dates: pl.Series) -> Numbers:
        return self.days.search_sorted(dates, "right").to_numpy().astype(np.intp) - 1

    def warmed_up(self, bars: int) -> Numbers:
        """Find the first day on which each row is on the grid, with that many sessions behind it."""
        found = self.prices.first.copy()
        for (code,), rows in self.instruments.group_by("market"):
            sessions = calendars.days(MARKETS[code]).filter("trading")["date"]
            first, row = sessions.search_sorted(rows["first"]), rows["row"].to_numpy()
            ready = sessions.gather((first + bars).clip(0, len(sessions) - 1))
            found[row] = np.maximum(found[row], self.on_or_after(ready))
        return found

    def dates(self, days: Numbers) -> pl.Series:
        """Return the date of each day, with null for a negative one."""
        return self.days.gather(pl.Series(days.astype(np.intp)).set(pl.Series(days < 0), None))

    def forward(self, rows: Numbers, days: Numbers) -> Numbers:
        """Return the factor by which the prices of each row's last bar up to that day were multiplied."""
        changes, factors = (each.to_numpy() for each in self._factors)
        return factors[changes.searchsorted(self.cells(rows, days), "right") - 1]

    def as_traded(self, prices: Numbers, rows: Numbers, days: Numbers) -> pl.Series:
        """Undo the adjustment of prices, and the rounding error that it left."""
        return pl.Series(prices / self.forward(rows, days), nan_to_null=True).round_sig_figs(12)

    def read(self, readers: Iterable[Reader]) -> None:
        """Give each reader its values. The first call also fills in the prices."""
        if self.is_empty:
            return
        loader, self._loader = self._loader, None
        readers = [*([loader] if loader else []), *readers]
        for ranked in (False, True):
            if group := [each for each in readers if any(node.ranked for node in each.nodes) == ranked]:
                for batch in self._batches(
                    {_name(node): node for each in group for node in each.nodes}, ranked
                ):
                    for reader in group:
                        reader.take(batch)
        if loader:
            self._factors = pl.concat([self._factors, *loader.factors], rechunk=True).sort("cell")
            if not self.prices.has_bar.all():
                _carry_forward(self.prices.closes, self.prices.has_bar)

    def large_moves(self, trades: pl.DataFrame) -> pl.Series:
        """Tell whether a bar from each `entry_date` through its `exit_date` is flagged as a large move."""
        flagged = self.snapshot.scan(tables.bars(Timeframe.D1)).filter(pl.col("flags").is_not_null())
        jumps = flagged.filter(~Flag.LARGE_MOVE.is_absent).select(ID, "date").sort(ID, "date").collect()
        if jumps.is_empty():
            return pl.repeat(False, trades.height, eager=True)
        periods = trades.select(ID, pl.col("entry_date", "exit_date").fill_null(date.min))
        before, through = segments.positions(jumps, periods, entry_date="left", exit_date="right")
        return trades["exit_date"].is_not_null() & pl.Series(through > before)

    def _calendar(self) -> tuple[pl.Series, Numbers]:
        """List the days, up to some months after the last bar, and which markets trade on each."""
        if not self.markets:
            return pl.Series("date", dtype=pl.Date), np.zeros((0, 0), bool)
        first, last = self.instruments.select(pl.min("since"), pl.max("until")).row(0)
        within = pl.col("date").is_between(first, last + _CALENDAR_AHEAD)
        calendars = [market_days(self.snapshot, MARKETS[code]).filter(within) for code in self.markets]
        is_open = np.array([each["trading"].to_numpy() for each in calendars])
        used: Numbers = np.asarray(is_open.any(axis=0))
        return calendars[0]["date"].filter(pl.Series(used)), np.ascontiguousarray(is_open[:, used])

    def _batches(self, outputs: dict[str, Node], ranked: bool) -> Iterator[Batch]:
        rows, start = self.instruments, cast(date, self.instruments["since"].min())
        if ranked:
            frames = panel(self.snapshot, Timeframe.D1, outputs, start, self.end, self.universe)
        else:  # a position needs its prices and its exit even after it has left the universe
            series = spanning(stored_series(self.snapshot, Timeframe.D1, rows[ID]), None, None)
            spans = series.update(rows.select(ID, "since", "until"), on=ID)
            frames = evaluate(self.snapshot, Timeframe.D1, outputs, spans, self.universe)
        row_of = np.full(cast(int, rows[ID].max()) + 2, -1)
        row_of[rows[ID].to_numpy()] = np.arange(rows.height)
        numbers = self.days.to_physical().to_numpy()
        origin = int(numbers[0]) - 1
        day_of = np.full(numbers[-1] - origin + 2, -1)
        day_of[numbers - origin] = np.arange(len(numbers))
        for values in frames:
            ids, dates = (_read_only(values[name].to_physical().to_numpy()) for name in (ID, "date"))
            batch = Batch(values, *_locate(self.prices, row_of, day_of, origin, ids, dates))
            if len(ids) and batch.cell.min() < 0:
                batch = batch.only(np.flatnonzero(batch.cell >= 0))
            if batch.values.height:
                yield batch


class _PriceReader:
    def __init__(self, grid: Grid) -> None:
        self._prices, self._traded_value = grid.prices, grid.traded_value
        extremes, volumes = len(grid.prices.highs), len(grid.traded_value)
        # The close stands in for the columns that are not wanted, so they are not read.
        names = [
            "open",
            *(["high", "low"] if extremes else ["close"] * 2),
            "close",
            "volume" if volumes else "close",
        ]
        self.nodes = [FORWARD, *map(column, names)]
        self.factors: list[pl.DataFrame] = []  # a factor seldom changes, so only its changes are kept

    def take(self, batch: Batch) -> None:
        columns = {node: batch.numbers(node) for node in set(self.nodes)}
        changes = _store(
            self._prices,
            self._traded_value,
            batch.row,
            batch.cell,
            tuple(map(columns.__getitem__, self.nodes)),
        )
        self.factors.append(pl.DataFrame({"cell": batch.cell[changes], "forward": columns[FORWARD][changes]}))


def _read_only(values: Numbers) -> Numbers:
    """Give copies the same type as Polars' own arrays, or Numba would compile a loop for each mixture."""
    values.flags.writeable = False
    return values


def _name(node: Node) -> str:
    return f"_{node.key}"


@kernel
def _locate(
    prices: Prices, row_of: Numbers, day_of: Numbers, origin: int, ids: Numbers, dates: Numbers
) -> tuple[Numbers, Numbers, Numbers, Numbers]:
    """Find each bar's row, day, cell and membership. A bar that lies on no session gets the cell -1."""
    rows, days, cells = np.empty((3, len(ids)), np.int32)
    members, is_open, member = np.empty(len(ids), np.bool_), prices.is_open, prices.member
    row = base = first = last = market = -1
    for at in range(len(ids)):
        if not at or ids[at] != ids[at - 1]:
            row = row_of[min(ids[at], len(row_of) - 1)]
            base, first, market = prices.base[row], prices.first[row], prices.market[row]
            last = prices.last[row] if row >= 0 else -1
        day = day_of[min(max(dates[at] - origin, 0), len(day_of) - 1)]
        on_grid = first <= day <= last and is_open[market, day]
        rows[at], days[at], cells[at] = row, day, base + day if on_grid else -1
        members[at] = on_grid and member[base + day]
    return rows, days, cells, members


@kernel
def _store(
    prices: Prices, traded_value: Numbers, rows: Numbers, cells: Numbers, columns: tuple[Numbers, ...]
) -> Numbers:
    """Adjust bars and put them in their cells. Return the places at which the factor may have changed."""
    forward, opens, highs, lows, closes, volumes = columns
    changes, count = np.empty(len(cells), np.int32), 0
    for at, cell in enumerate(cells):
        prices.has_bar[cell] = True
        prices.opens[cell], prices.closes[cell] = opens[at] * forward[at], closes[at] * forward[at]
        if len(prices.highs):
            prices.highs[cell], prices.lows[cell] = highs[at] * forward[at], lows[at] * forward[at]
        if len(traded_value):
            traded_value[cell] = closes[at] * volumes[at]
        if not at or forward[at] != forward[at - 1] or rows[at] != rows[at - 1]:
            changes[count] = at
            count += 1
    return changes[:count]


@kernel
def _carry_forward(closes: Numbers, has_bar: Numbers) -> None:
    for cell in range(1, len(closes)):
        if not has_bar[cell]:
            closes[cell] = closes[cell - 1]
