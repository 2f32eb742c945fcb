import shutil

import pytest

import fmridecode as fd
from tests.support.studies import bids_run, firsts, write_events, write_json, write_manifest


def opened(**options):
    return fd.open_study("d", **{"hrf_delay": 0, **options})


@pytest.mark.parametrize("header_tr", [0, 1])
def test_the_sidecar_beats_the_header_with_a_warning(header_tr):
    write_json(bids_run("d", tr=header_tr) + "_bold.json", RepetitionTime=2.0)
    study = opened()
    assert study.runs[0].tr == 2.0
    assert any("differ" in warning for warning in study.warnings)


def test_a_header_in_milliseconds():
    bids_run("d", tr=2000, unit="msec")
    assert opened().runs[0].tr == 2.0


@pytest.mark.parametrize("header_tr", [0, 2000])
def test_an_impossible_tr_needs_the_option(cli, header_tr):
    bids_run("d", tr=header_tr)
    assert cli("inspect", "--data", "d").refused("_bold.nii.gz", "--tr")
    assert opened(tr=2).runs[0].tr == 2.0


def test_the_real_header_of_2000_seconds(cli, public):
    shutil.copy(public / "images/example4d.nii.gz", "a.nii.gz")
    write_manifest("m.tsv", {"bold": "a.nii.gz", "subject": 1, "events": write_events("e.tsv")})
    assert cli("inspect", "--data", "m.tsv").refused("a.nii.gz", "2000", "--tr")


@pytest.mark.parametrize(
    ("sidecar", "volumes"),
    [({}, [3, 4]), ({"StartTime": 1.0}, [2, 3]), ({"NumberOfVolumesDiscardedByUser": 4}, [3, 4])],
)
def test_only_the_start_time_moves_the_volumes(sidecar, volumes):
    write_json(bids_run("d", events=[(5, 4, "a")]) + "_bold.json", RepetitionTime=2, **sidecar)
    assert firsts(opened()) == volumes


@pytest.mark.parametrize(
    ("sidecar", "word"),
    [({"VolumeTiming": [0, 2, 5]}, "VolumeTiming"), ({"RepetitionTime": "soon"}, "RepetitionTime")],
)
def test_unusable_sidecars(cli, sidecar, word):
    write_json(bids_run("d") + "_bold.json", **sidecar)
    assert cli("inspect", "--data", "d").refused("_bold.json", word)


@pytest.mark.parametrize(
    ("onset", "duration", "volumes", "dropped"),
    [
        (0, 4, [0, 1], 0),
        (-4, 8, [0, 1], 2),
        (9, 0, [5], 0),
        (9, "n/a", [5], 0),
        (76, 10, [38, 39], 3),
    ],
)
def test_events_at_the_edges(onset, duration, volumes, dropped):
    bids_run("d", events=[(onset, duration, "a")])
    study = opened()
    assert firsts(study) == volumes
    assert sum(study.plan.dropped.values()) == dropped


@pytest.mark.parametrize(
    "events", [[(0, 10, "a"), (20000, 10, "b"), (40000, 10, "a")], [(10, 10000, "a")]]
)
def test_milliseconds_are_refused(cli, events):
    bids_run("d", events=events)
    assert cli("inspect", "--data", "d").refused("_events.tsv", "milliseconds")


def test_no_windows_at_all(cli):
    bids_run("d")
    assert cli("train", "--data", "d", "--block", 50).refused("no windows", "--block")
