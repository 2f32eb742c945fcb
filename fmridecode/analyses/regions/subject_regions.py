"""`SubjectRegions`: the atlas in each subject's own space, with the regions matched by name."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fmridecode.analyses.neighbourhoods.members import Neighbourhoods
from fmridecode.config.values import is_own
from fmridecode.errors import condensed, listed
from fmridecode.records import Array
from fmridecode.sources.images.atlases import KeptAtlas
from fmridecode.sources.listing import Findings
from fmridecode.sources.own_files import check_shared, for_subject, own_options
from fmridecode.sources.registration import check_template
from fmridecode.spaces.base import Space
from fmridecode.spaces.building import build_space, share_an_axis
from fmridecode.spaces.parcels import chosen_regions
from fmridecode.study.study import Study

Studies = Mapping[str | None, Study]


@dataclass(frozen=True)
class _Survey:
    """What is kept of a subject's regions, whose members would fill the memory in a large study."""

    sizes: dict[str, int]
    digest: str
    warnings: list[str]


class SubjectRegions:
    """A study here is the whole one, or that of a subject who is decoded alone."""

    def __init__(self, whole: Study) -> None:
        self._whole, self._findings = whole, Findings()
        self._shared: KeptAtlas | None = None
        if (atlas := whole.settings.atlas) is not None and not is_own(atlas):
            check_shared(atlas, "atlas", whole.subjects, self._findings)
            check_template(atlas, whole.runs, self._findings)
            self._shared = KeptAtlas(atlas, self._findings)
        self._surveys: dict[str, _Survey] = {}
        self._last: tuple[Space, dict[str, Array]] | None = None

    def add(self, study: Study) -> None:
        regions = self._in(study, study.space, findings := Findings())
        digest = hashlib.sha256(repr([*regions]).encode())
        for members in regions.values():
            digest.update(members.astype("<i4").tobytes() + b"|")
        sizes = {name: len(members) for name, members in regions.items()}
        self._surveys[study.subjects[0]] = _Survey(sizes, digest.hexdigest(), findings.warnings)
        self._last = study.space, regions

    def of(self, study: Study, names: Sequence[str]) -> Neighbourhoods:
        if self._last and self._last[0] is study.space:
            regions = self._last[1]
        else:
            regions = self._in(study, study.space, Findings())
        return _neighbourhoods(study.space, regions, names)

    def digests(self, studies: Studies) -> list[str]:
        return [survey.digest for survey in self._of_each(studies)]

    def sizes(self, studies: Studies) -> Array:
        return np.array([size for own in self._of_each(studies) for size in own.sizes.values()])

    def overview(self, studies: Studies) -> Neighbourhoods:
        """Every region that any subject has, on the group's mask or else in the fullest subject."""
        surveys = dict(zip(studies, self._of_each(studies), strict=True))
        fullest = max(surveys, key=lambda subject: len(surveys[subject].sizes))
        names = [
            *dict.fromkeys(n for own in (surveys[fullest], *surveys.values()) for n in own.sizes)
        ]
        whole = self._whole
        warnings = self._findings.warnings + [w for own in surveys.values() for w in own.warnings]
        is_alike = len(studies) > 1 and not own_options(whole.settings) and whole.runs[0].image
        if is_alike and share_an_axis(whole.runs):
            space = build_space(whole.runs, whole.settings, Findings())
            shown = _neighbourhoods(space, self._in(whole, space, Findings()), names)
        else:
            shown = self.of(studies[fullest], names)
        for name in names:
            if lacking := [subject for subject, own in surveys.items() if name not in own.sizes]:
                warnings.append(
                    f"The region {name} is missing for subject {listed(lacking, 5)}, so its "
                    f"figures are of {len(surveys) - len(lacking)} of the {len(surveys)} subjects."
                )
        return replace(shown, warnings=condensed(dict.fromkeys(warnings)))

    def _of_each(self, studies: Studies) -> list[_Survey]:
        return [self._surveys[study.subjects[0]] for study in studies.values()]

    def _in(self, study: Study, space: Space, findings: Findings) -> dict[str, Array]:
        given, owner = self._whole.settings.atlas, None
        settings = for_subject(study.settings, study.subjects[0])
        assert settings.atlas is not None
        if given and is_own(given):
            owner = study.subjects[0], given
            check_template(settings.atlas, study.runs, findings)
        return chosen_regions(space, settings.atlas, settings, findings, owner, self._shared)


def _neighbourhoods(
    space: Space, regions: Mapping[str, Array], names: Sequence[str]
) -> Neighbourhoods:
    rows = [regions.get(name, np.empty(0, int)) for name in names]
    features, ends = np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    shape = (len(rows), space.n_features)
    members = sparse.csr_array((np.ones(len(features), bool), features, ends), shape=shape)
    return Neighbourhoods(space, members, list(names))
