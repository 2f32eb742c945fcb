"""On real runs: causal cleaning, the live score, and the detection of episodes."""

from __future__ import annotations

import argparse
import logging
import os
import tempfile
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

import fmridecode as fd
from benchmarks.measuring import table

STUDIES: dict[str, dict[str, Any]] = {"living-objects": {}, "haxby-slice": {"hrf_delay": 0}}
_BARE = {"baselines": "none", "controls": "none", "alignment": False, "report": False}


def trained(data: Path, **options: Any) -> fd.Result:
    """LDA on single volumes, leaving one run out."""
    usual = {"model": "lda", "folds": "all", "quiet": True, **_BARE, **STUDIES[data.name]}
    return fd.train(data, out=tempfile.mkdtemp(dir="."), **usual | options)


def live_accuracy(result: fd.Result, runs: list[Any]) -> float:
    """Each run's volumes are pushed one by one, and scored where cross-validation scored them."""
    hits = []
    for run in runs:
        stream = result.stream()
        answers = [stream.push(volume) for volume in nib.four_to_three(nib.load(run.bold))]
        samples = fd.open_study(result.settings.data, **STUDIES[result.settings.data.name]).only(
            [run.name]
        )
        hits += [answers[w.first_volume].idxmax() == w.condition for w in samples.windows]
    return float(np.mean(hits))


def causal(data: Path, runs: list[Any]) -> list[Any]:
    """Live, each run meets the refit of a study that never held it."""
    whole, result = trained(data), trained(data, causal=True)
    live = [
        live_accuracy(
            trained(data, causal=True, refit=True, folds=3, exclude_runs=[run.name]), [run]
        )
        for run in runs
    ]
    chosen = pd.Series(result.chosen(fold)["time_constant"] for fold in result.folds).mode()[0]
    return [data.name, whole.accuracy, result.accuracy, float(np.mean(live)), f"{chosen:g}"]


def episodes(data: Path, runs: list[Any], **options: Any) -> list[Any]:
    result = trained(data, **options)
    decoded = [fd.predict(result, run.bold, events=run.events_path) for run in runs]
    total = pd.DataFrame(decoding.overlap for decoding in decoded)
    found = f"{total['n_found'].sum()} of {total['n_true'].sum()}"
    false = f"{total['n_false'].sum()} of {total['n_detected'].sum()}"
    sure = pd.concat(
        _with_truth(decoding.episodes, run) for decoding, run in zip(decoded, runs, strict=True)
    ).query("confidence > 0.9 and trial_type != 'unknown'")
    right = f"{sure['is_right'].sum()} of {len(sure)}"
    return [data.name, *(options or ["none"]), found, total["mean_iou"].mean(), false, right]


def _with_truth(episodes: pd.DataFrame, run: Any) -> pd.DataFrame:
    def overlaps(row: Any) -> bool:
        own = (event for event in run.events if event.condition == row.trial_type)
        return any(e.onset_s < row.onset + row.duration and row.onset < e.end_s for e in own)

    return episodes.assign(is_right=list(map(overlaps, episodes.itertuples())))


def unseen(data: Path, runs: list[Any], most: int) -> list[Any]:
    """Each class in turn is left out of training. What becomes of its blocks, by their time?"""
    classes, seconds = sorted({e.condition for run in runs for e in run.events}), np.zeros(4)
    for left_out in classes[:most]:
        result = trained(data, folds=4, conditions=[name for name in classes if name != left_out])
        for run in runs:
            found = fd.predict(result, run.bold).episodes
            is_class = found["trial_type"] != "unknown"
            for event in (event for event in run.events if event.condition == left_out):
                ends = np.minimum(found["onset"] + found["duration"], event.end_s)
                shared = np.maximum(ends - np.maximum(found["onset"], event.onset_s), 0)
                kinds = (~is_class, is_class, is_class & (found["confidence"] > 0.9))
                seconds += [event.duration_s, *(shared[kind].sum() for kind in kinds)]
    unknown, of_class, sure = seconds[1:] / seconds[0]
    return [data.name, 1 - unknown - of_class, unknown, of_class, sure]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="one run; the figures mean nothing")
    toy = parser.parse_args().toy
    if not (root := os.environ.get("FMRIDECODE_TEST_DATA")):
        parser.error("Set FMRIDECODE_TEST_DATA to the folder that holds haxby-slice.")
    logging.getLogger("fmridecode").disabled = True
    studies = [Path(root, name).absolute() for name in STUDIES][: 1 if toy else None]
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        os.environ["FMRIDECODE_CACHE"] = str(Path(work, "cache"))
        runs = {data: fd.open_study(data).runs[: 1 if toy else None] for data in studies}
        table(
            ["Study", "Whole runs", "--causal", "Live", "Commonest time constant, s"],
            [causal(*each) for each in runs.items()],
        )
        ways = [{}] if toy else [{}, {"rest": True}, {"causal": True}]
        table(
            ["Study", "Option", "Found", "Mean IoU", "False", "Right, of those above 0.9"],
            [episodes(*each, **options) for each in runs.items() for options in ways],
        )
        table(
            ["A class left out", "No episode", "unknown", "Another class", "Above 0.9"],
            [unseen(*each, 1 if toy else 8) for each in runs.items()],
        )


if __name__ == "__main__":
    main()
