"""What is timed, in order, on one copy of a lake. Each line is as a user would write it.

`A` to `D` are symbols, `every` is all of them, `T` is the lake's timeframe, `day` its last day and `old` one
three months before, `tonight` the last few days' bars, and `out` a folder.
"""

# Changes come first, so that the readers see a lake that has had some.
CHANGES = """
lake.ingest(tonight.filter(pl.col("date") < day), T)
lake.add(every, timeframes=T)
lake.refresh()  # the first, which is compared with all the imported bars
lake.refresh()
lake.fill_gaps()
lake.refresh_fundamentals(A)
lake.ingest(tonight.filter(pl.col("symbol").is_in([A, B])).with_columns(high=0.01), T)
lake.release(lake.quarantine(A).head(1))
lake.discard(lake.quarantine(B))
lake.fix(A, old, dividend=0.01)
lake.fix(B, old, split=1.01)
lake.undo(lake.runs()["run"].max())
lake.export("bars", out / "one.csv", symbols=A, timeframe=T, start=old)
lake.import_files(out / "one.csv", symbol="TWIN")
lake.merge("TWIN", A)
lake.rename(C, "RENAMED", day)
lake.delist(D, day)
lake.relist(D)
lake.remove(D, purge=True)
lake.map(A, "replay", A)
lake.add_members("some", every[:500])
lake.remove_members("some", every[:1])
lake.load_universe("listed", out / "symbols.txt")
lake.import_fundamentals(out / "facts.csv")
lake.build("1w" if T == "1d" else "1d")
lake.save_scan("mine", "rsi(7) < 30")
lake.note(A, "Watch the gap.")
lake.remember_query("from runs")
lake.request_fill(GapFillRequest(A, T, lake.runs()["started"].min(), lake.runs()["started"].max()))
lake.compact()
lake.backup(out / "backup")
lake.mirror(out / "mirror")
Lake.repair(lake.path)
""".strip().splitlines()

READS = """
lake.status()
lake.bars(A, T).collect()
lake.bars(None, T, start=day).collect()
lake.bars(None, T).select(pl.col("close").mean()).collect()
lake.bars(A, T, as_of=lake.runs()["run"].max() - 1).collect()
lake.features(None, A, T).collect()
lake.bars(None, T, start=old, universe="some", wide=True).collect()
lake.features(None, None, T).select(pl.all().count()).collect()
lake.features("rsi(7)", None, T, start=old, universe="some", wide=True).collect()
lake.scan("oversold", timeframe=T)
lake.scan("rsi(7) < 30", timeframe=T)
lake.scan("oversold", old, T)
lake.scan_result("oversold", timeframe=T)
lake.check_scan("close > sma(close, 9)")
lake.explain("oversold", A, timeframe=T)
lake.scan_result("oversold", timeframe=T).write_html(out / "scan.html")
lake.study("oversold")
lake.study("oversold", exit="rsi(14) > 50", stop="8%", cost_bps=5)
lake.backtest(rank="returns(126)", top=20, rebalance="monthly")
lake.backtest("rsi(2) < 10", exit="close > sma(close, 5)").write_html(out / "backtest.html")
lake.factor("returns(126)")
lake.digest().write_html(out / "digest.html")
lake.note()
lake.show(A, T)
lake.show(A, T, overlays=["kama(close, 10)"], panes=["adx(14)"]).write_html(out / "show.html")
lake.marks(A, T, "oversold")
lake.pairs(every[20:120])
lake.correlations(every[20:120])
lake.breadth()
lake.sql("select count(*) from instruments")
lake.cursor(f"from bars_{T}").close()
lake.export("bars", out / "all.parquet", timeframe=T)
lake.gaps()
lake.coverage()
lake.quarantine()
lake.removals()
lake.verify()
lake.runs()
lake.report(lake.runs()["run"].max())
lake.instruments()
lake.search("s12")
lake.lookup(A)
lake.tickers()
lake.mappings()
lake.members("some")
lake.universes()
lake.fundamentals()
lake.links(A)
lake.link_table()
lake.saved_scans()
lake.saved_hits()
lake.saved_queries()
lake.query_history()
lake.step_day(day, -1, T)
lake.functions()
lake.vocabulary()
lake.views()
lake.version()
lake.ticks()
lake.fills()
lake.live_status()
lake.live_quarantine()
lake.past_events()
lake.next_runs()
lake.startup_entry("cron")
""".strip().splitlines()

COMMANDS = """
status
scan oversold --timeframe {T}
scan golden_cross --timeframe {T}
scan rsi(7)<30 --timeframe {T}
explain oversold {A} --timeframe {T}
scan --new
scan oversold --timeframe {T} --html {out}/scan.html
show {A} --timeframe {T}
show {A} --timeframe {T} --html {out}/show.html
study oversold
backtest --rank returns(126) --rebalance monthly
factor returns(126)
digest
note {A} Breakout
pairs {A} {B}
correlations {A} {B}
breadth
functions
list
lookup {A}
map
universe list
fundamentals
gaps
runs
quarantine
verify
sql from(values(1))
events --last 5
export bars {A} --timeframe {T} -o {out}/one.parquet
import {out}/one.parquet
add {B} --timeframe {T}
refresh
fix {A} --on {old} --dividend 0.02
undo {next_run}
build 1w {A}
rename {B} OTHER --on {day}
delist OTHER --on {day}
remove OTHER
backup {out}/backup
""".strip().splitlines()

# Their time does not depend on the bars, or another benchmark has it.
ELSEWHERE = {
    "nightly": "init demo",
    "whole_market": "add_list",
    "browsing": "tui",
    "streaming": "stream consume forget_consumer live_price",
    "syncing": "sync check_sync",
    "scheduling": "schedule scheduler",
    "a Redis round trip": "listen publish sentiment set_sentiment",
    "its method": "merge",
}
