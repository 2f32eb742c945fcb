"""A space as JSON, for results, stores and servers. Each kind of space has a record here."""

from __future__ import annotations

import base64
import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel

from fmridecode.records import Array, Grayordinates, Grid, Structure
from fmridecode.spaces.base import Space
from fmridecode.spaces.mesh import Mesh
from fmridecode.spaces.regions import ParcellatedSpace, RegionSpace
from fmridecode.spaces.surface import GiftiSpace, SurfaceSpace
from fmridecode.spaces.volume import VolumeSpace


def _checked_axes(axes: str) -> str:
    if sorted(axes.translate(str.maketrans("LPI", "RAS"))) != sorted("RAS"):
        raise ValueError("it is no orientation")
    return axes


class VolumeRecord(BaseModel):
    kind: Literal["volume"] = "volume"  # format 1 has no other kind, and does not name it
    shape: tuple[int, ...]
    affine: tuple[tuple[float, ...], ...]
    mask: str
    outside: str
    origin: str
    oriented: bool = True
    axes: Annotated[str, AfterValidator(_checked_axes)] = "RAS"

    @classmethod
    def of(cls, space: VolumeSpace) -> VolumeRecord:
        return cls(
            shape=space.grid.shape,
            affine=space.grid.rows,
            mask=to_base64(np.packbits(space.mask.ravel()), "u1"),
            outside=to_base64(space.outside, "<i4"),
            origin=space.origin,
            oriented=space.grid.oriented,
            axes=space.axes,
        )

    def space(self) -> VolumeSpace:
        grid = Grid.of(self.shape, self.affine, self.oriented)
        bits = np.unpackbits(from_base64(self.mask, "u1"))[: math.prod(grid.shape)]
        outside = from_base64(self.outside, "<i4").reshape(-1, 3).astype(np.int64)
        mask = bits.reshape(grid.shape).astype(bool)
        return VolumeSpace(grid, mask, outside, self.origin, self.axes)


class SurfaceRecord(BaseModel):
    """With its meshes, so that a result needs none of the files that it was made from."""

    kind: Literal["surface"] = "surface"
    # Each structure's name, the size of its mesh or 0, and its vertex or voxel numbers.
    structures: list[tuple[str, int, str]]
    grid: Grid | None
    gifti: bool
    # Each hemisphere's vertices and triangles.
    meshes: dict[str, tuple[str, str]]

    @classmethod
    def of(cls, space: SurfaceSpace) -> SurfaceRecord:
        return cls(
            structures=[
                (s.name, s.n_vertices, to_base64(s.numbers, "<i4")) for s in space.axis.structures
            ],
            grid=space.axis.grid,
            gifti=space.axis.gifti,
            meshes={
                name: (to_base64(mesh.vertices, "<f4"), to_base64(mesh.triangles, "<i4"))
                for name, mesh in space.meshes.items()
            },
        )

    def space(self) -> SurfaceSpace:
        structures = tuple(
            Structure.of(name, size, from_base64(numbers, "<i4"))
            for name, size, numbers in self.structures
        )
        meshes = {
            name: Mesh(*(from_base64(*a).reshape(-1, 3) for a in ((xyz, "<f4"), (faces, "<i4"))))
            for name, (xyz, faces) in self.meshes.items()
        }
        return SurfaceSpace.of(Grayordinates(structures, self.grid, self.gifti), meshes)


class RegionRecord(BaseModel):
    kind: Literal["regions"] = "regions"
    names: tuple[str, ...]
    n_unnamed: int | None = None

    @classmethod
    def of(cls, space: RegionSpace) -> RegionRecord:
        return cls(names=space.names, n_unnamed=space.n_unnamed)

    def space(self) -> RegionSpace:
        return RegionSpace(self.names, n_unnamed=self.n_unnamed)


class ParcellatedRecord(BaseModel):
    kind: Literal["parcellated"] = "parcellated"
    dense: dict[str, Any]
    origin: str | None
    # Each region's features of the dense space.
    members: list[tuple[str, str]]

    @classmethod
    def of(cls, space: ParcellatedSpace) -> ParcellatedRecord:
        members = [
            (n, to_base64(m, "<i4")) for n, m in zip(space.names, space.members, strict=True)
        ]
        dense = space_json(space.dense)
        return cls(dense=dense, origin=dense.get("origin"), members=members)

    def space(self) -> ParcellatedSpace:
        dense = space_from(self.dense)
        members = tuple(from_base64(text, "<i4") for _, text in self.members)
        # A sparse product does not check its indices.
        if not all(len(m) and 0 <= m.min() <= m.max() < dense.n_features for m in members):
            raise ValueError("a region lies outside its space")
        return ParcellatedSpace(tuple(name for name, _ in self.members), dense, members)


_RECORDS: dict[type, Any] = {
    VolumeSpace: VolumeRecord,
    SurfaceSpace: SurfaceRecord,
    GiftiSpace: SurfaceRecord,
    RegionSpace: RegionRecord,
    ParcellatedSpace: ParcellatedRecord,
}


def space_json(space: Space) -> dict[str, Any]:
    return _RECORDS[type(space)].of(space).model_dump(mode="json")


def space_from(content: Any) -> Space:
    kinds = {record.model_fields["kind"].default: record for record in _RECORDS.values()}
    kind = content.get("kind") if isinstance(content, dict) else None
    return kinds.get(str(kind), VolumeRecord).model_validate(content).space()


def to_base64(array: Array, dtype: str) -> str:
    return base64.b64encode(array.astype(dtype).tobytes()).decode()


def from_base64(text: str, dtype: str) -> Array:
    return np.frombuffer(base64.b64decode(text), dtype)
