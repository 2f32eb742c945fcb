"""`StudySpaces`: a study's features, and the space in which each subject's files are read."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import compress

import numpy as np

from fmridecode._runtime import resources
from fmridecode.config.panels import flag
from fmridecode.config.settings import Settings
from fmridecode.config.values import SUBJECT, is_own
from fmridecode.errors import InputError, counted, listed
from fmridecode.records import Array, Image, Run
from fmridecode.sources.listing import Findings
from fmridecode.sources.own_files import for_subject, own_file, own_options
from fmridecode.spaces import coverage
from fmridecode.spaces.base import Space
from fmridecode.spaces.building import build_space, check_files
from fmridecode.spaces.mesh import read_meshes
from fmridecode.spaces.parcels import chosen_regions, parcellated
from fmridecode.spaces.ranking import highest
from fmridecode.spaces.regions import ParcellatedSpace, RegionSpace
from fmridecode.spaces.surface import SurfaceSpace
from fmridecode.spaces.volume import VolumeSpace
from fmridecode.storage.cache import Cache, key_of
from fmridecode.storage.entries import Entry, RunFile, read_rows, seal_of
from fmridecode.storage.preparer import image_identity, unchanged

# Gaps that take more values than this to find are kept in the cache.
_MANY_VALUES = 2**26
# Of a trained model's features. Brains differ by less at their edges.
MOST_LACKING = 0.2
# The methods section finds the warning about gaps by these words.
GAPS_SAID = "are 0 or NaN in the data of subject"


class StudySpaces:
    """Nothing is read before a space is needed. A `fixed` one is a trained model's.

    Subjects with their own regions share only the regions' names; with their own meshes, only the
    vertices. What is noted on the way goes into `findings`.
    """

    def __init__(self, runs: Sequence[Run], settings: Settings, fixed: Space | None = None) -> None:
        self._settings, self._common, self.findings = settings, fixed, Findings()
        self._runs, self._runs_of = runs, defaultdict(list)
        for run in runs:
            self._runs_of[run.subject].append(run)
        self._own_options = [name for name in own_options(settings) if name != "atlas"]
        self._parcels: dict[str, ParcellatedSpace] = {}
        self._own: dict[str, Space] = {}
        self._lock, self._is_checked = threading.RLock(), fixed is None

    @property
    def common(self) -> Space:
        with self._lock:
            if self._common is None:
                self._common = self._built()
            elif not self._is_checked:
                self._check_covered(self._common)
                self._is_checked = True
            return self._common

    def of(self, subject: str) -> Space:
        """It has the columns of the common space."""
        if not self._own_options:
            return self.common
        with self._lock:
            if subject not in self._own:
                self._own[subject] = self._like_common(subject)
            return self._own[subject]

    def _built(self) -> Space:
        first, *others = self._runs_of
        if not (others and set(self._own_options) - {"mesh"}):
            return self._of_runs(self._runs, self._filled(first))
        if self._settings.parcellate is None:
            raise InputError(
                f"With {SUBJECT} in {listed(map(flag, self._own_options))}, each subject has other "
                "features, which no one decoder fits. Add --within subject; or --parcellate, for "
                "the regions' means."
            )
        each = {subject: self._parcels_of(subject).names for subject in self._runs_of}
        names = dict.fromkeys(name for own in each.values() for name in own)
        lacking = {name: [s for s, own in each.items() if name not in own] for name in names}
        if gone := [f"{name} (subject {listed(who, 3)})" for name, who in lacking.items() if who]:
            said = f"Left out for everyone, since some subjects lack them: {listed(gone, 8)}."
            if len(gone) == len(names):
                raise InputError(f"No region is left. {said} Name the regions alike in all.")
            self.findings.warn(f"{said} To keep them, use --exclude-subjects or --within subject.")
        return RegionSpace(tuple(name for name in names if not lacking[name]))

    def _like_common(self, subject: str) -> Space:
        common = self.common
        if isinstance(common, SurfaceSpace) and "mesh" in self._own_options:
            paths = [own_file(path, subject, "mesh") for path in self._settings.mesh]
            return replace(common, meshes=read_meshes(paths, common.axis))
        if type(common) is not RegionSpace or self._settings.parcellate is None:
            return common
        own = self._parcels_of(subject)
        members = dict(zip(own.names, own.members, strict=True))
        if absent := [name for name in common.names if name not in members]:
            raise InputError(
                f"Subject {subject} lacks {listed(absent, 5)}, which the model needs. Leave the "
                "subject out with --exclude-subjects."
            )
        dense = own.dense
        if isinstance(dense, VolumeSpace):  # what lies outside the brain is not the same in all
            dense = replace(dense, outside=dense.outside[:0])
        return parcellated(dense, {name: members[name] for name in common.names})

    def _parcels_of(self, subject: str) -> ParcellatedSpace:
        if subject not in self._parcels:
            space = self._of_runs(self._runs_of[subject], self._filled(subject))
            assert isinstance(space, ParcellatedSpace)
            self._parcels[subject] = space
        return self._parcels[subject]

    def _filled(self, subject: str) -> Settings:
        if not self._own_options:
            return self._settings
        settings = for_subject(self._settings.replace(atlas=None), subject)
        check_files(self._runs_of[subject], settings, self.findings)
        self.findings.problems.raise_any()
        return settings.replace(atlas=self._settings.atlas)

    def _of_runs(self, runs: Sequence[Run], settings: Settings) -> Space:
        space = self._covered(build_space(runs, settings, self.findings), runs)
        if settings.parcellate:
            given = self._settings.parcellate
            owner = (runs[0].subject, given) if given and is_own(given) else None
            regions = chosen_regions(space, settings.parcellate, settings, self.findings, owner)
            return parcellated(space, regions)
        if settings.top and settings.rank_by and not settings.regions_atlas:  # else by region
            every = np.arange(space.n_features)
            top = highest(space, {"the mask": every}, settings.top, settings.rank_by, self.findings)
            return space.masked(np.isin(every, top["the mask"]))
        return space

    def _covered(self, space: Space, runs: Sequence[Run]) -> Space:
        """Without the features that any of the runs lacks."""
        gaps = self._gaps(space, runs)
        lacking = np.unpackbits(np.bitwise_or.reduce(list(gaps.values())), count=space.n_features)
        if not lacking.any():
            return space
        counts = {name: int(np.bitwise_count(own).sum()) for name, own in gaps.items()}
        files = {run.subject: run.bold.name for run in reversed(runs)}
        worst = sorted(filter(counts.get, counts), key=counts.__getitem__, reverse=True)
        who = listed((f"{name} ({counts[name]:,}; {files[name]})" for name in worst), 5)
        said = (
            f"{lacking.sum():,} of the {counted(space.n_features, space.feature_noun)} "
            f"{GAPS_SAID} {who}"
        )
        if lacking.all():
            raise InputError(
                f"{said}, so none is left. Give unthresholded maps, or use --exclude-subjects."
            )
        if isinstance(space, RegionSpace):
            said += f": {listed((space.names[k] for k in np.flatnonzero(lacking)), 8)}"
        everyone = " for everyone" if len(gaps) > 1 else ""
        self.findings.warn(f"{said}. They are left out{everyone}.")
        return space.masked(lacking == 0)

    def _check_covered(self, space: Space) -> None:
        """A trained model needs all its features, so only small gaps can be passed over."""
        if space.origin == "none" or (type(space) is RegionSpace and self._settings.parcellate):
            return
        dense = space.dense if isinstance(space, ParcellatedSpace) else space
        for subject, packed in self._gaps(dense, self._runs).items():
            lacking = np.unpackbits(packed, count=dense.n_features)
            features = counted(dense.n_features, dense.feature_noun)
            said = f"Subject {subject} is 0 or NaN in {lacking.sum():,} of the model's {features}"
            regions = []
            if isinstance(space, ParcellatedSpace):
                pairs = zip(space.names, space.members, strict=True)
                regions = [name for name, members in pairs if lacking[members].mean() > 0.5]
            elif isinstance(space, RegionSpace):
                regions = list(compress(space.names, lacking))
            said += f", and so lacks {listed(regions, 5)}" if regions else ""
            if max(lacking.mean(), len(regions) / space.n_features) > MOST_LACKING:
                raise InputError(
                    f"{said} ({self._runs_of[subject][0].bold}). Leave the subject out with "
                    "--exclude-subjects, or train a model within a --mask of what they have."
                )
            if lacking.any():
                self.findings.warn(f"{said}. The model gets 0 there.")

    def _gaps(self, space: Space, runs: Sequence[Run]) -> dict[str, Array]:
        threads = self._settings.threads or resources.default_threads()
        if coverage.values_searched(runs) <= _MANY_VALUES:
            return coverage.gaps_of(space, runs, threads)
        identity = cache(lambda files, axis: image_identity(Image(files, axis, 1)))
        sources = []
        for run in runs:
            with unchanged(run):
                images = [
                    (identity(i.files, i.axis), i.first_volume, sorted(i.blank)) for i in run.images
                ]
            sources.append((run.subject, run.session, run.name, images))
        kept = Cache.of(self._settings)
        path = kept.path(key_of(("gaps", space.digest, sources)))

        def search() -> tuple[Entry, Array]:
            return Entry(path.stem, 0, 0), np.array(
                [*coverage.gaps_of(space, runs, threads).values()]
            )

        kept.ensure(path, search, [file for run in runs for file in run.files])
        subjects, width = dict.fromkeys(run.subject for run in runs), -(-space.n_features // 8)
        file = RunFile(0, str(path), seal_of(path), len(subjects), width, "u1")
        return dict(
            zip(subjects, read_rows(file, range(len(subjects)), slice(0, width)), strict=True)
        )
