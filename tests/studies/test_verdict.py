"""A study opens with a verdict that chance seldom earns, and says what limited it."""

import numpy as np
import polars as pl
import pytest

from mdlake.render.page import Page
from mdlake.render.study import draw_study
from tests.cli import terminal
from tests.studies.signals import FAMILIES, EveryTrade
from tests.support import daily, sessions

DAYS = sessions(300)
PICK = "volume == 7"


def test_about_one_random_signal_in_twenty_is_rated(sp500):
    every = EveryTrade(sp500)
    ratings = {each.__name__: [every.rating(each, seed) for seed in range(200)] for each in FAMILIES}
    rated = {name: sum(each.endswith("favourable") for each in found) for name, found in ratings.items()}
    print(rated)
    assert all(2 <= count <= 18 for count in rated.values()), rated
    assert all(found.count("inconclusive") > 170 for found in ratings.values())


def test_a_planted_edge_is_found_and_every_front_end_says_so(sp500, lake):
    """After one bar in 200, marked by its volume, a real stock gains an extra 0.3 % on the next day."""
    bars = sp500.bars(adjusted=False).collect().sort("symbol", "date")
    marks = np.random.default_rng(0).random(bars.height)
    planted, plain = pl.Series(marks < 0.005), pl.Series(marks > 0.995)
    bars = bars.with_columns(planted=planted)
    lift = 1.003 ** (pl.col("planted").cum_sum().over("symbol") - pl.col("planted"))
    lake.ingest(
        bars.with_columns(lift=lift).select(
            "symbol",
            "date",
            pl.col("open", "low") * pl.col("lift").shift(fill_value=1).over("symbol"),
            pl.col("high", "close") * pl.col("lift"),
            volume=pl.when("planted").then(7).when(plain).then(8).otherwise("volume"),
        )
    )
    study = lake.study(PICK)
    assert study.rating == "favourable" and study.verdict.startswith("Verdict: favourable. Held for 1 day,")
    assert study.summary["excess_universe"][0] == pytest.approx(0.003, abs=0.001)
    assert lake.study(PICK, short=True).rating == "unfavourable"
    # The market rose, so picks with no edge made money too. That earns them nothing.
    unskilled = lake.study("volume == 8")
    assert unskilled.summary["mean_low"][-1] > 0 and unskilled.rating == "inconclusive"

    page = Page(80)
    draw_study(page, lake.study(PICK))
    printed = terminal.run("--lake", lake.path, "study", PICK).stdout
    for shown in (" ".join(line.plain for line in page.lines), printed):
        assert " ".join(shown.split()).startswith(study.verdict)


def walks(count, length=300):
    prices = 50 * np.exp(np.random.default_rng(1).normal(0, 0.01, (count, length)).cumsum(axis=1))
    return pl.concat(
        daily(row, f"S{at}", open=np.append(50, row[:-1]), high=99.0, low=1.0)
        for at, row in enumerate(prices)
    )


@pytest.mark.parametrize(
    ("stocks", "scan", "options", "words"),
    [
        (1, "returns(1) > 0", {}, "no peers"),
        (3, "close > 0", {"cooldown": 0}, "picks all of them at once"),
        (3, "symbol == 'S1'", {}, "too few separate periods"),
        (3, "close > 0", {"start": DAYS[-1], "cooldown": 0}, "No trade has both"),
        (3, "close < 0", {}, "nothing to study"),
    ],
)
def test_with_too_little_to_judge_it_says_why(lake, stocks, scan, options, words):
    lake.ingest(walks(stocks))
    study = lake.study(scan, **options)
    assert study.rating == "unrated" and study.verdict.startswith("No verdict.") and words in study.verdict


def test_it_says_what_limited_its_span_and_population(lake, tmp_path):
    lake.ingest(walks(4))
    lake.add("BARE")
    (tmp_path / "facts.csv").write_text("symbol,sector\nS0,Energy\nS1,Energy\nS2,Health\n")
    lake.import_fundamentals(tmp_path / "facts.csv", on=DAYS[250])
    lake.add_members("late", ["S0", "S1"], start=DAYS[100])

    def said(scan, **options):
        return " ".join(lake.study(scan, **options).warnings)

    energy = 'sector == "Energy" and rsi(14) < 50'
    note = f"`sector` limits the date range: for most instruments it has values only from {DAYS[250]}"
    assert note in said(energy)
    assert "`sector` has no value for 1 instrument (S3)" in said(energy)
    assert "1 of 5 instruments have no daily bars and are not studied: BARE" in said(energy)
    assert "Warming up limits the date range: the scan needs 100 bars" in said("close > sma(close, 100)")
    assert f"it has no member before {DAYS[100]}" in said("close > 0", universe="late")
    assert f"most instruments have none before {DAYS[0]}" in said("close > 0", start="2020-01-01")
    assert "limits the date range" not in said("rsi(14) < 50") + said(energy, start=DAYS[250])

    assert f"`--on {DAYS[0]}`" in said(energy)
    lake.import_fundamentals(tmp_path / "facts.csv", on=DAYS[0])
    assert "limits the date range" not in said(energy) and lake.study(energy).trades["signal"][0] < DAYS[50]


def test_a_series_with_only_closes_is_never_entered_at_an_invented_open(lake):
    lake.ingest(pl.concat([daily([10, 10, 11], volume=[7.0, 1, 1]), daily([10, 10, 10], "BBB")]))
    lake.ingest(daily([10, 20, 25], "NAV", volume=[7.0, 1, 1]).select("symbol", "date", "close", "volume"))
    study = lake.study(PICK, 2)
    assert study.trades.select("symbol", "status", "entry", "return", "excess_universe").rows() == [
        ("AAA", "complete", 10, pytest.approx(0.1), pytest.approx(0.05)),
        ("NAV", "no entry", None, None, None),
    ]
    assert "There is no open to enter at for 1 of 2 picks: NAV" in study.warnings[0]
