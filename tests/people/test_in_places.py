"""`rois` and `searchlight` calibrate and align in each place alone."""

import nibabel as nib
import numpy as np
import pytest

import fmridecode as fd
from fmridecode.errors import InputError
from tests.support.people import write_viewers
from tests.support.studies import AFFINE

OPTIONS = {"model": "ridge", "alpha": 20, "folds": 2, "hrf_delay": 0, "controls": "none"}
OPTIONS |= {"quiet": True, "report": False, "task": "objects", "alignment": False}
OWN = {"calibrate": "run=1", "hyperalign": "srm", "hyperalign_on": "task=film", "components": 5}


def save(name, values):
    nib.save(nib.Nifti1Image(values.astype(np.int16), AFFINE), name)
    return name


def test_a_region_scores_as_train_does_in_its_mask():
    data, labels = write_viewers(shape=(4, 3, 2), subjects=4), 1 + np.indices((4, 3, 2))[0] // 2
    options = OPTIONS | OWN | {"permutations": 19}
    result = fd.rois(data, atlas=save("atlas.nii", labels), **options | {"report": True})
    alone = fd.train(data, mask=save("mask.nii", labels == 2), baselines="none", **OPTIONS, **OWN)
    assert result.group["balanced_accuracy"][1] == pytest.approx(
        alone.metrics["test"]["balanced_accuracy"]
    )
    theirs = {name: own["balanced_accuracy"] for name, own in alone.metrics["baselines"].items()}
    ours = result.table("baselines").groupby("decoder")["balanced_accuracy"].last()
    assert ours.to_dict() == pytest.approx(theirs) and len(theirs) == 3
    assert result.group["p"].max() < 0.2
    page = (result.folder / "report.html").read_text()
    assert "for the decoder without alignment" in page and "sub-2_film1.nii" in page


@pytest.mark.slow
def test_a_searchlight_maps_the_baseline_too():
    own = {"hyperalign": "procrustes", "hyperalign_on": "task=film", "report": True}
    result = fd.searchlight(write_viewers(shape=(3, 2, 2), subjects=6), radius=30, **OPTIONS | own)
    aligned, unaligned = (
        nib.load(result.folder / f"maps/group_{name}.nii.gz").get_fdata().mean()
        for name in ("accuracy", "unaligned")
    )
    assert aligned > unaligned + 0.2 and f"against {unaligned:.3f}" in result.verdict()[-1]


@pytest.mark.parametrize("question", [fd.rsa, fd.timecourse])
def test_questions_without_a_new_person_refuse_it(question):
    with pytest.raises(InputError, match=r"calibrate .* cannot apply"):
        question(write_viewers(), task="objects", calibrate="run=1")
