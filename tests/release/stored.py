"""Writes one of each kind of store, result and model from simulated data, to pin a format.

Usage: python -m tests.release.stored NEW_FOLDER

The results are made from exports that are pinned with them, so that a test can make them again
without the simulator.
"""

import json
import shlex
import shutil
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeClassifier

import fmridecode as fd
from fmridecode.cli.main import app

MAPS, TRIALS = "inputs/maps/maps.tsv", "inputs/trials/maps.tsv"


def command(line):
    app(shlex.split(line), standalone_mode=False)


def write_inputs():
    tiny = {"subjects": 3, "effect": 3, "resolution": 30}
    fd.simulate("raw/blocks", task="emotion", **tiny)
    fd.simulate("raw/cortex", task="emotion", space="fsLR", **tiny)
    fd.simulate("raw/rapid", task="motor", timing="rapid", **tiny | {"subjects": 6})
    Path("inputs/atlas").mkdir(parents=True)
    for name in ("fear", "neut"):
        truth = nib.load(f"raw/blocks/truth/{name}.nii.gz")
        near = truth.get_fdata() > 0.05 * truth.get_fdata().max()
        nib.Nifti1Image(near.astype("u1"), truth.affine).to_filename(f"inputs/atlas/{name}.nii.gz")
    meshes = sorted(Path("raw/cortex/900001").rglob("*midthickness*"))
    for line in (
        "store --data raw/blocks",
        "inputs/causal --data raw/blocks --causal --parcellate inputs/atlas --runs LR",
        "inputs/maps --data raw/blocks --samples runwise",
        "inputs/trials --data raw/rapid --samples lsa --conditions lh,rh,t",
        "raw/surface --data raw/cortex --samples runwise --space fsLR",
        "inputs/surface --data raw/surface/maps.tsv --mesh {} --mesh {}".format(*meshes),
    ):
        command(f"export {line}")
    Path("run").mkdir()
    run = Path("raw/blocks/900001/MNINonLinear/Results/tfMRI_EMOTION_RL")
    shutil.copy(run / "tfMRI_EMOTION_RL.nii.gz", "run/bold.nii.gz")
    shutil.copy(run / "Movement_Regressors.txt", "run")
    shutil.rmtree("raw")
    trials = pd.read_csv(TRIALS, sep="\t", dtype=str, keep_default_na=False)
    trials.groupby(["map", "condition"]).head(3).to_csv(TRIALS, sep="\t", index=False)
    people = pd.DataFrame({"age": [31, 24, 45, 38, 52, 29], "sex": list("fffmmm")})
    people.insert(0, "subject", trials["subject"].unique())
    people.to_csv("inputs/trials/participants.tsv", sep="\t", index=False)


QUIET = {"report": False, "quiet": True}
RIDGE = {"model": "ridge", "alpha": 100, **QUIET}
EVIDENCE = {"baselines": "none", "controls": "time"}
NET = {"epochs": 2, "width": 2, **QUIET}
ridge = partial(fd.train, **RIDGE, **EVIDENCE)
other = partial(fd.train, "store", **QUIET, **EVIDENCE)
rois = partial(fd.rois, atlas="inputs/atlas", **RIDGE)
searchlight = partial(fd.searchlight, radius=45, within="subject", **RIDGE)
rsa = partial(fd.rsa, TRIALS, model_rdms=["column:rating", "column:onset"], **QUIET)


def supplied(out):
    train, validation, test = fd.open_study("store").split(by="subject", seed=0)
    model = RidgeClassifier().fit(*train.arrays()[:2])
    fd.make_result(model, [train, validation], test, out=out, **QUIET, **EVIDENCE)


def bootstrap(out):
    fd.explain(ridge(TRIALS, conditions="lh,rh", folds=2, out=out), bootstrap=100)


# What writes each folder, given `out`. Later ones use earlier ones.
WRITERS = {
    "result": partial(fd.train, "store", runs="LR", permutations=9, maps=True, **NET),
    "lda": partial(fd.train, "store", runs="LR", model="lda", folds=3, refit=True, **QUIET),
    "decoded": partial(
        fd.predict, "result", "run/bold.nii.gz", confounds="run/Movement_Regressors.txt"
    ),
    "kinds/evaluation": partial(fd.evaluate, "lda", "store", report=False),
    # Samples, spaces and splits
    "kinds/regression": partial(ridge, TRIALS, target="rating", maps=True),
    "kinds/betas": partial(ridge, "store", samples="lss", permutations=9),
    "kinds/maps": partial(ridge, MAPS, folds="all"),
    "kinds/predicted": partial(fd.predict, "kinds/maps", MAPS),
    "kinds/surface": partial(ridge, "inputs/surface", maps=True),
    "kinds/regions": partial(ridge, MAPS, parcellate="inputs/atlas", maps=True),
    "kinds/causal": partial(ridge, "inputs/causal"),
    "kinds/background": partial(ridge, "store", block=2),
    "kinds/within": partial(ridge, "store", subjects="900001,900002", within="subject"),
    "kinds/cross-decoding": partial(ridge, "store", train_on="run=LR", test_on="run=RL"),
    "kinds/both-ways": partial(ridge, MAPS, train_on="run=LR", test_on="run=RL", both_ways=True),
    "kinds/by-column": partial(ridge, TRIALS, split="sex", folds=2),
    # Decoders and transforms
    "kinds/svm": partial(other, model="svm", tune={"hrf_delay": [4, 6]}),
    "kinds/logistic": partial(other, model="logistic"),
    "kinds/correlation": partial(other, model="correlation"),
    "kinds/gnb": partial(other, model="gnb"),
    "kinds/connectivity": partial(other, model="connectivity"),
    "kinds/estimator": partial(other, model=RidgeClassifier()),
    "kinds/supplied": supplied,
    "kinds/covariates": partial(ridge, TRIALS, covariates="rating"),
    "kinds/calibrated": partial(ridge, "store", calibrate="run=LR"),
    "kinds/procrustes": partial(ridge, "store", hyperalign="procrustes", hyperalign_on="run=LR"),
    "kinds/srm": partial(ridge, "store", hyperalign="srm", hyperalign_on="run=LR", components=3),
    # Questions
    "kinds/bootstrap": bootstrap,
    "kinds/pairs": partial(ridge, TRIALS, pairwise=True, learning_curve=[1, 2]),
    "kinds/window-curve": partial(ridge, "store", window_curve=[1, 4]),
    "kinds/rois": partial(rois, "store", folds=3, permutations=19),
    "kinds/roi-pairs": partial(
        rois, TRIALS, within="subject", pairwise=True, permutations=19, correction="fdr"
    ),
    "kinds/searchlight": partial(searchlight, "store"),
    "kinds/trial-searchlight": partial(searchlight, TRIALS, correction="tfce"),
    "kinds/timecourse": partial(
        fd.timecourse, "store", lags="4:6", generalise=True, permutations=19, **RIDGE
    ),
    "kinds/rsa": partial(rsa, atlas="inputs/atlas"),
    "kinds/rsa-searchlight": partial(rsa, radius=45),
    "kinds/group": partial(fd.group, "kinds/roi-pairs", between="sex", **QUIET),
    "kinds/group-searchlight": partial(
        fd.group, "kinds/trial-searchlight", correlate="age", **QUIET
    ),
}


def write_results():
    for folder, write in WRITERS.items():
        write(out=folder)
    # Logs, pictures and reports are large, and nothing reads them back.
    for folder in ("result/tensorboard", "kinds/bootstrap/figures"):
        shutil.rmtree(folder)
    for name in ("report.html", "methods.md", "references.bib", ".fmridecode-report.json"):
        Path("kinds/bootstrap", name).unlink()
    Path("decoded/decoding.png").unlink()


def make_paths_relative():
    for path in Path().rglob("*"):
        if path.suffix in (".json", ".toml") and str(Path.cwd()) in (text := path.read_text()):
            up = "/".join(".." for _ in path.parent.parts)
            path.write_text(text.replace(str(Path.cwd()), up))


# Their keys are paths, the installed software, or settings, which a format does not fix.
OPEN_ENDED = {"ways", "versions", "settings", "stated"}


def json_keys(value, above=""):
    if isinstance(value, list):
        return {above}.union(*(json_keys(item, above) for item in value))
    if not isinstance(value, dict) or above.rpartition("/")[2] in OPEN_ENDED:
        return {above}
    return {above}.union(*(json_keys(item, f"{above}/{key}") for key, item in value.items()))


def outline(folder):
    """Its files, with each table's columns, each JSON file's keys and each archive's arrays."""
    entries = set()
    for path in filter(Path.is_file, folder.rglob("*")):
        parts = [""]
        if path.suffix == ".tsv":
            parts = [path.read_text("utf-8").partition("\n")[0]]
        elif path.suffix == ".json" and not path.name.startswith(".fmridecode-"):
            parts = json_keys(json.loads(path.read_text("utf-8")))
        elif path.suffix == ".npz":
            with np.load(path) as arrays:
                parts = [f"{name}, {each.ndim}D {each.dtype.kind}" for name, each in arrays.items()]
        entries |= {f"{path.relative_to(folder).as_posix()}: {part}" for part in parts}
    return entries


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with chdir(sys.argv[1]):
        write_inputs()
        write_results()
        make_paths_relative()
