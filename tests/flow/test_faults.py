"""Nothing may hang, leak or be left behind."""

import gc
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import fmridecode as fd
from fmridecode._runtime import resources
from tests.support.processes import all_ended, descendants, started, wait_for
from tests.support.studies import RAW, coded_study, samples


@pytest.fixture
def study():
    return fd.open_study(coded_study("d"), hrf_delay=0, **RAW)


def prefetchers():
    return descendants(psutil.Process(), "fmridecode.flow.worker")


def only_in_run_3(fault):
    return lambda run, windows: (
        fault(windows) if run.subject == "03" else np.ones((len(windows), 2))
    )


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (lambda _: 1 / 0, ZeroDivisionError, "division by zero"),
        (lambda _: open("absent"), FileNotFoundError, "absent"),  # noqa: SIM115
        (lambda _: next(iter([])), fd.LoaderError, "StopIteration"),
        (lambda _: sys.exit(3), fd.LoaderError, "SystemExit"),
        (lambda _: None, fd.LoaderError, "None for the 15 windows"),
        (lambda _: np.ones((14, 2)), fd.LoaderError, r"\(14, 2\) for the 15 windows"),
        (lambda w: np.ones((len(w), 3)), fd.LoaderError, r"shape \(3,\)"),
        (lambda w: [[1] * n for n in range(len(w))], fd.LoaderError, "one shape"),
        (lambda w: np.full((len(w), 2), np.nan), fd.LoaderError, "NaN"),
    ],
)
def test_a_loaders_fault_reaches_the_caller_with_the_run(study, fault, kind, words):
    with pytest.raises(kind, match=words) as caught:
        samples(study, loader=only_in_run_3(fault), batch_size=4)
    assert "sub-03_task-x_run-1_bold.nii.gz" in str(caught.value)
    assert isinstance(caught.value, fd.LoaderError)


def test_a_stuck_loader_is_an_error(study):
    release = threading.Event()
    with pytest.raises(fd.FeedError, match="stuck"):
        samples(study, loader=only_in_run_3(lambda _: release.wait()), timeout_s=1)
    release.set()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["kill", "suspend"])
def test_a_lost_prefetch_process_loses_and_repeats_nothing(study, how):
    expected, found = samples(study, shuffle=True), []
    with study.flow(3, shuffle=True, prefetch=3) as flow:
        for index, (x, _) in enumerate(flow):
            found.append(x)
            if index == 2:
                (victim,) = prefetchers()
                getattr(victim, how)()
    assert np.array_equal(np.concatenate(found), expected)
    assert all_ended([victim])
    assert not prefetchers()


@pytest.mark.parametrize(("memory", "expected"), [(2**40, 0), (1000, 1)])
def test_only_a_study_beyond_memory_gets_a_process_unasked(study, monkeypatch, memory, expected):
    monkeypatch.setattr(resources, "memory_bytes", lambda: memory)
    with study.flow(3) as flow:
        next(iter(flow))
        assert len(prefetchers()) == expected


def test_a_batch_is_not_overwritten_while_any_view_of_it_is_held(study):
    expected = samples(study, shuffle=True)
    with study.flow(2, shuffle=True) as flow:
        held = [memoryview(x[0].ravel()) if n % 3 == 0 else None for n, (x, _) in enumerate(flow)]
    assert len(held) > 12
    assert np.array_equal(held[::3], expected[::6].reshape(len(held[::3]), -1))


def test_a_flow_that_fails_and_is_dropped_ends_its_process_at_once(study):
    study.prepare()
    for path in [*study.voxel_source.paths, *(run.bold for run in study.runs)]:
        path.unlink()
    gc.disable()
    try:
        with pytest.raises(fd.InputError, match="removed"):
            list(study.flow(prefetch=2))
        assert wait_for(lambda: not prefetchers(), 10)
    finally:
        gc.enable()


UNGUARDED = """
import sys, time, fmridecode as fd
study = fd.open_study("d", standardize=False, detrend=False)
custom = next(iter(study.flow(loader=lambda run, windows: [[w.first_volume] for w in windows])))
batches = study.flow(2, prefetch=2).generator()
next(batches)
print(int(custom[0][0, 0]), "tensorflow" in sys.modules, flush=True)
time.sleep(float(sys.argv[1]))
"""


def test_a_script_with_no_guard_that_never_closes_its_flow_ends(study):
    Path("script.py").write_text(UNGUARDED)
    with started("script.py", 0, command=[sys.executable]) as script:
        assert script.communicate(timeout=120) == ("8 False\n", "")
        assert script.returncode == 0


def test_a_killed_trainer_leaves_no_orphan(study, tmp_path):
    Path("script.py").write_text(UNGUARDED)
    with started("script.py", 600, command=[sys.executable], TMPDIR=str(tmp_path)) as script:
        script.stdout.readline()
        children = script.children(recursive=True)
        script.kill()
        assert all_ended(children)
    assert not list(tmp_path.glob("fmridecode-*"))


def test_a_slow_consumer_makes_nothing_pile_up(study, monkeypatch):
    with study.flow(1, prefetch=3) as flow:
        loads, load = [], flow._reader.load
        monkeypatch.setattr(
            flow._reader, "load", lambda *arguments: loads.append(1) or load(*arguments)
        )
        batches = flow.generator()
        for taken in (1, 2, 3):
            next(batches)
            wait_for(lambda taken=taken: len(loads) >= taken + 3)
            time.sleep(0.2)
            assert len(loads) == taken + 3


@pytest.mark.slow
def test_a_hundred_flows_leak_nothing(study):
    def use():
        with study.flow(4, prefetch=2) as flow:
            held.append(iter(flow))  # a pass that is neither finished nor collected
            next(held[-1])

    def open_things():
        me = psutil.Process()
        return np.array(
            [threading.active_count(), me.num_threads(), me.num_fds(), len(me.children())]
        )

    held = []
    use()
    gc.collect()
    before = open_things()
    for _ in range(100):
        use()
    assert wait_for(lambda: (open_things() <= before).all(), 10)
