"""Whether a person's film is the group's, and starts at the same moment."""

from __future__ import annotations

import numpy as np

from fmridecode.errors import counted
from fmridecode.records import Array

_COMPONENTS, _MOST_FEATURES = 5, 4000
# Ratios of the fit at two shifts. People's responses differ by a second or two, which gives less.
_CLEARLY_BETTER, _CLEARLY_SHARED = 1.25, 1.2


def leading_courses(courses: Array) -> Array:
    """The time courses of the first principal components."""
    from sklearn.utils.extmath import randomized_svd

    few = _few(courses)
    return np.asarray(randomized_svd(few, min(_COMPONENTS, *few.shape), random_state=0)[0])


def film_fault(values: Array, leading: Array) -> str | None:
    """What is wrong, if anything, by circular cross-correlation with the `leading_courses`.

    The variance that they explain needs no map, since a rotation of the features leaves it alone.
    """
    count, spectra = len(values), np.fft.rfft(_few(values), axis=0)
    fits = sum(
        np.square(np.fft.irfft(spectra * course.conj()[:, None], count, axis=0)).sum(axis=1)
        for course in np.fft.rfft(leading, axis=0).T
    )
    assert isinstance(fits, np.ndarray)
    best, usual = int(fits.argmax()), np.median(fits)
    if fits[best] > _CLEARLY_BETTER * max(fits[0], _CLEARLY_SHARED * usual):
        shift = counted(min(best, count - best), "volume")
        how = f"{shift} late" if 2 * best < count else f"{shift} early"
        return f"runs {how} against the group's. Check for dummy scans, and trim the images alike"
    if fits[0] < _CLEARLY_SHARED * usual:
        return (
            "has nothing in common with the group's. Check that it is the same film, and not rest"
        )
    return None


def _few(columns: Array) -> Array:
    """Evenly spaced columns, centred."""
    few = columns[:, :: 1 + columns.shape[1] // _MOST_FEATURES]
    return np.asarray(few - few.mean(axis=0))
