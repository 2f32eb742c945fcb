"""`SurfaceSpace`: the vertices of the cortex, and in CIFTI the voxels of the subcortex."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from fmridecode.errors import InputError
from fmridecode.records import Array, Axis, Grayordinates, Image, Structure
from fmridecode.sources.images import cifti, gifti
from fmridecode.spaces import geometry, matching
from fmridecode.spaces.base import Sampling, Space
from fmridecode.spaces.mesh import Mesh
from fmridecode.spaces.resampling import FWHM_PER_SIGMA

# In vertex spacings. A wider Gaussian takes several passes of a narrow one, whose matrix is small.
_WIDEST_SIGMA = 1.25
_REACH_SIGMAS = 3.5
_ROWS_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class SurfaceSpace(Space):
    """The features are the columns of `axis`. `meshes` has every hemisphere's surface, or none."""

    axis: Grayordinates
    meshes: Mapping[str, Mesh] = field(default_factory=dict, repr=False)

    feature_noun = "grayordinate"
    map_suffix = ".dscalar.nii"

    @staticmethod
    def of(axis: Grayordinates, meshes: Mapping[str, Mesh]) -> SurfaceSpace:
        return (GiftiSpace if axis.gifti else SurfaceSpace)(axis, meshes)

    def masked(self, keep: Array) -> SurfaceSpace:
        structures = tuple(
            Structure.of(structure.name, structure.n_vertices, structure.numbers[keep[columns]])
            for structure, columns in self.axis.parts()
            if keep[columns].any()
        )
        grid = None if all(s.n_vertices for s in structures) else self.axis.grid
        meshes = {s.name: self.meshes[s.name] for s in structures if s.name in self.meshes}
        return self.of(Grayordinates(structures, grid, self.axis.gifti), meshes)

    @cached_property
    def n_features(self) -> int:
        return len(self.axis)

    @cached_property
    def digest(self) -> str:
        grid, structures = self.axis.grid, self.axis.structures
        about = (grid and (grid.shape, grid.rows), [(s.name, s.n_vertices) for s in structures])
        content = b"|".join(structure.packed for structure in structures)
        return hashlib.sha256(repr(about).encode() + content).hexdigest()

    @cached_property
    def distances_digest(self) -> str:
        arrays = [a for m in self.meshes.values() for a in (m.vertices, m.triangles)]
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    @cached_property
    def spacing_mm(self) -> float | None:
        if any(s.n_vertices and s.name not in self.meshes for s in self.axis.structures):
            return None
        voxel = [float(self.axis.grid.voxel_mm.min())] if self.axis.grid else []
        return max(voxel + [mesh.spacing_mm for mesh in self.meshes.values()])

    def sampling(self, axis: Axis, fwhm_mm: float = 0.0) -> Sampling:
        columns = matching.grayordinate_columns(self.axis, axis)
        if not fwhm_mm:
            return lambda block: matching.taken(block, columns)
        _kernel(self, fwhm_mm)

        def sample(block: Array) -> Array:
            values = matching.taken(block, columns)
            missing = ~np.isfinite(values)
            values = self.smooth(np.where(missing, 0, values) if missing.any() else values, fwhm_mm)
            values[missing] = np.nan  # so that it is counted, without spreading to its neighbours
            return values

        return sample

    def strips(
        self, image: Image, fwhm_mm: float, check: Callable[[], None], room: Array
    ) -> Iterator[Array]:
        as_stored = image.axis == self.axis and not (fwhm_mm or self.axis.gifti or image.removed)
        whole = super().strips(image, fwhm_mm, check, room)
        for strip in cifti.strips(image) if as_stored else whole:
            check()
            yield strip

    def nearest(self, values: Array, axis: Axis) -> Array:
        columns = matching.grayordinate_columns(self.axis, axis, whole=False)
        return np.where(columns < 0, 0, values[columns])

    def to_image(self, values: Array) -> Any:
        return self.cifti_image(values[None], nib.cifti2.ScalarAxis(["map"]), "ConnDenseScalar")

    def cifti_image(self, rows: Array, along_rows: Any, intent: str) -> nib.Cifti2Image:
        image = nib.Cifti2Image(np.asarray(rows, np.float32), (along_rows, self._brain_models))
        image.nifti_header.set_intent(intent, name=intent)
        return image

    def save_map(
        self, values: Array, path: Path, description: str, background: float = 0.0
    ) -> None:
        named = nib.cifti2.ScalarAxis([description or "map"])
        self.cifti_image(values[None], named, "ConnDenseScalar").to_filename(path)

    def places(self, structure: Structure) -> Array | None:
        """Where a structure's features lie, in millimetres, if that is known."""
        if not structure.n_vertices and self.axis.grid is not None:
            return nib.affines.apply_affine(self.axis.grid.affine, self._voxels(structure))
        mesh = self.meshes.get(structure.name)
        return None if mesh is None else mesh.vertices[structure.numbers].astype(float)

    def require_distances(self) -> None:
        if self.spacing_mm is None:
            raise InputError(
                "--smooth and --radius are distances along the cortex, and need its mesh. "
                "Give --mesh, once for each hemisphere."
            )

    def neighbours(self, radius_mm: float) -> Any:
        """Along the mesh, and in 3D within a subcortical structure. None are in two structures."""
        from scipy import sparse

        if not radius_mm:
            return sparse.eye_array(self.n_features, dtype=bool, format="csr")
        near = self._distances(radius_mm)
        near.data = np.ones(near.nnz, bool)
        return near

    def locations(self) -> list[tuple[Array, Array | None]]:
        def coordinates(structure: Structure) -> Array | None:
            if structure.n_vertices:
                mesh = self.meshes.get(structure.name)
                return None if mesh is None else mesh.vertices[structure.numbers]
            assert self.axis.grid is not None
            return self._voxels(structure) * self.axis.grid.voxel_mm

        features = np.arange(self.n_features)
        return [(features[columns], coordinates(own)) for own, columns in self.axis.parts()]

    def adjacency(self) -> Any:
        """By the mesh's edges, and by faces within a subcortical structure."""
        from scipy import sparse

        if self.spacing_mm is None:
            return super().adjacency()
        parts = [
            self.meshes[s.name].adjacency[s.numbers][:, s.numbers]
            if s.n_vertices
            else geometry.sharing_faces(self._voxels(s))
            for s in self.axis.structures
        ]
        return sparse.csr_array(sparse.block_diag(parts))

    def smooth(self, rows: Array, fwhm_mm: float) -> Array:
        if not fwhm_mm:
            return rows.copy()
        (kernel, passes), smoothed = _kernel(self, fwhm_mm), np.empty_like(rows)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = rows[start : start + _ROWS_AT_ONCE].T
            for _ in range(passes):
                part = kernel @ part
            smoothed[start : start + _ROWS_AT_ONCE] = part.T
        return smoothed

    def peak(self, feature: int, members: Array) -> dict[str, Any]:
        structure, columns = next(part for part in self.axis.parts() if feature < part[1].stop)
        index, places = feature - columns.start, self.places(structure)
        place = [None] * 3 if places is None else np.round(places[index], 1).tolist()
        return {
            "structure": structure.name,
            "vertex": int(structure.numbers[index]) if structure.n_vertices else None,
            **dict(zip(("x_mm", "y_mm", "z_mm"), place, strict=True)),
            "size": len(members),
        }

    def __str__(self) -> str:
        return str(self.axis)

    def _voxels(self, structure: Structure) -> Array:
        assert self.axis.grid is not None
        return np.column_stack(np.unravel_index(structure.numbers, self.axis.grid.shape, "F"))

    @cached_property
    def _brain_models(self) -> Any:
        grid, structures = self.axis.grid, self.axis.structures
        voxel, vertex = np.full((self.n_features, 3), -1), np.full(self.n_features, -1)
        for structure, columns in self.axis.parts():
            if structure.n_vertices:
                vertex[columns] = structure.numbers
            else:
                voxel[columns] = self._voxels(structure)
        names = [cifti.STRUCTURE_PREFIX + structure.name for structure in structures]
        return nib.cifti2.BrainModelAxis(
            np.repeat(names, [len(structure.numbers) for structure in structures]),
            voxel,
            vertex,
            grid.affine if grid else None,
            grid.shape if grid else None,
            {name: s.n_vertices for name, s in zip(names, structures, strict=True) if s.n_vertices},
        )

    def _distances(self, radius_mm: float) -> Any:
        """A sparse matrix of the distances up to the radius, with the diagonal's zeros stored."""
        from scipy import sparse

        self.require_distances()
        pairs = []
        for structure, columns in self.axis.parts():
            i, j, distance = self._pairs(structure, radius_mm + 1e-6)
            pairs.append((i + columns.start, j + columns.start, distance.astype(np.float32)))
        i, j, distance = map(np.concatenate, zip(*pairs, strict=True))
        return sparse.csr_array((distance, (i, j)), shape=(self.n_features,) * 2)

    def _pairs(self, structure: Structure, radius_mm: float) -> tuple[Array, Array, Array]:
        from scipy.spatial import KDTree

        if not structure.n_vertices:
            tree = KDTree(self.places(structure))
            pairs = tree.sparse_distance_matrix(tree, radius_mm, output_type="ndarray")
            return pairs["i"].astype("i4"), pairs["j"].astype("i4"), pairs["v"]
        feature = np.full(structure.n_vertices, -1, "i4")
        feature[structure.numbers] = np.arange(len(structure.numbers))
        i, j, distance = self.meshes[structure.name].pairs(radius_mm)
        kept = (feature[i] >= 0) & (feature[j] >= 0)
        return feature[i[kept]], feature[j[kept]], distance[kept]


class GiftiSpace(SurfaceSpace):
    """A surface whose maps are GIFTI: in memory a dictionary by hemisphere, on disk a file each."""

    map_suffix = ".func.gii"

    def to_image(self, values: Array, background: float = 0.0) -> Any:
        images = {}
        for structure, columns in self.axis.parts():
            whole = np.full(structure.n_vertices, background, np.float32)
            whole[structure.numbers] = values[columns]
            images[structure.name] = gifti.image_of(structure.name, [whole])
        return images

    def map_files(self, path: Path) -> tuple[Path, ...]:
        if len(self.axis.structures) == 1:
            return (path,)
        stem = path.name.removesuffix(self.map_suffix)
        sides = (gifti.SPELLINGS[structure.name][1] for structure in self.axis.structures)
        return tuple(path.with_name(f"{stem}_hemi-{side}{self.map_suffix}") for side in sides)

    def save_map(
        self, values: Array, path: Path, description: str, background: float = 0.0
    ) -> None:
        images = self.to_image(values, background).values()
        for image, file in zip(images, self.map_files(path), strict=True):
            image.meta["Description"] = description
            image.to_filename(file)


@lru_cache(maxsize=4)
def _kernel(space: SurfaceSpace, fwhm_mm: float) -> tuple[Any, int]:
    """A Gaussian of geodesic distance, and how often to apply it.

    Sinkhorn-Knopp scaling makes it symmetric and doubly stochastic, even at a structure's edge.
    """
    sigma = fwhm_mm / FWHM_PER_SIGMA
    passes = math.ceil((sigma / (_WIDEST_SIGMA * (space.spacing_mm or 1))) ** 2)
    sigma /= math.sqrt(passes)
    kernel = space._distances(_REACH_SIGMAS * sigma)
    kernel.data = np.exp(-((kernel.data / sigma) ** 2) / 2)
    scale = np.ones(space.n_features, np.float32)
    for _ in range(30):
        scale = np.sqrt(scale / (kernel @ scale))
    kernel.data *= np.repeat(scale, np.diff(kernel.indptr)) * scale[kernel.indices]
    return kernel, passes
