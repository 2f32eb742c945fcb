"""Studies without labels, and what a net's head sees of them."""

import shutil

import numpy as np
import pytest
from scipy.special import softmax

import fmridecode as fd
from tests.support.studies import (
    RAW,
    bids_run,
    coded,
    decoded,
    firsts,
    hcp_run,
    noise,
    write_image,
    write_manifest,
    write_table,
)


def test_every_window_of_runs_without_events():
    for run in range(3):
        bids_run("d", str(run), data=coded(run, 14), events=None)
    study = fd.open_study("d", labels=False, block=4, **RAW)
    assert firsts(study) == [0, 4, 8] * 3
    assert study.classes == [] and "no labels" in repr(study) and study._repr_html_()
    assert not study.warnings and set(study.labels) == {-1}
    with study.flow(9) as flow:
        ((x, y),) = flow
    assert decoded(x[4]) == (1, [4, 5, 6, 7]) and y.shape == (9, 0)
    assert study.arrays()[0].shape == (9, 60)
    assert [len(test) for _, _, test in study.folds(3)] == [3, 3, 3]


def test_in_every_layout_and_beside_events(cli):
    write_manifest("m.tsv", {"bold": write_image("a.nii", noise(0)), "subject": 1})
    hcp_run("hcp", "100", "MOTOR", "LR", [], 40, 1)
    stem = bids_run("d")
    assert cli("export", "--data", "d", "--out", "store").status == 0
    write_table(f"{stem}_events.tsv", ["damaged"], [[1]])
    for data in ("m.tsv", "hcp", "d", "store"):
        assert firsts(fd.open_study(data, labels=False, block=20)) == [0, 20], data
    assert len(fd.make_study(["a.nii"], None, [1], labels=False)) == 40


def test_what_needs_labels_is_refused():
    bids_run("d")
    for options in ({"conditions": "a"}, {"samples": "lss"}, {"hrf_delay": 3}):
        with pytest.raises(fd.InputError, match="without labels"):
            fd.open_study("d", labels=False, **options)
    with pytest.raises(fd.InputError, match="decoding needs them"):
        fd.train(fd.open_study("d", labels=False), model="lda")


@pytest.mark.slow
def test_embed_gives_what_the_head_sees(quick):
    stems = [bids_run("d", str(subject)) for subject in range(4)]
    result = quick("d", model="hcp", width=2, depth=1, block=2, report=False)
    features, table = result.embed()
    kernel, bias = result.model().get_layer("head").get_weights()
    tested = ~table["learned"]
    assert list(table["run"][tested]) == list(result.predictions["run"])
    assert np.allclose(
        softmax(features[tested] @ kernel + bias, 1)[:, 0], result.predictions["p_a"], atol=1e-5
    )
    assert np.array_equal(result.embed(fd.open_study("d", block=2))[0], features)

    shutil.copytree("d", "bare", ignore=shutil.ignore_patterns("*_events.tsv"))
    every, windows = result.embed("bare", labels=False)
    assert list(windows["first_volume"]) == list(range(0, 40, 2)) * 4
    assert np.allclose(every[table["first_volume"][0] // 2], features[0], atol=1e-6)
    assert np.array_equal(result.embed(fd.open_study("bare", labels=False))[0], every)
    assert np.allclose(result.embed(f"{stems[0]}_bold.nii.gz")[0], every[:20], atol=1e-6)
    with pytest.raises(fd.InputError, match="Only a net"):
        quick("d", model="lda", report=False).embed()


@pytest.mark.slow
def test_embed_knows_the_learned_runs_under_a_tuned_smoothing(quick):
    for subject in range(5):
        bids_run("d", str(subject))
    result = quick("d", model="linear", tune={"smooth": [4, 6]}, report=False)
    table = result.embed()[1]
    assert set(table["run"][~table["learned"]]) == set(result.predictions["run"])
