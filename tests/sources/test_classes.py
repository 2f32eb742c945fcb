"""The classes are those that the user means, and what looks like an accident is said."""

import pytest

from tests.support.studies import (
    bids_run,
    cut,
    events_of,
    firsts,
    manifest_of,
    noise,
    opened,
    said,
    write_table,
)


def labelled(*names):
    bids_run("d", events=[(4 * n, 2, name) for n, name in enumerate(names)])
    return "d"


def test_a_labelled_rest_is_not_joined_by_unlabelled_time(cli):
    labelled("rest", "move", "rest")
    assert firsts(opened("d", conditions="rest,move"), "rest") == [0, 4]
    assert said(opened("d", rest=True), "'rest' is a label already")
    assert len(firsts(opened(labelled("move"), conditions="rest,move"), "rest")) == 39
    assert cli("inspect", "--data", labelled("Rest", "a"), "--conditions", "rest").refused("Rest")


@pytest.mark.parametrize(
    ("labels", "options", "words"),
    [
        (["left-hand", "left_hand"], {}, ["'left-hand'", "'left_hand'", "--rename"]),
        (["face", "face.", "house"], {}, ["'face'", "'face.'"]),
        (["0-back", "0back"], {}, ["'0-back'", "'0back'"]),
        (["a", "rest."], {}, ["'rest.'", "'rest'"]),
        (["a", "Rest"], {"rest": True}, ["'Rest'", "'rest'"]),
        (["a", "n.a."], {}, ["'n.a.'", "'n/a'"]),
        (["Task"], {}, ["--rest", "--label-column"]),
        (range(16), {}, ["16 numbers", "--target"]),
    ],
)
def test_accidents_are_said(labels, options, words):
    study = opened(labelled(*labels), **options)
    assert said(study, *words)
    assert set(study.classes) - {"rest"} == set(map(str, labels))


@pytest.mark.parametrize(
    "labels", [("CS+", "CS-"), ("-1", "1"), ("1.5", "15"), ("<", ">"), ("Rest", "na"), "123"]
)
def test_labels_that_differ_on_purpose(labels):
    assert opened(labelled(*labels)).warnings == []


def test_cleaning_that_erases_the_contrast():
    for run, name in enumerate("abab"):
        bids_run("one", run=run, events=[(0, 80, name)])
        bids_run("two", run=run, data=noise(run, 2), events=[(0, 2, "a"), (2, 2, "b")])
    assert said(opened("one"), "all one class", "--no-standardize")
    assert said(opened("two"), "only two samples", "--no-detrend")
    assert opened("one", standardize=False, detrend=False).warnings == []


@pytest.mark.parametrize(
    ("rule", "renamed"),
    [
        ("x=+$5", [0]),
        ("x=+$5++$1", [0, 2]),
        ("x=CS+", [4]),
        ("x=CS++CS-", [4, 6]),
        ("x = CS- + CS+ + +$1", [2, 4, 6]),
        ("x=CS+US", [8]),
        ({"x": "CS+"}, [4]),
    ],
)
def test_a_plus_in_a_label(rule, renamed):
    labelled("+$5", "+$1", "CS+", "CS-", "CS+US", "CS")
    assert firsts(opened("d", rename=rule), "x") == renamed


def test_a_plus_is_not_dropped_to_find_a_label(cli):
    assert cli("inspect", "--data", labelled("CS", "US"), "--rename", "x=CS+").refused("'CS+'")


@pytest.fixture
def phases():
    rows = [
        (0, 4, "a", "cue", 1),
        (4, 4, "a", "probe", "1.50"),
        (8, 4, "b", "probe", 2),
        (8, 4, "b", "rating", 2),
        (12, 60, "b", "n/a", 2),
    ]
    for run in (1, 2):
        path = bids_run("d", run=run) + "_events.tsv"
        write_table(path, ("onset", "duration", "trial_type", "Phase", "level"), rows)
    return "d"


def test_where_keeps_events_and_counts_the_others(cli, phases):
    study = opened(phases, where="phase=probe", rest=True, merge_gap=1)
    assert cut(study)[:8] == list(zip("aabb", range(2, 6), strict=True)) + [
        ("rest", volume) for volume in range(36, 40)
    ]
    assert study.plan.dropped == {"where": 6}
    assert said(study, "--where phase=probe", "6 events")
    assert events_of(opened(phases, where={"level": [1.5], "run": "02"})) == [[(4, 4, "a")]]
    both = ["--where", "phase=cue,probe", "--where", "level=1,2"]
    assert cli("inspect", "--data", phases, "--json", *both).json["windows"] == {"a": 4, "b": 4}


def test_where_refuses_what_matches_nothing(cli, phases):
    assert cli("inspect", "--data", phases, "--where", "phaze=cue").refused("phaze", "Phase")
    assert cli("inspect", "--data", phases, "--where", "phase=prob").refused("prob", "cue, n/a")


def test_where_on_a_store(cli, phases):
    assert cli("export", "--data", phases, "--out", "store").status == 0
    direct, stored = (opened(data, where="phase=cue", rest=True) for data in (phases, "store"))
    assert cut(stored) == cut(direct)
    assert firsts(stored, "a") == [0, 1, 0, 1]
    assert said(stored, "--where phase=cue")


def test_full_width_letters_and_digits(cli):
    assert cli("inspect", "--data", labelled("face", "ｆａｃｅ")).refused("ｆａｃｅ", "--rename")
    write_table(
        "e.tsv", ("labels", "chunks"), [("a", "０")] + [("b", v // 20) for v in range(1, 40)]
    )
    assert [run.n_volumes for run in opened(manifest_of({})).runs] == [20, 20]


def test_labels_that_are_all_missing(cli):
    assert cli("inspect", "--data", labelled("n/a", "n/a")).refused("--label-column")
    assert opened("d", tasks_as_classes=True).classes == ["x"]
