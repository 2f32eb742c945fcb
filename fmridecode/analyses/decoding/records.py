"""What a result of `train` stores. The defaults are what format 1 means."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, computed_field, field_validator, model_validator

from fmridecode._runtime.files import sha256_of
from fmridecode.analyses.decoding.training_images import TrainingImages
from fmridecode.decoders.base import Decoder
from fmridecode.decoders.calibration import calibrated
from fmridecode.decoders.personal import WEIGHTS, Personalised
from fmridecode.results.records import DataRecord, Metrics
from fmridecode.samples.base import Samples
from fmridecode.targets.classes import Classes
from fmridecode.targets.continuous import Continuous
from fmridecode.transforms.alignment.shared import SharedSamples
from fmridecode.transforms.base import Transform, behind
from fmridecode.transforms.catalogue import TRANSFORMS


class DecoderRecord(BaseModel):
    kind: str = "neural"
    name: str = "net"
    # The name of the user's loader, which must be given again to use the model.
    loader: str | None = None
    # Whether the user fitted it, and gave it to `make_result`.
    supplied: bool = False


class Trial(BaseModel):
    settings: dict[str, int | float]
    score: float


class Tuning(BaseModel):
    """What `[tune]` tried in one fold, and each trial's `metric` in its inner folds."""

    metric: str
    trials: list[Trial] = []
    # The runs' digests under the smoothing that was chosen, if that is not the job's own.
    contents: dict[str, str] = {}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def chosen(self) -> dict[str, int | float]:
        return max(self.trials, key=lambda trial: trial.score).settings


class TransformRecord(BaseModel):
    """A fitted transform: its description in `of`, and the checksum of its file."""

    of: str
    sha256: str
    # What it chose, and the `subjects` whom it was fitted on.
    details: dict[str, Any] = {}


class FoldRecord(BaseModel):
    """One fitted model. Its further entries are what fitting chose."""

    model_config = ConfigDict(extra="allow", protected_namespaces=())

    fold: int
    # Maps and betas have none.
    hrf_delay: float | None
    # A digest of the samples and labels that it learned from, and of the file that it became.
    trained_on: str | None = None
    model_file: str | None = "model.keras"
    model_sha256: str | None = None
    tuning: Tuning | None = None
    # In seconds, where `--causal` left it to the fold's training data.
    time_constant: float | None = None
    # The factor that calibrates its scores, where the model's file does not include one.
    calibration: float = 1.0
    # The highest correlation of successive volumes that is like its training runs.
    most_persistence: float | None = None
    has_background: bool = False
    # The CPU or GPU that trained it. Formats 1 and 2 lack this and `training_mean`.
    device: str | None = None
    # Of a continuous target.
    training_mean: float | None = None
    # By their names, in their order.
    transforms: dict[str, TransformRecord] = {}

    @field_validator("transforms")
    @classmethod
    def _are_known(cls, transforms: dict[str, TransformRecord]) -> dict[str, TransformRecord]:
        if unknown := transforms.keys() - TRANSFORMS.keys():
            raise ValueError(f"this release has no transform {min(unknown)}")
        return transforms

    def loaded_transforms(self, folder: Path) -> list[Transform]:
        return [TRANSFORMS[name].load(folder) for name in self.transforms]

    def restored(
        self,
        loaded: Decoder,
        folder: Path,
        shared: SharedSamples | None = None,
        own: Samples | None = None,
    ) -> Decoder:
        """The fold's saved decoder, for people with these alignment and calibration samples."""
        transforms = [each.given(shared) for each in self.loaded_transforms(folder)]
        decoder = loaded.with_choices(choices := self.model_extra or {})
        if own is not None:
            for transform in transforms:
                own = transform.apply(own)
            decoder = Personalised(decoder, own, choices[WEIGHTS])
        return calibrated(behind(transforms, decoder), self.calibration)

    def is_in(self, folder: Path) -> bool:
        """Whether the folder's model and transforms have this record's checksums."""
        digests = {folder / f"{name}.npz": own.sha256 for name, own in self.transforms.items()}
        if self.model_file and self.model_sha256:
            digests[folder / Path(self.model_file).name] = self.model_sha256
        return all(path.exists() and sha256_of(path) == own for path, own in digests.items())


class PretrainingRun(BaseModel):
    content: str
    subject: str


class StudyRecord(DataRecord):
    """study.json."""

    decoder: DecoderRecord = DecoderRecord()
    split_by: str
    folds: list[FoldRecord]
    refit: FoldRecord | None = None
    notes: list[str]
    audit: dict[str, list[str] | None]
    alignment: dict[str, list[float]] | None
    # The runs that the model of --from-model had learned from.
    source_runs: list[PretrainingRun]
    images: TrainingImages = TrainingImages()


class Scores(BaseModel):
    """A decoder's figures. Its further entries are the target's measures, and their intervals."""

    model_config = ConfigDict(extra="allow")

    n: int


class TestScores(Scores):
    n_events: int
    interval_over: str
    n_units: int
    per_subject: dict[str, Scores]


class ControlScores(Scores):
    p: float | None
    above_chance: bool
    warning: str | None


class Comparison(BaseModel):
    metric: str
    best_baseline: str
    outcome: Literal["win", "loss", "tie"]
    difference: float
    interval: list[float] | None


class SubjectTest(BaseModel):
    """With `--permutations`, of the retrained decoder; or else of its predictions as they are."""

    p: float | None
    permuted: str
    # Whether the test could give a p of 0.05 at all. Only such tests count towards the prevalence.
    can_reject: bool


class GroupScores(BaseModel):
    n: int
    metric: str
    mean: float
    interval: list[float] | None
    p: float | None
    # The name of the group's test, the subjects in it, and what their own tests permuted.
    test: str | None = None
    n_tested: int | None = None
    permuted: str | None = None
    prevalence: dict[str, int | float] | None
    means: Scores
    subjects: dict[str, Scores]
    skipped: dict[str, str]


class DecodingMetrics(Metrics):
    """metrics.json, which docs/formats.md explains."""

    test: TestScores
    paths: dict[str, Scores]
    baselines: dict[str, Scores]
    comparison: Comparison | None
    controls: dict[str, ControlScores]
    # Whether time in the run decodes the labels as well as the model does.
    confounded: bool = False
    # With --both-ways.
    directions: dict[str, Scores] = {}
    not_run: dict[str, str]
    permutation: dict[str, Any] | None
    data_wait_share: float | None
    group: GroupScores | None = None
    # In the result of a subject who was decoded alone.
    own_test: SubjectTest | None = None

    @model_validator(mode="after")
    def _has_every_measure(self) -> Self:
        decoders = [*self.paths.values(), *self.baselines.values(), *self.controls.values()]
        for name, measure in (Continuous if self.target else Classes).measures.items():
            for scores in (self.test, *decoders):
                if not (hasattr(scores, name) and hasattr(scores, measure.interval_key)):
                    raise ValueError(f"a decoder lacks its {name}")
        if not all(hasattr(scores, self.metric) for scores in (self.test, *decoders)):
            raise ValueError(f"a decoder lacks its {self.metric}")
        return self
