"""No default shows personal data to, or runs code for, anyone who could not read the images."""

import os
import stat
from pathlib import Path

import nibabel as nib
import pytest

import fmridecode as fd
from tests.support.processes import serving
from tests.support.signals import block_study, ridge
from tests.support.studies import AFFINE, noise, write_events


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def read_bits(folder):
    """Of all the files with any content."""
    found = (path.stat() for path in Path(folder).rglob("*") if path.is_file())
    return {stat.S_IMODE(status.st_mode) & 0o044 for status in found if status.st_size}


@pytest.mark.parametrize(
    ("private", "mode", "bits"),
    [("d/1.nii", 0o644, 0o044), ("d/1.nii", 0o640, 0o040), ("d/1.nii", 0o600, 0), ("d", 0o700, 0)],
)
def test_outputs_are_as_readable_as_the_images(cli, private, mode, bits):
    data = block_study("d", "111")
    Path(private).chmod(mode)
    assert cli("export", "out/betas", "--data", data, "--samples", "lss").status == 0
    assert cli("inspect", "--data", data, "--windows", "out/w.tsv").status == 0
    result = ridge(data, out="out/r")
    fd.evaluate(result, out="out/e", report=False)
    fd.predict(result, "d/1.nii", out="out/p")
    fd.explain(result)
    assert read_bits("out") == {bits}


def test_a_cache_in_a_folder_that_exists():
    data = block_study("d", "11")
    Path("c").mkdir()
    fd.open_study(data, cache="c", samples="lss").prepare()
    assert read_bits("c") == {0o044}
    Path("d").chmod(0o700)
    fd.open_study(data, cache="c", samples="lss").prepare()
    image = nib.Nifti1Image(noise(0), AFFINE)
    fd.make_study([image], [write_events("e.tsv")], ["1"], tr=2, cache="c").prepare()
    assert read_bits("c") == {0}


def test_a_server_answers_only_its_own_user(monkeypatch, tmp_path):
    with serving("--data", block_study("d", "11")) as (_, address):
        assert len(fd.open_study(address).arrays()[0]) == 2 * 8 * 5
        assert read_bits(Path(os.environ["XDG_CONFIG_HOME"])) == {0}
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "stranger"))
        with pytest.raises(fd.InputError, match="you have none"):
            fd.open_study(address)
        with serving("--data", "d/runs.tsv"), pytest.raises(fd.InputError, match="refused us"):
            fd.open_study(address)


@pytest.mark.parametrize("strategy", ["multi-worker", "parameter-server", "spark"])
def test_ports_that_run_code_are_opened_only_on_request(cli, strategy):
    outcome = cli("train", "--data", block_study("d", "123"), "--strategy", strategy)
    assert outcome.refused("--trust-network", "every address")
    assert not Path("results").exists()
