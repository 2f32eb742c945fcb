import json

import nibabel as nib
import numpy as np
import pytest

import fmridecode as fd
from tests.support.signals import N_FEATURES, ridge, write_maps
from tests.support.studies import read_tsv


def check_peaks(maps, data):
    clusters = read_tsv(maps / "clusters.tsv")
    for name in ("lf", "lh", "rf", "rh", "t"):
        image, truth = nib.load(maps / f"{name}.nii.gz"), nib.load(data / f"truth/{name}.nii.gz")
        peak = np.unravel_index(image.get_fdata().argmax(), image.shape)
        place = nib.affines.apply_affine(image.affine, peak)
        there = np.rint(nib.affines.apply_affine(np.linalg.inv(truth.affine), place)).astype(int)
        assert truth.get_fdata()[tuple(there)] > 0.3 * truth.get_fdata().max(), name
        row = next(row for row in clusters if row["class"] == name)
        assert [float(row[f"{axis}_mm"]) for axis in "xyz"] == pytest.approx(place, abs=0.06)
        assert {"lh": place[0] > 20, "rh": place[0] < -20}.get(name, True)
    assert json.loads((maps / "maps.json").read_text())["randomisation"]["passed"]


def test_maps_of_images_stored_las(trained, simulated):
    assert nib.aff2axcodes(nib.load(simulated / "truth/lh.nii.gz").affine) == tuple("LAS")
    check_peaks(trained.folder / "maps", simulated)


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({"cnn": "3d"}, "integrated gradients"),
        ({"model": "linear", "epochs": 8}, "activation patterns"),
    ],
)
@pytest.mark.slow
def test_maps_of_images_stored_ras(cli, quick, options, method):
    data = fd.simulate("d", subjects=8, resolution=12, effect=1.5, orientation="ras")
    result = quick(data, test_share=0.5, **options)
    assert method in cli("explain", result.folder).out
    check_peaks(result.folder / "maps", data)
    assert "The map of lh" in (result.folder / "report.html").read_text()


def test_maps_need_held_out_runs(cli, trained, simulated):
    learned = trained.splits["subject"][trained.splits["part"] == "train"].iloc[0]
    assert cli("explain", trained.folder, "--subjects", learned).refused("held out")
    assert cli("explain", trained.folder, "--conditions", "lh,rh").refused("lf, rf, t")


def check_of(result):
    return json.loads((result.folder / "maps/maps.json").read_text())["randomisation"]


@pytest.mark.slow
def test_the_sanity_check_asks_what_was_learned_and_not_what_dominates_the_data():
    """Two components hold most of the variance, so the maps of any weights look alike."""
    checks = []
    for seed, effect in enumerate([0.8] * 3 + [0] * 5):
        random, is_b = np.random.default_rng(seed), np.arange(120) % 2
        patterns = random.normal(size=(2, N_FEATURES))
        values = random.normal(size=(120, 2)) @ patterns + random.normal(size=(120, N_FEATURES))
        values += effect * np.outer(is_b, patterns[0] + random.normal(size=N_FEATURES))
        columns = {"subject": np.arange(120) // 10, "condition": np.array([*"ab"])[is_b]}
        checks.append(
            check_of(ridge(write_maps(f"s{seed}", values, **columns), folds=2, maps=True))
        )
    assert all(check["passed"] for check in checks[:3])
    assert sum(check["passed"] for check in checks[3:]) <= 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "options"),
    [
        ("haxby-slice", {"hrf_delay": 0, "conditions": "face,house"}),
        ("hcp-wm-regions/runs.tsv", {"block": 8}),
        ("living-objects", {}),
        ("pain-maps/maps.tsv", {"conditions": "heat,warmth"}),
    ],
)
def test_good_decoders_of_real_studies_pass_it(public, study, options):
    result = ridge(public / study, model="lda", alpha=None, maps=True, folds=3, **options)
    assert check_of(result)["passed"]
