"""The `maps/` folder of a result."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pandas as pd

from fmridecode._runtime.files import check_format, file_name, write_json
from fmridecode._runtime.outputs import replacing
from fmridecode._runtime.progress import stage
from fmridecode._runtime.text import read_json
from fmridecode.analyses.maps import Maps, clusters
from fmridecode.results.records import FORMAT_VERSION
from fmridecode.results.result import METRICS, Result
from fmridecode.results.tables import save_table


def map_path(result: Result, name: str) -> Path:
    return result.folder / "maps" / f"{file_name(name)}{result.space.map_suffix}"


def about_maps(result: Result) -> dict[str, Any] | None:
    """maps.json, if the result has maps."""
    if not (path := result.folder / "maps" / "maps.json").exists():
        return None
    about = dict(read_json(path))
    check_format(about.get("format_version"), FORMAT_VERSION, path)
    return about


@stage("Writing the maps")
def write_maps(result: Result, maps: Maps) -> Path:
    names, simulated = result.target.outputs, result.metrics["simulated"]
    with replacing(result.folder / "maps", "maps", [result.folder / METRICS]) as folder:
        for name, values in zip(names, maps.values.T, strict=True):
            path = folder / map_path(result, name).name
            result.space.save_map(values, path, maps.method + ", simulated" * simulated)
        rows = clusters(maps.values, names, result.space)
        columns = None if rows else ["class", "cluster"]
        save_table(folder / "clusters.tsv", pd.DataFrame(rows, columns=columns))
        about = {"method": maps.method, "simulated": simulated, "randomisation": maps.randomisation}
        write_json(folder / "maps.json", {"format_version": FORMAT_VERSION, **about})
    return result.folder / "maps"
