"""The benchmarks still run. At toy size their figures mean nothing, so none is checked."""

import sys

import pytest

from tests.support.processes import ROOT, succeed

pytestmark = pytest.mark.slow

ONCE = ("--repeats", 1)
ONE_STUDY = ("--studies", 1, "--with-effect", 1, "--processes", 1)


def benchmark(name, *flags):
    return succeed(sys.executable, "-m", f"benchmarks.{name}", *flags, PYTHONPATH=str(ROOT))


def rows(printed):
    """The number of rows in all of its tables, without their headings."""
    return printed.count("\n| ") - printed.count("\n|---")


@pytest.mark.parametrize(
    ("name", "flags", "n_rows"),
    [
        ("loading", ("--toy", *ONCE), 12),
        ("first_command", ("--toy", *ONCE), 1),
        ("betas", ("--toy",), 6),
        ("hyperalignment", ("--toy",), 1),
        ("live", ("--toy",), 3),
        ("growth", ("--toy", "--only", "runs", "events"), 4),
        ("nets", ("--models", "linear", "--shape", 5, 4, 3, 1), 1),
        ("transfer", ("--toy", "--only", "coupling", "--seeds", 0), 1),
        ("people", ("--toy",), 2),
        ("intervals", ("--tables", 2), 6),
        ("calibration", ("--studies", 1, "--with-net", 0), 8),
    ],
)
def test_on_simulated_data(name, flags, n_rows):
    assert rows(benchmark(name, *flags)) >= n_rows


@pytest.mark.parametrize(
    ("name", "flags", "n_rows"),
    [
        ("commands", ONCE, 5),
        ("resampling", ("--draws", 20, "--peer-draws", 2, "--resolution", 16), 3),
        ("accuracy", ("--toy", "--only", "pain_z", "motor", "--seeds", 0), 2),
        ("architectures", ("--toy", "--only", "lda", "linear"), 2),
        ("cleaning", (), 6),
        ("timecourse", (), 2),
        ("live_accuracy", ("--toy",), 3),
    ],
)
def test_on_public_data(public, name, flags, n_rows):
    assert rows(benchmark(name, *flags)) == n_rows


def test_searchlight():
    printed = benchmark("searchlight", "--toy", "--only", "nilearn", "scale")
    assert rows(printed) == 3 and printed.count("| 0.000 |") == 2  # the differences from nilearn


def test_rsa():
    pytest.importorskip("rsatoolbox")
    assert rows(benchmark("rsa", "--toy")) == 2


@pytest.mark.parametrize(
    ("name", "only", "n_rows"),
    [
        ("group", "pairs", 1),
        ("rsa", "searchlight", 4),
        ("timecourse", "one_run", 1),
        ("people", "film", 1),
    ],
)
def test_false_positives(name, only, n_rows):
    assert rows(benchmark(f"{name}_false_positives", *ONE_STUDY, "--only", only)) == n_rows


def test_studies_that_were_kept_are_not_drawn_again(tmp_path):
    kept = tmp_path / "outcomes.jsonl"
    kept.write_text('[["shuffled", 0, false], {"`rois`": true}]\n')
    printed = benchmark("false_positives", *ONE_STUDY, "--only", "shuffled", "--keep", kept)
    assert "| Shuffled trials | 100.0 " in printed and "None of 4 tests" in printed
    assert len(kept.read_text().splitlines()) == 2
