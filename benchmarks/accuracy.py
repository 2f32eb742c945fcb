"""The default net and its paths beside linear decoders on the same folds; the other nets."""

from __future__ import annotations

import argparse
import itertools
import os
import shutil
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn.decoding import Decoder
from nilearn.maskers import NiftiMasker
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.svm import LinearSVC

import fmridecode as fd
from benchmarks import ideal_observer
from benchmarks.measuring import table
from fmridecode.config.models import NETS
from fmridecode.simulation.design import SimulatedStudy

PARTS = (
    "haxby", "regions32", "regions8", "pain", "pain_z", "living", "simulated", "texture",
    "coupling", "shuffled", "fit", "transfer", "transfer_coupling", "coarse", "decoder",
    "rounding", "architectures",
)  # fmt: skip
HAXBY = {"task": "objects", "block": 1, "hrf_delay": 0, "split": "run", "folds": 4}
_BARE = {"baselines": "none", "controls": "none", "alignment": False}


class Benchmark:
    def __init__(
        self, data: Path, work: Path, toy: bool, seeds: list[int], nets: list[str]
    ) -> None:
        self.data, self.work, self.toy, self.nets = data, work, toy, nets
        self.seeds = seeds[:1] if toy else seeds
        self._toy_size = {"subjects": 5, "resolution": 20} if toy else {}
        self._heading = [*(f"seed {seed}" for seed in self.seeds), "mean"]

    def haxby(self) -> None:
        self._beside("haxby-slice", self.data / "haxby-slice", "shrinkage LDA", **HAXBY, cnn="2d")

    def regions32(self, block: int = 32) -> None:
        data = self.data / "hcp-wm-regions/runs.tsv"
        self._beside(f"hcp-wm-regions, block {block}", data, "shrinkage LDA", block=block, folds=5)

    def regions8(self) -> None:
        self.regions32(8)

    def pain(self) -> None:
        self._beside("pain-maps", self.data / "pain-maps/maps.tsv", "linear SVM", folds=5)

    def pain_z(self) -> None:
        data, options = self.data / "pain-maps/maps.tsv", {"standardize_within": "subject"}
        self._beside("pain-maps, z-scored", data, "linear SVM", folds=5, **options)

    def simulated(self) -> None:
        """The default study. Each seed deals its subjects into other folds."""
        ideal = partial(ideal_observer.accuracies, design=SimulatedStudy.of(**self._toy_size))
        self._beside("Simulated motor", self._simulate("motor"), None, ideal, folds=5)

    def living(self) -> None:
        self._beside("living-objects", self.data / "living-objects", None, block=1, folds=4)

    def texture(self) -> None:
        """The first three conditions, whose gratings run along x, y and z."""
        data = self._simulate("texture", signal="texture", resolution=8)
        self._beside("Simulated texture", data, None, conditions="lf,lh,rf", folds=5)

    def coupling(self) -> None:
        data = self._simulate("coupling", signal="coupling", resolution=8)
        self._beside("Simulated coupling", data, None, folds=5)

    def fit(self) -> None:
        """The README's lines, on the default study. `train` learns from its validation runs too."""
        import keras

        study, rows = fd.open_study(self._simulate("motor"), task="motor"), defaultdict(list)
        for seed in self.seeds:
            keras.utils.set_random_seed(seed)
            train, _, test = study.split(by="subject", seed=seed)
            with train.flow(batch_size=32, shuffle=True) as flow, test.flow() as held_out:
                model = fd.build_model("3d", flow.sample_shape, len(study.classes))
                steps = {"steps_per_epoch": len(flow), "epochs": 1 if self.toy else 10}
                model.fit(flow.generator(), shuffle=False, verbose=0, **steps)
                rows["model.fit"].append(model.evaluate(held_out.generator(), verbose=0)[1])
            rows["train"].append(self._train(study.settings.data, seed=seed, **_BARE).accuracy)
        self._show("Simulated motor, one split", rows)

    def shuffled(self) -> None:
        """In each run, the categories swap their names at random."""
        data = shutil.copytree(
            self.data / "haxby-slice", self.work / "shuffled", copy_function=shutil.copyfile
        )
        random = np.random.default_rng(0)
        for path in sorted(data.rglob("*_events.tsv")):
            events = pd.read_csv(path, sep="\t")
            numbers, names = events["trial_type"].factorize()
            events["trial_type"] = random.permutation(names)[numbers]
            events.to_csv(path, sep="\t", index=False)
        self._beside("haxby-slice, shuffled", data, None, **HAXBY, cnn="2d")

    def decoder(self) -> None:
        """On the same test runs. The peers learn from all nine others, validation runs too."""
        study = fd.open_study(self.data / "haxby-slice", **HAXBY)
        volumes, labels, runs = study.arrays(_volumes)
        volumes = volumes.reshape(len(labels), *study.mask_image.shape)
        hits = []
        for _, _, test in study.folds(4)[: 1 if self.toy else 4]:
            held = np.isin(runs, [run.name for run in test.runs])
            known, unknown = (
                nib.Nifti1Image(np.moveaxis(volumes[rows], 0, -1), study.mask_image.affine)
                for rows in (~held, held)
            )
            cheap = {"cv": 2, "param_grid": {"C": [1.0]}} if self.toy else {}
            decoder = Decoder(mask=study.mask_image, **cheap).fit(known, labels[~held])
            hits += list(decoder.predict(unknown) == labels[held])
        x = study.arrays()[0]
        rows = [("nilearn Decoder, defaults", float(np.mean(hits)))]
        rows += [(name, float(np.mean(_predicted(study, x, name) == labels))) for name in _LINEAR]
        table(["haxby-slice, nine training runs", "accuracy"], rows)

    def rounding(self) -> None:
        """One decoder on the cache's int16 values, and on nilearn's float64 ones."""
        study = fd.open_study(self.data / "haxby-slice", **HAXBY)
        masker = NiftiMasker(study.mask_image, detrend=True, standardize="zscore_sample").fit()

        def exact(run: fd.LoadedRun, windows: list[fd.Window]) -> Any:
            image = nib.load(run.bold)
            cleaned = masker.transform(nib.Nifti1Image(image.get_fdata(), image.affine))
            return cleaned[[window.first_volume for window in windows]]

        (stored, labels, _), floats = study.arrays(), study.arrays(exact)[0]
        a, b = (_predicted(study, x, "shrinkage LDA") for x in (stored, floats))
        rows = [("cache", np.mean(a == labels)), ("nilearn's floats", np.mean(b == labels))]
        table(["haxby-slice, shrinkage LDA on", "accuracy"], rows)
        print(f"{(a != b).sum()} of {len(a)} predictions differ.")

    def coarse(self) -> None:
        self._beside("haxby-25mm", self.data / "haxby-25mm", None, **HAXBY)

    def transfer_coupling(self) -> None:
        self.transfer("coupling", (1.0,))

    def transfer(
        self, signal: str = "amplitude", effects: tuple[float, ...] = (1, 0.6, 0.4)
    ) -> None:
        """From 20 subjects to four new ones, at each size of effect. Twelve more are tested."""
        shared = {"resolution": 8, "signal": signal}
        source = self._train(
            self._simulate(f"source-{signal}", seed=100, **shared), refit=True, **_BARE
        )
        start = {"from_model": source.folder}
        ways = {
            "from scratch": {},
            "--from-model": start,
            "--from-model --freeze body": {**start, "freeze": "body"},
        }
        for effect in effects[:1] if self.toy else effects:
            rows = defaultdict(list)
            for seed in self.seeds:
                design = {"subjects": 16, "effect": effect, "seed": seed + 1, **shared}
                target = self._simulate(f"target-{signal}-{effect}-{seed}", **design)
                for name, options in ways.items():
                    result = self._train(target, seed=seed, test_share=0.75, **options, **_BARE)
                    rows[name].append(result.accuracy)
                if signal == "amplitude":
                    truth = SimulatedStudy.of(**design | self._toy_size)
                    for name, accuracy in ideal_observer.accuracies(result, truth).items():
                        rows[name].append(accuracy)
            self._show(f"Four simulated subjects, {signal}, effect {effect:g}", rows)

    def architectures(self) -> None:
        """Each with its own defaults, on one split by subject."""
        studies: dict[str, tuple[Path, dict[str, Any]]] = {
            "Simulated motor": (self._simulate("coarse", resolution=8), {}),
            "pain-maps, z-scored": (
                self.data / "pain-maps/maps.tsv",
                {"resolution": 8, "standardize_within": "subject"},
            ),
        }
        for name in ["linear"] if self.toy else self.nets:
            rows = []
            for (title, (data, options)), seed in itertools.product(studies.items(), self.seeds):
                started = time.process_time()
                result = self._train(data, model=name, seed=seed, **options, **_BARE)
                seconds = round(time.process_time() - started)
                rows.append((title, seed, result.accuracy, len(result.history), seconds))
            table([f"{name} at 8 mm", "seed", "accuracy", "epochs", "CPU seconds"], rows)

    def _simulate(self, name: str, **design: Any) -> Path:
        if (self.work / name).exists():
            return self.work / name
        return fd.simulate(self.work / name, **{**design, **self._toy_size})

    def _train(self, data: Path, **options: Any) -> fd.Result:
        out = Path(tempfile.mkdtemp(prefix=f"{data.name}-{options.get('seed')}-", dir=self.work))
        toy = {"epochs": 1, "folds": None} if self.toy else {}
        return fd.train(data, out=out, quiet=True, report=False, **{**options, **toy})

    def _beside(
        self,
        title: str,
        data: Path,
        peer: str | None,
        more: Callable[[fd.Result], dict[str, float]] = lambda _: {},
        **options: Any,
    ) -> None:
        """`peer` is scikit-learn's, untuned, on every feature and time point."""
        rows: dict[str, list[float]] = defaultdict(list)
        for seed in self.seeds:
            result = self._train(data, seed=seed, controls="none", alignment=False, **options)
            rows["default net"].append(result.accuracy)
            for kind in ("paths", "baselines"):
                for name, found in result.metrics[kind].items():
                    rows[f"{kind[:-1]} {name}"].append(found["accuracy"])
            if peer:
                rows[f"scikit-learn's {peer}"].append(_on_folds_of(result, peer))
            for name, accuracy in more(result).items():
                rows[name].append(accuracy)
        self._show(title, rows)

    def _show(self, title: str, rows: dict[str, list[float]]) -> None:
        table([title, *self._heading], [(name, *v, np.mean(v)) for name, v in rows.items()])


_LINEAR = {
    "linear SVM": lambda: LinearSVC(dual=True, random_state=0),
    "shrinkage LDA": lambda: LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"),
}


def _on_folds_of(result: fd.Result, peer: str) -> float:
    study = fd.open_study(config=result.folder / "config.toml")
    x = study.samples.read(np.arange(len(study))).reshape(len(study), -1)
    hits = []
    for _, tested in result.predictions.groupby("fold"):
        held = study.table["run"].isin(tested["run"]).to_numpy()
        fitted = _LINEAR[peer]().fit(x[~held], study.labels[~held])
        hits += list(fitted.predict(x[held]) == study.labels[held])
    return float(np.mean(hits))


def _volumes(run: fd.LoadedRun, windows: list[fd.Window]) -> Any:
    return np.moveaxis(run.cleaned()[..., [window.first_volume for window in windows]], -1, 0)


def _predicted(study: fd.Study, x: Any, decoder: str) -> Any:
    labels = np.array([window.condition for window in study.windows])
    predicted = np.empty_like(labels)
    for _, _, test in study.folds(4):
        held = np.isin([window.run for window in study.windows], [run.name for run in test.runs])
        predicted[held] = _LINEAR[decoder]().fit(x[~held], labels[~held]).predict(x[held])
    return predicted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--nets", nargs="+", choices=NETS, default=list(NETS))
    parser.add_argument("--toy", action="store_true", help="one epoch; the figures mean nothing")
    given = parser.parse_args()
    if not (data := os.environ.get("FMRIDECODE_TEST_DATA")):
        parser.error("Set FMRIDECODE_TEST_DATA to the folder that holds haxby-slice.")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as work:
        os.environ["FMRIDECODE_CACHE"] = str(Path(work, "cache"))
        benchmark = Benchmark(Path(data), Path(work), given.toy, given.seeds, given.nets)
        for part in given.only:
            getattr(benchmark, part)()


if __name__ == "__main__":
    main()
