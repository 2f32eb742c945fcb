"""One image that is given by its path, with the confounds and sidecars that lie around it."""

from __future__ import annotations

import os
from pathlib import Path

from fmridecode.sources.bids import COMPANION_SUFFIXES, companions
from fmridecode.sources.bids_names import BidsFile, sidecars_around
from fmridecode.sources.folders import contents
from fmridecode.sources.listing import RunFiles
from fmridecode.sources.manifest import image_files


def list_single(path: Path) -> RunFiles:
    files = image_files(path.parent, path.name)
    bold, confounds = BidsFile.parse(files[0]), None
    if "sub" in bold.entities:
        beside = map(BidsFile.parse, contents(path.parent)[1])
        confounds, _ = companions(
            bold, [file for file in beside if file.suffix in COMPANION_SUFFIXES]
        )
    elif os.path.lexists(hcp_motion := path.with_name("Movement_Regressors.txt")):
        confounds = hcp_motion
    subject = bold.entities.get("sub", "n/a")
    return RunFiles(
        path.name, subject, files, confounds=confounds, sidecars=sidecars_around(files[0])
    )
