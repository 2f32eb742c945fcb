"""A small job beside a plain script, and the time to start: python -m benchmarks.commands

Each side is a fresh process, imports included, and ours starts from an empty cache.
"""

from __future__ import annotations

import argparse
import json
import shutil
from functools import partial
from pathlib import Path

from benchmarks.measuring import Repeats, public_data, run, workspace

command = partial(run, "-m", "fmridecode")
PARTS = ("lda", "help")
_HAXBY = ("--block", 1, "--hrf-delay", 0, "--split", "run", "--folds", 4)
_BARE = ("--baselines", "none", "--controls", "none", "--no-alignment", "--no-report")


def lda(work: Path, repeats: int) -> None:
    data, out = public_data("haxby-slice"), work / "cache/out"

    def ours(*flags: str) -> dict[str, float]:
        shutil.rmtree(work / "cache", ignore_errors=True)
        figures = command("train", "--model", "lda", "--data", data, *_HAXBY, "--out", out, *flags)
        metrics = json.loads((out / "metrics.json").read_text())
        return figures | {"accuracy": metrics["test"]["accuracy"]}

    sides = {
        "`train --model lda`": ours,
        "The same, without baselines, controls or report": partial(ours, *_BARE),
        "nibabel and scikit-learn": partial(run, "-m", "benchmarks.peers", "plain_lda", data),
    }
    Repeats(repeats, sides).compare(
        "LDA on the Haxby slice", seconds="Seconds", accuracy="Accuracy"
    )


def starting(repeats: int) -> None:
    sides = {
        "`fmridecode --help`": partial(command, "--help"),
        "`import nilearn.decoding`": partial(run, "-c", "import nilearn.decoding"),
    }
    Repeats(repeats, sides).compare("Starting", seconds="Seconds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    with workspace() as work:
        if "lda" in given.only:
            lda(work, given.repeats)
        if "help" in given.only:
            starting(given.repeats)


if __name__ == "__main__":
    main()
