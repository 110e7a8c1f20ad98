from tests.ingest.test_missing_prices_in_readers import three_series


def test_missing_prices_reach_the_database_as_nulls(shared, copy):
    shared.ingest(three_series())
    shared.sync()
    copy.assert_equals(shared, "adjusted_1d", "bars_1d", "latest_1d")
    assert copy.query("select count(open), count(high), count(close) from mdlake.bars_1d") == [
        (300, 600, 900)
    ]
