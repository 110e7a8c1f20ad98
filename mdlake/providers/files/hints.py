"""Complete a refusal with the whole command that will read the file."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mdlake.providers import fit
from mdlake.providers.files import limits
from mdlake.providers.files.findings import Reading, Refusal
from mdlake.providers.files.options import ENCODING, Options
from mdlake.providers.files.sources import STDIN, STDIN_NAME

Findings = list[Reading | Refusal]
Attempt = Callable[[Path, Options], Findings]
# While the other options are looked for, these stand in for the values that only the user knows.
_STAND_INS = {fit.SYMBOL: fit.SYMBOL, fit.MARKET: "US", fit.ZONE: "UTC", ENCODING: "utf-8"}
_ENCODINGS = ["cp1252", "cp1254", "cp1251", "cp1250", "gbk", "cp932", "cp949", "big5"]


def with_commands(
    findings: Findings, paths: Sequence[Path], options: Options, attempt: Attempt
) -> Iterator[Refusal]:
    """Yield the refusals among `findings`. `attempt` reads one of `paths` again, with other options."""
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
        if path and needed and path.is_file() and path.stat().st_size <= limits.CHUNK_BYTES:
            needed, reasons = _completed(path, options, needed, attempt)
        for refusal in own:
            if not isinstance(refusal, Refusal):
                continue
            if path and needed:
                yield _with_command(
                    replace(refusal, reason=" ".join([refusal.reason, *reasons])), path, options, needed
                )
            elif refusal.options:
                words = spelled(refusal.options)
                yield replace(
                    refusal, reason=f"{refusal.reason} Save it as a file of its own, and pass {words}."
                )
            else:
                yield refusal


def _shared_options(findings: Findings) -> dict[str, str]:
    """Options apply to every table in a file, so they are a remedy only if all its tables need them."""
    wanted = [finding.options if isinstance(finding, Refusal) else {} for finding in findings]
    if not wanted or any(options != wanted[0] for options in wanted):
        return {}
    return {} if "symbol" in wanted[0] and len(wanted) > 1 else wanted[0]


def _completed(
    path: Path, options: Options, needed: dict[str, str], attempt: Attempt
) -> tuple[dict[str, str], list[str]]:
    """Add the options that the file would ask for next, and list its reasons for them."""
    if needed.get("encoding") == ENCODING:
        needed = needed | {"encoding": _legible_encoding(path, options, attempt)}
    reasons: list[str] = []
    while True:
        findings = attempt(
            path, options.updated({name: _STAND_INS.get(text, text) for name, text in needed.items()})
        )
        more = _shared_options(findings)
        names_its_market = needed.get("symbol") == fit.SYMBOL and more.get("market") == fit.MARKET
        if more.keys() <= needed.keys() or names_its_market:
            return needed, reasons
        needed = needed | {name: text for name, text in more.items() if name not in needed}
        reasons += [finding.reason for finding in findings[:1] if isinstance(finding, Refusal)]


def _legible_encoding(path: Path, options: Options, attempt: Attempt) -> str:
    """Suggest an encoding in which the file's columns are understood."""
    for encoding in _ENCODINGS:
        findings = attempt(path, options.updated({"encoding": encoding}))
        refusals = [finding for finding in findings if isinstance(finding, Refusal)]
        if all(each.options and not each.options.keys() & {"encoding", "columns"} for each in refusals):
            return encoding
    return ENCODING


def _with_command(refusal: Refusal, path: Path, options: Options, needed: dict[str, str]) -> Refusal:
    name = f"./{path}" if str(path).startswith("-") and str(path) != STDIN else str(path)
    command = f"mdlake import {shlex.quote(name)} {spelled(options.typed() | needed)}"
    blanks = [value for value in needed.values() if value in _STAND_INS]
    fill = f"Fill in {' and '.join(blanks)}, and run" if blanks else "Run"
    return replace(refusal, reason=f"{refusal.reason} {fill} `{command}`.", options=needed, command=command)


def spelled(options: dict[str, str]) -> str:
    """Write options as they are typed in a shell."""
    return " ".join(f"--{name.replace('_', '-')} {shlex.quote(value)}" for name, value in options.items())
