"""What the settings that an earlier release saved with a result are called, and mean, today."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from fmridecode._runtime.text import read_json
from fmridecode.errors import InputError

# Before format 3, weight decay was multiplied by the learning rate. Up to this, it did nothing.
_IDLE_WEIGHT_DECAY = 1e-4


def migrated(values: dict[str, Any], version: object) -> dict[str, Any]:
    """The settings of a result of this format, brought up to date."""
    if version not in (1, 2):
        return values
    values = dict(values)
    if values.get("model") == "resnet":
        values["model"] = "resnet18"
    if values.get("model") == "lda" and values.get("radius"):  # a searchlight then tuned it
        values["shrinkage"] = "tuned"
    if values.get("target") and values.get("baselines") == ["svm", "lda"]:  # then the default
        values["baselines"] = ["svm", "ridge"]
    if isinstance(decay := values.get("weight_decay"), float) and decay <= _IDLE_WEIGHT_DECAY:
        values["weight_decay"] = 0.0
    return values


def format_of_result(path: Path) -> object:
    """The format of the result whose settings this file holds, or `None` if it is no result's."""
    if path.name != "config.toml":
        return None
    try:
        return read_json(path.with_name("metrics.json")).get("format_version")
    except InputError:
        return None
