"""`--covariates`. Expected values are scikit-learn's, fitted fold by fold."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier

import fmridecode as fd
from fmridecode.config.settings import Settings
from fmridecode.decoders.base import Training
from fmridecode.decoders.linear.decoder import LinearDecoder
from fmridecode.samples.base import ArraySamples
from fmridecode.spaces.regions import flat_space
from fmridecode.targets.classes import Classes
from fmridecode.transforms.base import Transformed
from fmridecode.transforms.covariates import CovariateRegression
from tests.support.designs import held_out_of, table_of
from tests.support.signals import N_FEATURES, balanced, block_study, ridge, write_maps
from tests.support.studies import NO_EVIDENCE, SHAPE, write_image

N = 90


def people(folder="study", effect=0.0, share=0.5, seed=0):
    """Patients are older, and every voxel follows age and the site."""
    random, patterns = (
        np.random.default_rng(seed),
        np.random.default_rng(9).normal(size=(5, N_FEATURES)),
    )
    is_patient, site = np.arange(N) < share * N, np.arange(N) % 3
    age = (40 + 14 * is_patient + 7 * random.normal(size=N)).round(1)
    values = random.normal(500, 1, (N, N_FEATURES)) + np.outer(age / 7, patterns[0])
    values += patterns[1 + site] + effect * np.outer(is_patient, patterns[4])
    columns = {"subject": [f"{seed}{n:02}" for n in range(N)], "age": age, "scanner": 1 + site}
    columns |= {"condition": np.where(is_patient, "patient", "control")}
    return write_maps(folder, values, score=is_patient + random.normal(size=N), **columns)


def by_hand(data, folds, model, columns=slice(None), **options):
    """Each sample's decision value or prediction, with the regression fitted in its fold."""
    study = fd.open_study(data, **options)
    (x, y, _), table = study.arrays(), study.table
    design = np.column_stack([table["age"], pd.get_dummies(table["scanner"])]).astype(float)
    x, outputs = x[:, columns].astype(float), np.zeros(len(y))
    for train, test in study.cv(folds).split():
        left = x - LinearRegression().fit(design[train], x[train]).predict(design)
        model.fit(left[train], y[train])
        outputs[test] = getattr(model, "decision_function", model.predict)(left[test])
    return pd.Series(outputs, table["subject"]), pd.Series(y, table["subject"])


def test_the_regression_is_fitted_in_each_fold_and_saved(cli):
    data = people(effect=0.6)
    result = ridge(data, covariates="age,scanner", folds=3, report=True)
    expected = by_hand(data, 3, RidgeClassifier(100, class_weight="balanced"))[0]
    table = result.predictions.set_index("subject")
    assert table["d_patient"].to_numpy() == pytest.approx(expected[table.index], abs=2e-3)
    again = fd.evaluate(result).predictions.set_index("subject").loc[table.index]
    assert again["d_patient"].to_numpy() == pytest.approx(table["d_patient"], abs=1e-4)
    page = (result.folder / "report.html").read_text()
    assert "covariates: age, scanner (categorical, 3 levels)</td><td>Training maps" in page
    assert "Baseline: the covariates alone" in page
    assert "Snoek, L." in page
    assert json.loads((result.folder / "maps/maps.json").read_text())["randomisation"]["passed"]

    assert fd.evaluate(result, people("new", effect=0.6, seed=1)).metrics["test"]["auc"] > 0.7
    pd.read_csv("new/maps.tsv", sep="\t").drop(columns="age").to_csv("new/less.csv")
    assert cli("predict", result.folder, "new/less.csv").refused("have no age", "--participants")
    pd.read_csv("new/maps.tsv", sep="\t").assign(scanner=7).to_csv("new/other.csv")
    assert cli("predict", result.folder, "new/other.csv").refused("the effect of 7 is unknown")
    pd.read_csv("new/maps.tsv", sep="\t").eval("age = 12 * age").to_csv("new/months.csv")
    assert cli("predict", result.folder, "new/months.csv").refused("age lies", "Check its unit")
    Path(result.folder, "fold-1/covariates.npz").write_bytes(
        Path(result.folder, "fold-2/covariates.npz").read_bytes()
    )
    assert cli("evaluate", result.folder).refused("is not the one")


@pytest.mark.slow
def test_a_confound_decodes_until_it_is_removed_and_stands_beside_the_score():
    data = people()
    assert balanced(ridge(data, folds=5)) > 0.75
    result = ridge(data, covariates="age", folds=5, permutations=39)
    assert 0.38 < balanced(result) < 0.62
    assert result.metrics["permutation"]["retrained"]["p"] > 0.05
    assert result.metrics["baselines"]["covariates"]["balanced_accuracy"] > 0.75
    assert "loses to the best baseline, the covariates alone" in " ".join(result.verdict())


@pytest.mark.parametrize("share", [0.5, 1 / 3])
@pytest.mark.parametrize("folds", [3, pytest.param("all", marks=pytest.mark.slow)])
def test_regions_get_the_same_regression(share, folds):
    """Small regions are solved among features, and large ones among samples."""
    data, labels = people(effect=0.5, share=share), np.where(np.arange(N_FEATURES) < 6, 1, 2)
    write_image("atlas.nii", labels.reshape(SHAPE).astype(np.int16))
    options = {"covariates": "age,scanner", "folds": folds, "quiet": True, "report": False}
    options |= {"atlas": "atlas.nii", "alpha": 30, "controls": "none"}
    classes = fd.rois(data, permutations=39, metric="auc", **options)
    values = fd.rois(data, permutations=0, target="score", metric="r2", **options)
    for row in range(2):
        model = RidgeClassifier(30, class_weight="balanced")
        decisions, y = by_hand(data, folds, model, labels == 1 + row)
        auc = np.greater.outer(*(decisions[y == n].to_numpy() for n in ("patient", "control")))
        assert classes.group["auc"][row] == pytest.approx(auc.mean(), abs=1e-3)
        guesses, y = by_hand(data, folds, Ridge(30), labels == 1 + row, target="score")
        r2 = 1 - ((y - guesses) ** 2).sum() / ((y - y.mean()) ** 2).sum()
        assert values.group["r2"][row] == pytest.approx(r2, abs=1e-4)
    if share == 0.5 and folds == 3:
        assert classes.metrics["test"]["highest"] == pytest.approx(
            classes.group["auc"].max(), abs=2e-3
        )
    assert classes.metrics["baselines"]["covariates"]["auc"] > 0.8


@pytest.mark.slow
def test_new_data_without_the_covariates_effect_is_set_against_what_that_would_give():
    """Taking the training data's effect off pure noise writes age into it."""
    result, random = ridge(people(), covariates="age", folds=3), np.random.default_rng(1)
    mean = fd.open_study("study/maps.tsv").arrays()[0].mean(axis=0)
    is_patient, levels = np.arange(N) < N / 2, []
    for sign in (1, -1):
        columns = {
            "subject": [f"new{n}" for n in range(N)],
            "condition": np.where(is_patient, "patient", "control"),
        }
        age = 47 + sign * 10 * (2 * is_patient - 1) + 6 * random.normal(size=N)
        data = write_maps(
            f"noise{sign}", random.normal(mean, 1, (N, N_FEATURES)), age=age, **columns
        )
        evaluation = fd.evaluate(result, data)
        levels.append(evaluation.metrics["test"]["design_chance"])
        assert balanced(evaluation) == pytest.approx(levels[-1], abs=0.08)
    assert max(levels) > 0.58 and min(levels) < 0.42
    assert f"with {levels[-1]:.3f}, which the" in (evaluation.folder / "report.html").read_text()


def test_a_column_that_events_and_participants_both_have_must_be_told_apart():
    data = block_study("study", [*"abcdef"])
    pd.DataFrame({"subject": [*"abcdef"], "duration": [3, 20, 5, 8, 1, 9]}).to_csv(
        "p.csv", index=False
    )
    with pytest.raises(fd.InputError, match="event_duration or participant_duration"):
        ridge(data, participants="p.csv", covariates="duration")
    result = ridge(data, participants="p.csv", covariates="participant_duration", folds=6)
    centres = [result.transforms(fold)[0].centre[0] for fold in result.folds]
    assert np.mean(centres) == pytest.approx(46 / 6)


def test_permutations_keep_the_labels_tie_to_the_covariates():
    random = np.random.default_rng(0)
    is_b = np.arange(60) % 2
    age = 2 * is_b + random.normal(size=60)
    table = table_of(np.array([*"ab"])[is_b], subject=range(60), age=age)
    free = held_out_of(table, folds=5)
    ties = [
        np.mean([np.corrcoef(age, y)[0, 1] for y in own.scheme.draw(range(99), 0).values.T[1:]])
        for own in (free, replace(free, covariates=["age"]))
    ]
    assert abs(ties[0]) < 0.05
    assert ties[1] == pytest.approx(np.corrcoef(age, is_b)[0, 1], abs=0.07)


def test_tuning_fits_the_regression_again_in_its_inner_folds():
    """Otherwise they score far below chance, and tuning chooses whatever learns least."""
    random, labels = np.random.default_rng(0), np.arange(60) % 2
    table = table_of(np.array([*"ab"])[labels], subject=range(60))
    table["age"] = 2 * labels + random.normal(size=60)
    values = random.normal(size=(60, 3000, 1)).astype(np.float32)
    samples = ArraySamples(values, table, flat_space(3000), Classes(("a", "b")))
    transform = CovariateRegression.of(Settings(covariates="age"), samples, [])
    decoder = Transformed(transform, LinearDecoder("ridge", tunes=frozenset()))
    inner = decoder.fit(Training.on(samples)).inner.tuned.scores
    assert abs(np.corrcoef(inner[:, 1] - inner[:, 0], labels)[0, 1]) < 0.35


@pytest.mark.parametrize("cnn", ["3d", "2d"])
def test_a_nets_batches_are_the_residuals(cnn):
    study = fd.open_study(block_study("study", [*"abcdef"], age=[20, 25, 33, 40, 41, 60]), block=2)
    settings = study.settings.replace(covariates="age")
    transform = CovariateRegression.of(settings, study.samples, []).fit(Training.on(study.samples))
    x, age = study.arrays(keep_time=True)[0].reshape(len(study), -1), study.table[["age"]]
    expected = x - LinearRegression().fit(age, x).predict(age) + x.mean(axis=0)
    with transform.apply(study.samples).flow(cnn=cnn, shard=(1, 2), batch_size=7) as flow:
        batches = np.concatenate([batch for batch, _ in flow])
    if cnn == "2d":
        batches = np.moveaxis(batches.reshape(-1, SHAPE[2], *SHAPE[:2], 2), 1, 3)
    assert batches.reshape(len(batches), -1) == pytest.approx(expected[1::2], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["default", "lda", "gnb"])
def test_other_decoders_lose_the_confound_and_keep_the_signal(model):
    options = {"model": model, "covariates": "age,scanner", "folds": 3, "quiet": True} | NO_EVIDENCE
    options |= {"epochs": 3, "baselines": "lda,untrained"} if model == "default" else {}
    nothing, signal = (
        fd.train(people(f"s{e}", effect=e), permutations=19, **options) for e in (0, 1.5)
    )
    assert balanced(nothing) < 0.65
    assert all(
        own["auc"] < 0.7 for n, own in nothing.metrics["baselines"].items() if n != "covariates"
    )
    assert balanced(signal) > 0.7
    assert balanced(fd.evaluate(signal)) == balanced(signal)


@pytest.mark.parametrize(
    ("change", "flags", "words"),
    [
        ({}, ["--covariates", "aeg"], ["no such column", "age"]),
        ({}, ["--covariates", "condition"], ["exactly", "follows the label"]),
        ({}, ["--covariates", "scanner", "--split", "scanner"], ["no training sample has"]),
        ({}, ["--covariates", "age", "--model", "connectivity"], ["would not be removed"]),
        ({}, ["--covariates", "age", "--within", "subject"], ["within a subject", "group"]),
        ({"age": "n/a"}, ["--covariates", "age"], ["subject 003 have none"]),
        ({"age": "89+"}, ["--covariates", "age"], ["'89+' among its numbers"]),
        ({"scanner": "9"}, ["--covariates", "scanner"], ["subject 003", "rare values"]),
    ],
)
def test_what_cannot_be_regressed_out(cli, change, flags, words):
    table = pd.read_csv(data := people(), sep="\t", dtype=str)
    for column, cell in change.items():
        table.loc[3, column] = cell
    table.to_csv(data, sep="\t", index=False)
    assert cli("train", "--data", data, "--model", "lda", "--folds", 3, *flags).refused(*words)
