"""The stream as one Redis stream for each lake, with a consumer group for each consumer."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from mdlake.config import Settings
from mdlake.events.redis import connect, reaching_redis
from mdlake.live.stream.contract import START, Entries, Entry, Position, Stream
from mdlake.model.errors import UsageError

_MEMBER = "only"  # each group has one member, so that a restarted consumer finds what it left pending
_OLDEST_VERSION = (6, 2)  # the first with XTRIM MINID


class RedisStream(Stream):
    transport = "redis"

    def __init__(self, settings: Settings, lake_id: str) -> None:
        self.key = f"mdlake:{lake_id}:ticks"
        self._replay_seconds = settings.stream.replay_seconds
        self._settled: set[str] = set()  # groups with nothing pending that this process has not seen
        self._redis: Any = connect(settings.redis)
        self._version_checked = False

    def append(self, entries: Sequence[Entry]) -> Position:
        with self._calling(), self._redis.pipeline(transaction=False) as pipeline:
            for entry in entries:
                pipeline.xadd(self.key, entry._asdict())
            return Position.parse(pipeline.execute()[-1])

    def newest(self) -> Position:
        with self._calling():
            known = self._redis.exists(self.key)
            return Position.parse(self._redis.xinfo_stream(self.key)["last-generated-id"]) if known else START

    def join(self, group: str, replay: bool) -> None:
        self._settled.discard(group)
        with self._calling(unless="BUSYGROUP"):
            self._redis.xgroup_create(self.key, group, "0" if replay else "$", mkstream=True)

    def forget(self, group: str) -> bool:
        with self._calling():
            return bool(self._redis.exists(self.key) and self._redis.xgroup_destroy(self.key, group))

    def fetch(self, group: str, after: Position, count: int, wait: float) -> Entries:
        with self._calling(unless="NOGROUP"):
            if group not in self._settled:
                if pending := self._read(group, str(after), count, None):
                    return pending
                self._settled.add(group)
            return self._read(group, ">", count, round(wait * 1000) or None)
        self.join(group, replay=True)  # Redis came back empty
        return self.fetch(group, after, count, wait)

    def acknowledge(self, group: str, positions: Sequence[Position]) -> None:
        with self._calling():
            self._redis.xack(self.key, group, *map(str, positions))

    def lags(self) -> dict[str, float]:
        with self._calling():
            now, lags = self._now(), {}
            for group, needed in self._needs().items():
                oldest = self._redis.xrange(self.key, str(needed), count=1)
                lags[group] = (now - Position.parse(oldest[0][0]).milliseconds) / 1000 if oldest else 0.0
            return lags

    def trim(self) -> None:
        # Redis trims with no regard for groups, so the edge is worked out here.
        with self._calling():
            if needs := self._needs():
                aged = Position(max(self._now() - int(self._replay_seconds * 1000), 0), 0)
                self._redis.xtrim(self.key, minid=str(min(aged, *needs.values())), approximate=False)

    def close(self) -> None:
        self._redis.close()

    def _read(self, group: str, start: str, count: int, block: int | None) -> Entries:
        reply = self._redis.xreadgroup(group, _MEMBER, {self.key: start}, count=count, block=block)
        entries = [entry for _, entries in reply for entry in entries]
        if gone := [position for position, fields in entries if not fields]:  # someone else trimmed them
            self._redis.xack(self.key, group, *gone)
            return self._read(group, start, count, block)
        return [(Position.parse(at), Entry(fields[b"ticks"], fields[b"notes"])) for at, fields in entries]

    def _needs(self) -> dict[str, Position]:
        """Return the first position that each group may still need."""
        needs = {}
        for group in self._redis.xinfo_groups(self.key) if self._redis.exists(self.key) else []:
            name, delivered = group["name"].decode(), Position.parse(group["last-delivered-id"])
            pending = group["pending"] and self._redis.xpending(self.key, name)["min"]
            following = Position(delivered.milliseconds, delivered.number + 1)
            needs[name] = Position.parse(pending) if pending else following
        return needs

    def _now(self) -> int:
        seconds, microseconds = self._redis.time()
        return int(seconds * 1000 + microseconds // 1000)

    def _check_version(self) -> None:
        from redis.exceptions import ResponseError

        if self._version_checked:
            return
        version = ""
        with suppress(ResponseError):  # a hosted Redis may forbid INFO
            version = str(self._redis.info("server").get("redis_version", ""))
        found = re.match(r"(\d+)\.(\d+)", version)
        if found and tuple(map(int, found.groups())) < _OLDEST_VERSION:
            raise UsageError(
                f"Redis {version} cannot trim the stream, which would grow until memory runs out. Upgrade to "
                "Redis 6.2 or newer, or remove [redis] from lake.toml to stream in one process."
            )
        self._version_checked = True

    @contextmanager
    def _calling(self, unless: str | None = None) -> Iterator[None]:
        """Raise a failure as `RedisError`, unless its message starts with `unless`.

        A reply may have been lost in any failure, so every group's pending entries are read again.
        """
        with reaching_redis():
            try:
                self._check_version()
                yield
            except Exception as error:
                self._settled.clear()
                if not (unless and str(error).startswith(unless)):
                    raise
