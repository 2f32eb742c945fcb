"""Every command on surfaces and regions, with results that outlive the meshes and the atlas."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import fmridecode as fd
from tests.support import surfaces as s
from tests.support.processes import serving
from tests.support.studies import NO_EVIDENCE, read_tsv, write_events, write_manifest

EVENTS = [(10 + 20 * n, 10, "ab"[n % 2]) for n in range(4)]
SIZES = {"cifti": len(s.brain_models()), "gifti": 2 * s.N_VERTICES}
# Class a answers at these vertices of the right hemisphere, which is the last but for the nuclei.
PLANTED = np.arange(138, 144)
NEAR_PLANTED = [*PLANTED, *PLANTED - s.SIDE]
LDA = {"model": "lda", "quiet": True, "hrf_delay": 0, "block": 5, **NO_EVIDENCE}


def study(kind, folder="data", seeds=range(4)):
    first = SIZES[kind] - s.N_VERTICES - 7 * (kind == "cifti")
    rows = []
    for seed in seeds:
        data = s.random_rows(seed, 50, SIZES[kind])
        data[np.ix_([*range(5, 10), *range(25, 30)], first + PLANTED)] += 60
        if kind == "cifti":
            bold = s.write_cifti(f"{folder}/{seed}.dtseries.nii", data).name
        else:
            for side, half in zip("LR", np.hsplit(data, 2), strict=True):
                s.write_gifti(f"{folder}/{seed}.{side}.func.gii", half)
            bold = f"{seed}.?.func.gii"
        rows.append({"bold": bold, "subject": seed, "events": "events.tsv", "tr": 2})
    write_events(f"{folder}/events.tsv", EVENTS)
    return write_manifest(f"{folder}/runs.tsv", *rows)


@pytest.mark.slow
@pytest.mark.parametrize("kind", SIZES)
def test_a_surface_result_needs_no_mesh_file(kind):
    result = fd.train(study(kind), mesh=s.write_meshes("mesh"), smooth=3, out="r", **LDA)
    shutil.rmtree("mesh")
    maps = fd.explain("r")
    peak = read_tsv(maps / "clusters.tsv")[0]
    assert (peak["class"], peak["structure"], peak["x_mm"]) == ("a", "CORTEX_RIGHT", "30")
    assert int(peak["vertex"]) in NEAR_PLANTED
    if kind == "gifti":
        assert nib.load(maps / "a_hemi-R.func.gii").agg_data().argmax() in NEAR_PLANTED
    assert "CORTEX_RIGHT" in (result.folder / "report.html").read_text()
    new = study(kind, "new", [7, 8])
    assert fd.evaluate("r", new).metrics["test"]["accuracy"] == 1
    fd.predict("r", f"new/{read_tsv(new)[0]['bold']}", out="p")
    volumes = read_tsv("p/probabilities.tsv")
    assert [volumes[middle]["predicted"] for middle in (7, 17, 27, 37)] == ["a", "b", "a", "b"]


def test_region_names_reach_the_tables_and_the_report(cli):
    numbers = np.ones(SIZES["cifti"])
    numbers[-13:-7], numbers[:50] = 2, 3
    names = {1: "007", 2: "<b>hand</b> & arm", 3: "1.50"}
    atlas = s.write_dlabel("atlas.dlabel.nii", numbers, names)
    result = fd.train(study("cifti"), parcellate=atlas, maps=True, out="r", **LDA)
    assert [row["region"] for row in read_tsv("r/maps/a.regions.tsv")] == list(names.values())
    assert read_tsv("r/maps/clusters.tsv")[0]["region"] == names[2]
    assert "&lt;b&gt;hand&lt;/b&gt; &amp; arm" in (result.folder / "report.html").read_text()
    new = study("cifti", "new", [7, 8])
    assert (
        cli(
            "export", "store", "--data", new, "--parcellate", atlas, "--block", 5, "--hrf-delay", 0
        ).status
        == 0
    )
    atlas.unlink()
    for data in (new, "store"):
        assert fd.evaluate("r", data).metrics["test"]["accuracy"] == 1
    assert cli("evaluate", "r", "--data", study("gifti", "other")).refused("lacks THALAMUS_RIGHT")


@pytest.mark.slow
def test_a_server_sends_its_surface():
    data, (left, right) = study("gifti"), s.write_meshes()
    local = fd.open_study(data, mesh=[left, right], hrf_delay=0)
    with serving("--data", data, "--hrf-delay", 0, "--mesh", left, "--mesh", right) as (_, address):
        remote = fd.open_study(address)
        assert remote.space.distances_digest == local.space.distances_digest
        np.testing.assert_array_equal(remote.arrays()[0], local.arrays()[0])


def test_a_batch_is_drawn(cli):
    assert cli("speed", "--data", study("cifti"), "--seconds", 0.01, "--show", "x.png").status == 0
    assert Path("x.png").stat().st_size > 5000


@pytest.mark.slow
def test_a_net_trains_and_transfers():
    options = {**LDA, "model": "default", "epochs": 2, "maps": True}
    first = fd.train(study("cifti"), mesh=s.write_meshes(), out="r", **options)
    assert first.metrics["test"]["accuracy"] == 1
    second = fd.train(study("cifti", "new", range(5, 9)), from_model="r", out="t", **options)
    assert second.space.distances_digest == first.space.distances_digest
    assert read_tsv("t/maps/clusters.tsv")[0]["structure"] == "CORTEX_RIGHT"
