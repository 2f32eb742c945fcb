"""`searchlight`: around which voxels or vertices the labels can be decoded."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fmridecode.analyses.neighbourhoods import SHARED_OPTIONS, permutations_option
from fmridecode.config.commands import listing
from fmridecode.config.panels import Option

if TYPE_CHECKING:
    from fmridecode.analyses.neighbourhoods.result import LocalResult
    from fmridecode.study.opening import Data

OPTIONS = (
    Option("radius", "MM", "The radius of a sphere, or of a disc along the surface."),
    Option("atlas", "ATLAS", "Name the clusters by these regions, given as for 'rois'."),
    SHARED_OPTIONS,
    permutations_option("0"),
)


@listing(OPTIONS)
def searchlight(data: Data = None, *, quiet: bool = False, **options: Any) -> LocalResult:
    """Fit a decoder within `radius` millimetres of every voxel or vertex, and map the scores.

    This is the searchlight of Kriegeskorte et al. (2006).

    Args:
        data: An HCP or BIDS folder, a manifest, a table of maps, a store, a list of servers or a
            `Study`. With `None`, a simulated study.
        quiet: Print warnings only, and no progress.
        **options: The settings below. `model` may also be a scikit-learn estimator.

    Returns:
        The result, with `maps` and `clusters`. It is also saved in the folder `out`. With
        `shard`, only that folder.

    Raises:
        InputError: The data or a setting is at fault, or `out` already holds a result.

    Example:
        >>> fd.searchlight("study", radius=25, within="subject").maps["group_accuracy"]
    """
    from fmridecode.analyses.searchlight.analysis import SearchlightAnalysis
    from fmridecode.runner.runner import answer

    return answer(SearchlightAnalysis, data, quiet, **options)
