"""Detrending, filtering, confound regression and z-scoring, as one projection.

Done one after the other, a later step would put back noise that an earlier one removed.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fmridecode.config.settings import CleaningSettings
from fmridecode.errors import InputError
from fmridecode.records import Array, Run

if TYPE_CHECKING:
    from fmridecode.samples.cosines import CosineFilter

# Z-scores are stored as int16 multiples of this step: within 0.0005, and up to ±32.
STEP = 2.0**-10
# Few enough to stay in the processor's cache.
_VOXELS_AT_ONCE = 1024
# A residual this much smaller than the voxel's signal is float32 rounding, not data.
_ROUNDING = 2e-6
# The most values of a temporary array. Cosines beyond it are removed by DCT instead of as columns.
_VALUES_AT_ONCE = 2**22
_MOST_CENSORED_BY_DCT = 4096
# Sums of squares in this range are safe in float32, and so are those of values up to its root.
_SAFE_SQUARES = (1e-20, 1e30)


@dataclass(frozen=True)
class Nuisance:
    """All that cleaning removes from the volumes that are not censored."""

    # Orthonormal columns, which are orthogonal to the filter's cosines too.
    basis: Array
    cosines: CosineFilter | None = None

    @property
    def n_regressors(self) -> int:
        return self.basis.shape[1] + (self.cosines.order if self.cosines else 0)

    def remove(self, signal: Array) -> None:
        """Replace (kept volumes, columns) by its residual."""
        if self.cosines:
            signal[:] = self.cosines(signal)
        basis = self.basis.astype(signal.dtype)
        signal -= np.matmul(basis, basis.T @ signal, out=np.empty_like(signal))  # in its order


def stored_dtype(standardized: bool) -> np.dtype[np.generic]:
    return np.dtype("<i2" if standardized else "<f4")


def as_float(stored: Array, out: Array | None = None) -> Array:
    out = np.empty_like(stored, np.float32) if out is None else out
    out[...] = stored  # in two steps, since `multiply` converts through a slow buffer
    if stored.dtype.kind == "i":
        out *= np.float32(STEP)
    return out


def kept_volumes(run: Run) -> Array:
    kept = np.ones(run.n_volumes, dtype=bool)
    kept[list(run.confounds.censored)] = False
    return kept


def nuisance_basis(run: Run, settings: CleaningSettings) -> Nuisance:
    kept, n = kept_volumes(run), run.n_volumes
    time = np.arange(n, dtype=float)[:, None]
    parts = [time if settings.detrend else time[:, :0]]
    order, cosines = min(n - 1, int(2 * n * run.tr * (settings.high_pass or 0))), None
    if n * order <= _VALUES_AT_ONCE:
        parts.append(np.cos(np.pi / n * (time + 0.5) * np.arange(1, order + 1)))
    else:
        cosines = _cosine_filter(run, order)
    if run.confounds.values is not None:
        parts.append(run.confounds.values)
    design = np.hstack(parts)[kept]
    size, rounding = np.linalg.norm(design, axis=0), _rounding(design)
    design = design - design.mean(axis=0)
    spread = np.linalg.norm(design, axis=0)
    varies = spread > 1e-10 * size
    basis = np.full((len(design), 1), len(design) ** -0.5)
    if varies.any():
        design = design[:, varies] / spread[varies]
        vectors, strengths, mixes = np.linalg.svd(
            cosines(design) if cosines else design, full_matrices=False
        )
        # Columns that are collinear but for the rounding of their text file count as collinear.
        blur = np.linalg.norm(mixes * (rounding[varies] / spread[varies]), axis=1)
        basis = np.hstack([basis, vectors[:, strengths > np.clip(2 * blur, 1e-11, 1e-4)]])
    return Nuisance(basis, cosines)


def _cosine_filter(run: Run, order: int) -> CosineFilter:
    from fmridecode.samples.cosines import CosineFilter

    if len(run.confounds.censored) > _MOST_CENSORED_BY_DCT:
        raise InputError(
            f"Run {run.name} has {run.n_volumes} volumes, of which {len(run.confounds.censored)} "
            f"are censored. In so long a run, --high-pass can leave out {_MOST_CENSORED_BY_DCT} at "
            "most. Use a higher --scrub, split the run, or drop --high-pass."
        )
    return CosineFilter(kept_volumes(run), order)


def _rounding(design: Array) -> Array:
    """The norm of each column's rounding error, judged by its decimals. Short numbers are exact."""
    errors = np.zeros(design.shape[1])
    for decimals in range(12, 2, -1):
        step = 10.0**-decimals if decimals > 3 else 0.0
        errors[(design == np.round(design, decimals)).all(axis=0)] = step * np.sqrt(
            len(design) / 12
        )
    return errors


def check_freedom(run: Run, nuisance: Nuisance) -> None:
    if (count := nuisance.n_regressors) >= (usable := len(nuisance.basis)):
        raise InputError(
            f"Run {run.name} has {usable} usable volumes and {count} regressors, so "
            "cleaning would leave nothing. Use fewer --confounds, a higher --scrub, "
            "or --exclude-runs."
        )


def clean(
    raw: Array, run: Run, settings: CleaningSettings, nuisance: Nuisance, n_brain: int, out: Array
) -> tuple[int, int]:
    """Clean float32 (volumes, voxels) into `out`, whose rows may be the starts of `raw`'s own.

    Censored volumes are left out of the fit, and become 0. Returns how many of the first `n_brain`
    voxels are not finite, and how many are constant.
    """
    rows = kept_volumes(run) if run.confounds.censored else slice(None)
    not_finite, constant = np.zeros((2, raw.shape[1]), dtype=bool)
    width = max(1, min(_VOXELS_AT_ONCE, _VALUES_AT_ONCE // len(raw)))
    for start in range(0, raw.shape[1], width):
        columns = slice(start, start + width)
        signal = raw[rows, columns]
        part, before, exponents = _centred(signal)
        bad = not_finite[columns] = ~np.isfinite(before)
        part[:, bad] = 0
        nuisance.remove(part)
        after = np.einsum("tv,tv->v", part, part)
        flat = constant[columns] = ~bad & (after <= _ROUNDING**2 * before)
        if settings.standardize:
            spread = np.sqrt(after / (len(part) - 1))
            part *= np.divide(1 / STEP, spread, out=np.zeros_like(spread), where=~(flat | bad))
            np.rint(part, out=part)
            if len(part) * STEP**-2 > 32767**2:  # no z-score exceeds the root of the count
                np.clip(part, -32767, 32767, out=part)
        else:
            values = np.ldexp(part, exponents, dtype=float)
            if not settings.detrend:  # like nilearn, keep the mean when neither step is asked for
                signal = np.where(bad, 0, signal)
                values += signal.mean(axis=0, dtype=float)
            part = signal if not settings.detrend and nuisance.n_regressors == 1 else values
            check_size(part, run)
        out[rows, columns] = part
    out[list(run.confounds.censored)] = 0
    return int(not_finite[:n_brain].sum()), int(constant[:n_brain].sum())


def _centred(signal: Array) -> tuple[Array, Array, Array]:
    """Each voxel less its first value and times 2 ** -exponent, its sum of squares, the exponent.

    float32 has too few digits to keep the baseline too, and too little range to square a very
    large or very small value. Only those are scaled, and a power of two changes no digit.
    """
    exponents = np.zeros(signal.shape[1], np.int32)
    with np.errstate(invalid="ignore", over="ignore", under="ignore"):
        part = np.array(signal, order="C")  # every later step is quicker for the copy
        part -= signal[0]
        squares = np.einsum("tv,tv->v", part, part)
        if (odd := ~((squares > _SAFE_SQUARES[0]) & (squares < _SAFE_SQUARES[1]))).any():
            exponents[odd] = np.frexp(np.abs(signal[:, odd]).max(axis=0))[1]
            scaled = np.ldexp(signal[:, odd], -exponents[odd])
            part[:, odd] = scaled = scaled - scaled[0]
            squares[odd] = np.einsum("tv,tv->v", scaled, scaled)
    return part, squares, exponents


def check_size(values: Array, run: Run) -> None:
    if (largest := float(np.abs(values).max())) ** 2 > _SAFE_SQUARES[1]:
        raise InputError(
            f"Run {run.name} has values as large as {largest:.1e}. Decoders compute in float32, "
            "where their squares overflow. Drop --no-standardize, or scale the image down."
        )
