"""SEC filings: from a reply to figures beside edgartools, a bulk load, and scans. It needs ../shared."""

import gzip
import re
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable
from datetime import date
from pathlib import Path

import polars as pl

from benchmarks.market import INSTRUMENTS, cached, market, night_of, scratch_copy
from benchmarks.peers.environments import python_of
from benchmarks.timing import in_fresh_process, peak_gigabytes, report, seconds
from mdlake import Lake
from mdlake.pipeline.filings import as_filed
from mdlake.providers.sec.facts import read_facts

REPLIES = Path(__file__).resolve().parents[2] / "shared" / "sources" / "sec"
# Companies with long histories, which makes each file larger than the market's average.
FILES = [REPLIES / f"{name}.json.gz" for name in "AAPL AMD APH BRK GOOGL KMB NVDA PG".split()]
LAST_DAY = date(2026, 3, 31)  # on which all of their figures are current
SCANS = [
    "pe < 15 and revenue_growth > 0.1",
    "market_value > 1e9 and return_on_equity > 0.2 and price_to_book < 5",
]
ROUNDS = 5
# It only parses local files. It gives the latest annual figures, where mdlake gives those of every past day.
EDGARTOOLS = """
import gzip, json, sys, time
from edgar.entity.parser import EntityFactsParser

def read(body):
    started, facts = time.process_time(), EntityFactsParser.parse_company_facts(json.loads(body))
    for name in "revenue gross_profit operating_income net_income total_assets shareholders_equity".split():
        getattr(facts, f"get_{name}")()
    return time.process_time() - started

bodies = [gzip.open(path).read() for path in sys.argv[2:]]
print(sum(min(read(body) for _ in range(int(sys.argv[1]))) for body in bodies) / len(bodies))
"""


def cpu_seconds(job: Callable[[], object]) -> float:
    started = time.process_time()
    job()
    return time.process_time() - started


def one_reply() -> None:
    bodies = [gzip.decompress(path.read_bytes()) for path in FILES]
    times = (
        min(cpu_seconds(lambda b=body: as_filed(read_facts(b))) for _ in range(ROUNDS)) for body in bodies
    )
    ours = sum(times) / len(bodies)
    report("From a reply to figures, CPU time", ours * 1000, "ms")
    if python := python_of("edgartools"):
        command = [python, "-W", "ignore", "-c", EDGARTOOLS, str(ROUNDS), *FILES]
        theirs = float(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
        report("  edgartools", theirs * 1000, "ms")
        report("  times as fast", theirs / ours, "x", 10, at_least=True)


def build(path: Path, count: int) -> None:
    """A lake with a year of prices, and beside its tables a bulk zip that has a company for each stock."""
    lake = Lake.init(path, empty=True, clock=lambda: night_of(LAST_DAY))
    bars = market(date(2025, 1, 1), LAST_DAY, count + 1).filter(pl.col("symbol") != "SPY")
    lake.ingest(bars)
    # Without a CIK inside, a member is known by its name. So a few compressed files serve for all.
    bodies = [re.sub(rb'"cik":\s*\d+,', b"", gzip.decompress(each.read_bytes()), count=1) for each in FILES]
    symbols = bars["symbol"].unique().sort()
    with zipfile.ZipFile(path / "companyfacts.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for cik in range(1, count + 1):
            archive.writestr(f"CIK{cik:010}.json", bodies[cik % len(bodies)])
    rows = ",".join(f'[{cik}, "A company", "{symbol}", null]' for cik, symbol in enumerate(symbols, 1))
    (listing := path / "tickers.json").write_text(
        f'{{"fields": ["cik", "name", "ticker", "exchange"], "data": [{rows}]}}'
    )
    lake.import_fundamentals(listing)


def load(path: Path, archive: Path, count: int) -> tuple[float, float, float]:
    started, cpu = time.perf_counter(), time.process_time()
    learned = Lake(path).import_fundamentals(archive)
    assert (learned.found, learned.problems) == (count, {}), learned
    return time.perf_counter() - started, time.process_time() - cpu, peak_gigabytes()


def main(count: int = INSTRUMENTS) -> None:
    if not REPLIES.is_dir():
        sys.exit(f"This needs the SEC's replies in {REPLIES}.")
    one_reply()
    source = cached(f"filings-{count}", lambda path: build(path, count))
    with scratch_copy(source) as path:
        took, cpu, peak = in_fresh_process(load, path, source / "companyfacts.zip", count)
        report(f"Loading {count:,} companies from the bulk zip", took, "s", 180)
        report("  CPU time", cpu, "s")
        report("  peak memory", peak, "GB", 2)
        lake = Lake(path)
        report("  rows", lake.sql("select count(*) from metrics").item() / 1e6, "M")
        lake.scan("pe > 0 and net_margin > 0")  # to load the code, with other figures than the scans below
        for text in SCANS:
            report(text[:56], seconds(lambda text=text: lake.scan(text)) * 1000, "ms", 300)
            report("  again", seconds(lambda text=text: lake.scan(text), 5) * 1000, "ms")
            assert lake.scan(text).height


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
