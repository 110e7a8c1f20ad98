"""Random valid edits of a living lake's `lake.toml`, and the check of what must follow from them."""

import tomllib

import polars as pl
import pytest
import tomlkit
from polars.testing import assert_frame_equal

from mdlake import Lake
from mdlake.providers import registry
from mdlake.providers.yahoo import Yahoo
from mdlake.research.definitions import DEFAULT_FEATURES, DEFAULT_SCANS
from tests.research.generated import expressions
from tests.support import OHLCV

RESEARCH = ("features", "scans", "feature_history")
_KEYS = ["scan", "symbol", "date", "ts"]


class Mirror(Yahoo):
    """A second provider of stocks for `[routes]` to name. Give it the url of the loopback Yahoo."""

    name = "mirror"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    (info := tmp_path / "site" / "mirror-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: mirror\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[{registry.GROUP}]\nmirror = {__name__}:Mirror\n")
    monkeypatch.syspath_prepend(info.parent)
    yield
    registry.load.cache_clear()


def _definitions(chance, current, defaults, fresh):
    """The defaults, nothing, new ones, or the current ones in another order, with one change or none."""
    pairs = list((defaults if current is None else current).items())
    chance.shuffle(pairs)
    names, texts = [name for name, _ in pairs], [text for _, text in pairs]
    return chance.choice(
        [
            None,
            {},
            fresh,
            dict(pairs),
            dict(pairs[1:]),
            dict(pairs) | dict([*fresh.items()][:1]),
            dict(zip(names, reversed(texts), strict=True)),
        ]
    )


def _features(chance, current):
    fresh = expressions(chance.random(), 3) | {
        "ranked": "percentile(rsi(3))",
        "week": "weekly(ema(close, 2))",
    }
    chosen = chance.sample(list(fresh.items()), 3)
    return _definitions(chance, current, DEFAULT_FEATURES, dict(chosen))


def _scans(chance, current):
    conditions = list(expressions(chance.random(), 6).values())[2::3]
    # These share recursions with the default features, and look further back on them.
    conditions += ["close > 0", "lag(rsi(14), 15) > 40", "crosses_above(macd(), macd_signal())"]
    conditions += ["rank(ema(close, 20) / close) <= 1", "weekly(rsi(2)) > 50"]
    fresh = {f"scan_{at}": text for at, text in enumerate(chance.sample(conditions, 3))}
    return _definitions(chance, current, DEFAULT_SCANS, fresh)


EDITS = {
    "features": _features,
    "scans": _scans,
    "feature_history": lambda chance, _: {
        "daily": chance.choice([1, 40, 730, 36_500, "all"]),
        "intraday": chance.choice([1, 8, "all"]),
    },
    "routes": lambda _, current: None if current else {"equity": "mirror"},
    "refresh": lambda chance, _: {
        "overlap_days": chance.choice([5, 6, 30]),
        "intraday_overlap_days": chance.choice([1, 9]),
        "action_days": chance.choice([45, 400]),
        "audit_days": chance.choice([0, 1, 28]),
    },
    # None of these refuses a bar of tests/histories.py.
    "gate": lambda chance, _: (
        {
            "settle_minutes": chance.choice([0, 30, 60]),
            "alert_after": chance.choice([1, 3]),
            "equity": {"min_volume": chance.choice([0, 10]), "stale_after_days": chance.choice([1, 400])},
        }
        | chance.choice([{"strict": True}, {"rounding": 1e-5}])
    ),
}


def read_settings(lake):
    return tomllib.loads((lake.path / "lake.toml").read_text(encoding="utf-8"))


def write_settings(lake, **sections):
    """Replace sections of `lake.toml`. None removes one."""
    merged = {name: keys for name, keys in (read_settings(lake) | sections).items() if keys is not None}
    (draft := lake.path / "draft.toml").write_text(tomlkit.dumps(merged), encoding="utf-8")
    draft.replace(lake.path / "lake.toml")


def edit(chance, lake, sections):
    current = read_settings(lake)
    changed = {name: EDITS[name](chance, current.get(name)) for name in sections}
    print("edit", changed)
    write_settings(lake, **changed)


def twin_of(lake, path, clock):
    """A lake with the same bars and actions that has always had these features and scans."""
    path.mkdir(parents=True)
    sections = {name: keys for name, keys in read_settings(lake).items() if name in RESEARCH}
    (path / "lake.toml").write_text(tomlkit.dumps(sections), encoding="utf-8")
    twin = Lake.init(path, empty=True, clock=clock)
    bars = lake.bars(adjusted=False).select("symbol", "date", *OHLCV).collect()
    for kind in ("dividend", "split"):
        actions = lake.sql(f"select symbol, date, value as {kind} from actions where kind = '{kind}'")
        bars = bars.join(actions, ["symbol", "date"], "left", maintain_order="left")
    twin.ingest(bars)
    return twin


def _assert_same(mine, theirs, what):
    ordered = [
        each.drop("instrument_id", strict=False).sort(pl.selectors.by_name(_KEYS, require_all=False))
        for each in (mine, theirs)
    ]
    try:
        assert_frame_equal(*ordered, rel_tol=1e-7, abs_tol=1e-7)
    except AssertionError as error:
        raise AssertionError(f"{what}: {error}") from None


def assert_same_answers(lake, twin, timeframe="1d"):
    """What is computed on request follows the settings at once, with no run."""
    _assert_same(*(each.features(timeframe=timeframe).collect() for each in (lake, twin)), "features")
    _assert_same(*(each.saved_hits() for each in (lake, twin)), "saved hits")
    for scan in lake.saved_scans()["scan"][:3]:
        _assert_same(*(each.scan(scan) for each in (lake, twin)), scan)


def assert_same_tables(lake, twin, timeframe="1d"):
    """What is stored follows them from the next run."""
    hits = "select * exclude (run) from scan_hits where date = (select max(date) from bars_1d)"
    for query in (f"from features_{timeframe}", f"from latest_{timeframe}", hits):
        _assert_same(lake.sql(query), twin.sql(query), query)
