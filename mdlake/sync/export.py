"""Any frame as a file, which appears whole or not at all."""

import json
import os
import shutil
import sys
from collections.abc import Iterable
from datetime import date
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import polars.selectors as cs

from mdlake.config import FILE_NAME
from mdlake.formats import tradingview
from mdlake.model.arguments import as_path
from mdlake.model.enums import SPLICE_KIND, ActionKind, Basis
from mdlake.model.errors import MdlakeError, UsageError, suggest
from mdlake.model.parallel import ahead
from mdlake.model.schemas import ID, OHLCV
from mdlake.model.spreadsheets import guard, with_text_guarded, write_workbook
from mdlake.model.symbols import identify
from mdlake.model.timeframes import Timeframe
from mdlake.prices import unadjust
from mdlake.store import prices, tables
from mdlake.store.lazy_frames import streamed
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import owned_by_a_lake

STDOUT = "-"


class FileFormat(StrEnum):
    CSV = "csv"
    TSV = "tsv"
    PARQUET = "parquet"
    JSON = "json"
    JSONL = "jsonl"
    XLSX = "xlsx"
    WATCHLIST = "watchlist"

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise UsageError(
            f"There is no format {value!r}.{suggest(str(value), cls)} Use one of {', '.join(cls)}."
        )

    @classmethod
    def of(cls, path: str | Path, given: str | None) -> "FileFormat":
        if given or str(path) == STDOUT:
            return cls((given or "csv").lower())
        suffix = Path(path).suffix.lower().lstrip(".")
        name = {"txt": "watchlist", "ndjson": "jsonl"}.get(suffix, suffix)
        if name not in list(cls):
            raise UsageError(
                f"The name {Path(path).name!r} does not tell the format. End it in .csv, .tsv, .parquet, "
                ".json, .jsonl, .xlsx or .txt (a watchlist), or pass --format."
            )
        return cls(name)


def write(
    rows: pl.DataFrame | pl.LazyFrame, path: str | Path, file_format: str | None, plain: bool, lake: Path
) -> int:
    """Returns the number of rows.

    `plain` leaves the text of a CSV file unguarded, for programs. The path "-" is standard output.
    """
    target = as_path(path)
    # The lake's own lake.toml may be a link to a file elsewhere.
    if str(path) != STDOUT and (owned_by_a_lake(target) or target == (lake / FILE_NAME).resolve()):
        raise UsageError(
            f"{path} is among a lake's own files, so it was left alone. Export to another place."
        )
    kind = FileFormat.of(path, file_format)
    if str(path) != STDOUT and (target.is_dir() or not target.parent.is_dir()):
        problem = "is a folder" if target.is_dir() else "is in a folder that does not exist"
        raise UsageError(f"{path} {problem}. Name a file in a folder that exists.")
    replaceable = str(path) != STDOUT and (target.is_file() or not Path(path).expanduser().exists())
    heights: list[int] = []

    def count(batch: pl.DataFrame) -> pl.DataFrame:
        heights.append(batch.height)
        return batch

    try:
        beside = target.parent if replaceable else None
        with TemporaryDirectory(prefix=".mdlake-", dir=beside, ignore_cleanup_errors=True) as folder:
            draft = Path(folder, f"draft.{kind}")
            _write(rows.lazy().map_batches(count, streamable=True), draft, kind, plain)
            with draft.open("r+b") as written:
                if replaceable:
                    os.fsync(written.fileno())
                elif str(path) == STDOUT:
                    shutil.copyfileobj(written, sys.stdout.buffer)
                else:  # a pipe or a device, which must not be replaced by a file
                    with Path(path).open("wb") as stream:
                        shutil.copyfileobj(written, stream)
            if replaceable:
                if target.exists():
                    shutil.copymode(target, draft)
                draft.replace(target)
    except BrokenPipeError:
        raise
    except (OSError, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise MdlakeError(f"{path} could not be written ({cause}). Any file there is as it was.") from error
    return sum(heights)


def _write(rows: pl.LazyFrame, path: Path, kind: FileFormat, plain: bool) -> None:
    if kind is not FileFormat.PARQUET:
        rows = rows.with_columns(cs.binary().bin.encode("hex"))
    match kind:
        case FileFormat.PARQUET:
            rows.sink_parquet(path)
        case FileFormat.JSONL:
            rows.sink_ndjson(path)
        case FileFormat.JSON:
            _write_array(rows, path)
        case FileFormat.XLSX:
            write_workbook(_flat(rows), path)
        case FileFormat.WATCHLIST:
            path.write_text(",".join(_watchlist(rows)), encoding="utf-8")
        case FileFormat.CSV | FileFormat.TSV:
            rows = _flat(rows) if plain else with_text_guarded(_flat(rows), guard)
            separator = "," if kind is FileFormat.CSV else "\t"
            zoned = cs.datetime(time_zone="*").dt.to_string("%Y-%m-%dT%H:%M:%S%.f%:z")
            rows.with_columns(zoned).sink_csv(path, separator=separator)


def _write_array(rows: pl.LazyFrame, path: Path) -> None:
    with path.open("wb") as stream:
        opening = b"[\n"
        for batch in rows.collect_batches():
            if batch.height:
                stream.write(opening + batch.write_ndjson().rstrip("\n").replace("\n", ",\n").encode())
                opening = b",\n"
        stream.write(b"[]\n" if opening == b"[\n" else b"\n]\n")


def _flat(rows: pl.LazyFrame) -> pl.LazyFrame:
    """With text for the types that a cell cannot hold."""
    return rows.with_columns(
        cs.nested().map_batches(_as_json, pl.String, is_elementwise=True),
        cs.duration().dt.to_string("iso"),
        (cs.categorical() | cs.enum()).cast(pl.String),
    )


def _as_json(cells: pl.Series) -> pl.Series:
    texts = (None if cell is None else json.dumps(cell, default=str) for cell in cells.to_list())
    return pl.Series(cells.name, texts, pl.String)


def _watchlist(rows: pl.LazyFrame) -> Iterable[str]:
    if "symbol" not in rows.collect_schema():
        raise UsageError("A watchlist needs a column named symbol. For a table, export to .csv.")
    symbols = rows.select(pl.col("symbol").cast(pl.String).drop_nulls().unique(maintain_order=True)).collect()
    return (tradingview.spell(identify(symbol)) for symbol in symbols.to_series())


# Bars with all that an import needs to give the same bars and actions again.


_COLUMNS = {
    ActionKind.DIVIDEND: "dividend",
    ActionKind.SPLIT: "split",
    ActionKind.FACTOR: "price_factor",
    SPLICE_KIND: "bridge_factor",
}
_ORIGIN = ["timeframe", "source", "flags", "basis", "adjusted_to"]
_SCALES = {"source_price_scale": "close", "source_volume_scale": "volume"}
_ROWS_AT_ONCE = 1_000_000
_NOTHING = {ActionKind.DIVIDEND: 0.0, ActionKind.SPLIT: 1.0}
_SAME_DAY_EVERYWHERE = pl.duration(hours=8)  # from Mexico City to Auckland, 08:00 UTC has one date


def exported_bars(
    snapshot: Snapshot,
    timeframe: Timeframe,
    ids: list[int] | None,
    start: date | None,
    end: date | None,
    adjusted: bool,
) -> pl.LazyFrame:
    leading = ["symbol", *timeframe.time_columns, *OHLCV]
    if adjusted:
        newest = snapshot.read(tables.SERIES, ids).group_by(ID).agg(adjusted_to=pl.col("last").max())
        return (
            prices.bars(snapshot, timeframe, ids, start, end, adjusted=True)
            .join(newest.lazy(), ID, maintain_order="left")
            .with_columns(basis=pl.lit(Basis.TOTAL.value), timeframe=pl.lit(timeframe.value))
            .select(*leading, "factor", "split_factor", *_ORIGIN)
        )
    series = snapshot.read(tables.SERIES, ids).filter(timeframe=timeframe.value)
    listed = snapshot.read(tables.INSTRUMENTS, ids, columns=[ID, "symbol"]).join(
        series, ID, "left", maintain_order="left"
    )
    batches = listed.group_by(pl.col("bars").fill_null(0).cum_sum() // _ROWS_AT_ONCE, maintain_order=True)
    pieces = [
        _as_traded(snapshot, timeframe, batch, start, end)
        for batch in [each for _, each in batches] or [listed]
    ]
    kinds = pl.concat(pieces, how="diagonal").collect_schema()
    schema = {
        name: kinds[name] for name in (*leading, *_COLUMNS.values(), *_ORIGIN, *_SCALES) if name in kinds
    }
    none = pl.DataFrame(schema=schema)
    return streamed(
        "export",
        schema,
        lambda *_: ahead(pl.concat([none, each.collect()], how="diagonal") for each in pieces),
    )


def _as_traded(
    snapshot: Snapshot, timeframe: Timeframe, instruments: pl.DataFrame, start: date | None, end: date | None
) -> pl.LazyFrame:
    ids = instruments[ID]
    bars = snapshot.scan(tables.bars(timeframe), ids, start, end)
    every = actions = snapshot.read(tables.ACTIONS, ids)
    if start or end or timeframe is not Timeframe.D1:
        spans = bars.group_by(ID).agg(first=pl.min("date"), last=pl.max("date")).collect()
        actions = (
            every.join(spans, ID).filter(pl.col("date").is_between("first", "last")).select(every.columns)
        )
        bars = _before_later_actions(bars, every.join(spans, ID))
    if instruments["adjusted_to"].count():
        bars = _with_source_scales(bars, actions, timeframe)
    bars = _with_actions(bars, actions, snapshot.read(tables.ACTION_COVERAGE, ids), timeframe)
    symbol = pl.col(ID).replace_strict(ids, instruments["symbol"], default=None, return_dtype=pl.String)
    return bars.with_columns(symbol=symbol, timeframe=pl.lit(timeframe.value))


def _before_later_actions(bars: pl.LazyFrame, actions: pl.DataFrame) -> pl.LazyFrame:
    """Actions after the last bar are not in the file, so no import must take them out again."""
    later = actions.filter(pl.col("date") > pl.col("last")).group_by(ID).agg(next=pl.min("date"))
    until = pl.when(unadjust.CAME_ADJUSTED).then(
        pl.min_horizontal("adjusted_to", pl.col("next") - pl.duration(days=1))
    )
    return bars.join(later.lazy(), ID, "left").with_columns(adjusted_to=until).drop("next")


def _with_source_scales(bars: pl.LazyFrame, actions: pl.DataFrame, timeframe: Timeframe) -> pl.LazyFrame:
    """For bars that came in adjusted and were restated, what gives their source's numbers back."""
    key = [ID, timeframe.key]
    restated = bars.filter(unadjust.CAME_ADJUSTED, pl.col(ID).is_in(actions[ID].unique().implode()))
    ones = restated.select(ID, *timeframe.time_columns, "basis", "adjusted_to").sort(key).collect()
    ones = ones.with_columns(pl.lit(1.0).alias(name) for name in OHLCV)
    scales = unadjust.restate(ones, actions, actions.clear()).filter(
        (pl.col("close") != 1) | (pl.col("volume") != 1)
    )
    return bars if scales.is_empty() else bars.join(scales.lazy().select(*key, **_SCALES), key, "left")


def _with_actions(
    bars: pl.LazyFrame, actions: pl.DataFrame, coverage: pl.DataFrame, timeframe: Timeframe
) -> pl.LazyFrame:
    """An action stands on its day's first bar, or in a row of its own. An empty cell means not known."""
    actions = actions.with_columns(
        kind=pl.when(unadjust.IS_SPLICE).then(pl.lit(SPLICE_KIND)).otherwise("kind")
    )
    kinds = [kind for kind in _COLUMNS if kind in _NOTHING or (actions["kind"] == str(kind)).any()]
    value = {_COLUMNS[kind]: pl.col("value").filter(pl.col("kind") == str(kind)).first() for kind in kinds}
    events = actions.group_by(ID, "date").agg(**value).lazy()
    if timeframe.intraday:
        opening = bars.group_by(ID, "date").agg(pl.min("ts"))
        any_time = pl.col("date").cast(pl.Datetime("us", "UTC")) + _SAME_DAY_EVERYWHERE
        events = events.join(opening, [ID, "date"], "left").with_columns(pl.col("ts").fill_null(any_time))
    bars = bars.join(events, [ID, *timeframe.time_columns], "full", coalesce=True).sort(ID, timeframe.key)
    for kind, nothing in _NOTHING.items():
        known = coverage.filter(kind=kind.value).sort(ID, "first")
        spans = known.lazy().select(ID, date="first", known_to=pl.col("last").cum_max().over(ID))
        filled = pl.col(_COLUMNS[kind]).fill_null(pl.when(pl.col("date") <= pl.col("known_to")).then(nothing))
        bars = (
            bars.join_asof(spans, on="date", by=ID, check_sortedness=False)
            .with_columns(filled)
            .drop("known_to")
        )
    return bars
