"""Inputs that could be misread in silence give the right value, or a message with the cause."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.glm.first_level import make_first_level_design_matrix
from scipy.io import savemat

import fmridecode as fd
from fmridecode.sources.images.masks import is_graded, read_mask
from tests.support import surfaces
from tests.support.first_levels import afni_labels, write_bucket
from tests.support.studies import (
    RAW,
    SHAPE,
    bids_run,
    cut,
    events_of,
    firsts,
    manifest_of,
    noise,
    opened,
    said,
    write_events,
    write_image,
    write_manifest,
    write_patterns,
    write_table,
)

BLOCKS = [(2 + 9 * n, 9, "ab"[n % 2]) for n in range(4)]


def one_file(name, **cells):
    row = {"bold": name, "subject": 1, "events": write_events("e.tsv")}
    return write_manifest("m.tsv", row | cells)


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (BLOCKS, "seem to be in volumes"),
        ([(4 + 8 * n, 200, "ab"[n % 2]) for n in range(8)], "milliseconds"),
        ([(4 + 8 * n, 250, f"item{n}") for n in range(8)], "milliseconds"),
        ([(1.7e9 + 8 * n, 2, "ab"[n % 2]) for n in range(8)], "clock began before"),
        ([(50.5 + 8 * n, 2, "ab"[n % 2]) for n in range(8)], "clock began before"),
        (
            [(0, 12, "a"), (20, 12, "b"), (40, "n/a", "a")],
            "at 40 s: a block of 'a' has no duration",
        ),
    ],
)
def test_times_in_another_unit_or_clock(events, cause):
    bids_run("d", events=events)
    with pytest.raises(fd.InputError, match=cause):
        opened("d")


def test_times_that_are_sound_or_stated():
    bids_run("d", events=BLOCKS)
    assert firsts(opened("d", units="scans")) == list(range(2, 38))
    assert events_of(opened("d", units="secs")) == [BLOCKS]
    early = [(2, 4, "a"), (8, 4, "b"), (14, 4, "a"), (20, 4, "b"), (25, "n/a", "press")]
    bids_run("early", events=early)
    assert len(opened("early").runs[0].events) == 5


@pytest.mark.parametrize("restarts", [False, True])
def test_volume_labels_are_sorted_by_their_numbers(restarts):
    rows = [(v % 20 if restarts else v, "ab"[v // 5 % 2], v // 20) for v in range(40)]
    write_table("e.tsv", ("volume", "labels", "chunks"), sorted(rows, key=lambda row: row[1]))
    assert cut(opened(manifest_of({}))) == [("ab"[v // 5 % 2], v % 20) for v in range(40)]


@pytest.mark.parametrize("houses", ["\n24:8 62:8\n", "24:8 62:8\n", "24\n", "24:8\n*\n30:8\n"])
def test_afni_timing_without_a_row_for_each_run(houses):
    Path("stim").mkdir()
    Path("stim/face.1D").write_text("4:8 44:8\n6:8 46:8\n")
    Path("stim/house.1D").write_text(houses)
    with pytest.raises(fd.InputError, match=r"house\.1D.*row"):
        opened(manifest_of(*({"events": "stim", "run": run} for run in (1, 2))))


def test_spm_conditions_are_read_at_its_reference_bin():
    cells = {"names": ["a", "b"], "onsets": [10.0, 50.0], "durations": [8.0, 8.0]}
    savemat("c.mat", {name: np.array(own, object) for name, own in cells.items()})
    (run,) = opened(manifest_of({"events": "c.mat", "units": "secs"})).runs
    assert run.timing.start_s == 2 * 7 / 16 and run.events[0].onset_s == 10


def test_modulation_scales_the_regressors_as_in_nilearn():
    events = pd.DataFrame({"onset": [4, 20, 36, 52], "duration": 4, "trial_type": [*"abab"]})
    events = events.assign(modulation=[1, 2, -1.5, 0.5])
    design = make_first_level_design_matrix(
        2.0 * np.arange(40), events, "spm", None, oversampling=200
    )
    series = 100 + design[["a", "b"]].to_numpy() @ [[1, 3], [2, -1]]
    options = {"tr": 2, "standardize": False, "samples": "runwise"}
    study = fd.make_study([pd.DataFrame(series, columns=["x", "y"])], [events], [1], **options)
    np.testing.assert_allclose(study.arrays()[0], [[1, 3], [2, -1]], atol=0.03)


def test_a_modulation_that_is_the_target_leaves_the_betas_alone():
    events = pd.DataFrame({"onset": [4, 20, 36, 52], "duration": 4, "modulation": [1, 2, 3, 9]})
    image, renamed = write_image("a.nii", noise(0)), events.rename(columns={"modulation": "x"})
    studies = (
        fd.make_study([image], [e], [1], samples="lsa", target=e.columns[2])
        for e in (events, renamed)
    )
    np.testing.assert_array_equal(*(study.arrays()[0] for study in studies))


def test_cifti_series_start_and_a_bare_sidecar():
    rows = surfaces.random_rows(0, 40, len(surfaces.brain_models()))
    surfaces.write_cifti("a.dtseries.nii", rows, along=nib.cifti2.SeriesAxis(4, 2, 40))
    assert firsts(opened(one_file("a.dtseries.nii")))[0] == 3
    stem = bids_run("d")
    Path("d/bold.json").write_text('{"RepetitionTime": 2.5}')
    assert opened(one_file(f"{stem}_bold.nii.gz")).runs[0].tr == 2.5


@pytest.mark.parametrize("is_first", [True, False])
def test_gifti_node_indices_and_time_step(is_first):
    rows, order = (
        surfaces.random_rows(0, 40, 36).astype("f4"),
        np.roll(np.arange(36, dtype="i4"), 5),
    )

    def study_with(vertices):
        arrays = [nib.gifti.GiftiDataArray(row[order], "time series") for row in rows]
        arrays.insert(0 if is_first else 40, nib.gifti.GiftiDataArray(vertices, "node index"))
        meta = nib.gifti.GiftiMetaData(TimeStep="2.000000")
        nib.GiftiImage(meta=meta, darrays=arrays).to_filename("lh.func.gii")
        return opened(one_file("lh.func.gii"), **RAW)

    study = study_with(order)
    np.testing.assert_array_equal(study.arrays()[0], rows[firsts(study)])
    assert study.runs[0].tr == 2
    with pytest.raises(fd.InputError, match=r"NODE_INDEX.*ConvertDset"):
        study_with(2 * order)


@pytest.mark.parametrize("n_ones", [6, 34])
@pytest.mark.parametrize(
    ("name", "heading", "bad"),
    [
        ("motion_censor.1D", None, 0),
        ("tmask.txt", None, 0),
        ("c.tsv", "keep", 0),
        ("c.tsv", "outlier", 1),
        ("c.tsv", "censored", 1),
        ("c.tsv", "not_censored", 0),
        ("c.tsv", "non_outlier", 0),
        ("c.tsv", "sample_mask", 0),
        ("c.tsv", "censor", None),
        ("c.tsv", "scrub_mask", None),
        ("c.tsv", "flag", None),
        ("sub01_censored.txt", None, None),
        ("motion_scrub.1D", None, None),
        ("flags.txt", None, None),
    ],
)
def test_a_censor_file_is_read_by_its_convention(name, heading, bad, n_ones):
    flags = np.isin(np.arange(40), np.linspace(0, 39, n_ones).round()).astype(int)
    write_table(name, heading and [heading], flags[:, None])
    write_events("e.tsv", [(0, 40, "a"), (40, 40, "b")])
    if bad is None:
        with pytest.raises(fd.InputError, match="nothing says which"):
            opened(manifest_of({"confounds": name}))
    else:
        assert (
            firsts(opened(manifest_of({"confounds": name})))
            == np.flatnonzero(flags != bad).tolist()
        )


@pytest.mark.parametrize(("name", "step", "extra"), [("fmcpr.mcdat", 1, 3), ("rp_a.txt", 2.5, 0)])
def test_a_motion_file_with_a_counter_first(name, step, extra):
    write_table(
        name,
        None,
        [(v * step, 0, 0, 0.0, 0, 0, 2.0 * (v >= 13), *[0.5] * extra) for v in range(40)],
    )
    write_events("e.tsv")
    assert opened(manifest_of({"confounds": name}), scrub=0.5).runs[0].confounds.censored == {13}


@pytest.mark.parametrize(
    ("slabs", "kept", "words"),
    [
        ([0.9, 0.5, 0.4, 0.02], 2, "cut at 0.45"),
        (np.array([255, 255, 191, 64], "u1"), 3, "cut at 128"),
        ([3, 2.7, 1, 0.02], 3, "like an atlas"),
        ([9.3, 5.2, 3.1, 0], 3, None),
    ],
)
def test_a_graded_mask(slabs, kept, words):
    bids_run("d")
    values = np.broadcast_to(np.array(slabs)[:, None, None], SHAPE)
    study = fd.open_study("d", mask=write_image("m.nii", values))
    assert study.space.n_features == 15 * kept
    assert said(study, words) if words else not study.warnings
    if words and "atlas" not in words:
        write_image("rois/m.nii", values)
        assert len(fd.open_study("d", parcellate="rois").space.members[0]) == 15 * kept
    with pytest.raises(fd.InputError, match="no atlas of labels"):
        fd.open_study("d", parcellate="m.nii")


NAMES = ["V1", "M 1", "A1"]
LUT = "#$Id: LUT\n\n#No. Label Name:  R G B A\n0  Unknown 0 0 0 0\n"


@pytest.mark.parametrize(
    ("labels", "text"),
    [
        ((1, 2, 3), "index,name\n0,V1\n1,M 1\n2,A1\n"),
        ((1, 2, 3), "index,name\n1,Background\n2,V1\n3,M 1\n4,A1\n"),
        ((1, 2, 3), "index,name\n1,Medial_Wall\n2,V1\n3,M 1\n4,A1\n"),
        ((2, 3, 4), "index,name\n1,Background\n2,V1\n3,M 1\n4,A1\n"),
        ((10, 20, 30), "index,id,name\n1,10,V1\n2,20,M 1\n3,30,A1\n"),
        ((10, 20, 30), "1 10 V1\n2 20 M 1 0\n3 30 A1\n".replace("M 1 0", '"M 1"')),
        ((2001, 2002, 2101), '1 V1 2001\n2 "M 1" 2002\n3 A1 2101\n'),
        ((17, 18, 53), LUT + '17 V1 1 2 3 0\n18 "M 1" 1 2 3 0\n# more\n53 A1 1 2 3 0\n'),
    ],
)
def test_an_atlas_table_gives_the_right_names(labels, text):
    bids_run("d")
    write_image("atlas.nii", np.broadcast_to(np.array([0, *labels], "i2")[:, None, None], SHAPE))
    Path("atlas.txt").write_text(text)
    assert list(fd.open_study("d", parcellate="atlas.nii").space.names) == NAMES


@pytest.mark.parametrize(
    "text",
    [
        "index,name\n0,V1\n1,M1\n2,A1\n3,S1\n4,S2\n",
        "index,name\n0,V1\n1,M1\n2,A1\n3,S1\n",
        "index,name\n7,V1\n8,M1\n9,A1\n",
        "index,id,name\n1,3,V1\n2,2,M1\n3,1,A1\n",
    ],
)
def test_an_atlas_table_that_may_be_shifted_is_refused(text):
    bids_run("d")
    write_image("atlas.nii", np.broadcast_to(np.arange(4, dtype="i2")[:, None, None], SHAPE))
    Path("atlas.csv").write_text(text)
    with pytest.raises(fd.InputError, match=r"atlas\.csv"):
        fd.open_study("d", parcellate="atlas.nii")


def test_both_templates_are_named_in_rois():
    stem = "sub-1_task-x_run-{}_space-MNI152NLin2009cAsym_bold.nii"
    write_events("e.tsv")
    data = write_manifest(
        "m.tsv",
        *(
            {"bold": write_image(stem.format(n), noise(n)), "subject": 1, "events": "e.tsv"}
            for n in (1, 2)
        ),
    )
    options = {"permutations": 0, "report": False, "quiet": True, "hrf_delay": 0}
    result = fd.rois(
        data, atlas=write_image("tpl-MNI152NLin6Asym_dseg.nii", np.ones(SHAPE)), **options
    )
    assert "space-MNI152NLin6Asym and the runs in space-MNI152NLin2009cAsym" in str(
        result.metrics["warnings"]
    )
    with pytest.raises(fd.InputError, match="space-T1w and the runs in space-MNI"):
        fd.open_study(data, mask=write_image("space-T1w_mask.nii", np.ones(SHAPE)))


def test_a_folder_of_masks_in_several_formats():
    bids_run("d")
    write_image("rois/V1.NII", np.ones(SHAPE, "u1"))
    write_image("rois/PPA.img", np.ones(SHAPE, "u1"), kind=nib.Nifti1Pair)
    Path("rois/FFA_roi.mat").write_text("x")
    study = fd.open_study("d", parcellate="rois")
    assert study.space.names == ("PPA", "V1") and said(study, "no regions: FFA_roi.mat.")


@pytest.mark.parametrize(
    ("name", "option", "tool"),
    [
        ("lh.aparc.annot", "parcellate", "mris_convert --annot"),
        ("lh.V1.label", "mask", "mris_convert --label"),
        ("lh.white", "mesh", "mris_convert"),
        ("rois.niml.dset", "parcellate", "ConvertDset"),
    ],
)
def test_other_programs_files_are_named_with_their_converter(name, option, tool):
    surfaces.write_gifti("lh.func.gii", surfaces.random_rows(0, 40, 36))
    Path(name).write_bytes(b"\xff\xff\xfe")
    with pytest.raises(fd.InputError, match=f"{name} holds .* {'`' + tool}"):
        opened(one_file("lh.func.gii", tr=2), **{option: name})


def test_a_freesurfer_overlay_is_no_volume():
    nib.MGHImage(np.ones((642, 1, 1, 40), "f4"), np.eye(4)).to_filename("lh.run.mgh")
    with pytest.raises(fd.InputError, match="FreeSurfer's vertices"):
        opened(one_file("lh.run.mgh", tr=2))


VALUES = np.random.default_rng(0).normal(100, 1, (40, 3)).round(3)
OTHERS = {
    "File": ["run1+tlrc"] * 40,
    "time (s)": 2.0 * np.arange(40),
    "label": np.arange(40) // 10,
    "clock": 512.3 + 2 * np.arange(40),
    "run_id": [1] * 40,
    "Condition": [*"ab"] * 20,
}


@pytest.mark.parametrize("column", OTHERS)
@pytest.mark.parametrize("place", [0, 3])
def test_only_regions_are_features(column, place):
    table = pd.DataFrame(VALUES, columns=["V1", "FFA", "PPA"])
    table.insert(place, column, OTHERS[column])
    table.to_csv("r.csv", index=False)
    study = opened(one_file("r.csv", tr=2), **RAW)
    np.testing.assert_allclose(study.arrays()[0], VALUES[firsts(study)], rtol=1e-6)


@pytest.mark.parametrize(
    ("header", "values", "cause"),
    [
        (None, np.c_[VALUES, np.arange(40) // 10], "like labels or runs"),
        (["volume", *"abc"], np.c_[np.r_[0:9, 11:42], VALUES], "line 11: 'volume' jumps"),
        (None, np.tile(VALUES.T, (20, 1)), "on its side.*has 40 rows"),
    ],
)
def test_tables_of_regions_that_are_refused(header, values, cause):
    write_table("r.tsv", header, values)
    write_table("c.txt", None, VALUES)
    write_events("long.tsv", [(10, 10, "a"), (100, 10, "b")])
    with pytest.raises(fd.InputError, match=cause):
        opened(
            one_file(
                "r.tsv", tr=2, confounds="c.txt", events="long.tsv" if len(values) > 40 else "e.tsv"
            )
        )


def test_one_name_however_it_is_typed():
    header = ("onset", "duration", "trial_type", "correct", "phase", "resp.keys")
    for name, yes, phase in (("e.tsv", "True", "cue"), ("f.tsv", "TRUE", "Cue")):
        write_table(
            name,
            header,
            [
                (0, 2, "a", yes, phase, "None"),
                (9, 2, "b", "False", phase, 1),
                (20, 2, "b", yes, phase, 2),
            ],
        )
    data = manifest_of({}, {"events": "f.tsv"})
    assert len(opened(data, where="correct=true")) == 4
    assert opened(data, label_column="resp.keys").classes == ["1", "2"]
    assert opened(data, target="resp.keys").arrays()[1].tolist() == [1, 2, 1, 2]
    with pytest.raises(fd.InputError, match="also has Cue"):
        opened(data, where="phase=cue")
    for names in (("anna_b", "Anna B."), ("S01", "1")):
        with pytest.raises(fd.InputError, match="look like one person"):
            opened(manifest_of(*({"subject": name} for name in names)))


def test_long_numbers_stay_apart():
    write_table("e.tsv", None, [[f"{1234567890123 + v // 20:.18e}"] for v in range(40)])
    assert opened(manifest_of({})).classes == ["1234567890123", "1234567890124"]


@pytest.mark.parametrize("cell", ["s+tlrc[{k}]", "s+tlrc.HEAD'[{label}]'", "s.nii,{frame}"])
def test_a_map_is_picked_as_afni_or_spm_would(cell):
    labels = afni_labels("a#0", "b#0")
    bricks = write_bucket("s.nii" if "nii" in cell else "s+tlrc.HEAD", labels)
    rows = [(cell.format(k=k, label=labels[k], frame=k + 1), 1, labels[k][0]) for k in (3, 1)]
    study = fd.open_study(write_table("maps.tsv", ("map", "subject", "condition"), rows))
    np.testing.assert_allclose(
        study.arrays()[0], bricks[1:, ..., [3, 1]].reshape(-1, 2).T, rtol=1e-5
    )
    with pytest.raises(fd.InputError, match="selects volumes"):
        opened(one_file(rows[0][0]))


def test_the_mask_and_chunks_of_a_table_that_lists_some_maps():
    write_image("b.nii", noise(0, 7))
    write_image("vt.nii", np.broadcast_to(np.arange(4)[:, None, None] < 1, SHAPE).astype("u1"))
    rows = [("b.nii", k, 1, k // 2, "ab"[k % 2], "vt.nii") for k in range(4)]
    study = fd.open_study(
        write_table("t.tsv", ("map", "index", "subject", "chunks", "condition", "mask"), rows)
    )
    assert study.space.n_features == 15 and [run.run_label for run in study.runs] == ["0", "1"]
    assert said(study, "b.nii holds 7 maps", "lists 4")


def test_a_folder_with_one_table_is_opened():
    table = write_patterns("d", 2, 2, 2)
    Path("d/sub-1").mkdir()
    assert fd.open_study("d").settings.data == table.absolute()
    Path("d/more.csv").write_text(table.read_text())
    with pytest.raises(fd.InputError, match=r"maps\.tsv, more\.csv"):
        fd.open_study("d")


@pytest.mark.parametrize("form", ["{}", "{:.1f}", "{:.18e}"])
def test_a_header_of_an_atlas_numbers_is_no_volume(form):
    write_table("r.tsv", [form.format(number) for number in (17, 53, 18)], VALUES)
    study = opened(one_file("r.tsv", tr=2))
    assert (study.runs[0].n_volumes, study.space.names) == (40, ("17", "53", "18"))


@pytest.mark.parametrize("width", [1.5, 2, 3])
@pytest.mark.parametrize("height", [60, 100])
def test_a_smooth_map_of_percentages_is_cut_at_half_its_height(width, height):
    distances = np.linalg.norm(np.indices((20, 20, 20)) - 9.3, axis=0)
    percent = np.rint(height * np.exp(-((distances / width) ** 2) / 2)).astype("u1")
    inside = read_mask(write_image("Amygdala.nii", percent)).inside
    assert inside.sum() == (percent >= percent.max() / 2).sum()


@pytest.mark.parametrize("step", [2, 4, 6, 10])
def test_a_real_atlas_is_labels_at_any_resolution(public, step):
    glasser = public / "atlases/atlas-Glasser_space-MNI152NLin6Asym_res-01_dseg.nii.gz"
    labels = np.asarray(nib.load(glasser).dataobj)[::step, ::step, ::step]
    assert not is_graded(Path("atlas.nii"), np.where(labels <= 180, labels, 0).ravel("F"))
