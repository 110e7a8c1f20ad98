"""An HTTP server on 127.0.0.1 for a real client library to talk to, with scripted faults."""

import json
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

HANG, DROP = "hang", "drop"


@dataclass
class Fault:
    outcome: tuple | str
    times: int | None
    when: Callable | None


class Loopback:
    """Subclasses override `answer`. A body is bytes, text, or anything else as JSON.

    `query` has a form's fields too, and any header that carries a key.

    A fault applies to the requests for which `when(path, query)` holds, `times` times or for ever.
    """

    noted_headers = ()  # any others to put in `query`

    def __init__(self):
        self.requests = []
        self._faults = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._connections = set()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.loopback = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def answer(self, path, query):
        return 404, "Not found", {}

    def fail(self, status, times=None, *, body="", headers=None, when=None):
        self._faults.append(Fault((status, body, headers or {}), times, when))

    def hang(self, times=None, *, when=None):
        self._faults.append(Fault(HANG, times, when))

    def drop(self, times=None, *, when=None):
        self._faults.append(Fault(DROP, times, when))

    def heal(self):
        self._faults.clear()

    def _outcome(self, path, query):
        with self._lock:
            self.requests.append((path, query))
            for fault in self._faults:
                if fault.times != 0 and (fault.when is None or fault.when(path, query)):
                    if fault.times is not None:
                        fault.times -= 1
                    return fault.outcome
        return self.answer(path, query)


def use_proxy(monkeypatch, proxy):
    monkeypatch.setenv("http_proxy", proxy.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        connections = self.server.loopback._connections
        connections.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        connections.discard(self.connection)

    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        target = urlsplit(self.path)
        query = dict(parse_qsl(target.query))
        if self.headers.get_content_type() == "application/x-www-form-urlencoded":
            query |= parse_qsl(sent.decode())
        for name in (
            *self.server.loopback.noted_headers,
            *("authorization", "apca-api-key-id", "apca-api-secret-key"),
        ):
            if name in self.headers:
                query[name] = self.headers[name]
        outcome = self.server.loopback._outcome(unquote(target.path), query)
        if outcome == HANG:
            self.server.loopback._closing.wait()
        if outcome in (HANG, DROP):
            self.close_connection = True
            return
        status, body, headers = outcome
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        kind = "application/json" if body[:1] in (b"{", b"[") else "text/plain"
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass
