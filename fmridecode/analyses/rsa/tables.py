"""What `rsa` writes of its places, and how that is done for regions: as tables."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fmridecode.analyses.neighbourhoods.places import Places
from fmridecode.analyses.rsa.group_tests import Tested
from fmridecode.analyses.rsa.measurements import pairs_of
from fmridecode.analyses.rsa.models import ModelRdm
from fmridecode.analyses.rsa.scoring import MeanDistance, Scoring, model_pairs
from fmridecode.inference.corrections import CORRECTIONS
from fmridecode.inference.exchangeability import numbered
from fmridecode.inference.group_tests import mean_interval
from fmridecode.inference.ranking import defined_mean
from fmridecode.records import Array
from fmridecode.results.tables import crossed, save_in_parts
from fmridecode.runner.analysis import Answer
from fmridecode.study.study import Study

_VALUES_AT_ONCE, _ROWS_AT_ONCE = 2**21, 2**18


@dataclass(frozen=True, eq=False)
class Gathered:
    """`scores` has each subject's `Scoring.scores`. Subjects in their own spaces have no `fits`."""

    study: Study
    families: Array
    scores: Mapping[str, Array]
    fits: Tested | None
    comparisons: Tested | None
    # Of a subject: the RDMs that the tasks kept; and those of some places, computed anew.
    kept_rdms: Callable[[str], Array]
    rdms_at: Callable[[str, Array], Array]

    @property
    def p_column(self) -> str:
        return CORRECTIONS[self.study.settings.correction].column


@dataclass(frozen=True, eq=False)
class Outputs(ABC):
    places: Places
    scoring: Scoring

    def kept(self, rdms: Array) -> Array:
        """What a task saves of its RDMs."""
        return rdms

    def why_not_compared(self) -> str | None:
        """If there are too many models to test each against every other."""
        return None

    @abstractmethod
    def write(self, gathered: Gathered, folder: Path) -> Answer: ...

    def ceilings(self, rdms: Sequence[Array], families: Array) -> Array:
        """`Scoring.ceilings` of each subject's (places, pairs), a few places at a time."""
        step = 1 + _VALUES_AT_ONCE // (len(rdms) * rdms[0].shape[1])
        parts = (
            np.array([own[start : start + step] for own in rdms])
            for start in range(0, len(rdms[0]), step)
        )
        return np.concatenate([self.scoring.ceilings(part, families) for part in parts])

    def tables_of(
        self, names: list[str], rdms: list[Array], places: Array, gathered: Gathered, folder: Path
    ) -> dict[str, pd.DataFrame]:
        """Of some `places`, with their names and each subject's RDMs. It writes rdms.tsv itself."""
        assert gathered.fits is not None
        subjects, scoring, conditions = [*gathered.scores], self.scoring, gathered.study.classes
        step = 1 + _ROWS_AT_ONCE // (len(subjects) * rdms[0].shape[1])
        shares = [slice(start, start + step) for start in range(0, len(names), step)]

        def of(share: slice) -> Array:
            return np.stack([own[share] for own in rdms], axis=1)

        parts = (_long(of(own), conditions, region=names[own], subject=subjects) for own in shares)
        save_in_parts(folder / "rdms.tsv", ["region", "subject", "a", "b", "distance"], parts)
        means = np.concatenate([defined_mean(of(share), axis=1) for share in shares])
        scores = crossed(region=names, subject=subjects, model=scoring.names)
        scores[scoring.measure] = gathered.fits.values[:, places].transpose(1, 0, 2).ravel()
        group = crossed(region=names, model=scoring.names)
        figures = _figures(gathered.fits, places, gathered, scoring.measure, scoring.limits)
        group[list(figures)] = pd.DataFrame(figures)
        bounds = self.ceilings(rdms, gathered.families).reshape(-1, 2)
        group[["ceiling_low", "ceiling_high"]] = bounds
        if not (scoring.similarity.is_centred or isinstance(scoring, MeanDistance)):
            levels = np.array([own[1, places] for own in gathered.scores.values()])
            group["chance"] = defined_mean(levels, axis=0).ravel()
        group["n"] = group.pop("n")
        tables = {
            "scores": scores,
            "group": group,
            "mean_rdms": _long(means, conditions, region=names),
        }
        if isinstance(scoring, MeanDistance):
            del scores["model"], group["model"]
        if gathered.comparisons is not None:
            pairs = pd.DataFrame(model_pairs(scoring.names), columns=["a", "b"])
            figures = _figures(gathered.comparisons, places, gathered, "difference", (-2, 2))
            tables["comparisons"] = crossed(region=names).merge(pairs, "cross").assign(**figures)
        return tables


class RegionOutputs(Outputs):
    def write(self, gathered: Gathered, folder: Path) -> Answer:
        names = self.places.overview.names
        rdms = [gathered.kept_rdms(subject) for subject in gathered.scores]
        return Answer({}, self.tables_of(names, rdms, np.arange(len(names)), gathered, folder))


def models_table(models: Sequence[ModelRdm], conditions: list[str]) -> pd.DataFrame:
    means = np.array([model.mean for model in models])
    return _long(means, conditions, model=[model.name for model in models])


def _long(rdms: Array, conditions: list[str], **levels: Sequence[str]) -> pd.DataFrame:
    """A row for each distance. `levels` names the axes before that of the pairs."""
    keys, count = crossed(**levels).astype("category"), rdms.shape[-1]
    a, b = (
        pd.Categorical.from_codes(np.tile(side, len(keys)), conditions)
        for side in pairs_of(len(conditions))
    )
    repeated = keys.iloc[np.arange(len(keys)).repeat(count)].reset_index(drop=True)
    return repeated.assign(a=a, b=b, distance=rdms.ravel())


def _figures(
    tested: Tested, places: Array, gathered: Gathered, name: str, limits: tuple[float, float]
) -> dict[str, Array]:
    """The columns for each place and score: the mean, its t interval, p, and the subjects."""
    values, intervals = tested.values[:, places].reshape(len(tested.values), -1), []
    scale = np.abs(np.nan_to_num(values)).max() or 1  # a distance may be of any size
    for own in values.T / scale:
        has = np.isfinite(own)
        families = numbered(gathered.families[has])
        intervals.append(mean_interval(own[has], families, (-np.inf, np.inf)) or (np.nan, np.nan))
    low, high = np.clip(scale * np.transpose(intervals), *limits)
    return {
        name: defined_mean(values, axis=0),
        "low": low,
        "high": high,
        "p": tested.p[places].ravel(),
        gathered.p_column: tested.corrected[places].ravel(),
        "n": np.isfinite(values).sum(axis=0),
    }
