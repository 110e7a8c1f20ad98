"""Finding the SEC's own files in a path: company facts, submissions and the list of tickers.

The bulk zips have a file for every filer. Each is unpacked only when it is read, and most are never needed.
"""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from pathlib import Path, PurePath

from mdlake.formats.rows import Refusal
from mdlake.formats.sources import STDIN, Source, check_whole, find_files, open_sources, stem_of
from mdlake.model.errors import InputError

_HEAD_BYTES = 4_096
_MEMBER = re.compile(r"CIK([0-9]{10})\.json")
_CIK = re.compile(rb'"cik"\s*:\s*"?0*([0-9]{1,10})')


class Content(Enum):
    TICKERS = auto()
    SUBMISSIONS = auto()
    FACTS = auto()


_SIGNS = {
    Content.FACTS: re.compile(rb'"facts"\s*:\s*\{'),
    Content.SUBMISSIONS: re.compile(rb'^\s*\{\s*"cik".*"(entityType|sicDescription)"', re.DOTALL),
    Content.TICKERS: re.compile(rb'^\s*\{\s*("0"\s*:\s*\{\s*"cik_str"|"fields"\s*:\s*\[\s*"cik")'),
}


@dataclass(frozen=True)
class SecFile:
    name: str
    stem: str
    cik: str | None
    read: Callable[[], bytes]  # raises InputError


def content_of(body: bytes) -> Content | None:
    return next((kind for kind, sign in _SIGNS.items() if sign.search(body[:_HEAD_BYTES])), None)


def find_sec_files(path: Path, opened: ExitStack) -> list[SecFile]:
    """List the SEC's files in a file, a zip or a folder. They can be read until `opened` is closed."""
    found: list[SecFile] = []
    for file in find_files([path]) if path.exists() and str(path) != STDIN else ():
        if not isinstance(file, Path) or not file.is_file():  # a pipe can be read only once
            continue
        if zipfile.is_zipfile(file):
            found += _members(file, opened)
        elif {".json", ".gz"} & {*map(str.lower, file.suffixes)}:
            found += _single(file)
    return found


def _members(path: Path, opened: ExitStack) -> Iterator[SecFile]:
    try:
        archive = opened.enter_context(zipfile.ZipFile(path))
    except (zipfile.BadZipFile, OSError) as error:
        raise InputError(f"{path}: It cannot be unpacked ({error}). Download it again.") from None
    for member in archive.infolist():
        if match := _MEMBER.fullmatch(PurePath(member.filename).name):
            name, read = f"{path}: {member.filename}", partial(_unzip, archive, member)
            yield SecFile(name, stem_of(member.filename), match[1], read)


def _unzip(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    check_whole(member.file_size)
    try:
        return archive.read(member)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"It cannot be unpacked ({error}). Download it again.") from None


def _single(path: Path) -> list[SecFile]:
    if match := _MEMBER.fullmatch(path.name):
        return [SecFile(str(path), path.stem, match[1], partial(_read, path))]
    try:
        head = _read(path, _HEAD_BYTES)
    except InputError:
        return []  # the reader of tables explains what is wrong
    if not (content := content_of(head)):
        return []
    cik = None if content is Content.TICKERS else _CIK.search(head)
    return [SecFile(str(path), stem_of(path.name), cik and cik[1].decode().zfill(10), partial(_read, path))]


def _read(path: Path, size: int = -1) -> bytes:
    with closing(source for source in open_sources(path)) as sources:
        source = next(sources)
        if not isinstance(source, Source):
            raise InputError(source.reason if isinstance(source, Refusal) else "It is not one file.")
        if size < 0:
            check_whole(source.size)
        with source.open() as stream:
            return stream.read(size)
