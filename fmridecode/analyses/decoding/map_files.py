"""The `maps/` folder of a result of `train`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel

from fmridecode._runtime.files import file_name, write_json
from fmridecode._runtime.outputs import replacing
from fmridecode._runtime.progress import stage
from fmridecode.analyses.decoding.patterns import Maps, clusters
from fmridecode.results.folder import CONFIG, read_stored
from fmridecode.results.records import FORMAT_VERSION, parsed
from fmridecode.results.tables import save_table
from fmridecode.spaces.base import Space


class MapsRecord(BaseModel):
    """maps.json. Format 1 left integrated gradients without the sign of the signal."""

    format_version: int
    method: str
    simulated: bool
    randomisation: dict[str, Any] | None

    @property
    def is_signed(self) -> bool:
        return self.format_version > 1 or self.method != "integrated gradients"


def about_maps(result: Path) -> MapsRecord | None:
    path = result / "maps" / "maps.json"
    return parsed(MapsRecord, read_stored(path), path) if path.exists() else None


def map_path(maps: Path, name: str, space: Space) -> Path:
    """Earlier releases named the map of a class `con` after a device of Windows."""
    earlier, path = (
        maps / f"{file_name(name, alone)}{space.map_suffix}" for alone in (False, True)
    )
    return earlier if space.map_files(earlier)[0].is_file() else path


@stage("Writing the maps")
def write_maps(
    result: Path, maps: Maps, space: Space, names: Sequence[str], simulated: bool
) -> None:
    description = f"{maps.method}, simulated" if simulated else maps.method
    about = MapsRecord(
        format_version=FORMAT_VERSION,
        method=maps.method,
        simulated=simulated,
        randomisation=maps.randomisation,
    )
    with replacing(result / "maps", "maps", [result / CONFIG]) as folder:
        for name, values in zip(names, maps.values.T, strict=True):
            space.save_map(values, map_path(folder, name, space), description)
        rows = clusters(maps.values, names, space)
        columns = None if rows else ["class", "cluster"]
        save_table(folder / "clusters.tsv", pd.DataFrame(rows, columns=columns))
        write_json(folder / "maps.json", about.model_dump())
