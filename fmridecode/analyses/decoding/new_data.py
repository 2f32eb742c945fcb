"""What all uses of a trained model share: treating new runs as the training runs were."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from fmridecode._runtime.files import fresh_folder
from fmridecode._runtime.progress import log
from fmridecode.analyses.decoding.result import Result
from fmridecode.analyses.decoding.same_space import check_same_orientation, check_same_space
from fmridecode.config.applicability import OF_LABELS, unused_options
from fmridecode.config.commands import (
    EVALUATE,
    EXPLAIN,
    PREDICT,
    PREDICT_RUN,
    SPARK,
    STUDY,
    names_taken,
)
from fmridecode.config.loading import inherit, load_settings
from fmridecode.config.models import ModelFile
from fmridecode.config.settings import (
    SHAPING,
    SPACE_SETTINGS,
    CacheSettings,
    CleaningSettings,
    ExecutionSettings,
    FeedSettings,
    Settings,
    SourceSettings,
    WindowSettings,
    names_of,
    time_constant_of,
)
from fmridecode.decoders.base import Decoder
from fmridecode.errors import InputError, listed
from fmridecode.records import Array
from fmridecode.results.folder import CONFIG, METRICS
from fmridecode.results.migration import Legacy
from fmridecode.samples.base import Samples
from fmridecode.samples.plan import Plan, rule_of
from fmridecode.sources.events.labels import choose_classes
from fmridecode.sources.layouts.manifest import event_files
from fmridecode.sources.layouts.registry import holds_first_levels
from fmridecode.sources.layouts.runs import read_run
from fmridecode.sources.layouts.single_image import list_single
from fmridecode.sources.listing import Findings
from fmridecode.sources.own_files import own_options
from fmridecode.spaces.regions import RegionSpace
from fmridecode.study.from_lists import as_file, cache_named_in
from fmridecode.study.loaded_run import with_usual_order
from fmridecode.study.opening import Data, PathLike, study_of, with_source
from fmridecode.study.screening import screened
from fmridecode.study.study import Loader, Study
from fmridecode.study.variants import variant_of
from fmridecode.study.voxel_source import Images

# What describes the labels, and so carries over to other data. The rest describes one folder.
_LABELS = ("task", "conditions", "where", "rename", "label_column", "target", "tasks_as_classes")
_OF_ONE_RUN = (PREDICT_RUN, SPARK, WindowSettings, CleaningSettings, "batch_size")
# From Python, these also take the settings that they have no flag for, if only to repeat them.
_OPTIONS = {
    "evaluate": (EVALUATE, STUDY),
    "explain": (EXPLAIN, STUDY),
    "embed": (EXPLAIN, STUDY),
    "predict": (PREDICT, SPARK, STUDY),
    "predict RUN": _OF_ONE_RUN,
    "predict RUN --events": (_OF_ONE_RUN, *_LABELS),
}
_FIXED = (
    "target", "samples", "standardize_within", "block", "smooth", "detrend", "standardize",
    "high_pass", "causal", "time_constant",
)  # fmt: skip


def settings_for(result: Result, data: Data, options: dict[str, Any], command: str) -> Settings:
    """The result's settings under the user's, but for its `model`, which may name code."""
    taken = names_taken(_OPTIONS[command]) - set(SPACE_SETTINGS)
    is_net = result.record["decoder"]["kind"] == "neural"
    options = _with_own_data_as_file(options)
    stated = load_settings(**options)
    _check_own_samples(result, stated)
    if stated.hyperalign_on:  # which has no effect without a method
        stated = stated.or_else(hyperalign=result.settings.hyperalign)
        taken |= {"hyperalign"}
    # These two are taken only for a file of layers, and for Spark.
    if not ModelFile.parse(stated.model) and stated.model != result.settings.model:
        taken -= {"model"}
    if stated.strategy != "spark":
        taken -= {"strategy"}
    for warning in unused_options(stated, command, taken, is_net, refuse=False):
        log.warning("%s", warning)
    if isinstance(data, Study):
        groups = (SourceSettings, WindowSettings, CleaningSettings, FeedSettings, CacheSettings)
        own = {k: v for k, v in data.restated().given().items() if k in names_of(*groups)}
        options, data = own | options, None
    given, trained = load_settings(**with_source(data, options)), result.settings
    base = trained.values(WindowSettings, CleaningSettings) | trained.model_dump(
        include={"batch_size", "calibrate", "hyperalign_on"}
    )
    if not _has_own_spaces(result):
        base = {name: value for name, value in base.items() if name not in SPACE_SETTINGS}
    if given.data is None and not given.servers:
        base |= trained.values(SourceSettings) | trained.model_dump(include={"servers", "keys"})
        if _used_raw_images(result):
            base["derivatives"] = trained.data
    elif not given.servers:  # a server has chosen its classes itself
        base |= trained.model_dump(include=set(_LABELS))
        if trained.statistic and given.data and holds_first_levels(given.data):
            base["statistic"] = trained.statistic
    if not given.labels:
        base = {name: value for name, value in base.items() if name not in OF_LABELS}
    if trained.causal and trained.detrend:  # where the folds chose, each has its own
        chosen = result.chosen().get("time_constant")
        is_open = chosen and given.time_constant != chosen
        base["time_constant"] = None if is_open else chosen or time_constant_of(trained)
    conflict = f"The model in {result.folder} needs its own settings"
    return inherit(given, base, _FIXED, conflict, "Drop the option.")


def _with_own_data_as_file(options: dict[str, Any]) -> dict[str, Any]:
    """A study or an image in memory is kept in the cache, where any process can open it."""
    if (own := options.get("own_data")) is None:
        return options
    cache = cache_named_in(options)
    if isinstance(own, Study):
        stated = own.restated().given()
        source = {
            k: v for k, v in stated.items() if k in names_of(SourceSettings) and v is not None
        }
        own = cache.kept(tomli_w.dumps(source).encode(), ".toml")
    return options | {"own_data": as_file(own, cache)}


def _check_own_samples(result: Result, stated: Settings) -> None:
    trained = result.settings
    needs = {
        "--calibrate": stated.calibrate and not trained.calibrate,
        "--hyperalign": stated.hyperalign_on and not trained.hyperalign,
        "--calibrate or --hyperalign": stated.own_data
        and not (trained.calibrate or trained.hyperalign),
    }
    if lacking := [option for option, is_lacking in needs.items() if is_lacking]:
        raise InputError(
            f"{result.folder} was trained without {lacking[0]}, so its training subjects have not "
            "shown how to use a person's own samples. Train again with it, or drop the option."
        )


def _has_own_spaces(result: Result) -> bool:
    """Whether each subject was read with their own regions or mesh, as a new one must be too."""
    options = own_options(result.settings)
    return bool(options) and (options == ["mesh"] or type(result.space) is RegionSpace)


def _used_raw_images(result: Result) -> bool:
    """Whether it read raw images beside derivatives, which would now be preferred."""
    data, names = result.settings.data, [run["name"] for run in result.record["runs"]]
    if data is None or result.settings.derivatives or not (data / "derivatives").is_dir():
        return False
    return all(name.startswith("sub-") for name in names)


def labelled_study(result: Result, settings: Settings) -> Study:
    """Labelled runs on the model's grid, with the model's classes."""
    if not settings.needs_labels:
        raise InputError("A study without labels cannot be scored. Use `predict` or `embed`.")
    study = study_of(settings, result.space, partial=True)
    check_like_training(result, study)
    if result.record["audit"]["runs"] and is_own_data(result, study):
        raise InputError(
            f"With --split {result.record['split_by']}, every model of {result.folder} learned "
            "from part of each run. Its predictions.tsv has the test, and `train --maps` makes its "
            "maps. Give other --data."
        )
    return study


def one_run(
    result: Result, settings: Settings, confounds: PathLike | None, events: PathLike | None
) -> Study:
    """The image that the settings name as their data, as a study that has no windows yet."""
    assert settings.data is not None
    files = replace(
        list_single(settings.data), usual_tr=(result.record["runs"][0]["tr"], "the training data")
    )
    if confounds not in (None, "none"):
        files = replace(files, confounds=Path(str(confounds)).absolute())
    if confounds == "none" or not any(run["confound_columns"] for run in result.record["runs"]):
        settings = settings.replace(
            confounds="none", scrub=settings.scrub if files.confounds else None
        )
    if events is not None:
        files = replace(files, events=event_files(Path.cwd(), str(events)))
    findings = Findings()
    runs = read_run(files, settings, findings)
    findings.problems.raise_any()
    if len(runs) > 1:
        raise InputError(
            f"{events} cuts the image into several runs. Give one run, or use `evaluate`."
        )
    if runs[0].n_volumes < settings.block:
        raise InputError(
            f"{settings.data} is shorter than the model's block of {settings.block} volumes."
        )
    labelling = settings.replace(tasks_as_classes=False, hyperalign_on={})
    runs = choose_classes(runs, labelling, frozenset(), partial=True)
    for warning in findings.warnings:
        log.warning("%s", warning)
    plan = Plan(runs, [], {}, result.classes, rule_of(settings), {}, [])
    study = Study(Images(runs, settings, findings, result.space), plan)
    check_like_training(result, study)
    return study


def is_own_data(result: Result, study: Study) -> bool:
    return {run.name for run in study.runs} <= {run["name"] for run in result.record["runs"]} and (
        study.settings.data == result.settings.data
    )


def agreeing(result: Result, folds: list[int]) -> list[int]:
    """The largest set of these folds whose models read the same windows, and can be averaged."""
    cuts = [[result.chosen(fold).get(name) for name in SHAPING] for fold in folds]
    commonest = max(cuts, key=cuts.count, default=None)
    return [fold for fold, cut in zip(folds, cuts, strict=True) if cut == commonest]


def ensembles(result: Result, is_own: bool, folds: list[int]) -> list[tuple[int, ...]]:
    """The sets of these folds whose models are averaged. Each direction tests its own samples."""
    ways = defaultdict(list)
    for fold in folds:
        ways[result.direction(fold) if is_own else None].append(fold)
    return [tuple(agreeing(result, own)) for own in ways.values()]


def chosen_for(result: Result, settings: Settings, fold: int) -> dict[str, Any]:
    """What `[tune]` chose in a fold. A delay that the user states for other data comes first."""
    stated = settings.hrf_delay != result.settings.hrf_delay
    return {k: v for k, v in result.chosen(fold).items() if not (stated and k == "hrf_delay")}


def shaped_for(result: Result, study: Study, folds: list[int]) -> Study:
    """The study, cleaned and cut as these folds' training runs were."""
    study = variant_of(study, chosen_for(result, study.settings, folds[0]))
    if study.settings.hrf_delay == "auto":
        study = study.recut(replace(study.plan.rule, delay_s=result.delay_s(folds)))
    return screened(study)


def cut_for(result: Result, study: Study, folds: list[int]) -> Study:
    """Of those samples, the ones that these folds can be scored on."""
    study = shaped_for(result, study, folds)
    if result.settings.is_cross_decoding and is_own_data(result, study):
        sides = study.sides(result.settings, partial=True)
        is_reverse = result.direction(folds[0]) == "reverse"
        study = study.take((sides.train if is_reverse else sides.test).nonzero()[0])
    known = set(result.classes or study.classes)
    return study.with_windows([w for w in study.windows if w.condition in known], result.classes)


def fold_outputs(
    result: Result, fold: int, decoder: Decoder, samples: Samples
) -> tuple[Array, Array]:
    """The answers and the decision values of one fold's model."""
    scores, target = decoder.predict(samples), result.target
    mean = np.array(0.0 if result.classes else result.training_mean(fold))
    return target.answers(scores), target.decisions(scores / decoder.temperature, mean)


def checked_loader(result: Result, loader: Loader | None) -> Loader | None:
    """Require a loader if the model had one. It is code, which a result never holds."""
    name = result.record["decoder"]["loader"]
    if (name is None) != (loader is None):
        trained = f"with the loader {name}. Give it again from Python, as loader={name}"
        raise InputError(
            f"The model in {result.folder} was trained {trained if name else 'with no loader'}."
        )
    return with_usual_order(loader, "F") if loader and Legacy.X_FASTEST in result.legacy else loader


def check_like_training(result: Result, study: Study) -> None:
    trained = result.record["runs"]
    for transform in result.transforms(1):
        transform.check_new(study.samples)
    if "parcellate" not in own_options(result.settings) or not _has_own_spaces(result):
        check_same_space(result, study.runs)
    check_same_orientation(result, study.runs)
    trs = sorted({round(run["tr"], 3) for run in trained if run["tr"]})
    if other := sorted({round(run.tr, 3) for run in study.runs if run.tr} - set(trs)):
        log.warning(
            "The TR is %s s, but the model was trained at %s s.", listed(other), listed(trs)
        )
    regressed = any(run["confound_columns"] for run in trained)
    if unlike := [run.name for run in study.runs if bool(run.confounds.columns) != regressed]:
        had = "had no confounds removed, unlike these"
        if regressed:
            had = "had confounds removed, and these have none"
        log.warning("The training runs %s: %s. See --confounds.", had, listed(unlike, 3))


def output_folder(
    settings: ExecutionSettings, usual: Path, names: tuple[str, ...], mark: str
) -> Path:
    """Where to write these files. Only in a folder that holds `mark` are they our earlier ones."""
    if (out := settings.out) is None:
        return fresh_folder(usual)
    if (out / CONFIG).exists() and (out / METRICS).exists():
        raise InputError(f"{out} is a result, whose files would be replaced. Choose another --out.")
    ours = (out / mark).exists()
    for name in names:
        if os.path.lexists(out / name) and not (ours and settings.overwrite):
            fix = ", or add --overwrite" if ours else ""
            raise InputError(f"{out / name} exists. Choose another --out{fix}.")
    return out
