"""We delete or replace only what we wrote, as we wrote it."""

import json
import shutil
from pathlib import Path

import nibabel as nib
import pytest

import fmridecode as fd
from fmridecode.storage.cache import Cache
from tests.support.processes import ROOT
from tests.support.signals import block_study, ridge
from tests.support.studies import AFFINE, EVENTS, noise, write_events

MINE = "Scanned at 3 T."


@pytest.fixture
def data():
    return block_study("d", "1111")


def put(path, text=MINE):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def holding(folder, text=MINE):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return sorted(
        p.relative_to(folder).as_posix() for p in files if text.encode() in p.read_bytes()
    )


@pytest.mark.parametrize(
    ("command", "option", "name"),
    [
        ("inspect", "--windows", "d/0.nii"),
        ("inspect", "--windows", "d/0.tsv"),
        ("inspect", "--windows", "notes.png"),
        ("inspect", "--plot", "notes.png"),
        ("speed", "--show", "notes.png"),
    ],
)
def test_an_output_option_never_replaces_another_file(cli, data, command, option, name):
    put("notes.png")
    before = Path(name).read_bytes()
    assert cli(command, "--data", data, option, name).refused(name, option)
    assert Path(name).read_bytes() == before


def test_our_own_output_is_replaced_until_it_is_edited(cli, data):
    inspect = ("inspect", "--data", data, "--windows", "w.tsv", "--block")
    assert cli(*inspect, 1).status == cli(*inspect, 5).status == 0
    assert len(Path("w.tsv").read_text().splitlines()) == 1 + 4 * 8
    put("w.tsv", Path("w.tsv").read_text() + MINE)
    assert cli(*inspect, 1).refused("w.tsv")


def test_an_edited_report_stays_and_ours_goes_beside_it(cli, data):
    result = ridge(data, out="r", report=True, maps=False)
    for name in ("methods.md", "figures/confusion.svg"):
        put(f"r/{name}", Path("r", name).read_text() + MINE)
    fd.explain(result)
    assert cli("report", "r").status == 0
    assert holding("r") == ["figures/confusion.svg", "methods.md"]
    assert holding("r", "activation patterns (Haufe") == ["methods.new.md", "report.html"]
    assert not Path("r/figures/confusion.new.svg").exists() and not Path("r/earlier").exists()


def test_overwrite_keeps_additions_and_edits_and_deletes_the_rest(data):
    ridge(data, out="r", folds=4, report=True, maps=False)
    for name in ("figures/map-poster.png", "fold-4/notes.txt", "methods.md", "predictions.tsv"):
        put(f"r/{name}")
    ridge(data, out="r", folds=2, overwrite=True)
    assert holding("r") == [
        "earlier/methods.md",
        "earlier/predictions.tsv",
        "figures/map-poster.png",
        "fold-4/notes.txt",
    ]
    assert len(list(Path("r/earlier").iterdir())) == 2
    assert sorted(path.parent.name for path in Path("r").rglob("model.npz")) == ["fold-1", "fold-2"]
    assert not Path("r/report.html").exists()


def test_an_older_releases_files_cannot_be_told_from_edits_and_so_are_kept(cli, data):
    shutil.copytree(ROOT / "tests/release/format-2/lda", "r")
    put("r/methods.md")
    assert cli("report", "r").status == 0
    ridge(data, out="r", overwrite=True)
    assert holding("r") == ["earlier/methods.md"]
    assert Path("r/earlier-2/fold-3/model.npz").exists() and not Path("r/fold-3").exists()


def test_notes_in_an_unfinished_job_outlast_it(cli, data):
    flags = ("--data", data, "--model", "ridge", "--alpha", 1, "--folds", 2, "--out", "r")
    assert cli("train", *flags, "--fold", 1).status == 0
    put("r/unfinished/fold-1/notes.txt")
    ridge(data, out="r", overwrite=True)
    assert holding("r") == ["earlier/unfinished/fold-1/notes.txt"]


def test_exports_and_simulations_keep_what_was_added(cli, data):
    export = ("export", "betas", "--data", data, "--samples", "runwise", "--overwrite")
    assert cli(*export).status == 0
    put("betas/maps/mean.nii")
    assert cli(*export, "--runs", "0.nii").status == 0
    assert holding("betas") == ["maps/mean.nii"] and len(list(Path("betas/maps").iterdir())) == 3

    small = {"task": "emotion", "resolution": 30, "layout": "bids", "overwrite": True}
    fd.simulate("s", subjects=2, **small)
    put("s/derivatives/mine/notes.txt")
    put("s/sub-01/func/notes.txt")
    assert fd.open_study(fd.simulate("s", subjects=1, **small)).subjects == ["01"]
    assert holding("s") == ["derivatives/mine/notes.txt", "sub-01/func/notes.txt"]


def test_predict_never_takes_a_studys_events_for_its_own(data):
    result, events = ridge(data), write_events("mine/events.tsv")
    before = events.read_text()
    with pytest.raises(fd.InputError, match=r"events\.tsv exists"):
        fd.predict(result, "d/0.nii", out="mine", overwrite=True)
    assert events.read_text() == before


def test_clearing_the_cache_keeps_what_was_added(cli):
    image, cache = nib.Nifti1Image(noise(0), AFFINE), Cache(Path("c"), 0)
    fd.make_study([image], [write_events("e.tsv", EVENTS)], ["1"], tr=2, cache="c").prepare()
    study = fd.simulate(cache.folder("simulated") / "x", task="emotion", subjects=1, resolution=30)
    mine = [study / "900001/notes.txt", cache.folder("images") / "a.nii", Path("c/runs/a1.run")]
    for path in mine:
        put(path)
    assert "were kept" in cli("cache", "clear", "--cache", "c").out
    left = {
        path.resolve() for path in Path("c").rglob("*") if path.is_file() and path.stat().st_size
    }
    assert left == {path.resolve() for path in mine}


def test_an_inventory_cannot_reach_beyond_its_folder(cli, data):
    ridge(data, out="r", report=True, maps=False)
    inventory = Path("r/.fmridecode-report.json")
    shutil.copy("r/methods.md", "outside.md")
    listed = json.loads(inventory.read_text())
    inventory.write_text(json.dumps(listed | {"../outside.md": listed["methods.md"]}))
    assert cli("report", "r").status == 0 and Path("outside.md").exists()
