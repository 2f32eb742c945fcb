"""The layouts that `--data` may have, and which of them a path is."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fmridecode._runtime.text import reading
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, listed
from fmridecode.records import Run
from fmridecode.sources.folders import tables_in
from fmridecode.sources.layouts import bids, hcp, run_list
from fmridecode.sources.layouts.first_levels.afni import Afni
from fmridecode.sources.layouts.first_levels.base import Tool
from fmridecode.sources.layouts.first_levels.feat import Feat
from fmridecode.sources.layouts.first_levels.reading import read_first_levels
from fmridecode.sources.layouts.first_levels.search import holds_results
from fmridecode.sources.layouts.first_levels.spm import Spm
from fmridecode.sources.layouts.manifest import list_manifest
from fmridecode.sources.layouts.map_table import BETAS_FILE, MAPS_FILE, is_map_table, read_map_table
from fmridecode.sources.layouts.runs import ListRuns, find_runs
from fmridecode.sources.listing import Findings
from fmridecode.sources.tables import find_table

_TABLES = (".tsv", ".csv", ".xlsx", ".txt")


@dataclass(frozen=True)
class Layout:
    """`read` gives the runs, and the settings with the layout's own defaults beneath them."""

    noun: str
    fits: Callable[[Path], bool]
    read: Callable[[Path, Settings, Findings, bool], tuple[list[Run], Settings]]
    has_maps: bool = False
    has_statistics: bool = False


def _of_runs(noun: str, fits: Callable[[Path], bool], list_runs: ListRuns) -> Layout:
    return Layout(noun, fits, partial(find_runs, list_runs))


def _of_tool(tool: Tool) -> Layout:
    fits, read = partial(holds_results, tool), partial(read_first_levels, tool)
    return Layout(
        f"a set of {tool.name} first levels", fits, read, has_maps=True, has_statistics=True
    )


BIDS = _of_runs("a BIDS folder", bids.has_runs, bids.list_bids)
# The first that fits is taken. So a BIDS folder's own first levels need --statistic.
LAYOUTS = (
    _of_runs("a list of runs", lambda p: p.name.endswith(run_list.ENDING), run_list.list_recorded),
    _of_runs("an HCP folder", lambda path: bool(hcp.subject_folders(path)), hcp.list_hcp),
    BIDS,
    _of_tool(Spm()),
    _of_tool(Feat()),
    _of_tool(Afni()),
    Layout("a table of maps", is_map_table, read_map_table, has_maps=True),
    _of_runs("a manifest", lambda path: not path.is_dir(), list_manifest),
)


@reading()
def layout_of(settings: Settings, data: Path) -> tuple[Layout, Path]:
    """The data's layout; and its path, which for a folder with one table is that table's."""
    if not os.path.lexists(data):
        raise InputError(
            f"{data} does not exist. Give --data an HCP or BIDS folder, first levels, a manifest "
            "or a table of maps."
        )
    if settings.statistic:
        if layout := next((own for own in LAYOUTS if own.has_statistics and own.fits(data)), None):
            return layout, data
        raise InputError(
            f"--statistic chooses among the maps of first levels, and {data} holds none of SPM "
            "(SPM.mat), FEAT (design.fsf) or AFNI (a bucket with _Coef labels). Drop it."
        )
    if (data / BETAS_FILE).exists():
        return layout_of(settings, data / MAPS_FILE)
    if data.is_dir() and settings.derivatives and bids.is_bids(data):
        return BIDS, data
    if layout := next((own for own in LAYOUTS if own.fits(data)), None):
        return layout, data
    if table := _only_table(data):
        return layout_of(settings, table)
    if bids.is_bids(data) or (data / "dataset_description.json").exists():
        return BIDS, data  # which says what it lacks
    raise InputError(
        f"{data} is neither an HCP folder (<subject>/MNINonLinear/Results) nor a BIDS folder "
        "(sub-*/func), and holds no first level of SPM, FEAT or AFNI, no manifest and no table of "
        "maps. Point --data at the folder that holds the subjects, or at a manifest."
    )


@reading()
def holds_first_levels(data: Path) -> bool:
    return any(layout.has_statistics and layout.fits(data) for layout in LAYOUTS)


def _only_table(folder: Path) -> Path | None:
    tables = []
    for path in tables_in(folder, _TABLES):
        with suppress(InputError):  # some other file
            if find_table(path, ("bold", "map"), "subject"):
                tables.append(path)
    if len(tables) > 1:
        raise InputError(
            f"{folder} holds several manifests or tables of maps: "
            f"{listed(path.name for path in tables)}. Give --data one of them."
        )
    return next(iter(tables), None)
