"""GLM betas, beside nilearn's design matrices and numpy's least squares."""

import tracemalloc
import warnings
from pathlib import Path
from unittest import mock

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.glm.first_level import FirstLevelModel, compute_regressor

import fmridecode as fd
from fmridecode.records import Event
from fmridecode.samples import betas, hrf
from tests.support.studies import (
    NO_EVIDENCE,
    SHAPE,
    bids_run,
    noise,
    said,
    write_events,
    write_image,
    write_manifest,
    write_table,
)

TR, VOLUMES = 2.0, 80
ONSETS = [4, 9.5, 16, 22, 31, 36.5, 45, 52, 60, 66.5, 75, 83, 90, 97, 108, 115, 124, 133]
EVENTS = list(zip(ONSETS, [1, 2] * 9, "abcbcacabbacabccab", strict=True))


def regressor(events, times):
    columns = [[e[0] for e in events], [e[1] for e in events], [1] * len(events)]
    return compute_regressor(columns, "spm", times, oversampling=400)[0][:, 0]


def test_the_hrf_is_spms():
    times = np.arange(60.0)
    ours = hrf.regressors([Event(3.3, 40, "a"), Event(5, 1, "a"), Event(7, 0, "a")], times)
    expected = [regressor([(3.3, 40)], times), regressor([(5, 1)], times)]
    expected.append(regressor([(6.75, 0.5)], times) / 0.5)
    np.testing.assert_allclose(ours.toarray().T, expected, atol=2e-3)


@pytest.fixture
def noisy():
    """A run with a drift, two confounds and two volumes to censor."""
    random = np.random.default_rng(0)
    confounds = random.normal(size=(VOLUMES, 2))
    data = noise(1, VOLUMES) + np.arange(VOLUMES) + 30 * confounds[:, 0]
    data[..., [20, 41]] += 500
    displacement = np.isin(np.arange(VOLUMES), [20, 41]) * 1.0
    write_table("c.tsv", ("u", "v", "framewise_displacement"), np.c_[confounds, displacement])
    files = {
        "bold": write_image("b.nii", np.float32(data)),
        "events": write_events("e.tsv", EVENTS),
    }
    write_manifest("m.tsv", {**files, "subject": 1, "confounds": "c.tsv"})
    return np.float32(data).reshape(-1, VOLUMES).T, confounds


def by_least_squares(kind, data, confounds):
    """Each beta from a model of its own that holds the nuisance too, on the raw data."""
    times, kept = np.arange(VOLUMES) * TR, ~np.isin(np.arange(VOLUMES), [20, 41])
    cosines = np.cos(np.pi / VOLUMES * np.outer(np.arange(VOLUMES) + 0.5, [1, 2, 3]))
    each = np.column_stack([regressor([event], times) for event in EVENTS])
    names, numbers = np.array([event[2] for event in EVENTS]), np.arange(len(EVENTS))

    def fit(groups):
        design = np.c_[each @ np.array(groups).T, np.ones(VOLUMES), times, cosines, confounds]
        return np.linalg.lstsq(design[kept], data[kept], rcond=None)[0][: len(groups)]

    if kind == "lsa":
        return fit(np.eye(len(EVENTS))), names
    if kind == "runwise":
        return fit([names == name for name in "abc"]), np.array([*"abc"])
    models = ([numbers == i, *((names == n) & (numbers != i) for n in "abc")] for i in numbers)
    return np.array([fit(groups)[0] for groups in models]), names


@pytest.mark.parametrize("kind", ["lss", "lsa", "runwise"])
@pytest.mark.parametrize("choice", [{}, {"conditions": "a,b"}, {"where": "trial_type=a,b"}])
def test_betas_are_those_of_one_model_with_the_nuisance(noisy, kind, choice):
    cleaning = {"confounds": "u,v", "scrub": 0.5, "high_pass": 0.01, "standardize": False}
    x, y, _ = fd.open_study("m.tsv", samples=kind, **cleaning, **choice).arrays()
    expected, names = by_least_squares(kind, *noisy)
    chosen = names != ("c" if choice else "")
    assert y.tolist() == names[chosen].tolist()
    np.testing.assert_allclose(x, expected[chosen], atol=0.01 * np.abs(expected).max())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["lss", "lsa"])
def test_nilearns_glm_on_a_real_rapid_run(public, kind):
    study = fd.open_study(public / "localizer", samples=kind, standardize=False)
    events = pd.read_csv(study.runs[0].events_path, sep="\t")[["onset", "duration", "trial_type"]]
    image = nib.load(study.runs[0].bold)
    image = nib.Nifti1Image(image.get_fdata(dtype=np.float32), image.affine)
    options = {"hrf_model": "spm", "drift_model": "polynomial", "noise_model": "ols"}
    model = FirstLevelModel(2.4, mask_img=study.mask_image, signal_scaling=False, **options)
    ours, trials = study.arrays(order="C")[0], (0, 17, 40, 70)
    assert len(ours) == 79 and study.plan.dropped == {"response_outside_run": 1}
    # In one model, the last events before the end of the scan can hardly be told apart.
    assert said(study, "3 of 79 betas", "variance inflation") == (kind == "lsa")
    for trial in trials:
        names = [
            f"t{i}" if kind == "lsa" or i == trial else n for i, n in events.trial_type.items()
        ]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if kind == "lss" or trial == trials[0]:
                model.fit(image, events.assign(trial_type=names))
            effect = model.compute_contrast(f"t{trial}", output_type="effect_size")
            # nilearn's impulse lasts a fiftieth of the TR, and SPM's has the area of a second.
            theirs = model.masker_.transform(effect).ravel() * 2.4 / 50
        assert np.corrcoef(ours[trial], theirs)[0, 1] > 0.995
        assert ours[trial].std() / theirs.std() == pytest.approx(1, abs=0.05)


def test_events_whose_response_is_not_seen_are_counted():
    events = [(-40, 1, "a"), *EVENTS[:6], (60, 1, "b"), (157, 1, "a"), (170, 1, "b")]
    displacement = np.isin(np.arange(VOLUMES), range(31, 36)) * 1.0
    write_table("c.tsv", ["framewise_displacement"], displacement[:, None])
    files = {"bold": write_image("b.nii", noise(1, VOLUMES)), "confounds": "c.tsv"}
    write_manifest("m.tsv", {**files, "subject": 1, "events": write_events("e.tsv", events)})
    study = fd.open_study("m.tsv", samples="lss", scrub=0.5, confounds="none")
    assert study.plan.dropped == {"response_outside_run": 3, "response_censored": 1}
    assert study.table["onset"].tolist() == ONSETS[:6]


def test_collinear_designs_are_named():
    close = [(4 + 1.5 * i, 1, "ab"[i % 3 % 2]) for i in range(30)]
    bids_run("close", events=close, tr=1.0, data=noise(1, 70))
    assert said(fd.open_study("close", samples="lsa"), "variance inflation", "--samples lss")
    assert said(fd.open_study("close", block=3), "overlap", "--samples lss")
    bids_run("together", events=[(t, 1, name) for t in (10, 30, 50) for name in "ab"])
    bids_run("apart", events=EVENTS, data=noise(1, VOLUMES))
    for kind in ("lss", "lsa", "runwise"):
        with pytest.raises(fd.InputError, match="too collinear to estimate"):
            fd.open_study("together", samples=kind)
        assert fd.open_study("apart", samples=kind).warnings == []


@pytest.mark.parametrize(
    "flags", [("--hrf-delay", 5), ("--block", 4), ("--rest",), ("--plot", "p.png")], ids=str
)
def test_options_of_windows_are_refused(cli, flags):
    bids_run("d")
    assert cli("inspect", "--data", "d", "--samples", "lss", *flags).refused(flags[0])


def test_windows_are_not_standardized_twice(cli):
    bids_run("d")
    assert cli("inspect", "--data", "d", "--standardize-within", "run").refused("maps and betas")


def test_inspect_states_no_delay(cli):
    bids_run("d")
    assert cli("inspect", "--data", "d", "--samples", "lsa", "--json").json["hrf_delay"] is None
    assert "Betas: 3 (lsa)." in cli("inspect", "--data", "d", "--samples", "lsa").out


@pytest.mark.parametrize("moves", [False, True])
def test_the_controls_see_what_the_betas_see(moves):
    """Motion follows one class, 5 s late, or it does not; and the order of events is shared."""
    random, rows, times = np.random.default_rng(3), [], np.arange(VOLUMES) * TR
    for subject in range(6):
        motion = random.normal(0, 0.01, (VOLUMES, 6))
        motion[:, 3] += moves * regressor([e for e in EVENTS if e[2] == "a"], times)
        write_table(f"{subject}.par", None, motion)
        bold = write_image(f"{subject}.nii", noise(subject, VOLUMES))
        rows.append({"bold": bold, "subject": subject, "confounds": f"{subject}.par"})
    events = write_events("e.tsv", EVENTS)
    write_manifest("m.tsv", *({**row, "events": events} for row in rows))
    options = {"model": "lda", "folds": 6, "baselines": "none", "report": False, "quiet": True}
    result = fd.train("m.tsv", samples="lss", **options)
    controls = result.metrics["controls"]
    assert controls["motion"]["above_chance"] == moves and controls["time"]["accuracy"] == 1
    assert list(result.metrics["not_run"]) == ["outside_brain"]
    assert result.record["alignment"] is None and result.record["folds"][0]["hrf_delay"] is None
    assert "hrf_delay" not in (result.folder / "config.toml").read_text()


def test_a_split_by_time_does_not_decode_noise(cli):
    """With a regressor per condition, LSS betas of noise would reach about 0.7 here."""
    random = np.random.default_rng(0)
    onsets = (6 + np.cumsum(random.uniform(2, 5, 80))).round(1)
    events = list(zip(onsets, [1] * 80, random.permutation([*"abcd"] * 20), strict=True))
    bids_run("d", events=events, data=noise(0, 160, (12, 12, 12)))
    options = {"split": "time", "model": "ridge", "alpha": 1000, "quiet": True, **NO_EVIDENCE}
    assert fd.train("d", samples="lss", report=False, **options).accuracy < 0.42
    assert cli("export", "--data", "d", "--samples", "lss", "betas").status == 0
    assert fd.train(fd.open_study("d", samples="lss"), report=False, **options).accuracy < 0.42
    with pytest.raises(fd.InputError, match="labels of their whole run"):
        fd.train("betas/maps.tsv", **options)
    with pytest.raises(fd.InputError, match="labels of its whole run"):
        fd.open_study("d", samples="lss").split(by="time")


def test_changed_events_give_other_betas():
    stem = bids_run("d", events=EVENTS, data=noise(1, VOLUMES))
    before = fd.open_study("d", samples="lss", conditions="a").arrays()[0]
    write_events(f"{stem}_events.tsv", [(t + 2 * (n == "c"), d, n) for t, d, n in EVENTS])
    assert (
        np.abs(fd.open_study("d", samples="lss", conditions="a").arrays()[0] - before).max() > 0.1
    )


@pytest.mark.parametrize("space", ["volume", "fsLR", "fsaverage", "regions", "numbered"])
def test_exported_betas_read_back(cli, space):
    if space in ("regions", "numbered"):
        values = noise(1, VOLUMES).reshape(-1, VOLUMES).T[:, :3]
        write_table("r.tsv", ("V1", "=V2", "MT") if space == "regions" else None, values)
        row = {"bold": "r.tsv", "subject": 1, "tr": TR, "events": write_events("e.tsv", EVENTS)}
        data, options = write_manifest("m.tsv", row), {}
    else:
        data = fd.simulate("d", timing="rapid", subjects=1, resolution=24, space=space)
        options = {"conditions": "lh"} | ({} if space == "volume" else {"space": space})
    flags = [text for name, value in options.items() for text in (f"--{name}", value)]
    assert cli("export", "--data", data, "--samples", "lss", *flags, "--out", "out").status == 0
    study, back = fd.open_study(data, samples="lss", **options), fd.open_study("out/maps.tsv")
    np.testing.assert_array_equal(back.arrays()[0], study.arrays()[0])
    shared = ["subject", "condition", "onset", "duration", *["rating"] * bool(options)]
    assert back.table[shared].equals(study.table[shared])
    assert (len(back.runs), back.simulated) == (len(study.runs), study.simulated)
    assert len(fd.open_study("out")) == len(study)


def test_export_spares_a_users_own_table(cli):
    bids_run("d", data=noise(1, shape=SHAPE))
    write_table("mine/maps.tsv", ["map"], [])
    assert cli("export", "--data", "d", "--samples", "lsa", "mine", "--overwrite").refused("exists")
    assert Path("mine/maps.tsv").read_text() == "map\n"


def test_a_result_of_betas(cli):
    for subject in "123":
        bids_run("d", subject, events=EVENTS, data=noise(int(subject), VOLUMES))
    options = {"model": "lda", "quiet": True, "standardize_within": "run", **NO_EVIDENCE}
    result = fd.train("d", samples="lsa", **options)
    again = fd.evaluate(result).predictions["p_a"]
    np.testing.assert_allclose(again, result.predictions["p_a"], rtol=1e-6)
    page = (result.folder / "report.html").read_text()
    assert "least squares all" in page and "own betas were used to centre" in page
    assert "window" not in page.lower() and "delay" not in page
    bold = next(Path("d").rglob("*_bold.nii.gz"))
    assert cli("predict", result.folder, bold).refused("betas", "--events")


def long_run(n_events):
    """A run of three regions, with an event every 8 s."""
    np.save(f"{n_events}.npy", noise(1, 4 * n_events + 16, shape=(3,)).T)
    events = [(8 * i, 2, "abb"[i % 3]) for i in range(n_events)]
    row = {"bold": f"{n_events}.npy", "events": write_events(f"{n_events}.tsv", events)}
    return write_manifest(f"m{n_events}.tsv", {**row, "subject": 1, "tr": 2})


def test_lss_grows_with_the_events_and_not_with_their_square():
    points, peaks = [], []
    for n_events in (10, 200, 800):  # the first only imports
        data = long_run(n_events)
        with mock.patch.object(hrf, "_integral", wraps=hrf._integral) as integral:
            tracemalloc.start()
            fd.open_study(data, samples="lss").prepare()
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        points.append(sum(np.size(call.args[0]) for call in integral.call_args_list))
    assert points[2] < 5 * points[1]
    assert peaks[2] < 6 * peaks[1]


def test_lss_gives_the_same_betas_in_any_number_of_parts(monkeypatch):
    whole = fd.open_study(long_run(20), samples="lss", cache="a").arrays()[0]
    monkeypatch.setattr(betas, "_BETAS_AT_ONCE", 3)
    parts = fd.open_study("m20.tsv", samples="lss", cache="b").arrays()[0]
    np.testing.assert_allclose(parts, whole, atol=1e-5)
