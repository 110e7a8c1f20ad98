"""Reading files, from their paths to `Rows`.

1. `sources.py` opens folders and archives, and `tables.py` finds the tables in each file.
2. `lean.py` and `trades.py` take the tables that are not bars.
3. `bars/layout.py` works out each other table's columns, symbol and notation from its first rows.
4. `bars/conversion.py` parses small tables of one layout together, and a large one in chunks. If a group
   fails, its halves are tried until the file at fault is found.
5. `fit.py` tests the market and time zone against the bars. If only another choice fits, the table is read
   again with it.
6. Only then are the rows yielded, so nothing is taken from a file that is refused.
7. Each refusal gets the command that will read its file.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from mdlake.formats import fit, lean, sources
from mdlake.formats.bars.conversion import Conversion, by_origin, convert
from mdlake.formats.bars.headers import NotBars
from mdlake.formats.bars.layout import Part, prepare
from mdlake.formats.options import Options
from mdlake.formats.rows import (
    ENCODING,
    MARKET,
    SYMBOL,
    UNREADABLE,
    ZONE,
    Ignored,
    NeedsOptions,
    Reading,
    Refusal,
    Rows,
)
from mdlake.formats.sources import STDIN, STDIN_NAME, SUFFIXES, Source, find_files, open_sources
from mdlake.formats.tables import TextTable, open_tables
from mdlake.formats.trades import TickFile, find_tick_layout, read_trades
from mdlake.model.enums import AssetClass, Basis
from mdlake.model.errors import InputError, UsageError
from mdlake.model.timeframes import Timeframe
from mdlake.providers.yahoo import fx

# While the other options are looked for, these stand in for the values that only the user knows.
_STAND_INS = {SYMBOL: SYMBOL, MARKET: "US", ZONE: "UTC", ENCODING: "utf-8"}
_ENCODINGS = ["cp1252", "cp1254", "cp1251", "cp1250", "gbk", "cp932", "cp949", "big5"]

Findings = list[Reading | Refusal]
Finding = Reading | Refusal | Ignored
Item = Finding | Rows | lean.SideFile | TickFile
_COMPRESSION = 10  # how much larger than its file a columnar table may be


def read(paths: Iterable[str | Path], options: Options) -> Iterator[Item]:
    """Yield a finding for every table, and the rows of those that can be read."""
    files = find_files(paths)
    if not any(isinstance(file, Path) for file in files):
        raise UsageError(
            f"There is nothing to import. A folder's files must end in {', '.join(sorted(SUFFIXES))}."
        )
    # Map files come first, since they say which instrument each ticker's bars belong to.
    return _with_hints(sorted(files, key=lambda file: lean.MAP_FOLDER not in str(file)), options)


def _with_hints(files: list[Path | Ignored], options: Options) -> Iterator[Item]:
    """Yield the refusals last, when all the tables of their files have been tried."""
    findings: Findings = []
    for item in _read(files, options):
        if isinstance(item, Reading | Refusal):
            findings.append(item)
        if not isinstance(item, Refusal):
            yield item
    yield from _with_commands(findings, [file for file in files if isinstance(file, Path)], options)


def _read(files: list[Path | Ignored], options: Options) -> Iterator[Item]:
    """Collect small tables of one layout until they fill a chunk, and convert them together."""
    waiting: dict[object, list[Part]] = defaultdict(list)
    size = 0
    for found in _parts(files, options):
        if not isinstance(found, Part):
            yield found
            continue
        weight = found.table.size * (1 if isinstance(found.table, TextTable) else _COMPRESSION)
        if size + weight > sources.CHUNK_BYTES:
            for parts in waiting.values():
                yield from _convert_together(parts, options)
            waiting, size = defaultdict(list), 0
        if weight > sources.CHUNK_BYTES:
            yield from _convert_together([found], options)
        else:
            waiting[found.key].append(found)
            size += weight
    for parts in waiting.values():
        yield from _convert_together(parts, options)


def _parts(files: list[Path | Ignored], options: Options) -> Iterator[Part | Item]:
    for file in files:
        for source in open_sources(file) if isinstance(file, Path) else [file]:
            yield from _prepare_source(source, options) if isinstance(source, Source) else [source]


def _prepare_source(source: Source, options: Options) -> Iterable[Part | Item]:
    """Read a file of trades or a Lean side file, or prepare each table of bars for conversion."""
    try:
        tables = open_tables(source, options.encoding)
        if len(tables) == 1 and not options.columns:
            if side_file := lean.read(tables[0]):
                return side_file
            if layout := find_tick_layout(tables[0]):
                return read_trades(tables[0], layout, options)
    except InputError as error:
        return [Refusal.of(source.name, error)]
    found: list[Part | Refusal | Ignored] = []
    others = []
    for table in tables:
        try:
            found.append(prepare(table, options))
        except NotBars as error:
            others.append(Refusal(table.name, str(error)))
        except InputError as error:
            found.append(Refusal.of(table.name, error))
    if options.symbol and len(found) > 1:
        reason = "It has several sheets of prices, so --symbol cannot name them. Name the sheets."
        return [Refusal(source.name, reason)]
    sheets = {at: each for at, each in enumerate(found) if isinstance(each, Part)}
    for at, sheet in sheets.items():
        if other_sheets := tuple(other for other in sheets.values() if other is not sheet):
            found[at] = replace(sheet, other_sheets=other_sheets)
    return [*found, *(Ignored(other.name) if found else other for other in others)]


def _convert_together(
    parts: Sequence[Part], options: Options, notes: tuple[str, ...] = ()
) -> Iterator[Finding | Rows]:
    """Convert tables of one layout. On a failure, halve the group or retry with better options."""
    with TemporaryDirectory(prefix="mdlake-", ignore_cleanup_errors=True) as scratch:
        try:
            conversions = convert(parts, options, Path(scratch))
        except (InputError, *UNREADABLE) as error:
            if len(parts) > 1:
                yield from _convert_together(parts[: len(parts) // 2], options)
                yield from _convert_together(parts[len(parts) // 2 :], options)
            elif not isinstance(error, NeedsOptions):
                yield Refusal.of(parts[0].table.name, error)
            elif error.certain and options.updated(error.options) != options:
                note = f"{error} It was read with {_as_typed(error.options)}."
                yield from _convert_together(parts, options.updated(error.options), (*notes, note))
            elif _is_among_us_sheets(parts[0], error, options):
                problem = str(error).partition(". ")[0]
                note = (
                    f"{problem}. It was read as a US share, like the other sheets, and its prices stay in "
                    "doubt until you confirm them."
                )
                for item in _convert_together(parts, options.updated({"market": "US"}), (*notes, note)):
                    yield replace(item, market_in_doubt=True) if isinstance(item, Rows) else item
            else:
                yield Refusal.of(parts[0].table.name, error)
            return
        for conversion in conversions:
            for reading in conversion.readings.values():
                yield replace(reading, notes=(*notes, *reading.notes)) if notes else reading
            for members in _load_groups(conversion):
                yield from _rows(conversion, members, options)


def _as_typed(options: dict[str, str]) -> str:
    """Write options as they are typed in a shell."""
    return " ".join(f"--{name.replace('_', '-')} {shlex.quote(value)}" for name, value in options.items())


def _is_among_us_sheets(part: Part, error: NeedsOptions, options: Options) -> bool:
    """Test for a workbook's one doubtful sheet. `--market` would move its US sheets as well."""
    if not part.other_sheets or error.options.keys() != {"market"} or options.market:
        return False
    if "US market was closed" not in str(error) or part.layout.currency or "currency" in part.layout.roles:
        return False
    if not fit.has_us_form(part.symbol or "") or any(other.key != part.key for other in part.other_sheets):
        return False
    with TemporaryDirectory(prefix="mdlake-", ignore_cleanup_errors=True) as scratch:
        try:
            others = convert(part.other_sheets, options, Path(scratch))
        except (InputError, *UNREADABLE):
            return False
    return all(each.placing.is_bare(other.symbol or "") for each in others for other in part.other_sheets)


def _load_groups(conversion: Conversion) -> Iterable[list[int]]:
    """Group the parts that can be loaded as one.

    Two files of one symbol stay apart if they are adjusted, since each is adjusted to its own last day. They
    also do if they list actions, since neither list covers the days between the files.
    """
    loads: dict[tuple[Basis, frozenset[str], int], list[int]] = defaultdict(list)
    seen: Counter[str] = Counter()
    for part, reading in conversion.readings.items():
        turn, kinds = 0, conversion.action_kinds(part)
        if reading.basis in (Basis.SPLITS, Basis.TOTAL) or kinds:
            turn = max(seen[symbol] for symbol in reading.symbols)
            seen.update({symbol: turn + 1 - seen[symbol] for symbol in reading.symbols})
        loads[reading.basis, kinds, turn].append(part)
    return loads.values()


def _rows(conversion: Conversion, members: list[int], options: Options) -> Iterator[Rows]:
    reading = conversion.readings[members[0]]
    mine = pl.col("part").is_in(members) if len(members) < len(conversion.readings) else pl.lit(True)
    actions, kinds = conversion.actions.filter(mine).drop("part"), conversion.action_kinds(members[0])
    scans = conversion.spool.scans()
    unseen = actions
    for scan in scans:
        bars = scan.filter(mine).drop("part", "adj_close", strict=False).collect()
        if reading.vendor == "yahoo" and reading.timeframe is Timeframe.D1:
            bars = _with_true_fx_closes(bars, conversion)
        # Each chunk takes its own symbols' actions. The last one also takes those of symbols with no bars.
        unseen = unseen.join(bars, "symbol", "anti") if unseen.height else unseen
        own = actions.join(bars, "symbol", "semi") if actions.height else actions
        own = pl.concat([own, unseen]) if scan is scans[-1] else own
        rows = Rows(
            bars=bars,
            timeframe=conversion.clock.timeframe,
            source="import" if reading.vendor == "mdlake" else reading.vendor,
            basis=reading.basis,
            actions=own if kinds or actions.height else None,
            action_kinds=kinds,
            adjusted_to=reading.last if len(scans) > 1 else None,
            market=conversion.placing.market,
            asset_class=conversion.placing.asset_class,
            currencies=conversion.currencies,
            last_may_be_partial=not conversion.exported,
            pair_is_guessed=conversion.parts[0].layout.vendor.guessed and not options.symbol,
        )
        yield from by_origin(rows) if conversion.exported else [rows]


def _with_true_fx_closes(bars: pl.DataFrame, conversion: Conversion) -> pl.DataFrame:
    pairs = [
        symbol
        for symbol in bars["symbol"].unique()
        if (listing := conversion.placing.listing(symbol)) and listing.asset_class is AssetClass.FX
    ]
    if not pairs:
        return bars
    is_pair = pl.col("symbol").is_in(pairs)
    return pl.concat([bars.filter(~is_pair), fx.correct_closes(bars.filter(is_pair))], how="diagonal")


def _with_commands(findings: Findings, paths: Sequence[Path], options: Options) -> Iterator[Refusal]:
    """Yield the refusals among `findings`, each with the whole command that will read its file."""
    if not any(isinstance(finding, Refusal) for finding in findings):
        return
    named = {STDIN_NAME if str(path) == STDIN else str(path): path for path in paths}
    by_path = defaultdict(list)
    for finding in findings:
        name = finding.name
        while name not in named and ": " in name:  # a sheet, or a member of an archive
            name = name.rpartition(": ")[0]
        by_path[named.get(name)].append(finding)
    for path, own in by_path.items():
        needed, reasons = _shared_options(own), list[str]()
        # A pipe cannot be read again, and a large file would take long.
        if path and needed and path.is_file() and path.stat().st_size <= sources.CHUNK_BYTES:
            needed, reasons = _complete_options(path, options, needed)
        for refusal in (finding for finding in own if isinstance(finding, Refusal)):
            if path and needed:
                reason = " ".join([refusal.reason, *reasons])
                yield _with_command(replace(refusal, reason=reason), path, options, needed)
            elif refusal.options:
                advice = f"Save it as a file of its own, and pass {_as_typed(refusal.options)}."
                yield replace(refusal, reason=f"{refusal.reason} {advice}")
            else:
                yield refusal


def _shared_options(findings: Findings) -> dict[str, str]:
    """Return the options that all of a file's tables need, since an option applies to every one."""
    wanted = [finding.options if isinstance(finding, Refusal) else {} for finding in findings]
    if not wanted or any(options != wanted[0] for options in wanted):
        return {}
    return {} if "symbol" in wanted[0] and len(wanted) > 1 else wanted[0]


def _complete_options(
    path: Path, options: Options, needed: dict[str, str]
) -> tuple[dict[str, str], list[str]]:
    """Add the options that the file would ask for next, and list its reasons for them."""
    if needed.get("encoding") == ENCODING:
        needed = needed | {"encoding": _find_encoding(path, options)}
    reasons: list[str] = []
    while True:
        findings = _read_again(
            path, options.updated({name: _STAND_INS.get(text, text) for name, text in needed.items()})
        )
        more = _shared_options(findings)
        names_its_market = needed.get("symbol") == SYMBOL and more.get("market") == MARKET
        if more.keys() <= needed.keys() or names_its_market:
            return needed, reasons
        needed = needed | {name: text for name, text in more.items() if name not in needed}
        reasons += [finding.reason for finding in findings[:1] if isinstance(finding, Refusal)]


def _find_encoding(path: Path, options: Options) -> str:
    """Suggest an encoding in which the file's columns are understood."""
    for encoding in _ENCODINGS:
        findings = _read_again(path, options.updated({"encoding": encoding}))
        refusals = [finding for finding in findings if isinstance(finding, Refusal)]
        if all(each.options and not each.options.keys() & {"encoding", "columns"} for each in refusals):
            return encoding
    return ENCODING


def _read_again(path: Path, options: Options) -> Findings:
    return [item for item in _read([path], options) if isinstance(item, Reading | Refusal)]


def _with_command(refusal: Refusal, path: Path, options: Options, needed: dict[str, str]) -> Refusal:
    name = f"./{path}" if str(path).startswith("-") and str(path) != STDIN else str(path)
    command = f"mdlake import {shlex.quote(name)} {_as_typed(options.typed() | needed)}"
    blanks = [value for value in needed.values() if value in _STAND_INS]
    fill = f"Fill in {' and '.join(blanks)}, and run" if blanks else "Run"
    return replace(refusal, reason=f"{refusal.reason} {fill} `{command}`.", options=needed, command=command)
