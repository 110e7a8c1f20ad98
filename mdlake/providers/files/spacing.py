"""The timeframe, from the steps between each symbol's stamps."""

from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from mdlake.model.errors import InputError
from mdlake.model.timeframes import Timeframe
from mdlake.providers.files.names import timeframe_in
from mdlake.providers.files.parts import Part

_DAY = timedelta(days=1)
_OVERNIGHT = timedelta(hours=20)
_BY_LENGTH = {timeframe.length: timeframe for timeframe in Timeframe}
_ENOUGH = 5  # fewer steps than this prove little
Steps = dict[timedelta, int]


def find_timeframes(frame: pl.DataFrame, parts: Sequence[Part], given: Timeframe | None) -> list[Timeframe]:
    step = pl.col("at").diff()
    series = ["part", "symbol"]
    follows = pl.all_horizontal(pl.col(name) == pl.col(name).shift() for name in series)
    if not _in_order(frame, follows):
        frame = frame.select(*series, "at", "close").sort(*series, "at")
    clash = (step == timedelta(0)) & (pl.col("close") != pl.col("close").shift())
    counted = (
        frame.select("part", step=step.abs(), clash=clash, follows=follows)
        .filter("follows")
        .group_by("part", "step")
        .agg(pl.len(), pl.col("clash").sum())
    )
    steps: list[Steps] = [{} for _ in parts]
    clashes = [0] * len(parts)
    for part, length, count, clashing in counted.iter_rows():
        clashes[part] += clashing
        if length:
            length = round(length / _DAY) * _DAY if length > _OVERNIGHT else length
            steps[part][length] = steps[part].get(length, 0) + count
    firsts = frame.filter(pl.col("part").is_first_distinct()).sort("part")
    found = []
    for part, own, clashing, first in zip(parts, steps, clashes, firsts.iter_rows(named=True), strict=True):
        if clashing >= max(sum(own.values()) // 2, _ENOUGH):
            raise InputError(
                "It has many rows with one symbol and time but different prices. If a column tells them "
                "apart, name it, like --columns symbol=NAME or --columns time=NAME."
            )
        midnight = first["at"].time() == first["at"].min.time()
        found.append(_timeframe(own, midnight, given, timeframe_in(part.table.stem)))
    return found


def _in_order(frame: pl.DataFrame, follows: pl.Expr) -> bool:
    """Whether each symbol's rows stand together, oldest or newest first, as they nearly always do."""
    step = pl.col("at").to_physical().diff().filter(follows)
    starts = pl.struct("part", "symbol").filter(~follows.fill_null(False))
    return bool(frame.select(((step >= 0).all() | (step <= 0).all()) & starts.is_unique().all()).item())


def _timeframe(steps: Steps, midnight: bool, given: Timeframe | None, named: Timeframe | None) -> Timeframe:
    usual = min(steps, key=lambda step: (-steps[step], step), default=None)
    total = sum(steps.values())
    measured = _BY_LENGTH.get(usual) if usual else None
    if usual and usual > _DAY and min(steps) < timedelta(days=5) and (_DAY in steps or total < _ENOUGH):
        measured = Timeframe.D1  # weekends and holidays, or a stock that seldom trades
    if given:
        if (
            measured
            and total >= _ENOUGH
            and (measured.length < given.length or measured.intraday < given.intraday)
        ):
            raise InputError(f"Its bars are {measured} apart, not {given} as --timeframe says.")
        return given
    if named and total < _ENOUGH and not any(step % named.length for step in steps):
        return named
    if measured:
        return measured
    if not usual and midnight:
        return Timeframe.D1
    if named and named.length in steps:
        return named
    spacing = f"Its bars are mostly {_spoken(usual)} apart" if usual else "One bar does not show its length"
    raise InputError(
        f"{spacing}, and the timeframes are {', '.join(Timeframe)}. If it is one of those with gaps, "
        "pass --timeframe."
    )


def _spoken(step: timedelta) -> str:
    units = {"days": _DAY, "hours": timedelta(hours=1), "minutes": timedelta(minutes=1)}
    return next(
        (f"{step // unit} {name}" for name, unit in units.items() if not step % unit), f"{step.seconds} s"
    )
