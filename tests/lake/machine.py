"""A lake, its model and a loopback Yahoo, and the steps that move them."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, date, datetime
from operator import methodcaller

import polars as pl

from mdlake import Lake, StoreError, UsageError
from tests.histories import history
from tests.lake import edits
from tests.lake.mishaps import kill_during
from tests.lake.model import BAR, FIX, IMPORT, PROVIDER, Model, read
from tests.support import OHLCV, night_of

OVERLAP = 5  # the sessions that a refresh reads again
TAPE_START = int(datetime(2021, 11, 1, tzinfo=UTC).timestamp() * 1000)


def write_trades(folder, numbers):
    """Three a minute, each with a price that its id gives."""
    lines = (f"{n},{100 + n % 7},2,1,{TAPE_START + n * 20_000 + 7},True,True\n" for n in numbers)
    (path := folder / "BTCUSDT-trades-2021-11.csv").write_text("".join(lines), encoding="utf-8")
    return path


class Stock:
    """An instrument as the provider has it."""

    def __init__(self, owner, symbol, truth):
        self.id, self.symbol, self.truth, self.holes = owner, symbol, truth, set()
        self.bars = {day: values for day, *values in truth.bars.select("date", *OHLCV).rows()}
        self.fetched = None  # the index of the last day that a refresh is known to have reached
        days, ex_dates = list(self.bars), set(truth.actions["date"])
        # A dividend's factor needs the close before it, so these days never go missing.
        self.needed = {days[0], *ex_dates, *(days[days.index(day) - 1] for day in ex_dates)}

    def frame(self, bars):
        rows = [(self.symbol, day, *values) for day, values in bars.items()]
        return pl.DataFrame(rows, ["symbol", "date", *OHLCV], orient="row")

    def served(self):
        return {day: values for day, values in self.bars.items() if day not in self.holes}

    def offer(self, today):
        offered = {(self.id, day, BAR): values for day, values in self.served().items() if day <= today}
        return offered | {(self.id, *key): [value] for *key, value in self.truth.until(today).actions.rows()}


class Machine:
    def __init__(self, chance, lake, clock, yahoo, disk, folder, copy, steps):
        self.chance, self.lake, self.clock, self.yahoo = chance, lake, clock, yahoo
        self.disk, self.folder, self.copy = disk, folder, copy
        self.model, self.trades, self.tally, self.seconds = Model(), set(), Counter(), {}
        lake.add(["AAA", "BBB", "CCC"])
        self.stocks = [
            Stock(owner, symbol, history(chance.random(), symbol, 31 + 3 * steps, date(2021, 11, 1)))
            for owner, symbol in lake.sql("select instrument_id, symbol from instruments order by 1").rows()
        ]
        self.days, self.today, self.mishap = list(self.stocks[0].bars), 25, None
        self.edited = False  # whether the settings have changed since the last refresh
        self.refresh()
        self.model.journal.clear()

    def refresh(self):
        chance, must, may = self.chance, {}, {}
        self.today += chance.randint(0, 3)
        self.clock.now = self.yahoo.now = night_of(self.days[self.today])
        down, whole = chance.choice([None, None, *self.stocks]), chance.random() < 0.2
        for stock in self.stocks:
            recent = self.days[self.today - OVERLAP : self.today]
            day = chance.choice(recent)
            stock.bars[day] = self._nudged(stock.bars[day])
            stock.holes |= {chance.choice(recent)} - stock.needed if chance.random() < 0.3 else set()
            if stock is down and stock.fetched:
                self.yahoo.fail(503, when=lambda path, _, symbol=stock.symbol: path.endswith(symbol))
                continue
            since = self.days[0 if whole or not stock.fetched else stock.fetched - OVERLAP + 1]
            for place, entry in self.model.winners(stock.offer(self.days[self.today]), PROVIDER).items():
                (must if place[1] >= since else may)[place] = entry
            stock.fetched = self.today
        chance.choice([self.yahoo.drop, lambda times: self.yahoo.fail(500, times)])(chance.randint(0, 2))
        self._fetch(
            methodcaller("refresh", self._symbols(), start=self.days[0] if whole else None), must, may
        )
        if self.edited:
            self.edited, self.tally["twins"] = False, self.tally["twins"] + 1
            twin = edits.twin_of(self.lake, self.folder / f"twin-{self.tally['twins']}", self.clock)
            edits.assert_same_tables(self.lake, twin)

    def edit(self):
        """No run follows at once, so that any other step may be the first to meet the new settings."""
        edits.edit(self.chance, self.lake, self.chance.sample(list(edits.EDITS), 3))
        self.edited = True
        if self.chance.random() < 0.3:
            self._make(methodcaller("add", self.chance.choice(self._symbols()), timeframes="1w"))

    def fill(self):
        must, may = {}, {}
        for stock in self.stocks:
            stock.holes.clear()
            last = self.model.days(stock.id)[-1]
            for place, entry in self.model.winners(stock.offer(self.days[self.today]), PROVIDER).items():
                is_gap = place[2] == BAR and place[1] < last and not self.model.values(place)
                (must if is_gap else may)[place] = entry
        self._fetch(methodcaller("fill_gaps", self._symbols(), again=True), must, may)

    def import_(self):
        self._change(*self._import(self.chance.choice(self.stocks)))

    def fix(self):
        self._change(*self._fix(self.chance.choice(self.stocks)))

    def two_writers(self):
        first, second = self.chance.sample(self.stocks, 2)
        calls, changes = zip(self._import(first), self._fix(second), strict=True)
        with ThreadPoolExecutor(2) as pool:
            reports = list(pool.map(lambda call: call(Lake(self.lake.path, clock=self.clock)), calls))
        for report, must in zip(reports, changes, strict=True):
            self.model.settle({}, must, {}, _run_of(report))

    def undo(self):
        """Any run that left the last bars alone, or else the newest."""
        journal = self.model.journal
        runs = [run for run in journal if run == self.newest or not self._extends(journal[run])]
        if runs:
            run = self.chance.choice(runs[-4:])
            self._change(methodcaller("undo", run), self.model.undoing(run), undoable=False)
            del journal[run]

    def rename(self):
        stock, self.tally["names"] = self.chance.choice(self.stocks), self.tally["names"] + 1
        new = f"N{self.tally['names']}X"
        self._make(methodcaller("rename", stock.symbol, new, self.days[self.today]))
        self.yahoo.forget(stock.symbol)
        stock.symbol = new
        assert self.lake.bars(new).collect()["date"].to_list() == self.model.days(stock.id)

    def compact(self):
        first = self.chance.randint(max(self.trades, default=9) - 9, max(self.trades, default=9) + 9)
        numbers = range(first, first + 20)
        self._make(methodcaller("import_files", write_trades(self.folder, numbers)))
        self.trades.update(numbers)
        self._make(methodcaller("compact"))
        self._check_ticks(self.lake)

    def backup(self):
        self._make(methodcaller("backup", self.folder / "backup"))
        self.model.check(read(copy := Lake(self.folder / "backup", clock=self.clock)))
        self._check_ticks(copy)
        assert copy.verify().is_empty()

    def sync(self):
        if self.copy:
            self._make(methodcaller("sync"))
            self.copy.assert_equals(self.lake, "bars_1d", "adjusted_1d", "actions", "instruments")
        else:
            self._make(methodcaller("mirror", self.folder / "mirror"))
            mirrored = pl.read_parquet(self.folder / "mirror/bars/timeframe=1d", hive_partitioning=False)
            assert sorted(mirrored["close"]) == sorted(self.lake.sql("select close from bars_1d")["close"])

    def _import(self, stock):
        end = self.days.index(self.chance.choice(self.model.days(stock.id)[7:-1])) + 1
        bars = {day: stock.bars[day] for day in self.days[end - 8 : end]}
        day = self.chance.choice(list(bars))
        bars[day] = self._nudged(bars[day])
        stock.frame(bars).write_csv(path := self.folder / "bars.csv")
        # A file's last bar may be partial, so the stored one beats it.
        offered = {(stock.id, day, BAR): values for day, values in [*bars.items()][:-1]}
        return methodcaller("import_files", path, basis="traded"), self.model.winners(offered, IMPORT)

    def _fix(self, stock):
        day, kind = self.chance.choice(self.model.days(stock.id)[1:-1]), BAR
        values, dice = self._nudged(self.model.values((stock.id, day, BAR))), self.chance.random()
        given = {"close": values[3]}
        paid = [
            at for at in self.model.entries if at[::2] == (stock.id, "dividend") and self.model.values(at)
        ]
        if dice < 0.3 and day not in stock.needed:
            values, given = None, {"remove": BAR}
        elif dice < 0.6 and paid:
            _, day, kind = place = self.chance.choice(paid)
            values = [self.model.values(place)[0] + 0.01]
            given = {kind: values[0]}
        must = self.model.winners({(stock.id, day, kind): values}, FIX)
        return methodcaller("fix", stock.symbol, day, **given), must

    def _nudged(self, values):
        """With another close inside the day's range."""
        return [*values[:3], values[2] + (values[1] - values[2]) * self.chance.uniform(0.2, 0.8), values[4]]

    def _fetch(self, call, must, may):
        for stock in self.stocks:
            self.yahoo.serve(stock.symbol, stock.frame(stock.served()), stock.truth.actions)
        self._change(call, must, may)
        self.yahoo.heal()

    def _change(self, call, must, may=None, undoable=True):
        may, interrupted = may or {}, self.mishap
        report = self._make(call, must | may)
        # Work that was done in two runs cannot be taken back as one.
        self.newest = _run_of(report) if undoable and not interrupted else None
        self.model.settle(read(self.lake), must, may, self.newest)

    def _make(self, call, changes=None):
        """With a mishap, the call is cut short, may have made any of its changes, and is made again."""
        kind, mishap, self.mishap = repr(call).split("'")[1], self.mishap, None
        if mishap == "kill":
            seconds = self.chance.random() * 1.3 * self.seconds.get(kind, 0.3)
            self.tally["killed"] += kill_during(self.lake.path, self.clock.now, call, seconds)
        elif mishap == "full disk":
            with self.disk.nearly_full(self.chance.randrange(4096, 120_000)):
                try:
                    call(self.lake)
                except StoreError as error:
                    assert "No space left" in str(error)
                    self.tally["out of room"] += 1
        if mishap:
            self.model.settle(held := read(Lake(self.lake.path, clock=self.clock)), {}, changes or {})
            self.model.check(held)
        began = time.monotonic()
        # A removal that went through is refused the second time.
        with suppress(*[UsageError] if mishap and "remove=" in repr(call) else []):
            result = call(self.lake)
            self.seconds[kind] = time.monotonic() - began
            return result
        return None

    def _check_ticks(self, lake):
        assert lake.ticks()["trade_id", "price"].rows() == [
            (str(n), 100 + n % 7) for n in sorted(self.trades)
        ]
        for ts, *candle in lake.sql("select ts, open, high, low, close, volume from bars_1m").rows():
            first = (int(ts.timestamp() * 1000) - TAPE_START) // 20_000
            prices = [100 + n % 7 for n in range(first, first + 3)]
            assert candle == [prices[0], max(prices), min(prices), prices[-1], 6]

    def _extends(self, changes):
        return any(old is None and new.rank == PROVIDER for old, new in changes.values())

    def _symbols(self):
        return [stock.symbol for stock in self.stocks]


def _run_of(result):
    return getattr(result, "report", result).run
