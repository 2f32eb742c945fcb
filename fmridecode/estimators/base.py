"""What `Classifier` and `Regressor` share: their parameters, and fitting a decoder to arrays."""

from __future__ import annotations

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from fmridecode._runtime.progress import announced, log
from fmridecode._runtime.threads import one_blas_thread
from fmridecode.config.applicability import unused_options
from fmridecode.config.models import own_defaults
from fmridecode.config.settings import OPTIONS
from fmridecode.decoders.base import Training
from fmridecode.decoders.calibration import fit_calibrated
from fmridecode.decoders.catalogue import decoder_for
from fmridecode.errors import InputError
from fmridecode.estimators.rows import ExactRows, Rows, with_validation
from fmridecode.records import Array
from fmridecode.runner.resolution import stated_in_call
from fmridecode.spaces.regions import flat_space
from fmridecode.study.study import Study
from fmridecode.targets.base import Target


@dataclass(eq=False, repr=False)
class DecoderEstimator(BaseEstimator):
    """A parameter that is `None` has the default of `train`."""

    model: Any = None
    study: Study | None = None
    alpha: float | None = None
    class_weights: bool | None = None
    seed: int | None = None
    cnn: str | None = None
    width: int | None = None
    depth: int | None = None
    dropout: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    patience: int | None = None
    validation_share: float | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    loss: Any = None
    optimizer: Any = None
    callbacks: Any = None

    def __getstate__(self) -> dict[str, Any]:
        """A study has open files and locks, and another process needs only its space."""
        return super().__getstate__() | {
            "study": self.study and SimpleNamespace(space=self.study.space)
        }

    def _checked(self, x: Any, y: Any, **checks: Any) -> tuple[Array, Array]:
        kinds = (np.float64, np.float32)
        return validate_data(self, x, y, allow_nd=True, dtype=kinds, ensure_min_samples=2, **checks)

    @one_blas_thread()
    def _fit(self, x: Array, labels: Any, groups: Any, target: Target) -> None:
        check_consistent_length(x, groups)
        space = flat_space(x.shape[1]) if self.study is None else self.study.space
        if x.ndim > 3 or x.shape[1] != space.n_features:
            raise InputError(
                f"X has the shape {x.shape}. Give the rows of study.arrays(), or windows of shape "
                f"(samples, features, time), with {space.n_features:,} features."
            )
        options = self.get_params(deep=False) | {"target": getattr(target, "column", None)}
        del options["study"]
        for name, model in {"alpha": "ridge", "shrinkage": "lda"}.items():  # a grid may mix them
            if self.model != model and options.pop(name, None) is not None:
                log.warning("The parameter %s has no effect: it needs model=%r.", name, model)
        settings, code = stated_in_call(None, options)
        settings = settings.or_else(**own_defaults(settings.model))
        decoder: Any = decoder_for(settings, target, code.model)
        for warning in unused_options(settings, "fit", OPTIONS, decoder.is_iterative):
            log.warning("%s", warning)
        samples = Rows.of_array(
            x, space, target, labels, None if groups is None else np.asarray(groups)
        )
        training = Training.on(samples)
        if decoder.is_iterative:
            decoder = replace(decoder, steering=code.steering)
            training = with_validation(samples, settings.validation_share, settings.seed)
        with announced(quiet=True):
            self.decoder_ = fit_calibrated(decoder, training, settings.class_weights)
        self._space, self._target, self._shape = space, target, x.shape[1:]

    def _scores(self, x: Any) -> Array:
        check_is_fitted(self, "decoder_")
        x = validate_data(self, x, reset=False, allow_nd=True, dtype=(np.float64, np.float32))
        if x.shape[1:] != self._shape:
            raise InputError(f"X has samples of shape {x.shape[1:]}, and `fit` had {self._shape}.")
        return self.decoder_.predict(ExactRows.of_array(x, self._space, self._target))
