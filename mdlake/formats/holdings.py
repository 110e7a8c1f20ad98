"""What is special about the holdings files of ETFs, as iShares, SPDR and Invesco publish them."""

import re
from datetime import date

import polars as pl

from mdlake.formats.columns import plain
from mdlake.formats.dates import MONTH_FIRST, parse_day
from mdlake.formats.tables import Table

_AS_OF = re.compile(r"(?i)\bholdings:? as of:? (.+)")
# iShares writes BRK.B as BRKB, and no rule tells that from a ticker such as FOXA. These are the US share
# classes that have a full stop.
_CLASSES = {
    ticker.replace(".", ""): ticker
    for ticker in """
    AGM.A AKO.A AKO.B BF.A BF.B BH.A BIO.B BRK.A BRK.B CIG.C CRD.A CRD.B CWEN.A EBR.B FCE.A GEF.B GTN.A HEI.A
    HVT.A JW.A JW.B LEN.B LGF.A LGF.B MKC.V MOG.A MOG.B PBR.A RDS.A RDS.B STZ.B TAP.A UHAL.B WSO.B
    """.split()
}


def holdings_date(table: Table, header_at: int) -> date | None:
    """Find the day that a fund's holdings are for. Return None if the table is not such a file."""
    for row in table.head[:header_at]:
        if found := _AS_OF.search(" ".join(filter(None, row))):
            return parse_day(found[1], None)
    names, rows = [plain(cell) for cell in table.head[header_at]], table.head[header_at + 1 :]
    if "holdingticker" in names and "date" in names and rows and len(rows[0]) > names.index("date"):
        return parse_day(rows[0][names.index("date")], MONTH_FIRST)  # Invesco's US site
    return None


def held_securities(rows: pl.DataFrame) -> pl.DataFrame:
    """Drop the rows without a weight, such as placeholders, and restore the full stop in a share class."""
    if "weight" in rows:
        rows = rows.filter(pl.col("weight").str.contains(r"\d"))
    in_us = pl.col("currency").fill_null("USD") == "USD" if "currency" in rows else pl.lit(True)
    return rows.with_columns(pl.when(in_us).then(pl.col("symbol").replace(_CLASSES)).otherwise("symbol"))
