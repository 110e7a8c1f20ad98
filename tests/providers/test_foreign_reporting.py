"""Yahoo's ratios for a company that reports in another currency than its quote's."""

import pytest

RATIOS = ["pe", "forward_pe", "price_to_book", "price_to_sales", "ev_to_ebitda"]


@pytest.mark.parametrize(
    ("reported_in", "forward_pe", "expected"),
    [
        ("USD", 15, (18, 15, 0.33, 0.35, 2.1)),
        ("CNY", 15, (18, 15, None, None, None)),
        ("CNY", 2.1, (18, None, None, None, None)),
    ],
)
def test_a_ratio_of_two_currencies_is_null(desk, reported_in, forward_pe, expected):
    desk.lake.add("BABA")
    summary = {"trailingPE": 18, "forwardPE": forward_pe, "priceToSalesTrailing12Months": 0.35}
    desk.yahoo.companies["BABA"] = {
        "summaryDetail": {"currency": "USD", "marketCap": 3.4e11, **summary},
        "defaultKeyStatistics": {"priceToBook": 0.33, "enterpriseToEbitda": 2.1},
        "financialData": {"financialCurrency": reported_in},
    }
    desk.lake.refresh_fundamentals()
    assert desk.lake.fundamentals().select("market_value", *RATIOS).row(0) == (3.4e11, *expected)


@pytest.mark.parametrize(("reported_in", "expected"), [("GBP", 2), ("USD", None)])
def test_pence_are_the_same_currency_as_pounds(desk, reported_in, expected):
    desk.lake.add("BP.L")
    desk.yahoo.companies["BP.L"] = {
        "summaryDetail": {"currency": "GBp", "previousClose": 400},
        "defaultKeyStatistics": {"bookValue": 2},
        "financialData": {"financialCurrency": reported_in},
    }
    desk.lake.refresh_fundamentals()
    assert desk.lake.fundamentals()["price_to_book"].item() == expected
