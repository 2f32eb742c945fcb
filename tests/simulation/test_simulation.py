from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.svm import SVC

import fmridecode as fd
from tests.support.studies import cut, samples, write_manifest

TINY = {"subjects": 1, "resolution": 20}


def svm_accuracy(folder):
    x, y, groups = fd.open_study(folder).arrays()
    return cross_val_score(SVC(kernel="linear"), x, y, groups=groups, cv=GroupKFold(3)).mean()


def test_there_is_signal_only_with_an_effect(simulated):
    assert svm_accuracy(simulated) > 0.6
    assert svm_accuracy(fd.simulate("none", subjects=6, resolution=16, effect=0)) < 0.3


def test_both_layouts_hold_one_study():
    hcp, bids = (
        fd.open_study(fd.simulate(layout, layout=layout, **TINY), block=8)
        for layout in ("hcp", "bids")
    )
    assert cut(hcp) == cut(bids)
    assert cut(hcp)[:2] == [("rh", 23), ("rh", 31)]  # (11 + 5) / 0.72 = 22.2
    assert np.abs(samples(hcp) - samples(bids)).max() < 2e-3
    assert not np.allclose(
        samples(hcp),
        samples(fd.open_study(fd.simulate("other", seed=1, **TINY)))[..., :1, :1, :1, :],
    )


@pytest.mark.parametrize(("name", "side"), [("lh", 1), ("lf", 1), ("rh", -1), ("rf", -1)])
def test_limbs_answer_in_the_opposite_hemisphere(simulated, name, side):
    truth = nib.load(simulated / "truth" / f"{name}.nii.gz")
    peak = np.unravel_index(truth.get_fdata().argmax(), truth.shape)
    assert np.sign(nib.affines.apply_affine(truth.affine, peak)[0]) == side


def test_all_is_the_21_state_problem():
    study = fd.open_study(fd.simulate("all", task="all", **TINY), task="all")
    assert (len(study.classes), len(study.runs)) == (21, 12)
    assert fd.open_study(fd.simulate("g", task="gambling", **TINY)).classes == ["loss", "win"]


def test_simulated_images_are_known_wherever_they_are_listed(simulated):
    run = fd.open_study(simulated).runs[0]
    assert fd.open_study(
        write_manifest("m.tsv", {"bold": run.bold, "subject": 1, "events": run.events_path})
    ).simulated


def test_no_folder_is_overwritten(cli):
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    assert cli("simulate", "--out", "mine", "--overwrite").refused("mine", "not empty")
    assert cli("simulate", "new", "--task", "juggling").refused("juggling", "motor")
