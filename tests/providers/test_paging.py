"""How a provider cuts its answer into pages changes no result and no count."""

from datetime import date, timedelta

import polars as pl
import pytest

from mdlake.providers.contract import Page
from tests.providers.asking import actions, fetch, flat_bars
from tests.providers.test_fetching import HOUR, NOW, START, Scripted

DAY = NOW.date()


def joined(*pages):
    """Fetch pages that are given as their bars, actions and the days that the actions cover."""
    starts = [START + timedelta(minutes=number) for number in range(len(pages))]
    answers = {
        start: Page(*page, next_start)
        for start, page, next_start in zip(starts, pages, [*starts[1:], None], strict=True)
    }
    return fetch(Scripted(lambda request: answers[request.start]), "A", NOW, "1h", START).page


@pytest.mark.parametrize("cut", [1, 2, 3])
def test_rows_that_differ_all_reach_the_gate_in_their_order(cut):
    bars = flat_bars([START, START + HOUR, START + HOUR, START + 2 * HOUR], [1, 3, 2, 4])
    paid = actions((DAY, "dividend", 1.0), (DAY, "dividend", 0.5))
    page = joined((bars[:cut], paid[:1], (DAY, DAY)), (bars[cut:], paid[1:], (DAY, DAY)))
    assert (page.bars.rows(), page.actions.rows()) == (bars.rows(), paid.rows())


def test_a_row_repeated_inside_a_page_is_still_counted():
    bars = flat_bars([START, START, START + HOUR], [1, 1, 2])
    assert joined((bars[:2], actions(), None), (bars[2:], actions(), None)).bars.rows() == bars.rows()


def test_days_that_no_page_covers_are_not_claimed_as_free_of_actions():
    bars = flat_bars([START], [1])
    spans = [(date(2024, 1, 1), date(2024, 1, 31)), None, (date(2024, 2, 20), date(2024, 3, 1)), (DAY, DAY)]
    assert joined(*((bars, actions(), span) for span in spans)).action_dates == (date(2024, 2, 20), DAY)


def test_corrected_closes_stay_marked_when_pages_are_joined():
    marked = pl.DataFrame({"date": [DAY], "close_source": ["next open"]})
    first = Page(flat_bars([START], [1]), next_start=START + HOUR)
    second = Page(flat_bars([START + HOUR], [2]), close_sources=marked)
    provider = Scripted(lambda request: first if request.start == START else second)
    assert fetch(provider, "A", NOW, "1h", START).page.close_sources.equals(marked)
