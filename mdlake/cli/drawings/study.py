"""A study, in each format."""

from mdlake.cli.app import Format
from mdlake.cli.drawings.page import Page
from mdlake.cli.output import show
from mdlake.cli.session import say
from mdlake.render.study import study_on
from mdlake.studies.study import Study


def draw(result: Study, form: Format) -> None:
    page = Page()
    if form is Format.TABLE:
        study_on(page, result)
    else:
        say(result.verdict)
        show(result.summary, form)
    page.warn(result.warnings)
