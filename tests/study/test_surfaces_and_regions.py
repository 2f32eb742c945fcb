"""Studies of CIFTI, GIFTI and region series, from every layout, through the cache and stores."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.signal import clean

import fmridecode as fd
from tests.support import surfaces as s
from tests.support.studies import (
    EVENTS,
    RAW,
    SHAPE,
    bids_run,
    noise,
    samples,
    write_events,
    write_image,
    write_json,
    write_manifest,
    write_table,
)

N_GRAYORDINATES = len(s.brain_models())
NAMES = ["left V1", "=PCC", "007"]
# With a TR of 2 s and the usual delay, the volumes of EVENTS.
VOLUMES = [*range(8, 13), *range(18, 23), *range(28, 33)]
TABLE = pd.DataFrame(EVENTS, columns=["onset", "duration", "trial_type"])


def manifest(*bolds, **columns):
    write_events("events.tsv")
    rows = [
        {"bold": b, "subject": n, "events": "events.tsv", **columns} for n, b in enumerate(bolds)
    ]
    return write_manifest("runs.tsv", *rows)


def cifti(seed, name=None, models=None):
    models = s.brain_models() if models is None else models
    return s.write_cifti(
        name or f"{seed}.dtseries.nii", s.random_rows(seed, 40, len(models)), models
    )


def gifti(seed, pattern, sides="LR"):
    rows = s.random_rows(seed, 40, 2 * s.N_VERTICES)
    for side, half in zip(sides, np.hsplit(rows, 2), strict=False):
        s.write_gifti(pattern.replace("?", side), half)
    return pattern


def frame(seed):
    return pd.DataFrame(s.random_rows(seed, 40, 3), columns=NAMES)


def saved(table, name, **options):
    table.to_csv(name, sep="\t", index=False, na_rep="n/a", **options)
    return name


def array(values, name):
    np.save(name, values)
    return name


def x_of(data, **options):
    return fd.open_study(data, **options).arrays()[0]


def cleaned(rows, **options):
    return clean(rows.astype(float), standardize="zscore_sample", **options)[VOLUMES]


@pytest.mark.parametrize(
    ("write", "width"),
    [
        (lambda: cifti(0), N_GRAYORDINATES),
        (lambda: gifti(0, "a_hemi-?.func.gii"), 2 * s.N_VERTICES),
        (lambda: saved(frame(0), "a.tsv"), 3),
        (lambda: array(frame(0), "a.npy"), 3),
    ],
)
def test_runs_are_cleaned_as_nilearn_does(write, width):
    confounds = np.random.default_rng(9).normal(size=(40, 2))
    write_table("confounds.txt", None, confounds.tolist())
    study = fd.open_study(manifest(write(), confounds="confounds.txt", tr=2))
    assert study.warnings == []
    expected = cleaned(s.random_rows(0, 40, width), confounds=confounds)
    np.testing.assert_allclose(study.arrays()[0], expected, atol=1e-3)
    blocks = samples(fd.open_study("runs.tsv", block=5))
    np.testing.assert_allclose(blocks, expected.reshape(3, 5, -1).transpose(0, 2, 1), atol=1e-3)


def test_cleaning_cifti_in_strips_changes_nothing(monkeypatch, caplog):
    rows = s.random_rows(0, 40, N_GRAYORDINATES)
    rows[30, [0, 280]] = np.nan
    listing = manifest(s.write_cifti("a.dtseries.nii", rows))
    whole = fd.open_study(listing, cache="whole")
    expected = whole.prepare(), whole.arrays()[0]
    monkeypatch.setattr("fmridecode.sources.images.cifti._VALUES_AT_ONCE", 40 * 6)
    pieces = fd.open_study(listing, cache="pieces")
    assert pieces.prepare() == expected[0]
    np.testing.assert_allclose(pieces.arrays()[0], expected[1], atol=1e-3)
    assert caplog.text.count("set to 0: 2 in a.dtseries.nii") == 2


def test_make_study_takes_arrays_frames_and_images():
    def make(*bold):
        return fd.make_study(bold, [TABLE] * len(bold), range(len(bold)), tr=2, **RAW)

    named = make(frame(0), frame(1)[NAMES[::-1]].set_index(np.arange(40) * 2.0))
    assert named.space.names == tuple(NAMES)
    expected = np.vstack([frame(seed).to_numpy()[VOLUMES] for seed in (0, 1)])
    np.testing.assert_array_equal(named.arrays()[0], expected)
    np.testing.assert_array_equal(make(frame(0).to_numpy(), frame(1).values).arrays()[0], expected)
    assert make(frame(0).set_axis([17, 4, 9], axis=1)).space.names == ("17", "4", "9")
    found = make(nib.load(cifti(0))).arrays()[0]
    np.testing.assert_array_equal(found, s.random_rows(0, 40, N_GRAYORDINATES)[VOLUMES])
    with pytest.raises(fd.InputError, match="2D array of volumes by regions"):
        make(noise(0))


def fmriprep():
    for subject in (1, 2):
        stem = bids_run("bids", f"0{subject}")
        write_json("bids/task-x_bold.json", RepetitionTime=2)
        stem = stem.replace("bids", "prep", 1)
        write_image(f"{stem}_space-MNI152NLin2009cAsym_desc-preproc_bold.nii.gz", noise(subject))
        cifti(subject, f"{stem}_space-fsLR_den-91k_bold.dtseries.nii")
        gifti(subject, f"{stem}_hemi-?_space-fsaverage5_bold.func.gii")
        gifti(subject + 2, f"{stem}_hemi-?_space-fsnative_bold.func.gii")
    for side, path in zip("LR", s.write_meshes("prep/sub-02/anat"), strict=True):
        path.rename(path.with_name(f"sub-02_hemi-{side}_space-fsLR_den-32k_midthickness.surf.gii"))
    return {"data": "bids", "derivatives": "prep"}


def test_fmriprep_spaces():
    folders = fmriprep()
    assert fd.open_study(**folders).space.n_features == np.prod(SHAPE)
    for space, width, spacing in (("fsLR", N_GRAYORDINATES, 2), ("fsaverage", 288, None)):
        study = fd.open_study(**folders, space=space)
        assert study.space.spacing_mm == pytest.approx(spacing)
        expected = np.vstack([cleaned(s.random_rows(seed, 40, width)) for seed in (1, 2)])
        np.testing.assert_allclose(study.arrays()[0], expected, atol=1e-3)


def test_a_missing_hemisphere(cli):
    folders = fmriprep()
    Path("prep/sub-02/func/sub-02_task-x_run-1_hemi-R_space-fsaverage5_bold.func.gii").unlink()
    flags = ("--data", "bids", "--derivatives", "prep", "--space", "fsaverage")
    assert cli("inspect", *flags).refused("sub-02", "other hemisphere", "fsaverage5:hemi-L")
    assert fd.open_study(**folders, space="fsaverage5:hemi-L").space.n_features == s.N_VERTICES
    listing = manifest(gifti(0, "a.?.gii", "L"), gifti(1, "b.?.gii"), tr=2)
    assert cli("inspect", "--data", listing).refused("a.L.gii lacks CORTEX_RIGHT")


@pytest.fixture(scope="module")
def hcp(tmp_path_factory):
    return fd.simulate(
        tmp_path_factory.mktemp("cifti") / "hcp", space="fsLR", subjects=2, resolution=16
    )


def test_hcp_releases_and_meshes(hcp, cli):
    study = fd.open_study(hcp)
    assert study.simulated and study.warnings == [] and len(study.runs[0].confounds.columns) == 6
    assert list(study.space.meshes) == ["CORTEX_LEFT", "CORTEX_RIGHT"]
    for path in shutil.copytree(hcp, Path("2025")).rglob("*.dtseries.nii"):
        write_image(path.with_name(f"{path.parent.name}.nii.gz"), noise([*bytes(path)], 284), 0.72)
        path.with_name(path.name.replace("_MSMAll", "")).write_text("the older registration")
        path.rename(path.with_name(path.name.replace(".dt", "_hp0_clean_rclean_tclean.dt")))
    denoised = fd.open_study("2025", space="fsLR")
    assert all("MSMAll_hp0" in run.name and not run.confounds.columns for run in denoised.runs)
    np.testing.assert_array_equal(denoised.arrays()[0], x_of(hcp, confounds="none"))
    assert fd.open_study("2025").space.n_features == np.prod(SHAPE)
    assert cli("inspect", "--data", "2025", "--space", "fsaverage").refused("--space fsLR")


def test_a_store_keeps_the_surface_and_the_smoothing(hcp, cli):
    shutil.copytree(hcp, "data")
    assert cli("export", "store", "--data", "data", "--smooth", 20).status == 0
    shutil.rmtree("data")
    stored, direct = fd.open_study("store"), fd.open_study(hcp, smooth=20)
    assert stored.space.distances_digest == direct.space.distances_digest
    np.testing.assert_array_equal(samples(stored), samples(direct))


def test_smoothing_follows_the_mesh_that_is_given(cli):
    listing, (left, right) = manifest(cifti(0)), s.write_meshes()
    assert cli("inspect", "--data", listing, "--smooth", 4).refused("--mesh")
    assert (
        cli("prepare", "--data", listing, "--smooth", 4, "--mesh", right, "--mesh", left).status
        == 0
    )
    spread = x_of(listing, smooth=4, mesh=[left, right], **RAW)[:, :139].std()
    assert spread < 0.5 * 10
    wide = nib.load(left)
    wide.darrays[0].data *= 10
    wide.to_filename(left)  # under the same name, so the cache must look at its content
    assert x_of(listing, smooth=4, mesh=[left, right], **RAW)[:, :139].std() == pytest.approx(
        10, 0.1
    )


def test_a_mask_and_an_atlas_on_the_surface():
    listing, rows = manifest(cifti(0)), s.random_rows(0, 40, N_GRAYORDINATES)
    numbers = np.arange(N_GRAYORDINATES) % 3
    atlas = s.write_dlabel("a.dlabel.nii", numbers, {1: "one", 2: "two"})
    np.testing.assert_array_equal(x_of(listing, mask=atlas, **RAW), rows[VOLUMES][:, numbers > 0])
    study = fd.open_study(listing, parcellate=atlas)
    means = np.column_stack([rows[:, numbers == n].mean(axis=1, dtype=float) for n in (1, 2)])
    assert study.space.names == ("one", "two")
    np.testing.assert_allclose(study.arrays()[0], cleaned(means), atol=1e-3)


def test_parcellated_volumes_agree_with_nilearn():
    from nilearn.maskers import NiftiLabelsMasker

    labels = np.random.default_rng(0).integers(0, 4, SHAPE).astype(np.int16)
    atlas, bold = write_image("atlas.nii", labels), write_image("a.nii", noise(0))
    masker = NiftiLabelsMasker(atlas, detrend=True, standardize="zscore_sample", reports=False)
    expected = masker.fit_transform(bold)[VOLUMES]
    np.testing.assert_allclose(x_of(manifest(bold), parcellate=atlas), expected, atol=1e-3)


def test_an_atlas_that_is_named_for_another_template():
    listing = manifest(write_image("sub-1_space-MNI152NLin6Asym_bold.nii", noise(0)))

    def parcellated(space):
        atlas = write_image(f"atlas-a_space-{space}_dseg.nii", np.ones(SHAPE, np.int16))
        return fd.open_study(listing, parcellate=atlas)

    assert "space-" not in str(parcellated("MNI152NLin6Asym").warnings)
    assert "a few millimetres" in str(parcellated("MNI152NLin2009cAsym").warnings)
    with pytest.raises(fd.InputError, match="misplaced"):
        parcellated("T1w")


def test_a_real_gifti_series_with_its_mesh(public, cli):
    stem = public / "surfaces/real_data_surf_tiny"
    listing = manifest(f"{stem}_bold.gii", tr=2)
    assert "Space: 63 vertices" in cli("inspect", "--data", listing).out
    plain, smooth = (x_of(listing, mesh=f"{stem}_mesh.gii", smooth=mm, **RAW) for mm in (0, 6))
    np.testing.assert_allclose(smooth.mean(axis=1), plain.mean(axis=1), rtol=1e-4)
    assert smooth.std() < plain.std()


def test_a_region_of_nan_is_left_out_and_named(caplog):
    x = x_of(manifest(saved(frame(0).assign(**{"=PCC": np.nan}), "a.tsv"), tr=2))
    assert "(1; a.tsv): =PCC. They are left out" in caplog.text
    np.testing.assert_array_equal(x, x_of(manifest(saved(frame(0)[NAMES[::2]], "b.tsv"), tr=2)))


def other_mesh():
    return cifti(2, "other.dtseries.nii", s.brain_models(n_vertices=200))


REFUSED = {
    "other.dtseries.nii is on another mesh": lambda: (manifest(cifti(0), cifti(1), other_mesh()),),
    "a.nii holds 4×5×3 voxels": lambda: (
        manifest(cifti(0), cifti(1), write_image("a.nii", noise(0))),
    ),
    "b.tsv has 2 regions where the study has 3 regions, and lacks 007": lambda: (
        manifest(saved(frame(0), "a.tsv"), saved(frame(1)[NAMES[:2]], "b.tsv"), tr=2),
    ),
    "a.npy seems to be on its side": lambda: (manifest(array(frame(0).T, "a.npy"), tr=2),),
    "a.tsv: the header gives no TR": lambda: (manifest(saved(frame(0), "a.tsv")),),
    "the same image": lambda: (manifest(cifti(0), cifti(0, "copy.dtseries.nii")),),
    "a single map": lambda: (manifest(s.write_cifti("a.nii", np.ones((1, N_GRAYORDINATES)))),),
    "atlas.nii holds 4×5×3 voxels": lambda: (
        manifest(cifti(0)),
        "--parcellate",
        write_image("atlas.nii", np.ones(SHAPE, np.int16)),
    ),
    "--resolution does not apply": lambda: (manifest(cifti(0)), "--resolution", 4),
    "--smooth does not apply": lambda: (manifest(saved(frame(0), "a.tsv"), tr=2), "--smooth", 4),
    "--mesh does not apply": lambda: (manifest(write_image("a.nii", noise(0))), "--mesh", "a.gii"),
}


@pytest.mark.parametrize("words", REFUSED)
def test_inspect_refuses(cli, words):
    assert cli("inspect", "--data", *REFUSED[words]()).refused(words)


def test_more_regions_than_volumes_on_their_side_are_refused():
    with pytest.raises(fd.InputError, match="on its side"):
        fd.open_study(manifest(array(s.random_rows(0, 100, 30), "a.npy"), tr=2))


def test_what_needs_a_grid_says_so(cli):
    study = fd.open_study(manifest(cifti(0)))
    for use, words in (
        (lambda: study.mask_image, "mask_image"),
        (lambda: samples(study, cnn="2d"), "--cnn 2d"),
        (lambda: samples(study, augment={"shift_voxels": 1}), "shift_voxels"),
        (lambda: study.arrays(lambda run, windows: run.cleaned()), r"cleaned_voxels\(\)"),
    ):
        with pytest.raises(fd.FmridecodeError, match=words):
            use()
    x = study.arrays(lambda run, ws: [run.cleaned_voxels()[w.volumes] for w in ws])[0]
    np.testing.assert_array_equal(x, study.arrays()[0])


def test_real_region_series(public):
    study = fd.open_study(public / "hcp-wm-regions/runs.tsv", subjects="001,002", block=8)
    assert study.space.names[:2] == ("lAI", "rAI") and study.warnings == []
    assert samples(study).shape[1:] == (11, 8)
