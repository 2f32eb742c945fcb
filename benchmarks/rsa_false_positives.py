"""False positives and power of `rsa`: python -m benchmarks.rsa_false_positives

Every study is simulated: maps of 8 conditions in 40 voxels, whose noise differs in size and has an
offset in each run. There are two models. A discovery is any region or centre with a corrected p up
to 0.05. It fails if a test is significantly above 5%, after Holm's correction.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import fmridecode as fd
from benchmarks.error_rates import Case, Outcomes, report_error_rates
from benchmarks.null_studies import N_VOXELS, Drawn, Random, write
from fmridecode.inference.corrections import CORRECTIONS

FLIPS, PERMUTED, COMPARED, DISTANCE = "Sign flips", "Permutations", "Two models", "Mean distance"
# What the default avoids, and so is shown and not counted.
BIASED = "Sign flips, `--distance correlation`"
_CONDITIONS, _PERMUTATIONS = 8, 99
# A model has 35 relabellings, which in one subject are too few for several tests.
_ALONE = {"atlas": None, "model_rdms": "column:half"}


@dataclass(frozen=True)
class Design:
    """The conditions are a 2 × 4 design. `half`, `parity` and `number` are columns, and models."""

    about: str
    subjects: int = 7
    runs: int = 4
    repeats: int = 1
    # The size of patterns that are each subject's own, and so follow no model.
    own_patterns: float = 0.0
    family_size: int = 1
    missing_share: float = 0.0
    # Among so many sets of runs the conditions are shared out, by their parity.
    run_sets: int = 1
    # Of the noise of successive conditions, whose order is then the same in all runs.
    autocorrelation: float = 0.0
    # Of the noise of the first two conditions, as if they had fewer trials.
    noisier: float = 1.0
    is_searchlight: bool = False
    # The standard deviation of the pattern of `half` that the power is measured with.
    effect: float = 0.38
    options: dict[str, Any] = field(default_factory=dict)


DESIGNS = {
    "noise": Design("Seven subjects, four runs"),
    "two_runs": Design("Two runs", runs=2, effect=0.5),
    "trials": Design(
        "Two runs of trial betas, with `--noise shrinkage`",
        runs=2,
        repeats=3,
        options={"noise": "shrinkage"},
    ),
    "own_geometry": Design(
        "Each subject has a geometry of their own", own_patterns=0.7, effect=0.45
    ),
    "cosine": Design(
        "The same, by the cosine", own_patterns=0.7, effect=0.45, options={"similarity": "cosine"}
    ),
    "families": Design(
        "Six pairs of twins share a geometry; tau-a",
        subjects=12,
        own_patterns=0.7,
        family_size=2,
        effect=0.45,
        options={"similarity": "tau-a"},
    ),
    "missing": Design(
        "Runs lack a fifth of the conditions, and subjects some", missing_share=0.2, effect=0.5
    ),
    "shared_out": Design(
        "Alternate runs have half of the conditions; a graded model",
        run_sets=2,
        effect=0.8,
        options={"model_rdms": "column:half,column:number"},
    ),
    "fixed_order": Design("One order in all runs, in slow noise", autocorrelation=0.6),
    "fixed_order_alone": Design(
        "The same, in one subject and the whole mask",
        1,
        autocorrelation=0.6,
        effect=0.5,
        options=_ALONE,
    ),
    "noisier": Design(
        "Two conditions have twice the noise; Pearson's r",
        noisier=2.0,
        options={"similarity": "pearson"},
    ),
    "one_subject": Design(
        "One subject and model, in the whole mask", 1, own_patterns=0.3, effect=0.5, options=_ALONE
    ),
    "searchlight": Design("Seven subjects, four runs", is_searchlight=True),
}


def drawn(design: Design, random: Random, effect: float) -> Drawn:
    shape = design.subjects, design.runs, design.repeats, _CONDITIONS
    subject, run, _, label = np.indices(shape).reshape(4, -1)
    rho = design.autocorrelation
    noise = random.normal(size=(*shape[:3], 20 + _CONDITIONS, N_VOXELS))
    noise = lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=3)[:, :, :, 20:]
    noise = noise.reshape(-1, N_VOXELS) * np.where(label < 2, design.noisier, 1)[:, None]
    values = noise * random.uniform(0.3, 2, (design.subjects, N_VOXELS))[subject]
    values += 2 * random.normal(size=(design.subjects, design.runs, N_VOXELS))[subject, run]
    family = subject // design.family_size
    values += (
        design.own_patterns
        * random.normal(size=(design.subjects, _CONDITIONS, N_VOXELS))[family, label]
    )
    values += effect * random.normal(size=(design.subjects, 2, N_VOXELS))[subject, label // 4]
    rows = pd.DataFrame({"subject": subject, "run": run, "label": label, "family": family})
    rows["number"] = label
    rows = rows.assign(
        half=np.array(["x", "y"])[label // 4], parity=np.array(["x", "y"])[label % 2]
    )
    is_kept = random.random(len(rows)) >= design.missing_share
    is_kept &= run % design.run_sets == label % design.run_sets
    is_kept &= (label != subject) | (subject % 2 == 0) | (not design.missing_share)
    return Drawn(rows[is_kept], values[is_kept])


def outcomes(design: Design, random: Random, has_effect: bool) -> Outcomes:
    with tempfile.TemporaryDirectory() as scratch:
        folder, effect = Path(scratch), design.effect * has_effect
        data = write(drawn(design, random, effect), 0.0, random, folder)
        study = fd.open_study(data, cache=folder / "cache", mask=folder / "mask.nii", threads=1)
        options = {"model_rdms": "column:half,column:parity", "seed": random.integers(2**31)}
        options |= {"radius": 4.5} if design.is_searchlight else {"atlas": folder / "atlas.nii"}
        options |= {"out": folder / "out", "overwrite": True, "quiet": True, "report": False}
        ask = partial(fd.rsa, study, **options | design.options)
        return dict((_of_spheres if design.is_searchlight else _of_regions)(design, ask))


def _found(result: fd.RsaResult, test: str = "test") -> bool:
    return bool(result.metrics[test]["n_significant"])


def _of_regions(design: Design, ask: Callable[..., Any]) -> Iterator[tuple[str, bool]]:
    if design.subjects > 1:
        yield FLIPS, _found(result := ask())
        yield COMPARED, _found(result, "comparison")
    yield PERMUTED, _found(ask(permutations=_PERMUTATIONS))
    if design.subjects > 1 and not design.own_patterns:
        yield DISTANCE, _found(ask(model_rdms=[]))
    if design.subjects > 1 and design.autocorrelation:
        yield BIASED, _found(ask(distance="correlation"))


def _of_spheres(design: Design, ask: Callable[..., Any]) -> Iterator[tuple[str, bool]]:
    for name in CORRECTIONS:
        yield f"{FLIPS}, `{name}`", _found(result := ask(correction=name))
        yield f"{COMPARED}, `{name}`", _found(result, "comparison")
        yield f"{PERMUTED}, `{name}`", _found(ask(correction=name, permutations=_PERMUTATIONS))


CASES = {
    name: Case(
        own.about,
        "A searchlight in seven subjects" if own.is_searchlight else "In four regions",
        partial(outcomes, own),
        is_whole_table=own.is_searchlight,
    )
    for name, own in DESIGNS.items()
}


def discoveries(name: str, number: int, has_effect: bool = False) -> Outcomes:
    return CASES[name].drawn(name, number, has_effect)


if __name__ == "__main__":
    report_error_rates(CASES, discoveries, __doc__, n_with_effect=25, uncounted=[BIASED])
