"""A study's answer in words: did its picks do better than random picks of the same days?"""

from enum import StrEnum
from typing import Any

import polars as pl

from mdlake.model.wording import counted

_ROUNDING = 1e-9
_EXCESS, _LOW, _HIGH = (pl.col(f"excess_universe{end}") for end in ("", "_low", "_high"))


class Rating(StrEnum):
    FAVOURABLE = "favourable"
    UNFAVOURABLE = "unfavourable"
    MIXED = "mixed"  # favourable at one horizon and unfavourable at another
    INCONCLUSIVE = "inconclusive"  # the excess could be chance
    UNRATED = "unrated"  # there is too little to judge


# Of one horizon's row in a summary.
RATING = (
    pl.when(_LOW > _ROUNDING)
    .then(pl.lit(Rating.FAVOURABLE.value))
    .when(_HIGH < -_ROUNDING)
    .then(pl.lit(Rating.UNFAVOURABLE.value))
    .when(_HIGH - _LOW > _ROUNDING)
    .then(pl.lit(Rating.INCONCLUSIVE.value))
    .otherwise(pl.lit(Rating.UNRATED.value))
)


def judge(summary: pl.DataFrame, hits: int, short: bool) -> tuple[Rating, str]:
    """Give the rating and the verdict of a whole study, from the `rating` of each horizon."""
    # The clearest horizon speaks for its side.
    rows = summary.sort(_EXCESS.abs() / (_HIGH - _LOW), "horizon").to_dicts()
    clearest = {Rating(row["rating"]): row for row in rows}
    clear = [each for each in (Rating.FAVOURABLE, Rating.UNFAVOURABLE) if each in clearest]
    if clear:
        rating = clear[0] if len(clear) == 1 else Rating.MIXED
        found = " ".join(_comparison(clearest[each], short) for each in clear)
        return rating, f"Verdict: {rating}. {found} Chance alone would rarely give that."
    if Rating.INCONCLUSIVE in clearest:
        rated = summary.filter(rating=Rating.INCONCLUSIVE.value)
        others = ", and so could the result at every other horizon" * (rated.height > 1)
        found = _comparison(rated.row(-1, named=True), short)
        return Rating.INCONCLUSIVE, f"Verdict: inconclusive. {found} That could be chance{others}."
    return Rating.UNRATED, f"No verdict. {_obstacle(summary, hits)}"


def _comparison(row: dict[str, Any], short: bool) -> str:
    excess, low, high = (row[f"excess_universe{end}"] for end in ("", "_low", "_high"))
    return (
        f"{'Sold short' if short else 'Held'} for {counted(row['horizon'], 'day')}, the picks did "
        f"{abs(excess):.2%} {'better' if excess >= 0 else 'worse'} than random picks of the same days, "
        f"before costs (95% interval: {low:+.2%} to {high:+.2%})."
    )


def _obstacle(summary: pl.DataFrame, hits: int) -> str:
    if summary.is_empty():
        cause = "Every hit repeats one from before the start" if hits else "The scan has no hit in this range"
        return f"{cause}, so there is nothing to study."
    if not summary["trades"].sum():
        return "No trade has both an entry and an exit yet."
    if not summary["excess_universe"].count():
        return (
            "The picks have no peers to be compared with, and their returns include the market's own move. "
            "Load other instruments of the same market, or choose a larger universe."
        )
    if summary.select((_EXCESS.abs() <= _ROUNDING).all()).item():
        return (
            "The picks did exactly as their peers did, as happens when a scan picks all of them at once. "
            "The verdict judges which instruments are picked, not on which days."
        )
    return (
        "The trades fall in too few separate stretches of time to tell an edge from chance. "
        "Study a longer span, a shorter horizon or a looser scan."
    )
