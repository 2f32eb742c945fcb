"""The frozen records that pass between layers, validated where they are made."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fmridecode.errors import InputError, counted

Array = NDArray[Any]

# The name of the one region of an analysis without an atlas.
WHOLE_MASK = "all"
UNLABELLED = "n/a"
REST = "rest"
# The condition of a sample that is to be predicted, and has no label.
TO_PREDICT = "(no label)"
# The column in which an event that was set apart keeps its condition.
MODELLED_AS = "modelled as"
# The column that scales an event's regressor in a GLM, as in nilearn.
MODULATION = "modulation"


@dataclass(frozen=True, slots=True, order=True)
class Event:
    """One interval of one condition. Events sort by onset, then duration, then condition.

    Attributes:
        onset_s: Its start, in seconds from the first stored volume.
        duration_s: Its length in seconds.
        condition: Its label.
        columns: The rest of its row in the events table, as text, without the missing cells.

    Raises:
        InputError: A time is not finite, or the duration is negative.
    """

    onset_s: float
    duration_s: float
    condition: str
    columns: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not (math.isfinite(self.onset_s) and 0 <= self.duration_s < math.inf):
            raise InputError(
                "An event needs a finite onset and a duration of 0 or more, "
                f"not {self.onset_s} and {self.duration_s}."
            )

    @property
    def end_s(self) -> float:
        """Its end, in seconds."""
        return self.onset_s + self.duration_s

    def joined(self, later: Event) -> Event:
        """Merge two events.

        Args:
            later: An event that does not start before this one.

        Returns:
            One event that spans both, with the columns on which they agree.
        """
        agreed = {k: v for k, v in self.columns.items() if later.columns.get(k) == v}
        length_s = self.duration_s if later == self else max(self.end_s, later.end_s) - self.onset_s
        return replace(self, duration_s=length_s, columns=agreed)


def distinct_events(events: Iterable[Event]) -> tuple[Event, ...]:
    """Rows of one time and condition are one event, or its windows would count twice."""
    distinct: dict[Event, Event] = {}
    for event in events:
        distinct[event] = distinct[event].joined(event) if event in distinct else event
    return tuple(distinct.values())


@dataclass(frozen=True, slots=True)
class Window:
    """Consecutive volumes of one event.

    Attributes:
        run: The run's name.
        event: The event's number, which is unique within the run.
        condition: The event's label.
        first_volume: The number of its first volume, from 0.
        n_volumes: Its length.

    Raises:
        ValueError: It starts before the run, or is empty.
    """

    run: str
    event: int
    condition: str
    first_volume: int
    n_volumes: int
    # The first volumes that this window could take and still lie in clean volumes of its event.
    leeway: range = field(default=range(0), repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.first_volume < 0 or self.n_volumes < 1:
            raise ValueError(f"A window cannot lie outside its run: {self}")

    @property
    def volumes(self) -> slice:
        """Its volumes, as a slice of the run's."""
        return slice(self.first_volume, self.first_volume + self.n_volumes)


@dataclass(frozen=True, slots=True)
class Grid:
    """A voxel grid: its shape, and the affine from voxel indices to millimetres."""

    shape: tuple[int, ...]
    rows: tuple[tuple[float, ...], ...] = field(repr=False)
    # False where the header leaves left and right to be guessed.
    oriented: bool = field(default=True, repr=False, compare=False)

    @classmethod
    def of(cls, shape: Any, affine: Any, oriented: bool = True) -> Grid:
        # Rounding makes grids equal whose headers differ only by float32 noise.
        rows = (np.round(np.asarray(affine, dtype=float), 5) + 0.0).tolist()
        return cls(tuple(int(n) for n in shape[:3]), tuple(map(tuple, rows)), oriented)

    @property
    def affine(self) -> Array:
        return np.array(self.rows)

    @property
    def voxel_mm(self) -> Array:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def __len__(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        sizes = "×".join(f"{size:.3g}" for size in self.voxel_mm)
        return f"{'×'.join(map(str, self.shape))} voxels of {sizes} mm"


@dataclass(frozen=True, slots=True)
class Structure:
    """A hemisphere's vertices on a mesh of `n_vertices`; or, where that is 0, a nucleus's voxels.

    `packed` holds int32 vertex numbers, or voxel numbers with x fastest.
    """

    name: str
    n_vertices: int
    packed: bytes = field(repr=False)

    @classmethod
    def of(cls, name: str, n_vertices: int, numbers: Any) -> Structure:
        return cls(name, n_vertices, np.asarray(numbers, "<i4").tobytes())

    @property
    def numbers(self) -> Array:
        return np.frombuffer(self.packed, "<i4")


@dataclass(frozen=True, slots=True)
class Grayordinates:
    """The columns of a CIFTI or GIFTI file, structure after structure. Voxels lie on `grid`."""

    structures: tuple[Structure, ...]
    grid: Grid | None = None
    gifti: bool = False

    def __len__(self) -> int:
        return sum(len(structure.numbers) for structure in self.structures)

    def parts(self) -> Iterator[tuple[Structure, slice]]:
        """Each structure with its columns."""
        stop = 0
        for structure in self.structures:
            start, stop = stop, stop + len(structure.numbers)
            yield structure, slice(start, stop)

    def __str__(self) -> str:
        sizes = dict.fromkeys(f"{s.n_vertices:,}" for s in self.structures if s.n_vertices)
        count = f"{len(self):,} {'vertices' if self.gifti else 'grayordinates'}"
        return f"{count} (a mesh of {' or '.join(sizes)} per hemisphere)" if sizes else count


@dataclass(frozen=True, slots=True)
class Regions:
    """The columns of a table or a parcellated CIFTI file. Unnamed ones are numbered from 1."""

    names: tuple[str, ...]

    @classmethod
    def numbered(cls, count: int) -> Regions:
        return cls(tuple(str(number + 1) for number in range(count)))

    def __len__(self) -> int:
        return len(self.names)

    def __str__(self) -> str:
        return counted(len(self), "region")


# What the columns of a file are.
Axis = Grid | Grayordinates | Regions


@dataclass(frozen=True, slots=True)
class Image:
    """Where volumes or maps are: a file, a stretch of one, 3D files, or a file per hemisphere."""

    files: tuple[Path, ...]
    axis: Axis
    n_volumes: int
    first_volume: int = 0
    simulated: bool = False
    # NIfTI's `toffset`.
    time_offset: float = 0.0
    # Warnings about what the header leaves to be guessed.
    doubts: tuple[str, ...] = ()
    # CIFTI's `SeriesStart`.
    start_s: float = 0.0
    # The volumes that were cut out of the file, which are counted and read as zeros.
    removed: frozenset[int] = frozenset()
    # Volumes that hold no data, as far as that is known before the image is cleaned.
    blank: frozenset[int] = frozenset()
    # Whether 0 means that there is no value, as it does outside the mask of a map.
    zero_is_missing: bool = False
    # The files' sizes and modification times from when their headers were read.
    stamps: tuple[object, ...] | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.stamps is None:
            object.__setattr__(self, "stamps", _stamps(self.files))

    def has_changed(self) -> bool:
        return self.stamps != _stamps(self.files)

    @property
    def grid(self) -> Grid:
        if not isinstance(self.axis, Grid):
            raise InputError(f"{self.files[0]} holds {self.axis}. Give a volume image instead.")
        return self.axis


def _stamps(files: Iterable[Path]) -> tuple[object, ...]:
    try:
        return tuple((s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, files))
    except OSError:
        return ()


@dataclass(frozen=True, eq=False, slots=True)
class Confounds:
    """A run's chosen regressors, one row per volume, and the volumes that are censored."""

    path: Path | None = None
    columns: tuple[str, ...] = ()
    values: Array | None = None
    censored: frozenset[int] = frozenset()
    motion: Array | None = None
    displacement_mm: Array | None = None


@dataclass(frozen=True, slots=True)
class Timing:
    """Volume `i` of a run is at `start_s + i * tr_s`."""

    tr_s: float
    n_volumes: int
    start_s: float = 0.0

    def __post_init__(self) -> None:
        if not (0 < self.tr_s < math.inf and self.n_volumes > 0 and math.isfinite(self.start_s)):
            raise InputError(f"A run needs a positive TR and at least one volume, not {self}.")

    @property
    def end_s(self) -> float:
        return self.start_s + self.n_volumes * self.tr_s


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One BOLD series. A run from a store or a server has no `image`."""

    name: str
    subject: str
    timing: Timing
    events: tuple[Event, ...] = ()
    image: Image | None = None
    confounds: Confounds = field(default_factory=Confounds)
    # Time that is labelled, but with no class of the study, and so is not rest either.
    other_events: tuple[Event, ...] = ()
    events_path: Path | None = None
    mask: Path | None = None
    group: str | None = None
    task: str | None = None
    session: str | None = None
    run_label: str | None = None
    # The subject's midthickness surfaces, where the layout has them.
    meshes: tuple[Path, ...] = ()
    # What holds for all its samples: its row of a manifest, and its subject's of the participants.
    columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def bold(self) -> Path:
        """The image's path; for a series of 3D files, the first of `run.image.files`."""
        return self.series.files[0]

    @property
    def series(self) -> Image:
        if self.image is None:
            raise InputError(
                f"Run {self.name} comes from a store or a server, which holds no images. "
                "Use its cleaned data, or open the original data folder."
            )
        return self.image

    @property
    def images(self) -> tuple[Image, ...]:
        """The images that the run is read from."""
        return (self.series,)

    @property
    def files(self) -> list[Path]:
        """The files of those images."""
        return list(dict.fromkeys(file for image in self.images for file in image.files))

    @property
    def tr(self) -> float:
        """The repetition time in seconds."""
        return self.timing.tr_s

    def times_of(self, event: Event) -> tuple[float, float]:
        """Tell when an event took place.

        Args:
            event: One of the run's events.

        Returns:
            Its onset and its duration, in seconds.
        """
        return event.onset_s, event.duration_s

    @property
    def n_volumes(self) -> int:
        """The number of volumes, censored ones included."""
        return self.timing.n_volumes

    def __repr__(self) -> str:
        return (
            f"Run({self.name!r}, subject={self.subject!r}, {self.n_volumes} volumes, "
            f"TR {self.tr:g} s, {len(self.events)} events)"
        )


@dataclass(frozen=True, eq=False, repr=False)
class MapRun(Run):
    """The maps of one run. Its rows are maps, and an event's onset is the number of its row."""

    maps: tuple[Image, ...] = ()
    # For a first level that may be in native space: its flattened registration matrix, which is
    # empty if it has none. Subjects then count as registered only if this and their grids agree.
    frame: tuple[float, ...] | None = None

    @property
    def images(self) -> tuple[Image, ...]:
        return self.maps

    @property
    def tr(self) -> None:  # type: ignore[override]
        return None

    def times_of(self, event: Event) -> tuple[float, float]:
        """The onset and the duration that the table of maps gives, or NaN."""
        return float(event.columns.get("onset", "nan")), float(event.columns.get("duration", "nan"))

    def __repr__(self) -> str:
        return f"Run({self.name!r}, subject={self.subject!r}, {counted(self.n_volumes, 'map')})"
