"""The names and columns of dated figures, which come from companies' filings or from the user's files."""

from typing import NamedTuple

import polars as pl

from mdlake.model.schemas import Columns

SEC = "sec"  # the provider whose symbol for an instrument is its company's CIK
NO_CIK = "0" * 10  # a mapping to this says that the instrument has no filings

# Figures that cover a period. The plain name is the trailing twelve months.
FLOWS = {
    "revenue": "Revenue",
    "gross_profit": "Gross profit",
    "operating_income": "Operating income",
    "net_income": "Net income",
    "eps": "Diluted earnings per share",
    "operating_cash_flow": "Cash flow from operations",
    "capital_spending": "Payments for property and equipment",
}
QUARTER = "_quarter"  # after a flow's name, it means the latest quarter alone
# Figures that describe one day.
BALANCES = {
    "assets": "Total assets",
    "equity": "Shareholders' equity",
    "debt": "Long-term and short-term borrowings",
    "cash": "Cash and cash equivalents",
    "shares": "Shares outstanding",
}
STATEMENT_FIGURES = [*(name + span for name in FLOWS for span in ("", QUARTER)), *BALANCES]
# The figures that a split changes, with the power of its ratio that multiplies them.
SPLIT_POWERS = {"eps": -1, "eps" + QUARTER: -1, "shares": 1}

EARNINGS = "earnings_release"  # the company published results on the day `known`
# The filing restated its share counts by the ratio `value`. So a split came after the day `share_basis`.
SPLIT = "share_split"
FILED_NAMES = {*STATEMENT_FIGURES, EARNINGS, SPLIT}

# Foreign issuers use these forms. They count their home shares, of which a US receipt may stand for several.
FOREIGN_FORMS = ["20-F", "20-F/A", "40-F", "40-F/A", "6-K", "6-K/A"]

METRIC_COLUMNS: Columns = {
    "name": pl.String(),
    "period_end": pl.Date(),
    "known": pl.Date(),
    "value": pl.Float64(),
    "source": pl.String(),
    "year_ago": pl.Float64(),  # the same figure for the period a year earlier, as known on that day
    "currency": pl.String(),  # that of the filing
    "usable": pl.Date(),  # the first day at whose close it was surely public
    "expires": pl.Date(),  # the last day on which it is recent enough to use
    "share_basis": pl.Date(),  # a per-share figure or a share count is in the shares of this day
    "reason": pl.String(),  # why the value is null
    "form": pl.String(),
    "filing": pl.String(),  # the accession number
    "cik": pl.String(),
}


class Reading(NamedTuple):
    """One thing to read about a figure on each day."""

    name: str
    # `value`, `year_ago` or `currency`; `days_since` it became known; or `priced`, which is the value where
    # it can be compared with the instrument's price.
    part: str = "value"

    def __str__(self) -> str:
        return f"{self.name}.{self.part}"

    @classmethod
    def parse(cls, text: str) -> "Reading":
        return cls(*text.split("."))
