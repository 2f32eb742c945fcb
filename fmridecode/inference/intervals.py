"""95% intervals: a jackknife over the test's units, widened to what its events allow."""

from __future__ import annotations

import numpy as np
from scipy.special import stdtrit

from fmridecode.records import Array

# Across folds, each run's noise enters twice: once as test data, and once through the models that
# test the others. For a linear decoder with no signal, that at most doubles the variance.
CROSS_VALIDATION_VARIANCE = 2.0
_Z = 1.959964


def jackknife_variance(left_out: Array) -> float:
    """Leave-one-out jackknife variance, from the estimates without each unit in turn."""
    return float((len(left_out) - 1) * left_out.var())


def t_reach(variance: float, n_units: int) -> float:
    """Half the width of a t interval. With few units, a bootstrap would be far too narrow."""
    return float(stdtrit(n_units - 1, 0.975) * np.sqrt(variance))


def wilson(share: float, trials: float) -> tuple[float, float]:
    """Wilson's score interval of a proportion."""
    centre = (share + _Z**2 / (2 * trials)) / (1 + _Z**2 / trials)
    reach = _Z * np.sqrt(share * (1 - share) * trials + _Z**2 / 4) / (trials + _Z**2)
    return float(centre - reach), float(centre + reach)
