"""`Result.stream`, against the batch prediction of the same run."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import fmridecode as fd
from tests.support.signals import N_VOLUMES, block_study
from tests.support.studies import (
    NO_EVIDENCE,
    QUICK,
    coupled_study,
    read_tsv,
    write_image,
    write_manifest,
    write_table,
)
from tests.support.surfaces import brain_models, write_cifti

MOTION = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]


def causal(data, **options):
    usual = {"model": "lda", "causal": True, "quiet": True, "report": False, **NO_EVIDENCE}
    return fd.train(data, **usual | options)


def volumes(path):
    return nib.four_to_three(nib.load(path))


def as_rows(answers, width=3):
    rows = ([np.nan] * width if a is None else [*a, *a.attrs.values()] for a in answers)
    return np.array(list(rows))


def batch(result, path, **options):
    return fd.predict(result, path, **options).probabilities[["p_a", "p_b", "unknown"]].to_numpy()


def same(ours, theirs):
    return np.allclose(ours, theirs, atol=2e-4, equal_nan=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stream")
    block_study(folder / "d", [1, 2, 3, 4], effect=0.35)
    block_study(folder / "new", [9], effect=0.35, seed=1)
    return folder


@pytest.fixture(scope="module")
def result(folder):
    return causal(folder / "d", folds=4, block=3, out=folder / "result")


def test_paths_images_and_arrays_give_the_batch_prediction(folder, result):
    images, expected = volumes(folder / "new/0.nii"), batch(result, folder / "new/0.nii")
    paths = [write_image(f"{n}.nii.gz", each.get_fdata()) for n, each in enumerate(images)]
    flipped = [each.as_reoriented([[1, -1], [0, 1], [2, 1]]) for each in images]
    for sources in (images, paths, flipped, [each.get_fdata() for each in images]):
        answers = list(map(result.stream().push, sources))
        assert answers[:2] == [None, None] and same(as_rows(answers), expected)
    assert list(answers[7].index) == ["a", "b"] and answers[7].name == 7
    assert np.nanstd(expected[:, 0]) > 0.05


def test_a_replayed_run_gets_its_cross_validated_answers(folder, result):
    answers = list(map(result.stream().push, volumes(folder / "d/1.nii")))
    tested = result.predictions.query("run == '1.nii'")
    assert same([answers[first + 2]["a"] for first in tested["first_volume"]], tested["p_a"])
    assert same(as_rows(answers), batch(result, folder / "d/1.nii"))


@pytest.mark.parametrize("run", ["new/0.nii", "d/1.nii"])
def test_later_volumes_never_change_an_earlier_answer(folder, result, run):
    data = nib.load(folder / run).get_fdata(dtype=np.float32)
    data[..., 50:] = 2 * data[..., :40][::-1] - 300
    data[0, 0, 0, 60], data[..., 70] = np.nan, 0
    whole, changed = batch(result, folder / run), batch(result, write_image("changed.nii", data))
    assert same(whole[:50], changed[:50]) and not same(whole[50:], changed[50:])
    assert same(as_rows(map(result.stream().push, volumes("changed.nii"))), changed)


def test_a_skipped_volume_is_as_a_blank_one(folder, result):
    data, stream, answers = nib.load(folder / "new/0.nii").get_fdata(), result.stream(), []
    for number in range(N_VOLUMES):
        answers.append(stream.skip() if number in (0, 40) else stream.push(data[..., number]))
    data[..., [0, 40]] = 0
    assert [n for n, answer in enumerate(answers) if answer is None] == [0, 1, 2, 40, 41, 42]
    assert same(as_rows(answers), batch(result, write_image("blank.nii", data)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"model": "default", "epochs": 1, "block": 2},
        {"model": "linear", "epochs": 1, "cnn": "2d"},
        {"model": "gnb", "smooth": 4, "refit": True},
        {"model": "connectivity", "block": 4, "resolution": 4},
        {"model": "ridge", "alpha": 1e4, "standardize": False, "tune": {"block": [2, 3]}},
    ],
    ids=lambda options: options["model"],
)
def test_every_decoder_streams(folder, options):
    result = causal(folder / "d", time_constant=60, **options)
    answers = map(result.stream().push, volumes(folder / "new/0.nii"))
    assert same(as_rows(answers), batch(result, folder / "new/0.nii"))


def test_a_continuous_target(folder):
    data = block_study("d", [1, 2, 3])
    for n in range(3):
        rows = [(e["onset"], 10, 1 + (e["trial_type"] == "a")) for e in read_tsv(f"d/{n}.tsv")]
        write_table(f"d/{n}.tsv", ("onset", "duration", "rating"), rows)
    result = causal(data, model="ridge", target="rating")
    answers = [
        answer["rating"] for answer in map(result.stream().push, volumes(folder / "new/0.nii"))
    ]
    assert same(answers, fd.predict(result, folder / "new/0.nii").predictions["predicted"])


def test_a_surface_takes_a_row(folder):
    rows = []
    for n in range(3):
        write_cifti(
            f"{n}.dtseries.nii",
            500 + np.random.default_rng(n).normal(size=(90, len(brain_models()))),
        )
        rows.append({"bold": f"{n}.dtseries.nii", "subject": n, "events": folder / f"d/{n}.tsv"})
    result = causal(write_manifest("m.tsv", *rows))
    answers = map(result.stream().push, nib.load("0.dtseries.nii").get_fdata())
    assert same(as_rows(answers), batch(result, "0.dtseries.nii"))


def test_confounds_with_their_derivatives_and_scrubbing(caplog):
    data = block_study("d", [1, 2, 3], confounds=[f"c{n}.tsv" for n in range(3)])
    for n in range(4):
        motion = np.random.default_rng(n).normal(0, 0.001, (N_VOLUMES, 6))
        motion[30:, 0] += 2
        write_table(f"d/c{n}.tsv", MOTION, motion.tolist())
    result = causal(data, confounds="motion24", scrub=1)
    images = volumes(new := block_study("new", [9], seed=1).with_name("0.nii"))
    expected = batch(result, new, confounds="d/c3.tsv")
    assert np.isnan(expected[30]).all() and not same(expected, batch(result, new, confounds="none"))
    for rows in (motion, pd.DataFrame(motion, columns=MOTION).to_dict("records")):
        assert same(as_rows(map(result.stream().push, images, rows)), expected)
    caplog.clear()
    bare = as_rows(map(result.stream().push, images))
    assert same(bare, batch(result, new, confounds="none")) and "--confounds none" in caplog.text
    stream = result.stream()
    stream.push(images[0], motion[0])
    for bad, cause in ((None, "every volume"), ([1, 2], "2 confounds"), ({"csf": 1}, "trans_x")):
        with pytest.raises(fd.InputError, match=cause):
            stream.push(images[1], bad)
    assert stream.n_volumes == 1


def test_refusals(folder, result):
    with pytest.raises(fd.InputError, match="--causal"):
        causal(folder / "d", causal=False).stream()
    stream, whole = result.stream(), nib.load(folder / "new/0.nii")
    first = whole.slicer[..., 0]
    far, half = np.diag([3.0, 3, 3, 1]), first.get_fdata().copy()
    far[:3, 3], half[:2] = 200, 0
    for bad, cause in (
        (whole, "90 volumes"),
        (folder / "new/0.nii", "90 volumes"),
        ("absent.nii", "absent.nii"),
        (np.ones((5, 4, 3)), r"\(4, 5, 3\)"),
        (nib.Nifti1Image(first.get_fdata(), far), "overlaps"),
        (half, "50%"),
    ):
        with pytest.raises(fd.InputError, match=cause):
            stream.push(bad)
    assert stream.n_volumes == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "delay_s", "least"), [("living-objects", 5, 0.78), ("haxby-slice", 0, 0.56)]
)
def test_real_runs(public, name, delay_s, least):
    result = causal(public / name, hrf_delay=delay_s, folds="all")
    assert result.accuracy >= least
    hits = []
    for run in fd.open_study(public / name).runs:
        answers = list(map(result.stream().push, volumes(run.bold)))
        own = result.predictions[result.predictions["run"] == run.name]
        hits += [answers[row.first_volume].idxmax() == row.true for row in own.itertuples()]
    assert np.mean(hits) == pytest.approx(result.accuracy, abs=0.005)


def test_regions_are_matched_by_name():
    result = causal(coupled_study(), block=2, hrf_delay=0)
    table = pd.read_csv("0.tsv", sep="\t")
    answers = map(result.stream().push, (row[::-1] for _, row in table.iterrows()))
    assert same(as_rows(answers), batch(result, "0.tsv"))


@pytest.mark.slow
def test_the_time_constant_goes_with_a_store_and_a_transfer(folder, cli):
    assert cli("export", "store", "--data", folder / "new", "--causal").status == 0
    assert len(fd.predict(causal(folder / "d", time_constant=120), "store").predictions) == 40
    parent = causal(folder / "d", model="linear", epochs=1, time_constant=30)
    with pytest.raises(fd.InputError, match="time_constant"):
        fd.predict(parent, "store")
    other = block_study("other", [7, 8, 9], seed=2)
    assert (
        fd.train(other, from_model=parent.folder, **QUICK, report=False).settings.time_constant
        == 30
    )
