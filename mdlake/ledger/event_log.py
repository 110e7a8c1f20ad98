"""Events are committed with their data and sent afterwards, so an outage or a kill only delays them."""

from collections.abc import Sequence
from contextlib import closing
from datetime import datetime, timedelta

import polars as pl
from filelock import FileLock

from mdlake.config import Settings
from mdlake.events import Shared, wire
from mdlake.events.redis import connect, reaching_redis
from mdlake.store.manifest import HIDDEN, replace_file
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.tables.ledger import EVENTS
from mdlake.store.transaction import Transaction

_SENT = f"{HIDDEN}/events.sent"  # the number of the last event that Redis took
_OLDEST_SENT = timedelta(days=7)
_AT_ONCE = 500


def log(tx: Transaction, events: Sequence[Shared], origin: str, now: datetime) -> None:
    """Number the events and store them in this transaction."""
    if events:
        numbered = enumerate(events, tx.serial("event", len(events)))
        labels = {"lake": tx.manifest.lake_id, "origin": origin, "raised": now}
        rows = [(at, now, each.kind, wire.encode(each, event=at, **labels)) for at, each in numbered]
        tx.append(EVENTS, pl.DataFrame(rows, EVENTS.columns, orient="row"))


def newest(snapshot: Snapshot) -> int:
    return snapshot.manifest.serials.get("event", 0)


def logged_after(snapshot: Snapshot, number: int) -> pl.DataFrame:
    return snapshot.read(EVENTS, range(number + 1, newest(snapshot) + 1))


def send(store: Store, settings: Settings, now: datetime, fresh: int = 0) -> None:
    """Publish the events that Redis has not had. A newly configured Redis gets only the last `fresh`."""
    if not settings.redis.url:
        return
    mark = store.root / _SENT
    with FileLock(f"{mark}.lock"):
        snapshot = store.snapshot()
        if not mark.exists():
            replace_file(mark, b"%d" % (newest(snapshot) - fresh))
        waiting = logged_after(snapshot, int(mark.read_bytes()))
        with reaching_redis(), closing(connect(settings.redis)) as client:
            for batch in waiting.filter(pl.col("raised") > now - _OLDEST_SENT).iter_slices(_AT_ONCE):
                pipeline = client.pipeline(transaction=False)
                for kind, text in batch.select("kind", "json").iter_rows():
                    pipeline.publish(kind, text)
                pipeline.execute()
                replace_file(mark, b"%d" % batch["event"][-1])
