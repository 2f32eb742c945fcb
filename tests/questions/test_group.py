"""`group`, from the results of each question. Expected values are SciPy's, on their scores."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel
from scipy import linalg, ndimage, stats

import fmridecode as fd
from benchmarks.group_false_positives import CASES, PLAIN, discoveries
from fmridecode.runner.analysis import Analysis, Answer
from fmridecode.runner.runner import answer
from fmridecode.runner.tasks import Task
from tests.support.groups import FAST, N_PATIENTS, participants, write_group_study
from tests.support.signals import N_FEATURES, ridge, write_maps

PEOPLE = participants()


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("groups")
    data, atlas = write_group_study(folder / "study"), folder / "study/atlas.nii"
    each = {"within": "subject", "controls": "none", "permutations": 0, **FAST}
    return SimpleNamespace(
        data=data,
        atlas=atlas,
        rois=fd.rois(data, atlas=atlas, out=folder / "rois", **each),
        strict=fd.rois(data, atlas=atlas, alpha=0.01, out=folder / "strict", **each),
        spheres=fd.searchlight(data, radius=3, out=folder / "spheres", **each),
    )


def group(*results, **options):
    return fd.group(*results, **{"permutations": 199, **FAST, **options})


def scores(result, measure="balanced_accuracy"):
    table = result.scores.pivot(index="subject", columns="region", values=measure)
    return table[["low", "middle", "high"]].to_numpy()


def table_with(**columns):
    PEOPLE[["participant_id"]].assign(**columns).to_csv("more.csv", index=False)
    return "more.csv"


def check(table, effect, expected):
    interval = expected.confidence_interval()
    for name, own in {"effect": effect, "low": interval.low, "p": expected.pvalue}.items():
        assert table[name].to_numpy() == pytest.approx(own, rel=1e-3, abs=1e-5), name


def welch(values):
    """Controls sort before patients."""
    first, second = values[N_PATIENTS:], values[:N_PATIENTS]
    return first.mean(0) - second.mean(0), stats.ttest_ind(first, second, equal_var=False)


def test_between_groups_from_the_command_line(cli, done):
    outcome = cli("group", done.rois.folder, "--between", "diagnosis", "--permutations", 199)
    assert "control (n = 9) less patient (n = 7), differs from 0 in 1 of three" in outcome.out
    result = fd.open_result("results/rois-group")
    assert list(result.group.columns) == ["region", "effect", "low", "high", "p", "p_fwe", "n"]
    check(result.group, *welch(scores(done.rois)))
    assert (result.group["p_fwe"] <= 0.05).tolist() == [True, False, False]
    assert (result.group["p_fwe"] >= result.group["p"]).all()
    assert result.metrics["permuted"] == "whole subjects"
    assert result.figures == ["subjects", "effects"]
    points = pd.read_csv(result.folder / "figures/subjects.tsv", sep="\t")
    assert points["score"].to_numpy() == pytest.approx(scores(done.rois).T.ravel(), abs=1e-5)
    methods = (result.folder / "methods.md").read_text()
    assert "Welch's t-test" in methods
    assert "Welch, B. L. (1947)" in methods


def test_a_correlation_in_another_score(done):
    result = group(done.rois, correlate="skill", metric="auc", correction="fdr")
    expected = stats.pearsonr(PEOPLE[["skill"]], scores(done.rois, "auc"))
    check(result.group, expected.statistic, expected)
    assert (result.group["p_fdr"] >= stats.false_discovery_control(expected.pvalue) - 1e-4).all()
    assert (result.group["p_fdr"] <= 0.05).tolist() == [True, False, False]
    assert group(done.rois, config=result.folder / "config.toml").group.equals(result.group)
    assert len(result.plot().axes[0].collections[0].get_offsets()) == len(PEOPLE)


def test_two_regions_and_their_interaction_with_the_group(done):
    _, middle, high = scores(done.rois).T
    result = group(done.rois, regions="high,middle")
    assert list(result.group["region"]) == ["high - middle"]
    check(result.group, (high - middle).mean(), stats.ttest_rel(high, middle))
    result = group(done.rois, regions="high,middle", between="diagnosis")
    check(result.group, *welch(high - middle))


def test_two_analyses_are_matched_by_subject_and_region(done, tmp_path):
    shutil.copytree(done.strict.folder, "shuffled")
    lines = Path("shuffled/scores.tsv").read_text().splitlines(keepends=True)
    Path("shuffled/scores.tsv").write_text("".join(lines[:1] + lines[:0:-1]))
    first, second = scores(done.rois), scores(done.strict)
    result = group(done.rois, "shuffled")
    check(result.group, (first - second).mean(axis=0), stats.ttest_rel(first, second))
    assert "'rois' less 'shuffled'" in result.verdict()[0]


@pytest.mark.slow
def test_results_of_train_and_the_variance_of_pooled_ones(done):
    options = {"model": "ridge", "alpha": 100, "baselines": "none", "controls": "none", **FAST}
    each, pooled = (
        fd.train(done.data, **options, **o) for o in ({"within": "subject"}, {"folds": 4})
    )
    own, shared = (
        np.array(
            [r.metrics["test"]["per_subject"][f"{n:02}"]["balanced_accuracy"] for n in range(16)]
        )
        for r in (each, pooled)
    )
    check(group(each, between="diagnosis").group, *welch(own))
    t = stats.ttest_rel(own, shared).statistic / np.sqrt(2)
    assert group(each, pooled).group["p"][0] == pytest.approx(2 * stats.t.sf(abs(t), 15), rel=1e-3)
    with pytest.raises(fd.InputError, match="is of `evaluate`"):
        group(fd.evaluate(pooled, report=False).folder, between="diagnosis")
    against_regions = group(each, done.rois).group
    assert against_regions["effect"].to_numpy() == pytest.approx(
        own.mean() - scores(done.rois).mean(axis=0), abs=1e-5
    )


@pytest.mark.parametrize("correction", ["max", "cluster", "tfce", "fdr"])
def test_maps(done, correction):
    options = {"cluster_p": 0.01} if correction == "cluster" else {}
    result = group(
        done.spheres, between="diagnosis", correction=correction, atlas=done.atlas, **options
    )
    column = "p_fdr" if correction == "fdr" else "p_fwe"
    maps = {name: nib.load(path).get_fdata() for name, path in result.maps.items()}
    each = [nib.load(done.spheres.maps[f"sub-{n:02}_accuracy"]).get_fdata() for n in range(16)]
    effect, expected = welch(np.array(each))
    assert maps["effect"] == pytest.approx(effect, abs=1e-6)
    assert maps["p"] == pytest.approx(expected.pvalue, abs=1e-5)
    assert (maps[column][..., 0] <= 0.05).any()
    assert not (maps[column][..., 2] <= 0.05).any()
    assert result.clusters["n_voxels"].sum() == (maps[column] <= 0.05).sum()
    first = result.clusters.iloc[0]
    peak = tuple(int(first[f"{axis}_mm"]) // 3 for axis in "xyz")
    assert (first["region"], peak[2]) == ("low", 0)
    assert first["effect"] == pytest.approx(effect[peak], abs=1e-5)
    assert result.figures == ["map-significant", "map-effect", "subjects"]


def test_a_report_of_maps_without_a_cluster(done):
    result = fd.group(done.spheres, correlate="age", permutations=19, quiet=True)
    assert result.clusters.empty
    assert "No voxel is significant." in (result.folder / "report.html").read_text()


def test_a_site_is_allowed_for_unasked(done):
    site = np.array([*"aaaaabb", *"aabbbbbbb"])
    result = group(
        done.rois, between="diagnosis", covariates="age", participants=table_with(site=site)
    )
    design = np.column_stack(
        [PEOPLE["diagnosis"] == "control", site == "a", site == "b", PEOPLE["age"]]
    )
    expected = linalg.lstsq(design.astype(float), scores(done.rois))[0][0]
    assert result.group["effect"].to_numpy() == pytest.approx(expected, abs=1e-5)
    assert "within each value of 'site'" in result.metrics["permuted"]
    with pytest.raises(fd.InputError, match="'diagnosis' cannot be told from site"):
        group(
            done.rois, between="diagnosis", participants=table_with(site=PEOPLE["diagnosis"] + "s")
        )


def test_relatives_are_no_independent_evidence(done):
    family = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4])
    result = group(done.rois, between="diagnosis", groups=table_with(family=family))
    assert result.metrics["n_families"] == 5
    assert result.group["p_fwe"].min() >= 1 / 10  # two of five families
    assert any("cannot reach 0.05" in warning for warning in result.cautions())


def test_gaps_and_choices_leave_subjects_out(done):
    arm = ["n/a", *"101010", *"221212121"]
    given = {"between": "arm", "participants": table_with(arm=[a.replace("0", "10") for a in arm])}
    with pytest.raises(
        fd.InputError, match=r"has 3 among these subjects: 1, 2, 10.*--where arm=1,2"
    ):
        group(done.rois, **given)
    result = group(done.rois, where="arm=2,10", exclude_subjects="sub-07", **given)
    assert result.metrics["levels"] == {"2": 4, "10": 3}
    assert group(done.rois, correlate="arm", participants="more.csv").metrics["left_out"] == {
        "00": "no arm"
    }


@pytest.mark.slow
def test_a_result_whose_data_is_gone_takes_a_table(done):
    data = write_group_study("study")
    result = fd.rois(data, atlas="study/atlas.nii", within="subject", permutations=0, **FAST)
    shutil.rmtree("study")
    with pytest.raises(fd.InputError, match=r"--participants.*could not be opened"):
        group(result, between="diagnosis")
    table = group(result, between="group", participants=table_with(group=PEOPLE["diagnosis"])).group
    check(table, *welch(scores(done.rois)))


@pytest.mark.slow
def test_a_subject_with_one_class_scores_only_the_decoders_bias():
    """The larger class is always answered, so its subjects are always right."""
    is_patient = np.arange(24) < 8
    columns = {"condition": np.where(is_patient, "patient", "control"), "subject": range(24)}
    columns |= {"arm": is_patient, "symptoms": 5 * is_patient + np.arange(24) % 4, "age": range(24)}
    data = write_maps("s", np.random.default_rng(0).normal(size=(24, N_FEATURES)), **columns)
    result = ridge(data, folds=4, class_weights=False, alpha=1e4)
    with pytest.raises(fd.InputError, match="'arm' cannot be told from the decoded class"):
        group(result, between="arm")
    assert group(result, correlate="symptoms").group["p"][0] == 1
    with pytest.raises(fd.InputError, match=r"Every subject's r is 0.*mae"):
        group(ridge(data, folds=4, target="age"), between="arm")


def test_a_participants_duration_is_not_the_events(done):
    result = group(
        done.rois, correlate="duration", participants=table_with(duration=PEOPLE["skill"])
    )
    expected = stats.pearsonr(PEOPLE[["skill"]], scores(done.rois))
    check(result.group, expected.statistic, expected)


@pytest.mark.slow
def test_two_sessions_each_have_their_own_behaviour():
    maps = pd.read_csv(data := write_group_study("study"), sep="\t", dtype=str)
    maps.assign(session=np.where(maps.index % 8 < 4, "pre", "post")).to_csv(
        data, sep="\t", index=False
    )
    visits = [PEOPLE.assign(session="pre"), PEOPLE.assign(session="post", skill=PEOPLE["age"])]
    pd.concat(visits).to_csv("visits.csv", index=False)
    options = {"atlas": "study/atlas.nii", "within": "subject", "permutations": 0, **FAST}
    pre, post = (fd.rois(data, sessions=name, **options) for name in ("pre", "post"))
    expected = stats.pearsonr(PEOPLE[["age"]], scores(post))
    check(
        group(post, correlate="skill", participants="visits.csv").group,
        expected.statistic,
        expected,
    )
    with pytest.raises(fd.InputError, match="has one skill in"):
        group(pre, post, correlate="skill", participants="visits.csv")


def test_regions_with_commas_and_regions_that_some_lack(done):
    shutil.copytree(done.rois.folder, "odd")
    table = done.rois.scores.replace({"region": {"low": "Cingulate, anterior"}})
    table.loc[(table["region"] == "high") & (table["subject"] < "06"), "balanced_accuracy"] = np.nan
    table.assign(padding=1000).to_csv("odd/scores.tsv", sep="\t", index=False, na_rep="n/a")
    low, middle, _ = scores(done.rois).T
    result = group("odd", regions="Cingulate, anterior,middle")
    check(result.group, (low - middle).mean(), stats.ttest_rel(low, middle))
    result = group("odd", between="diagnosis")
    assert result.group["p"].isna().tolist() == [False, False, True]
    assert "Not tested, as too few subjects have them: high." in result.cautions()


@pytest.mark.slow
def test_groups_with_unequal_amounts_of_data_are_warned_of(done):
    maps = pd.read_csv(data := write_group_study("study"), sep="\t", dtype=str)
    maps.query("subject >= '07' or run != '2'").to_csv(data, sep="\t", index=False)
    result = fd.rois(data, atlas=done.atlas, within="subject", permutations=0, **FAST)
    (warning,) = group(result, between="diagnosis").cautions()
    assert "numbers of samples (16 to 24) follow 'diagnosis'" in warning


class TimeCourse(Analysis):
    """A question that `group` has never heard of."""

    command = "future"

    class Nothing(BaseModel):
        pass

    def tasks(self):
        return [Task(None)]

    def run(self, task, records):
        return self.Nothing()

    def gather(self, records, folder):
        keys = [("V1", "IT"), ("size", "shape"), self.study.subjects, range(-4, 16, 2)]
        index = pd.MultiIndex.from_product(keys, names=["region", "model", "subject", "lag_s"])
        table = index.to_frame(index=False)
        is_planted = table.eval("region == 'IT' and model == 'shape' and 4 <= lag_s <= 10")
        effect = 2.5 * (is_planted & (table["subject"].astype(int) >= N_PATIENTS))
        noise = np.random.default_rng(0).normal(size=len(table))
        return Answer({}, {"scores": table.assign(similarity=effect + noise)})


def test_a_new_question_needs_no_code_and_its_lags_form_clusters(done):
    future = answer(TimeCourse, done.data, **FAST)
    result = group(future, between="diagnosis", correction="cluster", cluster_p=0.05)
    found = result.group.query("p_fwe <= 0.05")
    assert found[["region", "model", "lag_s"]].to_numpy().tolist() == [
        ["IT", "shape", lag] for lag in (4, 6, 8, 10)
    ]
    assert found["p_fwe"].nunique() == 1
    assert "In IT, shape, " in " ".join(result.verdict())
    assert len(group(future, regions="IT,V1").group) == 20


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], ["needs a question"]),
        (["--between", "diagnosys"], ["Did you mean", "diagnosis", "--participants"]),
        (["--between", "group"], ["no such column"]),
        (["--between", "condition"], ["one value for each subject"]),
        (["--between", "diagnosis", "--correlate", "age"], ["not both"]),
        (["--correlate", "diagnosis"], ["needs numbers", "--between"]),
        (["--correlate", "age", "--covariates", "age"], ["is what is tested"]),
        (["--regions", "low"], ["two different regions"]),
        (["--regions", "low,hihg"], ["Did you mean", "high"]),
        (["--regions", "low,high", "--covariates", "age"], ["own control"]),
        (["--regions", "low,high", "--correction", "tfce"], ["no neighbours"]),
        (["--regions", "low,high", "--metric", "r"], ["Choose --metric from", "auc"]),
        (["--between", "diagnosis", "--subjects", "00,08,09,10"], ["'patient' is one subject"]),
    ],
)
def test_what_cannot_be_asked(cli, done, flags, words):
    assert cli("group", done.rois.folder, *flags).refused(*words)
    assert not Path("results").exists()


def test_maps_and_tables_do_not_pair_and_no_result_is_lost(cli, done):
    assert cli("group", done.rois.folder, done.spheres.folder).refused("cannot be paired")
    asked = ["group", done.rois.folder, "--regions", "low,high", "--no-report", "--out"]
    assert cli(*asked, done.strict.folder, "--overwrite").refused("is a result of `rois`")
    assert cli(*asked, "out").status == 0
    assert cli(*asked, "out").refused("--overwrite")
    Path("out/notes.txt").write_text("mine")
    group(done.spheres, between="diagnosis", out="out", overwrite=True)
    assert not Path("out/group.tsv").exists()
    assert Path("out/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("permutations", [0, 39])
@pytest.mark.parametrize("correction", ["cluster", "tfce", "fdr"])
@pytest.mark.slow
def test_a_searchlights_own_corrections(done, correction, permutations):
    options = {"within": "subject", "radius": 3, "permutations": permutations, "quiet": True}
    result = fd.searchlight(done.data, correction=correction, atlas=done.atlas, **options)
    column = "p_fdr" if correction == "fdr" else "p_fwe"
    assert [name for name in result.maps if "_p_" in name] == [f"group_{column}"]
    p = nib.load(result.maps[f"group_{column}"]).get_fdata()
    assert (p[..., :2] <= 0.05).mean() > 0.3
    first = result.clusters.iloc[0]
    clusters = ndimage.label(p <= 0.05)[0]
    is_own = clusters == clusters[tuple(int(first[f"{axis}_mm"]) // 3 for axis in "xyz")]
    assert (len(result.clusters), first["n_voxels"]) == (clusters.max(), is_own.sum())
    assert first[column] == pytest.approx(p[is_own].min(), rel=1e-3)
    assert first["region"] == ("low", "middle", "high")[int(first["z_mm"]) // 3]
    assert f"low ({is_own[..., 0].sum() / is_own.sum():.0%})" in first["regions"]
    cited = {"cluster": "Maris, E.", "tfce": "Smith, S. M., Nichols", "fdr": "Benjamini, Y."}
    assert cited[correction] in (result.folder / "methods.md").read_text()


def test_regions_take_fdr_and_refuse_clusters(cli, done):
    result = fd.rois(
        done.data, atlas=done.atlas, correction="fdr", permutations=99, folds=2, **FAST
    )
    assert "p_fwe" not in result.group
    expected = stats.false_discovery_control(result.group["p"])
    assert result.group["p_fdr"].to_numpy() == pytest.approx(expected, rel=1e-4)
    assert "false discovery rate" in " ".join(result.verdict())
    data = ["--data", done.data, "--correction", "tfce"]
    assert cli("rois", *data, "--atlas", done.atlas).refused("no neighbours")
    assert cli("searchlight", *data, "--radius", 3).refused("none would be run")


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_every_design_of_the_benchmark_is_seldom_significant_and_has_power(name):
    """At 5%, more than two of six have a probability of 0.2%."""
    null = pd.DataFrame(discoveries(name, number) for number in range(6))
    assert null.drop(columns=PLAIN, errors="ignore").sum().max() <= 2
    assert any(any(discoveries(name, number, True).values()) for number in range(6))
