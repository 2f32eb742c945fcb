"""`predict --watch`, under a clock that the test winds."""

import gzip
import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import fmridecode as fd
from fmridecode.analyses.trained_models.watch import Pace, Watcher
from tests.support.processes import started
from tests.support.signals import block_study
from tests.support.studies import NO_EVIDENCE, write_table

COUNT = 12
CAUSAL = {"model": "lda", "causal": True, "quiet": True, "report": False, **NO_EVIDENCE}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watch")
    return fd.train(block_study(folder / "d", [1, 2, 3], 0.3), out=folder / "r", **CAUSAL)


@pytest.fixture
def images():
    Path("in").mkdir()
    return nib.four_to_three(nib.load(block_study("new", [9], 0.3, seed=1).with_name("0.nii")))[
        :COUNT
    ]


class Scanner:
    """A clock that writes (time, name, bytes) as their times come."""

    def __init__(self, writes):
        self.now_s, self.writes = 0.0, sorted(writes, key=lambda write: write[0])

    def monotonic(self):
        return self.now_s

    def sleep(self, _):
        self.now_s += 0.25
        while self.writes and self.writes[0][0] <= self.now_s:
            _, name, content = self.writes.pop(0)
            Path(name).write_bytes(content)


def on_time(images, form="in/vol{:03d}.nii", first=1):
    return [(2 * n, form.format(n + first), each.to_bytes()) for n, each in enumerate(images)]


def watch(result, writes, source="in", first=None, **options):
    clock = Scanner(writes)
    watcher = Watcher(result, Path(source), Pace(first, None, 10), options, clock)
    return [line | {"at_s": clock.now_s} for line in watcher]


def p_of(lines):
    return [line["p_a"] for line in lines]


def pushed(result, images, skipped=(), confounds=(None,) * COUNT):
    stream = result.stream()
    pairs = enumerate(zip(images, confounds, strict=True))
    answers = (stream.skip() if n in skipped else stream.push(*pair) for n, pair in pairs)
    return [None if answer is None else answer["a"] for answer in answers]


@pytest.mark.parametrize(
    ("form", "first"),
    [
        ("in/vol{:03d}.nii", 1),
        ("in/{}.nii", 0),
        ("in/rf2024-0005-{0:05d}-{0:06d}-01.nii", 1),
        ("in/sub-01_run-2_vol{}.nii", 1),
    ],
)
def test_each_volume_is_answered_as_it_comes(result, images, form, first):
    lines = watch(result, on_time(images, form, first))
    assert p_of(lines) == pushed(result, images)
    assert [(line["volume"], line["time"]) for line in lines] == [(n, 2 * n) for n in range(COUNT)]
    assert all(line["at_s"] <= line["time"] + 0.5 for line in lines[3:])


def test_half_written_and_out_of_order_files_are_waited_for(result, images):
    writes = [(at_s, name + ".gz", gzip.compress(data)) for at_s, name, data in on_time(images)]
    for number, late_s in ((0, 3), (5, 3), (8, 2.5)):
        at_s, name, content = writes[number]
        writes[number] = (at_s + late_s, name, content)
    writes += [(16, name, b""), (16.5, name, content[:-6]), (3, "in/.vol004.nii.gz", b"x")]
    assert p_of(watch(result, writes)) == pushed(result, images)


def test_a_missing_or_broken_or_too_late_file_shifts_nothing(result, images, caplog):
    writes = on_time(images)
    writes[7] = (23, *writes[7][1:])
    for number in (4, COUNT - 1):
        writes[number] = (*writes[number][:2], writes[number][2][:400])
    del writes[2], writes[0]
    lines, lost = watch(result, writes), [0, 2, 4, 7, COUNT - 1]
    assert [line["volume"] for line in lines if line["status"] == "missing"] == lost
    assert p_of(lines) == pushed(result, images, lost) and lines[8]["time"] == 16
    assert "vol008.nii came after its turn" in caplog.text and "truncated" in caplog.text


def test_the_first_number_and_other_files(result, images):
    late_start = on_time(images, first=501)
    with pytest.raises(fd.InputError, match="--first 501"):
        watch(result, late_start)
    assert p_of(watch(result, late_start, first=501)) == pushed(result, images)
    both = [(0, name.replace("vol", "rvol"), data) for _, name, data in late_start]
    with pytest.raises(fd.InputError, match="realigned"):
        watch(result, both, first=501)
    assert len(watch(result, [], "in/rvol*.nii", first=501)) == COUNT


def test_two_runs_in_one_folder_are_refused(result, images):
    runs = [(0, *write[1:]) for n in (1, 2) for write in on_time(images, f"in/{n}_{{}}.nii")]
    with pytest.raises(fd.InputError, match="One stream is one run"):
        watch(result, runs)


@pytest.mark.parametrize("head", ["", "# realignment\ntrans_x trans_y trans_z rot_x rot_y rot_z\n"])
def test_confounds_from_a_growing_file(images, head):
    data = block_study("d", [1, 2, 3], confounds=[f"rp_{n}.txt" for n in range(3)])
    for n in range(3):
        motion = np.random.default_rng(n).normal(0, 0.01, (90, 6)).round(6)
        write_table(f"d/rp_{n}.txt", None, motion.tolist())
    result, writes = fd.train(data, **CAUSAL), on_time(images)
    for n in range(COUNT):
        text = head + "".join(" ".join(map(str, row)) + "\r\n" for row in motion[: n + 1])
        writes += [
            (2 * n, "rp_live.txt", text[:-5].encode()),
            (2 * n + 1, "rp_live.txt", text.encode()),
        ]
    lines = watch(result, writes, confounds="rp_live.txt")
    assert p_of(lines) == pushed(result, images, confounds=motion[:COUNT])


def test_refusals(result, cli, quick):
    Path("in").mkdir()
    whole = quick(block_study("d", [1, 2]), model="lda", report=False)
    assert cli("predict", whole.folder, "--watch", "in").refused("--causal")
    assert cli("predict", result.folder, "--watch", "nowhere").refused("nowhere", "not a folder")
    assert cli("predict", result.folder, "--watch", "in", "--out", "x").refused("--out", "--watch")
    assert cli("predict", result.folder, "d/0.nii", "--idle", 2).refused("--watch")
    assert "realigned" in cli("predict", "--help").out


@pytest.mark.slow
def test_the_command_prints_a_line_for_each_file(result, images):
    lines = []
    with started("predict", result.folder, "--watch", "in", "--wait", 600) as process:
        for _, name, content in on_time(images, first=0):
            Path(name).write_bytes(content)
            lines.append(json.loads(process.stdout.readline()))
    assert p_of(lines) == pytest.approx(pushed(result, images), abs=1e-5)
    assert list(lines[5]) == [
        "volume",
        "time",
        "file",
        "status",
        "predicted",
        "p_a",
        "p_b",
        "unknown",
    ]


@pytest.mark.parametrize("number", [0, 6])
def test_a_file_that_has_its_size_before_its_voxels(result, images, number):
    writes = on_time(images, first=0)
    at_s, name, content = writes[number]
    writes[number] = (at_s + 1.5, name, content)
    writes.append((at_s, name, content[:-120] + bytes(120)))
    assert p_of(watch(result, writes)) == pushed(result, images)


def test_a_second_run_is_not_spliced_onto_the_first(result, images):
    second = [(at_s + 9, *rest) for at_s, *rest in on_time(images, "in/run2_{}.nii")]
    with pytest.raises(fd.InputError, match=r"run1_1.nii.*run2_1.nii"):
        watch(result, on_time(images[:4], "in/run1_{}.nii") + second)
