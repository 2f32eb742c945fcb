"""Real text files, beside generated images."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fmridecode as fd
from tests.support.studies import SHAPE, firsts, noise, read_tsv, write_image, write_table


def copied(source, target):
    shutil.copytree(source, target, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for folder in [Path(target), *Path(target).rglob("*/")]:
        folder.chmod(0o755)
    return Path(target)


def with_images(public, name):
    root = copied(public / "bids-events" / name, name)
    for seed, events in enumerate(root.rglob("*_events.tsv")):
        write_image(str(events).replace("_events.tsv", "_bold.nii.gz"), noise(seed, 320), tr=1)
    return root


@pytest.mark.parametrize(
    ("name", "tr", "column"),
    [
        ("ds001", 2, "trial_type"),
        ("ds002", 2, "trial_type"),
        ("ds003", 2, "trial_type"),
        ("ds005", 2, "trial_type"),
        ("ds105", 2.5, "trial_type"),
        ("ds107", 3, "trial_type"),
        ("ds000117", 2, "stim_type"),
    ],
)
def test_openfmri_studies_open(cli, public, name, tr, column):
    root = with_images(public, name)
    found = cli(
        "inspect", "--data", root, "--json", "--label-column", column, "--windows", "w.tsv"
    ).json
    table = pd.concat(pd.read_csv(path, sep="\t") for path in root.rglob("*_events.tsv")).dropna(
        subset=column
    )
    assert found["classes"] == sorted(set(table[column]))
    assert {run["tr"] for run in found["runs"]} == {tr}
    expected = set(
        zip(table[column], np.ceil((table["onset"] + 5 - 0.00101) / tr).astype(int), strict=True)
    )
    assert expected <= {(row["condition"], int(row["first_volume"])) for row in read_tsv("w.tsv")}


def test_no_trial_type(cli, public):
    assert cli("inspect", "--data", with_images(public, "ds000117")).refused(
        "stim_type", "--label-column"
    )


def test_trials_in_blocks_merge(public):
    root = with_images(public, "ds105")
    assert any("--merge-gap 2" in warning for warning in fd.open_study(root).warnings)
    study = fd.open_study(root, merge_gap=2, runs="1")
    assert (
        sorted(event.condition for event in study.plan.events[study.runs[0].name]) == study.classes
    )
    assert len(study.classes) == 8
    assert study.plan.events[study.runs[0].name][0] == fd.Event(12, 22.5, "scissors")


def test_overlaps_are_kept_and_counted(public):
    study = fd.open_study(with_images(public, "ds001"), block=4)
    starts = np.array(firsts(study))
    overlapping = ((np.abs(starts[:, None] - starts) < 4).sum(axis=1) > 1).sum()
    assert len(study) == 158
    assert any(warning.startswith(f"{overlapping} windows overlap") for warning in study.warnings)


def test_the_fmriprep_file_list(public):
    source = public / "bids-events"
    copied(source / "ds000001-fmriprep", "ds000001-fmriprep")
    events = next((source / "ds001").rglob("*_events.tsv"))
    six = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
    for seed, path in enumerate(
        map(Path, (source / "ds000001-fmriprep/files.txt").read_text().split())
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.name.endswith("desc-preproc_bold.nii.gz"):
            write_image(path, noise(seed, 300))
            raw = Path(
                "raw",
                *path.parts[1:-1],
                path.name.partition("_space")[0].replace("run-", "run-0") + "_events.tsv",
            )
            raw.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(events, raw)
        elif path.name.endswith("brain_mask.nii.gz"):
            write_image(path, (np.indices(SHAPE)[0] > 0).astype(np.uint8))
        elif path.name.endswith("timeseries.tsv"):
            write_table(path, six, np.random.default_rng(seed).normal(size=(300, 6)))
        elif not path.exists():
            path.write_text("{}")
    study = fd.open_study("raw", derivatives="ds000001-fmriprep")
    assert (len(study.subjects), len(study.runs), study.space.grid.shape) == (4, 12, (3, 5, 3))
    for run in study.runs:
        stem = run.bold.name.removesuffix(
            "_space-MNI152NLin2009cAsym_res-2_desc-preproc_bold.nii.gz"
        )
        assert run.confounds.path.name == f"{stem}_desc-confounds_timeseries.tsv"
        assert run.events_path.name == f"{stem.replace('run-', 'run-0')}_events.tsv"
        assert run.mask.name == f"{stem}_space-MNI152NLin2009cAsym_res-2_desc-brain_mask.nii.gz"


def test_real_hcp_text(public):
    results = copied(public / "hcp-text", "hcp/100307/MNINonLinear/Results")
    for seed, folder in enumerate(results.iterdir()):
        write_image(folder / f"{folder.name}.nii.gz", noise(seed, 176), tr=0.72)
    study = fd.open_study("hcp", task="EMOTION", runs="LR")
    # By hand: (10.995 + 5) / 0.72 = 22.2, so volume 23; 18 s cover 25 volumes, or 3 blocks of 8.
    assert firsts(study, "neut") == [23, 31, 39, 81, 89, 97, 140, 148, 156]
    # The last block starts at (116.365 + 5) / 0.72 = 168.6, and 169 + 8 is past the 176 volumes.
    assert firsts(study, "fear") == [52, 60, 68, 111, 119, 127]
    assert study.plan.dropped == {"outside_run": 3}
    assert len(fd.open_study("hcp", confounds="motion12").runs[1].confounds.columns) == 12


def test_haxby_has_the_documented_volumes(public):
    study = fd.open_study(public / "haxby-slice", hrf_delay=0, runs="1")
    assert firsts(study, "scissors") == list(range(6, 15))
