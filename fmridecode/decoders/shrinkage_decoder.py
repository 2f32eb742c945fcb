"""`ShrinkageDecoder`: `--model lda` with a `--shrinkage`, which leaves nothing to tune."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from fmridecode._runtime.threads import one_blas_thread
from fmridecode.config.values import Shrinkage
from fmridecode.decoders.array_files import save_arrays, stored_arrays
from fmridecode.decoders.base import Retrainer, Training
from fmridecode.decoders.calibration import inner_scores
from fmridecode.decoders.linear.decoder import LinearModel, LinearModelDecoder, solver_of
from fmridecode.decoders.linear.resampling import ResampledWeights
from fmridecode.decoders.shrinkage import check_memory, shrinkage_lda
from fmridecode.records import Array
from fmridecode.samples.base import Samples, stacked
from fmridecode.samples.nuisance import nuisance_of, regressed
from fmridecode.spaces.base import Space
from fmridecode.targets.base import Target, weights_of


@dataclass(frozen=True, eq=False)
class ShrinkageDecoder(LinearModelDecoder):
    """It holds every window's mean in memory. Its `model` takes the rows of `Study.arrays`."""

    shrinkage: Shrinkage
    balanced: bool = True
    fitted: LinearModel | None = None

    name = "lda"
    kind = "shrinkage"

    @classmethod
    def checked(cls, shrinkage: Shrinkage, target: Target, balanced: bool) -> Self:
        solver_of(cls.name, target)
        return cls(shrinkage, balanced)

    def fit(self, training: Training) -> Self:
        known = training.known
        model = self._model_of(_rows(known), known.y, known.target.strata(known.y))
        return replace(self, fitted=model.of_features(known.space.public_order))

    @property
    def model(self) -> LinearModel:
        assert self.fitted is not None
        return self.fitted

    def shuffled_scores(self, samples: Samples, seeds: range) -> list[Array]:
        return self.model.shuffled_scores(_rows(samples), seeds)

    def held_out_scores(self, training: Training) -> tuple[Samples, Array] | None:
        return inner_scores(training.known, lambda part: self.fit(Training.on(part)))

    def retrainer(self, train: Samples, test: Samples) -> Retrainer:
        """Ledoit and Wolf's shrinkage is estimated anew each time."""
        learned, tested = _rows(train), _rows(test)

        def scores(y: Array, strata: Array) -> Array:
            return self._model_of(learned, y, strata)(tested)

        return Retrainer(np.arange(len(train)), np.arange(len(test)), scores)

    def resampled_weights(
        self, samples: Samples, halves: Iterable[Array], step: Callable[[], None]
    ) -> ResampledWeights:
        """Each half is a whole fit, since the shrinkage depends on each feature's own variance."""
        rows, target, nuisance = _rows(samples), samples.target, nuisance_of(samples.table)

        def fit(chosen: Array) -> Array:
            regressors, y = None if nuisance is None else nuisance[chosen], samples.y[chosen]
            own = regressed(rows[chosen], regressors, np.arange(len(chosen)))
            weights = self._model_of(own, y, target.strata(y)).weights[:, 0]
            return target.decisions(weights, np.zeros(1))

        whole = fit(np.arange(len(samples)))
        count, total, squares = 0, np.zeros_like(whole), np.zeros_like(whole)
        for half in halves:
            gap = fit(half) - whole
            count, total, squares = count + 1, total + gap, squares + gap**2
            step()
        variance = np.maximum(squares - total**2 / count, 0) / (count - 1)
        return ResampledWeights(whole, whole + total / count, np.sqrt(variance))

    def save(self, folder: Path) -> Path:
        return save_arrays(folder, {"weights": self.model.weights, "bias": self.model.bias})

    @classmethod
    def load(cls, folder: Path, settings: Any) -> Self:
        with stored_arrays(folder) as stored:
            model = LinearModel(stored["weights"], stored["bias"])
        return cls(settings.shrinkage, settings.class_weights, model)

    @one_blas_thread()
    def _model_of(self, rows: Array, y: Array, strata: Array) -> LinearModel:
        weights, sizes = weights_of(strata, self.balanced), np.array([rows.shape[1]])
        fit = shrinkage_lda(rows[None], y, weights, self.shrinkage, sizes)
        return LinearModel(fit.weights[0][:, None], (fit.bias - fit.centre @ fit.weights)[0, 0])

    def _in_stored_order(self, space: Space) -> LinearModel:
        return self.model.of_features(np.argsort(space.public_order))


def _rows(samples: Samples) -> Array:
    check_memory(len(samples), samples.space.n_features)
    return stacked(samples.means(), len(samples))
