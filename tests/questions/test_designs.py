"""What each command makes of a design: its split, its p or the lack of one, and its verdict."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fmridecode as fd
from benchmarks.error_rates import too_high
from benchmarks.false_positives import discoveries
from benchmarks.null_studies import DESIGNS, write
from fmridecode.decoders.inner_folds import inner_folds
from fmridecode.inference.cross_validation import training_of
from tests.support.signals import N_FEATURES, block_study, ridge, write_maps
from tests.support.studies import SHAPE, write_image

QUIET = {"quiet": True, "report": False}


def maps(subjects, conditions, effect=1.0, **columns):
    random = np.random.default_rng(0)
    signal = np.outer([name == "a" for name in conditions], random.normal(size=N_FEATURES))
    values = random.normal(size=signal.shape) + effect * signal
    write_image("all.nii", np.ones(SHAPE, np.uint8))
    return write_maps(".", values, subject=subjects, condition=conditions, **columns)


def rois(data, **options):
    return fd.rois(data, **QUIET | {"atlas": "all.nii", "permutations": 99} | options)


def drawn(name, effect=0.0, seed=0):
    random = np.random.default_rng(seed)
    return write(DESIGNS[name].draw(random), effect, random, Path())


@pytest.mark.parametrize("command", [ridge, rois])
@pytest.mark.parametrize("split", ["run", "session"])
def test_a_split_that_only_recognises_people_is_refused(command, split):
    data = maps("11223344", "aaaabbba", run="12" * 4, session="12" * 4)
    with pytest.raises(fd.InputError, match="recognises people"):
        command(data, split=split)


def test_too_few_permutations_are_named_and_bound_the_p():
    data = maps(np.repeat(range(4), 6), "ab" * 12, run="1" * 24)
    trained, regions = ridge(data, folds="all", permutations=99), rois(data)
    assert min(trained.metrics["permutation"]["retrained"]["p"], regions.group["p"][0]) >= 1 / 8
    for result in (trained, regions):
        assert "only 8 distinct permutations" in " ".join(result.cautions())


def test_a_label_that_is_the_sites_gets_no_p():
    data = maps(range(12), "ab" * 6, site="xy" * 6)
    trained, regions = ridge(data, folds=3, permutations=99), rois(data, report=True)
    assert trained.metrics["permutation"] is None and regions.group["p_fwe"].isna().all()
    assert "no valid test" in trained.metrics["not_run"]["permutation"]
    assert "'site'" in " ".join(ridge(data, folds=3).cautions())
    assert "no valid test" in regions.verdict()[-1] and "'site'" in " ".join(regions.cautions())


def test_the_report_and_the_methods_name_the_scheme_and_the_null():
    data = maps(np.repeat(range(8), 4), "ab" * 16, run="1" * 32, scanner="x" * 16 + "y" * 16)
    options = {"permute_within": "scanner", "report": True}
    for result in (
        ridge(data, folds=2, permutations=19, maps=False, **options),
        rois(data, **options),
    ):
        for name in ("report.html", "methods.md"):
            text = (result.folder / name).read_text("utf-8")
            assert "names, once for each subject, within each value of" in text
            assert "though each subject may have patterns of its own" in text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"split": "scaner"}, "--split scaner: .* no such column. Did you mean .*scanner"),
        ({"permute_within": "scaner", "permutations": 9}, "--permute-within scaner"),
        ({"permute_within": "scanner"}, "needs --permutations"),
        ({"split": "gaps"}, "needs a value for every sample"),
        ({"split": "scanner"}, "relatives 0, 1 differ in their scanner"),
    ],
)
def test_columns_that_cannot_serve_are_refused(options, words):
    columns = {"scanner": "xyyyxx", "family": "ffgghh", "gaps": ["n/a", *"xxyyy"]}
    with pytest.raises(fd.InputError, match=words):
        ridge(maps(range(6), "ababab", **columns), **options)


def test_a_manifests_column_splits_and_is_what_the_interval_is_over():
    data = block_study("d", "123456", Site=["1", "01", "b", "b", "c", "c"])
    result = ridge(data, split="site", folds="all", hrf_delay=5, report=True, maps=False)
    tested = result.splits[result.splits["part"] == "test"]
    assert sorted(tested.groupby("fold")["subject"].sum()) == ["12", "34", "56"]
    assert set(result.predictions["held_out"]) == {"1", "b", "c"} and not result.record["notes"]
    assert (result.metrics["test"]["interval_over"], result.metrics["test"]["n_units"]) == (
        "site",
        3,
    )
    assert "leave-one-site-out" in (result.folder / "methods.md").read_text("utf-8")


def test_tuning_holds_out_the_column_too():
    study = fd.open_study(drawn("stimuli_by_stimulus"), split="stimulus")
    known = training_of(study.make_split(study.settings).folds[0], study.samples).known
    assert pd.Series(inner_folds(known)).groupby(known.table["stimulus"]).nunique().max() == 1


def test_no_stimulus_is_on_both_sides():
    result = ridge(drawn("stimuli_by_stimulus"), split="stimulus", folds=4, report=True, maps=False)
    assert result.splits.groupby(["fold", "held_out"])["part"].nunique().max() == 1
    assert len(result.predictions) == 96 and "same runs" in " ".join(result.cautions())


def test_no_volume_is_on_both_sides():
    data = drawn("rapid_events")
    for path in Path().glob("[0-9].csv"):
        pd.read_csv(path).assign(item=[*"wxyz"] * 6).to_csv(path, index=False)
    with pytest.raises(fd.InputError, match="a volume on both sides"):
        ridge(data, split="item", block=3, hrf_delay=4)
    assert ridge(data, split="item", samples="lss", folds=2).metrics["test"]["n"] == 120


def sessions(conditions, n_subjects=1):
    """Each session has one of the conditions, and two runs of two maps."""
    count = len(conditions)
    return maps(
        np.repeat(range(n_subjects), 4 * count),
        [*np.repeat([*conditions], 4)] * n_subjects,
        session=[*np.repeat(range(count), 4)] * n_subjects,
        run=[1, 1, 2, 2] * count * n_subjects,
    )


@pytest.mark.parametrize("within", [None, "subject"])
def test_a_label_of_sessions_is_split_by_session(within):
    data = sessions("abba", 3 if within else 1)
    assert ridge(data, folds="all", within=within).record["split_by"] == "session"


def test_two_sessions_with_a_label_each_allow_no_test():
    data = sessions("ab", 6)
    with pytest.raises(fd.InputError, match="only recognise the session"):
        ridge(data, within="subject")
    options = {"within": "subject", "split": "run"}
    trained = ridge(data, report=True, **options)
    assert trained.metrics["group"]["p"] is None and "no valid test" in trained.verdict()[1]
    assert rois(data, **options).metrics["test"] is None
    assert fd.searchlight(data, radius=4, **options, **QUIET).metrics["test"] is None


def test_a_mix_of_classes_that_differs_between_sessions_raises_chance():
    result = ridge(drawn("two_sessions_each"), within="subject")
    group = result.metrics["group"]
    chances = [own["design_chance"] for own in group["subjects"].values()]
    assert group["mean"] > 0.7 and np.mean(chances) == pytest.approx(0.75, abs=0.05)
    assert group["p"] > 0.05 and sum("compare the score" in text for text in result.cautions()) == 1


@pytest.mark.parametrize("within", [None, "subject"])
def test_a_shared_order_is_confounded_in_every_command(within):
    data, options = drawn("shared_order_each", 1.0), {"within": within, "hrf_delay": 4}
    trained = ridge(data, controls="time", folds="all", **options)
    regions = rois(data, atlas="atlas.nii", report=True, **options)
    spheres = fd.searchlight(data, radius=4, permutations=39, **options, **QUIET)
    for result in (trained, regions, spheres):
        verdict = " ".join(result.verdict())
        assert "Confounded: time in the run" in verdict and "above chance in" not in verdict
        assert result.metrics["controls"]["time"]["balanced_accuracy"] == 1
    assert trained.metrics["confounded"] and regions.group["confounded"].all()
    assert (regions.metrics["test"]["n_significant"], regions.metrics["test"]["n_confounded"]) == (
        0,
        4,
    )
    assert spheres.clusters["confounded"].all() and "map-significant" not in regions.figures


def test_a_brain_that_does_clearly_better_than_time_is_significant():
    """Each subject's two runs have two orders, which everyone shares."""
    random = np.random.default_rng(0)
    study = DESIGNS["shared_order_each"].draw(random)
    study.rows.loc[study.rows["run"] == 1, "label"] = np.tile([0, 1, 2, 3, 0, 1, 2, 3], 6)
    result = rois(write(study, 1.5, random, Path()), atlas="atlas.nii", hrf_delay=4)
    assert result.metrics["controls"]["time"]["above_chance"]
    assert result.metrics["test"]["n_significant"] == 4 and not result.group["confounded"].any()


def test_a_rating_that_follows_the_onsets_of_maps_is_confounded():
    random, onsets = np.random.default_rng(0), np.tile(np.arange(20) * 10.0, 4)
    onsets += random.uniform(0, 5, 80)
    values = random.normal(size=(80, N_FEATURES)) + np.outer(
        onsets / 99, random.normal(size=N_FEATURES)
    )
    columns = {"onset": onsets, "rating": onsets / 60 + random.normal(size=80)}
    data = write_maps(".", values, subject="1" * 80, run=np.repeat(range(4), 20), **columns)
    metrics = ridge(data, target="rating", controls="time", folds="all").metrics
    assert metrics["test"]["r"] > 0.5 and metrics["confounded"]


def test_each_subjects_own_order_is_confounded_where_the_decoder_has_seen_them():
    study = DESIGNS["shared_order_each"].draw(random := np.random.default_rng(0))
    study.rows["label"] = (study.rows["label"] + study.rows["subject"] % 2) % 2
    data = write(study, 1.0, random, Path())
    metrics = ridge(data, split="run", folds=2, controls="time", hrf_delay=4).metrics
    assert metrics["controls"]["time"]["balanced_accuracy"] == 1 and metrics["confounded"]


def test_runs_in_two_halves_allow_no_test_and_alternating_ones_do():
    people, halves = np.repeat(range(6), 6), "aaabbb" * 6
    assert rois(maps(people, halves, run="123456" * 6), within="subject").metrics["test"] is None
    Path("maps.nii").unlink()
    result = rois(maps(people, halves, run="135246" * 6), within="subject")
    assert result.metrics["test"]["n_significant"] == 1


@pytest.mark.slow
def test_shared_stimuli_are_relabelled_alike_in_everyone():
    data = drawn("shared_stimuli_each_by_stimulus", 1.0)
    options = {"within": "subject", "split": "stimulus", "folds": 3}
    assert ridge(data, **options).metrics["group"]["p"] is None
    result = ridge(data, permutations=19, report=True, **options)
    assert result.metrics["group"]["p"] == 0.05 and result.metrics["test"]["n_units"] == 24
    nulls = [own.table("permutations")["retrained"] for own in result.subjects.values()]
    assert np.corrcoef(nulls)[0, 1:].mean() > 0.3
    pd.read_csv(data)[1:].to_csv(data, index=False)
    assert rois(data, atlas="atlas.nii", **options).metrics["test"] is None


def test_there_is_no_prevalence_from_tests_that_cannot_reject():
    result = ridge(drawn("session_patterns_each_by_session", 2), within="subject", split="session")
    assert result.metrics["group"]["prevalence"] is None and result.metrics["group"]["p"] < 0.05


def test_holm_corrects_for_the_number_of_tests():
    """Of 400 studies, 29 false positives have p = 0.031, and 40 have p < 0.0001."""
    assert too_high({"a": (29, 400)}) == ["a"]
    assert too_high({"a": (29, 400), "b": (20, 400), "c": (40, 400)}) == ["c"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["own_patterns", "families", "blocks"])
def test_a_few_null_studies(name):
    """With shuffled samples, half or more of these were significant."""
    assert sum(any(discoveries(name, number).values()) for number in range(8)) <= 3


@pytest.mark.slow
@pytest.mark.parametrize("name", DESIGNS)
def test_every_design_is_seldom_significant_and_has_power(name):
    """At 5%, more than three of ten have a probability of 0.1%."""
    null = pd.DataFrame(discoveries(name, number) for number in range(10))
    assert null.sum().max() <= 3
    strong = discoveries(name, 0, 4 * DESIGNS[name].effect)
    assert strong.get("`rois`", strong.get("`train`, retrained")) == (name != "shared_order_each")
