"""Simulated studies in the designs that labs have, each with nothing to find unless it is added.

A design draws its samples' table and whatever nuisance could pass for an effect. `write` adds white
noise of variance 1 and, if asked, one pattern that follows the label in everyone.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.signal import lfilter

from fmridecode.records import Array

Random = np.random.Generator
N_VOXELS, TR_S = 40, 2.0
_AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])


@dataclass(frozen=True)
class Drawn:
    """`rows` has a `label` for each sample. `nuisance` is for each map, or for a run's volumes."""

    rows: pd.DataFrame
    nuisance: Array | Callable[[int], Array] | float = 0.0
    # Of time series: the volumes from one onset to the next, and those that an event lasts.
    timing: tuple[int, int] | None = None
    n_voxels: int = N_VOXELS


@dataclass(frozen=True)
class Design:
    """`effect` is the standard deviation of the pattern that `power` is measured with."""

    about: str
    draw: Callable[[Random], Drawn]
    effect: float
    options: dict[str, Any] = field(default_factory=dict)


DESIGNS: dict[str, Design] = {}
# The design in which no effect can be told from time.
SHARED_ORDER = "shared_order_each"


def design(about: str, effect: float, **options: Any) -> Callable[[Any], Any]:
    def register(draw: Callable[[Random], Drawn]) -> Any:
        suffix = "".join(f"_{options[key]}" for key in ("metric", "model") if key in options)
        name = draw.__name__ + suffix + ("_each" if "within" in options else "")
        name += f"_by_{options['split']}" if "split" in options else ""
        name += "_causal" if "causal" in options else ""
        name += "_once" if "test_share" in options else ""
        DESIGNS[name + ("_lss" if "samples" in options else "")] = Design(
            about, draw, effect, options
        )
        return draw

    return register


def write(drawn: Drawn, effect: float, random: Random, folder: Path) -> Path:
    """As a table of maps or a manifest, beside mask.nii and an atlas.nii of four regions."""
    rows, width = drawn.rows.reset_index(drop=True), drawn.n_voxels
    labels = rows.pop("label").to_numpy()
    if labels.dtype.kind == "f":
        signal = np.outer(labels / labels.std(), effect * random.normal(size=width))
        rows["rating"], rows["condition"] = labels, "trial"
    else:
        signal = (effect * random.normal(size=(labels.max() + 1, width)))[labels]
        rows["condition"] = [f"class{label}" for label in labels]
    _save(folder / "mask.nii", np.ones((1, width)))
    _save(folder / "atlas.nii", 1 + np.arange(width)[None] * 4 // width)
    if drawn.timing is None:
        _save(folder / "maps.nii", signal + drawn.nuisance + random.normal(size=signal.shape))
        rows.assign(map="maps.nii", index=rows.index).to_csv(folder / "data.csv", index=False)
        return folder / "data.csv"
    (step, length), runs = drawn.timing, []
    for number, ((subject, run), own) in enumerate(rows.groupby(["subject", "run"])):
        volumes = random.normal(100, 1, (step * len(own) + 12, width))
        volumes += drawn.nuisance(len(volumes)) if callable(drawn.nuisance) else 0
        for place, row in enumerate(own.index):  # the response lags by two volumes
            volumes[2 + place * step :][:length] += signal[row]
        _save(folder / f"{number}.nii", volumes)
        events = own.drop(columns=["subject", "run"]).rename(columns={"condition": "trial_type"})
        events = events.assign(onset=TR_S * step * np.arange(len(own)), duration=TR_S * length)
        events.to_csv(folder / f"{number}.csv", index=False)
        files = {"bold": f"{number}.nii", "events": f"{number}.csv"}
        runs.append({"subject": subject, "run": run, "tr": TR_S} | files)
    pd.DataFrame(runs).to_csv(folder / "data.csv", index=False)
    return folder / "data.csv"


def _save(path: Path, rows: Array) -> None:
    values = rows.T.reshape(-1, 2, 2, len(rows)).astype(np.float32)
    image = nib.Nifti1Image(values if len(rows) > 1 else values[..., 0], _AFFINE)
    image.header.set_zooms((3, 3, 3, TR_S)[: image.ndim])
    image.to_filename(path)


def trials(random: Random, n_subjects: int, runs: list[list[int]]) -> pd.DataFrame:
    """Everyone has these runs of labels, each in an order of their own."""
    rows = [
        (subject, run, label)
        for subject in range(n_subjects)
        for run, labels in enumerate(runs)
        for label in random.permutation(labels)
    ]
    return pd.DataFrame(rows, columns=["subject", "run", "label"])


def _people(labels: Array, **columns: Array) -> pd.DataFrame:
    return pd.DataFrame({"subject": range(len(labels)), "run": 0, "label": labels, **columns})


def pattern_of(random: Random, rows: pd.DataFrame, *columns: str) -> Array:
    """A pattern of variance 1 for each combination of the columns' values."""
    numbers = rows.groupby(list(columns)).ngroup().to_numpy()
    return random.normal(size=(numbers.max() + 1, N_VOXELS))[numbers]


def _slow(random: Random, count: int, width: int = N_VOXELS) -> Array:
    """AR(1) of 0.9, with variance 1."""
    return np.asarray(
        lfilter([0.19**0.5], [1, -0.9], random.normal(size=(50 + count, width)), 0)[50:]
    )


def slow_noise(random: Random) -> Callable[[int], Array]:
    return lambda count: 2 * _slow(random, count)


def _families(random: Random) -> Array:
    return np.repeat(np.arange(20), random.permutation([1] * 7 + [2] * 6 + [3] * 4 + [4, 4, 5]))


# One decoder for everyone, tested on new people


@design("Shuffled trials", 0.09)
def shuffled(random: Random) -> Drawn:
    return Drawn(trials(random, 12, [[0, 1] * 6] * 2))


@design("The same, with tuned LDA", 0.36, model="lda")
@design("The same, by forced choice", 0.36, metric="forced_choice")
@design("The same, by AUC", 0.36, metric="auc")
@design("Each subject has patterns of their own", 0.36)
def own_patterns(random: Random) -> Drawn:
    rows = trials(random, 12, [[0, 1] * 6] * 2)
    return Drawn(rows, pattern_of(random, rows, "subject", "label"))


@design("Own patterns, classes 4:1", 0.32)
def uneven_classes(random: Random) -> Drawn:
    rows = trials(random, 12, [[0, 0, 0, 0, 1] * 3] * 2)
    return Drawn(rows, pattern_of(random, rows, "subject", "label"))


@design("Own patterns, unequal runs, some subjects lack a class", 0.28)
def missing_class(random: Random) -> Drawn:
    rows = trials(random, 12, [[0, 1, 2] * 5, [0, 1, 2] * 2, [0, 1, 2]])
    rows = rows[(rows["subject"] > 2) | (rows["label"] != rows["subject"])]
    rows = rows[(rows["subject"] % 2 == 0) | (rows["run"] > 0)]
    return Drawn(rows, pattern_of(random, rows, "subject", "label"))


@design("Subjects differ in brain and in their mix of classes", 0.25)
def uneven_subjects(random: Random) -> Drawn:
    rows = trials(random, 12, [[0] * 20])
    counts = random.integers(2, 13, 12)[rows["subject"]]
    rows["label"] = (rows.groupby("subject").cumcount() < counts).astype(int)
    own = 0.5 * pattern_of(random, rows, "subject", "label")
    return Drawn(rows, own + pattern_of(random, rows, "subject"))


@design("Own patterns, cross-decoded both ways", 0.36, train_on="run=0", both_ways=True)
def both_ways(random: Random) -> Drawn:
    return own_patterns(random)


@design("Patients and controls at 1:2, in 2,000 voxels", 0.13)
def patients(random: Random) -> Drawn:
    return Drawn(_people(random.permutation([0, 0, 1] * 10)), n_voxels=2000)


@design("A diagnosis that changes in one subject", 0.33)
def converter(random: Random) -> Drawn:
    rows = trials(random, 24, [[0], [0]])
    rows["label"] = np.where(rows["subject"] == 0, rows["run"], rows["subject"] % 2)
    return Drawn(rows, pattern_of(random, rows, "subject"))


@design("Families of one to five share a brain and a label", 0.75)
def families(random: Random) -> Drawn:
    family = _families(random)
    rows = _people(random.permutation([0, 1] * 10)[family], family=family)
    return Drawn(rows, 2 * pattern_of(random, rows, "family"))


@design("Such families share a brain, and only a risk", 0.5)
def siblings(random: Random) -> Drawn:
    family = _families(random)
    risks = random.permutation([0.15, 0.85] * 10)[family]
    rows = _people((random.random(len(family)) < risks).astype(int), family=family)
    return Drawn(rows, 2 * pattern_of(random, rows, "family"))


@design("Such families share a brain, and part of a trait", 0.45, target="rating")
def heritable_trait(random: Random) -> Drawn:
    family = _families(random)
    traits = random.normal(size=20)[family] + 0.5 * random.normal(size=len(family))
    rows = _people(traits, family=family)
    return Drawn(rows, 2 * pattern_of(random, rows, "family"))


@design("The same, with `--split site`", 0.35, split="site")
@design("Sites of unequal size differ in brain and in prevalence", 0.35)
def sites(random: Random) -> Drawn:
    sizes, shares = [8, 8, 10, 12, 14, 16], random.permutation([0.25, 0.75] * 3)
    labels = [random.permutation(n) < share * n for n, share in zip(sizes, shares, strict=True)]
    rows = _people(np.concatenate(labels).astype(int), site=np.repeat(range(6), sizes))
    return Drawn(rows, 2 * pattern_of(random, rows, "site"))


@design("A rating with own patterns, and subjects' means", 0.3, target="rating")
def rating(random: Random) -> Drawn:
    rows = trials(random, 14, [[0] * 16])
    deviations = random.exponential(size=len(rows))
    rows["label"] = deviations + random.normal(size=14)[rows["subject"]]
    own = deviations[:, None] * pattern_of(random, rows, "subject")
    return Drawn(rows, own + pattern_of(random, rows, "subject"))


@design("Patients before and after, and controls, as three classes", 0.3)
def before_and_after(random: Random) -> Drawn:
    rows = trials(random, 20, [[0], [0]])
    rows["label"] = np.where(rows["subject"] % 2, 1 + rows["run"], 0)
    return Drawn(rows, pattern_of(random, rows, "subject"))


@design("Blocks in slow noise, with `--model connectivity`", 0.45, model="connectivity", block=8)
def half_windows(random: Random) -> Drawn:
    """A response fills half of each window, so an effect shows in the voxels' correlations."""
    return Drawn(trials(random, 10, [[0, 1] * 6]), slow_noise(random), (10, 4))


# One subject, tested on new runs


@design("Trials in blocks of one class, in slow noise", 0.35)
def blocks(random: Random) -> Drawn:
    rows = trials(random, 1, [[0, 1, 2, 3]] * 6)
    return Drawn(rows.loc[rows.index.repeat(6)], slow_noise(random), (2, 1))


@design("Classes in streaks of random length, in slow noise", 0.25)
def streaks(random: Random) -> Drawn:
    rows = trials(random, 1, [[0] * 32] * 5)
    rows["label"] = np.cumsum(random.random(len(rows)) < 0.25) % 2
    return Drawn(rows, slow_noise(random), (2, 1))


@design("The same events, with `--causal`", 0.2, block=3, causal=True)
@design("The same, as LSS betas", 0.35, samples="lss")
@design("Rapid events whose windows overlap, in slow noise", 0.2, block=3)
def rapid_events(random: Random) -> Drawn:
    return Drawn(trials(random, 1, [[0, 1] * 12] * 5), slow_noise(random), (2, 3))


@design("One run, with `--split time`", 0.28, split="time")
def one_run(random: Random) -> Drawn:
    return Drawn(trials(random, 1, [[0, 1] * 50]), slow_noise(random), (3, 1))


@design("A rating and slow noise both drift through the session", 0.4, target="rating")
def drifting(random: Random, n_subjects: int = 1, n_runs: int = 8) -> Drawn:
    rows = trials(random, n_subjects, [[0] * 20] * n_runs)
    rows["label"] = _slow(random, len(rows), 1)[:, 0] + 0.3 * random.normal(size=len(rows))
    return Drawn(rows, 2 * _slow(random, len(rows)))


@design("Each stimulus has a pattern, with `--split stimulus`", 0.3, split="stimulus")
def stimuli(random: Random, n_subjects: int = 1, n_runs: int = 4) -> Drawn:
    rows = trials(random, n_subjects, [list(range(24))] * n_runs).rename(
        columns={"label": "stimulus"}
    )
    rows["label"] = rows["stimulus"] % 2
    return Drawn(rows, pattern_of(random, rows, "stimulus"))


# A decoder for each subject, and a test of the group


@design("Shuffled trials in unequal runs", 0.14, within="subject")
def unequal_runs(random: Random) -> Drawn:
    rows = trials(random, 6, [[0, 1] * 10, [0, 1] * 4, [0, 1] * 2])
    return Drawn(rows, pattern_of(random, rows, "subject", "run"))


@design("Two sessions differ in brain and in their mix of classes", 0.2, within="subject")
def two_sessions(random: Random) -> Drawn:
    rows = trials(random, 6, [[0, 0, 0, 1] * 3] * 2 + [[0, 1, 1, 1] * 3] * 2)
    rows["session"] = rows["run"] // 2
    return Drawn(rows, pattern_of(random, rows, "subject", "session"))


@design(
    "Each session has its own patterns, with `--split session`",
    0.5,
    within="subject",
    split="session",
)
def session_patterns(random: Random) -> Drawn:
    rows = trials(random, 6, [[0, 1] * 6] * 4)
    rows["session"] = rows["run"] // 2
    return Drawn(rows, pattern_of(random, rows, "subject", "session", "label"))


@design(
    "A rating and slow noise both drift through the session", 0.3, within="subject", target="rating"
)
def drifting_group(random: Random) -> Drawn:
    return drifting(random, 6, 3)


@design(
    "Stimuli that all share, with `--split stimulus`",
    0.3,
    within="subject",
    split="stimulus",
    folds=3,
)
def shared_stimuli(random: Random) -> Drawn:
    return stimuli(random, 5, 1)


@design("The same, with `--causal`", 0.3, within="subject", causal=True)
@design("Blocks in a new order for each run, in slow noise", 0.3, within="subject")
def random_blocks(random: Random) -> Drawn:
    return Drawn(trials(random, 6, [[0, 1] * 4] * 2), slow_noise(random), (5, 3))


@design("All runs share one order of blocks, and a drift", 1.0, within="subject")
def shared_order(random: Random) -> Drawn:
    rows, drift = trials(random, 6, [[0] * 8] * 2), random.normal(size=N_VOXELS)
    rows["label"] = np.tile([0, 1, 2, 3, 3, 2, 1, 0], 12)
    return Drawn(rows, lambda count: np.outer(np.sin(np.linspace(0, 3, count)), drift), (5, 3))


# With --covariates: the brain follows a confound, and so does the label


def _confounded(random: Random, rows: pd.DataFrame, width: int = N_VOXELS) -> Drawn:
    """The confound correlates about 0.6 with the label, and is as strong as the noise."""
    labels = rows["label"].to_numpy(float)
    rows["confound"] = 0.6 * labels / labels.std() + 0.8 * random.normal(size=len(rows))
    return Drawn(rows, np.outer(rows["confound"], random.normal(size=width)), n_voxels=width)


@design("The same, in a single split", 0.5, covariates="confound", test_share=0.3)
@design("Patients are older", 0.4, covariates="confound")
def older_patients(random: Random) -> Drawn:
    return _confounded(random, _people(random.permutation([0, 1] * 25)))


@design("Older patients at 1:2, in 2,000 voxels", 0.15, covariates="confound")
def few_older_patients(random: Random) -> Drawn:
    return _confounded(random, _people(random.permutation([0, 0, 1] * 12)), 2000)


@design("A trait follows age, in families", 0.6, covariates="confound", target="rating")
def trait_of_age(random: Random) -> Drawn:
    family = _families(random)
    traits = random.normal(size=20)[family] + 0.5 * random.normal(size=len(family))
    drawn = _confounded(random, _people(traits, family=family))
    return Drawn(drawn.rows, drawn.nuisance + pattern_of(random, drawn.rows, "family"))


@design("Responses are slower in one class", 0.14, covariates="confound")
def slower_class(random: Random) -> Drawn:
    return _confounded(random, trials(random, 8, [[0, 1] * 8] * 2))


@design(
    "Responses are slower in one class, with `--covariates`",
    0.3,
    covariates="confound",
    within="subject",
)
def slower_trials(random: Random) -> Drawn:
    return _confounded(random, trials(random, 6, [[0, 1] * 8] * 2))
