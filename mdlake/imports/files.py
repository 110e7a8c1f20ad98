"""Importing files: the reader's rows go to the loader, and its refusals into the run's report."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from mdlake.events import Progress
from mdlake.formats import lean, reader
from mdlake.formats.options import Options
from mdlake.formats.rows import Ignored, Reading, Refusal, Rows
from mdlake.formats.trades import TickFile
from mdlake.imports.bars import loading
from mdlake.imports.lean import load_factors, load_histories
from mdlake.imports.trades import build_candles, load_ticks
from mdlake.ledger.report import Report
from mdlake.model.errors import UsageError
from mdlake.model.parallel import ahead
from mdlake.pipeline import Context
from mdlake.providers.registry import recognise

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass
class Imported:
    """The result of an import: how each table was read, what was refused or ignored, and the report."""

    readings: list[Reading] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    ignored: list[Ignored] = field(default_factory=list)
    report: Report | None = None  # of bars, including candles built from ticks
    new_ticks: int = 0
    known_ticks: int = 0  # those that were stored already

    @property
    def exit_code(self) -> int:
        if self.report:
            return self.report.exit_code
        return (3 if self.readings else 1) if self.refusals else 0

    def note(self, finding: reader.Finding) -> None:
        if isinstance(finding, Reading):
            self.readings.append(finding)
        elif isinstance(finding, Refusal):
            self.refusals.append(finding)
        else:
            self.ignored.append(finding)


def import_files(context: Context, paths: Paths, options: Mapping[str, str | None]) -> Imported:
    """Read files and store what they hold, in one run."""
    imported, found = Imported(), _read(paths, options)
    waiting: list[Rows] = []
    histories: list[lean.TickerHistory] = []
    factors: list[lean.Factors] = []
    stored = 0
    with loading(context, "import") as loader:
        run = loader.run
        run.store.bus.publish(Progress("Reading files", 0, None))
        # A tick file reads from a scratch folder that is deleted when the reader moves on.
        for item in ahead(found, after=lambda item: not isinstance(item, TickFile)):
            if isinstance(item, Rows | TickFile):  # their tickers depend on the histories so far
                load_histories(loader, histories)
                histories.clear()
            if isinstance(item, lean.TickerHistory):
                histories.append(item)
            elif isinstance(item, lean.Factors):
                factors.append(item)
            elif isinstance(item, TickFile):
                new, known = load_ticks(loader, item)
                imported.new_ticks += new
                imported.known_ticks += known
            elif isinstance(item, Rows):
                waiting.append(item)
                # The last rows share a commit with the features, unless they are only a chunk of a file.
                while len(waiting) > (item.adjusted_to is None):
                    stored += waiting[0].bars.height
                    loader.add(waiting.pop(0))
                    total = sum(reading.rows for reading in imported.readings)
                    run.store.bus.publish(Progress("Storing rows", stored, total))
            else:
                imported.note(item)
        load_histories(loader, histories)
        load_factors(loader, factors)
        if imported.new_ticks or imported.known_ticks:
            build_candles(run)
        for reading in imported.readings:
            loader.left_out.update(reading.left_out)
        for refusal in imported.refusals:
            loader.fail(refusal.name, refusal.reason)
        imported.report = loader.finish(*waiting)
    return imported


def preview(paths: Paths, options: Mapping[str, str | None]) -> Imported:
    """Read everything and store nothing."""
    imported = Imported()
    for item in _read(paths, options):
        if isinstance(item, reader.Finding):
            imported.note(item)
    for symbol, market, asset_class in dict.fromkeys(
        (symbol, each.market, each.asset_class) for each in imported.readings for symbol in each.symbols
    ):
        try:
            recognise(symbol, market, asset_class)
        except UsageError as error:
            imported.note(Refusal(symbol, str(error)))
    return imported


def _read(paths: Paths, options: Mapping[str, str | None]) -> Iterator[reader.Item]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    return reader.read([os.fspath(path) for path in listed], Options.parse(options))
