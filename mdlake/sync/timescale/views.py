"""The lake's views in PostgreSQL. Those whose DuckDB dialect it cannot read are spelled again in sql/."""

from collections.abc import Iterator
from pathlib import Path
from string import Template

from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.views import definitions as duckdb_views
from mdlake.sync.timescale.database import quoted
from mdlake.sync.timescale.relations import ALL, LAKE_ROW, VIEWS, Relation

_PORTABLE = {"bars", "series", "actions", "symbols", "gaps", "scan_hits", "ticks"}


def views(snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """Each view's name and query."""
    files = Path(__file__).with_name("sql").glob("*.sql")
    respelled = {file.stem: Template(file.read_text(encoding="utf-8")) for file in files}
    for name, (query, timeframe) in duckdb_views().items():
        kind = name.removesuffix(f"_{timeframe}")
        if kind not in _PORTABLE | respelled.keys():
            continue
        words = {each.table.name: each.stored for each in ALL if each.table.timeframe in (None, timeframe)}
        if timeframe:
            words |= {"timeframe": timeframe, "time": ", ".join(timeframe.time_columns)}
        if timeframe and kind == "latest":
            table = tables.latest(timeframe)
            features = (each for each in Relation(table).columns(snapshot) if each not in table.columns)
            words["features"] = "".join(f"stored.{quoted(each)}, " for each in features)
        yield f"{VIEWS}.{name}", respelled.get(kind, query).substitute(words)
    yield f"{VIEWS}.synced", f"select lake_id, commit, synced_at from {LAKE_ROW}"
