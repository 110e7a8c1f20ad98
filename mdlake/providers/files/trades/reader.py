"""A file of trades, read through before any of it is handed on."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from mdlake.model.errors import InputError
from mdlake.model.terms import Basis
from mdlake.providers.files import limits
from mdlake.providers.files.conversion import PREVIEW_ROWS
from mdlake.providers.files.findings import TRADES, UNREADABLE, Reading, Refusal
from mdlake.providers.files.options import Options
from mdlake.providers.files.tables import Table
from mdlake.providers.files.times import Clock
from mdlake.providers.files.trades.cells import NEGATIVE_SIZE, TickCells
from mdlake.providers.files.trades.fills import refuse_by_rows
from mdlake.providers.files.trades.layouts import TickLayout
from mdlake.providers.files.vendors import binance_note

_TS = pl.col("ts")


@dataclass(frozen=True)
class TickFile:
    """Valid until the reader is asked for its next item."""

    reading: Reading
    ticks: pl.LazyFrame  # `symbol`, and columns of `model.ticks.TICKS`
    unbroken: bool  # it has every trade from its first to its last

    def batches(self) -> Iterator[pl.DataFrame]:
        """Whole hours in time order, so that ticks which look alike stay together."""
        hour = _TS.dt.truncate("1h")
        hours = self.ticks.group_by(hour).len().sort("ts").collect()
        batches = hours.group_by(pl.col("len").cum_sum() // limits.CHUNK_ROWS, maintain_order=True)
        for _, start, end in batches.agg(start=_TS.min(), end=_TS.max() + pl.duration(hours=1)).rows():
            batch = self.ticks.filter(_TS.is_between(start, end, "left")).collect()
            yield batch.reverse() if batch["ts"][0] > batch["ts"][-1] else batch


def read_trades(table: Table, layout: TickLayout, options: Options) -> Iterator[Reading | Refusal | TickFile]:
    with TemporaryDirectory(prefix="mdlake-", ignore_cleanup_errors=True) as scratch:
        try:
            if options.basis not in (None, Basis.TRADED):
                raise InputError("Ticks are stored as traded only. Import prices that were not adjusted.")
            cells, paths = TickCells(table, layout, options), list[Path]()
            for block in cells.blocks():
                paths.append(Path(scratch, f"{len(paths)}.parquet"))
                block.write_parquet(paths[-1], compression="lz4")
            if not paths:
                raise InputError("It has a header and no rows.")
            ticks = pl.scan_parquet(paths, glob=False, hive_partitioning=False)
            reading = _reading(table, layout, options, cells, ticks)
        except (InputError, *UNREADABLE) as error:
            yield Refusal.of(table.name, error)
        else:
            yield reading
            yield TickFile(reading, ticks, unbroken=layout.vendor != "mdlake")


def _reading(
    table: Table, layout: TickLayout, options: Options, cells: TickCells, ticks: pl.LazyFrame
) -> Reading:
    timed = _TS.dt.truncate("15m") != _TS
    summary = ticks.select(
        pl.len(),
        pl.col("symbol").unique(maintain_order=True).implode(),
        first=_TS.min().dt.date(),
        last=_TS.max().dt.date(),
        timed=timed.any(),
    )
    rows, symbols, first, last, has_times = summary.collect().row(0)
    if not rows:
        raise InputError("No row has a time and a price that can be read. Check --symbol and --date-format.")
    if layout.vendor == "import":
        refuse_by_rows(layout.names, ticks, has_times, signed=NEGATIVE_SIZE in cells.left_out)
    if not has_times and not layout.roles.keys() & {"trade_id", "side"} and not layout.day:
        raise InputError("Its times are too round for trades, and for bars it lacks open, high and low.")
    notes = {
        "binance": binance_note(futures=True) if layout.futures and not options.symbol else None,
        "tardis": "Sizes are as the venue gives them: for a derivative, often a number of contracts.",
        "mdlake": "An export does not say where trades are missing, so it builds no candles.",
    }
    return Reading(
        name=table.name,
        vendor=layout.vendor,
        symbols=tuple(symbols),
        timeframe=None,
        zone="as stamped" if cells.zoned else cells.zone or Clock.EXCHANGE,
        basis=Basis.TRADED,
        basis_reason="they are trades",
        rows=rows,
        first=first,
        last=last,
        columns={role: layout.names[at] for role, at in layout.roles.items()},
        left_out=dict(cells.left_out),
        notes=tuple(filter(None, [notes.get(layout.vendor)])),
        market=cells.placing.market,
        asset_class=cells.placing.asset_class,
        preview=ticks.select("symbol", "ts", "price", "quantity", "side", "trade_id", "venue")
        .head(PREVIEW_ROWS)
        .collect(),
        holds=TRADES,
    )
