"""Adjusted daily closes, from a lake or its mirror. It needs PySpark and nothing of mdlake.

spark-submit adjusted_closes.py LAKE OUTPUT
"""

import sys

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.functions import broadcast, col


def adjusted_closes(spark: SparkSession, lake: str) -> DataFrame:
    bars = spark.read.parquet(f"{lake}/bars/timeframe=1d")
    scales = spark.read.parquet(f"{lake}/scales")
    symbols = spark.read.parquet(f"{lake}/instruments").select("instrument_id", "symbol")
    factor = col("forward") / col("scale")
    return bars.join(broadcast(scales.join(symbols, "instrument_id")), "instrument_id").select(
        "symbol", "date", (col("close") * factor).alias("close")
    )


if __name__ == "__main__":
    lake, output = sys.argv[1:]
    with SparkSession.builder.appName("adjusted closes").getOrCreate() as spark:
        adjusted_closes(spark, lake).write.parquet(output)
