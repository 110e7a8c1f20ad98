"""Two instruments that are one."""

from datetime import date

import polars as pl
import pytest

from mdlake import UsageError
from tests.support import closes, column, daily, sessions

DAYS = sessions(8)


def test_everything_comes_over_and_is_adjusted_once(lake):
    lake.add("OLD", universe="u")
    old = daily([100, 98, 49, 49], "OLD", dividend=[0.0, 2.0, 0.0, 0.0], split=[0.0, 0.0, 2.0, 0.0])
    first = lake.ingest(old)
    lake.ingest(daily([49, 49, 49], "NEW", DAYS[2], split=[2.0, 0.0, 0.0], volume=7.0), source="other")
    lake.merge("OLD", "NEW")
    assert column(lake, "from instruments") == ["NEW"]
    assert closes(lake, "OLD") == [100, 98, 49, 49, 49]
    assert closes(lake, "NEW", adjusted=True) == pytest.approx([49] * 5)
    assert lake.sql("select kind, value from actions order by date").rows() == [("dividend", 2), ("split", 2)]
    assert column(lake, "select adj_close from features_1d") == pytest.approx([49] * 5)
    assert lake.members("u")["symbol"].to_list() == ["NEW"]
    assert lake.mappings().rows() == [("NEW", "yahoo", "NEW", None, None)]
    assert column(lake, "select volume from quarantine") == [1000, 1000]
    assert lake.bars("NEW", adjusted=False, as_of=first.run).collect()["close"].to_list()[:2] == [100, 98]


def test_an_adjusted_file_is_restated_for_the_others_split(lake):
    lake.ingest(daily([50, 51, 52, 53], "OLD"), basis="splits")
    lake.ingest(daily([102, 52, 53, 54], "NEW", DAYS[1], split=[0.0, 2.0, 0.0, 0.0]))
    lake.merge("OLD", "NEW")
    assert closes(lake, "NEW") == pytest.approx([100, 102, 52, 53, 54])
    assert closes(lake, "NEW", adjusted=True) == pytest.approx([50, 51, 52, 53, 54])


def test_two_vendors_bookings_of_one_event_count_once(lake, data):
    lake.import_files(
        [data / f"as_traded/lean/{kind}/goog*" for kind in ("daily", "map_files", "factor_files")]
    )
    lake.import_files(data / "as_traded/alpha_vantage/daily_adjusted_GOOGL.csv", symbol="ALPHA")
    before = closes(lake, "GOOGL", adjusted=True)
    lake.merge("ALPHA", "GOOGL")
    assert column(lake, "select kind from actions where symbol = 'GOOGL'") == ["split"]
    assert closes(lake, "GOOGL", adjusted=True)[0] == before[0]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (daily([10, 11.5], "BBB"), "AAA cannot be merged into BBB.*2024-03-05 they close at 11 and 11.5"),
        (daily([10, 11], "BBB.XMAD"), "market is US and the other's XMAD"),
    ],
)
def test_two_that_differ_are_refused(lake, other, message):
    lake.ingest(pl.concat([daily([10, 11]), other]))
    with pytest.raises(UsageError, match=message):
        lake.merge("AAA", other["symbol"][0])
    assert (closes(lake), lake.runs().height) == ([10, 11], 1)


def test_a_rename_that_was_read_as_a_delisting(lake):
    lake.add(["MATIC-USDT", "POL-USDT"])
    lake.ingest(pl.concat([daily([10, 11], "MATIC-USDT"), daily([12], "POL-USDT", DAYS[2])]))
    lake.delist("MATIC-USDT", DAYS[2])
    lake.merge("MATIC-USDT", "POL-USDT")
    assert closes(lake, "MATIC/USDT") == [10, 11, 12]
    assert column(lake, "select delisted from instruments") == [None]
    assert lake.mappings().select("provider_symbol", "first", "last").rows() == [
        ("MATIC/USDT", None, date(2024, 3, 5)),
        ("POL/USDT", date(2024, 3, 6), None),
    ]


def test_fundamentals_come_over(lake, tmp_path):
    lake.ingest(pl.concat([daily([10], "OLD"), daily([10], "NEW", DAYS[1])]))
    (file := tmp_path / "facts.csv").write_text("symbol,sector\nOLD,Energy\n", encoding="utf-8")
    lake.import_fundamentals(file)
    lake.merge("OLD", "NEW")
    assert lake.sql("select symbol, sector from fundamentals").rows() == [("NEW", "Energy")]
