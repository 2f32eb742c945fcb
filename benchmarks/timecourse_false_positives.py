"""False positives and power of `timecourse`: python -m benchmarks.timecourse_false_positives

The studies are simulated runs of `null_studies`, in four regions and at seven lags. A discovery is
any lag with a corrected p up to 0.05. It fails if a test is significantly above 5%, after Holm's
correction.
"""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import fmridecode as fd
from benchmarks.error_rates import Case, Outcomes, report_error_rates
from benchmarks.null_studies import DESIGNS, Random, write
from fmridecode.inference.corrections import CORRECTIONS

_PERMUTATIONS = 99
# A design of `null_studies`, what it is called here, its effect and its options.
_CHOSEN: dict[str, tuple[str, str, float, dict[str, Any]]] = {
    "rapid_events": ("rapid_events", "One subject: rapid events, whose lags overlap", 0.25, {}),
    "blocks": ("blocks", "One subject: trials in blocks of one class", 0.5, {}),
    "one_run": ("one_run_by_time", "One run, with `--split time`", 0.45, {"split": "time"}),
    "pooled": ("random_blocks_each", "Six subjects, tested on new people", 0.6, {}),
    "flips": (
        "random_blocks_each",
        "Six subjects alone, by sign flips",
        0.9,
        {"within": "subject", "permutations": 0},
    ),
}


def outcomes(
    name: str, effect: float, own: dict[str, Any], random: Random, has_effect: bool
) -> Outcomes:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = write(DESIGNS[name].draw(random), effect * has_effect, random, folder)
        study = fd.open_study(data, cache=folder / "cache", mask=folder / "mask.nii", threads=1)
        options = {"atlas": folder / "atlas.nii", "lags": (-2, 10), "controls": "none"}
        options |= {"permutations": _PERMUTATIONS, "seed": random.integers(2**31)} | own
        ask = partial(fd.timecourse, study, quiet=True, report=False, **options)
        results = {how: ask(correction=how, out=folder / how) for how in CORRECTIONS}
        return {f"`{how}`": own.metrics["test"]["n_significant"] for how, own in results.items()}


CASES = {
    name: Case(about, "In slow noise", partial(outcomes, design, effect, options))
    for name, (design, about, effect, options) in _CHOSEN.items()
}


def discoveries(name: str, number: int, has_effect: bool = False) -> Outcomes:
    return CASES[name].drawn(name, number, has_effect)


if __name__ == "__main__":
    report_error_rates(CASES, discoveries, __doc__, n_with_effect=25)
