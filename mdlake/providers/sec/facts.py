"""Read a companyfacts reply: which tags give each figure, and what each filing said of each period.

A period is known by its first and last days alone. A fact's `fy` and `fp` describe the filing, and its
`frame` moves when a later filing arrives, so neither is read. Only the tags below are decoded.
"""

from collections import defaultdict
from datetime import date
from functools import lru_cache
from math import isclose
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from mdlake.model.metrics import FOREIGN_FORMS

Period = tuple[int, int]  # the first and last days as ordinals; the first is 0 for a balance
Values = dict[Period, float]
END = itemgetter(1)  # of a period

REPORTS = {"10-K", "10-K/A", "10-Q", "10-Q/A", "10-KT", "10-KT/A", "10-QT", "10-QT/A", *FOREIGN_FORMS}
# An 8-K may recast earlier years. Proxy statements and prospectuses only repeat figures, less carefully.
FORMS = REPORTS | {"8-K", "8-K/A"}

# Any of these may be the total or only a part of it, so the largest in a filing is taken.
_REVENUES = """
    Revenues SalesRevenueNet SalesRevenueGoodsNet SalesRevenueServicesNet RevenuesNetOfInterestExpense
    RevenueFromContractWithCustomerExcludingAssessedTax RegulatedAndUnregulatedOperatingRevenue
    RealEstateRevenueNet OperatingLeaseLeaseIncome ifrs:Revenue ifrs:RevenueFromContractsWithCustomers
""".split()
_WITH_SALES_TAX = "RevenueFromContractWithCustomerIncludingAssessedTax"
_REVENUE_PARTS = [
    ("SalesRevenueGoodsNet", "SalesRevenueServicesNet"),
    ("InterestIncomeExpenseNet", "NoninterestIncome"),  # a bank
]
# For the other figures, the first tag that a filing uses for its latest period is taken.
_TAGS = {
    "gross_profit": "GrossProfit ifrs:GrossProfit",
    "cost_of_revenue": "CostOfRevenue CostOfGoodsAndServicesSold",
    "operating_income": "OperatingIncomeLoss ifrs:ProfitLossFromOperatingActivities",
    "net_income": """NetIncomeLoss NetIncomeLossAvailableToCommonStockholdersBasic ProfitLoss
        ifrs:ProfitLossAttributableToOwnersOfParent ifrs:ProfitLoss""",
    "eps": """EarningsPerShareDiluted EarningsPerShareBasicAndDiluted ifrs:DilutedEarningsLossPerShare
        ifrs:BasicAndDilutedEarningsLossPerShare IncomeLossFromContinuingOperationsPerDilutedShare""",
    "operating_cash_flow": """NetCashProvidedByUsedInOperatingActivities
        NetCashProvidedByUsedInOperatingActivitiesContinuingOperations
        ifrs:CashFlowsFromUsedInOperatingActivities""",
    "capital_spending": """PaymentsToAcquirePropertyPlantAndEquipment PaymentsToAcquireProductiveAssets
        ifrs:PurchaseOfPropertyPlantAndEquipmentClassifiedAsInvestingActivities""",
    "assets": "Assets ifrs:Assets",
    "equity": """StockholdersEquity StockholdersEquityIncludingPortionAttributableToNoncontrollingInterest
        ifrs:EquityAttributableToOwnersOfParent ifrs:Equity""",
    "cash": """CashAndCashEquivalentsAtCarryingValue
        CashCashEquivalentsRestrictedCashAndRestrictedCashEquivalents ifrs:CashAndCashEquivalents""",
    # The parts of `debt`.
    "debt": "DebtLongtermAndShorttermCombinedAmount ifrs:Borrowings",
    "long_debt": "LongTermDebt LongTermDebtAndCapitalLeaseObligationsIncludingCurrentMaturities",
    "long_debt_due_later": "LongTermDebtNoncurrent LongTermDebtAndCapitalLeaseObligations",
    "long_debt_due_soon": "LongTermDebtCurrent LongTermDebtAndCapitalLeaseObligationsCurrent",
    "short_debt": "ShortTermBorrowings",
    "commercial_paper": "CommercialPaper OtherShortTermBorrowings",
    "debt_due_soon": "DebtCurrent",
    # The sources of `shares`.
    "cover_shares": "dei:EntityCommonStockSharesOutstanding",
    "balance_shares": "CommonStockSharesOutstanding",
    "average_shares": """WeightedAverageNumberOfDilutedSharesOutstanding
        WeightedAverageNumberOfShareOutstandingBasicAndDiluted""",
}
_FIGURE_OF = {tag: name for name, tags in _TAGS.items() for tag in tags.split()}
_DEBTS = """
    debt long_debt long_debt_due_later long_debt_due_soon short_debt commercial_paper debt_due_soon
""".split()
_TAXONOMIES = {"": "us-gaap", "ifrs": "ifrs-full", "dei": "dei"}
_LONGEST_PERIOD = 380
_ROUNDING, _SAME_DEBT = 0.01, 0.03


class Filing(NamedTuple):
    filed: int  # as an ordinal
    accession: str
    form: str
    currency: str | None
    figures: dict[str, Values]


class Company(NamedTuple):
    cik: str | None
    name: str | None
    filings: list[Filing]  # the oldest first


class _Fact(msgspec.Struct, gc=False):
    end: date
    accn: str
    filed: date
    val: float | None = None
    form: str | None = None
    start: date | None = None


class _Tag(msgspec.Struct, gc=False):
    units: dict[str, list[_Fact]] = {}


def _reply_type() -> Any:
    """Build the type of a reply that has only the tags above, so that the decoder skips all others."""
    wanted = defaultdict(list)
    for tags in [_REVENUES, [_WITH_SALES_TAX], *_REVENUE_PARTS, [*_FIGURE_OF]]:
        for tag in tags:
            prefix, _, name = tag.rpartition(":")
            wanted[prefix].append(name)
    taxonomies: list[Any] = [
        (prefix or "gaap", msgspec.defstruct("Tags", [(n, _Tag, None) for n in dict.fromkeys(names)]), None)
        for prefix, names in wanted.items()
    ]
    spelled = {prefix or "gaap": name for prefix, name in _TAXONOMIES.items()}
    fields: list[Any] = [
        ("facts", msgspec.defstruct("Facts", taxonomies, rename=spelled), None),
        ("cik", int | str | None, None),
        ("entityName", str | None, None),
    ]
    return msgspec.defstruct("Reply", fields)


_DECODER = msgspec.json.Decoder(_reply_type())


def read_facts(body: bytes) -> Company:
    """Decode a reply. Raise `ValueError` if it is not one."""
    reply = _DECODER.decode(body)
    # By filing, then by currency, which is "" for a count of shares, and then by tag.
    found: dict[str, dict[str, dict[str, Values]]] = defaultdict(lambda: defaultdict(dict))
    headers: dict[str, _Fact] = {}
    for tag, unit, facts in _tagged(reply.facts):
        currency, accession, values = "" if unit == "shares" else unit[:3], None, {}
        for fact in facts:
            if fact.form not in FORMS or fact.val is None or fact.end > fact.filed:
                continue
            if fact.accn != accession:
                accession = fact.accn
                headers[accession], values = fact, found[accession][currency].setdefault(tag, {})
            if period := _period(fact.start, fact.end):
                values[period] = fact.val
    filings = [_filing(headers[accession], by_currency) for accession, by_currency in found.items()]
    # An amendment follows its original, also when both came on one day.
    filings.sort(key=lambda each: (each.filed, each.form.endswith("/A"), each.accession))
    return Company(None if reply.cik is None else f"{int(reply.cik):010}", reply.entityName, filings)


@lru_cache(2**16)  # most companies have the same periods
def _period(first: date | None, last: date) -> Period | None:
    start, end = first.toordinal() if first else 0, last.toordinal()
    return (start, end) if not start or 0 < end - start <= _LONGEST_PERIOD else None


def _tagged(taxonomies: Any) -> list[tuple[str, str, list[_Fact]]]:
    """List the facts of each tag and unit, leaving out units that do not suit their tag."""
    found = []
    for prefix in _TAXONOMIES:
        tags = getattr(taxonomies, prefix or "gaap", None)
        for name in tags.__struct_fields__ if tags else ():
            tag, units = f"{prefix}:{name}".lstrip(":"), getattr(getattr(tags, name), "units", {})
            for unit, facts in units.items():
                if "Share" in name and _FIGURE_OF.get(tag) != "eps":
                    suits = unit == "shares"
                else:
                    suits = unit[:3].isupper() and unit[3:] == ("/shares" if "Share" in name else "")
                found += [(tag, unit, facts)] * suits
    return found


def _filing(header: _Fact, by_currency: dict[str, dict[str, Values]]) -> Filing:
    tags = by_currency.pop("", {})
    # A foreign filer may repeat its latest year in dollars, for convenience.
    currency = max(by_currency, key=lambda each: sum(map(len, by_currency[each].values())), default=None)
    tags |= by_currency.get(currency or "", {})
    figures: dict[str, Values] = {}
    # One tag serves the whole filing. Mixing them would make a change of tag look like a restatement.
    for tag, name in _FIGURE_OF.items():
        values = tags.get(tag)
        if values and (name not in figures or max(map(END, values)) > max(map(END, figures[name]))):
            figures[name] = values
    if revenue := _revenue(tags):
        figures["revenue"] = revenue
    if (costs := figures.pop("cost_of_revenue", None)) and "gross_profit" not in figures:
        figures["gross_profit"] = {each: revenue[each] - costs[each] for each in revenue.keys() & costs}
    if debt := _debt(figures):
        figures["debt"] = debt
    return Filing(header.filed.toordinal(), header.accn, str(header.form), currency, figures)


def _revenue(tags: dict[str, Values]) -> Values:
    """Take the tags that are nowhere smaller than another. Of two roundings, the more exact one wins."""
    used = [values for tag in _REVENUES if (values := tags.get(tag))]
    if _WITH_SALES_TAX in tags and _WITH_SALES_TAX.replace("Including", "Excluding") not in tags:
        used.append(tags[_WITH_SALES_TAX])
    for one, other in _REVENUE_PARTS:
        if one in tags and other in tags:
            used.append(
                {each: tags[one][each] + tags[other][each] for each in tags[one].keys() & tags[other]}
            )
    if len(used) < 2:
        return used[0] if used else {}
    largest: Values = {}
    for values in used:
        for period, value in values.items():
            largest[period] = max(value, largest.get(period, value))
    total: Values = {}
    for values in used:
        whole = {each: v for each, v in values.items() if largest[each] - v <= _ROUNDING * abs(largest[each])}
        if 2 * len(whole) > len(values):
            total |= {each: v for each, v in whole.items() if _digits(v) > _digits(total.get(each, 0)) + 1}
    return total or largest


def _digits(value: float) -> int:
    return len(f"{value:.0f}".rstrip("0")) if value else -2


def _debt(figures: dict[str, Values]) -> Values:
    """Add up the debt on each day for which the long-term part is given, and remove the parts."""
    total, long, later, soon, short, paper, due = [figures.pop(name, {}) for name in _DEBTS]
    debt = {}
    for day in long.keys() | later:
        if day in later:
            lasting, maturing = later[day], soon.get(day, max(long.get(day, 0) - later[day], 0))
        else:
            lasting, maturing = long[day] - soon.get(day, 0), soon.get(day, 0)
        if day in due and (day in later or day in soon):
            debt[day] = lasting + max(due[day], maturing)
        elif isclose(maturing, short.get(day, -1), rel_tol=_SAME_DEBT):  # some tag one amount as both
            debt[day] = lasting + max(maturing, short[day])
        else:
            debt[day] = lasting + maturing + short.get(day, paper.get(day, 0))
    return total | debt
