"""`Result`: a finished result of `train`, with its models."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from fmridecode.analyses.decoding import verdict
from fmridecode.analyses.decoding.background import Background
from fmridecode.analyses.decoding.records import DecodingMetrics, FoldRecord, StudyRecord
from fmridecode.analyses.decoding.training_images import TrainingImages
from fmridecode.analyses.evidence import own_samples_methods
from fmridecode.analyses.variations.catalogue import VARIATIONS, VariedResult
from fmridecode.config.settings import Settings
from fmridecode.decoders.base import REFIT, Decoder
from fmridecode.decoders.catalogue import decoder_class
from fmridecode.errors import InputError, listed
from fmridecode.inference.exchangeability import Exchangeability
from fmridecode.inference.folds import LEARNED
from fmridecode.inference.metrics import SAMPLE_KEY
from fmridecode.inference.scoring import DIRECTION
from fmridecode.report.methods_section import Methods
from fmridecode.report.result import ReportedResult
from fmridecode.results.folder import command_of, result_path, subject_folder
from fmridecode.results.migration import Legacy
from fmridecode.results.records import damaged
from fmridecode.samples.base import Samples
from fmridecode.spaces.base import Space
from fmridecode.targets.base import Target
from fmridecode.targets.catalogue import target_of
from fmridecode.transforms.alignment.shared import SharedSamples
from fmridecode.transforms.base import Transform

if TYPE_CHECKING:
    from fmridecode.analyses.decoding.stream import Stream
    from fmridecode.analyses.decoding.weights import Weights
    from fmridecode.records import Array
    from fmridecode.report.exhibit import Exhibit
    from fmridecode.study.opening import Data
    from fmridecode.study.study import Loader


class Result(VariedResult):
    """What `train` and `open_result` return.

    Attributes:
        folder: Where it is saved.
        metrics: Its metrics.json: the scores of the model, the baselines and the controls.
        record: Its study.json: the runs, each fold's choices and the leakage audit.
    """

    metrics_class = DecodingMetrics
    record_class = StudyRecord
    record_file = "study.json"
    template = Path(__file__).with_name("page.html")

    @classmethod
    def of(cls, source: object) -> Result:
        """The result that a command is given for its models, as itself or as a folder."""
        if isinstance(source, Result):
            return source
        path = source.folder if isinstance(source, ReportedResult) else result_path(source)
        if (command := command_of(path)) != "train":
            raise InputError(
                f"{path} is from `{command}`, which keeps no model. Give a folder of `train`."
            )
        return cls.read(path)

    @property
    def classes(self) -> list[str]:
        """The classes; none for a continuous target."""
        return list(self.metrics["classes"])

    @property
    def target(self) -> Target:
        return target_of(self.classes, self.metrics["target"], self.metrics["metric"])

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
        return {name: Result.of(subject_folder(self.folder, name)) for name in names}

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row per test sample: `fold`, `run`, `true`, `predicted`, `p_<class>`, `d_<class>`."""
        columns = ["fold", *SAMPLE_KEY, "true", "predicted", *(f"p_{c}" for c in self.classes)]
        table = self.table("predictions", columns, self.metrics["test"]["n"])
        try:
            return table if self.classes else table.astype({"true": float, "predicted": float})
        except ValueError as error:
            raise damaged(self.folder / "predictions.tsv", error) from None

    @cached_property
    def splits(self) -> pd.DataFrame:
        """A row per fold and run, with its `subject` and its `part`."""
        table, key = self.table("splits", ("fold", "run", "subject", "part")), ["fold", "run"]
        # A run that the table lacked would pass for one that no model has learned from.
        tested = pd.MultiIndex.from_frame(table.loc[table["part"] == "test", key])
        if not pd.MultiIndex.from_frame(self.predictions[key]).isin(tested).all():
            raise damaged(self.folder / "splits.tsv", "it lacks runs that were tested")
        return table

    @cached_property
    def history(self) -> pd.DataFrame:
        """A row per fold and epoch, and so none for a classical decoder."""
        return self.table("history", ("fold", "epoch", "loss"))

    @cached_property
    def space(self) -> Any:
        self._require_pooled()
        return super().space

    @property
    def feature_spaces(self) -> list[Space]:
        return [own.space for own in self.subjects.values() or [self]]

    def model(self, fold: int | Literal["refit"] = 1) -> Any:
        """Load a trained model.

        Args:
            fold: The fold's number, from 1, or `"refit"` for the model of all the data.

        Returns:
            A Keras model, a scikit-learn estimator or, for a classical decoder, a callable with
            `weights` of shape (features, time or 1, classes) and `bias`; or with the classes'
            `means`, for `correlation` and `gnb`. These take the rows of `Study.arrays`. That of
            `connectivity` has `axes` and `linear`, and takes (samples, features, time). After
            `covariates`, a model takes the samples less their part, which `predict` removes.

        Raises:
            InputError: There is no such fold, or its model could not be saved or is damaged.
        """
        if self.subjects and fold != "refit":
            record = self._fitted(fold).model_dump()
            return self.subjects[record["subject"]].model(record["own_fold"])
        return self._load(self._number(fold), self.settings).model

    def embed(
        self,
        data: Data = None,
        fold: int | Literal["refit"] | None = None,
        loader: Loader | None = None,
        **options: Any,
    ) -> tuple[Array, pd.DataFrame]:
        """Compute the features before a net's head. Those of two folds are not comparable.

        Args:
            data: What `evaluate` takes, or the path of one image. By default, the result's own.
            fold: The fold whose net is used. By default the refit, or else the first.
            loader: The loader that the net was trained with, if any.
            **options: The settings of `open_study`. With `labels=False`, runs need no events.

        Returns:
            The features as (samples, features), and a table with a row for each, as `Study.table`.
            Its column `learned` marks the runs that the net was trained or validated on.

        Raises:
            InputError: The decoder is not a net with a dense head, or the data does not fit it.
        """
        from fmridecode.analyses.decoding.embedding import embed

        self._require_pooled()
        return embed(self, data, self._number(fold), loader, options)

    def stream(
        self,
        tr: float | None = None,
        model: str | None = None,
        *,
        own_data: Data = None,
        calibrate: str | None = None,
        hyperalign_on: str | None = None,
    ) -> Stream:
        """Start to decode one run live. Its volumes must come realigned to the training images.

        Args:
            tr: The repetition time in seconds. By default, that of the training runs.
            model: `FILE.py:FUNCTION`, if the net has layers of your own.
            own_data: After `calibrate` or `hyperalign`, the person's samples for it: whatever
                `train` takes, or one run of a film.
            calibrate: Which of those calibrate, as `COLUMN=A`. By default, as in training.
            hyperalign_on: Which of those align. By default, as in training.

        Returns:
            A stream, with its models loaded: the refit, or else the folds' together.

        Raises:
            InputError: The result was not trained with `causal`, has a loader, or needs `own_data`.
        """
        from fmridecode.analyses.decoding.stream import Stream

        options = {"own_data": own_data, "calibrate": calibrate, "hyperalign_on": hyperalign_on}
        return Stream(self, options | {"tr": tr, "model": model})

    def weights(self, fold: int | Literal["refit"] | None = None) -> Weights:
        """Give a linear decoder as images and biases, for a dot product with cleaned data.

        Weights also cancel noise, so they do not show where the signal is. `explain` does.

        Args:
            fold: The fold's number, from 1, or `"refit"`. By default the refit, or else the first.

        Returns:
            `images, biases`, each by class or under a continuous target's name.

        Raises:
            InputError: The decoder is not linear, or there is no such fold.
        """
        from fmridecode.analyses.decoding.weights import weights_of

        return weights_of(self, self._number(fold))

    @cached_property
    def training_images(self) -> TrainingImages:
        return TrainingImages.model_validate(self.record["images"])

    @property
    def has_validation(self) -> bool:
        """Whether any fold had validation data."""
        return bool((self.splits["part"] == "validation").any())

    def most_persistence(self, fold: int) -> float | None:
        return self._fitted(fold).most_persistence

    def background(self, fold: int) -> Background | None:
        return Background.load(self._folder(fold)) if self._fitted(fold).has_background else None

    def has_learned(self, fold: int, content: str) -> bool:
        """Whether a fold's model was trained or validated on the run with this digest."""
        names = self._runs_with(content)
        rows = self.splits[(self.splits["fold"] == fold) & self.splits["part"].isin(LEARNED)]
        return bool(names) and (
            fold == REFIT or None in names or bool(rows["run"].isin(names).any())
        )

    def decoder(
        self,
        fold: int,
        batch_size: int,
        shared: SharedSamples | None = None,
        own: Samples | None = None,
    ) -> Decoder:
        """Load a fold's decoder and verify its checksum. The samples are those of `Models`."""
        decoder = self._load(fold, self.settings.replace(batch_size=batch_size))
        if not self._fitted(fold).is_in(self._folder(fold)):
            raise InputError(
                f"The model in {self._folder(fold)} is not the one that this result trained, so "
                "nothing tells which runs it has seen. Restore the file."
            )
        return self._fitted(fold).restored(decoder, self._folder(fold), shared, own)

    def transforms(self, fold: int) -> list[Transform]:
        return self._fitted(fold).loaded_transforms(self._folder(fold))

    def delay_s(self, folds: list[int]) -> float:
        """The delay that these folds were trained with. With `auto`, they may differ."""
        return float(np.median([self._fitted(fold).hrf_delay or 0 for fold in folds]))

    def direction(self, fold: int) -> str | None:
        """With `--both-ways`, whether the fold is "forward" or "reverse"."""
        if DIRECTION not in self.splits:
            return None
        return str(self.splits[DIRECTION][self.splits["fold"] == fold].iloc[0])

    def training_mean(self, fold: int) -> float:
        """Of a continuous target. In a result of 1.x, the test's mean stands in for it."""
        mean = self._fitted(fold).training_mean
        return float(self.predictions["true"].mean()) if mean is None else mean

    def exchangeability(self, predictions: pd.DataFrame) -> Exchangeability:
        """The design of some rows of `predictions`."""
        families = {run["name"]: run["group"] for run in self.record["runs"]}
        by = self.record["split_by"]
        return Exchangeability.of_predictions(predictions, self.target, families, by)

    def chosen(self, fold: int | Literal["refit"] = 1) -> dict[str, Any]:
        """Tell what `tune` chose, and the `time_constant` that `causal` did.

        Args:
            fold: The fold's number, from 1, or `"refit"` for the model of all the data.

        Returns:
            The chosen value of each setting; empty if none was tuned.

        Raises:
            InputError: There is no such fold.
        """
        record = self._fitted(self._number(fold))
        causal = {"time_constant": record.time_constant} if record.time_constant else {}
        return (record.tuning.chosen if record.tuning else {}) | causal

    def unseen_by(self, content: str) -> list[int]:
        """The folds that were neither trained nor validated on the run with this digest."""
        if None in (names := self._runs_with(content)):
            return []
        rows = self.splits[self.splits["run"].isin(names) & self.splits["part"].isin(LEARNED)]
        unseen = [fold for fold in self.folds if fold not in set(rows["fold"])]
        # In cross-decoding, the folds that did not test a run may have learned from its subject.
        tested = set(self.splits["fold"][self.splits["run"].isin(names)])
        return [fold for fold in unseen if fold in tested] or unseen

    def _runs_with(self, content: str) -> list[str | None]:
        return [name for part in content.split("+") for name in self._holders.get(part, [])]

    @cached_property
    def _holders(self) -> dict[str, list[str | None]]:
        """The runs with each digest; a run of maps has one per map. `None` is a pretraining run."""
        holders: dict[str, list[str | None]] = {}
        for run in self.record["runs"] + self.record["source_runs"]:
            for part in run["content"].split("+"):
                holders.setdefault(part, []).append(run.get("name"))
        return holders

    def verdict(self) -> list[str]:
        return verdict.verdict(self) + self.varied_sentences()

    def test_details(self) -> list[str]:
        return verdict.permutation_sentences(self)

    def cautions(self) -> list[str]:
        return verdict.warnings(self)

    def score_table(self, most: int | None = None) -> tuple[list[str], list[list[str]]]:
        return verdict.score_table(self)

    def remarks(self) -> list[str]:
        remarks = []
        if (share := self.metrics["data_wait_share"]) is not None:
            remarks.append(f"Training waited for data {share:.0%} of the time.")
        if not (self.folder / "maps").exists():
            remarks.append(f"For brain maps: fmridecode explain {shlex.quote(str(self.folder))}")
        return remarks

    def exhibits(self) -> dict[str, Exhibit]:
        from fmridecode.analyses.decoding.exhibits import exhibits_of

        return exhibits_of(self) | self.varied_exhibits()

    def methods(self) -> Methods:
        from fmridecode.analyses.decoding.methods import training_methods

        return training_methods(self)

    def page_values(self, exhibits: dict[str, Exhibit]) -> dict[str, Any]:
        from fmridecode.analyses.decoding import audit_tables
        from fmridecode.analyses.decoding.exhibits import maps_section

        varied = [kind.table for kind in VARIATIONS if kind.table in exhibits]
        maps, own = maps_section(self, exhibits), own_samples_methods.audit_tables(self)
        return {"audit": audit_tables, "own_samples": own, "maps": maps, "varied": varied}

    def __repr__(self) -> str:
        kind = "simulated, " if self.metrics["simulated"] else ""
        name = next(iter(self.target.measures))
        figures = (
            f"{name} {self.metrics['test'][name]:.3f}, chance {self.target.chance_of(name):.3f}"
        )
        return f"Result({str(self.folder)!r}: {kind}{figures})"

    def _require_pooled(self) -> None:
        if self.subjects:
            first = next(iter(self.subjects.values()))
            raise InputError(
                f"{self.folder} was trained --within subject, so each subject has its own decoder "
                f"and mask. Give one subject's result, such as {first.folder}."
            )

    def _number(self, fold: int | Literal["refit"] | None) -> int:
        if fold is None:
            return REFIT if self.record["refit"] else 1
        return REFIT if fold == "refit" else fold

    def _fitted(self, fold: int) -> FoldRecord:
        for record in (*self.record["folds"], self.record["refit"]):
            if record and record["fold"] == fold:
                return FoldRecord(**record)
        if fold == REFIT:
            raise InputError(f"{self.folder} has no model of all the data. Train with --refit.")
        raise InputError(f"{self.folder} has no fold {fold}. It has: {listed(self.folds)}.")

    def _folder(self, fold: int) -> Path:
        return self.folder / model_folder(fold, self.folds)

    def _load(self, fold: int, settings: Settings) -> Decoder:
        self._require_pooled()
        about = self.record["decoder"]
        if self._fitted(fold).model_file is None:
            raise InputError(
                f"{self.folder} holds no model: its {about['name']} could only have been saved "
                "as a pickle or with its code. Build it from parts that skops trusts, or from "
                "registered Keras layers."
            )
        decoder = decoder_class(about["kind"]).load(self._folder(fold), settings)
        if Legacy.X_FASTEST in self.legacy and about["loader"] is None:
            return decoder.migrated(self.space.public_order)
        return decoder


def model_folder(fold: int, test_folds: Sequence[int]) -> str:
    """Within the result. The model of an only fold lies at its top."""
    if fold == REFIT:
        return "refit"
    return f"fold-{fold}" if len(test_folds) > 1 else ""
