"""Setting or removing one bar or action. A fix outranks every source, so no later fetch takes it back."""

from collections.abc import Mapping
from datetime import date, datetime

import polars as pl

from mdlake.config import GateSettings
from mdlake.ingest import doubts, gate, quarantine
from mdlake.ingest.actions import KEY, twins
from mdlake.ingest.editing import Edit
from mdlake.ingest.faults import FLAGS_AS_TEXT, Fault
from mdlake.ingest.ledger import Run
from mdlake.ingest.stamps import stamp
from mdlake.ingest.window import read_window, spans_of
from mdlake.jobs.repair.split_check import with_restated_prices
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID, OHLCV, PRICES
from mdlake.model.terms import ActionKind, AssetClass, Basis, Rank
from mdlake.model.timeframes import Timeframe
from mdlake.model.wording import name_some
from mdlake.store import tables
from mdlake.store.transaction import Transaction

_ANOTHER_SCALE = 0.35
_LARGEST_RATIO = 10_000_000
_FIXED = {"source": pl.lit("fix"), "rank": pl.lit(Rank.FIX.value)}


def set_bar(
    tx: Transaction,
    run: Run,
    rules: GateSettings,
    instrument_id: int,
    timeframe: Timeframe,
    when: date | datetime,
    values: Mapping[str, float],
) -> Edit:
    """Values that are not given come from the stored bar, or else from its row in quarantine."""
    instrument = tx.read(tables.INSTRUMENTS, [instrument_id])
    place, table = _place(instrument, timeframe, when), tables.bars(timeframe)
    held = (
        tx.read(tables.QUARANTINE, [instrument_id])
        .filter(timeframe=timeframe.value)
        .sort("run", descending=True)
    )
    known = [
        _stored(tx, timeframe, place),
        table.conform(held.join(place, table.key, "semi")),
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
    window = read_window(tx, timeframe, spans_of(place))
    bar = gate.allow_close_only(bar, window, timeframe.key)
    market, asset_class = MARKETS[instrument["market"].item()], AssetClass(instrument["asset_class"].item())
    lenient = GateSettings(rounding=rules.rounding)
    sound, faulty = gate.screen(
        bar, timeframe, market, asset_class, lenient, run.clock(), place[ID].clear(), False
    )
    if sound.is_empty():
        missing = [name for name in PRICES if bar[name].item() is None]
        if missing and faulty["fault"].item() in (Fault.MISSING_PRICE.name, Fault.EMPTY_ROW.name):
            raise UsageError(f"The lake has no {', '.join(missing)} for {when}. Give all four prices.")
        prices = ", ".join(f"{name} {bar[name].item()}" for name in OHLCV)
        raise UsageError(
            f"That bar would not pass the gate: {Fault[faulty['fault'].item()].reason} ({prices})."
        )
    sound = _on_its_neighbours_scale(sound, window, timeframe.key)
    quarantine.supersede(tx, sound.with_columns(timeframe=pl.lit(timeframe.value)), run.number)
    return Edit(put_bars={timeframe: sound.with_columns(FLAGS_AS_TEXT)})


def remove_bar(
    tx: Transaction, run: Run, instrument_id: int, timeframe: Timeframe, when: date | datetime
) -> Edit:
    place = _place(tx.read(tables.INSTRUMENTS, [instrument_id]), timeframe, when)
    if _stored(tx, timeframe, place).is_empty():
        raise UsageError(f"There is no {timeframe} bar at {when} to remove. Check the date and --timeframe.")
    tx.append(tables.REMOVALS, place.with_columns(timeframe=pl.lit(timeframe.value), run=run.number))
    return Edit(remove_bars={timeframe: place})


def set_actions(
    tx: Transaction, run: Run, instrument_id: int, day: date, values: Mapping[str, float]
) -> Edit:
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
    quarantine.supersede(tx, actions, run.number)
    # Giving a known action its right date must not leave it on the wrong one too.
    misdated = twins(tx.read(tables.ACTIONS, [instrument_id]), actions).join(actions, KEY, "anti")
    return with_restated_prices(tx, instrument_id, Edit(put_actions=actions, remove_actions=misdated))


def remove_action(tx: Transaction, run: Run, instrument_id: int, day: date, kind: ActionKind) -> Edit:
    action = tx.read(tables.ACTIONS, [instrument_id], day, day).filter(kind=kind.value)
    if action.is_empty():
        raise UsageError(f"There is no {kind} on {day} to remove. `mdlake sql 'from actions'` lists them.")
    tx.append(tables.REMOVALS, action.with_columns(run=run.number))
    return with_restated_prices(tx, instrument_id, Edit(remove_actions=action))


def confirm(tx: Transaction, run: Run, instrument_id: int, day: date) -> Edit:
    """Settle the doubts about a day, on the user's word that the stored prices are right."""
    shown = doubts.open_doubts(tx, [instrument_id])
    if day not in shown["date"]:
        days = name_some([str(each) for each in shown["date"].unique().sort()])
        where = f"There is on {days}." if days else "`mdlake status` lists the instruments in doubt."
        raise UsageError(f"There is no doubt about {day} to settle. {where}")
    doubts.settle(tx, tx.read(tables.DOUBTS, [instrument_id], day, day).filter(doubts.IS_OPEN), run.number)
    run.amend(tx, message=f"The prices of {shown['symbol'][0]} on {day} are no longer in doubt.")
    return Edit()


def _on_its_neighbours_scale(bar: pl.DataFrame, window: pl.DataFrame, key: str) -> pl.DataFrame:
    """Among bars that came in adjusted, a fix is adjusted like them, and is restated with them later."""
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


def _place(instrument: pl.DataFrame, timeframe: Timeframe, when: date | datetime) -> pl.DataFrame:
    if timeframe.intraday != isinstance(when, datetime):
        wanted = "its opening time, like '2024-03-01 09:30'" if timeframe.intraday else "its date alone"
        raise UsageError(f"Name a {timeframe} bar by {wanted}, or give the right --timeframe.")
    place = stamp(instrument.select(ID, pl.lit(when).alias(timeframe.key)), timeframe, instrument)
    if place[timeframe.key].item() is None:
        raise UsageError(f"{when} falls in a clock change. Add its UTC offset, like -05:00.")
    return place


def _stored(tx: Transaction, timeframe: Timeframe, place: pl.DataFrame) -> pl.DataFrame:
    table, day = tables.bars(timeframe), place["date"].item()
    return tx.read(table, place[ID], day, day).join(place, table.key, "semi")
