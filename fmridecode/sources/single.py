"""One image that is given by its path, with the confounds and sidecars that lie around it."""

from __future__ import annotations

import os
from pathlib import Path

from fmridecode.sources.bids import COMPANION_SUFFIXES, companions
from fmridecode.sources.bids_names import BidsFile
from fmridecode.sources.folders import contents
from fmridecode.sources.listing import RunFiles
from fmridecode.sources.manifest import image_files, sidecar_beside

_LEVELS_TO_ROOT = 4  # func, session, subject, study


def list_single(path: Path) -> RunFiles:
    files = image_files(path.parent, path.name)
    bold, hcp_motion = BidsFile.parse(files[0]), path.with_name("Movement_Regressors.txt")
    confounds, sidecars = (
        hcp_motion if os.path.lexists(hcp_motion) else None,
        sidecar_beside(files[0]),
    )
    if "sub" in bold.entities:
        levels = []
        for folder in path.parents[:_LEVELS_TO_ROOT]:
            levels.append([BidsFile.parse(file) for file in contents(folder)[1]])
            if not folder.name.startswith(("func", "ses-", "sub-")):
                break
        confounds, _ = companions(
            bold, [file for file in levels[0] if file.suffix in COMPANION_SUFFIXES]
        )
        sidecars = tuple(
            file.path
            for level in reversed(levels)
            for file in sorted(level, key=lambda file: len(file.entities))
            if (file.suffix, file.extension) == ("bold", ".json") and file.applies_to(bold.entities)
        )
    return RunFiles(
        path.name, bold.entities.get("sub", "n/a"), files, confounds=confounds, sidecars=sidecars
    )
