"""A script that was written around `data_pipe` and tensorpack, as its owner would run it."""

from pathlib import Path

import numpy as np
import pytest

import fmridecode as fd
from fmridecode.sources.layouts.single_image import subject_in
from tests.support.signals import N_FEATURES, as_image
from tests.support.studies import write_image

LABELS = list("aaaabbbb" * 5)


def runs_of(subjects, directions=("LR", "RL")):
    files = []
    for subject in subjects:
        for direction in directions:
            random = np.random.default_rng([subject, *direction.encode()])
            rows = random.normal(500, 1, (len(LABELS), N_FEATURES))
            rows[np.array(LABELS) == "b"] += 3
            name = f"tfMRI_MOTOR_{direction}"
            path = Path(f"10000{subject}/MNINonLinear/Results/{name}/{name}.nii.gz")
            files.append(write_image(path, as_image(rows)))
    return files, [None] * len(files), [LABELS] * len(files)


def pipes(cnn):
    if cnn == "2d":
        lists = runs_of(range(5))
        return [fd.data_pipe(*lists, data_type=part) for part in ("train", "val", "test")]
    return [
        fd.data_pipe_3dcnn_block(*runs_of(subjects), block_dura=2, batch_size=16, data_type=part)
        for part, subjects in (("train", range(3)), ("val", [3]), ("test", [4]))
    ]


@pytest.mark.parametrize(("cnn", "n_held_out"), [("2d", 2 * 40 * 3), ("3d", 2 * 20)])
@pytest.mark.parametrize("with_steps", [True, False])
def test_train_validate_and_test(cnn, n_held_out, with_steps):
    train, validation, test = pipes(cnn)
    model = fd.build_model(cnn, next(train)[0].shape[1:], 2, "linear")
    import keras

    class Count(keras.metrics.Sum):
        def update_state(self, y_true, y_pred, sample_weight=None):
            super().update_state(y_true)

    model.compile("adam", "categorical_crossentropy", metrics=["accuracy", Count(name="seen")])
    history = model.fit(
        train,
        steps_per_epoch=len(train),
        validation_data=validation,
        validation_steps=len(validation) if with_steps else None,
        epochs=3,
        verbose=0,
    ).history
    assert history["val_seen"] == [n_held_out] * 3 and history["seen"] == [3 * n_held_out] * 3
    scores = model.evaluate(test, verbose=0, return_dict=True)
    assert scores["seen"] == n_held_out and scores["accuracy"] > 0.9
    truth = np.concatenate([y for _, y in test]).argmax(axis=1)
    assert np.mean(model.predict(test, verbose=0).argmax(axis=1) == truth) > 0.9


@pytest.mark.parametrize("cnn", ["2d", "3d"])
def test_tensorpack_wraps_the_pipes(cnn):
    train, validation, _ = pipes(cnn)
    from tensorpack.dataflow import BatchData, DataFlow, MapData, TestDataSpeed

    assert isinstance(train, DataFlow)
    TestDataSpeed(train, size=3 * len(train)).start()
    pairs = BatchData(validation, 2, use_list=True, remainder=True)
    sizes = MapData(pairs, lambda pair: sum(map(len, pair[1])))
    sizes.reset_state()
    assert sum(sizes) == sum(sizes) == sum(len(y) for _, y in validation)
    assert len(pairs) == len(list(pairs))


@pytest.mark.parametrize(
    ("n_subjects", "shares"), [(10, [8, 1, 1]), (5, [3, 1, 1]), (3, [1, 1, 1])]
)
def test_the_three_parts_hold_whole_subjects(n_subjects, shares):
    files, confounds, _ = runs_of(range(n_subjects))
    labels = [[f"{path.parts[0]}{label}" for label in LABELS] for path in files]
    names, people = sorted({label for row in labels for label in row}), []
    for part in ("train", "val", "test"):
        with fd.data_pipe(files, confounds, labels, names, data_type=part) as pipe:
            seen = np.concatenate([next(pipe)[1] for _ in range(len(pipe))]).argmax(axis=1)
        people.append({names[index][:-1] for index in seen})
    assert list(map(len, people)) == shares and len(set().union(*people)) == n_subjects


@pytest.mark.parametrize("path", ["P03/run1.nii", "s03_run1.nii", "participant03/1.nii"])
def test_other_names_of_subjects(path):
    assert subject_in(Path("study", path)) == "03"


def test_with_too_few_runs_only_an_empty_part_is_refused():
    lists = runs_of([0])
    assert len(fd.data_pipe(*lists)) == len(fd.data_pipe(*lists, data_type="test")) == 4
    with pytest.raises(fd.InputError, match="none of the 2 runs is left for 'val'"):
        fd.data_pipe(*lists, data_type="val")
