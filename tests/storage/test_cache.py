import errno
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import fmridecode as fd
from fmridecode.storage import cache
from tests.support.processes import started
from tests.support.studies import bids_run, noise, samples, write_image, write_table


def n_cleaned(data="d", **options):
    with mock.patch.object(cache, "write_entry", wraps=cache.write_entry) as write:
        fd.open_study(data, cache="c", **options).prepare()
    return len(write.call_args_list)


def entries():
    return sorted(Path("c/runs").iterdir())


def test_only_settings_that_change_values_clean_again():
    bids_run("d")
    assert n_cleaned() == 1
    assert n_cleaned(block=3, hrf_delay=2, seed=4, threads=1, conditions="a") == 0
    mask = write_image("m.nii", (np.indices((4, 5, 3))[0] > 0).astype(np.uint8))
    changes = [
        {"smooth": 4},
        {"detrend": False},
        {"high_pass": 0.02},
        {"high_pass": 0.02, "tr": 3},
        {"resolution": 4},
        {"mask": mask},
    ]
    assert [n_cleaned(**change) for change in changes] == [1] * 6


def test_changed_files_are_never_served_stale():
    bold = Path(bids_run("d") + "_bold.nii.gz")
    bold.unlink()
    bold = write_image(bold.with_suffix(""), noise(0))
    before, status = samples(fd.open_study("d", cache="c")), bold.stat()
    changed = noise(0)
    changed[..., 8] += 50  # the same size, the same date and the same last bytes
    write_image(bold, changed)
    os.utime(bold, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not np.array_equal(samples(fd.open_study("d", cache="c")), before)
    for seed in (1, 2):
        write_table(
            str(bold).replace("bold.nii", "desc-confounds_timeseries.tsv"),
            ["csf"],
            noise(seed)[0, 0, :1].T,
        )
        assert n_cleaned(confounds="csf") == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[:-10],
        lambda b: b"",
        lambda b: b"x" + b[1:],
        lambda b: b[:5000] + bytes([b[5000] ^ 1]) + b[5001:],
    ],
)
def test_a_damaged_entry_is_rebuilt(damage):
    bids_run("d")
    n_cleaned()
    (entry,) = entries()
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert n_cleaned() == 1
    assert entry.read_bytes() == whole


def test_an_entry_that_vanishes_in_mid_flow_is_rebuilt(cli):
    bids_run("d")
    with fd.open_study("d", cache="c").flow() as flow:
        ((before, _),) = flow
        assert cli("cache", "clear", "--cache", "c").status == 0
        assert not entries()
        ((after, _),) = flow
    assert np.array_equal(before, after)


def test_the_limit_evicts_the_least_recently_used(cli):
    made = {}
    for name in "abc":
        bids_run(name, name)
    for age, name in enumerate("ab"):
        n_cleaned(name)
        (made[name],) = set(entries()) - set(made.values())
        os.utime(made[name], (age, age))
    n_cleaned("a")
    n_cleaned("c", cache_limit_gb=2.2 * made["a"].stat().st_size / 1e9)
    assert (made["a"].exists(), made["b"].exists()) == (True, False)
    Path("c/mine.txt").write_text("the user's")
    assert "2 cleaned runs" in cli("cache", "--cache", "c").out
    assert "0 cleaned runs" in cli("cache", "clear", "--cache", "c").out
    assert Path("c/mine.txt").exists()


def test_a_full_disk(cli, monkeypatch):
    def fill(path, *_):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    bids_run("d")
    monkeypatch.setattr(cache, "write_entry", fill)
    assert cli("prepare", "--data", "d", "--cache", "c").refused("full", "--cache")
    assert entries() == []


SLOW_WRITER = """
import sys, time, fmridecode as fd
from fmridecode.storage import cache
def stall(path, *_):
    path.write_bytes(b"half")
    print("writing", flush=True)
    time.sleep(600)
cache.write_entry = stall
fd.open_study("d", cache="c", threads=1).prepare()
"""


def test_jobs_share_a_cache_and_a_kill_in_mid_write_harms_neither():
    for run in range(1, 5):
        bids_run("d", run=run)
    with ExitStack() as stack:
        doomed = stack.enter_context(started("-c", SLOW_WRITER, command=[sys.executable]))
        assert doomed.stdout.readline() == "writing\n"
        others = [
            stack.enter_context(started("prepare", "--data", "d", "--cache", "c")) for _ in range(2)
        ]
        doomed.kill()
        assert [other.wait(120) for other in others] == [0, 0]
    assert np.array_equal(
        samples(fd.open_study("d", cache="c")), samples(fd.open_study("d", cache="own"))
    )
    assert n_cleaned() == 0
    assert len(entries()) == 4


def test_shards_cover_the_study_once(cli):
    for run in range(1, 6):
        bids_run("d", run=run)
    counts = [
        cli("prepare", "--data", "d", "--cache", "c", "--shard", f"{n}/2").out[0] for n in (1, 2)
    ]
    assert (counts, n_cleaned()) == (["3", "2"], 0)
    assert cli("prepare", "--data", "d", "--shard", "0/2").refused("I/N")
