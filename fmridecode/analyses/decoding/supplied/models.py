"""A user's fitted Keras model or estimator, as a `Decoder`."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from fmridecode.config.models import CLASSICAL, FROM_PYTHON
from fmridecode.config.settings import Settings
from fmridecode.decoders.base import Decoder, Training
from fmridecode.decoders.calibration import Calibrated
from fmridecode.decoders.catalogue import decoder_class
from fmridecode.errors import InputError, listed
from fmridecode.records import Array
from fmridecode.samples.base import Samples
from fmridecode.study.study import Loader, Study


@dataclass(frozen=True, eq=False)
class Supplied(Decoder):
    """A decoder that is fitted already, in the place of one that a job would fit."""

    fitted: Decoder
    # The settings under which its file is loaded.
    settings: dict[str, Any]

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.fitted.name

    @property
    def kind(self) -> str:  # type: ignore[override]
        return (self.fitted.inner if isinstance(self.fitted, Calibrated) else self.fitted).kind

    @property
    def model(self) -> Any:
        return self.fitted.model

    def fit(self, training: Training) -> Self:
        return self.fitted  # type: ignore[return-value]

    def predict(self, samples: Samples) -> Array:
        return self.fitted.predict(samples)

    def save(self, folder: Path) -> Path | None:
        return self.fitted.save(folder)

    def load(self, folder: Path, settings: Any) -> Any:  # type: ignore[override]
        return decoder_class(self.kind).load(folder, settings)


def supplied(model: Any, study: Study, loader: Loader | None) -> Supplied:
    """Refuse a model that is not fitted, or not to samples like the study's."""
    keras = sys.modules.get("keras")
    if keras and isinstance(model, keras.Model):
        return _of_net(model, study, loader)
    if isinstance(model, type) or not (hasattr(model, "predict") and hasattr(model, "get_params")):
        raise InputError(
            "`model` is a fitted Keras model or scikit-learn estimator, not a "
            f"{type(model).__name__}. To have one fitted, use fd.train(model=...)."
        )
    _check_estimator(model, study, loader)
    estimator = decoder_class("estimator").checked(model, study.target)
    own = getattr(model, "decoder_", None)  # of `fd.Classifier` or `fd.Regressor`
    if isinstance(own, Decoder) and own.name in CLASSICAL:
        return Supplied(own, {"model": own.name})
    if isinstance(own, Decoder) and own.is_iterative and model.study is not None:
        return _of_net(own.model, study, loader)
    return Supplied(estimator, {"model": FROM_PYTHON})


def _check_estimator(model: Any, study: Study, loader: Loader | None) -> None:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    name, size = type(model).__name__, study.samples.through(loader).space.n_features
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise InputError(f"The {name} is not fitted. Fit it, or use fd.train(model=...).") from None
    if (own := getattr(model, "n_features_in_", size)) != size:
        raise InputError(
            f"The {name} was fitted to {own:,} features, and the study has {size:,}. Fit it to the "
            "rows of Study.arrays(), and give any loader here too."
        )
    classes = np.asarray(getattr(model, "classes_", study.classes)).tolist()
    if study.target.kind == "classes" and classes not in (
        study.classes,
        [*range(len(study.classes))],
    ):
        raise InputError(
            f"The {name} knows the classes {listed(map(str, classes))}, and the study has "
            f"{listed(study.classes)}. Fit it to the y of Study.arrays()."
        )


def _of_net(model: Any, study: Study, loader: Loader | None) -> Supplied:
    """Its input's shape tells whether it reads blocks or slices."""
    import keras
    from keras.activations import sigmoid

    from fmridecode.decoders.neural.borrowed import BorrowedNet
    from fmridecode.nets.catalogue import build_net

    if not model.built:
        raise InputError(f"The model {model.name} is not built, and so not fitted. Call its fit.")
    inputs = getattr(model, "inputs", None) or []
    is_2d = bool(inputs) and loader is None and len(inputs[0].shape) == 4
    settings: dict[str, Any] = {"model": FROM_PYTHON, "cnn": "2d" if is_2d else "3d"}
    with study.samples.through(loader).flow(False, cnn=settings["cnn"], prefetch=0) as flow:
        shape = flow.sample_shape

    def given(sample_shape: Any, n_outputs: int) -> Any:
        if n_outputs == 1 or getattr(model.layers[-1], "activation", None) is not sigmoid:
            return model
        # Each class's own probability. The softmax of their logarithms makes them sum to 1.
        sample = keras.Input(sample_shape)
        return keras.Model(sample, keras.ops.log(model(sample) + 1e-30))

    given.__name__ = model.name
    net = build_net(shape, len(study.target.outputs), given)
    return Supplied(replace(BorrowedNet.of(Settings(**settings)), net=net), settings)
