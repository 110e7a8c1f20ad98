"""Company facts, dated by when they were known."""

from mdlake.model.schemas import ID
from mdlake.store.tables.table import DATE, NUMBER, SERIAL, TEXT, Table

FUNDAMENTALS = Table(
    "fundamentals",
    {
        ID: SERIAL,
        "known": DATE,
        **dict.fromkeys(["name", "sector", "industry", "currency"], TEXT),
        **dict.fromkeys(["market_value", "shares", "pe", "forward_pe", "price_to_book"], NUMBER),
        **dict.fromkeys(["next_earnings", "next_ex_dividend"], DATE),
        "source": TEXT,
        "run": SERIAL,
    },
    (ID, "known"),
)

TABLES = [FUNDAMENTALS]
