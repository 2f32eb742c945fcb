"""`--learning-curve`: the draws, the scores, and the questions that take it."""

import nibabel as nib
import numpy as np
import pytest
from sklearn.linear_model import Ridge

import fmridecode as fd
from fmridecode.analyses.variations.learning_curve import LearningCurve
from fmridecode.config.settings import SplitSettings
from fmridecode.errors import InputError
from tests.support.people import edited, write_people, write_viewers
from tests.support.studies import AFFINE, NO_EVIDENCE, write_patterns

RIDGE = {"model": "ridge", "alpha": 20, "report": False, "quiet": True, **NO_EVIDENCE}


def draws(study, **options):
    split, curve = (
        study.make_split(study.settings.group(SplitSettings, **options)),
        LearningCurve(study),
    )
    return split, [curve.varied(study, split, case)[1].folds for case in curve.cases]


def test_each_point_is_scikit_learns_mean_over_the_draws():
    data, options = write_people(subjects=9, shared=0.25), {"where": "common=no", "folds": 3}
    options["learning_curve"] = [1, 3, 6]
    result = fd.train(data, **RIDGE | {"baselines": "gnb,correlation", "report": True}, **options)
    study = fd.open_study(data, **options)
    (x, _, subjects), labels, expected = study.arrays(), study.labels, []
    for size, folds in zip([1, 3, 6], draws(study, validation_share=0)[1], strict=True):
        assert {len(set(subjects[fold.train])) for fold in folds} == {size}
        fits = (Ridge(20).fit(x[fold.train], np.eye(4)[labels[fold.train]]) for fold in folds)
        pairs = zip(fits, folds, strict=True)
        expected.append(
            np.mean([m.predict(x[f.test]).argmax(1) == labels[f.test] for m, f in pairs])
        )
    curve = result.learning_curve.query("role == 'model'")
    assert curve["balanced_accuracy"].tolist() == pytest.approx(expected)
    assert expected[0] < expected[-1] == pytest.approx(result.metrics["test"]["balanced_accuracy"])
    assert curve[["low", "high"]].iloc[-1].tolist() == pytest.approx(
        result.metrics["test"]["balanced_interval"]
    )
    assert set(curve["n_events"]) == {9 * 16} and set(curve["unit"]) == {"subject"}
    others = result.learning_curve.query("role == 'baseline'").groupby("decoder")[
        "balanced_accuracy"
    ]
    assert others.mean().idxmax() == "correlation"
    drawn = result.exhibits()["learning_curve"].table["name"].unique()
    assert len(drawn) == 2 and "correlation" in drawn[1].lower()
    assert "From 3 to 6 it changes by" in result.verdict()[-1]


def test_draws_are_nested_have_every_class_and_keep_validation_inside():
    def diagnose(table):
        return table.assign(side=np.where(table["subject"].isin(["s0", "s1", "s2"]), "ill", "well"))

    data = edited(write_people(subjects=14), diagnose)
    study = fd.open_study(data, label_column="side", learning_curve="2,6")
    (split, (small, large)), subjects = draws(study), study.table["subject"].to_numpy()
    assert len(small) == 5 and len({tuple(fold.known) for fold in large}) > 1
    for few, more in zip(small, large, strict=True):
        assert set(few.known) < set(more.known) < set(split.folds[0].known)
        assert set(study.labels[few.train]) == {0, 1} and np.array_equal(
            few.test, split.folds[0].test
        )
        assert (len(set(subjects[more.train])), len(set(subjects[more.validation]))) == (5, 1)
    with pytest.raises(InputError, match="a draw of 1 subject has no sample of"):
        fd.train(data, **RIDGE, label_column="side", learning_curve=1)
    with pytest.raises(InputError, match="only 11 to learn from"):
        fd.train(data, **RIDGE, learning_curve="2,12")


def test_within_subjects_it_counts_runs():
    options = RIDGE | {"within": "subject", "learning_curve": "1,3", "baselines": "correlation"}
    result = fd.train(write_patterns("maps", 3, 4, 5), **options)
    curve = result.learning_curve.set_index(["decoder", "size"])["balanced_accuracy"]
    assert set(result.learning_curve["unit"]) == {"run"} and len(curve) == 4
    assert curve["ridge", 1] < curve["ridge", 3] == pytest.approx(result.metrics["group"]["mean"])


@pytest.mark.slow
def test_calibration_and_alignment_keep_their_baselines_along_it():
    options = {"hyperalign": "procrustes", "hyperalign_on": "common=yes", "calibrate": "run=1"}
    result = fd.train(write_people(turned=1.0), **RIDGE, **options, learning_curve="1,5")
    curve = result.learning_curve.query("size == 5").set_index("decoder")["balanced_accuracy"]
    for name in ("group_only", "own_only", "unaligned"):
        assert curve[name] == pytest.approx(result.metrics["baselines"][name]["balanced_accuracy"])


@pytest.mark.slow
def test_regions_and_searchlights_take_it():
    data = write_viewers(shape=(4, 4, 3))
    nib.save(nib.Nifti1Image(np.ones((4, 4, 3), np.int16), AFFINE), "atlas.nii")
    options = RIDGE | {
        "task": "objects",
        "hrf_delay": 0,
        "learning_curve": "2,4",
        "permutations": 0,
    }
    del options["baselines"]
    alone = fd.train(data, **options, baselines="none", folds="all").learning_curve
    regions = fd.rois(data, atlas="atlas.nii", **options)
    spheres = fd.searchlight(data, radius=30, **options)
    for result in (regions, spheres):
        ours = result.learning_curve["balanced_accuracy"]
        np.testing.assert_allclose(ours, alone["balanced_accuracy"], atol=1e-4)
        assert "from 2 subjects" in result.verdict()[-1].replace("two", "2")


@pytest.mark.slow
def test_a_pretrained_net_stands_beside_one_from_scratch():
    options = {"quiet": True, "report": False, "where": "common=no", **NO_EVIDENCE}
    source = write_people("source", subjects=12, shared=0.5, first=20)
    first = fd.train(source, model="linear", epochs=30, learning_rate=0.02, **options)
    result = fd.train(
        write_people(subjects=3, shared=0.5),
        from_model=first.folder, epochs=1, learning_curve=2, **options,
    )  # fmt: skip
    curve = result.learning_curve.set_index("decoder")["balanced_accuracy"]
    assert curve["net"] > 0.75 > 0.6 > curve["scratch"]
