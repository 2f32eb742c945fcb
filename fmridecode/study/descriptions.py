"""What stores and servers share: describing a study, and taking on one that is described."""

from __future__ import annotations

from collections.abc import Collection, Sequence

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
)
from fmridecode.records import Run
from fmridecode.storage.description import Description, StoredRun
from fmridecode.study.study import Study

# What is in the cleaned runs for good, and what a server has decided besides.
BAKED = (SourceSettings, CleaningSettings)
SERVED = (*BAKED, WindowSettings, SplitSettings)


def describe(study: Study, runs: Sequence[Run], *groups: type[Group]) -> Description:
    """Describe the runs and the settings, less the paths, which mean nothing elsewhere."""
    voxel_source = study.voxel_source
    contents = voxel_source.contents([voxel_source.index[run.name] for run in runs])
    # A delay that nobody stated is still to be checked by whoever trains on the runs.
    left_out = PATHS | ({"hrf_delay"} - study.settings.model_fields_set)
    return Description(
        simulated=study.simulated,
        settings={k: v for k, v in study.settings.values(*groups).items() if k not in left_out},
        dropped=voxel_source.findings.dropped,
        warnings=voxel_source.findings.warnings,
        runs=list(map(StoredRun.of, runs, contents)),
        space=study.space,
    )


def adopted(ours: Settings, there: Description, where: object, fixed: Collection[str]) -> Settings:
    """Our settings over theirs. Those that the other end has fixed can only be repeated."""
    shared = names_of(*SERVED)
    theirs = {name: value for name, value in there.settings.items() if name in shared - PATHS}
    validated(theirs, where)
    unusable = (shared & PATHS & ours.model_fields_set) - {"data"}
    return inherit(
        ours,
        theirs | Settings().model_dump(include=unusable),
        fixed,
        f"This job and {where} do not mean the same study and split",
        "Drop the option here, or set it where the data is prepared.",
    )
