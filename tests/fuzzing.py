"""Seeded mutations, and the watch kept on whatever is fed them.

MDLAKE_TEST_FUZZ multiplies the number of inputs, and MDLAKE_TEST_SEED gives other ones.
"""

import faulthandler
import os
import random
import re
import sys
import traceback
from collections import Counter

SCALE = float(os.environ.get("MDLAKE_TEST_FUZZ", "1"))
SEED = os.environ.get("MDLAKE_TEST_SEED", "0")
HANG_SECONDS = 120
MOST_GROWTH = 1 << 30
ODD = [
    *b'0 -1 1e308 1e999 1e-320 nan inf null true [] {} "" " , ; 0000-00-00 9999-12-31 24:00 +99:00'.split(),
    *(b"", b"9" * 19, b"9" * 400, b"\0", b"\xff", b"\n", b"\r", "é٣".encode(), b"\\ud800", b"[" * 2000),
]


def mutated(chance, content):
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        at, span = chance.randrange(len(content) + 1), chance.choice([1, 2, 8, 40])
        words = [word.span() for word in re.finditer(rb"[\w.]+", content)] or [(0, 0)]
        (start, end), other = chance.choice(words), content[slice(*chance.choice(words))]
        content = chance.choice(
            [
                content[:at],
                content[:at] + content[at + span :],
                content[: at + span] + content[at:],
                *[content[:at] + chance.randbytes(1) + content[at + 1 :]] * 2,
                *[content[:start] + chance.choice(ODD) + content[end:]] * 3,
                content[:start] + other + content[end:],
            ]
        )
    return content


def fuzz(name, count, make, attempt):
    """How often `attempt` gave each outcome for an input from `make`. Any exception fails the test."""
    outcomes, escaped, before = Counter(), {}, _peak_memory()
    for number in range(round(count * SCALE)):
        given = make(random.Random(f"{SEED} {name} {number}"))
        # Only another thread can end a hang in compiled code.
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=sys.__stderr__)
        try:
            outcomes[attempt(given)] += 1
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a Rust panic is no Exception
            frames = traceback.extract_tb(error.__traceback__)
            place = [frame for frame in frames if "site-packages" not in frame.filename][-1]
            escaped.setdefault(
                (place.filename, place.lineno), f"{number}: {error!r:.300} from {given!r:.300}"
            )
        finally:
            faulthandler.cancel_dump_traceback_later()
    print(name, dict(outcomes))
    assert not escaped, "\n".join(f"{place} input {found}" for place, found in escaped.items())
    assert _peak_memory() - before < MOST_GROWTH
    return outcomes


def _peak_memory():
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
