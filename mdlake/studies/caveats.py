"""Warnings on studies, backtests and factors: what limited the coverage, and what could bias the figures."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import cast

import numpy as np
import polars as pl

from mdlake.catalog.notes import WATCHLIST
from mdlake.ledger.doubts import open_doubts
from mdlake.model.enums import ActionKind, AssetClass
from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.schemas import ID
from mdlake.model.text import counted, name_some
from mdlake.research.scan_days import SCANNED, by_market, last_days
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.studies.objections import FEWEST_TRADES
from mdlake.studies.price_grid import Grid
from mdlake.studies.verdicts import Rating

_SURVIVORS_ONLY = (
    "Instruments that failed or were dropped are missing, so this survivorship bias makes buying look better "
    "than it was."
)
_FEW_LEAVERS = 0.05
_MANY_PENDING = 0.02
_LOW_PRICE = 0.5  # of the peers' median
_LONG_UNRECORDED = timedelta(days=365)
_LONG_WARM_UP = 0.1  # as a fraction of the bars


def limits(
    snapshot: Snapshot,
    instruments: pl.DataFrame,
    members: pl.DataFrame,
    warm_up: int,
    dates: tuple[date | None, date | None],
    universe: str | None,
) -> Iterator[str]:
    """Describe how bars and memberships limit the study. `instruments` are the members with daily bars."""
    start, end = dates
    since = start or cast(date | None, instruments["first"].min()) or date.min
    stays = members.filter(pl.col("joined") <= (end or date.max), pl.col("left") >= since)
    # A past member's ticker may have bars that all come from other years.
    priced = stays.join(instruments.select(ID, "first", "last"), ID)
    priced = priced.filter(
        pl.col("first") <= pl.col("left"), pl.col("last") >= pl.col("joined") - LONGEST_CLOSURE
    )
    listed = snapshot.read(tables.INSTRUMENTS, stays[ID])
    if (lacking := listed.join(priced, ID, "anti")).height:
        past = lacking.join(stays.filter(left=date.max), ID, "anti").height
        bias = f" Leaving out past members ({past:,} of them) makes buying look better than it was." * bool(
            past
        )
        yield (
            f"{lacking.height:,} of {listed.height:,} instruments have no daily "
            f"bars{' while they were members' * bool(past)} and are not studied: {symbols(lacking)}.{bias} "
            "If `mdlake refresh` does not find their bars, use another provider or `mdlake import`."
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


def of_study(
    grid: Grid, trades: pl.DataFrame, instruments: pl.DataFrame, members: pl.DataFrame
) -> Iterator[str]:
    """Describe what in the data could make a study look better or worse than it really was."""
    if trades.is_empty():
        return
    # Keep one trade for each pick: the longest that has a result.
    judged = trades.drop_nulls("return").unique([ID, "signal"], keep="last", maintain_order=True)
    yield from _without_opens(trades.filter(horizon=trades["horizon"][0]))
    yield from _without_peers(judged)
    yield from _unfinished(trades.filter(horizon=trades["horizon"][-1]))
    yield from (
        of_trades(grid, judged, instruments, members)
        if judged.height
        else survivors(grid, instruments, members)
    )
    yield from _benchmarks(judged, instruments)


def of_trades(
    grid: Grid, trades: pl.DataFrame, instruments: pl.DataFrame, members: pl.DataFrame
) -> Iterator[str]:
    """Give the warnings that a study's trades and a backtest's have in common."""
    if trades.height:
        yield from survivors(grid, instruments, members)
        yield from before_joining(grid, trades.group_by(ID).agg(since=pl.min("signal")))
        yield from _low_prices(grid, trades)
        yield from _large_moves(trades)
        yield from _endings(trades)
        yield from _dividends(grid.snapshot, trades, instruments)


def qualified(verdict: str, rating: Rating, warnings: list[str]) -> str:
    """Keep a favourable verdict on survivors from being read alone."""
    biased = rating is Rating.FAVOURABLE and any(each.endswith(_SURVIVORS_ONLY) for each in warnings)
    return verdict + " But only survivors were tested, and that alone can give such a result." * biased


def doubts(snapshot: Snapshot, ids: pl.Series, used_as: str) -> Iterator[str]:
    if (doubted := open_doubts(snapshot, ids.unique())).height:
        yield (
            f"The prices of {counted(doubted[ID].n_unique(), f'{used_as} instrument')} are in doubt: "
            f"{symbols(doubted)}. `mdlake status` says why, and how to settle it."
        )


def unknown_dividends(snapshot: Snapshot, instruments: pl.DataFrame) -> Iterator[str]:
    covered = snapshot.read(tables.ACTION_COVERAGE).filter(kind=ActionKind.DIVIDEND.value)
    if count := instruments.filter(asset_class=AssetClass.EQUITY.value).join(covered, ID, "anti").height:
        which = (
            "every instrument"
            if count == instruments.height
            else f"{count:,} of {instruments.height:,} instruments"
        )
        yield (
            f"Dividends are unknown for {which}. Unless the prices came "
            "adjusted for them, those returns leave dividends out."
        )


def _unfinished(picks: pl.DataFrame) -> Iterator[str]:
    """Warn if a rule has closed some recent trades early, since those that it left open are not counted."""
    pending = picks.filter(status="pending").drop_nulls("entry")
    if (
        pending.height > _MANY_PENDING * picks.height
        and picks["reason"].is_in(["exit", "stop", "target"]).any()
    ):
        yield (
            f"{_share(pending, picks).capitalize()} are still open and are not counted, though a rule may "
            "have closed only the winners or only the losers. Use a shorter horizon or an earlier --end."
        )


def _without_opens(picks: pl.DataFrame) -> Iterator[str]:
    if (lacking := picks.filter("no_open")).height:
        yield (
            f"There is no open to enter at for {_share(lacking, picks)}: {symbols(lacking)}. They are not "
            "counted. To include them, load bars that have an open."
        )


def _without_peers(picks: pl.DataFrame) -> Iterator[str]:
    alone, compared = picks.filter(pl.col("excess_universe").is_null()), picks.drop_nulls("excess_universe")
    if alone.height and compared.height:
        yield (
            f"The verdict is based on the signals from {compared['signal'][0]} to {compared['signal'][-1]}. "
            f"It leaves out {_share(alone, picks)}, which had no peers on their days: {symbols(alone)}. To "
            "include them, load other instruments of that market for those days."
        )


def before_joining(grid: Grid, used: pl.DataFrame) -> Iterator[str]:
    """Point to the index that most of the lake came from, if members are used before they joined it.

    `used` has the `since` day of each instrument that was picked or ranked.
    """
    if grid.universe:
        return
    stays = grid.snapshot.read(tables.MEMBERS).join(grid.instruments, ID, "semi")
    joins = stays.group_by("universe", ID).agg(joined=pl.col("first").fill_null(date.min).min())
    joins = joins.filter(pl.col("universe") != WATCHLIST).join(used, ID, "left")
    early = pl.col("joined") > pl.col("since") + LONGEST_CLOSURE
    for name, members, count in sorted(joins.group_by("universe").agg(pl.len(), early.sum()).rows()):
        if count and 2 * members > grid.instruments.height:
            yield (
                f"This includes {counted(count, 'instrument')} before joining {name}. Stocks join an index "
                f"after doing well, so buying looks better than it was. Add `--universe {name}`."
            )


def survivors(grid: Grid, instruments: pl.DataFrame, members: pl.DataFrame) -> Iterator[str]:
    snapshot, universe = grid.snapshot, grid.universe
    reached = by_market(last_days(instruments))
    lagging = pl.col("last") < reached - pl.duration(days=30)
    gone = instruments.filter(pl.col("delisted").is_not_null() | lagging)[ID]
    leavers = len({*gone, *members.filter(pl.col("left") < date.max)[ID]})
    undated = members["joined"] == date.min
    recorded = cast(date, pl.concat([members["joined"].filter(~undated), members["left"]]).min())
    subject = f"The universe {universe}" if universe else "The lake"
    if not leavers:
        yield f"{subject} holds only today's members. {_SURVIVORS_ONLY}"
    elif leavers < _FEW_LEAVERS * instruments.height:
        yield (
            f"{subject} is nearly all today's members: {leavers:,} of {instruments.height:,} left. "
            f"{_SURVIVORS_ONLY}"
        )
    elif (
        universe
        and 2 * undated.sum() > len(undated)
        and grid.days[0] + _LONG_UNRECORDED < recorded < date.max
    ):
        yield (
            f"{subject} records no change before {recorded}, so until then it holds only that day's members. "
            f"{_SURVIVORS_ONLY}"
        )
    elif universe and (members["joined"] == date.min).all():
        yield f"{subject} has no joining dates, so its members are also studied before they joined."
    with_bars = snapshot.read(tables.SERIES).drop_nulls("first")
    removed = snapshot.read(tables.INSTRUMENTS).filter(~SCANNED).join(with_bars, ID, "semi")
    if universe:
        removed = removed.join(snapshot.read(tables.MEMBERS).filter(universe=universe), ID, "semi")
    if removed.height:
        yield (
            f"Removed instruments are not studied: {name_some(removed['symbol'])}. If one stopped "
            "trading, mark it with `mdlake delist` to include its history."
        )


def _low_prices(grid: Grid, trades: pl.DataFrame) -> Iterator[str]:
    """Warn if the picks are far cheaper than their peers were on the same days."""
    stocks = grid.instruments.filter(asset_class=AssetClass.EQUITY.value)
    picks = trades.join(stocks.select(ID, "currency"), ID, maintain_order="left")
    currency = picks["currency"].mode().sort().first()
    if (picks := picks.filter(pl.col("currency").eq_missing(currency))).height < FEWEST_TRADES:
        return
    sample = picks.gather_every(picks.height // FEWEST_TRADES)
    peers, days = stocks.filter(pl.col("currency").eq_missing(currency))["row"], sample["entry_date"]
    rows, days = (each.ravel() for each in np.meshgrid(peers.to_numpy(), grid.on_or_after(days)))
    listed = (grid.prices.first[rows] <= days) & (days <= grid.prices.last[rows])
    rows, days = rows[listed], days[listed]
    prices = grid.as_traded(grid.prices.closes[grid.cells(rows, days)], rows, days)
    own, usual = float(np.median(picks["entry"])), float(np.nanmedian(prices))
    if own < _LOW_PRICE * usual:
        covered = grid.snapshot.read(tables.ACTION_COVERAGE).filter(kind=ActionKind.SPLIT.value)
        unknown = picks.join(covered, ID, "anti")
        yield (
            f"The picks are low-priced, at a median of {own:,.2f} against their peers' {usual:,.2f}. Such "
            "stocks cost more to trade, and gain most from leaving out those that failed."
        ) + (
            f" Splits are unknown for {_share(unknown, picks)}, and in prices that came adjusted, a low "
            "price can give away a later split."
        ) * bool(unknown.height)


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
    ended = trades.filter(pl.col("reason").is_in(["delisted", "data ended"]))
    if ended.height:
        yield (
            f"The bars end before the exit day for {_share(ended, trades)}: {symbols(ended)}. They are "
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


def symbols(rows: pl.DataFrame) -> str:
    return name_some(rows["symbol"].unique().sort())
