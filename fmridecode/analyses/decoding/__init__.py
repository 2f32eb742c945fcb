"""`train`: one decoder for everyone, or one for each subject, with the evidence for its score."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fmridecode.config.commands import RUNNING, STUDY, listing
from fmridecode.config.settings import (
    EvidenceSettings,
    FitSettings,
    NetSettings,
    PersonSettings,
    SplitSettings,
    TransformSettings,
    TuneSettings,
    VariationSettings,
)

if TYPE_CHECKING:
    from fmridecode.analyses.decoding.result import Result
    from fmridecode.study.opening import Data
    from fmridecode.study.study import Loader

OPTIONS = (
    (STUDY, SplitSettings, "within", NetSettings, FitSettings, TuneSettings, EvidenceSettings),
    (TransformSettings, PersonSettings, VariationSettings),
    (RUNNING, "out", "overwrite", "trust_network", "fold"),
)


@listing(OPTIONS)
def train(
    data: Data = None, *, quiet: bool = False, loader: Loader | None = None, **options: Any
) -> Result:
    """Train and test a decoder, as `fmridecode train` does.

    Args:
        data: An HCP or BIDS folder, a manifest, a table of maps, a store, a list of servers or a
            `Study`. With `None`, a simulated study.
        quiet: Print warnings only, and no progress.
        loader: A function `(run, windows)` that returns one sample per window. The model and the
            baselines then get its samples.
        **options: The settings below. `model` may also be a scikit-learn estimator, or a function
            `f(sample_shape, n_classes)` that builds a Keras model or, under PyTorch, a
            `torch.nn.Module`. `loss`, `optimizer` and `callbacks` may be Keras objects.

    Returns:
        The result, which is also saved in the folder `out`. With `fold` or `shard`, only that
        folder; and in a cluster, `None` for all but the chief.

    Raises:
        InputError: The data or a setting is at fault, or `out` already holds a result.
        LoaderError: The loader raised, or did not give one sample per window.
        FeedError: A server or the prefetch process stopped delivering.
        TrainingError: Training could not go on.

    Example:
        >>> fd.train("study", model="ridge", folds=4, out="by-subject").accuracy
    """
    from fmridecode.analyses.decoding.analysis import DecodingAnalysis
    from fmridecode.runner.runner import answer

    return answer(DecodingAnalysis, data, quiet, loader=loader, **options)
