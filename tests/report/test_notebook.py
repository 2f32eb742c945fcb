"""What a notebook shows of studies and results."""

import io
import sys
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest
from bs4 import BeautifulSoup

import fmridecode as fd
from tests.support.processes import started
from tests.support.studies import QUICK, SHAPE, bids_run, write_image

NAMES = ["<img src=x>", "win $5 & $6"]


def shown(value):
    """The text, and each table as rows of cells."""
    page = BeautifulSoup(value._repr_html_(), "html.parser")
    assert page.find("img") is None and "mathjax_ignore" in page.div["class"]
    rows = (table("tr") for table in page("table"))
    return page.text, [[[cell.text for cell in row(["th", "td"])] for row in each] for each in rows]


@pytest.fixture
def study():
    """Each event covers five volumes. Subject 3 has only the first class."""
    events = [(10, 10, NAMES[0]), (30, 10, NAMES[1]), (50, 10, NAMES[0])]
    for subject in "12":
        for run in (1, 2):
            bids_run("d", subject, run=run, events=events)
    bids_run("d", "3", run=1, events=events[:1])
    return fd.open_study("d")


@pytest.fixture
def result(study):
    options = {"baselines": "lda", "controls": "none", "alignment": False, "report": False}
    return fd.train(study, model="ridge", alpha=1, split="run", folds=2, quiet=True, **options)


def test_a_study_counts_its_classes(study):
    text, (facts, classes) = shown(study)
    assert dict(zip(*facts, strict=True)).items() >= {"Subjects": "3", "Runs": "5"}.items()
    assert classes[1:] == [[NAMES[0], "45", "5", "3"], [NAMES[1], "20", "4", "2"]]
    assert "imulated" not in text


def test_many_classes_are_cut_short():
    bids_run("d", "1", events=[(2 * n, 2, f"c{n}") for n in range(35)])
    classes = shown(fd.open_study("d", hrf_delay=0))[1][1]
    assert [row[0] for row in classes[1:]] == [*(f"c{n}" for n in range(30)), "and 5 more"]


def test_a_simulated_study_says_so(simulated):
    assert shown(fd.open_study(simulated))[0].startswith("Simulated study")


def test_a_result_and_what_is_made_from_it(study, result):
    right = (result.predictions["true"] == result.predictions["predicted"]).mean()
    text, (scores,) = shown(result)
    assert scores[1][1] == f"{right:.3f}" and scores[2][0].startswith("Baseline")
    assert "chance is 0.500" in text
    text, (subjects,) = shown(fd.evaluate(result))
    assert f"{right:.3f}" in text and [row[0] for row in subjects[1:]] == ["1", "2", "3"]
    decoding = fd.predict(result, study.runs[0].bold, threshold=0)
    assert [row[2] for row in shown(decoding)[1][0][1:]] == list(decoding.episodes["trial_type"])


def test_a_result_without_a_report_draws_its_figures(result):
    assert "confusion" in result.figures and not (result.folder / "figures").exists()
    figure = result.plot("confusion")
    labels = [label.get_text().replace("\\", "") for label in figure.axes[0].get_yticklabels()]
    assert labels == NAMES
    assert matplotlib.image.imread(io.BytesIO(figure._repr_png_())).std() > 0
    with pytest.raises(fd.InputError, match="Did you mean 'confusion'"):
        result.plot("confusoin")


def test_regions(study):
    for name, side in zip(NAMES, (np.less, np.greater_equal), strict=True):
        write_image(Path("atlas", f"{name}.nii"), side(np.indices(SHAPE)[0], 2).astype("u1"))
    options = {"subjects": "1,2", "within": "subject", "report": False, "quiet": True}
    regions = fd.rois("d", atlas="atlas", permutations=9, **options)
    assert sorted(row[0] for row in shown(regions)[1][0][1:]) == NAMES
    assert fd.open_local(str(regions.folder)).plot().axes
    with pytest.raises(fd.InputError, match="d is not a result"):
        fd.open_local("d")


@pytest.mark.slow
def test_tensorflow_is_silent_even_after_the_user_has_imported_it(study):
    """Each fold traces its own functions, of which TensorFlow would warn at the fifth."""
    program = (
        "import sys, keras, fmridecode as fd; print('Imported.', file=sys.stderr, flush=True); "
        f"fd.train('d', model='linear', split='run', folds=5, report=False, **{QUICK})"
    )
    with started("-c", program, command=[sys.executable]) as process:
        out, err = process.communicate()
    ours = [
        line for line in err.partition("Imported.\n")[2].splitlines() if line[:9] != "Warning: "
    ]
    assert (process.returncode, out, ours) == (0, "", [])
