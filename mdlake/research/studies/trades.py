"""What followed each signal: bought at the next session's open, and sold at a later close.

1. `_market_trades` reads a market's instruments as small grids, two at a time.
2. `outcomes` looks up each signal's entry, exit and extremes there.
3. `_peer_totals` adds up the same trade in every member on every day, which gives the universe's return.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from typing import cast

import numpy as np
import polars as pl

from mdlake.ingest.faults import Flag
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.scan_days import last_days
from mdlake.research.studies.grid import Floats, Grid, Sessions, read_grid
from mdlake.research.studies.outcomes import outcomes
from mdlake.store import runs, tables
from mdlake.store.snapshot import Snapshot

_PEERS = ["market", "asset_class"]  # so that VIX is no part of what stocks returned
_GRID_BARS = 500_000
# Bars that stop for longer than this have ended, whether or not the lake was told of a delisting.
_GRACE_SESSIONS = 10


def collapse(
    snapshot: Snapshot, hits: pl.DataFrame, instruments: pl.DataFrame, cooldown: int
) -> pl.DataFrame:
    """The hits that follow `cooldown` sessions without one, each with the number of its `session`."""
    fresh = ((pl.col(ID).diff() != 0) | (pl.col("session").diff() > cooldown)).fill_null(True)
    signals = [hits.clear().with_columns(session=pl.lit(0, pl.Int64))]
    for market, ids in instruments.group_by("market").agg(ID).iter_rows():
        if (own := hits.filter(pl.col(ID).is_in(ids))).height:
            signals.append(
                own.with_columns(session=Sessions(snapshot, market).number(own["date"])).filter(fresh)
            )
    return pl.concat(signals)


def follow(
    snapshot: Snapshot,
    instruments: pl.DataFrame,
    members: pl.DataFrame,
    signals: pl.DataFrame,
    horizons: Sequence[int],
) -> pl.DataFrame:
    """A row for each signal and horizon, with the returns of a long trade."""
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
    sessions, start = Sessions(snapshot, instruments["market"][0]), cast(date, signals["date"].min())
    lasts = sessions.number(instruments["last"])
    [final] = sessions.number(pl.Series(list(last_days(instruments).values()))).tolist()
    latest = max(int(lasts.max()), final)
    ended = instruments["delisted"].is_not_null() | pl.Series(final - lasts > _GRACE_SESSIONS)
    # The last session on which a trade can be valued: the market's, or its own if it runs ahead of that.
    valued_to = pl.Series(np.maximum(lasts, final))
    instruments = instruments.with_columns(ended=ended, valued_to=valued_to).filter(pl.col("last") >= start)
    members = members.with_columns(
        joined=sessions.number(members["joined"]) + ~sessions.trades_on(members["joined"]),
        left=sessions.number(members["left"]),
    )

    def study(batch: pl.DataFrame) -> tuple[pl.DataFrame, Floats]:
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


def _peer_totals(grid: Grid, members: pl.DataFrame, horizons: Sequence[int], latest: int) -> Floats:
    """By horizon and signal session: the sum of exit over entry among the members, and their number.

    One with no bar on the exit day counts at its last close, so that no later bar changes the figure.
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
        # Nearly always all rows share one last session, and a slice spares copying them.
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
    """The return of each instrument's own benchmark, from the entry day's open to the exit day's close."""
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
    """Whether a bar so flagged lies from the entry day through the exit day."""
    flagged = snapshot.scan(tables.bars(Timeframe.D1)).filter(pl.col("flags").is_not_null())
    jumps = flagged.filter(~Flag.LARGE_MOVE.is_absent).select(ID, "date").sort(ID, "date").collect()
    held = trades.select(ID, pl.col("entry_date", "exit_date").fill_null(date.min))
    before, through = runs.positions(jumps, held, entry_date="left", exit_date="right")
    return trades.with_columns(large_move=trades["exit_date"].is_not_null() & pl.Series(through > before))
