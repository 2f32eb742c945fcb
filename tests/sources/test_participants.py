"""The columns of participants.tsv, as labels, targets, filters, families and splits."""

from pathlib import Path

import pytest

import fmridecode as fd
from tests.support.first_levels import spm_columns, write_spm
from tests.support.studies import (
    bids_run,
    manifest_of,
    said,
    write_events,
    write_patterns,
    write_table,
)

HEADER = ("participant_id", "Group", "age", "site", "condition")
ROWS = [("patient", 21, "a", "drug"), ("control", 34.5, "a", "drug"), ("patient", 58, "b", "none")]


def participants(names=("sub-01", "sub-02", "sub-03"), folder="d", rows=ROWS, header=HEADER):
    body = [(name, *row) for name, row in zip(names, rows, strict=False)]
    return write_table(Path(folder, "participants.tsv"), header, body)


def bids():
    for subject in ("01", "02", "03"):
        bids_run("d", subject)
    return "d"


def first_levels():
    for subject in ("01", "02", "03"):
        write_spm(f"d/sub-{subject}", spm_columns(2, bases=1))
    return "d"


def maps():
    return write_patterns("d", 3, 2, 2).rename("d/old.tsv").with_name("old.tsv")


def manifest(events):
    write_events("e.tsv")
    write_table("ev/a.txt", None, [(10, 10, 1)])
    write_table("labels.txt", None, [["rest"]] * 10 + [["a"]] * 10 + [["rest"]] * 20)
    return manifest_of(*({"subject": n, "events": events} for n in (1, 2, 3)))


def by_subject(study, column):
    return study.table.groupby("subject")[column].first().tolist()


LAYOUTS = {
    "BIDS": lambda: (bids(), participants()),
    "first levels": lambda: (first_levels(), participants()),
    "maps": lambda: (maps(), participants(("0", "1", "2"))),
    "events": lambda: (manifest("e.tsv"), participants(folder=".")),
    "FSL's files": lambda: (manifest("ev"), participants(folder=".")),
    "volume labels": lambda: (manifest("labels.txt"), participants(folder=".")),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_columns_serve_wherever_one_does(layout):
    data, _ = LAYOUTS[layout]()
    study = fd.open_study(data)
    assert by_subject(study, "age") == [21, 34.5, 58]
    assert by_subject(study, "group") == ["patient", "control", "patient"]
    assert "drug" not in study.classes
    tested = [set(test.table["site"]) for _, _, test in study.folds(2, by="site")]
    assert sorted(map(sorted, tested)) == [["a"], ["b"]]
    labelled = fd.open_study(data, label_column="Group")
    assert by_subject(labelled, "condition") == ["patient", "control", "patient"]
    assert len(labelled) == len(study)
    assert sorted(set(fd.open_study(data, target="Age").arrays()[1])) == [21, 34.5, 58]
    assert fd.open_study(data, where="group=patient").subjects == study.subjects[::2]


@pytest.mark.parametrize(
    "names",
    [
        ("1", "2", "3"),
        ("sub-001", "SUB-02", "sub_3"),
        ("Subject 1", "subj02", "3.0"),
        ("S1", "S2", "S3"),
    ],
)
def test_however_the_subjects_are_spelt(names):
    rows = [(*row, family) for row, family in zip(ROWS, "xyx", strict=True)]
    participants(names[::-1], rows=rows[::-1], header=(*HEADER, "family_id"))
    study = fd.open_study(bids())
    assert by_subject(study, "age") == [21, 34.5, 58]
    assert by_subject(study, "family") == ["x", "y", "x"] and "family_id" not in study.table


def test_patients_and_controls_with_one_number_are_not_guessed():
    participants(("P1", "C1", "P2"))
    study = fd.open_study(bids())
    assert "age" not in study.table and said(study, "Not in participants.tsv")
    with pytest.raises(fd.InputError, match="lists none"):
        fd.open_study("d", participants="d/participants.tsv")


def test_a_given_table_with_decimal_commas_and_an_absent_subject():
    Path("people.csv").write_text("Subject;IQ\n1;99,5\n3;120\n9;not tested\n")
    study = fd.open_study(bids(), participants="people.csv", target="iq")
    assert study.subjects == ["01", "03"] and set(study.arrays()[1]) == {99.5, 120}
    assert said(study, "subject 02", "Not in people.csv")


def test_a_subject_with_several_rows():
    participants(("1", "1", "2", "3"), rows=[*ROWS, ROWS[0]])
    assert said(fd.open_study(bids()), "subject 01", "differ in 'age'")
    with pytest.raises(fd.InputError, match="several rows for subject 01"):
        fd.open_study("d", target="age")
    write_events("e.tsv")
    write_table(
        "participants.tsv", ("subject", "session", "age"), [(1, "ses-1", 7), (1, "ses-2", 9)]
    )
    study = fd.open_study(manifest_of({"session": 2}, {"session": 1}))
    assert study.table.groupby("session")["age"].first().tolist() == [7, 9]


def test_runs_without_events_and_a_store(cli):
    for subject in ("01", "02", "03"):
        bids_run("d", subject, events=None)
    participants()
    study = fd.open_study("d", label_column="group", block=10, hrf_delay=0)
    assert study.classes == ["control", "patient"] and len(study) == 12
    assert by_subject(fd.open_study("d", labels=False), "age") == [21, 34.5, 58]
    assert cli("export", "--data", bids(), "--out", "store").status == 0
    assert sorted(set(fd.open_study("store", target="age").arrays()[1])) == [21, 34.5, 58]


@pytest.mark.parametrize("code", [-9999, 999, -99])
def test_a_code_for_a_missing_value(code):
    participants(rows=[[104], [code], [97]], header=("participant_id", "iq"))
    with pytest.raises(fd.InputError, match=f"is {code} for subject 02"):
        fd.open_study(bids(), target="iq")


def test_999_among_reaction_times_is_one():
    participants(rows=[[640], [999], [870]], header=("participant_id", "rt"))
    assert 999 in fd.open_study(bids(), target="rt").arrays()[1]


def test_the_labs_own_numbers_and_a_pilot_change_nothing():
    rows = [("S1", 3, 21), ("S2", 1, 34), ("S3", 2, 58), ("pilot", 0, 99)]
    write_table("d/participants.tsv", ("participant_id", "number", "age"), rows)
    assert by_subject(fd.open_study(bids()), "age") == [21, 34, 58]
    rows = [(f"sub-0{n}", *row[1:]) for n, row in enumerate(rows, 1)]
    write_table("d/participants.tsv", ("participant_id", "subject", "age"), rows)
    assert by_subject(fd.open_study("d"), "age") == [21, 34, 58]


def test_a_ragged_table_stops_only_what_needs_it():
    participants(rows=[[1, 2]], header=("participant_id", "age"))
    assert said(fd.open_study(bids()), "not used", "line 2")
    with pytest.raises(fd.InputError, match=r"participants\.tsv, line 2"):
        fd.open_study("d", target="age")
