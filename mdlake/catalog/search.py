"""Finding instruments by a piece of their symbol or name."""

import re
from difflib import get_close_matches

import polars as pl

from mdlake.catalog.fundamentals import known_on
from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot


def directory(snapshot: Snapshot) -> pl.DataFrame:
    facts = known_on(snapshot, None, None).select(ID, company="name")
    listed = snapshot.read(tables.INSTRUMENTS).join(facts, ID, "left")
    return listed.select("symbol", pl.coalesce("name", "company"), "asset_class", "market", "currency")


def search(listed: pl.DataFrame, text: str) -> pl.DataFrame:
    """The rows of a `directory` that match, from an exact symbol down to scattered letters or a typo."""
    wanted = text.strip().lower()
    symbol, name = (pl.col(column).str.to_lowercase() for column in ("symbol", "name"))
    scattered = ".*".join(map(pl.escape_regex, re.sub(r"\s", "", wanted)))
    tests = [
        symbol == wanted,
        symbol.str.starts_with(wanted),
        (" " + name).str.contains(f" {wanted}", literal=True),
        symbol.str.contains(wanted, literal=True),
        name.str.contains(wanted, literal=True),
        symbol.str.contains(scattered),
        name.str.contains(scattered),
    ]
    rank = pl.coalesce(pl.when(test).then(at) for at, test in enumerate(tests))
    found = listed.filter(rank.is_not_null()).sort(rank, "symbol")
    if found.height:
        return found
    nearest = get_close_matches(wanted.upper(), listed["symbol"].to_list(), n=5, cutoff=0.7)
    return pl.DataFrame({"symbol": nearest}, {"symbol": pl.String}).join(
        listed, "symbol", maintain_order="left"
    )
