"""The checks that need only the bar itself: completeness, freshness, validity, consistency and volume.

To add a check, give it a `Fault` in `model/faults.py` and a line among the `tests` in `screen`.
"""

from datetime import date, datetime, timedelta

import polars as pl

from mdlake.config import GateSettings
from mdlake.ingest.plan import Plan
from mdlake.model import calendars
from mdlake.model.enums import AssetClass, Basis, Rank
from mdlake.model.faults import DOUBTS, Fault, Flag, first_fault, set_aside, set_aside_matching
from mdlake.model.markets import MARKETS, Market
from mdlake.model.schemas import CLOSE_SOURCE, HOURLY_BARS, ID, NEXT_OPEN, OHLCV, PRICES
from mdlake.model.timeframes import Timeframe
from mdlake.prices.ordering import in_order
from mdlake.store.snapshot import Snapshot
from mdlake.store.window import read_window, spans_of

_OPEN, _HIGH, _LOW, _CLOSE, _VOLUME = map(pl.col, OHLCV)
_CLOSE_IS_A_FIXING = {AssetClass.FX, AssetClass.FUTURE}
_MAY_BE_NEGATIVE = {AssetClass.FUTURE, AssetClass.MACRO}
_VOLUME_MEANS_LITTLE = {AssetClass.FX, AssetClass.MACRO}
_LAST_DAY = date(2200, 1, 1)
_BESIDES_CLOSE = ["open", "high", "low"]
_CLOSE_ONLY = pl.all_horizontal(pl.col(_BESIDES_CLOSE).is_null())
_ANY_MARKET = ("CRYPTO", AssetClass.CRYPTO.value)  # its calendar needs no loading
_PARTIAL = "partial"  # a column that is true where a bar may lack an open, a high or a low


def validate(snapshot: Snapshot, plan: Plan) -> None:
    """Divide the batch's bars into valid and faulty ones.

    The valid ones come out sorted, with one row for each bar, and in the stored columns.
    """
    batch, bars, timeframe = plan.batch, plan.batch.bars, plan.batch.timeframe
    if batch.rank is Rank.BUILT:
        bars = bars.with_columns(pl.lit(True).alias(_PARTIAL))
    elif (lacking := _incomplete(bars)).height:
        bars = allow_close_only(bars, read_window(snapshot, timeframe, spans_of(lacking)), timeframe.key)
    traded = bars.select(pl.col(ID).filter(_VOLUME > 0).unique()).to_series()
    with_volume = pl.concat([traded, plan.own_series.filter("has_volume")[ID]])
    # An empty batch is screened too, so that it comes out in the right columns.
    groups = plan.instruments.partition_by("market", "asset_class", as_dict=True)
    screened = [
        screen(
            bars if len(groups) == 1 else bars.filter(pl.col(ID).is_in(members[ID].implode())),
            timeframe,
            MARKETS[market],
            AssetClass(asset_class),
            plan.rules,
            plan.now,
            with_volume,
            provisional=batch.fetched,
        )
        for (market, asset_class), members in (groups or {_ANY_MARKET: plan.instruments}).items()
    ]
    valid = in_order(pl.concat(valid for valid, _ in screened), [ID, timeframe.key])
    valid, repeats = _drop_repeats(valid, timeframe.key, plan.rules.strict)
    origin = {
        "source": pl.lit(batch.source),
        "basis": pl.lit(batch.basis.value),
        "adjusted_to": pl.lit(None, pl.Date) if batch.basis is Basis.TRADED else pl.col("adjusted_to"),
        "rank": pl.lit(batch.rank.value, pl.Int8),
        "run": pl.lit(plan.run, pl.Int32),
    }
    faulty = pl.concat([*(faulty for _, faulty in screened), repeats]).with_columns(**origin)
    valid = valid.with_columns(**origin)
    if batch.last_may_be_partial:
        last = (pl.col(ID) == pl.col(ID).shift()) & pl.col(ID).ne_missing(pl.col(ID).shift(-1))
        valid = valid.with_columns(
            rank=pl.when(last).then(pl.lit(Rank.OTHER_IMPORT.value, pl.Int8)).otherwise("rank")
        )
    removals = plan.removals.filter(timeframe=timeframe.value)
    plan.incoming, removed = set_aside_matching(valid, removals, [ID, timeframe.key], Fault.REMOVED)
    plan.faulty = pl.concat([faulty, removed], how="diagonal")


def _incomplete(bars: pl.DataFrame) -> pl.DataFrame:
    """Select the bars that have a close but lack another price."""
    lacking = pl.any_horizontal(pl.col(_BESIDES_CLOSE).fill_nan(None).is_null())
    return bars.filter(lacking, _CLOSE.is_finite(), pl.col("date").is_between(calendars.FIRST_DAY, _LAST_DAY))


def allow_close_only(bars: pl.DataFrame, stored: pl.DataFrame, key: str) -> pl.DataFrame:
    """Let `screen` accept the bars that lack only prices which their series does not have.

    A series has only closes if neither `bars` nor the stored bar before has any other price.
    A bar may also lack the same prices as the stored bar that it would replace.
    """
    bars = bars.with_columns(pl.col(_BESIDES_CLOSE).fill_nan(None))
    earlier = stored.select(ID, key, *_BESIDES_CLOSE, at=key)
    paired = (
        bars.select(ID, key, *_BESIDES_CLOSE, given_close_only=_CLOSE_ONLY.all().over(ID))
        .with_row_index()
        .sort(ID, key)
        .join_asof(earlier, on=key, by=ID, suffix="_old", check_sortedness=False)
        .sort("index")
    )
    alike = pl.all_horizontal(
        pl.col(name).is_null() == pl.col(f"{name}_old").is_null() for name in _BESIDES_CLOSE
    )
    partial = alike & (pl.col("given_close_only") | pl.col("at").eq_missing(pl.col(key)))
    return bars.with_columns(paired.select(partial.alias(_PARTIAL)))


def screen(
    bars: pl.DataFrame,
    timeframe: Timeframe,
    market: Market,
    asset_class: AssetClass,
    rules: GateSettings,
    now: datetime,
    with_volume: pl.Series,
    provisional: bool,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Check one market's bars. Return the valid ones with their `flags`, and the others with their `fault`.

    `with_volume` lists the instruments whose series has volume. `provisional` bars come from a live source,
    whose daily bar still moves for a while after the session closes.
    """
    bars = _with_sessions(bars, timeframe, market).with_columns(pl.col(OHLCV).fill_nan(None))
    bars = _without_zero_opens(bars)
    missing = pl.any_horizontal(
        _CLOSE.is_null(),
        pl.any_horizontal(pl.col(PRICES).is_infinite()),
        pl.any_horizontal(pl.col(_BESIDES_CLOSE).is_null()) & (~pl.col(_PARTIAL) | rules.strict),
    )
    closed_day = ~pl.col("trading") if timeframe is not Timeframe.W1 else pl.lit(False)
    slack = rules.rounding * pl.max_horizontal(_HIGH.abs(), _LOW.abs())
    outside = (pl.max_horizontal(_OPEN, _CLOSE) > _HIGH + slack) | (
        pl.min_horizontal(_OPEN, _CLOSE) < _LOW - slack
    )
    has_volume = pl.col(ID).is_in(with_volume.implode()) & (asset_class not in _VOLUME_MEANS_LITTLE)
    no_trades = _VOLUME.fill_null(0) == 0
    close_source = pl.col(CLOSE_SOURCE) if CLOSE_SOURCE in bars.columns else pl.lit(None, pl.String)
    flags = (
        Flag.NO_VOLUME.where(has_volume & _VOLUME.is_null())
        + Flag.NO_OPEN.where(_OPEN.is_null() & _HIGH.is_not_null())
        + Flag.ZERO_VOLUME.where(has_volume & (_VOLUME == 0))
        + Flag.CLOSED_DAY.where(closed_day)
        + Flag.HOURLY_CLOSE.where(close_source == HOURLY_BARS)
        + Flag.INFERRED_CLOSE.where(close_source == NEXT_OPEN)
        + Flag.OUTSIDE_RANGE.where(outside)
        + Flag.EXTENDED_HOURS.where(_outside_hours(timeframe, market))
    )
    settling = timedelta(minutes=rules.settle_minutes if provisional and not market.round_the_clock else 0)
    tests = (
        (Fault.EMPTY_ROW, pl.all_horizontal(pl.col(PRICES).is_null()) & no_trades),
        *_time_tests(timeframe, market, now, settling),
        (Fault.UNFINISHED, Flag.INFERRED_CLOSE.is_set & _CLOSE.is_null()),
        (Fault.STRAY_TIME, _off_the_grid(bars, timeframe)),
        (Fault.MISSING_PRICE, missing),
        (Fault.NOT_POSITIVE, (pl.min_horizontal(PRICES) <= 0) & (asset_class not in _MAY_BE_NEGATIVE)),
        (Fault.HIGH_BELOW_LOW, _HIGH + slack < _LOW),
        (Fault.BAD_VOLUME, (_VOLUME < 0) | _VOLUME.is_infinite()),
        (Fault.OUTSIDE_RANGE, Flag.OUTSIDE_RANGE.is_set & (asset_class not in _CLOSE_IS_A_FIXING)),
        (Fault.FILLER, closed_day & no_trades & (_HIGH == _LOW)),
        (Fault.LOW_VOLUME, rules.rules(asset_class).min_volume > _VOLUME),
        *((fault, flag.is_set) for flag, fault in DOUBTS.items() if rules.strict),
    )
    # Nearly every row is valid, so the failing test is looked up for the others only.
    failing = pl.any_horizontal(holds for _, holds in tests).fill_null(False)
    marks, fails = bars.lazy().with_columns(flags=flags).select("flags", fails=failing).collect()
    bars = bars.with_columns(marks)
    valid, faulty = (
        bars.filter(~fails) if fails.any() else bars,
        bars.filter(fails).with_columns(first_fault(*tests)),
    )
    working = ["trading", "session_open", "session_close", _PARTIAL, CLOSE_SOURCE]
    return valid.drop(working, strict=False), faulty.drop(working, strict=False)


def _drop_repeats(bars: pl.DataFrame, key: str, strict: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Keep only the last of several rows for one bar. `bars` is sorted, with ties in the order given."""
    repeated = (pl.col(ID) == pl.col(ID).shift(-1)) & (pl.col(key) == pl.col(key).shift(-1))
    if not bars.select(repeated.any()).item():
        return set_aside(bars, first_fault())
    agrees = pl.all_horizontal(
        pl.col(name).eq_missing(pl.col(name).last().over(ID, key)) for name in OHLCV
    ).alias("agrees")
    marked = bars.with_columns(agrees).with_columns(
        pl.col("flags") + Flag.CONTRADICTED.where(~pl.col("agrees").all().over(ID, key))
    )
    kept, dropped = set_aside(
        marked,
        first_fault(
            (Fault.REPEATED, repeated & pl.col("agrees")),
            (Fault.CONTRADICTED, repeated | (Flag.CONTRADICTED.is_set & strict)),
        ),
    )
    return kept.drop("agrees"), dropped.drop("agrees")


def _without_zero_opens(bars: pl.DataFrame) -> pl.DataFrame:
    """Make an open of 0 null where the bar's range is above 0. Old histories write an unknown open so."""
    unknown = ((_OPEN == 0) & (_LOW > 0) & _HIGH.is_not_null()).fill_null(False)
    allowed = pl.col(_PARTIAL) if _PARTIAL in bars.columns else pl.lit(False)
    return bars.with_columns(pl.when(~unknown).then(_OPEN), (allowed | unknown).alias(_PARTIAL))


def _with_sessions(bars: pl.DataFrame, timeframe: Timeframe, market: Market) -> pl.DataFrame:
    days = calendars.days(market).select("trading", session_open="open", session_close="close")
    position = (
        (pl.col("date").to_physical() - pl.lit(calendars.FIRST_DAY).to_physical())
        .clip(0, days.height - 1)
        .cast(pl.UInt32)
    )
    wanted = days if timeframe.intraday else days.drop("session_open")
    return bars.hstack(wanted[bars.select(position).to_series()])


def _outside_hours(timeframe: Timeframe, market: Market) -> pl.Expr:
    if not timeframe.intraday or market.round_the_clock:
        return pl.lit(False)
    start = pl.col("ts")
    return (start + timeframe.length <= pl.col("session_open")) | (start >= pl.col("session_close"))


def _off_the_grid(bars: pl.DataFrame, timeframe: Timeframe) -> pl.Expr:
    """Mark lone bars at odd times, such as a live quote saved as the last row of a file.

    Sessions open on a multiple of five minutes. After an outage, an exchange may run a series of bars
    on a grid of its own, and those are real.
    """
    if not timeframe.intraday:
        return pl.lit(False)
    time, length = pl.col("ts").to_physical(), timeframe.length // timedelta.resolution
    odd = bars.select(ID, "ts").filter(time % min(length, timedelta(minutes=5) // timedelta.resolution) != 0)
    lone = odd.filter(pl.col("ts").n_unique().over(ID, time % length) == 1)
    return pl.struct(ID, "ts").is_in(lone.to_struct().implode()) if lone.height else pl.lit(False)


def _time_tests(
    timeframe: Timeframe, market: Market, now: datetime, settling: timedelta
) -> list[tuple[Fault, pl.Expr]]:
    day, session_close = pl.col("date"), pl.col("session_close")
    ancient = (Fault.ANCIENT, day < calendars.FIRST_DAY)
    if not timeframe.intraday:
        opens_on = day - (timeframe.length - timedelta(days=1))
        future = opens_on > calendars.local_date(market, now)
        return [ancient, (Fault.FUTURE, future), (Fault.UNFINISHED, session_close > now - settling)]
    start = pl.col("ts")
    end = start + timeframe.length
    if not market.round_the_clock:
        end = pl.when(start < session_close).then(pl.min_horizontal(end, session_close)).otherwise(end)
    return [
        ancient,
        (Fault.AMBIGUOUS_TIME, start.is_null()),
        (Fault.FUTURE, start > now),
        (Fault.UNFINISHED, end > now),
    ]
