"""Promise 1 as a seeded property: whatever a provider gets wrong for a while, the lake ends up right."""

from tests.pipeline.convergence.trial import leftovers, live, make_stock, wrong_stocks
from tests.support import Desk, column

SETTINGS = "[refresh]\naudit_days = 7\nfundamentals_days = 0"


def test_every_stock_converges_unaided(tmp_path, yahoo):
    desk = Desk(tmp_path, yahoo, SETTINGS)
    stocks = {f"S{number}": make_stock(1, f"S{number}", wrong_nights=8) for number in range(80)}
    wrong_at_times = set()
    last = live(
        desk,
        stocks,
        1,
        8,
        7,
        lambda day: wrong_at_times.update(column(desk.lake, "select symbol from doubts")),
    )

    assert len(wrong_at_times) > 20
    assert wrong_stocks(desk.lake, stocks, last) == {}
    # A history that was rescaled with no split stays listed for two weeks, which is longer than this trial.
    assert set(leftovers(desk.lake).values()) <= {"unexplained rescale"}
    assert desk.lake.status().verdict == "trusted"
    assert desk.lake.verify().is_empty()


def test_a_provider_that_is_always_right_causes_no_revision_and_no_doubt(tmp_path, yahoo):
    desk = Desk(tmp_path, yahoo, SETTINGS)
    stocks = {f"S{number}": make_stock(2, f"S{number}", wrong_nights=0) for number in range(30)}

    def check(day):
        assert wrong_stocks(desk.lake, stocks, day) == leftovers(desk.lake) == {}

    live(desk, stocks, 2, 0, 12, check)
    assert desk.lake.sql("from revisions").is_empty()
    assert desk.lake.sql("from audits where audited < '2024-02-16'").is_empty()
