"""The fingerprint tells an edit of the user's code, and nothing else."""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

import fmridecode as fd
from fmridecode.runner.fingerprint import digest
from tests.support.signals import block_study, ridge
from tests.support.studies import SHAPE, write_image

SCRIPT = """
import functools, threading
import numpy as np
WEIGHTS, NAMES, LOCK = np.arange(3), {"left", "right", "both"}, threading.Lock()
@functools.cache
def helper(x): return helper(x - 1) + 1 if x else 0
class Scaled:
    def __init__(self, factor): self.factor = factor
    def __call__(self, x): return x * self.factor + self.LAG + self.bias() + self.gain
    LAG = 7
    @staticmethod
    def bias(): return 0.25
    @property
    def gain(self): return 1.5
def make(shift):
    scaled = Scaled(2)
    def loader(run, windows, power=1):
        with LOCK:
            return [scaled(helper(w) ** power + shift) * WEIGHTS for w in windows if w in NAMES]
    return loader
loader = make(5)
"""


def loader_of(text):
    exec(compile(text, "<cell>", "exec"), scope := {})
    return scope["loader"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ shift", "- shift"),
        ("power=1", "power=2"),
        ("make(5)", "make(6)"),
        ("+ 1 if", "+ 2 if"),
        ("arange(3)", "arange(4)"),
        ('"both"', '"none"'),
        ("Scaled(2)", "Scaled(3)"),
        ("x * self", "x / self"),
        ("LAG = 7", "LAG = 8"),
        ("0.25", "0.5"),
        ("1.5", "2.5"),
    ],
)
def test_an_edit_anywhere_that_a_loader_reaches(old, new):
    assert SCRIPT.count(old) == 1
    assert digest(loader_of(SCRIPT.replace(old, new))) != digest(loader_of(SCRIPT))


def test_comments_and_other_processes_change_nothing(monkeypatch):
    code = f"from {digest.__module__} import digest\n# A comment.\n{SCRIPT}\nprint(digest(loader))"
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    there = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    assert there == digest(loader_of(SCRIPT))


def test_estimators_and_partial_functions():
    def pipeline(k, score=np.var):
        return make_pipeline(SelectKBest(score, k=k), RidgeClassifier(class_weight={"a": 2}))

    others = [pipeline(6), pipeline(5, np.std), pipeline(5, lambda x, y: x)]
    others += [functools.partial(pipeline, k) for k in (5, 6)]
    assert digest(pipeline(5)) == digest(pipeline(5))
    assert len({digest(each) for each in (pipeline(5), *others)}) == 6


def test_a_job_is_not_resumed_with_an_edited_loader():
    text = "def loader(run, windows): return [run.cleaned_voxels()[w.volumes, :9] for w in windows]"
    job = {"data": block_study("d", "123"), "folds": 3, "out": "out", "alignment": False}
    ridge(**job, loader=loader_of(text), fold=1)
    with pytest.raises(fd.InputError, match=r"has changed .* its code\."):
        ridge(**job, loader=loader_of(text.replace(":9", ":8")), resume=True)
    assert ridge(**job, loader=loader_of(text), resume=True).folds == [1, 2, 3]


def test_what_a_loader_remembers_is_no_edit_but_the_users_change_is():
    memo, columns = {}, [1, 2, 3]

    def loader(run, windows):
        values = memo.setdefault(run.name, run.cleaned_voxels())
        return [values[window.volumes][:, columns] for window in windows]

    job = {"data": block_study("d", "123"), "folds": 3, "out": "out", "loader": loader}
    ridge(**job, fold=1)
    ridge(**job, fold=2)
    columns.append(4)
    with pytest.raises(fd.InputError, match=r"its code\."):
        ridge(**job, resume=True)
    columns.pop()
    assert len(memo) == 3 and ridge(**job, resume=True).folds == [1, 2, 3]


def test_nor_with_an_edited_model_file(cli):
    Path("net.py").write_text("def build(shape, n): raise SystemExit")
    flags = ("--data", block_study("d", "123"), "--model", "net.py:build", "--out", "out")
    assert cli("train", *flags, "--shard", "2/2").status == 0  # which has no task
    Path("net.py").write_text("def build(shape, n): raise SystemExit(1)")
    assert cli("train", *flags, "--resume").refused("has changed", "its code")


def test_nor_with_another_atlas():
    job = {"atlas": write_image("atlas.nii", np.ones(SHAPE, np.int16)), "out": "out", "quiet": True}
    fd.rois(block_study("d", "123"), shard="1/2", **job)
    write_image("atlas.nii", np.indices(SHAPE, np.int16)[0])
    with pytest.raises(fd.InputError, match=r"its atlas\."):
        fd.rois(resume=True, **job)
