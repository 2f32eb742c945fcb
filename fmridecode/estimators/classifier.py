"""`Classifier`: any of our decoders of classes, for scikit-learn's pipelines and searches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from fmridecode.errors import InputError
from fmridecode.estimators.base import DecoderEstimator
from fmridecode.records import Array
from fmridecode.targets.classes import Classes


@dataclass(eq=False, repr=False)
class Classifier(ClassifierMixin, DecoderEstimator):
    """A decoder of classes as a scikit-learn estimator. `None` means the default of `train`.

    Attributes:
        model: A classical decoder, a net's name, or a function that builds a net.
        study: The study that `X` is from. Its space gives a net its grid or mesh, and lets a
            linear decoder choose a smoothing.
        alpha: Ridge's penalty. By default it is tuned.
        class_weights: Make every class count the same.
        seed: The seed of a net's validation rows, order and weights.
        cnn: As in `train`, like all that follow, which only a net takes.
        width: The net's width, as its card defines it.
        depth: Layers, stages or modules.
        dropout: The dropout rate.
        epochs: The most epochs.
        batch_size: Samples per step.
        patience: Stop after this many epochs without gain.
        validation_share: The share of the groups, or of the rows, that chooses the epoch.
        learning_rate: The first learning rate.
        weight_decay: An L2 penalty.
        loss: A Keras loss, or its name.
        optimizer: A Keras optimizer, or its name.
        callbacks: Keras callbacks.
        shrinkage: LDA's, as in scikit-learn: "auto" for Ledoit and Wolf's, or a share from 0 to 1.
            By default it is tuned.

    Example:
        >>> from sklearn.model_selection import cross_val_score
        >>> study = fd.open_study("study")
        >>> X, y, groups = study.arrays()
        >>> cross_val_score(fd.Classifier("lda", study), X, y, cv=study.cv(3)).mean()
    """

    model: Any = "lda"
    shrinkage: float | str | None = None

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the decoder, which tunes itself in inner folds of these rows.

        Args:
            X: The rows of `Study.arrays`. Only with its `keep_time` do they hold coupling.
            y: Their classes.
            groups: The subjects or runs that the inner folds keep whole. Without them, those
                folds are of consecutive rows.

        Returns:
            This estimator.

        Raises:
            InputError: A parameter or the shape of `X` is at fault, or there is only one class.
        """
        X, y = self._checked(X, y)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"y has only one class, {self.classes_[0]}, and decoding needs two.")
        target = Classes(tuple(map(str, range(len(self.classes_)))))
        self._fit(X, numbers.astype(str), groups, target)
        return self

    def predict(self, X: Any) -> Array:
        """Tell each sample's class.

        Args:
            X: Samples of the shape that `fit` had.

        Returns:
            One of `classes_` for each.
        """
        numbers = self._scores(X).argmax(axis=1)
        return self.classes_[numbers]

    def predict_proba(self, X: Any) -> Array:
        """Give the classes' probabilities, as in a result's predictions.

        Args:
            X: Samples of the shape that `fit` had.

        Returns:
            A row for each sample, in the order of `classes_`.
        """
        scores = self._scores(X)
        return self._target.answers(scores)

    def decision_function(self, X: Any) -> Array:
        """Give each class's score less the mean of the others'.

        Args:
            X: Samples of the shape that `fit` had.

        Returns:
            A row for each sample; or, of two classes, only the second's.
        """
        scores = self._scores(X)
        decisions = self._target.decisions(scores, np.zeros(1))
        return decisions[:, 1] if len(self.classes_) == 2 else decisions
