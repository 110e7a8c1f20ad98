"""Storing the SEC's files that the user has downloaded, as a run of its own."""

from collections.abc import Iterator

from mdlake.catalog import ciks
from mdlake.catalog.metrics import Filed
from mdlake.events import Progress
from mdlake.formats.filings import Content, SecFile, content_of
from mdlake.model.errors import InputError
from mdlake.model.parallel import side_by_side
from mdlake.model.schemas import ID
from mdlake.model.text import counted
from mdlake.pipeline import Context
from mdlake.pipeline.filings import Outcome, as_filed, match_companies, match_listed, store_filed
from mdlake.pipeline.fundamentals import Learned, record_outcome
from mdlake.pipeline.run import Kind, Run, start_run
from mdlake.providers.sec.facts import read_facts
from mdlake.providers.sec.submissions import earnings_dates, read_filer, read_tickers
from mdlake.research.filed_splits import missing_split_notes

_NO_OWNER = (
    "No instrument has {}. Say whose it is with `mdlake map SYMBOL sec {}`, or name the file after its "
    "symbol. To match many at once, set `contact` under [providers.sec] in lake.toml, or load the SEC's "
    "company_tickers.json first."
)


def load_filings(context: Context, files: list[SecFile]) -> Learned:
    """Store the figures of the companies that the lake has. The other companies' files are not read."""
    with start_run(context, "fundamentals", Kind.RECORDS) as run:
        outcome, companies = Outcome(), [each for each in files if each.cik]
        notes = _match(run, files, outcome)
        owners = dict(ciks.mapped(run.store.snapshot(), None).select("cik", ID).reverse().iter_rows())
        # In the table's order, so that each commit adds files and rewrites none.
        wanted = sorted((each for each in companies if each.cik in owners), key=lambda each: owners[each.cik])
        if companies and not wanted:
            cik = companies[0].cik
            whose = (
                (f"the CIK {cik}", cik) if len(companies) == 1 else ("any of these companies' CIKs", "CIK")
            )
            outcome.failed[companies[0].name.split(": ")[0]] = _NO_OWNER.format(*whose)
        elif others := len(companies) - len(wanted):
            notes.append(f"Left out {counted(others, 'file')} of companies that the lake does not have.")
        store_filed(run, _read(run, wanted, outcome), outcome)
        notes += [*outcome.notes, *missing_split_notes(run.store.snapshot(), outcome.found)]
        with run.last_commit() as commit:
            learned = Learned(run.number, len(outcome.found), outcome.written, outcome.failed, notes)
            return record_outcome(commit, learned)


def _match(run: Run, files: list[SecFile], outcome: Outcome) -> list[str]:
    """Give stocks their CIKs from the files' names, from a list among the files, and last from the SEC."""
    stocks = ciks.unmatched(run.store.snapshot(), None)
    ids = dict(stocks.select("symbol", ID).iter_rows())
    named = {each.stem.upper().replace("-", "."): each.cik for each in files}
    if found := {ids[symbol]: cik for symbol, cik in named.items() if cik and symbol in ids}:
        with run.commit(catch_up=False) as commit:
            ciks.record(commit.tx, found)
    notes = []
    for file in (each for each in files if not each.cik):
        try:
            tickers = read_tickers(file.read())
        except (InputError, ValueError) as error:
            outcome.failed[file.name] = f"It cannot be read ({error}). Download it again."
            continue
        stocks = ciks.unmatched(run.store.snapshot(), None)
        match_listed(run, stocks, tickers, {}, outcome)
        if matched := stocks.height - len(outcome.unmatched):
            notes.append(f"Found the CIKs of {counted(matched, 'stock')}.")
    known = ciks.mapped(run.store.snapshot(), None)["cik"]
    if run.settings.fetches_filings and (len(files) > 1 or files[0].cik not in known):
        outcome.unmatched.clear()
        match_companies(run, None, True, outcome)
    return notes


def _read(run: Run, files: list[SecFile], outcome: Outcome) -> Iterator[Filed]:
    """Read the companies in order. One file is unpacked while another's figures are derived."""
    for done, (file, result) in enumerate(zip(files, side_by_side(_try, files), strict=True), 1):
        run.store.bus.publish(Progress("Reading SEC filings", done, len(files)))
        if isinstance(result, str):
            outcome.failed[file.name] = result
        elif result:
            yield result


def _try(file: SecFile) -> Filed | str | None:
    try:
        return _filed(file)
    except InputError as error:
        return str(error)
    except ValueError as error:
        return f"It cannot be read ({error}). Download it again."


def _filed(file: SecFile) -> Filed | None:
    if not (body := file.read()).strip():  # the bulk zip has empty files for filers without statements
        return None
    if content_of(body) is Content.SUBMISSIONS:
        filer = read_filer(body)
        filed = Filed(
            filer.cik, earnings_dates(filer), None, {"name": filer.name, "industry": filer.industry}
        )
    elif (company := read_facts(body)).filings:
        filed = as_filed(company._replace(cik=company.cik or file.cik))
    else:
        return None
    if filed.cik != file.cik:
        raise InputError(f"It is about the CIK {filed.cik}, and its name says {file.cik}.")
    return filed
