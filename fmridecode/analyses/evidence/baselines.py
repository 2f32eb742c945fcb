"""Baselines: classical decoders, tuned as they would be as the model, and the untrained net."""

from __future__ import annotations

from typing import Any

import pandas as pd

from fmridecode.config.models import CLASSICAL, CONNECTIVITY
from fmridecode.config.panels import flag
from fmridecode.config.settings import EvidenceSettings, Settings
from fmridecode.decoders.base import Decoder
from fmridecode.decoders.catalogue import classical_decoder
from fmridecode.decoders.connectivity import FEWEST_VOLUMES
from fmridecode.errors import InputError, listed
from fmridecode.inference.exchangeability import Exchangeability
from fmridecode.inference.metrics import paired_differences
from fmridecode.targets.base import Target
from fmridecode.targets.catalogue import MEASURES

UNTRAINED = "untrained"
_VOLUMES_FOR_CONNECTIVITY = 8


def chosen(names: list[str], known: Any, setting: str) -> list[str]:
    names = list(dict.fromkeys(name.lower() for name in names if name.lower() != "none"))
    if unknown := sorted(set(names) - set(known)):
        raise InputError(
            f"{flag(setting)} has no {listed(unknown)}. Choose from: {listed(known)}, or none."
        )
    return names


def baseline_names(
    settings: Settings, target: Target, model: Decoder, blocks: list[int]
) -> list[str]:
    """By default, those that suit the job; one that the user names must. The model is none of them.

    `blocks` are the windows' lengths. A loader's samples have none.
    """
    names = chosen(settings.baselines, [*CLASSICAL, UNTRAINED], "baselines")
    has_time = bool(blocks) and min(blocks) >= FEWEST_VOLUMES
    if are_usual(settings):
        names = list(target.baselines)
        is_long = has_time and max(blocks) >= _VOLUMES_FOR_CONNECTIVITY
        # Correlations within a window would keep the covariates, and so have an unfair lead.
        if is_long and not settings.covariates:
            names.append(CONNECTIVITY)
        # Calibrated, it would be one more net for every subject.
        if model.is_iterative and not settings.calibrate:
            names.append(UNTRAINED)
    if CONNECTIVITY in (*names, settings.model) and not has_time:
        raise InputError(
            f"connectivity needs windows of at least {FEWEST_VOLUMES} volumes, and no loader. "
            "Raise --block, or drop it."
        )
    if CONNECTIVITY in names and settings.covariates:
        raise InputError("--covariates cannot be removed from the baseline connectivity. Drop it.")
    if UNTRAINED in names and not model.is_iterative:
        raise InputError(
            f"The baseline `untrained` is of a net, and {model.name} is none. Drop it."
        )
    for name in set(names) - {UNTRAINED}:
        classical_decoder(name, target, settings.class_weights)  # refuses another kind of target
    return [name for name in names if name != settings.model or settings.fixes_regularisation]


def are_usual(settings: Settings) -> bool:
    return settings.baselines == EvidenceSettings().baselines


def differences(
    ours: pd.DataFrame, theirs: pd.DataFrame, design: Exchangeability
) -> dict[str, Any]:
    """The entries of a baseline that give the model's lead over it, in each measure."""
    entries: dict[str, Any] = {}
    for name, (difference, interval) in paired_differences(ours, theirs, design).items():
        key = MEASURES[name].difference_key
        entries |= {key: difference, f"{key}_interval": interval}
    return entries
