"""The paragraphs on the data, the samples, the cross-validation and the software."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import pandas as pd
from natsort import natsorted

from fmridecode.config.settings import TIME_CONSTANTS_S, time_constant_of
from fmridecode.config.values import is_own
from fmridecode.errors import listed
from fmridecode.inference.scoring import DIRECTION
from fmridecode.inference.time_folds import RESPONSE_S
from fmridecode.records import Regions
from fmridecode.report.methods_section import Methods
from fmridecode.report.wording import (
    cross_sides,
    exclusions,
    extent,
    family_sentences,
    joined,
    number,
    plural,
    selection,
    singular,
)
from fmridecode.results.folder import SavedResult
from fmridecode.results.migration import Legacy
from fmridecode.samples.base import HELD_OUT
from fmridecode.sources.own_files import own_options
from fmridecode.spaces.base import Space
from fmridecode.spaces.regions import ParcellatedSpace, RegionSpace
from fmridecode.spaces.volume import VolumeSpace
from fmridecode.study.study_spaces import GAPS_SAID
from fmridecode.study.voxel_source import UNUSABLE_SAID

_MASKS = {
    "given": "a given mask",
    "supplied": "the brain masks supplied with the data",
    "computed": "an intensity-based brain mask",
}
_GLMS = {
    "lss": "one beta per event, from a separate model with a regressor for that event and one for "
    "{others} (least squares separate, LSS; Mumford et al., 2012)",
    "lsa": "one beta per event, from a single model with a regressor for every event of the run "
    "(least squares all, LSA; Mumford et al., 2012)",
    "runwise": "one beta per condition and run",
}
_LIBRARIES = {
    "numpy": "NumPy", "scipy": "SciPy", "nibabel": "NiBabel", "keras": "Keras",
    "tensorflow": "TensorFlow", "jax": "JAX", "torch": "PyTorch",
}  # fmt: skip
_MOST_CLASSES = 30
_STATISTICS: dict[str | None, str] = {
    "beta": "first-level beta of a condition",
    "contrast": "first-level contrast estimate",
    "t": "first-level t map",
}


def methods_of(result: SavedResult, own: Mapping[str, Iterable[str]]) -> Methods:
    """A question's own paragraphs by their headings, among those that every result has."""
    first = {"Data and preprocessing": data_text(result), "Samples": samples_text(result)}
    return Methods({**first, **own, "Software": software_text(result)})


def _mask(result: SavedResult) -> str | None:
    origin, settings = result.record["space"].get("origin"), result.settings
    if origin == "computed" and settings.samples == "maps":
        return "a mask of finite, non-zero values (majority vote of up to 16 maps)"
    if is_own(settings.mask):
        return "each subject's own mask"
    if settings.mask:
        return f"the mask {settings.mask.name}"
    if origin not in ("supplied", "computed"):
        return _MASKS.get(origin)
    vote = " (majority vote of up to 16 runs)" if len(result.record["runs"]) > 1 else ""
    return _MASKS[origin] + vote


def run_noun(result: SavedResult) -> str:
    """What to call a run: "map" where maps name no run, and so are each their own."""
    is_one_each = len(result.record["runs"]) == sum(result.record["counts"].values())
    return "map" if result.settings.samples == "maps" and is_one_each else "run"


def _amount(result: SavedResult) -> str:
    runs = result.record["runs"]
    subjects = number(len({run["subject"] for run in runs}), "subject")
    if result.settings.samples == "maps":
        return f"{number(sum(result.record['counts'].values()), 'map')} from {subjects}"
    return f"{number(len(runs), 'run')} from {subjects} (TR = {extent(r['tr'] for r in runs)} s)"


def data_text(result: SavedResult) -> Iterator[str]:
    settings, space, mask = result.settings, result.feature_spaces[0], _mask(result)
    kind = "simulated data" if result.metrics["simulated"] else "data"
    yield f"The {kind} comprised {_amount(result)}."
    if settings.resolution:
        yield f"Images were resampled to {settings.resolution:g} mm isotropic voxels."
    if settings.smooth:
        yield f"The data were smoothed with a Gaussian kernel of {settings.smooth:g} mm FWHM."
    features = f"The features were {_described(space)}{f' within {mask}' if mask else ''}"
    if len(set(sizes := [own.n_features for own in result.feature_spaces])) > 1:
        features += f" in the first subject, and numbered {extent(sizes, ',')} across subjects"
    elif _records_one_subjects_space(result):
        features = f"In one subject, the{features.removeprefix('The')}"
    yield f"{features}."
    if any(GAPS_SAID in warning for warning in result.metrics["warnings"]):
        whose = "a subject" if settings.within else "any subject"
        yield f"Features at which {whose} had no data were left out."
    if any(UNUSABLE_SAID in warning for warning in result.metrics["warnings"]):
        yield "Blank volumes, and dummy or noise scans at the ends of runs, were censored."
    if is_own(settings.parcellate):
        yield "The regions were those of each subject's own atlas, matched by name."
    elif settings.parcellate:
        yield f"The regions were those of the atlas {settings.parcellate.name}."
    if settings.top and settings.rank_by:
        where = "each region" if settings.parcellate or settings.regions_atlas else "the mask"
        whose = "of each subject" if is_own(settings.rank_by) else f"({settings.rank_by.name})"
        yield (
            f"In {where}, only the {settings.top:,} features with the highest values in a "
            f"separate map {whose} were used."
        )
    if settings.samples != "maps":
        yield from _cleaning(result, feature_noun(result))


def _records_one_subjects_space(result: SavedResult) -> bool:
    """Whether each subject had features of their own, of which only one's are recorded."""
    settings, sizes = result.settings, result.metrics.get("sizes")
    if settings.regions_atlas:
        return bool(own_options(settings))
    return bool(sizes and not settings.radius and min(sizes) < max(sizes))


def _described(space: Space) -> str:
    if isinstance(space, VolumeSpace):
        sizes = " × ".join(f"{size:.3g}" for size in space.grid.voxel_mm)
        return f"{number(space.n_features, 'voxel')} of {sizes} mm"
    regions = number(space.n_features, "region")
    if isinstance(space, ParcellatedSpace):
        return f"the mean signals of {regions}, taken from {_described(space.dense)}"
    if _is_unnamed(space):
        return f"the {number(space.n_features, 'column')} of the data files"
    return f"the signals of {regions}" if isinstance(space, RegionSpace) else str(space)


def _is_unnamed(space: Space) -> bool:
    """Whether its features are the columns of a bare array, which may be anything."""
    return (
        isinstance(space, RegionSpace) and space.names == Regions.numbered(space.n_features).names
    )


def feature_noun(result: SavedResult) -> str:
    return "feature" if _is_unnamed(space := result.feature_spaces[0]) else space.feature_noun


def _cleaning(result: SavedResult, feature: str) -> Iterator[str]:
    settings = result.settings
    if settings.scrub:
        yield (
            f"Volumes with a framewise displacement above {settings.scrub:g} mm were censored "
            "(Power et al., 2012)."
        )
    runs = result.record["runs"]
    columns = list(dict.fromkeys(column for run in runs for column in run["confound_columns"]))
    removed = ["the mean"] if settings.detrend or settings.standardize else []
    if settings.detrend and not settings.causal:
        removed.append("a linear trend")
    if settings.high_pass:
        removed.append(f"a discrete cosine basis below {settings.high_pass:g} Hz")
    if columns:
        n_with = sum(bool(run["confound_columns"]) for run in runs)
        some = f"; in the {number(n_with, 'run')} that had them" if n_with < len(runs) else ""
        removed.append(f"confound time series ({listed(columns, 12)}{some})")
    if settings.causal:
        yield from _causal_cleaning(result, feature, removed)
        return
    if removed in ([], ["the mean"]):
        if settings.standardize:
            yield f"Each {feature}'s time series was z-scored within its run."
        return
    yield (
        f"Within each run, {joined(removed)} {'were' if removed[1:] or columns else 'was'} "
        f"regressed out of each {feature}'s time series in a single step"
        f"{', and the residuals were z-scored' if settings.standardize else ''}."
    )


def _causal_cleaning(result: SavedResult, feature: str, removed: list[str]) -> Iterator[str]:
    settings = result.settings
    yield "Cleaning was causal: no volume's value depended on a later volume."
    if removed:
        scaled = ", and divided by their root mean square so far" if settings.standardize else ""
        yield (
            f"Each {feature}'s values were the recursive residuals (Brown et al., 1975) of a "
            f"regression on {joined(removed)} over the run's earlier volumes{scaled}."
        )
    if not settings.detrend:
        return
    weighted = "Earlier volumes were weighted exponentially, with a time constant"
    counts = Counter(fold["time_constant"] for fold in result.record.get("folds", []))
    if not any(counts):
        yield f"{weighted} of {time_constant_of(settings):g} s."
        return
    chosen = joined(f"{value:g} s in {number(n, 'fold')}" for value, n in counts.most_common())
    yield (
        f"{weighted} chosen from {joined(f'{value:g}' for value in sorted(TIME_CONSTANTS_S))} s by "
        f"nested cross-validation within the training data; the choice was {chosen}."
    )


def samples_text(result: SavedResult, windows: Iterable[str] | None = None) -> Iterator[str]:
    """`windows` says how they were cut, if that was not by the usual rule."""
    settings = result.settings
    if settings.where:
        kind = "maps" if settings.samples == "maps" else "events"
        yield f"Only {kind} with {selection(settings.where)} were decoded."
    if merged := [f"{new} ({joined(old)})" for new, old in settings.rename.items() if old[1:]]:
        yield f"Conditions were merged into {joined(merged)}."
    if settings.merge_gap is not None:
        yield f"Events of one class that were at most {settings.merge_gap:g} s apart were joined."
    if settings.samples == "windows":
        yield from _windows(result) if windows is None else windows
    elif glm := _GLMS.get(settings.samples):
        uses_labels = settings.keeps_runs_whole
        others = "the other events of each condition" if uses_labels else "all other events"
        yield (
            f"A general linear model gave {glm.format(others=others)}. "
            "Every event was modelled, whether or not it was decoded. Regressors were convolved "
            "with SPM's canonical haemodynamic response function (Friston et al., 1998), cleaned "
            "and censored like the data, and fitted by ordinary least squares."
        )
    else:
        yield f"Each {_STATISTICS.get(settings.statistic, 'map')} was one sample."
    if dropped := exclusions(result.record["dropped"]):
        yield f"The analysis excluded {joined(dropped)}."
    yield _labels(result)
    if unit := settings.standardize_within:
        yield (
            f"Each {feature_noun(result)} was z-scored across the samples of each "
            f"{unit}, test {unit}s included, without reference to the labels."
        )


def _windows(result: SavedResult) -> Iterator[str]:
    settings, tuned = result.settings, result.settings.tune.lists()
    delays = [fold["hrf_delay"] for fold in result.record.get("folds", [])] or [settings.hrf_delay]
    shift = f"Events were shifted by {extent(delays)} s to allow for the haemodynamic delay"
    if settings.hrf_delay == "auto":
        yield (
            f"{shift}; in each fold, this was the delay at which the conditions' mean patterns "
            "were most similar between training runs."
        )
    else:
        yield f"{shift}." if any(delays) else "Events were not shifted for a haemodynamic delay."
    if settings.rest:
        yield "Unlabelled time was a class of its own, rest."
    if blocks := tuned.get("block", [settings.block] if settings.block > 1 else []):
        yield (
            f"Each event was divided into consecutive windows of {joined(map(str, blocks), 'or')} "
            "volumes, and each window was one sample."
        )
    else:
        yield "Each volume within an event was one sample."


def _labels(result: SavedResult) -> str:
    counts, classes = result.record["counts"], natsorted(result.metrics["classes"])
    samples = f"There were {number(sum(counts.values()), 'sample')}"
    if not classes:
        return (
            f"{samples}, and the target was their {result.metrics['target']}, a continuous value."
        )
    kinds = number(len(classes), "class")
    if not counts:  # format 1 has none
        return f"There were {kinds}: {listed(classes, _MOST_CLASSES)}."
    each = f"{samples} in {kinds} ({extent(counts.values(), ',')} per class)"
    if len(classes) > _MOST_CLASSES:
        return f"{each}."
    if len(set(counts.values())) == 1:
        return f"{each}: {joined(classes)}."
    return f"{samples} in {kinds}: {joined(f'{c} (n = {counts.get(c, 0):,})' for c in classes)}."


def validation_text(result: SavedResult, splits: pd.DataFrame, by: str) -> Iterator[str]:
    settings, families = result.settings, {r["name"]: r["group"] for r in result.record["runs"]}
    splits = splits.assign(group=splits["run"].map(families))
    tests, unit = splits[splits["part"] == "test"], run_noun(result) if by == "run" else by
    key = HELD_OUT if HELD_OUT in splits else by
    if settings.both_ways:  # the reverse is described at the end
        splits, tests = (table[table[DIRECTION] == "forward"] for table in (splits, tests))
    within = bool(settings.within)
    counts = tests.groupby("subject")["fold"].nunique() if within else [tests["fold"].nunique()]
    if within:
        yield "Each subject was decoded separately, with decoders and folds of their own."
    if by == "time":
        yield (
            f"For cross-validation, each run was divided into {extent(counts)} consecutive "
            "stretches, each of which was tested once. Events whose responses (taken to last "
            f"{RESPONSE_S:g} s beyond their ends) overlapped those of the test were left out of "
            "training."
        )
    elif max(counts) == 1:
        sizes = splits[splits["fold"] == 1].groupby("part")[key].nunique()
        parts = {"train": "training", "validation": "validation", "test": "testing"}
        shares = (f"{number(sizes[p], unit)} for {use}" for p, use in parts.items() if p in sizes)
        at_random = f", at random (seed {settings.seed})," if not settings.is_cross_decoding else ""
        yield f"The data were split once{at_random} into {joined(shares)}."
    else:
        tests_all = not settings.is_cross_decoding and tests[key].nunique() == splits[key].nunique()
        once = f"; each {singular(unit)} was tested exactly once" if tests_all else ""
        if tests.groupby("fold")[key].nunique().max() == 1:
            scheme = f"leave-one-{singular(unit)}-out cross-validation ({extent(counts)} folds)"
        else:
            dealt = ("consecutive " if unit == "run" else "") + plural(unit)
            seeded = f", assigned at random with seed {settings.seed}" if unit != "run" else ""
            folds = f"{max(counts)}-fold" if len(set(counts)) == 1 else "k-fold"
            scheme = f"{folds} cross-validation, with folds of {dealt}{seeded}{once}"
        yield f"Performance was estimated by {scheme}."
        if (splits["part"] == "validation").any():
            share = f"{settings.validation_share:.0%}"
            yield f"In each fold, about {share} of the training data were set aside for validation."
    if settings.from_model and Legacy.TESTED_PRETRAINING_RUNS not in result.legacy:
        yield "No run that the initial model had been trained on was tested."
    yield from family_sentences(result.record["runs"], by)
    if settings.is_cross_decoding:
        apart = f", and no {singular(unit)} was on both sides of a fold" if by != "time" else ""
        yield f"For cross-decoding, decoders were {cross_sides(settings)}{apart}."


def software_text(result: SavedResult) -> Iterator[str]:
    versions = result.record["versions"]
    used = [f"{name} {versions[key]}" for key, name in _LIBRARIES.items() if key in versions]
    yield (
        f"The analysis was run with fmridecode {versions['fmridecode']}, using "
        + joined([f"Python {versions['python']}", *used])
        + "."
    )
