"""`explain`: brain maps of what a trained model responds to."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from fmridecode._runtime.threads import one_blas_thread
from fmridecode.analyses.decoding.map_files import saved_weights, write_maps
from fmridecode.analyses.decoding.models import Models
from fmridecode.analyses.decoding.new_data import (
    checked_loader,
    cut_for,
    labelled_study,
    settings_for,
)
from fmridecode.analyses.decoding.patterns import held_out_maps
from fmridecode.analyses.decoding.result import Result
from fmridecode.analyses.trained_models.stable_weights import check_bootstrap, stable_weights
from fmridecode.config.commands import EXPLAIN, listing
from fmridecode.errors import InputError
from fmridecode.results.folder import BY_SUBJECT
from fmridecode.study.opening import Data, PathLike
from fmridecode.study.study import Loader


@listing(EXPLAIN)
@one_blas_thread()
def explain(
    result: PathLike | Result,
    data: Data = None,
    *,
    bootstrap: int | None = None,
    anatomy: PathLike | None = None,
    loader: Loader | None = None,
    **options: Any,
) -> Path:
    """Write a brain map per class from held-out samples, and add the maps to the report.

    They are activation patterns (Haufe et al., 2014); or, for a net, integrated gradients.

    Args:
        result: A `Result`, or its folder.
        data: The study, if it has moved since training.
        bootstrap: Refit a linear decoder to so many halves of the subjects or families, and also
            write `<class>_weights`, `<class>_z` and `<class>_p_fdr`. 1000 is usual.
        anatomy: A 3D image to draw the maps on.
        loader: The loader that the model was trained with, if any.
        **options: The settings below.

    Returns:
        The folder of the maps; after `within="subject"`, that of the subjects' results.

    Raises:
        InputError: The data has no run that the result held out, the result holds no model, or
            its decoder or its subjects allow no bootstrap.

    Example:
        >>> sorted(fd.explain("lda").glob("*.nii.gz"))
    """
    result = Result.of(result)
    count = None if bootstrap is None else check_bootstrap(result, bootstrap)
    if result.subjects:
        for name, own in result.subjects.items():
            own_options = options | {"subjects": [name]}
            explain(own, data, bootstrap=count, anatomy=anatomy, loader=loader, **own_options)
        return result.folder / BY_SUBJECT
    result, loader = result.on_anatomy(anatomy), checked_loader(result, loader)
    study = labelled_study(result, settings_for(result, data, options, "explain"))
    stable = stable_weights(result, study, count) if count else None
    models = Models.of(result, study, loader)
    # By name first, which spares cleaning runs that are not needed. Their contents then decide.
    tested = set(result.predictions["run"])
    study = study.only(tested) if tested & {run.name for run in study.runs} else study
    known = {run["content"] for run in result.record["runs"]}
    unseen = {name: result.unseen_by(c) for name, c in study.contents().items() if c in known}
    pairs = []
    for fold in result.folds:
        names = [name for name, folds in unseen.items() if fold in folds]
        if not names:
            continue
        if (part := models.without_own_samples(cut_for(result, study.only(names), [fold]))).windows:
            pairs.append((models(fold), part.samples.through(loader)))
    if not pairs:
        raise InputError(
            f"The data has no run that {result.folder} held out. Give the study with --data."
        )
    outputs, simulated = result.target.outputs, result.metrics["simulated"]
    stable = stable or saved_weights(result.folder, result.space, outputs)
    write_maps(result.folder, held_out_maps(pairs), result.space, outputs, simulated, stable)
    result.write_report()
    return result.folder / "maps"
