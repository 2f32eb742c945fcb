"""Loading simulated runs of HCP's size, beside its peers: python -m benchmarks.loading

It needs 3 GB of disk, and 16 GB of memory for the lab script. `values` checks that the peers of
`prepare` and `batches` give what we do. `--release` sets cold `prepare` beside that of another
commit; with an empty `--only`, nothing else runs.
"""

from __future__ import annotations

import argparse
import math
import os
import shutil
import tempfile
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from nilearn import image, masking

import fmridecode as fd
from benchmarks import peers
from benchmarks.hcp_sized_runs import Generator
from benchmarks.measuring import ROOT, Repeats, add_release_option, release_source, run
from fmridecode._runtime import resources
from fmridecode.records import Array

peer = partial(run, "-m", "benchmarks.peers")
PARTS = ("values", "prepare", "cifti", "batches")
_TIME_AND_MEMORY = {"seconds": "Seconds", "peak_mb": "Peak MB"}
# Half a step of the cache's rounding, and as much again for float32 on both sides.
_TOLERANCE = 2**-10


class Benchmark:
    def __init__(self, work: Path, toy: bool, repeats: int) -> None:
        self.work, self.toy = work, toy
        self.repeats, self.generator = partial(Repeats, repeats), Generator(work, 16 if toy else 2)
        self.mask, self.cache, self.cores = self.generator.mask, work / "cache", resources.cores()
        os.environ["FMRIDECODE_CACHE"] = str(self.cache)

    @cached_property
    def data(self) -> Path:
        return self.generator.whole_runs(4)

    @cached_property
    def study(self) -> fd.Study:
        return fd.open_study(self.data, mask=self.mask)

    def values(self) -> None:
        first = self.study.only([self.study.runs[0].name])
        bold, grid = first.runs[0].bold, self.generator.grid
        with first.flow(len(first)) as flow:
            ((x, y),) = flow
        stacked = np.concatenate(list(x[np.argsort(y.argmax(axis=1), kind="stable")]), axis=-1)
        cropped = image.new_img_like(first.mask_image, stacked)
        ours = masking.apply_mask(
            image.resample_img(cropped, grid.affine, grid.shape, "nearest"), self.mask
        )
        windows = sorted(first.windows, key=lambda window: window.condition)
        masked = peers.masked(self.mask, bold)
        blocks = np.concatenate([block for block, _ in peers.lab_blocks(bold)], axis=-1)
        _check("`NiftiMasker`", ours, np.concatenate([masked[w.volumes] for w in windows]))
        in_mask = masking.apply_mask(image.new_img_like(self.mask, blocks), self.mask)
        _check("the lab script", ours, in_mask)

    def prepare(self) -> None:
        cold = partial(self._cold, self.data, "--mask", self.mask)
        sides = {
            "`fmridecode prepare`": partial(cold, "--threads", self.cores),
            "With `--threads 1`": partial(cold, "--threads", 1),
            "nilearn's `NiftiMasker`": partial(peer, "nilearn", self.data, self.mask, 1),
            "That in two processes": partial(peer, "nilearn", self.data, self.mask, 2),
            "Only inflating the files": partial(peer, "inflate", self.data, self.cores),
        }
        self.repeats(sides).compare("Cleaning four NIfTI runs", **_TIME_AND_MEMORY)
        stored, given = (
            sum(path.stat().st_size for path in paths)
            for paths in (self.cache.glob("runs/*"), peers.runs_of(self.data))
        )
        print(f"The cache is {stored / given:.2f} of the {given / 1e6:.0f} MB of gzipped input.")

    def beside_release(self, commit: str) -> None:
        cold = partial(self._cold, self.data, "--mask", self.mask, "--threads", self.cores)
        ours, theirs = "`fmridecode prepare`", f"At {commit}"
        figures = self.repeats(
            {theirs: partial(cold, source=release_source(commit, self.work)), ours: cold}
        )
        figures.compare("Cleaning four NIfTI runs", **_TIME_AND_MEMORY)

    def cifti(self) -> None:
        data = self.generator.surface_runs(*((2, 200) if self.toy else (8, 1)))
        first = fd.open_study(data, subjects="900001", block=1)
        volumes = [window.first_volume for window in first.windows]
        _check(
            "`signal.clean`", first.arrays()[0], peers.cleaned_cifti(first.runs[0].bold)[volumes]
        )
        sides = {
            "`fmridecode prepare`": partial(self._cold, data, "--threads", self.cores),
            "With `--threads 1`": partial(self._cold, data, "--threads", 1),
            "nibabel and `nilearn.signal.clean`": partial(peer, "nilearn_cifti", data),
        }
        self.repeats(sides).compare("Cleaning eight CIFTI runs", **_TIME_AND_MEMORY)

    def batches(self) -> None:
        self.study.prepare()
        size = math.prod(self.study.space.grid.shape) * peers.BLOCK
        flow = partial(run, "-m", "benchmarks.batches", self.data, self.mask)
        sides = {
            "`study.flow()`, from the cache": flow,
            "Through the prefetch process": partial(flow, self.cores + 1),
            "A tensorpack script, which has no cache": partial(peer, "lab_script", self.data, 2),
            "Only copying the batches": partial(peer, "copy", size),
        }
        self.repeats(sides).compare("Batches at 2 mm", samples_per_s="Samples/s", peak_mb="Peak MB")

    def _cold(self, data: Path, *flags: object, source: Path = ROOT) -> dict[str, float]:
        shutil.rmtree(self.cache, ignore_errors=True)
        return run("-m", "fmridecode", "prepare", "--data", data, *flags, source=source)


def _check(name: str, ours: Array, theirs: Array) -> None:
    error = np.abs(ours - theirs).max()
    print(f"Largest difference from {name}: {error:.5f} of a standard deviation")
    if not error < _TOLERANCE:
        raise SystemExit("The two sides do not give the same values.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--work", type=Path, help="keep the generated runs here")
    parser.add_argument("--toy", action="store_true", help="tiny runs, whose figures mean nothing")
    add_release_option(parser)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = (given.work or Path(scratch)).absolute()
        benchmark = Benchmark(work, given.toy, given.repeats)
        print(f"Simulated runs of {benchmark.generator.grid}, on {benchmark.cores} cores.")
        print(f"Medians of {given.repeats}, with any range in brackets.")
        for part in given.only:
            getattr(benchmark, part)()
        if given.release:
            benchmark.beside_release(given.release)


if __name__ == "__main__":
    main()
