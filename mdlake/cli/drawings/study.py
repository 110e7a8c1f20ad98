"""A study, in each format."""

from mdlake.charts.study import caveats, study_on
from mdlake.cli.app import Format
from mdlake.cli.drawings.page import Page
from mdlake.cli.output import show
from mdlake.research.studies.study import Study


def draw(result: Study, form: Format) -> None:
    page = Page()
    if form is Format.TABLE:
        study_on(page, result)
    else:
        show(result.summary, form)
    page.warn(caveats(result))
