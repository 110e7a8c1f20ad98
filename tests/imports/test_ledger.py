def test_rows_that_the_reader_leaves_out_are_in_the_ledger(lake, data):
    imported = lake.import_files(data / "exports/nasdaq_com/WMT_HistoricalQuotes_2018_layout.csv")
    assert imported.report.received == 65
    assert lake.sql("select rows from run_checks where outcome = 'left out'").item() == 1
