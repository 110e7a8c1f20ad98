"""The digest in a few lines of text, for a terminal or a notification."""

from mdlake.digest import Digest
from mdlake.model.text import name_some
from mdlake.render.cells import percent
from mdlake.render.status import verdict

_MOST_BENCHMARKS = 3


def message(digest: Digest) -> str:
    """Give the verdict, the benchmarks' changes and each scan's new names, marking those in doubt."""
    in_doubt = set(digest.doubts["symbol"])

    def named(symbol: str) -> str:
        return symbol + " (in doubt)" * (symbol in in_doubt)

    lines = [": ".join(verdict(digest.status))]
    if digest.day:
        leading = digest.benchmarks.filter(date=digest.day).head(_MOST_BENCHMARKS)["symbol", "change"]
        moves = (f"{named(symbol)} {percent(change)}" for symbol, change in leading.iter_rows())
        lines.append(", ".join([str(digest.day), *moves]))
        new = [f"New in {scan}: {name_some(map(named, symbols))}" for scan, symbols in digest.new.items()]
        lines += new or ["No saved scan has a new hit."]
        for missed in digest.missed.partition_by("scan"):
            lines.append(
                f"In {missed['scan'][0]} on missed nights: {name_some(map(named, missed['symbol']))}"
            )
    return "\n".join(lines)
