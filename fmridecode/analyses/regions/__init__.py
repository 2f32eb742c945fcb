"""`rois`: in which regions of an atlas the labels can be decoded."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fmridecode.analyses.neighbourhoods import SHARED_OPTIONS, permutations_option
from fmridecode.config.commands import listing
from fmridecode.config.panels import Option

if TYPE_CHECKING:
    from fmridecode.analyses.neighbourhoods.result import LocalResult
    from fmridecode.study.opening import Data

OPTIONS = (
    Option(
        "atlas",
        "ATLAS",
        "A label image, dlabel, label.gii, or a folder or pattern of masks. With {subject} in the "
        "path, each subject's own.",
    ),
    SHARED_OPTIONS,
    permutations_option("1000 for ridge, else 0"),
)


@listing(OPTIONS)
def rois(data: Data = None, *, quiet: bool = False, **options: Any) -> LocalResult:
    """Fit a decoder to each region of an `atlas`, and test the group.

    Args:
        data: An HCP or BIDS folder, a manifest, a table of maps, a store, a list of servers or a
            `Study`. With `None`, a simulated study.
        quiet: Print warnings only, and no progress.
        **options: The settings below. `model` may also be a scikit-learn estimator.

    Returns:
        The result, with the tables `scores` and `group`. It is also saved in the folder `out`.
        With `shard`, only that folder.

    Raises:
        InputError: The data, the atlas or a setting is at fault, or `out` already holds a result.

    Example:
        >>> fd.rois("study", atlas="atlas.nii.gz", within="subject").group
    """
    from fmridecode.analyses.regions.analysis import RegionAnalysis
    from fmridecode.runner.runner import answer

    return answer(RegionAnalysis, data, quiet, **options)
