import numpy as np
import pandas as pd
import pytest

import fmridecode as fd
from benchmarks.calibration import outcomes, with_lda
from fmridecode.analyses.evidence.audit import audit
from fmridecode.inference.folds import Fold
from tests.support.studies import bids_run


@pytest.mark.parametrize("name", ["svm", "lda"])
def test_a_baseline_is_that_decoder_on_all_that_the_net_had(trained, simulated, quick, name):
    alone = quick(simulated, model=name, report=False)
    found = trained.metrics["baselines"][name]
    known = trained.splits["run"][trained.splits["part"] != "test"]
    assert set(alone.splits["run"][alone.splits["part"] == "train"]) == set(known)
    assert found["confusion"] == alone.metrics["test"]["confusion"]
    assert found["choices"][0]["alpha"] == pytest.approx(alone.record["folds"][0]["alpha"])
    assert found["difference"] == pytest.approx(trained.accuracy - alone.accuracy)


def tripped(result):
    controls = result.metrics["controls"]
    assert set(controls) == {"motion", "outside_brain", "time"}
    return {name for name, control in controls.items() if control["warning"]}


def test_a_fixed_order_trips_time(trained):
    assert tripped(trained) == {"time"}


@pytest.mark.parametrize("moving", [False, True])
@pytest.mark.slow
def test_motion_trips_only_where_it_carries_the_label(quick, moving):
    design = {"effect": 0, "motion_effect": 1} if moving else {}
    data = fd.simulate("d", subjects=8, resolution=16, order="random", **design)
    result = quick(
        data, model="lda", report=False, controls="motion,outside_brain,time", test_share=0.4
    )
    assert "motion" in tripped(result) if moving else not tripped(result)


def test_a_real_effect_has_the_smallest_p(trained):
    found = trained.metrics["permutation"]
    assert (found["n"], found["p"], found["retrained"]["p"]) == (99, 0.01, 0.01)


@pytest.mark.parametrize("folds", [None, 3])
@pytest.mark.slow
def test_no_signal_is_seldom_significant(folds):
    """At the nominal rates, 5 misses in 24 studies have a chance below 1%."""
    found = []
    for seed in range(24):
        random = np.random.default_rng(seed)
        for subject in "123456":
            order = random.permutation([*"abcde"] * 2)
            events = [(10 * n, 8, name) for n, name in enumerate(order)]
            wandering = 1000 + random.normal(size=(4, 3, 2, 60)).cumsum(axis=-1)
            bids_run(f"d{seed}", subject, data=wandering, events=events)
        found.append(outcomes(with_lda(f"d{seed}", folds, seed=seed, controls="none")))
    counts = pd.DataFrame(found).sum()
    assert counts["p ≤ 0.05"] <= 4 and counts["retrained p ≤ 0.05"] <= 4
    assert counts["interval covers chance"] >= 20


def test_the_audit_finds_what_is_shared():
    table = pd.DataFrame({"run": [*"abc"], "subject": [*"112"], "group": None})
    found = audit([Fold(1, *np.arange(3)[:, None])], table, {"a": "x", "b": "y", "c": "x"})
    assert found == {"groups": None, "subjects": ["1"], "runs": [], "images": ["x"]}
