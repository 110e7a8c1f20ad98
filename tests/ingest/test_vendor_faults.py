"""The gate's misses and false alarms on real files. docs/quality.md quotes these counts."""

from datetime import date

import polars as pl
import pytest

from tests.support import make_lake

NO_RESEARCH = "[features]\n[scans]\n"


def imported(lake, path, tag):
    ticker, *exchange = path.name.split("-1d")[0].split("-")
    symbol = ".".join([f"{ticker}{tag}", *exchange])
    assert lake.import_files(path, symbol=symbol).report.received
    return lake.bars(symbol).collect(), lake.quarantine(symbol).filter(check_name="continuity")


@pytest.fixture(scope="module")
def pairs(data, tmp_path_factory):
    """By name: the faulty file's bars and held rows, and the same for its repair."""
    lake = make_lake(tmp_path_factory.mktemp("faults"), settings=NO_RESEARCH)
    repairs = sorted((data / "yahoo/bad_and_fixed").glob("*-fixed.csv"))
    return {
        repair.name.removesuffix("-fixed.csv"): (
            *imported(lake, repair.with_name(repair.name.replace("-fixed", "")), f"B{number}"),
            *imported(lake, repair, f"F{number}"),
        )
        for number, repair in enumerate(repairs)
    }


def test_no_price_on_a_wrong_scale_gets_in_unflagged(pairs):
    flagged = held = 0
    for bars, rejects, repaired, _ in pairs.values():
        wrong = bars.join(repaired, "date").filter((pl.col("close") / pl.col("close_right") - 1).abs() > 0.07)
        assert wrong["flags"].fill_null("").str.contains("scale_in_doubt").all()
        flagged, held = flagged + wrong.height, held + rejects["timeframe"].count()
    # The wrong closes number 14, 9, 1, 1 and 13. The 14 and 13 are flagged; 9 right ones are held.
    assert (flagged, held) == (14 + 13, 9 + 1 + 1 + 9)


def test_wrong_dividends_are_held_and_nothing_of_the_repaired_files(pairs):
    held = {
        name: rejects["kind"].count() for name, (_, rejects, _, _) in pairs.items() if rejects["kind"].count()
    }
    assert held == {"4063-T-1d-bad-div": 1, "KAP-IL-1d-bad-div": 1, "REL-L-1d-bad-div": 6}
    assert sum(rejects.height for *_, rejects in pairs.values()) == 0
    assert sum(repaired.height for _, _, repaired, _ in pairs.values()) == 3286


def test_nothing_of_the_clean_files_is_held_for_continuity(data, tmp_path):
    lake = make_lake(tmp_path, settings=NO_RESEARCH)
    files = [imported(lake, path, "") for path in (data / "yahoo/clean").iterdir()]
    assert sum(rejects.height for _, rejects in files) == 0
    # KMR.L has two opens outside their range.
    assert (sum(bars.height for bars, _ in files), lake.quarantine().height) == (2669 - 2, 2)


def test_unadjusted_events_among_the_505_are_flagged_and_a_real_jump_is_kept(data, tmp_path):
    lake = make_lake(tmp_path, settings=NO_RESEARCH)
    lake.import_files(data / "universe/sp500_2013_2018")
    flagged = lake.sql("select symbol, date from bars_1d where flags like '%large_move%'").rows()
    events = {
        "DISCA": (2014, 8, 7),
        "DISCK": (2014, 8, 7),
        "BAX": (2015, 7, 1),
        "NI": (2015, 7, 2),
        "EBAY": (2015, 7, 20),
    }
    assert {(symbol, date(*day)) for symbol, day in events.items()} | {("VRTX", date(2013, 4, 19))} <= set(
        flagged
    )
    assert lake.quarantine(check="continuity").is_empty()
    assert len(flagged) == 22
    repeats = lake.sql("select date from bars_1d where flags like '%repeated_bar%'")["date"]
    assert len(repeats) == 277
    assert repeats.value_counts(sort=True)["count"].head(5).sum() > 277 / 2
