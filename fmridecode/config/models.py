"""The one list of models, and what `--model` means. Keras is not needed to find out."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

from fmridecode.errors import InputError, did_you_mean, listed

# Those of the classical decoders that have nothing to tune.
OF_CLASS_MEANS = {"correlation": "correlation classifier", "gnb": "Gaussian naive Bayes"}
CONNECTIVITY = "connectivity"
CLASSICAL = {
    "lda": "shrinkage LDA",
    "svm": "linear SVM",
    "ridge": "ridge",
    "logistic": "logistic regression",
    **OF_CLASS_MEANS,
    CONNECTIVITY: "linear decoder of connectivity",
}
# What a result's settings call a model that only its user's own code can build.
FROM_PYTHON, TRANSFERRED = "custom", "transferred"


@dataclass(frozen=True)
class Architecture:
    """`builder` is a function in `fmridecode.nets`. The defaults describe a user's net."""

    about: str = ""
    builder: str = ""
    options: dict[str, int] = field(default_factory=dict)
    needs_grid: bool = False
    is_linear: bool = False
    # Whether its builder takes the space and the number of samples.
    fits_the_study: bool = False
    # Whether it trains on windows at every offset within their events.
    every_offset: bool = False
    # The L2 penalty that it is trained with, unless the settings give another.
    weight_decay: float = 0.0
    # The most epochs, where that is not the setting's default.
    epochs: int | None = None


NETS = {
    "default": Architecture(
        "A shallow CNN of response, power and coupling, and a linear path",
        "default.default",
        fits_the_study=True,
        every_offset=True,
        epochs=10,
    ),
    "linear": Architecture("Multinomial logistic regression", "compact.linear", is_linear=True),
    "hcp": Architecture(
        "Yu Zhang's CNN for HCP tasks", "compact.hcp", needs_grid=True, weight_decay=1e-4
    ),
    "gru": Architecture(
        "A CNN on each volume, then a GRU over them", "compact.gru", needs_grid=True
    ),
    "vgg": Architecture("VGG with 11, 13, 16 or 19 layers", "deep.vgg", needs_grid=True),
    "resnet18": Architecture("ResNet-18", "deep.resnet", {"depth": 18}, needs_grid=True),
    "resnet50": Architecture("ResNet-50", "deep.resnet", {"depth": 50}, needs_grid=True),
    "inception": Architecture(
        "After Inception v1; two auxiliary heads", "deep.inception", needs_grid=True
    ),
}
ALIASES = {f"vgg{n}": replace(NETS["vgg"], options={"depth": n}) for n in (11, 13, 16, 19)}


@dataclass(frozen=True)
class ModelFile:
    """`FILE.py:FUNCTION`. It names code, which runs only when the user asks for it anew."""

    path: Path
    function: str

    @classmethod
    def parse(cls, model: str) -> ModelFile | None:
        path, colon, function = model.rpartition(":")
        return cls(Path(path).expanduser(), function) if colon else None

    def __str__(self) -> str:
        return f"{self.path}:{self.function}"


def traits_of(model: str) -> Architecture:
    return (NETS | ALIASES).get(model.lower(), Architecture())


def own_defaults(model: str) -> dict[str, int]:
    """The defaults that a model has of its own."""
    return {"epochs": epochs} if (epochs := traits_of(model).epochs) else {}


def architecture_of(model: str) -> Architecture:
    if (architecture := traits_of(model)).builder:
        return architecture
    if model in (FROM_PYTHON, TRANSFERRED):
        raise InputError(
            "These settings are of a model that came from its user's own code. Give it again, "
            "with fd.train(model=...) or --model FILE.py:FUNCTION."
        )
    if model.lower() in CLASSICAL:
        raise InputError(f"{model} is not a Keras net. Fit it with fd.train(model='{model}').")
    known = [*CLASSICAL, *NETS, *ALIASES]
    raise InputError(
        f"No model '{model}'.{did_you_mean(model, known)} "
        f"Choose --model from {listed(known)}, or give FILE.py:FUNCTION."
    )
