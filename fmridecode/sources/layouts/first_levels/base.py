"""`Tool`: the contract between a program's first levels and the table of maps made of them."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from fmridecode.errors import InputError

# Why a regressor or a contrast is no sample.
NUISANCE = "nuisance regressor"
CONSTANT = "constant or drift"
DERIVATIVE = "derivative"
MODULATOR = "parametric modulator or interaction"
EMPTY = "empty regressor"
OF_NUISANCE = "contrast of no condition"
F_TEST = "F test"
ACROSS_RUNS = "contrast over several runs"

_CONFOUND = re.compile(
    r"(?i).*(outlier|comp_?cor|framewise|cosine).*|(spike|scrub)[\W_]*\d+|csf|white_matter|"
    r"global_signal"
)
# The ways to name head motion, each with how many of its names make a set. The group is the axis.
_MOTION = (
    (re.compile(r"(?i)((?:trans|rot|[rt])_?[xyz])(?:_.*)?"), 6),
    (re.compile(r"(?i)(?:mot|motion|mc|mp|rp|realign\w*?)[\W_]*(?:par(?:am)?s?)?[\W_]*(\d+)"), 6),
    (re.compile(r"(roll|pitch|yaw|dS|dL|dP)(?:_\w+)?"), 3),
)


class NoFirstLevelError(InputError):
    """A result that is passed over where there are first levels beside it."""

    def __init__(self, message: str, what: str = "second level") -> None:
        super().__init__(message)
        self.what = what


@dataclass(frozen=True)
class Estimate:
    """One map of a condition. `run` is the model's own number for it, if it has several runs."""

    path: Path
    name: str
    index: int | None = None
    run: int | None = None


@dataclass
class FirstLevel:
    estimates: list[Estimate] = field(default_factory=list)
    # The name of each regressor or contrast that is no sample, with the reason.
    left_out: list[tuple[str, str]] = field(default_factory=list)
    mask: Path | None = None
    # Whether the model is known to be of one run. Otherwise a map without a `run` spans several.
    is_one_run: bool = False
    # The first scan that was modelled, and where the tool wrote the results.
    scan: str | None = None
    origin: str | None = None
    # As `MapRun.frame`.
    frame: tuple[float, ...] | None = None
    warnings: list[str] = field(default_factory=list)


class Tool(ABC):
    name: ClassVar[str]
    usual_statistic: ClassVar[str]
    # What the tool calls the maps of each statistic.
    nouns: ClassVar[dict[str, str]]
    # Whether each of its results is one run, even where no name says so.
    models_one_run: ClassVar[bool] = False

    @abstractmethod
    def results_in(self, folder: Path, files: list[Path]) -> Iterator[Path]:
        """The tool's results that lie in this very folder, each as its folder or its file."""

    @abstractmethod
    def read(self, result: Path, statistic: str, space: str | None) -> FirstLevel:
        """From the design's files alone. `space` is what `space_of` chose."""

    def space_of(self, results: list[Path], statistic: str, asked: str | None) -> str | None:
        """Which version of the maps all of these results are to give."""
        if asked:
            raise InputError(f"--space cannot apply: {self.name} writes each map once. Drop it.")
        return None

    def place_of(self, result: Path) -> Path:
        """The path whose parts may name the result's subject, session and run."""
        return result


def confounds_among(names: Iterable[str]) -> set[str]:
    """By their names, where a design does not mark them. `pitch` or `motion1` alone is none."""
    names = set(names)
    confounds = set(filter(_CONFOUND.fullmatch, names))
    for pattern, fewest in _MOTION:
        axes = {name: match[1].lower() for name in names if (match := pattern.fullmatch(name))}
        count = len(set(axes.values()))
        # Eight directions of visual motion are no multiple of six.
        if count >= fewest and (fewest < 6 or not count % 6):
            confounds |= axes.keys()
    return confounds


def image_named(stem: Path) -> Path | None:
    """The image with this name and any usual ending, since results are often compressed later."""
    paths = (stem.with_name(stem.name + ending) for ending in (".nii", ".nii.gz", ".img", ".gii"))
    return next((path for path in paths if path.exists() or path.is_symlink()), None)


def tidy(name: str) -> str:
    """Names from scripts hold line breaks and stray spaces."""
    return " ".join(name.split())
