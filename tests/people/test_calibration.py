"""`--calibrate`: what is learned from, what stands beside it, and what is refused."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import fmridecode as fd
from fmridecode.errors import InputError
from fmridecode.inference.time_folds import overlapping
from tests.support.people import edited, write_people, write_viewers
from tests.support.studies import NO_EVIDENCE, write_events, write_manifest

RIDGE = {"model": "ridge", "alpha": 20, "report": False, "quiet": True, "folds": 3, **NO_EVIDENCE}
OPTIONS = RIDGE | {"calibrate": "run=1", "where": "common=no"}


def scores(result, metric="balanced_accuracy"):
    each = {"model": result.metrics["test"]} | result.metrics["baselines"]
    return {name: own[metric] for name, own in each.items()}


def test_the_baselines_are_scikit_learns_on_the_group_and_on_the_person():
    data = write_people(shared=0.25, own=0.35)
    result, study = fd.train(data, **OPTIONS), fd.open_study(data, where="common=no")
    (x, y, subjects), first = study.arrays(), study.table["run"].str.endswith("1").to_numpy()
    hits, onehot = {"group_only": [], "own_only": []}, np.eye(4)[study.labels]
    for _, fold in result.splits.groupby("fold"):
        tested = set(fold["subject"][fold["part"] == "test"])
        assert set(fold["subject"][fold["part"] == "calibration"]) == tested
        for me in (subjects == name for name in tested):
            sources = {"group_only": ~np.isin(subjects, [*tested]), "own_only": me & first}
            for name, rows in sources.items():
                guess = Ridge(20).fit(x[rows], onehot[rows]).predict(x[me & ~first]).argmax(axis=1)
                hits[name].append(np.mean(np.array(study.classes)[guess] == y[me & ~first]))
    assert {name: scores(result)[name] for name in hits} == pytest.approx(
        {name: np.mean(own) for name, own in hits.items()}
    )
    assert result.predictions["run"].str.endswith("run-2").all()
    assert result.metrics["test"]["n"] == 6 * 8
    assert result.record["audit"]["subjects"] == []


@pytest.mark.parametrize(("signal", "useful"), [("shared", "group_only"), ("own", "own_only")])
def test_the_weights_follow_whichever_source_has_the_patterns(signal, useful):
    result = fd.train(
        write_people(subjects=9, **{signal: 0.45 + 0.3 * (signal == "own")}), **OPTIONS
    )
    share = np.mean([fold["own_share"] for fold in result.record["folds"]])
    assert share > 0.7 if signal == "own" else share < 0.4
    assert scores(result)["model"] > max(0.7, scores(result)[useful] - 0.06)


@pytest.mark.parametrize(
    "options",
    [{"calibrate": "run=1", "where": "common=no"}]
    + [{"hyperalign": name, "hyperalign_on": "common=yes"} for name in ("procrustes", "srm")],
    ids=["calibrate", "procrustes", "srm"],
)
def test_a_test_samples_label_and_values_change_no_other_prediction(options):
    data, options = write_people(shared=0.3, turned=0.5), RIDGE | options
    options |= {"folds": None, "test_share": 0.34, "alpha": None}
    before = fd.train(data, **options).predictions
    row = 40 * int(before["subject"].iloc[-1][1:]) + 20 + before["event"].iloc[-1]
    values = np.load(path := data.with_name("maps.npy"))
    values[row] = 50 * values[row, ::-1]
    np.save(path, values)
    data = edited(data, lambda t: t.assign(condition=t["condition"].mask(t.index == row, "a")))
    after = fd.train(data, **options).predictions
    assert after["true"].iloc[-1] != before["true"].iloc[-1]
    gaps = np.abs(after.filter(like="d_") - before.filter(like="d_")).max(axis=1)
    assert gaps.iloc[-1] > 0.01 and gaps.iloc[:-1].max() < 1e-4


def test_one_test_subjects_calibration_serves_nobody_else():
    data, options = write_people(own=0.7), OPTIONS | {"folds": None, "test_share": 0.34}
    before = fd.train(data, **options).predictions
    name = before["subject"].iloc[0]

    def swap(table):
        swapped = table["condition"].replace({"a": "b", "b": "a"})
        is_own = (table["subject"] == name) & (table["run"] == "1")
        return table.assign(condition=table["condition"].mask(is_own, swapped))

    gaps = np.abs(fd.train(edited(data, swap), **options).predictions["d_a"] - before["d_a"])
    assert (
        gaps[before["subject"] == name].max() > 0.1 > 1e-4 > gaps[before["subject"] != name].max()
    )


def test_the_permutation_test_scores_the_model_itself_and_finds_patterns_of_ones_own():
    result = fd.train(write_people(own=0.8), **OPTIONS, permutations=99)
    test = result.metrics["permutation"]["retrained"]
    assert test["balanced_accuracy"] == pytest.approx(scores(result)["model"])
    assert test["p"] == 0.01 and "outside the calibration" in test["permuted"]
    assert result.table("permutations")["retrained"].mean() == pytest.approx(0.25, abs=0.04)


def test_a_persons_mean_value_is_not_taken_for_decoding():
    """It differs between people by more than within them, and the maps are noise."""
    result = fd.train(write_people(subjects=12), **OPTIONS, target="value")
    assert max(scores(result, "r").values()) < 0.35
    real = fd.train(write_people("real", own=1.2), **OPTIONS, target="value")
    assert real.metrics["test"]["within_subject_r"] > 0.7


@pytest.mark.slow
def test_an_estimator_and_the_other_baselines_are_calibrated_too():
    options = OPTIONS | {"model": LogisticRegression(), "alpha": None, "baselines": "correlation"}
    got = scores(fd.train(write_people(own=0.8), **options))
    assert min(got["model"], got["correlation"], got["own_only"]) > 0.8 > 0.5 > got["group_only"]


def test_a_subject_without_every_class_is_learned_from_but_not_tested():
    def without(table):
        return table.query("not (subject == 's2' and run == '1' and condition == 'a')")

    result = fd.train(edited(write_people(), without), **OPTIONS)
    assert set(result.predictions["subject"]) == {"s0", "s1", "s3", "s4", "s5"}
    assert any("s2 has no calibration samples" in said for said in result.metrics["warnings"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibrate": "run=3"}, "matches no sample. Choose from: 1, 2"),
        ({"calibrate": "phase=a"}, "no such column"),
        ({"calibrate": "run=1,2"}, "leaves no sample to test"),
        ({"calibrate": "condition=a"}, "no subject's calibration samples have every class"),
        ({"split": "run"}, "is for new people"),
        ({"within": "subject"}, "cannot go with --within"),
        ({"label_column": "side"}, "would give it away"),
        ({"calibrate": "half=1"}, "would then decode even noise"),
        ({"train_on": "subject=s0,s1", "both_ways": True}, "one direction"),
    ],
)
def test_what_would_mean_nothing_is_refused(options, message):
    def more(table):
        return table.assign(side=table["subject"] < "s3", half=table.index % 20 // 4)

    with pytest.raises(InputError, match=message):
        fd.train(edited(write_people(), more), **OPTIONS | options)


def test_spans_overlap_only_within_a_run():
    spans, others = np.array([[0, 2], [2, 4], [6, 7], [0, 9]]), np.array([[5, 6], [1, 2], [4, 8]])
    got = overlapping(np.array([*"aaab"]), spans, np.array([*"aaa"]), others)
    assert got.tolist() == [True, False, True, False]


def test_within_a_run_calibration_keeps_a_responses_length_from_the_test():
    events = [(10 * n, 4, "ab"[n % 2], "early" if n < 8 else "late") for n in range(14)]
    header = ("onset", "duration", "trial_type", "phase")
    write_manifest("e.tsv", *(dict(zip(header, row, strict=True)) for row in events))
    rows = []
    for subject in range(3):
        np.save(f"{subject}.npy", np.random.default_rng(subject).normal(size=(80, 5)))
        rows.append({"bold": f"{subject}.npy", "subject": subject, "events": "e.tsv", "tr": 2})
    result = fd.train(write_manifest("m.tsv", *rows), **RIDGE, calibrate="phase=early")
    events = result.table("split_samples").groupby("part")["event"].agg(set)
    # The response to the event at 40 s is over at 76 s, and that to the next at 86 s.
    assert events["calibration"] == set(range(5)) and events["test"] == set(range(8, 14))


def test_a_control_that_only_calibration_reveals_is_found():
    """Each person has one order in both runs, which tells the label from the time."""
    data = write_viewers(subjects=8)
    for subject in range(8):
        order = np.random.default_rng(subject).permutation(np.arange(9) % 3)
        for run in (1, 2):
            blocks = [(8 * n, 8, "abc"[k]) for n, k in enumerate(order)]
            write_events(f"films/sub-{subject}_objects{run}.tsv", blocks)
    options = RIDGE | {"controls": "time", "task": "objects", "hrf_delay": 0}
    control = fd.train(data, **options, calibrate="run=1").metrics["controls"]["time"]
    assert control["balanced_accuracy"] == 1 and control["above_chance"]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["default", "linear"])
def test_a_net_is_fine_tuned_and_used_again(model):
    options = OPTIONS | {"model": model, "alpha": None, "folds": None, "epochs": 2}
    result = fd.train(write_people(subjects=5, own=1.0), **options)
    (fold,) = result.record["folds"]
    assert len(fold["calibration_weights"]) == 3
    assert scores(result)["model"] > 0.8 > 0.7 > scores(result)["group_only"]
    again = fd.evaluate(result, report=False).predictions
    np.testing.assert_allclose(again["d_a"], result.predictions["d_a"], atol=0.02)


@pytest.mark.slow
def test_real_people_gain_on_the_group_and_on_their_own_run(public):
    options = RIDGE | {"alpha": None, "folds": 4, "calibrate": "run=1"}
    got = scores(fd.train(public / "cerebellum-tasks", **options))
    assert got["model"] >= max(got["group_only"], got["own_only"]) + 0.04
