"""Spark and a real S3 server. These are slow, so they run only when named: `just elsewhere`.

They need Java 17 and SeaweedFS's `weed` on the PATH. PySpark is installed into the temporary folder.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pyarrow import fs

from mdlake import Lake
from mdlake.model.errors import MdlakeError, UsageError
from tests.servers import free_port
from tests.support import Clock, daily, make_lake, mdlake

SCRIPT = Path(__file__).parents[2] / "queries" / "spark" / "adjusted_closes.py"
KEY, SECRET = "test-key", "test-secret"
EVERY_FILE = """
import pathlib, sys
from pyspark.sql import SparkSession
spark = SparkSession.builder.getOrCreate()
folders = {p.parent.parent if "period=" in p.parent.name else p.parent
           for p in pathlib.Path(sys.argv[1]).rglob("part-*.parquet")}
print(sum(len(spark.read.parquet(str(folder)).collect()) for folder in folders))
"""


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    path = tmp_path_factory.mktemp("demo")
    Lake.demo(path, clock=Clock())
    return Lake(path, clock=Clock())


def assert_same_closes(found, lake):
    expected = lake.sql("select symbol, date, close from adjusted_1d")
    assert lake.sql("from adjusted_1d where split_factor != 1").height > 1000
    assert_frame_equal(found, expected, check_row_order=False, check_exact=True)


@pytest.fixture(scope="module")
def spark():
    home = Path(tempfile.gettempdir()) / "mdlake-spark"
    python = home / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "pyspark>=4,<5"], check=True)
    local = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": str(python),
        "PYSPARK_SUBMIT_ARGS": "--master local[2] --conf spark.ui.enabled=false pyspark-shell",
    }
    return lambda *arguments: subprocess.check_output([python, *arguments], env=os.environ | local)


def test_spark_gets_the_same_adjusted_closes(demo, spark, tmp_path):
    spark(SCRIPT, demo.path, tmp_path / "closes")
    assert_same_closes(pl.read_parquet(tmp_path / "closes" / "*.parquet"), demo)


def test_spark_reads_every_table_of_a_mirror(demo, spark, tmp_path):
    demo.mirror(tmp_path)
    rows = sum(pl.read_parquet(path).height for path in tmp_path.rglob("part-*.parquet"))
    assert int(spark("-c", EVERY_FILE, tmp_path).split()[-1]) == rows


@pytest.fixture
def endpoint(tmp_path, monkeypatch):
    """SeaweedFS with a bucket named `market`. No client here looks anywhere else for a server or a key."""
    ports = {
        f"{role}.port{kind}": free_port()
        for role in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    url = f"http://127.0.0.1:{ports['s3.port']}"
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "EC2_METADATA_DISABLED": "true",
        "ENDPOINT_URL": url,
        "ACCESS_KEY_ID": KEY,
        "SECRET_ACCESS_KEY": SECRET,
        "REGION": "us-east-1",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    (home := tmp_path / "weed").mkdir()
    keys = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (home / "s3.json").write_text(json.dumps({"identities": [identity]}), encoding="utf-8")
    options = ports | {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": home, "master.telemetry": "false"}
    options |= {
        "s3": "true",
        "s3.config": home / "s3.json",
        "s3.port.iceberg": 0,
        "master.volumeSizeLimitMB": 64,
    }
    with (home / "log").open("w", encoding="utf-8") as log:
        command = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
        server = subprocess.Popen(command, stdout=log, stderr=log, cwd=home)
    try:
        files = fs.S3FileSystem(
            access_key=KEY, secret_key=SECRET, endpoint_override=url, allow_bucket_creation=True
        )
        for _ in range(60):
            with suppress(OSError):
                files.create_dir("market")
                break
            time.sleep(1)
        yield url
    finally:
        server.kill()
        server.wait()


def test_polars_reads_the_mirror_from_s3(demo, endpoint, tmp_path, monkeypatch):
    target = "s3://market/my/lake"
    options = {"aws_endpoint_url": endpoint, "aws_allow_http": "true", "aws_region": "us-east-1"}
    options |= {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}

    def table(name):
        return pl.scan_parquet(
            f"{target}/{name}/**/*.parquet", storage_options=options, credential_provider=None
        )

    def closes():
        joined = (
            table("bars/timeframe=1d")
            .join(table("scales"), "instrument_id")
            .join(table("instruments"), "instrument_id")
        )
        return joined.select(
            "symbol", "date", pl.col("close") * (pl.col("forward") / pl.col("scale"))
        ).collect()

    ended = mdlake("--lake", demo.path, "export", "lake", "--to", target)
    assert ended.returncode == 0, ended.stderr
    assert_same_closes(closes(), demo)
    assert demo.mirror(target, endpoint=endpoint).sent == 0

    demo.ingest(daily([100, 50], "NEWCO", split=[0, 2]))
    done = demo.mirror(target)
    assert 0 < done.sent < done.files / 2
    assert_same_closes(closes(), demo)

    small = make_lake(tmp_path / "small")
    small.ingest(daily([10] * 300))
    small.mirror(f"{target}2")
    small.remove("AAA", purge=True)
    assert small.mirror(f"{target}2").removed > 0 and small.mirror(f"{target}2").sent == 0
    assert_same_closes(closes(), demo)

    for place, error, cause in [
        (target, UsageError, "another lake"),
        ("s3://key:secret@market/lake", UsageError, "AWS_ACCESS_KEY_ID"),
        ("s3://market/../lake", UsageError, "should look like"),
    ]:
        with pytest.raises(error, match=cause):
            small.mirror(place)
    with pytest.raises(MdlakeError, match="failed"):
        small.mirror(target, endpoint=f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    ended = mdlake("--lake", demo.path, "export", "lake", "--to", target)
    [line] = ended.stderr.splitlines()
    assert ended.returncode == 1 and "hunter2" not in line
