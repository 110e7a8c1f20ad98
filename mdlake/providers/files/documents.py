"""JSON and JSON Lines as tables, in the shapes that pandas and the vendors' APIs write."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import polars as pl

from mdlake.model.errors import InputError
from mdlake.providers.files import limits
from mdlake.providers.files.columns import role_of
from mdlake.providers.files.sources import Source
from mdlake.providers.files.tables import Table, frame_table

Record = dict[str, Any]
_LINES_AT_ONCE = 200_000


def json_table(source: Source, encoding: str | None) -> Table:
    def batches() -> Iterator[list[Record]]:
        with source.text(encoding) as stream:
            lines = ((number, line) for number, line in enumerate(stream) if line.strip())
            while batch := list(islice(lines, _LINES_AT_ONCE)):
                yield [_record(_load(line, number)) for number, line in batch]

    if _is_lines(source, encoding):
        keys = list({key: None for batch in batches() for record in batch for key in record})
        top = _frame(next(batches()), keys)
        return frame_table(source, lambda: (_frame(batch, keys) for batch in batches()), top, _named(keys))
    limits.check_whole(source.size)
    with source.text(encoding) as stream:
        records = _records(_load(stream.read(), 0))
    keys = list({key: None for record in records for key in record})
    whole = _frame(records, keys)
    return frame_table(source, lambda: iter([whole]), whole, _named(keys))


def _is_lines(source: Source, encoding: str | None) -> bool:
    with source.text(encoding) as stream:
        lines = filter(str.strip, iter(lambda: stream.readline(limits.LINE_CHARS), ""))
        first, second = next(lines), next(lines, None)
    try:
        return second is not None and json.loads(first) is not None
    except (ValueError, RecursionError):
        return False


def _load(text: str, lines_before: int) -> Any:
    try:
        # Numbers stay as they were written, so that a ticker such as 1E3 does too.
        return json.loads(text, parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        line = lines_before + 1 if lines_before else error.lineno
        raise InputError(f"Line {line} is not valid JSON ({error.msg}, column {error.colno}).") from None
    except RecursionError:
        raise InputError("It is nested too deeply to be a table of bars.") from None


def _object(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs) and (key := next((k for k, v in pairs if record[k] != v), None)):
        raise InputError(f"An object gives {key!r} twice, with different values. Remove one.")
    return record


def _records(node: Any) -> list[Record]:
    if isinstance(node, list):
        if node and all(isinstance(item, dict) and _wraps(item) for item in node):
            return [record for item in node for record in _records(item)]
        return [_record(item) for item in node]
    if not isinstance(node, dict) or not node:
        return []
    if isinstance(node.get("columns"), list) and isinstance(node.get("data"), list):
        index = node.get("index") or [None] * len(node["data"])
        names = ["", *map(str, node["columns"])]
        return [
            dict(zip(names, [at, *row], strict=False)) for at, row in zip(index, node["data"], strict=False)
        ]
    nested = {key: value for key, value in node.items() if isinstance(value, list | dict)}
    symbol = _symbol(node)
    if {"open", "close"} <= set(map(role_of, nested)):
        columns = {k: v if isinstance(v, dict) else dict(enumerate(v)) for k, v in nested.items()}
        index = {at: None for column in columns.values() for at in column}
        return [
            symbol | {"": str(at)} | {key: cells.get(at) for key, cells in columns.items()} for at in index
        ]
    if all(re.match(r"\d[\d/.-]{7}", key) for key in node):
        return [{"": key} | _record(value) for key, value in node.items()]
    if "close" in map(role_of, node) and not _wraps(node):
        return [_record(node)]
    found = {key: records for key, value in nested.items() if _priced(records := _records(value))}
    if len(found) > 1 or any(key.isupper() and key != "DATA" for key in found):
        return [
            record if _symbol(record) else {"symbol": key} | record for key in found for record in found[key]
        ]
    return [record if _symbol(record) else symbol | record for rows in found.values() for record in rows]


def _wraps(node: Record) -> bool:
    return any(isinstance(value, list) and value and isinstance(value[0], dict) for value in node.values())


def _priced(records: list[Record]) -> bool:
    roles = set(map(role_of, records[0])) if records else set()
    return bool(roles & {"close", "dividend", "split", "value"} or (records and "4" in records[0]))


def _symbol(node: Record) -> Record:
    """The symbol that an object, or its block of metadata, gives for all that is in it."""
    scopes = [
        node,
        *(value for key, value in node.items() if "meta" in key.lower() and isinstance(value, dict)),
    ]
    names = (v for scope in scopes for k, v in scope.items() if role_of(k) == "symbol" and isinstance(v, str))
    return {"symbol": name} if (name := next(names, None)) else {}


def _record(item: Any) -> Record:
    if not isinstance(item, dict):
        return {str(at): cell for at, cell in enumerate(item if isinstance(item, list) else [item])}
    record: Record = {}
    for key, value in item.items():
        for name, cell in value.items() if isinstance(value, dict) else [(key, value)]:
            record[f"{name} ({key})" if name in record else name] = cell
    return record


def _named(keys: list[str]) -> bool:
    return not all(key.isdigit() for key in keys)


def _frame(records: list[Record], keys: list[str]) -> pl.DataFrame:
    limits.check_columns(len(keys))
    cells = {key: [None if (v := record.get(key)) is None else str(v) for record in records] for key in keys}
    try:
        return pl.DataFrame([pl.Series(key or " ", values, pl.String) for key, values in cells.items()])
    except UnicodeEncodeError as error:
        raise InputError(f"The text {error.object!a:.60} has half of a character. Mend its escape.") from None
