"""A real TimescaleDB on loopback, with the compose file's settings. `.ci/services` installs it."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from itertools import count
from pathlib import Path

import psycopg

from tests.servers import free_port, unavailable

ROOT = Path(os.environ.get("MDLAKE_TEST_TIMESCALE_ROOT", "/var/tmp/mdlake-timescale"))
COMPOSE = Path(__file__).parents[2] / "compose.yaml"
SETTINGS = dict(re.findall(r"-c (\S+)=(\S+)", COMPOSE.read_text(encoding="utf-8")))
PASSWORD = "tr0ub4dor-and-3"


def is_installed():
    return (ROOT / "complete").exists() and os.geteuid() == 0


class TimescaleServer:
    def __init__(self, durable=False):
        if not is_installed():
            unavailable("needs root, and the TimescaleDB that .ci/services installs")
        self.port, self.durable, self._names = free_port(), durable, count()

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(dir=ROOT / "tmp"))
        self.folder.chmod(0o777)
        (self.folder / "password").write_text(PASSWORD, encoding="utf-8")
        inside = Path("/", self.folder.relative_to(ROOT))
        options = ["-U", "mdlake", "-E", "UTF8", "--no-locale", "--no-sync", "--auth", "scram-sha-256"]
        subprocess.run(
            _command("initdb", "-D", inside / "data", "--pwfile", inside / "password", *options),
            check=True,
            stdout=subprocess.DEVNULL,
        )
        settings = SETTINGS | {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "dynamic_shared_memory_type": "mmap",
            "fsync": self.durable,
            "timezone": "Asia/Tokyo",  # nothing may depend on it
            "timescaledb.telemetry_level": "off",
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        with (self.folder / "log").open("w", encoding="utf-8") as log:
            self.process = subprocess.Popen(_command("postgres", "-D", inside / "data", *flags), stderr=log)
        while self.process.poll() is None:
            try:
                query(self.url("postgres"), "select 1")
                return self
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise RuntimeError(f"TimescaleDB did not start: {(self.folder / 'log').read_text(encoding='utf-8')}")

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        shutil.rmtree(self.folder)

    def url(self, database):
        return f"postgresql://mdlake:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"lake{next(self._names)}"
        query(self.url("postgres"), f"create database {name}")
        return self.url(name)


def query(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def _command(program, *arguments):
    path = f"/usr/lib/postgresql/17/bin/{program}"
    return ["chroot", "--userspec=postgres:postgres", ROOT, "env", "LC_ALL=C", path, *arguments]
