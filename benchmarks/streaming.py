"""Live ticks, from a loopback TLS socket to Redis and to Parquet, beside cryptofeed on the same frames.

python -m benchmarks.streaming [rate] [latency] [memory]

It needs redis-server, and installs cryptofeed into an environment of its own in the temporary folder.
"""

import io
import os
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from threading import Event

import numpy as np
import polars as pl

from benchmarks.timing import in_fresh_process, report
from mdlake import Lake
from mdlake.store.ticks import TickStore
from tests.fakes.socket_server import framed
from tests.fakes.sockets import LiveBinance
from tests.live.support import BTC, command, live_lake, until
from tests.servers import RedisServer

TRADES, CHUNK = 500_000, 5_000
PACE, PACED_SECONDS = 5_000, 20
LONG_RUN = 10_000_000
RIVAL = Path(tempfile.gettempdir()) / "mdlake-cryptofeed"

# Both clients are as shipped, but for trusting the certificate.
OURS = """
import certifi, os
certifi.where = lambda: os.environ["SSL_CERT_FILE"]
from mdlake.cli import main
main()
"""
THEIRS = """
import asyncio, sys, uvloop
from cryptofeed import FeedHandler
from cryptofeed.backends.redis import TradeStream
from cryptofeed.exchanges import Binance
url, port = sys.argv[1:]
Binance.rest_endpoints[0].address = url
Binance.websocket_endpoints[0].address = url.replace("https", "wss")
handler = FeedHandler(config={"log": {"disabled": True}, "uvloop": True})
asyncio.set_event_loop(uvloop.new_event_loop())
store = TradeStream(host="127.0.0.1", port=int(port))
handler.add_feed(Binance(symbols=["BTC-USDT"], channels=["trades"], callbacks={"trades": store}))
handler.run()
"""


class Bench:
    def __init__(self, folder: Path, venue: LiveBinance, redis: RedisServer) -> None:
        self.folder, self.venue, self.redis = folder, venue, redis
        self.client = redis.client()

    def lake(self, name: str, **settings: float) -> Lake:
        self.client.flushall()
        return live_lake(self.folder / name, self.venue, redis=self.redis, commit_seconds=1, **settings)

    def frames(self, ids: range) -> bytes:
        return framed(self.venue.frame(BTC, number) for number in ids)

    @contextmanager
    def running(self, *words: object) -> Iterator[int]:
        trust = dict.fromkeys(["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"], str(self.folder / "loopback.pem"))
        until(lambda: not self.venue.peers)
        with subprocess.Popen(map(str, words), env=os.environ | trust, stderr=subprocess.DEVNULL) as process:
            try:
                until(lambda: self.venue.listeners)
                time.sleep(1)
                yield process.pid
            finally:
                process.terminate()

    def ours(self, lake: Lake, *options: str) -> AbstractContextManager[int]:
        return self.running(sys.executable, "-c", OURS, "--lake", lake.path, "stream", *options)

    def race(self, name: str, process: int, chunks: list[bytes], arrived: Callable[[], object]) -> np.ndarray:
        """Trades a second, by the wall clock and by the CPU time of the client and Redis together."""

        def clocks() -> np.ndarray:
            return np.array([time.perf_counter(), cpu_seconds(process) + cpu_seconds(self.redis.process.pid)])

        started = clocks()
        for chunk in chunks:
            self.venue.write(chunk)
        until(arrived, seconds=600)
        spent = clocks() - started
        report(f"{name}: thousand trades a second", TRADES / spent[0] / 1000, "k/s")
        report(f"{name}: CPU time", spent[1], "s")
        return TRADES / spent


def rate(bench: Bench) -> None:
    ids = bench.venue.trade(BTC, TRADES)
    chunks = [bench.frames(ids[start : start + CHUNK]) for start in range(0, TRADES, CHUNK)]

    def in_redis() -> bool:
        [key] = bench.client.keys("mdlake:*:ticks")
        newest = bench.client.xrevrange(key, count=1)
        return (
            bool(newest)
            and str(ids[-1]) in pl.read_ipc_stream(io.BytesIO(newest[0][1][b"ticks"]))["trade_id"]
        )

    with bench.running(rival(), "-c", THEIRS, bench.venue.url, bench.redis.port) as process:
        key = "trades-BINANCE-BTC-USDT"
        theirs = bench.race("cryptofeed to Redis", process, chunks, lambda: bench.client.xlen(key) == TRADES)
    with bench.ours(bench.lake("feeds"), "--only", "feeds") as process:
        to_redis = bench.race("mdlake to Redis", process, chunks, in_redis)
    lake = bench.lake("all")
    with bench.ours(lake) as process:
        to_parquet = bench.race("mdlake through Redis to Parquet", process, chunks, stored(lake, TRADES))
    for name, ours, target in (("Redis", to_redis, 4), ("Parquet", to_parquet, 3)):
        for clock, ratio in zip(("wall", "CPU"), ours / theirs, strict=True):
            report(f"to {name}, against cryptofeed to Redis ({clock})", ratio, "x", target, at_least=True)


def latency(bench: Bench) -> None:
    """From the venue's write to a user's function in another process, with every stage running."""
    lake, step, sent = bench.lake("latency"), PACE // 1000, []
    with bench.ours(lake), ThreadPoolExecutor(1) as pool:
        listening = pool.submit(in_fresh_process, arrivals, lake.path, PACE * PACED_SECONDS)
        until(lambda: "clock" in lake.live_status().consumers["consumer"])
        started = time.time()
        for beat in range(PACED_SECONDS * 1000):
            time.sleep(max(started + beat / 1000 - time.time(), 0))
            content = bench.frames(bench.venue.trade(BTC, step))
            sent += [time.time()] * step
            bench.venue.write(content)
        delays = (listening.result() - np.array(sent)) * 1000
    report(f"socket to a consumer at {PACE:,} a second: median", float(np.median(delays)), "ms")
    report("99th percentile", float(np.quantile(delays, 0.99)), "ms", 20)


def arrivals(path: Path, count: int) -> np.ndarray:
    times, stop = [], Event()

    def note(ticks: pl.DataFrame) -> None:
        times.extend([time.time()] * ticks.height)
        if len(times) >= count:
            stop.set()

    Lake(path).consume("clock", note, stop=stop)
    return np.array(times[:count])


def memory(bench: Bench) -> None:
    """Each stage in its own process, so that growth has an owner."""
    lake, sizes = bench.lake("memory", replay_seconds=5, compact_seconds=10), []
    began = time.time() - LONG_RUN / PACE  # stamped as if at the steady pace, so that candles are built
    with bench.ours(lake, "--only", "feeds") as feeds, ExitStack() as others:
        processes = {"feeds": feeds, "Redis": bench.redis.process.pid}
        for stage in ("writer", "monitors", "compactor"):
            processes[stage] = others.enter_context(command(lake, "--only", stage)).pid
        until(lambda: len(lake.live_status().stages) == 4)
        for done in range(0, LONG_RUN, CHUNK):
            bench.venue.write(bench.frames(bench.venue.trade(BTC, CHUNK, at=began + done / PACE)))
            sizes.append(list(map(resident_megabytes, processes.values())))
        until(stored(lake, LONG_RUN), seconds=600)
    for name, peaks in zip(
        processes, np.array(sizes).reshape(5, -1, len(processes)).max(axis=1).T, strict=True
    ):
        print(f"{name}: peak MB in each fifth of {LONG_RUN:,} trades:", *peaks.round().astype(int))
        report(f"{name}: last fifth against the second", peaks[-1] / peaks[1], "x", 1.2)


def stored(lake: Lake, count: int) -> Callable[[], bool]:
    ticks = TickStore(lake._store)
    return lambda: sum(part.rows for part in ticks.snapshot().manifest.tables["ticks"].parts) == count


def cpu_seconds(process: int) -> float:
    """Where Linux tells it."""
    if not (stat := Path(f"/proc/{process}/stat")).exists():
        return float("nan")
    return sum(map(int, stat.read_text(encoding="utf-8").rpartition(")")[2].split()[11:13])) / os.sysconf(
        "SC_CLK_TCK"
    )


def resident_megabytes(process: int) -> float:
    if not (status := Path(f"/proc/{process}/status")).exists():
        return float("nan")
    return int(status.read_text(encoding="utf-8").split("VmRSS:")[1].split()[0]) * 1024 / 1e6


def rival() -> Path:
    python = RIVAL / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not RIVAL.exists():
        subprocess.run([sys.executable, "-m", "venv", RIVAL], check=True)
    packages = ["cryptofeed==2.4.1", "redis", "hiredis"]
    subprocess.run([python, "-m", "pip", "install", "-qq", *packages], check=True)
    return python


def certify(path: Path) -> ssl.SSLContext:
    """A certificate for 127.0.0.1, because cryptofeed accepts only wss://."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=loopback")
    day, now, pem = timedelta(days=1), datetime.now(UTC), serialization.Encoding.PEM
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(secret + certificate.public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


def main() -> None:
    for part in (rate, latency, memory):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                tls = certify(folder / "loopback.pem")
                with LiveBinance(tls) as venue, RedisServer(folder) as redis:
                    redis.client().config_set("appendonly", "no")  # as Redis ships
                    part(Bench(folder, venue, redis))


if __name__ == "__main__":
    main()
