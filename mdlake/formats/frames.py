"""Converting a user's frame or `MarketData` values to `Rows`."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import polars as pl

from mdlake.formats import fit
from mdlake.formats.rows import Rows, with_unknown_opens
from mdlake.model.enums import ActionKind, AssetClass, Basis
from mdlake.model.errors import InputError
from mdlake.model.market_data import MarketData
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import OHLCV, PRICES
from mdlake.model.timeframes import Timeframe
from mdlake.providers.registry import find_listing

_NOTHING_HAPPENED = {ActionKind.DIVIDEND.value: [0.0], ActionKind.SPLIT.value: [0.0, 1.0]}


def to_rows(data: Any, timeframe: Timeframe, source: str | None, basis: Basis) -> list[Rows]:
    """Convert a Polars, pandas or Arrow frame, or `MarketData` values, and check their columns and times."""
    if isinstance(data, MarketData):
        data = [data]
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    if not hasattr(data, "columns"):
        return _from_values(data, timeframe, source, basis)
    frame = pl.DataFrame(data)
    if "factor" in frame.columns:
        raise InputError(
            "This frame has a `factor` column, so its prices are adjusted and would be adjusted twice. "
            "Pass bars as traded, such as lake.bars(..., adjusted=False)."
        )
    if basis is not Basis.TRADED or "basis" not in frame.columns:
        return [_from_frame(frame, timeframe, source or "ingest", basis)]
    # Bars read from a lake keep the doubt about their basis that they had there.
    traded = pl.col("basis").fill_null(Basis.TRADED.value) == Basis.TRADED.value
    parts = [(frame.filter(traded), Basis.TRADED), (frame.filter(~traded), Basis.UNKNOWN)]
    return [_from_frame(part, timeframe, source or "ingest", its_basis) for part, its_basis in parts]


def _from_values(values: Iterable[Any], timeframe: Timeframe, source: str | None, basis: Basis) -> list[Rows]:
    groups = defaultdict(list)
    for bar in values:
        if not isinstance(bar, MarketData):
            raise InputError(f"Cannot ingest a {type(bar).__name__}. Pass a frame, or MarketData values.")
        kind = (source or bar.source, AssetClass(bar.asset_class), getattr(bar.timestamp, "tzinfo", None))
        groups[kind].append((bar.ticker, bar.timestamp, bar.open, bar.high, bar.low, bar.close, bar.volume))
    columns = ["symbol", timeframe.key, *OHLCV]
    found = []
    for (name, asset_class, _), bars in groups.items():
        frame = pl.DataFrame(bars, columns, orient="row", infer_schema_length=None)
        found.append(_from_frame(frame, timeframe, name, basis, asset_class))
    return found


def _from_frame(
    frame: pl.DataFrame,
    timeframe: Timeframe,
    source: str,
    basis: Basis,
    asset_class: AssetClass | None = None,
) -> Rows:
    key, given = timeframe.key, frame.columns
    if not {"open", "high", "low"} & {name.lower() for name in frame.columns}:
        frame = frame.with_columns(open=None, high=None, low=None)
    if missing := [name for name in ("symbol", key, *PRICES) if name not in frame.columns]:
        raise InputError(
            f"The frame has no {', '.join(missing)} column. {timeframe} bars need symbol, {key} "
            f"and either {', '.join(PRICES)} or close alone; it has {', '.join(given) or 'none'}."
        )
    if key == "date" and "ts" in frame.columns and frame.select("symbol", "date").is_duplicated().any():
        raise InputError(
            f"The frame has several `ts` a day, which {timeframe} bars cannot. Pass its timeframe."
        )
    if frame.schema["symbol"].is_numeric():
        raise InputError("The symbol column holds numbers, so leading zeros may be lost. Read it as text.")
    if "volume" not in frame.columns:
        frame = frame.with_columns(volume=None)
    kinds = [kind for kind in _NOTHING_HAPPENED if kind in frame.columns and frame[kind].count()]
    try:
        typed = frame.select(
            pl.col("symbol").cast(pl.String),
            _times(frame[key], timeframe),
            pl.col(*OHLCV, *kinds).cast(pl.Float64),
        )
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"The frame cannot be read: {str(error).splitlines()[0]}. Convert that column first."
        ) from None
    if frame.schema.get("flags") == pl.String:
        typed = typed.with_columns(with_unknown_opens(frame["flags"]))
    for name in ("symbol", key):
        if typed[name].has_nulls():
            raise InputError(
                f"Row {typed[name].is_null().arg_max()} has no {name}. Fill it in, or drop the row."
            )
    if timeframe.intraday:
        _check_times(typed, timeframe, asset_class)
    actions = [
        typed.filter(pl.col(kind).is_not_nan(), ~pl.col(kind).is_in(_NOTHING_HAPPENED[kind])).select(
            "symbol", date=key, kind=pl.lit(kind), value=kind
        )
        for kind in kinds
    ]
    bars, listed = typed.drop(kinds), pl.concat(actions) if kinds else None
    return Rows(bars, timeframe, source, basis, listed, frozenset(kinds), asset_class=asset_class)


def _check_times(bars: pl.DataFrame, timeframe: Timeframe, asset_class: AssetClass | None) -> None:
    """Refuse intraday bars that do not fit their timeframe's grid, or their market's session."""
    markets = {}
    for symbol in bars["symbol"].unique():
        if listing := find_listing(symbol, asset_class=asset_class):  # the loader reports the others
            # Only the lake knows where an index trades, so it is tested like a market that never closes.
            markets[symbol] = MARKETS["FX"] if listing.asset_class is AssetClass.MACRO else listing.market
    zoned = getattr(bars.schema["ts"], "time_zone", None)
    assumed = fit.Assumptions(timeframe, markets, zone=zoned, dates_given=True)
    if not (misfit := fit.find_misfit(bars.select("symbol", "ts", "close", part=0), assumed)):
        return
    advice = []
    if zone := misfit.options.get("tz"):
        advice.append(f'Give `ts` its zone with pl.col("ts").dt.replace_time_zone("{zone}").')
    if "stamp" in misfit.options:
        advice.append("Make `ts` the time at which each bar starts.")
    raise InputError(" ".join([f"The frame cannot be stored as {timeframe} bars.", misfit.problem, *advice]))


def _times(given: pl.Series, timeframe: Timeframe) -> pl.Series:
    if given.dtype == pl.String and not timeframe.intraday:
        return given.str.to_date("%Y-%m-%d")
    if given.dtype == pl.Datetime or (given.dtype == pl.Date and not timeframe.intraday):
        return given
    wanted = "datetimes" if timeframe.intraday else "dates"
    raise InputError(f"The {given.name} column holds {given.dtype} values. Convert them to {wanted} first.")
