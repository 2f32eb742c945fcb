"""The half-sample bootstrap over a study's independent units, and the z that it gives.

Each draw counts half of the units twice (double-or-nothing; Owen and Eckles, 2012). Drawing with
replacement would not do. With more features than samples, a decoder fits a repeated subject no
differently from a single one, so its weights would seem far more stable than they are.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtr

from fmridecode.errors import InputError, counted
from fmridecode.inference.exchangeability import Exchangeability, first_of_each, numbered, varies
from fmridecode.records import Array

FEWEST_UNITS, _FEWEST_OF_A_CLASS = 6, 4


@dataclass(frozen=True, eq=False)
class HalfSamples:
    """`units` numbers each sample's unit. Those of one of the `strata` have the same one class."""

    noun: str
    units: Array
    strata: Array
    classes: Array

    @classmethod
    def of(cls, design: Exchangeability) -> Self:
        """Families or subjects; or, in one subject, runs."""
        noun, units = ("group" if design.knows_families else "subject"), design.families
        if not design.subjects.any():
            noun, units = "run", design.runs
        classes, first = design.classes, first_of_each(units)
        fewest = min(len(set(units[classes == each])) for each in np.unique(classes))
        if len(first) < FEWEST_UNITS or fewest < _FEWEST_OF_A_CLASS:
            whole = {"group": "unrelated subject"}.get(noun, noun)
            raise InputError(
                f"--bootstrap needs {FEWEST_UNITS} {whole}s or more, and {_FEWEST_OF_A_CLASS} with "
                f"each class. There are {counted(len(first), whole)}, and {fewest} with the rarest."
            )
        strata = numbered(np.where(varies(classes, units), -1, classes)[first])
        # A stratum of one or two would hardly vary, and joins the largest.
        sizes = np.bincount(strata)
        strata = numbered(np.where(sizes[strata] < 3, sizes.argmax(), strata))
        return cls(noun, units, strata, classes)

    def draws(self, count: int, seed: int) -> Iterator[Array]:
        """The rows of each half. One that lacks a class is drawn again."""
        random, sizes = np.random.default_rng([seed, 22]), np.bincount(self.strata)
        ranks = np.arange(len(self.strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        while count:
            order = np.argsort(self.strata + random.random(len(self.strata)))
            kept = (sizes + random.integers(2, size=len(sizes))) // 2
            rows = np.flatnonzero(np.isin(self.units, order[ranks < np.repeat(kept, sizes)]))
            if len(set(self.classes[rows].tolist())) == self.classes.max() + 1:
                count -= 1
                yield rows

    def z_and_p(self, mean: Array, spread: Array, count: int) -> tuple[Array, Array]:
        """Two-sided. The ratio follows Student's t, and z is the normal deviate with its p.

        The degrees of freedom are the smallest stratum's, which allows unequal variances.
        """
        df = 1 / (1 / (np.bincount(self.strata).min() - 1) + 1 / (count - 1))
        t = np.divide(mean, spread * np.sqrt(1 + 1 / count), np.zeros(mean.shape), where=spread > 0)
        tail = np.maximum(stdtr(df, -np.abs(t)), 1e-30)
        return -np.sign(t) * ndtri(tail), 2 * tail
