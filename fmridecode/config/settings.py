"""Every setting, declared once. Those that change results are apart from the rest.

Flags, `--help`, the tables of docs/settings.md and the warnings about options that have no effect
all derive from these declarations.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from fmridecode.config import needs
from fmridecode.config.models import traits_of
from fmridecode.config.panels import (
    CLEANING,
    DATA,
    EVIDENCE,
    EXECUTION,
    LABELS,
    MODEL,
    PERSON,
    RSA,
    SPLIT,
    options_of,
)
from fmridecode.config.values import (
    COLUMN,
    AnyCase,
    Counts,
    Delay,
    Filters,
    Fwhm,
    Joined,
    Lags,
    Location,
    Locations,
    ModelName,
    ModelRdms,
    Names,
    Renames,
    Shard,
    Share,
    Shrinkage,
    ShrinkageOrTuned,
    Unit,
    split_names,
)
from fmridecode.limits import MAX_CANDIDATES, MAX_COMPONENTS, MAX_PERMUTATIONS

_MODELS_OWN = "the model's own"
# The kinds of sample that are made from time series.
_SERIES = ("windows", "lss", "lsa", "runwise")

# Declare a setting that needs a net, and one that needs time series.
OF_NETS = partial(MODEL, needs=needs.NET)
OF_SERIES = partial(CLEANING, kinds=_SERIES)

G = TypeVar("G", bound="Group")
T = TypeVar("T")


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
        None,
        "PATH",
        "An HCP or BIDS folder; first levels of SPM, FEAT or AFNI; a manifest, a table of maps or "
        "a store.",
        "simulated",
    )
    statistic: Annotated[Literal["beta", "contrast", "t"], AnyCase] | None = DATA(
        None,
        "beta|contrast|t",
        "Which maps of a first level are the samples.",
        "SPM's betas, FEAT's copes, AFNI's coefficients",
    )
    derivatives: Location | None = DATA(
        None,
        "DIR",
        "fMRIPrep output to take images and confounds from; the data's own folder for raw images.",
        "that in the data's derivatives/",
        kinds=_SERIES,
    )
    space: str | None = DATA(
        None,
        "NAME",
        "Which version of each image, as in fsLR, fsaverage, T1w or MNI152NLin6Asym:res-2; for "
        "FEAT, native or standard.",
    )
    task: Annotated[Joined, AnyCase] | None = DATA(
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
    participants: Location | None = DATA(
        None,
        "FILE",
        "A table with a row per subject, whose columns join those of the samples.",
        "the data's participants.tsv",
    )
    groups: Location | None = DATA(
        None,
        "FILE",
        "A table of subjects and their families, which a split keeps together.",
        "such a table in the data's folder",
    )
    labels: bool | Literal["optional"] = LABELS(
        True,
        None,
        "If false, open every window of each run, and read no events. With 'optional', as for "
        "'predict', samples that lack a label are opened too.",
        flag="",
    )
    conditions: Names = LABELS([], "A,B", "The classes.", "every condition")
    where: Filters = LABELS(
        {},
        "COLUMN=A,B",
        "Keep only the events with one of these values in that column.",
        repeats=True,
    )
    rename: Renames = LABELS({}, "NEW=A+B", "Rename or merge conditions.", repeats=True)
    label_column: str | None = LABELS(
        None, "NAME", "The column of classes, of the events or the participants.", "trial_type"
    )
    target: str | None = LABELS(
        None,
        "COLUMN",
        "Regress on this continuous column of the events or the participants.",
        kinds=("windows", "lss", "lsa", "maps"),
    )
    tasks_as_classes: bool = LABELS(
        False, None, "Decode the task rather than its conditions.", labels_classes=True
    )
    tr: PositiveFloat | None = LABELS(
        None, "SECONDS", "The repetition time.", "from the sidecar or the header", kinds=_SERIES
    )
    units: Annotated[Literal["secs", "scans", "ms"], AnyCase] | None = LABELS(
        None,
        "secs|scans|ms",
        "The unit of the events' onsets and durations.",
        "a manifest's, else secs",
        kinds=_SERIES,
    )
    censor: Filters = CLEANING(
        {},
        "RUN=0,1,-1",
        "Censor these volumes, counted from 0 or back from the end, in the runs that match.",
        repeats=True,
        kinds=_SERIES,
    )

    @property
    def needs_labels(self) -> bool:
        return self.labels is True

    @property
    def data_in_words(self) -> str:
        """For a message. A server's study and the default simulation have no path."""
        return str(self.data or "the study")

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(split_names(self.task or "")))

    @property
    def named_conditions(self) -> set[str]:
        """Those that --conditions keeps, and those that --rename gives a new name."""
        return {*self.conditions, *itertools.chain(*self.rename.values())}


class WindowSettings(Group):
    """How runs become samples."""

    samples: Annotated[Literal["windows", "lss", "lsa", "runwise", "maps"], AnyCase] = LABELS(
        "windows",
        "KIND",
        "windows; or GLM betas: lss or lsa for each event, runwise for each condition and run.",
        "windows, or maps for a table of maps",
    )
    standardize_within: Annotated[Literal["run", "subject"], AnyCase] | None = LABELS(
        None,
        "run|subject",
        "Z-score each feature among that unit's maps or betas, without labels.",
        kinds=("lss", "lsa", "runwise", "maps"),
    )
    hrf_delay: Delay | Literal["auto"] = LABELS(
        5.0,
        "SECONDS",
        "How far the signal lags the events, or 'auto'.",
        "5, or 0 where the training runs show that the onsets are shifted already",
        kinds=("windows",),
        off=0.0,
    )
    block: PositiveInt = LABELS(
        1, "N", "Volumes per window.", "8 for HCP, else 1", kinds=("windows",)
    )
    merge_gap: NonNegativeFloat | None = LABELS(
        None,
        "SECONDS",
        "Join events of one condition that are at most this far apart.",
        kinds=_SERIES,
        labels_classes=True,
    )
    rest: bool = LABELS(
        False, None, "Make unlabelled time a class.", kinds=("windows",), labels_classes=True
    )


class CleaningSettings(Group):
    """What changes the values of a run's voxels."""

    confounds: Joined = OF_SERIES(
        "auto",
        "SPEC",
        "none, motion6, motion12, motion24, wm_csf, global, compcor, high_pass, or columns and "
        "patterns; join with commas.",
        "auto, which is motion6 where there is a file",
        off="none",
    )
    scrub: PositiveFloat | None = OF_SERIES(
        None, "MM", "Censor volumes whose framewise displacement is above this."
    )
    non_steady: bool = OF_SERIES(
        True,
        None,
        "Censor non-steady-state volumes: fMRIPrep's, and dummy or noise scans at a run's ends.",
        off=False,
    )
    motion_format: Annotated[Literal["fsl", "spm", "hcp", "afni"], AnyCase] | None = OF_SERIES(
        None, "NAME", "The layout of motion files: fsl, spm, hcp or afni.", "by the file's name"
    )
    high_pass: PositiveFloat | None = OF_SERIES(None, "HZ", "Remove cosines below this frequency.")
    detrend: bool = OF_SERIES(True, None, "Remove each run's linear trend.", off=False)
    standardize: bool = OF_SERIES(True, None, "Z-score each voxel in each run.", off=False)
    causal: bool = CLEANING(
        False,
        None,
        "Clean each volume from earlier ones only, as live decoding must.",
        kinds=("windows",),
        off=False,
    )
    time_constant: Annotated[float, Field(ge=1, le=1e6)] | None = CLEANING(
        None,
        "SECONDS",
        "How fast --causal forgets, and so follows drift.",
        "30, 120 or 480, tuned inside the training runs; outside 'train', 120",
        kinds=("windows",),
        needs=needs.FORGETTING,
        essential=True,
    )
    mask: Location | None = CLEANING(
        None,
        "FILE",
        "The voxels to use. With {subject} in the path, each subject's own.",
        "the supplied or a computed brain mask",
    )
    resolution: Annotated[float, Field(ge=0.25, le=100)] | None = CLEANING(
        None, "MM", "Resample to voxels of this size."
    )
    smooth: Fwhm = CLEANING(
        0.0, "FWHM", "Smooth with a Gaussian of this width in mm; on a surface, along it.", ""
    )
    mesh: Locations = CLEANING(
        [],
        "FILE",
        "The surface for distances and pictures; once per hemisphere. It may have {subject}.",
        "the first subject's midthickness",
        repeats=True,
    )
    parcellate: Location | None = CLEANING(
        None,
        "ATLAS",
        "Use each region's mean: of a label image, dlabel, label.gii or mask folder. It may have "
        "{subject}.",
    )
    top: PositiveInt | None = CLEANING(
        None, "N", "In each region or the mask, keep the N features that are highest in --rank-by."
    )
    rank_by: Location | None = CLEANING(
        None, "MAP", "An independent map for --top, such as a localiser's. It may have {subject}."
    )


# The candidates for `--time-constant`, in seconds. The first is the default.
TIME_CONSTANTS_S = (120.0, 30.0, 480.0)


def time_constant_of(settings: CleaningSettings) -> float:
    """The time constant of causal cleaning, in seconds. Without detrending it is infinite."""
    return (settings.time_constant or TIME_CONSTANTS_S[0]) if settings.detrend else math.inf


# What a space is made from. A result or a store holds the space itself, and needs none of them.
SPACE_SETTINGS = ("mask", "resolution", "mesh", "parcellate", "top", "rank_by")


class SplitSettings(Group):
    split: Unit = SPLIT(
        "auto",
        "UNIT",
        "subject, group, run, time (stretches of each run), or any column, such as a site, a "
        "session or a stimulus. A split by subject keeps known families together.",
        "auto: by subject, or by run if there is only one",
    )
    folds: Annotated[int, Field(ge=2)] | Annotated[Literal["all"], AnyCase] | None = SPLIT(
        None,
        "K|all",
        "Cross-validate, testing every run exactly once; 'all' leaves one unit out at a time. "
        "Folds by run are consecutive runs. There are no more folds than subjects to split by.",
    )
    train_on: Filters = SPLIT(
        {},
        "COLUMN=A,B",
        "Cross-decode: learn only from samples with these values, of subject, session, run, task "
        "or any column of the events or maps.",
        repeats=True,
    )
    test_on: Filters = SPLIT(
        {},
        "COLUMN=A,B",
        "Cross-decode: test only these samples. A side that is not named is all the rest.",
        repeats=True,
    )
    both_ways: bool = SPLIT(
        False,
        None,
        "Cross-decode in each direction, and score their mean.",
        needs=needs.CROSS_DECODING,
        essential=True,
    )
    test_share: Annotated[float, Field(gt=0, lt=1)] = SPLIT(
        0.2, "SHARE", "The test's share, without --folds.", needs=needs.ONE_SPLIT
    )
    validation_share: Share = SPLIT(
        0.15,
        "SHARE",
        "Validation's share of the rest. With none, a net follows a fixed schedule.",
        needs=needs.NET,
    )
    seed: Annotated[int, Field(ge=0, lt=2**31)] = SPLIT(
        0, "N", "The seed of the split, the order and the weights."
    )

    @property
    def is_cross_decoding(self) -> bool:
        return bool(self.train_on or self.test_on)

    @property
    def keeps_runs_whole(self) -> bool:
        """Whether the settings alone show that no run is split. A column may vary within runs."""
        return self.split in ("auto", "group", "subject", "session", "run")


class WithinSettings(Group):
    within: Annotated[Literal["subject"], AnyCase] | None = SPLIT(
        None,
        "subject",
        "Give each subject its own decoder and folds, by default leaving one run out, and then "
        "test the group.",
    )


class NeighbourhoodSettings(Group):
    atlas: Location | None = MODEL(
        None,
        "ATLAS",
        "The regions of 'rois', or the names of a searchlight's clusters. Both have it as --atlas.",
        flag="",
        essential=True,
    )
    radius: Annotated[float, Field(gt=0, le=100)] | None = MODEL(
        None,
        "MM",
        "The radius of 'searchlight', which has it as --radius.",
        flag="",
        essential=True,
    )

    @property
    def regions_atlas(self) -> Path | None:
        """The atlas, unless it only names a searchlight's clusters."""
        return self.atlas if self.radius is None else None


class TransformSettings(Group):
    covariates: Names = MODEL(
        [],
        "A,B",
        "Regress these columns out of the features, with coefficients from each fold's training "
        "samples. Words, sites and sessions are categories.",
        essential=True,
    )


class PersonSettings(Group):
    """What a new person's own samples do for their decoder."""

    calibrate: Filters = PERSON(
        {},
        "COLUMN=A",
        "A test subject's samples with this value are learned from, with their labels, and never "
        "tested.",
        repeats=True,
        essential=True,
    )
    hyperalign: Annotated[Literal["procrustes", "srm"], AnyCase] | None = PERSON(
        None,
        "procrustes|srm",
        "Map each subject into a common space of the training subjects: piece by piece, or by a "
        "shared response model.",
        needs=needs.ALIGNMENT_SAMPLES,
        essential=True,
    )
    hyperalign_on: Filters = PERSON(
        {},
        "COLUMN=A",
        "The samples to align by, such as task=film. They are neither trained nor tested on.",
        repeats=True,
        needs=needs.HYPERALIGNMENT,
        essential=True,
    )
    components: Annotated[int, Field(ge=1, le=MAX_COMPONENTS)] | None = PERSON(
        None,
        "K",
        "The size of the shared response.",
        "5 to 200, chosen among the training subjects",
        needs=needs.SRM,
        essential=True,
    )


class OwnDataSettings(Group):
    own_data: Location | None = PERSON(
        None,
        "PATH",
        "For 'predict' and 'evaluate': the person's calibration or alignment samples, as a study "
        "or as one run of a film.",
        "those in the data",
        essential=True,
    )


class RsaSettings(Group):
    distance: Annotated[Literal["crossnobis", "correlation", "euclidean"], AnyCase] = RSA(
        "crossnobis",
        "NAME",
        "crossnobis, which is cross-validated over runs; or correlation or euclidean, which noise "
        "biases. crossnobis and euclidean are squared, and per feature.",
    )
    noise: Annotated[Literal["none", "diagonal", "shrinkage"], AnyCase] = RSA(
        "diagonal",
        "none|diagonal|shrinkage",
        "Whiten the patterns by each feature's noise variance, or by a shrunk covariance.",
        "diagonal for crossnobis, else none",
    )
    model_rdms: ModelRdms = RSA(
        [],
        "FILE...",
        "Square tables with the conditions as headings, named by their files; or column:NAME, "
        "from a column of the samples.",
        repeats=True,
        essential=True,
    )
    similarity: Annotated[Literal["spearman", "pearson", "cosine", "tau-a"], AnyCase] = RSA(
        "spearman", "NAME", "How RDMs are compared: spearman, pearson, cosine or tau-a."
    )

    @property
    def model_columns(self) -> list[str]:
        return [name.removeprefix(COLUMN) for name in self.model_rdms if isinstance(name, str)]


class TimecourseSettings(Group):
    lags: Lags | None = LABELS(
        None,
        "FROM:TO",
        "For 'timecourse': decode each volume in this range of seconds from the onsets.",
        "-4:16",
        essential=True,
    )
    generalise: bool = EVIDENCE(
        False,
        None,
        "For 'timecourse': also test each lag's decoder at every other lag.",
        essential=True,
    )


class VariationSettings(Group):
    pairwise: bool = EVIDENCE(
        False,
        None,
        "Also fit a decoder to each pair of classes, in the same folds.",
        essential=True,
        labels_classes=True,
    )
    window_curve: Counts = EVIDENCE(
        [],
        "1,4,8",
        "Also score windows of so many volumes, on the same events and folds.",
        essential=True,
        kinds=("windows",),
    )
    learning_curve: Counts = EVIDENCE(
        [],
        "2,4,8",
        "Also score so many training subjects, or runs of a subject, on the same test samples.",
        essential=True,
    )


class GroupSettings(Group):
    between: str | None = EVIDENCE(
        None, "COLUMN", "For 'group': the column of the two groups.", flag="", essential=True
    )
    correlate: str | None = EVIDENCE(
        None, "COLUMN", "For 'group': the column to correlate with.", flag="", essential=True
    )
    regions: Names = EVIDENCE(
        [], "A,B", "For 'group': the two regions to compare.", flag="", essential=True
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
    cnn: Annotated[Literal["2d", "3d"], AnyCase] = OF_NETS(
        "3d", "2d|3d", "Axial slices or whole blocks."
    )
    model: ModelName = MODEL(
        "default",
        "NAME",
        "lda, svm, ridge, logistic, correlation, gnb, connectivity, a net from "
        "'fmridecode models', or FILE.py:FUNCTION.",
    )
    alpha: PositiveFloat | None = MODEL(
        None,
        "A",
        "Ridge's penalty, as in scikit-learn.",
        "tuned inside the training runs",
        needs=needs.RIDGE,
        essential=True,
    )
    shrinkage: ShrinkageOrTuned | None = MODEL(
        None,
        "auto|tuned|A",
        "LDA's shrinkage. auto is Ledoit and Wolf's, and A a fixed share from 0 to 1, both as in "
        "scikit-learn; then nothing is tuned. tuned chooses it inside the training runs.",
        "tuned; auto in a searchlight",
        needs=needs.LDA,
        essential=True,
    )
    width: PositiveInt | None = OF_NETS(None, "N", "Filters in the first layer.", _MODELS_OWN)
    depth: PositiveInt | None = OF_NETS(
        None, "N", "Layers, stages or modules, by the model.", _MODELS_OWN
    )
    dropout: Share | None = OF_NETS(None, "RATE", "The dropout rate.", _MODELS_OWN)
    time_filters: PositiveInt | None = OF_NETS(
        None, "N", "Filters over time.", _MODELS_OWN, flag=""
    )

    @property
    def untuned_shrinkage(self) -> Shrinkage | None:
        """`None` unless the decoder is LDA with nothing to tune."""
        return self.shrinkage if self.model == "lda" and self.shrinkage != "tuned" else None

    @property
    def fixes_regularisation(self) -> bool:
        """Whether `alpha` or `shrinkage` leaves a linear decoder nothing to tune."""
        return self.alpha is not None or self.untuned_shrinkage is not None


class FitSettings(Group):
    epochs: PositiveInt = OF_NETS(20, "N", "The most epochs.", "20; 10 for the default net")
    batch_size: PositiveInt = OF_NETS(32, "N", "Samples per step, over all devices.")
    patience: PositiveInt = MODEL(
        5,
        "N",
        "Stop after this many epochs without gain in validation loss, and keep the best.",
        needs=needs.EARLY_STOPPING,
    )
    loss: str | None = OF_NETS(
        None,
        "NAME",
        "A Keras loss; from Python, also an object or a function.",
        "a compiled model's, else cross-entropy or squared error",
        flag="",
    )
    optimizer: Annotated[str, AnyCase] | None = OF_NETS(
        None,
        "NAME",
        "A Keras optimizer, such as adamw or sgd (momentum 0.9); from Python, also an object.",
        "a compiled model's, else adam",
        flag="",
    )
    callbacks: Names = OF_NETS(
        [], "A,B", "Keras callbacks by name; from Python, also objects.", flag=""
    )
    learning_rate: PositiveFloat = OF_NETS(1e-3, "RATE", "The first learning rate.")
    schedule: Annotated[Literal["constant", "piecewise", "cosine", "plateau"], AnyCase] = OF_NETS(
        "cosine",
        "NAME",
        "cosine, constant, piecewise, or plateau (after two epochs without gain).",
        flag="",
    )
    decay_epochs: list[PositiveInt] = MODEL(
        [],
        "A,B",
        "When the piecewise schedule drops.",
        "½ and ¾ of the epochs",
        flag="",
        needs=needs.PIECEWISE,
    )
    decay_factor: Annotated[float, Field(gt=0, lt=1)] = MODEL(
        0.3,
        "FACTOR",
        "How far the piecewise and plateau schedules drop.",
        flag="",
        needs=needs.DROPPING_RATE,
    )
    weight_decay: NonNegativeFloat | None = OF_NETS(
        None,
        "RATE",
        "An L2 penalty: the loss gains this much of the kernels' sum of squares.",
        "0.0001 for hcp, else 0",
        flag="",
    )
    label_smoothing: Share = MODEL(
        0.0, "SHARE", "Label smoothing.", flag="", needs=needs.NET_OF_CLASSES
    )
    class_weights: bool = MODEL(
        True, None, "Make every class count the same.", flag="", needs=needs.CLASSES
    )
    augment: Augment = OF_NETS(
        Augment(),
        "TABLE",
        "A table of 'noise' (standard deviations), 'scale' (a share), 'shift_voxels' and "
        "'jitter_volumes' (within the event). There is no flip, which would swap left and right.",
        flag="",
    )
    mixed_precision: bool = OF_NETS(
        False, None, "Compute in bfloat16, or in float16 on a GPU that lacks it.", flag=""
    )
    xla: bool | None = OF_NETS(
        None, None, "Compile TensorFlow's step with XLA.", "on one GPU", flag=""
    )
    deterministic: bool = OF_NETS(
        False, None, "Use only kernels that give the same bits each time on a GPU.", flag=""
    )
    from_model: Location | None = MODEL(
        None, "RESULT", "Start from a trained model, on its grid.", essential=True
    )
    freeze: Literal["none", "body"] = MODEL(
        "none",
        "body",
        "Train only the head of that model.",
        "",
        needs=needs.TRAINED_MODEL,
        essential=True,
    )
    fine_tune_epochs: NonNegativeInt = MODEL(
        0,
        "N",
        "Then train all of it for this long, at a tenth of the rate.",
        needs=needs.FROZEN_BODY,
        essential=True,
    )
    refit: bool = MODEL(
        False,
        None,
        "After testing, fit one more model to all the data, for 'predict' and --from-model.",
        essential=True,
    )


class NeuralSettings(SplitSettings, FitSettings, NetSettings):
    """What a net is built and trained with. The seed is the split's."""


def weight_decay_of(settings: NeuralSettings | Settings) -> float:
    given = settings.weight_decay
    return traits_of(settings.model).weight_decay if given is None else given


# What a fold may choose that changes the samples rather than the net.
SHAPING = ("hrf_delay", "block", "smooth", "time_constant")


class Tune(Group):
    """Values to choose among. Of equally good ones, the first is taken."""

    learning_rate: list[PositiveFloat] = []
    width: list[PositiveInt] = []
    depth: list[PositiveInt] = []
    dropout: list[Share] = []
    hrf_delay: list[Delay] = []
    block: list[PositiveInt] = []
    smooth: list[Fwhm] = []

    @model_validator(mode="after")
    def _within_the_limit(self) -> Self:
        if (count := math.prod(map(len, self.lists().values()))) > MAX_CANDIDATES:
            raise ValueError(f"its {count:,} combinations are over the limit of {MAX_CANDIDATES:,}")
        return self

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
        essential=True,
    )


class EvidenceSettings(Group):
    metric: (
        Annotated[Literal["balanced_accuracy", "auc", "forced_choice", "r", "r2"], AnyCase] | None
    ) = EVIDENCE(
        None,
        "NAME",
        "The score that tests, verdicts and maps use: balanced_accuracy, auc or forced_choice; "
        "for a --target, r or r2.",
        "balanced_accuracy, or r",
    )
    baselines: Names = EVIDENCE(
        ["svm", "lda", "connectivity", "untrained"],
        "A,B",
        "Any of lda, svm, ridge, logistic, correlation, gnb, connectivity and untrained, or none.",
        "svm and lda; connectivity from 8 volumes a window; untrained for a net",
    )
    controls: Names = EVIDENCE(
        ["motion", "outside_brain", "time"],
        "A,B",
        "Any of motion, outside_brain and time, or none.",
    )
    permutations: Annotated[int, Field(ge=0, le=MAX_PERMUTATIONS)] = EVIDENCE(
        0, "N", "Run a permutation test with this many permutations."
    )
    permute_within: str | None = EVIDENCE(
        None,
        "COLUMN",
        "Exchange labels only among samples with one value of this column.",
        "site, if there is such a column",
        needs=needs.TEST,
        essential=True,
    )
    alignment: bool = EVIDENCE(True, None, "Check that the labels line up with the signal.")
    maps: bool | None = EVIDENCE(
        None, None, "Also run 'explain'.", "on for a report, up to 32 classes"
    )


class CorrectionSettings(Group):
    correction: Annotated[Literal["max", "cluster", "tfce", "fdr"], AnyCase] = EVIDENCE(
        "max",
        "max|cluster|tfce|fdr",
        "How p is corrected for the number of regions or centres: by the maximum statistic, by "
        "cluster mass, by threshold-free cluster enhancement, or for the false discovery rate.",
        essential=True,
    )
    cluster_p: Annotated[float, Field(ge=1e-9, lt=0.5)] = EVIDENCE(
        0.001, "P", "The uncorrected p that forms clusters.", needs=needs.CLUSTERS
    )


class FigureSettings(Group):
    anatomy: Location | None = EVIDENCE(
        None,
        "IMAGE",
        "A 3D image to draw the maps on, such as a T1 in the data's space.",
        "the MNI152 template in MNI space, else the mean image",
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
        needs=needs.SERVERS,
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
    workers: Annotated[int, Field(ge=1, le=4096)] | None = EXECUTION(
        None, "N", "Devices, local processes or Spark tasks.", needs=needs.STRATEGY, essential=True
    )
    trust_network: bool = EXECUTION(
        False,
        None,
        "Let multi-worker, parameter-server and spark training open TensorFlow's ports, which run "
        "the code of whoever reaches them.",
        flag="--trust-network",
        needs=needs.OPEN_PORTS,
    )
    master: str | None = EXECUTION(
        None, "URL", "Spark's master.", "local", needs=needs.SPARK_STRATEGY
    )
    shard: Shard | None = EXECUTION(
        None, "I/N", "Do only share I of N, from 1, as one job of an array.", essential=True
    )
    fold: PositiveInt | None = EXECUTION(
        None, "K", "Train only this fold, as one job of an array.", essential=True
    )

    @property
    def is_part_of_an_array(self) -> bool:
        return self.fold is not None or self.shard is not None

    @property
    def shard_numbers(self) -> tuple[int, int]:
        """I and N of `shard`. A whole job is 1 of 1."""
        index, count = map(int, (self.shard or "1/1").split("/"))
        return index, count

    def own_share(self, items: Sequence[T]) -> Sequence[T]:
        """The consecutive items that fall to `shard`; without one, all of them."""
        index, count = self.shard_numbers
        start, stop = (math.ceil(len(items) * edge / count) for edge in (index - 1, index))
        return items[start:stop]


class Settings(
    ExecutionSettings,
    FigureSettings,
    GroupSettings,
    RsaSettings,
    TimecourseSettings,
    VariationSettings,
    CorrectionSettings,
    EvidenceSettings,
    NeighbourhoodSettings,
    TuneSettings,
    FitSettings,
    NetSettings,
    TransformSettings,
    OwnDataSettings,
    PersonSettings,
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
        return {**idle_values(kind), **values} if kind in (*_SERIES[1:], "maps") else values

    @property
    def keeps_runs_whole(self) -> bool:
        """Calibration cuts a run too, if its column varies there."""
        of_runs = {name.lower() for name in self.calibrate} <= {"run", "session", "task"}
        return of_runs and super().keeps_runs_whole

    @property
    def aligns_by(self) -> dict[str, list[str]]:
        """The filters of the samples in `data` itself that are set apart for alignment.

        With `own_data`, a filter by run or session names samples there. The run or session of
        that name in `data` is another one, and is decoded.
        """
        is_of_place = {name.lower() for name in self.hyperalign_on} <= {"run", "session"}
        return {} if self.own_data and is_of_place else self.hyperalign_on

    def values(self, *groups: type[Group]) -> dict[str, Any]:
        """The settings of some groups, as JSON types."""
        return self.model_dump(mode="json", include=names_of(*groups))

    def group(self, kind: type[G], **changes: Any) -> G:
        """One group, for a step that needs no more."""
        return kind(**self.values(kind) | changes)

    def given(self) -> dict[str, Any]:
        """The settings that were stated rather than left to their defaults, as JSON types."""
        return self.model_dump(mode="json", include=self.model_fields_set)

    def own_names(self) -> frozenset[str]:
        """The settings that the user chose. Of a config.toml that states all, the changed ones."""
        stated, usual = self.model_fields_set, Settings(samples=self.samples)
        is_whole = stated >= {name for name, value in FitSettings() if value is not None}
        return frozenset(n for n in stated if not is_whole or getattr(self, n) != getattr(usual, n))

    def outcome(self) -> dict[str, Any]:
        """The settings that can change a result, as JSON types."""
        return self.model_dump(mode="json", exclude=set(ExecutionSettings.model_fields))

    def replace(self, **changes: Any) -> Self:
        """With these stated too. Their values are checked like a user's."""
        return type(self)(**self.given() | changes)

    def or_else(self, **defaults: Any) -> Self:
        """Fill in the settings that the user left out."""
        return type(self)(**defaults | self.given())


OPTIONS = {option.name: option for option in options_of(Settings)}


def idle_values(kind: str) -> dict[str, Any]:
    """The settings that mean nothing for a kind of sample, each with the value that is "off"."""
    return {o.name: o.off for o in OPTIONS.values() if o.kinds and kind not in o.kinds}


def names_of(*groups: type[Group]) -> set[str]:
    return {name for group in groups for name in group.model_fields}


def _holds_path(kind: Any) -> bool:
    return kind is Path or any(map(_holds_path, get_args(kind)))


PATHS = {name for name, field in Settings.model_fields.items() if _holds_path(field.annotation)}
