"""Every setting, declared once. Those that change results are apart from the rest.

Flags, `--help` and the tables of docs/settings.md derive from these declarations.
"""

from __future__ import annotations

import itertools
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from fmridecode.config.models import ModelFile, traits_of
from fmridecode.config.panels import CLEANING, DATA, EVIDENCE, EXECUTION, LABELS, MODEL, SPLIT
from fmridecode.config.sample_kinds import IDLE

_MODELS_OWN = "the model's own"


def _names(value: Any) -> Any:
    if isinstance(value, str):
        value = value.split(",")
    elif isinstance(value, int | float):
        value = [value]
    if not hasattr(value, "__iter__"):
        return value
    return [str(name).strip() for name in value if str(name).strip()]


def _several(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


# A plus that joins two labels, unlike those of CS+ and +$5.
_PLUS = re.compile(r"\s\+\s|(?<=[^+\s])\s*\+\s*(?=[^+\s])")


def _renames(value: Any) -> Any:
    """Accept `left = lh + lf`, several of those, or a table of new names to old ones."""
    if isinstance(value, str):
        value = [value]
    if isinstance(value, list | tuple):
        rules = [rule.partition("=") for text in value for rule in str(text).split(",")]
        if not all(new.strip() and old.strip() for new, _, old in rules):
            raise ValueError("write each rule as NEW=OLD+OLD, such as left=lh+lf")
        merged: dict[str, list[str]] = {}
        for new, _, old in rules:
            merged.setdefault(new.strip(), []).extend(_PLUS.split(old))
        return merged
    if isinstance(value, dict):
        return {
            new: _PLUS.split(old) if isinstance(old, str) else old for new, old in value.items()
        }
    return value


def _filters(value: Any) -> Any:
    """Accept `phase=cue,probe`, several of those, or a table of columns to their values."""
    if isinstance(value, str):
        value = [value]
    if isinstance(value, list | tuple):
        rules = [str(text).partition("=")[::2] for text in value]
    elif isinstance(value, dict):
        rules = list(value.items())
    else:
        return value
    merged: dict[str, list[str]] = {}
    for column, kept in rules:
        if not (str(column).strip() and _names(kept)):
            raise ValueError("write each as COLUMN=A,B, such as phase=cue,probe")
        merged.setdefault(str(column).strip(), []).extend(_names(kept))
    return merged


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _absolute(path: Path) -> Path:
    # Links are not followed: a DataLad file is known by the name of its link.
    return Path(os.path.abspath(path.expanduser()))


def _model(text: str) -> str:
    file = ModelFile.parse(text)
    return str(ModelFile(_absolute(file.path), file.function)) if file else text.lower()


Names = Annotated[list[str], BeforeValidator(_names)]
Location = Annotated[Path, AfterValidator(_absolute)]
Share = Annotated[float, Field(ge=0, lt=1)]
AnyCase = BeforeValidator(_lower)


class Group(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )


class SourceSettings(Group):
    """Which runs, and which events in them."""

    data: Location | None = DATA(
        None, "PATH", "An HCP or BIDS folder, a manifest, a table of maps or a store.", "simulated"
    )
    derivatives: Location | None = DATA(
        None,
        "DIR",
        "fMRIPrep output to take images and confounds from; the data's own folder for raw images.",
        "that in the data's derivatives/",
    )
    space: str | None = DATA(
        None,
        "NAME",
        "Which version of each image, as in fsLR, fsaverage, T1w or MNI152NLin6Asym:res-2.",
    )
    task: Annotated[str, BeforeValidator(_joined), AnyCase] | None = DATA(
        None,
        "NAME",
        "The task; several with commas. For HCP, 'all' is the 21-state problem.",
        "the only one",
    )
    subjects: Names = DATA([], "A,B", "Use only these subjects.")
    exclude_subjects: Names = DATA([], "A,B", "Leave these subjects out.")
    sessions: Names = DATA([], "A,B", "Use only these sessions.")
    exclude_sessions: Names = DATA([], "A,B", "Leave these sessions out.")
    runs: Names = DATA([], "A,B", "Use only these runs: numbers, LR or RL, or patterns of paths.")
    exclude_runs: Names = DATA([], "A,B", "Leave these runs out.")
    groups: Location | None = DATA(
        None,
        "FILE",
        "A table of subjects and their families, which a split keeps together.",
        "such a table in the data's folder",
    )
    conditions: Names = LABELS([], "A,B", "The classes.", "every condition")
    where: Annotated[dict[str, Names], BeforeValidator(_filters)] = LABELS(
        {},
        "COLUMN=A,B",
        "Keep only the events with one of these values in that column.",
        repeats=True,
    )
    rename: Annotated[dict[str, Names], BeforeValidator(_renames)] = LABELS(
        {}, "NEW=A+B", "Rename or merge conditions.", repeats=True
    )
    label_column: str | None = LABELS(None, "NAME", "The events' column of classes.", "trial_type")
    target: str | None = LABELS(None, "COLUMN", "Regress on this continuous column of the events.")
    tasks_as_classes: bool = LABELS(False, None, "Decode the task rather than its conditions.")
    tr: PositiveFloat | None = LABELS(
        None, "SECONDS", "The repetition time.", "from the sidecar or the header"
    )

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(_names(self.task or "")))


class WindowSettings(Group):
    """How runs become samples."""

    samples: Annotated[Literal["windows", "lss", "lsa", "runwise", "maps"], AnyCase] = LABELS(
        "windows",
        "KIND",
        "windows; or GLM betas: lss or lsa for each event, runwise for each condition and run.",
        "windows, or maps for a table of maps",
    )
    standardize_within: Annotated[Literal["run", "subject"], AnyCase] | None = LABELS(
        None, "run|subject", "Z-score each feature among that unit's maps or betas, without labels."
    )
    hrf_delay: Annotated[float, Field(ge=-60, le=60)] | Literal["auto"] = LABELS(
        5.0,
        "SECONDS",
        "How far the signal lags the events, or 'auto'.",
        "5, or 0 where the training runs show that the onsets are shifted already",
    )
    block: PositiveInt = LABELS(1, "N", "Volumes per window.", "8 for HCP, else 1")
    merge_gap: NonNegativeFloat | None = LABELS(
        None, "SECONDS", "Join events of one condition that are at most this far apart."
    )
    rest: bool = LABELS(False, None, "Make unlabelled time a class.")


class CleaningSettings(Group):
    """What changes the values of a run's voxels."""

    confounds: Annotated[str, BeforeValidator(_joined)] = CLEANING(
        "auto",
        "SPEC",
        "none, motion6, motion12, motion24, wm_csf, global, compcor, high_pass, or columns and "
        "patterns; join with commas.",
        "auto, which is motion6 where there is a file",
    )
    scrub: PositiveFloat | None = CLEANING(
        None, "MM", "Censor volumes whose framewise displacement is above this."
    )
    non_steady: bool = CLEANING(True, None, "Censor fMRIPrep's non-steady-state volumes.")
    motion_format: Annotated[Literal["fsl", "spm", "hcp", "afni"], AnyCase] | None = CLEANING(
        None, "NAME", "The layout of motion files: fsl, spm, hcp or afni.", "by the file's name"
    )
    high_pass: PositiveFloat | None = CLEANING(None, "HZ", "Remove cosines below this frequency.")
    detrend: bool = CLEANING(True, None, "Remove each run's linear trend.")
    standardize: bool = CLEANING(True, None, "Z-score each voxel in each run.")
    mask: Location | None = CLEANING(
        None, "FILE", "The voxels to use.", "the supplied or a computed brain mask"
    )
    resolution: Annotated[float, Field(ge=0.25, le=100)] | None = CLEANING(
        None, "MM", "Resample to voxels of this size."
    )
    smooth: Annotated[float, Field(ge=0, le=100)] = CLEANING(
        0.0, "FWHM", "Smooth with a Gaussian of this width in mm; on a surface, along it.", ""
    )
    mesh: Annotated[list[Location], BeforeValidator(_several)] = CLEANING(
        [],
        "FILE",
        "The surface for distances and pictures; once per hemisphere.",
        "the first subject's midthickness",
        repeats=True,
    )
    parcellate: Location | None = CLEANING(
        None, "ATLAS", "Use each region's mean: of a label image, dlabel, label.gii or mask folder."
    )


# What a space is made from. A result or a store holds the space itself, and needs none of them.
SPACE_SETTINGS = ("mask", "resolution", "mesh", "parcellate")


class SplitSettings(Group):
    split: Annotated[Literal["auto", "subject", "group", "run", "time"], AnyCase] = SPLIT(
        "auto",
        "UNIT",
        "subject, group, run, or time (stretches of each run). A split by subject keeps known "
        "families together.",
        "auto: by subject, or by run if there is only one",
    )
    folds: Annotated[int, Field(ge=2)] | Annotated[Literal["all"], AnyCase] | None = SPLIT(
        None,
        "K|all",
        "Cross-validate, testing every run exactly once; 'all' leaves one unit out at a time. "
        "Folds by run are consecutive runs. There are no more folds than subjects to split by.",
    )
    train_on: Annotated[dict[str, Names], BeforeValidator(_filters)] = SPLIT(
        {},
        "COLUMN=A,B",
        "Cross-decode: learn only from samples with these values, of subject, session, run, task "
        "or any column of the events or maps.",
        repeats=True,
    )
    test_on: Annotated[dict[str, Names], BeforeValidator(_filters)] = SPLIT(
        {},
        "COLUMN=A,B",
        "Cross-decode: test only these samples. A side that is not named is all the rest.",
        repeats=True,
    )
    test_share: Annotated[float, Field(gt=0, lt=1)] = SPLIT(
        0.2, "SHARE", "The test's share, without --folds."
    )
    validation_share: Share = SPLIT(
        0.15, "SHARE", "Validation's share of the rest. With none, a net follows a fixed schedule."
    )
    seed: Annotated[int, Field(ge=0, lt=2**31)] = SPLIT(
        0, "N", "The seed of the split, the order and the weights."
    )

    @property
    def is_cross_decoding(self) -> bool:
        return bool(self.train_on or self.test_on)


class WithinSettings(Group):
    within: Annotated[Literal["subject"], AnyCase] | None = SPLIT(
        None,
        "subject",
        "Give each subject its own decoder and folds, by default leaving one run out, and then "
        "test the group.",
    )


class LocalSettings(Group):
    atlas: Location | None = MODEL(
        None, "ATLAS", "The regions of 'rois', which has it as --atlas.", flag=""
    )
    radius: Annotated[float, Field(gt=0, le=100)] | None = MODEL(
        None, "MM", "The radius of 'searchlight', which has it as --radius.", flag=""
    )


class Augment(Group):
    """Random changes to training samples. There is no flip, which would swap left and right.

    Attributes:
        noise: The standard deviation of added Gaussian noise.
        shift_voxels: The greatest shift along each axis.
        scale: The greatest share by which a sample is scaled up or down.
        jitter_volumes: The greatest shift of a window in time, within its event.
    """

    noise: NonNegativeFloat = 0.0
    shift_voxels: NonNegativeInt = 0
    scale: Share = 0.0
    jitter_volumes: NonNegativeInt = 0


class NetSettings(Group):
    cnn: Annotated[Literal["2d", "3d"], AnyCase] = MODEL(
        "3d", "2d|3d", "Axial slices or whole blocks."
    )
    model: Annotated[str, AfterValidator(_model)] = MODEL(
        "default",
        "NAME",
        "lda, svm, ridge, logistic, a net from 'fmridecode models', or FILE.py:FUNCTION.",
    )
    alpha: PositiveFloat | None = MODEL(
        None, "A", "Ridge's penalty, as in scikit-learn.", "tuned inside the training runs"
    )
    width: PositiveInt | None = MODEL(None, "N", "Filters in the first layer.", _MODELS_OWN)
    depth: PositiveInt | None = MODEL(
        None, "N", "Layers, stages or modules, by the model.", _MODELS_OWN
    )
    dropout: Share | None = MODEL(None, "RATE", "The dropout rate.", _MODELS_OWN)
    time_filters: PositiveInt | None = MODEL(None, "N", "Filters over time.", _MODELS_OWN, flag="")


class FitSettings(Group):
    epochs: PositiveInt = MODEL(20, "N", "The most epochs.")
    batch_size: PositiveInt = MODEL(32, "N", "Samples per step, over all devices.")
    patience: PositiveInt = MODEL(
        5, "N", "Stop after this many epochs without gain in validation loss, and keep the best."
    )
    optimizer: Annotated[Literal["adam", "sgd", "rmsprop"], AnyCase] = MODEL(
        "adam", "NAME", "adam, sgd (momentum 0.9) or rmsprop.", flag=""
    )
    learning_rate: PositiveFloat = MODEL(1e-3, "RATE", "The first learning rate.")
    schedule: Annotated[Literal["constant", "piecewise", "cosine", "plateau"], AnyCase] = MODEL(
        "cosine",
        "NAME",
        "cosine, constant, piecewise, or plateau (after two epochs without gain).",
        flag="",
    )
    decay_epochs: list[PositiveInt] = MODEL(
        [], "A,B", "When the piecewise schedule drops.", "½ and ¾ of the epochs", flag=""
    )
    decay_factor: Annotated[float, Field(gt=0, lt=1)] = MODEL(
        0.3, "FACTOR", "How far the piecewise and plateau schedules drop.", flag=""
    )
    weight_decay: NonNegativeFloat | None = MODEL(
        None,
        "RATE",
        "An L2 penalty: the loss gains this much of the kernels' sum of squares.",
        "0.0001 for hcp, else 0",
        flag="",
    )
    label_smoothing: Share = MODEL(0.0, "SHARE", "Label smoothing.", flag="")
    class_weights: bool = MODEL(True, None, "Make every class count the same.", flag="")
    augment: Augment = MODEL(
        Augment(),
        "TABLE",
        "A table of 'noise' (standard deviations), 'scale' (a share), 'shift_voxels' and "
        "'jitter_volumes' (within the event). There is no flip, which would swap left and right.",
        flag="",
    )
    mixed_precision: bool = MODEL(
        False, None, "Compute in bfloat16, or in float16 on a GPU that lacks it.", flag=""
    )
    from_model: Location | None = MODEL(None, "RESULT", "Start from a trained model, on its grid.")
    freeze: Literal["none", "body"] = MODEL(
        "none", "body", "Train only the head of that model.", ""
    )
    fine_tune_epochs: NonNegativeInt = MODEL(
        0, "N", "Then train all of it for this long, at a tenth of the rate."
    )
    refit: bool = MODEL(
        False,
        None,
        "After testing, fit one more model to all the data, for 'predict' and --from-model.",
    )


class NeuralSettings(SplitSettings, FitSettings, NetSettings):
    """What a net is built and trained with. The seed is the split's."""


def weight_decay_of(settings: NeuralSettings | Settings) -> float:
    given = settings.weight_decay
    return traits_of(settings.model).weight_decay if given is None else given


# Those of `Tune` that change the samples rather than the net.
SHAPING = ("hrf_delay", "block", "smooth")


class Tune(Group):
    """Values to choose among. Of equally good ones, the first is taken."""

    learning_rate: list[PositiveFloat] = []
    width: list[PositiveInt] = []
    depth: list[PositiveInt] = []
    dropout: list[Share] = []
    hrf_delay: list[Annotated[float, Field(ge=-60, le=60)]] = []
    block: list[PositiveInt] = []
    smooth: list[Annotated[float, Field(ge=0, le=100)]] = []

    def lists(self) -> dict[str, list[Any]]:
        return {name: list(dict.fromkeys(values)) for name, values in self if values}

    def candidates(self) -> list[dict[str, Any]]:
        lists = self.lists()
        return [dict(zip(lists, each, strict=True)) for each in itertools.product(*lists.values())]


def in_words(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value:g}" for name, value in values.items())


class TuneSettings(Group):
    tune: Tune = MODEL(
        Tune(),
        "TABLE",
        "Lists for 'learning_rate', 'width', 'depth', 'dropout', 'hrf_delay', 'block' or 'smooth', "
        "chosen among inside each fold's training runs.",
        flag="",
    )


class EvidenceSettings(Group):
    baselines: Names = EVIDENCE(
        ["svm", "lda"], "A,B", "Any of lda, svm, ridge and logistic, or none."
    )
    controls: Names = EVIDENCE(
        ["motion", "outside_brain", "time"],
        "A,B",
        "Any of motion, outside_brain and time, or none.",
    )
    permutations: NonNegativeInt = EVIDENCE(
        0, "N", "Run a permutation test with this many permutations."
    )
    alignment: bool = EVIDENCE(True, None, "Check that the labels line up with the signal.")
    maps: bool | None = EVIDENCE(
        None, None, "Also run 'explain'.", "on for the report of a classical decoder"
    )


class CacheSettings(Group):
    threads: Annotated[int, Field(ge=1, le=1024)] | None = EXECUTION(
        None, "N", "Loader threads.", "the job's cores under cgroups and SLURM, at most 16"
    )
    cache: Location | None = EXECUTION(
        None, "DIR", "Where cleaned runs are kept.", "FMRIDECODE_CACHE, or the user's cache folder"
    )
    cache_limit_gb: PositiveFloat | None = EXECUTION(
        None, "GB", "The cache's size limit.", "FMRIDECODE_CACHE_LIMIT_GB, or 100"
    )


class FeedSettings(Group):
    servers: Names = EXECUTION(
        [], "tcp://HOST:PORT", "Take the data from 'fmridecode serve'.", flag="--from", repeats=True
    )
    keys: Location | None = EXECUTION(
        None,
        "DIR",
        "The folder from 'fmridecode keys', which any address but loopback needs.",
        "your own, made once",
    )


class ExecutionSettings(CacheSettings, FeedSettings):
    """Where and how the work runs. None of it changes the data that a net sees."""

    out: Location | None = EXECUTION(
        None, "DIR", "The result folder.", "results/TASK-CNN, numbered if taken"
    )
    overwrite: bool = EXECUTION(
        False,
        None,
        "Replace a result. Your own files in it stay, and its maps, evaluations and decoded runs "
        "move to earlier/.",
        flag="--overwrite",
    )
    resume: bool = EXECUTION(
        False, None, "Continue an unfinished job from its last checkpoint.", flag="--resume"
    )
    report: bool = EXECUTION(True, None, "Write the page and its figures.")
    strategy: Literal["single", "mirrored", "multi-worker", "parameter-server", "spark"] = (
        EXECUTION("single", "NAME", "single, mirrored, multi-worker, parameter-server or spark.")
    )
    workers: PositiveInt | None = EXECUTION(None, "N", "Devices, local processes or Spark tasks.")
    trust_network: bool = EXECUTION(
        False,
        None,
        "Let multi-worker, parameter-server and spark training open TensorFlow's ports, which run "
        "the code of whoever reaches them.",
        flag="--trust-network",
    )
    master: str | None = EXECUTION(None, "URL", "Spark's master.", "local")
    fold: PositiveInt | None = EXECUTION(None, "K", "Train only this fold, as one job of an array.")


class Settings(
    ExecutionSettings,
    EvidenceSettings,
    LocalSettings,
    TuneSettings,
    FitSettings,
    NetSettings,
    WithinSettings,
    SplitSettings,
    CleaningSettings,
    WindowSettings,
    SourceSettings,
):
    """All the settings of one job."""

    @model_validator(mode="before")
    @classmethod
    def _with_idle(cls, values: Any) -> Any:
        """The defaults are for windows. Other samples have no delay, and maps no cleaning."""
        kind = str(values.get("samples")).lower()
        return values if kind == "windows" else {**IDLE.get(kind, {}), **values}

    def values(self, *groups: type[Group]) -> dict[str, Any]:
        """The settings of some groups, as JSON types."""
        return self.model_dump(mode="json", include=names_of(*groups))

    def given(self) -> dict[str, Any]:
        """The settings that were stated rather than left to their defaults, as JSON types."""
        return self.model_dump(mode="json", include=self.model_fields_set)

    def outcome(self) -> dict[str, Any]:
        """The settings that can change a result, as JSON types."""
        return self.model_dump(mode="json", exclude=set(ExecutionSettings.model_fields))

    def replace(self, **changes: Any) -> Settings:
        return self.model_copy(update=changes)

    def unstated(self, name: str) -> Settings:
        """The same values, with this one counting as a default."""
        return Settings.model_construct(self.model_fields_set - {name}, **vars(self))

    def or_else(self, **defaults: Any) -> Settings:
        """Fill in the settings that the user left out."""
        given = self.model_fields_set
        return self.replace(**{k: v for k, v in defaults.items() if k not in given})


def names_of(*groups: type[Group]) -> set[str]:
    return {name for group in groups for name in group.model_fields}


def _holds_path(kind: Any) -> bool:
    return kind is Path or any(map(_holds_path, get_args(kind)))


PATHS = {name for name, field in Settings.model_fields.items() if _holds_path(field.annotation)}
