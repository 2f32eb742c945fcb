"""Simulated studies with files of HCP's size."""

from __future__ import annotations

import gzip
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel as nib
import numpy as np
from nilearn import datasets, image

from fmridecode.records import Grayordinates, Grid, Structure
from fmridecode.simulation.anatomy import HCP_GRID
from fmridecode.simulation.design import N_VOLUMES, events_of
from fmridecode.simulation.writing import nifti_header, write_hcp_text, write_surface_run
from fmridecode.spaces.geometry import at_resolution
from fmridecode.spaces.surface import SurfaceSpace

VOLUMES = N_VOLUMES["motor"]
# Each structure's grayordinates in HCP's files, and the size of its mesh.
_STRUCTURES = {
    "CORTEX_LEFT": (29_696, 32_492),
    "CORTEX_RIGHT": (29_716, 32_492),
    "OTHER": (31_870, 0),
}


class Generator:
    """Float32 noise in the MNI brain mask and zeros outside, which compresses as HCP's runs do."""

    def __init__(self, folder: Path, resolution_mm: float) -> None:
        self.folder, self.grid = folder, at_resolution(HCP_GRID, resolution_mm)
        self.mask = folder / "mask.nii.gz"
        brain = _brain_on(self.grid)
        self._inside = np.flatnonzero(brain.get_fdata().ravel(order="F"))
        self._header = nifti_header(self.grid, VOLUMES, np.float32)
        folder.mkdir(parents=True, exist_ok=True)
        brain.to_filename(self.mask)

    def whole_runs(self, count: int) -> Path:
        def write(number: int) -> None:
            with gzip.open(_run_file(root, number), "wb", compresslevel=6) as stream:
                stream.write(self._header)
                stream.writelines(self._volumes(number))

        root = self.folder / f"whole-{count}"
        if _begin(root):
            with ThreadPoolExecutor() as pool:
                list(pool.map(write, range(count)))
        return _end(root)

    def shuffled_runs(self, count: int) -> Path:
        """One run's volumes in other orders. Each is its own gzip member, compressed only once."""
        root = self.folder / f"shuffled-{count}"
        if _begin(root):
            members = [gzip.compress(volume, 1) for volume in self._volumes(0)]
            for number in range(count):
                order = np.random.default_rng(number).permutation(VOLUMES)
                with _run_file(root, number).open("wb") as stream:
                    stream.writelines([gzip.compress(self._header), *(members[i] for i in order)])
        return _end(root)

    def headers_alone(self, count: int, like: Path) -> Path:
        """Files as long as a whole run, but hollow after their start: no volume can be read."""
        root = self.folder / f"hollow-{count}"
        if _begin(root):
            whole = like.read_bytes()
            start, length = whole[: min(2**16, len(whole) // 4)], whole[-4:]
            for number in range(count):
                with _run_file(root, number).open("wb") as stream:
                    stream.write(start)
                    stream.seek(len(whole))
                    # gzip's trailer, with a checksum of its own
                    stream.write(number.to_bytes(4) + length)
        return _end(root)

    def surface_runs(self, count: int, shrink: int) -> Path:
        """CIFTI series, with one in `shrink` of HCP's grayordinates."""
        root = self.folder / f"surface-{count}-{shrink}"
        if _begin(root):
            structures = tuple(
                Structure.of(name, mesh, range(size // shrink))
                for name, (size, mesh) in _STRUCTURES.items()
            )
            space = SurfaceSpace(Grayordinates(structures, HCP_GRID))
            for number in range(count):
                random, folder = np.random.default_rng(number), _run_file(root, number).parent
                noise = 150 * random.standard_normal((VOLUMES, space.n_features), np.float32)
                rows = random.normal(10_000, 1500, space.n_features) + noise
                write_surface_run(space, rows, folder, f"{folder.name}_Atlas_MSMAll")
        return _end(root)

    def _volumes(self, seed: int) -> Iterator[bytes]:
        random = np.random.default_rng(seed)
        volume = np.zeros(np.prod(self.grid.shape), "<f4")
        mean, drift = random.normal([[10_000], [0]], [[1500], [0.3]], (2, len(self._inside)))
        for index in range(VOLUMES):
            volume[self._inside] = mean + index * drift + random.normal(0, 150, len(mean))
            yield volume.tobytes()


def _brain_on(grid: Grid) -> nib.Nifti1Image:
    return image.resample_img(
        datasets.load_mni152_brain_mask(2), grid.affine, grid.shape, "nearest"
    )


def _run_file(root: Path, number: int) -> Path:
    folder = root / str(900001 + number) / "MNINonLinear" / "Results" / "tfMRI_MOTOR_LR"
    motion = np.random.default_rng(number).normal(0, 0.01, (VOLUMES, 6))
    return write_hcp_text(folder, events_of("motor", "LR", None), motion)


def _begin(root: Path) -> bool:
    """Whether the study has yet to be written."""
    if (root / "done").exists():
        return False
    shutil.rmtree(root, ignore_errors=True)
    return True


def _end(root: Path) -> Path:
    (root / "done").touch()
    return root
