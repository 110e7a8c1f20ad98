"""The names that an expression can use for catalog fields and for fundamentals as known on the day."""

from typing import NamedTuple

from mdlake.expr import terms
from mdlake.expr.graph import NUMBER, TEXT, ExternalInput, column, external_node
from mdlake.expr.terms import CLOSE, VOLUME, Term

DAYS_TO = "days_to_"  # put before a date field's name, it gives the days left until that date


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
    """Update a reported figure by the price change since. Splits do not affect it, so it has no units."""
    return Term(terms.multiply(_reported(name), _GROWTH).node)


_MOVES = "as last reported, updated for the price change since then."
FIELDS = {
    "symbol": Field(catalog_field("symbol", text=True), "The instrument's current symbol."),
    "name": Field(catalog_field("name", text=True), "The instrument's or company's current name."),
    "market": Field(catalog_field("market", text=True), "Its market, such as US, XIST or CRYPTO."),
    "asset_class": Field(catalog_field("asset_class", text=True), "EQUITY, CRYPTO, FX, MACRO or FUTURE."),
    "currency": Field(
        catalog_field("currency", text=True), "The unit of its prices, such as USD, TRY or GBp."
    ),
    "sector": Field(_reported("sector", text=True), "The company's sector."),
    "industry": Field(_reported("industry", text=True), "The company's industry."),
    "exchange": Field(
        _reported("exchange", text=True), "The exchange that lists it, as the source names it."
    ),
    "market_value_currency": Field(
        _reported("currency", text=True), "The currency of market_value, such as GBP for a price in GBp."
    ),
    "market_value": Field(_price_ratio("market_value"), f"The company's value in its own currency {_MOVES}"),
    "shares": Field(
        Term(terms.multiply(_reported("shares"), _SPLITS).node, VOLUME),
        "Shares outstanding as last reported, adjusted for splits since then.",
    ),
    "pe": Field(_price_ratio("pe"), f"Price divided by trailing earnings {_MOVES}"),
    "forward_pe": Field(_price_ratio("forward_pe"), f"Price divided by expected earnings {_MOVES}"),
    "price_to_book": Field(_price_ratio("price_to_book"), f"Price divided by book value {_MOVES}"),
    "price_to_sales": Field(_price_ratio("price_to_sales"), f"Price divided by trailing revenue {_MOVES}"),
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
}
