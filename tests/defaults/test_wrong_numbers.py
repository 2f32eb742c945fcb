"""What a job can see to be wrong, it does not go on with."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from nilearn.image import new_img_like
from nilearn.masking import apply_mask, unmask
from sklearn.linear_model import RidgeClassifier

import fmridecode as fd
from tests.support.signals import (
    N_FEATURES,
    balanced,
    block_run,
    block_study,
    ridge,
    write_maps,
    write_runs,
)
from tests.support.studies import (
    NO_EVIDENCE,
    RAW,
    SHAPE,
    bids_run,
    noise,
    write_image,
    write_json,
)


@pytest.fixture
def mask():
    inside = np.random.default_rng(0).random(SHAPE) < 0.7
    return write_image("mask.nii", inside.astype("u1"))


def test_rows_of_voxels_are_in_nilearns_order(mask):
    data = block_study("d", "123")
    study = fd.open_study(data, mask=mask, block=1, hrf_delay=0, **RAW)
    first = study.windows[0]
    expected = apply_mask(f"d/{first.run}", mask)[first.first_volume]
    row = study.arrays()[0][0]
    assert np.allclose(row, expected, atol=0.01)
    assert np.array_equal(study.to_image(row).get_fdata(), unmask(row, mask).get_fdata())
    rows = study.arrays(lambda run, windows: run.cleaned_voxels()[: len(windows)])[0]
    assert np.allclose(rows[0], apply_mask(f"d/{first.run}", mask)[0], atol=0.01)
    assert not np.allclose(study.arrays(order="F")[0][0], expected, atol=0.01)


def test_a_models_weights_are_in_that_order_too(mask):
    data = block_study("d", "123")
    x, y, subjects = fd.open_study(data, mask=mask).arrays()
    ours, theirs = (
        ridge(data, mask=mask),
        ridge(data, mask=mask, model=RidgeClassifier(100), alpha=None),
    )
    known = np.isin(subjects, ours.splits.query("part != 'test'")["subject"])
    expected = RidgeClassifier(100).fit(x[known], y[known]).coef_.ravel()
    assert np.corrcoef(ours.model().weights[:, 0, 1], expected)[0, 1] > 0.999
    assert np.corrcoef(theirs.model().coef_.ravel(), expected)[0, 1] > 0.999


@pytest.mark.parametrize(("true_s", "used_s"), [(5, 5), (6, 5), (0, 0)])
def test_an_unstated_delay_follows_the_training_runs(true_s, used_s):
    result = ridge(block_study("d", "1234", delay_s=true_s))
    assert result.settings.hrf_delay == used_s and balanced(result) > 0.9


def test_a_delay_that_no_response_has_is_refused_unless_stated():
    data = block_study("d", "1234", delay_s=13)
    for options in ({}, {"within": "subject", "data": block_study("e", "111222", delay_s=13)}):
        with pytest.raises(fd.InputError, match="--hrf-delay"):
            ridge(**{"data": data} | options)
    assert balanced(ridge(data, hrf_delay=13)) > 0.9


def test_the_test_runs_have_no_say_in_the_delay():
    patterns, random = (
        np.random.default_rng(0).normal(size=(2, N_FEATURES)),
        np.random.default_rng(1),
    )
    tested = set(ridge(block_study("plain", "1234")).predictions["subject"])
    runs = [
        block_run(random, 20 * patterns, 0) if subject in tested else block_run(random, patterns)
        for subject in "1234"
    ]
    result = ridge(write_runs("d", runs, "1234"))
    assert set(result.predictions["subject"]) == tested and result.settings.hrf_delay == 5


@pytest.mark.parametrize("seed", range(6))
def test_noise_has_no_delay_to_object_with(seed):
    result = ridge(block_study("d", "1234", effect=0, seed=seed))
    assert result.settings.hrf_delay == 5
    assert not [warning for warning in result.metrics["warnings"] if "delay" in warning]


def test_a_tr_under_which_the_runs_end_too_soon():
    events = [(10 + 20 * n, 10, "ab"[n % 2]) for n in range(6)]
    for subject in "123":
        bids_run("d", subject, data=noise(int(subject), 70), events=events, tr=1.0)
    with pytest.raises(fd.InputError, match=r"sub-1.*TR of 1 s.*--tr"):
        fd.open_study("d")
    assert len(fd.open_study("d", tr=2).runs[0].events) == 6


def preprocessed(space="MNI152NLin2009cAsym", subjects="12", **sidecar):
    for subject in subjects:
        stem = f"fmriprep/sub-{subject}/func/sub-{subject}_task-x_run-1_space-{space}_desc-preproc"
        write_image(f"{stem}_bold.nii.gz", noise(int(subject) + 50))
        write_json(f"{stem}_bold.json", RepetitionTime=2.0, **sidecar)
    write_json("fmriprep/dataset_description.json", GeneratedBy=[{"Name": "fMRIPrep"}])


@pytest.mark.parametrize(
    ("raw", "derived", "start_s"),
    [
        ({"SliceTiming": [0, 0.6, 1.2]}, {}, 1.0),
        ({"SliceTiming": [0, 0.3, 0.6], "DelayTime": 1.0}, {}, 0.5),
        ({"SliceTiming": [0, 0.6, 1.2]}, {"SliceTimingCorrected": False}, 0.0),
        ({"SliceTiming": [0, 0.6, 1.2]}, {"StartTime": 0.6}, 0.6),
        ({}, {}, 0.0),
    ],
)
def test_slice_timed_volumes_start_half_a_tr_in(raw, derived, start_s):
    for subject in "12":
        write_json(f"{bids_run('d', subject)}_bold.json", RepetitionTime=2.0, **raw)
    preprocessed(**derived)
    assert fd.open_study("d", derivatives="fmriprep").runs[0].timing.start_s == start_s


def test_subjects_in_their_own_spaces_are_decoded_only_one_by_one():
    for subject in "12":
        bids_run("d", subject)
    preprocessed("T1w")
    with pytest.raises(fd.InputError, match=r"not registered.*T1w.*--within subject"):
        ridge("d", derivatives="fmriprep")
    assert fd.open_study("d", derivatives="fmriprep", subjects="1").subjects == ["1"]


@pytest.mark.slow
def test_classes_that_cleaning_erases_are_refused_to_a_decoder_of_means(quick):
    random = np.random.default_rng(0)
    runs = [(random.normal(500, 1, (60, N_FEATURES)), [(0, 120, "ab"[n % 2])]) for n in range(8)]
    data = write_runs("d", runs, "11223344")
    with pytest.raises(fd.InputError, match="vary together"):
        ridge(data)
    assert quick(data, block=8, report=False).classes == ["a", "b"]


def test_cross_decoding_tests_every_class():
    values = np.random.default_rng(0).normal(size=(18, N_FEATURES))
    sides = {"session": list("112" * 6), "condition": list("aba" * 6), "run": list("112" * 6)}
    data = write_maps("d", values, subject=np.repeat(range(6), 3), **sides)
    with pytest.raises(fd.InputError, match="No sample of b would be tested"):
        ridge(data, train_on="session=1", test_on="session=2")


def test_regions_keep_the_class_weights_at_a_fixed_penalty():
    labels = np.array(list("aaaaab" * 12))
    values = np.random.default_rng(0).normal(size=(72, N_FEATURES)) + (labels == "b")[:, None]
    data = write_maps("d", values, subject=np.repeat(range(6), 12), condition=labels)
    atlas = write_image("atlas.nii", np.ones(SHAPE, "i2"))
    options = {"model": "ridge", "alpha": 1e4, "folds": 6, "report": False, "quiet": True}
    weighted, plain = (
        fd.rois(data, atlas=atlas, class_weights=on, **options).scores["balanced_accuracy"].mean()
        for on in (True, False)
    )
    assert weighted > 0.8 and plain == 0.5


def test_sides_that_no_header_gave_are_not_saved_as_known(cli):
    data = block_study("d", "123")
    for path in Path("d").glob("*.nii"):
        image = nib.load(path, mmap=False)
        bare = nib.Nifti1Image(image.get_fdata(dtype="f4"), None)
        bare.header.set_zooms((3, 3, 3, 2))
        bare.to_filename(path)
    result = ridge(data, maps=True, report=True, out="out/r")
    assert cli("export", "out/betas", "--data", data, "--samples", "lss").status == 0
    headers = [nib.load(path).header for path in Path("out").rglob("*.nii*")]
    assert len(headers) > 3
    assert {(int(h["qform_code"]), int(h["sform_code"])) for h in headers} == {(0, 0)}
    assert balanced(fd.evaluate(result, report=False)) == balanced(result)


def test_labels_of_two_spellings_in_different_runs_are_ambiguous():
    data = block_study("d", "123")
    Path("d/2.tsv").write_text(Path("d/2.tsv").read_text().replace("\ta", "\ta_"))
    with pytest.raises(fd.InputError, match="--rename"):
        ridge(data)
    data = block_study("e", "1234")
    for path in (Path("e/2.tsv"), Path("e/3.tsv")):
        path.write_text(path.read_text().replace("\ta", "\ta+"))
    assert ridge(data, folds=4).classes == ["a", "a+", "b"]


def test_standardizing_is_refused_where_it_would_remove_the_label():
    values = np.random.default_rng(0).normal(size=(16, N_FEATURES))
    people = np.repeat(range(8), 2)
    data = write_maps("d", values, subject=people, condition=np.array(list("ab"))[people % 2])
    with pytest.raises(fd.InputError, match="only one label"):
        ridge(data, standardize_within="subject")


def test_a_job_of_an_earlier_release_is_not_mixed_with_this_ones(cli):
    arguments = ("train", "--data", block_study("d", "123"), "--model", "ridge", "--folds", 3)
    assert cli(*arguments, "--out", "r", "--fold", 1, "--alpha", 1).status == 0
    job = json.loads(Path("r/unfinished/job.json").read_text())
    del job["format_version"]
    Path("r/unfinished/job.json").write_text(json.dumps(job))
    assert cli("train", "--resume", "--out", "r").refused("another release")


@pytest.mark.parametrize("axes", ["LAS", "LPS", "PIR"])
def test_rows_follow_the_axes_of_the_users_own_mask(cli, mask, axes):
    data = block_study("d", "123")
    turn = nib.orientations.ornt_transform(*map(nib.orientations.axcodes2ornt, ("RAS", axes)))
    for path in [mask, *Path("d").glob("*.nii")]:
        image = nib.load(path, mmap=False).as_reoriented(turn)
        write_image(path, np.array(image.dataobj), affine=image.affine)
    study = fd.open_study(data, mask=mask, block=1, hrf_delay=0, **RAW)
    first = study.windows[0]
    expected = apply_mask(f"d/{first.run}", mask)[first.first_volume]
    assert np.allclose(study.arrays()[0][0], expected, atol=0.01)
    assert np.allclose(apply_mask(study.to_image(expected), study.mask_image), expected)

    with study.flow() as flow, study.flow(cnn="2d") as slices:
        batch = new_img_like(study.mask_image, flow.batch(0)[0][0, ..., 0])
        lowest = slices.batch(0)[0][0, ..., 0]
    assert np.allclose(apply_mask(batch, study.mask_image), expected, atol=0.01)
    upward, bottom = (1, -1) if "I" in axes else (2, 0)
    assert np.allclose(lowest, batch.get_fdata().take(bottom, upward))

    def through_nilearn(run, windows):
        rows = apply_mask(run.cleaned_image(), study.mask_image)
        assert np.array_equal(rows, run.cleaned()[study.mask_image.get_fdata() > 0].T)
        return rows[[window.first_volume for window in windows]]

    assert np.allclose(study.arrays(through_nilearn)[0][0], expected, atol=0.01)
    result = ridge(data, mask=mask, maps=True, report=True)
    x, y, _ = fd.open_study(data, mask=mask).arrays()
    contrast = x[y == "b"].mean(axis=0) - x[y == "a"].mean(axis=0)
    pattern = apply_mask(result.folder / "maps/b.nii.gz", mask)
    assert np.corrcoef([contrast, pattern, result.model().weights[:, 0, 1]]).min() > 0.9


def test_an_export_does_not_hide_that_subjects_are_unregistered(cli):
    for subject in "12":
        bids_run("d", subject)
    preprocessed("T1w")
    for more in ((), ("--samples", "lss")):
        outcome = cli("export", "out", "--data", "d", "--derivatives", "fmriprep", *more)
        assert outcome.refused("not registered")


def test_an_oriented_model_refuses_images_without_sides():
    result = ridge(block_study("d", "123"))
    bare = nib.Nifti1Image(noise(0), None)
    bare.header.set_zooms((3, 3, 3, 2))
    bare.to_filename("bare.nii")
    with pytest.raises(fd.InputError, match="mirror image"):
        fd.predict(result, "bare.nii")


def test_one_shorter_label_or_some_rest_does_not_save_erased_classes():
    random = np.random.default_rng(0)
    events = [[(0, 110 if n else 80, "ab"[n % 2])] for n in range(8)]
    runs = [(random.normal(500, 1, (60, N_FEATURES)), own) for own in events]
    data = write_runs("d", runs, "11223344")
    for rest in (False, True):
        with pytest.raises(fd.InputError, match="all one class"):
            ridge(data, rest=rest)


def test_a_released_store_of_diagnoses_is_split_by_subject(cli):
    assert cli("export", "s", "--data", block_study("d", "1234", family="ppcc")).status == 0
    store = json.loads(Path("s/store.json").read_text())
    assert ridge("s").record["split_by"] == "group"
    store["warnings"].append("The column 'group' (c, p) is taken for families, so a model is")
    Path("s/store.json").write_text(json.dumps(store))
    assert ridge("s").record["split_by"] == "subject"


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"model": "ridge"}, {"cnn": "3d"}, {"cnn": "2d"}])
def test_a_model_reads_a_store_of_other_axes_in_its_own(cli, mask, options):
    data = block_study("d", "123")
    nib.load(mask).as_reoriented(nib.orientations.axcodes2ornt("LPS")).to_filename("lps.nii")
    net = {} if "model" in options else {"epochs": 1}
    result = fd.train(
        data, mask="lps.nii", report=False, quiet=True, **NO_EVIDENCE, **net, **options
    )
    assert cli("export", "store", "--data", data, "--mask", mask).status == 0
    found = fd.evaluate(result, "store", report=False).predictions
    assert np.allclose(found["p_a"], result.predictions["p_a"], atol=1e-4)
    assert balanced(result) > 0.9
