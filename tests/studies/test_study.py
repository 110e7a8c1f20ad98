import random
import statistics
from datetime import date

import polars as pl
import pytest

from mdlake import UsageError
from tests.histories import history
from tests.support import PRICES, daily, make_lake, sessions

DAYS = sessions(60)
PICK = "volume == 7"


def picked(closes, symbol="AAA", on=(0,), **columns):
    return daily(closes, symbol, volume=[7.0 if at in on else 1000.0 for at in range(len(closes))], **columns)


def adjusted(past):
    return past.bars.with_columns(pl.col(PRICES) * pl.Series(past.factors()))


def plain_loop(tapes, days, hits, horizon, sign):
    """Trades by the textbook, from each symbol's adjusted bars by date."""

    def trade(symbol, at):
        tape = tapes[symbol]
        exits = [day for day in days[at + horizon :] if day in tape]
        if days[at] not in tape or not exits or days[at + 1] not in tape:
            return None
        held, entry = (
            [bar for day, bar in tape.items() if days[at] < day <= exits[0]],
            tape[days[at + 1]]["open"],
        )
        moves = [sign * (bar[name] / entry - 1) for bar in held for name in ("high", "low")]
        return sign * (held[-1]["close"] / entry - 1), max(moves), min(moves), exits[0]

    def held(symbol, at):
        tape = tapes[symbol]
        last = max(day for day in tape if day <= days[at + horizon])
        return sign * (tape[last]["close"] / tape[days[at + 1]]["open"] - 1)

    for symbol, at in hits:
        if found := trade(symbol, at):
            gain, best, worst, last = found
            peers = statistics.mean(
                held(name, at) for name in tapes.keys() - {"SPY"} if {*days[at : at + 2]} <= {*tapes[name]}
            )
            index = sign * (tapes["SPY"][last]["close"] / tapes["SPY"][days[at + 1]]["open"] - 1)
            yield (symbol, days[at]), (gain, best, worst, gain - index, gain - peers)


@pytest.mark.parametrize(("seed", "short", "cooldown"), [(1, False, 0), (2, True, 3), (3, False, 1)])
def test_every_figure_agrees_with_a_plain_loop(lake, seed, short, cooldown):
    pasts = {name: history(seed, name, 120) for name in ["SPY", "AAA", "BBB", "CCC", "DDD"]}
    days, chance = pasts["SPY"].bars["date"].to_list(), random.Random(seed)
    frames, tapes, hits = [], {}, []
    for name, past in pasts.items():
        busy = {days[days.index(day) - back] for day in past.actions["date"] for back in (0, 1)}
        holes = chance.sample([day for day in days[:-1] if day not in busy], 0 if name == "SPY" else 6)
        kept = ~pl.col("date").is_in(holes)
        frames.append(past.frame().filter(kept))
        tapes[name] = {bar["date"]: bar for bar in adjusted(past).filter(kept).to_dicts()}
        own = [days.index(day) for day, bar in tapes[name].items() if bar["close"] / bar["open"] > 1.0123]
        own = [] if name == "SPY" else own  # a fund is no peer of stocks
        hits += [(name, at) for at in own if not any(at - cooldown <= other < at for other in own)]
    lake.ingest(pl.concat(frames))
    study = lake.study(
        "close / open > 1.0123 and symbol != 'SPY'", [7, 1, 20], short=short, cooldown=cooldown
    )

    assert study.signals == len(hits) > 20
    assert {"late exit", "no entry", "pending"} <= set(study.trades["status"])
    figures = ["return", "best", "worst", "excess_benchmark", "excess_universe"]
    for row in study.summary.iter_rows(named=True):
        expected = dict(plain_loop(tapes, days, hits, row["horizon"], -1 if short else 1))
        trades = study.trades.filter(horizon=row["horizon"]).drop_nulls("return")
        found = {row[:2]: row[2:] for row in trades.select("symbol", "signal", *figures).rows()}
        assert found == {key: pytest.approx(values, abs=1e-12) for key, values in expected.items()}
        gains, *others = zip(*expected.values(), strict=True)
        assert [row[name] for name in figures[1:]] == pytest.approx([*map(statistics.mean, others)])
        assert (row["mean"], row["median"]) == pytest.approx(
            (statistics.mean(gains), statistics.median(gains))
        )
        assert row["hit_rate"] == pytest.approx(statistics.mean(gain > 0 for gain in gains))
        assert row["trades"] + row["pending"] + row["no_entry"] == len(hits)
        for year, mean in study.by_year.filter(horizon=row["horizon"])["year", "mean"].rows():
            own = [values[0] for (_, day), values in expected.items() if day.year == year]
            assert mean == pytest.approx(statistics.mean(own))


@pytest.mark.parametrize("seed", range(3))
def test_a_split_changes_no_return(tmp_path, seed):
    chance = random.Random(seed)
    plain = adjusted(history(seed))
    ratio, day = chance.choice([2, 7, 0.1]), plain["date"][chance.randrange(20, 60)]
    split = plain.with_columns(
        pl.col(PRICES) / pl.when(pl.col("date") >= day).then(ratio).otherwise(1),
        split=pl.when(pl.col("date") == day).then(ratio).otherwise(1.0),
    )
    results = []
    for name, bars in {"plain": plain, "split": split}.items():
        lake = make_lake(tmp_path / name)
        lake.ingest(bars)
        trades = lake.study("rsi(4) < 55", cooldown=0, short=bool(seed % 2)).trades.drop_nulls("return")
        results.append(trades.select("return", "best", "worst").to_numpy())
    assert len(results[0]) > 50 and results[1] == pytest.approx(results[0], abs=1e-12)


def test_a_short_before_apples_seven_for_one_gains_no_86_percent(lake, data):
    path = data / "as_traded/quandl_wiki/WIKI-AAPL.csv"
    lake.import_files(path, symbol="AAPL")
    study = lake.study("close > 600", 5, short=True, cooldown=0, start="2014-06-04", end="2014-06-04")
    trade = study.trades.row(0, named=True)
    assert (trade["entry_date"], trade["exit_date"]) == (date(2014, 6, 5), date(2014, 6, 11))
    assert (trade["entry"], trade["exit"]) == pytest.approx((646.20, 93.86))
    assert trade["return"] == pytest.approx(1 - 93.86 * 7 / 646.20)
    assert not any("Dividends" in warning for warning in study.warnings)


@pytest.mark.parametrize("status", ["delisted", "stopped"])
def test_a_pick_that_ends_on_day_3_of_10_is_counted_and_labelled(lake, status):
    lake.ingest(pl.concat([picked([10, 10, 9, 8], "LOSER"), picked([10] * 40, "STEADY")]))
    if status == "delisted":
        lake.delist("LOSER", on=DAYS[4])
    study = lake.study(PICK, 10)
    loser = study.trades.row(0, named=True)
    assert (loser["status"], loser["exit_date"], loser["return"]) == (status, DAYS[3], pytest.approx(-0.2))
    assert study.summary.select("trades", status, "mean").row(0) == (2, 1, pytest.approx(-0.1))
    assert study.trades["excess_universe"].to_list() == pytest.approx([-0.1, 0.1])
    assert any("LOSER" in warning and "last close" in warning for warning in study.warnings)
    assert not any("today's members" in warning for warning in study.warnings)


def test_a_late_fetch_is_pending_and_a_gap_is_no_entry(lake):
    holed = picked([10, 10, 12, 12, 12, 12], "HOLED").filter(pl.col("date") != DAYS[1])
    lake.ingest(pl.concat([holed, picked([10] * 4, "LATE"), picked([10] * 6, "NEW", on=[5])]))
    study = lake.study(PICK, 5)
    assert dict(study.trades["symbol", "status"].rows()) == {
        "HOLED": "no entry",
        "LATE": "pending",
        "NEW": "pending",
    }
    assert study.summary.select("trades", "mean", "mean_low").row(0) == (0, None, None)


def test_a_start_does_not_turn_a_repeat_into_a_signal(lake):
    lake.ingest(picked([10] * 30, on=[3, 4, 5, 15]))
    study = lake.study(PICK, 1, start=DAYS[4])
    assert (study.hits, study.trades["signal"].to_list()) == (3, [DAYS[15]])


def test_hits_and_peers_are_the_members_of_that_day(lake):
    rising = [10 * 1.01**at for at in range(30)]
    lake.ingest(
        pl.concat([picked([10] * 30, "OLD", [2, 20]), picked(rising, "NEW", [2]), picked(rising, "OUT", [2])])
    )
    lake.ingest(picked([10] * 30, "FLAT", []))
    lake.add_members("mine", ["OLD", "FLAT"])
    assert "only today's members" in lake.study(PICK, 2, universe="mine").warnings[0]
    lake.add_members("mine", "NEW", start=DAYS[10])
    trades = lake.study(PICK, 2, universe="mine").trades
    assert trades["symbol", "signal"].rows() == [("OLD", DAYS[2]), ("OLD", DAYS[20])]
    assert trades["excess_universe"].to_list() == pytest.approx([0, -0.01 / 3])


def test_an_index_is_no_peer_of_stocks(lake):
    lake.ingest(pl.concat([picked([10] * 4), daily([10] * 4, "BBB"), daily([10, 11, 12, 13], "VIX")]))
    assert lake.study(PICK, 2).trades["excess_universe"].to_list() == [0]


def test_warnings_name_what_could_mislead(lake):
    lake.ingest(picked([100] * 25 + [40] * 10, on=[22]))
    survivors, jump, dividends, benchmark = lake.study(PICK, 5, short=True).warnings
    assert "only today's members" in survivors and f"AAA +60% from {DAYS[22]}" in jump
    assert "Dividends are unknown for every pick" in dividends and "SPY" in benchmark


def test_no_hit_gives_empty_frames_of_the_same_shape(lake):
    empty = lake.study(PICK)
    lake.ingest(picked([10] * 30))
    full = lake.study(PICK)
    for name in ("summary", "by_year", "trades"):
        assert getattr(empty, name).is_empty() and getattr(empty, name).schema == getattr(full, name).schema


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizons": []}, "1 to 12 horizons"),
        ({"horizons": [0]}, "whole number of bars"),
        ({"horizons": 2.5}, "whole number of bars"),
        ({"cooldown": -1}, "cooldown"),
        ({"start": "2024-02-01", "end": "2024-01-01"}, "after the end"),
        ({"universe": "nope"}, "no universe 'nope'"),
    ],
)
def test_refusals(lake, options, message):
    with pytest.raises(UsageError, match=message):
        lake.study(PICK, **options)


def test_a_study_of_an_indexs_members_before_they_joined_names_the_universe(lake):
    lake.ingest(pl.concat(picked([100] * 60, name, on=(0, 45)) for name in ("AAA", "BBB", "CCC", "GONE")))
    lake.add_members("index", ["AAA", "BBB"])
    lake.add_members("index", "CCC", start=DAYS[40])
    lake.remove("GONE")

    def warnings(**options):
        return " ".join(lake.study(PICK, [5], **options).warnings)

    assert "1 instrument before joining index" in (everything := warnings()) and "GONE" in everything
    assert "before joining" not in (members := warnings(universe="index")) and "GONE" not in members
    assert "before joining" not in warnings(start=DAYS[40])
    assert "before joining" not in " ".join(lake.backtest(f"{PICK} and symbol == 'AAA'", hold=5).warnings)
    assert "before joining" in " ".join(lake.backtest(PICK, hold=5).warnings)


def test_a_delisted_pick_counts_though_it_was_removed(lake):
    lake.ingest(pl.concat([picked([100] * 2 + [110] * 20), picked([100, 100, 80, 60], "BBB")]))
    lake.remove("BBB")
    assert any("Removed instruments" in each for each in lake.study(PICK, [10]).warnings)
    lake.delist("BBB", DAYS[4])
    study = lake.study(PICK, [10])
    assert study.trades["status"].to_list() == ["complete", "delisted"]
    assert study.trades["return"].to_list() == pytest.approx([0.1, -0.4])
    assert lake.explain(PICK, "BBB", DAYS[0]).hit


@pytest.mark.parametrize("later", [[], [DAYS[40]]])
def test_a_halted_peer_counts_at_its_last_close_whatever_comes_later(lake, later):
    halted = daily([100, 100, 90] + [120] * 40, "HALT").filter(pl.col("date").is_in([*DAYS[:3], *later]))
    lake.ingest(pl.concat([picked([100] * (45 if later else 7)), halted]))
    assert lake.study(PICK, [5]).trades["excess_universe"].item() == pytest.approx(0.05)
