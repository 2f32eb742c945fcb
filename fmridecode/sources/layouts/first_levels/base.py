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

_MOTION = re.compile(
    r"(?i)(trans|rot)_?[xyz].*|(mot|motion|mc|mp|rp|realign(ment)?)[\W_]*(par(am)?s?)?[\W_]*[1-6xyz]"
    r"|.*(outlier|spike|scrub|comp_?cor|framewise|cosine).*|csf|white_matter|global_signal"
)
_AFNI_MOTION = re.compile(r"(roll|pitch|yaw|dS|dL|dP)(_\w+)?")


class SecondLevelError(InputError):
    """The results are a group's, or a fixed-effects combination of runs."""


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


def motion_among(names: Iterable[str]) -> set[str]:
    """Confounds that a design does not mark as such. `pitch` or `motion` alone is a condition."""
    names = set(names)
    afnis = {name: match[1] for name in names if (match := _AFNI_MOTION.fullmatch(name))}
    numbered = set(filter(_MOTION.fullmatch, names))
    # Conditions such as motion1 and motion2 do not come in sixes.
    is_set = len(numbered) >= 6
    named = {name for name in numbered if is_set or not name.lower().startswith("mot")}
    return named | (afnis.keys() if len(set(afnis.values())) >= 3 else set())


def image_named(stem: Path) -> Path | None:
    """The image with this name and any usual ending, since results are often compressed later."""
    paths = (stem.with_name(stem.name + ending) for ending in (".nii", ".nii.gz", ".img", ".gii"))
    return next((path for path in paths if path.exists() or path.is_symlink()), None)


def tidy(name: str) -> str:
    """Names from scripts hold line breaks and stray spaces."""
    return " ".join(name.split())
