"""Real servers on loopback. Without the program a test is skipped, except under CI, where it fails."""

import os
import shutil
import socket
import subprocess
import time

import pytest

PASSWORD = "hunter2secret"


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RedisServer:
    """Keeps its port and its append-only file across `stop` and `start`."""

    def __init__(self, folder, password=None):
        if not shutil.which("redis-server"):
            unavailable("needs redis-server on the PATH")
        self.folder, self.port, self.password = folder, free_port(), password
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def client(self):
        import redis

        return redis.Redis.from_url(self.url)

    def start(self):
        import redis

        options = {
            "bind": "127.0.0.1",
            "port": self.port,
            "dir": self.folder,
            "appendonly": "yes",
            "save": "",
        }
        options["requirepass"] = self.password or ""
        arguments = [str(word) for name, value in options.items() for word in (f"--{name}", value)]
        self.process = subprocess.Popen(["redis-server", *arguments], stdout=subprocess.DEVNULL)
        while self.process.poll() is None:
            try:
                return self.client().ping()
            except redis.ConnectionError:
                time.sleep(0.02)
        raise RuntimeError("redis-server did not start")

    def stop(self):
        self.process.kill()
        self.process.wait()
