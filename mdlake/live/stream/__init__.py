"""The stream between feeds and consumers: in Redis, or in this process."""

from mdlake.config import Settings
from mdlake.live.stream.clients import Consumer, Outbox
from mdlake.live.stream.contract import Stream, TickBatch
from mdlake.live.stream.in_process import MemoryStream
from mdlake.live.stream.in_redis import RedisStream

__all__ = ["Consumer", "MemoryStream", "Outbox", "Stream", "TickBatch", "open_stream"]


def open_stream(settings: Settings, lake_id: str) -> Stream:
    if not settings.redis.url:
        return MemoryStream(settings.stream)
    return RedisStream(settings, lake_id)
