from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings, strategies as st

from fmridecode.config.settings import SplitSettings
from fmridecode.errors import InputError
from fmridecode.inference.folds import Fold, make_split
from fmridecode.records import Run, Timing
from tests.support.designs import design_of


def runs_of(counts, family_size=None):
    return [
        Run(f"s{s}r{r:02d}", f"s{s}", Timing(2, 9), group=family_size and f"f{s // family_size}")
        for s, count in enumerate(counts)
        for r in range(count)
    ]


def table_of(runs):
    rows = [(run.name, run.subject, run.group, None, None) for run in runs]
    return pd.DataFrame(rows, columns=["run", "subject", "group", "task", "session"])


def split(runs, classes=None, **options):
    """A split of one sample for each class of each run, with the runs' names in place of rows."""
    pairs = [(run, name) for run in runs for name in (classes[run.name] if classes else "ab")]
    table = table_of([run for run, _ in pairs]).assign(condition=[name for _, name in pairs])
    made = make_split(design_of(table, chosen := SplitSettings(**options)), chosen)
    named = [{k: tuple(v) for k, v in fold.runs(table).items()} for fold in made.folds]
    folds = [SimpleNamespace(**parts, parts=parts) for parts in named]
    return SimpleNamespace(by=made.by, notes=made.notes, folds=folds)


@settings(max_examples=200)
@given(
    counts=st.lists(st.integers(1, 4), min_size=2, max_size=14),
    by=st.sampled_from(["run", "subject", "group"]),
    folds=st.none() | st.integers(2, 5),
    seed=st.integers(0, 99),
)
def test_parts_are_whole_disjoint_and_repeatable(counts, by, folds, seed):
    runs = runs_of(counts, 2 if by == "group" else None)
    unit = {run.name: getattr(run, "name" if by == "run" else by) for run in runs}
    assume(len(set(unit.values())) >= (folds or 2))
    made = split(runs, split=by, folds=folds, seed=seed)
    assert made == split(runs, split=by, folds=folds, seed=seed)
    for fold in made.folds:
        assert sorted(fold.train + fold.validation + fold.test) == sorted(unit)
        sides = [{unit[name] for name in names} for names in fold.parts.values()]
        assert sum(map(len, sides)) == len(set(unit.values()))
        assert fold.train
        assert fold.test
        assert bool(fold.validation) == (len(sides[0] | sides[1]) > 1)
    if folds:
        assert sorted(name for fold in made.folds for name in fold.test) == sorted(unit)


def test_folds_of_one_subject_are_consecutive_runs_and_it_says_so():
    made = split(runs_of([12]), folds=4)
    assert (made.by, len(made.notes)) == ("run", 1)
    assert made.folds[1].test == ("s0r03", "s0r04", "s0r05")


def test_families_stay_together_under_a_split_by_subject():
    assert split(runs_of([1] * 8, 2), split="subject").by == "group"


@pytest.mark.parametrize(
    ("family_size", "by", "count"), [(None, "auto", 6), (2, "auto", 3), (2, "run", 12)]
)
def test_all_leaves_one_unit_out(family_size, by, count):
    made = split(runs_of([2] * 6, family_size), folds="all", split=by)
    assert [len(fold.test) for fold in made.folds] == [12 // count] * count


def test_the_test_does_not_depend_on_validation():
    nets, classical = (split(runs_of([2] * 9), folds=3, validation_share=s) for s in (0.15, 0))
    assert [fold.test for fold in nets.folds] == [fold.test for fold in classical.folds]


def test_seeds_differ():
    assert len({split(runs_of([1] * 20), seed=seed).folds[0].test for seed in range(5)}) == 5


def test_runs_of_one_class_each_are_spread_over_the_folds():
    runs = runs_of([8])
    classes = {run.name: {"a" if index < 4 else "b"} for index, run in enumerate(runs)}
    for fold in split(runs, classes, folds=4).folds:
        assert sorted(min(classes[name]) for name in fold.test) == ["a", "b"]


def test_the_check_catches_a_leak():
    with pytest.raises(InputError, match="subject s0 is on two sides"):
        Fold(1, np.array([0]), np.empty(0, int), np.array([1])).check_disjoint(
            table_of(runs_of([2])), "subject"
        )


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"split": "subject"}, "--split run"),
        ({"split": "group"}, "--groups"),
        ({"folds": 5}, "--folds"),
    ],
)
def test_impossible_splits(options, fix):
    with pytest.raises(InputError, match=fix):
        split(runs_of([3]), **options)
