"""Ordinary variations of a text file give the clean file's result, or a message with the cause."""

from pathlib import Path

import pytest

import fmridecode as fd
from fmridecode.sources.tables import read_numeric
from tests.support.studies import bids_run, noise, write_events, write_image


def plain(text):
    return text.encode()


VARIANTS = {
    "bom": lambda t: t.encode("utf-8-sig"),
    "crlf": lambda t: plain(t.replace("\n", "\r\n")),
    "cr": lambda t: plain(t.replace("\n", "\r")),
    "utf-16": lambda t: t.encode("utf-16"),
    "utf-16 without a mark": lambda t: t.encode("utf-16-be"),
    "windows-1252": lambda t: t.encode("cp1252"),
    "decomposed accents": lambda t: plain(t.replace("é", "e\u0301")),
    "commas": lambda t: plain(t.replace("\t", ",")),
    "spaces": lambda t: plain(t.replace("\t", "  ")),
    "decimal commas": lambda t: plain(t.replace("\t", ";").replace(".5", ",5")),
    "capitals": lambda t: plain(t.partition("\n")[0].title() + "\n" + t.partition("\n")[2]),
    "blank rows": lambda t: plain("\n" + t.replace("\n", "\n\t\t\n\n")),
    "title": lambda t: plain("Exported from the lab's sheet\n\n" + t),
    "separator hint": lambda t: plain("sep=;\n" + t.replace("\t", ";")),
    "quoted": lambda t: plain(
        "".join('"' + line.replace("\t", '","') + '"\n' for line in t.splitlines())
    ),
    "padded": lambda t: plain(t.replace("\t", " \t ").replace("\n", "\t\n")),
    "no last newline": lambda t: plain(t.rstrip()),
}
TABLES = {
    "events.tsv": "onset\tduration\ttrial_type\n3.5\t4.5\tcafé\n20\t2\tb\n",
    "manifest.tsv": "bold\tsubject\tevents\ttr\na.nii\tzoé\tevents.tsv\t2.5\n",
    "groups.tsv": "subject\tfamily\nzoé\tf1\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", TABLES)
def test_variants_read_like_the_clean_file(name, variant):
    write_image("a.nii", noise(0))
    for file, text in TABLES.items():
        Path(file).write_bytes(VARIANTS[variant](text) if file == name else plain(text))
    study = fd.open_study("manifest.tsv", groups="groups.tsv", hrf_delay=0)
    assert [(w.condition, w.first_volume) for w in study.windows] == [
        ("café", 2),
        ("café", 3),
        ("b", 8),
    ]
    assert [(run.subject, run.group, run.tr) for run in study.runs] == [("zoé", "f1", 2.5)]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("header", ["", "csf\twm\n"])
def test_variants_of_numbers(variant, header):
    Path("c.txt").write_bytes(VARIANTS[variant](header + "0.5\t-1\n2\t3.5\n"))
    table = read_numeric(Path("c.txt"))
    assert [table.numbers(name).tolist() for name in table.columns] == [[0.5, 2], [-1, 3.5]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("onset\tduration\ttrial_type\n1,234\t2\ta\n", ["line 2", "1,234", "decimal"]),
        ("onset,duration,trial_type\n1,5,2,a\n", ["line 2", "4 values"]),
        ("onset\tduration\ttrial_type\nsoon\t2\ta\n", ["line 2", "soon"]),
        ("onset\tduration\ttrial_type\n1\t-2\ta\n", ["line 2", "negative"]),
        ("onset\tduration\ttrial_type\ninf\t2\ta\n", ["line 2", "inf"]),
        ("onset\tonset\tduration\ttrial_type\n1\t2\t2\ta\n", ["two columns"]),
        ("start\tduration\ttrial_type\n1\t2\ta\n", ["onset"]),
        ("onset\ttrial_type\n1\ta\n", ["duration"]),
        ("PK\x03\x04\x00\x00", ["not a text file"]),
    ],
)
def test_what_is_unclear_is_refused(cli, text, words):
    Path(bids_run("d") + "_events.tsv").write_text(text)
    assert cli("inspect", "--data", "d").refused("_events.tsv", *words)


def test_stray_quotation_marks_swallow_no_row():
    rows = 'onset\tduration\ttrial_type\tnote\n0\t2\ta\t"\n4\t2\tb\tx\n8\t2\ta\t"\n'
    Path(bids_run("d") + "_events.tsv").write_text(rows)
    assert [w.first_volume for w in fd.open_study("d", hrf_delay=0).windows] == [0, 2, 4]


def test_unsorted_and_repeated_rows():
    write_events(bids_run("d") + "_events.tsv", [(8, 2, "b"), (0, 2, "a"), (8, 2, "b")])
    study = fd.open_study("d", hrf_delay=0)
    assert [(w.event, w.first_volume) for w in study.windows] == [(0, 0), (1, 4)]
    assert study.plan.dropped == {"repeated_event": 1}
