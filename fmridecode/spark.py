"""fmridecode on Spark: a `SparkSession` and a DataFrame of runs in, DataFrames out.

`runs` has a manifest's columns (`bold`, `subject`, `events`, ...), with paths that every executor
can read. The keywords are those of `fmridecode.train`, `evaluate` and `predict`.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from fmridecode.analyses import decoding
from fmridecode.analyses.decoding.result import Result
from fmridecode.analyses.trained_models import evaluate as evaluation, predict as prediction
from fmridecode.config.loading import load_settings
from fmridecode.preparation import prepare as preparation
from fmridecode.sources.listing import natural_key
from fmridecode.storage.cache import Cache
from fmridecode.study.from_lists import cached_manifest
from fmridecode.study.opening import PathLike

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

__all__ = ["Frames", "evaluate", "predict", "prepare", "train"]

_PATHS = ("bold", "events", "confounds", "mask")
_FIGURES = ("n", "accuracy", "balanced_accuracy", "event_accuracy", "r", "r2", "mae")


@dataclass(frozen=True)
class Frames:
    """A result as Spark DataFrames.

    Attributes:
        folder: Where it is saved.
        metrics: A row for the net, and one for each baseline and control.
        predictions: A row per test sample.
        history: A row per fold and epoch; `None` from `evaluate`.
    """

    folder: Path
    metrics: DataFrame
    predictions: DataFrame
    history: DataFrame | None = None


def prepare(spark: SparkSession, runs: DataFrame, **options: Any) -> None:
    """Clean the runs into the cache, spread over the executors.

    Args:
        spark: The session.
        runs: A manifest's columns, with paths that every executor can read.
        **options: The settings of `fmridecode.open_study`.

    Raises:
        InputError: A run or a setting is at fault.

    Example:
        >>> prepare(spark, runs)
    """
    preparation.prepare(load_settings(data=_manifest(runs, options), **options), spark)


def train(spark: SparkSession, runs: DataFrame, **options: Any) -> Frames:
    """Train and test a decoder. A net trains in a barrier stage of `workers` tasks.

    Args:
        spark: The session.
        runs: A manifest's columns, with paths that every executor can read.
        **options: The settings of `fmridecode.train`, with `trust_network=True` for a net.

    Returns:
        The metrics, predictions and history.

    Raises:
        InputError: A run or a setting is at fault.
        TrainingError: Training could not go on.

    Example:
        >>> train(spark, runs, model="ridge", out="on-spark").metrics.count()
    """
    result = decoding.train(_manifest(runs, options), spark=spark, **options)
    tables = (_metrics(result.metrics), result.predictions, result.history)
    return Frames(result.folder, *(_frame(spark, table) for table in tables))


def evaluate(
    spark: SparkSession, result: PathLike | Result, runs: DataFrame, **options: Any
) -> Frames:
    """Score a trained model on labelled runs, spread over the executors.

    Args:
        spark: The session.
        result: A `Result`, or its folder.
        runs: A manifest's columns, with paths that every executor can read.
        **options: The settings of `fmridecode.evaluate`.

    Returns:
        The metrics and predictions.

    Raises:
        InputError: A run or a setting is at fault.

    Example:
        >>> evaluate(spark, "lda", runs).predictions.count()
    """
    scored = evaluation.evaluate(result, _manifest(runs, options), spark=spark, **options)
    return Frames(
        scored.folder, _frame(spark, _metrics(scored.metrics)), _frame(spark, scored.predictions)
    )


def predict(
    spark: SparkSession, result: PathLike | Result, runs: DataFrame, **options: Any
) -> DataFrame:
    """Slide a trained model over runs, spread over the executors.

    Args:
        spark: The session.
        result: A `Result`, or its folder.
        runs: The column `bold`, and optionally `confounds` and `tr`.
        **options: The keywords of `fmridecode.predict`.

    Returns:
        A row per run and volume, with each class's probability.

    Raises:
        InputError: A run or a setting is at fault.

    Example:
        >>> predict(spark, "lda", runs.limit(1)).count()
    """
    known = [name for name in ("bold", "confounds", "tr") if name in runs.columns]
    rows = [row.asDict() for row in runs.select(*known).collect()]
    decoded = prediction.predict_many(result, rows, options, spark)
    tables = [d.predictions.assign(run=row["bold"]) for d, row in zip(decoded, rows, strict=True)]
    return _frame(spark, pd.concat(tables))


def _manifest(runs: DataFrame, options: dict[str, Any]) -> Path:
    """The table as a file in the cache, where the executors and later commands can find it."""
    # A DataFrame has no order, and the split needs one.
    rows = sorted((row.asDict() for row in runs.collect()), key=lambda row: natural_key(repr(row)))
    columns = {
        name: [os.path.abspath(r[name]) if r[name] and name in _PATHS else r[name] for r in rows]
        for name in runs.columns
    }
    settings = load_settings(options.get("config"), cache=options.get("cache"))
    return cached_manifest(columns, Cache.of(settings))


def _metrics(metrics: dict[str, Any]) -> pd.DataFrame:
    decoders = {
        "net": metrics["test"],
        **metrics.get("baselines", {}),
        **metrics.get("controls", {}),
    }
    shared = {"chance": metrics["chance"], "simulated": metrics["simulated"]}
    return pd.DataFrame(
        {"decoder": name, **{k: d[k] for k in _FIGURES if k in d}, **shared}
        for name, d in decoders.items()
    )


def _frame(spark: SparkSession, table: pd.DataFrame) -> DataFrame:
    """With an explicit schema, since a column that is all n/a has no type to infer."""
    from pyspark.sql import types

    kinds = {"i": types.LongType(), "f": types.DoubleType(), "b": types.BooleanType()}
    fields = [
        types.StructField(name, kinds.get(kind.kind, types.StringType()))
        for name, kind in table.dtypes.items()
    ]
    rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    return spark.createDataFrame(rows, types.StructType(fields))
