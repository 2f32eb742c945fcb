"""`make_result`: a whole result for a model that its user has fitted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fmridecode.config.commands import OUT, listing
from fmridecode.config.panels import Option
from fmridecode.config.settings import EvidenceSettings

if TYPE_CHECKING:
    from fmridecode.analyses.decoding.result import Result
    from fmridecode.study.study import Loader, Study

_SPLIT = Option(
    "split",
    "UNIT",
    "What the test holds out. State 'run' where it has other runs of the training subjects.",
    "that of Study.split; else subject, or run if there is only one",
)
OPTIONS = (
    EvidenceSettings,
    _SPLIT,
    "seed",
    "class_weights",
    "batch_size",
    OUT,
    "report",
    "anatomy",
)


@listing(OPTIONS)
def make_result(
    model: Any,
    trained_on: Study | Sequence[Study],
    test: Study,
    *,
    quiet: bool = False,
    loader: Loader | None = None,
    **options: Any,
) -> Result:
    """Test a model that you have fitted, beside baselines and controls on the same split.

    The result has the audit, maps and report of `train`, and serves `predict` and `evaluate`. Its
    methods say that the training was not observed. The model itself is left as it is.

    Args:
        model: A Keras model that was fitted to a study's `flow`, or a scikit-learn estimator that
            was fitted to its `arrays`.
        trained_on: Every study that it has learned from or was chosen on, validation included.
        test: The study to test it on.
        quiet: Print warnings only, and no progress.
        loader: The loader that its samples came through, if any.
        **options: The settings below.

    Returns:
        The result, which is also saved in the folder `out`.

    Raises:
        InputError: The test shares samples, runs, subjects or families with the training; the
            studies were opened differently; or the model is not fitted, or does not fit them.

    Example:
        >>> from sklearn.linear_model import LogisticRegression
        >>> train, validation, test = fd.open_study("study").split()
        >>> X, y, _ = train.arrays()
        >>> fd.make_result(LogisticRegression().fit(X, y), train, test, out="own").accuracy
    """
    from fmridecode.analyses.decoding.supplied.analysis import supplied_result

    return supplied_result(model, trained_on, test, loader, quiet, options)
