"""The four classical decoders. Each minimises its weighted loss plus `alpha` × squared weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fmridecode.decoders.linear.components import Components
from fmridecode.records import Array
from fmridecode.targets.classes import Classes

# For each penalty in turn, coefficients on the components and the intercepts.
Path = Iterator[tuple[Array, Array]]
Loss = Callable[[Array, Array], tuple[Array, Array]]

# Along a path of penalties, each fit has a warm start, and a rough optimum will do.
_ROUGH_STEPS, _EXACT_STEPS = 30, 2000
# Errors within this many standard deviations of the target cost a regression SVM nothing.
SVR_EPSILON = 0.1


def ridge(parts: Components, y: Array, alphas: Sequence[float]) -> Path:
    mean = np.average(y, axis=0, weights=parts.weights)
    along = parts.scores.T @ ((y - mean) * parts.weights[:, None])
    return ((along / (parts.strengths + alpha)[:, None], mean) for alpha in alphas)


def lda(parts: Components, y: Array, alphas: Sequence[float]) -> Path:
    """Shrinkage LDA, by Woodbury's identity: within-class scatter is total less between-class."""
    members = y * parts.weights[:, None]
    sizes = np.maximum(members.sum(axis=0), 1e-12)
    means = parts.scores.T @ members / sizes
    for alpha in alphas:
        damped = means / (parts.strengths + alpha)[:, None]
        overlap = means.T @ damped
        inner = np.linalg.solve(np.eye(len(sizes)) - sizes[:, None] * overlap, np.eye(len(sizes)))
        coefficients = sizes.sum() * damped @ inner
        yield coefficients, np.log(sizes / sizes.sum()) - (means * coefficients).sum(axis=0) / 2


def _descend(loss: Loss, parts: Components, y: Array, alphas: Sequence[float]) -> Path:
    """L-BFGS, for which the components' strengths are a nearly perfect preconditioner."""
    from scipy.optimize import minimize

    design = np.column_stack([parts.scores, np.ones(len(y))])
    solution = np.zeros((design.shape[1], y.shape[1]))
    steps = _ROUGH_STEPS if len(alphas) > 1 else _EXACT_STEPS

    def objective(flat: Array, penalty: Array, unit: Array) -> tuple[float, Array]:
        trial = flat.reshape(solution.shape) * unit
        losses, slopes = loss(design @ trial, y)
        gradient = design.T @ (slopes * parts.weights[:, None]) + penalty * trial
        return parts.weights @ losses + (penalty * trial**2).sum() / 2, (gradient * unit).ravel()

    for alpha in alphas:
        penalty = np.append(np.full(len(parts.strengths), alpha), 0)[:, None]
        unit = np.append(parts.strengths + alpha, parts.weights.sum())[:, None] ** -0.5
        options = {"maxiter": steps, "ftol": 1e-12, "gtol": 1e-8}
        start = (solution / unit).ravel()
        optimum = minimize(objective, start, (penalty, unit), "L-BFGS-B", True, options=options)
        solution = optimum.x.reshape(solution.shape) * unit
        yield solution[:-1], solution[-1]


def _squared_hinge(scores: Array, y: Array) -> tuple[Array, Array]:
    """The squared hinge loss, of each class against the rest."""
    sign = 2 * y - 1
    short = np.maximum(1 - sign * scores, 0)
    return (short**2).sum(axis=1) / 2, -sign * short


def _squared_beyond_epsilon(scores: Array, y: Array) -> tuple[Array, Array]:
    excess = scores - y - np.clip(scores - y, -SVR_EPSILON, SVR_EPSILON)
    return (excess**2).sum(axis=1) / 2, excess


def svr(parts: Components, y: Array, alphas: Sequence[float]) -> Path:
    mean, spread = y.mean(), y.std() or 1.0
    for weights, bias in _descend(_squared_beyond_epsilon, parts, (y - mean) / spread, alphas):
        yield weights * spread, bias * spread + mean


@dataclass(frozen=True)
class Solver:
    solve: Callable[[Components, Array, Sequence[float]], Path]
    closed_form: bool


# By the kind of target, and then by name.
SOLVERS = {
    "classes": {
        "lda": Solver(lda, True),
        "svm": Solver(partial(_descend, _squared_hinge), False),
        "ridge": Solver(ridge, True),
        "logistic": Solver(partial(_descend, Classes(()).loss), False),
    },
    "continuous": {
        "svm": Solver(svr, False),
        "ridge": Solver(ridge, True),
    },
}
