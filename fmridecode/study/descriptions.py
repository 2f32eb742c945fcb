"""What stores and servers share: describing a study, and taking on one that is described."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from fmridecode.config.loading import inherit, validated
from fmridecode.config.settings import (
    PATHS,
    CleaningSettings,
    Group,
    Settings,
    SourceSettings,
    SplitSettings,
    WindowSettings,
    names_of,
    time_constant_of,
)
from fmridecode.records import Run
from fmridecode.sources.confounds.censoring import censored
from fmridecode.sources.listing import Findings
from fmridecode.storage.description import Description, StoredRun
from fmridecode.storage.voxels import Voxels
from fmridecode.study.study import Study
from fmridecode.study.voxel_source import VoxelSource

# The settings that cleaning has fixed; and those that a server has fixed besides.
BAKED = (SourceSettings, CleaningSettings)
SERVED = (*BAKED, WindowSettings, SplitSettings)


class Described(VoxelSource):
    """Runs that were cleaned elsewhere, in a store or by a server, and come through `connect`.

    `runs` are those of the description that were chosen, with the classes that were chosen.
    """

    def __init__(
        self,
        description: Description,
        runs: list[Run],
        settings: Settings,
        findings: Findings,
        files: list[Path],
        connect: Callable[[int], Voxels],
    ) -> None:
        super().__init__(runs, settings, findings, description.simulated)
        self.space, self.files = description.space, files
        self._description, self._connect = description, connect
        number = {run.name: index for index, run in enumerate(description.runs)}
        self._originals = [number[run.name] for run in runs]

    def contents(self, indices: Sequence[int]) -> list[str]:
        return [self._description.runs[self._originals[index]].content for index in indices]

    def connect(self, prefetch_threads: int = 0) -> Voxels:
        return self._connect(prefetch_threads)

    def key(self, index: int) -> str:
        description, number = self._description, self._originals[index]
        checksum = getattr(description, "checksums", [])[number : number + 1]
        made = f"{description.settings}{self.space.digest}{checksum}{description.runs[number]!r}"
        return hashlib.sha256(made.encode()).hexdigest()


def describe(study: Study, runs: Sequence[Run], *groups: type[Group]) -> Description:
    """Describe the runs and the settings, less the paths, which mean nothing elsewhere."""
    voxel_source = study.voxel_source
    indices = [voxel_source.index[run.name] for run in runs]
    contents = voxel_source.contents(indices)
    runs = [censored(run, voxel_source.unusable(i)) for run, i in zip(runs, indices, strict=True)]
    # A delay that nobody stated is still to be checked by whoever trains on the runs.
    left_out = PATHS | {"top"} | ({"hrf_delay"} - study.settings.model_fields_set)
    return Description(
        simulated=study.simulated,
        settings={k: v for k, v in study.settings.values(*groups).items() if k not in left_out},
        dropped=voxel_source.findings.dropped,
        warnings=voxel_source.findings.warnings + voxel_source.warnings,
        runs=list(map(StoredRun.of, runs, contents)),
        space=study.space,
    )


def adopted(ours: Settings, there: Description, where: object, fixed: Collection[str]) -> Settings:
    """Our settings over theirs. Those that the other end has fixed can only be repeated."""
    shared = names_of(*SERVED)
    theirs = {name: value for name, value in there.settings.items() if name in shared - PATHS}
    theirs = {"causal": False, "time_constant": None} | theirs  # a store of 1.x lacks them
    if (cleaning := validated(theirs, where)).causal and cleaning.detrend:
        theirs["time_constant"] = time_constant_of(cleaning)
        ours = ours.replace(time_constant=ours.time_constant or theirs["time_constant"])
    unusable = (shared & (PATHS | {"top"}) & ours.model_fields_set) - {"data"}
    return inherit(
        ours,
        theirs | Settings().model_dump(include=unusable),
        fixed,
        f"This job and {where} do not mean the same study and split",
        "Drop the option here, or set it where the data is prepared.",
    )
