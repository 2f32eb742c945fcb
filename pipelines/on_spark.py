"""Train from a DataFrame of runs, and keep the predictions as Parquet. See spark_submit.sh."""

import argparse
from pathlib import Path

from pyspark.sql import SparkSession

import fmridecode.spark

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("runs", help="a TSV with the columns bold, subject and events; absolute paths")
parser.add_argument("--config", type=Path, help="a settings file")
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--workers", type=int, default=2)
parser.add_argument("--trust-network", action="store_true", help="see docs/clusters.md")
given = parser.parse_args()

spark = SparkSession.builder.appName("fmridecode").getOrCreate()
runs = spark.read.csv(given.runs, sep="\t", header=True)
found = fmridecode.spark.train(
    spark,
    runs,
    config=given.config,
    out=given.out,
    workers=given.workers,
    trust_network=given.trust_network or None,
)
found.metrics.show()
found.predictions.write.parquet(f"file:{found.folder}/predictions.parquet")
spark.stop()
