"""The names of the built-in nets, which can be checked without importing Keras."""

from __future__ import annotations

from fmridecode.errors import InputError, did_you_mean, listed

MODELS = {
    "default": "A shallow CNN beside a linear discriminant",
    "linear": "Multinomial logistic regression",
    "hcp": "The published CNN for HCP tasks",
    "gru": "A CNN on each volume, then a GRU over them",
    "vgg": "VGG with 11, 13, 16 or 19 layers",
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "inception": "Inception v1 with two auxiliary heads",
}
ALIASES = ("resnet", "vgg11", "vgg13", "vgg16", "vgg19")


def check_model_name(model: str) -> None:
    known = [*MODELS, *ALIASES]
    if model.lower() not in known:
        raise InputError(
            f"No model '{model}'.{did_you_mean(model, known)} "
            f"Choose --model from {listed(known)}, or give FILE.py:FUNCTION."
        )
