"""The README's first command on simulated data: from nothing, and with and without its evidence."""

from __future__ import annotations

import argparse
import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.measuring import Repeats, run

_NO_EVIDENCE = ("--baselines", "none", "--controls", "none", "--no-alignment")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="copy the first result to this folder")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        cache, out = Path(work, "cache"), Path(work, "out")

        def train(*flags: str, cold: bool = False) -> dict[str, float]:
            if cold:
                shutil.rmtree(cache, ignore_errors=True)
            command = ("-m", "fmridecode", "train", "--task", "motor", "--cnn", "3d", *flags)
            figures = run(*command, "--cache", cache, "--out", out, "--overwrite")
            metrics = json.loads((out / "metrics.json").read_text())
            if cold and given.keep:
                shutil.copytree(out, given.keep, dirs_exist_ok=True)
            accuracy, waiting = metrics["test"]["accuracy"], metrics["data_wait_share"]
            return {**figures, "accuracy": accuracy, "waiting": waiting}

        # The evidence takes as long after one epoch as after twenty, and is easier to see there.
        sides = {
            "first time": partial(train, cold=True),
            "one epoch": partial(train, "--epochs", "1"),
            "one epoch, no evidence": partial(train, "--epochs", "1", *_NO_EVIDENCE),
        }
        found = Repeats(given.repeats, sides)
    found.show("Simulated motor study", "seconds", "peak_mb", "accuracy", "waiting")


if __name__ == "__main__":
    main()
