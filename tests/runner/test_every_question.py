"""The lifecycle that every `Analysis` gets from the runner, a toy one included."""

import itertools
import json
import os
import shutil
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel

import fmridecode as fd
from fmridecode.analyses.catalogue import QUESTIONS
from fmridecode.analyses.neighbourhoods.ridge import BatchedRidge
from fmridecode.analyses.rsa import analysis as rsa_analysis
from fmridecode.runner.analysis import Analysis, Answer
from fmridecode.runner.runner import answer
from fmridecode.runner.tasks import Records, Task
from tests.support.processes import ROOT, needs_spark, started
from tests.support.signals import block_study
from tests.support.studies import NO_EVIDENCE, SHAPE, write_image


class MeanSignal(Analysis):
    """A toy question: each subject's mean signal in the class `a`."""

    command = "mean-signal"

    class Mean(BaseModel):
        value: float

    def tasks(self):
        return [Task(subject) for subject in self.study.subjects]

    def run(self, task, records):
        x, y, subjects = self.study.arrays(groups="subject")
        return self.Mean(value=x[(subjects == task.subject) & (y == "a")].mean())

    def gather(self, records, folder):
        rows = [(task.subject, records.load(task, self.Mean).value) for task in self.tasks()]
        scores = pd.DataFrame(rows, columns=["subject", "mean"])
        said = {"verdict": [f"{len(rows)} subjects were averaged."], "methods": ["We took means."]}
        return Answer(said, {"scores": scores})


def toy(data=None, **options):
    return answer(MeanSignal, data, **options)


VARIED = {"pairwise": True, "window_curve": "1,3"}
CALIBRATED = {"calibrate": "run=1", "learning_curve": 1}
ALIGNED = {"hyperalign": "procrustes", "hyperalign_on": "run=1"}
RIDGE = {"model": "ridge", "alpha": 100, **NO_EVIDENCE}
PLAIN_REGIONS = {"atlas": "p/atlas.nii", "alpha": 100, "controls": "none"}
USUAL = {"out": "p/out", "quiet": True, "report": False, "hrf_delay": 5}
CASES = {
    "toy": (toy, {}),
    "train": (fd.train, {**RIDGE, "folds": 3, "refit": True}),
    "train within": (fd.train, {**RIDGE, "within": "subject", "refit": True}),
    "rois": (fd.rois, {"atlas": "p/atlas.nii", "permutations": 2100}),
    "rois within": (fd.rois, {"atlas": "p/atlas.nii", "within": "subject", "permutations": 19}),
    "searchlight": (fd.searchlight, {"radius": 4, "permutations": 19}),
    "searchlight within": (fd.searchlight, {"radius": 4, "within": "subject"}),
    "train varied": (fd.train, {**RIDGE, **VARIED, "folds": 3}),
    "train varied within": (fd.train, {**RIDGE, **VARIED, "within": "subject"}),
    "train new people": (fd.train, {**RIDGE, **CALIBRATED, "folds": 3, "refit": True}),
    "rois calibrated": (fd.rois, {**PLAIN_REGIONS, **CALIBRATED}),
    "rois aligned": (fd.rois, {**PLAIN_REGIONS, **ALIGNED}),
    "rois varied": (
        fd.rois,
        {**VARIED, "atlas": "p/atlas.nii", "within": "subject", "permutations": 0},
    ),
    "searchlight varied": (fd.searchlight, {**VARIED, "radius": 4}),
    "rsa": (
        fd.rsa,
        {
            "atlas": "p/atlas.nii",
            "model_rdms": "p/model.tsv",
            "similarity": "cosine",
            "permutations": 1100,
        },
    ),
    "rsa spheres": (fd.rsa, {"radius": 4, "correction": "tfce"}),
    "timecourse": (fd.timecourse, {"lags": "4:8", "generalise": True, "permutations": 19}),
    "timecourse within": (
        fd.timecourse,
        {"lags": "4:6", "atlas": "p/atlas.nii", "within": "subject", "permutations": 0},
    ),
}
QUICK_CASES = ("toy", "train", "rois within")
PARAMS = [n if n in QUICK_CASES else pytest.param(n, marks=pytest.mark.slow) for n in CASES]


@pytest.fixture(params=PARAMS)
def ask(request, monkeypatch):
    """The question, on a study of three subjects in the folder `p`, and into `p/out`."""
    function, own = CASES[request.param]
    data = block_study("p", "112233", effect=0.3, run="121212")
    write_image("p/atlas.nii", 1 + np.indices(SHAPE, np.int16)[0] % 2)
    Path("p/model.tsv").write_text("a\tb\n0\t1\n1\t0\n")
    monkeypatch.setattr(BatchedRidge, "block", 20)
    monkeypatch.setattr(rsa_analysis, "BLOCK", 20)

    def asked(data=data, **options):
        return function(data, **USUAL | own | options)

    asked.function, asked.case = function, request.param
    return asked


@pytest.fixture
def saves(monkeypatch):
    """The tasks whose records were saved. `stop` is called when `after` of them have been."""

    class Saves(list):
        after = stop = None

    saved, save = Saves(), Records.save

    def counted(self, task, record):
        save(self, task, record)
        saved.append(task)
        if len(saved) == saved.after:
            saved.stop()

    monkeypatch.setattr(Records, "save", counted)
    return saved


def ctrl_c():
    raise KeyboardInterrupt


def interrupt(ask, saves):
    saves.after, saves.stop = len(saves) + 1, ctrl_c
    with pytest.raises(KeyboardInterrupt):
        ask()


def content(result):
    """Its metrics, and its tables and maps by their names."""
    paths = [
        *result.folder.rglob("*.tsv"),
        *result.folder.rglob("*.nii.gz"),
        *result.folder.glob("rdms/*"),
    ]
    files = {
        path.relative_to(result.folder): nib.load(path).get_fdata().tobytes()
        if path.suffix == ".gz"
        else path.read_bytes()
        for path in paths
    }
    assert files and not list(result.folder.rglob(".record*"))
    return result.metrics, files


def test_every_question_is_among_the_cases():
    assert {name.split()[0] for name in CASES} == {"toy", *QUESTIONS}


def test_ctrl_c_leaves_no_result_and_resume_repeats_no_task(ask, saves, capsys):
    whole, tasks = content(ask(out="whole")), list(saves)
    interrupt(ask, saves)
    assert "Continue with --resume" in capsys.readouterr().err and len(tasks) > 1
    with pytest.raises(fd.InputError, match="unfinished"):
        fd.open_result("p/out")
    assert content(ask.function(out="p/out", resume=True, report=False, quiet=True)) == whole
    assert saves == tasks * 2


KILLED = """
import os, sys
from tests.runner.test_every_question import CASES, USUAL, BatchedRidge, Records, rsa_analysis
save, BatchedRidge.block, rsa_analysis.BLOCK = Records.save, 20, 20
Records.save = lambda *arguments: (save(*arguments), os._exit(9))
function, own = CASES[sys.argv[1]]
function("p/runs.tsv", **USUAL, **own)
"""


@pytest.mark.slow
def test_a_killed_job_holds_no_lock_and_resumes(ask, saves):
    whole, count = content(ask(out="whole")), len(saves)
    with started(ask.case, command=[sys.executable, "-c", KILLED], PYTHONPATH=str(ROOT)) as job:
        assert job.wait(120) == 9
    assert content(ask(resume=True)) == whole and len(saves) == 2 * count - 1


@pytest.mark.parametrize("count", [2, 5])
def test_shards_give_the_whole_result(ask, saves, count):
    whole, tasks = content(ask(out="whole")), list(saves)
    for index in range(count, 0, -1):
        assert ask(shard=f"{index}/{count}") == Path("p/out").absolute()
    by_shards = saves[len(tasks) :]
    assert {task for task in tasks if task.phase == 0} <= set(by_shards)
    assert content(ask(resume=True)) == whole and len(saves) == 2 * len(tasks)


def test_only_jobs_of_one_array_share_the_folder(ask, saves):
    def meanwhile():
        for rival in ({"resume": True}, {"overwrite": True}, {"shard": "1/2"}, {"shard": "2/3"}):
            with pytest.raises(fd.InputError, match="Another job is running"):
                ask(**rival)
        ask(shard="2/2")

    saves.after, saves.stop = 1, meanwhile
    ask(shard="1/2")
    assert len(saves) > 1 and not list(Path("p/out").glob(".lock*"))


def relabel():
    events = pd.read_csv("p/0.tsv", sep="\t")
    events["trial_type"] = events["trial_type"].map({"a": "b", "b": "a"})
    events.to_csv("p/0.tsv", sep="\t", index=False)


def nudge_an_onset():
    """By too little to move a window."""
    Path("p/0.tsv").write_text(Path("p/0.tsv").read_text().replace("\n8\t", "\n8.1\t"))


def edit_a_voxel():
    values = nib.load("p/0.nii").get_fdata().astype(np.float32)
    values[1, 1, 1, 7] += 1
    write_image("p/0.nii", values)


@pytest.mark.parametrize("change", [relabel, nudge_an_onset, edit_a_voxel])
def test_changed_data_is_never_mixed_with_old_records(ask, saves, change):
    ask(out="finished")
    interrupt(ask, saves)
    change()
    for out, how in itertools.product(("p/out", "finished"), ({"resume": True}, {"shard": "1/2"})):
        with pytest.raises(fd.InputError, match="has changed"):
            ask(out=out, **how)
    assert ask(overwrite=True).metrics["classes"] == ["a", "b"]


def test_a_finished_job_is_not_done_again_and_takes_no_other_settings(ask, saves):
    first, count = content(ask()), len(saves)
    assert content(ask(resume=True)) == first and len(saves) == count
    with pytest.raises(fd.InputError, match="changed settings: smooth"):
        ask(resume=True, smooth=4)


def test_a_failure_leaves_the_earlier_result_whole(ask, monkeypatch):
    earlier = content(ask())
    monkeypatch.setattr("fmridecode.runner.analysis.write_json", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ask(overwrite=True, smooth=4)
    shutil.rmtree("p/out/unfinished")
    assert content(fd.open_result("p/out")) == earlier


def test_a_job_moves_with_its_data(ask, saves):
    whole = content(ask(out="whole"))
    interrupt(ask, saves)
    os.rename("p", "moved")
    resumed = ask.function(out="moved/out", resume=True, report=False, quiet=True)
    assert content(resumed) == whole
    os.rename("moved", "again")
    assert fd.open_result("again/out").settings.data == Path("again/runs.tsv").absolute()


def test_an_open_study_resumes_and_its_settings_repeat_the_job(ask, saves):
    study = fd.open_study("p/runs.tsv", hrf_delay=5, block=2)
    saves.after, saves.stop = 1, ctrl_c
    with pytest.raises(KeyboardInterrupt):
        ask(study)
    with pytest.raises(fd.InputError, match="block"):
        ask(fd.open_study("p/runs.tsv", hrf_delay=5), resume=True)
    resumed = ask.function(study, out="p/out", resume=True, report=False, quiet=True)
    again = ask.function(config="p/out/config.toml", out="again", report=False, quiet=True)
    assert content(resumed) == content(again)


def test_it_shows_progress_and_names_an_option_without_effect(ask, capsys, monkeypatch):
    stages = []
    monkeypatch.setattr("fmridecode._runtime.progress._Stage.advance", lambda s: stages.append(s))
    result = ask(quiet=False, epochs=3)
    assert sum(stage.description == "Tasks" for stage in stages) > 1
    assert capsys.readouterr().err.count("epochs (--epochs) has no effect") == 1
    assert sum("epochs" in warning for warning in result.metrics["warnings"]) == 1


def test_its_report_is_made_from_the_folder_alone(ask, cli):
    result = ask()
    shutil.move("p/out", "elsewhere")
    shutil.rmtree("p")
    assert cli("report", "elsewhere").status == 0
    reopened, page = fd.open_result("elsewhere"), Path("elsewhere/report.html").read_text("utf-8")
    assert type(reopened) is type(result) and reopened.metrics == result.metrics
    assert reopened.verdict()[0] in page and reopened.verdict()[0] in reopened._repr_html_()
    runs = "three" if reopened.settings.hyperalign else "six"
    assert f"{runs} runs from three subjects" in Path("elsewhere/methods.md").read_text("utf-8")
    assert {path.stem for path in Path("elsewhere").glob("figures/*.svg")} == set(reopened.figures)


@pytest.mark.parametrize("keeps_inventory", [True, False])
def test_a_table_that_is_cut_short_is_refused_by_name(ask, keeps_inventory):
    folder = ask().folder
    if not keeps_inventory:
        (folder / ".fmridecode-result.json").unlink()
    for path in folder.glob("*.tsv"):
        whole = path.read_bytes()
        last_line = whole.rstrip(b"\n").rfind(b"\n") + 1
        for size in (0, 5, len(whole) - 2, *[last_line] * keeps_inventory):
            path.write_bytes(whole[:size])
            with pytest.raises(fd.InputError, match=f"{path.name} is damaged"):
                fd.open_result(folder).table(path.stem)
        path.write_bytes(whole)


def test_settings_that_are_cut_short_and_text_for_a_number_are_refused_by_name(ask):
    folder = ask().folder
    splits, config = folder / "splits.tsv", folder / "config.toml"
    config.write_text(config.read_text().partition("smooth =")[0])
    with pytest.raises(fd.InputError, match=r"config\.toml is damaged"):
        fd.open_result(folder).write_report()
    splits.write_text("fold\trun\n1\ta\nx\tb\n" + "1\ta\n" * 999)
    with pytest.raises(fd.InputError, match=r"splits\.tsv is damaged .its column fold"):
        fd.open_result(folder).table("splits")


def test_a_record_that_lacks_an_entry_is_refused_by_name(ask):
    folder = ask().folder
    for name, keys in {"metrics.json": ("chance", "target"), "*[ay].json": ("runs",)}.items():
        (path,) = folder.glob(name)
        whole = json.loads(path.read_text())
        for key in keys:
            path.write_text(json.dumps({k: v for k, v in whole.items() if k != key}))
            with pytest.raises(fd.InputError, match=f"{path.name} is damaged .{key}"):
                fd.open_result(folder)
        path.write_text(json.dumps(whole))


def test_the_toys_answer():
    data = block_study("d", "1122")
    x, y, subjects = fd.open_study(data).arrays()
    expected = [x[(subjects == name) & (y == "a")].mean() for name in "12"]
    result = toy(data, quiet=True)
    assert result.table("scores")["mean"].tolist() == pytest.approx(expected)
    assert result.folder.name == "runs-mean-signal"
    assert "We took means." in (result.folder / "report.html").read_text("utf-8")


@pytest.fixture(scope="module")
def spark():
    from fmridecode.config.settings import Settings
    from fmridecode.runner.spark import session

    with session(Settings(strategy="spark")) as own:
        yield own


@needs_spark
@pytest.mark.cluster
def test_spark_runs_the_tasks(ask, saves, spark, monkeypatch):
    import pyspark.cloudpickle

    monkeypatch.setattr(BatchedRidge, "block", 2048)  # as on the executors
    monkeypatch.setattr(rsa_analysis, "BLOCK", 8192)
    pyspark.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    whole = content(ask(out="whole"))
    saves.clear()
    assert content(ask(spark=spark)) == whole
    assert [task for task in saves if task.phase == 0] == []
