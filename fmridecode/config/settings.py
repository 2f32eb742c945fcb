"""Every setting, under its option's name. Those that change results are apart from the rest."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Any, Literal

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
)


def _names(value: Any) -> Any:
    if isinstance(value, str):
        value = value.split(",")
    elif isinstance(value, int):
        value = [value]
    if not hasattr(value, "__iter__"):
        return value
    return [str(name).strip() for name in value if str(name).strip()]


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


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
            merged.setdefault(new.strip(), []).extend(old.split("+"))
        return merged
    if isinstance(value, dict):
        return {new: old.split("+") if isinstance(old, str) else old for new, old in value.items()}
    return value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _absolute(path: Path) -> Path:
    # Links are not followed: a DataLad file is known by the name of its link.
    return Path(os.path.abspath(path.expanduser()))


def _model(text: str) -> str:
    file, colon, function = text.rpartition(":")
    return f"{_absolute(Path(file))}:{function}" if colon else text.lower()


Names = Annotated[list[str], BeforeValidator(_names)]
Location = Annotated[Path, AfterValidator(_absolute)]
Share = Annotated[float, Field(ge=0, lt=1)]
AnyCase = BeforeValidator(_lower)


class Group(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


class SourceSettings(Group):
    """Which runs, and which events in them."""

    data: Location | None = None
    derivatives: Location | None = None
    space: str | None = None
    task: Annotated[str, BeforeValidator(_joined), AnyCase] | None = None
    subjects: Names = []
    exclude_subjects: Names = []
    sessions: Names = []
    exclude_sessions: Names = []
    runs: Names = []
    exclude_runs: Names = []
    groups: Location | None = None
    conditions: Names = []
    rename: Annotated[dict[str, Names], BeforeValidator(_renames)] = {}
    label_column: str | None = None
    tasks_as_classes: bool = False
    tr: PositiveFloat | None = None

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(_names(self.task or "")))


class WindowSettings(Group):
    """The inputs of the window rule."""

    hrf_delay: Annotated[float, Field(ge=-60, le=60)] | Literal["auto"] = 5.0
    block: PositiveInt = 1
    merge_gap: NonNegativeFloat | None = None
    rest: bool = False


class CleaningSettings(Group):
    """What changes the values of a run's voxels."""

    confounds: Annotated[str, BeforeValidator(_joined)] = "auto"
    scrub: PositiveFloat | None = None
    non_steady: bool = True
    motion_format: Annotated[Literal["fsl", "spm", "hcp", "afni"], AnyCase] | None = None
    high_pass: PositiveFloat | None = None
    detrend: bool = True
    standardize: bool = True
    mask: Location | None = None
    resolution: Annotated[float, Field(ge=0.25, le=100)] | None = None
    smooth: Annotated[float, Field(ge=0, le=100)] = 0.0


class SplitSettings(Group):
    split: Annotated[Literal["auto", "subject", "group", "run"], AnyCase] = "auto"
    folds: Annotated[int, Field(ge=2)] | None = None
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    validation_share: Share = 0.15
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0


class Augment(Group):
    """Random changes to training samples. There is no flip, which would swap left and right."""

    noise: NonNegativeFloat = 0.0
    shift_voxels: NonNegativeInt = 0
    scale: Share = 0.0
    jitter_volumes: NonNegativeInt = 0


class NetSettings(Group):
    cnn: Annotated[Literal["2d", "3d"], AnyCase] = "3d"
    model: Annotated[str, AfterValidator(_model)] = "default"
    width: PositiveInt | None = None
    depth: PositiveInt | None = None
    dropout: Share | None = None
    time_filters: PositiveInt | None = None


class FitSettings(Group):
    epochs: PositiveInt = 20
    batch_size: PositiveInt = 32
    patience: PositiveInt = 5
    optimizer: Annotated[Literal["adam", "sgd", "rmsprop"], AnyCase] = "adam"
    learning_rate: PositiveFloat = 1e-3
    schedule: Annotated[Literal["constant", "piecewise", "cosine", "plateau"], AnyCase] = "cosine"
    decay_epochs: list[PositiveInt] = []
    decay_factor: Annotated[float, Field(gt=0, lt=1)] = 0.3
    weight_decay: NonNegativeFloat = 1e-4
    label_smoothing: Share = 0.0
    class_weights: bool = True
    augment: Augment = Augment()
    mixed_precision: bool = False
    from_model: Location | None = None
    freeze: Literal["none", "body"] = "none"
    fine_tune_epochs: NonNegativeInt = 0


class EvidenceSettings(Group):
    baselines: Names = ["svm", "lda"]
    controls: Names = ["motion", "outside_brain", "time"]
    permutations: NonNegativeInt = 0
    alignment: bool = True
    maps: bool = False


class CacheSettings(Group):
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    cache: Location | None = None
    cache_limit_gb: PositiveFloat | None = None


class FeedSettings(Group):
    servers: Names = []
    keys: Location | None = None


class ExecutionSettings(CacheSettings, FeedSettings):
    """Where and how the work runs. None of it changes the data that a net sees."""

    out: Location | None = None
    overwrite: bool = False
    resume: bool = False
    strategy: Literal["single", "mirrored", "multi-worker", "parameter-server", "spark"] = "single"
    workers: PositiveInt | None = None
    master: str | None = None
    fold: PositiveInt | None = None


class Settings(
    ExecutionSettings,
    EvidenceSettings,
    FitSettings,
    NetSettings,
    SplitSettings,
    CleaningSettings,
    WindowSettings,
    SourceSettings,
):
    """All the settings of one job."""

    def values(self, *groups: type[Group]) -> dict[str, Any]:
        """The settings of some groups, as JSON types."""
        names = {name for group in groups for name in group.model_fields}
        return self.model_dump(mode="json", include=names)

    def outcome(self) -> dict[str, Any]:
        """The settings that can change a result, as JSON types."""
        return self.model_dump(mode="json", exclude=set(ExecutionSettings.model_fields))

    def replace(self, **changes: Any) -> Settings:
        return self.model_copy(update=changes)

    def or_else(self, **defaults: Any) -> Settings:
        """Fill in the settings that the user left out."""
        given = self.model_fields_set
        return self.replace(**{k: v for k, v in defaults.items() if k not in given})
