"""What in the data could make a study look better or worse than the truth."""

from collections.abc import Iterator
from datetime import date
from typing import cast

import polars as pl

from mdlake.model.enums import ActionKind, AssetClass
from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.schemas import ID
from mdlake.research.scan_days import SCANNED, last_days
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.studies.population import some
from mdlake.studies.trades import Status

_FEW_LEAVERS = 0.05


def caveats(
    snapshot: Snapshot,
    trades: pl.DataFrame,
    instruments: pl.DataFrame,
    members: pl.DataFrame,
    universe: str | None,
) -> list[str]:
    if trades.is_empty():
        return []
    # One trade for each pick: its longest that has a result.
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
    if (bare := picks.filter("no_open")).height:
        yield (
            f"There is no open to enter at for {_share(bare, picks)}: {_symbols(bare)}. They are not "
            "counted. To lift this, load bars that have an open."
        )


def _without_peers(picks: pl.DataFrame) -> Iterator[str]:
    alone, compared = picks.filter(pl.col("excess_universe").is_null()), picks.drop_nulls("excess_universe")
    if alone.height and compared.height:
        yield (
            f"The verdict rests on the signals from {compared['signal'][0]} to {compared['signal'][-1]}. It "
            f"leaves out {_share(alone, picks)}, which had no peers on their days: {_symbols(alone)}. To "
            "lift this, load other instruments of that market for those days."
        )


def _survivors(
    snapshot: Snapshot, instruments: pl.DataFrame, members: pl.DataFrame, universe: str | None
) -> Iterator[str]:
    reached = pl.col("market").replace_strict(last_days(instruments))
    lagging = pl.col("last") < reached - pl.duration(days=30)
    gone = instruments.filter(pl.col("delisted").is_not_null() | lagging)[ID]
    leavers = len({*gone, *members.filter(pl.col("left") < date.max)[ID]})
    subject = f"The universe {universe}" if universe else "The lake"
    effect = "Names that failed or were dropped are missing, so buying looks better than it was."
    if not leavers:
        yield f"{subject} holds only today's members. {effect}"
    elif leavers < _FEW_LEAVERS * instruments.height:
        yield f"{subject} is nearly all today's members: {leavers:,} of {instruments.height:,} left. {effect}"
    elif universe and (members["joined"] == date.min).all():
        yield f"{subject} has no joining dates, so names count from before they were chosen."
    removed = snapshot.read(tables.INSTRUMENTS).filter(~SCANNED)
    if removed.height:
        yield (
            f"Removed instruments are not studied: {some(removed['symbol'].to_list())}. "
            "Mark one that stopped trading with `mdlake delist`, and its past counts."
        )


def _large_moves(trades: pl.DataFrame) -> Iterator[str]:
    moved = trades.filter("large_move").sort(pl.col("return").abs(), descending=True, maintain_order=True)
    if moved.height:
        names = [
            f"{name} {gain:+.0%} from {day}" for name, gain, day in moved["symbol", "return", "signal"].rows()
        ]
        yield (
            f"A large move that no action explains lies inside {_share(moved, trades)}: {some(names, 3)}. "
            "They are counted. A split or spin-off that the lake lacks would look just so."
        )


def _endings(trades: pl.DataFrame) -> Iterator[str]:
    ended = trades.filter(pl.col("status").is_in([Status.DELISTED.value, Status.STOPPED.value]))
    if ended.height:
        yield (
            f"The bars end inside {_share(ended, trades)}: {_symbols(ended)}. They are counted at their last "
            "close, though a holder may have got less."
        )


def _dividends(snapshot: Snapshot, trades: pl.DataFrame, instruments: pl.DataFrame) -> Iterator[str]:
    shares = trades.join(instruments.filter(asset_class=AssetClass.EQUITY.value), ID, "semi").with_row_index()
    covered = snapshot.read(tables.ACTION_COVERAGE).filter(kind=ActionKind.DIVIDEND.value)
    known = shares.select("index", ID, "entry_date", "exit_date").join(
        covered.select(ID, "first", "last"), ID
    )
    known = known.filter(pl.col("first") <= pl.col("entry_date"), pl.col("exit_date") <= pl.col("last"))
    if (blind := shares.join(known, "index", "anti")).height:
        yield (
            f"Dividends are unknown for {_share(blind, trades)}. Unless the prices came adjusted for them, "
            "those returns leave dividends out."
        )


def _benchmarks(trades: pl.DataFrame, instruments: pl.DataFrame) -> Iterator[str]:
    if (bare := trades.filter(pl.col("excess_benchmark").is_null())).height:
        names = instruments.join(bare, ID, "semi")["benchmark"].drop_nulls().unique().sort().to_list()
        advice = f" Load the daily opens and closes of {some(names)}." if names else ""
        yield f"The benchmark's return is missing for {_share(bare, trades)}.{advice}"


def _share(part: pl.DataFrame, trades: pl.DataFrame) -> str:
    return "every pick" if part.height == trades.height else f"{part.height:,} of {trades.height:,} picks"


def _symbols(trades: pl.DataFrame) -> str:
    return some(trades["symbol"].unique().sort().to_list())


# What kept a study from covering all the days and instruments that were asked for.


_LONG_WARM_UP = 0.1  # as a share of the bars


def limits(
    snapshot: Snapshot,
    instruments: pl.DataFrame,
    members: pl.DataFrame,
    warm_up: int,
    start: date | None,
    universe: str | None,
) -> Iterator[str]:
    """Describe the limits that bars and memberships set. `instruments` are the members with daily bars."""
    bare = snapshot.read(tables.INSTRUMENTS, members[ID]).join(instruments, ID, "anti")["symbol"].sort()
    if len(bare):
        yield (
            f"{len(bare):,} of {len(bare) + instruments.height:,} instruments have no daily bars and are not "
            f"studied: {some(bare.to_list())}. Load theirs with `mdlake refresh` or `mdlake import`."
        )
    if instruments.is_empty():
        return
    # The middle instrument speaks for all, so that one long series does not hide a limit.
    first, last, bars = instruments.select(
        pl.col("first", "last", "bars").sort().get(instruments.height // 2)
    ).row(0)
    joined, asked = cast(date, members["joined"].min()), max(start or first, first)
    warm = first + (last - first) * min(warm_up / bars, 1)
    if joined - asked > LONGEST_CLOSURE:
        yield (
            f"The universe {universe} limits the span: it has no member before {joined}, though the bars "
            f"begin on {first}. To lift this, load earlier memberships with `mdlake universe`."
        )
    elif start and first - start > LONGEST_CLOSURE:
        yield (
            f"The bars limit the span: most instruments have none before {first}. To lift this, load earlier "
            f"ones with `mdlake refresh --start {start}` or `mdlake import`."
        )
    elif warm - asked > (last - asked) * _LONG_WARM_UP and warm > asked:
        yield (
            f"Warming up limits the span: the scan needs {warm_up + 1:,} bars, and most instruments have "
            f"{bars:,}, from {first}. To lift this, load earlier bars or shorten its longest window."
        )
