"""From `--model`, or an object that Python was given, to a decoder; and back from its files."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from fmridecode._runtime.text import require_content
from fmridecode.config.models import (
    CLASSICAL,
    CONNECTIVITY,
    OF_CLASS_MEANS,
    ModelFile,
    architecture_of,
)
from fmridecode.config.settings import Settings
from fmridecode.decoders.base import Decoder
from fmridecode.errors import InputError
from fmridecode.targets.base import Target

_CLASSES = {
    "linear": ("linear.decoder", "LinearDecoder"),
    "shrinkage": ("shrinkage_decoder", "ShrinkageDecoder"),
    "class_means": ("class_means", "ClassMeansDecoder"),
    "connectivity": ("connectivity", "ConnectivityDecoder"),
    "estimator": ("estimator", "EstimatorDecoder"),
    "neural": ("neural.decoder", "NeuralDecoder"),
}
_KINDS = {**dict.fromkeys(OF_CLASS_MEANS, "class_means"), CONNECTIVITY: "connectivity"}


def decoder_class(kind: str) -> Any:
    """Each kind brings its own libraries, so none is imported until it is used."""
    module, name = _CLASSES[kind]
    return getattr(import_module(f"fmridecode.decoders.{module}"), name)


def classical_decoder(
    name: str, target: Target, balanced: bool, alpha: float | None = None
) -> Decoder:
    decoder: Decoder = decoder_class(_KINDS.get(name, "linear")).checked(
        name, target, balanced, alpha
    )
    return decoder


def decoder_for(settings: Settings, target: Target, given: Any = None) -> Decoder:
    """`given` is a scikit-learn estimator, or a function that builds a Keras model."""
    if settings.alpha is not None and settings.model != "ridge":
        raise InputError("--alpha is the penalty of --model ridge. Add that, or drop --alpha.")
    if given is not None and not isinstance(given, type) and hasattr(given, "get_params"):
        return decoder_class("estimator").checked(given, target)
    if given is not None and (not callable(given) or hasattr(given, "fit")):
        raise InputError(
            "`model` is a name, an instance of a scikit-learn estimator, or a function "
            f"f(sample_shape, n_classes) that builds a new Keras model; not {given!r}."
        )
    if (shrinkage := settings.untuned_shrinkage) is not None:
        return decoder_class("shrinkage").checked(shrinkage, target, settings.class_weights)
    if settings.model in CLASSICAL:
        return classical_decoder(settings.model, target, settings.class_weights, settings.alpha)
    if (file := ModelFile.parse(settings.model)) is not None:
        require_content(file.path)
    elif given is None and settings.from_model is None:
        architecture_of(settings.model)
    return decoder_class("neural").of(settings, given)
