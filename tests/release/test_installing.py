"""The package works outside the checkout. Its dependencies are those of this environment."""

import shutil
import sys
import zipfile
from functools import partial
from pathlib import Path

import pytest

import fmridecode as fd
from tests.support.processes import ROOT, succeed

pytestmark = pytest.mark.slow

PIP = (sys.executable, "-m", "pip")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")


def install_and_train(source, data):
    succeed(*PIP, "install", *OFFLINE, "--target", "site", source)
    site = str(Path("site").absolute())
    where = succeed(
        sys.executable, "-c", "import fmridecode as f; print(f.__file__)", PYTHONPATH=site
    )
    assert where.startswith(site)
    command = partial(succeed, sys.executable, "site/bin/fmridecode", PYTHONPATH=site)
    assert command("--version") == f"fmridecode {fd.__version__}\n"
    flags = ("--task", "motor", "--cnn", "3d", "--data", data, "--epochs", 1, "--out", "out")
    assert "chance is 0.200" in command("train", *flags)
    assert Path("out/report.html").exists() and Path("out/model.keras").exists()


def test_the_wheel(simulated):
    succeed(*PIP, "wheel", *OFFLINE, ROOT)
    (wheel,) = Path().glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.split("/")[0] for name in names} == {
        "fmridecode",
        f"fmridecode-{fd.__version__}.dist-info",
    }
    assert "fmridecode/py.typed" in names
    install_and_train(wheel, simulated)


def test_a_git_url(tmp_path, simulated):
    shutil.copytree(ROOT / "fmridecode", "repository/fmridecode")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, "repository")
    git = ("git", "-C", "repository", "-c", "user.name=test", "-c", "user.email=test@example.org")
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        succeed(*git, *words)
    install_and_train(f"git+{(tmp_path / 'repository').as_uri()}", simulated)
