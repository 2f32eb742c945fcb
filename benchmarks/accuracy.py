"""The default net beside its baselines, scikit-learn and nilearn: python -m benchmarks.accuracy

The decoders of a row share their folds, and each figure is a mean over the seeds.
"""

from __future__ import annotations

import argparse
import shutil
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nilearn.decoding import Decoder
from nilearn.masking import unmask
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.svm import LinearSVC

import fmridecode as fd
from benchmarks.measuring import public_data, quietly, table, workspace
from fmridecode.records import Array

HAXBY = {"block": 1, "hrf_delay": 0, "split": "run", "folds": 4}
_BASELINES = ("untrained", "connectivity", "lda", "svm")
_SCIKIT_LEARN = {
    "LDA": partial(LinearDiscriminantAnalysis, solver="lsqr", shrinkage="auto"),
    "SVM": partial(LinearSVC, dual=True, random_state=0),
}


@dataclass(frozen=True)
class Trainer:
    """Simulates and trains in one folder. With `is_toy`, on tiny studies and for one epoch."""

    work: Path
    is_toy: bool

    def design(self, **design: Any) -> dict[str, Any]:
        return design | ({"subjects": 5, "resolution": 20} if self.is_toy else {})

    def simulate(self, **design: Any) -> Path:
        return fd.simulate(Path(tempfile.mkdtemp(dir=self.work), "study"), **self.design(**design))

    def train(self, data: Path, **options: Any) -> fd.Result:
        usual = {"controls": "none", "alignment": False, "report": False, "quiet": True}
        is_net = options.get("model") != "lda"
        toy = {"epochs": 1, "folds": None} if self.is_toy and is_net else {}
        return fd.train(data, out=tempfile.mkdtemp(dir=self.work), **usual | options | toy)


@dataclass(frozen=True)
class Benchmark:
    """A row. `data` is a public study's path, or makes the study."""

    about: str
    data: str | Callable[[Trainer], Path]
    options: dict[str, Any]
    scikit_learn: str | None = None
    # nilearn's Decoder takes volumes only.
    with_nilearn: bool = False


def _simulated(**design: Any) -> Callable[[Trainer], Path]:
    return lambda trainer: trainer.simulate(**design)


def _shuffled_haxby(trainer: Trainer) -> Path:
    """In each run, the categories swap their names at random."""
    data = shutil.copytree(
        public_data("haxby-slice"), trainer.work / "shuffled", copy_function=shutil.copyfile
    )
    random = np.random.default_rng(0)
    for path in sorted(data.rglob("*_events.tsv")):
        events = pd.read_csv(path, sep="\t")
        numbers, names = events["trial_type"].factorize()
        events["trial_type"] = random.permutation(names)[numbers]
        events.to_csv(path, sep="\t", index=False)
    return data


_PAIN, _REGIONS = "pain-maps/maps.tsv", "hcp-wm-regions/runs.tsv"
BENCHMARKS = {
    "haxby": Benchmark("`haxby-slice`", "haxby-slice", HAXBY | {"cnn": "2d"}, "LDA", True),
    "living": Benchmark(
        "`living-objects`", "living-objects", {"block": 1, "folds": 4}, "SVM", True
    ),
    "regions32": Benchmark("`hcp-wm-regions`, block 32", _REGIONS, {"block": 32}, "LDA"),
    "regions8": Benchmark("`hcp-wm-regions`, block 8", _REGIONS, {"block": 8}, "LDA"),
    "pain_z": Benchmark(
        "`pain-maps`, z-scored within subject",
        _PAIN,
        {"standardize_within": "subject"},
        "SVM",
        True,
    ),
    "pain": Benchmark("`pain-maps`, as they are", _PAIN, {}, "SVM", True),
    "shuffled": Benchmark("`haxby-slice`, shuffled labels", _shuffled_haxby, HAXBY | {"cnn": "2d"}),
    "motor": Benchmark("Simulated motor, 4 mm", _simulated(), {}),
    "coupling": Benchmark(
        "Simulated coupling, 8 mm", _simulated(signal="coupling", resolution=8), {}
    ),
    # The gratings of these three conditions run along x, y and z.
    "texture": Benchmark(
        "Simulated texture, 8 mm",
        _simulated(signal="texture", resolution=8),
        {"conditions": "lf,lh,rf"},
    ),
}


class Peers:
    """Other packages' decoders on a result's folds. A fold that seeds share is fitted once."""

    def __init__(self, result: fd.Result) -> None:
        self.study = fd.open_study(config=result.folder / "config.toml")
        self._hits: dict[tuple[str, bytes], Array] = {}

    def accuracy(self, peer: str, result: fd.Result) -> float:
        hits = []
        for _, tested in result.predictions.groupby("fold"):
            is_test = self.study.table["run"].isin(tested["run"]).to_numpy()
            if (key := (peer, is_test.tobytes())) not in self._hits:
                self._hits[key] = self._predicted(peer, is_test) == self.study.labels[is_test]
            hits.append(self._hits[key])
        return float(np.concatenate(hits).mean())

    def _predicted(self, peer: str, is_test: Array) -> Array:
        study, labels = self.study, self.study.labels[~is_test]
        if peer == "nilearn":
            x, mask = study.arrays()[0], study.mask_image
            decoder = Decoder(mask=mask).fit(unmask(x[~is_test], mask), labels)
            return np.asarray(decoder.predict(unmask(x[is_test], mask)))
        x = study.arrays(keep_time=True)[0].reshape(len(study), -1)
        return np.asarray(_SCIKIT_LEARN[peer]().fit(x[~is_test], labels).predict(x[is_test]))


def row(benchmark: Benchmark, trainer: Trainer, seeds: list[int]) -> list[object]:
    source = benchmark.data
    data = public_data(source) if isinstance(source, str) else source(trainer)
    results = [trainer.train(data, seed=seed, **{"folds": 5} | benchmark.options) for seed in seeds]
    net = [result.accuracy for result in results]
    baselines = pd.DataFrame(
        {name: own["accuracy"] for name, own in result.metrics["baselines"].items()}
        for result in results
    ).mean()
    peers = Peers(results[0])

    def of_peer(peer: str) -> str:
        return f"{np.mean([peers.accuracy(peer, result) for result in results]):.3f}"

    theirs = benchmark.scikit_learn
    return [
        benchmark.about,
        f"{results[0].metrics['chance']:.3g}",
        f"{np.mean(net):.3f} ({min(net):.3f}–{max(net):.3f})",
        *(baselines.get(name, "") for name in _BASELINES),
        f"{theirs} {of_peer(theirs)}" if theirs else "",
        of_peer("nilearn") if benchmark.with_nilearn else "",
    ]


def parser_with_seeds(description: str | None, seeds: list[int]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", nargs="+", type=int, default=seeds)
    parser.add_argument("--toy", action="store_true", help="one epoch; the figures mean nothing")
    return parser


def main() -> None:
    parser = parser_with_seeds(__doc__, [0, 1, 2])
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    given = parser.parse_args()
    quietly()
    warnings.simplefilter("ignore")
    header = ["Study", "Chance", "Default net", *(f"`{name}`" for name in _BASELINES)]
    with workspace() as work:
        trainer = Trainer(work, given.toy)
        rows = (row(BENCHMARKS[name], trainer, given.seeds) for name in given.only)
        table([*header, "scikit-learn", "nilearn"], rows)


if __name__ == "__main__":
    main()
