"""Jobs that meet in one folder, or are killed at the worst moment."""

import fcntl
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from filelock import FileLock, Timeout

import fmridecode as fd
from fmridecode.runner.locks import alone_in
from tests.support.processes import read_until, started, succeed
from tests.support.studies import QUICK_FLAGS, bids_run

RIDGE = ("--model", "ridge", "--alpha", 1, "--no-report", *QUICK_FLAGS)
TRAIN = ("train", "--data", "d", "--out", "out", "--folds", 2, *RIDGE)

# The command line, which waits for the file `go` before it saves a model.
PAUSING = """
import sys, time
from pathlib import Path
from fmridecode.cli.main import main
from fmridecode.decoders.linear.decoder import LinearDecoder
save = LinearDecoder.save
def paused(self, folder):
    print("paused", file=sys.stderr, flush=True)
    while not Path("go").exists():
        time.sleep(0.05)
    return save(self, folder)
LinearDecoder.save = paused
main()
"""


@pytest.fixture(autouse=True)
def _data():
    for subject in "1234":
        bids_run("d", subject)


def pausing(*arguments):
    return started(*arguments, command=[sys.executable, "-c", PAUSING])


def test_a_running_job_owns_its_folder(cli):
    with pausing(*TRAIN) as job:
        read_until(job, "paused")
        for flags in ((), ("--overwrite", "--seed", 1), ("--resume",), ("--fold", 2)):
            assert cli(*TRAIN, *flags).refused("Another job is running", "out")
        Path("go").touch()
        assert job.wait(120) == 0
    assert fd.open_result("out").settings.seed == 0
    assert not list(Path("out").glob(".lock*"))


def test_of_jobs_that_start_together_one_runs():
    with pausing(*TRAIN, "--seed", 1) as a, pausing(*TRAIN, "--seed", 2) as b:
        said = [next(x for x in job.stderr if x.startswith(("paused", "Error"))) for job in (a, b)]
        Path("go").touch()
        statuses = [job.wait(120) for job in (a, b)]
    assert sorted(statuses) == [0, 2] and "Another job" in said[statuses.index(2)]
    assert fd.open_result("out").settings.seed == 1 + statuses.index(0)


def test_folds_share_a_folder_and_a_dead_job_blocks_nobody(cli):
    with pausing(*TRAIN, "--fold", 1) as job:
        read_until(job, "paused")
        assert cli(*TRAIN, "--fold", 1).refused("Another job")
        assert cli(*TRAIN, "--resume").refused("Another job")
        assert cli(*TRAIN, "--fold", 2, "--seed", 3).refused("seed")
        assert cli(*TRAIN, "--fold", 2).status == 0
        job.kill()
        job.wait(60)
    assert cli("train", "--resume", "--out", "out").status == 0
    assert len(fd.open_result("out").predictions) == 60 and not list(Path("out").glob(".lock*"))


@pytest.mark.parametrize("moved", [["model.npz"], ["model.npz", ".record-*"]])
def test_a_model_of_other_runs_is_never_tested(cli, moved):
    for fold in (1, 2):
        assert cli(*TRAIN, "--fold", fold).status == 0
    for name in moved:
        (theirs,), (ours,) = (Path(f"out/unfinished/fold-{k}").glob(name) for k in (2, 1))
        shutil.copy(theirs, ours)
    assert cli(*TRAIN, "--resume").refused("fold-1", "not trained on")
    shutil.rmtree("out/unfinished/fold-1")
    assert cli(*TRAIN, "--resume").status == 0
    shutil.copy("out/fold-2/model.npz", "out/fold-1")
    assert cli("evaluate", "out").refused("fold-1", "not the one")


# Runs the job in a fork for each change to the disk that publishing makes, and kills it there.
KILLING = """
import itertools, os, shutil, sys
import fmridecode as fd
from fmridecode.cli.main import main
from fmridecode.runner import publishing

def job(step, number):
    changes, publish = itertools.count(), publishing.publish
    def watch(event, _):
        if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir") and next(changes) == step:
            os.kill(os.getpid(), number)
    publishing.publish = lambda *a: (sys.addaudithook(watch), publish(*a))
    sys.argv += ["--out", f"out-{step}"]
    main()

fd.train("d", model="ridge", alpha=1, report=False, quiet=True)  # imports what each fork needs
number = int(sys.argv.pop())
for step in itertools.count():
    shutil.copytree("out", f"out-{step}")
    if not os.fork():
        job(step, number)
    if os.wait()[1] == 0:
        break
print(step)
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="It forks a job for each step")
@pytest.mark.parametrize("number", [signal.SIGTERM, 9])
def test_publishing_survives_a_kill_at_each_step(cli, number):
    assert cli(*TRAIN, "--seed", 5).status == cli("evaluate", "out").status == 0
    Path("out/notes.txt").write_text("mine")
    said = succeed(sys.executable, "-c", KILLING, *TRAIN, "--overwrite", int(number))
    steps = int(said.split()[-1])

    def files(step):
        paths = (path for path in Path(f"out-{step}").rglob("*") if path.is_file())
        return {p.relative_to(f"out-{step}"): p.read_bytes() for p in paths}

    assert steps > 25 and Path("earlier/evaluations/evaluation/metrics.json") in files(steps)
    for step in range(steps):
        if Path(f"out-{step}/metrics.json").exists():  # the old result or the new, never a mix
            result = fd.open_result(f"out-{step}")
            assert len(result.folds) == result.predictions["fold"].nunique()
        assert cli("train", "--resume", "--out", f"out-{step}", "--no-report").status == 0, step
        assert files(step) == files(steps), step


def test_a_lock_whose_file_is_removed_as_it_is_taken_still_shuts_out_others(monkeypatch):
    """The last holder removes the file just after the next has opened it."""
    flock, waiting = fcntl.flock, [Path("out/.lock-gate")]

    def late(descriptor, operation):
        if waiting and waiting[0].exists():
            waiting.pop().unlink()
        flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", late)
    with alone_in(Path("out")), pytest.raises(Timeout):
        FileLock("out/.lock-gate").acquire(timeout=0)
    assert not waiting
