"""`Result`: a finished result folder. Nothing in it is run or unpickled."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd
from pydantic import BaseModel, ValidationError

from fmridecode._runtime.files import check_format, file_name
from fmridecode._runtime.text import require_content
from fmridecode.config.loading import load_settings
from fmridecode.config.settings import Settings
from fmridecode.decoders.base import REFIT, Decoder
from fmridecode.decoders.catalogue import decoder_class
from fmridecode.errors import InputError, listed
from fmridecode.inference.metrics import comparison
from fmridecode.results.display import Displayable
from fmridecode.results.records import FORMAT_VERSION, FoldRecord, StudyRecord
from fmridecode.results.tables import load_table
from fmridecode.storage.space_record import space_from
from fmridecode.targets.base import Target
from fmridecode.targets.classes import Classes
from fmridecode.targets.continuous import Continuous

METRICS = "metrics.json"
RECORD = "study.json"
UNFINISHED = "unfinished"
SPLIT_SAMPLES, BY_SUBJECT = "split_samples.tsv", "by-subject"
R = TypeVar("R", bound=BaseModel)


def open_result(folder: str | os.PathLike[str] | Result) -> Result:
    """Open a result again. Nothing in it is run or unpickled.

    Args:
        folder: A folder that `train` wrote. A `Result` is returned as it is.

    Returns:
        The result.

    Raises:
        InputError: The folder is no result of `train`, or is unfinished, damaged or of a newer
            format.
    """
    if isinstance(folder, Result):
        return folder
    if not isinstance(folder, str | os.PathLike):
        raise InputError(
            f"A result is needed here, not a {type(folder).__name__}: only that records how the "
            "data was cleaned and which runs were learned from. Give the folder that `train` "
            "wrote. For your own net, use fd.train(model=function), or model.evaluate on a flow."
        )
    path = Path(os.path.abspath(Path(folder).expanduser()))
    if not (path / METRICS).exists():
        if (path / UNFINISHED).exists():
            raise InputError(
                f"{path} is unfinished. Finish it with `fmridecode train --resume --out`."
            )
        raise InputError(
            f"{path} is not a result: it has no {METRICS}. Give the folder that `train` wrote."
        )
    if command := _read(path / METRICS).get("command"):
        raise InputError(
            f"{path} is from `{command}`, which keeps no model. Give a folder of `train`; "
            "from Python, open_local opens this one."
        )
    metrics = _read(path / METRICS, "classes", "chance", "test", "simulated", "warnings")
    if metrics["format_version"] == 1:  # it has paired intervals of plain accuracy only
        found = comparison(metrics.get("baselines", {}), "accuracy", Classes(()))
        metrics |= {"target": None, "paths": {}, "comparison": found}
    _read(path / RECORD)
    return Result(path, metrics, read_record(StudyRecord, path / RECORD).model_dump(mode="json"))


@dataclass(frozen=True, eq=False, repr=False)
class Result(Displayable):
    """What `train` and `open_result` return.

    Attributes:
        folder: Where it is saved.
        metrics: Its metrics.json: the scores of the model, the baselines and the controls.
        record: Its study.json: the runs, each fold's choices and the leakage audit.
    """

    folder: Path
    metrics: dict[str, Any]
    record: dict[str, Any]

    @property
    def classes(self) -> list[str]:
        """The classes; none for a continuous target."""
        return list(self.metrics["classes"])

    @property
    def target(self) -> Target:
        column = self.metrics["target"]
        return Continuous(column) if column else Classes(tuple(self.classes))

    @property
    def accuracy(self) -> float:
        """The test accuracy per sample.

        Raises:
            InputError: The target is continuous.
        """
        if "accuracy" not in self.metrics["test"]:
            raise InputError("A regression has no accuracy. See metrics['test'] for r, r2 and mae.")
        return float(self.metrics["test"]["accuracy"])

    @property
    def folds(self) -> list[int]:
        """The folds' numbers, from 1."""
        return [int(fold["fold"]) for fold in self.record["folds"]]

    @cached_property
    def subjects(self) -> dict[str, Result]:
        """With `within="subject"`, each subject's own result. Otherwise there are none."""
        names = self.metrics["group"]["subjects"] if "group" in self.metrics else ()
        return {name: open_result(subject_folder(self.folder, name)) for name in names}

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row per test sample, with its `fold`, `run`, `true`, `predicted` and `p_<class>`."""
        table = load_table(self.folder / "predictions.tsv")
        return table if self.classes else table.astype({"true": float, "predicted": float})

    @cached_property
    def splits(self) -> pd.DataFrame:
        """A row per fold and run, with its `subject` and its `part`."""
        return load_table(self.folder / "splits.tsv")

    @cached_property
    def history(self) -> pd.DataFrame:
        """A row per fold and epoch, and so none for a classical decoder."""
        return load_table(self.folder / "history.tsv")

    @cached_property
    def settings(self) -> Settings:
        """The settings that it was trained with, as attributes."""
        return load_settings(self.folder / "config.toml")

    @cached_property
    def space(self) -> Any:
        self._require_pooled()
        try:
            return space_from(self.record["space"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.folder / RECORD} is damaged ({error!r}). Copy it again."
            ) from None

    def model(self, fold: int | Literal["refit"] = 1) -> Any:
        """Load a trained model.

        Args:
            fold: The fold's number, from 1, or `"refit"` for the model of all the data.

        Returns:
            A Keras model, a scikit-learn estimator or, for a classical decoder, a callable with
            `weights` of shape (features, time or 1, classes) and `bias`. The last two have their
            features in the order of `Study.arrays`.

        Raises:
            InputError: There is no such fold, or its model could not be saved or is damaged.
        """
        if self.subjects and fold != "refit":
            record = self._fitted(fold).model_dump()
            return self.subjects[record["subject"]].model(record["own_fold"])
        return self._load(REFIT if fold == "refit" else fold, self.settings).model

    @property
    def has_x_fastest(self) -> bool:
        """Whether its models were fitted to rows of voxels in the order of formats 1 and 2."""
        return bool(self.metrics["format_version"] < 3)

    def decoder(self, fold: int, batch_size: int) -> Decoder:
        """The very model that was fitted, of which we know what it has seen."""
        decoder = self._load(fold, self.settings.replace(batch_size=batch_size))
        if not self._fitted(fold).is_in(self._folder(fold)):
            raise InputError(
                f"The model in {self._folder(fold)} is not the one that this result trained, so "
                "nothing tells which runs it has seen. Restore the file."
            )
        return decoder

    def delay_s(self, folds: list[int]) -> float:
        """The delay that these folds were trained with. With `auto`, they may differ."""
        return float(np.median([self._fitted(fold).hrf_delay or 0 for fold in folds]))

    def chosen(self, fold: int | Literal["refit"] = 1) -> dict[str, Any]:
        """Tell what `tune` chose.

        Args:
            fold: The fold's number, from 1, or `"refit"` for the model of all the data.

        Returns:
            The chosen value of each setting; empty if none was tuned.

        Raises:
            InputError: There is no such fold.
        """
        tuning = self._fitted(REFIT if fold == "refit" else fold).tuning
        return tuning.chosen if tuning else {}

    def unseen_by(self, content: str) -> list[int]:
        """The folds that were neither trained nor validated on the run with this digest."""
        names = [name for part in content.split("+") for name in self._holders.get(part, [])]
        rows = self.splits[self.splits["run"].isin(names) & (self.splits["part"] != "test")]
        if None in names:
            return []
        unseen = [fold for fold in self.folds if fold not in set(rows["fold"])]
        # In cross-decoding, the folds that did not test a run may have learned from its subject.
        tested = set(self.splits["fold"][self.splits["run"].isin(names)])
        return [fold for fold in unseen if fold in tested] or unseen

    @cached_property
    def _holders(self) -> dict[str, list[str | None]]:
        """The runs with each digest; a run of maps has one per map. `None` is a pretraining run."""
        holders: dict[str, list[str | None]] = {}
        for run in self.record["runs"] + self.record["source_runs"]:
            for part in run["content"].split("+"):
                holders.setdefault(part, []).append(run.get("name"))
        return holders

    def __repr__(self) -> str:
        kind = "simulated, " if self.metrics["simulated"] else ""
        name = next(iter(self.target.measures))
        figures = f"{name} {self.metrics['test'][name]:.3f}, chance {self.metrics['chance']:.3f}"
        return f"Result({str(self.folder)!r}: {kind}{figures})"

    def _require_pooled(self) -> None:
        for own in self.subjects.values():
            raise InputError(
                f"{self.folder} was trained --within subject, so each subject has its own decoder "
                f"and mask. Give one subject's result, such as {own.folder}."
            )

    def _fitted(self, fold: int) -> FoldRecord:
        for record in (*self.record["folds"], self.record["refit"]):
            if record and record["fold"] == fold:
                return FoldRecord(**record)
        if fold == REFIT:
            raise InputError(f"{self.folder} has no model of all the data. Train with --refit.")
        raise InputError(f"{self.folder} has no fold {fold}. It has: {listed(self.folds)}.")

    def _folder(self, fold: int) -> Path:
        return self.folder if self.folds == [fold] else model_folder(self.folder, fold)

    def _load(self, fold: int, settings: Settings) -> Decoder:
        self._require_pooled()
        about = self.record["decoder"]
        if self._fitted(fold).model_file is None:
            raise InputError(
                f"{self.folder} holds no model: its {about['name']} could only have been saved "
                "as a pickle. Build it from scikit-learn's own parts, or fit it on study.arrays()."
            )
        decoder = decoder_class(about["kind"]).load(self._folder(fold), settings)
        if self.has_x_fastest and about["loader"] is None:
            return decoder.migrated(self.space.public_order)
        return decoder


def model_folder(root: Path, fold: int) -> Path:
    return root / ("refit" if fold == REFIT else f"fold-{fold}")


def subject_folder(root: Path, subject: str) -> Path:
    return root / BY_SUBJECT / f"sub-{file_name(subject.removeprefix('sub-'))}"


def read_record(kind: type[R], path: Path) -> R:
    require_content(path)
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "as a whole"
        raise InputError(
            f"{path} is damaged ({place}: {fault['msg']}). Copy it again, or start anew."
        ) from None


def _read(path: Path, *keys: str) -> dict[str, Any]:
    require_content(path)
    try:
        content = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError):
        raise InputError(
            f"{path} is damaged: it is not a JSON object. Copy the result again."
        ) from None
    check_format(content.get("format_version"), FORMAT_VERSION, path)
    if missing := [key for key in keys if key not in content]:
        raise InputError(f"{path} is damaged: it lacks {listed(missing)}. Copy the result again.")
    return content
