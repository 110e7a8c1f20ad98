"""A loopback relay to the database that breaks after a number of bytes from its client."""

import select
import socket
import threading
from contextlib import suppress


class Relay:
    """It then calls `then` if that is given, and hangs up; with `freeze`, it falls silent instead."""

    def __init__(self, port):
        self._target, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.allowance, self.freeze, self.then, self.passed = None, False, None, 0
        self._closed = threading.Event()

    def __enter__(self):
        self._accepting = threading.Thread(target=self._accept)
        self._accepting.start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._accepting.join()
        self._listener.close()

    def _accept(self):
        while not self._closed.is_set():
            if select.select([self._listener], [], [], 0.05)[0]:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        self.passed = 0
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(65_536)):
                    return
                self.passed += len(data) * (source is client)
                if self.allowance is not None and self.passed > self.allowance:
                    break
                (server if source is client else client).sendall(data)
            if self.then:
                self.then()
            if self.freeze:
                self._closed.wait()
