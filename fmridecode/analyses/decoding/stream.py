"""`Stream`: decoding a run as it is acquired."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from fmridecode._runtime.progress import log
from fmridecode.analyses.decoding.ensemble import Ensemble, with_persistence
from fmridecode.analyses.decoding.models import Models
from fmridecode.analyses.decoding.new_data import settings_for
from fmridecode.analyses.decoding.novelty import persistence
from fmridecode.analyses.decoding.result import Result
from fmridecode.analyses.decoding.same_space import check_same_orientation, check_same_space
from fmridecode.errors import InputError, counted, listed
from fmridecode.records import Array, Run, Timing
from fmridecode.samples.base import over_time
from fmridecode.samples.causal import CausalCleaner
from fmridecode.samples.cleaning import as_float
from fmridecode.sources.confounds.live import LiveConfounds
from fmridecode.sources.images.single_volume import Volume, as_volume
from fmridecode.sources.layouts.single_image import subject_in
from fmridecode.study.study_spaces import MOST_LACKING


class Stream:
    """One run, decoded a volume at a time. Make one with `Result.stream`.

    The volumes must come realigned, to each other and to the training images. Nothing here
    corrects head motion.
    """

    def __init__(self, result: Result, options: dict[str, Any]) -> None:
        _check_streams(result)
        given = settings_for(result, None, options, "predict RUN")
        self._models = Models(result, given.replace(batch_size=1), None).announced()
        self._result, self._space = result, result.space
        self._tr_s, self._n_volumes = _tr_of(result, options["tr"] and given.tr), 0
        self._live_confounds = LiveConfounds(self.confounds, result.settings.scrub)
        self._axes = result.training_images.axes
        self._scorer = cache(self._prepared_scorer)
        self._has_begun = self._has_confounds = False
        self._use(Ensemble.for_run(result, None))

    @property
    def tr(self) -> float:
        """The repetition time in seconds."""
        return self._tr_s

    @property
    def n_volumes(self) -> int:
        """How many volumes have been pushed or skipped."""
        return self._n_volumes

    @cached_property
    def confounds(self) -> list[str]:
        """The names of the confounds that the training runs had removed."""
        return list(max((run["confound_columns"] for run in self._result.record["runs"]), key=len))

    def push(self, volume: Any, confounds: Any = None) -> pd.Series | None:
        """Decode the window that ends with the next volume.

        Args:
            volume: A 3D image, its path, or an array on the training images' grid. A pandas Series
                of regions is matched by their names.
            confounds: The volume's, if the training runs had any: by name, or in the order of
                `confounds`. The six motion estimates, in mm and radians, give their derivatives,
                squares and displacement too.

        Returns:
            Each class's probability, or a continuous target's value. Its `name` is the volume's
            number, and `attrs["unknown"]` the probability of none of the classes. It is `None`
            until there is a whole window, and while that holds a blank, scrubbed or skipped volume.

        Raises:
            InputError: The volume is unreadable or in another space, or a confound is lacking.
                It then counts for nothing: push it again, or `skip` it.
        """
        volume = as_volume(volume, self._axes)
        if not self._has_begun:
            self._begin(volume, confounds is not None)
        raw = self._space.sampler(volume.image, self._smooth)(volume.values[None])[0]
        if (regressors := self._regressors(confounds)) is None:
            self.skip()
            return None
        self._n_volumes += 1
        if (stored := self._cleaner.clean(raw, regressors)) is None:
            self._window.clear()
            return None
        self._has_begun, row = True, as_float(stored[: self._space.n_features])
        alike = persistence(self._window[-1][0], row) if self._window else np.zeros(())
        self._window.append((row, bool(self._ensemble.is_too_persistent(alike))))
        return self._answer() if len(self._window) == self._window.maxlen else None

    def skip(self) -> None:
        """Let a TR pass without its volume, so that the later ones keep their times."""
        self._n_volumes += 1
        self._cleaner.skip()
        self._window.clear()

    def lacking(self, volume: Volume) -> float:
        """The share of the model's features that have no value, where a 0 says so."""
        values = self._space.sampler(volume.image)(volume.values[None])[0, : self._space.n_features]
        is_absent = ~(np.abs(values) > 0)
        may_be_zero = self._space.origin == "none" or (values < 0).any()
        return float(is_absent.all() if may_be_zero else is_absent.mean())

    def __repr__(self) -> str:
        return f"Stream({self._result.folder.name}: {counted(self.n_volumes, 'volume')} so far)"

    def _use(self, ensemble: Ensemble) -> None:
        """Load these models, and start cleaning as their training runs were cleaned."""
        settings = self._result.settings.replace(**ensemble.chosen)
        self._ensemble, self._smooth = ensemble, settings.smooth
        self._scorers = [self._scorer(fold, settings.block) for fold in ensemble.folds]
        self._cleaner = CausalCleaner(self._space.n_features, self.tr, settings)
        self._window: deque[tuple[Array, bool]] = deque(maxlen=settings.block)
        for _ in range(self.n_volumes):
            self._cleaner.skip()
        if self._result.classes:
            ensemble.held_out, ensemble.background  # noqa: B018  # now, and not at the first answer

    def _prepared_scorer(self, fold: int, block: int) -> Callable[[Array], Array]:
        scores = self._models(fold).window_scorer(self._space, self._result.target)
        scores(np.zeros((self._space.n_features, block), np.float32))  # compiles a net
        return scores

    def _begin(self, volume: Volume, has_confounds: bool) -> None:
        """Check the first volume. If it is a training run's, use the folds that held that out."""
        result, path = self._result, volume.image.files[0]
        run = Run(path.name, subject_in(path) or "n/a", Timing(self.tr, 1), image=volume.image)
        if path.exists():
            check_same_space(result, [run])
        check_same_orientation(result, [run])
        if MOST_LACKING < (lacking := self.lacking(volume)) < 1:
            raise InputError(
                f"{path} is 0 or NaN in {lacking:.0%} of the model's {self._space.feature_noun}s. "
                "Give whole volumes, realigned to the training images."
            )
        if replayed := Ensemble.for_first_volume(result, volume.values):
            self._use(replayed)
        needs_confounds = bool(self.confounds or result.settings.scrub)
        self._has_confounds = has_confounds and needs_confounds
        if needs_confounds and not has_confounds:
            log.warning(
                "The training runs had confounds (%s), and these volumes come without, so the "
                "cross-validated score may not hold. Give them, or train with --confounds none.",
                listed(self.confounds or ["--scrub"], 6),
            )
        elif has_confounds and not needs_confounds:
            log.warning("The training runs had no confounds removed, so these are not used.")

    def _regressors(self, confounds: Any) -> Array | None:
        """`None` for a volume that is scrubbed."""
        if self._has_confounds and confounds is not None:
            return self._live_confounds.next(confounds)
        if self._has_confounds or (confounds is not None and self.confounds):
            raise InputError(
                f"Volume {self.n_volumes} is unlike the first in having confounds or not. Give "
                "them with every volume, or with none."
            )
        return np.zeros(0)

    def _answer(self) -> pd.Series:
        rows, too_persistent = zip(*self._window, strict=True)
        window = np.stack(rows, axis=1)
        answers = self._ensemble.answers([scores(window)[None] for scores in self._scorers])
        answer = pd.Series(answers[0], self._result.target.outputs, float, self.n_volumes - 1)
        if self._result.classes:
            share = np.array([np.mean(too_persistent)])
            states = with_persistence(
                self._ensemble.states(answers, [over_time(window)[None]]), share
            )
            answer.attrs["unknown"] = float(states[0, 1:].sum())
        return answer


def _check_streams(result: Result) -> None:
    if result.settings.covariates:
        raise InputError(
            f"The model of {result.folder} needs each sample's --covariates, which a stream does "
            "not have. Train without them."
        )
    if not result.settings.causal:
        kind = result.settings.samples
        how = "on whole runs, which a stream does not have" if kind == "windows" else f"as {kind}"
        raise InputError(
            f"The samples of {result.folder} were made {how}, so its score would not hold live. "
            "Train on windows with --causal (causal=True)."
        )
    if loader := result.record["decoder"]["loader"]:
        raise InputError(
            f"The loader {loader} of {result.folder} reads whole runs, which a stream does not "
            "have. Train without it."
        )


def _tr_of(result: Result, stated_s: float | None) -> float:
    trained = sorted({run["tr"] for run in result.record["runs"]})
    if stated_s is None and trained[-1] - trained[0] > 1e-3:
        raise InputError(
            f"The training runs have TRs of {listed(trained)} s. Give this one's --tr."
        )
    if stated_s and not np.isclose(stated_s, trained, atol=1e-3).any():
        log.warning("The TR is %g s, but the model was trained at %s s.", stated_s, listed(trained))
    return float(stated_s or trained[0])
