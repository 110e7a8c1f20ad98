"""The user's own dated numbers, as names in expressions."""

from datetime import date

import polars as pl
import pytest

from mdlake import InputError, UsageError
from tests.filings.support import plain_lake
from tests.support import daily, make_lake, sessions

DAYS = sessions(5)


@pytest.fixture
def lake(tmp_path):
    lake = plain_lake(tmp_path / "lake")
    lake.ingest(pl.concat(daily([10] * 5, symbol) for symbol in ("AAA", "BBB")))
    return lake


def load(lake, text, **options):
    (path := lake.path.parent / "scores.csv").write_text(text, encoding="utf-8")
    return lake.import_fundamentals(path, **options)


def values(lake, text, symbol="AAA", **options):
    return lake.features({"x": text}, symbol, **options).collect()["x"].to_list()


def test_a_column_is_known_from_its_day_until_a_blank(lake):
    learned = load(
        lake,
        "Ticker,Date,Score,Short Interest %,Analyst,Sector\n"
        f"AAA,{DAYS[1]},-1.5,12,Ann,Energy\nAAA,{DAYS[3]},0,,Bob,\nBBB,{DAYS[2]},2,3,Cy,Energy\n",
    )
    assert learned.notes == [
        "Columns not used: Analyst.",
        "Expressions can now use score (Score), short_interest_pct (Short Interest %).",
    ]
    assert values(lake, "score") == [None, -1.5, -1.5, 0, 0]
    assert values(lake, "short_interest_pct") == [None, 12, 12, None, None]
    assert values(lake, "score - lag(score, 1)") == [None, None, 0, 1.5, 0]
    assert lake.scan("rank(score) == 1 and sector == 'Energy'")["symbol"].to_list() == ["BBB"]
    assert lake.fundamentals()["score"].to_list() == [0, 2]
    [source] = lake.explain("score > 1", "AAA").clauses[0].sources
    assert source == f"score: known since {DAYS[3]}, from scores.csv"
    with pytest.raises(UsageError, match="Did you mean 'score'"):
        lake.scan("scor > 1")


def test_a_past_value_is_overwritten_only_on_request_and_is_kept(lake):
    first = load(lake, "symbol,score\nAAA,1\n", on=DAYS[0]).run
    assert load(lake, "symbol,score\nAAA,1\n", on=DAYS[0]).written == 0
    assert "--replace" in load(lake, "symbol,score\nAAA,2\n", on=DAYS[0]).problems["AAA"]
    load(lake, "symbol,score\nAAA,2\n", on=DAYS[0], replace=True)
    assert (values(lake, "score")[0], values(lake, "score", as_of=first)[0]) == (2, 1)


def test_a_screeners_export_with_names_and_percentages(lake):
    text = f"#,Ticker,Name,Date,P/E,Short Float,Change %\n1,AAA,Acme,{DAYS[0]},12,4.50%,(1.5%)\n"
    assert load(lake, text).notes[0] == "Columns not used: #."
    assert [values(lake, name)[0] for name in ("pe", "short_float_pct", "change_pct")] == [12, 4.5, -1.5]


@pytest.mark.parametrize(
    ("headings", "cells", "complaint"),
    [("Staff", "1000+", "'1000+'"), ("Staff", '"1,250"', "--decimal"), ("Gain,Gain", "1,2", "both be gain")],
)
def test_a_doubtful_extra_column_does_not_keep_out_the_known_ones(lake, headings, cells, complaint):
    rows = [f"AAA,{DAYS[0]},12,7,{cells}", f"AAA,{DAYS[1]},13,8,5", f"BBB,{DAYS[0]},14,9,6"]
    assert complaint in load(lake, "\n".join([f"symbol,date,pe,score,{headings}", *rows])).notes[1]
    assert values(lake, "pe + score")[:2] == [19, 21]


def test_a_column_of_blanks_withdraws_values(lake):
    import pandas as pd

    lake.import_fundamentals(pd.DataFrame({"symbol": "AAA", "date": [DAYS[0], DAYS[1]], "score": [1, 2]}))
    load(lake, f"symbol,date,score\nAAA,{DAYS[0]},\nAAA,{DAYS[3]},\n", replace=True)
    assert values(lake, "score") == [None, 2, 2, None, None]


def test_a_restated_period_does_not_displace_a_later_one(lake):
    ends = [date(2023, 9, 30), date(2023, 12, 31), date(2023, 9, 30)]
    lake.import_fundamentals(
        pl.DataFrame({"symbol": "AAA", "known": DAYS[:3], "period_end": ends, "stores": [1, 2, 3]})
    )
    assert values(lake, "stores") == [1, 2, 2, 2, 2]


def test_a_name_that_means_something_already_keeps_its_meaning(tmp_path):
    lake = make_lake(tmp_path / "lake")
    lake.ingest(daily([10] * 5))
    own = {"close": 1, "revenue": 2, "rsi_14": 3, "rank": 4, "in": 5, "52w": 6, "x'); drop": 7}
    lake.import_fundamentals(pl.DataFrame({"symbol": "AAA", "date": DAYS[:1], **own}))
    names = ["my_close", "my_revenue", "my_rsi_14", "rank", "my_in", "my_52w", "x_drop", "close * rank(rank)"]
    assert lake.scan("True", columns=names).select(names).row(0) == (1, 2, 3, 4, 5, 6, 7, 10)
    lake.save_scan("ranked", "rank > 3")
    assert lake.ingest(daily([10] * 6)).scans["ranked"] == 1


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("symbol,score\nAAA,1\n", "or pass --on"),
        ("symbol,date,score\nAAA,2024-03-04,1\nBBB,2024-03-04,2\nAAA,2024-03-05,x1\n", "'x1' under 'score'"),
        ("symbol,date,a b,A-B\nAAA,2024-03-04,1,2\n", "would both be a_b"),
        ("symbol,date,score\nAAA,2023-12-31,1\n", "quarter's last day"),
        ("symbol,date,period_end,score\nAAA,2024-03-04,2024-03-31,1\n", "before its period ended"),
        ("symbol,date,open,high,low,close\nAAA,2024-03-04,1,1,1,1\n", "no header"),
    ],
)
def test_a_doubtful_file_is_refused(lake, text, complaint):
    with pytest.raises(InputError, match=complaint):
        load(lake, text)
    assert lake.sql("select * from metrics").is_empty()
