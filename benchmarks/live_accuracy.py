"""On real runs: causal cleaning, the live score, and the detection of episodes."""

from __future__ import annotations

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

import fmridecode as fd
from benchmarks.measuring import public_data, quietly, table, workspace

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
    chance = f"{result.metrics['chance']:.3g}"
    return [f"`{data.name}`", chance, whole.accuracy, result.accuracy, float(np.mean(live))]


def episodes(data: Path, runs: list[Any], **options: Any) -> list[Any]:
    result = trained(data, **options)
    decoded = [fd.predict(result, run.bold, events=run.events_path) for run in runs]
    total = pd.DataFrame(decoding.overlap for decoding in decoded)
    blocks = f"{total['n_found'].sum()} of {total['n_true'].sum()}"
    false = f"{total['n_false'].sum()} of {total['n_detected'].sum()}"
    sure = pd.concat(
        _with_truth(decoding.episodes, run) for decoding, run in zip(decoded, runs, strict=True)
    ).query("confidence > 0.9 and trial_type != 'unknown'")
    right = f"{sure['is_right'].sum()} of {len(sure)}"
    flags = " ".join(f"`--{option}`" for option in options)
    return [f"`{data.name}`", flags, blocks, f"{total['mean_iou'].mean():.2f}", false, right]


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
            decoded = fd.predict(result, run.bold).episodes
            is_class = decoded["trial_type"] != "unknown"
            for event in (event for event in run.events if event.condition == left_out):
                ends = np.minimum(decoded["onset"] + decoded["duration"], event.end_s)
                shared = np.maximum(ends - np.maximum(decoded["onset"], event.onset_s), 0)
                kinds = (~is_class, is_class, is_class & (decoded["confidence"] > 0.9))
                seconds += [event.duration_s, *(shared[kind].sum() for kind in kinds)]
    unknown, of_class, sure = seconds[1:] / seconds[0]
    shares = 1 - unknown - of_class, unknown, of_class, sure
    return [f"`{data.name}`", *(f"{share:.1%}" for share in shares)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="one run; the figures mean nothing")
    toy = parser.parse_args().toy
    quietly()
    studies = [public_data(name) for name in STUDIES][: 1 if toy else None]
    with workspace() as work:
        os.chdir(work)
        runs = {data: fd.open_study(data).runs[: 1 if toy else None] for data in studies}
        table(
            ["Study", "Chance", "Cleaned as whole runs", "`--causal`", "Live"],
            (causal(*each) for each in runs.items()),
        )
        ways = [{}] if toy else [{}, {"rest": True}, {"causal": True}]
        table(
            ["Study", "With", "Blocks found", "Mean IoU", "False episodes", "Right, above 0.9"],
            (episodes(*each, **options) for each in runs.items() for options in ways),
        )
        table(
            ["A class left out", "No episode", "`unknown`", "Another class", "That, above 0.9"],
            (unseen(*each, 1 if toy else 8) for each in runs.items()),
        )


if __name__ == "__main__":
    main()
