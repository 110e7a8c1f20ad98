"""Undo and as-of across changes to the catalog and to fundamentals."""

import polars as pl
import pytest
from pytest import approx

from mdlake import UsageError
from tests.support import closes, column, daily, sessions

DAYS = sessions(10)


def known(lake, symbol, run, adjusted=False):
    return lake.bars(symbol, adjusted=adjusted, as_of=run).collect()["close"].to_list()


def test_a_rename_is_no_obstacle(lake):
    first, second = lake.ingest(daily([10, 11])), lake.ingest(daily([10, 11.5, 12]))
    lake.rename("AAA", "BBB", DAYS[2])
    assert known(lake, "AAA", first.run) == [10, 11]
    lake.undo(second.run)
    assert closes(lake, "BBB") == [10, 11]


@pytest.mark.parametrize("old_first", [True, False])
def test_what_either_side_of_a_merge_knew_stays_known(lake, old_first):
    old = daily([100, 100, 98, 98], "OLD", dividend=[0.0, 0.0, 2.0, 0.0])
    new = daily([100, 98, 98, 98], "NEW", DAYS[1], dividend=[0.0, 2.0, 0.0, 0.0])
    first, second = (lake.ingest(each) for each in ([old, new] if old_first else [new, old]))
    lake.merge("OLD", "NEW")
    assert known(lake, "NEW", first.run) == (old if old_first else new)["close"].to_list()
    assert known(lake, "NEW", first.run, adjusted=True) == approx([98] * 4)
    assert known(lake, "NEW", second.run, adjusted=True) == approx([98] * 5)
    for run in (first.run, second.run):
        with pytest.raises(UsageError, match="has merged"):
            lake.undo(run)


def test_bars_that_went_to_a_tickers_next_holder_stay_with_it(lake):
    first = lake.ingest(daily([10, 10]))
    second = lake.ingest(daily([12, 12], start=DAYS[2]))
    third = lake.ingest(daily([12.5], start=DAYS[3]))
    lake.delist("AAA", DAYS[2], split=True)
    assert (known(lake, "AAA.1", second.run), known(lake, "AAA", second.run)) == ([10, 10], [12, 12])
    assert known(lake, "AAA", first.run) == [10, 10]
    lake.undo(third.run)
    assert (closes(lake, "AAA.1"), closes(lake)) == ([10, 10], [12, 12])


def test_undoing_a_map_file_gives_no_company_anothers_bars(lake, data):
    lake.import_files(data / "as_traded/lean/daily/goog*")
    mapping = lake.import_files(data / "as_traded/lean/map_files/goog*").report
    before = lake.sql("from series order by all")
    lake.undo(mapping.run)
    assert lake.sql("from series order by all").equals(before)


def test_a_purged_instrument_does_not_come_back(lake):
    first = lake.ingest(pl.concat([daily([10]), daily([20], "BBB")]))
    second = lake.ingest(pl.concat([daily([11]), daily([21], "BBB")]))
    lake.remove("AAA", purge=True)
    assert known(lake, None, first.run) == [20]
    assert lake.undo(second.run).updated == 1
    assert (closes(lake, None), lake.verify().height) == ([20], 0)


def test_an_earlier_scan_has_what_was_removed_since(lake):
    lake.ingest(pl.concat(daily([10], symbol) for symbol in ("AAA", "BBB", "GONE")))
    lake.remove("GONE")
    then = lake.ingest(pl.concat(daily([10, 11], symbol) for symbol in ("AAA", "BBB")))
    lake.remove("AAA")
    assert lake.scan("close > 1", as_of=then.run)["symbol"].to_list() == ["AAA", "BBB"]
    assert lake.sql("select symbol from latest_1d order by 1", as_of=then.run).rows() == [("AAA",), ("BBB",)]


def test_no_bar_comes_back_after_a_delisting(lake):
    lake.ingest(daily([10, 10, 10]))
    removal = lake.fix("AAA", DAYS[2], remove="bar")
    lake.delist("AAA", DAYS[2])
    with pytest.raises(UsageError, match="delist AAA --undo"):
        lake.undo(removal.run)
    assert closes(lake) == [10, 10]


def test_a_fix_goes_to_whoever_had_the_ticker_on_its_day(lake):
    lake.ingest(daily([10, 10, 12, 12]))
    lake.delist("AAA", DAYS[2], split=True)
    lake.fix("AAA", DAYS[1], dividend=1)
    assert column(lake, "select symbol from actions") == ["AAA.1"]


def test_facts_are_as_known_then_and_their_runs_cannot_be_undone(lake, tmp_path):
    lake.ingest(daily([10]))
    runs = []
    for text in ("symbol,known,pe\nAAA,2024-02-01,9\n", "symbol,known,sector\nAAA,2024-01-02,Energy\n"):
        (tmp_path / "facts.csv").write_text(text, encoding="utf-8")
        runs.append(lake.import_fundamentals(tmp_path / "facts.csv").run)
    (tmp_path / "facts.csv").write_text("symbol,known,pe\nAAA,2024-02-01,11\n", encoding="utf-8")
    lake.import_fundamentals(tmp_path / "facts.csv", replace=True)
    query = "select sector, pe from fundamentals order by known"
    assert lake.sql(query, as_of=runs[0]).rows() == [(None, 9)]
    assert lake.sql(query, as_of=runs[1]).rows() == [("Energy", None), ("Energy", 9)]
    with pytest.raises(UsageError, match="--replace"):
        lake.undo(runs[1])
