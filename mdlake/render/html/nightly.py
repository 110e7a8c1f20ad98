"""The last step of a refresh, which writes the digest and says what `on_finish` should know of it."""

from datetime import datetime
from typing import Any

from mdlake.config import Settings
from mdlake.digest import Digest
from mdlake.events import Notice
from mdlake.render.digest import message
from mdlake.store.store import Store


def write_digest(store: Store, settings: Settings, now: datetime, scanned: bool) -> dict[str, Any]:
    """Return `verdict`, `new`, `text` and the page's path as `digest`. What cannot be made is None.

    `scanned` says that the refresh got as far as storing the saved scans' hits.
    The bars are already stored, so no failure here may fail the refresh.
    """
    news: dict[str, Any] = dict.fromkeys(["verdict", "new", "text", "digest"])
    try:
        digest = Digest(store, store.snapshot(), settings, now, scanned=scanned)
        news["verdict"] = digest.status.verdict
        news["new"], news["text"] = digest.new, message(digest)
        news["digest"] = str(digest.write_html())
    except Exception as error:
        cause = str(error) or type(error).__name__
        store.bus.publish(Notice(f"The digest was not written, but no data is affected. {cause}"))
    return news
