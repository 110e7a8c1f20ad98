"""A study's warnings: what limited its coverage (`limits`), and what could bias its results (`caveats`)."""

from collections.abc import Iterator
from datetime import date
from typing import cast

import polars as pl

from mdlake.model.enums import ActionKind, AssetClass
from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.schemas import ID
from mdlake.model.text import name_some
from mdlake.research.scan_days import SCANNED, by_market, last_days
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.studies.trades import Status

_FEW_LEAVERS = 0.05
_LONG_WARM_UP = 0.1  # as a fraction of the bars


def limits(
    snapshot: Snapshot,
    instruments: pl.DataFrame,
    members: pl.DataFrame,
    warm_up: int,
    start: date | None,
    universe: str | None,
) -> Iterator[str]:
    """Describe how bars and memberships limit the study. `instruments` are the members with daily bars."""
    lacking = snapshot.read(tables.INSTRUMENTS, members[ID]).join(instruments, ID, "anti")["symbol"].sort()
    if len(lacking):
        yield (
            f"{len(lacking):,} of {len(lacking) + instruments.height:,} instruments have no daily bars and "
            f"are not studied: {name_some(lacking)}. Load their bars with `mdlake refresh` or "
            "`mdlake import`."
        )
    if instruments.is_empty():
        return
    # Use the median instrument, so that one long series does not hide a limit.
    first, last, bars = instruments.select(
        pl.col("first", "last", "bars").sort().get(instruments.height // 2)
    ).row(0)
    joined, asked = cast(date, members["joined"].min()), max(start or first, first)
    warm = first + (last - first) * min(warm_up / bars, 1)
    if joined - asked > LONGEST_CLOSURE:
        yield (
            f"The universe {universe} limits the date range: it has no member before {joined}, though the "
            f"bars begin on {first}. To cover more days, load earlier memberships with `mdlake universe`."
        )
    elif start and first - start > LONGEST_CLOSURE:
        yield (
            f"The bars limit the date range: most instruments have none before {first}. To cover more days, "
            f"load earlier bars with `mdlake refresh --start {start}` or `mdlake import`."
        )
    elif warm - asked > (last - asked) * _LONG_WARM_UP and warm > asked:
        yield (
            f"Warming up limits the date range: the scan needs {warm_up + 1:,} bars, and most instruments "
            f"have {bars:,}, from {first}. To cover more days, load earlier bars or shorten the scan's "
            "longest window."
        )


def caveats(
    snapshot: Snapshot,
    trades: pl.DataFrame,
    instruments: pl.DataFrame,
    members: pl.DataFrame,
    universe: str | None,
) -> list[str]:
    """Describe what in the data could make the results look better or worse than they really were."""
    if trades.is_empty():
        return []
    # Keep one trade for each pick: the longest that has a result.
    judged = trades.drop_nulls("return").unique([ID, "signal"], keep="last", maintain_order=True)
    return [
        *_without_opens(trades.filter(horizon=trades["horizon"][0])),
        *_without_peers(judged),
        *_survivors(snapshot, instruments, members, universe),
        *_large_moves(judged),
        *_endings(judged),
        *_dividends(snapshot, judged, instruments),
        *_benchmarks(judged, instruments),
    ]


def _without_opens(picks: pl.DataFrame) -> Iterator[str]:
    if (lacking := picks.filter("no_open")).height:
        yield (
            f"There is no open to enter at for {_share(lacking, picks)}: {_symbols(lacking)}. They are not "
            "counted. To include them, load bars that have an open."
        )


def _without_peers(picks: pl.DataFrame) -> Iterator[str]:
    alone, compared = picks.filter(pl.col("excess_universe").is_null()), picks.drop_nulls("excess_universe")
    if alone.height and compared.height:
        yield (
            f"The verdict is based on the signals from {compared['signal'][0]} to {compared['signal'][-1]}. "
            f"It leaves out {_share(alone, picks)}, which had no peers on their days: {_symbols(alone)}. To "
            "include them, load other instruments of that market for those days."
        )


def _survivors(
    snapshot: Snapshot, instruments: pl.DataFrame, members: pl.DataFrame, universe: str | None
) -> Iterator[str]:
    reached = by_market(last_days(instruments))
    lagging = pl.col("last") < reached - pl.duration(days=30)
    gone = instruments.filter(pl.col("delisted").is_not_null() | lagging)[ID]
    leavers = len({*gone, *members.filter(pl.col("left") < date.max)[ID]})
    subject = f"The universe {universe}" if universe else "The lake"
    effect = (
        "Instruments that failed or were dropped are missing, so this survivorship bias makes buying look "
        "better than it was."
    )
    if not leavers:
        yield f"{subject} holds only today's members. {effect}"
    elif leavers < _FEW_LEAVERS * instruments.height:
        yield f"{subject} is nearly all today's members: {leavers:,} of {instruments.height:,} left. {effect}"
    elif universe and (members["joined"] == date.min).all():
        yield f"{subject} has no joining dates, so its members are also studied before they joined."
    removed = snapshot.read(tables.INSTRUMENTS).filter(~SCANNED)
    if removed.height:
        yield (
            f"Removed instruments are not studied: {name_some(removed['symbol'])}. If one stopped "
            "trading, mark it with `mdlake delist` to include its history."
        )


def _large_moves(trades: pl.DataFrame) -> Iterator[str]:
    moved = trades.filter("large_move").sort(pl.col("return").abs(), descending=True, maintain_order=True)
    if moved.height:
        names = [
            f"{name} {gain:+.0%} from {day}" for name, gain, day in moved["symbol", "return", "signal"].rows()
        ]
        yield (
            f"A large move that no split or dividend explains affects {_share(moved, trades)}: "
            f"{name_some(names, 3)}. They are counted, but the cause could be a split or spin-off that the "
            "lake lacks."
        )


def _endings(trades: pl.DataFrame) -> Iterator[str]:
    ended = trades.filter(pl.col("status").is_in([Status.DELISTED.value, Status.STOPPED.value]))
    if ended.height:
        yield (
            f"The bars end before the exit day for {_share(ended, trades)}: {_symbols(ended)}. They are "
            "valued at their last close, though a shareholder may have received less."
        )


def _dividends(snapshot: Snapshot, trades: pl.DataFrame, instruments: pl.DataFrame) -> Iterator[str]:
    shares = trades.join(instruments.filter(asset_class=AssetClass.EQUITY.value), ID, "semi").with_row_index()
    covered = snapshot.read(tables.ACTION_COVERAGE).filter(kind=ActionKind.DIVIDEND.value)
    known = shares.select("index", ID, "entry_date", "exit_date").join(
        covered.select(ID, "first", "last"), ID
    )
    known = known.filter(pl.col("first") <= pl.col("entry_date"), pl.col("exit_date") <= pl.col("last"))
    if (unknown := shares.join(known, "index", "anti")).height:
        yield (
            f"Dividends are unknown for {_share(unknown, trades)}. Unless the prices came adjusted for them, "
            "those returns leave dividends out."
        )


def _benchmarks(trades: pl.DataFrame, instruments: pl.DataFrame) -> Iterator[str]:
    if (lacking := trades.filter(pl.col("excess_benchmark").is_null())).height:
        names = instruments.join(lacking, ID, "semi")["benchmark"].drop_nulls().unique().sort().to_list()
        advice = f" Load the daily opens and closes of {name_some(names)}." if names else ""
        yield f"The benchmark's return is missing for {_share(lacking, trades)}.{advice}"


def _share(part: pl.DataFrame, trades: pl.DataFrame) -> str:
    return "every pick" if part.height == trades.height else f"{part.height:,} of {trades.height:,} picks"


def _symbols(trades: pl.DataFrame) -> str:
    return name_some(trades["symbol"].unique().sort())
