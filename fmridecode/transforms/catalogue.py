"""The transforms, in the order in which they are applied. Each is asked for by its setting."""

from __future__ import annotations

from collections.abc import Sequence

from fmridecode.config.settings import Settings
from fmridecode.inference.folds import Fold
from fmridecode.samples.base import Samples
from fmridecode.transforms.alignment.hyperalignment import Hyperalignment
from fmridecode.transforms.base import Transform
from fmridecode.transforms.covariates import CovariateRegression

TRANSFORMS: dict[str, type[Transform]] = {
    kind.name: kind for kind in (Hyperalignment, CovariateRegression)
}


def asked_for(settings: Settings) -> list[type[Transform]]:
    return [kind for name, kind in TRANSFORMS.items() if getattr(settings, name)]


def check_transforms(settings: Settings, samples: Samples) -> None:
    for kind in asked_for(settings):
        kind.check(settings, samples)


def transforms_for(settings: Settings, samples: Samples, folds: Sequence[Fold]) -> list[Transform]:
    return [kind.of(settings, samples, folds) for kind in asked_for(settings)]
