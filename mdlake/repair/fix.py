"""Setting or removing one bar or action. A fix outranks every source, so no later fetch overwrites it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import cast

import polars as pl

from mdlake.catalog.resolver import resolve
from mdlake.config import GateSettings
from mdlake.ingest import quarantine, rescaling
from mdlake.ingest.actions import KEY, twins
from mdlake.ingest.checks.bars import allow_close_only, screen
from mdlake.ingest.edit import Edit
from mdlake.ledger import doubts
from mdlake.ledger.report import Report
from mdlake.model.arguments import as_stored_date
from mdlake.model.calendars import with_time_columns
from mdlake.model.enums import ActionKind, AssetClass, Basis, Rank
from mdlake.model.errors import UsageError
from mdlake.model.faults import FLAGS_AS_TEXT, REGULAR, Fault
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID, OHLCV, PRICES
from mdlake.model.text import name_some
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.run import Kind, start_run
from mdlake.prices import factors
from mdlake.prices.factors import IS_DIVIDEND, IS_SPLIT
from mdlake.prices.unadjust import CAME_ADJUSTED, MEASURABLE, rescale
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction
from mdlake.store.window import read_window, spans_of

_DAY, _MOVE = pl.col("date"), pl.col("move")
# How far from its day a source may have begun, or ended, its scaling by a split.
_NEAR = timedelta(days=45)
_ANOTHER_SCALE = 0.35
_LARGEST_RATIO = 10_000_000
_FIXED = {"source": pl.lit("fix"), "rank": pl.lit(Rank.FIX.value)}


def fix(
    context: Context,
    symbol: str,
    when: date | datetime,
    timeframe: Timeframe,
    values: Mapping[str, float],
    remove: str | None,
    confirm: bool,
) -> Report:
    """Set a bar or an action, remove one, or confirm a day's prices, as a run of its own."""
    day = cast(date, as_stored_date(when))
    [instrument_id] = resolve(context.store.snapshot(), [symbol], day, day)
    prices = {name: value for name, value in values.items() if name in OHLCV}
    actions = {ActionKind(name).value: value for name, value in values.items() if name not in OHLCV}
    if bool(prices) + bool(actions) + bool(remove) + confirm != 1:
        raise UsageError(
            "A fix does one thing: give a bar's values, an action's value, what to remove, or --confirm."
        )
    with start_run(context, "fix", Kind.EDIT) as run, run.last_commit() as commit:
        if confirm:
            edit = _confirm(commit, instrument_id, day)
        elif prices:
            edit = _set_bar(commit, instrument_id, timeframe, when, prices)
        elif actions:
            edit = _set_actions(commit, instrument_id, day, actions)
        elif remove == "bar":
            edit = _remove_bar(commit, instrument_id, timeframe, when)
        else:
            edit = _remove_action(commit, instrument_id, day, ActionKind(str(remove)))
        commit.edit(edit)
        # The user has now decided between the provider and its fallback.
        disputes = commit.tx.read(tables.DOUBTS, [instrument_id], day, day).filter(
            doubts.IS_OPEN, not timeframe.intraday, cause=doubts.Cause.DISPUTED.label
        )
        doubts.settle(commit.tx, disputes, commit.run)
    return run.report


def _set_bar(
    commit: Commit,
    instrument_id: int,
    timeframe: Timeframe,
    when: date | datetime,
    values: Mapping[str, float],
) -> Edit:
    """Set a bar. Values that are not given come from the stored bar, or else from quarantine."""
    instrument = commit.tx.read(tables.INSTRUMENTS, [instrument_id])
    place, table = _bar_key(instrument, timeframe, when), tables.bars(timeframe)
    quarantined = (
        commit.tx.read(tables.QUARANTINE, [instrument_id])
        .filter(timeframe=timeframe.value)
        .sort("run", descending=True)
    )
    known = [
        _stored(commit.tx, timeframe, place),
        table.conform(quarantined.join(place, table.key, "semi")),
        table.conform(place),
    ]
    bar = (
        pl.concat(known)
        .head(1)
        .with_columns(
            pl.col("basis").fill_null(Basis.TRADED.value),
            **{name: pl.lit(value, pl.Float64) for name, value in values.items()},
            **_FIXED,
        )
    )
    window = read_window(commit.tx, timeframe, spans_of(place))
    bar = allow_close_only(bar, window, timeframe.key)
    market, asset_class = MARKETS[instrument["market"].item()], AssetClass(instrument["asset_class"].item())
    lenient = GateSettings(rounding=commit.settings.gate.rounding)
    valid, faulty = screen(
        bar, timeframe, market, asset_class, lenient, commit.clock(), place[ID].clear(), False
    )
    if valid.is_empty():
        missing = [name for name in PRICES if bar[name].item() is None]
        if missing and faulty["fault"].item() in (Fault.MISSING_PRICE.name, Fault.EMPTY_ROW.name):
            raise UsageError(f"The lake has no {', '.join(missing)} for {when}. Give all four prices.")
        prices = ", ".join(f"{name} {bar[name].item()}" for name in OHLCV)
        raise UsageError(
            f"That bar would not pass the gate: {Fault[faulty['fault'].item()].reason} ({prices})."
        )
    valid = _on_its_neighbours_scale(valid, window, timeframe.key)
    quarantine.supersede(commit.tx, valid.with_columns(timeframe=pl.lit(timeframe.value)), commit.run)
    return Edit(put_bars={timeframe: valid.with_columns(FLAGS_AS_TEXT)})


def _remove_bar(commit: Commit, instrument_id: int, timeframe: Timeframe, when: date | datetime) -> Edit:
    place = _bar_key(commit.tx.read(tables.INSTRUMENTS, [instrument_id]), timeframe, when)
    if _stored(commit.tx, timeframe, place).is_empty():
        raise UsageError(f"There is no {timeframe} bar at {when} to remove. Check the date and --timeframe.")
    commit.tx.append(tables.REMOVALS, place.with_columns(timeframe=pl.lit(timeframe.value), run=commit.run))
    return Edit(remove_bars={timeframe: place})


def _set_actions(commit: Commit, instrument_id: int, day: date, values: Mapping[str, float]) -> Edit:
    for kind, value in values.items():
        if not 0 < value < float("inf"):
            raise UsageError(f"A {kind} must be a number above 0. To take one away, use --remove {kind}.")
        if kind != ActionKind.DIVIDEND and not 1 / _LARGEST_RATIO <= value <= _LARGEST_RATIO:
            raise UsageError(
                f"A {kind} of {value:g} cannot be right. "
                f"Give one between 1/{_LARGEST_RATIO:,} and {_LARGEST_RATIO:,}."
            )
    rows = pl.DataFrame(
        {ID: instrument_id, "date": day, "kind": list(values), "value": list(map(float, values.values()))}
    )
    actions = tables.ACTIONS.conform(rows.with_columns(**_FIXED))
    quarantine.supersede(commit.tx, actions, commit.run)
    # Giving a known action its right date must not leave it on the wrong one too.
    misdated = twins(commit.tx.read(tables.ACTIONS, [instrument_id]), actions).join(actions, KEY, "anti")
    return with_restated_prices(commit.tx, instrument_id, Edit(put_actions=actions, remove_actions=misdated))


def _remove_action(commit: Commit, instrument_id: int, day: date, kind: ActionKind) -> Edit:
    action = commit.tx.read(tables.ACTIONS, [instrument_id], day, day).filter(kind=kind.value)
    if action.is_empty():
        raise UsageError(f"There is no {kind} on {day} to remove. `mdlake sql 'from actions'` lists them.")
    commit.tx.append(tables.REMOVALS, action.with_columns(run=commit.run))
    return with_restated_prices(commit.tx, instrument_id, Edit(remove_actions=action))


def _confirm(commit: Commit, instrument_id: int, day: date) -> Edit:
    """Settle the doubts about a day, because the user says that the stored prices are right."""
    shown = doubts.open_doubts(commit.tx, [instrument_id])
    if day not in shown["date"]:
        days = name_some([str(each) for each in shown["date"].unique().sort()])
        where = f"There is on {days}." if days else "`mdlake status` lists the instruments in doubt."
        raise UsageError(f"There is no doubt about {day} to settle. {where}")
    doubts.settle(
        commit.tx, commit.tx.read(tables.DOUBTS, [instrument_id], day, day).filter(doubts.IS_OPEN), commit.run
    )
    commit.log.set(message=f"The prices of {shown['symbol'][0]} on {day} are no longer in doubt.")
    return Edit()


def _bar_key(instrument: pl.DataFrame, timeframe: Timeframe, when: date | datetime) -> pl.DataFrame:
    if timeframe.intraday != isinstance(when, datetime):
        wanted = "its opening time, like '2024-03-01 09:30'" if timeframe.intraday else "its date alone"
        raise UsageError(f"Name a {timeframe} bar by {wanted}, or give the right --timeframe.")
    place = with_time_columns(instrument.select(ID, pl.lit(when).alias(timeframe.key)), timeframe, instrument)
    if place[timeframe.key].item() is None:
        raise UsageError(f"{when} falls in a clock change. Add its UTC offset, like -05:00.")
    return place


def _stored(tx: Transaction, timeframe: Timeframe, place: pl.DataFrame) -> pl.DataFrame:
    table, day = tables.bars(timeframe), place["date"].item()
    return tx.read(table, place[ID], day, day).join(place, table.key, "semi")


def _on_its_neighbours_scale(bar: pl.DataFrame, window: pl.DataFrame, key: str) -> pl.DataFrame:
    """Mark a fix as adjusted if the bars around it are, so that it is restated with them later."""
    neighbours = window.filter(pl.col(key) != bar[key].item())
    nearest = neighbours.sort((pl.col(key) - bar[key].item()).abs()).head(2)
    if nearest.is_empty() or nearest["adjusted_to"].has_nulls():
        return bar
    apart = (pl.col("close") / bar["close"].item()).log().abs()
    like = nearest.sort(apart).head(1)
    if like.select(apart).item() > _ANOTHER_SCALE:
        raise UsageError(
            f"The bars around it came from a file that may be adjusted, and close near "
            f"{like['close'].item():g}. Give the prices on that scale, or first give the later split with "
            "`mdlake fix --split`."
        )
    return bar.with_columns(like["basis"], adjusted_to=pl.max_horizontal("date", like["adjusted_to"]))


def with_restated_prices(snapshot: Snapshot, instrument_id: int, edit: Edit) -> Edit:
    """Add to an edit of one instrument's actions the bars and dividends that must change with it.

    If the prices do not step on the day of a split that the user gives, their source had already scaled them.
    They are then restated as traded, so that they are not adjusted twice. Removing a split works likewise.
    """
    old = snapshot.read(tables.ACTIONS, [instrument_id])
    put = factors.with_known_steps(edit.put_actions)
    new = pl.concat([old.join(pl.concat([put[KEY], edit.remove_actions[KEY]]), KEY, "anti"), put]).sort(KEY)
    stored = snapshot.read(tables.SERIES, [instrument_id]).filter(pl.col("bars") > 0)["timeframe"]
    timeframe = next(
        (each for each in reversed(Timeframe) if each in stored and each is not Timeframe.W1), None
    )
    if timeframe is None or (changes := _changes(old, new)).is_empty():
        return edit

    bars = snapshot.read(tables.bars(timeframe), [instrument_id])
    closes = bars.filter(REGULAR).unique("date", keep="last", maintain_order=True)
    days = factors.forward(closes, new, "forward_capital").with_columns(
        move=(pl.col("close") * pl.col("forward_capital")).log().diff(), price=1.0, shares=1.0
    )
    given = set(put.filter(~IS_DIVIDEND)["date"])
    for day, growth, shares in changes.iter_rows():
        if (scaled := _scaled_days(days, day, math.log(growth), changes["date"], day in given)) is not None:
            days = days.with_columns(
                price=pl.col("price") * pl.when(scaled).then(growth).otherwise(1.0),
                shares=pl.col("shares") / pl.when(scaled).then(shares).otherwise(1.0),
            )
    ratios = days.filter(pl.col("price").log().abs() > 1e-9).select(*rescaling.RATIOS)
    if ratios.is_empty():
        return edit

    def restated(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.join(ratios, [ID, "date"], maintain_order="left").with_columns(
            rescale(pl.col("price"), pl.col("shares"))
        )

    put_bars = rescaling.rescale_intraday(snapshot, restated(closes), ratios) | {timeframe: restated(bars)}
    dividends = new.filter(IS_DIVIDEND, ~CAME_ADJUSTED, pl.col("rank") != Rank.FIX.value).join(
        ratios, [ID, "date"]
    )
    dividends = tables.ACTIONS.conform(dividends.with_columns(pl.col("value") * pl.col("price")))
    return replace(edit, put_bars=put_bars, put_actions=pl.concat([edit.put_actions, dividends]))


def _changes(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Work out how the edit changes the `growth` of a holding and its number of `shares`, by day."""
    growth = 1 / pl.col("step")
    sides = [old.with_columns(growth=1 / growth), new.with_columns(growth=growth)]
    return (
        pl.concat(sides)
        .filter(~IS_DIVIDEND)
        .group_by("date")
        .agg(pl.col("growth").product(), shares=pl.col("growth").filter(IS_SPLIT).product())
        .filter(pl.col("growth").log().abs() >= MEASURABLE - 1e-9)
        .sort("date")
    )


def _scaled_days(
    days: pl.DataFrame, day: date, size: float, edited: pl.Series, given: bool
) -> pl.Expr | None:
    """Find the days before `day` whose prices are scaled already, by a change whose log is `size`."""
    before, after = days.filter(day > _DAY).tail(1), days.filter(day <= _DAY).head(1)
    # Bars that came in adjusted are restated with every change of actions anyway.
    if before.is_empty() or after.is_empty() or before["adjusted_to"].count():
        return None
    move = after["move"].fill_nan(None).item()
    if move is None:
        return None
    if given and min(abs(move), abs(move - size)) > max(abs(size) / 2, MEASURABLE):
        raise UsageError(
            f"The close goes from {before['close'].item():g} to {after['close'].item():g} on "
            f"{after['date'].item()}, which fits that ratio neither as traded nor as scaled by it. A split "
            "is given as new shares per old, and a factor as what earlier prices are multiplied by."
        )
    if abs(move) <= abs(move - size):
        return None
    steps = days.filter((_MOVE + size).abs() < abs(size) / 4, (_DAY - day).abs() <= _NEAR)
    later = steps.filter(day < _DAY, ~_DAY.is_in(edited.implode()))
    if given and later.height:
        raise UsageError(
            f"The prices do not step on {day}, but they do on {later['date'][0]}. Give that day instead."
        )
    since = steps.filter(day > _DAY, ~_DAY.is_in(edited.implode()))["date"].max() or date.min
    # Another source's earlier bars are as traded if the prices step where they end.
    joins = days.filter(
        pl.col("source") != pl.col("source").shift(), (_MOVE + size).abs() < abs(size) / 4, day > _DAY
    )
    return (
        _DAY.is_between(pl.max_horizontal(pl.lit(since), pl.lit(joins["date"].max(), pl.Date)), day, "left")
        & ~CAME_ADJUSTED
    )
