"""Every kind of table with every kind of damage: named, never read, and mended."""

from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mdlake import Lake, StoreError, UsageError
from tests.cli import terminal
from tests.fakes.yahoo import FakeYahoo
from tests.histories import history
from tests.lake.machine import write_trades
from tests.support import Clock, Desk, closes, column, daily, night_of

TRUTH = history(3, length=300, start=date(2022, 6, 1))
DAYS = TRUTH.bars["date"].to_list()
BARS, RECENT = (f"bars/timeframe=1d/period={period}/part-0.parquet" for period in ("2022", "recent"))
VIEWS = "adjusted_1d actions features_1d latest_1d instruments provider_symbols members fundamentals ticks"
# A visible file, a view that needs it if there is one, and a call that does.
READERS = {
    BARS: ("bars_1d", lambda lake: lake.bars().collect()),
    "actions/part-0.parquet": ("actions", lambda lake: lake.export("bars", lake.path.parent / "bars.csv")),
    "instruments/part-0.parquet": ("instruments", lambda lake: lake.bars("AAA").collect()),
    "members/part-0.parquet": ("members", lambda lake: lake.members("mine")),
    "runs/part-0.parquet": ("runs", lambda lake: lake.status()),
    "revisions/part-0.parquet": ("revisions", lambda lake: lake.bars(as_of=1)),
    "latest/timeframe=1d/part-0.parquet": ("latest_1d", lambda lake: lake.backup(lake.path.parent / "new")),
    "scan_inputs/part-0.parquet": (None, lambda lake: lake.scan("rsi_14 > 0")),
    "features/timeframe=1d/period=2022/part-0.parquet": (
        "features_1d",
        lambda lake: lake.backup(lake.path.parent / "new"),
    ),
    "fundamentals/part-0.parquet": ("fundamentals", lambda lake: lake.fundamentals()),
}


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


def truncate(path):
    path.write_bytes(path.read_bytes()[:100])


def change_a_digit(path):
    path.write_bytes(path.read_bytes().replace(b'"rows":2,', b'"rows":0,'))


def delete(path):
    path.unlink()


def harm(lake, visible, damage):
    """Damage a data file and its visible twin, as a hard link would. Returns the data file's name."""
    shown = lake.path / visible
    content = shown.read_bytes()
    file = next(path for path in (lake.path / ".store/data").iterdir() if path.read_bytes() == content)
    linked = file.samefile(shown)
    for path in [file] if linked and damage is not delete else [file, shown]:
        damage(path)
    return file.name


def contents(lake):
    return {view: lake.sql(f"from {view} order by all").drop("run", strict=False) for view in VIEWS.split()}


def assert_whole(lake, expected):
    assert lake.verify().is_empty()
    for view, rows in contents(lake).items():
        assert_frame_equal(rows, expected[view])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A lake with rows in every kind of table, its contents, and its loopback provider."""
    folder = tmp_path_factory.mktemp("original")
    with FakeYahoo() as yahoo:
        desk = Desk(folder / "lake", yahoo)
        desk.serve(TRUTH.bars, TRUTH.actions)
        desk.refresh(DAYS[-1])
        desk.lake.add_members("mine", "AAA")
        desk.lake.fix("AAA", DAYS[-3], volume=1)
        (folder / "facts.csv").write_text("symbol,pe\nAAA,9\n", encoding="utf-8")
        desk.lake.import_fundamentals(folder / "facts.csv")
        desk.lake.import_files(write_trades(folder, range(1, 3)))
        desk.lake.backup(folder / "backup")
        yield desk.lake, contents(desk.lake)


@pytest.fixture
def copy(original, tmp_path):
    original[0].backup(tmp_path / "copy")
    return Lake(tmp_path / "copy", clock=Clock(night_of(DAYS[-1])))


@pytest.fixture
def backup(original):
    return original[0].path.parent / "backup"


@pytest.mark.parametrize("visible", READERS)
def test_damage_is_named_is_never_read_and_is_mended_from_a_backup(original, copy, backup, visible):
    view, call = READERS[visible]
    for damage in (flip_a_byte, truncate, delete):
        name = harm(copy, visible, damage)
        assert copy.verify()["subject"].to_list() == [f".store/data/{name}"]
        for read in (lambda lake: lake.sql(f"from {view}"), call) if view else [call]:
            with pytest.raises(StoreError, match="mdlake verify"):
                read(Lake(copy.path))
        if damage is not delete:
            original[0].backup(copy.path)  # a backup replaces its own damaged files
    Lake.repair(copy.path, backup=backup)
    assert_whole(copy, original[1])


@pytest.mark.parametrize(
    "visible", [BARS, "actions/part-0.parquet", "series/part-0.parquet", "latest/timeframe=1d/part-0.parquet"]
)
def test_prices_and_features_are_mended_from_the_provider(original, copy, visible):
    harm(copy, visible, delete)
    Lake.repair(copy.path)
    copy.refresh()
    assert copy.verify(deep=True).is_empty()
    assert_whole(copy, original[1])


@pytest.mark.parametrize("visible", [RECENT, "fundamentals/part-0.parquet", "members/part-0.parquet"])
def test_rows_that_a_repair_gave_up_can_still_come_from_a_backup(original, copy, tmp_path, visible):
    copy.backup(tmp_path / "backup")
    harm(copy, visible, truncate)
    assert "A backup can still give them" in Lake.repair(copy.path)[0]
    with pytest.raises(UsageError, match="only copy"):
        copy.backup(tmp_path / "backup")
    Lake.repair(copy.path, backup=tmp_path / "backup")
    assert_whole(copy, original[1])
    copy.backup(tmp_path / "backup")


def test_only_a_backup_replaces_the_catalog_and_newer_instruments_keep_their_bars(lake, tmp_path):
    lake.ingest(daily([10]))
    lake.backup(tmp_path / "backup")
    lake.ingest(daily([20], "BBB"))
    harm(lake, "instruments/part-0.parquet", truncate)
    with pytest.raises(StoreError, match="--from BACKUP"):
        Lake.repair(lake.path)
    Lake.repair(lake.path, backup=tmp_path / "backup")
    assert (closes(lake), closes(lake, "BBB")) == ([10], [20])


def test_an_older_backup_brings_back_nothing_that_was_corrected_or_purged(lake, tmp_path):
    lake.ingest(pl.concat([daily([10, 11, 12, 13]), daily([20], "BBB")]))
    lake.undo(lake.ingest(daily([10.5])).run)
    lake.backup(tmp_path / "backup")
    days = daily([1] * 4)["date"]
    lake.fix("AAA", days[1], remove="bar")
    lake.fix("AAA", days[2], high=12.5)
    lake.remove("BBB", purge=True)
    harm(lake, RECENT, flip_a_byte)
    Lake.repair(lake.path, backup=tmp_path / "backup")
    assert pl.read_parquet(lake.path / RECENT)["close"].to_list() == closes(lake) == [10, 13]
    assert lake.gaps(state="all")["bars"].sum() == 2


def test_the_past_is_refused_once_its_revisions_are_lost(copy):
    harm(copy, "revisions/part-0.parquet", delete)
    Lake.repair(copy.path)
    for call in (lambda: copy.bars(as_of=1), lambda: copy.undo(3)):
        with pytest.raises(UsageError, match="was lost"):
            call()
    assert copy.bars("AAA", as_of=3).collect().height == 300


@pytest.mark.parametrize("store", [".", "ticks"])
@pytest.mark.parametrize(
    ("names", "damage"),
    [
        (["manifest"], truncate),
        (["manifest"], change_a_digit),
        (["manifest.spare"], truncate),
        (["manifest", "manifest.spare"], delete),
    ],
)
def test_lost_manifests_are_named_and_mended(original, copy, store, names, damage):
    for name in names:
        damage(copy.path / store / f".store/{name}.json")
    if "manifest" in names:
        for read in (lambda: copy.sql("from ticks"), copy.verify):
            with pytest.raises(StoreError, match=r"manifest\.json"):
                read()
    else:
        assert copy.verify()["subject"].item().endswith("manifest.spare.json")
    Lake.repair(copy.path)
    assert_whole(copy, original[1])
    newest = copy.runs()["run"].max()
    assert copy.ingest(daily([20], "BBB")).run == newest + 1
    assert column(copy, "select instrument_id from instruments order by 1") == [1, 2, 3]


def test_a_lake_without_manifests_is_its_backups_lake_still(copy, tmp_path):
    copy.backup(tmp_path / "backup")
    for path in (copy.path / ".store").glob("manifest*"):
        truncate(path)
    Lake.repair(copy.path, backup=tmp_path / "backup")
    assert copy.backup(tmp_path / "backup")[0] > 0


def test_a_lake_with_neither_manifests_nor_sound_files_is_left_alone(copy):
    harm(copy, BARS, truncate)
    for path in (copy.path / ".store").glob("manifest*"):
        delete(path)
    with pytest.raises(StoreError, match="Use a backup"):
        Lake.repair(copy.path)
    with pytest.raises(UsageError, match="already a lake"):
        Lake.init(copy.path, empty=True)


def test_a_visible_file_that_was_replaced_is_named_and_mended(copy):
    (copy.path / BARS).unlink()
    pl.DataFrame({"close": [1.0]}).write_parquet(copy.path / BARS)
    assert copy.verify()["subject"].to_list() == [BARS]
    Lake.repair(copy.path)
    assert pl.read_parquet(copy.path / BARS)["date"][0] == DAYS[0]


def test_the_commands(copy):
    def run(*arguments):
        return terminal.run("--lake", copy.path, *arguments)

    name = harm(copy, BARS, flip_a_byte)
    for command in (["verify", "--format", "csv"], ["export", "bars"], ["sql", "from bars_1d"]):
        result = run(*command)
        assert (result.returncode, name in result.stdout + result.stderr) == (1, True)
    assert run("verify", "--repair").returncode == 0
    for path in (copy.path / ".store").glob("manifest*"):
        delete(path)
    result = run("refresh")
    assert (result.returncode, "verify --repair" in result.stderr) == (1, True)
    assert run("verify", "--repair").returncode == 0
