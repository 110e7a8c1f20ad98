"""Redis before 6.2 cannot trim the stream by id."""

import socketserver
import threading

import pytest

from mdlake import MdlakeError
from tests.support import make_lake


class OldRedis(socketserver.StreamRequestHandler):
    """Answers the greeting and INFO, and knows no other command."""

    def handle(self):
        while header := self.rfile.readline():
            lines = [self.rfile.readline() for _ in range(2 * int(header[1:]))]
            command, version = lines[1].strip(), self.server.version
            info = b"redis_version:%s\r\n" % version
            replies = {b"INFO": b"$%d\r\n%s\r\n" % (len(info), info)}
            if version >= b"6":
                replies[b"HELLO"] = b"%1\r\n+proto\r\n:3\r\n"
            self.wfile.write(replies.get(command, b"-ERR unknown command `%s`\r\n" % command))


@pytest.mark.parametrize("version", [b"5.0.7", b"6.0.16"])
def test_streaming_is_refused_before_anything_is_written(tmp_path, version):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), OldRedis) as server:
        server.version, server.daemon_threads = version, True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        lake = make_lake(tmp_path, settings=f'[redis]\nurl = "redis://127.0.0.1:{server.server_address[1]}"')
        with pytest.raises(MdlakeError, match=r"6\.2 or newer"):
            lake.stream(only=["writer"], seconds=0.1)
        server.shutdown()
