"""Grayordinates of the simulated head: FreeSurfer's average cortex, and a few nuclei."""

from __future__ import annotations

from functools import cache

import numpy as np
from nibabel.affines import apply_affine
from scipy.spatial import ConvexHull

from fmridecode.records import Array, Grayordinates, Structure
from fmridecode.simulation.anatomy import anatomy
from fmridecode.sources.images.gifti import LEFT, RIGHT
from fmridecode.spaces.mesh import Mesh
from fmridecode.spaces.resampling import Sampler
from fmridecode.spaces.surface import SurfaceSpace

# The centre in the right hemisphere and the radius, in MNI millimetres.
_NUCLEI = {
    "ACCUMBENS": ((12, 10, -6), 7),
    "AMYGDALA": ((22, -4, -18), 8),
    "CEREBELLUM": ((24, -60, -34), 18),
    "THALAMUS": ((12, -18, 8), 10),
}


class Cortex:
    """Samples simulated volumes at the grayordinates, as a preprocessing pipeline would."""

    def __init__(self, resolution_mm: float, orientation: str, gifti: bool) -> None:
        head = anatomy(resolution_mm, orientation)
        structures, meshes = [], {}
        for name, side in ((LEFT, "left"), (RIGHT, "right")):
            meshes[name], cortical = _hemisphere(side, resolution_mm)
            # CIFTI leaves the medial wall out.
            structures.append(Structure.of(name, len(cortical), np.flatnonzero(cortical | gifti)))
        if not gifti:
            structures += _nuclei(head.places)
        axis = Grayordinates(tuple(structures), None if gifti else head.grid, gifti)
        self.space = SurfaceSpace.of(axis, meshes)
        places = np.vstack([np.asarray(self.space.places(s)) for s in structures])
        points = apply_affine(np.linalg.inv(head.grid.affine), places)
        self._sampler = Sampler(head.grid, head.grid, points)

    def sample(self, volume: Array) -> Array:
        self._sampler.sample(volume, values := np.empty(self.space.n_features, np.float32))
        return values


cortex = cache(Cortex)


def _nuclei(places: Array) -> list[Structure]:
    """Spheres that do not overlap or cross the midline, each of at least one voxel."""
    structures, taken = [], np.zeros(len(places), bool)
    for name, ((x, y, z), radius_mm) in _NUCLEI.items():
        for side, sign in (("LEFT", -1), ("RIGHT", 1)):
            distance = np.linalg.norm(places - (sign * x, y, z), axis=1)
            distance[taken | (sign * places[:, 0] <= 0)] = np.inf
            taken |= (inside := distance <= max(radius_mm, distance.min()))
            structures.append(Structure.of(f"{name}_{side}", 0, np.flatnonzero(inside)))
    return structures


def _hemisphere(side: str, resolution_mm: float) -> tuple[Mesh, Array]:
    """The midthickness surface, and which of its vertices are cortex.

    fsaverage5's first 2,562 and 642 vertices are those of fsaverage4 and fsaverage3.
    """
    from nilearn import datasets, surface

    files = datasets.fetch_surf_fsaverage("fsaverage5")
    count = 10_242 if resolution_mm <= 5 else 2_562 if resolution_mm <= 10 else 642
    white, pial, sphere = (
        surface.load_surf_mesh(files[f"{kind}_{side}"]).coordinates[:count]
        for kind in ("white", "pial", "sphere")
    )
    triangles = ConvexHull(sphere).simplices.astype(np.int32)
    inward = np.linalg.det(sphere[triangles]) < 0
    triangles[inward] = triangles[inward, ::-1]
    cortical = surface.load_surf_data(files[f"thick_{side}"])[:count] > 0.01
    return Mesh(((white + pial) / 2).astype(np.float32), triangles), cortical
