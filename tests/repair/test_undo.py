"""Taking runs back, and reading the lake as it was."""

import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mdlake import UsageError
from tests.histories import history
from tests.support import PRICES, closes, daily, sessions

VIEWS = {
    "bars_1d": "*",
    "adjusted_1d": "*",
    "actions": "*",
    "features_1d": "*",
    "latest_1d": "*",
    "series": "*",
}


def contents(lake, **options):
    return {
        view: lake.sql(f"select {columns} from {view} order by all", **options)
        for view, columns in VIEWS.items()
    }


def assert_same(found, expected):
    for view, rows in expected.items():
        assert_frame_equal(found[view], rows, rel_tol=1e-9, abs_tol=1e-9)


def runs_of_every_kind(desk, seed):
    """Each item makes one run."""
    chance, truth, other = random.Random(seed), history(seed, length=60), history(seed, "BBB", 60)
    days, lake = truth.bars["date"].to_list(), desk.lake
    adjusted = other.bars.with_columns(pl.col(PRICES) * pl.Series(other.factors()))

    def night(day, provisional=False):
        for each in (truth, other):
            last = (pl.col("date") == days[day]) & provisional
            desk.serve(
                each.bars[10:].with_columns(close=pl.when(last).then("open").otherwise("close")), each.actions
            )
        return desk.refresh(days[day])

    yield lambda: lake.ingest(adjusted[:35], basis="total")
    yield lambda: night(40, provisional=True)
    yield lambda: night(chance.randrange(42, 50))
    yield lambda: lake.ingest(truth.frame()[: chance.randrange(12, 30)], source="mine")
    yield lambda: lake.fix("AAA", days[chance.randrange(40)], volume=5)
    yield lambda: lake.fix("AAA", days[chance.randrange(1, 40)], remove="bar")
    yield lambda: lake.fix("BBB", days[chance.randrange(1, 10)], dividend=0.05)
    yield lambda: night(59)


@pytest.mark.parametrize("seed", range(2))
def test_a_run_and_its_undo_leave_everything_as_before(desk, seed):
    for make_run in runs_of_every_kind(desk, seed):
        before = contents(desk.lake)
        run = make_run().run
        after = contents(desk.lake)
        undoing = desk.lake.undo(run).run
        assert_same(contents(desk.lake), before)
        desk.lake.undo(undoing)
        assert_same(contents(desk.lake), after)
    assert desk.lake.verify().is_empty()


@pytest.mark.parametrize("seed", range(2, 4))
def test_as_of_and_undoing_in_reverse_give_each_earlier_state(desk, seed):
    states = {}
    for make_run in runs_of_every_kind(desk, seed):
        run = make_run().run
        states[run] = contents(desk.lake)
    for run in sorted(states, reverse=True)[:-1]:
        undoing = desk.lake.undo(run).run
        assert_same(contents(desk.lake), states[run - 1])
        states[undoing] = states[run - 1]
    for run, expected in states.items():
        assert_same(contents(desk.lake, as_of=run), expected)


def test_rows_that_a_later_run_changed_stay(lake):
    lake.ingest(daily([10, 10, 10]))
    second = lake.ingest(daily([10, 11, 11.5, 11]))
    lake.ingest(daily([12], start=sessions(3)[-1]))
    assert "1 of its rows stay" in lake.undo(second.run).message
    assert closes(lake) == [10, 10, 12]
    assert lake.bars(as_of=second.run).collect()["close"].to_list() == [10, 11, 11.5, 11]


def test_the_next_refresh_fetches_what_an_undone_one_brought(desk):
    days = sessions(40)
    desk.serve(daily([100 + day % 5 for day in range(40)]))
    desk.lake.undo(desk.refresh(days[9]).run)
    desk.refresh(days[9])
    desk.lake.undo(desk.refresh(days[30]).run)
    desk.refresh(days[39])
    assert len(closes(desk.lake)) == 40


def test_a_scan_as_known_then(lake):
    first = lake.ingest(daily([10, 12]))
    lake.ingest(daily([10, 9]))
    assert lake.scan("returns(1) > 0").is_empty()
    assert lake.scan("returns(1) > 0", as_of=first.run)["close"].to_list() == [12]


def test_an_unknown_run(lake):
    for call in (lambda: lake.undo(9), lambda: lake.bars(as_of=9)):
        with pytest.raises(UsageError, match="no run 9"):
            call()
