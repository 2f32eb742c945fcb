"""`data_pipe` and `data_pipe_3dcnn_block`: batches from lists of files and labels per volume."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fmridecode._runtime.progress import log
from fmridecode.config.loading import load_settings
from fmridecode.config.settings import CleaningSettings, Settings
from fmridecode.errors import InputError, listed
from fmridecode.records import UNLABELLED, Run, Timing
from fmridecode.samples.plan import make_plan
from fmridecode.samples.windows import Rule
from fmridecode.sources.confounds.regressors import read_confounds
from fmridecode.sources.events.labels import label
from fmridecode.sources.events.volume_labels import stretches_as_events
from fmridecode.sources.images.duplicates import refuse_copies, refuse_versions
from fmridecode.sources.images.series import read_series
from fmridecode.sources.layouts.single_image import subject_in
from fmridecode.sources.listing import Findings, subject_key
from fmridecode.sources.registration import require_registered
from fmridecode.spaces.geometry import check_grids
from fmridecode.spaces.volume import VolumeSpace
from fmridecode.study.from_lists import one_per_run
from fmridecode.study.screening import screened
from fmridecode.study.study import Study
from fmridecode.study.voxel_source import Images

if TYPE_CHECKING:
    from fmridecode.flow.feed import Feed

_PARTS = ("train", "val", "test")


def data_pipe(
    fmri_files: Sequence[Any],
    confound_files: Sequence[Any] | None,
    label_matrix: Any,
    target_name: Sequence[Any] | None = None,
    batch_size: int = 32,
    data_type: str = "train",
    train_percent: float = 0.8,
    nr_thread: int = 4,
    buffer_size: int = 10,
) -> Feed:
    """Batch the axial slices of single volumes, from one of three disjoint parts of the runs.

    Where the paths name several subjects, as in BIDS or HCP, each lies whole in one part.

    Args:
        fmri_files: The path of each run.
        confound_files: For each run, `None` or a file without a header, all of which is regressed.
        label_matrix: For each run, one label per volume. An unbroken stretch is one event.
        target_name: The classes. By default they are this call's labels, so give them whenever
            the training and the test call might not hold the same ones.
        batch_size: Samples per batch.
        data_type: `"train"` is endless and shuffled; `"val"` and `"test"` are one ordered pass.
        train_percent: The share of the subjects, or else of the runs, for `"train"`, from the first
            on. `"val"` and `"test"` halve the rest; below 1, it leaves each at least one if it can.
        nr_thread: Loader threads.
        buffer_size: Batches that are made ahead.

    Returns:
        Batches `(x, y)` on the image's own grid, with one-hot `y`. They serve as an iterator, as
        Keras's training or validation data, and as a tensorpack `DataFlow`.

    Raises:
        InputError: A file is at fault, labels and volumes differ in number, or no window is left.

    Example:
        >>> files = [run.bold for run in fd.open_study("study", task="motor").runs]
        >>> labels = [["rest"] * 100 + ["move"] * 184] * len(files)
        >>> with fd.data_pipe(files, None, labels, data_type="train") as batches:
        ...     x, y = next(batches)
    """
    settings = load_settings(cnn="2d", threads=nr_thread, confounds="all", batch_size=batch_size)
    study = _study(fmri_files, confound_files, label_matrix, target_name, settings, 0)
    chosen = _part(study.voxel_source.runs, data_type, train_percent)
    return _batches(study.only(chosen), data_type, buffer_size)


def data_pipe_3dcnn_block(
    fmri_files: Sequence[Any],
    confound_files: Sequence[Any] | None,
    label_matrix: Any,
    target_name: Sequence[Any] | None = None,
    flag_cnn: str = "3d",
    block_dura: int = 1,
    hrf_delay: int = 0,
    batch_size: int = 32,
    data_type: str = "train",
    nr_thread: int = 4,
    buffer_size: int = 10,
    dataselect_percent: float = 1.0,
    seed: int = 814,
    verbose: int = 0,
) -> Feed:
    """Batch blocks of volumes, from all the runs given. So give each part its own subjects' runs.

    Args:
        fmri_files: The path of each run.
        confound_files: For each run, `None` or a file without a header, all of which is regressed.
        label_matrix: For each run, one label per volume. An unbroken stretch is one event.
        target_name: The classes. By default they are this call's labels, so give them whenever
            the training and the test call might not hold the same ones.
        flag_cnn: `"3d"` for whole blocks, or `"2d"` for their axial slices.
        block_dura: Volumes per block. A shorter event gives none.
        hrf_delay: How far the signal lags the labels, in volumes.
        batch_size: Samples per batch.
        data_type: `"train"` is endless and shuffled; `"val"` and `"test"` are one ordered pass.
        nr_thread: Loader threads.
        buffer_size: Batches that are made ahead.
        dataselect_percent: The share of the runs to use, drawn at random.
        seed: The seed of that draw, and of the order.
        verbose: If not 0, print a summary of the study.

    Returns:
        Batches `(x, y)` on the image's own grid, with one-hot `y`. They serve as an iterator, as
        Keras's training or validation data, and as a tensorpack `DataFlow`.

    Raises:
        InputError: A file is at fault, labels and volumes differ in number, or no window is left.

    Example:
        >>> files = [run.bold for run in fd.open_study("study", task="motor").runs]
        >>> labels = [["rest"] * 100 + ["move"] * 184] * len(files)
        >>> with fd.data_pipe_3dcnn_block(files, None, labels, block_dura=8) as batches:
        ...     x, y = next(batches)
    """
    settings = load_settings(
        cnn=flag_cnn,
        block=block_dura,
        threads=nr_thread,
        confounds="all",
        batch_size=batch_size,
        seed=seed,
    )
    if hrf_delay != int(hrf_delay):
        raise InputError(f"hrf_delay counts volumes here, so it cannot be {hrf_delay}.")
    study = _study(fmri_files, confound_files, label_matrix, target_name, settings, hrf_delay)
    names = [run.name for run in study.voxel_source.runs]
    count = max(1, _share(dataselect_percent, len(names), "dataselect_percent"))
    study = study.only(np.random.default_rng(seed).permutation(names)[:count].tolist())
    if verbose:
        print(study)
    return _batches(study, data_type, buffer_size)


def _part(runs: Sequence[Run], data_type: str, train_percent: float) -> list[str]:
    """The names of the runs in one of the three parts."""
    _check_type(data_type)
    by_subject = len({run.subject for run in runs}) > 1
    unit_of = {run.name: run.subject if by_subject else run.name for run in runs}
    units = list(dict.fromkeys(unit_of.values()))
    n_train = _share(train_percent, len(units), "train_percent")
    if 0 < train_percent < 1:
        n_train = max(1, min(n_train, len(units) - 2))
    n_known = n_train + (len(units) - n_train) // 2
    parts = dict(
        zip(_PARTS, (units[:n_train], units[n_train:n_known], units[n_known:]), strict=True)
    )
    if not (own := set(parts[data_type])):
        raise InputError(
            f"With train_percent={train_percent:g}, none of the {len(units)} "
            f"{'subjects' if by_subject else 'runs'} is left for '{data_type}'. Change it, or give "
            "more. For lists that you have split yourself, use "
            "data_pipe_3dcnn_block(flag_cnn='2d')."
        )
    return [name for name, unit in unit_of.items() if unit in own]


def _check_type(data_type: str) -> None:
    if data_type not in _PARTS:
        raise InputError(f"data_type is 'train', 'val' or 'test', not {data_type!r}.")


def _share(share: float, total: int, name: str) -> int:
    if not 0 <= share <= 1:
        raise InputError(f"{name} is a share from 0 to 1, so it cannot be {share}.")
    return int(share * total + 1e-9)


def _study(
    images: Any, confounds: Any, labels: Any, targets: Any, settings: Settings, delay_volumes: int
) -> Study:
    images = list(images)
    rows = one_per_run(getattr(labels, "values", labels), len(images), "rows of labels")
    findings = Findings()
    files = zip(images, one_per_run(confounds, len(images), "confound files"), rows, strict=True)
    runs = [_run(image, table, row, settings, findings) for image, table, row in files]
    if not runs:
        raise InputError("fmri_files is empty. Give one image per run.")
    refuse_copies(runs, findings.problems)
    refuse_versions(runs, findings)
    check_grids(runs, findings)
    findings.problems.raise_any()
    require_registered([run for run in runs if subject_in(run.bold)])
    labelled = {event.condition for run in runs for event in run.events}
    # Training and test calls get different runs, and must still agree on the one-hot columns.
    classes = sorted(labelled if targets is None else set(map(label, np.atleast_1d(targets))))
    if absent := set(classes) - labelled:
        lacking, known = listed(sorted(absent)), listed(sorted(labelled))
        log.warning("No volume is labelled %s. There are: %s.", lacking, known)
    runs = [replace(r, events=tuple(e for e in r.events if e.condition in classes)) for r in runs]
    plan = make_plan(runs, Rule(delay_volumes, settings.block, keep_short=False), findings)
    grid = runs[0].series.grid
    space = VolumeSpace(grid, np.ones(grid.shape, dtype=bool), origin="none")
    return Study(Images(runs, settings, findings, space=space), replace(plan, classes=classes))


def _run(
    bold: Any, confounds: Any, row: Any, settings: CleaningSettings, findings: Findings
) -> Run:
    path = Path(os.path.abspath(bold))
    image, _ = read_series((path,))
    labels = [label(text) for text in row]
    while len(labels) > image.n_volumes and labels[-1] == UNLABELLED:  # a DataFrame's padding
        labels.pop()
    if len(labels) != image.n_volumes:
        raise InputError(
            f"{path} has {image.n_volumes} volumes, but its row of label_matrix has "
            f"{len(labels)} labels. Give one label per volume."
        )
    timing = Timing(1.0, image.n_volumes)  # with a TR of 1, seconds are volumes
    table = None if confounds is None else Path(confounds)
    return Run(
        name=str(path),
        subject=subject_key(subject_in(path) or str(path)),
        timing=timing,
        events=tuple(stretches_as_events(labels, timing)),
        image=image,
        confounds=read_confounds(table, slice(0, len(labels)), len(labels), settings, findings),
    )


def _batches(study: Study, data_type: str, buffer_size: int) -> Feed:
    from fmridecode.flow.feed import Feed

    _check_type(data_type)
    if not (study := screened(study) if study.windows else study).windows:
        raise InputError(f"The runs for '{data_type}' have no windows. Check their labels.")
    settings, training = study.settings, data_type == "train"
    flow = study.flow(settings.batch_size, training, settings.seed)
    return Feed(flow, repeats=training, is_held_out=not training, depth=max(1, buffer_size))
