"""Baselines: the classical decoders, tuned as they would be as the model, on its own folds."""

from __future__ import annotations

from typing import Any

import pandas as pd

from fmridecode.config.models import CLASSICAL
from fmridecode.config.panels import flag
from fmridecode.config.settings import EvidenceSettings, Settings
from fmridecode.decoders.base import Decoder
from fmridecode.decoders.catalogue import classical_decoder
from fmridecode.errors import InputError, listed
from fmridecode.inference.exchangeability import Exchangeability
from fmridecode.inference.metrics import paired_differences
from fmridecode.targets.base import Target
from fmridecode.targets.catalogue import MEASURES


def chosen(names: list[str], known: Any, setting: str) -> list[str]:
    names = list(dict.fromkeys(name.lower() for name in names if name.lower() != "none"))
    if unknown := sorted(set(names) - set(known)):
        raise InputError(
            f"{flag(setting)} has no {listed(unknown)}. Choose from: {listed(known)}, or none."
        )
    return names


def baselines_for(settings: Settings, target: Target) -> dict[str, Decoder]:
    """The baselines by name, less the one that is the model itself."""
    names = chosen(settings.baselines, CLASSICAL, "baselines")
    if settings.baselines == EvidenceSettings().baselines:
        names = list(target.baselines)
    decoders = {name: classical_decoder(name, target, settings.class_weights) for name in names}
    itself = settings.model if settings.alpha is None else None
    return {name: decoder for name, decoder in decoders.items() if name != itself}


def differences(
    ours: pd.DataFrame, theirs: pd.DataFrame, design: Exchangeability
) -> dict[str, Any]:
    """The entries of a baseline that give the model's lead over it, in each measure."""
    entries: dict[str, Any] = {}
    for name, (difference, interval) in paired_differences(ours, theirs, design).items():
        key = MEASURES[name].difference_key
        entries |= {key: difference, f"{key}_interval": interval}
    return entries
