import itertools
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn import signal

import fmridecode as fd
from tests.support.studies import (
    AFFINE,
    EVENTS,
    RAW,
    SHAPE,
    bids_run,
    coded_study,
    noise,
    samples,
    write_image,
)


def test_parts_share_classes_and_say_what_they_are():
    study = fd.open_study(coded_study("d", 5), task="X")
    parts = study.split(by="subject", seed=0)
    assert sorted(subject for part in parts for subject in part.subjects) == study.subjects
    assert repr(parts[2]) == "Study(x test: 1 subject, 1 run, 15 windows of 1 volume; a 10, b 5)"
    assert sorted(test.subjects[0] for *_, test in study.folds(5)) == study.subjects


def test_arrays_for_scikit_learn():
    x, y, groups = fd.open_study(coded_study("d", 2), hrf_delay=0, block=5, **RAW).arrays()
    assert x.shape == (6, 60)
    assert x[:, 0] == pytest.approx([1007, 1017, 1027, 2007, 2017, 2027])
    assert (y.tolist(), groups.tolist()) == (["a", "b", "a"] * 2, ["01"] * 3 + ["02"] * 3)


def test_lists_and_memory_equal_the_folder():
    stems = [bids_run("d", str(n), data=noise(n)) for n in range(2)]
    expected = samples(fd.open_study("d"))
    listed = fd.make_study(
        [f"{s}_bold.nii.gz" for s in stems], [f"{s}_events.tsv" for s in stems], ["0", "1"]
    )
    table = pd.DataFrame(EVENTS, columns=["onset", "duration", "trial_type"])
    labels = [None] * 5 + ["a"] * 5 + [None] * 5 + ["b"] * 5 + [None] * 5 + ["a"] * 5 + [None] * 10
    images = [nib.Nifti1Image(noise(n), AFFINE) for n in range(2)]
    in_memory = fd.make_study(images, [table, labels], [0, 1], tr=2)
    assert np.array_equal(samples(listed), expected)
    assert np.array_equal(samples(in_memory), expected)
    regressed = fd.make_study(
        images, [table, table], [0, 1], confounds=[noise(5)[0, :2, 0].T, None], tr=2
    )
    assert [len(run.confounds.columns) for run in regressed.runs] == [2, 0]
    with pytest.raises(fd.InputError, match="2 images but 1 subjects"):
        fd.make_study(images, [table, table], [0])


LABELS = ["rest"] * 4 + ["b"] * 7 + ["rest"] * 2 + ["a"] * 2 + ["b"] * 5


@pytest.fixture
def lab():
    """Five runs with a background, their confounds, and each one as nilearn cleans it."""
    files, confounds, cleaned = [], [], []
    for run in range(5):
        data, regressors = noise(run, 20), np.random.default_rng(run + 9).normal(size=(20, 3))
        data[0] = 0
        files.append(write_image(f"{run}.nii.gz", data, tr=0, affine=np.diag([-3.0, 3, 3, 1])))
        np.savetxt(f"{run}.txt", regressors)
        confounds.append(f"{run}.txt" if run else None)
        voxels = signal.clean(
            data.reshape(-1, 20).T.astype(float),
            confounds=regressors if run else None,
            standardize="zscore_sample",
        )
        cleaned.append(voxels.T.reshape(*SHAPE, 20))
    return files, confounds, cleaned


def test_data_pipe(lab):
    files, confounds, cleaned = lab
    x, y = map(
        np.concatenate,
        zip(
            *fd.data_pipe(files, confounds, pd.DataFrame([LABELS] * 5), data_type="val"),
            strict=True,
        ),
    )
    assert np.abs(x[..., 0] - cleaned[3].transpose(3, 2, 0, 1).reshape(60, 4, 5)).max() < 1e-3
    assert y.argmax(axis=1).tolist() == [
        ["a", "b", "rest"].index(label) for label in LABELS for _ in range(3)
    ]
    endless = fd.data_pipe(
        files, confounds, np.array([LABELS] * 5), ["b", "a"], batch_size=3 * 14 * 3
    )
    first, second = itertools.islice(endless, 2)
    assert first[1].sum(axis=0).tolist() == [3 * 2 * 3, 3 * 12 * 3]
    assert not np.array_equal(first[0], second[0])


def test_data_pipe_3dcnn_block(lab):
    files, confounds, cleaned = lab
    options = {"target_name": ["a", "b"], "block_dura": 3, "hrf_delay": 2, "data_type": "test"}
    ((x, y),) = fd.data_pipe_3dcnn_block(files, confounds, [LABELS] * 5, **options)
    # The stretch of `a` is shorter than a block, and the last of `b` fits once before the end.
    assert (
        np.abs(x - [run[..., first : first + 3] for run in cleaned for first in (6, 9, 17)]).max()
        < 1e-3
    )
    assert y.tolist() == [[0, 1]] * 15
    ((some, _),) = fd.data_pipe_3dcnn_block(
        files, confounds, [LABELS] * 5, flag_cnn="2d", dataselect_percent=0.4, **options
    )
    assert some.shape == (2 * 3 * 3, 4, 5, 3)


def test_lab_functions_refuse_at_the_call(lab):
    files, confounds, _ = lab
    with pytest.raises(fd.InputError, match=r"20 volumes.*19 labels"):
        fd.data_pipe(files, confounds, [LABELS[1:]] * 5)
    with pytest.raises(fd.InputError, match="data_type"):
        fd.data_pipe(files, confounds, [LABELS] * 5, data_type="training")


def test_runs_and_classes_can_be_chosen_from_a_store(cli):
    flags = ("--no-detrend", "--no-standardize", "--exclude-subjects", "01", "--conditions", "a,b")
    assert cli("export", "store", "--data", coded_study("d"), *flags).status == 0
    choice = {"exclude_subjects": "01,03", "conditions": "b", "block": 2}
    expected = samples(fd.open_study("d", **choice, **RAW))
    assert np.array_equal(samples(fd.open_study("store", **choice)), expected)
    with pytest.raises(fd.InputError, match="would contradict"):
        fd.open_study("store", rename="c=a")
    Path("store/notes.txt").write_text("mine")
    assert cli("export", "store", "--data", "d", "--overwrite", *flags[:2]).status == 0
    assert Path("store/notes.txt").read_text() == "mine"
    assert fd.open_study("store", rename="c=a").classes == ["b", "c"]
