"""Which permutations each design gets. The expected sets are written out by hand."""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings, strategies as st

from fmridecode.errors import InputError
from fmridecode.inference import serial_dependence
from tests.support.designs import held_out_of, table_of


def drawn(scheme, count=600):
    return {"".join("abcd"[k] for k in own) for own in scheme.draw(range(count), 0).values.T}


def scheme_of(labels, options=None, **columns):
    return held_out_of(table_of(labels, **columns), **options or {}).scheme


def every(*choices):
    return {"".join(parts) for parts in itertools.product(*choices)}


def test_whole_events_move_within_runs():
    scheme = scheme_of("aabbba", run="111122", event=[0, 0, 1, 1, 0, 1])
    assert scheme.name == "whole events within runs"
    assert drawn(scheme) == every(["aabb", "bbaa"], ["ab", "ba"])
    assert (scheme.count(retrained=False), scheme.count(retrained=True)) == (4, 2)


def test_runs_of_one_class_move_whole_within_their_subjects():
    scheme = scheme_of("aabab", {"split": "run"}, subject="xxxyy", run="11212")
    assert scheme.name == "whole runs within subjects"
    assert drawn(scheme) == every(["aab", "bba"], ["ab", "ba"])


def test_across_subjects_the_classes_are_renamed_once_for_each():
    scheme = scheme_of("aababb", subject="xxxyyy", run="112112")
    assert drawn(scheme) == every(["aab", "bba"], ["abb", "baa"])
    assert "may have patterns of its own" in scheme.null


def test_renamed_samples_keep_their_weights():
    labellings = scheme_of("aaabaaab", subject="xxxxyyyy").draw(range(20), 0)
    assert len(set(labellings.values.sum(axis=0))) == 3
    assert np.allclose(labellings.weights(2).T, [1 / 12, 1 / 12, 1 / 12, 1 / 4] * 2)


def test_twins_are_renamed_together():
    scheme = scheme_of("abababab", subject="wwxxyyzz", group="ffffgggg")
    assert drawn(scheme) == every(["abab", "baba"], ["abab", "baba"])


def test_a_subject_is_given_no_class_that_they_lack():
    scheme = scheme_of("ababcabc", subject="xxyyyzzz")
    orders = ["".join(own) for own in itertools.permutations("abc")]
    assert drawn(scheme, 2000) == every(["ab", "ba"], orders, orders)
    assert scheme.count(retrained=True) == 36


def test_one_converter_leaves_the_others_to_swap():
    scheme = scheme_of("abaabb", subject="xxyyzz", run="121212")
    assert drawn(scheme) == every(["ab", "ba"], ["aabb", "bbaa"])


def test_families_with_one_label_move_whole_whatever_their_size():
    scheme = scheme_of("aabbbab", subject="tuvwxyz", group="ffggghi")
    sets = {"".join(own) for own in itertools.permutations("aabb")}
    assert drawn(scheme) == {2 * own[0] + 3 * own[1] + own[2:] for own in sets}


def test_mixed_families_are_shuffled_within_and_swapped_if_of_one_size():
    scheme = scheme_of("aababbab", subject="stuvwxyz", group="fffggghh")
    one, two = ["aab", "aba", "baa"], ["abb", "bab", "bba"]
    assert drawn(scheme) == every(one, two, ["ab", "ba"]) | every(two, one, ["ab", "ba"])
    assert scheme.count(retrained=False) == 36


def test_stratified_folds_stay_stratified():
    held_out = held_out_of(table_of("aaaabbbb", subject="stuvwxyz"), folds=2)
    values = held_out.scheme.draw(range(200), 0).values
    assert all((values[fold.test].sum(axis=0) == 2).all() for fold in held_out.folds)
    assert len(drawn(held_out.scheme)) == 36


@pytest.mark.parametrize(("column", "within"), [("site", None), ("scanner", "Scanner")])
def test_no_label_leaves_its_site(column, within):
    scheme = scheme_of("aababb", {"within": within}, subject="uvwxyz", **{column: "111222"})
    assert drawn(scheme) == every(["aab", "aba", "baa"], ["abb", "bab", "bba"])
    assert f"within each value of '{within or column}'" in scheme.name and not scheme.is_balanced


def test_a_site_that_varies_within_runs_is_no_scanners():
    assert len(drawn(scheme_of("abab", run="1122", site=["arm", "leg", "arm", "leg"]))) == 4


def test_a_label_that_is_the_sites_allows_no_test():
    scheme = scheme_of("aabb", subject="wxyz", site="1122")
    assert scheme.count(retrained=False) == 1 and "no valid test" in scheme.why_no_test


def test_a_subject_keeps_one_label_on_both_sides_of_cross_decoding():
    options = {"train_on": {"phase": ["x"]}}
    scheme = scheme_of("aaaabbbb", options, subject="wwxxyyzz", run="12" * 4, phase="xy" * 4)
    assert len(labellings := drawn(scheme)) == 6 and all(
        own[::2] == own[1::2] for own in labellings
    )


def test_a_stimulus_keeps_one_label():
    scheme = scheme_of("ababbaba", {"split": "item"}, run="11112222", item="pqrssrqp")
    assert len(labellings := drawn(scheme)) == 6 and all(own == own[::-1] for own in labellings)


def test_sessions_are_renamed_where_they_are_held_out():
    scheme = scheme_of("abababab", {"split": "session"}, run="11223344", session="xxxxyyyy")
    assert drawn(scheme) == every(["abab", "baba"], ["abab", "baba"])


def test_blocks_move_whole():
    runs = ["aaaabbbbbbbbaaaa", "bbbbaaaabbbbaaaa"]
    scheme = scheme_of("".join(runs), run="1" * 16 + "2" * 16)
    orders = {"".join(4 * name for name in own) for own in itertools.permutations("aabb")}
    assert scheme.name == "whole blocks of events within runs"
    assert drawn(scheme) == every(orders, orders)


def test_blocks_take_their_lengths_along():
    """Swapping only their labels would change a run's mix of classes, which the data may follow."""
    scheme = scheme_of("aaaaaaabbb" + "bbbbbbaaaa", run="1" * 10 + "2" * 10)
    assert drawn(scheme) == every(["aaaaaaabbb", "bbbaaaaaaa"], ["bbbbbbaaaa", "aaaabbbbbb"])


def test_time_orders_the_events_and_a_sorted_table_has_none():
    labels, runs = "aaaaaabbbbbb" * 2, "1" * 12 + "2" * 12
    assert "blocks" not in scheme_of(labels, run=runs).name
    assert "blocks" in scheme_of(labels, run=runs, onset=[*range(12)] * 2).name
    mixed = [0, 2, 4, 6, 8, 10, 1, 3, 5, 7, 9, 11] * 2
    assert "blocks" not in scheme_of(labels, run=runs, onset=mixed).name


def test_few_random_orders_pass_for_blocks():
    random, runs = np.random.default_rng(0), np.repeat(range(4), 12)
    orders = (random.permuted(np.tile([0, 1, 2], (4, 4)), axis=1).ravel() for _ in range(400))
    assert (
        1
        <= sum(serial_dependence.blocks(own, runs, False, False) is not None for own in orders)
        <= 20
    )


def test_across_subjects_a_rating_swaps_its_means_and_flips_the_rest():
    values = scheme_of([1.0, 3.0, 10.0, 14.0], subject="xxyy").draw(range(200), 0).values
    pairs = [
        ((a - i, a + i), (b - j, b + j))
        for a, b in ((2, 12), (12, 2))
        for i in (1, -1)
        for j in (2, -2)
    ]
    assert {*map(tuple, values.T.round(6))} == {first + second for first, second in pairs}


def test_a_drifting_rating_keeps_its_trend_and_its_smoothness():
    ratings = np.cumsum(np.random.default_rng(0).normal(size=60))
    scheme = scheme_of(ratings.tolist(), run=np.repeat(range(3), 20))
    trend = np.polynomial.Polynomial.fit(range(20), ratings[:20], 3)(np.arange(20))
    for own in scheme.draw(range(30), 0).values[:20].T:
        assert np.allclose(own, ratings[:20]) or np.allclose(own, 2 * trend - ratings[:20])
    assert scheme.count(retrained=False) == 8 and not scheme.is_balanced


def test_a_target_in_blocks_moves_in_blocks_and_a_sorted_one_singly():
    loads = np.repeat([1.0, 3.0, 2.0, 2.0, 1.0, 3.0], 4).tolist()
    assert scheme_of(loads, run="1" * 12 + "2" * 12).count(retrained=False) == 36
    levels = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0] * 4
    assert scheme_of(levels, run=np.repeat(range(4), 6)).name == "whole events within runs"


def test_groups_with_different_classes_swap_their_sets_of_labels():
    scheme = scheme_of("ababcccc", subject="wwxxyyzz", run="12" * 4)
    places = set(itertools.permutations([0, 0, 1, 1]))
    assert drawn(scheme) == set().union(
        *(every(*([["ab", "ba"], ["cc"]][k] for k in p)) for p in places)
    )


def test_a_subject_with_one_class_does_not_bar_a_test_by_run():
    table = table_of("abababbaaaaa", subject="xxxxyyyyzzzz", run="1122" * 3)
    held_out = held_out_of(table, split="run", folds=2)
    assert held_out.allows_fixed_test and not held_out.scheme.is_balanced


def test_a_later_start_continues_the_same_permutations():
    scheme = scheme_of("abcabccba" * 2, run="1" * 9 + "2" * 9)
    whole, later = scheme.draw(range(8), 3).values, scheme.draw(range(5, 8), 3).values
    assert np.array_equal(whole[:, 6:], later[:, 1:])
    assert np.array_equal(np.hstack([b.values for b in scheme.batches(range(8), 3, 3)]), whole)


@settings(max_examples=40)
@given(
    labels=st.text("ab", min_size=8, max_size=8),
    subjects=st.sampled_from(["ssssssss", "sssstttt", "ssttuuvv", "stuvwxyz"]),
    families=st.sampled_from([None, "ffffgghh"]),
    folds=st.sampled_from([2, "all"]),
)
def test_the_count_is_that_of_the_distinct_draws(labels, subjects, families, folds):
    table = table_of(labels, subject=subjects, run="11223344", group=families)
    try:
        scheme = held_out_of(table, folds=folds).scheme
    except InputError:
        assume(False)
    assert labels in (labellings := drawn(scheme, 1500))
    assert len(labellings) == scheme.count(retrained=False)
