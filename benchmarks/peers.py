"""What we are measured against. Each function runs in a fresh process, with its own imports."""

from __future__ import annotations

import json
import multiprocessing
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

CONDITIONS = ("lf", "lh", "rf", "rh", "t")
TR_S, DELAY_S, BLOCK, BATCH = 0.72, 5.0, 8, 32


def runs_of(data: str | Path) -> list[Path]:
    return sorted(Path(data).glob("*/MNINonLinear/Results/*/*.nii.gz"))


def motion_of(bold: Path) -> Any:
    import numpy as np

    return np.loadtxt(bold.with_name("Movement_Regressors.txt"))[:, :6]


def masked(mask: str | Path, bold: Path) -> Any:
    from nilearn.maskers import NiftiMasker

    masker = NiftiMasker(mask, detrend=True, standardize="zscore_sample", reports=False)
    return masker.fit().transform(bold, confounds=motion_of(bold))


def _mask_only(mask: str, bold: Path) -> None:
    masked(mask, bold)


def nilearn(data: str, mask: str, processes: str) -> None:
    if processes == "1":
        for bold in runs_of(data):
            _mask_only(mask, bold)
    else:
        with ProcessPoolExecutor(int(processes)) as pool:
            list(pool.map(partial(_mask_only, mask), runs_of(data)))


def cleaned_cifti(bold: Path) -> Any:
    import nibabel as nib
    from nilearn.signal import clean

    series = nib.load(bold).get_fdata(dtype="float32")
    return clean(series, detrend=True, standardize="zscore_sample", confounds=motion_of(bold))


def nilearn_cifti(data: str) -> None:
    for bold in sorted(Path(data).rglob("*.dtseries.nii")):
        cleaned_cifti(bold)


def inflate(data: str, threads: str) -> None:
    from isal import igzip

    def drain(bold: Path) -> None:
        with igzip.open(bold) as stream:
            while stream.read(2**22):
                pass

    with ThreadPoolExecutor(int(threads)) as pool:
        list(pool.map(drain, runs_of(data)))


def lab_blocks(bold: Path) -> list[list[Any]]:
    import nibabel as nib
    import numpy as np
    from nilearn.image import clean_img

    data = clean_img(
        nib.load(bold), detrend=True, standardize="zscore_sample", confounds=motion_of(bold)
    ).get_fdata(dtype=np.float32)
    blocks = []
    for target, name in zip(np.eye(len(CONDITIONS), dtype=np.float32), CONDITIONS, strict=True):
        for onset, duration, _ in np.loadtxt(bold.parent / "EVs" / f"{name}.txt"):
            first, stop = np.ceil((np.array([0, duration]) + onset + DELAY_S - 1e-3) / TR_S)
            starts = range(int(first), int(stop) - BLOCK + 1, BLOCK)
            blocks += [[data[..., start : start + BLOCK].copy(), target] for start in starts]
    return blocks


def lab_script(data: str, threads: str) -> dict[str, float]:
    """One epoch, which loads and cleans every run again."""
    sys.modules["tensorflow"] = None  # type: ignore[assignment]  # spares tensorpack its import
    import nilearn.image  # noqa: F401  # before the clock starts
    from tensorpack import dataflow

    class Blocks(dataflow.ProxyDataFlow):
        def __iter__(self) -> Iterator[Any]:
            for blocks in self.ds:
                yield from blocks

        def __len__(self) -> int:
            return count

    multiprocessing.set_start_method("fork")  # which tensorpack was written for
    runs = runs_of(data)
    count = 2 * 2 * len(CONDITIONS) * len(runs)  # two events of each class, two blocks in each
    files = dataflow.DataFromList([[bold] for bold in runs], shuffle=False)
    loaded = dataflow.MultiThreadMapData(
        files, int(threads), lambda item: lab_blocks(item[0]), buffer_size=2, strict=True
    )
    # Batches of 32 whole grids, queued up, would not fit in memory beside `clean_img`.
    flow = dataflow.PrefetchDataZMQ(dataflow.BatchData(Blocks(loaded), 4, remainder=True), 1, hwm=2)
    started = time.perf_counter()
    flow.reset_state()
    samples = sum(len(x) for x, _ in flow)
    return {"samples_per_s": samples / (time.perf_counter() - started)}


def copy(values_per_sample: str) -> dict[str, float]:
    import numpy as np

    batch = np.ones((BATCH, int(values_per_sample)), np.float32)
    for _ in range(2):  # the first round pays for fresh memory
        started = time.perf_counter()
        for _ in range(10):
            batch.copy()
    return {"samples_per_s": 10 * BATCH / (time.perf_counter() - started)}


def plain_lda(data: str) -> dict[str, float]:
    """Shrinkage LDA on each volume of the Haxby slice, in four folds of three runs."""
    import csv

    import nibabel as nib
    import numpy as np
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.model_selection import PredefinedSplit, cross_val_score

    rows, labels, folds = [], [], []
    for number, bold in enumerate(sorted(Path(data).glob("sub-1/func/*_bold.nii.gz"))):
        series = nib.load(bold).get_fdata()
        series = series.reshape(-1, series.shape[-1]).T
        times = 2.5 * np.arange(len(series))
        line = np.vander(times, 2)
        series -= line @ np.linalg.lstsq(line, series)[0]
        series /= np.maximum(series.std(axis=0), 1e-6)
        with open(str(bold).replace("bold.nii.gz", "events.tsv")) as events:
            for event in csv.DictReader(events, delimiter="\t"):
                since = times - float(event["onset"])
                rows += list(own := series[(since >= 0) & (since < float(event["duration"]))])
                labels += [event["trial_type"]] * len(own)
                folds += [number // 3] * len(own)
    x = np.array(rows)
    model, split = LinearDiscriminantAnalysis("lsqr", "auto"), PredefinedSplit(folds)
    return {"accuracy": cross_val_score(model, x[:, x.any(axis=0)], labels, cv=split).mean()}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:]) or {}))
