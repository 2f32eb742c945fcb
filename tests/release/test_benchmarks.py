"""The benchmarks still run. At toy size their figures mean nothing, so none is checked."""

import sys

import pytest

from tests.support.processes import ROOT, succeed

pytestmark = pytest.mark.slow


def benchmark(name, *flags):
    return succeed(sys.executable, "-m", f"benchmarks.{name}", *flags, PYTHONPATH=str(ROOT))


def test_speed():
    assert benchmark("speed", "--toy", "--repeats", 1).count("; target") == 11


def test_commands(public):
    assert benchmark("commands", "--toy", "--repeats", 1).count("; target") == 7


def test_cifti():
    assert benchmark("cifti", "--toy", "--runs", 2, "--repeats", 1).count("; target") == 2


def test_betas():
    printed = benchmark("betas", "--toy")
    assert "; target" in printed and "| LSS |" in printed


def test_accuracy(public):
    assert (
        benchmark("accuracy", "--toy", "--only", "rounding", "simulated", "fit", "transfer").count(
            "\n|---"
        )
        == 4
    )


def test_nets():
    assert "| linear |" in benchmark("nets", "--models", "linear", "--shape", 5, 4, 3, 1)


def test_searchlight():
    assert "in accuracy | 0.000 |" in benchmark("searchlight", "--toy", "--only", "nilearn")


def test_false_positives():
    flags = ("--studies", 2, "--with-effect", 1, "--only", "shuffled", "--processes", 1)
    assert "None of 4 is significantly above 5%" in benchmark("false_positives", *flags)


def test_permutations():
    assert benchmark("permutations", "--toy", "--repeats", 1).count("seconds |") == 7


def test_growth():
    assert benchmark("growth", "--toy", "--only", "events").count("| 20 to 40 |") == 2


def test_first_levels():
    printed = benchmark("first_levels", "--toy")
    assert "| AFNI |" in printed and "| Sign flips |" in printed


def test_live():
    assert benchmark("live", "--toy").count("; target") == 3


def test_live_accuracy(public):
    assert benchmark("live_accuracy", "--toy").count("| living-objects |") == 3


def test_claims(public):
    printed = benchmark("claims", "--draws", 20, "--peer-draws", 2, "--resolution", 16)
    assert "`permuted_ols` |" in printed and "`RidgeClassifier` |" in printed


def test_group_false_positives():
    flags = ("--studies", 2, "--with-effect", 1, "--only", "pairs", "--processes", 1)
    assert "None of 5 corrected tests" in benchmark("group_false_positives", *flags)


def test_rsa():
    pytest.importorskip("rsatoolbox")
    assert benchmark("rsa", "--toy").count("\n|---") == 2


@pytest.mark.parametrize(
    ("name", "only"), [("rsa", "two_runs"), ("timecourse", "one_run"), ("people", "film")]
)
def test_the_false_positives_of_other_questions(name, only):
    flags = ("--studies", 1, "--with-effect", 1, "--only", only, "--processes", 1)
    assert "corrected tests is significantly" in benchmark(f"{name}_false_positives", *flags)


def test_new_people(public):
    assert benchmark("people", "--toy").count("| A simulated film") == 2
    assert "| SciPy's" in benchmark("alignment", "--toy")
