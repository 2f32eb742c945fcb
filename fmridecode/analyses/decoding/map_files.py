"""The `maps/` folder of a result of `train`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from fmridecode._runtime.files import file_name, write_json
from fmridecode._runtime.outputs import replacing
from fmridecode._runtime.progress import stage
from fmridecode.analyses.decoding.patterns import Maps, clusters
from fmridecode.errors import listed
from fmridecode.inference.corrections import ALPHA, rounded_down
from fmridecode.records import Array
from fmridecode.report.wording import number
from fmridecode.results.folder import CONFIG, read_stored
from fmridecode.results.records import FORMAT_VERSION, parsed
from fmridecode.results.tables import save_table
from fmridecode.spaces.base import Space


class BootstrapRecord(BaseModel):
    """The number of draws, of what, and each class's features that pass the FDR."""

    n: int
    unit: str
    n_units: int
    n_significant: dict[str, int]

    def summary(self) -> str:
        counts = listed((f"{name} {count:,}" for name, count in self.n_significant.items()), 32)
        return (
            f"Weights that are stable over {self.n:,} halves of {number(self.n_units, self.unit)}, "
            f"at a false discovery rate of {ALPHA:g} in each map: {counts}."
        )


@dataclass(frozen=True)
class StableWeights:
    """Each is (features, outputs), and is saved as `<class>_` and its name here."""

    weights: Array
    z: Array
    p_fdr: Array
    about: BootstrapRecord


BOOTSTRAP_MAPS = ("weights", "z", "p_fdr")


class MapsRecord(BaseModel):
    """maps.json. Format 1 left integrated gradients without the sign of the signal."""

    format_version: int
    method: str
    simulated: bool
    randomisation: dict[str, Any] | None
    bootstrap: BootstrapRecord | None = None

    @property
    def is_signed(self) -> bool:
        return self.format_version > 1 or self.method != "integrated gradients"


def about_maps(result: Path) -> MapsRecord | None:
    path = result / "maps" / "maps.json"
    return parsed(MapsRecord, read_stored(path), path) if path.exists() else None


def map_path(maps: Path, name: str, space: Space) -> Path:
    """Formats 1 and 2 did not escape a class's name that Windows reserves, such as `con`."""
    earlier, path = (
        maps / f"{file_name(name, alone)}{space.map_suffix}" for alone in (False, True)
    )
    return earlier if space.map_files(earlier)[0].is_file() else path


def saved_weights(result: Path, space: Space, names: Sequence[str]) -> StableWeights | None:
    """Those of an earlier bootstrap, which new activation patterns must not replace."""
    if not ((about := about_maps(result)) and about.bootstrap):
        return None
    paths = [[map_path(result / "maps", f"{n}_{k}", space) for n in names] for k in BOOTSTRAP_MAPS]
    if not all(file.exists() for own in paths for path in own for file in space.map_files(path)):
        return None
    weights, z, p_fdr = (np.column_stack([*map(space.load_map, own)]) for own in paths)
    return StableWeights(weights, z, p_fdr, about.bootstrap)


@stage("Writing the maps")
def write_maps(
    result: Path,
    maps: Maps,
    space: Space,
    names: Sequence[str],
    simulated: bool,
    stable: StableWeights | None = None,
) -> None:
    note = ", simulated" if simulated else ""
    about = MapsRecord(
        format_version=FORMAT_VERSION,
        method=maps.method,
        simulated=simulated,
        randomisation=maps.randomisation,
        bootstrap=stable.about if stable else None,
    )
    with replacing(result / "maps", "maps", [result / CONFIG]) as folder:
        for name, values in zip(names, maps.values.T, strict=True):
            space.save_map(values, map_path(folder, name, space), maps.method + note)
        for kind in BOOTSTRAP_MAPS if stable else ():
            is_p = kind == "p_fdr"
            for name, values in zip(names, getattr(stable, kind).T, strict=True):
                path = map_path(folder, f"{name}_{kind}", space)
                own = rounded_down(values) if is_p else values
                space.save_map(own, path, f"bootstrap {kind}{note}", background=float(is_p))
        rows = clusters(maps.values, names, space)
        columns = None if rows else ["class", "cluster"]
        save_table(folder / "clusters.tsv", pd.DataFrame(rows, columns=columns))
        write_json(folder / "maps.json", about.model_dump())
