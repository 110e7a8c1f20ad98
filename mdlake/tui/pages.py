"""Explanations and studies, as pages to read."""

from datetime import date
from functools import partial

from mdlake.lake import Lake
from mdlake.render.explanation import explain_on
from mdlake.render.page import Page
from mdlake.render.study import study_on
from mdlake.tui.session import Scope
from mdlake.tui.widgets.dialogs import Drawing


def explanation(lake: Lake, scan: str, symbol: str, day: date | None, scope: Scope) -> Drawing:
    return partial(explain_on, result=lake.explain(scan, symbol, day, scope.timeframe, scope.universe))


def study(lake: Lake, scan: str, short: bool, universe: str | None) -> Drawing:
    result = lake.study(scan, short=short, universe=universe)

    def draw(page: Page) -> None:
        study_on(page, result)
        page.print()
        for caveat in result.warnings:
            page.paragraph(caveat, "yellow", "! ")

    return draw
