"""Say whether a portfolio did better than random ones, and whether anything but skill explains that."""

import polars as pl

from mdlake.studies.backtest.trial import Simulated
from mdlake.studies.intervals import Z_95
from mdlake.studies.objections import Edge, by_costs, by_count
from mdlake.studies.parameters import Choice, Combination, describe
from mdlake.studies.verdicts import ROUNDING, Rating, better_or_worse, rate

_RARE = "Chance alone would rarely give that."


def judge(run: Simulated, choice: Choice | None, tried: list[Combination]) -> tuple[Rating, str]:
    z = choice.z if choice else Z_95
    low, high = run.excess.interval(z)
    if (rating := rate(low, high)) is Rating.UNRATED:
        return rating, f"No verdict. {_why_unrated(run)}"
    subject, widened, later = "The strategy", "", ""
    if choice and len(tried) > 1:
        subject = f"The best of {len(tried)} combinations, {describe(tried[choice.best])},"
        widened = ", allowing for that many tries"
        rating, later = choice.judged(rating, " a year")
    if rating is Rating.FAVOURABLE:
        rating, ending = _challenge(run, z)
    elif rating is Rating.INCONCLUSIVE:
        ending = "That could be chance."
    else:
        ending = _RARE
    return rating, (
        f"Verdict: {rating}. {subject} did {better_or_worse(run.excess.mean or 0, ' a year')} than random "
        f"portfolios that traded on the same days at the same costs (95% interval{widened}: {low:+.2%} to "
        f"{high:+.2%}). {later + ' ' if later else ''}{ending}"
    )


def _challenge(run: Simulated, z: float) -> tuple[Rating, str]:
    """Let a favourable rating stand only if nothing else explains it, and the edge pays for its costs."""
    records, days = run.records, run.days
    edge = Edge(days.filter("active").with_columns(peers=pl.col("return") - pl.col("excess")), 0, z)
    if objection := by_count(records.outcomes.height) or edge.by_beta():
        return Rating.INCONCLUSIVE, objection
    daily_cost = (records.costs / records.equity[records.log["day"] - 1]).sum() / days.height
    if objection := by_costs(daily_cost * run.sessions_a_year, run.excess.mean or 0, "a year"):
        return Rating.MIXED, f"{_RARE} {objection}"
    if run.equity[-1] < run.equity[0]:
        return Rating.MIXED, f"{_RARE} But it still lost money."
    return Rating.FAVOURABLE, _RARE


def _why_unrated(run: Simulated) -> str:
    if not len(run.picks.counts):
        return "No period ends in this range, so the portfolio is never chosen. Give a longer range."
    if not run.picks.hits:
        return "The entry has no hit on any day of decision, so nothing was traded."
    if run.signals.is_empty():
        return (
            "No hit had a value for its rank, stop or target, so nothing was traded. They may need more "
            "bars than the lake has, or data that it lacks."
        )
    if not len(run.records.log):
        return "No order has been filled yet."
    if (run.days["excess"].abs() <= ROUNDING).all():
        return (
            "The picks have no peers to be compared with. The verdict judges the choice of instruments, not "
            "the choice of days, so load others of the same market or choose a larger universe."
        )
    return "The portfolio was invested for too short a time to tell an edge from chance. Give a longer range."
