#!/usr/bin/env bash
# Usage: spark_submit.sh MASTER RUNS.tsv --out DIR --trust-network [--config FILE] [--workers N]
# Every executor needs this Python environment, and the data, the cache and DIR, at the same paths.
set -euo pipefail
master=$1
shift
export PYSPARK_PYTHON="${PYSPARK_PYTHON:-$(command -v python)}"
# A barrier stage needs all its executors at once.
exec spark-submit --master "$master" --conf spark.dynamicAllocation.enabled=false \
    "$(dirname "$0")/on_spark.py" "$@"
