"""`Places`: where a question looks, in each subject. It knows nothing of what is asked there."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from fmridecode.analyses.neighbourhoods.members import Neighbourhoods
from fmridecode.records import WHOLE_MASK, Array
from fmridecode.sources.own_files import own_options
from fmridecode.spaces.base import Space
from fmridecode.study.study import Study

# By their subjects, who are analysed alone; or the whole study, under `None`.
Studies = Mapping[Any, Study]


class Places(ABC):
    """Regions, searchlights or the whole mask. Constructing it refuses what the spaces rule out.

    An analysis has each of its studies `survey`ed, and then `settle`s on those that are left.
    """

    noun: ClassVar[str]

    def __init__(self, whole: Study) -> None:
        self.whole, self.warnings = whole, list[str]()
        # Whether each subject keeps their own grid, mask and coverage.
        self.has_own_spaces = bool(whole.settings.within)
        self.studies: Studies = {}
        # Only the last is kept: a whole brain's take 100 MB, and tasks come subject by subject.
        self.of = lru_cache(1)(self._of)

    def survey(self, study: Study) -> None:  # noqa: B027
        """Look at the whole study, or at one subject's. Refusing that skips the subject."""

    def settle(self, studies: Studies) -> None:
        self.studies = studies
        self.warnings += self.overview.warnings

    @abstractmethod
    def _of(self, subject: str | None) -> Neighbourhoods:
        """A subject's neighbourhoods. Common ones keep their order, and a missing one is empty."""

    @cached_property
    def overview(self) -> Neighbourhoods:
        """The neighbourhoods that the result records and draws."""
        return self.of(next(iter(self.studies)))

    @property
    def space(self) -> Space:
        """The space that the result records."""
        return self.overview.as_space()

    @property
    def are_common(self) -> bool:
        """Whether a place means the same in every subject, so that there is a group."""
        return True

    def count(self, subject: str | None) -> int:
        return len(self.overview)

    @property
    def sizes(self) -> Array:
        """The neighbourhoods' numbers of features."""
        return self.overview.sizes

    def inputs(self) -> dict[str, Any]:
        """For the fingerprint: what they depend on besides the studies' spaces."""
        return {}

    def described(self) -> dict[str, Any]:
        """Their entries of metrics.json."""
        return {
            "n_neighbourhoods": len(self.overview),
            "sizes": np.percentile(self.sizes, [0, 50, 100]).astype(int).tolist(),
            "feature": self.overview.space.feature_noun,
        }

    def save_mask(self, folder: Path) -> None:
        """Save the mask, unless each subject has their own."""
        if self.are_common and not set(own_options(self.whole.settings)) - {"mesh"}:
            self.overview.space.save_mask(folder)


class WholeMask(Places):
    """One region, of all of a study's features."""

    noun = "region"

    def survey(self, study: Study) -> None:
        study.space  # noqa: B018  # building it may refuse

    def _of(self, subject: str | None) -> Neighbourhoods:
        space = self.studies[subject].space
        return Neighbourhoods.of(space, {WHOLE_MASK: np.arange(space.n_features)}, [WHOLE_MASK])

    @property
    def space(self) -> Space:
        return self.overview.space

    @property
    def sizes(self) -> Array:
        return np.array([study.space.n_features for study in self.studies.values()])

    def save_mask(self, folder: Path) -> None:
        if len({study.space.digest for study in self.studies.values()}) == 1:
            super().save_mask(folder)
