"""Connecting to Redis. Every wait has a time limit, and no message contains a password."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mdlake.config import Server
from mdlake.model.errors import MdlakeError, UsageError

if TYPE_CHECKING:
    from redis import Redis

TIMEOUT_SECONDS = 2.0


class RedisError(MdlakeError):
    """Redis is unreachable or has refused a command. The message is one line, and is safe to store."""

    exit_code = 3


def connect(server: Server, timeout: float = TIMEOUT_SECONDS) -> "Redis":
    """Make a client that connects on first use. It never retries, so that no event is sent twice."""
    try:
        from redis import Redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry
    except ImportError:
        raise UsageError(
            "[redis] in lake.toml needs mdlake[redis]. In mdlake's folder, run `pip install '.[redis]'`."
        ) from None
    address = server.address()
    try:
        client = Redis.from_url(
            address, socket_timeout=timeout, socket_connect_timeout=timeout, retry=Retry(NoBackoff(), 0)
        )
        client.connection_pool.make_connection()  # opens nothing, but refuses an unknown option
    except (TypeError, ValueError):
        raise UsageError(
            "[redis] url in lake.toml is not like redis://:PASSWORD@HOST:PORT/0. Correct it, and "
            "percent-encode any / ? # or @ in the password."
        ) from None
    return client


@contextmanager
def reaching_redis() -> Iterator[None]:
    """Convert the driver's errors to `RedisError`, because theirs may quote the address or a password."""
    try:
        yield
    except Exception as error:
        if type(error).__module__ != "redis.exceptions":
            raise
        raise RedisError(f"Redis {_trouble(error)}. Check the server and [redis] url in lake.toml.") from None


def _trouble(error: Exception) -> str:
    from redis import exceptions

    if re.match(r"unknown command .HELLO", str(error), re.IGNORECASE):
        return "is too old: mdlake needs version 6.2 or newer"
    troubles = {
        exceptions.AuthenticationError: "refused the password",
        exceptions.TimeoutError: "did not answer in time",
        exceptions.ConnectionError: "cannot be reached",
    }
    known = (text for kind, text in troubles.items() if isinstance(error, kind))
    return next(known, f"refused a command ({type(error).__name__})")
