"""Among many instruments from lists a few may fail. They are named, but the verdict stays."""

from itertools import product

import pytest

from mdlake import DoubtWarning
from mdlake.render.runs import report_lines
from mdlake.render.status import status_lines
from tests.lists.conftest import DAYS
from tests.support import daily

HUNDRED = ["".join(letters) for letters in product("ABCDEFGHIJ", repeat=2)]


def test_a_small_share_of_faults_is_named_but_tolerated(market):
    market.trades(*HUNDRED[1:])
    market.yahoo.serve(
        "JJ", daily([50, 50.1, 50.2, 50.3, 25.2, 25.3, 25.4], "JJ", DAYS[0])
    )  # an unlisted split
    market.lists.directory(DAYS[5], HUNDRED)
    market.on(5).add_list("us-stocks")
    report, status = market.lake.refresh(), market.lake.status()
    assert (report.exit_code, report.failures["symbol"].to_list()) == (0, ["AA"])
    assert (status.verdict, status.tolerated["symbol"].to_list()) == ("trusted", ["AA", "JJ"])
    text = "\n".join(status_lines(status))
    assert "apart from 2 instruments from lists" in text and "unknown symbol: AA" in text and "JJ: " in text
    with pytest.warns(DoubtWarning, match="JJ"):
        assert market.lake.scan("close < 30")["symbol"].to_list() == ["JJ"]

    # An instrument that the user names always counts.
    market.lake.add("AA")
    assert market.lake.status().verdict == "not trusted"
    market.lake.remove("AA")

    market.yahoo.fail(404, when=lambda path, _: "/chart/B" in path)
    report, status = market.on(6).refresh(), market.lake.status()
    assert (report.status, status.verdict, status.tolerated.height) == ("partial", "not trusted", 0)
    assert report.causes["count"].to_list() == [10]
    failed = "\n".join(report_lines(report)).partition("Failed")[2]
    assert "BA, BB, BC" in failed and failed.count("\n") < 6
