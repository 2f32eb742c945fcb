"""`Space`: the contract between a kind of brain data and everything that decodes it."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from fmridecode.errors import InputError
from fmridecode.records import Array, Axis, Image
from fmridecode.sources.images import series

# From a file's (rows, columns) to float32 rows of a space's columns.
Sampling = Callable[[Array], Array]
# A feature whose values are present in less of its weight than this is missing.
_LEAST_PRESENT = 0.01
# Held so that threads share one `Sampling`, which can be costly to build.
_building = threading.RLock()


class MismatchError(InputError):
    """Data that cannot be brought into a space. `naming` starts the message with the file."""


@contextmanager
def naming(source: object) -> Iterator[None]:
    try:
        yield
    except MismatchError as error:
        raise InputError(f"{source} {error}") from None


@dataclass(frozen=True)
class InputLayout:
    """How a net's input holds the features `columns`.

    `places` has the input's shape without time. Each entry is a feature, counted from 1 within
    `columns`, or 0 for the background.
    """

    columns: slice
    places: Array

    @property
    def flat_positions(self) -> Array:
        """The inverse of `places`: each feature's index in the flattened input."""
        return np.argsort(self.places.ravel())[self.columns.start - self.columns.stop :]


class Space(ABC):
    """The features of a study, in a fixed order, and where in the brain each one lies.

    A stored row holds the features and then any columns outside the brain, which serve a negative
    control and never reach a decoder.
    """

    # What a feature is called in messages, and how the names of map files end.
    feature_noun: str
    map_suffix: str
    # How the features were chosen: "given", or as a volume's mask was.
    origin: str = "given"

    @property
    @abstractmethod
    def n_features(self) -> int: ...

    @property
    def n_columns(self) -> int:
        return self.n_features

    @property
    @abstractmethod
    def digest(self) -> str:
        """Equal for two spaces exactly when their columns mean the same places."""

    @property
    @abstractmethod
    def spacing_mm(self) -> float | None:
        """The usual distance between adjacent features, or `None` if distances are unknown."""

    @property
    def public_order(self) -> Array:
        """The features in the order of every row that a user gets or gives."""
        return np.arange(self.n_features)

    @property
    def distances_digest(self) -> str:
        """A digest of what smoothing depends on beyond `digest`: a surface's meshes."""
        return ""

    @abstractmethod
    def sampling(self, axis: Axis, fwhm_mm: float = 0.0) -> Sampling:
        """How a file with these columns is brought into the space, or a `MismatchError`."""

    def read(
        self,
        image: Image,
        fwhm_mm: float = 0.0,
        check: Callable[[], None] = lambda: None,
        room: Array | None = None,
    ) -> Array:
        """An image as float32 (volumes, columns). `check` may raise to end a long read.

        If the image comes in several blocks they are joined in `room`, which has that shape.
        """
        sample = self.sampler(image, fwhm_mm)
        values = np.empty((image.n_volumes, self.n_columns), np.float32) if room is None else room
        done = 0
        for block in series.blocks(image):
            check()
            if len(block) == image.n_volumes:
                return sample(block)
            values[done : done + len(block)] = sample(block)
            done += len(block)
        return values

    def sampler(self, image: Image, fwhm_mm: float = 0.0) -> Sampling:
        """The `sampling` of an image, in which a missing value is never blended into others."""
        with naming(image.files[0]), _building:
            sample = _sampling(self, image.axis, fwhm_mm)
        if self.interpolates(image.axis) or (fwhm_mm and image.zero_is_missing):
            return partial(_among_present, sample, image.zero_is_missing)
        return sample

    def interpolates(self, axis: Axis) -> bool:
        """Whether a feature is a blend of several columns of a file with this axis."""
        return False

    @abstractmethod
    def masked(self, keep: Array) -> Space:
        """The space of only these features."""

    def strips(
        self, image: Image, fwhm_mm: float, check: Callable[[], None], room: Array
    ) -> Iterator[Array]:
        """The columns of `read` in order: a few at a time, where the file lets that save memory."""
        yield self.read(image, fwhm_mm, check, room)

    @abstractmethod
    def nearest(self, values: Array, axis: Axis) -> Array:
        """A mask's or an atlas's value at each feature: never interpolated, 0 if it has none."""

    @abstractmethod
    def to_image(self, values: Array) -> Any:
        """One value per feature, as the object that this kind of data is usually held in."""

    @abstractmethod
    def save_map(
        self, values: Array, path: Path, description: str, background: float = 0.0
    ) -> None:
        """Write one value per feature to a path that ends with `map_suffix`.

        Where the format has places that are no feature, they get the `background`.
        """

    def map_files(self, path: Path) -> tuple[Path, ...]:
        """The files that `save_map` writes for this path."""
        return (path,)

    def save_maps(self, rows: Array, stem: Path, description: str) -> list[tuple[str, int | None]]:
        """Write samples beside `stem`. Returns each one's `map` and `index` for a table of maps."""
        names: list[tuple[str, int | None]] = []
        for number, values in enumerate(rows, 1):
            path = stem.with_name(f"{stem.name}-{number:04d}{self.map_suffix}")
            self.save_map(values, path, description)
            whole = self.map_files(path) == (path,)
            names.append((path.name if whole else path.name.replace(".", "_*.", 1), None))
        return names

    def load_map(self, path: Path) -> Array:
        """The values that `save_map` wrote."""
        return self.read(series.describe(self.map_files(path))[0])[0, : self.n_features]

    @abstractmethod
    def neighbours(self, radius_mm: float) -> Any:
        """A sparse boolean matrix whose row `i` marks the features within the radius of `i`."""

    def locations(self) -> list[tuple[Array, Array | None]]:
        """For each anatomical structure, its features and any coordinates of them in mm."""
        return [(np.arange(self.n_features), None)]

    def adjacency(self) -> Any:
        """A sparse boolean matrix of the features that touch, of which clusters are made."""
        return self.neighbours(0)

    @abstractmethod
    def smooth(self, rows: Array, fwhm_mm: float) -> Array:
        """Smooth float32 rows of features. The operator is symmetric, so it serves weights too."""

    @abstractmethod
    def peak(self, feature: int, members: Array) -> dict[str, Any]:
        """The columns of clusters.tsv that place a cluster: its peak's position and its extent."""

    def layouts(self, cnn: str) -> list[InputLayout]:
        """The inputs that one sample gives a net, all of one shape: itself, or its slices.

        Without a grid, that is one input of (features, time).
        """
        if cnn == "2d":
            raise InputError(
                f"--cnn 2d cuts volumes into slices, and the study has {self}. Drop it."
            )
        return [InputLayout(slice(0, self.n_features), np.arange(1, self.n_features + 1))]

    def save_mask(self, folder: Path) -> None:
        """Write which places are features, where the space has a file format for that."""
        return

    def pooled(self, cnn: str) -> Space:
        """The space of the mean of a sample's layouts."""
        return self

    def __str__(self) -> str:
        return f"{self.n_features:,} {self.feature_noun}s"


@lru_cache(maxsize=4)
def _sampling(space: Space, axis: Axis, fwhm_mm: float) -> Sampling:
    return space.sampling(axis, fwhm_mm)


def _among_present(sample: Sampling, zero_is_missing: bool, block: Array) -> Array:
    """Normalised convolution: a weighted mean of only those values that are there."""
    is_present = np.isfinite(block) & (block != 0) if zero_is_missing else np.isfinite(block)
    if is_present.all():
        return sample(block)
    sums, weights = sample(np.where(is_present, block, 0)), sample(is_present.astype(np.float32))
    return np.divide(sums, weights, out=np.full_like(sums, np.nan), where=weights > _LEAST_PRESENT)
