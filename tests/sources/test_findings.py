"""One reading of a study tells what each subject, opened alone, would have been told."""

import pytest

import fmridecode as fd
from tests.support.studies import bids_run, noise, write_image, write_manifest, write_table


def told(findings):
    return findings.warnings, findings.dropped, findings.families


def check(data, **options):
    whole = fd.open_study(data, **options).voxel_source.findings
    for subject in "123":
        alone = fd.open_study(data, subjects=subject, **options).voxel_source.findings
        assert told(whole.of_subject(subject)) == told(alone)
    assert whole.of_subject("1").warnings != whole.of_subject("2").warnings


@pytest.mark.parametrize("options", [{}, {"target": "rating"}, {"where": "hand=left"}])
def test_runs(options):
    header = ("onset", "duration", "trial_type", "rating", "hand")
    usual = [(4, 4, "a", 1, "left"), (20, 4, "b", 2, "left"), (30, 4, "a", "n/a", "right")]
    odd = {
        "1": [],
        "2": [(34, 4, "n/a", "n/a", "right"), usual[0]],
        "3": [("n/a", 1, "a", 1, "left")],
    }
    for subject, rows in odd.items():
        for run in (1, 2):
            stem = bids_run("d", subject, run, tr=1.0 if subject == "2" else 2.0)
            write_table(f"{stem}_events.tsv", header, usual + rows)
    write_table(f"{stem}_desc-confounds_timeseries.tsv", ["csf"], noise(0)[0, 0, :1].T)
    write_table("d/participants.tsv", ("participant_id", "family"), zip("123", "xxy", strict=True))
    check("d", **options)


def test_maps():
    rows = [
        {
            "map": write_image(f"{subject}{n}.nii", noise([subject, n])[..., 0]),
            "subject": subject,
            "run": n,
            "condition": name,
        }
        for subject in (1, 2, 3)
        for n, name in enumerate(["a", "b", "n/a", "n/a"][: subject + 1])
    ]
    check(write_manifest("maps.tsv", *rows))
