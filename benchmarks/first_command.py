"""The README's first command, from an empty cache: python -m benchmarks.first_command

`--release` runs the same command with the package of another commit, taking turns with this one.
"""

from __future__ import annotations

import argparse
import json
import shutil
from functools import partial
from pathlib import Path

from benchmarks.measuring import ROOT, Repeats, add_release_option, release_source, run, workspace

_COMMAND = ("-m", "fmridecode", "train", "--task", "motor", "--cnn", "3d")
_TOY = ("--epochs", 1, "--controls", "none", "--no-alignment", "--no-report")
_LINEAR_BASELINES = ("lda", "svm")


def first_command(work: Path, source: Path, *flags: object) -> dict[str, float]:
    cache, out = work / "job/cache", work / "job/motor-3d"
    shutil.rmtree(work / "job", ignore_errors=True)
    figures = run(*_COMMAND, *flags, "--out", out, source=source, FMRIDECODE_CACHE=str(cache))
    metrics = json.loads((out / "metrics.json").read_text())
    return figures | {
        "cache_gb": _bytes_on_disk(cache) / 1e9,
        "net": metrics["test"]["accuracy"],
        **{name: metrics["baselines"][name]["accuracy"] for name in _LINEAR_BASELINES},
    }


def _bytes_on_disk(folder: Path) -> int:
    """As `du` counts them, in blocks of 512."""
    return 512 * sum(path.lstat().st_blocks for path in folder.rglob("*"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--toy", action="store_true", help="a tiny study, to check that it runs")
    add_release_option(parser)
    given = parser.parse_args()
    with workspace() as work:
        flags: tuple[object, ...] = ()
        if given.toy:
            tiny = ("--subjects", 5, "--resolution", 20)
            run("-m", "fmridecode", "simulate", work / "tiny", *tiny)
            flags = ("--data", work / "tiny", *_TOY)
        ours, theirs = "The first command", f"At {given.release}"
        sources = {ours: ROOT}
        if given.release:
            sources[theirs] = release_source(given.release, work)
        figures = Repeats(
            given.repeats,
            {side: partial(first_command, work, at, *flags) for side, at in sources.items()},
        )
    figures.show(
        "Simulated motor",
        seconds="Seconds",
        peak_mb="Peak MB",
        cache_gb="Cache, GB",
        net="The net's accuracy",
        **{name: f"`{name}`" for name in _LINEAR_BASELINES},
    )
    if given.release:
        figures.ratio("seconds", ours, theirs)


if __name__ == "__main__":
    main()
