"""A provider that serves a whole market's day in one request, as Massive does."""

import gzip
import json
import re
import shutil
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mdlake import Lake
from mdlake.events import Bus, Progress
from mdlake.model.symbols import from_cqs
from mdlake.pipeline import Context
from mdlake.pipeline.plan import resume_time
from mdlake.pipeline.refresh import refresh
from mdlake.store.store import Store
from tests.conftest import shared_folder
from tests.fakes.alpaca import BARS, FakeAlpaca
from tests.fakes.eodhd import FakeEodhd
from tests.fakes.lists import FakeLists
from tests.fakes.massive import GROUPED, FakeMassive
from tests.support import Clock, make_lake, night_of, outcomes, sessions

DAYS = sessions(60)
LOADED = 29  # the position of the last day that the shared lake has
SYMBOLS = [f"S{a}{b}" for a in "ABCD" for b in "ABCDEFGH"]
QUIET = "[scans]\n[features]\n[refresh]\nfundamentals_days = 0\n"
OHLCV = ["open", "high", "low", "close", "volume"]
ACTIONS = pl.DataFrame(
    [
        ("SAA", DAYS[8], "split", 4.0),
        ("SAA", DAYS[15], "dividend", 0.5),  # the first day of the newest stretch
        ("SAB", DAYS[14], "split", 0.1),
        ("SAB", DAYS[3], "dividend", 0.25),
        ("SAC", DAYS[31], "split", 2.0),
        ("SAD", DAYS[33], "dividend", 1.0),
    ],
    ["symbol", "date", "kind", "value"],
    orient="row",
)


def traded(symbols, days=DAYS, actions=ACTIONS):
    """Random walks at the prices that traded."""
    rng = np.random.default_rng(17)
    bars = pl.DataFrame({"symbol": symbols}).join(pl.DataFrame({"date": days}), how="cross")
    splits = actions.filter(kind="split").select("symbol", "date", "value")
    bars = bars.join(splits, ["symbol", "date"], "left", maintain_order="left").with_columns(
        step=rng.normal(0, 0.01, bars.height), volume=rng.integers(1_000, 9_000, bars.height) * 20.0
    )
    close = 80 * (pl.col("step").cum_sum().exp() / pl.col("value").fill_null(1).cum_prod()).over("symbol")
    prices = {"open": 0.999, "high": 1.01, "low": 0.99, "close": 1}
    return bars.select("symbol", "date", "volume", **{k: (close * v).round(2) for k, v in prices.items()})


class Market:
    """A lake and a loopback Massive, with one clock for both."""

    def __init__(self, massive, path, copy_of=None, settings=QUIET, **servers):
        self.massive, self.clock = massive, Clock()
        if copy_of:
            shutil.copytree(copy_of[0], path)
            text = (path / "lake.toml").read_text().replace(copy_of[1], massive.url)
            (path / "lake.toml").write_text(text)
            self.lake = Lake(path, clock=self.clock)
        else:
            settings = f'[routes]\nequity = "massive"\n{settings}'
            self.lake = make_lake(path, self.clock, settings, massive=massive, **servers)

    def refresh(self, day, *arguments, hours=0, **options):
        self.clock.now = self.massive.now = night_of(DAYS[day] if isinstance(day, int) else day) + timedelta(
            hours=hours
        )
        self.massive.requests.clear()
        return self.lake.refresh(*arguments, **options)

    @property
    def days_asked(self):
        paths = [path for path, _ in self.massive.requests if path.startswith(GROUPED)]
        return sorted(date.fromisoformat(path.removeprefix(GROUPED)) for path in paths)

    @property
    def symbols_asked(self):
        return sorted(path.split("/")[4] for path, _ in self.massive.requests if "/range/" in path)

    def change(self, symbol, day, **values):
        chosen = (pl.col("date") == DAYS[day]) & ((pl.col("symbol") == symbol) if symbol else True)
        changed = {name: pl.when(chosen).then(value).otherwise(name) for name, value in values.items()}
        self.massive.daily = self.massive.daily.with_columns(**changed)

    def assert_right(self, through, symbols=SYMBOLS):
        assert_right(self.lake, self.massive.daily, self.massive.actions, through, symbols)


def assert_right(lake, served, actions, through, symbols):
    """Compare the lake with the server's frames, and its adjustment with the textbook's."""
    own = pl.col("symbol").is_in(symbols), pl.col("date") <= DAYS[through]
    bars, listed = (rows.filter(*own).sort("symbol", "date") for rows in (served, actions))
    stored = lake.bars(symbols, adjusted=False).collect().sort("symbol", "date")
    assert_frame_equal(stored.select(bars.columns), bars, check_dtypes=False)
    value, previous = pl.col("value"), pl.col("close").shift().over("symbol")
    step = pl.when(kind="split").then(1 / value).otherwise(1 - value / previous).fill_null(1)
    factor = pl.col("step").shift(-1, fill_value=1).cum_prod(reverse=True).over("symbol")
    expected = bars.join(listed, ["symbol", "date"], "left", maintain_order="left").with_columns(step=step)
    adjusted = lake.bars(symbols).collect().sort("symbol", "date")["close"]
    assert adjusted.to_numpy() == pytest.approx(
        expected.select(pl.col("close") * factor).to_series().to_numpy()
    )


def serving():
    massive = FakeMassive()
    massive.serve_all(traded([*SYMBOLS, "OTHER"]), ACTIONS)
    massive.first_day = DAYS[0]
    return massive


@pytest.fixture
def massive():
    with serving() as server:
        yield server


@pytest.fixture
def empty(tmp_path, massive):
    """A lake that is to load 40 days, which takes fewer requests by the day than its 32 stocks by symbol."""
    return with_symbols(Market(massive, tmp_path / "lake"))


def with_symbols(market):
    with (market.lake.path / "lake.toml").open("a") as settings:
        settings.write("history_days = 90\nconcurrency = 1\n")
    market.lake = Lake(market.lake.path, clock=market.clock)
    market.lake.add(SYMBOLS)
    return market


@pytest.fixture(scope="module")
def first_load(tmp_path_factory):
    with serving() as massive:
        market = with_symbols(Market(massive, tmp_path_factory.mktemp("market") / "lake"))
        return market, market.refresh(LOADED)


@pytest.fixture
def market(tmp_path, massive, first_load):
    loaded = first_load[0]
    return Market(massive, tmp_path / "lake", (loaded.lake.path, loaded.massive.url))


def test_a_first_load_goes_newest_first_to_the_plans_limit_and_counts_every_row(first_load):
    market, report = first_load
    asked = [path for path, _ in market.massive.requests if path.startswith(GROUPED)]
    assert asked[:30] == [f"{GROUPED}{day}" for day in reversed(DAYS[:30])] and not market.symbols_asked
    assert (report.status, report.requested) == ("done", 32)
    assert outcomes(report) == {"inserted": 32 * 30, "skipped": 30}
    assert report.checks.filter(outcome="skipped").select("reason", "rows").rows() == [("not asked for", 30)]
    market.assert_right(LOADED)
    assert market.lake.status().verdict == "trusted"


def test_a_spent_quota_and_an_interrupt_keep_what_came_and_the_next_run_goes_on(empty):
    empty.massive.quota = 2 + 15
    report = empty.refresh(LOADED)
    assert (report.status, set(report.failures["cause"])) == ("partial", {"rate limited"})
    assert report.message.startswith("15 of 62 days of the US market are stored")
    assert empty.lake.bars("SAA").collect()["date"].to_list() == DAYS[15:30]

    def interrupt(event):
        if event.done == 5 + 1 + 6:  # the overlap, a new day and six older ones
            raise KeyboardInterrupt

    empty.massive.quota = None
    with empty.lake.events.subscribed(Progress, interrupt), pytest.raises(KeyboardInterrupt):
        empty.refresh(LOADED + 1)
    assert empty.lake.bars("SAA").collect()["date"].to_list() == DAYS[9:31]

    assert empty.refresh(LOADED + 1, hours=1).status == "done"
    assert not set(empty.days_asked) & set(DAYS[9:26])
    empty.assert_right(LOADED + 1)
    assert empty.lake.gaps().is_empty() and empty.lake.status().verdict == "trusted"


def test_adjusted_days_are_stored_as_they_traded(empty):
    empty.massive.always_adjusted = True
    empty.refresh(DAYS[31], hours=12)
    empty.assert_right(31)


def test_a_night_for_5000_stocks_takes_at_most_12_requests(tmp_path):
    symbols = [
        f"{a}{b}{c}Q" for a in "ABCDEFGH" for b in map(chr, range(65, 90)) for c in map(chr, range(65, 90))
    ]
    paid = pl.DataFrame({"symbol": symbols, "date": [DAYS[1 + at % 59] for at in range(5_000)]})
    with FakeMassive() as massive:
        massive.serve_all(traded(symbols, DAYS[:9]), paid.with_columns(kind=pl.lit("dividend"), value=0.1))
        massive.first_day = DAYS[0]
        market = Market(massive, tmp_path)
        market.lake.add(symbols)
        market.refresh(7)
        report = market.refresh(8)
    assert (report.status, report.inserted, report.new_actions) == ("done", 5_000, 85)
    assert len(massive.requests) <= 12


def test_missed_nights_a_late_day_and_a_failed_day_are_all_caught_up(market):
    market.massive.last_day = DAYS[39]
    market.massive.fail(500, when=lambda path, _: path.endswith(str(DAYS[32])))
    report = market.refresh(40)
    assert f"massive has not published the US market's bars of {DAYS[40]} yet" in report.message
    assert report.failures["reason"].str.ends_with(f"Not fetched: {DAYS[32]}.").sum() == 32
    gaps = market.lake.gaps("SAA").select("first_date", "last_date", "state").rows()
    assert gaps == [(DAYS[32], DAYS[32], "failed"), (DAYS[40], DAYS[40], "empty at the provider")]

    context = Context(Store.open(market.lake.path, Bus()), market.lake.settings, market.clock)
    assert resume_time(context, report.run) == datetime(2024, 5, 1, 4, 15, tzinfo=UTC)  # 00:15 in New York

    market.massive.heal()
    market.massive.last_day = None
    assert market.refresh(40, hours=8).status == "done" and not market.symbols_asked
    assert market.days_asked.count(DAYS[32]) == 1
    market.assert_right(40)
    assert market.lake.gaps().is_empty()


def test_no_bar_is_stored_without_its_splits(market):
    market.massive.fail(500, when=lambda path, _: path.endswith("splits"))
    report = market.refresh(31)
    assert (report.status, report.inserted, report.failed, market.days_asked) == ("failed", 0, 32, [])


def test_a_day_without_a_trade_is_an_empty_gap_that_costs_no_request(empty):
    quiet = (pl.col("symbol") == "SBA") & pl.col("date").is_between(DAYS[12], DAYS[17])
    empty.massive.daily = empty.massive.daily.remove(quiet)
    empty.massive.quota = 2 + 15
    empty.refresh(LOADED)
    empty.massive.quota = None
    empty.refresh(LOADED, hours=2)
    assert empty.lake.gaps().select("symbol", "bars", "state").rows() == [("SBA", 6, "empty at the provider")]
    assert not empty.symbols_asked


def test_a_stock_added_later_goes_by_its_symbol_and_a_new_listing_needs_no_request(market):
    market.massive.serve_all(traded(["NEW"], DAYS[28:]))
    market.refresh(30)
    market.lake.add(["OTHER", "NEW"])
    market.refresh(31)
    assert market.symbols_asked == ["OTHER"]
    market.refresh(32)
    assert not market.symbols_asked and len(market.massive.requests) <= 12
    market.assert_right(32, [*SYMBOLS, "OTHER", "NEW"])


@pytest.mark.parametrize("rows_at_once", [2_000_000, 100], ids=["whole", "in parts"])
def test_late_corrections_and_actions_reach_the_lake_within_the_nightly_requests(
    market, monkeypatch, rows_at_once
):
    monkeypatch.setattr("mdlake.ingest.parts._ROWS_AT_ONCE", rows_at_once)
    market.change("SBA", 27, volume=1.0)
    late = [("SBB", DAYS[20], "dividend", 0.4), ("SBC", DAYS[1], "dividend", 0.3)]
    listed = pl.DataFrame(late, ACTIONS.columns, orient="row")
    market.massive.actions = pl.concat([market.massive.actions, listed], how="diagonal")
    market.refresh(30)
    market.assert_right(30)

    # These are too old for the overlap, and one is wrong for the whole market.
    market.change(None, 21, volume=pl.col("volume") + 50)
    market.change("SBD", 19, **{name: pl.col(name) + 2 for name in OHLCV[:4]})
    market.massive.actions = market.massive.actions.remove(symbol="SBB")
    before = market.lake.bars("SBA", adjusted=False).collect().filter(date=DAYS[21])["volume"].item()
    for night in range(31, 35):
        market.refresh(night)
        assert len(market.massive.requests) <= 12
        if night == 31:
            assert (
                market.lake.bars("SBA", adjusted=False).collect().filter(date=DAYS[21])["volume"].item()
                == before
            )
    market.assert_right(34)
    assert market.lake.status().verdict == "trusted"


def test_a_split_that_the_prices_contradict_blocks_one_stock_until_it_is_taken_back(market):
    true = market.massive.actions
    market.massive.actions = pl.concat([true, true.head(1).with_columns(symbol=pl.lit("SBA"), date=DAYS[30])])
    assert market.refresh(30).failures["symbol"].to_list() == ["SBA"]
    market.massive.actions = true
    market.refresh(31)
    assert market.symbols_asked == ["SBA"]
    market.refresh(32)
    market.refresh(33)
    market.assert_right(33)
    assert market.lake.status().verdict == "trusted"


def test_an_undone_night_is_fetched_again(market):
    market.lake.undo(market.refresh(38).run)
    market.refresh(38, hours=1)
    market.assert_right(38)


def test_renames_and_delistings_are_applied_when_the_bars_agree(market):
    symbol, later = pl.col("symbol"), pl.col("date") >= DAYS[31]
    new_tickers = {"SBA": "NBA", "SBB": "NBB", "SBE": "NBE"}
    renamed = pl.when(later).then(symbol.replace(new_tickers)).otherwise(symbol)
    whole = market.massive.daily.remove(later & (symbol == "SBC"))
    market.massive.daily = whole.with_columns(symbol=renamed)
    for ticker, new in [("SBA", "NBA"), ("SBB", "NBB"), ("SBC", None), ("SBD", None)]:
        market.massive.delist(ticker, DAYS[31], new)  # SBD only moves to another exchange
    market.lake.add("NBB")
    market.clock.now = night_of(DAYS[32])
    market.lake.rename("SBE", "NBE", on=DAYS[32])  # a day late, as a list would have it
    report = market.refresh(32)
    assert report.status == "done"
    assert "Delisted: SBC." in report.message and "Renamed: SBA to NBA, SBB to NBB." in report.message

    market.refresh(33)
    assert not market.symbols_asked and market.lake.gaps().is_empty()
    listed = market.lake.sql("select symbol, delisted from instruments where delisted is not null").rows()
    assert listed == [("SBC", DAYS[31])]
    market.massive.daily = whole.with_columns(symbol.replace(new_tickers))
    market.assert_right(33, ["NBA", "NBB", "NBE", "SBC", "SBD"])


def test_a_reused_tickers_earlier_bars_go_to_another_instrument(empty):
    pause = (pl.col("symbol") == "SBA") & pl.col("date").is_between(DAYS[5], DAYS[22])
    empty.massive.daily = empty.massive.daily.remove(pause)
    empty.massive.delist("SBA", DAYS[5])
    empty.refresh(LOADED)
    empty.refresh(30)
    assert empty.lake.bars("SBA").collect()["date"].to_list() == DAYS[23:31]
    assert empty.lake.bars("SBA.1").collect()["date"].to_list() == DAYS[:5]
    assert empty.lake.gaps().is_empty() and not empty.symbols_asked


def test_the_fallback_gives_the_history_before_the_plan_once_and_without_a_step(tmp_path, massive, yahoo):
    massive.first_day = DAYS[15]
    market = Market(massive, tmp_path, settings=f'[fallbacks]\nequity = "yahoo"\n{QUIET}', yahoo=yahoo)
    for symbol in SYMBOLS[:2]:
        yahoo.serve(symbol, massive.daily.filter(symbol=symbol), ACTIONS.filter(symbol=symbol).drop("symbol"))
    market.lake.add(SYMBOLS[:2])
    yahoo.now = night_of(DAYS[LOADED])
    toml = tmp_path / "lake.toml"
    toml.write_text(toml.read_text().replace("[providers.massive]", "[providers.massive]\nhistory_days = 22"))
    assert market.refresh(LOADED, start=DAYS[0]).status == "done"
    market.assert_right(LOADED, SYMBOLS[:2])
    sources = market.lake.sql("select source, min(date) from bars_1d group by 1 order by 2").rows()
    assert sources == [("yahoo", DAYS[0]), ("massive", DAYS[15])]
    yahoo.requests.clear()
    market.refresh(30)
    assert not yahoo.requests


def test_the_real_reply_loads_with_every_row_accounted_for(tmp_path):
    body = gzip.decompress((shared_folder("sources") / "polygon/grouped_2019-02-01.json.gz").read_bytes())
    rows = {row["T"]: row for row in json.loads(body)["results"]}
    wanted = [each for each in rows if each.startswith(("B", "C"))]
    with FakeMassive() as massive:
        massive.replay("2019-02-01", body)
        market = Market(massive, tmp_path)
        market.lake.add([f"{from_cqs(each)}.US" for each in wanted])
        report = market.refresh(date(2019, 2, 1))
    assert report.received == len(rows) == 8_374
    assert outcomes(report) == {"inserted": len(wanted), "skipped": 8_374 - len(wanted)}
    closes = dict(market.lake.sql("select symbol, close from bars_1d").rows())
    assert closes == {from_cqs(each): rows[each]["c"] for each in wanted}
    assert closes["BRK.B"] == 209.19 and closes["C.PRK"] != closes["CPK"]


def test_many_symbols_share_requests_and_one_bad_symbol_loses_no_others_bars(tmp_path):
    with FakeAlpaca(night_of(DAYS[LOADED])) as alpaca:
        # SAB was called OLD until its split.
        bars = traded(SYMBOLS)
        before = (pl.col("symbol") == "SAB") & (pl.col("date") < DAYS[14])
        old = pl.when(before).then(pl.lit("OLD")).otherwise("symbol")
        alpaca.serve_all(bars.with_columns(symbol=old), ACTIONS.with_columns(symbol=old))
        alpaca.renames = [("OLD", "SAB", DAYS[14])]
        clock = Clock()
        clock.now = alpaca.now
        lake = make_lake(tmp_path, clock, f'[routes]\nequity = "alpaca"\n{QUIET}', alpaca=alpaca)
        lake.add([*SYMBOLS, "BAD"])
        lake.map("BAD", "alpaca", "BA-D")
        report = lake.refresh()
        assert report.failures.select("symbol", "cause").rows() == [("BAD", "unknown symbol")]
        lake.remove("BAD")
        clock.now = alpaca.now = night_of(DAYS[33])
        alpaca.requests.clear()
        assert lake.refresh().status == "done"
    assert len(alpaca.requests) <= 12 < len(SYMBOLS)
    assert max(query["symbols"].count(",") for path, query in alpaca.requests if path == BARS) > 15
    assert_right(lake, bars, ACTIONS, 33, SYMBOLS)


def test_the_provider_supplies_a_lists_delisted_stocks(tmp_path, massive):
    gone = pl.col("symbol").is_in(["SBA", "SBB"]) & (pl.col("date") >= DAYS[20])
    massive.daily = massive.daily.remove(gone)
    massive.delist("SBA", DAYS[20], name="Gone Inc.")
    massive.delist("SBB", DAYS[20], kind="WARRANT")
    with FakeLists() as directory:
        directory.directory(DAYS[LOADED], SYMBOLS[:2])
        market = Market(massive, tmp_path, nasdaq=directory)
        market.clock.now = massive.now = night_of(DAYS[LOADED])
        update = market.lake.add_list("us-stocks", delisted=True)
        assert update.notes == ("Added 1 delisted instrument from massive's list.",)
        context = Context(Store.open(market.lake.path, Bus()), market.lake.settings, market.clock)
        assert refresh(context, market="US").status == "done"  # as the scheduler does it
        market.assert_right(LOADED, ["SAA", "SAB", "SBA"])
        market.refresh(30)
    assert market.symbols_asked == ["SAA", "SAB"]
    hits = [market.lake.scan("close > 0", on=DAYS[day], universe="us-stocks")["symbol"] for day in (19, 20)]
    assert [sorted(each) for each in hits] == [["SAA", "SAB", "SBA"], ["SAA", "SAB"]]


def test_a_start_before_the_plan_is_reported_and_a_value_that_is_no_number_spoils_one_bar(empty):
    reply = empty.massive.respond(f"{GROUPED}{DAYS[27]}", {"adjusted": "false"})[1]
    head, tail = reply.split('"T":"SBA"')
    empty.massive.replay(str(DAYS[27]), head + '"T":"SBA"' + re.sub(r'"c":[^,]+', '"c":"n/a"', tail, count=1))
    empty.massive.first_day = DAYS[25]
    report = empty.refresh(LOADED, start=DAYS[20])
    assert outcomes(report) == {"inserted": 32 * 5 - 1, "quarantined": 1, "skipped": 5}
    assert set(report.failures["cause"]) == {"too old"}
    assert report.failures["reason"][0].endswith(f"Not fetched: {DAYS[20]} to {DAYS[24]}.")


def test_days_off_read_the_whole_history_again_within_audit_days(market):
    toml = market.lake.path / "lake.toml"
    toml.write_text(toml.read_text().replace("[refresh]", "[refresh]\naudit_days = 21\nmarket_requests = 1"))
    market.change("SBA", 0, **{name: pl.col(name) + 2 for name in OHLCV[:4]})
    market.change("SBB", 12, volume=7.0)
    context = Context(Store.open(market.lake.path, Bus()), Lake(market.lake.path).settings, market.clock)
    for friday in (33, 38, 43):
        report, weekend = market.refresh(friday), []
        assert len(market.days_asked) <= 7
        while due := resume_time(context, report.run):
            market.clock.now = market.massive.now = due
            report = market.lake.refresh()
            weekend.append(f"{due:%a %H}")
        assert weekend == ["Sat 16", "Sun 16"]  # noon in New York
    market.assert_right(43)


def test_a_switch_from_yahoo_to_eodhd_goes_by_the_day_and_follows_its_listings(tmp_path, yahoo, monkeypatch):
    monkeypatch.setattr("mdlake.providers.vendors.eodhd._BULK_CALLS", 0.1)  # or it takes 700 stocks
    symbols, clock = SYMBOLS[:8], Clock()
    bars = traded(symbols).remove(pl.col("date") > DAYS[30], pl.col("symbol").is_in(["SAE", "SAF"]))
    for symbol in symbols:
        yahoo.serve(symbol, bars.filter(symbol=symbol), ACTIONS.filter(symbol=symbol).drop("symbol"))
    with FakeEodhd() as eodhd:
        eodhd.serve_all(*(rows.with_columns(pl.col("symbol") + ".US") for rows in (bars, ACTIONS)))
        eodhd.delisted = ["SAE", "SAG"]  # SAF is only halted, and SAG trades on
        lake = make_lake(tmp_path, clock, QUIET, yahoo=yahoo, eodhd=eodhd)
        lake.add(symbols)
        clock.now = yahoo.now = night_of(DAYS[LOADED])
        lake.refresh()
        toml = tmp_path / "lake.toml"
        toml.write_text(f'[routes]\nequity = "eodhd"\n{toml.read_text()}paid = true\n')
        clock.now = eodhd.now = night_of(DAYS[33])
        assert "Delisted: SAE." in lake.refresh().message
    assert any("bulk" in path for path, _ in eodhd.requests)
    assert lake.sql("select symbol, delisted from instruments where delisted is not null").rows() == [
        ("SAE", DAYS[31])
    ]
    assert_right(lake, bars, ACTIONS, 33, symbols)
