"""The names that an expression can use for the date, catalog fields and fundamentals."""

from typing import NamedTuple

import polars as pl

from mdlake.expr import arithmetic, terms
from mdlake.expr.graph import CONDITION, DATE, NUMBER, TEXT, ExternalInput, column, external_node, node
from mdlake.expr.statements import PRICE_RATIOS, first_known, growth, metric, ratio
from mdlake.expr.terms import CLOSE, PRICE, VOLUME, Term
from mdlake.model.metrics import BALANCES, EARNINGS, FLOWS, QUARTER

DAYS_TO = "days_to_"  # put before a date field's name, it gives the days left until that date
FILED_INDUSTRY = "filed_industry"


class Field(NamedTuple):
    term: Term
    doc: str


def catalog_field(name: str, text: bool = False) -> Term:
    return Term(external_node(ExternalInput("catalog", name, dtype=TEXT if text else NUMBER)))


def _reported(name: str, text: bool = False) -> Term:
    return Term(external_node(ExternalInput("company", name, dtype=TEXT if text else NUMBER)))


# Since the fundamentals were reported: how many shares one share has become, and how their value has grown.
_SPLITS = terms.divide(Term(column("forward_split")), _reported("forward_split"))
_GROWTH = terms.divide(terms.multiply(CLOSE, _SPLITS), _reported("close"))


def _price_ratio(name: str) -> Term:
    """Take a ratio from the filings, or else update a reported one by the price change since."""
    reported = Term(terms.multiply(_reported(name), _GROWTH).node)  # splits do not affect it
    return terms.choose(*PRICE_RATIOS[name], reported) if name in PRICE_RATIOS else reported


def _statement_fields() -> dict[str, Field]:
    spans = {"": "over the last twelve months", QUARTER: "in the latest quarter"}
    docs = {name + suffix: f"{what} {span}" for name, what in FLOWS.items() for suffix, span in spans.items()}
    docs |= {name: f"{what} in the latest report" for name, what in BALANCES.items()}
    fields = {}
    for name, doc in docs.items():
        fields[name] = Field(metric(name), f"{doc}.")
        fields[f"{name}_year_ago"] = Field(
            metric(name, "year_ago"), f"`{name}` for the period a year earlier."
        )
        if name.removesuffix(QUARTER) in ("revenue", "operating_income", "net_income", "eps"):
            fields[f"{name}_growth"] = Field(growth(name), f"The growth of `{name}` in a year. 0.1 is 10%.")
    for name, (figure, base) in {
        "gross_margin": ("gross_profit", "revenue"),
        "operating_margin": ("operating_income", "revenue"),
        "net_margin": ("net_income", "revenue"),
        "return_on_equity": ("net_income", "equity"),
        "debt_to_equity": ("debt", "equity"),
    }.items():
        fields[name] = Field(ratio(metric(figure), metric(base)), f"`{figure}` divided by `{base}`.")
    return fields


def _weekday(day: pl.Expr) -> pl.Expr:
    return day.dt.weekday().cast(NUMBER)


def _day_of_month(day: pl.Expr) -> pl.Expr:
    return day.dt.day().cast(NUMBER)


def _month(day: pl.Expr) -> pl.Expr:
    return day.dt.month().cast(NUMBER)


def _year(day: pl.Expr) -> pl.Expr:
    return day.dt.year().cast(NUMBER)


_DAY = column("date")
_MOVES = "as last reported, updated for the price change since then."
_FILED = f"from its filings, or else {_MOVES}"
FIELDS = {
    "date": Field(
        Term(node(arithmetic.as_date, _DAY, dtype=DATE)), 'The bar\'s day, as in `date >= "2024-03-01"`.'
    ),
    "weekday": Field(Term(node(_weekday, _DAY)), "The day of the week, from 1 for Monday to 7 for Sunday."),
    "day_of_month": Field(Term(node(_day_of_month, _DAY)), "The day of the month, from 1 to 31."),
    "month": Field(Term(node(_month, _DAY)), "The month, from 1 to 12."),
    "year": Field(Term(node(_year, _DAY)), "The year, such as 2024."),
    "month_end": Field(
        Term(external_node(ExternalInput("month end", dtype=CONDITION))),
        "True on the last trading day of the month, by the market's calendar.",
    ),
    "dividend_yield": Field(
        terms.divide(Term(external_node(ExternalInput("dividends")), PRICE), CLOSE),
        "The dividends whose ex-dates lie in the last year, as a fraction of the close. Null unless a source "
        "has listed that whole year's dividends.",
    ),
    "symbol": Field(catalog_field("symbol", text=True), "The instrument's current symbol."),
    "name": Field(catalog_field("name", text=True), "The instrument's or company's current name."),
    "market": Field(catalog_field("market", text=True), "Its market, such as US, XIST or CRYPTO."),
    "asset_class": Field(catalog_field("asset_class", text=True), "EQUITY, CRYPTO, FX, MACRO or FUTURE."),
    "type": Field(
        catalog_field("type", text=True),
        "stock, adr, etf, fund, preferred, warrant, unit, right or note. Null if it is unknown.",
    ),
    "currency": Field(
        catalog_field("currency", text=True), "The unit of its prices, such as USD, TRY or GBp."
    ),
    "sector": Field(_reported("sector", text=True), "The company's sector."),
    "industry": Field(
        first_known(_reported("industry", text=True), catalog_field(FILED_INDUSTRY, text=True)),
        "The company's industry as last reported, or else the one that the SEC gives it today.",
    ),
    "exchange": Field(
        _reported("exchange", text=True), "The exchange that lists it, as the source names it."
    ),
    "market_value_currency": Field(
        terms.choose(
            catalog_field("currency", text=True),
            PRICE_RATIOS["market_value"][1],
            _reported("currency", text=True),
        ),
        "The currency of market_value, such as GBP for a price in GBp.",
    ),
    "market_value": Field(_price_ratio("market_value"), f"The company's value in its own currency, {_FILED}"),
    "pe": Field(_price_ratio("pe"), f"Price divided by trailing earnings, {_FILED}"),
    "forward_pe": Field(_price_ratio("forward_pe"), f"Price divided by expected earnings {_MOVES}"),
    "price_to_book": Field(_price_ratio("price_to_book"), f"Price divided by book value, {_FILED}"),
    "price_to_sales": Field(_price_ratio("price_to_sales"), f"Price divided by trailing revenue, {_FILED}"),
    "ev_to_ebitda": Field(
        _reported("ev_to_ebitda"),
        "Enterprise value divided by EBITDA as last reported. It is not updated for price changes.",
    ),
    "next_earnings": Field(
        _reported("next_earnings", text=True), "The next earnings date, as text such as 2024-05-02."
    ),
    "next_ex_dividend": Field(
        _reported("next_ex_dividend", text=True), "The next ex-dividend date, as text such as 2024-05-10."
    ),
    "days_to_earnings": Field(
        _reported(DAYS_TO + "next_earnings"),
        "Calendar days to the next earnings date. Null once it has passed.",
    ),
    "days_to_ex_dividend": Field(
        _reported(DAYS_TO + "next_ex_dividend"),
        "Calendar days to the next ex-dividend date. Null once it has passed.",
    ),
    "days_since_earnings": Field(
        metric(EARNINGS, "days_since"), "Calendar days since the company last published its results."
    ),
    **_statement_fields(),
    "shares": Field(
        first_known(metric("shares"), Term(terms.multiply(_reported("shares"), _SPLITS).node, VOLUME)),
        "Shares outstanding as last filed or reported, adjusted for splits since then.",
    ),
    "free_cash_flow": Field(
        terms.subtract(metric("operating_cash_flow"), metric("capital_spending")),
        "`operating_cash_flow` less `capital_spending`.",
    ),
    "statement_currency": Field(metric("assets", "currency"), "The currency of the company's statements."),
}
