import random
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mdlake.config import FeatureHistory
from mdlake.research.scans import all_hits
from mdlake.store import tables
from tests.research.bench import ID, random_bars, weekdays
from tests.research.generated import expressions

DAY, DAYS = pl.col("date"), weekdays(400)


def assert_same(found, expected):
    assert_frame_equal(found, expected, rel_tol=1e-9, abs_tol=1e-11)


def market(seed):
    """A whole series, one that starts late, one with a long hole and one with no volume."""
    whole, late, holed, index = (random_bars(seed, 400, instrument) for instrument in (1, 2, 3, 4))
    return pl.concat([whole, late[215:], holed[:90], holed[230:], index.with_columns(volume=None)])


@pytest.mark.parametrize("seed", range(4))
def test_later_bars_change_no_earlier_value(bench, seed):
    rows, features = market(seed), expressions(seed, 30)
    whole = bench(rows, update=False).features(features).drop("adj_close", "factor")
    assert whole.select(pl.col(list(features)).count() > 100).sum_horizontal().item() > 20
    for day in (DAYS[60], DAYS[250]):
        early = bench(rows.filter(day >= DAY), update=False).features(features)
        assert_frame_equal(early.select(whole.columns), whole.filter(day >= DAY), check_exact=True)


@pytest.mark.parametrize("seed", range(3))
def test_a_split_changes_no_ratio(bench, seed):
    rows, features = market(seed), expressions(seed, 60)
    ratios = {name: text for name, text in list(features.items())[1::3] if "> 3" not in text}
    ratio = pl.when(DAYS[300] <= DAY).then(4).otherwise(1)
    split = rows.with_columns(
        pl.col("open", "high", "low", "close") / ratio, pl.col("volume", "forward", "forward_split") * ratio
    )
    found, expected = (bench(each, update=False).features(ratios).select(*ratios) for each in (split, rows))
    assert_same(found, expected)


def nights(rows, choose):
    """New bars, with revisions inside and before the overlap, late actions and removals."""
    end = 200
    for _ in range(14):
        end += choose.choice([1, 1, 2, 9, 30, -3, -35 if end > 250 else 1])
        theirs = pl.col(ID) == choose.randint(1, 4)
        day = DAYS[min(end, 399) - choose.choice([0, 3, 5, 6, 7, 8, 9, 150])]
        rows = choose.choice(
            [
                rows.with_columns(pl.col("close") + 0.1 * (theirs & (day == DAY))),
                rows.with_columns(pl.col("forward") * (1 + 0.02 * (theirs & (day <= DAY)))),
                rows.filter(~(theirs & (day == DAY))),
                rows,
            ]
        )
        yield rows.filter(DAYS[min(end, 399)] >= DAY)


@pytest.mark.parametrize("seed", range(6))
def test_updates_equal_a_rebuild(bench, seed):
    history = FeatureHistory(daily=[3, 60, "all"][seed % 3])
    settings = {"features": expressions(seed, 15), "feature_history": history}
    lake = bench(market(seed).clear(), **settings)
    for night, rows in enumerate(nights(market(seed), random.Random(seed))):
        lake.hold(rows)
        if night % 4 == 1:
            fresh = bench(rows, **settings)
            for table in (tables.features, tables.latest):
                assert_same(lake.stored(table), fresh.stored(table))


@pytest.mark.parametrize("seed", range(3))
def test_every_way_to_a_value_agrees(bench, seed):
    rows, features = market(seed), expressions(seed, 12)
    lake = bench(rows.filter(DAYS[396] > DAY), features=features, feature_history=FeatureHistory(daily=40))
    lake.hold(rows.filter((pl.col(ID) != 1) | (DAYS[396] > DAY)))
    lake.hold(rows, update=False)
    asked = features | {f"before_{name}": f"lag({name}, 2)" for name in list(features)[:4]}
    asked |= {f"y{name}": text for name, text in expressions(seed + 99, 3).items()}
    whole = lake.features(asked)
    for day in (DAYS[399], DAYS[395], DAYS[380], DAYS[240]):
        end = day + timedelta(days=3)
        assert_same(
            lake.features(None, day, end), whole.filter(DAY.is_between(day, end))[lake.features().columns]
        )
        for name, text in asked.items():
            verdict = text if whole[name].dtype == pl.Boolean else f"{text} > 0.41"
            expected = whole.filter(date=day).select("symbol", hit=pl.col(name).cast(pl.Float64) > 0.41)
            result = lake.scan(verdict, day)
            assert result.hits["symbol"].to_list() == expected.filter("hit")["symbol"].to_list(), verdict
            assert (result.scanned, result.undefined) == (expected.height, expected["hit"].null_count())


@pytest.mark.parametrize("seed", range(2))
def test_a_new_recursion_from_mid_history_equals_one_on_all_history(bench, seed):
    """Also after a fall by thirty orders of magnitude, a long flat spell, and beside a short history."""
    rows = [random_bars(seed, 1500, instrument) for instrument in (1, 2, 3, 4)]
    prices, place = pl.col("open", "high", "low", "close"), pl.int_range(pl.len())
    rows[1] = rows[1].with_columns(prices * pl.when(place < 1200).then(1e30).otherwise(1))
    rows[2] = rows[2].with_columns(pl.when(place < 1000).then(prices).otherwise(7).name.keep(), forward=1.0)
    rows[3] = rows[3][1480:]
    lake = bench(pl.concat(rows)[:-1], features={"x": "close"}, scans={})
    lake.hold(pl.concat(rows))
    texts = ["rsi(7)", "ema(close, 9)", "lag(macd_signal(3, 8, 4), 5)", "adx(4)", "ema(volume, 5)", "atr(8)"]
    texts += ["supertrend(10)", "supertrend(2, 0.2)", "supertrend(5, 8)", "lag(supertrend(3, 1), 40)"]
    texts += ["streak(close > 0)", "bars_since(close > 1e20)", *expressions(seed, 6).values()]
    whole = lake.features({f"x{number}": text for number, text in enumerate(texts)})
    last = whole.filter(date=whole["date"].max())
    for number, text in enumerate(texts):
        found = lake.scan("close > 0", columns=[text]).hits
        assert_same(found.select(x=found[text]), last.select(x=f"x{number}"))


@pytest.mark.parametrize("limit", ["_RANKED_CELLS", "_RANKED_ROWS"])
def test_a_range_holds_the_hits_of_each_of_its_days(bench, monkeypatch, limit):
    monkeypatch.setattr(f"mdlake.research.engine.panel.{limit}", 40 if limit == "_RANKED_CELLS" else 10)
    lake = bench(market(0))
    stays = {"first": [None, DAYS[236], None, DAYS[229]], "last": [DAYS[231], None, None, DAYS[235]]}
    lake.put(tables.MEMBERS, instrument_id=[1, 1, 2, 3], universe=["some"] * 4, **stays)
    for text in ("rsi(3) > 50 or weekly(returns(1)) > 0.02", "rank(returns(2)) == 1 and close > 0"):
        for universe in (None, "some"):
            days = [lake.scan(text, day, universe, marks=not universe).hits for day in DAYS[228:238]]
            ranged = lake.scan_range(text, DAYS[228], DAYS[237], universe, marks=not universe).hits
            assert ranged.height > 5
            assert_same(ranged, pl.concat(days))
            asked = lake.store.snapshot(), lake.settings, text, lake.timeframe, DAYS[228], DAYS[237], universe
            assert all_hits(*asked)[0]["date"].sort().equals(ranged["date"])
