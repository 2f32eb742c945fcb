"""Maps under their names in a result's `maps/` folder."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from fmridecode._runtime.files import file_name, writing
from fmridecode.records import Array
from fmridecode.spaces.base import Space


def map_file(result: Path, name: str, space: Space) -> Path:
    """What `Space.save_map` and `load_map` take. GIFTI hemispheres add to its name."""
    return result / "maps" / f"{file_name(name)}{space.map_suffix}"


def subject_map_name(subject: str, what: str) -> str:
    return f"sub-{subject.removeprefix('sub-')}_{what}"


@dataclass(frozen=True)
class MapWriter:
    """`files` becomes `maps` in metrics.json. A name there says the hemisphere if there are two."""

    result: Path
    simulated: bool
    files: dict[str, str] = field(default_factory=dict)

    def save(
        self, name: str, space: Space, values: Array, about: str, outside: float = 0.0
    ) -> None:
        path = map_file(self.result, name, space)
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            space.save_map(
                values, path, f"{about}, simulated" if self.simulated else about, outside
            )
        for file in space.map_files(path):
            self.files[name + file.name[len(file_name(name)) : -len(space.map_suffix)]] = file.name
