"""`Result.embed`: what a net's head sees of each sample."""

from __future__ import annotations

import os
import re
from typing import Any

import pandas as pd

from fmridecode._runtime.threads import one_blas_thread
from fmridecode.analyses.decoding import new_data
from fmridecode.analyses.decoding.models import Models
from fmridecode.analyses.decoding.result import Result
from fmridecode.config.applicability import OF_LABELS
from fmridecode.config.settings import SourceSettings, names_of
from fmridecode.records import Array
from fmridecode.study.opening import Data, study_of
from fmridecode.study.screening import screened
from fmridecode.study.study import Loader, Study
from fmridecode.study.variants import variant_of

# Any other file is a manifest or a table of maps.
_ONE_RUN = re.compile(r"(?i)\.(nii|gii|img|hdr|mgz|mgh|head|brik)(\.gz)?$")


@one_blas_thread()
def embed(
    result: Result, data: Data, fold: int, loader: Loader | None, options: dict[str, Any]
) -> tuple[Array, pd.DataFrame]:
    loader = new_data.checked_loader(result, loader)
    study = _opened(result, data, options)
    decoder = Models.of(result, study, loader)(fold)
    chosen = new_data.chosen_for(result, study.settings, fold)
    if study.settings.hrf_delay == "auto":
        chosen["hrf_delay"] = result.delay_s([fold])
    # Taken before any tuned smoothing, like those that the result recorded.
    contents = study.contents()
    study = screened(variant_of(study, chosen))
    features = decoder.features(study.samples.through(loader))
    seen = {name: result.has_learned(fold, content) for name, content in contents.items()}
    return features, study.table.assign(learned=lambda table: table["run"].map(seen))


def _opened(result: Result, data: Data, options: dict[str, Any]) -> Study:
    if isinstance(data, Study):  # it keeps its own classes, which need not be the model's
        own = data.settings.model_dump(include=names_of(SourceSettings) & {*OF_LABELS})
        options = own | options
    if isinstance(data, str | os.PathLike) and _ONE_RUN.search(os.fspath(data)):
        confounds = options.pop("confounds", None)
        settings = new_data.settings_for(result, data, options | {"labels": False}, "embed")
        study = new_data.one_run(result, settings, confounds, None)
        return study.recut(study.plan.rule)  # which gives it its windows
    settings = new_data.settings_for(result, data, options, "embed")
    study = study_of(settings, result.space, partial=True)
    new_data.check_like_training(result, study)
    return study
