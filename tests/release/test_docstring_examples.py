"""Every public function has an example, which runs."""

import doctest
import inspect
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from nilearn.image import new_img_like

import fmridecode as fd
from fmridecode import spark as on_spark
from tests.support.processes import needs_spark


def functions_of(module):
    return [name for name in module.__all__ if inspect.isfunction(getattr(module, name))]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """What the examples take as given, as docs/reference.md says."""
    folder = tmp_path_factory.mktemp("examples")
    study = fd.simulate(folder / "study", subjects=4, resolution=20)
    mask, atlas = fd.open_study(study).mask_image, folder / "atlas.nii.gz"
    halves = mask.get_fdata() * (1 + np.indices(mask.shape)[0] % 2)
    new_img_like(mask, halves.astype("int32")).to_filename(atlas)
    quick = {"quiet": True, "report": False}
    fd.train(study, model="lda", baselines="none", controls="none", out=folder / "lda", **quick)
    fd.rois(study, atlas=atlas, permutations=0, out=folder / "regions", **quick)
    return folder


def run_example(function, made, **names):
    shutil.copytree(made, ".", dirs_exist_ok=True)
    examples = doctest.DocTestParser().get_examples(inspect.getdoc(function))
    assert any(f"{function.__name__}(" in example.source for example in examples)
    names |= {"fd": fd, function.__name__: function}
    exec("".join(example.source for example in examples), names)


@pytest.mark.slow
@pytest.mark.parametrize("name", functions_of(fd))
def test_the_package(made, name):
    run_example(getattr(fd, name), made)


@needs_spark
@pytest.mark.cluster
def test_spark(made):
    from fmridecode.config.settings import Settings
    from fmridecode.runner.spark import session

    rows = []
    for number, run in enumerate(fd.open_study(made / "study").runs):
        events = [(e.onset_s, e.duration_s, e.condition) for e in run.events]
        path = Path(f"{number}.tsv").absolute()
        pd.DataFrame(events, columns=["onset", "duration", "trial_type"]).to_csv(path, sep="\t")
        rows.append((str(run.bold), run.subject, str(path)))
    with session(Settings(strategy="spark")) as spark:
        runs = spark.createDataFrame(rows, ["bold", "subject", "events"])
        for name in functions_of(on_spark):
            run_example(getattr(on_spark, name), made, spark=spark, runs=runs)
