"""False positives and power of `group`, the corrections and the bootstrap.

    python -m benchmarks.group_false_positives

Every study is simulated. A discovery is any place with a corrected p up to 0.05. It fails if a test
is significantly above 5%, after Holm's correction.
"""

from __future__ import annotations

import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage, stats

import fmridecode as fd
from benchmarks.error_rates import Case, Outcomes, report_error_rates
from benchmarks.null_studies import DESIGNS, write
from fmridecode.analyses.group.design import design_of
from fmridecode.analyses.group.questions import question_of
from fmridecode.analyses.group.subjects import Subjects
from fmridecode.analyses.trained_models.stable_weights import stable_weights
from fmridecode.config.settings import Settings
from fmridecode.inference.corrections import ALPHA, CORRECTIONS, correction_for
from fmridecode.inference.group_effects import GroupTest
from fmridecode.records import Array
from fmridecode.spaces.geometry import sharing_faces

Random = np.random.Generator
SHAPE, _PERMUTATIONS, _DRAWS = (8, 8, 8), 59, 200
ONE_PLACE, PLAIN = "One place", "One place, uncorrected"
_VOXELS = np.indices(SHAPE).reshape(3, -1).T
_FAMILIES = np.repeat(np.arange(20), [1] * 7 + [2] * 6 + [3] * 4 + [4, 4, 5])
# Where an effect is planted: a sphere of 81 voxels around the place that is tested alone.
_BLOB = np.linalg.norm(_VOXELS - 2, axis=1) <= 2.6
_CENTRE = int(np.ravel_multi_index((2, 2, 2), SHAPE))
_QUIET = {"quiet": True, "report": False}


CASES: dict[str, Case] = {}


def smooth_noise(random: Random, count: int, shape: tuple[int, ...] = SHAPE) -> Array:
    """(count, voxels) of variance 1, with a FWHM of about 2.5 voxels."""
    noise = ndimage.gaussian_filter(random.normal(size=(count, *shape)), (0, 1, 1, 1), mode="wrap")
    return np.asarray(noise.reshape(count, -1) / noise.std())


def _near_ceiling(random: Random, count: int) -> Array:
    """Accuracies of 48 trials about 0.88, which are skewed and tied; in units of their spread."""
    accuracies = random.binomial(48, stats.norm.cdf(1.3 + 0.5 * smooth_noise(random, count)))
    return np.asarray((accuracies - accuracies.mean()) / accuracies.std())


def of_maps(about: str, size: float, **options: Any) -> Callable[[Any], Any]:
    """Register what draws the subjects' columns and their maps of scores."""

    def register(draw: Callable[[Random], tuple[dict[str, Array], Array]]) -> Any:
        def outcomes(random: Random, has_effect: bool) -> Outcomes:
            columns, maps = draw(random)
            x = columns["x"] / columns["x"].std() if "x" in columns else np.ones(len(maps))
            return _group_tests(columns, maps + has_effect * size * np.outer(x, _BLOB), options)

        CASES[draw.__name__] = Case(about, "`group`, on maps", outcomes, n_null=400)
        return draw

    return register


def _group_tests(columns: dict[str, Array], maps: Array, options: dict[str, Any]) -> Outcomes:
    """What `group` does once it has read its files."""
    names = [str(number) for number in range(len(maps))]
    subjects = Subjects(pd.DataFrame({"subject": names, "run": names, "group": None} | columns))
    settings = Settings(**options)
    design = design_of(question_of(settings, is_paired=True), settings, subjects, names)
    draws = design.scheme, _PERMUTATIONS, zlib.crc32(maps.tobytes()) // 2
    test, alone = (GroupTest(design.effect, own) for own in (maps, maps[:, [_CENTRE]]))
    outcomes = {
        PLAIN: alone.estimates.p[0] <= ALPHA,
        ONE_PLACE: alone.corrected(correction_for(settings), *draws)[0] <= ALPHA,
    }
    for name in CORRECTIONS:
        correction = correction_for(settings.replace(correction=name), sharing_faces(_VOXELS))
        outcomes[f"`{name}`"] = test.corrected(correction, *draws).min() <= ALPHA
    return outcomes


def _patients(count: int = 8, total: int = 30) -> Array:
    return (np.arange(total) < count).astype(float)


@of_maps("8 patients, whose SD is three times that of 22 controls", 1.6, between="x")
def noisy_patients(random: Random) -> tuple[dict[str, Array], Array]:
    return {"x": _patients()}, smooth_noise(random, 30) * (1 + 2 * _patients()[:, None])


@of_maps("8 patients and 22 controls near the ceiling", 0.6, between="x")
def skewed_groups(random: Random) -> tuple[dict[str, Array], Array]:
    return {"x": _patients()}, _near_ceiling(random, 30)


def _heritable(random: Random) -> Array:
    shared = smooth_noise(random, 20)[_FAMILIES]
    return np.asarray((2 * shared + smooth_noise(random, len(_FAMILIES))) / 5**0.5)


@of_maps("Families of one to five share their maps, and a risk", 0.6, between="x")
def families_at_risk(random: Random) -> tuple[dict[str, Array], Array]:
    risks = random.permutation([0.1, 0.9] * 10)[_FAMILIES]
    is_patient = (random.random(len(risks)) < risks).astype(float)
    return {"x": is_patient, "group": _FAMILIES}, _heritable(random)


@of_maps("Sites differ in mean, variance and prevalence", 1.0, between="x")
def sites(random: Random) -> tuple[dict[str, Array], Array]:
    site, x = (
        np.repeat([0, 1, 2], [8, 12, 16]),
        [*_patients(6, 8), *_patients(4, 12), *_patients(3, 16)],
    )
    maps = smooth_noise(random, 36) * np.array([2, 1, 1])[site, None]
    return {"x": np.array(x), "site": site}, maps + 2 * smooth_noise(random, 3)[site]


@of_maps("Patients are older, with `--covariates`", 0.7, between="x", covariates="age")
def older_group(random: Random) -> tuple[dict[str, Array], Array]:
    age = 1.5 * _patients(12) + random.normal(size=30)
    maps = smooth_noise(random, 30) + np.outer(age, smooth_noise(random, 1))
    return {"x": _patients(12), "age": age}, maps


@of_maps("Correlation: skewed behaviour, scores near the ceiling", 0.7, correlate="x")
def skewed_behaviour(random: Random) -> tuple[dict[str, Array], Array]:
    return {"x": random.exponential(size=30)}, _near_ceiling(random, 30)


@of_maps("Correlation: patients vary twice as much in both", 1.1, correlate="x")
def mixed_sample(random: Random) -> tuple[dict[str, Array], Array]:
    spread = 1 + _patients()
    return {"x": spread * random.normal(size=30)}, spread[:, None] * smooth_noise(random, 30)


@of_maps("Correlation: families share maps and behaviour", 0.7, correlate="x")
def heritable_behaviour(random: Random) -> tuple[dict[str, Array], Array]:
    x = random.normal(size=20)[_FAMILIES] + 0.5 * random.normal(size=len(_FAMILIES))
    return {"x": x, "group": _FAMILIES}, _heritable(random)


@of_maps("Paired: 14 subjects of unequal variance", 1.1)
def pairs(random: Random) -> tuple[dict[str, Array], Array]:
    return {}, (1 + _patients(4, 14)[:, None]) * smooth_noise(random, 14)


@of_maps("Paired: families share their differences", 0.7)
def related_pairs(random: Random) -> tuple[dict[str, Array], Array]:
    return {"group": _FAMILIES}, _heritable(random)


@contextmanager
def _study(rows: pd.DataFrame, values: Array, shape: tuple[int, ...]) -> Iterator[tuple[Any, Path]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, cube = Path(scratch), values.T.reshape(*shape, -1).astype(np.float32)
        nib.Nifti1Image(cube, np.diag([3.0, 3, 3, 1])).to_filename(folder / "maps.nii")
        rows.assign(map="maps.nii", index=rows.index).to_csv(folder / "data.csv", index=False)
        yield fd.open_study(folder / "data.csv", cache=folder / "cache", threads=1), folder


def _searchlights(random: Random, has_effect: bool, n_subjects: int, **options: Any) -> Outcomes:
    """The whole command, on betas in smooth noise whose strength differs between subjects."""
    shape = (6, 6, 6)
    keys = [range(n_subjects), range(3), range(4), ["a", "b"]]
    rows = pd.MultiIndex.from_product(keys, names=["subject", "run", "trial", "condition"])
    rows = rows.to_frame(index=False).sample(frac=1, random_state=random, ignore_index=True)
    values = smooth_noise(random, len(rows), shape) * (1 + rows[["subject"]].to_numpy() % 2)
    is_near = np.linalg.norm(np.indices(shape).reshape(3, -1).T - 1, axis=1) <= 2.3
    pattern = 0.45 * has_effect * is_near * random.normal(size=len(is_near))
    values += np.outer(rows["condition"] == "a", pattern)
    options |= {"within": "subject", "radius": 3, "controls": "none", **_QUIET}
    with _study(rows, values, shape) as (study, folder):
        results = {
            f"`{name}`": fd.searchlight(study, correction=name, out=folder / name, **options)
            for name in ("cluster", "tfce", "fdr")
        }
    return {test: result.metrics["test"]["n_significant"] > 0 for test, result in results.items()}


CASES["sign_flips"] = Case(
    "8 subjects, by sign flips", "`searchlight`", lambda *given: _searchlights(*given, 8)
)
CASES["permutations"] = Case(
    "3 subjects, by permutations",
    "`searchlight`",
    lambda *given: _searchlights(*given, 3, permutations=_PERMUTATIONS),
)


@contextmanager
def _null_study(name: str, random: Random, effect: float) -> Iterator[tuple[Any, Path]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, options = Path(scratch), DESIGNS[name].options | {"threads": 1}
        data = write(DESIGNS[name].draw(random), effect, random, folder)
        yield (
            fd.open_study(data, cache=folder / "cache", mask=folder / "mask.nii", **options),
            folder,
        )


def _pooled_regions(random: Random, has_effect: bool) -> Outcomes:
    """An effect is a random pattern, which is stronger in one of the regions by chance."""
    with _null_study("shuffled", random, 0.5 * has_effect) as (study, folder):
        options = {"atlas": folder / "atlas.nii", "permutations": 0, "controls": "none"}
        regions = fd.rois(study, out=folder / "rois", **options, **_QUIET)
        names = list(regions.group["region"][:2])
        row = fd.group(regions, regions=names, out=folder / "group", **_QUIET).group.iloc[0]
    return {PLAIN: row["p"] <= ALPHA, ONE_PLACE: row["p_fwe"] <= ALPHA}


CASES["pooled_regions"] = Case(
    "Paired: two regions, whose decoders learned from the other subjects",
    "`rois`, then `group`",
    _pooled_regions,
)


# How many of 12 subjects have each region.
_PRESENT = (12, 12, 9, 6, 3, 1)


def _missing_regions(random: Random, has_effect: bool) -> Outcomes:
    """Each subject has an atlas of their own, and every run a pattern of its own."""
    affine, rows = np.diag([3.0, 3, 3, 1]), []
    has = np.array([random.permutation(12) < count for count in _PRESENT]).T
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for subject, regions in enumerate(has):
            labels = random.permuted(np.tile([*"aabb"], (4, 1)), axis=1)
            values = random.normal(size=(6, 4, 2, 4, 4)) + random.normal(size=(6, 4, 2, 4, 1))
            values += 0.45 * has_effect * random.normal(size=(6, 4, 2, 1, 1)) * (labels == "a")
            atlas = (np.arange(1, 7) * regions)[:, None, None] * np.ones((6, 4, 2))
            for name, array in (("maps", values.reshape(6, 4, 2, 16)), ("atlas", atlas)):
                nib.Nifti1Image(array, affine).to_filename(folder / f"{name}{subject}.nii")
            rows += [(f"maps{subject}.nii", n, subject, n // 4, labels.flat[n]) for n in range(16)]
        columns = ["map", "index", "subject", "run", "condition"]
        pd.DataFrame(rows, columns=columns).to_csv(folder / "maps.csv", index=False)
        options = {"atlas": folder / "atlas{subject}.nii", "within": "subject", "threads": 1}
        options |= {"controls": "none", "cache": folder / "cache", "seed": random.integers(2**31)}
        results = {
            test: fd.rois(folder, permutations=count, out=folder / test, **options, **_QUIET)
            for test, count in (("Permutations", 99), ("Sign flips", 0))
        }
    return {test: result.metrics["test"]["n_significant"] > 0 for test, result in results.items()}


CASES["missing_regions"] = Case(
    "Of 12 subjects, 12, 12, 9, 6, 3 and 1 have the six regions",
    "`rois --within subject`",
    _missing_regions,
    n_null=400,
)


def _bootstrap(name: str, about: str, effect: float, **model: Any) -> None:
    def outcomes(random: Random, has_effect: bool) -> Outcomes:
        with _null_study(name, random, effect * has_effect) as (study, folder):
            options = {"baselines": "none", "controls": "none", "out": folder / "train"}
            result = fd.train(study, **options, **model, **_QUIET)
            p_fdr = stable_weights(result, study, _DRAWS).p_fdr[:, 0]
            return {"Any stable weight": p_fdr.min() <= ALPHA}

    CASES[f"bootstrap_{name}"] = Case(about, "`explain --bootstrap`", outcomes)


_RIDGE = {"model": "ridge", "alpha": 100}
_bootstrap("own_patterns", "12 subjects with patterns of their own, in 40 voxels", 0.7, **_RIDGE)
_bootstrap("patients", "Patients and controls at 1:2, in 2,000 voxels; tuned LDA", 0.7, model="lda")
_bootstrap("siblings", "Families share a brain and a risk", 2.0, **_RIDGE)
_bootstrap("older_patients", "Patients are older, with `--covariates`", 0.8, **_RIDGE)


def discoveries(name: str, number: int, has_effect: bool = False) -> Outcomes:
    return CASES[name].drawn(name, number, has_effect)


if __name__ == "__main__":
    report_error_rates(CASES, discoveries, __doc__, n_with_effect=40, uncounted=[PLAIN])
