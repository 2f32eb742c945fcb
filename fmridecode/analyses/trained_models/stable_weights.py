"""`explain --bootstrap`: which of a linear decoder's weights hold over resampled subjects."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fmridecode._runtime.progress import progress
from fmridecode.analyses.decoding.map_files import BOOTSTRAP_MAPS, BootstrapRecord, StableWeights
from fmridecode.analyses.decoding.new_data import agreeing, shaped_for
from fmridecode.analyses.decoding.result import Result
from fmridecode.config.settings import SplitSettings
from fmridecode.decoders.base import REFIT, Training
from fmridecode.decoders.linear.decoder import LinearDecoder
from fmridecode.decoders.linear.resampling import ResampledWeights, resampled_weights
from fmridecode.decoders.shrinkage_decoder import ShrinkageDecoder
from fmridecode.errors import InputError
from fmridecode.inference.bootstrap import HalfSamples
from fmridecode.inference.corrections import ALPHA, benjamini_hochberg
from fmridecode.limits import MAX_PERMUTATIONS
from fmridecode.study.study import Study
from fmridecode.transforms.base import through
from fmridecode.transforms.catalogue import transforms_for

FEWEST_DRAWS = 20


def check_bootstrap(result: Result, count: object) -> int:
    if not str(count).isdecimal() or not FEWEST_DRAWS <= int(str(count)) <= MAX_PERMUTATIONS:
        raise InputError(
            f"--bootstrap is a number of draws from {FEWEST_DRAWS} to {MAX_PERMUTATIONS:,}, and "
            f"not {count!r}. 1000 is usual."
        )
    about = result.record["decoder"]
    if about["kind"] not in (LinearDecoder.kind, ShrinkageDecoder.kind) or about["loader"]:
        why = "has a loader" if about["loader"] else f"is of {about['name']}"
        raise InputError(
            f"--bootstrap refits a weight for each feature, and {result.folder} {why}. Train with "
            "--model ridge, lda, svm or logistic."
        )
    if result.settings.hyperalign:
        raise InputError(
            f"--bootstrap resamples subjects, and in {result.folder} they are not independent: "
            "each was aligned to the others. Drop it, or train without --hyperalign."
        )
    names = result.target.outputs
    if taken := {f"{name}_{kind}" for name in names for kind in BOOTSTRAP_MAPS} & set(names):
        raise InputError(
            f"The class '{min(taken)}' has the name of a bootstrap map. Train with --rename."
        )
    return int(str(count))


def stable_weights(result: Result, study: Study, count: int) -> StableWeights:
    """Of all the samples that a fold could learn from, with the settings that were chosen."""
    folds = [REFIT] if result.record["refit"] else agreeing(result, result.folds)
    study = shaped_for(result, study, folds)
    if result.settings.is_cross_decoding and not result.settings.both_ways:
        study = study.take(np.flatnonzero(study.sides(result.settings, partial=True).train))
    known = set(result.classes or study.classes)
    study = study.with_windows([w for w in study.windows if w.condition in known], result.classes)
    halves = HalfSamples.of(study.exchangeability(SplitSettings(split="run")))
    transforms = transforms_for(result.settings, study.samples, [])
    training = through(transforms, Training.on(study.samples))
    resample, draws = _resampler(result, folds), halves.draws(count, result.settings.seed)
    with progress("Bootstrap", count) as advance:
        weights = resample(training.known, draws, advance)
    z, p = halves.z_and_p(weights.mean, weights.spread, count)
    p_fdr = np.column_stack([benjamini_hochberg(own) for own in p.T])
    counts = dict(zip(result.target.outputs, (p_fdr <= ALPHA).sum(axis=0).tolist(), strict=True))
    about = BootstrapRecord(
        n=count, unit=halves.noun, n_units=len(halves.strata), n_significant=counts
    )
    return StableWeights(weights.whole, z, p_fdr, about)


def _resampler(result: Result, folds: list[int]) -> Callable[..., ResampledWeights]:
    """A tuned decoder gets the view that most folds chose, and the median of their penalties."""
    each = [result.decoder(fold, 1).core for fold in folds]
    if isinstance(each[0], ShrinkageDecoder):
        return each[0].resampled_weights
    linear = [own for own in each if isinstance(own, LinearDecoder)]
    ((view, _),) = Counter(own.view for own in linear).most_common(1)
    alpha = float(np.median([own.alpha or 0 for own in linear if own.view == view]))
    return partial(resampled_weights, replace(linear[0], view=view, alpha=alpha, fitted=None))
