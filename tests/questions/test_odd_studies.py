"""Odd names, odd subjects and large studies, which must change no figure and cost no more."""

import cProfile
import os
import shutil
import sys
import tracemalloc
from collections import Counter
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import fmridecode as fd
from fmridecode.analyses.neighbourhoods import labellings, permutation_tasks
from tests.support.signals import N_FEATURES, block_study, ridge, write_maps
from tests.support.studies import SHAPE, bids_run, write_image

QUIET = {"quiet": True, "report": False}


def maps(folder="d", subjects="123", classes="ab", each=12, rating=lambda subject, x: x):
    """Three runs a subject. The classes differ, and every voxel follows the rating."""
    random, count = np.random.default_rng(0), each * len(subjects)
    labels, x = np.arange(count) % len(classes), random.normal(size=count)
    patterns = random.normal(size=(len(classes), N_FEATURES))
    people = np.repeat(list(subjects), each)
    return write_maps(
        folder,
        patterns[labels] + x[:, None] + random.normal(size=(count, N_FEATURES)),
        subject=people,
        run=1 + np.arange(count) % each * 3 // each,
        condition=np.array(list(classes))[labels],
        rating=list(map(rating, people, x.tolist())),
    )


@pytest.fixture
def atlas():
    return write_image("atlas.nii", 1 + np.indices(SHAPE, np.int16)[0] % 2)


def test_a_subject_whose_target_never_varies_is_skipped_and_named(atlas):
    data = maps(subjects="1234", rating=lambda subject, x: 3 if subject == "4" else x)
    job = {"target": "rating", "within": "subject"}
    regions = fd.rois(data, atlas=atlas, **job, **QUIET)
    assert regions.group.equals(fd.rois(data, atlas=atlas, subjects="1,2,3", **job, **QUIET).group)
    for skipped in (regions.metrics["skipped"], ridge(data, **job).metrics["group"]["skipped"]):
        assert list(skipped) == ["4"] and "never varies" in skipped["4"]


def test_a_pooled_analysis_names_that_subject(atlas):
    data = maps(subjects="1234", rating=lambda subject, x: 3 if subject == "4" else x)
    regions = fd.rois(data, atlas=atlas, target="rating", permutations=0, **QUIET)
    for result in (regions, ridge(data, target="rating", folds=4)):
        assert "rating of subject 4 never varies" in " ".join(result.metrics["warnings"])


def test_one_subjects_stray_class_does_not_skip_the_others():
    table = pd.read_csv(data := maps(subjects="1234"), sep="\t")
    table.loc[[36, 40, 44], "condition"] = "c"
    table.to_csv(data, sep="\t", index=False)
    with pytest.raises(fd.InputError, match="Only subject 4 of 4 has the class 'c'"):
        ridge(data, within="subject")
    assert ridge(data, within="subject", conditions="a,b").metrics["group"]["n"] == 4


def test_a_part_of_runs_is_never_widened_to_the_whole_runs():
    result = ridge(data := block_study("d", "123"))
    train, _, test = fd.open_study(data).split(by="time")
    for use in (lambda: ridge(train, within="subject"), lambda: fd.evaluate(result, test)):
        with pytest.raises(fd.InputError, match="a part of its runs"):
            use()


@pytest.mark.parametrize("within", [None, "subject"])
def test_an_offset_changes_neither_r_nor_p(atlas, within):
    def figures(offset):
        data = maps(f"d{offset}", rating=lambda _, x: offset + 10 * x)
        job = {"target": "rating", "within": within, "permutations": 19}
        trained, regions = ridge(data, folds=3, **job), fd.rois(data, atlas=atlas, **job, **QUIET)
        saved = np.corrcoef(trained.predictions["true"], trained.predictions["predicted"])[0, 1]
        p = (trained.metrics["group"] if within else trained.metrics["permutation"])["p"]
        return [trained.metrics["test"]["r"], saved, p, *regions.group[["r", "low", "p"]].iloc[0]]

    assert figures(1.8e9) == pytest.approx(figures(0), rel=1e-3)


def test_every_class_gets_its_map_under_a_name_that_windows_allows():
    names = ["block-a", ".record-0", "con", "Nul.1", "job.json", "model."]
    result = ridge(maps(classes=names, each=18), maps=True, report=True)
    files = [path.name for path in result.folder.glob("maps/*.nii.gz")]
    assert len(files) == 6 and not {"con", "nul"} & {f.lower().partition(".")[0] for f in files}
    assert [f"map-{name}" in result.figures for name in names] == [True] * 6
    os.rename(result.folder / "maps/%63on.nii.gz", result.folder / "maps/con.nii.gz")  # as in 1.1
    assert isinstance(result.plot("map-con"), Figure)


def test_names_that_look_missing_or_numeric_stay_text():
    for name in ("NA", "1.10", "None"):
        write_image(f"masks/{name}.nii", np.ones(SHAPE, np.int16))
    data = maps(subjects=["1.1", "1.2", "1.10"])
    result = fd.rois(data, atlas="masks", within="subject", permutations=0, quiet=True)
    assert set(result.scores["region"]) == {"NA", "1.10", "None"}
    assert set(result.scores["subject"]) == {"1.1", "1.2", "1.10"}
    light = fd.searchlight(data, radius=4, within="subject", **QUIET)
    assert light.maps["sub-1.10_accuracy"].name == "sub-1.10_accuracy.nii.gz"


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems allow no such names")
def test_a_folder_named_in_latin_1():
    folder = os.fsdecode(b"r\xe9sultats")
    result = ridge(block_study(folder, "123"), folds=3, out=f"{folder}/out", report=True)
    assert result.settings.data == Path(folder, "runs.tsv").absolute()
    assert fd.evaluate(result).metrics["test"]["accuracy"] == result.accuracy


def test_a_p_of_exactly_five_per_cent_passes_in_the_map_too():
    result = fd.searchlight(maps(), radius=4, permutations=19, split="run", **QUIET)
    p = nib.load(result.maps["group_p_fwe"]).get_fdata()
    assert (p <= 0.05).sum() == result.metrics["test"]["n_significant"] > 0


def test_compare_pairs_samples_in_any_order_and_under_any_path():
    first = ridge(data := maps(), folds=3)
    table = pd.read_csv(data, sep="\t").sample(frac=1, random_state=0)
    table.to_csv("d/shuffled.tsv", sep="\t", index=False)
    assert fd.compare(first, ridge("d/shuffled.tsv", folds=3))["difference"][0] == 0
    runs = ridge(manifest := block_study("e", "123", effect=0.1), folds=3)
    os.rename("e/0.nii", "e/renamed.nii")
    manifest.write_text(manifest.read_text().replace("0.nii", "renamed.nii"))
    (pair,) = fd.compare(runs, ridge(manifest, folds=3)).to_dict("records")
    assert (pair["difference"], pair["outcome"]) == (0, "tie")


@pytest.mark.parametrize("name", ["splits.tsv", "predictions.tsv"])
def test_evaluate_refuses_a_table_that_lost_its_last_row(name):
    folder = ridge(maps(), folds=3).folder
    (folder / ".fmridecode-result.json").unlink()  # as in a result of 1.1
    (folder / name).write_text("".join((folder / name).read_text().splitlines(True)[:-1]))
    with pytest.raises(fd.InputError, match=f"{name} is damaged"):
        fd.evaluate(folder)


@pytest.mark.parametrize("within", [None, "subject"])
def test_data_is_found_only_where_it_moved_with_its_result(within):
    first = ridge(block_study("p/study", "1122"), within=within, out="p/results/one")
    name = "results/one/by-subject/sub-1" if within else "results/one"
    accuracy = fd.open_result(first.folder.parents[1] / name).accuracy
    os.rename("p", "q")
    assert fd.evaluate(f"q/{name}", report=False).metrics["test"]["accuracy"] == accuracy
    shutil.rmtree("q/study")
    block_study("q", "1122", seed=1)
    with pytest.raises(fd.InputError, match=r"p/study/runs\.tsv does not exist"):
        fd.evaluate(f"q/{name}")
    block_study("q/study", "1122", seed=1)
    with pytest.raises(fd.InputError, match="are not those"):
        fd.evaluate(f"q/{name}")


def test_a_used_study_takes_the_split_and_the_cache_of_the_call():
    data = block_study("d", "11", effect=0.1)
    study = fd.open_study(data, samples="lss", split="time")
    study.arrays()
    used, fresh = ridge(study, split="run", cache="own"), ridge(data, samples="lss", split="run")
    pd.testing.assert_frame_equal(used.predictions, fresh.predictions)
    assert len(list(Path("own/runs").iterdir())) == 4


def test_after_ctrl_c_in_a_later_run_the_same_predict_works(cli, monkeypatch):
    result, drawn = ridge(block_study("d", "123")), []
    command = ("predict", result.folder, "d/0.nii", "d/1.nii", "--out", "out")

    def savefig(figure, path):
        drawn.append(Path(path).touch())
        if len(drawn) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Figure, "savefig", savefig)
    assert [cli(*command).status for _ in range(2)] == [130, 0]
    assert len(list(Path("out").glob("run-*/events.tsv"))) == 2


def test_a_time_control_blames_a_shared_order_only_where_there_is_one():
    from fmridecode.analyses.evidence.controls import CONTROLS

    def meaning(*orders):
        rows = [(run, n, name) for run, own in enumerate(orders) for n, name in enumerate(own)]
        return CONTROLS["time"].meaning(pd.DataFrame(rows, columns=["run", "event", "condition"]))

    assert "share their order" in meaning("abc", "cba", "abc", "cba")
    assert "share their order" not in meaning("abcd", "abdc", "acbd")


def test_a_radius_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("fmridecode.analyses.neighbourhoods.spheres.MAX_NEIGHBOURS", 60 * 30)
    assert fd.searchlight(maps(), radius=4, **QUIET).metrics["sizes"][-1] == 7
    with pytest.raises(fd.InputError, match=r"--radius 6, 60 searchlights .* about 34 voxels"):
        fd.searchlight("d/maps.tsv", radius=6, **QUIET)


@pytest.mark.parametrize("model", ["ridge", "lda"])
def test_batches_of_permutations_give_the_p_of_one(atlas, monkeypatch, model):
    job = {"atlas": atlas, "permutations": 25, "model": model, "folds": 2, **QUIET}
    whole = fd.rois(data := block_study("d", "12", effect=0.05), **job)
    monkeypatch.setattr(permutation_tasks, "PERMUTATIONS_PER_TASK", 10)
    monkeypatch.setattr(labellings, "_MOST_VALUES", 500)
    batched = fd.rois(data, **job)
    pd.testing.assert_frame_equal(batched.group, whole.group)
    pd.testing.assert_frame_equal(*(r.table("permutations") for r in (batched, whole)), atol=1e-3)


def test_batches_of_retrained_permutations_give_the_null_of_one(monkeypatch):
    whole = ridge(data := maps(), folds=3, permutations=25)
    monkeypatch.setattr("fmridecode.inference.permutations._SCORES_KEPT", 14)
    batched = ridge(data, folds=3, permutations=25)
    pd.testing.assert_frame_equal(batched.table("permutations"), whole.table("permutations"))
    tests = [result.metrics["permutation"]["retrained"] for result in (batched, whole)]
    assert tests[0] == pytest.approx(tests[1])


def test_memory_does_not_grow_with_the_permutations(atlas):
    data, peaks = maps(classes=[f"c{k}" for k in range(20)], each=60), []
    for count in (1, 1024, 4096):
        tracemalloc.start()
        fd.rois(data, atlas=atlas, permutations=count, threads=1, **QUIET)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@pytest.mark.slow
def test_a_fold_costs_no_call_for_each_sample(atlas):
    def calls(data, folds):
        with cProfile.Profile() as profile:
            fd.rois(data, atlas=atlas, permutations=0, folds=folds, **QUIET)
        return sum(entry.callcount for entry in profile.getstats())

    extra = []
    for each in (6, 120):
        calls(data := maps(f"d{each}", [f"s{n}" for n in range(12)], each=each), 2)
        extra.append(calls(data, "all") - calls(data, 2))
    assert extra[1] < 1.3 * extra[0]


def test_within_reads_each_file_and_folder_once(monkeypatch):
    for subject in "1234":
        for run in (1, 2):
            bids_run("d", subject, run)
    seen, scandir, read_bytes = Counter(), os.scandir, Path.read_bytes
    monkeypatch.setattr(os, "scandir", lambda p=".": seen.update([str(p)]) or scandir(p))
    monkeypatch.setattr(Path, "read_bytes", lambda p: seen.update([str(p)]) or read_bytes(p))

    def of_first_subject(action):
        seen.clear()
        action()
        return {path: count for path, count in seen.items() if "/d/sub-1" in path}

    once = of_first_subject(lambda: fd.open_study("d"))
    assert once and of_first_subject(lambda: ridge("d", within="subject", cache="own")) == once
    assert seen[str(Path("own/runs").absolute())] <= 2


def test_a_subjects_result_has_only_that_subjects_exclusions():
    for subject, extra in (("1", []), ("2", [(70, 4, "n/a")])):
        for run in (1, 2):
            bids_run("d", subject, run, events=[(10, 10, "a"), (30, 10, "b"), *extra])
    subjects = ridge("d", within="subject").subjects
    assert [own.record["dropped"] for own in subjects.values()] == [{}, {"unlabelled_event": 2}]
    moved = shutil.move(subjects["1"].folder, "alone")
    assert fd.evaluate(moved, report=False).metrics["test"]["accuracy"] == subjects["1"].accuracy
