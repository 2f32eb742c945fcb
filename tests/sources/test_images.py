import gzip
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from isal import igzip

import fmridecode as fd
from fmridecode import limits
from fmridecode.sources.images.series import read_series
from fmridecode.sources.images.volumes import volumes
from tests.support.studies import (
    AFFINE,
    RAW,
    SHAPE,
    bids_run,
    coded,
    decoded,
    noise,
    samples,
    write_events,
    write_image,
    write_manifest,
)


def streamed(path):
    image, _ = read_series((Path(path),))
    return np.stack(
        [volume.reshape(image.grid.shape, order="F").copy() for volume in volumes(image)], axis=-1
    )


def listing(bold):
    return write_manifest(
        "m.tsv", {"bold": bold, "subject": "s", "events": write_events("e.tsv"), "tr": 2}
    )


@pytest.mark.parametrize(
    "name",
    [
        "example4d.nii.gz",
        "example_nifti2.nii.gz",
        "functional.nii",
        "example4d+orig.HEAD",
        "test.mgz",
    ],
)
def test_real_formats_give_nibabels_values(public, name):
    assert np.allclose(
        streamed(public / "images" / name), nib.load(public / "images" / name).get_fdata()
    )


@pytest.mark.parametrize(
    ("name", "kind", "dtype", "endianness"),
    [
        ("a.nii", nib.Nifti1Image, "i2", ">"),
        ("a.nii.gz", nib.Nifti2Image, "f8", ">"),
        ("a.nii.bz2", nib.Nifti1Image, "u1", "<"),
        ("a.img", nib.Spm2AnalyzeImage, "f4", "<"),
        ("a.hdr", nib.Nifti1Pair, "i2", "<"),
    ],
)
def test_written_formats_reach_the_samples(name, kind, dtype, endianness):
    image = kind(noise(0), AFFINE, kind.header_class(endianness=endianness))
    image.set_data_dtype(dtype)
    image.to_filename(name)
    expected = nib.as_closest_canonical(nib.load(name)).get_fdata()[..., 5]
    assert np.allclose(
        samples(fd.open_study(listing(name), hrf_delay=0, **RAW))[0, ..., 0], expected, atol=1e-3
    )


def in_members(name, seed, cut):
    """Returns the members of a run whose bytes are cut in several."""
    content = write_image("whole.nii", noise(seed)).read_bytes()
    volume = (len(content) - 352) // noise(seed).shape[-1]
    starts = {
        "in two": [0, 5000],
        "by volume": [0, *range(352, len(content), volume)],
        "as bgzip": [*range(0, len(content), 3001), len(content)],
    }[cut]
    members = [gzip.compress(content[a:b]) for a, b in itertools.pairwise([*starts, None])]
    Path(name).write_bytes(b"".join(members))
    return members


CUTS = pytest.mark.parametrize("cut", ["in two", "by volume", "as bgzip"])


@CUTS
def test_several_gzip_members_are_inflated_once(monkeypatch, cut):
    rows = []
    for seed in range(2):
        size = sum(len(gzip.decompress(m)) for m in in_members(f"{seed}.nii.gz", seed, cut))
        rows.append({"bold": f"{seed}.nii.gz", "subject": seed, "events": write_events("e.tsv")})
    lengths, read = [], igzip.IGzipFile.read

    def counted(stream, count):
        lengths.append(len(content := read(stream, count)))
        return content

    monkeypatch.setattr(igzip.IGzipFile, "read", counted)
    fd.open_study(write_manifest("m.tsv", *rows), tr=2).prepare()
    assert 2 * size <= sum(lengths) < 2.6 * size  # the first volumes also give the mask and gaps
    assert np.array_equal(streamed("0.nii.gz"), noise(0))


@CUTS
@pytest.mark.parametrize("fault", ["cut short", "a member lost", "a bit flipped"])
def test_a_fault_in_one_of_several_gzip_members(cli, cut, fault):
    members = in_members("a.nii.gz", 0, cut)
    if fault == "a member lost":
        del members[len(members) // 2]
    content = bytearray(b"".join(members))
    content[len(content) * 3 // 4] ^= fault == "a bit flipped"
    Path("a.nii.gz").write_bytes(content[:-900] if fault == "cut short" else content)
    command = ["inspect"] if fault == "cut short" else ["prepare", "--cache", "c"]
    assert cli(*command, "--data", listing("a.nii.gz")).refused("a.nii.gz", "truncated or corrupt")
    assert not list(Path("c").rglob("*.run"))


@pytest.mark.parametrize(("ending", "pattern"), [(".nii", "s/v*.nii"), (".img", "s/v*")])
def test_a_series_in_natural_order(ending, pattern):
    for volume in range(40):
        kind = nib.Nifti1Pair if ending == ".img" else nib.Nifti1Image
        write_image(f"s/v{volume}{ending}", coded(0)[..., volume], kind=kind)
    study = fd.open_study(listing(pattern), hrf_delay=0, block=5, **RAW)
    assert [decoded(x)[1][::4] for x in samples(study)] == [[5, 9], [15, 19], [25, 29]]


@pytest.mark.parametrize("options", [{}, {"smooth": 4}, {"resolution": 4}])
def test_bad_voxels_become_zero_and_are_counted(caplog, options):
    data = noise(0)
    data[1, 1, 1, 20], data[2, 2, 1, 9], data[3, 3, 1] = np.nan, np.inf, 1000
    bids_run("d", data=data)
    x = samples(fd.open_study("d", **options))
    assert np.isfinite(x).all()
    # Resampling takes the finite voxels around them.
    assert ("NaN or infinite were set to 0" in caplog.text) == ("resolution" not in options)
    if not options:
        assert not x[:, [1, 2, 3], [1, 2, 3], 1].any()
        assert "set to 0: 2 in" in caplog.text
        assert "constant were set to 0: 1 in" in caplog.text


def test_a_mask_on_another_grid():
    bids_run("d")
    mask = np.zeros((12, 15, 9), np.uint8)
    mask[2:8, :5, :] = (
        1  # x from 2 to 7 mm holds the voxels at 3 and 6; y to 4 mm, those at 0 and 3
    )
    study = fd.open_study("d", mask=write_image("mask.nii", mask, affine=np.eye(4)))
    assert study.space.grid.shape == (2, 2, 3)
    assert study.space.grid.affine[:3, 3].tolist() == [3, 0, 0]


@pytest.mark.parametrize("turn", [[[0, -1], [1, 1], [2, 1]], [[2, 1], [0, -1], [1, -1]]])
def test_left_stays_left(turn):
    for run in (1, 2):
        data = noise(run)
        data[0] += 500
        image = nib.Nifti1Image(data, AFFINE).as_reoriented(
            np.array(turn) if run == 1 else np.array([[0, 1], [1, 1], [2, 1]])
        )
        bids_run("d", run=run, data=np.asarray(image.dataobj), affine=image.affine)
    study = fd.open_study("d", hrf_delay=0, **RAW)
    x = samples(study)
    assert (x.shape[1:4], study.warnings) == (SHAPE, [])
    assert (x[:, 0] > 1400).all()
    assert (x[:, 1:] < 1100).all()


def test_other_grids_are_resampled_unless_far_away(cli):
    ramp = np.arange(4, dtype=np.float32)[:, None, None, None] * 30
    for run, shift_mm in enumerate((0, 0, -1), 1):
        bids_run(
            "d",
            run=run,
            data=coded(run) + ramp,
            affine=nib.affines.from_matvec(AFFINE[:3, :3], [shift_mm, 0, 0]),
        )
    study = fd.open_study("d", hrf_delay=0, **RAW)
    assert "run-3" in study.warnings[0]
    assert "resampled" in study.warnings[0]
    assert samples(study)[30, :3, 0, 0, 0] == pytest.approx([4015, 4045, 4075], abs=0.01)
    bids_run("d", run=3, affine=nib.affines.from_matvec(AFFINE[:3, :3], [11, 0, 0]))
    assert cli("inspect", "--data", "d").refused("run-3", "barely overlaps")


@pytest.mark.parametrize(
    ("name", "word"), [("anatomical.nii", "3D"), ("row_major.dconn.nii", "CIFTI")]
)
def test_what_is_no_run(cli, public, name, word):
    assert cli("inspect", "--data", listing(shutil.copy(public / "images" / name, name))).refused(
        name, word
    )


def test_gifti(cli):
    nib.GiftiImage().to_filename("a.func.gii")
    assert cli("inspect", "--data", listing("a.func.gii")).refused("a.func.gii", "GIFTI")


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_a_truncated_image(cli, name):
    path = write_image(name, noise(0))
    path.write_bytes(path.read_bytes()[:-900])
    assert cli("inspect", "--data", listing(name)).refused(name, "truncated")


def test_damage_in_the_middle_is_found_when_it_is_read(cli):
    content = bytearray(write_image("a.nii.gz", noise(0, shape=(20, 20, 20))).read_bytes())
    content[len(content) // 2] ^= 1
    Path("a.nii.gz").write_bytes(content)
    assert cli("prepare", "--data", listing("a.nii.gz"), "--cache", "c").refused(
        "a.nii.gz", "corrupt"
    )
    assert not list(Path("c").rglob("*.run"))


def _claiming(shape):
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    header["vox_offset"] = 352
    Path(bids_run("d") + "_bold.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(999)))


def _events(text):
    Path(bids_run("d") + "_events.tsv").write_text("onset\tduration\ttrial_type" + text)


def _sparse_file():
    with Path(bids_run("d") + "_events.tsv").open("ab") as stream:
        stream.truncate(2**33)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
@pytest.mark.parametrize(
    ("make", "word"),
    [
        (lambda: _claiming((30000, 30000, 3000, 100)), "limit of 2,048"),
        (lambda: _claiming((500, 500, 500, 30000)), "bytes"),
        (lambda: _claiming((500, 500, 500, 100)), "truncated"),
        (lambda: _events("\n1\t1\ta" * (limits.MAX_TABLE_ROWS + 1)), "500,000 rows"),
        (lambda: _events("\tx" * 5_000_000), "20,000 columns"),
        (_sparse_file, "64 MiB"),
        (
            lambda: Path(bids_run("d")).parent.joinpath(*"abcdefghijklm").mkdir(parents=True),
            "12 folders",
        ),
    ],
)
def test_limits_hold_under_a_cap_on_memory(make, word):
    make()
    script = (
        "import os, resource; os.environ['OPENBLAS_NUM_THREADS'] = '1';"
        "resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29));"
        "from fmridecode.cli.main import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "prepare", "--data", "d"], capture_output=True, text=True
    )
    assert (done.returncode, word in done.stderr) == (2, True), done.stderr
