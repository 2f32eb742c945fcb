"""One image that is given by its path, with the confounds and sidecars that lie around it."""

from __future__ import annotations

import os
import re
from pathlib import Path

from fmridecode.sources.bids_names import BidsFile, sidecars_around
from fmridecode.sources.folders import contents
from fmridecode.sources.images.series import image_files
from fmridecode.sources.layouts.bids import COMPANION_SUFFIXES, companions
from fmridecode.sources.listing import RunFiles

_SUBJECTS = (
    re.compile(r"([^/]+)/MNINonLinear/"),
    re.compile(r"(?<![^/_])sub-([a-zA-Z0-9]+)"),
    re.compile(r"(?i)(?<![^/_])sub(?:j|ject)?[-_]?(\d+)"),
    re.compile(r"(?<![^/_])(?:[Pp]articipant[-_]?|[PpSs](?=\d\d))(\d+)(?=[/_.])"),
    re.compile(r"(?<![^/_])(\d{6})(?=[/_].*tfMRI_)"),
)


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
    subject = subject_in(path) or "n/a"
    return RunFiles(
        path.name, subject, files, confounds=confounds, sidecars=sidecars_around(files[0])
    )


def subject_in(path: Path) -> str | None:
    """The subject that a path names as BIDS or HCP would, or by a word such as `subj3`."""
    for pattern in _SUBJECTS:
        if names := pattern.findall(path.as_posix()):
            return str(names[-1])
    return None
