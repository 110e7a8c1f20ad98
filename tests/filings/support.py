import json
from datetime import date

from tests.support import make_lake

PLAIN = "[features]\n[scans]\n"  # nothing to compute at each commit


def plain_lake(path, clock=None, settings=""):
    return make_lake(path, clock, PLAIN + settings)


def load(lake, symbol, facts):
    path = lake.path.parent / f"{symbol}.json"
    path.write_text(json.dumps(facts), encoding="utf-8")
    return lake.import_fundamentals(path)


def on(lake, symbol, day, *texts, **options):
    """The expressions' values on the first session from `day` on. One expression gives one value."""
    day = date.fromisoformat(day) if isinstance(day, str) else day
    named = {f"x{at}": text for at, text in enumerate(texts)}
    values = lake.features(named, symbol, start=day, **options).select(*named).head(1).collect().row(0)
    return values if len(values) > 1 else values[0]
