"""First levels of SPM, FEAT and AFNI, against tables of the same maps that are written by hand."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import fmridecode as fd
from fmridecode.sources.images import volumes
from tests.support.first_levels import (
    BRAIN,
    CONDITIONS,
    afni_labels,
    beta,
    spm_columns,
    write_bucket,
    write_feat,
    write_spm,
    write_xmat,
)
from tests.support.studies import AFFINE, NO_EVIDENCE, said, write_image, write_table

SUBJECTS, RUNS = ("01", "02", "03"), (1, 2, 3)
TRIALS = {f"{name}#{n}": n for name in CONDITIONS for n in range(3)}
IM = dict.fromkeys(CONDITIONS, ("-stim_times_IM", "BLOCK(2,1)"))


def spm_study(version=5):
    for subject in SUBJECTS:
        write_spm(f"d/sub-{subject}/glm", version=version)
    # A run has eight columns: face, its modulator and house, each with a derivative; and motion.
    for subject in SUBJECTS:
        for run in RUNS:
            for name, number in (("face", 1), ("house", 5)):
                file = f"d/sub-{subject}/glm/beta_{8 * (run - 1) + number:04d}.nii"
                yield file, 0, subject, run, name


def feat_study():
    for subject in SUBJECTS:
        for run in RUNS:
            folder = write_feat(f"d/sub-{subject}/run{run}.feat", standard=True, shift_mm=4 * run)
            for name, number in (("face", 1), ("house", 3)):
                yield f"{folder}/reg_standard/stats/cope{number}.nii.gz", 0, subject, run, name


def afni_study(ending="+tlrc.HEAD"):
    for subject in SUBJECTS:
        path = Path(f"d/sub-{subject}.results/stats.sub-{subject}{ending}")
        write_bucket(path, afni_labels("Run#1Pol#0", *TRIALS, "resp#0", "F-H_GLT#0"))
        columns = {"Run#1Pol#0": 0, **TRIALS, "resp#0": None}
        write_xmat(path.with_name("X.xmat.1D"), columns, "-1,3@1,3@2,0", IM)
        for run in RUNS:
            for name, first in (("face", 3), ("house", 9)):
                yield path, first + 2 * (run - 1), subject, run, name


STUDIES = {
    "SPM": spm_study,
    "SPM 7.3": lambda: spm_study(7.3),
    "FEAT": feat_study,
    "AFNI": afni_study,
    "AFNI as NIfTI": lambda: afni_study(".nii.gz"),
}


def listing(study):
    """Each sample's subject, run and class."""
    labels = {run.name: (run.subject, run.run_label) for run in study.runs}
    return [(*labels[window.run], window.condition) for window in study.windows]


def sample_files(study):
    return [image.files[0].name for run in study.runs for image in run.maps]


@pytest.mark.parametrize("tool", STUDIES)
def test_the_samples_and_scores_are_those_of_a_table(tool):
    rows = list(STUDIES[tool]())
    table = write_table("maps.tsv", ("map", "index", "subject", "run", "condition"), rows)
    ours, by_hand = fd.open_study("d"), fd.open_study(table)
    assert listing(ours) == [(subject, str(run), name) for _, _, subject, run, name in rows]
    stored = [
        nib.load(file).get_fdata().reshape(*BRAIN.shape, -1)[BRAIN, k] for file, k, *_ in rows
    ]
    np.testing.assert_allclose(ours.arrays()[0], stored, rtol=1e-5)
    np.testing.assert_array_equal(ours.arrays()[0], by_hand.arrays()[0])
    assert ours.warnings == []
    options = {"model": "ridge", "alpha": 9, "folds": 3, "report": False, **NO_EVIDENCE}
    first, second = (fd.train(data, quiet=True, **options).predictions for data in ("d", table))
    assert first.equals(second) and (first["true"] == first["predicted"]).mean() > 0.7


@pytest.mark.parametrize("tool", ["SPM", "FEAT", "AFNI"])
def test_inspect_shows_what_was_left_out_and_reads_no_voxel(cli, monkeypatch, tool):
    list(STUDIES[tool]())
    monkeypatch.delattr(volumes, "_stream")
    about = cli("inspect", "--data", "d", "--json").json["first_levels"]
    assert (about["tool"], about["taken"]) == (tool, {"face": 9, "house": 9})
    expected = {
        "SPM": {
            "derivative": {"face": 9, "house": 9},
            "parametric modulator or interaction": {"facexrt^1": 18},
            "nuisance regressor": {"R1": 9, "R2": 9},
            "constant or drift": {"constant": 9},
        },
        "FEAT": {"contrast of no condition": {"face shift": 9, "heart": 9}},
        "AFNI": {
            "constant or drift": {"Run#1Pol": 3},
            "nuisance regressor": {"resp": 3},
            "GLT": {"F-H": 3},
        },
    }
    assert about["left_out"] == expected[tool]
    printed = cli("inspect", "--data", "d").out
    assert f"Taken: {tool}'s" in printed and all(why in printed for why in expected[tool])


@pytest.mark.parametrize("version", [5, 7.3])
@pytest.mark.parametrize(("statistic", "prefix"), [("contrast", "con"), ("t", "spmT")])
def test_spm_contrasts_are_of_the_run_that_they_weigh(statistic, prefix, version):
    contrasts = [
        ("effects", "F", {"Sn(1) face*bf(1)": 1}),
        ("motion", "T", {"Sn(1) R1": 1}),
        ("late", "T", {"Sn(1) face*bf(2)": 1}),
        ("face - All Sessions", "T", {"Sn(1) face*bf(1)": 1, "Sn(2) face*bf(1)": 1}),
        *(
            (f"{c} - Session {r}" if r == 1 else f"{c}_sess{r}", "T", {f"Sn({r}) {c}*bf(1)": 1})
            for c in CONDITIONS
            for r in (1, 2)
        ),
    ]
    study = fd.open_study(write_spm("sub-1", None, contrasts, version=version), statistic=statistic)
    assert listing(study) == [("1", run, name) for run in "12" for name in CONDITIONS]
    assert sample_files(study) == [f"{prefix}_000{number}.nii" for number in (5, 7, 6, 8)]


def test_contrasts_over_all_runs_decode_only_across_subjects():
    contrasts = [(c, "T", {f"Sn({r}) {c}*bf(1)": 1 for r in RUNS}) for c in CONDITIONS]
    for subject in SUBJECTS:
        write_spm(f"d/{subject}", None, contrasts)
    study = fd.open_study("d", statistic="contrast")
    assert listing(study) == [(subject, None, name) for subject in SUBJECTS for name in CONDITIONS]
    assert len(study.folds(3)) == 3
    with pytest.raises(fd.InputError, match="no `run`"):
        study.folds(2, by="run")


def test_an_empty_regressor_and_a_renamed_image():
    columns, design = spm_columns(2, bases=1), np.ones((8, 12))
    design[:, columns.index("Sn(2) house*bf(1)")] = 0
    folder = write_spm("sub-1", columns, design=design)
    nib.load(folder / "beta_0001.nii").to_filename(folder / "beta_0001.nii.gz")
    (folder / "beta_0001.nii").unlink()
    study = fd.open_study(folder / "SPM.mat")
    assert sample_files(study) == ["beta_0001.nii.gz", "beta_0003.nii", "beta_0006.nii"]


def test_runs_in_the_names_of_a_concatenated_model():
    columns = [f"Sn(1) {name}_run{run}*bf(1)" for run in (1, 2) for name in ("face", "motion")]
    study = fd.open_study(write_spm("sub-1", [*columns, "Sn(1) constant"]))
    assert listing(study) == [("1", run, name) for run in "12" for name in ("face", "motion")]


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["anna/glm", "ben/glm"], [("anna", "1"), ("ben", "1")]),
        (["1stlevel/S01", "1stlevel/S02"], [("S01", "1"), ("S02", "1")]),
        (["patients/ann", "controls/bo"], [("bo", "1"), ("ann", "1")]),
        (["sub-1/run-2", "sub-1/run-10"], [("1", "2"), ("1", "10")]),
        (["run1", "run2"], [("anna", "1"), ("anna", "2")]),
        (["run1/ann", "run1/bo", "run2/ann"], [("ann", "1"), ("bo", "1"), ("ann", "2")]),
        (["sub-1/ses-a/x", "sub-1/ses-b/x"], [("1", "1"), ("1", "1")]),
        (["sub-1", "sub-1/ppi"], [("1", "1")]),
        (["101_pre", "101_post", "102_pre"], [("101", "1"), ("101", "1"), ("102", "1")]),
        (["block1", "block2"], [("anna", "1"), ("anna", "2")]),
        (["HC/101", "MDD/202"], [("101", "1"), ("202", "1")]),
        (["s06_glm/sub-1", "s06_glm/sub-2"], [("1", "1"), ("2", "1")]),
        (["R01", "R02"], [("R01", "1"), ("R02", "1")]),
    ],
)
def test_subjects_and_runs_by_their_folders(folders, expected):
    for folder in folders:
        write_spm(f"anna/{folder}", spm_columns(1, bases=1))
    assert [(run.subject, run.run_label) for run in fd.open_study("anna").runs] == expected


@pytest.mark.parametrize(
    ("folders", "people"),
    [
        (["101_1", "101_2", "102_1"], ["101", "102"]),
        (["sub101a", "sub101b", "sub102a"], ["sub101", "sub102"]),
        (["ann_1", "ann_2", "bo_1", "bo_2"], ["ann", "bo"]),
        (["con_01", "con_02", "pat_01", "pat_02"], ["con_01", "con_02", "pat_01", "pat_02"]),
        (["100307/task", "100408/task"], ["100307", "100408"]),
        (["a/101/task", "a/102/task", "b/201/task"], ["101", "102", "201"]),
        (["ann/1001", "ann/1002", "bo/1003"], ["ann", "bo"]),
        (["faces1", "faces2", "faces3"], ["d"]),
        (["faces", "more faces"], ["S1200"]),
    ],
)
def test_one_person_stays_one_and_two_stay_two(folders, people):
    for folder in folders:
        write_feat(f"{'S1200' if len(folders) == 2 else 'd'}/{folder}.feat")
    study = fd.open_study("S1200" if len(folders) == 2 else "d")
    assert study.subjects == people and len(study.runs) == len(folders)


@pytest.mark.parametrize(
    "names", [("finger_R1", "finger_R2", "finger_L1"), [f"motion{n}" for n in range(1, 7)]]
)
def test_what_spm_convolved_is_a_condition_under_its_own_name(names):
    study = fd.open_study(write_spm("sub-1", spm_columns(2, names, bases=1)))
    assert listing(study) == [("1", run, name) for run in "12" for name in names]


def test_higher_levels_beside_first_ones_are_no_tasks():
    for name in ("run1.feat", "run2.feat"):
        write_feat(f"sub-1/{name}")
    write_feat("sub-1/all.gfeat", level=2)
    write_table("sub-1/preproc.feat/design.fsf", None, [["set fmri(level) 1"]])
    assert len(fd.open_study("sub-1").runs) == 2
    for folder in ("sub-1", "sub-1/mvpa"):
        write_spm(f"d/{folder}", spm_columns(1, bases=1))
    assert fd.open_study("d", task="mvpa").runs[0].bold.parent.name == "mvpa"


def test_several_models_of_a_subject_are_chosen_by_task(cli):
    for model in ("main", "localiser"):
        for subject in "12":
            write_spm(f"d/sub-{subject}/{model}", spm_columns(1, bases=1))
    assert cli("inspect", "--data", "d").refused("--task", "localiser, main")
    study = fd.open_study("d", task="main")
    assert [run.bold.parent.name for run in study.runs] == ["main", "main"]
    assert len(fd.open_study("d", **study.settings.model_dump(include={"task", "statistic"}))) == 4


def test_two_models_of_one_scan_are_no_two_people(cli):
    for model in ("smoothed6", "other"):
        write_spm(f"d/{model}", spm_columns(1, bases=1), scan="/raw/bold.nii,1")
    assert cli("inspect", "--data", "d").refused("two models of one scan")
    for model in ("a", "b"):
        write_feat(f"f/sub-1/{model}.feat", scan="/raw/bold")
    assert cli("inspect", "--data", "f").refused("two models of one scan")


def test_a_faulty_subject_and_a_group_model_can_be_passed_over(cli):
    for subject in "12":
        write_spm(f"d/sub-{subject}", spm_columns(1, bases=1))
    write_spm("d/group", ["mean"])
    Path("d/sub-2/beta_0003.nii").unlink()
    assert cli("inspect", "--data", "d").refused("sub-2", "beta_0003.nii", "--exclude-subjects")
    found = cli("inspect", "--data", "d", "--exclude-subjects", 2, "--json").json
    assert found["first_levels"]["left_out"]["second level"] == {"group": 1}
    Path("d/sub-2/SPM.mat").write_bytes(b"MATLAB" * 40)
    assert cli("inspect", "--data", "d").refused("sub-2", "cannot be read")


def test_a_bids_folder_stays_one_unless_a_statistic_is_given():
    from tests.support.studies import bids_run

    bids_run("d")
    write_feat("d/sub-01/func/run1.feat")
    assert fd.open_study("d").settings.samples == "windows"
    assert fd.open_study("d", statistic="contrast").classes == list(CONDITIONS)
    shutil.rmtree("d/sub-01/func/run1.feat")
    with pytest.raises(fd.InputError, match="holds none of SPM"):
        fd.open_study("d", statistic="t")


@pytest.mark.parametrize(
    ("statistic", "files"), [("beta", ["pe1", "pe3"]), ("t", ["tstat1", "tstat3"])]
)
def test_feat_statistics(statistic, files):
    study = fd.open_study(write_feat("run1.feat"), statistic=statistic)
    assert sample_files(study) == [f"{name}.nii.gz" for name in files]
    assert study.classes == list(CONDITIONS)


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"shift_mm": 4}, "4.0 mm apart"),
        ({"affine": AFFINE + np.eye(4, k=3)}, "its own grid"),
        ({"standard": True}, "no reg_standard"),
    ],
)
def test_feat_runs_in_different_spaces(cli, second, cause):
    write_feat("d/run1.feat")
    write_feat("d/run2.feat", **second)
    assert cli("inspect", "--data", "d").refused("different spaces", cause, "featregapply")


def test_feat_subjects_in_their_own_spaces_are_decoded_alone():
    for subject, run in np.ndindex(2, 2):
        write_feat(f"d/sub-{subject}/run{run}.feat", standard=True, shift_mm=9 * subject + run / 2)
    assert len(fd.open_study("d").folds(2)) == 2
    with pytest.raises(fd.InputError, match=r"not registered.*featregapply"):
        fd.open_study("d", space="native").folds(2)
    assert len(fd.open_study("d", space="native", subjects="1").folds(2)) == 2


def test_a_feat_folder_that_was_run_again(cli):
    for name in ("run1.feat", "run1+.feat"):
        write_feat(f"sub-1/{name}")
    assert cli("inspect", "--data", "sub-1").refused("run1+.feat", "same run")


def bucket(*columns, history="", name="stats+tlrc.HEAD"):
    write_bucket(f"sub-1/{name}", afni_labels(*columns), history)
    return "sub-1"


def command(option, model):
    return f"3dDeconvolve -{option} 1 a.1D '{model}' -stim_label 1 face -stim_label 2 house"


@pytest.mark.parametrize(
    ("history", "bricks"),
    [
        (command("stim_times", "SPMG2"), [1, 5]),
        (command("stim_times_AM2", "BLOCK(2,1)"), [1, 5]),
        (command("stim_times_IM", "GAM"), [1, 3, 5]),
    ],
)
def test_afni_numbers_are_explained_by_the_history(history, bricks):
    motion = (f"{name}#0" for name in ("roll", "pitch", "yaw"))
    study = fd.open_study(
        bucket("face#0", "face#1", "house#0", *motion, "mot[0]#0", history=history)
    )
    assert [image.first_volume for run in study.runs for image in run.maps] == bricks


@pytest.mark.parametrize(
    ("history", "cause"), [(command("stim_times", "TENT(0,8,2)"), "TENT"), ("", "stim_times_IM")]
)
def test_afni_basis_functions_are_refused(cli, history, cause):
    data = bucket("face#0", "face#1", "house#0", history=history)
    assert cli("inspect", "--data", data).refused("2 sub-bricks for 'face'", "FIR", cause)


def test_afni_statistics_and_the_bucket_of_reml():
    bucket("face#0", "pitch#0", "F-P_GLT#0", "P-F_GLT#0")
    data = bucket("face#0", "pitch#0", "F-P#0", "P-F#0", name="stats_REML+tlrc.HEAD")
    for statistic, classes, bricks in (
        ("beta", ["face", "pitch"], [1, 3]),
        ("t", ["face", "pitch"], [2, 4]),
        ("contrast", ["F-P", "P-F"], [5, 7]),
    ):
        study = fd.open_study(data, statistic=statistic)
        assert set(sample_files(study)) == {"stats_REML+tlrc.HEAD"} and study.classes == classes
        assert [image.first_volume for run in study.runs for image in run.maps] == bricks


@pytest.mark.parametrize("name", ["stats.r{}", "stats.sub-1.r{}", "stats_run{}_REML"])
def test_an_afni_bucket_for_each_run(name):
    for run in "12":
        bucket("face#0", "house#0", name=f"{name.format(run)}+tlrc.HEAD")
    assert listing(fd.open_study("sub-1")) == [("1", run, c) for run in "12" for c in CONDITIONS]


def test_an_afni_second_level(cli):
    write_bucket("d/test+tlrc.HEAD", ["SetA_mean", "SetA_Tstat"])
    assert cli("inspect", "--data", "d").refused("second level")


def real_design(public, name, images):
    folder = Path(
        shutil.copytree(public / "first-level-designs" / name, name, copy_function=shutil.copyfile)
    )
    folder.chmod(0o755)
    for file in images:
        write_image(folder / file, beta(file))
    return folder


@pytest.mark.parametrize(("name", "second"), [("spm_default", 2), ("spm_temporal_derivative", 3)])
def test_real_spm_designs(public, name, second):
    folder = real_design(public, name, [f"beta_000{n}.nii" for n in range(1, 6)] + ["con_0001.nii"])
    study = fd.open_study(folder)
    assert [window.condition for window in study.windows] == ["to", "task001 co"]
    assert sample_files(study) == ["beta_0001.nii", f"beta_000{second}.nii"]
    assert fd.open_study(folder, statistic="contrast").classes == ["tone counting vs baseline"]


def test_a_real_feat_design(public):
    folder = real_design(
        public, "fsl_gaussian", [f"stats/{k}{n}.nii.gz" for k in ("cope", "pe") for n in (1, 2)]
    )
    names = ["tone counting probe vs baseline", "tone counting vs baseline"]
    assert fd.open_study(folder).classes == names
    assert len(fd.open_study(folder, statistic="beta")) == 2


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("spm_hrf_fir", "FIR"),
        ("fsl_hrf_fir", "FIR"),
        ("spm_group_ols", "second level"),
        ("fsl_group_ols", "(second) level"),
    ],
)
def test_real_designs_that_have_no_samples(cli, public, name, cause):
    folder = real_design(public, name, [f"stats/cope{n}.nii.gz" for n in (1, 2, 3)])
    assert cli("inspect", "--data", folder).refused(name, cause)


def test_real_feat_folders_of_single_trials(public):
    assert said(fd.open_study(public / "feat"), "--label-column stem")
    study = fd.open_study(public / "feat", label_column="stem")
    assert study.classes == ["actie", "interoception", "situation"] and len(study.subjects) == 1
    x, y, runs = study.arrays()
    assert list(y[:9]) == [name for name in study.classes for _ in range(3)] and len(set(runs)) == 2
    cope = nib.as_closest_canonical(nib.load(public / "feat/run2.feat/stats/cope21.nii.gz"))
    assert np.isin(x[12], cope.get_fdata(dtype="f4")).all() and x.all()
