"""Folders that the user may not enter or write, and names that are not UTF-8."""

import ctypes
import errno
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import fmridecode as fd
from fmridecode.sources.images.atlases import read_atlas
from fmridecode.sources.listing import Findings
from fmridecode.storage.keys import keys_for, make_keys
from tests.support.studies import (
    AFFINE,
    EVENTS,
    SHAPE,
    bids_run,
    hcp_run,
    manifest_of,
    noise,
    write_events,
    write_image,
    write_table,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It needs Linux's modes and names")
LATIN_1 = "caf\udce9"


@contextmanager
def with_mode(mode, *paths):
    """Root ignores modes, so this thread, and those that it starts, set that right aside."""
    libc, header = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0)
    libc.capget(header, rights := (ctypes.c_uint32 * 6)())
    modes = {path: Path(path).stat().st_mode for path in paths}
    for path in paths:
        Path(path).chmod(mode)
    libc.capset(header, (ctypes.c_uint32 * 6)(0, *rights[1:3], 0, *rights[4:]))
    try:
        yield
    finally:
        libc.capset(header, rights)
        for path, before in modes.items():
            Path(path).chmod(before)


@pytest.mark.parametrize("mode", [0, 0o400])
@pytest.mark.parametrize("closed", ["d", "d/sub-2", "d/sub-2/func", "h/2", "h/2/MNINonLinear"])
def test_no_subject_is_lost_behind_a_closed_folder(closed, mode):
    for subject in "12":
        bids_run("d", subject)
        hcp_run("h", subject, "EMOTION", "LR", [(2, 9, "fear"), (14, 9, "neut")], 50, int(subject))
    with with_mode(mode, closed), pytest.raises(fd.InputError, match=f"{closed}: Permission"):
        fd.open_study(closed[0])


def test_a_closed_folder_that_holds_no_runs_is_passed_over():
    bids_run("d")
    Path("private/raw").mkdir(parents=True)
    Path("d/sourcedata").symlink_to("../private/raw")
    with with_mode(0, "private"):
        assert len(fd.open_study("d").runs) == 1


def test_closed_keys_atlases_and_caches(cli):
    bids_run("d")
    make_keys(Path("k"))
    write_image("k/atlas.nii", np.ones(SHAPE, np.int16))
    with with_mode(0, "k"):
        for use in (
            lambda: keys_for(Path("k"), "client"),
            lambda: make_keys(Path("k")),
            lambda: list(read_atlas(Path("k"), Findings())),
            lambda: list(read_atlas(Path("k/atlas.nii"), Findings())),
            lambda: fd.open_study("d", cache="k").prepare(),
        ):
            with pytest.raises(fd.InputError, match="k: Permission"):
                use()


def test_a_read_only_cache_serves_what_it_holds_and_cannot_be_cleared(cli):
    bids_run("d")
    lists = [nib.Nifti1Image(noise(1), AFFINE)], [write_events("e.tsv")], ["1"]

    def everything():
        kinds = [{}, {"samples": "lss", "standardize_within": "run"}]
        studies = [fd.open_study("d", cache="c", **kind) for kind in kinds]
        return [s.arrays()[0].tolist() for s in (*studies, fd.make_study(*lists, tr=2, cache="c"))]

    before = everything()
    with with_mode(0o500, "c", *Path("c").rglob("*")):
        assert everything() == before
        assert cli("prepare", "--data", "d", "--cache", "c", "--smooth", 4).refused("--cache")
        assert cli("cache", "clear", "--cache", "c").refused("Cannot remove", "c/runs")


def test_a_cache_that_cannot_lock(cli, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    bids_run("d")
    monkeypatch.setattr("fcntl.flock", flock)
    assert cli("prepare", "--data", "d", "--cache", "c").refused("cannot lock", "--cache")


def test_names_that_would_be_recorded_must_be_utf_8(cli):
    write_image(f"subject/sub-{LATIN_1}/func/sub-{LATIN_1}_task-x_bold.nii", noise(0))
    write_image(f"task/sub-1/func/sub-1_task-{LATIN_1}_bold.nii", noise(0))
    bids_run("d")
    write_table(f"fsl/{LATIN_1}.txt", None, [(4, 8, 1)])
    write_image(f"masks/{LATIN_1}.nii", np.ones(SHAPE, np.int16))
    write_events(f"{LATIN_1}.tsv", EVENTS)
    manifest_of({"events": "café.tsv"}).rename("named.tsv")
    for arguments in (
        ["subject"], ["task"], [manifest_of({"events": "fsl"})], ["named.tsv"],
        ["d", "--cache", LATIN_1], ["d", "--parcellate", "masks"],
    ):  # fmt: skip
        assert cli("prepare", "--data", *arguments).refused("caf", "UTF-8", "Rename")


def test_other_latin_1_names_do_no_harm(cli):
    bids_run("d")
    Path(f"d/sub-01/{LATIN_1}.txt").touch()
    assert cli("export", LATIN_1, "--data", "d").status == 0
    assert np.array_equal(fd.open_study(LATIN_1).arrays()[0], fd.open_study("d").arrays()[0])


def test_a_region_named_n_a_is_called_by_its_number():
    path = write_image("atlas.nii", np.int16(np.indices(SHAPE)[2] + 1))
    write_table("atlas.tsv", ("index", "name"), enumerate(["V1", "n/a", "A1"], 1))
    assert next(read_atlas(path, Findings())).names == {1: "V1", 2: "2", 3: "A1"}
